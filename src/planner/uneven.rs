//! What the rules cost: why brokers that are in their bands still carry unequal loads, and what would even them.

use crate::{
    load::{bands::Bands, brokers::BrokerLoads, demand::MEASURES, member::Member},
    model::{
        ids::{PartitionId, counted, named, some_of},
        rules::{Goal, Rules},
        snapshot::Snapshot,
    },
};

/// One sentence for each cause, told of the first goal that it affects.
pub fn shares(snapshot: &Snapshot, rules: &Rules, cluster: &BrokerLoads, goals: &[Goal]) -> Vec<String> {
    let (mut advice, mut told) = (Vec::new(), Vec::new());
    for (measure, &goal) in MEASURES.iter().enumerate().filter(|(_, goal)| goals.contains(goal)) {
        let percent = rules.goals[&goal].tolerance_percent;
        let unit = Bands::new(&cluster.members, &cluster.loads, measure, percent).unit;
        let uneven = Uneven { snapshot, cluster, goal, measure, unit, tolerance: f64::from(percent) / 100.0 };
        if let Some((cause, sentence)) = uneven.explain().filter(|(cause, _)| !told.contains(cause)) {
            told.push(cause);
            advice.push(sentence);
        }
    }
    advice
}

/// Keys keep to their partition, so more partitions would not shrink a compacted one, and would part an internal
/// topic's groups and transactions from their state.
pub fn cure_for_size(snapshot: &Snapshot, goal: Goal, id: &PartitionId) -> &'static str {
    let Some((topic, _)) = snapshot.find(id) else { return "" };
    match (goal, topic.name.starts_with("__")) {
        (Goal::Disk, internal) if internal || topic.compacted => {
            "Check that the log cleaner is running and compacts it"
        }
        (_, true) => "Find the client that is so busy in it",
        _ => "Spread that topic over more partitions or keys",
    }
}

#[derive(PartialEq)]
enum Cause {
    Oversized(PartitionId),
    Unmovable,
    Placement,
    Racks,
}

struct Uneven<'a> {
    snapshot: &'a Snapshot,
    cluster: &'a BrokerLoads,
    goal: Goal,
    measure: usize,
    /// The load that would fall to a broker of weight 1.
    unit: f64,
    tolerance: f64,
}

impl Uneven<'_> {
    fn sharing(&self) -> impl Iterator<Item = &Member> {
        self.cluster.members.iter().filter(|member| member.weight[self.measure] > 0.0)
    }

    /// Its share, over the one that it would have with no rules.
    fn ratio(&self, member: &Member) -> f64 {
        member.share[self.measure] / member.weight[self.measure]
    }

    fn explain(&self) -> Option<(Cause, String)> {
        let Self { goal, measure, .. } = *self;
        let oversized: Vec<_> = self.cluster.oversized.iter().filter(|it| it.goal == goal).collect();
        if let Some(largest) = oversized.iter().max_by(|a, b| a.load.total_cmp(&b.load)) {
            let others = some_of(oversized.iter().map(|it| &it.partition).filter(|&id| *id != largest.partition));
            let sentence = format!(
                "{} alone is {}, more than a broker's share of {goal}{}, so a broker that has it gets a larger share. {}.",
                largest.partition,
                goal.format(largest.load),
                if others.is_empty() { others } else { format!(" (as is {others})") },
                cure_for_size(self.snapshot, goal, &largest.partition)
            );
            return Some((Cause::Oversized(largest.partition.clone()), sentence));
        }
        if self.sharing().all(|member| (self.ratio(member) - 1.0).abs() <= self.tolerance) {
            return None;
        }
        let top = self.sharing().max_by(|a, b| self.ratio(a).total_cmp(&self.ratio(b)))?;
        let peers: Vec<_> = self.sharing().filter(|member| self.ratio(member) > self.ratio(top) - 1e-3).collect();
        let (brokers, more) = (named(peers.iter().map(|member| &member.id)), 100.0 * (self.ratio(top) - 1.0));
        let raised = format!("the share of {goal} on {brokers} is {more:.0}% above an even one");
        if top.fixed[measure] >= 0.999 * top.share[measure] * self.unit {
            let cure = match goal {
                Goal::Cpu => "Traffic does not explain that load, so no move would shift it",
                _ => "Take topics out of topics.exclude or topics.pinned, or give each topic one replication factor",
            };
            return Some((Cause::Unmovable, format!("Because of load that may not move, {raised}. {cure}.")));
        }
        if self.cluster.topics.iter().any(|topic| topic.is_placed()) {
            let cure =
                "Allow those brokers' topics on more brokers, or give each rack and pool the capacity for its load";
            return Some((Cause::Placement, format!("Under the placement rules, {raised}. {cure}.")));
        }
        let Some(rack) = self.snapshot.broker(top.id)?.rack.as_ref().filter(|_| !goal.follows_leaders()) else {
            let cure = "No broker can hold a partition twice, so only more brokers would let the larger ones take more";
            return (!goal.follows_leaders())
                .then(|| (Cause::Racks, format!("With so few brokers, {raised}. {cure}.")));
        };
        let in_rack = || self.sharing().filter(|member| member.rack == top.rack);
        let part = in_rack().map(|it| it.share[measure]).sum::<f64>()
            / self.sharing().map(|it| it.share[measure]).sum::<f64>();
        let sentence = format!(
            "Rack {rack} holds {:.0}% of the {} on {}, since replicas are spread over racks. So {raised}. Add a broker there.",
            100.0 * part,
            if goal == Goal::Disk { "data" } else { "load" },
            counted(in_rack().count(), "broker"),
        );
        Some((Cause::Racks, sentence))
    }
}
