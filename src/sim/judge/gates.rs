//! Client gates hold new batches, the default ones too, and a breach stays while its gate is blind.

use std::time::Duration;

use super::Case;
use crate::{
    model::{
        plan::Kind,
        settings::{Gate, GateLimit, Settings},
        signals::Reading,
        snapshot::Storage,
        units::elapsed,
    },
    sim::{store::StoredPlan, world::World},
};

/// An engine may read a gate this seldom while it runs a plan.
const GATE_POLL: Duration = Duration::from_secs(20);
/// A level that has lasted this long may be taken for the cluster's normal one.
const NEW_NORMAL: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(super) struct Watch {
    /// The highest reading that was no breach.
    normal: Option<f64>,
    breached_since: Option<Duration>,
    missing_since: Option<Duration>,
    readable_since: Option<Duration>,
    /// The engine has had the time to see the gate's data, and to see the present breach.
    data_was_seen: bool,
    breach_was_seen: bool,
}

impl Watch {
    fn is_breach(&self, limit: GateLimit, value: f64) -> bool {
        let relative = limit.max_increase_percent.zip(self.normal);
        let relative = relative.map(|(percent, normal)| normal * (1.0 + f64::from(percent) / 100.0));
        relative.into_iter().chain(limit.max).reduce(f64::max).is_some_and(|limit| value > limit)
    }
}

impl World {
    fn time_to_see_a_gate(&self, settings: &Settings) -> Duration {
        GATE_POLL.max(settings.interval) + self.judge.slowest_gate
    }

    pub(super) fn watch_gates(&mut self) {
        let Some(settings) = self.policies.first().map(|policy| policy.settings.clone()) else { return };
        self.judge.slowest_gate = self.judge.slowest_gate.max(self.prometheus.gate_delay);
        self.judge.gates.resize_with(settings.gates.clients.len(), Watch::default);
        let (now, time_to_see) = (self.now(), self.time_to_see_a_gate(&settings));
        let is_shared = self.kafka.head().topics.values().any(|topic| topic.storage == Storage::Shared);
        for (at, gate) in settings.gates.clients.iter().enumerate().filter(|_| settings.metrics.is_some()) {
            let (value, whole) = match self.reading(&gate.source) {
                Reading::Value { value, .. } => (Some(value), true),
                Reading::Partial { value, .. } => (Some(value), false),
                Reading::Missing(_) => (None, false),
            };
            let watch = &mut self.judge.gates[at];
            let was_seen = |since: Duration| since.max(self.hindered_at) + time_to_see < now;
            watch.missing_since = value.is_none().then(|| watch.missing_since.unwrap_or(now));
            watch.readable_since = whole.then(|| watch.readable_since.unwrap_or(now));
            watch.data_was_seen |= watch.readable_since.is_some_and(was_seen);
            match value {
                Some(value) if watch.is_breach(gate.limit_where(is_shared), value) => {
                    watch.breach_was_seen |= was_seen(*watch.breached_since.get_or_insert(now));
                }
                Some(value) if whole => {
                    watch.normal = Some(watch.normal.map_or(value, |normal| normal.max(value)));
                    (watch.breached_since, watch.breach_was_seen) = (None, false);
                }
                _ => watch.breached_since = watch.breached_since.filter(|_| watch.breach_was_seen),
            }
        }
    }
}

impl Case<'_> {
    /// The gate that should keep a move of this kind of work from starting.
    pub(super) fn holding_gate(&self, stored: &StoredPlan, kind: Kind) -> Option<&str> {
        let (world, looked_at) = (self.world, self.looked_at());
        let settings = &world.processes[self.process].orders.settings;
        let longest = settings.gates.hold_after + world.time_to_see_a_gate(settings);
        let started = stored.record.status.started_at.map(|at| elapsed(world.epoch, at));
        let holds = |(gate, watch): &(&Gate, &Watch)| {
            let breached = watch.breached_since.is_some_and(|since| {
                // A relative limit counts from the level before a drain, and for routine work from the normal level.
                let counts = gate.limit.max_increase_percent.is_none()
                    || (watch.data_was_seen && started.is_some_and(|started| started < since))
                    || (kind.is_routine() && looked_at < since + NEW_NORMAL);
                counts && watch.breach_was_seen && since.max(world.hindered_at) + longest < looked_at
            });
            let blind = (gate.required || watch.data_was_seen)
                && watch.missing_since.is_some_and(|since| since.max(world.hindered_at) + longest < looked_at);
            (breached && kind >= Kind::Release) || (blind && kind.is_routine())
        };
        settings.gates.clients.iter().zip(&world.judge.gates).find(holds).map(|(gate, _)| gate.name.as_str())
    }
}
