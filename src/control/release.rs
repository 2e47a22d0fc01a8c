//! Gives a broker back the very leadership that it had before its demotion.

use std::collections::BTreeMap;

use crate::{
    model::{
        ids::BrokerId,
        journal::Memory,
        plan::{Move, Purpose},
        rules::Rules,
        snapshot::{Partition, Snapshot, Storage, Topic},
    },
    planner::given::move_to,
};

/// Of the journal: about 25,000 partitions. A broker's others come back with the next balancing of leaders.
const MOST_BYTES: usize = 300_000;

/// Notes the order of each partition that a demoted broker should lead, and forgets those that need nothing more.
pub fn remember(memory: &mut Memory, snapshot: &Snapshot, rules: &Rules) {
    memory.before_demotion.retain(|name, orders| {
        let Some(topic) = snapshot.topic(name).filter(|topic| !rules.keeps_leaders(topic)) else { return false };
        orders.retain(|&number, order| {
            let partition = topic.partition(number);
            partition.and_then(|it| Some((it, restored(topic, it, order)?))).is_some_and(|(partition, goal)| {
                let is_back = partition.replicas == goal && partition.leader() == Some(goal[0]);
                !rules.drain.contains(&goal[0]) && (rules.demote.contains(&goal[0]) || !is_back)
            })
        });
        !orders.is_empty()
    });
    let mut bytes = memory.bytes_of_orders();
    let topics = snapshot.topics.iter().filter(|it| !rules.demote.is_empty() && !rules.keeps_leaders(it));
    for (topic, partition) in topics.flat_map(|topic| topic.partitions.iter().map(move |it| (topic, it))) {
        let is_demoted = |id| rules.demote.contains(id) && !rules.drain.contains(id);
        if partition.moving.is_some() || !partition.replicas.first().is_some_and(is_demoted) || bytes >= MOST_BYTES {
            continue;
        }
        let orders = memory.before_demotion.entry(topic.name.clone()).or_insert_with(|| {
            bytes += topic.name.len();
            BTreeMap::new()
        });
        orders.entry(partition.partition).or_insert_with(|| {
            bytes += Memory::BYTES_OF_AN_ORDER;
            partition.replicas.clone()
        });
    }
}

/// The old order; or where other replicas have been replaced since, the present ones behind the old leader.
fn restored(topic: &Topic, partition: &Partition, order: &[BrokerId]) -> Option<Vec<BrokerId>> {
    let (leader, present) = (order.first()?, &partition.replicas);
    let is_whole = |id| topic.storage == Storage::Shared || present.contains(id);
    if order.len() == present.len() && order.iter().all(is_whole) {
        return Some(order.to_vec());
    }
    present
        .contains(leader)
        .then(|| [leader].into_iter().chain(present.iter().filter(|&id| id != leader)).copied().collect())
}

/// How many partitions each broker that is no longer demoted has yet to get back.
pub fn owed(memory: &Memory, rules: &Rules) -> BTreeMap<BrokerId, u64> {
    let mut owed = BTreeMap::new();
    let leaders = memory.before_demotion.values().flat_map(BTreeMap::values).filter_map(|order| order.first());
    leaders.filter(|id| !rules.demote.contains(id)).for_each(|&id| *owed.entry(id).or_default() += 1);
    owed
}

/// The moves that give these brokers their partitions back.
pub fn moves(memory: &Memory, snapshot: &Snapshot, is_released: impl Fn(BrokerId) -> bool) -> Vec<Move> {
    let orders = memory.before_demotion.iter().flat_map(|(name, orders)| orders.iter().map(move |it| (name, it)));
    let moves = orders.filter_map(|(name, (&number, order))| {
        let topic = snapshot.topic(name)?;
        let partition = topic.partition(number).filter(|it| it.moving.is_none() && it.leader().is_some())?;
        let goal = restored(topic, partition, order)?;
        let is_back = partition.replicas == goal && partition.leader() == Some(goal[0]);
        (is_released(goal[0]) && !is_back).then(|| move_to(topic, partition, &goal, Purpose::Release))
    });
    moves.collect()
}

/// Gives up on what a release that ran to its end could not do, so that it does not hold up balancing for ever.
pub fn forget(memory: &mut Memory, tried: &[Move], rules: &Rules) {
    for step in tried.iter().filter(|step| step.to.first().is_some_and(|id| !rules.demote.contains(id))) {
        memory.before_demotion.get_mut(&step.topic).into_iter().for_each(|orders| _ = orders.remove(&step.partition));
    }
}
