//! Turns a plan round.

use super::room::dir_of;
use crate::model::{
    journal::{Direction, Journal, MoveIntent, Run, RunState},
    plan::Move,
    progress::Changes,
    snapshot::Snapshot,
};

/// The moves that undo a plan, last first.
pub fn reverse(moves: &[Move], snapshot: &Snapshot) -> Vec<Move> {
    let size = |planned: &Move| snapshot.find(&planned.id())?.1.size_bytes;
    moves.iter().rev().map(|planned| planned.reversed(size(planned))).collect()
}

/// What a run that ends has changed. A move that is blocked may still get to where it was meant to.
pub fn changes_so_far(run: &Run, journal: &Journal) -> Changes {
    let mut changes = run.changes.clone();
    let unended = journal.moves.iter().filter(|it| it.plan == run.plan && it.direction == Direction::Forward);
    for (active, position) in unended.filter_map(|active| Some((active, active.position?))) {
        changes.moves.iter_mut().for_each(|changed| changed.insert(position));
        changes.note_partial(&active.partition, None);
    }
    changes
}

/// Makes `run`, whose moves are `reversed`, the journal's run: cancels what the plan has in flight, and passes over what
/// it never changed.
pub fn begin(journal: &mut Journal, mut run: Run, reversed: &[Move], snapshot: &Snapshot) {
    for active in journal.moves.iter_mut().filter(|it| it.plan == run.plan && it.direction != run.direction) {
        if active.intent == MoveIntent::Finish {
            active.intent = MoveIntent::Abort;
        }
    }
    for (position, undo) in reversed.iter().enumerate() {
        let id = undo.id();
        let in_place = snapshot.find(&id).is_some_and(|(_, partition)| match &undo.dirs {
            Some(dirs) => dir_of(snapshot, partition, dirs.broker).is_some_and(|dir| dir.path == dirs.to),
            None => partition.replicas == undo.to,
        });
        let is_unchanged = run.changes.left_by(reversed.len() - 1 - position, &id, &undo.from).is_none();
        if (in_place || is_unchanged) && !journal.moves.iter().any(|active| active.partition == id) {
            run.skipped.insert(position);
        }
    }
    journal.run = RunState::RollingBack(run);
}
