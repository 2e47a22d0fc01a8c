//! One partition that is being moved, a replica at a time.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::run::Direction;
use crate::model::{
    admin::LANDS_WITHIN,
    ids::{BrokerDir, BrokerId, DirPath, PartitionId, PlanName, TopicId},
    plan::{DirMove, Kind},
    snapshot::{Partition, Snapshot, Storage},
    units::{Bytes, elapsed},
};

/// Why a move goes on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MoveIntent {
    /// Its plan wants it.
    Planned,
    /// Its plan has been stopped. It ends after the present step.
    Finish,
    /// It is cancelled if that is safe, and else ends after the present step.
    Abort,
    /// It puts back the order of replicas that a cancel has changed.
    Restore,
    /// It has failed or was stopped halfway, and gets the partition its number of replicas on whichever brokers can
    /// take them.
    Repair,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum StepState {
    /// Between steps. Kafka has nothing of it.
    Resting,
    /// The gates have let a step through. It waits for its configs to be read back.
    Cleared,
    /// The request may or may not have reached Kafka.
    Sent,
    Accepted,
    Cancelling,
    Electing,
    /// The new leader fills its caches from shared storage, or loads a coordinator's partition.
    Warming,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ActiveMove {
    pub plan: PlanName,
    pub direction: Direction,
    /// Among the moves of its run.
    pub position: Option<usize>,
    pub kind: Kind,
    pub intent: MoveIntent,
    pub partition: PartitionId,
    pub topic_id: Option<TopicId>,
    pub storage: Storage,
    /// The replicas that it should end with.
    pub goal: Vec<BrokerId>,
    /// It never ends with a number of replicas outside these two.
    pub least_replicas: usize,
    pub most_replicas: usize,
    /// The replicas before the present step.
    pub from: Vec<BrokerId>,
    /// The replicas after it.
    pub to: Vec<BrokerId>,
    pub state: StepState,
    /// When it entered that state.
    pub since: Timestamp,
    /// Whether a step of it has ended.
    pub has_changed: bool,
    /// Set for a move between two log dirs of a broker.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dirs: Option<DirMove>,
    /// The log dir for the replica that the step adds, where its broker has several.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dir: Option<DirPath>,
    /// The log dirs that the user has named for new replicas.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub new_dirs: Vec<BrokerDir>,
    /// Set where a step is two reassignments: the replicas after the second, which waits until the new replica has
    /// reached the end of the leader's log.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub then: Option<Vec<BrokerId>>,
    /// That new replica.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub newcomer: Option<BrokerId>,
    /// An old replica that stays has been out of sync meanwhile, so it must reach that end too.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub had_straggler: bool,
    /// The target of our own reassignment over which `to` has been sent, until Kafka has taken that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replaced: Option<Vec<BrokerId>>,
    /// The highest min ISR at which the partition takes writes during this step, where its topic has a higher one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub min_isr: Option<u32>,
    /// When a reassignment or a cancel was sent that Kafka has neither answered nor shown.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unanswered: Option<Timestamp>,
    /// Why Kafka has refused the present step.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refusal: Option<String>,
    /// What the step adds to the day's budget once Kafka has taken it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uncharged: Option<Bytes>,
    /// The volume of each log that the step gives up.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub leaving: Vec<(BrokerId, u32)>,
    /// The largest of those logs. With tiered storage it can be larger than the next leader's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub leaving_bytes: Option<Bytes>,
    /// Destinations with which it has failed. They are tried last.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub avoid: Vec<BrokerId>,
    /// Why it can neither go on nor end, with the cure. It then takes no slot, and no plan waits for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub blocked: Option<String>,
}

impl ActiveMove {
    /// Before its first step, with nowhere to go yet.
    pub fn new(plan: PlanName, kind: Kind, partition: PartitionId, replicas: Vec<BrokerId>, now: Timestamp) -> Self {
        Self {
            plan,
            direction: Direction::Forward,
            position: None,
            kind,
            intent: MoveIntent::Planned,
            partition,
            topic_id: None,
            storage: Storage::Local,
            least_replicas: replicas.len(),
            most_replicas: replicas.len(),
            goal: replicas.clone(),
            to: replicas.clone(),
            from: replicas,
            state: StepState::Resting,
            since: now,
            has_changed: false,
            dirs: None,
            dir: None,
            new_dirs: Vec::new(),
            then: None,
            newcomer: None,
            had_straggler: false,
            replaced: None,
            min_isr: None,
            unanswered: None,
            refusal: None,
            uncharged: None,
            leaving: Vec::new(),
            leaving_bytes: None,
            avoid: Vec::new(),
            blocked: None,
        }
    }

    pub fn enter(&mut self, state: StepState, now: Timestamp) {
        (self.state, self.since) = (state, now);
    }

    /// Drops all that belongs to a step which Kafka does not have. What a second reassignment needs stays.
    pub fn forget_step(&mut self) {
        self.to.clone_from(&self.from);
        (self.state, self.dir, self.uncharged, self.unanswered) = (StepState::Resting, None, None, None);
        (self.refusal, self.replaced) = (None, None);
        (self.leaving, self.leaving_bytes) = (Vec::new(), None);
        if !self.is_between_halves() {
            (self.then, self.newcomer, self.min_isr, self.had_straggler) = (None, None, None, false);
        }
    }

    /// The one replica that the present step adds.
    pub fn adding(&self) -> Option<BrokerId> {
        self.to.iter().copied().find(|broker| !self.from.contains(broker))
    }

    /// Whether a step has added its replica, and its second reassignment has yet to end.
    pub fn is_between_halves(&self) -> bool {
        self.then.as_ref().is_some_and(|then| then.iter().all(|broker| self.from.contains(broker)))
    }

    /// Whether Kafka may be working on the present step.
    pub fn is_submitted(&self) -> bool {
        matches!(self.state, StepState::Sent | StepState::Accepted | StepState::Cancelling)
    }

    /// Whether a write with no answer could still take effect.
    pub fn may_land_late(&self, now: Timestamp) -> bool {
        self.unanswered.is_some_and(|sent_at| elapsed(sent_at, now) < LANDS_WITHIN)
    }

    /// The broker that the present step copies to, from when it is cleared until it has ended.
    pub fn receiver(&self) -> Option<BrokerId> {
        if self.storage == Storage::Shared || !(self.state == StepState::Cleared || self.is_submitted()) {
            return None;
        }
        self.dirs.as_ref().map(|dirs| dirs.broker).or_else(|| self.adding())
    }

    /// Whether the reassignment that Kafka lists for the partition is ours.
    pub fn is_listed(&self, partition: &Partition) -> bool {
        self.is_submitted()
            && self.dirs.is_none()
            && partition.moving.is_some()
            && self.replaced.iter().chain([&self.to]).any(|target| partition.target().eq(target.iter().copied()))
            && partition.adding().iter().copied().eq(self.adding())
    }

    /// Whether its step has ended and a broker has given up its log, while metadata still lists that replica.
    pub fn shows_a_removed_replica(&self, snapshot: &Snapshot) -> bool {
        let ended = snapshot.find(&self.partition).filter(|(_, it)| self.is_submitted() && it.moving.is_none());
        ended.is_some_and(|(_, partition)| {
            let is_shown = |id| partition.replicas.contains(&id) && partition.isr().contains(&id);
            self.leaving.iter().any(|&(id, _)| is_shown(id) && snapshot.is_up(id) && partition.log_on(id).is_none())
        })
    }

    pub fn is_short_of_replicas(&self) -> bool {
        self.from.len() < self.least_replicas
    }

    pub fn has_too_many_replicas(&self) -> bool {
        self.from.len() > self.most_replicas
    }

    /// The brokers that do not answer, and without which Kafka may not complete the present step.
    pub fn waits_for<'a>(&'a self, snapshot: &'a Snapshot) -> impl Iterator<Item = BrokerId> + 'a {
        self.to.iter().copied().filter(|&id| self.is_submitted() && !snapshot.is_up(id))
    }

    /// Whether it is on its way without anyone's help.
    pub fn is_progressing(&self, snapshot: &Snapshot) -> bool {
        !matches!(self.state, StepState::Resting | StepState::Cleared)
            && self.blocked.is_none()
            && self.waits_for(snapshot).next().is_none()
    }
}
