//! Finds the moves of a plan whose journal is lost, where they have left a partition with a replica too many.

use jiff::Timestamp;

use crate::model::{
    journal::{ActiveMove, MoveIntent, StepState},
    plan::Move,
    progress::{Phase, PlanRecord},
    snapshot::Snapshot,
};

/// Each is in or after the first of its two reassignments.
pub fn half_done(record: &PlanRecord, moves: &[Move], snapshot: &Snapshot, now: Timestamp) -> Vec<ActiveMove> {
    let recover = |planned: &Move| {
        let (topic, partition) = snapshot.find(&planned.id()).filter(|(topic, _)| topic.id == planned.topic_id)?;
        let (to, most): (Vec<_>, _) = (partition.target().collect(), planned.from.len().max(planned.to.len()));
        if to.len() != most + 1 || !to.iter().all(|id| planned.from.contains(id) || planned.to.contains(id)) {
            return None;
        }
        let goal = if record.status.phase == Phase::RollingBack { &planned.from } else { &planned.to };
        // With steps left after this one, the way back is the one that is known.
        let then = goal.iter().all(|id| to.contains(id)).then(|| goal.clone());
        let from = to.iter().copied().filter(|id| !partition.adding().contains(id)).collect();
        Some(ActiveMove {
            intent: if then.is_some() { MoveIntent::Finish } else { MoveIntent::Repair },
            state: if partition.moving.is_some() { StepState::Accepted } else { StepState::Resting },
            topic_id: topic.id.clone(),
            goal: goal.clone(),
            least_replicas: planned.from.len().min(planned.to.len()),
            most_replicas: most,
            newcomer: to.last().copied(),
            then,
            to,
            ..ActiveMove::new(record.name.clone(), record.kind, planned.id(), from, now)
        })
    };
    moves.iter().filter_map(recover).collect()
}
