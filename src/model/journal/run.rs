//! A plan that is being carried out.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::{
    ids::{PartitionId, PlanName},
    marks::Marks,
    plan::Kind,
    progress::{Changes, Dropped, Phase, Stage, TimelineEntry},
    status::Reason,
};

const NAMED_DROPS: usize = 20;
const TIMELINE_ENTRIES: usize = 40;

/// A plan that waits is no state of this, so it cannot block one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum RunState {
    #[default]
    Idle,
    Moving(Run),
    RollingBack(Run),
    /// Every move has ended.
    RemovingThrottles(Run),
    /// Since then, it has waited for the signals to settle.
    Verifying(Run, Timestamp),
    /// It has ended so, which its plan's status has yet to say.
    Closing(Run, Phase),
}

impl RunState {
    pub fn begin(run: Run) -> Self {
        match run.direction {
            Direction::Forward => Self::Moving(run),
            Direction::Back => Self::RollingBack(run),
        }
    }

    pub fn current(&self) -> Option<&Run> {
        match self {
            Self::Idle => None,
            Self::Moving(run) | Self::RollingBack(run) | Self::RemovingThrottles(run) => Some(run),
            Self::Verifying(run, _) | Self::Closing(run, _) => Some(run),
        }
    }

    pub fn current_mut(&mut self) -> Option<&mut Run> {
        match self {
            Self::Idle => None,
            Self::Moving(run) | Self::RollingBack(run) | Self::RemovingThrottles(run) => Some(run),
            Self::Verifying(run, _) | Self::Closing(run, _) => Some(run),
        }
    }

    /// The run, while it has moves to start or to wait for.
    pub fn moving(&self) -> Option<&Run> {
        match self {
            Self::Moving(run) | Self::RollingBack(run) => Some(run),
            Self::Idle | Self::RemovingThrottles(_) | Self::Verifying(..) | Self::Closing(..) => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stopping {
    pub run: Run,
    pub why: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Direction {
    Forward,
    /// A rollback: the plan's moves turned round, last first.
    Back,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Run {
    pub plan: PlanName,
    pub kind: Kind,
    pub direction: Direction,
    pub started_at: Timestamp,
    pub done: Marks,
    pub dropped: Marks,
    /// The moves that a rollback has no need to undo.
    pub skipped: Marks,
    pub named_drops: Vec<Dropped>,
    /// A move was not done, and no rule says that it should be left alone.
    pub failed: bool,
    /// What the plan has done to the cluster so far.
    pub changes: Changes,
    /// What holds it, so that the timeline notes each hold once.
    pub held_by: Option<Reason>,
    pub timeline: Vec<TimelineEntry>,
}

impl Run {
    pub fn new(plan: PlanName, kind: Kind, direction: Direction, now: Timestamp) -> Self {
        Self {
            plan,
            kind,
            direction,
            started_at: now,
            done: Marks::default(),
            dropped: Marks::default(),
            skipped: Marks::default(),
            named_drops: Vec::new(),
            failed: false,
            changes: Changes::none(),
            held_by: None,
            timeline: Vec::new(),
        }
    }

    pub fn has_ended(&self, position: usize) -> bool {
        self.done.contains(position) || self.dropped.contains(position) || self.skipped.contains(position)
    }

    pub fn moves_ended(&self) -> usize {
        self.done.count() + self.dropped.count() + self.skipped.count()
    }

    pub fn drop_move(&mut self, position: usize, partition: PartitionId, why: String) {
        self.dropped.insert(position);
        if self.named_drops.len() < NAMED_DROPS {
            self.named_drops.push(Dropped { partition, why });
        }
    }

    pub fn note(&mut self, at: Timestamp, stage: Stage, message: String) {
        if self.timeline.len() >= TIMELINE_ENTRIES {
            let oldest_impact = self.timeline.iter().position(|entry| entry.stage == Stage::Impact);
            self.timeline.remove(oldest_impact.unwrap_or(0));
        }
        self.timeline.push(TimelineEntry { at, stage, message });
    }
}
