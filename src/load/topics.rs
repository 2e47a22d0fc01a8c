//! What the rules ask of each topic, and how evenly a topic is spread.

use std::collections::BTreeMap;

use super::{
    brokers::{BrokerLoads, band},
    demand::{LEADERS, REPLICAS},
};
use crate::model::{
    plan::Move,
    rules::{Rules, first_match},
    snapshot::{Snapshot, Storage, Topic},
};

/// The rules' patterns, matched once for a topic.
#[derive(Clone, Debug)]
pub struct TopicRules {
    pub pinned: bool,
    /// Whether it may be moved for balance.
    pub balanced: bool,
    /// For each member, whether placement rules keep the topic off it. Empty when none applies.
    barred: Vec<bool>,
    replication_factor: Option<usize>,
    min_isr: usize,
}

impl TopicRules {
    pub fn new(topic: &Topic, snapshot: &Snapshot, rules: &Rules, ledger: &BrokerLoads) -> Self {
        let pinned = rules.pinned_topics.matches(&topic.name);
        let left_alone = rules.excluded_topics.matches(&topic.name) || rules.ignored_topics.matches(&topic.name);
        let mut barred = Vec::new();
        for rule in rules.placement.iter().filter(|rule| rule.topics.matches(&topic.name)) {
            barred.resize(ledger.members.len(), false);
            for broker in &snapshot.brokers {
                let outside = rule.only.as_ref().is_some_and(|only| !only.contains(broker));
                barred[ledger.index(broker.id)] |= outside || rule.avoid.contains(broker);
            }
        }
        let factor = first_match(&rules.replication_factor, &topic.name).filter(|_| topic.storage != Storage::Shared);
        Self {
            pinned,
            balanced: !pinned && !left_alone,
            barred,
            replication_factor: factor.map(|&factor| factor as usize),
            min_isr: topic.min_isr.unwrap_or(1).max(1) as usize,
        }
    }

    #[inline]
    pub fn allows(&self, member: usize) -> bool {
        self.barred.is_empty() || !self.barred[member]
    }

    pub fn is_placed(&self) -> bool {
        !self.barred.is_empty()
    }

    /// The replicas that a partition with `now` should have. It is never lowered under min ISR.
    pub fn wanted_replicas(&self, now: usize) -> usize {
        self.replication_factor.map_or(now, |factor| factor.max(self.min_isr.min(now)))
    }

    /// Whether min ISR keeps a partition with `now` replicas above the factor that the rules ask for.
    pub fn is_held_by_min_isr(&self, now: usize) -> bool {
        self.replication_factor.is_some_and(|factor| factor < self.wanted_replicas(now))
    }

    /// Each member's band for this topic's replicas or leaders, given how many of them each has.
    pub fn spread_bands(&self, ledger: &BrokerLoads, measure: usize, counts: &[u32], percent: u32) -> Vec<(f64, f64)> {
        let weight = |at: usize| if self.allows(at) { ledger.members[at].weight[measure] } else { 0.0 };
        let (mut total, mut weights) = (0.0, 0.0);
        for (at, member) in ledger.members.iter().enumerate() {
            if member.weight[measure] > 0.0 || member.hands_over(measure) {
                total += f64::from(counts[at]);
                weights += weight(at);
            }
        }
        let band_of = |at| match weight(at) {
            0.0 => (0.0, f64::INFINITY),
            weight => band(measure, total * weight / weights, percent),
        };
        (0..counts.len()).map(band_of).collect()
    }
}

/// For each member, by how many replicas and leaders it is outside the bands of single topics, once `moves` have ended.
pub(super) fn strays(
    snapshot: &Snapshot,
    rules: &Rules,
    ledger: &BrokerLoads,
    moves: &[Move],
    percent: u32,
) -> Vec<f64> {
    let moved: BTreeMap<_, _> = moves.iter().map(|step| ((&*step.topic, step.partition), &step.to)).collect();
    let mut strays = vec![0.0; ledger.members.len()];
    for topic in &snapshot.topics {
        let topic_rules = TopicRules::new(topic, snapshot, rules, ledger);
        if !topic_rules.balanced {
            continue;
        }
        let (mut replicas, mut leaders) = (vec![0; strays.len()], vec![0; strays.len()]);
        for partition in &topic.partitions {
            let mut count = |(position, broker)| {
                replicas[ledger.index(broker)] += 1;
                leaders[ledger.index(broker)] += u32::from(position == 0);
            };
            match moved.get(&(&*topic.name, partition.partition)) {
                Some(to) => to.iter().copied().enumerate().for_each(&mut count),
                None => partition.target().enumerate().for_each(&mut count),
            }
        }
        for (measure, counts) in [(REPLICAS, replicas), (LEADERS, leaders)] {
            for (at, (low, high)) in topic_rules.spread_bands(ledger, measure, &counts, percent).into_iter().enumerate()
            {
                let count = f64::from(counts[at]);
                strays[at] += (count - high).max(low - count).max(0.0);
            }
        }
    }
    strays
}
