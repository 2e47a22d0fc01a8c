//! What decisions need to remember across restarts. It changes on transitions only, so a quiet cluster causes no write.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{Timestamp, civil::Date};
use serde::{Deserialize, Serialize};

use crate::model::{
    ids::{BrokerId, PartitionId, Rack, TopicName},
    plan::Kind,
    slowness::{Recoveries, SlowBroker},
    status::Activity,
    units::{Bytes, Rate},
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Memory {
    /// Every broker ever seen, with its rack, which Kafka forgets while the broker is down.
    pub known: BTreeMap<BrokerId, Option<Rack>>,
    pub live: BTreeSet<BrokerId>,
    pub live_changed_at: Option<Timestamp>,
    /// Brokers that have joined, and have not been filled.
    pub newcomers: BTreeSet<BrokerId>,
    /// Of the brokers that hold replicas.
    pub down_since: BTreeMap<BrokerId, Timestamp>,
    /// Of the brokers that have come back lately.
    pub back_since: BTreeMap<BrokerId, Timestamp>,
    pub dir_failed_since: BTreeMap<BrokerId, Timestamp>,
    /// Brokers that do not answer us, and that Kafka keeps in sync.
    pub unreachable: BTreeSet<BrokerId>,
    pub stability: Stability,
    pub demoted: BTreeSet<BrokerId>,
    /// Brokers that are no longer demoted, and whose earlier leadership is not known, until leaders have been evened.
    pub reinstated: BTreeSet<BrokerId>,
    pub slow: Vec<SlowBroker>,
    pub recoveries: BTreeMap<BrokerId, Recoveries>,
    pub due_since: BTreeMap<Kind, Timestamp>,
    pub traffic_unknown_since: Option<Timestamp>,
    /// Of the client gates that have had data, by name.
    pub gates: BTreeMap<String, GateMemory>,
    pub backoff: Backoff,
    pub spent: Option<DaySpend>,
    pub freeing: Vec<Freeing>,
    pub bytes_moved: Bytes,
    pub last_moved_at: Option<Timestamp>,
    pub last_plan_ended_at: Option<Timestamp>,
    /// Partitions whose last move stalled or was refused.
    pub failed_once: Vec<PartitionId>,
    pub set_aside: Vec<SetAside>,
    /// The brokers for which a repair or a drain is due, so that a new request can be told from a standing one.
    pub requested: BTreeSet<(Kind, BrokerId)>,
    /// Kinds of work whose last plan moved nothing, and when it ended.
    pub fruitless_at: BTreeMap<Kind, Timestamp>,
    /// Routine plans in a row that did not bring what they predicted.
    pub unhelpful_plans: u32,
    /// Why balancing waits for a person.
    pub halt: Option<Activity>,
    /// The last value of the resume annotation, and when it was first seen.
    pub resumed: Option<(String, Timestamp)>,
    /// The replicas of each partition as they were when its preferred leader was demoted, until it leads again.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub before_demotion: BTreeMap<TopicName, BTreeMap<i32, Vec<BrokerId>>>,
    /// Kinds of work whose plan was cancelled, and when.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub cancelled_at: BTreeMap<Kind, Timestamp>,
    /// The last value of the plan-now annotation.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub planned_now: Option<String>,
    /// The kinds of work that have yet to be planned for it.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub to_plan_now: BTreeSet<Kind>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub urgent_wait: Option<UrgentWait>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct UrgentWait {
    pub since: Timestamp,
    pub is_told: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Stability {
    #[default]
    Lasting,
    Broken,
    Since(Timestamp),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct GateMemory {
    /// A digest of what it reads.
    pub source: Option<String>,
    /// Its usual level with no copy of ours. Balancing is judged against this.
    pub normal: Option<f64>,
    /// Its level just before our copies began. A drain is judged against this, since it may be the very cure.
    pub before: Option<f64>,
    /// It stays until a full reading clears it.
    pub breach: Option<Breach>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Breach {
    pub value: f64,
    pub source: String,
    pub since: Timestamp,
}

/// How the throttle answers the client gates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Backoff {
    /// How many times the rate is halved. It comes back in smaller steps.
    pub halvings: f64,
    pub changed_at: Option<Timestamp>,
    pub breached_since: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct DaySpend {
    pub day: Date,
    pub bytes: Bytes,
}

/// Logs that a broker has given up and has yet to delete.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Freeing {
    pub broker: BrokerId,
    pub volume: u32,
    pub bytes: Bytes,
    pub until: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SetAside {
    pub partition: PartitionId,
    pub why: String,
    pub since: Timestamp,
    /// Set when the cause is that its writes outrun this throttle.
    pub outruns: Option<Rate>,
}

impl Memory {
    /// The most that one partition of `before_demotion` takes in a compressed journal, its topic's name aside.
    pub const BYTES_OF_AN_ORDER: usize = 12;

    pub fn bytes_of_orders(&self) -> usize {
        self.before_demotion.iter().map(|(topic, orders)| topic.len() + Self::BYTES_OF_AN_ORDER * orders.len()).sum()
    }

    pub fn spent_on(&self, day: Date) -> Bytes {
        self.spent.filter(|spent| spent.day == day).map_or(Bytes(0), |spent| spent.bytes)
    }
}
