//! Says what a pass did or waits for, and when the next is due.

use std::time::Duration;

use super::{
    alarms, holds, leftovers, release, rollback,
    situation::{RunMode, Situation},
    state::State,
    warnings::warnings,
};
use crate::{
    executor::{batch::time_to_open_logs, progress},
    model::{
        ids::{PlanName, counted, some_of},
        journal::{Journal, MoveIntent, StepState},
        plan::Kind,
        settings::Mode,
        snapshot::Storage,
        status::{Activity, CurrentPlan, Reason, Status},
        units::elapsed,
    },
};

/// After a write, its effect is checked this soon.
const AFTER_A_WRITE: Duration = Duration::from_millis(250);
/// While throttles are in force. Together with a read, the longer stays under the 5 s in which a wipe is put back.
const WHILE_MOVING: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(2)];
/// While a fault or a gate holds work, so that a short recovery is not missed.
const WHILE_HELD: Duration = Duration::from_secs(5);
const WHILE_TIMING: Duration = Duration::from_secs(60);

pub fn stand_by(state: &State, situation: &Situation, actor: &str, is_ours: bool) -> Status {
    let message = format!("{actor} acts on this Kafka cluster, so this one does not; keep one policy for a cluster");
    let settled = !is_ours || state.journal.is_settled(situation.snapshot);
    let status = describe(state, situation, Activity::new(Reason::OtherActor, message), None);
    Status { settled, needs_finalizer: !settled, next_pass: WHILE_HELD.min(situation.settings.interval), ..status }
}

/// `running` is what the journal's run is doing.
pub fn status(state: &mut State, situation: &Situation, running: Option<Activity>) -> Status {
    let needs_finalizer = leftovers::needs_finalizer(state, situation);
    let (of_plan, plan) = of_plans(state, running).unzip();
    let refusal = state.pass.report.refusal.as_ref().map(|why| Activity::new(Reason::WriteRefused, why));
    let urgent = refusal.or_else(|| blocked(&state.journal)).or_else(|| situation.facts.losses.too_many.clone());
    let activity = urgent.or(of_plan).unwrap_or_else(|| at_rest(state, situation));
    let (urgent_work_waits, of_waiting) = alarms::urgent_work_waits(state, situation, &activity).unzip();
    let problems = alarms::problems(state, situation).into_iter().chain(of_waiting).collect();
    let status = describe(state, situation, activity, plan.as_ref());
    let repairs = state.journal.moves.iter().any(|it| it.intent == MoveIntent::Repair || it.is_short_of_replicas());
    let due = state.pass.agenda.iter().map(|work| work.kind).chain(repairs.then_some(Kind::Repair));
    let work = due.chain(status.plan.as_ref().map(|plan| plan.kind)).min();
    let mut kinds = state.pass.agenda.iter().map(|work| work.kind).chain(state.journal.runs().map(|run| run.kind));
    let empties_brokers = kinds.any(|kind| matches!(kind, Kind::Drain | Kind::Demote));
    Status {
        work,
        empties_brokers,
        problems,
        urgent_work_waits,
        blocked_drains: state.pass.blockers.blocked_drains.clone(),
        needs_finalizer,
        ..status
    }
}

/// The plan to show, with what it does: the one that runs, unless that is held and a more urgent one needs approval.
fn of_plans(state: &State, running: Option<Activity>) -> Option<(Activity, PlanName)> {
    let awaiting = state.pass.awaiting.clone().map(|(name, wait)| (wait, name));
    let Some((mut activity, run)) = running.zip(state.journal.run.current()) else { return awaiting };
    let asks = awaiting.filter(|(wait, _)| wait.reason == Reason::AwaitingApproval);
    if let Some((wait, name)) = asks {
        if run.held_by.is_some() && state.record(&name).is_some_and(|record| record.kind < run.kind) {
            return Some((wait, name));
        }
        activity.message = format!("{}; {}", activity.message, wait.message);
    }
    Some((activity, run.plan.clone()))
}

/// A partition that is short of a replica comes before a move that merely cannot end.
fn blocked(journal: &Journal) -> Option<Activity> {
    let blocked = || journal.moves.iter().filter_map(|active| Some((active, active.blocked.as_ref()?)));
    let (active, why) = blocked().min_by_key(|(active, _)| !active.is_short_of_replicas())?;
    let is_missing = active.is_short_of_replicas() && !active.is_submitted();
    let others = some_of(blocked().map(|(other, _)| &other.partition).filter(|&other| *other != active.partition));
    let message = if others.is_empty() { why.clone() } else { format!("{why}; likewise {others}") };
    Some(Activity::new(if is_missing { Reason::ReplicaMissing } else { Reason::MoveStalled }, message))
}

/// What there is to say when no plan runs or waits.
fn at_rest(state: &State, situation: &Situation) -> Activity {
    let Situation { settings, snapshot, facts, .. } = *situation;
    let journal = &state.journal;
    let set_aside = &journal.memory.set_aside;
    let (hard, passing, limit) = match state.pass.blockers.obstacle.clone() {
        Some(obstacle) if obstacle.reason.needs_person() => (Some(obstacle), None, None),
        Some(obstacle) if obstacle.reason == Reason::CannotImprove => (None, None, Some(obstacle)),
        obstacle => (None, obstacle, None),
    };
    let when = |holds: bool, reason, message: &dyn Fn() -> String| holds.then(|| Activity::new(reason, message()));
    let acts = settings.mode != Mode::Observe;
    let is_blind = journal.memory.traffic_unknown_since.is_some() || situation.awaits_traffic();
    let blind = situation.traffic_unknown().filter(|_| is_blind && facts.no_traffic.is_some());
    let candidates = [
        when(!journal.is_settled(snapshot), Reason::Settling, &|| match journal.moves.len() {
            0 if journal.has_work_in_kafka(snapshot) => "the throttles of an earlier plan are being removed".into(),
            0 => "a paused plan goes on next".into(),
            moves => {
                let named = some_of(journal.moves.iter().map(|active| &active.partition));
                let left = progress::describe_remainder(journal, snapshot);
                format!("waiting for {} of an earlier plan to end: {named}{left}", counted(moves, "move"))
            }
        }),
        when(situation.run_mode == RunMode::WindDown, Reason::Suspended, &|| "the policy is being deleted".into()),
        holds::suspended(settings),
        snapshot.advise_only.as_ref().filter(|_| acts).map(|why| Activity::new(Reason::AdviseOnly, why)),
        hard,
        // It would halt balancing again, so it is too soon to ask a person to resume.
        rollback::due(state, situation).map(|(record, _)| {
            Activity::new(Reason::Settling, format!("the rollback of plan {} comes next", record.name))
        }),
        journal.memory.halt.clone().filter(|_| acts),
        passing,
        facts.health.has_fault().then(|| holds::unhealthy(&facts.health)),
        when(!set_aside.is_empty() && !state.pass.agenda.is_empty(), Reason::PartitionsSetAside, &|| {
            let named = some_of(set_aside.iter().map(|aside| format!("{} ({})", aside.partition, aside.why)));
            format!("set aside: {named}; fix the cause, then give the annotation evenkeel.dev/resume a new value")
        }),
        blind.map(|why| Activity::new(Reason::WaitingForMetrics, format!("traffic is not balanced: {why}"))),
        limit,
    ];
    candidates.into_iter().flatten().next().unwrap_or_else(|| {
        let scope = if snapshot.traffic_source.is_none() { "; traffic is not known yet" } else { "" };
        Activity::new(Reason::Balanced, format!("no broker is far enough from its fair share to need a plan{scope}"))
    })
}

fn describe(state: &State, situation: &Situation, activity: Activity, plan: Option<&PlanName>) -> Status {
    let (journal, snapshot) = (&state.journal, situation.snapshot);
    let shown = plan.or(journal.runs().next().map(|run| &run.plan)).and_then(|name| state.record(name));
    let is_working =
        journal.changes.is_restoring(snapshot) || journal.runs().any(|run| !state.is_blocked(run, situation));
    Status {
        next_pass: next_pass(state, situation, activity.reason),
        activity,
        work: None,
        empties_brokers: false,
        plan: shown.or_else(|| state.waiting().next_back()).map(|record| CurrentPlan {
            name: record.name.clone(),
            kind: record.kind,
            phase: record.status.phase,
            progress: record.status.progress.clone(),
        }),
        in_flight: progress::in_flight(journal, snapshot),
        moving: journal.moves.iter().map(|active| active.partition.clone()).collect(),
        throttles: progress::throttles(journal),
        signals: state.pass.signals.clone(),
        blocked_drains: Default::default(),
        known_brokers: journal.memory.known.keys().copied().collect(),
        bytes_moved: journal.memory.bytes_moved,
        slow_brokers: journal.memory.slow.clone(),
        problems: Vec::new(),
        down: situation.facts.health.down.clone(),
        urgent_work_waits: None,
        demoted: situation.settings.rules.demote.clone(),
        releasing: release::owed(&journal.memory, &situation.settings.rules),
        plans_now: !journal.memory.to_plan_now.is_empty(),
        warnings: warnings(state, situation),
        notices: Vec::new(),
        settled: journal.is_settled(snapshot),
        is_busy: is_working && state.pass.report.refusal.is_none()
            || journal.moves.iter().any(|it| it.blocked.is_none() && it.is_submitted() || it.refusal.is_some()),
        needs_finalizer: false,
    }
}

fn next_pass(state: &State, situation: &Situation, reason: Reason) -> Duration {
    let Situation { settings, snapshot, facts, now, read_took, .. } = *situation;
    let (journal, pass, [shortest, longest]) = (&state.journal, &state.pass, WHILE_MOVING);
    let is_about_to_start = journal.moves.iter().any(|active| {
        let is_next = matches!(active.state, StepState::Cleared | StepState::Electing)
            || active.is_between_halves()
            || active.state == StepState::Warming && active.storage != Storage::Shared;
        is_next && elapsed(active.since, now) < WHILE_HELD
    });
    let is_pacing = pass.rates.as_ref().is_some_and(|rates| rates.is_about_to_change(journal, snapshot, now, shortest));
    if (pass.wrote || is_about_to_start || is_pacing) && pass.report.refusal.is_none() {
        return read_took.max(time_to_open_logs(journal, snapshot, now)).clamp(AFTER_A_WRITE, longest);
    }
    if journal.has_work_in_kafka(snapshot) {
        return (read_took * 4).clamp(shortest, longest);
    }
    let patience = match reason {
        // Work that waited behind a plan, such as a drain behind a demotion, is planned on the next pass.
        _ if journal.memory.last_plan_ended_at == Some(now)
            || pass.has_made_plan && pass.planned < pass.agenda.len() =>
        {
            shortest
        }
        _ if pass.gates.is_worth_waiting && situation.run_mode == RunMode::RunApproved => {
            (read_took * 4).clamp(AFTER_A_WRITE, shortest)
        }
        _ if pass.gates.is_worth_waiting || pass.changes_demotion => shortest,
        Reason::Executing | Reason::RollingBack | Reason::Settling => shortest,
        _ if state.records.iter().any(|record| record.asked.cancel) => shortest,
        _ if facts.health.has_fault() || pass.gates.awaited.is_some() || situation.awaits_traffic() => WHILE_HELD,
        _ if !journal.changes.rates.is_empty() && situation.run_mode == RunMode::WindDown => WHILE_HELD,
        Reason::Verifying
        | Reason::ClusterUnhealthy
        | Reason::WaitingForStability
        | Reason::WaitingForBrokers
        | Reason::WaitingForRoom
        | Reason::OtherReassignment
        | Reason::GateBreached
        | Reason::WriteRefused => WHILE_HELD,
        Reason::WaitingForTrigger
        | Reason::WaitingForMetrics
        | Reason::CoolingDown
        | Reason::GateUnknown
        | Reason::OutsideWindow
        | Reason::BudgetSpent => WHILE_TIMING,
        _ if journal.run.current().is_some() => WHILE_HELD,
        _ if journal.memory.urgent_wait.is_some_and(|wait| !wait.is_told) => WHILE_TIMING,
        _ => settings.interval,
    };
    let patience = state.caches.refusals.next_try_in(now).map_or(patience, |left| patience.min(left.max(shortest)));
    // A large cluster is never read for more than a fifth of the time while nothing moves.
    patience.max(read_took * 4).min(settings.interval)
}
