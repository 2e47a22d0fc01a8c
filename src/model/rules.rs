//! What a plan must achieve and may not do.

mod patterns;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::patterns::{PatternCompiler, PatternError, Patterns, exactly};
use super::{
    ids::{BrokerDir, BrokerId, Rack},
    snapshot::{Broker, Capacity, Snapshot, Storage, Topic},
    units::{Bytes, GIB, KIB},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Goal {
    Disk,
    NetworkIn,
    NetworkOut,
    Replicas,
    Leaders,
    Cpu,
    TopicSpread,
    LogDirs,
    Failover,
}

impl Goal {
    pub const ON_BY_DEFAULT: [Self; 5] = [Self::Disk, Self::NetworkIn, Self::NetworkOut, Self::Replicas, Self::Leaders];

    /// Whether another order of replicas, with no copy, moves this load.
    pub fn follows_leaders(self) -> bool {
        matches!(self, Self::NetworkOut | Self::Leaders | Self::Cpu | Self::TopicSpread | Self::Failover)
    }

    /// Whether this load is read from Prometheus.
    pub fn needs_metrics(self) -> bool {
        matches!(self, Self::NetworkIn | Self::NetworkOut | Self::Cpu)
    }
}

impl fmt::Display for Goal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Disk => "disk",
            Self::NetworkIn => "networkIn",
            Self::NetworkOut => "networkOut",
            Self::Replicas => "replicas",
            Self::Leaders => "leaders",
            Self::Cpu => "cpu",
            Self::TopicSpread => "topicSpread",
            Self::LogDirs => "logDirs",
            Self::Failover => "failover",
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Band {
    pub tolerance_percent: u32,
    pub trigger_percent: u32,
    /// In the goal's own unit. A load under this on every broker is noise.
    pub ignore_below: f64,
}

impl Band {
    pub fn default_for(goal: Goal) -> Self {
        let ignore_below = match goal {
            Goal::Disk | Goal::LogDirs => GIB as f64,
            Goal::NetworkIn | Goal::NetworkOut => (256 * KIB) as f64,
            Goal::Cpu => 0.1,
            Goal::Replicas | Goal::Leaders | Goal::TopicSpread | Goal::Failover => 0.0,
        };
        Self { tolerance_percent: 10, trigger_percent: 15, ignore_below }
    }
}

/// The brokers that are named, or in a rack that is named.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct BrokerSet {
    pub ids: BTreeSet<BrokerId>,
    pub racks: BTreeSet<Rack>,
}

impl BrokerSet {
    pub fn contains(&self, broker: &Broker) -> bool {
        self.ids.contains(&broker.id) || broker.rack.as_ref().is_some_and(|rack| self.racks.contains(rack))
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct CapacityRule {
    /// Absent means every broker.
    pub brokers: Option<BrokerSet>,
    pub capacity: Capacity,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Limits {
    pub disk_percent: u32,
    pub network_percent: u32,
    pub replicas: Option<u32>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Placement {
    pub topics: Patterns,
    /// Absent means any broker.
    pub only: Option<BrokerSet>,
    pub avoid: BrokerSet,
    /// Empty means all.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub partitions: BTreeSet<i32>,
}

impl Placement {
    pub fn allows(&self, broker: &Broker) -> bool {
        self.only.as_ref().is_none_or(|only| only.contains(broker)) && !self.avoid.contains(broker)
    }
}

/// A value for the topics that match. In a list of these, the first match wins.
#[derive(Clone, Debug, Serialize)]
pub struct ForTopics<T> {
    pub topics: Patterns,
    pub value: T,
}

pub fn first_match<'a, T>(rules: &'a [ForTopics<T>], topic: &str) -> Option<&'a T> {
    rules.iter().find(|rule| rule.topics.matches(topic)).map(|rule| &rule.value)
}

#[derive(Clone, Debug, Serialize)]
pub struct Rules {
    /// The goals between brokers that are on. `log_dirs` and `failover` have the other two.
    pub goals: BTreeMap<Goal, Band>,
    /// To be emptied. An id that the cluster does not know holds nothing, and so asks for nothing.
    pub drain: BTreeSet<BrokerId>,
    /// To lead nothing that another replica can lead.
    pub demote: BTreeSet<BrokerId>,
    /// Left as they are: they get no new replica, give up none for balance, and have no share.
    pub exclude: BTreeSet<BrokerId>,
    /// Each rule overrides, figure by figure, those before it and what brokers report.
    pub capacity: Vec<CapacityRule>,
    pub limits: Limits,
    /// Not moved for balance, but still drained and repaired.
    pub excluded_topics: Patterns,
    /// Never moved.
    pub pinned_topics: Patterns,
    /// Treated as excluded, and no work waits for their replicas to be in sync.
    pub ignored_topics: Patterns,
    /// Every matching rule applies.
    pub placement: Vec<Placement>,
    pub replication_factor: Vec<ForTopics<u32>>,
    /// Overrides what was detected.
    pub storage: Vec<ForTopics<Storage>>,
    pub max_bytes_per_plan: Option<Bytes>,
    /// This field and those after it enter the digest only when they are set, so that stored plans keep theirs.
    #[serde(skip_serializing_if = "is_default_for_log_dirs")]
    pub log_dirs: Option<Band>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub failover: bool,
    /// To be emptied, and kept empty.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub drain_log_dirs: BTreeSet<BrokerDir>,
    /// If there are any, all other topics are as if excluded.
    #[serde(skip_serializing_if = "Patterns::is_empty")]
    pub included_topics: Patterns,
}

fn is_default_for_log_dirs(band: &Option<Band>) -> bool {
    *band == Some(Band::default_for(Goal::LogDirs))
}

impl Default for Rules {
    fn default() -> Self {
        Self {
            goals: Goal::ON_BY_DEFAULT.into_iter().map(|goal| (goal, Band::default_for(goal))).collect(),
            drain: BTreeSet::new(),
            demote: BTreeSet::new(),
            exclude: BTreeSet::new(),
            capacity: Vec::new(),
            limits: Limits { disk_percent: 85, network_percent: 90, replicas: None },
            excluded_topics: Patterns::default(),
            pinned_topics: Patterns::default(),
            ignored_topics: Patterns::default(),
            placement: Vec::new(),
            replication_factor: Vec::new(),
            storage: Vec::new(),
            max_bytes_per_plan: None,
            log_dirs: Some(Band::default_for(Goal::LogDirs)),
            failover: false,
            drain_log_dirs: BTreeSet::new(),
            included_topics: Patterns::default(),
        }
    }
}

impl Rules {
    /// Writes the policy's capacities and kinds of storage over what the cluster reported, and marks the dirs that
    /// it drains. Every snapshot passes through here before it is assessed, planned on or executed against.
    pub fn overlay(&self, snapshot: &mut Snapshot) {
        for broker in &mut snapshot.brokers {
            broker.log_dirs.iter_mut().for_each(|dir| dir.drained |= self.drains_dir(broker.id, &dir.path));
            for rule in &self.capacity {
                if rule.brokers.as_ref().is_none_or(|set| set.contains(broker)) {
                    let (known, given) = (broker.capacity, rule.capacity);
                    broker.capacity = Capacity {
                        disk_bytes: given.disk_bytes.or(known.disk_bytes),
                        network_in_bytes_per_sec: given.network_in_bytes_per_sec.or(known.network_in_bytes_per_sec),
                        network_out_bytes_per_sec: given.network_out_bytes_per_sec.or(known.network_out_bytes_per_sec),
                        cpu_cores: given.cpu_cores.or(known.cpu_cores),
                    };
                }
            }
        }
        for topic in &mut snapshot.topics {
            topic.storage = match topic.diskless {
                Some(_) => Storage::Shared,
                None => first_match(&self.storage, &topic.name).copied().unwrap_or(topic.storage),
            };
        }
    }

    pub fn drains_dir(&self, broker: BrokerId, path: &str) -> bool {
        self.drain_log_dirs.iter().any(|dir| dir.broker == broker && *dir.path == *path)
    }

    /// Whether the topic is never moved.
    pub fn pins(&self, topic: &Topic) -> bool {
        self.pinned_topics.matches(&topic.name) || topic.fixed().is_some()
    }

    /// Whether the topic's leaders are not ours to choose.
    pub fn keeps_leaders(&self, topic: &Topic) -> bool {
        self.pins(topic) || topic.diskless.is_some()
    }

    /// Whether the topic may be moved for a goal.
    pub fn balances(&self, topic: &Topic, snapshot: &Snapshot) -> bool {
        self.kept_from_balance_by(&topic.name).is_none() && topic.kept_from_balance_by(snapshot).is_none()
    }

    /// The field of the policy that keeps the topic from being moved for a goal.
    pub fn kept_from_balance_by(&self, topic: &str) -> Option<&'static str> {
        match () {
            () if self.pinned_topics.matches(topic) => Some("topics.pinned"),
            () if self.excluded_topics.matches(topic) => Some("topics.exclude"),
            () if self.ignored_topics.matches(topic) => Some("gates.ignoreTopics"),
            () if !self.included_topics.is_empty() && !self.included_topics.matches(topic) => Some("topics.include"),
            () => None,
        }
    }

    /// The placement rules of one partition, or with no number those of the whole topic.
    pub fn placements(&self, topic: &str, partition: Option<i32>) -> impl Iterator<Item = &Placement> {
        let covers = move |rule: &&Placement| {
            rule.partitions.is_empty() || partition.is_some_and(|number| rule.partitions.contains(&number))
        };
        self.placement.iter().filter(covers).filter(move |rule| rule.topics.matches(topic))
    }

    /// The partitions of the topic that have a placement rule of their own.
    pub fn placed_partitions(&self, topic: &str) -> BTreeSet<i32> {
        let naming = self.placement.iter().filter(|rule| !rule.partitions.is_empty() && rule.topics.matches(topic));
        naming.flat_map(|rule| &rule.partitions).copied().collect()
    }

    /// Whether the placement rules let this broker hold the partition.
    pub fn allows(&self, topic: &str, partition: i32, broker: &Broker) -> bool {
        self.placements(topic, Some(partition)).all(|rule| rule.allows(broker))
    }
}
