//! What an admin client is told.

use std::collections::BTreeMap;

use super::{Assignment, Kafka, Metadata, TopicState, Version};
use crate::model::{
    admin::{ThrottleQuery, ThrottleView, ThrottleViews},
    ids::{BrokerId, TopicName},
    snapshot::{Broker, LogDir, Moving, NO_LEADER, Partition, ReplicaLog, Snapshot, Storage, Topic},
    units::{Bytes, Rate},
};

const CLUSTER_ID: &str = "simulated";

impl Kafka {
    /// Metadata as `known` has it, reassignments as the controller lists them, and logs as each broker has them.
    pub fn snapshot(&self, known: &Metadata) -> Snapshot {
        let topics: Vec<_> = known.topics.iter().map(|(name, topic)| self.describe_topic(name, topic)).collect();
        let mut used: BTreeMap<BrokerId, Vec<f64>> = BTreeMap::new();
        for (name, _) in self.head().topics.iter().filter(|(_, topic)| topic.storage != Storage::Shared) {
            for data in &self.data[name] {
                for log in &data.logs {
                    let dirs = used.entry(log.broker).or_insert_with(|| vec![0.0; self.nodes[&log.broker].dirs.len()]);
                    dirs[log.dir] += log.size(data.size);
                }
            }
        }
        // Only from 4.0 can a client ask for the brokers that are fenced.
        let listed = known.brokers.iter().filter(|(_, broker)| !broker.fenced || self.version == Version::Kraft43);
        let brokers = listed.map(|(&id, registration)| {
            let mut broker = Broker::new(id, registration.rack.clone());
            broker.down = registration.fenced || !self.is_alive(id);
            if !broker.down {
                self.describe_dirs(&mut broker, used.get(&id));
            }
            broker
        });
        let mut snapshot = Snapshot::new(brokers.collect(), topics);
        snapshot.cluster_id = Some(CLUSTER_ID.into());
        snapshot
    }

    fn describe_dirs(&self, broker: &mut Broker, used: Option<&Vec<f64>>) {
        for (number, dir) in self.nodes[&broker.id].dirs.iter().enumerate() {
            let usable = dir.total - dir.not_yet_freed() - used.map_or(0.0, |used| used[number]);
            let known = !dir.failed && self.version != Version::ZooKeeper28;
            broker.log_dirs.push(LogDir {
                path: dir.path.clone(),
                volume: number as u32,
                total_bytes: known.then_some(Bytes(dir.total as u64)),
                usable_bytes: known.then_some(Bytes(usable as u64)),
                failed: dir.failed,
                cordoned: dir.cordoned,
            });
        }
        broker.capacity.disk_bytes = broker.log_dirs.iter().filter(|dir| !dir.failed).map(|dir| dir.total_bytes).sum();
    }

    fn describe_topic(&self, name: &TopicName, known: &TopicState) -> Topic {
        let current = self.head().topics.get(name);
        let partitions = known.partitions.iter().enumerate().map(|(number, state)| {
            let listed = current.and_then(|topic| topic.partitions.get(number)).filter(|state| state.is_moving());
            let mut partition = describe_partition(number, state, listed);
            if let Some(data) = self.data.get(name).and_then(|topic| topic.get(number)) {
                let readable = data.logs.iter().filter(|log| {
                    let node = &self.nodes[&log.broker];
                    node.alive && !node.dirs[log.dir].failed && partition.replicas.contains(&log.broker)
                });
                let logs = readable.filter(|_| data.opens_at.is_none()).map(|log| ReplicaLog {
                    broker: log.broker,
                    size_bytes: Bytes(log.size(data.size) as u64),
                    dir: log.dir as u16,
                    future: log.future,
                    bytes_out_per_sec: Rate(0.0),
                });
                partition.logs = logs.collect();
                let leaders = state.leader.and_then(|leader| partition.log_on(leader)).map(|log| log.size_bytes);
                partition.size_bytes = leaders.or(partition.logs.iter().map(|log| log.size_bytes).max());
            }
            partition
        });
        let mut topic = Topic::new(name.clone(), partitions.collect());
        (topic.id, topic.min_isr, topic.storage) = (Some(known.id.clone()), Some(known.min_isr), known.storage);
        topic
    }

    pub fn throttles(&self, query: &ThrottleQuery) -> ThrottleViews {
        let answering = query.iter().filter(|(broker, _)| self.is_alive(**broker));
        answering.map(|(&broker, topics)| (broker, self.copy_on(broker).throttles(broker, topics))).collect()
    }
}

impl Metadata {
    pub fn throttles<'a>(&self, broker: BrokerId, topics: impl IntoIterator<Item = &'a TopicName>) -> ThrottleView {
        let lists = topics.into_iter().filter_map(|name| Some((name.clone(), self.topics.get(name)?.lists.clone())));
        let rates = self.brokers.get(&broker).map(|registration| registration.rates.clone());
        ThrottleView { rates: rates.unwrap_or_default(), lists: lists.collect(), ..ThrottleView::default() }
    }
}

fn describe_partition(number: usize, known: &Assignment, listed: Option<&Assignment>) -> Partition {
    Partition {
        partition: number as i32,
        replicas: listed.unwrap_or(known).replicas.clone(),
        leader: Some(known.leader.unwrap_or(NO_LEADER)),
        isr: Some(known.isr.clone()),
        moving: listed.map(|state| Box::new(Moving { adding: state.adding.clone(), removing: state.removing.clone() })),
        ..Partition::default()
    }
}
