//! Lasting traffic and the peak, over as much of the history as Prometheus has.

use std::collections::HashSet;

use super::{
    answer::Labels,
    dialect::{Flow, InAndOut},
    promql::range,
    slices::{TopicSeries, within},
    source::{ByTopic, Growth, Source},
    targets::origin,
};
use crate::{
    engine::ports::MetricsError,
    model::{ids::TopicName, settings::MetricsSettings, snapshot::Traffic, units::Rate},
};

/// A range is read in about this many steps: quarters of an hour, for a day.
const STEPS: u64 = 96;
/// What a large cluster's history may cost, in series times selectors, and how much of that its counters always get.
const BUDGET: usize = 200_000;
const FOR_COUNTERS: usize = 50_000;
/// Over a long range, a series costs as much as this many selectors, and one more for this many samples.
const LONG_SERIES: u64 = 4;
const SAMPLES_PER_SELECTOR: u64 = 240;

#[derive(Debug, Default)]
pub struct History {
    /// The seconds that the figures cover. Zero while there is too little history to tell from the window.
    pub seconds: u64,
    pub bytes_in: ByTopic<f64>,
    pub bytes_out: ByTopic<f64>,
    /// The topics whose counters were too many to read.
    pub uncounted: HashSet<TopicName>,
    pub growth: Growth,
    /// Absent when former brokers cannot be told from another cluster's.
    pub peak: Option<Traffic>,
    /// In series times selectors.
    pub cost: usize,
}

/// What to read.
pub struct Question {
    pub source: Source,
    pub settings: MetricsSettings,
    /// The busiest first.
    pub topics: Vec<TopicSeries>,
    pub is_large: bool,
    /// The live targets that look like this cluster's, and are not.
    pub others: Vec<Labels>,
    pub scrape_seconds: u64,
    pub at: i64,
}

impl History {
    /// One query at a time, since these are the heavy ones.
    pub async fn read(
        Question { source, settings, topics, is_large, others, scrape_seconds, at }: Question,
    ) -> Result<Self, MetricsError> {
        let (window, wanted) = (settings.window.as_secs().max(1), settings.history.as_secs());
        let heartbeat = source.names.heartbeat.select(source.mapping.cluster_matchers());
        let seen = source.client.rows(&format!("count_over_time({heartbeat}[{}])", range(wanted)), at).await?;
        let seen: Vec<_> = seen.iter().map(|row| origin(&row.labels)).collect();
        let widened = source.mapping.with_former(&seen, &others);
        let mut history = Self { peak: widened.is_some().then(Traffic::default), ..Self::default() };
        let source = Source { mapping: widened.unwrap_or(source.mapping), ..source };
        let seconds = extent(&source, wanted, at).await?;
        if seconds < 2 * window {
            return Ok(history);
        }
        history.seconds = seconds;
        let steps = Steps::new(seconds, window);
        if let Some(flows) = &source.names.topics {
            let each = 2 * (LONG_SERIES + seconds / scrape_seconds.max(1) / SAMPLES_PER_SELECTOR) as usize;
            let each = if is_large && flows.bytes_in.can_select_topics() { each } else { 0 };
            history.read_means((&source, flows), &topics, |topic| each * topic.leaders, &steps, at).await?;
            history.growth = match is_large {
                true => history.rough_growth(&source, &topics, at).await?,
                false => source.growth(seconds, at).await?,
            };
        }
        if let Some((found, flows)) =
            history.peak.as_mut().zip(source.names.totals.as_ref().or(source.names.topics.as_ref()))
        {
            found.bytes_in_per_sec = peak(&source, &flows.bytes_in, &steps, at).await?;
            found.bytes_out_per_sec = peak(&source, &flows.bytes_out, &steps, at).await?;
        }
        Ok(history)
    }

    /// First those of the topics whose logs cannot stand in for their counters.
    async fn read_means(
        &mut self,
        (source, flows): (&Source, &InAndOut<Flow>),
        topics: &[TopicSeries],
        cost: impl Fn(&TopicSeries) -> usize,
        steps: &Steps,
        at: i64,
    ) -> Result<(), MetricsError> {
        let mut ranked: Vec<_> = topics.iter().collect();
        // Of the busier half, so that idle compacted topics do not take the whole budget.
        ranked[..topics.len() / 2].sort_by_key(|topic| topic.has_price);
        let budget = BUDGET.saturating_sub(topics.iter().map(|topic| topic.replicas).sum()).max(FOR_COUNTERS);
        let counted = within(budget, ranked.iter().copied(), &cost);
        self.uncounted = ranked[counted.len()..].iter().map(|topic| topic.name.clone()).collect();
        self.cost += counted.iter().map(|topic| cost(topic)).sum::<usize>();
        let scraped = scraped_steps(source, steps, at).await?;
        for slice in source.slices(&counted, topics.len(), cost) {
            self.bytes_in.extend(means(&slice, &flows.bytes_in, scraped, steps, at).await?);
            self.bytes_out.extend(means(&slice, &flows.bytes_out, scraped, steps, at).await?);
        }
        Ok(())
    }

    async fn rough_growth(&mut self, source: &Source, topics: &[TopicSeries], at: i64) -> Result<Growth, MetricsError> {
        let is_wanted = |topic: &&TopicSeries| topic.partitions > 1 || self.uncounted.contains(&topic.name);
        let wanted: Vec<_> = topics.iter().filter(is_wanted).collect();
        self.cost += wanted.iter().map(|topic| topic.replicas).sum::<usize>();
        source.rough_growth(&wanted, topics.len(), (self.seconds, at), true).await
    }
}

/// Rates over `width` seconds, which together tile a range without reaching before its start.
struct Steps {
    width: u64,
    /// As it follows an expression in a subquery.
    subquery: String,
}

impl Steps {
    fn new(seconds: u64, window: u64) -> Self {
        let step = (seconds / STEPS).max(window / 4).max(1);
        let width = step.max(window);
        Self { width, subquery: format!("[{}:{}]", range(seconds - width), range(step)) }
    }
}

/// How far back the brokers' series go, up to `wanted` seconds. The second pass finds the start of a short history.
async fn extent(source: &Source, wanted: u64, at: i64) -> Result<u64, MetricsError> {
    let heartbeat = source.select(&source.names.heartbeat);
    let (mut searched, mut found) = (wanted, 0);
    for _ in 0..2 {
        let step = (searched / STEPS).max(1);
        let query = format!("min_over_time(max(timestamp({heartbeat}))[{}:{}])", range(searched), range(step));
        let oldest = source.amounts(&query, at).await?.next().map_or(at as f64, |row| row.value);
        found = ((at as f64 - oldest) as u64).clamp(found, wanted);
        searched = found.saturating_add(step).min(wanted);
        if searched == wanted {
            break;
        }
    }
    Ok(found)
}

/// Steps in which nothing was scraped are left out of a mean; those in which only a topic was idle are not.
async fn scraped_steps(source: &Source, steps: &Steps, at: i64) -> Result<f64, MetricsError> {
    let heartbeat = source.select(&source.names.heartbeat);
    let scraped = format!("count(count_over_time({heartbeat}[{}]) > 1)", range(steps.width));
    let mut rows = source.amounts(&format!("count_over_time({scraped}{})", steps.subquery), at).await?;
    Ok(rows.next().map_or(1.0, |row| row.value.max(1.0)))
}

/// Rates are taken step by step, so that a restarted pod's series follow each other while an HA pair's count once.
async fn means(
    source: &Source,
    flow: &Flow,
    scraped: f64,
    steps: &Steps,
    at: i64,
) -> Result<ByTopic<f64>, MetricsError> {
    let label = source.names.topic_label;
    let query =
        format!("sum_over_time(sum by ({label}) ({}){})", source.rate_by(label, flow, steps.width), steps.subquery);
    let mut means = ByTopic::default();
    for row in source.amounts(&query, at).await? {
        *means.entry(row.labels.get(label).unwrap_or_default()) = row.value / scraped;
    }
    Ok(means)
}

async fn peak(source: &Source, flow: &Flow, steps: &Steps, at: i64) -> Result<Rate, MetricsError> {
    let rates = source.rate_by(source.names.topic_label, flow, steps.width);
    let mut rows = source.amounts(&format!("max_over_time(sum({rates}){})", steps.subquery), at).await?;
    Ok(Rate(rows.next().map_or(0.0, |row| row.value)))
}
