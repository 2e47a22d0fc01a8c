//! Reads the window's figures: of every topic on a small cluster, and of topics in turn on a large one.

use std::collections::HashSet;

use super::{
    dialect::{Flow, InAndOut},
    slices::{TopicSeries, within},
    source::{ByBroker, ByTopic, Growth, Source},
    weights::Weights,
};
use crate::{
    engine::ports::MetricsError,
    model::{ids::TopicName, snapshot::Snapshot},
};

/// The counters for each read. Topics that have never been read, or not for long, are not held to it.
const COUNTERS: usize = 25_000;
/// The replicas whose logs' ends are read each time, and the first time, which for a command is the only one.
const LOGS: usize = 8000;
const LOGS_AT_FIRST: usize = 60_000;

/// How badly a topic's counters need to be read again. Absent when it cannot wait.
pub type Need = Option<f64>;

/// The figures of one window.
#[derive(Default)]
pub struct Recent {
    pub seconds: u64,
    pub at: i64,
    /// The topics that were read. One that has no series is idle.
    pub topics: HashSet<TopicName>,
    pub bytes_in: ByTopic<ByBroker>,
    pub bytes_out: ByTopic<ByBroker>,
    pub growth: Growth,
    /// The logs are too many to read, so Kafka's offsets should divide each topic.
    pub is_large: bool,
}

impl Recent {
    pub async fn read(
        (source, flows): (&Source, &InAndOut<Flow>),
        snapshot: &Snapshot,
        need: impl Fn(&TopicName) -> Need,
        seconds: u64,
        at: i64,
    ) -> Result<Self, MetricsError> {
        let all = TopicSeries::all(snapshot);
        let mut recent = Self { seconds, at, is_large: snapshot.is_large(), ..Self::default() };
        let counters = |topic: &TopicSeries| if flows.bytes_in.can_select_topics() { 2 * topic.leaders } else { 0 };
        let mut by_need: Vec<_> = all.iter().map(|topic| (need(&topic.name).unwrap_or(f64::MAX), topic)).collect();
        by_need.sort_by(|a, b| b.0.total_cmp(&a.0));
        let urgent = by_need.iter().filter(|(need, _)| *need == f64::MAX).map(|(_, topic)| counters(topic)).sum();
        let due = within(COUNTERS.max(urgent), by_need.iter().map(|(_, topic)| *topic), counters);
        for slice in source.slices(&due, all.len(), counters) {
            recent.bytes_in.extend(slice.topic_rates(&flows.bytes_in, seconds, at).await?);
            recent.bytes_out.extend(slice.topic_rates(&flows.bytes_out, seconds, at).await?);
        }
        recent.topics = due.iter().map(|topic| topic.name.clone()).collect();

        if !recent.is_large {
            return Ok(Self { growth: source.growth(seconds, at).await?, ..recent });
        }
        let budget = if by_need.iter().all(|(need, _)| *need == f64::MAX) { LOGS_AT_FIRST } else { LOGS };
        let logged = within(budget, recent.undivided(due, snapshot), |topic| topic.replicas);
        recent.growth = source.rough_growth(&logged, all.len(), (seconds, at), false).await?;
        Ok(recent)
    }

    /// The topics with writes whose brokers' counts leave open which partition took them, the busiest first.
    fn undivided<'a>(&self, mut topics: Vec<&'a TopicSeries>, snapshot: &Snapshot) -> Vec<&'a TopicSeries> {
        let writes = |topic: &TopicSeries| self.bytes_in.get(&topic.name).map_or(0.0, |it| it.values().sum::<f64>());
        topics.retain(|topic| {
            let is_known = snapshot.topic(&topic.name).and_then(Weights::from_kafka).is_some();
            topic.partitions > topic.leaders && writes(topic) > 0.0 && !is_known
        });
        topics.sort_by(|a, b| writes(b).total_cmp(&writes(a)));
        topics
    }
}
