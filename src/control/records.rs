//! Changes to the stored plans.

use jiff::Timestamp;

use super::{
    effect::Effect,
    review,
    situation::{RunMode, Situation},
    state::State,
};
use crate::model::{
    ids::PlanName,
    notification::Occasion,
    progress::{Phase, PlanAction, PlanStatus, Stage, TimelineEntry},
    status::Notice,
};

pub fn update(state: &mut State, name: &PlanName, effects: &mut Vec<Effect>, change: impl FnOnce(&mut PlanStatus)) {
    let Some(record) = state.records.iter_mut().find(|record| record.name == *name) else { return };
    let mut status = record.status.clone();
    if status.timeline.is_empty() {
        let entry = |stage, message: &String| TimelineEntry { at: record.created_at, stage, message: message.clone() };
        let origin = &record.origin;
        status.timeline = vec![entry(Stage::Trigger, &origin.trigger), entry(Stage::InputQuality, &origin.evidence)];
    }
    change(&mut status);
    if status != record.status {
        effects.push(Effect::SetPlanStatus(name.clone(), Box::new(status.clone())));
        record.status = status;
    }
}

/// Ends a plan that has no run.
pub fn close_plan(
    state: &mut State,
    name: &PlanName,
    phase: Phase,
    message: String,
    at: Timestamp,
    effects: &mut Vec<Effect>,
) {
    state.notices.push(ending(name, phase, &message));
    update(state, name, effects, |status| {
        status.timeline.push(TimelineEntry { at, stage: Stage::Close, message: message.clone() });
        (status.phase, status.ended_at, status.message) = (phase, Some(at), message);
        (status.progress.moves_in_flight, status.progress.seconds_left) = (0, None);
    });
}

/// Takes a request off its plan, so that it can be made again.
pub fn withdraw(state: &mut State, name: &PlanName, action: PlanAction, effects: &mut Vec<Effect>) {
    let record = state.records.iter_mut().find(|record| record.name == *name);
    if record.is_some_and(|record| std::mem::take(record.asked.flag(action))) {
        effects.push(Effect::Withdraw(name.clone(), action));
    }
}

/// Removes old plans, and lets go of deleted ones once their moves have ended and their throttles are gone.
pub fn prune(state: &mut State, situation: &Situation, effects: &mut Vec<Effect>) {
    let journal = &state.journal;
    let deleted = state.records.iter().filter(|record| record.asked.delete).map(|record| record.name.clone());
    let old = review::prunable(&state.records, situation.settings.plan_retention, situation.now);
    let old = old.into_iter().filter(|_| situation.run_mode == RunMode::Operate);
    let is_restoring = journal.run.current().is_none() && journal.changes.is_restoring(situation.snapshot);
    let is_in_use =
        |name: &PlanName| is_restoring || journal.run_of(name).is_some() || journal.moves_of(name).next().is_some();
    let unused: Vec<_> = deleted.chain(old).filter(|name| !is_in_use(name)).collect();
    state.records.retain(|record| !unused.contains(&record.name));
    effects.extend(unused.into_iter().map(Effect::DeletePlan));
}

pub fn ending(name: &PlanName, phase: Phase, message: &str) -> Notice {
    let message = format!("plan {name}: {message}");
    let notice = match phase {
        Phase::Failed => Notice::warning("PlanFailed", message),
        Phase::RolledBack => Notice::normal("PlanRolledBack", message),
        Phase::Stopped => Notice::normal("PlanStopped", message),
        Phase::Replaced => Notice::normal("PlanReplaced", message),
        Phase::Rejected => Notice::normal("PlanCancelled", message),
        _ => Notice::normal("PlanCompleted", message),
    };
    if phase.never_started() { notice.of_plan(name) } else { notice.of_plan(name).on(Occasion::Ended) }
}
