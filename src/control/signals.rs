//! Judges the five signals, and sets the pace by the client gates.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;

use crate::{
    load::Assessment,
    model::{
        health::Health,
        journal::{Backoff, Memory},
        plan::Plan,
        progress::Progress,
        settings::{Gate, GateLimit, MetricsSettings, Throttle},
        signals::{MetricsQuality, Reading, Signal, SignalKind, SignalState},
        units::{elapsed, span},
    },
};

/// The throttle falls quickly and recovers slowly.
const HALVE_EVERY: Duration = Duration::from_secs(10);
const DOUBLE_EVERY: Duration = Duration::from_secs(30);
/// Moves land in no fixed order, so skew may stray this many points from a straight line to the prediction.
const SKEW_ALLOWANCE: f64 = 15.0;

fn signal(kind: SignalKind, name: &str, value: f64, limit: f64, message: String) -> Signal {
    let state = if value > limit { SignalState::Breached } else { SignalState::Ok };
    Signal { kind, name: name.to_owned(), state, value: Some(value), limit: Some(limit), message }
}

fn blank(kind: SignalKind, name: &str, state: SignalState, message: String) -> Signal {
    Signal { kind, name: name.to_owned(), state, value: None, limit: None, message }
}

/// In seconds. `unknown` is why there are no traffic figures.
pub fn freshness(
    settings: Option<&MetricsSettings>,
    quality: Option<&MetricsQuality>,
    unknown: Option<&str>,
) -> Signal {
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
pub fn skew(plan: &Plan, progress: &Progress, assessment: &Assessment) -> Signal {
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
pub fn movement(progress: &Progress) -> Signal {
    let Progress { bytes_done, bytes_total, moves_done, moves_total, moves_dropped, .. } = progress;
    let message =
        format!("{bytes_done} of {bytes_total}; {moves_done} of {moves_total} moves done, {moves_dropped} dropped");
    signal(SignalKind::Movement, "bytesMoved", bytes_done.0 as f64, bytes_total.0 as f64, message)
}

/// In brokers down and partitions at fault. No look succeeds without an active controller.
pub fn recovery(health: &Health) -> Signal {
    let faults = health.down.len() + health.faulty_partitions();
    let message =
        if faults == 0 { "the controller answers, and every replica is in sync".into() } else { health.describe() };
    signal(SignalKind::Recovery, "faults", faults as f64, 0.0, message)
}

fn limit(limit: GateLimit, baseline: f64) -> Option<f64> {
    let relative = limit.max_increase_percent.map(|percent| baseline + baseline.abs() * f64::from(percent) / 100.0);
    relative.into_iter().chain(limit.max).reduce(f64::max)
}

/// With no plan running, a gate's present level is its baseline.
pub fn client(gate: &Gate, reading: &Reading, baselines: &BTreeMap<String, f64>, memory: &mut Memory) -> Signal {
    match reading {
        Reading::Value { value, source } => {
            if !memory.gates_with_data.contains(&gate.name) {
                memory.gates_with_data.insert(gate.name.clone());
            }
            let limit = limit(gate.limit, baselines.get(&gate.name).copied().unwrap_or(*value)).unwrap_or(*value);
            let place = if source.is_empty() { String::new() } else { format!(" ({source})") };
            let message = format!("{} is {}{place}, and its limit is {}", gate.name, figure(*value), figure(limit));
            signal(SignalKind::Clients, &gate.name, *value, limit, message)
        }
        Reading::Missing(why) | Reading::Partial { why, .. } => {
            let expected = gate.required || memory.gates_with_data.contains(&gate.name);
            let state = if expected { SignalState::Unknown } else { SignalState::Off };
            let message = format!("{} has no data: {why}", gate.name);
            Signal { limit: gate.limit.max, ..blank(SignalKind::Clients, &gate.name, state, message) }
        }
    }
}

fn figure(value: f64) -> f64 {
    (value * 100.0).round() / 100.0
}

pub fn first_client(signals: &[Signal], state: SignalState) -> Option<&Signal> {
    signals.iter().find(|signal| signal.kind == SignalKind::Clients && signal.state == state)
}

/// Returns whether the throttle was lowered. During a fault it is left alone: clients then suffer from the fault, and a
/// lower rate would slow the replica that is coming back.
pub fn set_pace(pace: &mut Backoff, signals: &[Signal], health: &Health, throttle: Throttle, now: Timestamp) -> bool {
    let breached = first_client(signals, SignalState::Breached).is_some();
    let unknown = first_client(signals, SignalState::Unknown).is_some();
    let is_new = breached && pace.breached_since.is_none();
    pace.breached_since = breached.then(|| pace.breached_since.unwrap_or(now));
    let unchanged_for = pace.changed_at.map_or(Duration::MAX, |at| elapsed(at, now));
    let above_minimum = throttle.halved(pace.halvings).0 > throttle.min.0.max(1.0);
    let lower = breached && !health.has_fault() && above_minimum && (is_new || unchanged_for >= HALVE_EVERY);
    if lower {
        (pace.halvings, pace.changed_at) = (pace.halvings.saturating_add(1), Some(now));
    } else if !breached && !unknown && pace.halvings > 0 && unchanged_for >= DOUBLE_EVERY {
        (pace.halvings, pace.changed_at) = (pace.halvings - 1, Some(now));
    }
    lower
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::settings::GateSource;

    fn state(limit: GateLimit, baseline: Option<f64>, reading: Option<f64>, memory: &mut Memory) -> SignalState {
        let gate = Gate { name: "lag".into(), source: GateSource::Errors, limit, required: false };
        let reading =
            reading.map_or(Reading::Missing("none".into()), |value| Reading::Value { value, source: "".into() });
        client(&gate, &reading, &baseline.map(|level| ("lag".into(), level)).into_iter().collect(), memory).state
    }

    #[test]
    fn a_relative_limit_counts_only_above_its_floor() {
        let both = GateLimit { max: Some(100.0), max_increase_percent: Some(100) };
        let judge = |baseline, value| state(both, baseline, Some(value), &mut Memory::default());
        assert_eq!(judge(Some(5.0), 90.0), SignalState::Ok);
        assert_eq!(judge(Some(5.0), 110.0), SignalState::Breached);
        assert_eq!(judge(Some(400.0), 700.0), SignalState::Ok);
        assert_eq!(judge(Some(400.0), 900.0), SignalState::Breached);
        assert_eq!(judge(None, 900.0), SignalState::Ok);
    }

    #[test]
    fn a_default_gate_is_off_until_it_has_had_data() {
        let (limit, mut memory) = (GateLimit { max: Some(1.0), ..GateLimit::default() }, Memory::default());
        assert_eq!(state(limit, None, None, &mut memory), SignalState::Off);
        assert_eq!(state(limit, None, Some(0.0), &mut memory), SignalState::Ok);
        assert_eq!(state(limit, None, None, &mut memory), SignalState::Unknown);
    }
}
