//! What the policy asks beyond safety: approval, `suspend`, windows, client gates and the number of moves at a time.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use super::{Case, work_of};
use crate::{
    engine::RunMode,
    model::{
        ids::BrokerId,
        plan::{Kind, Move},
        settings::{Execution, Gate, Mode},
        signals::Reading,
        snapshot::Storage,
        units::after,
    },
    sim::{kafka::without, store::StoredPlan, world::World},
};

/// An engine may read a gate this seldom while it runs a plan.
const GATE_POLL: Duration = Duration::from_secs(20);

fn is_in_a_window(execution: &Execution, at: Timestamp) -> bool {
    let local = at.to_zoned(execution.time_zone.clone()).datetime();
    let opens_on = |days: &[_], ago: i64| {
        days.is_empty() || days.contains(&(local.date() - SignedDuration::from_hours(24 * ago)).weekday())
    };
    execution.windows.iter().any(|window| match (window.start <= local.time(), local.time() < window.end) {
        (begun, not_over) if window.start < window.end => begun && not_over && opens_on(&window.days, 0),
        (begun, not_over) => (begun && opens_on(&window.days, 0)) || (not_over && opens_on(&window.days, 1)),
    })
}

impl Case<'_> {
    pub(super) fn too_soon(&self, stored: &StoredPlan, planned: &Move, target: &[BrokerId]) -> Option<String> {
        let (world, id, kind) = (self.world, planned.id(), work_of(stored, planned));
        let orders = &world.processes[self.process].orders;
        let (settings, execution) = (&orders.settings, &orders.settings.execution);
        let gained = without(target, &self.truth.find(&id)?.1.replicas);
        let copies = !gained.is_empty() && planned.storage != Storage::Shared;
        let forward = !self.is_going_back(stored);

        let approved = settings.mode == Mode::Auto
            || stored.record.asked.approve
            || stored.record.status.approved_at.is_some()
            || settings.auto_approve.contains(&stored.record.kind)
            || settings.approved_plan.as_ref() == Some(&stored.record.name);
        let timed =
            matches!(kind, Kind::Fill | Kind::Balance) || (kind == Kind::Drain && settings.urgent_drain.is_empty());
        let moments = [self.looked_at(), world.now()].map(|moment| after(world.epoch, moment));
        let closed = !execution.windows.is_empty() && !moments.iter().any(|&at| is_in_a_window(execution, at));
        let longest = settings.gates.hold_after + GATE_POLL;
        let breached = settings.gates.clients.iter().find(|gate| {
            let since = world.judge.bad_gates.get(&gate.name).map(|&since| since.max(world.hindered_at));
            let holds = kind.is_routine() || (kind == Kind::Drain && world.is_breached(gate));
            holds && since.is_some_and(|since| since + longest < self.looked_at())
        });
        let cause = if settings.mode == Mode::Observe || !approved {
            "without approval".into()
        } else if settings.suspend || orders.run_mode == RunMode::WindDown {
            "under suspend or deletion".into()
        } else if copies && world.judge.ours.len() >= execution.max_concurrent_moves as usize {
            "with every slot taken".into()
        } else if forward && gained.iter().any(|broker| settings.rules.drain.contains(broker)) {
            "towards a broker that is being drained".into()
        } else if forward && copies && timed && closed {
            "outside every window".into()
        } else {
            format!("while the gate {} holds it", breached.filter(|_| forward)?.name)
        };
        Some(format!("{id} starts for {kind} {cause}"))
    }
}

impl World {
    fn is_breached(&self, gate: &Gate) -> bool {
        matches!(self.reading(&gate.source), Reading::Value { value, .. } if Some(value) > gate.limit.max)
    }

    /// Only gates that the policy names, with an absolute limit: the others depend on what the engine has seen before.
    pub(super) fn watch_gates(&mut self) {
        let Some(settings) = self.policies.first().map(|policy| policy.settings.clone()) else { return };
        for gate in settings.gates.clients.iter().filter(|it| it.required && it.limit.max_increase_percent.is_none()) {
            if self.is_breached(gate) || matches!(self.reading(&gate.source), Reading::Missing(_)) {
                self.judge.bad_gates.entry(gate.name.clone()).or_insert(self.kafka.now);
            } else {
                self.judge.bad_gates.remove(&gate.name);
            }
        }
    }
}
