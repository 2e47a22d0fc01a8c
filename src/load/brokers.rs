//! Every broker's load, summed from its replicas.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{
    demand::{CPU, DISK, Demand, Load, MEASURES, NETWORK_IN, NETWORK_OUT, REPLICAS, add, copy_size, traffic},
    disk::disk_room,
    finder::located,
    member::{Member, weigh},
    shares::{Oversized, share_out},
    topics::TopicRules,
};
use crate::model::{
    ids::BrokerId,
    plan::{Horizon, Move},
    rules::{Band, Goal, Rules},
    snapshot::{Partition, Snapshot, Storage, Topic},
};

/// A new topic has no size for a while. With this many known sizes for each one that is missing, disks are still balanced.
const SIZES_FOR_ONE_MISSING: usize = 9;

/// The time that loads are for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    /// With the present leaders. A replica that is being copied counts with what it has so far.
    Now,
    /// Once the moves in flight have ended and the preferred leaders lead. Plans start from here.
    Target,
}

impl Moment {
    pub fn replicas(self, partition: &Partition) -> impl Iterator<Item = BrokerId> {
        let moving = partition.moving.as_deref().filter(|_| self == Self::Target);
        partition.replicas.iter().copied().filter(move |id| moving.is_none_or(|moving| !moving.removing.contains(id)))
    }

    pub fn leader(self, snapshot: &Snapshot, partition: &Partition) -> Option<BrokerId> {
        match self {
            Self::Now => live_leader(snapshot, partition).filter(|leader| partition.replicas.contains(leader)),
            Self::Target => partition.target().next(),
        }
    }
}

#[derive(Clone, Debug)]
pub struct BrokerLoads {
    /// Sorted by id. Brokers that hold replicas but are not in the snapshot are here too.
    pub members: Vec<Member>,
    /// One for each member. An unknown figure adds nothing, so that these are the least that the loads can be.
    pub loads: Vec<Load>,
    /// The cluster's cores in use for each byte a second in or out: how CPU is expected to follow traffic.
    pub cores_per_byte: f64,
    /// Partitions that have a leader but no size.
    pub without_size: usize,
    /// Partitions that have a leader but no traffic figures.
    pub without_traffic: usize,
    /// Whether any topic keeps its data on the brokers' own disks.
    pub uses_disks: bool,
    pub moment: Moment,
    /// One for each topic of the snapshot.
    pub topics: Arc<[TopicRules]>,
    /// For each goal, from the smallest to the largest.
    pub oversized: Vec<Oversized>,
    pub(super) bands: [Band; MEASURES.len()],
    pub(super) horizon: Horizon,
    without_cpu: bool,
    /// Partitions that have a leader and a size.
    with_size: usize,
    ids: Vec<BrokerId>,
}

impl BrokerLoads {
    pub fn new(snapshot: &Snapshot, rules: &Rules, horizon: Horizon) -> Self {
        Self::at(Moment::Target, snapshot, rules, horizon)
    }

    pub fn at(moment: Moment, snapshot: &Snapshot, rules: &Rules, horizon: Horizon) -> Self {
        let members = members(snapshot, rules);
        let mut cluster = Self {
            loads: vec![Load::default(); members.len()],
            ids: members.iter().map(|member| member.id).collect(),
            members,
            cores_per_byte: 0.0,
            without_size: 0,
            without_traffic: 0,
            uses_disks: snapshot.topics.iter().any(|topic| topic.storage != Storage::Shared),
            moment,
            topics: Arc::default(),
            oversized: Vec::new(),
            bands: MEASURES.map(|goal| rules.goals.get(&goal).copied().unwrap_or(Band::default_for(goal))),
            without_cpu: false,
            with_size: 0,
            horizon,
        };
        let mut target = Vec::new();
        for (topic, partition) in snapshot.partitions() {
            match moment {
                Moment::Now => cluster.add_present(snapshot, topic, partition),
                Moment::Target => {
                    target.clear();
                    target.extend(partition.target());
                    cluster.add_partition(topic, partition, &target, 1.0);
                }
            }
            if !is_offline(snapshot, partition) {
                cluster.without_size += usize::from(copy_size(topic, partition).is_none());
                cluster.with_size +=
                    usize::from(topic.storage != Storage::Shared && copy_size(topic, partition).is_some());
                cluster.without_traffic += usize::from(traffic(partition, horizon).is_none());
            }
        }
        if rules.goals.contains_key(&Goal::Cpu) {
            cluster.measure_cpu(snapshot);
        }
        let uses_disks = cluster.uses_disks;
        for broker in snapshot.live_brokers().filter(|_| uses_disks) {
            let at = cluster.index(broker.id);
            let logs = cluster.loads[at][DISK];
            cluster.members[at].fit_to_disks(&disk_room(broker, &rules.limits, logs), logs);
        }
        cluster.topics =
            snapshot.topics.iter().map(|topic| TopicRules::new(topic, snapshot, rules, &cluster)).collect();
        share_out(&mut cluster, snapshot, &[]);
        cluster
    }

    /// The loads once these moves have ended. They must name only brokers and partitions of the snapshot.
    pub fn after(&self, snapshot: &Snapshot, moves: &[Move]) -> Self {
        let mut cluster = self.clone();
        for (step, (topic, partition)) in located(snapshot, moves) {
            cluster.add_partition(topic, partition, &step.from, -1.0);
            cluster.add_partition(topic, partition, &step.to, 1.0);
        }
        for load in &mut cluster.loads {
            let empty = load[REPLICAS] == 0.0;
            for (measure, amount) in load.iter_mut().enumerate() {
                // Rounding must not leave a trace on a broker that was emptied.
                *amount = match measure {
                    // An estimate may fall under zero. Raising it would invent load, which the next attempt would chase.
                    CPU => *amount,
                    _ if empty => 0.0,
                    _ => amount.max(0.0),
                };
            }
        }
        if !moves.is_empty() {
            share_out(&mut cluster, snapshot, moves);
        }
        cluster
    }

    /// The place in `members` of a broker that is in the snapshot or holds a replica.
    pub fn index(&self, id: BrokerId) -> usize {
        self.ids.partition_point(|&other| other < id)
    }

    pub fn member(&self, id: BrokerId) -> Option<&Member> {
        self.members.get(self.index(id)).filter(|member| member.id == id)
    }

    pub fn is_known(&self, goal: Goal) -> bool {
        match goal {
            Goal::Disk => self.without_size * SIZES_FOR_ONE_MISSING <= self.with_size,
            Goal::NetworkIn | Goal::NetworkOut => self.without_traffic == 0,
            Goal::Cpu => self.without_traffic == 0 && !self.without_cpu,
            Goal::Replicas | Goal::Leaders | Goal::TopicSpread | Goal::LogDirs | Goal::Failover => true,
        }
    }

    fn add_partition(&mut self, topic: &Topic, partition: &Partition, replicas: &[BrokerId], sign: f64) {
        let demand = Demand::of(topic, partition, self.horizon);
        for (position, &broker) in replicas.iter().enumerate() {
            let at = self.index(broker);
            add(&mut self.loads[at], &demand.holding(demand.footprint(partition, broker), self.cores_per_byte), sign);
            if position == 0 {
                add(&mut self.loads[at], &demand.leading(replicas.len(), self.cores_per_byte), sign);
            }
        }
    }

    fn add_present(&mut self, snapshot: &Snapshot, topic: &Topic, partition: &Partition) {
        let demand = Demand::of(topic, partition, self.horizon);
        for &broker in &partition.replicas {
            let at = self.index(broker);
            let mut load = demand.holding(demand.present_footprint(partition, broker), self.cores_per_byte);
            if !self.members[at].up {
                (load[NETWORK_IN], load[NETWORK_OUT]) = (0.0, 0.0);
            }
            add(&mut self.loads[at], &load, 1.0);
        }
        if let Some(leader) = Moment::Now.leader(snapshot, partition) {
            let (at, live) = (self.index(leader), partition.replicas.iter().filter(|&&id| snapshot.is_up(id)).count());
            add(&mut self.loads[at], &demand.leading(live, self.cores_per_byte), 1.0);
        }
    }

    fn measure_cpu(&mut self, snapshot: &Snapshot) {
        let (mut cores, mut bytes) = (0.0, 0.0);
        for broker in snapshot.live_brokers() {
            let at = self.index(broker.id);
            let Some(used) = broker.cpu_cores.filter(|used| used.is_finite()) else {
                self.without_cpu |= self.members[at].weight[CPU] > 0.0;
                continue;
            };
            self.loads[at][CPU] = used;
            cores += used;
            bytes += self.loads[at][NETWORK_IN] + self.loads[at][NETWORK_OUT];
        }
        self.cores_per_byte = if bytes > 0.0 { cores / bytes } else { 0.0 };
        if self.moment == Moment::Now {
            return;
        }
        for (at, shift) in self.cpu_after_elections(snapshot).into_iter().enumerate() {
            self.loads[at][CPU] += shift;
        }
    }

    /// Cores are measured under the leaders of the moment. This is what each member gains once the preferred ones lead.
    pub fn cpu_after_elections(&self, snapshot: &Snapshot) -> Vec<f64> {
        let mut shifts = vec![0.0; self.members.len()];
        for (topic, partition) in snapshot.partitions() {
            let leader = partition.leader().filter(|leader| partition.replicas.contains(leader));
            let Some((leader, preferred)) = leader.zip(partition.target().next()).filter(|(a, b)| a != b) else {
                continue;
            };
            let leading =
                Demand::of(topic, partition, self.horizon).leading(partition.replicas.len(), self.cores_per_byte);
            let (from, to) = (self.index(leader), self.index(preferred));
            shifts[from] -= leading[CPU];
            shifts[to] += leading[CPU];
        }
        shifts
    }
}

/// Whether no live broker leads it.
pub fn is_offline(snapshot: &Snapshot, partition: &Partition) -> bool {
    live_leader(snapshot, partition).is_none()
}

fn live_leader(snapshot: &Snapshot, partition: &Partition) -> Option<BrokerId> {
    match partition.leader {
        Some(leader) => snapshot.is_up(leader).then_some(leader),
        // A file that names no leader means the first replica that is able to lead.
        None => partition.replicas.iter().copied().find(|id| partition.isr().contains(id) && snapshot.is_up(*id)),
    }
}

fn members(snapshot: &Snapshot, rules: &Rules) -> Vec<Member> {
    let mut ids: Vec<_> = snapshot.brokers.iter().map(|broker| broker.id).collect();
    let holders = snapshot.partitions().flat_map(|(_, partition)| &partition.replicas);
    let unlisted: BTreeSet<_> = holders.filter(|id| ids.binary_search(id).is_err()).collect();
    ids.extend(unlisted);
    ids.sort_unstable();
    let mut racks = BTreeMap::new();
    let mut members = Vec::with_capacity(ids.len());
    for id in ids {
        let broker = snapshot.broker(id);
        let next = racks.len() as u16;
        let rack = broker.and_then(|broker| broker.rack.as_ref()).map(|rack| *racks.entry(rack).or_insert(next));
        members.push(Member::new(id, broker, rack, rules));
    }
    weigh(&mut members);
    members
}
