//! What shows that a broker is slow, and what is remembered of one.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::ids::BrokerId;

#[derive(Clone, Debug, Default)]
pub struct BrokerTimes {
    /// For a leader and a follower: how long the leader took to tell the ends of its busiest logs, and the follower to
    /// reach them.
    pub replication: BTreeMap<(BrokerId, BrokerId), Duration>,
    /// How long a large reply took, the way there and back aside. A broker that leads nothing sends little else.
    pub large_reply: BTreeMap<BrokerId, Duration>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SlowBroker {
    /// The broker.
    pub broker: BrokerId,
    /// When it was found slow.
    pub since: Timestamp,
    /// Its time then, beside its peers'.
    pub message: String,
    /// Whether `selfHealing.slowBrokers` keeps leadership off it.
    pub demoted: bool,
}

/// How often a broker has recovered within a day of the time before, and when it last did.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Recoveries {
    pub count: u32,
    pub last: Timestamp,
}
