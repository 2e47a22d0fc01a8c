//! Writes recent and lasting traffic into a snapshot, from exporters that count bytes for each topic.

use std::{
    collections::HashMap,
    hash::{DefaultHasher, Hash, Hasher},
};

use super::{
    dialect::{Flow, InAndOut},
    history::History,
    source::{ByBroker, ByPartition, ByTopic, Growth, Source},
    split::{Counted, Share},
    weights::Weights,
};
use crate::{
    engine::ports::MetricsError,
    model::{
        ids::TopicName,
        snapshot::{Partition, Snapshot, Storage, Topic, Traffic},
        units::Rate,
    },
};

/// The figures of one window.
pub struct Recent {
    seconds: u64,
    at: i64,
    bytes_in: ByTopic<ByBroker>,
    bytes_out: ByTopic<ByBroker>,
    growth: Growth,
    bytes_per_offset: ByPartition,
}

impl Recent {
    pub async fn read(source: &Source, flows: &InAndOut<Flow>, seconds: u64, at: i64) -> Result<Self, MetricsError> {
        let (bytes_in, bytes_out) = tokio::try_join!(
            source.topic_rates(&flows.bytes_in, seconds, at),
            source.topic_rates(&flows.bytes_out, seconds, at),
        )?;
        let growth = source.growth(seconds, at).await?;
        let bytes_per_offset = source.bytes_per_offset(at).await?;
        Ok(Self { seconds, at, bytes_in, bytes_out, growth, bytes_per_offset })
    }

    pub fn has_no_topic(&self) -> bool {
        self.bytes_in.is_empty()
    }
}

/// What earlier measurements showed of a topic.
struct Seen {
    leaders: u64,
    /// When its leaders were first seen to differ from those before.
    changed_at: Option<i64>,
    follower_reads: bool,
}

#[derive(Default)]
pub struct TopicMemory(HashMap<TopicName, Seen>);

impl TopicMemory {
    pub fn write(&mut self, snapshot: &mut Snapshot, recent: &Recent, history: &History, now: i64) {
        self.0.retain(|name, _| snapshot.topic(name).is_some());
        for at in 0..snapshot.topics.len() {
            let topic = &snapshot.topics[at];
            let shares = self.split(topic, snapshot, recent, now);
            let lasting = lasting(topic, &shares, recent, history);
            for ((partition, share), lasting) in snapshot.topics[at].partitions.iter_mut().zip(&shares).zip(lasting) {
                write_partition(partition, share, lasting);
            }
        }
    }

    fn split(&mut self, topic: &Topic, snapshot: &Snapshot, recent: &Recent, now: i64) -> Vec<Share> {
        let idle = ByBroker::new();
        let bytes_in = recent.bytes_in.get(&topic.name).unwrap_or(&idle);
        let bytes_out = recent.bytes_out.get(&topic.name).unwrap_or(&idle);
        let weights = Weights::of(topic, bytes_in.values().sum(), &recent.growth, &recent.bytes_per_offset);
        let counted = Counted { topic, bytes_in, bytes_out, weights: &weights };

        let mut hasher = DefaultHasher::new();
        topic.partitions.iter().for_each(|partition| partition.leader().hash(&mut hasher));
        let leaders = hasher.finish();
        let first_sight = Seen { leaders, changed_at: None, follower_reads: false };
        let seen = self.0.entry(topic.name.clone()).or_insert(first_sight);
        if seen.leaders != leaders {
            (seen.leaders, seen.changed_at) = (leaders, Some(now));
        }
        let window_start = recent.at.saturating_sub_unsigned(recent.seconds);
        let steady = seen.changed_at.is_none_or(|at| at < window_start) && counted.fits_leaders();
        // Reads from a former leader look just like reads from a follower.
        if steady {
            seen.follower_reads = counted.has_follower_reads(snapshot);
        }
        counted.split(steady, seen.follower_reads)
    }
}

impl Share {
    fn all_out(&self) -> f64 {
        self.bytes_out + self.followers_out.iter().map(|(_, amount)| amount).sum::<f64>()
    }
}

/// Bytes in, and bytes out from all replicas, for each partition. Leaders come and go in a long range, so the topic's
/// total is always divided as a whole.
fn lasting(topic: &Topic, shares: &[Share], recent: &Recent, history: &History) -> Vec<(f64, f64)> {
    if history.seconds == 0 || topic.storage == Storage::Shared {
        return shares.iter().map(|share| (share.bytes_in, share.all_out())).collect();
    }
    // The window is a part of the history, even when the history was read before the topic's first write.
    let part = recent.seconds as f64 / history.seconds as f64;
    let total = |means: &ByTopic<f64>, recent: f64| means.get(&topic.name).copied().unwrap_or(0.0).max(recent * part);
    let total_in = total(&history.bytes_in, shares.iter().map(|share| share.bytes_in).sum());
    let total_out = total(&history.bytes_out, shares.iter().map(Share::all_out).sum());
    let weights = Weights::of(topic, total_in, &history.growth, &recent.bytes_per_offset);
    let all: Vec<_> = (0..shares.len()).collect();
    let divide = |total| weights.divide(topic, total, &all).map(|(_, part)| part);
    divide(total_in).zip(divide(total_out)).collect()
}

/// Lasting reads are shared between leader and followers as the recent ones are.
fn write_partition(partition: &mut Partition, recent: &Share, (lasting_in, lasting_out): (f64, f64)) {
    let scale = if recent.all_out() > 0.0 { lasting_out / recent.all_out() } else { 0.0 };
    let mut by_followers = 0.0;
    for log in partition.logs.iter_mut().filter(|log| !log.future) {
        let served = recent.followers_out.iter().find(|(broker, _)| *broker == log.broker);
        log.bytes_out_per_sec = Rate(served.map_or(0.0, |(_, amount)| amount * scale));
        by_followers += log.bytes_out_per_sec.0;
    }
    partition.bytes_in_per_sec = Some(Rate(lasting_in));
    partition.bytes_out_per_sec = Some(Rate((lasting_out - by_followers).max(0.0)));
    partition.recent =
        Some(Traffic { bytes_in_per_sec: Rate(recent.bytes_in), bytes_out_per_sec: Rate(recent.bytes_out) });
}
