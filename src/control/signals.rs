//! The signals that are shown in the status, apart from the client gates.

use super::situation::Situation;
use crate::{
    load::Assessment,
    model::{
        health::Health,
        journal::{Direction, Run},
        plan::Plan,
        progress::Progress,
        settings::MetricsSettings,
        signals::{MetricsQuality, Signal, SignalKind, SignalState},
        units::span,
    },
};

/// Moves land in no fixed order, so skew may stray this many points from a straight line to the prediction.
const SKEW_ALLOWANCE: f64 = 15.0;

pub fn without_plan(situation: &Situation, clients: &[Signal]) -> Vec<Signal> {
    let freshness =
        freshness(situation.settings.metrics.as_ref(), situation.samples.quality(), situation.traffic_unknown());
    [freshness, recovery(&situation.facts.health)].into_iter().chain(clients.iter().cloned()).collect()
}

/// Adds the two signals that only a running plan has.
pub fn add_of_plan(signals: &mut Vec<Signal>, plan: &Plan, run: &Run, progress: &Progress, measured: &Assessment) {
    signals.extend((run.direction == Direction::Forward).then(|| skew(plan, progress, measured)));
    signals.push(movement(progress));
    signals.sort_by_key(|signal| signal.kind as u8);
}

fn signal(kind: SignalKind, name: &str, value: f64, limit: f64, message: String) -> Signal {
    let state = if value > limit { SignalState::Breached } else { SignalState::Ok };
    Signal { kind, name: name.to_owned(), state, value: Some(value), limit: Some(limit), message }
}

fn blank(kind: SignalKind, name: &str, state: SignalState, message: String) -> Signal {
    Signal { kind, name: name.to_owned(), state, value: None, limit: None, message }
}

/// In seconds. `unknown` is why there are no traffic figures.
fn freshness(settings: Option<&MetricsSettings>, quality: Option<&MetricsQuality>, unknown: Option<&str>) -> Signal {
    let (kind, name) = (SignalKind::Freshness, "metricsAge");
    let Some(settings) = settings else {
        return blank(kind, name, SignalState::Off, "the policy has no Prometheus".into());
    };
    let oldest = quality.and_then(|quality| quality.ages.iter().max_by_key(|&(_, age)| age));
    let message = match (unknown, oldest) {
        (Some(why), _) => why.to_owned(),
        (None, Some((broker, &age))) => format!("the oldest figures, broker {broker}'s, are {} old", span(age)),
        (None, None) => "no broker has reported traffic yet".to_owned(),
    };
    Signal {
        value: oldest.map(|(_, age)| age.as_secs() as f64),
        limit: Some(settings.max_age.as_secs() as f64),
        ..blank(kind, name, if unknown.is_some() { SignalState::Unknown } else { SignalState::Ok }, message)
    }
}

/// In percent from a fair share, for the goal that is furthest behind its prediction.
fn skew(plan: &Plan, progress: &Progress, assessment: &Assessment) -> Signal {
    let done = f64::from(progress.percent()) / 100.0;
    let judged = plan.goals.iter().filter_map(|outcome| {
        let measured = assessment.goals.iter().find(|load| load.goal == outcome.goal)?.skew_percent;
        let expected = outcome.skew_before_percent + (outcome.skew_after_percent - outcome.skew_before_percent) * done;
        Some((outcome, measured, expected))
    });
    match judged.max_by(|a, b| (a.1 - a.2).total_cmp(&(b.1 - b.2))) {
        None => blank(SignalKind::Skew, "skew", SignalState::Off, "no goal of the plan can be measured".into()),
        Some((outcome, measured, expected)) => {
            let (goal, before, after) = (outcome.goal, outcome.skew_before_percent, outcome.skew_after_percent);
            let message = format!("{goal} is {measured:.0}% off, on its way from {before:.0}% to {after:.0}%");
            signal(SignalKind::Skew, "skew", measured.round(), (expected + SKEW_ALLOWANCE).round(), message)
        }
    }
}

/// In bytes.
fn movement(progress: &Progress) -> Signal {
    let Progress { bytes_done, bytes_total, moves_done, moves_total, moves_dropped, .. } = progress;
    let message =
        format!("{bytes_done} of {bytes_total}; {moves_done} of {moves_total} moves done, {moves_dropped} dropped");
    signal(SignalKind::Movement, "bytesMoved", bytes_done.0 as f64, bytes_total.0 as f64, message)
}

/// In brokers down and partitions at fault. No read of Kafka succeeds without an active controller.
fn recovery(health: &Health) -> Signal {
    let faults = health.down.len() + health.faulty_partitions();
    let message =
        if faults == 0 { "the controller answers, and every replica is in sync".into() } else { health.describe() };
    signal(SignalKind::Recovery, "faults", faults as f64, 0.0, message)
}
