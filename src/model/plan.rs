//! What the planner is asked and what it answers. The serialized form is `plan --output json`.

use std::{collections::BTreeSet, fmt};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    ids::{BrokerId, DirPath, PartitionId, TopicId, TopicName},
    rules::Goal,
    snapshot::Storage,
    units::{Bytes, Rate},
};

/// Kinds of work, most urgent first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Kind {
    Repair,
    Demote,
    Drain,
    Fill,
    Leadership,
    Balance,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// Which of a partition's traffic figures count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Horizon {
    #[default]
    Lasting,
    Recent,
}

#[derive(Clone, Debug)]
pub struct PlanRequest {
    /// `Repair`, `Demote` and `Drain` hold only the moves that they need. `Leadership` copies nothing. `Fill` and
    /// `Balance` hold all that is due.
    pub kind: Kind,
    pub horizon: Horizon,
    /// Down brokers whose replicas are to be rebuilt. Those of other down brokers stay, unless they are drained.
    pub lost: BTreeSet<BrokerId>,
    /// Live brokers whose failed log dirs' replicas are to be rebuilt.
    pub lost_dirs: BTreeSet<BrokerId>,
    /// Their copies keep failing, so they get none, and are named. Their leadership still moves. They never make a plan
    /// impossible.
    pub set_aside: BTreeSet<PartitionId>,
    /// Other work has them, so they get no move of any kind. They never make a plan impossible.
    pub left_alone: BTreeSet<PartitionId>,
    /// For the expected time.
    pub throttle: Rate,
    pub price_per_gib_across_zones: Option<f64>,
}

impl PlanRequest {
    pub fn new(kind: Kind, execution: &super::settings::Execution) -> Self {
        Self {
            kind,
            horizon: Horizon::Lasting,
            lost: BTreeSet::new(),
            lost_dirs: BTreeSet::new(),
            set_aside: BTreeSet::new(),
            left_alone: BTreeSet::new(),
            throttle: execution.throttle.max,
            price_per_gib_across_zones: execution.price_per_gib_across_zones,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    pub kind: Kind,
    /// In the order in which they should start. No partition is in it twice.
    pub moves: Vec<Move>,
    pub cost: Cost,
    pub goals: Vec<GoalOutcome>,
    /// For each goal or rule that the plan leaves unmet: why, and what would help.
    pub advice: Vec<String>,
    /// What was unknown or skipped.
    pub warnings: Vec<String>,
}

impl Plan {
    /// Whether figures from Prometheus went into it.
    pub fn uses_traffic(&self) -> bool {
        self.goals.iter().any(|outcome| outcome.goal.needs_metrics())
    }
}

/// With `from` equal to `to`, it is a move between log dirs if it has `dirs`, and else an election of the first replica.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Move {
    pub topic: TopicName,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub topic_id: Option<TopicId>,
    pub partition: i32,
    pub from: Vec<BrokerId>,
    pub to: Vec<BrokerId>,
    /// To copy, over all the replicas that it gains.
    pub bytes: Bytes,
    #[schemars(with = "String")]
    pub serves: Purpose,
    #[serde(default)]
    pub storage: Storage,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dirs: Option<Box<DirMove>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DirMove {
    pub broker: BrokerId,
    pub from: DirPath,
    pub to: DirPath,
}

impl Move {
    pub fn id(&self) -> PartitionId {
        PartitionId::new(&self.topic, self.partition)
    }

    pub fn gained(&self) -> impl Iterator<Item = BrokerId> {
        self.to.iter().copied().filter(|broker| !self.from.contains(broker))
    }

    /// Whether data is copied, however little.
    pub fn copies(&self) -> bool {
        self.storage != Storage::Shared && (self.dirs.is_some() || self.gained().next().is_some())
    }
}

/// The goal or rule that a move serves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Purpose {
    Repair,
    Limit,
    Demote,
    Drain,
    Rack,
    Placement,
    ReplicationFactor,
    PreferredLeader,
    #[serde(untagged)]
    Goal(Goal),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Cost {
    pub bytes_to_copy: Bytes,
    /// No plan that keeps the rules and reaches the balance that this one reaches can copy less.
    pub lower_bound_bytes: Bytes,
    pub bytes_across_zones: Bytes,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub price: Option<f64>,
    pub replicas_to_copy: u64,
    pub leader_changes: u64,
    pub expected_seconds: u64,
}

/// One goal's loads, in its own unit: bytes, bytes a second, cores or a count.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GoalOutcome {
    pub goal: Goal,
    /// Whether every broker ends in its band.
    pub met: bool,
    /// How far the worst broker is from its fair share.
    pub skew_before_percent: f64,
    pub skew_after_percent: f64,
    pub brokers: Vec<BrokerOutcome>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct BrokerOutcome {
    pub broker: BrokerId,
    pub before: f64,
    pub after: f64,
    /// The band.
    pub low: f64,
    pub high: f64,
}
