//! Tells brokers apart by the replicas that they hold, and clusters by their sizes, on a small sample of partitions.

use std::collections::{BTreeMap, BTreeSet};

use super::super::{
    answer::Row,
    promql::{LONGEST_NAMES, of_topics, one_of, undotted},
    targets::{Target, origin},
};
use crate::model::{
    ids::BrokerId,
    snapshot::{Partition, Snapshot},
};

const REPLICAS_PER_BROKER: usize = 24;
/// The part by which a log that Prometheus shows idle may have grown since.
const SIZE_SLACK: f64 = 0.005;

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
        // Every cluster has the internal topics and empty logs, so they say least about which cluster this is.
        let mut telling: Vec<_> = snapshot.partitions().filter(|(_, partition)| is_at_rest(partition)).collect();
        telling.sort_by_key(|(topic, partition)| (!has_data(partition), topic.name.starts_with('_')));
        for (topic, partition) in telling {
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
        [of_topics("topic", self.topics.iter().copied()), one_of("partition", self.numbers.iter().map(i32::to_string))]
    }

    /// By the labels `topic`, with no dots, and `partition`.
    fn partitions(&self) -> BTreeMap<(String, String), &'a Partition> {
        let topics = self.topics.iter().filter_map(|name| self.snapshot.topic(name));
        let all = topics.flat_map(|topic| self.numbers.iter().filter_map(move |n| Some((topic, topic.partition(*n)?))));
        let at_rest = all.filter(|(_, partition)| is_at_rest(partition));
        at_rest.map(|(topic, it)| ((undotted(&topic.name), it.partition.to_string()), it)).collect()
    }

    /// For each target: whether most of its logs have the sizes that Kafka reports. Absent where all are empty.
    /// `lows` and `highs` are each series' least and greatest value over some minutes.
    pub fn sizes_agree(&self, targets: &[Target], lows: &[Row], highs: &[Row]) -> Vec<Option<bool>> {
        let (sampled, mut votes) = (self.partitions(), vec![None; targets.len()]);
        let lows: BTreeMap<_, _> = lows.iter().map(|row| (&row.labels, row.value)).collect();
        for high in highs {
            let (key, target) = place(high, targets);
            let Some(((partition, target), low)) = sampled.get(&key).zip(target).zip(lows.get(&high.labels)) else {
                continue;
            };
            let slack = (high.value - low) / 2.0 + high.value * SIZE_SLACK;
            let mut sizes = partition.logs.iter().map(|log| log.size_bytes).chain(partition.size_bytes).peekable();
            if sizes.peek().is_some() && (high.value > 0.0 || has_data(partition)) {
                let agrees = sizes.any(|size| (low - slack..=high.value + slack).contains(&(size.0 as f64)));
                *votes[target].get_or_insert(0) += if agrees { 1 } else { -1 };
            }
        }
        votes.into_iter().map(|votes| votes.map(|votes| votes >= 0)).collect()
    }

    /// `logs` are the log size series that [`Sample::matchers`] select.
    pub fn compare(&self, targets: &[Target], logs: &[Row]) -> Fingerprints {
        let mut prints = Fingerprints { expected: BTreeMap::new(), held: vec![BTreeSet::new(); targets.len()] };
        let mut sampled = BTreeMap::new();
        for (index, (key, partition)) in self.partitions().into_iter().enumerate() {
            sampled.insert(key, index);
            for broker in &partition.replicas {
                prints.expected.entry(*broker).or_default().insert(index);
            }
        }
        for (key, target) in logs.iter().map(|log| place(log, targets)) {
            if let Some((index, target)) = sampled.get(&key).zip(target) {
                prints.held[target].insert(*index);
            }
        }
        prints
    }
}

/// A log's key in [`Sample::partitions`], and the index of its target.
fn place(log: &Row, targets: &[Target]) -> ((String, String), Option<usize>) {
    let (label, origin) = (|name| log.labels.get(name).unwrap_or_default(), origin(&log.labels));
    ((undotted(label("topic")), label("partition").to_owned()), targets.iter().position(|target| target.sent(&origin)))
}

pub fn has_data(partition: &Partition) -> bool {
    partition.size_bytes.is_some_and(|size| size.0 > 0)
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
