//! What holds each kind of work on this turn.

use super::{Situation, signals::first_client, windows};
use crate::model::{
    gate_decision::GateDecision,
    health::Health,
    ids::some_of,
    journal::{Direction, Journal, Stability},
    plan::{Kind, Plan},
    settings::Settings,
    signals::{Signal, SignalState},
    status::{Activity, Reason},
    units::{elapsed, span},
};

const KINDS: [Kind; 6] = [Kind::Repair, Kind::Demote, Kind::Drain, Kind::Fill, Kind::Leadership, Kind::Balance];

/// `running` is the plan of the journal's run.
pub fn clearance(situation: &Situation, journal: &Journal, running: Option<&Plan>, signals: &[Signal]) -> GateDecision {
    let Situation { settings, now, .. } = *situation;
    let rolling_back = journal.run.as_ref().is_some_and(|run| run.direction == Direction::Back);
    let stop = stop(situation);
    let everything = stop.clone().or_else(|| suspended(settings));
    let drains_urgently = settings.urgent_drain.iter().any(|broker| situation.holders.contains(broker));
    let is_scheduled = |kind| match kind {
        Kind::Drain => !drains_urgently,
        Kind::Fill | Kind::Balance => !rolling_back,
        Kind::Repair | Kind::Demote | Kind::Leadership => false,
    };
    let (fault, breach) = (fault(situation, journal), breach(situation, journal, signals));
    let (unknown, closed) = (unknown(situation, running, signals), closed(situation));
    let hold = |kind: Kind| {
        let ignores_clients = kind < Kind::Drain || rolling_back && kind.is_routine();
        let reasons = [
            (true, &everything),
            (kind.is_routine(), &fault),
            (!ignores_clients, &breach),
            (!ignores_clients && kind.is_routine(), &unknown),
            (is_scheduled(kind), &closed),
        ];
        reasons.into_iter().find_map(|(applies, reason)| reason.clone().filter(|_| applies))
    };
    GateDecision {
        holds: KINDS.into_iter().filter_map(|kind| Some((kind, hold(kind)?))).collect(),
        stop,
        budgeted: KINDS.into_iter().filter(|&kind| is_scheduled(kind)).collect(),
        today: windows::today(&settings.execution, now),
        throttle: windows::throttle(&settings.execution, now),
    }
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
    let others = &situation.health.others_moves;
    let message = || format!("waiting for a reassignment that is not ours: {}", some_of(others));
    (!others.is_empty()).then(|| Activity::new(Reason::OtherReassignment, message()))
}

fn fault(situation: &Situation, journal: &Journal) -> Option<Activity> {
    match journal.memory.calm {
        Stability::Lasting => None,
        Stability::Broken => Some(unhealthy(situation.health)),
        Stability::Since(_) => {
            let calm = span(situation.settings.gates.stable_for);
            let message =
                format!("every replica is back in sync; waiting until that has lasted {calm} (gates.stableFor)");
            Some(Activity::new(Reason::WaitingForStability, message))
        }
    }
}

/// While a plan runs, a lower throttle is tried first.
fn breach(situation: &Situation, journal: &Journal, signals: &[Signal]) -> Option<Activity> {
    let breached = first_client(signals, SignalState::Breached)?;
    let lasted = |since| elapsed(since, situation.now) >= situation.settings.gates.hold_after;
    let holds = journal.memory.pace.breached_since.is_none_or(lasted);
    holds.then(|| Activity::new(Reason::GateBreached, format!("no batch starts while {}", breached.message)))
}

fn unknown(situation: &Situation, running: Option<&Plan>, signals: &[Signal]) -> Option<Activity> {
    let uses_traffic = running.is_some_and(Plan::uses_traffic);
    if let Some(why) = situation.traffic_unknown.filter(|_| uses_traffic) {
        return Some(Activity::new(Reason::WaitingForMetrics, format!("the plan balances traffic, and {why}")));
    }
    let gate = first_client(signals, SignalState::Unknown)?;
    let cause = situation.traffic_unknown.filter(|why| !gate.message.contains(why));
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
