//! Ends a plan at once because a person has asked: one that waits is rejected, and one that runs has its copies cancelled.

use super::{
    effect::Effect,
    records::{close_plan, withdraw},
    running::stop,
    situation::Situation,
    state::State,
};
use crate::model::{
    journal::{Direction, Memory, MoveIntent},
    plan::Kind,
    progress::{Phase, PlanAction},
    snapshot::Storage,
};

const WHY: &str = "it was cancelled";

pub fn carry_out(state: &mut State, situation: &Situation, effects: &mut Vec<Effect>) {
    let asked: Vec<_> = state.records.iter().filter(|record| record.asked.cancel).cloned().collect();
    for record in asked {
        let (name, direction) = (&record.name, state.journal.run_of(&record.name).map(|run| run.direction));
        if direction.is_some() || record.status.phase == Phase::Waiting {
            state.journal.memory.cancelled_at.entry(record.kind).or_insert(situation.now);
        }
        if direction == Some(Direction::Back) {
            withdraw(state, name, PlanAction::Rollback, effects);
        }
        stop(state, name, WHY.into());
        state.journal.stopping.iter_mut().filter(|it| it.run.plan == *name).for_each(|it| it.why = WHY.into());

        // A replica that has landed stays, and so does the copy that gives a partition a missing one back.
        let copies = state.journal.moves.iter_mut().filter(|active| {
            (active.plan == *name && active.intent == MoveIntent::Finish && active.storage != Storage::Shared)
                && (active.adding().is_some() || active.dirs.is_some())
                && !active.is_short_of_replicas()
        });
        copies.for_each(|active| active.intent = MoveIntent::Abort);

        if direction.is_none() && record.status.phase == Phase::Waiting {
            state.save(effects);
            close_plan(state, name, Phase::Rejected, format!("never started: {WHY}"), situation.now, effects);
        }
        let has_ended = state.record(name).is_some_and(|record| record.status.phase.has_ended());
        if has_ended && direction.is_none() && state.journal.moves_of(name).next().is_none() {
            withdraw(state, name, PlanAction::Cancel, effects);
        }
    }
}

/// The cancelled kind of plan that keeps this work from being planned. Balancing would make that plan's moves too.
pub fn cooling_down(memory: &Memory, kind: Kind) -> Option<Kind> {
    let holds =
        |&cancelled: &Kind| cancelled == kind || kind.balances() || (cancelled, kind) == (Kind::Repair, Kind::Drain);
    memory.cancelled_at.keys().copied().find(holds)
}
