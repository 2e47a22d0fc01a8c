//! The traffic of every partition, from readings of Kafka's offsets.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;

use super::log_rates::LogRates;
use crate::model::{
    ids::{PartitionId, TopicId, TopicName, some_of},
    offsets::OffsetReading,
    settings::MetricsSettings,
    snapshot::{EstimatedTraffic, Partition, Snapshot, Topic, Traffic, TrafficSource},
    units::{Rate, after, elapsed},
};

/// A shorter sample moves leaders, and no data.
pub const LASTING_AFTER: Duration = Duration::from_secs(3600);
/// As a part of all writes.
const BUSY_TOPIC: f64 = 0.1;

#[derive(Clone, Debug, Default)]
pub struct OffsetRates {
    topics: BTreeMap<TopicName, (Option<TopicId>, Vec<LogRates>)>,
    /// When logs were first and last read, and commits.
    logs_read: Option<[Timestamp; 2]>,
    commits_read: Option<[Timestamp; 2]>,
    failure: Option<String>,
}

/// What a sample must be, to be used.
#[derive(Clone, Copy)]
pub struct Enough {
    pub length: Duration,
    pub lasting_length: Duration,
    pub not_before: Timestamp,
    /// A partition that has been read only once counts as idle, since the next reading will tell.
    pub allows_new: bool,
}

impl Enough {
    fn is_met(&self, read: Option<[Timestamp; 2]>, length: Duration) -> bool {
        read.is_some_and(|[first, last]| elapsed(first, last) >= length && last >= self.not_before)
    }
}

impl OffsetRates {
    /// `snapshot` is the one by which the reading was made.
    pub fn take(&mut self, snapshot: &Snapshot, reading: OffsetReading, began_at: Timestamp, ranges: &MetricsSettings) {
        let extend = |read: &mut Option<[Timestamp; 2]>| read.get_or_insert([began_at; 2])[1] = began_at;
        let OffsetReading { logs, failure, mut commits } = reading;
        let previous = self.logs_read.map(|[_, last]| last);
        extend(&mut self.logs_read);
        self.failure = failure.or(commits.as_ref().and_then(|commits| commits.as_ref().err().cloned()));
        let mut commits = commits.as_mut().and_then(|commits| commits.as_mut().ok());
        if commits.is_some() {
            // Reads from before a long pause must not pass for a sample that has lasted since.
            self.commits_read.take_if(|[_, last]| Some(*last) < previous && elapsed(*last, began_at) > ranges.window);
            extend(&mut self.commits_read);
        }
        self.topics.retain(|name, (id, _)| snapshot.topic(name).is_some_and(|topic| topic.id == *id));
        for topic in &snapshot.topics {
            let (_, all) = self.topics.entry(topic.name.clone()).or_insert_with(|| (topic.id.clone(), Vec::new()));
            all.resize_with(topic.partitions.len(), LogRates::default);
            for (partition, rates) in topic.partitions.iter().zip(all) {
                let id = PartitionId::new(&topic.name, partition.partition);
                let Some(&log) = logs.get(&id) else { continue };
                rates.take_log(topic, log, after(began_at, log.after), ranges);
                if let Some(commits) = &mut commits {
                    rates.take_commits(topic, commits.remove(&id).unwrap_or_default(), ranges);
                }
            }
        }
    }

    fn of_topic(&self, topic: &Topic) -> &[LogRates] {
        self.topics.get(&topic.name).filter(|(id, _)| *id == topic.id).map_or(&[], |(_, all)| all)
    }

    pub fn has_read_since(&self, moment: Timestamp) -> bool {
        self.logs_read.is_some_and(|[_, last]| last >= moment)
    }

    /// Writes each partition's offsets, and its writes as an estimate, where they are known.
    pub fn estimate(&self, snapshot: &mut Snapshot, enough: Enough) {
        let has_rates = enough.is_met(self.logs_read, enough.length);
        for topic in &mut snapshot.topics {
            let estimate = |rates: &LogRates| {
                let writes = rates.write_rate(topic).filter(|_| has_rates);
                let estimate = EstimatedTraffic { writes, reads: None, offsets: rates.offsets() };
                (rates.read_at() >= Some(enough.not_before)).then(|| Box::new(estimate))
            };
            let estimates: Vec<_> = self.of_topic(topic).iter().map(estimate).collect();
            topic.partitions.iter_mut().zip(estimates).for_each(|(partition, estimate)| partition.estimated = estimate);
        }
    }

    /// Writes the traffic of every partition, or of none, and then says why.
    pub fn write(&self, snapshot: &mut Snapshot, enough: Enough) -> Result<(), String> {
        if !enough.is_met(self.commits_read, enough.length) {
            return Err(self.failure.clone().unwrap_or_else(|| "Kafka's offsets are still being sampled".into()));
        }
        let (mut figures, mut unknown) = (Vec::new(), Vec::new());
        for topic in &snapshot.topics {
            for (at, partition) in topic.partitions.iter().enumerate() {
                match of_partition(topic, partition, self.of_topic(topic).get(at), enough) {
                    Some(traffic) => figures.push(traffic),
                    None => unknown.push(PartitionId::new(&topic.name, partition.partition)),
                }
            }
        }
        if !unknown.is_empty() {
            let why = self.failure.as_deref().unwrap_or("their logs have not shown how large new records are");
            return Err(format!("Kafka's offsets give no traffic for {}: {why}", some_of(unknown)));
        }
        let is_lasting = enough.is_met(self.commits_read, enough.lasting_length);
        let partitions = snapshot.topics.iter_mut().flat_map(|topic| &mut topic.partitions);
        for (partition, (recent, lasting)) in partitions.zip(figures) {
            partition.recent = Some(recent);
            partition.bytes_in_per_sec = is_lasting.then_some(lasting.bytes_in_per_sec);
            partition.bytes_out_per_sec = is_lasting.then_some(lasting.bytes_out_per_sec);
        }
        snapshot.traffic_source = Some(TrafficSource::Kafka);
        snapshot.warnings.extend(unread(snapshot));
        Ok(())
    }
}

/// MirrorMaker and Spark commit to no group, so a busy topic that seems unread may not be.
fn unread(snapshot: &Snapshot) -> Option<String> {
    let sum = |topic: &Topic, rate: fn(&Partition) -> Option<Rate>| -> f64 {
        topic.partitions.iter().filter_map(rate).map(|rate| rate.0).sum()
    };
    let all: f64 = snapshot.topics.iter().map(|topic| sum(topic, Partition::write_rate)).sum();
    let is_busy =
        |topic: &&Topic| sum(topic, Partition::write_rate) > BUSY_TOPIC * all && !topic.name.starts_with("__");
    let unread = snapshot.topics.iter().filter(is_busy).filter(|topic| sum(topic, Partition::read_rate) == 0.0);
    let names = Some(some_of(unread.map(|topic| &topic.name))).filter(|names| !names.is_empty())?;
    Some(format!(
        "no group commits offsets of {names}, so any reads of that are not counted; Prometheus would show them"
    ))
}

/// Its recent and its lasting traffic.
fn of_partition(
    topic: &Topic,
    partition: &Partition,
    rates: Option<&LogRates>,
    enough: Enough,
) -> Option<(Traffic, Traffic)> {
    let Some(rates) = rates.filter(|_| partition.leader().is_some()) else {
        // It has no leader, or is newer than the sample, so it had no traffic in it.
        return Some(Default::default());
    };
    rates.read_at().filter(|&at| at >= enough.not_before)?;
    match rates.recent(topic) {
        Some(recent) => Some((recent, rates.lasting().unwrap_or(recent))),
        None => (rates.is_new() && enough.allows_new).then(Default::default),
    }
}
