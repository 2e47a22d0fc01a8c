//! What the executor is given on one pass, and what it gives back.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;

use super::links::Links;
use crate::model::{
    admin::Write,
    gate_decision::GateDecision,
    health::Health,
    ids::BrokerId,
    rules::Rules,
    settings::Settings,
    snapshot::{Partition, Snapshot},
    status::{Activity, Notice},
};

#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub now: Timestamp,
    pub snapshot: &'a Snapshot,
    pub health: &'a Health,
    pub settings: &'a Settings,
    /// The policy's, unless a rollback from the command line sets its drains aside.
    pub rules: &'a Rules,
    pub gates: &'a GateDecision,
    /// Brokers that are not waited for: a copy that needs one is cancelled at once.
    pub lost: &'a BTreeSet<BrokerId>,
    /// Whether Kafka has been seen to be 3.7 or later.
    pub caps_min_isr: bool,
    pub links: &'a Links,
    /// Many small moves are in flight, or have used up the journal's writes, so the next ones wait to go together.
    pub awaits_batch: bool,
}

impl Context<'_> {
    /// The ISR can list a broker for some seconds after it has died.
    pub fn is_in_sync(&self, partition: &Partition, broker: BrokerId) -> bool {
        partition.isr().contains(&broker) && self.snapshot.is_up(broker)
    }

    /// Down, and not merely out of our reach.
    pub fn is_down(&self, broker: BrokerId) -> bool {
        !self.snapshot.is_up(broker) && !self.health.unreachable.contains(&broker)
    }

    /// Whether self-healing or a person has said that it will not be back.
    pub fn is_given_up(&self, broker: BrokerId) -> bool {
        self.lost.contains(&broker) || self.is_down(broker) && self.rules.drain.contains(&broker)
    }

    /// How long a partition that is short of a replica waits for a broker: as long as a restart is sat out.
    pub fn short_patience(&self) -> Duration {
        self.settings.gates.stable_for.min(self.settings.execution.stall_deadline)
    }
}

/// What a pass has to send and to tell.
#[derive(Debug, Default)]
pub struct ExecutorReport {
    pub writes: Vec<Write>,
    pub notices: Vec<Notice>,
    /// Why some move did not start.
    pub waiting: Option<Activity>,
    /// A write that Kafka keeps turning down.
    pub refusal: Option<String>,
}
