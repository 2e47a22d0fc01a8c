//! What the survivors carry once a broker or a rack has failed, and the next replica in sync leads in its place.

use std::collections::HashMap;

use super::{
    brokers::{BrokerLoads, is_offline},
    demand::traffic,
    skip,
};
use crate::model::{
    ids::BrokerId,
    plan::{Horizon, Move, WorstLoss, WorstLosses},
    rules::{Band, Goal, Rules},
    snapshot::{Snapshot, Storage},
};

/// Traffic where it is known and more than noise, and else the count of leaders.
pub fn measure(rules: &Rules, cluster: &BrokerLoads) -> Goal {
    let band = rules.goals.get(&Goal::NetworkOut).copied().unwrap_or(Band::default_for(Goal::NetworkOut));
    if skip(cluster, Goal::NetworkOut, &band).is_none() { Goal::NetworkOut } else { Goal::Leaders }
}

#[derive(Clone, Copy)]
pub(super) struct Replica {
    /// A place in the cluster's members.
    pub broker: u32,
    pub in_sync: bool,
}

pub(super) struct Part {
    start: u32,
    len: u32,
    /// The place of the follower that is tried as the second replica.
    pub second: u32,
    /// Whether its followers may be put in another order.
    pub is_free: bool,
    /// What its leader carries for consumers, and for each live follower.
    pub read: f64,
    pub written: f64,
}

#[derive(Clone, Copy)]
pub(super) enum Lost {
    Nothing,
    Broker(usize),
    Rack(u16),
}

/// Every partition's replicas in their order. Partitions are numbered as the snapshot lists them.
pub struct Succession<'a> {
    pub(super) snapshot: &'a Snapshot,
    pub(super) cluster: &'a BrokerLoads,
    pub(super) parts: Vec<Part>,
    replicas: Vec<Replica>,
    /// For each broker, the partitions that it holds.
    pub(super) held: Vec<Vec<u32>>,
    /// Zero for a broker that is down, or is empty and to stay so.
    weights: Vec<f64>,
    loads: Vec<f64>,
}

/// The brokers' loads after one failure.
pub(super) struct Failure {
    pub lost: Lost,
    pub loads: Vec<f64>,
    /// Zero for a broker that is no survivor.
    pub weights: Vec<f64>,
    /// The load that falls to a survivor of weight 1.
    mean: f64,
}

impl Failure {
    /// How far above the mean a broker is with `more` load, in percent.
    pub fn percent(&self, broker: usize, more: f64) -> f64 {
        let share = self.weights[broker] * self.mean;
        if share > 0.0 { 100.0 * ((self.loads[broker] + more) / share - 1.0) } else { 0.0 }
    }

    pub fn busiest(&self) -> Option<(usize, f64)> {
        let survivors = (0..self.loads.len()).rev().filter(|&at| self.weights[at] > 0.0);
        survivors.map(|at| (at, self.percent(at, 0.0).max(0.0))).max_by(|a, b| a.1.total_cmp(&b.1))
    }
}

impl<'a> Succession<'a> {
    /// As it will be once `moves`, and those in flight, have ended.
    pub fn new(
        snapshot: &'a Snapshot,
        rules: &Rules,
        cluster: &'a BrokerLoads,
        horizon: Horizon,
        moves: &[Move],
    ) -> Self {
        let (brokers, by_traffic) = (cluster.members.len(), measure(rules, cluster) == Goal::NetworkOut);
        let mut moved = HashMap::<&str, HashMap<i32, &[BrokerId]>>::new();
        for step in moves {
            moved.entry(&step.topic).or_default().insert(step.partition, &step.to);
        }
        let mut parts = Vec::with_capacity(snapshot.partitions().count());
        let mut replicas = Vec::with_capacity(snapshot.partitions().map(|(_, it)| it.replicas.len()).sum());
        let (mut held, mut list) = (vec![Vec::new(); brokers], Vec::new());
        for topic in &snapshot.topics {
            let (moved, is_replicated) = (moved.get(&*topic.name), topic.storage != Storage::Shared);
            let is_free = rules.failover && is_replicated && rules.balances(topic, snapshot);
            for partition in &topic.partitions {
                list.clear();
                match moved.and_then(|moved| moved.get(&partition.partition)) {
                    Some(to) => list.extend_from_slice(to),
                    None => list.extend(partition.target()),
                }
                let (written, read) =
                    if by_traffic { traffic(partition, horizon).unwrap_or_default() } else { (0.0, 1.0) };
                let start = replicas.len() as u32;
                for id in &list {
                    let is_new = !partition.replicas.contains(id) || partition.adding().contains(id);
                    let (at, in_sync) = (cluster.index(*id), is_new || partition.isr().contains(id));
                    replicas.push(Replica { broker: at as u32, in_sync });
                    held[at].push(parts.len() as u32);
                }
                let is_free = is_free && partition.moving.is_none() && !is_offline(snapshot, partition);
                let written = if is_replicated { written } else { 0.0 };
                parts.push(Part { start, len: list.len() as u32, second: 1, is_free, read, written });
            }
        }
        let weights = weights(snapshot, cluster, &held);
        let mut succession = Self { snapshot, cluster, parts, replicas, held, weights, loads: vec![0.0; brokers] };
        for part in 0..succession.parts.len() {
            if let Some((leader, load)) = succession.leader(part, 1, Lost::Nothing) {
                succession.loads[leader] += load;
            }
        }
        succession
    }

    pub(super) fn replicas(&self, part: usize) -> &[Replica] {
        let Part { start, len, .. } = self.parts[part];
        &self.replicas[start as usize..(start + len) as usize]
    }

    /// Makes the follower that is being tried the second replica for good.
    pub(super) fn settle(&mut self, part: usize) {
        let Part { start, second, .. } = self.parts[part];
        self.replicas.swap(start as usize + 1, (start + second) as usize);
        self.parts[part].second = 1;
    }

    fn is_lost(&self, broker: usize, lost: Lost) -> bool {
        match lost {
            Lost::Nothing => false,
            Lost::Broker(failed) => broker == failed,
            Lost::Rack(rack) => self.cluster.members[broker].rack == Some(rack),
        }
    }

    /// Who leads after the loss and with what load, if the replica at `second` changes places with the second.
    pub(super) fn leader(&self, part: usize, second: u32, lost: Lost) -> Option<(usize, f64)> {
        let (replicas, second) = (self.replicas(part), second as usize);
        let (mut leader, mut live) = (None, 0.0);
        for place in 0..replicas.len() {
            let replica = replicas[[(1, second), (second, 1)].iter().find(|it| it.0 == place).map_or(place, |it| it.1)];
            let broker = replica.broker as usize;
            if self.cluster.members[broker].up && !self.is_lost(broker, lost) {
                leader = leader.or(replica.in_sync.then_some(broker));
                live += 1.0;
            }
        }
        Some((leader?, self.parts[part].read + self.parts[part].written * (live - 1.0)))
    }

    pub(super) fn failure(&self, lost: Lost) -> Failure {
        let (mut loads, mut weights) = (self.loads.clone(), self.weights.clone());
        for broker in (0..loads.len()).filter(|&broker| self.is_lost(broker, lost)) {
            weights[broker] = 0.0;
            for part in self.held[broker].iter().map(|&part| part as usize) {
                // A partition with two replicas in the lost rack is counted once.
                let first = self.replicas(part).iter().find(|replica| self.is_lost(replica.broker as usize, lost));
                if first.is_some_and(|first| first.broker as usize == broker) {
                    self.leader(part, 1, Lost::Nothing).into_iter().for_each(|(at, load)| loads[at] -= load);
                    self.leader(part, self.parts[part].second, lost)
                        .into_iter()
                        .for_each(|(at, load)| loads[at] += load);
                }
            }
        }
        let total: f64 = loads.iter().zip(&weights).filter(|(_, weight)| **weight > 0.0).map(|(load, _)| load).sum();
        let mean = total / weights.iter().sum::<f64>().max(f64::MIN_POSITIVE);
        Failure { lost, loads, weights, mean }
    }

    /// The brokers that can fail, by rack.
    pub(super) fn live_by_rack(&self) -> Vec<(Option<u16>, Vec<usize>)> {
        let rack = |at: usize| self.cluster.members[at].rack;
        let mut live: Vec<_> = (0..self.weights.len()).filter(|&at| self.weights[at] > 0.0).collect();
        live.sort_by_key(|&at| rack(at));
        live.chunk_by(|&a, &b| rack(a).is_some() && rack(a) == rack(b)).map(|it| (rack(it[0]), it.to_vec())).collect()
    }

    pub fn worst_losses(&self) -> WorstLosses {
        let (racks, id) = (self.live_by_rack(), |at: usize| self.cluster.members[at].id);
        let brokers = racks.iter().flat_map(|(_, brokers)| brokers).map(|&at| (id(at), Lost::Broker(at)));
        let named = racks.iter().filter_map(|(rack, brokers)| {
            Some((self.snapshot.broker(id(brokers[0]))?.rack.clone()?, Lost::Rack((*rack)?)))
        });
        WorstLosses { broker: self.worst_of(brokers), rack: self.worst_of(named) }
    }

    fn worst_of<T>(&self, losses: impl Iterator<Item = (T, Lost)>) -> Option<WorstLoss<T>> {
        let each = losses.filter_map(|(name, lost)| {
            let failure = self.failure(lost);
            let (at, percent_above_mean) = failure.busiest()?;
            let (survivor, load) = (self.cluster.members[at].id, failure.loads[at].max(0.0));
            Some(WorstLoss { lost: name, survivor, load, percent_above_mean })
        });
        each.reduce(|worst, next| if next.percent_above_mean > worst.percent_above_mean { next } else { worst })
    }
}

/// By capacity, and not by share: Kafka elects a demoted or excluded broker like any other.
fn weights(snapshot: &Snapshot, cluster: &BrokerLoads, held: &[Vec<u32>]) -> Vec<f64> {
    let capacity =
        |id| snapshot.broker(id)?.capacity.network_out_bytes_per_sec.map(|rate| rate.0).filter(|&it| it > 0.0);
    let known: Vec<_> = snapshot.live_brokers().filter_map(|broker| capacity(broker.id)).collect();
    let mean = known.iter().sum::<f64>() / known.len().max(1) as f64;
    let members = cluster.members.iter().zip(held);
    let weights = members.map(|(member, held)| match member.takes_part() || member.up && !held.is_empty() {
        true => capacity(member.id).map_or(1.0, |capacity| capacity / mean),
        false => 0.0,
    });
    weights.collect()
}
