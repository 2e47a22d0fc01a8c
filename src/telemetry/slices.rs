//! Keeps each query, and each read, to a number of series that Prometheus goes through quickly.
//!
//! Prometheus reads a series anew for each selector of a query, so costs are counted in series times selectors.

use super::{
    promql::{LONGEST_NAMES, of_topics},
    source::{ByPartition, Growth, Source},
};
use crate::engine::ports::MetricsError;
use crate::model::{
    ids::TopicName,
    snapshot::{Partition, Snapshot, Topic},
};

const PER_QUERY: usize = 50_000;

/// What a topic's series cost to read.
#[derive(Clone, Debug)]
pub struct TopicSeries {
    pub name: TopicName,
    pub partitions: usize,
    pub replicas: usize,
    /// Each has a counter for each direction.
    pub leaders: usize,
    /// Whether its mean bytes for an offset say how large its records are.
    pub has_price: bool,
    /// Of the partitions whose offsets Kafka has told.
    pub logs: Vec<LogEnd>,
}

#[derive(Clone, Debug)]
pub struct LogEnd {
    pub partition: i32,
    pub offset: f64,
    pub bytes_per_offset: Option<f64>,
}

impl LogEnd {
    fn of(partition: &Partition) -> Option<Self> {
        let (start, end) = partition.estimated.as_ref()?.offsets?;
        let size = partition.size_bytes.filter(|_| end > start);
        let bytes_per_offset = size.map(|size| size.0 as f64 / (end - start) as f64);
        Some(Self { partition: partition.partition, offset: end as f64, bytes_per_offset })
    }
}

impl TopicSeries {
    pub fn all(snapshot: &Snapshot) -> Vec<Self> {
        snapshot.topics.iter().map(Self::of).collect()
    }

    fn of(topic: &Topic) -> Self {
        let mut leaders: Vec<_> = topic.partitions.iter().map(|partition| partition.leader()).collect();
        leaders.sort_unstable();
        leaders.dedup();
        Self {
            name: topic.name.clone(),
            partitions: topic.partitions.len(),
            replicas: topic.partitions.iter().map(|partition| partition.replicas.len()).sum(),
            leaders: leaders.len(),
            has_price: topic.has_plain_logs(),
            logs: topic.partitions.iter().filter_map(LogEnd::of).collect(),
        }
    }
}

/// Takes topics in their order while the budget lasts. The first may exceed it, so that none is too large to be read.
pub fn within<'a>(
    budget: usize,
    topics: impl IntoIterator<Item = &'a TopicSeries>,
    cost: impl Fn(&TopicSeries) -> usize,
) -> Vec<&'a TopicSeries> {
    let mut spent = 0;
    let fits = |topic: &&TopicSeries| {
        let is_first = spent == 0;
        spent += cost(topic);
        is_first || spent <= budget
    };
    topics.into_iter().take_while(fits).collect()
}

impl Source {
    /// The growth of a large cluster's logs, by offsets alone and out by up to a scrape's interval. Kafka has told how
    /// large their records are. Over a long range its ends serve too, which saves reading them.
    pub async fn rough_growth(
        &self,
        topics: &[&TopicSeries],
        all: usize,
        (seconds, at): (u64, i64),
        has_ends: bool,
    ) -> Result<Growth, MetricsError> {
        let mut growth = Growth::default();
        let (mut then, mut now) = (ByPartition::default(), ByPartition::default());
        for slice in self.slices(topics, all, |topic| topic.replicas) {
            then.extend(slice.log_ends(at.saturating_sub_unsigned(seconds)).await?);
            if !has_ends {
                now.extend(slice.log_ends(at).await?);
            }
        }
        for topic in topics {
            if has_ends {
                now.entry(&topic.name).extend(topic.logs.iter().map(|log| (log.partition, log.offset)));
            }
            let prices = topic.logs.iter().filter_map(|log| Some((log.partition, log.bytes_per_offset?)));
            growth.bytes_per_offset.entry(&topic.name).extend(prices);
            let Some((then, now)) = then.get(&topic.name).zip(now.get(&topic.name)) else { continue };
            let slopes = now.iter().filter_map(|(&at, end)| Some((at, (end - then.get(&at)?) / seconds as f64)));
            growth.offsets.entry(&topic.name).extend(slopes.filter(|(_, slope)| *slope >= 0.0));
        }
        Ok(growth)
    }

    /// Sources that together select these topics, each few enough for one query. `all` is how many the cluster has.
    pub fn slices(&self, topics: &[&TopicSeries], all: usize, cost: impl Fn(&TopicSeries) -> usize) -> Vec<Self> {
        if topics.len() == all && topics.iter().map(|topic| cost(topic)).sum::<usize>() <= PER_QUERY {
            return vec![self.clone()];
        }
        // A name that has a dot is spelled twice.
        let weight = |topic: &TopicSeries| cost(topic).max(2 * topic.name.len() * PER_QUERY / LONGEST_NAMES);
        let (mut slices, mut left) = (Vec::new(), topics);
        while !left.is_empty() {
            let taken = within(PER_QUERY, left.iter().copied(), weight);
            left = &left[taken.len()..];
            let mut slice = self.clone();
            slice.mapping.matchers.push(of_topics(self.names.topic_label, taken.iter().map(|topic| &*topic.name)));
            slices.push(slice);
        }
        slices
    }
}
