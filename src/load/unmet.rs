//! Replication factors and placements that this cluster cannot give a topic. Nothing is moved for them.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use crate::model::{
    ids::{BrokerId, TopicName, counted, some_of},
    rules::{Rules, first_match},
    snapshot::{Partition, Snapshot, Topic},
};

#[derive(Clone, Debug, PartialEq)]
pub struct UnmetRule {
    pub topics: Vec<TopicName>,
    pub cause: Cause,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    FactorUnderMinIsr { factor: usize, min_isr: usize },
    FactorAboveBrokers(Shortage),
    Placement(Shortage),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Shortage {
    replicas: usize,
    brokers: usize,
    /// Named by the topic's placement rules, and not in the cluster.
    unknown: BTreeSet<BrokerId>,
}

/// One entry for each cause. Pinned and diskless topics are left out, since no rule moves them.
pub fn unmet_rules(snapshot: &Snapshot, rules: &Rules) -> Vec<UnmetRule> {
    let mut topics = BTreeMap::<Cause, Vec<TopicName>>::new();
    for topic in snapshot.topics.iter().filter(|topic| !rules.keeps_leaders(topic)) {
        for cause in Feasible::of(topic, snapshot, rules).unmet {
            topics.entry(cause).or_default().push(topic.name.clone());
        }
    }
    topics.into_iter().map(|(cause, topics)| UnmetRule { topics, cause }).collect()
}

/// What of its rules a topic can be given. A rule is met for all its partitions, or for none.
#[derive(Clone, Debug, Default)]
pub struct Feasible {
    /// The replication factor to move towards.
    pub factor: Option<usize>,
    pub unmet: Vec<Cause>,
}

impl Feasible {
    pub fn of(topic: &Topic, snapshot: &Snapshot, rules: &Rules) -> Self {
        let factor = first_match(&rules.replication_factor, &topic.name).filter(|_| topic.has_free_factor());
        let factor = factor.map(|&factor| factor as usize);
        if factor.is_none() && !rules.placement.iter().any(|rule| rule.topics.matches(&topic.name)) {
            return Self::default();
        }
        let placed = rules.placed_partitions(&topic.name);
        let others = topic.partitions.iter().filter(|partition| !placed.contains(&partition.partition)).collect();
        let own = placed.iter().filter_map(|&number| Some((Some(number), vec![topic.partition(number)?])));
        let groups = [(None, others)].into_iter().chain(own);
        let holders: Vec<_> =
            groups.map(|(number, group)| Holders::new(topic, number, group, snapshot, rules)).collect();
        let unmet_factor = factor.and_then(|factor| holders.iter().find_map(|it| it.unmet_factor(factor)));
        let factor = factor.filter(|_| unmet_factor.is_none());
        let unmet_placement = holders.iter().find_map(|it| it.unmet_placement(factor));
        Self { factor, unmet: unmet_factor.into_iter().chain(unmet_placement).collect() }
    }

    /// Whether replicas are moved off the brokers that placement rules bar. Such brokers gain none either way.
    pub fn enforces_placement(&self) -> bool {
        !self.unmet.iter().any(|cause| matches!(cause, Cause::Placement(_)))
    }
}

/// The brokers that may hold some partitions of a topic. One that is down counts, since it may come back.
struct Holders<'a> {
    topic: &'a Topic,
    partitions: Vec<&'a Partition>,
    snapshot: &'a Snapshot,
    rules: &'a Rules,
    barred: BTreeSet<BrokerId>,
    /// Those that may gain a replica.
    open: BTreeSet<BrokerId>,
}

impl<'a> Holders<'a> {
    fn new(
        topic: &'a Topic,
        number: Option<i32>,
        partitions: Vec<&'a Partition>,
        snapshot: &'a Snapshot,
        rules: &'a Rules,
    ) -> Self {
        let (mut barred, mut open) = (BTreeSet::new(), BTreeSet::new());
        for broker in &snapshot.brokers {
            if !rules.placements(&topic.name, number).all(|rule| rule.allows(broker)) {
                barred.extend((!broker.down).then_some(broker.id));
            } else if !rules.drain.contains(&broker.id) && !rules.exclude.contains(&broker.id) {
                open.insert(broker.id);
            }
        }
        Self { topic, partitions, snapshot, rules, barred, open }
    }

    fn unmet_factor(&self, factor: usize) -> Option<Cause> {
        let (partitions, min_isr) = (&self.partitions, self.topic.min_isr.unwrap_or(1) as usize);
        if factor < min_isr && partitions.iter().any(|partition| partition.target().count() > factor) {
            return Some(Cause::FactorUnderMinIsr { factor, min_isr });
        }
        let mut growing = partitions.iter().filter(|partition| partition.target().count() < factor);
        growing.find_map(|partition| self.shortage(partition, factor)).map(Cause::FactorAboveBrokers)
    }

    fn unmet_placement(&self, factor: Option<usize>) -> Option<Cause> {
        let mut misplaced = self.partitions.iter().filter(|p| p.target().any(|id| self.barred.contains(&id)));
        misplaced.find_map(|p| self.shortage(p, factor.unwrap_or(p.target().count()))).map(Cause::Placement)
    }

    fn shortage(&self, partition: &Partition, replicas: usize) -> Option<Shortage> {
        let may_only_stay =
            |id: &BrokerId| !self.open.contains(id) && !self.barred.contains(id) && !self.rules.drain.contains(id);
        let brokers = self.open.len() + partition.target().filter(may_only_stay).count();
        let placements = self.rules.placements(&self.topic.name, Some(partition.partition));
        let named = placements.filter_map(|rule| rule.only.as_ref()).flat_map(|only| only.ids.iter().copied());
        let unknown = named.filter(|&id| self.snapshot.broker(id).is_none());
        (brokers < replicas).then(|| Shortage { replicas, brokers, unknown: unknown.collect() })
    }
}

impl fmt::Display for UnmetRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let topics = some_of(&self.topics);
        match &self.cause {
            Cause::FactorUnderMinIsr { factor, min_isr } => write!(
                f,
                "{topics} cannot get a replication factor of {factor}: that is under the min.insync.replicas of \
                 {min_isr}. Lower that first, or ask for more replicas."
            ),
            Cause::FactorAboveBrokers(shortage) => {
                write!(f, "{topics} cannot get a replication factor of {}: {shortage}", shortage.replicas)
            }
            Cause::Placement(shortage) => write!(
                f,
                "{topics} cannot follow the placement rules with {}: {shortage}",
                counted(shortage.replicas, "replica")
            ),
        }
    }
}

impl fmt::Display for Shortage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "only {} may hold a replica", counted(self.brokers, "broker"))?;
        if self.unknown.is_empty() {
            f.write_str(
                ", not counting any that are draining, excluded or barred by placement. Add or allow a broker, or ask \
                 for fewer replicas.",
            )
        } else {
            write!(f, ", and the cluster has no broker {}. Correct the placement's ids.", some_of(&self.unknown))
        }
    }
}
