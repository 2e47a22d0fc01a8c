//! Carries out a plan. Every function here is pure: journal, observation and time in; journal and writes out.
//!
//! The caller takes these in order, and saves the journal before it sends any write:
//!
//! 1. [`advance`] follows the moves in flight, and clears new steps as far as the gates and limits allow.
//! 2. [`throttle::reconcile`] sets the throttles that those steps need, and returns those that none needs.
//! 3. [`launch`] submits the steps whose throttle has been read back.
//!
//! [`acknowledge`] takes in the answer to each write.

mod admit;
mod board;
mod follow;
mod launch;
mod outcome;
pub mod progress;
mod rates;
pub mod rollback;
mod room;
mod route;
pub mod throttle;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::Timestamp;

pub use self::launch::{acknowledge, in_waves, launch};
use self::{rates::Pacing, throttle::Needs};
use crate::model::{
    admin::Write,
    gate_decision::GateDecision,
    health::Health,
    ids::{BrokerId, PartitionId},
    journal::Journal,
    plan::Move,
    rules::Rules,
    settings::Execution,
    snapshot::Snapshot,
    status::{Activity, Notice},
};

/// What was seen, and what has been decided, on one turn.
pub struct Scene<'a> {
    pub now: Timestamp,
    pub snapshot: &'a Snapshot,
    pub health: &'a Health,
    pub rules: &'a Rules,
    pub execution: &'a Execution,
    pub stable_for: Duration,
    /// The run's moves, turned round for a rollback.
    pub moves: &'a [Move],
    pub clearance: &'a GateDecision,
    /// Brokers that are not waited for: a copy that needs one is cancelled at once.
    pub lost: &'a BTreeSet<BrokerId>,
}

/// Timers that need not survive a restart, since starting them anew only makes us wait longer.
#[derive(Debug, Default)]
pub struct Watches {
    flights: BTreeMap<PartitionId, follow::Watch>,
    /// Since when the run has had no move in flight, and none that can start, though no gate holds it.
    stuck_since: Option<Timestamp>,
}

/// What a turn has to send and to tell.
#[derive(Debug, Default)]
pub struct Effects {
    pub writes: Vec<Write>,
    pub notices: Vec<Notice>,
    /// Why some move did not start.
    pub waiting: Option<Activity>,
    /// A write that Kafka keeps turning down.
    pub refusal: Option<String>,
}

/// Returns the throttles that the moves in flight need.
pub fn advance(journal: &mut Journal, watches: &mut Watches, scene: &Scene, effects: &mut Effects) -> Needs {
    follow::follow(journal, watches, scene, effects);
    if journal.flights.is_empty() && scene.moves.is_empty() {
        watches.stuck_since = None;
        return Needs::default();
    }
    let mut pacing = Pacing::new(scene, journal.memory.pace.halvings);
    journal.flights.iter().for_each(|flight| pacing.add(flight, scene.snapshot));
    admit::admit(journal, watches, scene, &mut pacing, effects);
    pacing.needs(journal, scene.snapshot)
}
