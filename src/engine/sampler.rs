//! Reads traffic and each client gate in a task of its own, timed to end just before the next pass. Also watches copies.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::{FutureExt, future::RemoteHandle};
use jiff::Timestamp;

use super::ports::{Clock, Cluster, Metrics};
use crate::{
    control::samples::{Dated, Figures, Samples},
    model::{
        copies::{Copy, CopyTrace},
        settings::{GateSource, MetricsSettings, Settings},
        signals::{MetricsError, MetricsQuality, Reading},
        snapshot::Snapshot,
        units::{after, elapsed},
    },
};

/// The least time between two reads. Kafka is read more often than these are worth reading.
const TRAFFIC_WHILE_MOVING: Duration = Duration::from_secs(10);
const GATES_WHILE_MOVING: Duration = Duration::from_secs(3);
const AT_MOST_EVERY: Duration = Duration::from_secs(1);
const MARGIN: Duration = Duration::from_millis(250);

/// One thing that is read again and again.
struct Job<T> {
    /// When it starts. Dropping the handle ends the task.
    task: Option<(Timestamp, RemoteHandle<Dated<T>>)>,
    /// When the last read ended, and how long it took.
    last: Option<(Timestamp, Duration)>,
}

impl<T> Default for Job<T> {
    fn default() -> Self {
        Self { task: None, last: None }
    }
}

impl<T: Send + 'static> Job<T> {
    fn collect(&mut self) -> Option<Dated<T>> {
        let (started_at, handle) = self.task.as_mut()?;
        let result = handle.now_or_never()?;
        self.last = Some((result.at, elapsed(*started_at, result.at)));
        self.task = None;
        Some(result)
    }

    /// A read that is under way, or due sooner, is left as it is.
    fn schedule(
        &mut self,
        clock: &impl Clock,
        next_pass: Duration,
        least_pause: Duration,
        read: impl Future<Output = T> + Send + 'static,
    ) {
        let now = clock.now();
        let starts_at = self.last.map_or(now, |(ended_at, took)| {
            after(now, next_pass.saturating_sub(took.mul_f64(1.5) + MARGIN))
                .max(after(ended_at, least_pause.saturating_sub(MARGIN)))
        });
        if self.task.as_ref().is_some_and(|(planned, _)| *planned <= starts_at) {
            return;
        }
        let own_clock = clock.clone();
        let (task, handle) = async move {
            own_clock.sleep(elapsed(now, starts_at)).await;
            let value = read.await;
            Dated { at: own_clock.now(), value }
        }
        .remote_handle();
        clock.spawn(task);
        self.task = Some((starts_at, handle));
    }
}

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
            (self.samples, self.traffic, self.gates) = Default::default();
        }
        self.samples.copies = copies.0.collect().map(|trace| trace.value).unwrap_or_default();
        if let Some(Dated { at, value: (result, figures) }) = self.traffic.collect() {
            self.samples.take_traffic(result, figures, at);
        }
        self.samples.asked_at = self.traffic.task.as_ref().map(|&(starts_at, _)| starts_at);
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
            let (snapshot, clock) = (snapshot.clone(), self.clock.clone());
            self.traffic.schedule(&self.clock, next_pass, pause(TRAFFIC_WHILE_MOVING), async move {
                let mut snapshot = Arc::unwrap_or_clone(snapshot);
                Figures::clear(&mut snapshot);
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
}
