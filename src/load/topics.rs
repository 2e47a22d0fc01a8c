//! What the rules ask of each topic.

use std::collections::BTreeMap;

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
    /// Whether only a drain or a repair moves it.
    pub diskless: bool,
    /// Whether each replica keeps its rack and its place in the list, which the search would not see to.
    pub keeps_places: bool,
    /// Whether it may be moved for balance.
    pub balanced: bool,
    /// For each member, whether placement rules keep the topic off it. Empty when none applies.
    barred: Vec<bool>,
    /// The replication factor that the rules ask for, whether or not it can be had.
    pub asked_replicas: Option<usize>,
    pub feasible: Feasible,
    highest_min_isr: usize,
    /// For the partitions that have a placement rule of their own.
    of_partitions: BTreeMap<i32, Self>,
}

impl TopicRules {
    pub fn new(topic: &Topic, snapshot: &Snapshot, rules: &Rules, cluster: &BrokerLoads) -> Self {
        let is_free = topic.kept_from_balance_by(snapshot).is_none();
        let sole_rack = topic.constraints.as_ref().and_then(|it| it.sole_rack()).filter(|_| is_free);
        let barred = |partition| {
            let is_outside = |id| snapshot.broker(id).is_none_or(|broker| broker.rack.as_ref() != sole_rack);
            let members = cluster.members.iter().filter(|_| sole_rack.is_some());
            let mut barred: Vec<_> = members.map(|member| is_outside(member.id)).collect();
            for rule in rules.placements(&topic.name, partition) {
                barred.resize(cluster.members.len(), false);
                snapshot.brokers.iter().for_each(|broker| barred[cluster.index(broker.id)] |= !rule.allows(broker));
            }
            barred
        };
        let factor = first_match(&rules.replication_factor, &topic.name).filter(|_| topic.has_free_factor());
        let whole = Self {
            pinned: rules.pins(topic),
            diskless: topic.diskless.is_some(),
            keeps_places: topic.constraints.is_some() && !is_free,
            balanced: rules.balances(topic, snapshot),
            barred: barred(None),
            asked_replicas: factor.map(|&factor| factor as usize),
            feasible: Feasible::of(topic, snapshot, rules),
            highest_min_isr: highest_min_isr(topic),
            of_partitions: BTreeMap::new(),
        };
        let placed = rules.placed_partitions(&topic.name).into_iter();
        let of_partitions = placed.map(|number| (number, Self { barred: barred(Some(number)), ..whole.clone() }));
        Self { of_partitions: of_partitions.collect(), ..whole }
    }

    /// With the placement rules that name this partition. Fair shares go by those of the whole topic.
    #[inline]
    pub fn of(&self, partition: &Partition) -> &Self {
        if self.of_partitions.is_empty() { self } else { self.of_partitions.get(&partition.partition).unwrap_or(self) }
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
        !self.barred.is_empty() || !self.of_partitions.is_empty()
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
