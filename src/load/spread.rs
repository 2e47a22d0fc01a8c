//! How evenly each topic is spread over the brokers.

use std::{collections::BTreeMap, rc::Rc};

use super::{
    bands::band,
    brokers::BrokerLoads,
    demand::{LEADERS, REPLICAS},
    pool::Pool,
};
use crate::model::{plan::Move, snapshot::Snapshot};

/// What is counted of a topic.
pub const COUNTS: [usize; 2] = [REPLICAS, LEADERS];

/// The part of one topic's replicas, and of its leaders, that falls to each member.
pub struct TopicShares {
    parts: Vec<[f64; 2]>,
    largest: f64,
}

impl TopicShares {
    /// One for each topic that is balanced.
    pub fn all(snapshot: &Snapshot, cluster: &BrokerLoads) -> Vec<Option<Rc<Self>>> {
        let (members, mut known) = (&cluster.members, BTreeMap::new());
        let topics = snapshot.topics.iter().zip(cluster.topics.iter()).map(|(topic, rules)| {
            let factor = topic.partitions.iter().map(|partition| partition.target().count()).max()?;
            let shares = known.entry((rules.barred(), rules.wanted_replicas(factor))).or_insert_with_key(|key| {
                let allows = |at| rules.allows(at);
                let pools =
                    [Pool::for_replicas(members, allows, key.1.max(1), &[]), Pool::for_leaders(members, allows)];
                let mut parts = vec![[0.0; 2]; members.len()];
                for (kind, pool) in pools.iter().enumerate() {
                    let divided = pool.divide(1.0, members, COUNTS[kind], &vec![0.0; members.len()], |_| 0.0);
                    let total: f64 = divided.iter().map(|(_, part)| part).sum();
                    divided.iter().for_each(|&(at, part)| parts[at][kind] = part / total.max(f64::MIN_POSITIVE));
                }
                Rc::new(Self { largest: parts.iter().flatten().copied().fold(0.0, f64::max), parts })
            });
            rules.balanced.then(|| Rc::clone(shares))
        });
        topics.collect()
    }

    /// A member's band for one of [`COUNTS`], of which the brokers that share it have `total`.
    pub fn band(&self, at: usize, kind: usize, total: u32, percent: u32) -> (u32, u32) {
        let share = self.parts[at][kind] * f64::from(total);
        let (low, high) = band(share, COUNTS[kind], percent);
        if share > 0.0 { (low as u32, high as u32) } else { (0, u32::MAX) }
    }

    /// Whether a broker that has nothing of a topic with this many replicas can be under its band.
    pub fn concerns_all(&self, total: u32) -> bool {
        self.largest * f64::from(total) > 0.999
    }
}

/// One topic's replicas and leaders on each member. It is filled and emptied in time that follows the topic's size.
pub struct Tally {
    pub counts: Vec<[u32; 2]>,
    /// Over the members that share them.
    pub totals: [u32; 2],
    /// The members that have been counted, some more than once.
    touched: Vec<usize>,
}

impl Tally {
    pub fn new(members: usize) -> Self {
        Self { counts: vec![[0; 2]; members], totals: [0; 2], touched: Vec::new() }
    }

    pub fn clear(&mut self) {
        self.touched.drain(..).for_each(|at| self.counts[at] = [0; 2]);
        self.totals = [0; 2];
    }

    pub fn count(&mut self, cluster: &BrokerLoads, at: usize, kind: usize, change: i32) {
        self.touched.push(at);
        self.counts[at][kind] = self.counts[at][kind].saturating_add_signed(change);
        if cluster.members[at].is_counted(COUNTS[kind]) {
            self.totals[kind] = self.totals[kind].saturating_add_signed(change);
        }
    }

    /// Tells of each member that is outside a band, and by how many.
    pub fn outside(&mut self, shares: &TopicShares, percent: u32, mut tell: impl FnMut(usize, u32)) {
        if shares.concerns_all(self.totals[0]) {
            self.touched = (0..self.counts.len()).collect();
        }
        self.touched.sort_unstable();
        self.touched.dedup();
        for &at in &self.touched {
            for (kind, &count) in self.counts[at].iter().enumerate() {
                match distance(count, shares.band(at, kind, self.totals[kind], percent)) {
                    0 => {}
                    distance => tell(at, distance),
                }
            }
        }
    }
}

pub fn distance(count: u32, (low, high): (u32, u32)) -> u32 {
    count.saturating_sub(high).max(low.saturating_sub(count))
}

/// For each member, by how many replicas and leaders it is outside the bands of single topics, once `moves` have ended.
pub(super) fn outside_bands(snapshot: &Snapshot, cluster: &BrokerLoads, moves: &[Move], percent: u32) -> Vec<f64> {
    let moved: BTreeMap<_, _> = moves.iter().map(|step| ((&*step.topic, step.partition), &step.to)).collect();
    let (mut outside, mut tally) = (vec![0.0; cluster.members.len()], Tally::new(cluster.members.len()));
    for (topic, shares) in snapshot.topics.iter().zip(TopicShares::all(snapshot, cluster)) {
        let Some(shares) = shares else { continue };
        tally.clear();
        for partition in &topic.partitions {
            let mut count = |broker, kind| tally.count(cluster, cluster.index(broker), kind, 1);
            let leader = if let Some(to) = moved.get(&(&*topic.name, partition.partition)) {
                to.iter().for_each(|&broker| count(broker, 0));
                to.first().copied()
            } else {
                cluster.moment.replicas(partition).for_each(|broker| count(broker, 0));
                cluster.moment.leader(snapshot, partition)
            };
            leader.into_iter().for_each(|leader| count(leader, 1));
        }
        tally.outside(&shares, percent, |at, distance| outside[at] += f64::from(distance));
    }
    outside
}
