//! What the rules ask of each topic.

use super::{brokers::BrokerLoads, unmet::Feasible};
use crate::model::{
    rules::{Rules, first_match},
    snapshot::{Partition, Snapshot, Storage, Topic},
};

/// Whether a new replica would stop `acks=all` writes, unless the topic's min ISR is lowered while it is copied.
pub fn lowers_min_isr(topic: &Topic, partition: &Partition) -> bool {
    topic.storage != Storage::Shared && partition.replicas.len() < topic.min_isr.unwrap_or(1) as usize
}

/// The most replicas in sync that any partition of the topic needs for a write. Min ISR is one value for the whole
/// topic, so lowering it for a partition with fewer replicas than this weakens the guarantee of a sibling.
pub fn highest_min_isr(topic: &Topic) -> usize {
    let replicas = topic.partitions.iter().map(|partition| partition.target().count());
    topic.needed_in_sync(replicas.max().filter(|_| topic.storage != Storage::Shared).unwrap_or(1))
}

/// The rules' patterns, matched once for a topic.
#[derive(Clone, Debug)]
pub struct TopicRules {
    pub pinned: bool,
    /// Whether it may be moved for balance.
    pub balanced: bool,
    /// For each member, whether placement rules keep the topic off it. Empty when none applies.
    barred: Vec<bool>,
    /// The replication factor that the rules ask for, whether or not it can be had.
    pub asked_replicas: Option<usize>,
    pub feasible: Feasible,
    highest_min_isr: usize,
}

impl TopicRules {
    pub fn new(topic: &Topic, snapshot: &Snapshot, rules: &Rules, cluster: &BrokerLoads) -> Self {
        let pinned = rules.pinned_topics.matches(&topic.name);
        let left_alone = rules.excluded_topics.matches(&topic.name) || rules.ignored_topics.matches(&topic.name);
        let mut barred = Vec::new();
        for rule in rules.placement.iter().filter(|rule| rule.topics.matches(&topic.name)) {
            barred.resize(cluster.members.len(), false);
            for broker in &snapshot.brokers {
                let outside = rule.only.as_ref().is_some_and(|only| !only.contains(broker));
                barred[cluster.index(broker.id)] |= outside || rule.avoid.contains(broker);
            }
        }
        let factor = first_match(&rules.replication_factor, &topic.name).filter(|_| topic.storage != Storage::Shared);
        Self {
            pinned,
            balanced: !pinned && !left_alone,
            barred,
            asked_replicas: factor.map(|&factor| factor as usize),
            feasible: Feasible::of(topic, snapshot, rules),
            highest_min_isr: highest_min_isr(topic),
        }
    }

    #[inline]
    pub fn allows(&self, member: usize) -> bool {
        self.barred.is_empty() || !self.barred[member]
    }

    /// Equal for topics that may be on the same brokers.
    pub fn barred(&self) -> &[bool] {
        &self.barred
    }

    pub fn is_placed(&self) -> bool {
        !self.barred.is_empty()
    }

    /// Whether a replica on this member is to be moved for the placement rules.
    pub fn must_leave(&self, member: usize) -> bool {
        !self.allows(member) && self.feasible.enforces_placement()
    }

    /// The replicas that a partition with `now` should have.
    pub fn wanted_replicas(&self, now: usize) -> usize {
        self.feasible.factor.unwrap_or(now)
    }

    /// Such a partition is copied only for a drain, a repair or a change of its replication factor.
    pub fn copy_weakens_siblings(&self, partition: &Partition) -> bool {
        partition.replicas.len() < self.highest_min_isr
    }
}
