//! A plan that has started: its progress is published, and it is paused, stopped or closed.
//!
//! A run is in the journal before its plan says so, and its plan says that it has ended before the journal lets it go.
//! So after a crash between the two, the journal always knows what to do.

use std::{collections::BTreeSet, time::Duration};

use super::{
    effect::Effect,
    records::{self, close_plan, update},
    release, review, saves, signals,
    situation::{RunMode, Situation},
    state::State,
    verdict,
};
use crate::{
    executor::{progress, rollback},
    model::{
        ids::{BrokerId, PlanName, counted, named},
        journal::{Direction, Run, RunState, Stopping},
        plan::{Kind, Plan},
        progress::{PROGRESS_EVERY, Phase, PlanAction, Progress, Stage},
        status::{Activity, Reason},
        units::{elapsed, span},
    },
};

/// Stops the runs that are no longer wanted, and closes plans that have lost theirs. `lost` says how.
pub fn review_runs(state: &mut State, situation: &Situation, lost: &str, effects: &mut Vec<Effect>) {
    let abandoned =
        state.records.iter().filter(|it| it.status.phase.is_active() && state.journal.run_of(&it.name).is_none());
    for name in abandoned.map(|record| record.name.clone()).collect::<Vec<_>>() {
        close_plan(state, &name, Phase::Stopped, lost.to_owned(), situation.now, effects);
    }
    for run in state.journal.runs().cloned().collect::<Vec<_>>() {
        let Some(record) = state.record(&run.plan) else {
            state.journal.remove_run(&run.plan);
            state.journal.memory.last_plan_ended_at = Some(situation.now);
            continue;
        };
        let has_moves_left = state.journal.runs_with_moves_left().any(|it| it.plan == run.plan);
        let why = match situation.run_mode {
            _ if record.asked.delete => Some("it is being deleted".to_owned()),
            _ if state.plan(&run.plan).is_none() => Some("its moves can no longer be read".to_owned()),
            RunMode::WindDown => Some("its policy is being deleted, or `apply --stop` was run".to_owned()),
            _ if !state.may_start(situation) => Some("its policy now only observes".to_owned()),
            RunMode::Operate if has_moves_left && run.direction == Direction::Forward => {
                review::request_changed(record, situation, &state.pass.agenda)
            }
            RunMode::Operate | RunMode::RunApproved => None,
        };
        if let Some(why) = why {
            stop(state, &run.plan, why);
        }
    }
}

/// The plan starts nothing more, and ends with its last move.
pub fn stop(state: &mut State, plan: &PlanName, why: String) {
    let journal = &mut state.journal;
    let is_closing = matches!(&journal.run, RunState::Closing(run, _) if run.plan == *plan);
    if !is_closing && !journal.stopping.iter().any(|stopping| stopping.run.plan == *plan) {
        let run = journal.remove_run(plan);
        journal.stopping.extend(run.map(|run| Stopping { run, why }));
    }
}

/// Frees the journal's run for another plan. One that is held goes on later, unless `stops`.
pub fn give_way(state: &mut State, stops: bool, why: String, situation: &Situation) {
    match std::mem::take(&mut state.journal.run) {
        RunState::Moving(mut run) | RunState::RollingBack(mut run) if !stops || run.direction == Direction::Back => {
            run.note(situation.now, Stage::Impact, format!("paused: {why}"));
            state.journal.paused.push(run);
        }
        current => {
            state.journal.run = current;
            if let Some(plan) = state.journal.run.current().map(|run| run.plan.clone()) {
                stop(state, &plan, why);
            }
        }
    }
}

pub fn new_run(state: &mut State, name: &PlanName, kind: Kind, direction: Direction, situation: &Situation) -> Run {
    state.caches.speedometer = Default::default();
    let timeline = state.record(name).map(|record| record.status.timeline.clone()).unwrap_or_default();
    Run { timeline, ..Run::new(name.clone(), kind, direction, situation.now) }
}

/// Publishes every run's progress, and closes those that are over. Returns what the journal's own run is doing.
pub fn follow_runs(state: &mut State, situation: &Situation, effects: &mut Vec<Effect>) -> Option<Activity> {
    let activity = follow_current(state, situation, effects);
    for run in state.journal.paused.clone() {
        let progress = measure(state, &run, situation);
        if progress.moves_done + progress.moves_dropped == progress.moves_total {
            stop(state, &run.plan, "it was paused".into());
            continue;
        }
        let other = state.journal.run.current().map_or("more urgent work".to_owned(), |it| format!("plan {}", it.plan));
        publish(state, &run, running_phase(&run), format!("paused while {other} runs"), progress, situation, effects);
    }
    for Stopping { mut run, why } in state.journal.stopping.clone() {
        let progress = measure(state, &run, situation);
        match state.journal.moves_of(&run.plan).count() {
            0 => {
                let has_moves_left = progress.moves_done + progress.moves_dropped < progress.moves_total;
                let why = (has_moves_left || state.plan(&run.plan).is_none()).then_some(&*why);
                let phase = if why.is_some() { Phase::Stopped } else { outcome(&run) };
                conclude(state, &mut run, phase, why, false, situation);
                close(state, &run, phase, situation, effects);
            }
            moves => {
                let left = progress::describe_remainder(&state.journal, situation.snapshot);
                let message = format!("stopping, since {why}; waiting for {} to end{left}", counted(moves, "move"));
                publish(state, &run, running_phase(&run), message, progress, situation, effects);
            }
        }
    }
    activity
}

fn follow_current(state: &mut State, situation: &Situation, effects: &mut Vec<Effect>) -> Option<Activity> {
    let (now, mut run) = (situation.now, state.journal.run.current()?.clone());
    if let RunState::Closing(_, phase) = state.journal.run {
        close(state, &run, phase, situation, effects);
        return None;
    }
    let (plan, name) = (state.plan(&run.plan)?, run.plan.clone());
    let mut progress = measure(state, &run, situation);
    signals::add_of_plan(&mut state.pass.signals, &plan, &run, &progress, situation.load_for(run.kind));
    if state.journal.run.moving().is_some() {
        if run.moves_ended() < plan.moves.len() || state.journal.moves_of(&name).next().is_some() {
            let activity = moving(state, &mut run, &plan, &mut progress, situation);
            state.journal.run = RunState::begin(run.clone());
            publish(state, &run, running_phase(&run), activity.message.clone(), progress, situation, effects);
            return Some(activity);
        }
        let took = span(elapsed(run.started_at, now));
        run.held_by = None;
        run.note(now, Stage::Impact, format!("every move has ended: {} copied in {took}", progress.bytes_done));
        state.journal.run = RunState::RemovingThrottles(run.clone());
    }
    let verifying_since = match state.journal.run {
        RunState::Verifying(_, since) => since,
        _ if state.journal.changes.is_restoring(situation.snapshot) => {
            let message = format!("plan {name} has no move left; its throttles are being removed");
            publish(state, &run, running_phase(&run), message.clone(), progress, situation, effects);
            return Some(Activity::new(Reason::Settling, message));
        }
        _ => now,
    };
    let verifies =
        situation.run_mode == RunMode::Operate && run.direction == Direction::Forward && run.done.count() > 0;
    if let Some(why) = verdict::unsettled(situation, &plan, verifying_since, &state.pass.signals).filter(|_| verifies) {
        let message = format!("plan {name} has no move left; {why}");
        state.journal.run = RunState::Verifying(run.clone(), verifying_since);
        publish(state, &run, Phase::Verifying, message.clone(), progress, situation, effects);
        return Some(Activity::new(Reason::Verifying, message));
    }
    let phase = outcome(&run);
    conclude(state, &mut run, phase, None, verifies, situation);
    state.journal.run = RunState::Closing(run.clone(), phase);
    close(state, &run, phase, situation, effects);
    None
}

/// What a run with moves left is doing, or what holds it.
fn moving(state: &mut State, run: &mut Run, plan: &Plan, progress: &mut Progress, situation: &Situation) -> Activity {
    let Situation { snapshot, now, .. } = *situation;
    let own = || state.journal.moves_of(&run.plan);
    let down: BTreeSet<BrokerId> = own().flat_map(|active| active.waits_for(snapshot)).collect();
    let waiting_copies = (!down.is_empty()).then(|| {
        let which = match down.len() {
            _ if down.is_subset(&situation.facts.health.unreachable) => "we cannot reach",
            1 => "is down",
            _ => "are down",
        };
        Activity::new(Reason::ClusterUnhealthy, format!("copies wait for {}, which {which}", named(&down)))
    });
    let refusal = state.pass.report.refusal.as_ref().map(|why| Activity::new(Reason::WriteRefused, why));
    let mut hold = refusal.or(state.pass.report.waiting.clone());
    let is_copying = own().any(|active| active.is_progressing(snapshot));

    let left = (progress.bytes_total - progress.bytes_done).0 as f64 / plan.cost.bytes_to_copy.0.max(1) as f64;
    let expected = (plan.cost.expected_seconds as f64 * left).ceil() as u64;
    let measured = state.caches.speedometer.seconds_left(progress, now);
    progress.seconds_left = (progress.moves_in_flight > 0 && down.is_empty()).then(|| measured.unwrap_or(expected));
    let mut activity = hold.clone().unwrap_or_else(|| executing(run, progress));
    if activity.reason == Reason::Suspended && is_copying {
        activity.message += "; the copies that have started go on";
        activity.message += &progress::describe_remainder(&state.journal, snapshot);
    }
    if let Some(waiting_copies) = waiting_copies {
        activity.message = format!("{}; {}", waiting_copies.message, activity.message);
        if hold.is_none() && !is_copying {
            activity.reason = hold.insert(waiting_copies).reason;
        }
    }
    if run.held_by != hold.as_ref().map(|hold| hold.reason) {
        run.held_by = hold.as_ref().map(|hold| hold.reason);
        run.note(now, Stage::Impact, hold.map_or("no longer held".to_owned(), |hold| hold.message));
    }
    activity
}

fn executing(run: &Run, progress: &Progress) -> Activity {
    let Progress { moves_done, moves_total, bytes_done, bytes_total, .. } = progress;
    let left = progress.seconds_left.filter(|&seconds| seconds > 0).map(Duration::from_secs);
    let left = left.map_or(String::new(), |left| format!(", about {} left", span(left)));
    let copied = if bytes_total.0 > 0 { format!(", {bytes_done} of {bytes_total}") } else { String::new() };
    let (name, done) = (&run.plan, format!("{moves_done} of {}{copied}{left}", counted(moves_total, "move")));
    match run.direction {
        Direction::Forward => Activity::new(Reason::Executing, format!("running {} plan {name}: {done}", run.kind)),
        Direction::Back => Activity::new(Reason::RollingBack, format!("rolling back plan {name}: {done}")),
    }
}

fn running_phase(run: &Run) -> Phase {
    if run.direction == Direction::Back { Phase::RollingBack } else { Phase::Running }
}

/// How a run has turned out whose moves have all ended.
fn outcome(run: &Run) -> Phase {
    match run.direction {
        _ if run.failed => Phase::Failed,
        Direction::Back => Phase::RolledBack,
        Direction::Forward if run.done.count() == 0 => Phase::Failed,
        Direction::Forward => Phase::Completed,
    }
}

fn measure(state: &mut State, run: &Run, situation: &Situation) -> Progress {
    match state.moves_of(&run.plan, run.direction, situation.snapshot) {
        Some(moves) => progress::progress(run, &moves, &state.journal, situation.snapshot),
        None => {
            let last = state.record(&run.plan).map(|record| record.status.progress.clone()).unwrap_or_default();
            Progress {
                moves_done: run.done.count() as u64,
                moves_dropped: run.dropped.count() as u64,
                seconds_left: None,
                ..last
            }
        }
    }
}

fn publish(
    state: &mut State,
    run: &Run,
    phase: Phase,
    message: String,
    progress: Progress,
    situation: &Situation,
    effects: &mut Vec<Effect>,
) {
    if phase == Phase::Running && saves::is_first_batch_due(run, &state.journal, situation.now) {
        return;
    }
    let signals = state.pass.signals.clone();
    let has_only_new_figures = state.record(&run.plan).map(|record| &record.status).is_some_and(|status| {
        (status.phase, &status.timeline, &status.dropped) == (phase, &run.timeline, &run.named_drops)
            && status.signals.iter().map(|it| it.state).eq(signals.iter().map(|it| it.state))
            && state.journal.run.moving().is_some_and(|moving| moving.plan == run.plan)
            && state.journal.moves_of(&run.plan).next().is_some()
    });
    let is_too_soon = state.caches.published_at.is_some_and(|at| elapsed(at, situation.now) < PROGRESS_EVERY);
    let mut unwritten = Vec::new();
    let effects = if has_only_new_figures && is_too_soon {
        &mut unwritten
    } else {
        state.caches.published_at = Some(situation.now);
        if has_only_new_figures {
            state.save_in_time(effects)
        } else {
            state.save(effects)
        }
        effects
    };
    let is_current = state.journal.run.current().is_some_and(|current| current.plan == run.plan);
    let changes = if phase.has_ended() { rollback::changes_so_far(run, &state.journal) } else { run.changes.clone() };
    let plan = state.plan(&run.plan).filter(|_| phase.has_ended() && run.direction == Direction::Forward);
    update(state, &run.plan, effects, |status| {
        status.started_at = status.started_at.or(Some(run.started_at));
        status.ended_at = phase.has_ended().then_some(situation.now);
        (status.phase, status.message, status.progress) = (phase, message, progress);
        (status.dropped, status.timeline) = (run.named_drops.clone(), run.timeline.clone());
        if is_current {
            status.signals = signals;
        }
        status.changes = Some(changes);
        if let Some(plan) = plan {
            status.results = verdict::results(&plan, situation.load_for(run.kind));
        }
    });
}

/// Notes how the run has ended, and what follows from that for later plans.
fn conclude(
    state: &mut State,
    run: &mut Run,
    phase: Phase,
    stopped: Option<&str>,
    is_verified: bool,
    situation: &Situation,
) {
    let Progress { moves_done, moves_total, moves_dropped, bytes_done, .. } = measure(state, run, situation);
    let mut message =
        format!("{moves_done} of {} done, {moves_dropped} dropped, {bytes_done} copied", counted(moves_total, "move"));
    let forward = state.plan(&run.plan).filter(|_| run.direction == Direction::Forward && stopped.is_none());
    let results = forward.as_ref().map(|plan| verdict::results(plan, situation.load_for(run.kind))).unwrap_or_default();
    let filled = state.record(&run.plan).map(|record| record.origin.brokers.clone()).unwrap_or_default();
    let memory = &mut state.journal.memory;
    match (stopped, run.direction) {
        (Some(why), Direction::Forward) => message = format!("stopped with {message}: {why}"),
        (Some(why), Direction::Back) => message = format!("its rollback stopped with {message}: {why}"),
        (None, Direction::Back) if phase == Phase::Failed => {
            message = format!("the rollback has not undone all of it, and can be asked for again: {message}");
        }
        (None, Direction::Forward) if moves_done == 0 => _ = memory.fruitless_at.insert(run.kind, situation.now),
        (None, _) => {}
    }
    if !results.is_empty() {
        message = format!("{message}; skew: {}", verdict::describe(&results));
        if run.kind.balances() && is_verified && moves_dropped == 0 {
            verdict::count(memory, &results);
        }
    }
    if let Some(plan) = forward.filter(|_| run.kind == Kind::Release) {
        release::forget(memory, &plan.moves, &situation.settings.rules);
    }
    if run.kind == Kind::Fill && phase == Phase::Completed {
        memory.newcomers.retain(|broker| !filled.contains(broker));
    }
    state.notices.push(records::ending(&run.plan, phase, &message));
    run.note(situation.now, Stage::Close, message);
}

/// Gives the plan its last status, and then lets go of its run.
fn close(state: &mut State, run: &Run, phase: Phase, situation: &Situation, effects: &mut Vec<Effect>) {
    let progress = Progress { moves_in_flight: 0, ..measure(state, run, situation) };
    let message = run.timeline.last().map(|entry| entry.message.clone()).unwrap_or_default();
    publish(state, run, phase, message, progress, situation, effects);
    if phase == Phase::Failed && run.direction == Direction::Back {
        records::withdraw(state, &run.plan, PlanAction::Rollback, effects);
    }
    state.journal.remove_run(&run.plan);
    state.journal.memory.last_plan_ended_at = Some(situation.now);
}
