//! Other people's throttle lists. They do nothing until a rate is set, and then share it with our copies.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::Timestamp;

use super::{
    lists::{EVERY_REPLICA, items},
    needs::Side,
};
use crate::model::{
    admin::{ListKey, RateKey, ThrottleQuery, ThrottleViews},
    ids::{BrokerId, PartitionId, TopicName},
    journal::{ActiveMove, ConfigChanges},
    snapshot::Snapshot,
    units::elapsed,
};

const READ_EVERY: Duration = Duration::from_secs(30);

#[derive(Debug, Default)]
pub struct OthersLists {
    read_at: Option<Timestamp>,
    /// So that a broker which does not answer is not the only one asked.
    failed_reads: usize,
    /// What the broker that was asked has said of its version.
    pub caps_min_isr: bool,
    /// No entries stands for `*`.
    lists: BTreeMap<(TopicName, ListKey), BTreeSet<(i32, BrokerId)>>,
}

impl OthersLists {
    pub fn is_known(&self) -> bool {
        self.read_at.is_some()
    }

    /// Every topic on one broker, if that is due.
    pub fn query(&self, snapshot: &Snapshot, now: Timestamp) -> Option<ThrottleQuery> {
        let is_due = self.read_at.is_none_or(|at| elapsed(at, now) >= READ_EVERY);
        let turn = self.failed_reads.checked_rem(snapshot.live_brokers().count())?;
        let broker = snapshot.live_brokers().nth(turn).filter(|_| is_due)?;
        Some([(broker.id, snapshot.topics.iter().map(|topic| topic.name.clone()).collect())].into())
    }

    pub fn take(&mut self, views: &ThrottleViews, ours: &ConfigChanges, now: Timestamp) {
        let Some(view) = views.values().next() else { return self.failed_reads += 1 };
        (self.read_at, self.caps_min_isr) = (Some(now), view.caps_min_isr);
        self.lists.clear();
        for (topic, key, text) in
            view.lists.iter().flat_map(|(topic, lists)| lists.iter().map(move |(&key, text)| (topic, key, text)))
        {
            let change = ours.lists.iter().find(|change| change.topic == *topic && change.key == key);
            let is_ours = |entry: &(i32, BrokerId)| {
                change
                    .is_some_and(|it| it.entries.iter().any(|own| !own.theirs && (own.partition, own.broker) == *entry))
            };
            let parsed = items(Some(text)).filter_map(|item| {
                let (partition, broker) = item.split_once(':')?;
                Some((partition.parse().ok()?, BrokerId(broker.parse().ok()?)))
            });
            let theirs: BTreeSet<_> = parsed.filter(|entry| !is_ours(entry)).collect();
            if !theirs.is_empty() || items(Some(text)).eq([EVERY_REPLICA]) {
                self.lists.insert((topic.clone(), key), theirs);
            }
        }
    }

    pub fn topics(&self) -> BTreeSet<&TopicName> {
        self.lists.keys().map(|(topic, _)| topic).collect()
    }

    /// What their replicas put under this rate. Absent while that is unknown.
    pub fn live_replication(&self, (broker, rate): Side, moves: &[ActiveMove], snapshot: &Snapshot) -> Option<f64> {
        self.read_at?;
        let mut total = 0.0;
        for ((name, _), entries) in self.lists.iter().filter(|((_, key), _)| key.rate() == rate) {
            let partitions = snapshot.topic(name).into_iter().flat_map(|topic| &topic.partitions);
            for partition in partitions.filter(|it| entries.is_empty() || entries.contains(&(it.partition, broker))) {
                let is_follower = |&id: &BrokerId| {
                    partition.leader() != Some(id) && !partition.adding().contains(&id) && snapshot.is_up(id)
                };
                let mut followers = partition.replicas.iter().copied().filter(is_follower);
                let id = || PartitionId::new(name, partition.partition);
                let is_counted =
                    || moves.iter().any(|it| it.receiver().is_some() && it.dirs.is_none() && it.partition == id());
                let streams = match rate {
                    RateKey::Leader if partition.leader() == Some(broker) && !is_counted() => followers.count(),
                    RateKey::Follower => usize::from(followers.any(|follower| follower == broker)),
                    RateKey::Leader | RateKey::LogDirs => 0,
                };
                if streams > 0 {
                    total += streams as f64 * partition.write_rate()?.0;
                }
            }
        }
        Some(total)
    }
}
