//! Reads traffic and the client gates. Kafka is looked at more often than those are worth reading, so they are kept.

use std::{collections::BTreeMap, time::Duration};

use futures::future::join_all;
use jiff::Timestamp;

use super::{
    Ports,
    ports::{Clock, Cluster, Metrics, MetricsError},
};
use crate::model::{
    ids::{BrokerId, TopicId, TopicName},
    settings::{Gate, GateSource, MetricsSettings, Settings},
    signals::{MetricsQuality, Reading},
    snapshot::{Partition, Snapshot, Traffic},
    units::{Rate, elapsed},
};

const MEASURE_WHILE_EXECUTING: Duration = Duration::from_secs(10);
const GATES_WHILE_EXECUTING: Duration = Duration::from_secs(3);
const AT_MOST_EVERY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Sensed {
    pub quality: Option<MetricsQuality>,
    pub error: Option<MetricsError>,
    /// By the gate's name.
    pub readings: BTreeMap<String, Reading>,
    /// A gate may be breached unseen, so nothing is submitted on this turn.
    pub was_cut_short: bool,
}

pub struct Senses<M> {
    metrics: Option<M>,
    latest: Sensed,
    measured: Option<(Timestamp, MetricsSettings, Measurement)>,
    gates_read_at: Option<Timestamp>,
}

impl<M: Metrics> Senses<M> {
    pub fn new(metrics: Option<M>) -> Self {
        Self { metrics, latest: Sensed::default(), measured: None, gates_read_at: None }
    }

    pub fn latest(&self) -> &Sensed {
        &self.latest
    }

    pub fn traffic_unknown(&self) -> Option<&str> {
        match &self.latest.error {
            Some(MetricsError::Unreachable(why) | MetricsError::Unusable(why)) => Some(why),
            None => self.latest.quality.as_ref()?.unknown.as_deref(),
        }
    }

    pub async fn refresh<S>(
        &mut self,
        ports: &Ports<impl Cluster, S, impl Clock>,
        snapshot: &mut Snapshot,
        settings: &Settings,
        executing: bool,
    ) {
        let now = ports.clock.now();
        self.latest.was_cut_short = false;
        let is_fresh = |at, while_executing| elapsed(at, now) < if executing { while_executing } else { AT_MOST_EVERY };
        match (self.metrics.as_ref().zip(settings.metrics), &self.measured) {
            (None, _) => (self.latest.quality, self.latest.error, self.measured) = (None, None, None),
            (Some((_, ranges)), Some((at, used, kept)))
                if *used == ranges && is_fresh(*at, MEASURE_WHILE_EXECUTING) =>
            {
                kept.restore(snapshot);
            }
            (Some((metrics, ranges)), _) => {
                self.measured = None;
                let warnings_before = snapshot.warnings.len();
                let result = metrics.measure(snapshot, &ranges, now).await;
                (self.latest.quality, self.latest.error) = (result.clone().ok(), result.err());
                self.measured = Some((ports.clock.now(), ranges, Measurement::of(snapshot, warnings_before)));
            }
        }
        let gates = &settings.gates.clients;
        let has_all = gates.iter().all(|gate| self.latest.readings.contains_key(&gate.name));
        if !has_all || !self.gates_read_at.is_some_and(|at| is_fresh(at, GATES_WHILE_EXECUTING)) {
            let readings =
                join_all(gates.iter().map(|gate| self.read(gate, &ports.cluster, snapshot, settings, now))).await;
            self.latest.readings = gates.iter().map(|gate| gate.name.clone()).zip(readings).collect();
            self.gates_read_at = Some(ports.clock.now());
        }
    }

    /// After a refresh that was cut short.
    pub fn do_without(&mut self, settings: &Settings) {
        const WHY: &str = "the answer is slow, and the throttles of running copies come first";
        if self.measured.is_none() && self.metrics.is_some() && settings.metrics.is_some() {
            (self.latest.quality, self.latest.error) =
                (None, Some(MetricsError::Unreachable(format!("Prometheus: {WHY}"))));
        }
        let missing = |gate: &Gate| (gate.name.clone(), Reading::Missing(WHY.into()));
        self.latest.readings = settings.gates.clients.iter().map(missing).collect();
        (self.latest.was_cut_short, self.gates_read_at) = (true, None);
    }

    async fn read(
        &self,
        gate: &Gate,
        cluster: &impl Cluster,
        snapshot: &Snapshot,
        settings: &Settings,
        now: Timestamp,
    ) -> Reading {
        match (&gate.source, self.metrics.as_ref().zip(settings.metrics.as_ref()), &self.latest.error) {
            (GateSource::ConsumerLag(_) | GateSource::RebalancingGroups(_), ..) => {
                cluster.read_groups(&gate.source).await
            }
            (_, None, _) => Reading::Missing("the policy has no Prometheus".into()),
            // Asking again would only wait out the same time-out once more.
            (_, _, Some(MetricsError::Unreachable(why))) => Reading::Missing(why.clone()),
            (source, Some((metrics, ranges)), _) => metrics.read_gate(source, snapshot, ranges, now).await,
        }
    }
}

/// All that `Metrics::measure` wrote into a snapshot.
struct Measurement {
    topics: Vec<(TopicName, Option<TopicId>, Vec<PartitionTraffic>)>,
    cpu_cores: BTreeMap<BrokerId, f64>,
    peak: Option<Traffic>,
    warnings: Vec<String>,
}

struct PartitionTraffic {
    bytes_in: Option<Rate>,
    bytes_out: Option<Rate>,
    recent: Option<Traffic>,
    from_followers: Box<[(BrokerId, Rate)]>,
}

impl Measurement {
    fn of(snapshot: &Snapshot, warnings_before: usize) -> Self {
        let traffic = |partition: &Partition| {
            let serving = partition.logs.iter().filter(|log| log.bytes_out_per_sec > Rate(0.0));
            PartitionTraffic {
                bytes_in: partition.bytes_in_per_sec,
                bytes_out: partition.bytes_out_per_sec,
                recent: partition.recent,
                from_followers: serving.map(|log| (log.broker, log.bytes_out_per_sec)).collect(),
            }
        };
        let topics = snapshot.topics.iter();
        Self {
            topics: topics
                .map(|t| (t.name.clone(), t.id.clone(), t.partitions.iter().map(traffic).collect()))
                .collect(),
            cpu_cores: snapshot.brokers.iter().filter_map(|broker| Some((broker.id, broker.cpu_cores?))).collect(),
            peak: snapshot.peak,
            warnings: snapshot.warnings.iter().skip(warnings_before).cloned().collect(),
        }
    }

    fn restore(&self, snapshot: &mut Snapshot) {
        for topic in &mut snapshot.topics {
            let found =
                self.topics.binary_search_by(|(name, ..)| name.cmp(&topic.name)).ok().map(|at| &self.topics[at]);
            let Some((_, _, kept)) = found.filter(|(_, id, _)| *id == topic.id) else { continue };
            for (partition, traffic) in topic.partitions.iter_mut().zip(kept) {
                (partition.bytes_in_per_sec, partition.bytes_out_per_sec) = (traffic.bytes_in, traffic.bytes_out);
                partition.recent = traffic.recent;
                for &(broker, rate) in &traffic.from_followers {
                    let logs = partition.logs.iter_mut().filter(|log| log.broker == broker && !log.future);
                    logs.for_each(|log| log.bytes_out_per_sec = rate);
                }
            }
        }
        for broker in &mut snapshot.brokers {
            broker.cpu_cores = self.cpu_cores.get(&broker.id).copied();
        }
        snapshot.peak = self.peak;
        snapshot.warnings.extend_from_slice(&self.warnings);
    }
}
