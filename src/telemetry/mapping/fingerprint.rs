//! Tells brokers apart by the replicas that they hold, on a small sample of partitions.

use std::collections::{BTreeMap, BTreeSet};

use super::super::{
    answer::Row,
    promql::{one_of, undotted},
    targets::{Target, origin},
};
use crate::model::{
    ids::BrokerId,
    snapshot::{Partition, Snapshot},
};

const REPLICAS_PER_BROKER: usize = 24;
/// Keeps the query under every backend's limit on its length.
const LONGEST_NAMES: usize = 6000;

/// Every listed partition number of every listed topic.
pub struct Sample<'a> {
    snapshot: &'a Snapshot,
    topics: BTreeSet<&'a str>,
    numbers: BTreeSet<i32>,
}

impl<'a> Sample<'a> {
    pub fn of(snapshot: &'a Snapshot) -> Self {
        let mut sample = Self { snapshot, topics: BTreeSet::new(), numbers: BTreeSet::new() };
        let mut counts = BTreeMap::<BrokerId, usize>::new();
        let mut length = 0;
        // Every cluster has the internal topics, so they say least about which cluster this is.
        let of_users = snapshot.partitions().filter(|(topic, _)| !topic.name.starts_with('_'));
        let internal = snapshot.partitions().filter(|(topic, _)| topic.name.starts_with('_'));
        for (topic, partition) in of_users.chain(internal).filter(|(_, partition)| is_at_rest(partition)) {
            let wanted = if length < LONGEST_NAMES { REPLICAS_PER_BROKER } else { 1 };
            if partition.replicas.iter().all(|broker| counts.get(broker).is_some_and(|count| *count >= wanted)) {
                continue;
            }
            partition.replicas.iter().for_each(|broker| *counts.entry(*broker).or_default() += 1);
            sample.numbers.insert(partition.partition);
            if sample.topics.insert(&topic.name) {
                length += 2 * topic.name.len();
            }
        }
        sample
    }

    pub fn is_empty(&self) -> bool {
        self.topics.is_empty()
    }

    pub fn matchers(&self) -> [String; 2] {
        let spellings: BTreeSet<_> = self.topics.iter().flat_map(|name| [name.to_string(), undotted(name)]).collect();
        [one_of("topic", spellings), one_of("partition", self.numbers.iter().map(i32::to_string))]
    }

    /// `logs` are the log size series that [`Sample::matchers`] select.
    pub fn compare(&self, targets: &[Target], logs: &[Row]) -> Fingerprints {
        let mut prints = Fingerprints { expected: BTreeMap::new(), held: vec![BTreeSet::new(); targets.len()] };
        let mut sampled = BTreeMap::new();
        for topic in self.topics.iter().filter_map(|name| self.snapshot.topic(name)) {
            for partition in self.numbers.iter().filter_map(|n| topic.partition(*n)).filter(|p| is_at_rest(p)) {
                let index = sampled.len();
                sampled.insert((undotted(&topic.name), partition.partition.to_string()), index);
                for broker in &partition.replicas {
                    prints.expected.entry(*broker).or_default().insert(index);
                }
            }
        }
        for log in logs {
            let label = |name| log.labels.get(name).unwrap_or_default();
            let origin = origin(&log.labels);
            let index = sampled.get(&(undotted(label("topic")), label("partition").to_owned()));
            if let Some((index, target)) = index.zip(targets.iter().position(|target| target.sent(&origin))) {
                prints.held[target].insert(*index);
            }
        }
        prints
    }
}

fn is_at_rest(partition: &Partition) -> bool {
    partition.moving.is_none()
}

pub struct Fingerprints {
    expected: BTreeMap<BrokerId, BTreeSet<usize>>,
    /// By target.
    held: Vec<BTreeSet<usize>>,
}

impl Fingerprints {
    /// From 0, when a target holds none of a broker's replicas, to 1, when it holds exactly those. Absent when
    /// neither has any.
    pub fn fit(&self, target: usize, broker: BrokerId) -> Option<f64> {
        let none = BTreeSet::new();
        let (held, expected) = (&self.held[target], self.expected.get(&broker).unwrap_or(&none));
        let both = held.intersection(expected).count();
        let either = held.len() + expected.len() - both;
        (either > 0).then(|| both as f64 / either as f64)
    }

    pub fn holds_any(&self, target: usize) -> bool {
        !self.held[target].is_empty()
    }
}
