//! Writes recent and lasting traffic into a snapshot, from exporters that count bytes for each topic.

use std::{
    collections::HashMap,
    hash::{DefaultHasher, Hash, Hasher},
};

use super::{
    history::History,
    recent::{Need, Recent},
    source::{ByBroker, ByTopic},
    split::{Counted, Share},
    weights::Weights,
};
use crate::model::{
    ids::{TopicId, TopicName},
    snapshot::{Partition, Snapshot, Storage, Topic, Traffic},
    units::Rate,
};

/// No topic's counters are left unread for longer than this many windows.
const OLDEST_COUNTERS: u64 = 3;
/// A quiet topic takes its turn as if it had this part of the mean topic's traffic.
const LEAST_TRAFFIC: f64 = 0.25;
/// More reads than this for each write are a consumer that catches up, and say nothing of the whole history.
const MOST_READERS: f64 = 20.0;

/// What earlier measurements showed of a topic.
#[derive(Default)]
struct Seen {
    id: Option<TopicId>,
    leaders: Option<u64>,
    /// When its leaders were first seen to differ from those before.
    changed_at: Option<i64>,
    follower_reads: bool,
    /// Each partition's traffic when the topic's counters were last read, and when that was.
    shares: Vec<Share>,
    read_at: i64,
}

impl Seen {
    fn traffic(&self) -> f64 {
        self.shares.iter().map(|share| share.bytes_in + share.all_out()).sum()
    }

    fn take(&mut self, topic: &Topic, snapshot: &Snapshot, recent: &Recent, now: i64) {
        let mut hasher = DefaultHasher::new();
        topic.partitions.iter().for_each(|partition| partition.leader().hash(&mut hasher));
        if self.leaders.replace(hasher.finish()).is_some_and(|before| before != hasher.finish()) {
            self.changed_at = Some(now);
        }
        let from_kafka = Weights::from_kafka(topic).filter(|_| recent.is_large);
        if !recent.topics.contains(&topic.name) {
            let writes = from_kafka.into_iter().flat_map(|weights| weights.values);
            return self.shares.iter_mut().zip(writes).for_each(|(share, writes)| share.bytes_in = writes);
        }
        let idle = ByBroker::new();
        let bytes_in = recent.bytes_in.get(&topic.name).unwrap_or(&idle);
        let bytes_out = recent.bytes_out.get(&topic.name).unwrap_or(&idle);
        let mut weights = from_kafka.unwrap_or_else(|| Weights::of(topic, bytes_in.values().sum(), &recent.growth));
        // A large cluster's are too rough to overrule the brokers' counts.
        weights.measured &= !recent.is_large;
        let counted = Counted { topic, bytes_in, bytes_out, weights: &weights };
        let window_start = recent.at.saturating_sub_unsigned(recent.seconds);
        let steady = self.changed_at.is_none_or(|at| at < window_start) && counted.fits_leaders();
        // Reads from a former leader look just like reads from a follower.
        if steady {
            self.follower_reads = counted.has_follower_reads(snapshot);
        }
        (self.id, self.shares, self.read_at) =
            (topic.id.clone(), counted.split(steady, self.follower_reads), recent.at);
    }
}

#[derive(Default)]
pub struct TopicMemory(HashMap<TopicName, Seen>);

impl TopicMemory {
    /// It grows with the time since a topic was read, and with its traffic.
    pub fn needs<'a>(&'a self, snapshot: &'a Snapshot, window: u64, at: i64) -> impl Fn(&TopicName) -> Need + 'a {
        let least = LEAST_TRAFFIC * self.0.values().map(Seen::traffic).sum::<f64>() / self.0.len().max(1) as f64;
        move |name| {
            let (seen, topic) = self.0.get(name).zip(snapshot.topic(name))?;
            let age = at.abs_diff(seen.read_at);
            let is_of_use = seen.id == topic.id && seen.shares.len() == topic.partitions.len();
            (is_of_use && age <= OLDEST_COUNTERS * window).then(|| age as f64 * seen.traffic().max(least).max(1.0))
        }
    }

    pub fn take(&mut self, snapshot: &Snapshot, recent: &Recent, now: i64) {
        self.0.retain(|name, _| snapshot.topic(name).is_some());
        for topic in &snapshot.topics {
            self.0.entry(topic.name.clone()).or_default().take(topic, snapshot, recent, now);
        }
    }

    pub fn traffic_of(&self, topic: &TopicName) -> f64 {
        self.0.get(topic).map_or(0.0, Seen::traffic)
    }

    /// With no history, lasting traffic stays unknown.
    pub fn write(&self, snapshot: &mut Snapshot, history: Option<&History>, window: u64) {
        for topic in &mut snapshot.topics {
            let Some(Seen { shares, .. }) = self.0.get(&topic.name) else { continue };
            let lasting = history.map(|history| lasting(topic, shares, window, history)).unwrap_or_default();
            for (at, (partition, share)) in topic.partitions.iter_mut().zip(shares).enumerate() {
                write_partition(partition, share, lasting.get(at).copied());
            }
        }
    }
}

impl Share {
    fn all_out(&self) -> f64 {
        self.bytes_out + self.followers_out.iter().map(|(_, amount)| amount).sum::<f64>()
    }
}

/// Bytes in, and bytes out from all replicas, for each partition. Leaders come and go in a long range, so the topic's
/// total is always divided as a whole.
fn lasting(topic: &Topic, shares: &[Share], window: u64, history: &History) -> Vec<(f64, f64)> {
    let as_recent = || shares.iter().map(|share| (share.bytes_in, share.all_out())).collect();
    if history.seconds == 0 || topic.storage == Storage::Shared {
        return as_recent();
    }
    let recent_in: f64 = shares.iter().map(|share| share.bytes_in).sum();
    let recent_out: f64 = shares.iter().map(Share::all_out).sum();
    let means = if history.uncounted.contains(&topic.name) {
        // Its logs show its writes, and each byte is taken to be read as often as it is now.
        let logged = Weights::of(topic, recent_in, &history.growth);
        if !logged.measured {
            return as_recent();
        }
        let written: f64 = logged.values.iter().sum();
        (written, if recent_in > 0.0 { written * (recent_out / recent_in).min(MOST_READERS) } else { recent_out })
    } else {
        let mean = |means: &ByTopic<f64>| means.get(&topic.name).copied().unwrap_or(0.0);
        (mean(&history.bytes_in), mean(&history.bytes_out))
    };
    // The window is a part of the history, even when the history was read before the topic's first write.
    let part = window as f64 / history.seconds as f64;
    let (total_in, total_out) = (means.0.max(recent_in * part), means.1.max(recent_out * part));
    let weights = Weights::of(topic, total_in, &history.growth);
    let all: Vec<_> = (0..shares.len()).collect();
    let divide = |total| weights.divide(topic, total, &all).map(|(_, part)| part);
    divide(total_in).zip(divide(total_out)).collect()
}

/// Lasting reads are shared between leader and followers as the recent ones are.
fn write_partition(partition: &mut Partition, recent: &Share, lasting: Option<(f64, f64)>) {
    let all_out = lasting.map_or(recent.all_out(), |(_, all_out)| all_out);
    let scale = if recent.all_out() > 0.0 { all_out / recent.all_out() } else { 0.0 };
    let mut by_followers = 0.0;
    for log in partition.logs.iter_mut().filter(|log| !log.future) {
        let served = recent.followers_out.iter().find(|(broker, _)| *broker == log.broker);
        log.bytes_out_per_sec = Rate(served.map_or(0.0, |(_, amount)| amount * scale));
        by_followers += log.bytes_out_per_sec.0;
    }
    partition.bytes_in_per_sec = lasting.map(|(bytes_in, _)| Rate(bytes_in));
    partition.bytes_out_per_sec = lasting.map(|_| Rate((all_out - by_followers).max(0.0)));
    partition.recent =
        Some(Traffic { bytes_in_per_sec: Rate(recent.bytes_in), bytes_out_per_sec: Rate(recent.bytes_out) });
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{ids::BrokerId, snapshot::EstimatedTraffic};

    /// Two topics, each with two partitions on broker 0.
    fn cluster() -> Snapshot {
        let partition = |partition| Partition { partition, replicas: vec![BrokerId(0)], ..Partition::default() };
        Snapshot::new(
            Vec::new(),
            ["busy", "quiet"].map(|name| Topic::new(name.into(), [0, 1].map(partition).into())).into(),
        )
    }

    /// Each byte is read twice.
    fn reading(at: i64, writes: &[(&str, f64)]) -> Recent {
        let mut recent = Recent { seconds: 300, at, is_large: true, ..Recent::default() };
        for &(topic, rate) in writes {
            recent.topics.insert(topic.into());
            recent.bytes_in.entry(topic).insert(BrokerId(0), rate);
            recent.bytes_out.entry(topic).insert(BrokerId(0), 2.0 * rate);
        }
        recent
    }

    #[test]
    fn busy_topics_are_read_more_often_and_none_is_left_for_long() {
        let (snapshot, mut memory) = (cluster(), TopicMemory::default());
        let needs = |memory: &TopicMemory, at| ["busy", "quiet"].map(|it| memory.needs(&snapshot, 300, at)(&it.into()));
        assert_eq!(needs(&memory, 0), [None; 2]);
        memory.take(&snapshot, &reading(0, &[("busy", 900.0), ("quiet", 0.0)]), 0);
        memory.take(&snapshot, &reading(60, &[("busy", 900.0)]), 60);
        assert!(needs(&memory, 120)[0] > needs(&memory, 120)[1] && needs(&memory, 120)[1] > Some(0.0));
        assert!(matches!(needs(&memory, 901), [Some(_), None]));
    }

    #[test]
    fn kafkas_offsets_divide_a_topic_and_keep_the_writes_of_an_unread_one_fresh() {
        let (mut snapshot, mut memory) = (cluster(), TopicMemory::default());
        memory.take(&snapshot, &reading(0, &[("busy", 400.0), ("quiet", 20.0)]), 0);
        for (partition, writes) in
            snapshot.topics.iter_mut().flat_map(|topic| topic.partitions.iter_mut().zip([30.0, 10.0]))
        {
            partition.estimated =
                Some(Box::new(EstimatedTraffic { writes: Some(Rate(writes)), ..EstimatedTraffic::default() }));
        }
        memory.take(&snapshot, &reading(60, &[("busy", 400.0)]), 60);
        memory.write(&mut snapshot, None, 300);
        let recent = snapshot.partitions().filter_map(|(_, partition)| partition.recent);
        let recent: Vec<_> = recent.map(|it| (it.bytes_in_per_sec.0, it.bytes_out_per_sec.0)).collect();
        assert_eq!(recent, [(300.0, 600.0), (100.0, 200.0), (30.0, 20.0), (10.0, 20.0)]);
        assert!(snapshot.has_only_recent_traffic());
    }
}
