//! Keeps hundreds of small moves from flooding the API server with writes of the journal.

use std::{collections::VecDeque, time::Duration};

use jiff::Timestamp;

use crate::model::{
    copies::{FETCH, MANY_MOVES, is_tiny},
    journal::{ActiveMove, Journal, Run, StepState},
    snapshot::Snapshot,
    units::elapsed,
};

const SAVED_WITHIN: Duration = Duration::from_secs(5);
/// No batch starts after this many saves in a minute. The rest of 100 writes is for its end, statuses and Leases.
const SAVES_A_MINUTE: usize = 30;
/// A tiny copy that takes longer is stuck, and is not waited for.
const BATCH_ENDS_WITHIN: Duration = Duration::from_secs(5);
const MINUTE: Duration = Duration::from_secs(60);

/// The saves of the last minute that had many moves.
#[derive(Default)]
pub struct Saves {
    now: Timestamp,
    times: VecDeque<Timestamp>,
}

impl Saves {
    pub fn begin_pass(&mut self, now: Timestamp) {
        self.now = now;
        self.times.retain(|&at| elapsed(at, now) < MINUTE);
    }

    pub fn note(&mut self, journal: &Journal) {
        if journal.moves.len() > MANY_MOVES {
            self.times.push_back(self.now);
        }
    }

    pub fn can_wait(&self, journal: &Journal) -> bool {
        journal.moves.len() > MANY_MOVES && self.times.back().is_some_and(|&at| elapsed(at, self.now) < SAVED_WITHIN)
    }

    pub fn are_spent(&self) -> bool {
        self.times.len() >= SAVES_A_MINUTE
    }
}

/// Moves that start together share their saves, so a batch is topped up only when most of it has ended, or on a pass
/// that starts the next step of many.
pub fn is_batch_in_flight(journal: &Journal, snapshot: &Snapshot) -> bool {
    let is_small = |id| snapshot.find(id).and_then(|(_, it)| it.size_bytes).is_some_and(|size| size < FETCH);
    let moving = journal.moves.iter().filter(|it| it.blocked.is_none() && it.waits_for(snapshot).next().is_none());
    let (resting, busy): (Vec<_>, Vec<_>) =
        moving.filter(|it| is_small(&it.partition)).partition(|it| it.state == StepState::Resting);
    resting.len() <= MANY_MOVES && resting.len() + busy.len() > MANY_MOVES
}

/// Brokers open a batch's logs one by one. To follow each few as they come would cost saves on every pass.
pub fn is_batch_ending(journal: &Journal, snapshot: &Snapshot, now: Timestamp) -> bool {
    let is_recent = |it: &&ActiveMove| it.is_submitted() && elapsed(it.since, now) < BATCH_ENDS_WITHIN;
    let copies = journal.moves.iter().filter(is_recent).filter(|it| it.receiver().is_some());
    let batch: Vec<_> =
        copies.filter_map(|it| Some(snapshot.find(&it.partition)?.1)).filter(|it| is_tiny(it)).collect();
    batch.len() > MANY_MOVES && batch.iter().any(|partition| partition.moving.is_some())
}

/// A large plan's first status is slow to write, so its first batch goes first, if that takes only a moment.
pub fn is_first_batch_due(run: &Run, journal: &Journal, now: Timestamp) -> bool {
    elapsed(run.started_at, now) < Duration::from_secs(1)
        && journal.moves_of(&run.plan).filter(|active| active.state == StepState::Cleared).count() > MANY_MOVES
}

/// Brokers open about a thousand logs a second, and reading the cluster meanwhile only slows them down.
pub fn time_to_open_logs(journal: &Journal, now: Timestamp) -> Duration {
    let is_new = |active: &&ActiveMove| active.is_submitted() && active.receiver().is_some() && active.since >= now;
    if journal.moves.iter().any(|active| active.state == StepState::Cleared) {
        return Duration::ZERO;
    }
    Duration::from_millis(journal.moves.iter().filter(is_new).count() as u64)
}
