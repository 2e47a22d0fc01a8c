//! Lasting traffic and the peak, over as much of the history as Prometheus has.

use std::{sync::Arc, time::Duration};

use tokio::task::JoinHandle;

use super::{
    dialect::{Flow, InAndOut},
    promql::range,
    source::{ByTopic, Growth, Source},
};
use crate::{
    engine::ports::MetricsError,
    model::{settings::MetricsSettings, snapshot::Traffic, units::Rate},
};

/// A range is read in about this many steps: quarters of an hour, for a day.
const STEPS: u64 = 96;
/// Figures are kept for this fraction of the time that they cover.
const KEPT_FOR: u64 = 24;
const TIMEOUT: Duration = Duration::from_secs(120);
/// How long a caller waits for newer figures when it has older ones.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub struct History {
    /// The seconds that the figures cover. Zero while there is too little history to tell from the window.
    pub seconds: u64,
    pub bytes_in: ByTopic<f64>,
    pub bytes_out: ByTopic<f64>,
    pub growth: Growth,
    pub peak: Traffic,
}

impl History {
    async fn read(source: Source, settings: MetricsSettings, at: i64) -> Result<Self, MetricsError> {
        let source = Source { client: source.client.with_timeout(TIMEOUT), ..source };
        let window = settings.window.as_secs().max(1);
        let seconds = extent(&source, settings.history.as_secs(), at).await?;
        if seconds < 2 * window {
            return Ok(Self::default());
        }
        let steps = Steps::new(seconds, window);
        let mut history = Self { seconds, ..Self::default() };
        // One at a time, since these are the heavy queries.
        if let Some(InAndOut { bytes_in, bytes_out }) = &source.names.topics {
            history.bytes_in = means(&source, bytes_in, &steps, at).await?;
            history.bytes_out = means(&source, bytes_out, &steps, at).await?;
            history.growth = source.growth(seconds, at).await?;
        }
        if let Some(InAndOut { bytes_in, bytes_out }) = source.names.totals.as_ref().or(source.names.topics.as_ref()) {
            history.peak.bytes_in_per_sec = peak(&source, bytes_in, &steps, at).await?;
            history.peak.bytes_out_per_sec = peak(&source, bytes_out, &steps, at).await?;
        }
        Ok(history)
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
    }
    Ok(found)
}

/// Rates are taken step by step, so that a restarted pod's series follow each other while an HA pair's count once.
/// Steps in which nothing was scraped are left out of the mean; those in which only a topic was idle are not.
async fn means(source: &Source, flow: &Flow, steps: &Steps, at: i64) -> Result<ByTopic<f64>, MetricsError> {
    let (label, subquery) = (source.names.topic_label, &steps.subquery);
    let rates = format!("sum by ({label}) ({})", source.rate_by(label, flow, steps.width));
    let heartbeat = source.select(&source.names.heartbeat);
    let scraped = format!("count(count_over_time({heartbeat}[{}]) > 1)", range(steps.width));
    let query = format!("sum_over_time({rates}{subquery}) / scalar(count_over_time({scraped}{subquery}))");
    let mut means = ByTopic::default();
    for row in source.amounts(&query, at).await? {
        *means.entry(row.labels.get(label).unwrap_or_default()) = row.value;
    }
    Ok(means)
}

async fn peak(source: &Source, flow: &Flow, steps: &Steps, at: i64) -> Result<Rate, MetricsError> {
    let rates = source.rate_by(source.names.topic_label, flow, steps.width);
    let mut rows = source.amounts(&format!("max_over_time(sum({rates}){})", steps.subquery), at).await?;
    Ok(Rate(rows.next().map_or(0.0, |row| row.value)))
}

/// What was asked, and when.
#[derive(Clone, PartialEq)]
struct Request {
    matchers: Vec<String>,
    dialect: String,
    settings: MetricsSettings,
    at: i64,
}

/// Reads the history in a task of its own, so that a caller which gives up waiting leaves the work for the next one.
#[derive(Default)]
pub struct HistoryCache {
    kept: Option<(Request, Arc<History>)>,
    reading: Option<(Request, JoinHandle<Result<History, MetricsError>>)>,
}

impl HistoryCache {
    pub async fn get(
        &mut self,
        source: &Source,
        settings: &MetricsSettings,
        at: i64,
    ) -> Result<Arc<History>, MetricsError> {
        let matchers = source.mapping.matchers.clone();
        let request = Request { matchers, dialect: source.names.title.clone(), settings: *settings, at };
        let serves = |earlier: &Request, seconds: u64| {
            Request { at, ..earlier.clone() } == request && at.abs_diff(earlier.at) <= seconds
        };
        let window = settings.window.as_secs();
        let kept_within = |times: u64| {
            let (earlier, history) = self.kept.as_ref()?;
            serves(earlier, times * (history.seconds / KEPT_FOR).max(window / 4)).then(|| history.clone())
        };
        if let Some(history) = kept_within(1) {
            return Ok(history);
        }
        let older = kept_within(3);
        let lasts = (settings.history.as_secs() / KEPT_FOR).max(window);
        if let Some((_, outdated)) = self.reading.take_if(|(earlier, _)| !serves(earlier, lasts)) {
            outdated.abort();
        }
        let start = || (request.clone(), tokio::spawn(History::read(source.clone(), *settings, at)));
        let (asked, task) = self.reading.get_or_insert_with(start);
        let read = match &older {
            None => task.await,
            Some(older) => match tokio::time::timeout(PATIENCE, task).await {
                Ok(read) => read,
                Err(_) => return Ok(older.clone()),
            },
        };
        let asked = asked.clone();
        self.reading = None;
        match read.unwrap_or_else(|error| Err(MetricsError::Unusable(format!("reading the history failed: {error}")))) {
            Ok(history) => Ok(self.kept.insert((asked, Arc::new(history))).1.clone()),
            Err(error) => older.ok_or(error),
        }
    }
}

impl Drop for HistoryCache {
    fn drop(&mut self) {
        if let Some((_, task)) = &self.reading {
            task.abort();
        }
    }
}
