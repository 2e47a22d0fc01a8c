//! What holds each kind of work on this pass.

use super::{
    gates::{ClientGates, first_in},
    situation::Situation,
    windows,
};
use crate::model::{
    gate_decision::GateDecision,
    health::Health,
    ids::some_of,
    journal::{Journal, Stability},
    kinds::{KINDS, rules_of},
    plan::{Kind, Plan},
    settings::Settings,
    signals::{Signal, SignalState},
    status::{Activity, Reason},
    units::{elapsed, span},
};

/// `plan` is the one whose moves are to be judged. While copies run, a lower throttle is tried before a
/// breach holds it.
pub fn decide(
    situation: &Situation,
    journal: &Journal,
    gates: &ClientGates,
    plan: Option<&Plan>,
    is_copying: bool,
) -> GateDecision {
    let Situation { settings, now, .. } = *situation;
    let stop = stop(situation);
    let everything = stop.clone().or_else(|| suspended(settings));
    let fault = fault(situation, journal);
    let lasted = |since| elapsed(since, now) >= settings.gates.hold_after;
    let is_due = !is_copying || journal.memory.backoff.breached_since.is_none_or(lasted);
    let breach = |signals: &[Signal]| {
        let breached = first_in(signals, SignalState::Breached).filter(|_| is_due)?;
        Some(Activity::new(Reason::GateBreached, format!("no batch starts while {}", breached.message)))
    };
    let awaited =
        || Some(Activity::new(Reason::GateUnknown, format!("waiting for a reading of {}", gates.awaited.as_ref()?)));
    let hold = |kind: Kind| {
        let rules = rules_of(kind);
        everything.clone().or_else(|| match () {
            () if rules.routine => fault
                .clone()
                .or_else(|| breach(&gates.for_routine))
                .or_else(awaited)
                .or_else(|| unknown(situation, plan, gates)),
            () if rules.held_by_breach => {
                breach(&gates.for_drains).or_else(|| awaited().filter(|_| gates.is_worth_waiting))
            }
            () => None,
        })
    };
    GateDecision {
        holds: KINDS.into_iter().filter_map(|kind| Some((kind, hold(kind)?))).collect(),
        holds_rollback: everything.or(fault),
        stop,
        closed: closed(situation),
        today: windows::today(&settings.execution, now),
        throttle: windows::throttle(&settings.execution, now),
    }
}

/// What holds a whole kind of work, its windows included.
pub fn of_kind(decision: &GateDecision, kind: Kind) -> Option<&Activity> {
    decision.holds.get(&kind).or(decision.closed.as_ref().filter(|_| rules_of(kind).obeys_windows))
}

pub fn suspended(settings: &Settings) -> Option<Activity> {
    settings.suspend.then(|| Activity::new(Reason::Suspended, "the policy is suspended, so nothing new starts"))
}

pub fn unhealthy(health: &Health) -> Activity {
    Activity::new(Reason::ClusterUnhealthy, format!("no batch starts while {}", health.describe()))
}

fn stop(situation: &Situation) -> Option<Activity> {
    if let Some(why) = &situation.snapshot.advise_only {
        return Some(Activity::new(Reason::AdviseOnly, why));
    }
    let others = &situation.facts.health.others_moves;
    let message = || format!("waiting for a reassignment that is not ours: {}", some_of(others));
    (!others.is_empty()).then(|| Activity::new(Reason::OtherReassignment, message()))
}

fn fault(situation: &Situation, journal: &Journal) -> Option<Activity> {
    match journal.memory.stability {
        Stability::Lasting => None,
        Stability::Broken => Some(unhealthy(&situation.facts.health)),
        Stability::Since(_) => {
            let stable_for = span(situation.settings.gates.stable_for);
            let message =
                format!("every replica is back in sync; waiting until that has lasted {stable_for} (gates.stableFor)");
            Some(Activity::new(Reason::WaitingForStability, message))
        }
    }
}

fn unknown(situation: &Situation, plan: Option<&Plan>, gates: &ClientGates) -> Option<Activity> {
    let traffic_unknown = situation.traffic_unknown();
    if let Some(why) = traffic_unknown.filter(|_| plan.is_some_and(Plan::needs_prometheus)) {
        return Some(Activity::new(Reason::WaitingForMetrics, format!("the plan balances traffic, and {why}")));
    }
    let gate = first_in(&gates.for_routine, SignalState::Unknown)?;
    let cause = traffic_unknown.filter(|why| !gate.message.contains(why));
    let message =
        format!("no batch starts while {}{}", gate.message, cause.map_or(String::new(), |why| format!("; {why}")));
    Some(Activity::new(Reason::GateUnknown, message))
}

fn closed(situation: &Situation) -> Option<Activity> {
    let execution = &situation.settings.execution;
    if windows::is_open(execution, situation.now) {
        return None;
    }
    let opening = windows::next_opening(execution, situation.now);
    let when = opening.map_or(String::new(), |at| at.strftime(", which opens on %A at %H:%M %Z").to_string());
    Some(Activity::new(Reason::OutsideWindow, format!("copies wait for the next maintenance window{when}")))
}
