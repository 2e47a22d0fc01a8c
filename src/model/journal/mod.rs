//! What we have started and what we must restore on one Kafka cluster. It is saved before Kafka is touched.

mod active_move;
mod changes;
mod memory;
mod run;
mod v1;

use serde::{Deserialize, Serialize};

pub use self::{
    active_move::{ActiveMove, MoveIntent, StepState},
    changes::{ChangeState, ConfigChanges, Entry, ListChange, MinIsrChange, RateChange, Unanswered},
    memory::{Backoff, Breach, DaySpend, Freeing, GateMemory, Memory, SetAside, Stability, UrgentWait},
    run::{Direction, Run, RunState, Stopping},
};
use super::{ids::PlanName, snapshot::Snapshot};

pub const JOURNAL_VERSION: u32 = 2;

/// No field has a default, so that a renamed one cannot read as empty.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Journal {
    pub version: u32,
    /// Who wrote it last.
    pub actor: String,
    /// The one plan that may start moves.
    pub run: RunState,
    /// Plans that were held and gave way to other work. They go on later, with their approval.
    pub paused: Vec<Run>,
    /// Plans that start nothing more, and end with their last move.
    pub stopping: Vec<Stopping>,
    /// Each holds all that is needed to see it through, since it may outlive its plan.
    pub moves: Vec<ActiveMove>,
    pub changes: ConfigChanges,
    pub memory: Memory,
}

impl Default for Journal {
    fn default() -> Self {
        Self {
            version: JOURNAL_VERSION,
            actor: String::new(),
            run: RunState::Idle,
            paused: Vec::new(),
            stopping: Vec::new(),
            moves: Vec::new(),
            changes: ConfigChanges::default(),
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
    /// Reads the version first, so that a newer journal is refused and never misread.
    pub fn parse(json: &str) -> Result<Self, JournalError> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        match serde_json::from_str::<Versioned>(json)?.version {
            ..=1 => {
                let (run, moves, changes, memory, actor) = v1::parse(json)?;
                Ok(Self { actor, run, moves, changes, memory, ..Self::default() })
            }
            JOURNAL_VERSION => Ok(serde_json::from_str(json)?),
            version => Err(JournalError::TooNew(version)),
        }
    }

    /// Every plan that has started and has not ended. A plan has one run at most.
    pub fn runs(&self) -> impl Iterator<Item = &Run> {
        self.run.current().into_iter().chain(&self.paused).chain(self.stopping.iter().map(|stopping| &stopping.run))
    }

    /// The runs that may yet start a move.
    pub fn runs_with_moves_left(&self) -> impl Iterator<Item = &Run> {
        self.run.moving().into_iter().chain(&self.paused)
    }

    pub fn run_of(&self, plan: &PlanName) -> Option<&Run> {
        self.runs().find(|run| run.plan == *plan)
    }

    pub fn run_of_mut(&mut self, plan: &PlanName) -> Option<&mut Run> {
        let stopping = self.stopping.iter_mut().map(|stopping| &mut stopping.run);
        self.run.current_mut().into_iter().chain(&mut self.paused).chain(stopping).find(|run| run.plan == *plan)
    }

    /// Takes a plan's run out, wherever it is. Its moves finish their present step.
    pub fn remove_run(&mut self, plan: &PlanName) -> Option<Run> {
        let run = self.run_of(plan).cloned()?;
        if self.run.current().is_some_and(|current| current.plan == *plan) {
            self.run = RunState::Idle;
        }
        self.paused.retain(|paused| paused.plan != *plan);
        self.stopping.retain(|stopping| stopping.run.plan != *plan);
        for active in self.moves.iter_mut().filter(|it| it.plan == *plan && it.intent == MoveIntent::Planned) {
            active.intent = MoveIntent::Finish;
        }
        Some(run)
    }

    /// The moves that a plan waits for before it ends.
    pub fn moves_of<'a>(&'a self, plan: &'a PlanName) -> impl Iterator<Item = &'a ActiveMove> {
        self.moves.iter().filter(move |active| active.plan == *plan && active.blocked.is_none())
    }

    /// Whether Kafka holds something of ours that can be looked after now. A rate on a broker that is down cannot.
    pub fn has_work_in_kafka(&self, snapshot: &Snapshot) -> bool {
        !self.moves.is_empty() || self.changes.can_be_restored(snapshot)
    }

    pub fn is_settled(&self, snapshot: &Snapshot) -> bool {
        self.runs().next().is_none() && !self.has_work_in_kafka(snapshot)
    }

    /// Whether it holds nothing but memory.
    pub fn is_empty(&self) -> bool {
        self.runs().next().is_none() && self.moves.is_empty() && self.changes == ConfigChanges::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_newer_journal_is_refused_whatever_its_shape() {
        let newer = r#"{"version": 3, "moves": "another shape"}"#;
        assert!(matches!(Journal::parse(newer), Err(JournalError::TooNew(3))));
    }

    #[test]
    fn a_cut_off_journal_is_not_taken_for_an_empty_one() {
        for damaged in [r#"{"version": 1, "flights": ["#, r#"{"version": 2}"#, "{}"] {
            assert!(matches!(Journal::parse(damaged), Err(JournalError::Damaged(_))), "{damaged}");
        }
    }
}
