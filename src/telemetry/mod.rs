//! `Metrics` on Prometheus.
//!
//! The `locator` finds the `dialect` and the `mapping` of `targets` to brokers, and `freshness` picks a moment at which
//! all of them have samples. A `source` then queries the `recent` window and the `history` in `slices` of topics, and
//! `traffic` (or `metered`, on AutoMQ) gives each partition its part.

mod answer;
mod balancer;
mod checkup;
mod client;
mod dialect;
mod freshness;
mod gates;
mod history;
mod history_cache;
mod locator;
mod mapping;
mod metered;
mod promql;
mod recent;
mod slices;
mod source;
mod split;
mod targets;
mod traffic;
mod weights;

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use tokio::sync::Mutex;

use self::{
    client::Client,
    dialect::{InAndOut, Names},
    freshness::{Freshness, STEADY_SCRAPES, Unfit, longer_window},
    history::Question,
    history_cache::HistoryCache,
    locator::{Located, Locator},
    metered::{Meters, PartitionMemory},
    recent::Recent,
    slices::TopicSeries,
    source::{ByBroker, Source},
    traffic::TopicMemory,
};
use crate::{
    egress::Egress,
    engine::ports::{Metrics, MetricsError},
    model::{
        prometheus::PrometheusConnection,
        settings::{GateSource, MetricsSettings},
        signals::{MetricsQuality, Reading},
        snapshot::{Snapshot, Traffic, TrafficSource},
        units::{Rate, span},
    },
};

/// Bytes a second below which a cluster with no series for any topic is simply idle.
const IDLE: f64 = 1.0;
const NO_PEAK: &str = "the peak is unknown, since brokers that have gone cannot be told from another cluster's; \
                       set prometheus.selector to the labels of this cluster";

pub struct Prometheus {
    client: Client,
    selector: Vec<String>,
    locator: Mutex<Locator>,
    memory: Mutex<Memory>,
}

/// What is kept from one measurement to the next.
#[derive(Default)]
struct Memory {
    history: HistoryCache,
    topics: TopicMemory,
    partitions: PartitionMemory,
}

/// The window's figures, in either form that an exporter has.
enum Figures {
    ByTopic(Box<Recent>),
    ByPartition(Box<InAndOut<Meters>>),
}

impl Prometheus {
    /// Checks the settings, and connects only when asked for something.
    pub fn new(connection: PrometheusConnection, egress: &Egress) -> Result<Self, MetricsError> {
        let (client, selector) = (Client::new(&connection, egress)?, connection.selector.matchers().to_vec());
        let locator = Mutex::new(Locator::new(client.clone(), connection));
        Ok(Self { client, selector, locator, memory: Mutex::default() })
    }

    /// For a command, which reads once and so must wait for the history.
    pub fn waiting_for_history(mut self) -> Self {
        self.memory.get_mut().history.is_patient = true;
        self
    }

    async fn locate(
        &self,
        snapshot: &Snapshot,
        settings: &MetricsSettings,
        now: Timestamp,
    ) -> Result<Arc<Located>, MetricsError> {
        self.locator.lock().await.locate(snapshot, settings, now.as_second()).await
    }

    async fn gate(
        &self,
        gate: &GateSource,
        snapshot: &Snapshot,
        settings: &MetricsSettings,
        now: Timestamp,
    ) -> Result<Reading, MetricsError> {
        if let GateSource::PromQl(query) = gate {
            return gates::read_query(&self.client, query, now.as_second()).await;
        }
        let located = self.locate(snapshot, settings, now).await?;
        gates::read_brokers(&located.source, gate, &located.freshness(settings)).await
    }
}

impl Metrics for Prometheus {
    async fn measure(
        &self,
        snapshot: &mut Snapshot,
        settings: &MetricsSettings,
        now: Timestamp,
    ) -> Result<MetricsQuality, MetricsError> {
        let located = self.locate(snapshot, settings, now).await?;
        let (source, freshness) = (&located.source, located.freshness(settings));
        let delays = balancer::delays(source, &self.selector, &freshness, snapshot).await?;
        let mut ages = freshness.ages();
        for (broker, age) in &mut ages {
            *age = delays.get(broker).map_or(*age, |delay| *delay.max(age));
        }
        let quality = MetricsQuality { dialect: source.names.title.clone(), ages, ..<_>::default() };
        let at = match freshness.moment().and_then(|at| freshness.check_delays(&delays).map(|()| at)) {
            Ok(at) => at,
            Err(unfit) => return Ok(MetricsQuality { unknown: Some(explain(&unfit)), ..quality }),
        };
        let window = settings.window.as_secs();
        let memory = &mut *self.memory.lock().await;
        let figures = read_figures(source, snapshot, &memory.topics, window, at);
        let (figures, cores) = tokio::try_join!(figures, cpu_cores(source, window, at))?;
        let Some(figures) = figures else {
            let unknown = format!(
                "the {} series count bytes for whole brokers, and not for topics. \
                 Export Kafka's BrokerTopicMetrics for each topic too, or set prometheus.queries",
                source.names.title
            );
            return Ok(MetricsQuality { unknown: Some(unknown), ..quality });
        };
        if let Figures::ByTopic(recent) = &figures {
            memory.topics.take(snapshot, recent, now.as_second());
        }
        let mut topics: Vec<_> = TopicSeries::all(snapshot)
            .into_iter()
            .map(|topic| (memory.topics.traffic_of(&topic.name), topic))
            .collect();
        topics.sort_by(|a, b| b.0.total_cmp(&a.0));
        let question = Question {
            source: source.clone(),
            settings: *settings,
            topics: topics.into_iter().map(|(_, topic)| topic).collect(),
            is_large: snapshot.is_large(),
            others: located.others(),
            scrape_seconds: freshness.interval().map_or(window, |interval| interval.as_secs()),
            at,
        };
        let history = memory.history.get(question).await;

        // Nothing is awaited from here on, so the snapshot gets all of the figures or none.
        match &figures {
            Figures::ByTopic(_) => memory.topics.write(snapshot, history.as_deref().ok(), window),
            Figures::ByPartition(meters) => memory.partitions.write(snapshot, meters, window, at),
        }
        for broker in &mut snapshot.brokers {
            broker.cpu_cores = cores.get(&broker.id).copied();
        }
        snapshot.peak = history.as_ref().ok().and_then(|history| history.peak).map(|past| peak(snapshot, past));
        snapshot.traffic_source = Some(TrafficSource::Prometheus);
        snapshot.warnings.extend(rough_rates(&freshness));
        snapshot.warnings.extend(match &history {
            Ok(history) => history.peak.is_none().then(|| NO_PEAK.to_owned()),
            Err(why) => Some(why.to_string()),
        });
        Ok(MetricsQuality {
            history: Duration::from_secs(history.as_ref().map_or(0, |history| history.seconds).max(window)),
            no_history: history.err(),
            ..quality
        })
    }

    async fn read_gate(
        &self,
        source: &GateSource,
        snapshot: &Snapshot,
        settings: &MetricsSettings,
        now: Timestamp,
    ) -> Reading {
        self.gate(source, snapshot, settings, now).await.unwrap_or_else(|error| Reading::Missing(error.to_string()))
    }
}

/// Absent when the exporter has only each broker's total.
async fn read_figures(
    source: &Source,
    snapshot: &Snapshot,
    memory: &TopicMemory,
    window: u64,
    at: i64,
) -> Result<Option<Figures>, MetricsError> {
    match &source.names {
        Names { partitions: Some(series), totals: Some(totals), .. } => {
            let (bytes_in, bytes_out) = tokio::try_join!(
                Meters::read(source, &series.bytes_in, &totals.bytes_in, window, at),
                Meters::read(source, &series.bytes_out, &totals.bytes_out, window, at),
            )?;
            Ok(Some(Figures::ByPartition(Box::new(InAndOut { bytes_in, bytes_out }))))
        }
        Names { topics: Some(flows), totals, .. } => {
            let recent =
                Recent::read((source, flows), snapshot, memory.needs(snapshot, window, at), window, at).await?;
            let has_no_topic = recent.bytes_in.is_empty() && recent.topics.len() == snapshot.topics.len();
            // Topic series that were dropped on their way to Prometheus must not pass for idle topics.
            if let Some(totals) = totals.as_ref().filter(|_| has_no_topic)
                && source.broker_rates(&totals.bytes_in, window, at).await?.values().sum::<f64>() > IDLE
            {
                return Ok(None);
            }
            Ok(Some(Figures::ByTopic(Box::new(recent))))
        }
        _ => Ok(None),
    }
}

async fn cpu_cores(source: &Source, window: u64, at: i64) -> Result<ByBroker, MetricsError> {
    match &source.names.cpu {
        Some(cpu) => source.broker_rates(cpu, window, at).await,
        None => Ok(ByBroker::new()),
    }
}

/// The present may be busier than any time in a history that was read a while ago.
fn peak(snapshot: &Snapshot, past: Traffic) -> Traffic {
    let (mut bytes_in, mut bytes_out) = (0.0, 0.0);
    for (_, partition) in snapshot.partitions() {
        let recent = partition.recent.unwrap_or_default();
        bytes_in += recent.bytes_in_per_sec.0;
        bytes_out += recent.bytes_out_per_sec.0 + partition.logs.iter().map(|log| log.bytes_out_per_sec.0).sum::<f64>();
    }
    Traffic {
        bytes_in_per_sec: Rate(past.bytes_in_per_sec.0.max(bytes_in)),
        bytes_out_per_sec: Rate(past.bytes_out_per_sec.0.max(bytes_out)),
    }
}

fn explain(unfit: &Unfit) -> String {
    format!("{unfit}. {}", unfit.cure())
}

fn rough_rates(freshness: &Freshness) -> Option<String> {
    let window = freshness.settings.window;
    let interval = freshness.interval().filter(|interval| window.div_duration_f64(*interval) < STEADY_SCRAPES)?;
    Some(format!(
        "Scrapes are {} apart, so rates over {} are rough. {}",
        span(interval),
        span(window),
        longer_window(interval)
    ))
}
