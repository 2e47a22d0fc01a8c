//! Plans that have yet to start or to go on: which are replaced, what each waits for, and which runs next.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use super::{
    effect::Effect,
    holds,
    records::{close_plan, update},
    remember,
    review::{self, is_approved_by_person, is_unattended},
    running::{give_way, new_run},
    situation::{RunMode, Situation},
    state::State,
};
use crate::{
    executor::{admit::can_start, start::Urgency},
    model::{
        ids::{BrokerId, counted},
        journal::{Direction, Run, RunState},
        kinds::rules_of,
        notification::Occasion,
        plan::{Kind, Plan},
        progress::{Phase, PlanRecord, Progress, Stage},
        status::{Activity, Notice, Reason},
        units::elapsed,
    },
};

/// A plan that could not start on the pass that made it may still do so for this long.
const FRESH_FOR: Duration = Duration::from_secs(10);

/// The brokers whose drain does not become a repair when they go down: it has been approved, or it has risks that a
/// mere restart must not get past their approval.
pub fn being_drained(state: &State, situation: &Situation) -> BTreeSet<BrokerId> {
    let (approved, unapproved): (Vec<_>, _) =
        state.waiting().partition(|it| is_approved_by_person(it, situation.settings));
    let has_risks = |record: &&PlanRecord| state.plan(&record.name).is_some_and(|plan| !plan.risks.is_empty());
    let drained =
        |record: &PlanRecord| if record.kind == Kind::Drain { record.origin.brokers.clone() } else { BTreeSet::new() };
    let long_down = remember::long_down(&state.journal.memory, situation.settings, situation.now);
    let at_risk = unapproved.into_iter().filter(has_risks).flat_map(drained).filter(|id| !long_down.contains(id));
    state.going_forward().chain(approved).flat_map(drained).chain(at_risk).collect()
}

pub fn review_waiting(state: &mut State, situation: &Situation, effects: &mut Vec<Effect>) {
    let waiting: Vec<_> = state.waiting().cloned().collect();
    // Our own moves would replace a waiting plan again and again, faster than anyone could approve it.
    let is_moving = state.journal.moves.iter().any(|active| active.is_progressing(situation.snapshot))
        || state.journal.run.moving().is_some_and(|run| !state.is_blocked(run, situation));
    for (position, record) in waiting.iter().enumerate() {
        let why = match state.plan(&record.name) {
            _ if waiting[position + 1..].iter().any(|newer| newer.kind == record.kind) => {
                Some("a newer plan takes its place".to_owned())
            }
            None => Some("its moves can no longer be read".to_owned()),
            Some(plan) => review::outdated(record, situation, &state.pass.agenda)
                .or_else(|| review::overtaken(record, &state.records))
                .or_else(|| review::changed_partition(&plan, situation.snapshot).filter(|_| !is_moving))
                .or_else(|| review::new_risk(record, &plan, situation)),
        };
        let why = why.or_else(|| {
            is_stale_at_its_start(record, state, situation).then(|| "the load may have changed while it waited".into())
        });
        if let Some(why) = why {
            close_plan(state, &record.name, Phase::Replaced, format!("never started: {why}"), situation.now, effects);
        }
    }
}

/// Whether balancing that has waited, and that no person has approved, would start on this pass. A new plan then costs
/// nobody a review.
fn is_stale_at_its_start(record: &PlanRecord, state: &mut State, situation: &Situation) -> bool {
    let Situation { settings, now, .. } = *situation;
    let is_stale = record.kind.balances()
        && elapsed(record.created_at, now) >= FRESH_FOR
        && !is_approved_by_person(record, settings);
    let Some(plan) = state.plan(&record.name).filter(|_| is_stale) else { return false };
    let run = Run::new(record.name.clone(), record.kind, Direction::Forward, now);
    wait(record, &run, &plan, state, situation).is_none()
        && may_take_over(record.kind, state, situation)
        && (state.journal.run == RunState::Idle
            || could_start(&Candidate { run, plan, record: None, wait: None }, state, situation))
}

/// Keeps other work from taking the place of the journal's run on the very pass on which its hold ends.
pub fn note_release(state: &mut State, situation: &Situation) {
    let held = state
        .journal
        .run
        .moving()
        .filter(|run| run.held_by.is_some() && state.journal.moves_of(&run.plan).next().is_none());
    let held = held
        .and_then(|run| Some(Candidate { run: run.clone(), plan: state.plan(&run.plan)?, record: None, wait: None }));
    state.pass.released = held.filter(|candidate| could_start(candidate, state, situation)).map(|it| it.run.plan);
}

/// A plan that could be the journal's run.
struct Candidate {
    run: Run,
    plan: Arc<Plan>,
    /// Absent for a paused run.
    record: Option<PlanRecord>,
    wait: Option<Activity>,
}

/// Starts or resumes the most urgent plan that can get something done, and says of each waiting plan what it waits for.
pub fn choose(state: &mut State, situation: &Situation, effects: &mut Vec<Effect>) {
    let paused =
        state.journal.paused.iter().filter_map(|run| {
            Some(Candidate { run: run.clone(), plan: state.plan(&run.plan)?, record: None, wait: None })
        });
    let waiting =
        state.waiting().filter(|it| !it.asked.delete && !it.asked.rollback && !it.asked.cancel).filter_map(|record| {
            let (run, plan) = (
                Run::new(record.name.clone(), record.kind, Direction::Forward, situation.now),
                state.plan(&record.name)?,
            );
            Some(Candidate {
                wait: wait(record, &run, &plan, state, situation),
                run,
                plan,
                record: Some(record.clone()),
            })
        });
    let mut candidates: Vec<_> = paused.chain(waiting).collect();
    candidates.sort_by_key(|candidate| candidate.run.kind);
    let free: Vec<_> =
        candidates.iter().filter(|it| it.wait.is_none() && may_take_over(it.run.kind, state, situation)).collect();
    let is_idle = state.journal.run == RunState::Idle;
    let able = free.iter().find(|it| is_idle && free.len() == 1 || could_start(it, state, situation));
    // One that cannot start must run too, if only to be given up in time.
    let outranks = |it: &&&Candidate| {
        state.journal.run.moving().is_some_and(|run| it.run.kind < run.kind && state.is_blocked(run, situation))
    };
    let chosen = able.or(free.first().filter(|it| is_idle || outranks(it))).map(|candidate| candidate.run.plan.clone());
    let is_able = able.is_some();

    for Candidate { run, plan, record, wait } in candidates {
        let starts = chosen.as_ref() == Some(&run.plan);
        let Some(record) = record else {
            if starts {
                resume(run, state, situation);
            }
            continue;
        };
        let other = chosen.as_ref().or(state.journal.run.current().map(|run| &run.plan)).filter(|_| !starts);
        let behind = other.map(|other| {
            Activity::new(Reason::Settling, format!("{} waits for plan {other}", summary(&record, &plan)))
        });
        let (wait, by_person) =
            (wait.or(behind), state.may_start(situation) && is_approved_by_person(&record, situation.settings));
        // The plan's status remembers that, so a restart does not ask again.
        let asks =
            wait.as_ref().filter(|it| it.reason == Reason::AwaitingApproval && it.message != record.status.message);
        let asks = asks.map(|wait| Notice::normal("AwaitingApproval", wait.message.clone()).of_plan(&record.name));
        state.notices.extend(asks.map(|notice| notice.on(Occasion::AwaitingApproval)));
        update(state, &record.name, effects, |status| {
            status.approved_at = status.approved_at.or((by_person || starts).then_some(situation.now));
            status.message = wait.as_ref().map_or("starting".to_owned(), |wait| wait.message.clone());
            let (moves_total, bytes_total) = (plan.moves.len() as u64, plan.cost.bytes_to_copy);
            status.progress = Progress { moves_total, bytes_total, ..Progress::default() };
        });
        match wait {
            Some(wait) => _ = state.pass.awaiting.get_or_insert((record.name, wait)),
            None => start(&record, &plan, by_person, is_able, state, situation),
        }
    }
}

fn summary(record: &PlanRecord, plan: &Plan) -> String {
    format!(
        "{} plan {} ({}, {} to copy)",
        record.kind,
        record.name,
        counted(plan.moves.len(), "move"),
        plan.cost.bytes_to_copy
    )
}

fn wait(record: &PlanRecord, run: &Run, plan: &Plan, state: &State, situation: &Situation) -> Option<Activity> {
    let (settings, summary) = (situation.settings, summary(record, plan));
    if !state.may_start(situation) {
        return Some(Activity::new(Reason::Advising, format!("{summary} is advice, and will not run in Observe mode")));
    }
    let by_person = is_approved_by_person(record, settings);
    let unattended = situation.run_mode == RunMode::Operate && is_unattended(plan, settings);
    if !by_person && !unattended && !settings.suspend && situation.snapshot.advise_only.is_none() {
        let how = "set spec.approvedPlan to its name, or annotate it with evenkeel.dev/approved=true";
        let risks: String = plan.risks.iter().map(|risk| format!(". Risk: {}", risk.trim_end_matches('.'))).collect();
        return Some(Activity::new(Reason::AwaitingApproval, format!("{summary} waits for approval: {how}{risks}")));
    }
    // Such a plan mixes kinds of work, and the executor holds each move by its own.
    if situation.run_mode == RunMode::RunApproved && by_person {
        return None;
    }
    let decision = holds::decide(situation, &state.journal, &state.pass.gates, Some(plan), false);
    if record.kind.is_routine() {
        return holds::of_kind(&decision, record.kind).or(state.journal.memory.halt.as_ref()).cloned();
    }
    let context = situation.context(&decision, &state.caches.links, state.caches.others_lists.caps_min_isr);
    let holds: Option<Vec<_>> =
        plan.moves.iter().map(|it| Urgency::of_planned(run, it, &context).hold(&context)).collect();
    holds?.first().copied().cloned()
}

fn stops(kind: Kind, current: &Run) -> bool {
    rules_of(kind).takes_over && kind < current.kind
}

fn may_take_over(kind: Kind, state: &State, situation: &Situation) -> bool {
    match &state.journal.run {
        RunState::Idle | RunState::Verifying(..) => true,
        RunState::Closing(..) => false,
        RunState::RemovingThrottles(run) => stops(kind, run),
        RunState::Moving(run) | RunState::RollingBack(run) => stops(kind, run) || state.is_blocked(run, situation),
    }
}

fn could_start(candidate: &Candidate, state: &mut State, situation: &Situation) -> bool {
    let Some(moves) = state.moves_of(&candidate.run.plan, candidate.run.direction, situation.snapshot) else {
        return false;
    };
    let decision = holds::decide(situation, &state.journal, &state.pass.gates, Some(&candidate.plan), false);
    can_start(
        &candidate.run,
        &moves,
        &state.journal,
        &situation.context(&decision, &state.caches.links, state.caches.others_lists.caps_min_isr),
    )
}

fn resume(mut run: Run, state: &mut State, situation: &Situation) {
    state.journal.paused.retain(|paused| paused.plan != run.plan);
    give_way(state, false, format!("plan {} goes on", run.plan), situation);
    state.caches.speedometer = Default::default();
    run.note(situation.now, Stage::Impact, "no longer paused".into());
    state.journal.run = RunState::begin(run);
}

fn start(record: &PlanRecord, plan: &Plan, by_person: bool, is_able: bool, state: &mut State, situation: &Situation) {
    // A release is over in moments, so the plan that it interrupts only pauses, and keeps its approval.
    let stops = is_able
        && record.kind != Kind::Release
        && state.journal.run.current().is_some_and(|current| stops(record.kind, current));
    let what = if stops { "more urgent work takes over" } else { "other work can go on meanwhile" };
    give_way(state, stops, format!("{what}: {}", record.origin.trigger), situation);
    let decision = match (by_person, &record.asked.approved_by) {
        (true, Some(person)) => format!("approved by {person}"),
        (true, None) => "approved".to_owned(),
        (false, _) => "the policy needs no approval for this work".to_owned(),
    };
    let mut run = new_run(state, &record.name, record.kind, Direction::Forward, situation);
    run.note(situation.now, Stage::Decision, format!("started: {decision}"));
    state.journal.run = RunState::Moving(run);
    let notice = Notice::normal("PlanStarted", format!("{} has started: {decision}", summary(record, plan)));
    state.notices.push(notice.of_plan(&record.name).on(Occasion::Started));
}
