//! Turns a plan round.

use super::room::dir_of;
use crate::model::{
    journal::{Journal, MoveIntent, Run},
    plan::{DirMove, Move},
    snapshot::Snapshot,
};

/// The moves that undo a plan, last first.
pub fn reverse(moves: &[Move]) -> Vec<Move> {
    let undo = |planned: &Move| Move {
        from: planned.to.clone(),
        to: planned.from.clone(),
        dirs: planned.dirs.as_deref().map(|DirMove { broker, from, to }| {
            Box::new(DirMove { broker: *broker, from: to.clone(), to: from.clone() })
        }),
        ..planned.clone()
    };
    moves.iter().rev().map(undo).collect()
}

/// Makes `run`, whose moves are `reversed`, the journal's run: cancels what the plan has in flight, and passes over what
/// it never changed.
pub fn begin(journal: &mut Journal, mut run: Run, reversed: &[Move], snapshot: &Snapshot) {
    journal.end_run(MoveIntent::Finish);
    for flight in
        journal.flights.iter_mut().filter(|flight| flight.plan == run.plan && flight.errand == MoveIntent::Finish)
    {
        flight.errand = MoveIntent::Abort;
    }
    for (index, undo) in reversed.iter().enumerate() {
        let id = undo.id();
        let in_place = snapshot.find(&id).is_some_and(|(_, partition)| match &undo.dirs {
            Some(dirs) => dir_of(snapshot, partition, dirs.broker) == Some(&dirs.to),
            None => partition.replicas == undo.to,
        });
        if in_place && !journal.flights.iter().any(|flight| flight.partition == id) {
            run.skipped.insert(index);
        }
    }
    journal.run = Some(run);
}
