//! The order of one pass. Each step takes the answers to the last one's effects, and goes on until it has new ones.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;

use super::{
    agenda, cancel,
    effect::{Effect, Reply},
    gates, holds, leftovers, planning, records, report, rollback, running, signals,
    situation::{RunMode, Situation},
    slow,
    state::{Access, Stage, State},
    waiting, windows,
};
use crate::{
    executor::{
        admit::admit,
        batch::is_batch_in_flight,
        context::Context,
        follow::{coordinator_query, follow},
        outbox::Outbox,
        recover, split,
        submit::submit,
        throttle::{changes, needs::Needs},
    },
    model::{
        copies::MANY_MOVES,
        ids::PlanName,
        journal::{Backoff, Direction, StepState},
        plan::{Kind, Move},
        progress::Stage as TimelineStage,
        rules::Rules,
        signals::SignalState,
        snapshot::Storage,
        status::Notice,
        throttles,
        units::elapsed,
    },
};

/// No move, cancel or election is decided on a read of Kafka that is older than this, plus the time that it took.
const READ_KEEPS_FOR: Duration = Duration::from_secs(3);
const MOST_READ_BACKS: u8 = 4;

pub struct Observed<'a> {
    /// It goes on during the pass, unlike the situation's.
    pub now: Timestamp,
    pub situation: &'a Situation<'a>,
    pub replies: Vec<Reply>,
}

/// The pass is over once it has returned [`Effect::Report`].
pub fn step(state: &mut State, Observed { now, situation, replies }: Observed) -> Vec<Effect> {
    replies.into_iter().for_each(|reply| take_reply(state, reply, situation, now));
    let is_current = elapsed(situation.read_at, now) < READ_KEEPS_FOR + situation.read_took;
    let mut effects = Vec::new();
    while effects.is_empty() {
        if let Some(call) = state.pass.outbox.next_call(&mut state.journal, now, &mut state.pass.report) {
            state.pass.wrote = true;
            return vec![Effect::Write(call)];
        }
        let effects = &mut effects;
        state.pass.stage = match state.pass.stage {
            Stage::Load => load(state, situation, effects),
            Stage::Review => review(state, situation, effects),
            Stage::Plan => {
                planning::plan_next(state, situation, effects);
                if effects.is_empty() { Stage::Choose } else { Stage::Plan }
            }
            Stage::Choose => choose(state, situation, effects),
            Stage::Advance => advance(state, situation, now, is_current, effects),
            Stage::ReadThrottles => read_throttles(state, situation, now, effects),
            Stage::Reconcile => reconcile(state, situation, now, effects),
            Stage::ReadBack => read_back(state, situation, now, effects),
            Stage::Submit => submit_steps(state, situation, now, is_current, effects),
            Stage::Conclude => conclude(state, situation, effects),
        };
    }
    effects
}

fn take_reply(state: &mut State, reply: Reply, situation: &Situation, now: Timestamp) {
    let pass = &mut state.pass;
    match reply {
        Reply::Written(write, answer) => {
            pass.outbox.take_answer(&write, answer, &mut state.journal, now, &mut pass.report)
        }
        Reply::Throttles(views) => pass.views = Some(views),
        Reply::Surveyed(views) => {
            let warning = throttles::describe_unused(&throttles::found(&views, situation.snapshot));
            state.caches.unused_throttles = Some((now, warning));
        }
        Reply::LogEnds(ends) => pass.log_ends = ends,
        Reply::Coordinators(answers) => pass.coordinators = answers,
        Reply::Planned(found) => pass.found = Some(*found),
        Reply::Loaded(name, plan) => _ = state.caches.plans.insert(name, plan),
        Reply::Created(record, plan) => planning::take_created(state, *record, plan),
        Reply::Refused(kind, why) => planning::take_refusal(state, kind, &why, now),
    }
}

fn load(state: &mut State, situation: &Situation, effects: &mut Vec<Effect>) -> Stage {
    if let Access::StandingBy { actor, is_ours } = &state.access {
        let (actor, is_ours) = (actor.clone(), *is_ours);
        judge_signals(state, situation);
        effects.push(Effect::Report(Box::new(report::stand_by(state, situation, &actor, is_ours))));
        return Stage::Load;
    }
    let runs = state
        .records
        .iter()
        .filter(|it| it.status.phase.is_active() || it.asked.cancel || state.journal.run_of(&it.name).is_some());
    let wanted: BTreeSet<PlanName> =
        runs.chain(state.waiting()).chain(rollback::asked(state)).map(|it| it.name.clone()).collect();
    state.caches.plans.retain(|name, plan| wanted.contains(name) && plan.is_some());
    state.caches.reversed.take_if(|(name, _)| !wanted.contains(name));
    effects.extend(wanted.into_iter().filter(|name| !state.caches.plans.contains_key(name)).map(Effect::LoadPlan));
    let is_lost = matches!(state.access, Access::Held(None)) && state.journal.is_empty();
    if is_lost && state.records.iter().any(|record| record.status.phase.is_active()) {
        effects.push(Effect::ReadThrottles(throttles::query_all(situation.snapshot)));
    }
    Stage::Review
}

fn review(state: &mut State, situation: &Situation, effects: &mut Vec<Effect>) -> Stage {
    let (memory, streaks) = (&mut state.journal.memory, &mut state.caches.streaks);
    state.pass.changes_demotion = slow::judge(memory, streaks, situation, &mut state.notices);
    let being_drained = waiting::being_drained(state, situation);
    state.pass.agenda = agenda::agenda(situation, &being_drained, &mut state.journal);

    let lost = state.pass.views.take().map(|views| leftovers::after_losing_the_journal(&views, situation.snapshot));
    for record in state.records.iter().filter(|record| lost.is_some() && record.status.phase.is_active()) {
        let half_done = state
            .plan(&record.name)
            .map(|plan| recover::half_done(record, &plan.moves, situation.snapshot, situation.now));
        state.journal.moves.extend(half_done.into_iter().flatten());
    }
    if lost.is_some() {
        state.save(effects);
    }
    state.notices.extend(lost.clone().map(|message| Notice::warning("JournalLost", message)));
    let lost = lost.as_deref().unwrap_or("another actor took over the cluster while it ran");
    cancel::carry_out(state, situation, effects);
    running::review_runs(state, situation, lost, effects);
    judge_signals(state, situation);
    back_off(state, situation);
    waiting::note_release(state, situation);
    rollback::begin_if_due(state, situation, effects);
    if situation.run_mode != RunMode::Operate {
        return Stage::Choose;
    }
    waiting::review_waiting(state, situation, effects);
    if situation.settings.suspend { Stage::Choose } else { Stage::Plan }
}

/// The signals that need no plan. The client gates are shown as the work in hand is judged.
fn judge_signals(state: &mut State, situation: &Situation) {
    let gates = gates::judge(&mut state.journal, &mut state.caches.levels, situation);
    let of_moves = state.journal.moves.iter().filter(|it| it.blocked.is_none()).map(|active| active.kind).max();
    let kind = of_moves.or(state.journal.run.current().map(|run| run.kind));
    let clients = if kind.is_none_or(Kind::is_routine) { &gates.for_routine } else { &gates.for_drains };
    state.pass.signals = signals::without_plan(situation, clients);
    state.pass.gates = gates;
}

fn back_off(state: &mut State, situation: &Situation) {
    let (journal, signals, now) = (&mut state.journal, &state.pass.signals, situation.now);
    if journal.runs().next().is_none() && journal.moves.is_empty() {
        return journal.memory.backoff = Backoff::default();
    }
    let throttle =
        state.caches.links.fastest(windows::throttle(&situation.settings.execution, now), situation.snapshot);
    let is_lowered = gates::back_off(&mut journal.memory.backoff, signals, &situation.facts.health, throttle, now);
    let plans = || journal.runs().filter_map(|run| state.caches.plans.get(&run.plan)?.as_ref());
    let copies = || {
        journal.moves.iter().any(|active| active.receiver().is_some())
            || plans().any(|plan| plan.moves.iter().any(Move::copies))
    };
    if is_lowered && copies() {
        let breach = gates::first_in(signals, SignalState::Breached).map_or("", |signal| &signal.message);
        let message =
            format!("the throttle is lowered to {}: {breach}", throttle.halved(journal.memory.backoff.halvings));
        journal.run.current_mut().into_iter().for_each(|run| run.note(now, TimelineStage::Impact, message.clone()));
        state.notices.push(Notice::warning("ThrottleLowered", message));
    }
}

fn choose(state: &mut State, situation: &Situation, effects: &mut Vec<Effect>) -> Stage {
    let before = state.journal.run.current().map(|run| run.plan.clone());
    waiting::choose(state, situation, effects);
    effects.extend(leftovers::survey(state, situation));
    if !state.is_held() {
        return Stage::Conclude;
    }
    if state.journal.run.current().map(|run| &run.plan) != before.as_ref() {
        // This fixes the level that each gate had before the run.
        judge_signals(state, situation);
    }
    let query = split::log_end_query(&state.journal, situation.snapshot);
    effects.extend((!query.is_empty()).then_some(Effect::ReadLogEnds(query)));
    let query = coordinator_query(&state.journal, situation.snapshot);
    effects.extend((!query.is_empty()).then_some(Effect::AskCoordinators(query)));
    Stage::Advance
}

/// Saves the journal, and then has the writes sent.
fn send(state: &mut State, now: Timestamp, effects: &mut Vec<Effect>) {
    let writes = std::mem::take(&mut state.pass.report.writes);
    if !writes.is_empty() {
        state.save(effects);
    }
    state.pass.outbox = Outbox::new(writes, now);
}

fn advance(
    state: &mut State,
    situation: &Situation,
    now: Timestamp,
    is_current: bool,
    effects: &mut Vec<Effect>,
) -> Stage {
    let run = state.journal.run.moving().map(|run| (run.plan.clone(), run.direction));
    if run.is_none() && state.journal.moves.is_empty() {
        (state.caches.watches, state.caches.links) = Default::default();
        return Stage::ReadThrottles;
    }
    let plan = run.as_ref().and_then(|(name, _)| state.plan(name));
    let moves = run.as_ref().and_then(|(name, direction)| state.moves_of(name, *direction, situation.snapshot));
    let is_copying = state.journal.moves.iter().any(|active| active.storage != Storage::Shared);
    let decision = holds::decide(situation, &state.journal, &state.pass.gates, plan.as_deref(), is_copying);
    // Whoever rolls a drain back from the command line passes the policy that asked for it.
    let rules = &situation.settings.rules;
    let undrained = (situation.run_mode == RunMode::RunApproved && matches!(run, Some((_, Direction::Back))))
        .then(|| Rules { drain: BTreeSet::new(), demote: BTreeSet::new(), ..rules.clone() });
    let (State { journal, caches, pass, .. }, snapshot) = (&mut *state, situation.snapshot);
    caches.links.take(&situation.samples.copies, decision.throttle, situation.now);
    caches.links.update(journal, snapshot, decision.throttle, situation.now);
    let mut context = Context {
        rules: undrained.as_ref().unwrap_or(rules),
        ..situation.context(&decision, &caches.links, caches.others_lists.caps_min_isr)
    };
    follow(journal, &mut caches.watches, (&pass.log_ends, &pass.coordinators), &context, &mut pass.report);
    // A state file takes any number of saves.
    let is_spent = situation.run_mode == RunMode::Operate && caches.saves.are_spent();
    context.awaits_batch = is_spent || is_batch_in_flight(journal, snapshot);
    pass.rates =
        Some(admit(journal, &mut caches.watches, moves.as_deref().unwrap_or_default(), &context, &mut pass.report));
    pass.throttle = Some(decision.throttle);
    send(state, now, effects);
    if !is_current {
        state.pass.outbox.expire();
    }
    Stage::ReadThrottles
}

/// First other people's lists, if they are due, since their traffic goes into our rates.
fn read_throttles(state: &mut State, situation: &Situation, now: Timestamp, effects: &mut Vec<Effect>) -> Stage {
    let (State { journal, caches, pass, .. }, snapshot) = (state, situation.snapshot);
    let copies = journal.moves.iter().any(|active| active.receiver().is_some());
    match (pass.views.take(), caches.others_lists.query(snapshot, now).filter(|_| copies)) {
        (Some(views), _) => caches.others_lists.take(&views, &journal.changes, now),
        (None, Some(query)) => {
            effects.push(Effect::ReadThrottles(query));
            return Stage::ReadThrottles;
        }
        (None, None) => {}
    }
    let is_shared = changes::is_used_by(&journal.changes, &situation.facts.health.others_moves, snapshot);
    caches.shared_since = is_shared.then(|| caches.shared_since.unwrap_or(now));
    pass.needs = Needs {
        is_shared: caches
            .shared_since
            .is_some_and(|since| elapsed(since, now) < situation.settings.execution.stall_deadline),
        ..pass
            .rates
            .as_ref()
            .map(|rates| rates.needs(journal, &caches.others_lists, snapshot, situation.now))
            .unwrap_or_default()
    };
    let query = changes::query(&journal.changes, &pass.needs, snapshot);
    effects.extend((!query.is_empty()).then_some(Effect::ReadThrottles(query)));
    Stage::Reconcile
}

fn reconcile(state: &mut State, situation: &Situation, now: Timestamp, effects: &mut Vec<Effect>) -> Stage {
    let (State { journal, pass, .. }, snapshot) = (&mut *state, situation.snapshot);
    let views = pass.views.get_or_insert_default();
    split::prepare(journal, snapshot, views);
    changes::reconcile(journal, &pass.needs, views, snapshot, now, &mut pass.report);
    let has_writes = !pass.report.writes.is_empty();
    send(state, now, effects);
    if has_writes { Stage::ReadBack } else { Stage::Submit }
}

fn read_back(state: &mut State, situation: &Situation, now: Timestamp, effects: &mut Vec<Effect>) -> Stage {
    let (State { journal, pass, .. }, snapshot) = (state, situation.snapshot);
    let waiting = journal.moves.iter().filter(|it| it.state == StepState::Cleared && it.storage != Storage::Shared);
    let is_due = match (pass.read_backs, waiting.count()) {
        (0, 1..) => true,
        // Brokers take a moment to show a write, and what is left of a batch would cost them and us another pass.
        (..MOST_READ_BACKS, waiting)
            if waiting > MANY_MOVES && elapsed(situation.read_at, now) < READ_KEEPS_FOR / 2 =>
        {
            changes::read_back(&mut journal.changes, pass.views.get_or_insert_default(), snapshot);
            changes::awaits_an_entry(&journal.changes)
        }
        _ => false,
    };
    if !is_due {
        return Stage::Submit;
    }
    pass.read_backs += 1;
    effects.push(Effect::ReadThrottles(changes::query(&journal.changes, &pass.needs, snapshot)));
    Stage::ReadBack
}

fn submit_steps(
    state: &mut State,
    situation: &Situation,
    now: Timestamp,
    is_current: bool,
    effects: &mut Vec<Effect>,
) -> Stage {
    let (State { journal, caches, pass, .. }, snapshot) = (&mut *state, situation.snapshot);
    let views = pass.views.get_or_insert_default();
    changes::read_back(&mut journal.changes, views, snapshot);
    split::prepare(journal, snapshot, views);
    let copies = journal.moves.iter().any(|active| active.receiver().is_some());
    if is_current && (caches.others_lists.is_known() || !copies) {
        submit(journal, snapshot, views, now, &mut pass.report);
        send(state, now, effects);
    }
    if let Some(throttle) = state.pass.throttle {
        state.caches.links.update(&state.journal, snapshot, throttle, situation.now);
    }
    // Before the writes, since the first fetches of a copy are the ones that run in a row.
    let watched = state.caches.links.to_watch(&state.journal, snapshot, situation.now);
    effects.extend((!watched.is_empty()).then_some(Effect::WatchCopies(watched)));
    Stage::Conclude
}

fn conclude(state: &mut State, situation: &Situation, effects: &mut Vec<Effect>) -> Stage {
    state.notices.append(&mut state.pass.report.notices);
    let running = running::follow_runs(state, situation, effects);
    state.save_in_time(effects);
    records::prune(state, situation, effects);
    effects.push(Effect::Report(Box::new(report::status(state, situation, running))));
    Stage::Load
}
