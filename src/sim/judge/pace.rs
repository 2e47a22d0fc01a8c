//! What the policy asks beyond safety: approval, `suspend`, windows and the number of moves at a time.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use super::{Case, Ours, Rule, moves::Findings};
use crate::{
    model::{
        copies::FETCH,
        ids::{BrokerId, PartitionId},
        plan::{Kind, Move},
        settings::{Execution, Mode},
        snapshot::Storage,
        units::after,
    },
    sim::{
        kafka::{MAX_LAG, without},
        store::StoredPlan,
    },
};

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
    /// Whether its copies obey windows and the day's budget. An urgent drain frees only the moves off its own broker.
    pub(super) fn is_scheduled(&self, stored: &StoredPlan, planned: &Move) -> bool {
        let urgent = &self.world.processes[self.process].orders.settings.urgent_drain;
        let timed = match self.work_of(stored, planned) {
            Kind::Drain => !without(&planned.from, &planned.to).iter().any(|broker| urgent.contains(broker)),
            Kind::Conform | Kind::Fill | Kind::Balance => true,
            Kind::Repair | Kind::Demote | Kind::Release | Kind::Leadership => false,
        };
        timed && !self.is_going_back(stored) && !self.world.needs_repair(&planned.id())
    }

    pub(super) fn too_soon(&self, stored: &StoredPlan, planned: &Move, target: &[BrokerId]) -> Findings {
        let (world, id, kind) = (self.world, planned.id(), self.work_of(stored, planned));
        let orders = &world.processes[self.process].orders;
        let (settings, execution) = (&orders.settings, &orders.settings.execution);
        let gained = self.truth.find(&id).map(|(_, it)| without(target, &it.replicas)).unwrap_or_default();
        let copies = !gained.is_empty() && planned.storage != Storage::Shared;
        let forward = !self.is_going_back(stored);

        let only_drains = || {
            let mut leaving = stored.plan.moves.iter().flat_map(|planned| without(&planned.from, &planned.to));
            stored.record.kind == Kind::Repair && leaving.all(|broker| settings.rules.drain.contains(&broker))
        };
        // A move that has stalled and cannot be cancelled gives up its slot.
        let is_active = |(id, ours): &(&PartitionId, &Ours)| {
            let copies = self.truth.find(id).is_some_and(|(_, partition)| {
                !partition.adding().is_empty() && partition.size_bytes.is_none_or(|size| size >= FETCH)
            });
            // It takes two reads to see that such a copy gains again.
            let wakes_unseen =
                world.intent_for(id).is_some_and(|it| it.stalled) && !world.has_had(Duration::ZERO, 2 * MAX_LAG);
            copies && !wakes_unseen && world.now() < ours.closest.1 + execution.stall_deadline
        };
        let is_unattended = settings.mode == Mode::Auto
            || settings.auto_approve.contains(&stored.record.kind)
            || (settings.auto_approve.contains(&Kind::Drain) && only_drains());
        let approved = is_unattended && stored.plan.risks.is_empty()
            || stored.record.asked.approve
            || stored.record.status.approved_at.is_some()
            || settings.approved_plan.as_ref() == Some(&stored.record.name);
        let moments = [self.looked_at(), world.now()].map(|moment| after(world.epoch, moment));
        let closed = !execution.windows.is_empty() && !moments.iter().any(|&at| is_in_a_window(execution, at));
        let (rule, cause) = if settings.mode == Mode::Observe || !approved {
            (Rule::Pace, "without approval".into())
        } else if settings.suspend || orders.winds_down() {
            (Rule::Pace, "under suspend or deletion".into())
        } else if copies && world.judge.ours.iter().filter(is_active).count() >= execution.max_concurrent_moves as usize
        {
            (Rule::Pace, "with every slot taken".into())
        } else if forward && gained.iter().any(|broker| settings.rules.drain.contains(broker)) {
            (Rule::Pace, "towards a broker that is being drained".into())
        } else if copies && closed && self.is_scheduled(stored, planned) {
            (Rule::Windows, "outside every window".into())
        } else if let Some(gate) = self.holding_gate(stored, kind).filter(|_| forward) {
            (Rule::ClientGates, format!("while the gate {gate} holds it"))
        } else {
            return Vec::new();
        };
        vec![(rule, Some(format!("{id} starts for {kind} {cause}")))]
    }
}
