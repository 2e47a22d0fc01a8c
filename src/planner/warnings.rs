//! What a plan could not know, what it leaves out, and what it changes besides replicas.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    load::{
        brokers::{BrokerLoads, is_offline},
        copy::outruns,
        demand::{DISK, copy_size},
        finder::located,
        member::Member,
        topics::{highest_min_isr, lowers_min_isr},
    },
    model::{
        ids::{BrokerId, PartitionId, some_of},
        plan::{Move, PlanRequest},
        rules::{Goal, Rules},
        snapshot::{Partition, Snapshot},
        units::Rate,
    },
};

pub fn warnings(
    snapshot: &Snapshot,
    rules: &Rules,
    request: &PlanRequest,
    cluster: &BrokerLoads,
    moves: &[Move],
) -> Vec<String> {
    let mut warnings = skipped_goals(rules, cluster);
    let lists = [
        partitions_left_out(snapshot, request, rules.goals.contains_key(&Goal::Disk) && cluster.is_known(Goal::Disk)),
        brokers_at_fault(snapshot, rules, request, cluster),
        uncertain_copies(snapshot, request, cluster, moves),
        lowered_min_isr(snapshot, moves),
    ];
    let lists = lists.into_iter().flatten().filter(|(_, names)| !names.is_empty());
    warnings.extend(lists.map(|(what, names)| format!("{what}: {names}.")));
    warnings
}

/// Statements, each with the names that it is true of, which may be none.
type Lists = Vec<(String, String)>;

fn skipped_goals(rules: &Rules, cluster: &BrokerLoads) -> Vec<String> {
    let have = |count: usize| format!("{count} partition{}", if count == 1 { " has" } else { "s have" });
    let unknown = rules.goals.keys().filter(|&&goal| !cluster.is_known(goal)).map(|&goal| {
        let lack = match goal {
            Goal::Disk => format!("{} no size", have(cluster.without_size)),
            _ if cluster.without_traffic == 0 => "a broker's CPU use is unknown".to_owned(),
            _ => format!("{} no traffic figures", have(cluster.without_traffic)),
        };
        format!("The {goal} goal is skipped: {lack}.")
    });
    unknown.collect()
}

fn partitions_left_out(snapshot: &Snapshot, request: &PlanRequest, balances_disks: bool) -> Lists {
    let those = |test: &dyn Fn(&Partition) -> bool| {
        let found = snapshot.partitions().filter(|(_, partition)| test(partition));
        let ids = found.map(|(topic, partition)| PartitionId::new(&topic.name, partition.partition));
        some_of(ids.filter(|id| !request.left_alone.contains(id)))
    };
    let no_size =
        snapshot.partitions().filter(|(topic, it)| copy_size(topic, it).is_none() && !is_offline(snapshot, it));
    let no_size = no_size.filter(|_| balances_disks).map(|(topic, it)| PartitionId::new(&topic.name, it.partition));
    vec![
        ("Counted as empty because their size is unknown".into(), some_of(no_size)),
        ("Left alone because they are offline".into(), those(&|partition| is_offline(snapshot, partition))),
        ("Left alone because they are being moved".into(), those(&|partition| partition.moving.is_some())),
        ("Not copied, after repeated failures".into(), some_of(request.set_aside.difference(&request.left_alone))),
    ]
}

fn brokers(cluster: &BrokerLoads, test: impl Fn(&Member) -> bool) -> String {
    some_of(cluster.members.iter().filter(|member| test(member)).map(|member| member.id))
}

fn brokers_at_fault(snapshot: &Snapshot, rules: &Rules, request: &PlanRequest, cluster: &BrokerLoads) -> Lists {
    let stays = |id: BrokerId| !request.lost.contains(&id) && !rules.drain.contains(&id);
    let has_racks = cluster.members.iter().any(|member| member.rack.is_some());
    let hides = |id| snapshot.broker(id).is_some_and(|broker| broker.hidden_replicas > 0);
    vec![
        (
            "Brokers that are down keep their replicas and gain none".into(),
            brokers(cluster, |member| !member.up && stays(member.id)),
        ),
        (
            "Brokers with no rack add nothing to a partition's spread".into(),
            brokers(cluster, |member| has_racks && member.up && member.rack.is_none()),
        ),
        (
            "Draining brokers hold replicas of topics that we may not describe".into(),
            brokers(cluster, |member| member.draining && hides(member.id)),
        ),
    ]
}

fn uncertain_copies(snapshot: &Snapshot, request: &PlanRequest, cluster: &BrokerLoads, moves: &[Move]) -> Lists {
    let copies = || located(snapshot, moves).filter(|(step, _)| step.copies() && step.dirs.is_none());
    let gaining: BTreeSet<_> = moves.iter().filter(|step| step.copies()).flat_map(Move::gained).collect();
    let without_size = copies().filter(|(_, (topic, partition))| copy_size(topic, partition).is_none());
    let slow: Vec<_> =
        copies().filter_map(|(step, (_, partition))| Some((step, outruns(partition, request.throttle)?))).collect();
    let needed = Rate(slow.iter().map(|(_, rate)| rate.0).fold(0.0, f64::max));
    vec![
        (
            "The disk limit cannot be kept on brokers of unknown capacity".into(),
            brokers(cluster, |member| member.limit[DISK].is_infinite() && gaining.contains(&member.id)),
        ),
        (
            "The bytes to copy leave out partitions of unknown size".into(),
            some_of(without_size.map(|(step, _)| step.id())),
        ),
        (
            format!("At {}, some copies cannot outrun their partitions' writes and need {needed}", request.throttle),
            some_of(slow.iter().map(|(step, _)| step.id())),
        ),
    ]
}

fn lowered_min_isr(snapshot: &Snapshot, moves: &[Move]) -> Lists {
    // For each topic: the lowest value that it will get, and the highest that one of its partitions relies on.
    let mut lowered = BTreeMap::new();
    for (step, (topic, partition)) in located(snapshot, moves) {
        if step.gained().next().is_some() && lowers_min_isr(topic, partition) {
            let (lowest, highest) = lowered.entry(&topic.name).or_insert_with(|| (usize::MAX, highest_min_isr(topic)));
            *lowest = step.from.len().min(*lowest);
            // A partition that has grown is such a sibling to the next.
            if topic.partitions.len() > 1 {
                *highest = topic.needed_in_sync(step.to.len()).max(*highest);
            }
        }
    }
    let weakened = lowered.iter().filter(|(_, (lowest, highest))| lowest < highest);
    vec![
        (
            "On Kafka 3.7 and later, min.insync.replicas is lowered during the move and then restored, so that \
             partitions with fewer replicas than that keep taking writes"
                .into(),
            some_of(lowered.keys()),
        ),
        (
            "Meanwhile, partitions that have more replicas take acks=all writes with fewer replicas in sync than usual"
                .into(),
            some_of(weakened.map(|(topic, _)| topic)),
        ),
    ]
}
