//! A reassignment names its topic, so it can reach one that has just been made again, and change its number of replicas.

use std::collections::BTreeSet;

use super::{context::Context, exit, watch::METADATA_LAG};
use crate::model::{
    ids::{PartitionId, TopicName},
    journal::{ActiveMove, Journal, MoveIntent},
    snapshot::Partition,
    units::elapsed,
};

/// The submitted moves whose topic is gone. Those of one topic are settled together, so that no partition which got
/// one is taken for an example of the new topic.
#[derive(Default)]
pub struct Orphans {
    /// Topics of which such a move could still show, or is still running.
    awaited: BTreeSet<TopicName>,
    /// Partitions of a new topic that have the target of its predecessor's move.
    hit: BTreeSet<PartitionId>,
}

impl Orphans {
    pub fn of(journal: &Journal, context: &Context) -> Self {
        let mut orphans = Self::default();
        let is_orphan = |it: &&ActiveMove| it.is_submitted() && it.dirs.is_none() && exit::find(it, context).is_none();
        for active in journal.moves.iter().filter(is_orphan) {
            let successor = context.snapshot.find(&active.partition).map(|(_, partition)| partition);
            let hit = successor.filter(|partition| partition.target().eq(active.to.iter().copied()));
            // Metadata goes on showing the long list for a moment after the controller has stopped listing the move.
            let has_just_ended = successor.is_some_and(|partition| {
                partition.replicas.starts_with(&active.to) && !active.to.iter().all(|id| partition.isr().contains(id))
            });
            let patience = match hit {
                Some(partition) if partition.moving.is_some() => context.settings.execution.stall_deadline,
                None if has_just_ended => context.settings.execution.stall_deadline + METADATA_LAG,
                _ => METADATA_LAG,
            };
            if active.may_land_late(context.now) || elapsed(active.since, context.now) < patience {
                orphans.awaited.insert(active.partition.topic.clone());
            }
            orphans.hit.extend(hit.map(|_| active.partition.clone()));
        }
        orphans
    }

    pub fn awaits(&self, active: &ActiveMove) -> bool {
        active.is_submitted() && self.awaited.contains(&active.partition.topic)
    }

    /// The move that gives a partition which was hit as many replicas as one that was not.
    pub fn repair(&self, active: &ActiveMove, journal: &Journal, context: &Context) -> Option<ActiveMove> {
        let (topic, partition) =
            context.snapshot.find(&active.partition).filter(|_| self.hit.contains(&active.partition))?;
        let factor_of = |sibling: &Partition| {
            let id = PartitionId::new(&topic.name, sibling.partition);
            let own = journal.moves.iter().find(|it| it.partition == id && it.topic_id == topic.id);
            (!self.hit.contains(&id)).then(|| own.map_or(sibling.target().count(), |it| it.most_replicas))
        };
        let factor = topic.partitions.iter().filter_map(factor_of).max().filter(|&it| it != active.to.len())?;
        let (plan, id) = (active.plan.clone(), active.partition.clone());
        Some(ActiveMove {
            intent: MoveIntent::Repair,
            topic_id: topic.id.clone(),
            storage: topic.storage,
            least_replicas: factor,
            most_replicas: factor,
            ..ActiveMove::new(plan, active.kind, id, partition.target().collect(), context.now)
        })
    }
}
