//! Rule 4, and all else that the judge reads from the journal. No other file of the judge knows its shape.

use jiff::Timestamp;

use crate::{
    model::{
        admin::Write,
        ids::{BrokerId, PartitionId, PlanName},
        journal::{Direction, MoveIntent},
    },
    sim::world::World,
};

/// What the saved journal says of a partition's move.
pub(super) struct Intent<'a> {
    pub plan: &'a PlanName,
    /// The replicas after the present step.
    pub to: &'a [BrokerId],
    /// Kafka may be working on that step.
    pub submitted: bool,
    /// It has left its plan, and looks for any broker that can take a replica.
    pub repairs: bool,
    /// It has been named as unable to end, and takes no slot.
    pub stalled: bool,
    /// When the step entered its present state.
    pub since: Timestamp,
}

impl World {
    pub(super) fn intent_for(&self, id: &PartitionId) -> Option<Intent<'_>> {
        let active = self.api.journal.as_ref()?.moves.iter().find(|active| active.partition == *id)?;
        Some(Intent {
            plan: &active.plan,
            to: &active.to,
            submitted: active.is_submitted(),
            repairs: active.intent == MoveIntent::Repair,
            stalled: active.blocked.is_some(),
            since: active.since,
        })
    }

    pub(super) fn rolls_back(&self, plan: &PlanName) -> bool {
        let run = self.api.journal.as_ref().and_then(|journal| journal.run_of(plan));
        run.is_some_and(|run| run.direction == Direction::Back)
    }

    pub(super) fn unrecorded(&self, write: &Write) -> Option<String> {
        let recorded = self.api.journal.as_ref().map_or(self.judge.journal_deleted, |journal| match write {
            Write::Rate { broker, key, .. } => {
                journal.changes.rates.iter().any(|it| (it.broker, it.key) == (*broker, *key))
            }
            Write::List { topic, key, .. } => {
                journal.changes.lists.iter().any(|it| it.topic == *topic && it.key == *key)
            }
            Write::MinIsr { topic, .. } => journal.changes.min_isr.iter().any(|it| it.topic == *topic),
            Write::Reassign { partition, replicas, .. } => {
                self.intent_for(partition).is_some_and(|intent| intent.to == replicas)
            }
            Write::Cancel { partition } | Write::Elect { partition } | Write::PlaceInDir { partition, .. } => {
                self.intent_for(partition).is_some()
            }
        });
        (!recorded).then(|| format!("{write:?} is not in the journal"))
    }
}
