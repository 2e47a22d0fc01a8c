//! What the planner is asked and what it answers. The serialized form is `plan --output json`.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    disks::DiskFill,
    ids::{BrokerDir, BrokerId, DirPath, PartitionId, Rack, TopicId, TopicName},
    rules::Goal,
    snapshot::{Storage, TrafficSource},
    units::{Bytes, Rate},
};

/// Kinds of work, most urgent first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Kind {
    Repair,
    Demote,
    Release,
    Drain,
    Conform,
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
    /// `Fill` and `Balance` also hold the repairs, demotions and drains that are due. `Leadership` copies nothing. The
    /// others hold only the moves that they need.
    pub kind: Kind,
    /// The rules of topics that it makes moves for.
    pub conforms: &'static [Purpose],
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
    /// Replicas in drained log dirs that their brokers' other dirs cannot take. The planner fills this in.
    pub evicted: BTreeSet<(PartitionId, BrokerId)>,
    /// The plan already copies something else, so no partition may exceed what is left of the budget.
    pub has_spent: bool,
    /// For the expected time.
    pub throttle: Rate,
    pub price_per_gib_across_zones: Option<f64>,
}

impl PlanRequest {
    pub fn new(kind: Kind, execution: &super::settings::Execution) -> Self {
        Self {
            kind,
            conforms: if matches!(kind, Kind::Conform | Kind::Balance) { &Purpose::RULES } else { &[] },
            horizon: Horizon::Lasting,
            lost: BTreeSet::new(),
            lost_dirs: BTreeSet::new(),
            set_aside: BTreeSet::new(),
            left_alone: BTreeSet::new(),
            evicted: BTreeSet::new(),
            has_spent: false,
            throttle: execution.throttle.max,
            price_per_gib_across_zones: execution.price_per_gib_across_zones,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    pub kind: Kind,
    /// In the order in which they should start. A partition is in it once, or once for each broker on which it
    /// changes log dirs.
    pub moves: Vec<Move>,
    pub cost: Cost,
    pub goals: Vec<GoalOutcome>,
    /// For each goal or rule that the plan leaves unmet: why, and what would help.
    pub advice: Vec<String>,
    /// What was unknown or skipped.
    pub warnings: Vec<String>,
    /// One sentence for each way in which data is less safe afterwards. Such a plan needs approval by name.
    #[serde(default)]
    pub risks: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failover: Option<Failover>,
    /// Absent when no goal of it goes by traffic, or a snapshot file does not say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub traffic_source: Option<TrafficSource>,
    /// The goals whose load is under `ignoreBelow` on every broker.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ignored_goals: Vec<GoalOutcome>,
    /// The fullest disks whose sizes are known.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub disks: Vec<DiskFill>,
    /// What is wrong with the cluster now. Each is among the warnings too.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub problems: Vec<String>,
    /// What was supposed of the cluster. Such a plan can never be applied.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub what_if: Option<String>,
    /// The brokers that the command line was asked to empty, for `apply --plan` to hold it to.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub drains: Vec<BrokerId>,
    /// The same for demotions.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub demotes: Vec<BrokerId>,
}

impl Plan {
    /// With nothing yet said about the moves.
    pub fn new(kind: Kind, moves: Vec<Move>, cost: Cost) -> Self {
        Self {
            kind,
            moves,
            cost,
            goals: Vec::new(),
            advice: Vec::new(),
            warnings: Vec::new(),
            risks: Vec::new(),
            failover: None,
            traffic_source: None,
            ignored_goals: Vec::new(),
            disks: Vec::new(),
            problems: Vec::new(),
            what_if: None,
            drains: Vec::new(),
            demotes: Vec::new(),
        }
    }

    pub fn needs_prometheus(&self) -> bool {
        self.uses_traffic() && self.traffic_source != Some(TrafficSource::Kafka)
    }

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
    /// The log dirs that a reassignment file names for the replicas that it gains. Others are chosen as a copy starts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub new_dirs: Vec<BrokerDir>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DirMove {
    pub broker: BrokerId,
    pub from: DirPath,
    pub to: DirPath,
}

/// The log dir for each new replica that has a choice.
pub type NewDirs = BTreeMap<(PartitionId, BrokerId), DirPath>;

impl Move {
    pub fn id(&self) -> PartitionId {
        PartitionId::new(&self.topic, self.partition)
    }

    pub fn gained(&self) -> impl Iterator<Item = BrokerId> {
        self.to.iter().copied().filter(|broker| !self.from.contains(broker))
    }

    /// The move that undoes it. `size` is that of one replica, for a move that copies none to tell it by.
    pub fn reversed(&self, size: Option<Bytes>) -> Self {
        let dirs = self.dirs.as_deref().map(|DirMove { broker, from, to }| {
            Box::new(DirMove { broker: *broker, from: to.clone(), to: from.clone() })
        });
        let undo = Self { from: self.to.clone(), to: self.from.clone(), dirs, new_dirs: Vec::new(), ..self.clone() };
        let each = self.bytes.0.checked_div(self.gained().count() as u64).or(size.map(|size| size.0));
        let bytes = match undo.copies() {
            _ if undo.dirs.is_some() => self.bytes,
            true => Bytes(each.unwrap_or_default().saturating_mul(undo.gained().count() as u64)),
            false => Bytes(0),
        };
        Self { bytes, ..undo }
    }

    /// An election counts.
    pub fn changes_leader(&self) -> bool {
        self.dirs.is_none() && (self.from.first() != self.to.first() || self.from == self.to)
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
    Release,
    Drain,
    Rack,
    Placement,
    ReplicationFactor,
    PreferredLeader,
    /// It is in the user's own file.
    Reassignment,
    #[serde(untagged)]
    Goal(Goal),
}

impl Purpose {
    /// What a `Conform` plan is for.
    pub const RULES: [Self; 3] = [Self::Rack, Self::Placement, Self::ReplicationFactor];
}

/// Spelled as in the JSON.
impl fmt::Display for Purpose {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// One entry of a file for `kafka-reassign-partitions`.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Assignment {
    pub partition: PartitionId,
    pub replicas: Vec<BrokerId>,
    /// Those that are not `any`.
    pub log_dirs: Vec<BrokerDir>,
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

/// The worst that one failure would do to the survivors.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Failover {
    /// The load that is compared: `networkOut`, or `leaders` where there is no traffic to go by.
    pub goal: Goal,
    pub before: WorstLosses,
    pub after: WorstLosses,
}

/// Each is absent where no such loss has a survivor.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct WorstLosses {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub broker: Option<WorstLoss<BrokerId>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rack: Option<WorstLoss<Rack>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WorstLoss<T> {
    pub lost: T,
    /// The busiest one, for its capacity.
    pub survivor: BrokerId,
    pub load: f64,
    /// Of the survivors.
    pub percent_above_mean: f64,
}
