//! The one rule for what a demoted broker has yet to give up.

use std::collections::BTreeSet;

use crate::model::{
    ids::{BrokerId, PartitionId},
    rules::Rules,
    snapshot::{Snapshot, Storage},
};

/// The partitions that one of `brokers` leads or would lead, and that another could, each with that broker. Those of
/// pinned and diskless topics are not ours to change, so they are asked for apart.
pub fn led_by<'a>(
    brokers: &'a BTreeSet<BrokerId>,
    pinned: bool,
    snapshot: &'a Snapshot,
    rules: &'a Rules,
) -> impl Iterator<Item = (PartitionId, BrokerId)> + 'a {
    let topics = snapshot.topics.iter().filter(move |it| !brokers.is_empty() && rules.keeps_leaders(it) == pinned);
    topics.flat_map(move |topic| {
        topic.partitions.iter().filter_map(move |partition| {
            let preferred = partition.replicas.first().copied().filter(|&broker| snapshot.is_up(broker));
            let leader = partition.leader().into_iter().chain(preferred).find(|leader| brokers.contains(leader))?;
            let may_lead = |other| !brokers.contains(&other) && !rules.demote.contains(&other);
            let mut successors = partition.target().take(topic.without_observers(partition.replicas.len()));
            let has_successor = topic.storage == Storage::Shared || successors.any(may_lead);
            has_successor.then(|| (PartitionId::new(&topic.name, partition.partition), leader))
        })
    })
}
