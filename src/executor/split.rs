//! Splits a step into two reassignments, so that it neither stalls writes nor loses records.
//!
//! Removing a replica starts a leader epoch, after which a follower that is still in a throttle list is held back though
//! writes wait for it. So the old replica goes only when the new one has left that list.
//!
//! From Kafka 3.7, a partition under its min ISR refuses `acks=all`, and its high watermark stands still while `acks=1` writes go
//! on. A new replica joins the ISR at the high watermark, so it may lack them. And a move makes the list of replicas
//! longer at once, which puts a partition with fewer replicas than its min ISR under it. So min ISR is lowered for such
//! a step, and the old replica goes in a second reassignment, once the new one has all that it has.

use std::{collections::BTreeSet, time::Duration};

use super::{context::Context, watch::Watch};
use crate::model::{
    admin::{LogEndQuery, LogEnds, ThrottleViews},
    ids::{BrokerId, named},
    journal::{ActiveMove, Journal, MoveIntent},
    snapshot::{Broker, Partition, Snapshot},
    units::elapsed,
};

/// A replica that has reached where the leader was this lately is as close as a follower gets under steady writes.
const RECENT_END: Duration = Duration::from_secs(10);

/// Decides for each step that adds a replica, from what its brokers show now. One that Kafka already has can no longer
/// be split, but a high watermark that moves again makes its new replica catch up.
pub fn prepare(journal: &mut Journal, snapshot: &Snapshot, views: &ThrottleViews) {
    let Journal { moves, changes, .. } = journal;
    for active in moves.iter_mut().filter(|active| active.dirs.is_none()) {
        let (Some(new), Some((topic, partition))) = (active.receiver(), snapshot.find(&active.partition)) else {
            continue;
        };
        let holders = active.from.iter().chain([&new]).filter_map(|broker| views.get(broker));
        let shown = holders.filter(|view| view.caps_min_isr).filter_map(|view| view.min_isr.get(&topic.name));
        if let Some(in_force) = shown.map(|min_isr| min_isr.in_force).max() {
            let lowered = changes.min_isr.iter().find(|change| change.topic == topic.name);
            let min_isr = lowered.map_or(in_force, |change| change.original.max(in_force));
            active.min_isr = active.min_isr.or(lowered_to(active, partition, min_isr));
        }
        // The longer list would break placement constraints, and put the new replica in an observer's place.
        if !active.is_submitted() && active.then.is_none() && topic.constraints.is_none() {
            split(active, new, partition, snapshot);
        }
    }
}

/// A partition that refuses writes already, or that is only short of replicas, gets no weaker promise than it had.
pub fn lowered_to(active: &ActiveMove, partition: &Partition, min_isr: u32) -> Option<u32> {
    let takes_writes = active.from.iter().all(|broker| partition.isr().contains(broker));
    Some(active.from.len() as u32)
        .filter(|&replicas| replicas < min_isr && takes_writes && !active.is_short_of_replicas())
}

fn split(active: &mut ActiveMove, new: BrokerId, partition: &Partition, snapshot: &Snapshot) {
    let takes_leader = active.to.first() == Some(&new) || partition.leader().is_some_and(|id| !active.to.contains(&id));
    // Kafka may refuse any target that names a broker whose log dirs are all cordoned.
    let can_stay = |&id: &BrokerId| {
        let is_open = |broker: &Broker| broker.log_dirs.is_empty() || broker.log_dirs.iter().any(|dir| !dir.cordoned);
        partition.isr().contains(&id) && snapshot.broker(id).is_some_and(|broker| !broker.down && is_open(broker))
    };
    let first: Vec<_> =
        active.from.iter().copied().filter(|id| active.to.contains(id) || can_stay(id)).chain([new]).collect();
    // Any old replica can come to lead during the copy.
    if first.len() > active.to.len() || takes_leader && first != active.to {
        (active.then, active.newcomer) = (Some(std::mem::replace(&mut active.to, first)), Some(new));
    }
}

/// The next leader, where that may have come back into the ISR at the high watermark.
fn returned_successor(active: &ActiveMove, partition: &Partition) -> Option<BrokerId> {
    let successor = *active.then.as_ref().filter(|_| active.had_straggler)?.first()?;
    (partition.isr().contains(&successor) && partition.leader() != Some(successor)).then_some(successor)
}

pub fn log_end_query(journal: &Journal, snapshot: &Snapshot) -> LogEndQuery {
    let mut query = LogEndQuery::new();
    for active in &journal.moves {
        let (Some(new), Some((_, partition))) = (active.newcomer, snapshot.find(&active.partition)) else { continue };
        let Some(leader) = partition.leader().filter(|&leader| leader != new && partition.isr().contains(&new)) else {
            continue;
        };
        for broker in [leader, new]
            .into_iter()
            .chain(returned_successor(active, partition))
            .filter(|&broker| snapshot.is_up(broker))
        {
            query.entry(broker).or_default().insert(active.partition.clone());
        }
    }
    query
}

pub fn note_log_ends(
    watch: &mut Watch,
    active: &mut ActiveMove,
    partition: &Partition,
    ends: &LogEnds,
    context: &Context,
) {
    watch.is_caught_up = false;
    let is_behind = |id: &BrokerId| Some(*id) != active.newcomer && !partition.isr().contains(id);
    active.had_straggler |= active.then.iter().flatten().any(is_behind);
    let (Some(new), Some(leader)) = (active.newcomer, partition.leader()) else { return };
    let end_on = |broker| ends.get(&(broker, active.partition.clone())).copied();
    let earlier = watch.leader_end.filter(|&(of, _, at)| of == leader && elapsed(at, context.now) <= RECENT_END);
    let to_reach = earlier.map(|(_, end, _)| end).or(end_on(leader));
    let has_reached = |broker| end_on(broker).zip(to_reach).is_some_and(|(end, to_reach)| end >= to_reach);
    watch.is_caught_up =
        leader == new || has_reached(new) && returned_successor(active, partition).is_none_or(has_reached);
    watch.leader_end = end_on(leader).map(|end| (leader, end, context.now));
}

/// The second reassignment, or the way back from the first, or what both wait for.
pub fn second_half(
    active: &ActiveMove,
    partition: &Partition,
    is_caught_up: bool,
    context: &Context,
) -> Result<Vec<BrokerId>, String> {
    let behind = |replicas: &[BrokerId]| -> Vec<BrokerId> {
        replicas.iter().copied().filter(|&broker| !context.is_in_sync(partition, broker)).collect()
    };
    let old = active.from.iter().copied().filter(|&id| Some(id) != active.newcomer);
    let old: &[BrokerId] = &old.take(active.most_replicas).collect::<Vec<_>>();
    let is_repair = active.intent == MoveIntent::Repair;
    if is_repair && behind(old).is_empty() {
        return Ok(old.to_vec());
    }
    let then = active.then.as_deref().unwrap_or(old);
    let only_reorders = then.len() == active.from.len();
    let missing = behind(if only_reorders { &then[..1] } else { then });
    if missing.is_empty() {
        let new =
            named(active.newcomer.iter().chain(returned_successor(active, partition).iter()).collect::<BTreeSet<_>>());
        let waiting = || format!("the end of the leader's log has not been seen on {new}");
        return is_caught_up.then(|| then.to_vec()).ok_or_else(waiting);
    }
    let all_behind = behind(&active.from);
    let can_go = |&broker: &BrokerId| {
        let is_truly_behind = !partition.isr().contains(&broker) || context.is_down(broker);
        is_truly_behind && (context.is_given_up(broker) || !old.contains(&broker) || !then.contains(&broker))
    };
    if is_repair && all_behind.len() < active.from.len() && all_behind.iter().all(can_go) {
        return Ok(active.from.iter().copied().filter(|broker| !all_behind.contains(broker)).collect());
    }
    Err(format!("it is out of sync on {}", named(&missing)))
}
