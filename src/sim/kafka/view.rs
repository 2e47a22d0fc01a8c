//! What an admin client is told.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{Assignment, Kafka, Metadata, Version};
use crate::model::{
    admin::{LogEndQuery, LogEnds, MinIsr, ThrottleQuery, ThrottleView, ThrottleViews},
    coordinators::{CoordinatorAnswers, CoordinatorQuery},
    copies::{Copy, CopySizes},
    ids::{BrokerId, TopicName},
    snapshot::{Broker, LogDir, Moving, NO_LEADER, Partition, ReplicaLog, Snapshot, Storage, Topic},
    units::{Bytes, Rate},
};

const CLUSTER_ID: &str = "simulated";
/// How long a new coordinator takes to read its log.
const LOADING: Duration = Duration::from_secs(8);

type Answers = fn(&Kafka, BrokerId) -> bool;

impl Kafka {
    /// Metadata as `known` has it, reassignments as the controller lists them, and logs as each broker has them.
    pub fn snapshot(&self, known: &Metadata) -> Snapshot {
        self.describe(known, Self::answers_us)
    }

    /// What a client would be told with no lag, and with a path to every broker.
    pub fn truth(&self) -> Snapshot {
        self.describe(self.head(), Self::is_alive)
    }

    fn describe(&self, known: &Metadata, answers: Answers) -> Snapshot {
        let topics: Vec<_> = known.topics.keys().map(|name| self.describe_topic(name, known, answers)).collect();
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
            broker.unreachable = !registration.fenced && !answers(self, id);
            broker.down = registration.fenced || broker.unreachable;
            if !broker.down {
                self.describe_dirs(&mut broker, used.get(&id));
            }
            broker
        });
        let mut snapshot = Snapshot::new(brokers.collect(), topics);
        snapshot.cluster_id = Some(CLUSTER_ID.into());
        let unreachable = snapshot.brokers.iter().filter(|broker| broker.unreachable);
        snapshot.warnings.extend(unreachable.map(|broker| format!("broker {} is unreachable", broker.id)));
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
                drained: false,
            });
        }
        broker.capacity.disk_bytes = broker.log_dirs.iter().filter(|dir| !dir.failed).map(|dir| dir.total_bytes).sum();
    }

    fn describe_topic(&self, name: &TopicName, metadata: &Metadata, answers: Answers) -> Topic {
        let known = &metadata.topics[name];
        let current = self.head().topics.get(name);
        let partitions = known.partitions.iter().enumerate().map(|(number, state)| {
            let listed = current.and_then(|topic| topic.partitions.get(number)).filter(|state| state.is_moving());
            let mut partition = describe_partition(number, state, listed);
            if let Some(data) = self.data.get(name).and_then(|topic| topic.get(number)) {
                let readable = data.logs.iter().filter(|log| {
                    let failed = self.nodes[&log.broker].dirs[log.dir].failed;
                    answers(self, log.broker) && !failed && partition.replicas.contains(&log.broker)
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
        (topic.id, topic.storage) = (Some(known.id.clone()), known.storage);
        topic.min_isr = Some(metadata.min_isr(name) as u32);
        topic
    }

    pub fn throttles(&self, query: &ThrottleQuery) -> ThrottleViews {
        let answering = query.iter().filter(|(broker, _)| self.answers_us(**broker));
        answering.map(|(&broker, topics)| (broker, self.configs_in(self.copy_on(broker), broker, topics))).collect()
    }

    pub fn configs_in(&self, known: &Metadata, broker: BrokerId, topics: &BTreeSet<TopicName>) -> ThrottleView {
        let min_isr = topics.iter().filter_map(|name| {
            let own = known.topics.get(name)?.min_isr.clone();
            Some((name.clone(), MinIsr { own, in_force: known.min_isr(name) as u32 }))
        });
        let caps_min_isr = self.version.caps_min_isr();
        ThrottleView { min_isr: min_isr.collect(), caps_min_isr, ..known.throttles(broker, topics) }
    }

    pub fn coordinators(&self, query: &CoordinatorQuery) -> CoordinatorAnswers {
        let answering = query.iter().filter(|(_, broker)| self.answers_us(**broker));
        let answer = |(id, &broker): (&_, &BrokerId)| {
            let leads = self.head().assignment(id)?.leader == Some(broker);
            Some((id.clone(), leads && self.data(id).led_since + LOADING <= self.now))
        };
        answering.filter_map(answer).collect()
    }

    /// The model has no single fetches, so every copy shows a few in a row, on its share of its receiver's line.
    pub fn watch(&self, copies: &[Copy]) -> Vec<CopySizes> {
        let sharing = |copy: &Copy| copies.iter().filter(|other| other.receiver == copy.receiver).count();
        let most = copies.iter().map(sharing).max().unwrap_or(1) as u64;
        let read = |fetches: u64| {
            let at = Duration::from_secs_f64((fetches * most * copies[0].fetch.0) as f64 / self.line_rate);
            let sizes = copies.iter().map(|copy| Bytes(fetches * copy.fetch.0 * most / sharing(copy) as u64));
            CopySizes { asked: at, answered: at, sizes: sizes.collect() }
        };
        (0..=8).map(read).collect()
    }

    pub fn log_ends(&self, query: &LogEndQuery) -> LogEnds {
        let answering = query.iter().filter(|(broker, _)| self.answers_us(**broker));
        let asked = answering.flat_map(|(&broker, partitions)| partitions.iter().map(move |id| (broker, id)));
        asked.filter_map(|(broker, id)| Some(((broker, id.clone()), self.log_end(id, broker)?))).collect()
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
