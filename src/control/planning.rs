//! Makes a plan for the most urgent work that is due and has none. A plan that waits or is held keeps no other from
//! being made.

use std::{collections::BTreeSet, sync::Arc};

use jiff::Timestamp;

use super::{
    agenda::{self, Work},
    cancel,
    effect::Effect,
    holds, release,
    review::{self, is_approved_by_person, is_unattended, needs_no_approval, rules_digest_for},
    samples::evidence,
    search::{Blockers, EmptySearch, Found, Question, Search, leaving_alone},
    situation::Situation,
    state::State,
    verdict,
};
use crate::model::{
    gate_decision::GateDecision,
    ids::{BrokerId, PlanName, counted},
    journal::RunState,
    kinds::rules_of,
    plan::{Kind, Plan, PlanRequest, Purpose},
    progress::{Origin, PlanRecord},
    status::{Activity, Notice, Reason},
    units::{elapsed, span},
};

/// Goes on through the agenda. It is called again with the answer to each effect, until it asks for none.
pub fn plan_next(state: &mut State, situation: &Situation, effects: &mut Vec<Effect>) {
    let decision = holds::decide(situation, &state.journal, &state.pass.gates, None, false);
    let agenda = state.pass.agenda.clone();
    state.caches.empty_searches.retain(|kind, _| agenda.iter().any(|work| work.kind == *kind));
    while let Some(work) = agenda.get(state.pass.planned).filter(|_| !state.pass.has_made_plan) {
        let blockers = match state.pass.found.take() {
            Some(found) => {
                let is_ready =
                    |it: &Work| it.kind == Kind::Balance && obstacle(it, state, situation, &decision).is_none();
                let balance_is_ready = agenda.iter().any(is_ready);
                let found = keep_if_wanted(found, work, balance_is_ready, state, situation);
                let missing = twins_to_load(work, &found, state, situation);
                if !missing.is_empty() {
                    effects.extend(missing);
                    return state.pass.found = Some(found);
                }
                adopt(work, found, state, situation, effects)
            }
            None => match obstacle(work, state, situation, &decision)
                .map(Blockers::because)
                .or_else(|| standing(work, state, situation))
            {
                Some(blockers) => blockers,
                None => return effects.push(Effect::Plan(Box::new(search(work, state, situation)))),
            },
        };
        if is_covered(work, state, situation) {
            state.journal.memory.to_plan_now.remove(&work.kind);
        }
        state.pass.blockers.merge(blockers);
        state.pass.planned += 1;
    }
    if let Some(search) = state.caches.empty_searches.get(&Kind::Drain) {
        state.pass.blockers.blocked_drains.clone_from(&search.blockers.blocked_drains);
    }
}

/// The plans that wait, are paused, or have moves left to start.
fn pending(state: &State) -> impl Iterator<Item = &PlanRecord> {
    state.waiting().chain(state.going_forward())
}

/// Work is planned before a pass's plan closes, so this is said only if that plan ends on this very pass.
fn behind_a_plan(work: &Work) -> Activity {
    Activity::new(Reason::Settling, format!("{}; that is planned next", work.trigger))
}

fn obstacle(work: &Work, state: &State, situation: &Situation, decision: &GateDecision) -> Option<Activity> {
    // A repair frees every disk that looks full, and such a replica would count a second time.
    let is_misled = work.kind == Kind::Repair
        && state.journal.moves.iter().any(|it| it.shows_a_removed_replica(situation.snapshot));
    if is_misled || is_covered(work, state, situation) || !may_plan(work.kind, state, situation) {
        return Some(behind_a_plan(work));
    }
    if let Some(hold) = state.caches.refusals.hold(work.kind, situation.now) {
        return Some(hold);
    }
    if let Some(kind) = cancel::cooling_down(&state.journal.memory, work.kind) {
        let lately = span(situation.settings.cool_down);
        let message = format!(
            "{}; a {kind} plan was cancelled less than {lately} ago (coolDown), and `evenkeel rebalance` ends that wait",
            work.trigger
        );
        return Some(Activity::new(Reason::CoolingDown, message));
    }
    // A `Fill` or `Balance` plan would hold the very moves of a drain, and retry others without their approval.
    let covers = |&&kind: &&Kind| match kind {
        _ if kind == work.kind => true,
        Kind::Drain => matches!(work.kind, Kind::Fill | Kind::Balance),
        Kind::Repair | Kind::Demote => work.kind.balances() && !needs_no_approval(kind, situation.settings),
        _ => false,
    };
    if let Some(kind) = state.journal.memory.fruitless_at.keys().find(covers) {
        let message = format!("{}; the last {kind} plan moved nothing, and another follows", work.trigger);
        return Some(Activity::new(Reason::CoolingDown, message));
    }
    // A drain is better planned with traffic figures, if they are about to come.
    if rules_of(work.kind).held_by_breach && situation.awaits_traffic() && state.pass.gates.is_worth_waiting {
        return Some(Activity::new(
            Reason::WaitingForMetrics,
            format!("{}; waiting for traffic figures", work.trigger),
        ));
    }
    let hold = holds::of_kind(decision, work.kind).filter(|_| work.kind.is_routine());
    // A plan that needs no approval is best made when it can start. One that does is made early, for review.
    let defers = |hold: &&Activity| match hold.reason {
        Reason::ClusterUnhealthy | Reason::WaitingForStability | Reason::OtherReassignment => true,
        Reason::AdviseOnly => false,
        _ => work.wait.is_none() && needs_no_approval(work.kind, situation.settings),
    };
    hold.filter(defers).or(work.wait.as_ref()).cloned()
}

/// Whether a pending plan does this work already. Metrics never replace a plan while it waits.
fn is_covered(work: &Work, state: &State, situation: &Situation) -> bool {
    let needs_approval = !needs_no_approval(work.kind, situation.settings);
    let may_run = |record: &PlanRecord| {
        is_approved_by_person(record, situation.settings)
            || state.plan(&record.name).is_some_and(|plan| is_unattended(&plan, situation.settings))
    };
    pending(state).any(|record| match (record.kind, work.kind) {
        (Kind::Repair, Kind::Drain) => {
            work.log_dirs.is_empty()
                && work.brokers.is_subset(&record.origin.brokers)
                && (needs_approval || may_run(record))
        }
        // These hold all that is due, so a second plan would only ask for a second approval.
        (Kind::Fill, Kind::Balance) | (Kind::Fill | Kind::Balance, Kind::Leadership) => needs_approval,
        (pending, due) => pending == due,
    })
}

/// Only work that is making progress keeps less urgent work from being planned.
fn may_plan(kind: Kind, state: &State, situation: &Situation) -> bool {
    let (journal, takes_over) = (&state.journal, rules_of(kind).takes_over);
    if journal.moves.iter().any(|active| active.kind <= kind && active.is_progressing(situation.snapshot)) {
        return false;
    }
    let is_unattended = !kind.is_routine() || needs_no_approval(kind, situation.settings);
    match &journal.run {
        RunState::Idle => true,
        RunState::Verifying(..) => takes_over,
        RunState::Closing(..) => false,
        RunState::Moving(run) | RunState::RollingBack(run) if state.is_blocked(run, situation) => true,
        RunState::Moving(run) | RunState::RollingBack(run) | RunState::RemovingThrottles(run) => {
            takes_over && kind < run.kind && is_unattended
        }
    }
}

fn question(work: &Work, state: &State, situation: &Situation) -> Question {
    let (memory, health) = (&state.journal.memory, &situation.facts.health);
    Question {
        rules_digest: rules_digest_for(work.kind, situation.settings),
        brokers: work.brokers.clone(),
        live: memory.live.clone(),
        set_aside: memory.set_aside.len(),
        faults: health.faulty_partitions() + health.others_moves.len(),
        has_moves: state.journal.moves.iter().any(|active| active.blocked.is_none()),
        blocked_moves: state.journal.moves.iter().filter(|active| active.blocked.is_some()).count(),
        pending: pending(state).map(|record| record.kind).collect(),
    }
}

fn standing(work: &Work, state: &State, situation: &Situation) -> Option<Blockers> {
    let search = state.caches.empty_searches.get(&work.kind)?;
    let stands = elapsed(search.at, situation.now) < situation.settings.interval
        && search.question == question(work, state, situation);
    stands.then(|| search.blockers.clone())
}

fn search(work: &Work, state: &State, situation: &Situation) -> Search {
    let Situation { settings, facts, .. } = *situation;
    let mut request = PlanRequest {
        conforms: if work.kind == Kind::Conform { &Purpose::RULES } else { &[] },
        horizon: rules_of(work.kind).horizon,
        lost: facts.losses.brokers.clone(),
        lost_dirs: facts.losses.dirs.clone(),
        set_aside: state.journal.memory.set_aside.iter().map(|aside| aside.partition.clone()).collect(),
        left_alone: state.journal.moves.iter().map(|active| active.partition.clone()).collect(),
        throttle: settings.execution.fastest_throttle(),
        ..PlanRequest::new(work.kind, &settings.execution)
    };
    if work.kind == Kind::Repair {
        request.lost.extend(&work.brokers & &facts.losses.drained);
    }
    // A routine plan holds all that is due, and must neither do nor undo what waits for its own approval or its hour.
    let mut left_out = BTreeSet::<BrokerId>::new();
    let goes_first = |record: &&PlanRecord| {
        // The dropped moves of a plan that a person has approved would need another approval.
        let was_approved = state.journal.run_of(&record.name).is_some() && !needs_no_approval(record.kind, settings);
        was_approved && work.kind == Kind::Leadership || rules_of(record.kind).takes_over && record.kind < work.kind
    };
    for record in pending(state).filter(|_| work.kind.is_routine()).filter(goes_first) {
        match record.kind {
            Kind::Repair => (request.lost, request.lost_dirs) = Default::default(),
            _ if work.kind == Kind::Leadership => {}
            Kind::Drain => left_out.extend(&settings.rules.drain),
            Kind::Fill => left_out.extend(&record.origin.brokers),
            Kind::Demote | Kind::Release | Kind::Conform | Kind::Leadership | Kind::Balance => {}
        }
        if work.kind != Kind::Leadership {
            left_out.extend(&facts.losses.drained);
        }
        let run = state.journal.run_of(&record.name);
        for plan in state.plan(&record.name).iter() {
            let left =
                plan.moves.iter().enumerate().filter(|&(position, _)| run.is_none_or(|run| !run.has_ended(position)));
            request.left_alone.extend(left.map(|(_, planned)| planned.id()));
        }
    }
    let is_urgent = work.kind == Kind::Drain && agenda::drains_urgently_alone(settings, &facts.holders);
    if is_urgent {
        left_out = &settings.rules.drain - &work.brokers;
    }
    let mut rules = leaving_alone(&settings.rules, &left_out);
    rules.max_bytes_per_plan.take_if(|_| is_urgent);
    // For all other work they only take no new log.
    rules.drain_log_dirs.retain(|dir| work.log_dirs.contains(dir));
    let memory = &state.journal.memory;
    let tries_leaders_first = work.kind == Kind::Balance
        && agenda::is_leader_borne(&facts.lasting)
        && !memory.to_plan_now.contains(&Kind::Balance);
    let given = (work.kind == Kind::Release).then(|| {
        let moves = release::moves(memory, situation.snapshot, |id| work.brokers.contains(&id));
        moves.into_iter().filter(|step| !request.left_alone.contains(&step.id())).collect()
    });
    Search { rules, request, tries_leaders_first, given }
}

fn keep_if_wanted(
    mut found: Found,
    work: &Work,
    balance_is_ready: bool,
    state: &State,
    situation: &Situation,
) -> Found {
    let is_wanted = |plan: &Plan| {
        // A plan that copies changes leaders too, so it need not wait behind one that would fall short.
        let gives_way = work.kind == Kind::Leadership
            && balance_is_ready
            && needs_no_approval(Kind::Balance, situation.settings) >= needs_no_approval(work.kind, situation.settings)
            && !verdict::leaders_suffice(plan, &situation.settings.rules)
            && !state.caches.empty_searches.contains_key(&Kind::Balance);
        match work.kind.is_routine() {
            true => {
                verdict::is_worthwhile(plan, situation.load_for(work.kind), &situation.settings.rules) && !gives_way
            }
            false => !plan.moves.is_empty(),
        }
    };
    if let Some(plan) = found.plan.take_if(|plan| !is_wanted(plan)) {
        let why = if plan.advice.is_empty() { &plan.warnings } else { &plan.advice };
        let why = why.first().map_or("no move is worth its cost", String::as_str);
        // The search has left out the partitions of moves in flight, which may end on this very pass.
        found.blockers.merge(Blockers::because(match state.journal.moves.is_empty() {
            true => Activity::new(Reason::CannotImprove, format!("{}; {why}", work.trigger)),
            false => behind_a_plan(work),
        }));
    }
    found
}

fn twins<'a>(work: &Work, state: &'a State, situation: &Situation) -> Vec<&'a PlanName> {
    let resumed_at = state.journal.memory.resumed.as_ref().map(|&(_, at)| at);
    match rules_of(work.kind).waits_for_trigger {
        true => review::recent_twins(&state.records, work.kind, resumed_at, situation.now),
        false => Vec::new(),
    }
}

fn twins_to_load(work: &Work, found: &Found, state: &State, situation: &Situation) -> Vec<Effect> {
    let missing = twins(work, state, situation).into_iter().filter(|&name| !state.caches.plans.contains_key(name));
    missing.filter(|_| found.plan.is_some()).cloned().map(Effect::LoadPlan).collect()
}

/// Stores the plan that a search has found, or remembers that it found none.
fn adopt(
    work: &Work,
    Found { plan, mut blockers }: Found,
    state: &mut State,
    situation: &Situation,
    effects: &mut Vec<Effect>,
) -> Blockers {
    // What is known of blocked drains is kept, but must not stand in for the next search.
    let at = if plan.is_some() { Timestamp::MIN } else { situation.now };
    let search = EmptySearch { question: question(work, state, situation), at, blockers: blockers.clone() };
    state.caches.empty_searches.insert(work.kind, search);
    let Some(plan) = plan else {
        note_planned(state, work.kind);
        if work.kind == Kind::Fill {
            state.journal.memory.newcomers.clear();
        }
        return blockers;
    };
    state.pass.has_made_plan = true;
    blockers.merge(Blockers::because(behind_a_plan(work)));
    let earlier: Vec<_> = twins(work, state, situation).into_iter().filter_map(|name| state.plan(name)).collect();
    if let [earlier, last] = &earlier[..]
        && let Some(halt) = verdict::back_and_forth(earlier, last, &plan)
    {
        state.notices.push(Notice::warning("NotHelping", halt.message.clone()));
        state.journal.memory.halt = Some(halt);
        note_planned(state, work.kind);
        return blockers;
    }
    state.caches.empty_searches.retain(|&kind, _| kind == Kind::Drain);
    state.caches.empty_searches.values_mut().for_each(|search| search.at = Timestamp::MIN);
    let origin = Origin {
        trigger: work.trigger.clone(),
        evidence: evidence(situation.snapshot, situation.samples.quality(), situation.traffic_unknown()),
        rules_digest: rules_digest_for(work.kind, situation.settings),
        brokers: work.brokers.clone(),
        log_dirs: work.log_dirs.clone(),
    };
    effects.push(Effect::CreatePlan(plan.into(), origin));
    blockers
}

/// Forgets what asked for a plan of this kind.
fn note_planned(state: &mut State, kind: Kind) {
    let memory = &mut state.journal.memory;
    memory.to_plan_now.remove(&kind);
    if kind == Kind::Leadership {
        memory.reinstated.clear();
    }
}

pub fn take_created(state: &mut State, record: PlanRecord, plan: Arc<Plan>) {
    note_planned(state, plan.kind);
    state.caches.refusals.forget(plan.kind);
    let (moves, bytes) = (counted(plan.moves.len(), "move"), plan.cost.bytes_to_copy);
    let message =
        format!("{} plan {} has {moves} and copies {bytes}: {}", plan.kind, record.name, record.origin.trigger);
    state.notices.push(Notice::normal("Planned", message).of_plan(&record.name));
    state.caches.plans.insert(record.name.clone(), Some(plan));
    state.records.push(record);
}

pub fn take_refusal(state: &mut State, kind: Kind, why: &str, now: Timestamp) {
    state.notices.extend(state.caches.refusals.note(kind, why, now));
    state.pass.blockers.merge(Blockers { obstacle: state.caches.refusals.hold(kind, now), ..Blockers::default() });
}
