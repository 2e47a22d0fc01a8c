//! Judges the client gates, each against a level that it had with no copy of ours, and lowers the throttle for them.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use jiff::Timestamp;

use super::situation::Situation;
use crate::model::{
    health::Health,
    journal::{Backoff, Breach, GateMemory, Journal},
    settings::{Gate, GateLimit, Throttle},
    signals::{Reading, Signal, SignalKind, SignalState},
    snapshot::Storage,
    units::elapsed,
};

/// Balancing starts no batch on a reading that is older than this.
const READING_KEEPS_FOR: Duration = Duration::from_secs(20);
/// A drain waits this long for a reading, and then goes on without.
const DRAIN_WAITS_FOR: Duration = Duration::from_secs(10);
const RECENT_READINGS: usize = 5;
/// The normal level is the median of up to this many readings, taken ever further apart, and of at least three.
const SPACED_READINGS: usize = 30;
const FEWEST_READINGS: usize = 3;
const LONGEST_SPACING: Duration = Duration::from_secs(1800);
/// A level that stays past its limit for this long, with no copy of ours, is no incident but the cluster's own.
const BECOMES_NORMAL: Duration = Duration::from_secs(24 * 3600);
/// A new normal level is saved only if it moves the limit by this much.
const WORTH_SAVING: f64 = 0.1;
/// The throttle falls quickly. It recovers by a tenth at a time, since Kafka turns a rise into a burst.
const HALVE_EVERY: Duration = Duration::from_secs(10);
const RAISE_EVERY: Duration = Duration::from_secs(4);
const HALVINGS_OF_A_TENTH: f64 = 0.14;

/// The readings that were taken with no copy of ours.
#[derive(Default)]
pub struct Levels {
    gates: BTreeMap<String, Level>,
    awaiting_since: Option<Timestamp>,
}

#[derive(Default)]
struct Level {
    read_at: Option<Timestamp>,
    recent: VecDeque<f64>,
    spaced: VecDeque<f64>,
    spaced_at: Option<Timestamp>,
}

#[derive(Clone, Default)]
pub struct ClientGates {
    /// Against each gate's normal level.
    pub for_routine: Vec<Signal>,
    /// Against its level before our copies, if that was higher.
    pub for_drains: Vec<Signal>,
    /// A gate with no fresh reading.
    pub awaited: Option<String>,
    /// Whether a reading is awaited, and has not been for long.
    pub is_worth_waiting: bool,
}

pub fn first_in(signals: &[Signal], state: SignalState) -> Option<&Signal> {
    signals.iter().find(|signal| signal.kind == SignalKind::Clients && signal.state == state)
}

pub fn judge(journal: &mut Journal, levels: &mut Levels, situation: &Situation) -> ClientGates {
    let Situation { settings, samples, now, .. } = *situation;
    // A policy that gives up its Prometheus has not lost its gates' data, and a new query has no history.
    journal.memory.gates.retain(|name, memory| {
        let is_on = |gate: &&Gate| gate.name == *name && (settings.metrics.is_some() || gate.source.is_from_kafka());
        let source = settings.gates.clients.iter().find(is_on).map(|gate| gate.source.digest());
        source.is_some_and(|source| *memory.source.get_or_insert(source.clone()) == source)
    });
    levels.gates.retain(|name, _| journal.memory.gates.contains_key(name));
    let window = settings.metrics.map(|metrics| metrics.window).unwrap_or_default();
    let is_quiet = journal.moves.is_empty() && journal.memory.last_moved_at.is_none_or(|at| elapsed(at, now) >= window);
    let most_urgent = journal.runs().map(|run| run.kind).min();
    let is_shared = situation.snapshot.topics.iter().any(|topic| topic.storage == Storage::Shared);

    let mut judged = ClientGates::default();
    for gate in &settings.gates.clients {
        let rule = gate.limit_where(is_shared);
        let sample = samples.gates.get(&gate.name);
        if sample.is_none_or(|sample| elapsed(sample.at, now) > READING_KEEPS_FOR) {
            judged.awaited.get_or_insert_with(|| gate.name.clone());
        }
        let unread = Reading::Missing("it has yet to be read".into());
        let reading = sample.map_or(&unread, |sample| &sample.value);
        if !matches!(reading, Reading::Missing(_)) && !journal.memory.gates.contains_key(&gate.name) {
            journal
                .memory
                .gates
                .insert(gate.name.clone(), GateMemory { source: Some(gate.source.digest()), ..GateMemory::default() });
        }
        let Some(memory) = journal.memory.gates.get_mut(&gate.name) else {
            let signal = signal(gate, reading, None, rule.max, false);
            judged.for_routine.push(signal.clone());
            judged.for_drains.push(signal);
            continue;
        };
        let level = levels.gates.entry(gate.name.clone()).or_default();
        if let (Reading::Value { value, .. }, Some(sample), true) = (reading, sample, is_quiet) {
            level.take(*value, sample.at, rule, memory);
        }
        // Balancing that is merely held goes by the normal level, and must not fix the one for a later drain.
        let is_working = !is_quiet || most_urgent.is_some_and(|kind| !kind.is_routine() || rule.max.is_none());
        // On shared storage a breach outlives the plan that saw it, since more moves would only overload the store.
        // Elsewhere the next drain may be its cure.
        let outlives = memory.before.is_some() && situation.snapshot.topics.iter().any(|topic| topic.moves_freely());
        let is_past =
            |breach: &Breach| limit(rule, baseline(memory.before, memory)).is_some_and(|it| breach.value > it);
        let is_working = is_working || outlives && memory.breach.as_ref().is_some_and(is_past);
        let before = memory.before.filter(|_| is_working).or(median(&level.recent)).or(memory.normal);
        let before = before.or(reading.value().filter(|_| rule.max.is_none()));
        memory.before = before.filter(|_| is_working);
        let for_drains = limit(rule, baseline(before, memory));
        // With no floor, any rise from a quiet level would count, and hold balancing for good.
        let for_routine = if rule.max.is_some() { limit(rule, memory.normal) } else { for_drains };
        note_breach(memory, reading, [for_routine, for_drains], now);
        let mut routine = signal(gate, reading, memory.breach.as_ref(), for_routine, true);
        if routine.state == SignalState::Breached && is_quiet && rule.max.is_some() {
            routine.message += ", with no copy of ours; that counts as normal after a day, or raise the gate's max";
        }
        judged.for_routine.push(routine);
        judged.for_drains.push(signal(gate, reading, memory.breach.as_ref(), for_drains, true));
    }
    let awaits = judged.awaited.is_some() || situation.awaits_traffic();
    levels.awaiting_since = awaits.then(|| levels.awaiting_since.unwrap_or(now));
    judged.is_worth_waiting = levels.awaiting_since.is_some_and(|since| elapsed(since, now) < DRAIN_WAITS_FOR);
    judged
}

impl Level {
    fn take(&mut self, value: f64, at: Timestamp, rule: GateLimit, memory: &mut GateMemory) {
        if self.read_at.replace(at) == Some(at) {
            return;
        }
        push(&mut self.recent, value, RECENT_READINGS);
        let has_lasted = |breach: &Breach| elapsed(breach.since, at) >= BECOMES_NORMAL;
        if memory.breach.as_ref().is_some_and(has_lasted) && self.recent.len() >= FEWEST_READINGS {
            memory.normal = median(&self.recent);
            self.spaced.clear();
        }
        if self.spaced.is_empty() {
            self.spaced.extend(memory.normal.into_iter().cycle().take(FEWEST_READINGS));
        }
        let (Some(in_force), Some(_)) = (limit(rule, memory.normal).filter(|&limit| value <= limit), rule.max) else {
            return;
        };
        let spacing = Duration::from_secs(1 << self.spaced.len()).min(LONGEST_SPACING) / 2;
        if self.spaced_at.is_none_or(|last| elapsed(last, at) >= spacing) {
            self.spaced_at = Some(at);
            push(&mut self.spaced, value, SPACED_READINGS);
        }
        let normal = median(&self.spaced).filter(|_| self.spaced.len() >= FEWEST_READINGS);
        if normal.is_some()
            && limit(rule, normal).is_some_and(|new| (new - in_force).abs() > in_force.abs() * WORTH_SAVING)
        {
            memory.normal = normal;
        }
    }
}

fn push(readings: &mut VecDeque<f64>, value: f64, most: usize) {
    readings.push_back(value);
    readings.drain(..readings.len().saturating_sub(most));
}

fn median(readings: &VecDeque<f64>) -> Option<f64> {
    let mut sorted = Vec::from(readings.clone());
    sorted.sort_by(f64::total_cmp);
    sorted.get(sorted.len() / 2).copied()
}

/// What a drain's limit counts from.
fn baseline(before: Option<f64>, memory: &GateMemory) -> Option<f64> {
    before.into_iter().chain(memory.normal).reduce(f64::max)
}

fn limit(limit: GateLimit, baseline: Option<f64>) -> Option<f64> {
    let relative = limit.max_increase_percent.zip(baseline);
    let relative = relative.map(|(percent, baseline)| baseline + baseline.abs() * f64::from(percent) / 100.0);
    relative.into_iter().chain(limit.max).reduce(f64::max)
}

/// The journal changes only when a limit is crossed.
fn note_breach(memory: &mut GateMemory, reading: &Reading, limits: [Option<f64>; 2], now: Timestamp) {
    let crossed = |value: f64| limits.iter().flatten().filter(|&&limit| value > limit).count();
    let so_far = memory.breach.as_ref().map_or(0, |breach| crossed(breach.value));
    let is_news = match reading {
        Reading::Value { value, .. } => crossed(*value) != so_far,
        Reading::Partial { value, .. } => crossed(*value) > so_far,
        Reading::Missing(_) => false,
    };
    if let (true, Reading::Value { value, source } | Reading::Partial { value, source, .. }) = (is_news, reading) {
        let since = memory.breach.as_ref().map_or(now, |breach| breach.since);
        memory.breach = Some(Breach { value: *value, source: source.clone(), since });
    }
    memory.breach.take_if(|breach| crossed(breach.value) == 0);
}

fn signal(gate: &Gate, reading: &Reading, breach: Option<&Breach>, limit: Option<f64>, has_had_data: bool) -> Signal {
    let (name, is_over) = (&gate.name, |value: f64| limit.is_some_and(|limit| value > limit));
    let against = |value: f64, source: &str| {
        let place = if source.is_empty() { String::new() } else { format!(" ({source})") };
        format!("{}{place}, and its limit is {}", figure(value), figure(limit.unwrap_or(value)))
    };
    let (state, value, message) = match (reading, breach.filter(|breach| is_over(breach.value))) {
        (Reading::Value { value, source } | Reading::Partial { value, source, .. }, _) if is_over(*value) => {
            (SignalState::Breached, Some(*value), format!("{name} is {}", against(*value, source)))
        }
        (Reading::Value { value, source }, _) => {
            (SignalState::Ok, Some(*value), format!("{name} is {}", against(*value, source)))
        }
        (Reading::Missing(why) | Reading::Partial { why, .. }, Some(Breach { value, source, .. })) => {
            let message = format!("{name} was {}, and no reading has cleared that: {why}", against(*value, source));
            (SignalState::Breached, Some(*value), message)
        }
        (Reading::Missing(why) | Reading::Partial { why, .. }, None) => {
            let state = if gate.required || has_had_data { SignalState::Unknown } else { SignalState::Off };
            (state, reading.value(), format!("{name} has no data: {why}"))
        }
    };
    Signal { kind: SignalKind::Clients, name: name.clone(), state, value, limit, message }
}

fn figure(value: f64) -> f64 {
    (value * 100.0).round() / 100.0
}

/// Returns whether the throttle was lowered. During a fault it is left alone: clients then suffer from the fault, and a
/// lower rate would slow the replica that is coming back.
pub fn back_off(
    backoff: &mut Backoff,
    signals: &[Signal],
    health: &Health,
    throttle: Throttle,
    now: Timestamp,
) -> bool {
    let breached = first_in(signals, SignalState::Breached).is_some();
    let unknown = first_in(signals, SignalState::Unknown).is_some();
    let is_new = breached && backoff.breached_since.is_none();
    backoff.breached_since = breached.then(|| backoff.breached_since.unwrap_or(now));
    let unchanged_for = backoff.changed_at.map_or(Duration::MAX, |at| elapsed(at, now));
    let above_minimum = throttle.halved(backoff.halvings).0 > throttle.min.0.max(1.0);
    let lower = breached && !health.has_fault() && above_minimum && (is_new || unchanged_for >= HALVE_EVERY);
    if lower {
        (backoff.halvings, backoff.changed_at) = (backoff.halvings + 1.0, Some(now));
    } else if !breached && !unknown && backoff.halvings > 0.0 && unchanged_for >= RAISE_EVERY {
        (backoff.halvings, backoff.changed_at) = ((backoff.halvings - HALVINGS_OF_A_TENTH).max(0.0), Some(now));
    }
    lower
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::units::after;

    const DEFAULT: GateLimit = GateLimit { max: Some(500.0), max_increase_percent: Some(100) };

    /// The limit for balancing after these readings, a minute apart.
    fn limit_after(readings: &[f64]) -> Option<f64> {
        let (mut level, mut memory) = (Level::default(), GateMemory::default());
        for (minute, &value) in (0..).zip(readings) {
            level.take(value, after(Timestamp::UNIX_EPOCH, Duration::from_secs(60 * minute)), DEFAULT, &mut memory);
        }
        limit(DEFAULT, memory.normal)
    }

    #[test]
    fn the_normal_level_is_neither_one_reading_nor_an_incident() {
        assert_eq!(limit_after(&[5.0, 5.0, 5.0]), Some(500.0));
        assert_eq!(limit_after(&[400.0]), Some(500.0));
        assert_eq!(limit_after(&[400.0, 400.0, 400.0]), Some(800.0));
        assert_eq!(limit_after(&[5.0, 490.0, 5.0]), Some(500.0));
        assert_eq!(limit_after(&[5000.0; 100]), Some(500.0));
    }

    #[test]
    fn only_a_full_reading_clears_a_breach() {
        let mut memory = GateMemory::default();
        let mut is_breached_after = |reading: Reading| {
            note_breach(&mut memory, &reading, [Some(500.0); 2], Timestamp::UNIX_EPOCH);
            memory.breach.is_some()
        };
        let partial = |value| Reading::Partial { value, source: String::new(), why: "stale".into() };
        assert!(!is_breached_after(partial(5.0)));
        assert!(is_breached_after(partial(900.0)));
        assert!(is_breached_after(partial(5.0)));
        assert!(is_breached_after(Reading::Missing("stale".into())));
        assert!(!is_breached_after(Reading::Value { value: 5.0, source: String::new() }));
    }
}
