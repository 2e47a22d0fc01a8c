//! What we have started and what we owe on one Kafka cluster. It is saved before Kafka is touched.

mod active_move;
mod changes;
mod marks;
mod memory;
mod run;

use serde::{Deserialize, Serialize};

pub use self::{
    active_move::{ActiveMove, MoveIntent, StepState},
    changes::{ChangeState, Entry, ListChange, RateChange, ThrottleChanges},
    memory::{Backoff, DaySpend, Freeing, Memory, SetAside, Stability},
    run::{Direction, Run},
};
use super::snapshot::Snapshot;

pub const JOURNAL_VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Journal {
    pub version: u32,
    /// Who wrote it last.
    pub actor: String,
    pub run: Option<Run>,
    /// Each holds all that is needed to see it through, since it may outlive its plan.
    pub flights: Vec<ActiveMove>,
    pub owed: ThrottleChanges,
    pub memory: Memory,
}

impl Default for Journal {
    fn default() -> Self {
        Self {
            version: JOURNAL_VERSION,
            actor: String::new(),
            run: None,
            flights: Vec::new(),
            owed: ThrottleChanges::default(),
            memory: Memory::default(),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum JournalError {
    #[error("the journal has version {0}, and this release reads up to {JOURNAL_VERSION}: run a newer release")]
    TooNew(u32),
    #[error("the journal cannot be read: {0}")]
    Damaged(#[from] serde_json::Error),
}

impl Journal {
    /// Looks at the version first, so that a newer journal is refused and never misread.
    pub fn parse(json: &str) -> Result<Self, JournalError> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        match serde_json::from_str::<Versioned>(json)?.version {
            version if version > JOURNAL_VERSION => Err(JournalError::TooNew(version)),
            _ => Ok(serde_json::from_str(json)?),
        }
    }

    /// Whether Kafka holds something of ours that can be looked after now. A debt to an absent broker cannot.
    pub fn has_loose_ends(&self, snapshot: &Snapshot) -> bool {
        !self.flights.is_empty()
            || !self.owed.lists.is_empty()
            || self.owed.rates.iter().any(|loan| snapshot.is_up(loan.broker))
    }

    pub fn is_settled(&self, snapshot: &Snapshot) -> bool {
        self.run.is_none() && !self.has_loose_ends(snapshot)
    }

    /// Ends the run. Its moves in flight go on by themselves, under the given errand.
    pub fn end_run(&mut self, errand: MoveIntent) -> Option<Run> {
        for flight in self.flights.iter_mut().filter(|flight| flight.index().is_some()) {
            flight.errand = errand;
        }
        self.run.take()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_newer_journal_is_refused_whatever_its_shape() {
        let newer = r#"{"version": 2, "flights": "another shape"}"#;
        assert!(matches!(Journal::parse(newer), Err(JournalError::TooNew(2))));
    }

    #[test]
    fn a_cut_off_journal_is_not_taken_for_an_empty_one() {
        assert!(matches!(Journal::parse(r#"{"version": 1, "flights": ["#), Err(JournalError::Damaged(_))));
        assert!(matches!(Journal::parse("{}"), Err(JournalError::Damaged(_))));
    }
}
