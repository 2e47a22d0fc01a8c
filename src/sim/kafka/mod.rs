//! A model of a Kafka cluster. `contract` holds it to the behaviour of a real one.

mod brokers;
mod configs;
mod controller;
mod disks;
mod readings;
mod records;
mod replication;
mod traffic;
mod view;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

pub use self::{
    brokers::Node,
    configs::{edited, entries, lists_replica},
    disks::{Dir, Log},
    records::{Acks, Loss},
    traffic::Flow,
};
use crate::model::{
    admin::{ClusterError, ListKey, RateKey, Write},
    ids::{BrokerId, PartitionId, Rack, TopicId, TopicName},
    snapshot::Storage,
    units::MIB,
};

/// No broker's copy of the metadata is older than this.
pub const MAX_LAG: Duration = Duration::from_secs(3);

/// One release for each way in which Kafka has behaved.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    ZooKeeper28,
    ZooKeeper39,
    Kraft37,
    Kraft39,
    Kraft43,
}

impl Version {
    pub const ALL: [Self; 5] = [Self::ZooKeeper28, Self::ZooKeeper39, Self::Kraft37, Self::Kraft39, Self::Kraft43];

    pub fn has_zookeeper(self) -> bool {
        matches!(self, Self::ZooKeeper28 | Self::ZooKeeper39)
    }

    /// From 3.7 min ISR is capped by the length of the replica list, and under it the high watermark stands still.
    pub fn caps_min_isr(self) -> bool {
        self != Self::ZooKeeper28
    }

    /// Whether a reassignment can ask to be refused if it changes the number of replicas.
    pub fn guards_factor(self) -> bool {
        self == Self::Kraft43
    }
}

/// What the controller knows, and each broker learns a little later.
#[derive(Clone, Default)]
pub struct Metadata {
    pub brokers: BTreeMap<BrokerId, Registration>,
    pub topics: BTreeMap<TopicName, Arc<TopicState>>,
    pub default_min_isr: Option<u32>,
}

#[derive(Clone)]
pub struct Registration {
    pub rack: Option<Rack>,
    pub fenced: bool,
    pub rates: BTreeMap<RateKey, String>,
}

#[derive(Clone)]
pub struct TopicState {
    pub id: TopicId,
    /// Its override, verbatim.
    pub min_isr: Option<String>,
    pub first_min_isr: Option<u32>,
    pub storage: Storage,
    pub lists: BTreeMap<ListKey, String>,
    pub partitions: Vec<Assignment>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Assignment {
    pub replicas: Vec<BrokerId>,
    pub isr: Vec<BrokerId>,
    pub leader: Option<BrokerId>,
    pub adding: Vec<BrokerId>,
    pub removing: Vec<BrokerId>,
}

impl Assignment {
    pub fn is_moving(&self) -> bool {
        !self.adding.is_empty() || !self.removing.is_empty()
    }

    pub fn target(&self) -> Vec<BrokerId> {
        without(&self.replicas, &self.removing)
    }
}

/// A partition's bytes, which the controller knows nothing of.
pub struct Data {
    /// The leader's. Retention holds it steady, unless the partition is among those that grow.
    pub size: f64,
    pub flow: Flow,
    pub acks: Acks,
    /// Bytes that were refused for want of replicas in sync.
    pub refused: f64,
    pub logs: Vec<Log>,
    /// Its replicas that are out of sync fetch nothing.
    pub stuck: bool,
    /// On shared storage: when its new owner begins to serve.
    opens_at: Option<Duration>,
    pub first_factor: usize,
    /// When its leader last changed.
    pub led_since: Duration,
    /// When a broker last gave up a log of it.
    pub freed_at: Option<Duration>,
    first_size: f64,
    /// Bytes of its flow that were never taken, or were lost since.
    not_in_log: f64,
    /// Bytes that the leader has taken while its high watermark stood still.
    above_watermark: f64,
}

pub struct NewTopic {
    pub name: TopicName,
    /// Absent means that it inherits the cluster's.
    pub min_isr: Option<u32>,
    pub acks: Acks,
    pub storage: Storage,
    /// Each partition's replicas and size.
    pub partitions: Vec<(Vec<BrokerId>, u64)>,
}

impl NewTopic {
    pub fn new(name: &str, partitions: impl IntoIterator<Item = (Vec<BrokerId>, u64)>) -> Self {
        let partitions = partitions.into_iter().collect();
        Self { name: name.into(), min_isr: None, acks: Acks::All, storage: Storage::Local, partitions }
    }
}

pub struct Kafka {
    pub version: Version,
    /// Since the run began.
    pub now: Duration,
    pub nodes: BTreeMap<BrokerId, Node>,
    /// Bytes a second that a broker can send or receive with no throttle.
    pub line_rate: f64,
    pub delete_delay: Duration,
    /// How often the controller elects preferred leaders by itself.
    pub election_interval: Option<Duration>,
    /// The part of a tiered partition's local log that a new replica copies.
    pub tiered_share: f64,
    /// How long a partition on shared storage has no leader when it moves.
    pub reopening: Duration,
    /// Partitions whose retention is not reached, so that they grow by what is written.
    pub growing: BTreeSet<PartitionId>,
    /// When something last happened that no admin client of ours caused.
    pub disturbed_at: Duration,
    /// By replicas that are being added, and by moves between dirs.
    pub bytes_copied: f64,
    pub losses: Vec<Loss>,
    /// Slow brokers, each with its delay.
    pub sends_late: BTreeMap<BrokerId, Duration>,
    /// The metadata since `MAX_LAG` ago, oldest first. Never empty.
    history: VecDeque<(Duration, Metadata)>,
    data: BTreeMap<TopicName, Vec<Data>>,
    /// Partitions that time changes, so that a large and quiet cluster costs nothing.
    busy: BTreeSet<PartitionId>,
    /// ZooKeeper holds a topic's deletion until its moves end.
    doomed: BTreeSet<TopicName>,
    last_election: Duration,
    topics_made: u32,
}

pub fn without(brokers: &[BrokerId], others: &[BrokerId]) -> Vec<BrokerId> {
    brokers.iter().copied().filter(|broker| !others.contains(broker)).collect()
}

pub fn ids(numbers: &[i32]) -> Vec<BrokerId> {
    numbers.iter().copied().map(BrokerId).collect()
}

/// As the stock tool sends it.
pub fn reassignment(partition: &PartitionId, replicas: Vec<BrokerId>) -> Write {
    Write::Reassign { partition: partition.clone(), replicas, keeps_factor: false }
}

impl Metadata {
    pub fn assignment(&self, id: &PartitionId) -> Option<&Assignment> {
        self.topics.get(&id.topic)?.partitions.get(id.partition as usize)
    }

    pub fn assignments(&self) -> impl Iterator<Item = (PartitionId, &Assignment)> {
        self.topics.iter().flat_map(|(name, topic)| {
            (0..).zip(&topic.partitions).map(move |(number, state)| (PartitionId::new(name, number), state))
        })
    }

    pub fn is_active(&self, broker: BrokerId) -> bool {
        self.brokers.get(&broker).is_some_and(|registration| !registration.fenced)
    }
}

impl Kafka {
    pub fn new(version: Version) -> Self {
        Self {
            version,
            now: Duration::ZERO,
            nodes: BTreeMap::new(),
            line_rate: (1000 * MIB) as f64,
            delete_delay: Duration::from_secs(60),
            election_interval: Some(Duration::from_secs(300)),
            tiered_share: 1.0,
            reopening: Duration::from_millis(700),
            growing: BTreeSet::new(),
            disturbed_at: Duration::ZERO,
            bytes_copied: 0.0,
            losses: Vec::new(),
            sends_late: BTreeMap::new(),
            history: VecDeque::from([(Duration::ZERO, Metadata::default())]),
            data: BTreeMap::new(),
            busy: BTreeSet::new(),
            doomed: BTreeSet::new(),
            last_election: Duration::ZERO,
            topics_made: 0,
        }
    }

    /// The controller's metadata.
    pub fn head(&self) -> &Metadata {
        &self.history[self.history.len() - 1].1
    }

    /// A broker's own copy.
    pub fn copy_on(&self, broker: BrokerId) -> &Metadata {
        let seen = self.nodes[&broker].seen;
        &self.history.iter().rfind(|(at, _)| *at <= seen).unwrap_or(&self.history[0]).1
    }

    fn edit(&mut self) -> &mut Metadata {
        if self.history[self.history.len() - 1].0 < self.now {
            self.history.push_back((self.now, self.head().clone()));
        }
        let last = self.history.len() - 1;
        &mut self.history[last].1
    }

    fn edit_topic(&mut self, name: &TopicName) -> &mut TopicState {
        Arc::make_mut(self.edit().topics.get_mut(name).expect("the caller has found the topic"))
    }

    pub fn data(&self, id: &PartitionId) -> &Data {
        &self.data[&id.topic][id.partition as usize]
    }

    pub fn data_mut(&mut self, id: &PartitionId) -> &mut Data {
        &mut self.data.get_mut(&id.topic).expect("the caller has found the topic")[id.partition as usize]
    }

    pub fn partitions(&self) -> Vec<PartitionId> {
        self.head().assignments().map(|(id, _)| id).collect()
    }

    /// Partitions that are moving, out of sync or still fetching.
    pub fn busy(&self) -> &BTreeSet<PartitionId> {
        &self.busy
    }

    pub fn moving(&self) -> Vec<PartitionId> {
        self.busy.iter().filter(|id| self.head().assignment(id).is_some_and(Assignment::is_moving)).cloned().collect()
    }

    pub fn replicas_on(&self, broker: BrokerId) -> usize {
        self.head().assignments().filter(|(_, state)| state.replicas.contains(&broker)).count()
    }

    pub fn disturb(&mut self) {
        self.disturbed_at = self.now;
    }

    /// One admin request, with the result that `Cluster::write` gives for Kafka's answer.
    pub fn apply(&mut self, write: &Write) -> Result<(), ClusterError> {
        if self.live().is_empty() {
            return Err(ClusterError::NotNow("no broker answers".into()));
        }
        match write {
            Write::Rate { broker, key, value } => self.set_rate(*broker, *key, value.clone()),
            Write::List { topic, key, edit } => self.edit_list(topic, *key, edit),
            Write::PlaceInDir { partition, broker, dir } => self.place_in_dir(partition, *broker, dir),
            Write::Reassign { partition, replicas, keeps_factor } => self.reassign(partition, replicas, *keeps_factor),
            Write::MinIsr { topic, value } => self.set_min_isr(topic, value.clone()),
            Write::Cancel { partition } => self.cancel(partition),
            Write::Elect { partition } => self.elect(partition),
        }
    }

    pub fn create_topic(&mut self, topic: NewTopic) {
        self.topics_made += 1;
        let NewTopic { name, min_isr, acks, storage, partitions } = topic;
        let data = partitions.iter().map(|&(ref replicas, size)| Data {
            size: size as f64,
            flow: Flow::default(),
            acks,
            refused: 0.0,
            logs: Vec::new(),
            stuck: false,
            opens_at: None,
            first_factor: replicas.len(),
            led_since: Duration::ZERO,
            freed_at: None,
            first_size: size as f64,
            not_in_log: 0.0,
            above_watermark: 0.0,
        });
        self.data.insert(name.clone(), data.collect());
        let state = TopicState {
            id: format!("id-{}", self.topics_made).into(),
            first_min_isr: min_isr,
            min_isr: min_isr.map(|value| value.to_string()),
            storage,
            lists: BTreeMap::new(),
            partitions: vec![Assignment::default(); partitions.len()],
        };
        self.edit().topics.insert(name.clone(), Arc::new(state));
        for (number, (replicas, _)) in (0..).zip(partitions) {
            let id = PartitionId::new(&name, number);
            let isr: Vec<_> = replicas.iter().copied().filter(|&broker| self.head().is_active(broker)).collect();
            self.commit(&id, Assignment { leader: isr.first().copied(), isr, replicas, ..Assignment::default() });
        }
        self.disturb();
    }

    pub fn delete_topic(&mut self, name: &TopicName) {
        self.disturb();
        if self.version.has_zookeeper() && self.moving().iter().any(|id| id.topic == *name) {
            self.doomed.insert(name.clone());
            return;
        }
        self.doomed.remove(name);
        let Some(topic) = self.edit().topics.remove(name) else { return };
        self.busy.retain(|id| id.topic != *name);
        self.growing.retain(|id| id.topic != *name);
        for data in self.data.remove(name).into_iter().flatten().filter(|_| topic.storage != Storage::Shared) {
            data.logs.iter().for_each(|log| self.free_later(log, data.size));
        }
    }

    /// Lets time pass, in steps within which nothing changes but the bytes copied.
    pub fn advance_to(&mut self, end: Duration) {
        while self.now < end {
            let copies = self.copies();
            let tick = self.now + Duration::from_millis(1);
            let next = self.next_timer().into_iter().chain(self.first_finish(&copies)).fold(end, Duration::min);
            let next = next.max(tick).min(end);
            let seconds = (next - self.now).as_secs_f64();
            self.now = next;
            self.replicate(&copies, seconds);
            self.fire_timers();
        }
    }

    fn next_timer(&self) -> Option<Duration> {
        let fences = self.nodes.values().filter_map(|node| node.fence_at);
        let openings = self.busy.iter().filter_map(|id| self.data(id).opens_at);
        let election = self.election_interval.map(|interval| self.last_election + interval);
        // A config takes effect on a broker when that broker learns of it.
        let news = self
            .nodes
            .values()
            .filter(|node| node.alive && !self.busy.is_empty())
            .filter_map(|node| self.history.iter().find(|(at, _)| *at > node.seen).map(|(at, _)| *at + node.lag));
        fences.chain(openings).chain(election).chain(news).min()
    }

    fn fire_timers(&mut self) {
        let now = self.now;
        for node in self.nodes.values_mut() {
            node.seen = node.seen.max(now.saturating_sub(node.lag));
            node.dirs.iter_mut().for_each(|dir| dir.freeing.retain(|(at, _)| *at > now));
        }
        while self.history.get(1).is_some_and(|(at, _)| *at + MAX_LAG <= now) {
            self.history.pop_front();
        }
        let expired = self.nodes.iter().filter(|(_, node)| node.fence_at.is_some_and(|at| at <= now));
        for broker in expired.map(|(id, _)| *id).collect::<Vec<_>>() {
            self.fence(broker);
        }
        let opened = self.busy.iter().filter(|id| self.data(id).opens_at.is_some_and(|at| at <= now));
        for id in opened.cloned().collect::<Vec<_>>() {
            self.data_mut(&id).opens_at = None;
            self.update(&id, |_| ());
        }
        if self.election_interval.is_some_and(|interval| self.last_election + interval <= now) {
            self.last_election = now;
            self.elect_preferred_leaders();
        }
        for name in self.doomed.clone() {
            self.delete_topic(&name);
        }
    }
}
