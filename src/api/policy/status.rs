//! What a policy tells people. Every list in it is bounded.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::{
    disks::DiskFill,
    ids::{BrokerId, ClusterId, PlanName, TopicName},
    leaving::LeavingBrokers,
    plan::Kind,
    progress::{Phase, Progress},
    rules::Goal,
    signals::Signal,
    slowness::SlowBroker,
    snapshot::TrafficSource,
    units::Bytes,
};

/// What the operator last saw, and what it is doing or waiting for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct BalancePolicyStatus {
    /// The generation that this status is about.
    pub observed_generation: i64,
    /// `Ready`, `Reconciling`, `Stalled`, `Balanced` and `MetricsAvailable`.
    #[schemars(schema_with = "crate::api::schema::conditions")]
    pub conditions: Vec<Condition>,
    /// The values of the policy's annotations that this status takes into account.
    pub observed_annotations: BTreeMap<String, String>,
    /// What is wrong with the cluster, worst first.
    pub problems: Vec<String>,
    /// The kind of the most urgent work that is due and has not been moving for a minute.
    pub urgent_work_waits: Option<Kind>,
    /// Kafka's id for the cluster.
    pub cluster_id: Option<ClusterId>,
    /// What the Lease and the journal are named after, where another cluster has the same id.
    pub cluster_key: Option<ClusterId>,
    /// How many brokers are up.
    pub brokers: Option<u32>,
    /// The brokers that hold replicas and are down.
    pub brokers_down: Vec<BrokerId>,
    /// The brokers that are demoted, for any reason.
    pub demoted: Vec<BrokerId>,
    /// The brokers that are no longer demoted, and have yet to get their leadership back.
    pub releasing: Vec<Releasing>,
    /// A request to plan now has yet to be dealt with.
    pub plans_now: bool,
    /// How full the disks are. Past 200 disks, the fullest.
    pub disks: Vec<DiskFill>,
    /// How many brokers the peak load needs, with room to lose one. Absent while load or capacity is unknown.
    pub brokers_wanted: Option<u32>,
    /// The load on each broker now, for each goal whose load is known.
    pub goals: Vec<GoalStatus>,
    /// Where traffic is measured now: in Prometheus, or from Kafka's offsets. Absent while it is unknown.
    pub traffic_source: Option<TrafficSource>,
    /// The time that the traffic in `goals` covers.
    pub traffic_span: Option<String>,
    /// Brokers that are up, and far slower than their peers under like load.
    pub slow_brokers: Vec<SlowBroker>,
    /// The plan that runs, or else the one that waits.
    pub plan: Option<PlanSummary>,
    /// The first few moves that are running.
    pub in_flight: Vec<MoveStatus>,
    /// The throttles that are held on brokers now.
    pub throttles: Vec<ThrottleStatus>,
    /// What is checked before each batch, each with its value and its limit.
    pub signals: Vec<Signal>,
    /// Completed drains, whose brokers are kept empty for a while after their request is deleted.
    pub holds: Vec<Hold>,
    /// The brokers that are demoted or drained because their nodes are leaving.
    pub leaving: LeavingBrokers,
    /// What is unknown, skipped or looks wrong.
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GoalStatus {
    /// The goal.
    pub goal: Goal,
    /// How far the worst broker is from its fair share.
    pub skew_percent: f64,
    /// Whether every broker is within the tolerance.
    pub in_band: bool,
    /// Whether some broker is beyond the trigger.
    pub triggered: bool,
    /// The load is under `ignoreBelow` on every broker, and so is not balanced.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ignored: bool,
    /// In the goal's own unit, to three digits. Past 200 brokers, those furthest from their share.
    pub brokers: Vec<BrokerStatus>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct BrokerStatus {
    /// The broker.
    pub broker: BrokerId,
    /// Its load now, with what it has received of copies in flight.
    pub load: f64,
    /// Its load once the moves in flight have ended. Absent when they do not change it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub target: Option<f64>,
    /// The low end of its band.
    pub low: f64,
    /// The high end of its band.
    pub high: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PlanSummary {
    /// The `RebalancePlan`.
    pub name: PlanName,
    /// Its kind of work.
    pub kind: Kind,
    /// How far it has come.
    pub phase: Phase,
    /// By bytes, or by moves when nothing is copied.
    pub percent: u32,
    /// The same in words, with the time left.
    pub summary: String,
    /// In moves and bytes.
    pub progress: Progress,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MoveStatus {
    /// The topic.
    pub topic: TopicName,
    /// The partition.
    pub partition: i32,
    /// Its replicas before.
    pub from: Vec<BrokerId>,
    /// Its replicas after.
    pub to: Vec<BrokerId>,
    /// Copied so far.
    pub bytes_done: Bytes,
    /// To copy in all.
    pub bytes_total: Bytes,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ThrottleStatus {
    /// The broker.
    pub broker: BrokerId,
    /// Its rate.
    pub bytes_per_sec: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Hold {
    /// The `BrokerMaintenance` that asked for the drain.
    pub request: String,
    /// The brokers that are kept empty.
    pub brokers: Vec<BrokerId>,
    /// The request's `holdFor`.
    pub seconds: u64,
    /// When the brokers are given back. Absent while the request exists.
    pub until: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Releasing {
    /// The broker.
    pub broker: BrokerId,
    /// How many partitions it has yet to lead again.
    pub partitions: u64,
}
