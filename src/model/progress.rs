//! A plan as it is kept: why it was made, what people have asked of it, and how far it has come.

use std::time::Duration;

use std::collections::BTreeSet;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    ids::{BrokerDir, BrokerId, PartitionId, PlanName},
    marks::Marks,
    plan::Kind,
    rules::Goal,
    signals::Signal,
    units::Bytes,
};

/// While moves are in flight, a status that has only new figures is written this often.
pub const PROGRESS_EVERY: Duration = Duration::from_secs(5);

/// Why a plan was made, and under which rules. It never changes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Origin {
    pub trigger: String,
    /// What the figures came from, and how good they were.
    pub evidence: String,
    /// A digest of the goals and hard rules. A waiting plan is replaced when it no longer matches.
    pub rules_digest: String,
    /// The brokers that it repairs, demotes, drains or fills.
    pub brokers: BTreeSet<BrokerId>,
    /// The log dirs that it drains.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub log_dirs: BTreeSet<BrokerDir>,
}

/// All that is kept about a plan except its moves and loads, which may be large.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PlanRecord {
    pub name: PlanName,
    pub kind: Kind,
    pub created_at: Timestamp,
    pub origin: Origin,
    #[serde(default)]
    pub asked: Asked,
    #[serde(default)]
    pub status: PlanStatus,
}

/// What people have asked of a plan, by annotation or by deleting it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Asked {
    pub approve: bool,
    pub rollback: bool,
    pub delete: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub cancel: bool,
    /// As whoever approved it has written it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approved_by: Option<String>,
}

/// A request that is taken off its plan once it has been dealt with, so that another can follow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PlanAction {
    Rollback,
    Cancel,
}

impl Asked {
    pub fn flag(&mut self, action: PlanAction) -> &mut bool {
        match action {
            PlanAction::Rollback => &mut self.rollback,
            PlanAction::Cancel => &mut self.cancel,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    /// For approval, or for its first batch.
    #[default]
    Waiting,
    Running,
    /// Every move has ended, and the signals have yet to settle.
    Verifying,
    RollingBack,
    /// Ran to its end, and did at least one move. Others may have been dropped.
    Completed,
    /// Ran to its end, and some move failed or none was done. Or its rollback did not undo all of it.
    Failed,
    /// All that it changed is undone, but for the partitions that are named as left alone.
    RolledBack,
    /// Stopped early: for more urgent work, a change of request, a cancel, or deletion.
    Stopped,
    /// Never started: it expired, or the cluster or the rules changed.
    Replaced,
    /// Never started: it was cancelled.
    Rejected,
}

impl Phase {
    pub fn is_active(self) -> bool {
        matches!(self, Self::Running | Self::Verifying | Self::RollingBack)
    }

    pub fn is_rollback(self) -> bool {
        matches!(self, Self::RollingBack | Self::RolledBack)
    }

    pub fn never_started(self) -> bool {
        matches!(self, Self::Replaced | Self::Rejected)
    }

    pub fn has_ended(self) -> bool {
        self != Self::Waiting && !self.is_active()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct PlanStatus {
    pub phase: Phase,
    /// What it is doing or waiting for, or how it ended.
    pub message: String,
    /// Once set, it stays.
    pub approved_at: Option<Timestamp>,
    pub started_at: Option<Timestamp>,
    pub ended_at: Option<Timestamp>,
    pub progress: Progress,
    /// The first few; `progress` counts them all.
    pub dropped: Vec<Dropped>,
    /// As they last stood while it ran.
    pub signals: Vec<Signal>,
    pub results: Vec<GoalResult>,
    /// Bounded: past its limit, the oldest `Impact` entries go.
    pub timeline: Vec<TimelineEntry>,
    /// What it has changed, which is what a rollback undoes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changes: Option<Changes>,
}

/// Bounds the journal. A partition past it is taken to be where its plan meant it to be, and is otherwise left alone.
const REMEMBERED_REPLICAS: usize = 1000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Changes {
    /// The moves that changed their partition, as a bitmap in base64. Where absent, any of them may have.
    #[schemars(with = "Option<String>")]
    pub moves: Option<Marks>,
    /// The partitions whose moves ended on the way.
    pub partial: Vec<Replicas>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Replicas {
    #[serde(flatten)]
    pub partition: PartitionId,
    pub replicas: Vec<BrokerId>,
}

impl Changes {
    pub fn none() -> Self {
        Self { moves: Some(Marks::default()), partial: Vec::new() }
    }

    /// The replicas with which the plan's move at this position has left its partition, if it has changed it.
    pub fn left_by<'a>(&'a self, position: usize, id: &PartitionId, planned: &'a [BrokerId]) -> Option<&'a [BrokerId]> {
        let has_changed = self.moves.as_ref().is_none_or(|moves| moves.contains(position));
        has_changed.then(|| self.partial_of(id).unwrap_or(planned))
    }

    pub fn partial_of(&self, id: &PartitionId) -> Option<&[BrokerId]> {
        self.partial.iter().find(|left| left.partition == *id).map(|left| &left.replicas[..])
    }

    pub fn note_partial(&mut self, partition: &PartitionId, replicas: Option<&[BrokerId]>) {
        self.partial.retain(|left| left.partition != *partition);
        let kept = replicas.filter(|_| self.partial.len() < REMEMBERED_REPLICAS);
        self.partial
            .extend(kept.map(|replicas| Replicas { partition: partition.clone(), replicas: replicas.to_vec() }));
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Progress {
    pub moves_total: u64,
    pub moves_done: u64,
    pub moves_dropped: u64,
    pub moves_in_flight: u64,
    /// Without the moves that were dropped.
    pub bytes_total: Bytes,
    pub bytes_done: Bytes,
    pub seconds_left: Option<u64>,
}

impl Progress {
    /// By bytes, or by moves when nothing is copied.
    pub fn percent(&self) -> u8 {
        let (done, total) = match self.bytes_total.0 {
            0 => (self.moves_done + self.moves_dropped, self.moves_total),
            total => (self.bytes_done.0, total),
        };
        (u128::from(done) * 100).checked_div(u128::from(total)).map_or(0, |percent| percent.min(100) as u8)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Dropped {
    #[serde(flatten)]
    pub partition: PartitionId,
    pub why: String,
}

/// The worst broker's distance from its fair share.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GoalResult {
    pub goal: Goal,
    pub before_percent: f64,
    pub predicted_percent: f64,
    /// Absent when the load was unknown at the close.
    pub measured_percent: Option<f64>,
    /// Whether every broker was then in its band.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub met: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Stage {
    Trigger,
    InputQuality,
    Decision,
    Impact,
    Close,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TimelineEntry {
    pub at: Timestamp,
    pub stage: Stage,
    pub message: String,
}
