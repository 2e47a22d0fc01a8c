//! Turns what each broker counts for a topic into the traffic of each partition.

use std::collections::BTreeMap;

use super::{source::ByBroker, weights::Weights};
use crate::model::{
    ids::BrokerId,
    snapshot::{Partition, Snapshot, Topic},
};

/// Two ways of sharing traffic among brokers agree when they place no more than this part of it differently.
const AGREEMENT: f64 = 0.05;
/// Reads placed this differently from writes need another explanation than leadership.
const DISAGREEMENT: f64 = 0.15;
/// A part of a topic's traffic that is too small to show anything.
const TRACE: f64 = 0.01;

/// One topic over the window. A broker that is absent counted nothing.
pub struct Counted<'a> {
    pub topic: &'a Topic,
    pub bytes_in: &'a ByBroker,
    pub bytes_out: &'a ByBroker,
    pub weights: &'a Weights,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Share {
    pub bytes_in: f64,
    /// What the leader serves.
    pub bytes_out: f64,
    pub followers_out: Vec<(BrokerId, f64)>,
}

type Groups = BTreeMap<BrokerId, Vec<usize>>;

fn total(amounts: &ByBroker) -> f64 {
    amounts.values().sum()
}

/// The part of the traffic that would have to change broker to turn one sharing into the other.
fn distance(a: &ByBroker, b: &ByBroker) -> f64 {
    let (total_a, total_b) = (total(a), total(b));
    if total_a <= 0.0 || total_b <= 0.0 {
        return 0.0;
    }
    a.iter().map(|(broker, amount)| (amount / total_a - b.get(broker).unwrap_or(&0.0) / total_b).max(0.0)).sum()
}

/// The part of the traffic that was counted on brokers with no partition in `groups`.
fn stray(amounts: &ByBroker, groups: &Groups) -> f64 {
    let outside: f64 = amounts.iter().filter(|(broker, _)| !groups.contains_key(broker)).map(|(_, a)| a).sum();
    if outside > 0.0 { outside / total(amounts) } else { 0.0 }
}

impl Counted<'_> {
    fn group<I: IntoIterator<Item = BrokerId>>(&self, brokers: impl Fn(&Partition) -> I) -> Groups {
        let mut groups = Groups::new();
        for (at, partition) in self.topic.partitions.iter().enumerate() {
            brokers(partition).into_iter().for_each(|broker| groups.entry(broker).or_default().push(at));
        }
        groups
    }

    fn led(&self) -> Groups {
        self.group(Partition::leader)
    }

    fn hosted(&self) -> Groups {
        self.group(|partition| partition.isr().to_vec())
    }

    fn weigh(&self, groups: &Groups) -> ByBroker {
        groups.iter().map(|(broker, group)| (*broker, group.iter().map(|at| self.weights.values[*at]).sum())).collect()
    }

    /// Whether the writes were counted where today's leaders would have counted them.
    pub fn fits_leaders(&self) -> bool {
        let led = self.led();
        let agrees = || distance(self.bytes_in, &self.weigh(&led)) <= AGREEMENT;
        stray(self.bytes_in, &led) <= TRACE && (!self.weights.measured || agrees())
    }

    /// Whether consumers fetch from followers: a broker that leads nothing serves them, or reads follow racks much
    /// better than they follow writes.
    pub fn has_follower_reads(&self, snapshot: &Snapshot) -> bool {
        if stray(self.bytes_out, &self.led()) > TRACE {
            return true;
        }
        let from_writes = distance(self.bytes_out, self.bytes_in);
        if from_writes <= DISAGREEMENT {
            return false;
        }
        let rack = |broker: &BrokerId| snapshot.broker(*broker).and_then(|broker| broker.rack.as_ref());
        let hosted = self.weigh(&self.hosted());
        let in_rack = |amounts: &ByBroker, of: &BrokerId| -> f64 {
            amounts.iter().filter(|(broker, _)| rack(broker) == rack(of)).map(|(_, amount)| amount).sum()
        };
        let expected = |(broker, weight): (&BrokerId, &f64)| {
            let part = if *weight > 0.0 { weight / in_rack(&hosted, broker) } else { 0.0 };
            (*broker, part * in_rack(self.bytes_out, broker))
        };
        let by_rack = hosted.iter().map(expected).collect();
        hosted.keys().all(|broker| rack(broker).is_some()) && distance(self.bytes_out, &by_rack) < from_writes / 2.0
    }

    /// With `steady` leaders, each broker's count goes to the partitions that it leads, which keeps its total exact.
    /// Otherwise the count says nothing about today's partitions, and the topic's total is divided instead.
    pub fn split(&self, steady: bool, follower_reads: bool) -> Vec<Share> {
        let (topic, weights) = (self.topic, self.weights);
        let mut shares = vec![Share::default(); topic.partitions.len()];
        let of = |amounts: &ByBroker, broker| amounts.get(&broker).copied().unwrap_or_default();
        let (total_in, total_out) = (total(self.bytes_in), total(self.bytes_out));
        let portions = if steady {
            let counted = |(broker, group)| (group, of(self.bytes_in, broker), of(self.bytes_out, broker));
            self.led().into_iter().map(counted).collect()
        } else {
            // A broker's counter for a topic comes and goes with its leadership, so its rate is out by up to a
            // scrape's worth. The logs correct that much.
            let logged = if weights.measured { weights.values.iter().sum() } else { total_in };
            let scale = if total_in > 0.0 { (logged / total_in).clamp(0.8, 1.5) } else { 1.0 };
            let bytes_in = if total_in > 0.0 { total_in * scale } else { logged };
            vec![((0..shares.len()).collect(), bytes_in, total_out * scale)]
        };
        for (group, bytes_in, bytes_out) in portions {
            weights.divide(topic, bytes_in, &group).for_each(|(at, part)| shares[at].bytes_in = part);
            if !follower_reads {
                weights.divide(topic, bytes_out, &group).for_each(|(at, part)| shares[at].bytes_out = part);
            }
        }
        for (broker, group) in if follower_reads { self.hosted() } else { Groups::new() } {
            for (at, part) in weights.divide(topic, of(self.bytes_out, broker), &group) {
                let partition = &topic.partitions[at];
                if partition.leader() == Some(broker) || partition.log_on(broker).is_none() {
                    shares[at].bytes_out += part;
                } else {
                    shares[at].followers_out.push((broker, part));
                }
            }
        }
        shares
    }
}

#[cfg(test)]
mod tests;
