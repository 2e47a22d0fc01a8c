//! The latest traffic figures and gate readings. They are read beside the loop, which never waits for them.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;

use super::offset_rates::{Enough, LASTING_AFTER, OffsetRates};
use crate::model::{
    copies::CopyTrace,
    ids::{BrokerId, TopicId, TopicName},
    settings::Settings,
    signals::{MetricsError, MetricsQuality, Reading},
    slowness::BrokerTimes,
    snapshot::{EstimatedTraffic, Partition, Snapshot, Topic, Traffic, TrafficSource},
    units::{Rate, elapsed, span},
};

/// For this long, the last known figures still guide the throttle.
const LAST_KNOWN_FOR: Duration = Duration::from_secs(3600);

pub struct Dated<T> {
    pub at: Timestamp,
    pub value: T,
}

#[derive(Default)]
pub struct Samples {
    /// Since when Prometheus has been asked for traffic, and has not answered. It may be in the future.
    pub asked_at: Option<Timestamp>,
    /// How the last read of traffic went.
    pub traffic: Option<Dated<Result<MetricsQuality, MetricsError>>>,
    /// What that read found.
    pub figures: Option<Figures>,
    /// What the last read found that had any traffic in it.
    pub last_known: Option<Dated<Figures>>,
    pub offsets: Arc<OffsetRates>,
    /// The times of brokers, if they have been taken since the last pass.
    pub times: Option<Dated<BrokerTimes>>,
    /// By the gate's name.
    pub gates: BTreeMap<String, Dated<Reading>>,
    /// What has been seen of running copies since the last pass.
    pub copies: CopyTrace,
}

impl Samples {
    pub fn take_traffic(&mut self, result: Result<MetricsQuality, MetricsError>, figures: Figures, at: Timestamp) {
        let has_traffic = result.as_ref().is_ok_and(|quality| quality.unknown.is_none());
        if let (Some(earlier), Some(figures)) = (self.traffic.take(), self.figures.replace(figures))
            && earlier.value.is_ok_and(|quality| quality.unknown.is_none())
        {
            self.last_known = Some(Dated { at: earlier.at, value: figures });
        }
        self.last_known.take_if(|_| has_traffic);
        self.traffic = Some(Dated { at, value: result });
    }

    pub fn quality(&self) -> Option<&MetricsQuality> {
        self.traffic.as_ref()?.value.as_ref().ok()
    }

    pub fn error(&self) -> Option<&MetricsError> {
        self.traffic.as_ref()?.value.as_ref().err()
    }

    fn is_overdue(&self, max_age: Duration, now: Timestamp) -> bool {
        self.asked_at.is_some_and(|at| elapsed(at, now) > max_age)
    }

    /// Whether the figures are missing or old, and a read that should bring new ones is not yet overdue.
    pub fn awaits_traffic(&self, settings: &Settings, now: Timestamp) -> bool {
        settings.metrics.is_some_and(|metrics| {
            self.traffic.as_ref().is_none_or(|sample| elapsed(sample.at, now) > metrics.max_age)
                && !self.is_overdue(metrics.max_age, now)
        })
    }

    pub fn traffic_unknown(&self, settings: &Settings, now: Timestamp) -> Option<&str> {
        let max_age = settings.metrics?.max_age;
        let is_of_use = |sample: &&Dated<_>| elapsed(sample.at, now) <= settings.interval + max_age;
        match self.traffic.as_ref().filter(is_of_use).map(|sample| &sample.value) {
            _ if self.is_overdue(max_age, now) => Some("Prometheus has not answered within prometheus.maxAge"),
            None => Some("Prometheus has yet to answer"),
            Some(Err(MetricsError::Unreachable(why) | MetricsError::Unusable(why))) => Some(why),
            Some(Ok(quality)) => quality.unknown.as_deref(),
        }
    }

    /// Writes the traffic into a snapshot: Prometheus's, or else that of Kafka's offsets. Says why if there is neither.
    pub fn overlay(&self, snapshot: &mut Snapshot, settings: &Settings, now: Timestamp) -> Result<(), String> {
        self.overlay_prometheus(snapshot, settings, now);
        if snapshot.traffic_source.is_some() { Ok(()) } else { self.offsets.write(snapshot, enough(settings, now)) }
    }

    /// Where traffic is unknown, the last known figures go in as estimates.
    fn overlay_prometheus(&self, snapshot: &mut Snapshot, settings: &Settings, now: Timestamp) {
        let is_known = self.traffic_unknown(settings, now).is_none();
        let latest = self.figures.as_ref().zip(self.traffic.as_ref()).filter(|_| settings.metrics.is_some());
        if let Some((figures, _)) = latest {
            snapshot.warnings.extend_from_slice(&figures.warnings);
            if is_known {
                return figures.restore(snapshot);
            }
        }
        let last_known = self.last_known.as_ref().map(|dated| (&dated.value, dated.at));
        let last_known = last_known.or(latest.map(|(figures, sample)| (figures, sample.at)));
        if let Some((figures, _)) = last_known.filter(|&(_, at)| elapsed(at, now) < LAST_KNOWN_FOR) {
            figures.estimate(snapshot);
        }
    }
}

/// What the operator asks of its sample of Kafka's offsets.
pub fn enough(settings: &Settings, now: Timestamp) -> Enough {
    let ranges = settings.metrics.unwrap_or_default();
    Enough {
        length: ranges.window,
        lasting_length: LASTING_AFTER.min(ranges.history),
        not_before: now.saturating_sub(ranges.window + 2 * settings.interval).unwrap_or(Timestamp::MIN),
        allows_new: true,
    }
}

/// Says where a plan's figures came from.
pub fn evidence(snapshot: &Snapshot, quality: Option<&MetricsQuality>, unknown: Option<&str>) -> String {
    let traffic = match (quality, unknown) {
        _ if snapshot.traffic_source == Some(TrafficSource::Kafka) => format!("traffic from {}", TrafficSource::Kafka),
        (_, Some(why)) => format!("traffic is unknown: {why}"),
        (None, None) => "traffic is unknown".to_owned(),
        (Some(quality), None) => {
            let age = span(quality.ages.values().copied().max().unwrap_or_default());
            format!("traffic over {} from Prometheus ({}), at most {age} old", span(quality.history), quality.dialect)
        }
    };
    let (brokers, partitions) = (snapshot.live_brokers().count(), snapshot.partitions().count());
    format!("{partitions} partitions on {brokers} live brokers, with sizes from Kafka; {traffic}")
}

/// All that `Metrics::measure` wrote into a snapshot.
pub struct Figures {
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

impl Figures {
    /// Takes an earlier overlay out, so that the snapshot can be measured afresh.
    pub fn clear(snapshot: &mut Snapshot) {
        for partition in snapshot.topics.iter_mut().flat_map(|topic| &mut topic.partitions) {
            (partition.bytes_in_per_sec, partition.bytes_out_per_sec) = (None, None);
            (partition.recent, partition.estimated) = (None, None);
            partition.logs.iter_mut().for_each(|log| log.bytes_out_per_sec = Rate(0.0));
        }
        snapshot.brokers.iter_mut().for_each(|broker| broker.cpu_cores = None);
        (snapshot.peak, snapshot.traffic_source) = (None, None);
        snapshot.warnings.clear();
    }

    pub fn of(snapshot: Snapshot) -> Self {
        let traffic = |partition: Partition| {
            let serving = partition.logs.iter().filter(|log| log.bytes_out_per_sec > Rate(0.0));
            PartitionTraffic {
                bytes_in: partition.bytes_in_per_sec,
                bytes_out: partition.bytes_out_per_sec,
                recent: partition.recent,
                from_followers: serving.map(|log| (log.broker, log.bytes_out_per_sec)).collect(),
            }
        };
        let topics = snapshot.topics.into_iter();
        Self {
            topics: topics.map(|t| (t.name, t.id, t.partitions.into_iter().map(traffic).collect())).collect(),
            cpu_cores: snapshot.brokers.iter().filter_map(|broker| Some((broker.id, broker.cpu_cores?))).collect(),
            peak: snapshot.peak,
            warnings: snapshot.warnings,
        }
    }

    fn of_topic(&self, topic: &Topic) -> &[PartitionTraffic] {
        let found = self.topics.binary_search_by(|(name, ..)| name.cmp(&topic.name)).ok().map(|at| &self.topics[at]);
        found.filter(|(_, id, _)| *id == topic.id).map_or(&[], |(_, _, partitions)| partitions)
    }

    fn restore(&self, snapshot: &mut Snapshot) {
        for topic in &mut snapshot.topics {
            let kept = self.of_topic(topic);
            for (partition, traffic) in topic.partitions.iter_mut().zip(kept) {
                (partition.bytes_in_per_sec, partition.bytes_out_per_sec) = (traffic.bytes_in, traffic.bytes_out);
                partition.recent = traffic.recent;
                for &(broker, rate) in &traffic.from_followers {
                    let logs = partition.logs.iter_mut().filter(|log| log.broker == broker && !log.future);
                    logs.for_each(|log| log.bytes_out_per_sec = rate);
                }
            }
            // A partition that is newer than the figures had no traffic in their window.
            for partition in topic.partitions.iter_mut().skip(kept.len()) {
                (partition.bytes_in_per_sec, partition.bytes_out_per_sec) = (Some(Rate(0.0)), Some(Rate(0.0)));
            }
        }
        for broker in &mut snapshot.brokers {
            broker.cpu_cores = self.cpu_cores.get(&broker.id).copied();
        }
        (snapshot.peak, snapshot.traffic_source) = (self.peak, Some(TrafficSource::Prometheus));
    }

    fn estimate(&self, snapshot: &mut Snapshot) {
        for topic in &mut snapshot.topics {
            let kept = self.of_topic(topic);
            for (partition, traffic) in
                topic.partitions.iter_mut().zip(kept).filter(|(_, it)| it.bytes_in.is_some() || it.recent.is_some())
            {
                partition.estimated = Some(Box::new(EstimatedTraffic {
                    writes: traffic.recent.map(|recent| recent.bytes_in_per_sec).or(traffic.bytes_in),
                    reads: traffic.recent.map(|recent| recent.bytes_out_per_sec).or(traffic.bytes_out),
                    offsets: None,
                }));
            }
        }
    }
}
