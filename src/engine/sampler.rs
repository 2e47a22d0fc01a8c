//! Reads traffic, each client gate and the times of brokers beside the loop. Also watches copies.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;

use super::{
    job::Job,
    observation::add_offsets,
    ports::{Clock, Cluster, Metrics},
};
use crate::{
    control::samples::{Dated, Figures, Samples, enough},
    model::{
        copies::{Copy, CopyTrace},
        ids::BrokerId,
        offsets::OffsetReading,
        settings::{GateSource, MetricsSettings, Settings},
        signals::{MetricsError, MetricsQuality, Reading},
        slowness::BrokerTimes,
        snapshot::Snapshot,
    },
};

/// The least time between two reads. Kafka is read more often than these are worth reading.
const TRAFFIC_WHILE_MOVING: Duration = Duration::from_secs(10);
const GATES_WHILE_MOVING: Duration = Duration::from_secs(3);
const AT_MOST_EVERY: Duration = Duration::from_secs(1);
/// The most readings of offsets in a window, and of brokers' times in the time that makes one slow.
const READINGS: u32 = 6;

/// Starts in the middle of a pass, unlike the other reads.
#[derive(Default)]
pub struct CopyWatch(Job<CopyTrace>);

impl CopyWatch {
    /// One that is under way goes on.
    pub fn start(&mut self, cluster: &Arc<impl Cluster>, clock: &impl Clock, copies: Vec<Copy>) {
        let cluster = cluster.clone();
        self.0.schedule(clock, Duration::ZERO, Duration::ZERO, async move {
            CopyTrace { reads: cluster.watch(&copies).await, copies }
        });
    }
}

pub struct Sampler<C, M, K> {
    cluster: Arc<C>,
    metrics: Option<Arc<M>>,
    clock: K,
    samples: Samples,
    ranges: Option<MetricsSettings>,
    traffic: Job<(Result<MetricsQuality, MetricsError>, Figures)>,
    /// With the snapshot that it went by, and when it began.
    offsets: Job<(OffsetReading, Arc<Snapshot>, Timestamp)>,
    times: Job<BrokerTimes>,
    /// By the gate's name, with what it reads.
    gates: BTreeMap<String, (String, Job<Reading>)>,
    /// Whether a gate may write to Kafka.
    is_acting: bool,
}

impl<C: Cluster, M: Metrics, K: Clock> Sampler<C, M, K> {
    pub fn new(cluster: Arc<C>, metrics: Option<M>, clock: K) -> Self {
        let metrics = metrics.map(Arc::new);
        Self {
            cluster,
            metrics,
            clock,
            samples: Samples::default(),
            ranges: None,
            traffic: Job::default(),
            offsets: Job::default(),
            times: Job::default(),
            gates: BTreeMap::new(),
            is_acting: false,
        }
    }

    pub fn samples(&self) -> &Samples {
        &self.samples
    }

    /// Takes in what has been read since the last pass, and drops what the settings no longer ask for.
    pub fn collect(&mut self, settings: &Settings, is_acting: bool, copies: &mut CopyWatch) {
        self.is_acting = is_acting;
        let ranges = settings.metrics.filter(|_| self.metrics.is_some());
        if std::mem::replace(&mut self.ranges, ranges) != ranges {
            (self.samples, self.traffic, self.offsets, self.gates) = Default::default();
        }
        self.samples.copies = copies.0.collect().map(|trace| trace.value).unwrap_or_default();
        if let Some(Dated { at, value: (result, figures) }) = self.traffic.collect() {
            self.samples.take_traffic(result, figures, at);
        }
        self.samples.asked_at = self.traffic.starts_at();
        if let Some(Dated { value: (reading, snapshot, began_at), .. }) = self.offsets.collect() {
            Arc::make_mut(&mut self.samples.offsets).take(&snapshot, reading, began_at, &ranges.unwrap_or_default());
        }
        self.samples.times = self.times.collect();
        let clients = &settings.gates.clients;
        self.gates
            .retain(|name, (read, _)| clients.iter().any(|gate| gate.name == *name && gate.source.digest() == *read));
        self.samples.gates.retain(|name, _| self.gates.contains_key(name));
        for gate in clients {
            let sample = match self.why_not_read(&gate.source) {
                None => self.gates.get_mut(&gate.name).and_then(|(_, job)| job.collect()),
                Some(why) => {
                    self.gates.remove(&gate.name);
                    Some(Dated { at: self.clock.now(), value: Reading::Missing(why.into()) })
                }
            };
            self.samples.gates.extend(sample.map(|sample| (gate.name.clone(), sample)));
        }
    }

    fn why_not_read(&self, source: &GateSource) -> Option<&'static str> {
        match source {
            GateSource::Canary(_) if !self.is_acting => Some("only the policy that acts on the cluster writes to it"),
            _ if self.ranges.is_none() && !source.is_from_kafka() => Some("the policy has no Prometheus"),
            _ => None,
        }
    }

    pub fn schedule(&mut self, snapshot: &Arc<Snapshot>, settings: &Settings, next_pass: Duration, is_moving: bool) {
        let pause = |while_moving| if is_moving { while_moving } else { AT_MOST_EVERY };
        let prometheus = self.metrics.clone().zip(self.ranges);
        if let Some((metrics, ranges)) = prometheus.clone() {
            let (snapshot, clock, offsets) = (snapshot.clone(), self.clock.clone(), self.samples.offsets.clone());
            let (cluster, enough) = (self.cluster.clone(), enough(settings, clock.now()));
            let least_pause = match snapshot.is_large() {
                true => (ranges.window / READINGS).min(ranges.max_age / 2).max(TRAFFIC_WHILE_MOVING),
                false => pause(TRAFFIC_WHILE_MOVING),
            };
            self.traffic.schedule(&self.clock, next_pass, least_pause, async move {
                let mut snapshot = Arc::unwrap_or_clone(snapshot);
                Figures::clear(&mut snapshot);
                add_offsets(&*cluster, &mut snapshot, offsets, enough, clock.now()).await;
                let result = metrics.measure(&mut snapshot, &ranges, clock.now()).await;
                (result, Figures::of(snapshot))
            });
        }
        for gate in &settings.gates.clients {
            if self.why_not_read(&gate.source).is_some() {
                continue;
            }
            let ignored = settings.rules.ignored_topics.clone();
            let (_, job) =
                self.gates.entry(gate.name.clone()).or_insert_with(|| (gate.source.digest(), Job::default()));
            let (source, prometheus) =
                (gate.source.clone(), prometheus.clone().filter(|_| !gate.source.is_from_kafka()));
            let (cluster, snapshot, clock) = (self.cluster.clone(), snapshot.clone(), self.clock.clone());
            job.schedule(&self.clock, next_pass, pause(GATES_WHILE_MOVING), async move {
                match prometheus {
                    Some((metrics, ranges)) => metrics.read_gate(&source, &snapshot, &ranges, clock.now()).await,
                    None => cluster.read_own_gate(&source, &snapshot, &ignored).await,
                }
            });
        }
    }

    /// What only new plans need: the times of brokers, and offsets where Prometheus does not give all of the traffic.
    pub fn schedule_of_kafka(
        &mut self,
        snapshot: &Arc<Snapshot>,
        settings: &Settings,
        next_pass: Duration,
        suspects: BTreeSet<BrokerId>,
    ) {
        let (cluster, seen, ignored) = (self.cluster.clone(), snapshot.clone(), settings.rules.ignored_topics.clone());
        let pause = (settings.slow_brokers.after / READINGS).max(AT_MOST_EVERY);
        self.times.schedule(&self.clock, next_pass, pause, async move {
            cluster.time_brokers(&seen, &ignored, &suspects).await
        });

        let (samples, now) = (&self.samples, self.clock.now());
        let has_failed = samples.traffic_unknown(settings, now).is_some() && !samples.awaits_traffic(settings, now);
        let is_the_source = self.ranges.is_none() || has_failed;
        if !is_the_source && !snapshot.is_large() {
            return (self.samples.offsets, self.offsets) = Default::default();
        }
        let (cluster, snapshot, clock) = (self.cluster.clone(), snapshot.clone(), self.clock.clone());
        let pause = (self.ranges.unwrap_or_default().window / READINGS).max(AT_MOST_EVERY);
        self.offsets.schedule(&self.clock, next_pass, pause, async move {
            let began_at = clock.now();
            (cluster.offsets(&snapshot, is_the_source).await, snapshot, began_at)
        });
    }
}
