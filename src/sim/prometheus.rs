//! A model of what the metrics say: traffic over a window and over history, staleness, and gate readings.

use std::{collections::BTreeMap, time::Duration};

use super::kafka::Kafka;
use crate::{
    engine::ports::MetricsError,
    model::{
        ids::{BrokerId, PartitionId, some_of},
        settings::{GateSource, MetricsSettings},
        signals::{MetricsQuality, Reading},
        snapshot::Snapshot,
    },
};

#[derive(Default)]
pub struct Prometheus {
    pub away: bool,
    /// How long it takes to answer for the traffic.
    pub delay: Duration,
    /// How long a gate's query takes, or a read of consumer groups.
    pub gate_delay: Duration,
    /// Brokers whose exporter has stopped, and since when.
    pub stopped: BTreeMap<BrokerId, Duration>,
    /// History reaches back to the start of the run, and no further.
    pub new: bool,
    readings: BTreeMap<String, Series>,
}

#[derive(Default)]
struct Series {
    /// On every broker that has no value of its own.
    level: f64,
    own: BTreeMap<BrokerId, f64>,
}

fn series(source: &GateSource) -> &str {
    match source {
        GateSource::ProduceLatency => "produceLatency",
        GateSource::FetchLatency => "fetchLatency",
        GateSource::RequestQueueTime => "requestQueueTime",
        GateSource::Errors => "errors",
        GateSource::ReplicationDelay => "replicationDelay",
        GateSource::Canary(_) => "canary",
        GateSource::ConsumerLag(_) => "consumerLag",
        GateSource::RebalancingGroups(_) => "rebalancingGroups",
        GateSource::PromQl(query) => query,
    }
}

impl Prometheus {
    /// No value takes the series away.
    pub fn set(&mut self, source: &GateSource, value: Option<f64>) {
        match value {
            Some(value) => self.readings.insert(series(source).into(), Series { level: value, own: BTreeMap::new() }),
            None => self.readings.remove(series(source)),
        };
    }

    pub fn set_on(&mut self, broker: BrokerId, source: &GateSource, value: f64) {
        self.readings.entry(series(source).into()).or_default().own.insert(broker, value);
    }

    /// The worst of the live brokers whose samples are no older than `max_age`.
    pub fn read(&self, kafka: &Kafka, source: &GateSource, max_age: Duration) -> Reading {
        let from_kafka = source.is_from_kafka();
        let series = match self.readings.get(series(source)) {
            _ if self.away && !from_kafka => return Reading::Missing("Prometheus does not answer".into()),
            Some(series) => series,
            None => return Reading::Missing("no such series".into()),
        };
        if from_kafka || matches!(source, GateSource::PromQl(_)) {
            return Reading::Value { value: series.level, source: String::new() };
        }
        let is_stale = |broker: &BrokerId| self.stopped.get(broker).is_some_and(|&since| kafka.now - since > max_age);
        let (stale, fresh): (Vec<_>, Vec<_>) = kafka.live().into_iter().partition(is_stale);
        let values = fresh.iter().rev().map(|broker| (broker, series.own.get(broker).copied().unwrap_or(series.level)));
        let why = || format!("the series of broker {} are stale", some_of(&stale));
        match values.max_by(|a, b| a.1.total_cmp(&b.1)).map(|(broker, value)| (format!("broker {broker}"), value)) {
            None => Reading::Missing(why()),
            Some((source, value)) if stale.is_empty() => Reading::Value { value, source },
            Some((source, value)) => Reading::Partial { value, source, why: why() },
        }
    }

    pub fn measure(
        &self,
        kafka: &Kafka,
        snapshot: &mut Snapshot,
        settings: &MetricsSettings,
    ) -> Result<MetricsQuality, MetricsError> {
        if self.away {
            return Err(MetricsError::Unreachable("Prometheus does not answer".into()));
        }
        let age = |broker| self.stopped.get(&broker).map_or(Duration::from_secs(1), |&since| kafka.now - since);
        let ages: BTreeMap<_, _> = snapshot.live_brokers().map(|broker| (broker.id, age(broker.id))).collect();
        let stale: Vec<_> = ages.iter().filter(|(_, age)| **age > settings.max_age).map(|(id, _)| *id).collect();
        let unknown = (!stale.is_empty()).then(|| format!("the series of broker {} are stale", some_of(stale)));
        let history = if self.new { settings.history.min(kafka.now) } else { settings.history };
        for topic in snapshot.topics.iter_mut().filter(|_| unknown.is_none()) {
            for partition in &mut topic.partitions {
                let id = PartitionId::new(&topic.name, partition.partition);
                let flow = kafka.head().assignment(&id).map(|_| &kafka.data(&id).flow);
                let mean = |span| flow.map(|flow| flow.mean(kafka.now, span)).unwrap_or_default();
                let lasting = mean(history);
                partition.bytes_in_per_sec = Some(lasting.bytes_in_per_sec);
                partition.bytes_out_per_sec = Some(lasting.bytes_out_per_sec);
                partition.recent = Some(mean(settings.window));
            }
        }
        Ok(MetricsQuality { dialect: "simulated".into(), ages, history, unknown, ..MetricsQuality::default() })
    }
}
