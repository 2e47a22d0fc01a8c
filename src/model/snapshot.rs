//! A cluster at one moment. These types are also the snapshot file, version 1.

use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

use super::{
    constraints::Constraints,
    ids::{BrokerId, ClusterId, DirPath, PartitionId, Rack, TopicId, TopicName},
    units::{Bytes, Rate},
    vendors::Diskless,
};

pub const SNAPSHOT_VERSION: u32 = 1;
/// Kafka's word for a partition with no leader.
pub const NO_LEADER: BrokerId = BrokerId(-1);

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// A list grows by doubling, which on a million replicas would waste tens of megabytes.
fn without_spare_room<'de, D: Deserializer<'de>>(source: D) -> Result<Vec<Partition>, D::Error> {
    Box::<[Partition]>::deserialize(source).map(Vec::from)
}

/// Brokers are sorted by id, topics by name and partitions by number: whoever builds one calls [`Snapshot::sort`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Snapshot {
    pub version: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster_id: Option<ClusterId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub taken_at: Option<Timestamp>,
    pub brokers: Vec<Broker>,
    pub topics: Vec<Topic>,
    /// What the whole cluster's clients wrote and read at the busiest time in the metrics' history.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peak: Option<Traffic>,
    /// Where the partitions' traffic was measured.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub traffic_source: Option<TrafficSource>,
    /// Why nothing may be moved on this cluster, such as another balancer, with the cure.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub advise_only: Option<String>,
    /// AutoMQ's zone router is on, so brokers serve reads of partitions that they do not hold.
    #[serde(skip)]
    pub has_proxies: bool,
    /// What could not be seen, or looks wrong.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Broker {
    pub id: BrokerId,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rack: Option<Rack>,
    /// The advertised host, by which series may be matched to the broker.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    /// The advertised port, which only a live cluster has.
    #[serde(skip)]
    pub port: Option<i32>,
    /// Registered but fenced, or listed but not answering. A broker that is not in the snapshot is down too.
    #[serde(default, skip_serializing_if = "is_default")]
    pub down: bool,
    /// Down only as far as we can tell: Kafka lists it as live, and it does not answer us.
    #[serde(skip)]
    pub unreachable: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub capacity: Capacity,
    /// Cores in use.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cpu_cores: Option<f64>,
    /// Empty when the broker's disks could not be read.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub log_dirs: Vec<LogDir>,
    /// Logs on its disks whose topics we may not describe. While there is one, the broker is not drained.
    #[serde(default, skip_serializing_if = "is_default")]
    pub hidden_replicas: u32,
    /// Also a voter of the KRaft quorum, so that no scaler may remove it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub controller: bool,
    /// For each volume, the logs that we have moved away and that the broker has yet to delete.
    #[serde(skip)]
    pub freeing: BTreeMap<u32, Bytes>,
    /// Its `replica.fetch.max.bytes`.
    #[serde(skip)]
    pub fetch_bytes: Option<Bytes>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct Capacity {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disk_bytes: Option<Bytes>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub network_in_bytes_per_sec: Option<Rate>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub network_out_bytes_per_sec: Option<Rate>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_cores: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct LogDir {
    pub path: DirPath,
    /// Dirs of a broker with the same number share one file system, and each reports the whole of it.
    #[serde(default)]
    pub volume: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub total_bytes: Option<Bytes>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub usable_bytes: Option<Bytes>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub failed: bool,
    /// Takes no new replica.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cordoned: bool,
    /// The policy keeps it empty. Unlike a cordon, Kafka does not know of that.
    #[serde(skip)]
    pub drained: bool,
}

impl LogDir {
    /// Whether a new log may go here.
    pub fn is_open(&self) -> bool {
        !(self.failed || self.cordoned || self.drained)
    }
}

/// Where a topic's data lives, which decides what a move costs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Storage {
    #[default]
    Local,
    /// Sizes are the local bytes, which are all that a move copies.
    Tiered,
    /// A move copies nothing, and the partition is leaderless for a moment.
    Shared,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Topic {
    pub name: TopicName,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<TopicId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub min_isr: Option<u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub compacted: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub storage: Storage,
    /// Set for an Inkless topic, whose storage is always `Shared`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub diskless: Option<Diskless>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub constraints: Option<Box<Constraints>>,
    #[serde(deserialize_with = "without_spare_room")]
    pub partitions: Vec<Partition>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum TrafficSource {
    Prometheus,
    Kafka,
}

impl std::fmt::Display for TrafficSource {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(if *self == Self::Kafka { "Kafka's offsets" } else { "Prometheus" })
    }
}

/// What producers write and consumers read. Replication is not in it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Traffic {
    pub bytes_in_per_sec: Rate,
    pub bytes_out_per_sec: Rate,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Partition {
    pub partition: i32,
    /// The first is the preferred leader. During a move: the target, then the replicas that are leaving.
    pub replicas: Vec<BrokerId>,
    /// Read it through [`Partition::leader`]: absent means the first replica, and [`NO_LEADER`] means none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub leader: Option<BrokerId>,
    /// Read it through [`Partition::isr`]: absent means all replicas.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub isr: Option<Vec<BrokerId>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub moving: Option<Box<Moving>>,
    /// The leader's size.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub size_bytes: Option<Bytes>,
    /// Lasting traffic. Absent is unknown, never zero.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bytes_in_per_sec: Option<Rate>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bytes_out_per_sec: Option<Rate>,
    /// Traffic over the short window; the lasting traffic stands in where it is absent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub recent: Option<Traffic>,
    /// Each replica's own log, where its broker has reported it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub logs: Vec<ReplicaLog>,
    /// Set while there are no traffic figures. It guides the throttle, and never the balance.
    #[serde(skip)]
    pub estimated: Option<Box<EstimatedTraffic>>,
}

/// From the last figures that were known, and from the growth of the leader's log.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct EstimatedTraffic {
    pub writes: Option<Rate>,
    pub reads: Option<Rate>,
    /// The start and the end of the leader's log, for reading Prometheus on a large cluster.
    pub offsets: Option<(i64, i64)>,
}

/// A reassignment that the controller lists.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Moving {
    pub adding: Vec<BrokerId>,
    pub removing: Vec<BrokerId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ReplicaLog {
    pub broker: BrokerId,
    pub size_bytes: Bytes,
    /// An index into the broker's `log_dirs`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub dir: u16,
    /// The second log that a move between two dirs of one broker builds.
    #[serde(default, skip_serializing_if = "is_default")]
    pub future: bool,
    /// What this replica serves to consumers as a follower, on top of the partition's `bytes_out_per_sec`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub bytes_out_per_sec: Rate,
}

impl Snapshot {
    pub fn new(brokers: Vec<Broker>, topics: Vec<Topic>) -> Self {
        let mut snapshot = Self {
            version: SNAPSHOT_VERSION,
            cluster_id: None,
            taken_at: None,
            brokers,
            topics,
            peak: None,
            traffic_source: None,
            advise_only: None,
            has_proxies: false,
            warnings: Vec::new(),
        };
        snapshot.sort();
        snapshot
    }

    pub fn sort(&mut self) {
        self.brokers.sort_unstable_by_key(|broker| broker.id);
        self.topics.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        for topic in &mut self.topics {
            topic.partitions.sort_unstable_by_key(|partition| partition.partition);
        }
    }

    pub fn broker(&self, id: BrokerId) -> Option<&Broker> {
        self.brokers.binary_search_by_key(&id, |broker| broker.id).ok().map(|at| &self.brokers[at])
    }

    pub fn is_up(&self, id: BrokerId) -> bool {
        self.broker(id).is_some_and(|broker| !broker.down)
    }

    /// Whether Kafka lists the broker, or has it in a replica list, as it does a dead one.
    pub fn knows(&self, id: BrokerId) -> bool {
        self.broker(id).is_some() || self.partitions().any(|(_, partition)| partition.replicas.contains(&id))
    }

    pub fn live_brokers(&self) -> impl Iterator<Item = &Broker> {
        self.brokers.iter().filter(|broker| !broker.down)
    }

    pub fn topic(&self, name: &str) -> Option<&Topic> {
        self.topics.binary_search_by(|topic| (*topic.name).cmp(name)).ok().map(|at| &self.topics[at])
    }

    pub fn find(&self, id: &PartitionId) -> Option<(&Topic, &Partition)> {
        let topic = self.topic(&id.topic)?;
        Some((topic, topic.partition(id.partition)?))
    }

    /// Whether reading every log's series would cost Prometheus too much, so that Kafka's offsets must stand in.
    pub fn is_large(&self) -> bool {
        const MOST_REPLICAS: usize = 3500;
        self.partitions().map(|(_, partition)| partition.replicas.len()).sum::<usize>() > MOST_REPLICAS
    }

    /// Whether traffic has been measured for too short a time to copy data by.
    pub fn has_only_recent_traffic(&self) -> bool {
        self.partitions().any(|(_, partition)| partition.recent.is_some() && partition.bytes_in_per_sec.is_none())
    }

    pub fn partitions(&self) -> impl Iterator<Item = (&Topic, &Partition)> {
        self.topics.iter().flat_map(|topic| topic.partitions.iter().map(move |partition| (topic, partition)))
    }
}

impl Broker {
    pub fn new(id: BrokerId, rack: Option<Rack>) -> Self {
        Self {
            id,
            rack,
            host: None,
            port: None,
            down: false,
            capacity: Capacity::default(),
            cpu_cores: None,
            log_dirs: Vec::new(),
            hidden_replicas: 0,
            controller: false,
            unreachable: false,
            freeing: BTreeMap::new(),
            fetch_bytes: None,
        }
    }

    /// Whether a log that it has not reported is not there.
    pub fn shows_all_logs(&self) -> bool {
        !self.log_dirs.is_empty() && self.log_dirs.iter().all(|dir| !dir.failed)
    }
}

impl Topic {
    pub fn new(name: TopicName, partitions: Vec<Partition>) -> Self {
        Self {
            name,
            id: None,
            min_isr: None,
            compacted: false,
            storage: Storage::Local,
            diskless: None,
            constraints: None,
            partitions,
        }
    }

    pub fn partition(&self, number: i32) -> Option<&Partition> {
        self.partitions.binary_search_by_key(&number, |p| p.partition).ok().map(|at| &self.partitions[at])
    }

    /// Whether a log holds all of its offsets, and shrinks only when its start moves. Compaction and tiering do not.
    pub fn has_plain_logs(&self) -> bool {
        !self.compacted && self.storage == Storage::Local
    }

    pub fn has_mixed_factors(&self) -> bool {
        self.partitions.windows(2).any(|pair| pair[0].target().count() != pair[1].target().count())
    }

    /// The replicas in sync that a partition with this many replicas needs in order to take writes.
    pub fn needed_in_sync(&self, replicas: usize) -> usize {
        (self.min_isr.unwrap_or(1) as usize).min(replicas).max(1)
    }
}

impl Partition {
    /// A reassignment that is sent over another can leave KRaft waiting for a replica that it is also removing.
    pub fn is_wedged(&self) -> bool {
        self.moving.as_ref().is_some_and(|moving| moving.adding.iter().any(|broker| moving.removing.contains(broker)))
    }

    pub fn leader(&self) -> Option<BrokerId> {
        self.leader.or(self.replicas.first().copied()).filter(|&leader| leader != NO_LEADER)
    }

    pub fn isr(&self) -> &[BrokerId] {
        self.isr.as_deref().unwrap_or(&self.replicas)
    }

    pub fn adding(&self) -> &[BrokerId] {
        self.moving.as_ref().map_or(&[], |moving| &moving.adding)
    }

    /// The replicas that it will have once its move, if any, has ended.
    pub fn target(&self) -> impl Iterator<Item = BrokerId> {
        let removing = self.moving.as_ref().map_or(&[][..], |moving| &moving.removing);
        self.replicas.iter().copied().filter(|broker| !removing.contains(broker))
    }

    pub fn log_on(&self, broker: BrokerId) -> Option<&ReplicaLog> {
        self.logs.iter().find(|log| log.broker == broker && !log.future)
    }

    /// What producers write now, as far as it is known.
    pub fn write_rate(&self) -> Option<Rate> {
        self.recent
            .map(|recent| recent.bytes_in_per_sec)
            .or(self.bytes_in_per_sec)
            .or_else(|| self.estimated.as_ref()?.writes)
    }

    /// What consumers read from the leader now, as far as it is known.
    pub fn read_rate(&self) -> Option<Rate> {
        self.recent
            .map(|recent| recent.bytes_out_per_sec)
            .or(self.bytes_out_per_sec)
            .or_else(|| self.estimated.as_ref()?.reads)
    }
}
