//! Where the load is now, by broker, log dir, topic and partition. A figure that is unknown is absent.

use std::{cmp::Ordering, collections::BTreeMap};

use serde::Serialize;

use super::{
    brokers::{BrokerLoads, Moment},
    fill::{fills, held},
};
use crate::model::{
    ids::{BrokerId, DirPath, Rack, TopicName},
    plan::Horizon,
    rules::{Goal, Rules},
    snapshot::{Partition, Snapshot, Topic},
    units::{Bytes, Rate},
};

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Usage {
    /// Over all the replicas that the row covers.
    pub disk_bytes: Option<Bytes>,
    /// A broker's include replication. The others' are what clients write and read.
    pub bytes_in_per_sec: Option<Rate>,
    pub bytes_out_per_sec: Option<Rate>,
    pub replicas: u64,
    pub leaders: u64,
    pub preferred_leaders: u64,
    /// In replicas.
    pub out_of_sync: u64,
    /// In partitions.
    pub moving: u64,
    pub offline: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct BrokerUsage {
    pub broker: BrokerId,
    pub rack: Option<Rack>,
    pub down: bool,
    /// Of its fullest disk.
    pub fill_percent: Option<u32>,
    pub past_limit: bool,
    pub failed_dirs: u64,
    #[serde(flatten)]
    pub usage: Usage,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct DirUsage {
    pub broker: BrokerId,
    pub path: DirPath,
    /// These three are of its volume, which may hold other dirs and files.
    pub total_bytes: Option<Bytes>,
    pub fill_percent: Option<u32>,
    pub past_limit: bool,
    pub failed: bool,
    pub cordoned: bool,
    #[serde(flatten)]
    pub usage: Usage,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct TopicUsage {
    pub topic: TopicName,
    pub partitions: u64,
    #[serde(flatten)]
    pub usage: Usage,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PartitionUsage {
    pub topic: TopicName,
    pub partition: i32,
    /// The first is the preferred leader.
    pub assignment: Vec<BrokerId>,
    pub leader: Option<BrokerId>,
    pub isr: Vec<BrokerId>,
    #[serde(flatten)]
    pub usage: Usage,
}

impl Usage {
    /// Counts the replicas of a partition that are on `broker`, or else all of them.
    fn add(&mut self, snapshot: &Snapshot, topic: &Topic, partition: &Partition, broker: Option<BrokerId>) {
        let leader = Moment::Now.leader(snapshot, partition);
        for &id in partition.replicas.iter().filter(|&&id| broker.is_none_or(|only| only == id)) {
            let is_known = partition.size_bytes.is_some() || partition.log_on(id).is_some();
            if is_known {
                *self.disk_bytes.get_or_insert_default() += held(topic, partition, id);
            }
            let is_in_sync = partition.isr().contains(&id) && snapshot.is_up(id);
            self.replicas += 1;
            self.leaders += u64::from(leader == Some(id));
            self.preferred_leaders += u64::from(partition.replicas.first() == Some(&id));
            self.out_of_sync += u64::from(!is_in_sync && !partition.adding().contains(&id));
        }
        let sum = |total: Option<Rate>, rate: Option<Rate>| {
            rate.map(|rate| Rate(total.unwrap_or_default().0 + rate.0)).or(total)
        };
        let reads =
            partition.read_rate().map(|rate| if broker.is_none() || broker == leader { rate } else { Rate(0.0) });
        self.bytes_in_per_sec = sum(self.bytes_in_per_sec, partition.write_rate());
        self.bytes_out_per_sec = sum(self.bytes_out_per_sec, reads);
        self.moving += u64::from(partition.moving.is_some() || partition.logs.iter().any(|log| log.future));
        self.offline += u64::from(leader.is_none());
    }

    /// The busiest first.
    pub fn rank(&self, other: &Self, by: Goal) -> Ordering {
        let figure = |usage: &Self| match by {
            Goal::NetworkIn => usage.bytes_in_per_sec.unwrap_or_default().0,
            Goal::NetworkOut => usage.bytes_out_per_sec.unwrap_or_default().0,
            Goal::Replicas => usage.replicas as f64,
            Goal::Leaders => usage.leaders as f64,
            _ => usage.disk_bytes.unwrap_or_default().0 as f64,
        };
        figure(other).total_cmp(&figure(self))
    }
}

pub fn brokers(snapshot: &Snapshot, rules: &Rules) -> Vec<BrokerUsage> {
    let mut usages = BTreeMap::<BrokerId, Usage>::new();
    for (topic, partition) in snapshot.partitions() {
        partition
            .replicas
            .iter()
            .for_each(|&id| usages.entry(id).or_default().add(snapshot, topic, partition, Some(id)));
    }
    let (cluster, fills) = (BrokerLoads::at(Moment::Now, snapshot, rules, Horizon::Recent), fills(snapshot, rules));
    let rows = cluster.members.iter().zip(&cluster.loads).map(|(member, load)| {
        let (broker, disks) = (snapshot.broker(member.id), || fills.iter().filter(|disk| disk.broker == member.id));
        let rate = |goal: Goal| (member.up && cluster.is_known(goal)).then(|| Rate(load[goal as usize].max(0.0)));
        let empty = || Usage { disk_bytes: Some(Bytes(0)), ..Usage::default() };
        BrokerUsage {
            broker: member.id,
            rack: broker.and_then(|broker| broker.rack.clone()),
            down: !member.up,
            fill_percent: disks().map(|disk| disk.percent).max(),
            past_limit: disks().any(|disk| disk.past_limit),
            failed_dirs: broker.map_or(0, |broker| broker.log_dirs.iter().filter(|dir| dir.failed).count() as u64),
            usage: Usage {
                bytes_in_per_sec: rate(Goal::NetworkIn),
                bytes_out_per_sec: rate(Goal::NetworkOut),
                ..usages.remove(&member.id).unwrap_or_else(empty)
            },
        }
    });
    rows.collect()
}

pub fn dirs(snapshot: &Snapshot, rules: &Rules) -> Vec<DirUsage> {
    let mut usages = BTreeMap::<(BrokerId, usize), Usage>::new();
    for (topic, partition) in snapshot.partitions() {
        for log in partition.logs.iter().filter(|log| !log.future && partition.replicas.contains(&log.broker)) {
            usages.entry((log.broker, log.dir.into())).or_default().add(snapshot, topic, partition, Some(log.broker));
        }
    }
    let (fills, mut rows) = (fills(snapshot, rules), Vec::new());
    for broker in &snapshot.brokers {
        for (at, dir) in broker.log_dirs.iter().enumerate() {
            let is_on_its_volume =
                |path: &DirPath| broker.log_dirs.iter().any(|it| it.volume == dir.volume && it.path == *path);
            let fill =
                fills.iter().find(|disk| disk.broker == broker.id && disk.path.as_ref().is_some_and(is_on_its_volume));
            let fill = fill.filter(|_| !dir.failed);
            let empty = || Usage { disk_bytes: (!dir.failed).then_some(Bytes(0)), ..Usage::default() };
            rows.push(DirUsage {
                broker: broker.id,
                path: dir.path.clone(),
                total_bytes: dir.total_bytes,
                fill_percent: fill.map(|disk| disk.percent),
                past_limit: fill.is_some_and(|disk| disk.past_limit),
                failed: dir.failed,
                cordoned: dir.cordoned,
                usage: usages.remove(&(broker.id, at)).unwrap_or_else(empty),
            });
        }
    }
    rows
}

fn on(topic: &Topic, broker: Option<BrokerId>) -> impl Iterator<Item = &Partition> {
    topic.partitions.iter().filter(move |partition| broker.is_none_or(|id| partition.replicas.contains(&id)))
}

/// With a broker, only what is on it.
pub fn of_topic(snapshot: &Snapshot, topic: &Topic, broker: Option<BrokerId>) -> TopicUsage {
    let mut usage = Usage::default();
    on(topic, broker).for_each(|partition| usage.add(snapshot, topic, partition, broker));
    TopicUsage { topic: topic.name.clone(), partitions: on(topic, broker).count() as u64, usage }
}

/// Its size is that of one replica.
pub fn of_partition(snapshot: &Snapshot, topic: &Topic, partition: &Partition) -> PartitionUsage {
    let mut usage = Usage::default();
    usage.add(snapshot, topic, partition, None);
    PartitionUsage {
        topic: topic.name.clone(),
        partition: partition.partition,
        assignment: partition.replicas.clone(),
        leader: Moment::Now.leader(snapshot, partition),
        isr: partition.isr().to_vec(),
        usage: Usage { disk_bytes: partition.size_bytes, ..usage },
    }
}

pub fn topics(snapshot: &Snapshot, broker: Option<BrokerId>) -> Vec<TopicUsage> {
    snapshot.topics.iter().map(|topic| of_topic(snapshot, topic, broker)).filter(|row| row.partitions > 0).collect()
}

pub fn partitions(snapshot: &Snapshot, broker: Option<BrokerId>) -> Vec<PartitionUsage> {
    snapshot.topics.iter().flat_map(|topic| on(topic, broker).map(|it| of_partition(snapshot, topic, it))).collect()
}
