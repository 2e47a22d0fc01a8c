//! How a topic's writes are shared among its partitions, as far as their logs show it.

use super::source::{ByPartition, Growth};
use crate::model::snapshot::Topic;

#[derive(Debug)]
pub struct Weights {
    /// For each partition, in the topic's order.
    pub values: Vec<f64>,
    /// They are bytes a second, seen in each log. Otherwise they are only a guess at proportions.
    pub measured: bool,
}

impl Weights {
    /// A log's own growth is exact. Where it was trimmed, its growth in offsets is priced at its mean bytes for an
    /// offset, since record sizes and compression differ between partitions. The logs that allow neither share what
    /// is left of `total`.
    pub fn of(topic: &Topic, total: f64, growth: &Growth) -> Self {
        let column = |values: &ByPartition| -> Vec<_> {
            let values = values.get(&topic.name);
            topic.partitions.iter().map(|partition| values?.get(&partition.partition).copied()).collect()
        };
        let (bytes, offsets, prices) =
            (column(&growth.bytes), column(&growth.offsets), column(&growth.bytes_per_offset));
        let priced = |at: usize| match offsets[at]? {
            0.0 => Some(0.0),
            offsets => prices[at].filter(|price| topic.has_plain_logs() && *price > 0.0).map(|price| offsets * price),
        };
        let seen: Vec<_> = (0..bytes.len()).map(|at| bytes[at].or_else(|| priced(at))).collect();
        let unseen: Vec<_> = (0..seen.len()).filter(|at| seen[*at].is_none()).collect();
        let mut values: Vec<_> = seen.iter().map(|value| value.unwrap_or_default()).collect();

        let left = (total - values.iter().sum::<f64>()).max(0.0);
        let by_offsets = unseen.iter().map(|at| offsets[*at]).collect::<Option<Vec<_>>>();
        let guide = by_offsets.unwrap_or_else(|| unseen.iter().map(|at| size(topic, *at)).collect());
        for (at, share) in unseen.iter().zip(proportions(guide)) {
            values[*at] = left * share;
        }
        let measured = unseen.is_empty() && values.iter().any(|value| *value > 0.0);
        Self { values, measured }
    }

    /// From the write rates that Kafka's offsets show, if it has one for each partition. They are over another range
    /// than the counters, so they give only proportions.
    pub fn from_kafka(topic: &Topic) -> Option<Self> {
        let rates = topic.partitions.iter().map(|partition| Some(partition.estimated.as_ref()?.writes?.0));
        Some(Self { values: rates.collect::<Option<_>>()?, measured: false })
    }

    /// Divides an amount among some of the topic's partitions: by size where none of them takes writes.
    pub fn divide(&self, topic: &Topic, amount: f64, among: &[usize]) -> impl Iterator<Item = (usize, f64)> {
        let written = among.iter().any(|at| self.values[*at] > 0.0);
        let guide = among.iter().map(|at| if written { self.values[*at] } else { size(topic, *at) }).collect();
        among.iter().copied().zip(proportions(guide).map(move |share| amount * share))
    }
}

fn size(topic: &Topic, at: usize) -> f64 {
    topic.partitions[at].size_bytes.unwrap_or_default().0 as f64
}

/// Equal, where the guide is all zeros.
fn proportions(guide: Vec<f64>) -> impl Iterator<Item = f64> {
    let (sum, count) = (guide.iter().sum::<f64>(), guide.len() as f64);
    guide.into_iter().map(move |value| if sum > 0.0 { value / sum } else { 1.0 / count })
}
