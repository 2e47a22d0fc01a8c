//! What the rollback of a plan moves, as people are shown it.

use super::{
    ids::{PartitionId, some_of},
    plan::{Cost, Move, Plan},
    progress::PlanStatus,
    snapshot::Snapshot,
    units::Bytes,
};

/// The moves that undo what a plan has changed so far, last first. A copy that is still in flight is only cancelled, and
/// so is not among them. `snapshot` gives the size of a replica that the plan has deleted.
pub fn rollback_of(plan: &Plan, status: &PlanStatus, snapshot: Option<&Snapshot>) -> Plan {
    let changes = status.changes.clone().unwrap_or_default();
    let undo = |(position, planned): (usize, &Move)| {
        let id = planned.id();
        let left = changes.left_by(position, &id, &planned.to).filter(|_| status.started_at.is_some())?;
        let size = planned.bytes.0.checked_div(planned.gained().count() as u64).map(Bytes);
        let size = size.or_else(|| snapshot?.find(&id)?.1.size_bytes);
        let mut done = Move { to: left.to_vec(), ..planned.clone() };
        if done.dirs.is_none() {
            done.bytes = done.gained().filter_map(|_| size).sum();
        }
        (done.from != done.to || done.dirs.is_some()).then(|| done.reversed(size))
    };
    let moves: Vec<_> = plan.moves.iter().enumerate().rev().filter_map(undo).collect();
    let bytes_to_copy: Bytes = moves.iter().map(|step| step.bytes).sum();
    // The way back is taken to be as fast as the way there, and to cross as many zones.
    let share = |of: u64| (of as f64 * bytes_to_copy.0 as f64 / plan.cost.bytes_to_copy.0.max(1) as f64).ceil() as u64;
    let copies = moves.iter().filter(|step| step.copies());
    let cost = Cost {
        bytes_to_copy,
        lower_bound_bytes: bytes_to_copy,
        replicas_to_copy: copies.map(|step| step.gained().count().max(1) as u64).sum(),
        leader_changes: moves.iter().filter(|step| step.changes_leader()).count() as u64,
        expected_seconds: share(plan.cost.expected_seconds),
        bytes_across_zones: Bytes(share(plan.cost.bytes_across_zones.0)),
        price: None,
    };
    let shrunk: Vec<PartitionId> = moves.iter().filter(|step| step.to.len() < step.from.len()).map(Move::id).collect();
    let risks = (!shrunk.is_empty()).then(|| format!("{} will have fewer replicas than now.", some_of(shrunk)));
    Plan { risks: risks.into_iter().collect(), ..Plan::new(plan.kind, moves, cost) }
}
