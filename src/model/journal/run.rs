//! The plan that is being carried out.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::marks::Marks;
use crate::model::{
    ids::{PartitionId, PlanName},
    plan::Kind,
    progress::{Dropped, Stage, TimelineEntry},
    status::Reason,
};

const NAMED_DROPS: usize = 20;
const TIMELINE_ENTRIES: usize = 40;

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
    /// Kafka refused or stalled a move.
    pub failed: bool,
    /// When the last move ended.
    pub landed_at: Option<Timestamp>,
    /// Each client gate's level before the plan.
    pub baselines: BTreeMap<String, f64>,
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
            landed_at: None,
            baselines: BTreeMap::new(),
            held_by: None,
            timeline: Vec::new(),
        }
    }

    pub fn has_ended(&self, index: usize) -> bool {
        self.done.contains(index) || self.dropped.contains(index) || self.skipped.contains(index)
    }

    pub fn moves_ended(&self) -> usize {
        self.done.count() + self.dropped.count() + self.skipped.count()
    }

    pub fn drop_move(&mut self, index: usize, partition: PartitionId, why: String) {
        self.dropped.insert(index);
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
