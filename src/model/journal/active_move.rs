//! One partition on its way, a replica at a time.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::{
    ids::{BrokerId, DirPath, PartitionId, PlanName, TopicId},
    plan::{DirMove, Kind},
    snapshot::{Partition, Storage},
};

/// Why a flight goes on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MoveIntent {
    /// It is the move at this position in the run.
    Move(usize),
    /// Its run has ended. It stops after the present step.
    Finish,
    /// It is cancelled if that is safe, and else stops after the present step.
    Abort,
    /// It puts back the order of replicas that a cancel has changed.
    Restore,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum StepState {
    /// Between steps. Kafka has nothing of it.
    Resting,
    /// The gates have let a step through. It waits for its throttle to be read back.
    Cleared,
    /// The request may or may not have reached Kafka.
    Sent,
    Accepted,
    Cancelling,
    Electing,
    /// On shared storage, the new leader serves and its caches fill.
    Warming,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ActiveMove {
    pub plan: PlanName,
    pub kind: Kind,
    pub errand: MoveIntent,
    pub partition: PartitionId,
    pub topic_id: Option<TopicId>,
    pub storage: Storage,
    /// The replicas that it must end with.
    pub goal: Vec<BrokerId>,
    /// With fewer replicas than this, it must go on even after its run has ended.
    pub least_replicas: usize,
    /// The replicas before the present step.
    pub from: Vec<BrokerId>,
    /// The replicas after it.
    pub to: Vec<BrokerId>,
    pub leg: StepState,
    /// When the leg began.
    pub since: Timestamp,
    /// Set for a move between two log dirs of a broker.
    pub dirs: Option<DirMove>,
    /// The log dir for the replica that the step adds, where its broker has several.
    pub dir: Option<DirPath>,
}

impl ActiveMove {
    pub fn index(&self) -> Option<usize> {
        match self.errand {
            MoveIntent::Move(index) => Some(index),
            MoveIntent::Finish | MoveIntent::Abort | MoveIntent::Restore => None,
        }
    }

    pub fn enter(&mut self, leg: StepState, now: Timestamp) {
        (self.leg, self.since) = (leg, now);
    }

    /// The one replica that the present step adds.
    pub fn adding(&self) -> Option<BrokerId> {
        self.to.iter().copied().find(|broker| !self.from.contains(broker))
    }

    /// Whether Kafka may be working on the present step.
    pub fn is_submitted(&self) -> bool {
        matches!(self.leg, StepState::Sent | StepState::Accepted | StepState::Cancelling)
    }

    /// The broker that the present step copies to, from its clearance until it has ended.
    pub fn receiver(&self) -> Option<BrokerId> {
        if self.storage == Storage::Shared || !(self.leg == StepState::Cleared || self.is_submitted()) {
            return None;
        }
        self.dirs.as_ref().map(|dirs| dirs.broker).or_else(|| self.adding())
    }

    /// Whether the reassignment that Kafka lists for the partition is the present step.
    pub fn is_listed(&self, partition: &Partition) -> bool {
        self.is_submitted()
            && self.dirs.is_none()
            && partition.moving.is_some()
            && partition.target().eq(self.to.iter().copied())
            && partition.adding().iter().copied().eq(self.adding())
    }

    pub fn is_short_of_replicas(&self) -> bool {
        self.from.len() < self.least_replicas
    }
}
