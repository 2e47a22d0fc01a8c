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
    /// Brokers whose exporter has stopped, and since when.
    pub stopped: BTreeMap<BrokerId, Duration>,
    /// History reaches back to the start of the run, and no further.
    pub new: bool,
    readings: BTreeMap<String, f64>,
}

fn series(source: &GateSource) -> String {
    match source {
        GateSource::ConsumerLag(_) => "ConsumerLag".into(),
        GateSource::RebalancingGroups(_) => "RebalancingGroups".into(),
        other => format!("{other:?}"),
    }
}

impl Prometheus {
    /// No value takes the series away.
    pub fn set(&mut self, source: &GateSource, value: Option<f64>) {
        match value {
            Some(value) => self.readings.insert(series(source), value),
            None => self.readings.remove(&series(source)),
        };
    }

    pub fn read(&self, source: &GateSource) -> Reading {
        let from_kafka = matches!(source, GateSource::ConsumerLag(_) | GateSource::RebalancingGroups(_));
        match self.readings.get(&series(source)) {
            _ if self.away && !from_kafka => Reading::Missing("Prometheus does not answer".into()),
            Some(&value) => Reading::Value { value, source: "broker 0".into() },
            None => Reading::Missing("no such series".into()),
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
        Ok(MetricsQuality { dialect: "simulated".into(), ages, history, unknown })
    }
}
