//! What one pass has found. It does not change during the pass.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;

use super::{healing::Losses, samples::Samples};
use crate::{
    executor::{context::Context, links::Links},
    load::Assessment,
    model::{
        gate_decision::GateDecision,
        health::Health,
        ids::BrokerId,
        kinds::rules_of,
        plan::{Horizon, Kind},
        settings::Settings,
        snapshot::{Snapshot, TrafficSource},
        units::{elapsed, span},
    },
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunMode {
    /// The whole loop.
    Operate,
    /// Runs or rolls back stored plans, and makes none.
    RunApproved,
    /// Starts nothing, finishes the moves in flight and restores the configs.
    WindDown,
}

/// What follows from the snapshot and the journal's memory.
pub struct Facts {
    /// The brokers that hold a replica.
    pub holders: BTreeSet<BrokerId>,
    pub health: Health,
    pub losses: Losses,
    /// The load once the moves in flight have ended, over each horizon.
    pub lasting: Assessment,
    pub recent: Assessment,
    /// When the skew of recent traffic was last seen to climb.
    pub skew_rose_at: Option<Timestamp>,
    /// Why Kafka's offsets give no traffic, where Prometheus gives none either.
    pub no_traffic: Option<String>,
}

#[derive(Clone, Copy)]
pub struct Situation<'a> {
    pub now: Timestamp,
    pub settings: &'a Settings,
    pub run_mode: RunMode,
    pub snapshot: &'a Snapshot,
    /// When Kafka's answer came, and how long it took.
    pub read_at: Timestamp,
    pub read_took: Duration,
    pub samples: &'a Samples,
    pub facts: &'a Facts,
}

impl<'a> Situation<'a> {
    /// Why the policy's Prometheus gives no traffic figures.
    pub fn traffic_unknown(&self) -> Option<&'a str> {
        self.samples.traffic_unknown(self.settings, self.now)
    }

    pub fn awaits_traffic(&self) -> bool {
        self.samples.awaits_traffic(self.settings, self.now)
    }

    /// Whether the metrics window, as it was last read, lies wholly after this moment.
    pub fn has_traffic_since(&self, moment: Timestamp) -> bool {
        let read_at = self.samples.traffic.as_ref().map_or(self.now, |sample| sample.at);
        self.settings.metrics.is_none_or(|metrics| elapsed(moment, read_at) >= metrics.window)
    }

    /// The span of time that traffic figures cover, as in "the last 5m".
    pub fn span_of(&self, horizon: Horizon) -> String {
        let ranges = self.settings.metrics.unwrap_or_default();
        let quality =
            self.samples.quality().filter(|_| self.snapshot.traffic_source == Some(TrafficSource::Prometheus));
        match (horizon, quality) {
            (Horizon::Recent, _) => format!("the last {}", span(ranges.window)),
            (Horizon::Lasting, Some(quality)) => format!("the last {}", span(quality.history.max(ranges.window))),
            (Horizon::Lasting, None) => format!("at most the last {}", span(ranges.history)),
        }
    }

    /// The load by which this kind of work goes.
    pub fn load_for(&self, kind: Kind) -> &'a Assessment {
        match rules_of(kind).horizon {
            Horizon::Lasting => &self.facts.lasting,
            Horizon::Recent => &self.facts.recent,
        }
    }

    pub fn context(&self, gates: &'a GateDecision, links: &'a Links, caps_min_isr: bool) -> Context<'a> {
        let Self { now, snapshot, settings, facts, .. } = *self;
        Context {
            now,
            snapshot,
            health: &facts.health,
            settings,
            rules: &settings.rules,
            gates,
            lost: &facts.losses.brokers,
            caps_min_isr,
            links,
            awaits_batch: false,
        }
    }
}
