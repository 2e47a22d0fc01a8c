//! What decisions need to remember across restarts. It changes on transitions only, so a quiet cluster causes no write.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{Timestamp, civil::Date};
use serde::{Deserialize, Serialize};

use crate::model::{
    ids::{BrokerId, PartitionId, Rack},
    plan::Kind,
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
    pub calm: Stability,
    pub demoted: BTreeSet<BrokerId>,
    /// Brokers that are no longer demoted, and have not had their leadership back.
    pub reinstated: BTreeSet<BrokerId>,
    pub due_since: BTreeMap<Kind, Timestamp>,
    pub traffic_unknown_since: Option<Timestamp>,
    pub gates_with_data: BTreeSet<String>,
    pub pace: Backoff,
    pub spent: Option<DaySpend>,
    pub freeing: Vec<Freeing>,
    pub bytes_moved: Bytes,
    pub last_moved_at: Option<Timestamp>,
    pub last_plan_ended_at: Option<Timestamp>,
    /// Partitions whose last move stalled or was refused.
    pub failed_once: Vec<PartitionId>,
    pub set_aside: Vec<SetAside>,
    /// Routine plans in a row that did not bring what they predicted.
    pub unhelpful_plans: u32,
    /// Why routine work waits for a person.
    pub halt: Option<Activity>,
    /// The last value of the resume annotation, and when it was first seen.
    pub resumed: Option<(String, Timestamp)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Stability {
    #[default]
    Lasting,
    Broken,
    Since(Timestamp),
}

/// How the throttle answers the client gates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Backoff {
    /// How many times the maximum is halved.
    pub halvings: u8,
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
    pub fn spent_on(&self, day: Date) -> Bytes {
        self.spent.filter(|spent| spent.day == day).map_or(Bytes(0), |spent| spent.bytes)
    }
}
