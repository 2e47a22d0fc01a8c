//! The writes that Evenkeel makes to Kafka, the throttle configs that it reads, and how either can fail.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde::{Deserialize, Serialize};

use super::ids::{BrokerId, DirPath, PartitionId, TopicName};

/// How long a write with no answer can still take effect. A broker that has lost the controller keeps trying to forward
/// it for 60 s, and its last try can take 30 s more.
pub const LANDS_WITHIN: Duration = Duration::from_secs(90);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum RateKey {
    Leader,
    Follower,
    LogDirs,
}

impl RateKey {
    pub const ALL: [Self; 3] = [Self::Leader, Self::Follower, Self::LogDirs];

    pub fn config_name(self) -> &'static str {
        match self {
            Self::Leader => "leader.replication.throttled.rate",
            Self::Follower => "follower.replication.throttled.rate",
            Self::LogDirs => "replica.alter.log.dirs.io.max.bytes.per.second",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum ListKey {
    Leader,
    Follower,
}

impl ListKey {
    pub const ALL: [Self; 2] = [Self::Leader, Self::Follower];

    pub fn config_name(self) -> &'static str {
        match self {
            Self::Leader => "leader.replication.throttled.replicas",
            Self::Follower => "follower.replication.throttled.replicas",
        }
    }

    /// The rate that applies to the replicas in this list.
    pub fn rate(self) -> RateKey {
        match self {
            Self::Leader => RateKey::Leader,
            Self::Follower => RateKey::Follower,
        }
    }
}

/// Which brokers to ask for their own rates, and for which topics' lists.
pub type ThrottleQuery = BTreeMap<BrokerId, BTreeSet<TopicName>>;

/// Each broker's answer, from its own copy of the configs. One that did not answer is absent.
pub type ThrottleViews = BTreeMap<BrokerId, ThrottleView>;

/// Only overrides on this very broker or topic, verbatim: an inherited or default value is absent.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ThrottleView {
    pub rates: BTreeMap<RateKey, String>,
    /// The rates that the broker has from a default for the whole cluster.
    pub inherited: Vec<RateKey>,
    /// A topic that the broker does not know is absent; one with no override has an empty map.
    pub lists: BTreeMap<TopicName, BTreeMap<ListKey, String>>,
    /// For the same topics as `lists`.
    pub min_isr: BTreeMap<TopicName, MinIsr>,
    /// Kafka 3.7 and later: a leader needs no more replicas in sync than its replica list is long, and with fewer its
    /// high watermark stands still.
    pub caps_min_isr: bool,
}

pub const MIN_ISR: &str = "min.insync.replicas";

#[derive(Clone, Debug, PartialEq)]
pub struct MinIsr {
    /// The topic's override, verbatim.
    pub own: Option<String>,
    /// That, or what the topic inherits on this broker.
    pub in_force: u32,
}

/// Which brokers to ask for the end of their own log of which partitions.
pub type LogEndQuery = BTreeMap<BrokerId, BTreeSet<PartitionId>>;

/// Log end offsets, which may be above the high watermark. One that could not be read is absent.
pub type LogEnds = BTreeMap<(BrokerId, PartitionId), i64>;

#[derive(Clone, Debug, PartialEq)]
pub enum ListEdit {
    /// `partition:broker` entries joined by commas.
    Append(String),
    Subtract(String),
    Set(String),
    Delete,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Write {
    /// No value deletes the override.
    Rate {
        broker: BrokerId,
        key: RateKey,
        value: Option<String>,
    },
    List {
        topic: TopicName,
        key: ListKey,
        edit: ListEdit,
    },
    /// No value deletes the topic's override.
    MinIsr {
        topic: TopicName,
        value: Option<String>,
    },
    /// Moves a replica to a dir, or chooses the dir of a replica that is about to be added.
    PlaceInDir {
        partition: PartitionId,
        broker: BrokerId,
        dir: DirPath,
    },
    Reassign {
        partition: PartitionId,
        replicas: Vec<BrokerId>,
        /// Kafka 4.1 and later then refuse the write if it would change the number of replicas, as it could on a topic
        /// that has just been made again.
        keeps_factor: bool,
    },
    Cancel {
        partition: PartitionId,
    },
    /// Elects the preferred leader. There is no way to ask for an unclean election.
    Elect {
        partition: PartitionId,
    },
}

/// Every message names the address, topic or ACL at fault, and holds no secret.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum ClusterError {
    /// No usable answer. A write may or may not have been applied.
    #[error("{0}")]
    Unreachable(String),
    /// Not applied, and worth trying again.
    #[error("{0}")]
    NotNow(String),
    /// Not applied, and the same request would fail again.
    #[error("{0}")]
    Refused(String),
    /// A failed login or a missing ACL.
    #[error("{0}")]
    Denied(String),
    /// A version that is too old, another cluster than the expected one, or settings that cannot work.
    #[error("{0}")]
    Unsupported(String),
}
