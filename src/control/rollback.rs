//! When a plan is rolled back.

use super::{
    effect::Effect,
    gates::first_in,
    records::{close_plan, withdraw},
    running::{give_way, new_run, stop},
    situation::Situation,
    state::State,
    verdict,
};
use crate::{
    executor::rollback,
    model::{
        journal::{Direction, RunState},
        progress::{Phase, PlanAction, PlanRecord, Stage},
        signals::SignalState,
        status::Notice,
        units::{elapsed, span},
    },
};

/// The newest plan that a person has asked to roll back, and whose rollback has not begun.
pub fn asked(state: &State) -> Option<&PlanRecord> {
    state.records.iter().rfind(|record| {
        let has_begun = state.journal.run_of(&record.name).is_some_and(|run| run.direction == Direction::Back);
        let is_open = record.status.phase != Phase::RolledBack && !record.status.phase.never_started();
        record.asked.rollback && !record.asked.delete && !record.asked.cancel && is_open && !has_begun
    })
}

/// The plan that a person, or a client gate that has stayed breached, asks to roll back now, and why.
pub fn due(state: &State, situation: &Situation) -> Option<(PlanRecord, String)> {
    if !state.may_start(situation) {
        return None;
    }
    let (journal, Situation { settings, now, facts, .. }) = (&state.journal, *situation);
    let running = journal.run.current().filter(|run| run.direction == Direction::Forward && run.kind.is_routine());
    let breached_for = journal.memory.backoff.breached_since.map(|since| elapsed(since, now));
    let overdue =
        settings.gates.rollback_after.filter(|&limit| breached_for >= Some(limit) && !facts.health.has_fault());
    if let (Some(run), Some(limit)) = (running, overdue) {
        let breach = first_in(&state.pass.signals, SignalState::Breached)?;
        return Some((state.record(&run.plan)?.clone(), format!("for {}, {}", span(limit), breach.message)));
    }
    let asked = asked(state)?;
    let is_free = match &journal.run {
        RunState::Idle | RunState::Verifying(..) => true,
        RunState::Closing(..) => false,
        RunState::RollingBack(run) => state.is_blocked(run, situation),
        RunState::Moving(run) | RunState::RemovingThrottles(run) => {
            run.plan == asked.name || run.kind.is_routine() || state.is_blocked(run, situation)
        }
    };
    is_free.then(|| (asked.clone(), "it was asked for".to_owned()))
}

pub fn begin_if_due(state: &mut State, situation: &Situation, effects: &mut Vec<Effect>) {
    let Some((record, why)) = due(state, situation) else { return };
    let (name, now) = (&record.name, situation.now);
    state.journal.memory.halt = Some(verdict::halt_after_rollback(name));
    let forward = state.journal.remove_run(name);
    let paused = state.journal.paused.iter().filter(|run| run.kind.is_routine() && run.direction == Direction::Forward);
    for other in paused.map(|run| run.plan.clone()).collect::<Vec<_>>() {
        stop(state, &other, format!("plan {name} is rolled back"));
    }
    if record.status.phase == Phase::Waiting && forward.is_none() {
        state.save(effects);
        return close_plan(
            state,
            name,
            Phase::RolledBack,
            "nothing was undone: it had not started".into(),
            now,
            effects,
        );
    }
    let Some(reversed) = state.moves_of(name, Direction::Back, situation.snapshot) else {
        state.save(effects);
        close_plan(
            state,
            name,
            Phase::Failed,
            "nothing was undone: its moves can no longer be read".into(),
            now,
            effects,
        );
        return withdraw(state, name, PlanAction::Rollback, effects);
    };
    let is_routine = state.journal.run.current().is_some_and(|run| run.kind.is_routine());
    give_way(state, is_routine, format!("plan {name} is rolled back"), situation);
    let mut run = new_run(state, name, record.kind, Direction::Back, situation);
    match forward {
        Some(forward) => (run.timeline, run.changes) = (forward.timeline, forward.changes),
        None => run.changes = record.status.changes.clone().unwrap_or_default(),
    }
    // With no record of what it changed, its named drops are all that tells.
    if record.status.changes.is_none() && run.changes.moves.is_none() {
        let was_dropped = |id| record.status.dropped.iter().any(|dropped| dropped.partition == id);
        let dropped = reversed.iter().enumerate().filter(|(_, undo)| was_dropped(undo.id()));
        dropped.for_each(|(position, _)| run.skipped.insert(position));
    }
    run.note(now, Stage::Decision, format!("rolling back: {why}"));
    rollback::begin(&mut state.journal, run, &reversed, situation.snapshot);
    state.notices.push(Notice::warning("RollbackStarted", format!("plan {name} is rolled back: {why}")).of_plan(name));
    state.save(effects);
}
