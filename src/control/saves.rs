//! Keeps hundreds of small moves from flooding the API server with writes of the journal.

use std::{collections::VecDeque, time::Duration};

use jiff::Timestamp;

use crate::model::{
    copies::MANY_MOVES,
    journal::{Journal, Run, StepState},
    units::elapsed,
};

const SAVED_WITHIN: Duration = Duration::from_secs(5);
/// No batch starts after this many saves in a minute. The rest of 100 writes is for its end, statuses and Leases.
const SAVES_A_MINUTE: usize = 30;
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

/// A large plan's first status is slow to write, so its first batch goes first, if that takes only a moment.
pub fn is_first_batch_due(run: &Run, journal: &Journal, now: Timestamp) -> bool {
    elapsed(run.started_at, now) < Duration::from_secs(1)
        && journal.moves_of(&run.plan).filter(|active| active.state == StepState::Cleared).count() > MANY_MOVES
}
