//! What one pass of the loop tells people.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde::{Deserialize, Serialize};

use super::{
    ids::{BrokerId, PartitionId, PlanName},
    notification::Occasion,
    plan::Kind,
    progress::{Phase, Progress},
    signals::Signal,
    slowness::SlowBroker,
    units::{Bytes, Rate},
};

/// Each name is a condition's reason, and so part of the public contract.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub enum Reason {
    Balanced,
    CannotImprove,
    WaitingForTrigger,
    WaitingForBrokers,
    WaitingForMetrics,
    CoolingDown,
    Advising,
    AwaitingApproval,
    Suspended,
    Executing,
    Verifying,
    RollingBack,
    Settling,
    ClusterUnhealthy,
    WaitingForStability,
    OtherReassignment,
    GateBreached,
    GateUnknown,
    OutsideWindow,
    BudgetSpent,
    WaitingForRoom,
    OtherActor,
    AdviseOnly,
    ImpossibleRule,
    PartitionsSetAside,
    MoveStalled,
    ReplicaMissing,
    TooManyBrokersDown,
    RolledBack,
    NotHelping,
    WriteRefused,
    PlanRejected,
}

impl Reason {
    /// Whether waiting will not help.
    pub fn needs_person(self) -> bool {
        matches!(
            self,
            Self::AdviseOnly
                | Self::ImpossibleRule
                | Self::PartitionsSetAside
                | Self::MoveStalled
                | Self::ReplicaMissing
                | Self::TooManyBrokersDown
                | Self::RolledBack
                | Self::NotHelping
                | Self::WriteRefused
                | Self::PlanRejected
        )
    }
}

/// What is being done or waited for. The message names the broker, partition or gate, and what to do.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Activity {
    pub reason: Reason,
    pub message: String,
}

impl Activity {
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self { reason, message: message.into() }
    }
}

/// Something that happened once, for an event and a log line.
#[derive(Clone, Debug, PartialEq)]
pub struct Notice {
    /// In CamelCase.
    pub reason: &'static str,
    pub warning: bool,
    pub message: String,
    /// The plan that it is about.
    pub plan: Option<PlanName>,
    /// Set where it is worth a notification.
    pub occasion: Option<Occasion>,
}

impl Notice {
    pub fn normal(reason: &'static str, message: String) -> Self {
        Self { reason, warning: false, message, plan: None, occasion: None }
    }

    pub fn warning(reason: &'static str, message: String) -> Self {
        Self { warning: true, ..Self::normal(reason, message) }
    }

    pub fn of_plan(self, plan: &PlanName) -> Self {
        Self { plan: Some(plan.clone()), ..self }
    }

    pub fn on(self, occasion: Occasion) -> Self {
        Self { occasion: Some(occasion), ..self }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct CurrentPlan {
    pub name: PlanName,
    pub kind: Kind,
    pub phase: Phase,
    pub progress: Progress,
}

#[derive(Clone, Debug, PartialEq)]
pub struct MoveInFlight {
    pub partition: PartitionId,
    pub from: Vec<BrokerId>,
    pub to: Vec<BrokerId>,
    pub bytes_done: Bytes,
    pub bytes_total: Bytes,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Status {
    pub activity: Activity,
    /// The most urgent work that is due or running.
    pub work: Option<Kind>,
    /// A drain or a demotion is due or running, whatever the kind of its plan.
    pub empties_brokers: bool,
    /// The plan that runs, or else the one that waits.
    pub plan: Option<CurrentPlan>,
    pub in_flight: Vec<MoveInFlight>,
    /// The partitions that we are moving, those between two steps too.
    pub moving: BTreeSet<PartitionId>,
    /// The rates that we hold on brokers now.
    pub throttles: BTreeMap<BrokerId, Rate>,
    pub signals: Vec<Signal>,
    /// Brokers that cannot be drained as asked, with the reason.
    pub blocked_drains: BTreeMap<BrokerId, String>,
    /// Brokers that this cluster is known to have, or to have had.
    pub known_brokers: BTreeSet<BrokerId>,
    /// Bytes of all the moves that have ended well on this cluster. It only grows.
    pub bytes_moved: Bytes,
    pub slow_brokers: Vec<SlowBroker>,
    /// What is wrong with the cluster, worst first.
    pub problems: Vec<String>,
    /// Brokers that hold replicas and are down.
    pub down: BTreeSet<BrokerId>,
    /// The most urgent work that has been due for a while, and is not moving.
    pub urgent_work_waits: Option<Kind>,
    pub demoted: BTreeSet<BrokerId>,
    /// The partitions that each broker has yet to get back after its demotion.
    pub releasing: BTreeMap<BrokerId, u64>,
    /// A request to plan now has yet to be dealt with.
    pub plans_now: bool,
    pub warnings: Vec<String>,
    pub notices: Vec<Notice>,
    /// This actor has no plan running, no move in flight, and nothing to restore on a broker that is up. It may stop.
    pub settled: bool,
    /// Something is under way that will end without anyone's help, whatever else needs a person.
    pub is_busy: bool,
    /// Stopping now would leave something behind that is still worth waiting for.
    pub needs_finalizer: bool,
    /// When to make the next pass, unless something changes first.
    pub next_pass: Duration,
}
