//! Reads what clients feel: latency, queue time, errors and the user's own queries.

use super::{
    answer::{Labels, Row},
    client::Client,
    dialect::{Flow, Requests, Time},
    freshness::Freshness,
    promql::{one_of, range},
    source::{ByBroker, Source},
};
use crate::{
    engine::ports::MetricsError,
    model::{prometheus::Series, settings::GateSource, signals::Reading},
};

/// In seconds. A sample's weight in a broker's percentiles halves every 46 s, so a stall of 2 s stays in the 99th for
/// over a minute, and never reaches the 95th. So the 99th counts once it has lasted this long, and the 95th at once.
const SHORT_STALL_SHOWS_FOR: u64 = 90;

/// Success, and what clients get and retry whenever a leader changes.
const HARMLESS: [&str; 10] = [
    "NONE",
    "NOT_LEADER_OR_FOLLOWER",
    "NOT_LEADER_FOR_PARTITION",
    "LEADER_NOT_AVAILABLE",
    "REPLICA_NOT_AVAILABLE",
    "FENCED_LEADER_EPOCH",
    "UNKNOWN_LEADER_EPOCH",
    "UNKNOWN_TOPIC_OR_PARTITION",
    "UNKNOWN_TOPIC_ID",
    "DUPLICATE_SEQUENCE_NUMBER",
];

/// The largest value of the user's query. NaN, as from an idle histogram, is no value.
pub async fn read_query(client: &Client, query: &str, at: i64) -> Result<Reading, MetricsError> {
    let mut largest = None::<Row>;
    let take = |row: Row| {
        if !row.value.is_nan() && largest.as_ref().is_none_or(|largest| row.value >= largest.value) {
            largest = Some(row);
        }
    };
    client.each_gate_row(query, at, take).await?;
    Ok(match largest {
        Some(Row { labels, value }) if value.is_finite() => Reading::Value { value, source: series_name(&labels) },
        Some(Row { labels, value }) => Reading::Missing(format!("{} is {value}", series_name(&labels))),
        None => Reading::Missing("the query returns no value".into()),
    })
}

fn series_name(labels: &Labels) -> String {
    if labels.iter().next().is_some() { labels.to_string() } else { "the query".into() }
}

/// Reads a gate on the brokers' own series.
pub async fn read_brokers(
    source: &Source,
    gate: &GateSource,
    freshness: &Freshness<'_>,
) -> Result<Reading, MetricsError> {
    let (window, max_age, at) =
        (freshness.settings.window.as_secs(), freshness.settings.max_age.as_secs(), freshness.now);
    let (key, matchers) = (&source.mapping.key, &source.mapping.matchers);
    let narrowed = |series: &Series, label, requests: &[&str]| {
        series.select(&[&matchers[..], &[one_of(label, requests)]].concat())
    };
    let percentile = |time: &Time, label, requests: &[&str]| {
        let over_time = |function, series, seconds| {
            format!("max by ({key}) ({function}_over_time({}[{}]))", narrowed(series, label, requests), range(seconds))
        };
        let p99 = over_time("last", &time.p99, max_age);
        let Some(p95) = time.p95.as_ref().map(|p95| over_time("last", p95, max_age)) else { return p99 };
        format!("({} > {p95}) or {p95} or {p99}", over_time("min", &time.p99, SHORT_STALL_SHOWS_FOR))
    };
    let histogram = |buckets: &Series, label, request| {
        let rates = format!("rate({}[{}])", narrowed(buckets, label, &[request]), range(window));
        format!("1000 * histogram_quantile(0.99, max by ({key},le) ({rates}))")
    };
    use {GateSource::*, Requests::*};
    let (series, query) = match (gate, &source.names.requests) {
        (ProduceLatency, Percentiles { label, total_time: Some(time), .. }) => {
            (&time.p99, percentile(time, label, &["Produce"]))
        }
        (FetchLatency, Percentiles { label, total_time: Some(time), .. }) => {
            (&time.p99, percentile(time, label, &["FetchConsumer"]))
        }
        (RequestQueueTime, Percentiles { label, queue_time: Some(time), .. }) => {
            (&time.p99, percentile(time, label, &["Produce", "FetchConsumer"]))
        }
        (Errors, Percentiles { label, errors: Some(errors), .. }) => {
            let failures = read_failures(source, errors, label, window, at).await?;
            return Ok(of_fresh_brokers(failures, freshness, errors, |a, b| a + b));
        }
        (ProduceLatency, Histogram { label, buckets }) => (buckets, histogram(buckets, label, "produce")),
        (FetchLatency, Histogram { label, buckets }) => (buckets, histogram(buckets, label, "consume")),
        _ => return Ok(Reading::Missing(format!("the {} dialect has no series for it", source.names.title))),
    };
    let rows = source.amounts(&query, at).await?;
    let values: ByBroker = rows.filter_map(|row| Some((source.mapping.broker_of(&row.labels)?, row.value))).collect();
    Ok(of_fresh_brokers(values, freshness, series, f64::max))
}

async fn read_failures(
    source: &Source,
    errors: &Series,
    label: &str,
    window: u64,
    at: i64,
) -> Result<ByBroker, MetricsError> {
    let query = source.rate_by(&format!("{label},error"), &Flow::Counter(errors.clone()), window);
    let mut failures = ByBroker::new();
    for row in source.amounts(&query, at).await? {
        if let Some(broker) = source.mapping.broker_of(&row.labels) {
            *failures.entry(broker).or_default() += if is_failure(&row.labels, label) { row.value } else { 0.0 };
        }
    }
    Ok(failures)
}

fn is_failure(labels: &Labels, request_label: &str) -> bool {
    let request = labels.get(request_label).unwrap_or_default();
    // Bitnami's rules leave the error inside the request's label.
    let (request, error) = request.split_once(", error=").unwrap_or((request, labels.get("error").unwrap_or_default()));
    ["Produce", "Fetch"].iter().any(|kind| kind.eq_ignore_ascii_case(request)) && !HARMLESS.contains(&error)
}

/// A broker may be too loaded to answer a scrape, so the others still count, but cannot show that all is well.
fn of_fresh_brokers(
    mut values: ByBroker,
    freshness: &Freshness,
    series: &Series,
    combine: fn(f64, f64) -> f64,
) -> Reading {
    let fresh = freshness.fresh_brokers();
    values.retain(|broker, _| fresh.contains(broker));
    let worst = values.iter().max_by(|a, b| a.1.total_cmp(b.1)).map(|(broker, _)| format!("broker {broker}"));
    match (values.into_values().reduce(combine).zip(worst), freshness.check_ages()) {
        (Some((value, source)), Ok(())) => Reading::Value { value, source },
        (Some((value, source)), Err(unfit)) => Reading::Partial { value, source, why: unfit.to_string() },
        (None, Ok(())) => Reading::Missing(format!("the brokers have no series {}", series.name())),
        (None, Err(unfit)) => Reading::Missing(unfit.to_string()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        model::{ids::BrokerId, settings::MetricsSettings},
        telemetry::targets::{group, tests::feed},
    };

    /// At second 1000, with brokers 0, 1 and 2 showing 10, 700 and 900, and scraped until these times.
    fn latency(last_scrapes: &[i64]) -> Reading {
        let scraped = |&last: &i64| group(vec![feed("", 0.0, (0..=last).step_by(10))]);
        let targets: Vec<_> = last_scrapes.iter().flat_map(scraped).collect();
        let (needed, targets) = ([0, 1, 2].map(BrokerId), (0..).map(BrokerId).zip(&targets).collect());
        let freshness = Freshness { targets, needed: needed.into(), settings: &MetricsSettings::default(), now: 1000 };
        let values = needed.into_iter().zip([10.0, 700.0, 900.0]).collect();
        of_fresh_brokers(values, &freshness, &"latency".parse().unwrap(), f64::max)
    }

    #[test]
    fn a_stale_or_absent_broker_leaves_the_others_readings() {
        let partial = |why: &str| Reading::Partial { value: 700.0, source: "broker 1".into(), why: why.into() };
        assert_eq!(latency(&[1000, 1000, 1000]), Reading::Value { value: 900.0, source: "broker 2".into() });
        assert_eq!(latency(&[1000, 1000, 820]), partial("the newest sample of broker 2 is 3m old"));
        assert_eq!(latency(&[1000, 1000]), partial("Prometheus has no recent series of broker 2"));
        assert!(matches!(latency(&[820, 820, 820]), Reading::Missing(why) if why.contains("brokers 0, 1, 2")));
    }

    #[test]
    fn only_failures_that_clients_feel_are_errors() {
        let fails = |pairs: &[(&str, &str)]| is_failure(&pairs.iter().copied().collect(), "request");
        assert!(fails(&[("request", "Produce"), ("error", "NOT_ENOUGH_REPLICAS")]));
        assert!(fails(&[("request", "Produce, error=REQUEST_TIMED_OUT")]));
        assert!(!fails(&[("request", "Produce, error=NONE")]));
        assert!(!fails(&[("request", "Fetch"), ("error", "NOT_LEADER_OR_FOLLOWER")]));
        assert!(!fails(&[("request", "JoinGroup"), ("error", "MEMBER_ID_REQUIRED")]));
    }
}
