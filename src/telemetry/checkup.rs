//! The Prometheus lines of `evenkeel doctor`.

use jiff::Timestamp;

use super::{
    Prometheus,
    freshness::{Freshness, STEADY_SCRAPES, longer_window},
    locator::Located,
    source::Source,
};
use crate::{
    engine::ports::{Metrics, MetricsError},
    model::{
        checkup::Finding,
        ids::named,
        prometheus::Series,
        settings::{Gate, MetricsSettings},
        signals::Reading,
        snapshot::Snapshot,
        units::span,
    },
};

impl Prometheus {
    pub async fn checkup(&self, snapshot: &Snapshot, settings: &MetricsSettings, now: Timestamp) -> Vec<Finding> {
        let answers = Finding::pass("Prometheus", format!("{} answers", self.client.address()));
        let located = match self.locate(snapshot, settings, now).await {
            Ok(located) => located,
            Err(MetricsError::Unreachable(why)) => {
                let cure = "Check prometheus.url, its login and its TLS settings, and that it can be reached from here";
                return vec![Finding::fail("Prometheus", why, cure)];
            }
            Err(MetricsError::Unusable(why)) => return vec![answers, with_own_cure("Broker series", &why)],
        };
        let (source, freshness) = (&located.source, located.freshness(settings));
        let mut findings = vec![answers, Finding::pass("Dialect", &source.names.title), mapping(&located, &freshness)];
        findings.extend(interval(&freshness));
        findings.push(self.traffic(snapshot, settings, now).await);
        findings.extend(partition_split(source, located.now).await);
        findings.push(cpu(source, settings, located.now).await);
        for gate in Gate::defaults() {
            let check = format!("Gate {}", gate.name);
            findings.push(match self.read_gate(&gate.source, snapshot, settings, now).await {
                Reading::Value { value, source } => Finding::pass(check, format!("{value:.1}, worst on {source}")),
                Reading::Partial { value, source, why } => Finding::warn(
                    check,
                    format!("{value:.1}, worst on {source}, but {why}"),
                    "Check that every broker's exporter is up and scraped",
                ),
                Reading::Missing(why) => {
                    Finding::warn(check, why, "Export Kafka's RequestMetrics, or watch clients with a custom gate")
                }
            });
        }
        findings
    }

    async fn traffic(&self, snapshot: &Snapshot, settings: &MetricsSettings, now: Timestamp) -> Finding {
        match self.measure(&mut snapshot.clone(), settings, now).await {
            Err(error) => with_own_cure("Traffic", &error.to_string()),
            Ok(quality) => match (quality.unknown, quality.no_history) {
                (Some(why), _) => with_own_cure("Traffic", &why),
                (None, Some(why)) => Finding::warn(
                    "Traffic",
                    why.to_string(),
                    "Raise Prometheus's limits, or shorten prometheus.history",
                ),
                (None, None) => Finding::pass("Traffic", format!("known, with {} of history", span(quality.history))),
            },
        }
    }
}

/// This module's messages end with a sentence that says what to do.
fn with_own_cure(check: &str, message: &str) -> Finding {
    match message.rsplit_once(". ").filter(|(_, last)| !last.starts_with("The query")) {
        Some((problem, cure)) => Finding::fail(check, problem, cure),
        None => Finding::fail(check, message, "Run the query in Prometheus, and check its limits and its stores"),
    }
}

fn mapping(located: &Located, freshness: &Freshness) -> Finding {
    const CHECK: &str = "Broker mapping";
    let mapping = &located.source.mapping;
    let found = format!("by {}: {{{}}}", mapping.rule, super::answer::excerpt(&mapping.matchers.join(",")));
    let absent: Vec<_> = freshness.needed.iter().filter(|broker| !freshness.targets.contains_key(broker)).collect();
    if !absent.is_empty() {
        let cure = "Scrape every broker, and check prometheus.selector and prometheus.brokerLabel";
        Finding::fail(CHECK, format!("no series of {}; the others were found {found}", named(absent)), cure)
    } else {
        Finding::pass(CHECK, format!("{found}; they are this cluster's, since {}", mapping.tie))
    }
}

fn interval(freshness: &Freshness) -> Option<Finding> {
    const CHECK: &str = "Scrape interval";
    let (interval, window) = (freshness.interval()?, freshness.settings.window);
    let message = format!("{}, for a window of {}", span(interval), span(window));
    Some(match window.div_duration_f64(interval) {
        STEADY_SCRAPES.. => Finding::pass(CHECK, message),
        2.0.. => Finding::warn(CHECK, message, longer_window(interval)),
        _ => Finding::fail(CHECK, message, longer_window(interval)),
    })
}

async fn partition_split(source: &Source, at: i64) -> Option<Finding> {
    const CHECK: &str = "Partition series";
    let names = &source.names;
    names.topics.as_ref()?;
    let exists = async |series: &Option<Series>| match series {
        Some(series) => {
            let found = source.client.rows(&format!("count({})", source.select(series)), at).await;
            found.is_ok_and(|rows| !rows.is_empty())
        }
        None => false,
    };
    let mut missing = Vec::new();
    let wanted = [("Size", &names.log_size), ("LogStartOffset", &names.log_start), ("LogEndOffset", &names.log_end)];
    for (bean, series) in wanted {
        if !exists(series).await {
            missing.push(bean);
        }
    }
    Some(match &missing[..] {
        [] => Finding::pass(CHECK, "log sizes and offsets show each partition's part of its topic's traffic"),
        _ => Finding::warn(
            CHECK,
            format!("no series for {}, so a hot partition can hide among quiet ones", missing.join(", ")),
            "Export them from kafka.log:type=Log; on Strimzi's reporter, add kafka_log_log_log.*offset to allowList",
        ),
    })
}

async fn cpu(source: &Source, settings: &MetricsSettings, at: i64) -> Finding {
    let cure = "Export process_cpu_seconds_total, or set prometheus.queries.cpu";
    match super::cpu_cores(source, settings.window.as_secs(), at).await {
        Ok(cores) if !cores.is_empty() => Finding::pass("CPU series", format!("found for {} brokers", cores.len())),
        Ok(_) => Finding::warn("CPU series", "there is none, so the cpu goal would be skipped", cure),
        Err(error) => Finding::warn("CPU series", error.to_string(), cure),
    }
}
