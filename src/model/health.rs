//! The faults of a cluster, as the safety rules define them.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::Timestamp;

use super::{
    ids::{BrokerId, PartitionId, some_of},
    journal::ActiveMove,
    rules::Rules,
    snapshot::{Partition, Snapshot, Storage, Topic},
    units::elapsed,
};

/// A partition that moves on shared storage has its new leader well within this, unless the storage is in trouble.
const OPENS_WITHIN: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Health {
    /// Brokers that hold replicas and are down.
    pub down: BTreeSet<BrokerId>,
    /// Those of them that only we cannot reach: Kafka lists them, and keeps them in sync.
    pub unreachable: BTreeSet<BrokerId>,
    /// Live brokers with a replica out of sync that is not being added.
    pub lagging: BTreeSet<BrokerId>,
    pub failed_dirs: BTreeSet<BrokerId>,
    pub offline: Vec<PartitionId>,
    pub under_min_isr: Vec<PartitionId>,
    pub under_replicated: Vec<PartitionId>,
    /// Partitions whose only replica is on a broker that we have stopped waiting for. They hold nothing up.
    pub stranded: Vec<PartitionId>,
    /// Reassignments that are not ours.
    pub others_moves: Vec<PartitionId>,
}

impl Health {
    /// `long_down` names the brokers that have been down for longer than a restart takes.
    pub fn of(snapshot: &Snapshot, rules: &Rules, moves: &[ActiveMove], long_down: &BTreeSet<BrokerId>) -> Self {
        let ours: BTreeMap<_, _> =
            moves.iter().map(|active| ((&active.partition.topic, active.partition.partition), active)).collect();
        let mut health = Self::default();
        for topic in &snapshot.topics {
            let ignored = rules.ignored_topics.matches(&topic.name);
            for partition in &topic.partitions {
                let active = ours.get(&(&topic.name, partition.partition)).copied();
                let id = || PartitionId::new(&topic.name, partition.partition);
                if partition.moving.is_some() && !active.is_some_and(|active| active.is_listed(partition)) {
                    health.others_moves.push(id());
                }
                match partition.replicas[..] {
                    _ if ignored || !topic.occupies(partition) => {}
                    [only] if long_down.contains(&only) => health.stranded.push(id()),
                    _ => health.examine(snapshot, topic, partition, active),
                }
            }
        }
        health.unreachable = &kept_in_sync(snapshot) & &health.down;
        // A failed dir stays failed until its broker restarts, but is a fault only while replicas are missing from it.
        let failed = snapshot.live_brokers().filter(|broker| broker.log_dirs.iter().any(|dir| dir.failed));
        health.failed_dirs = failed.map(|broker| broker.id).filter(|id| health.lagging.contains(id)).collect();
        health
    }

    /// A move on shared storage excuses its partition's lack of a leader only for a moment.
    pub fn add_slow_openings(&mut self, snapshot: &Snapshot, rules: &Rules, moves: &[ActiveMove], now: Timestamp) {
        let is_late = |active: &&ActiveMove| {
            let is_opening = |(topic, partition): (&Topic, &Partition)| {
                topic.storage == Storage::Shared && partition.replicas == active.to && partition.leader().is_none()
            };
            active.is_submitted()
                && elapsed(active.since, now) >= OPENS_WITHIN
                && snapshot.find(&active.partition).is_some_and(is_opening)
                && !rules.ignored_topics.matches(&active.partition.topic)
                && !self.stranded.contains(&active.partition)
        };
        let late: Vec<_> = moves.iter().filter(is_late).map(|active| active.partition.clone()).collect();
        self.offline.extend(late);
    }

    fn examine(&mut self, snapshot: &Snapshot, topic: &Topic, partition: &Partition, active: Option<&ActiveMove>) {
        let active = active.filter(|active| active.is_submitted());
        self.down.extend(partition.replicas.iter().filter(|&&broker| !snapshot.is_up(broker)));
        if topic.storage == Storage::Shared && active.is_some_and(|active| partition.replicas == active.to) {
            return;
        }
        // Metadata can still show our new replica after the controller has stopped listing its move.
        // Once the old replica has gone, the new one has been in sync, and it is a fault if it no longer is.
        let is_unfinished = |active: &&ActiveMove| active.from.iter().all(|broker| partition.replicas.contains(broker));
        let our_new = active.filter(is_unfinished).and_then(ActiveMove::adding);
        let settled = || {
            let replicas = partition.replicas.iter().copied();
            replicas.filter(move |broker| !partition.adding().contains(broker) && Some(*broker) != our_new)
        };
        let id = || PartitionId::new(&topic.name, partition.partition);
        // An observer may stand in for a replica that is out of sync.
        let wanted = topic.without_observers(partition.replicas.len());
        let is_whole = wanted < partition.replicas.len() && partition.isr().len() >= wanted;
        let is_behind = |&id: &BrokerId| !partition.isr().contains(&id) && !topic.is_observer(&partition.replicas, id);
        let mut behind = settled().filter(|broker| !is_whole && is_behind(broker)).peekable();
        if partition.leader().is_none() {
            self.offline.push(id());
        } else if partition.isr().len() < topic.needed_in_sync(settled().count()) {
            self.under_min_isr.push(id());
        } else if behind.peek().is_some() {
            self.under_replicated.push(id());
        }
        self.lagging.extend(behind.filter(|&broker| snapshot.is_up(broker)));
    }

    pub fn faulty_partitions(&self) -> usize {
        self.offline.len() + self.under_min_isr.len() + self.under_replicated.len()
    }

    pub fn has_fault(&self) -> bool {
        !self.down.is_empty() || self.faulty_partitions() > 0
    }

    /// Names the brokers and partitions at fault.
    pub fn describe(&self) -> String {
        let down = self.down.iter().map(|broker| match self.unreachable.contains(broker) {
            true => format!("we cannot reach broker {broker}, though Kafka has it in sync (check the network to it)"),
            false => format!("broker {broker} is down"),
        });
        let lagging = self.lagging.iter().map(|broker| {
            if self.failed_dirs.contains(broker) {
                format!("broker {broker} has a failed log dir")
            } else {
                format!("broker {broker} is out of sync")
            }
        });
        let partitions = [
            ("offline", &self.offline),
            ("under min ISR", &self.under_min_isr),
            ("under-replicated", &self.under_replicated),
        ];
        let partitions = partitions.into_iter().filter(|(_, partitions)| !partitions.is_empty());
        let brokers = Some(some_of(down.chain(lagging))).filter(|text| !text.is_empty());
        let partitions = partitions.map(|(state, partitions)| format!("{state}: {}", some_of(partitions)));
        brokers.into_iter().chain(partitions).collect::<Vec<_>>().join("; ")
    }
}

/// The brokers that do not answer us and still replicate. A leader stays in its own ISR whatever ails it, so only what a
/// broker follows counts.
pub fn kept_in_sync(snapshot: &Snapshot) -> BTreeSet<BrokerId> {
    let replicates = |&id: &BrokerId| {
        let partitions = snapshot.partitions().filter(|(topic, it)| !topic.is_observer(&it.replicas, id));
        let partitions = partitions.map(|(_, partition)| partition);
        let followed = partitions.filter(|it| it.replicas.contains(&id) && it.leader() != Some(id));
        followed.map(|partition| partition.isr().contains(&id)).max().unwrap_or(true)
    };
    snapshot.brokers.iter().filter(|broker| broker.unreachable).map(|broker| broker.id).filter(replicates).collect()
}
