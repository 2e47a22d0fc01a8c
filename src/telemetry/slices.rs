//! Keeps each query, and each read, to a number of series that Prometheus goes through quickly.
//!
//! Prometheus reads a series anew for each selector of a query, so costs are counted in series times selectors.

use super::{
    promql::{LONGEST_NAMES, of_topics},
    source::Source,
};
use crate::model::{
    ids::TopicName,
    snapshot::{Snapshot, Topic},
};

const PER_QUERY: usize = 60_000;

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
