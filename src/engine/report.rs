//! Says what a turn did or waits for, and when the next is due.

use std::time::Duration;

use super::{
    RunMode,
    planning::Prospects,
    ports::{Clock, Cluster, Store},
    round::{Round, Stride},
};
use crate::{
    control::{Situation, agenda::Work, holds},
    executor::progress,
    load::Skip,
    model::{
        ids::{counted, some_of},
        journal::StepState,
        progress::Phase,
        settings::Mode,
        snapshot::Storage,
        status::{Activity, CurrentPlan, Reason, Status},
        units::elapsed,
    },
};

/// After a write, its effect is looked for this soon.
const AFTER_A_WRITE: Duration = Duration::from_millis(250);
/// While throttles are in force. Together with a look, the longer stays under the 5 s in which a wipe is mended.
const WHILE_MOVING: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(2)];
/// While a fault or a gate holds work, so that a short calm is not missed.
const WHILE_HELD: Duration = Duration::from_secs(5);
const WHILE_TIMING: Duration = Duration::from_secs(60);

impl<C: Cluster, S: Store, K: Clock> Round<'_, C, S, K> {
    pub fn stand_by(mut self, actor: &str) -> Status {
        self.judge_signals();
        let message =
            format!("{actor} acts on this Kafka cluster, so this one does not; keep one policy for a cluster");
        let journal = &self.custody.journal;
        let settled = journal.actor != self.ports.store.actor() || journal.is_settled(self.situation.snapshot);
        let status = self.describe(Activity::new(Reason::OtherActor, message), &Stride::default());
        Status { settled, next_pass: WHILE_HELD.min(self.situation.settings.interval), ..status }
    }

    /// `of_plan` is what the running or waiting plan is doing.
    pub fn status(&self, agenda: &[Work], prospects: Prospects, of_plan: Option<Activity>, stride: &Stride) -> Status {
        let refusal = stride.refusal.as_ref().map(|why| Activity::new(Reason::WriteRefused, why));
        let urgent = refusal.or_else(|| self.situation.losses.too_many.clone());
        let activity = urgent.or(of_plan).unwrap_or_else(|| self.at_rest(agenda, prospects.obstacle));
        let status = self.describe(activity, stride);
        let due = agenda.iter().map(|work| work.kind);
        let work = due.chain(status.plan.as_ref().map(|plan| plan.kind)).min();
        Status { work, blocked_drains: prospects.blocked_drains, ..status }
    }

    /// What there is to say when no plan runs or waits.
    fn at_rest(&self, agenda: &[Work], obstacle: Option<Activity>) -> Activity {
        let Situation { settings, snapshot, health, traffic_unknown, .. } = self.situation;
        let journal = &self.custody.journal;
        let set_aside = &journal.memory.set_aside;
        let (hard, passing, limit) = match obstacle {
            Some(obstacle) if obstacle.reason.needs_person() => (Some(obstacle), None, None),
            Some(obstacle) if obstacle.reason == Reason::CannotImprove => (None, None, Some(obstacle)),
            obstacle => (None, obstacle, None),
        };
        let when = |holds: bool, reason, message: &dyn Fn() -> String| holds.then(|| Activity::new(reason, message()));
        let acts = settings.mode != Mode::Observe;
        let blind = traffic_unknown.filter(|_| journal.memory.traffic_unknown_since.is_some());
        let candidates = [
            when(journal.has_loose_ends(snapshot), Reason::Settling, &|| match journal.flights.len() {
                0 => "the throttles of an earlier plan are being removed".into(),
                moves => format!("waiting for {} of an earlier plan to end", counted(moves, "move")),
            }),
            when(self.run_mode == RunMode::WindDown, Reason::Suspended, &|| "the policy is being deleted".into()),
            holds::suspended(settings),
            snapshot.advise_only.as_ref().filter(|_| acts).map(|why| Activity::new(Reason::AdviseOnly, why)),
            hard,
            // It would halt routine work again, so it is too soon to ask a person to resume.
            self.rollback_due().map(|(record, _)| {
                Activity::new(Reason::Settling, format!("the rollback of plan {} comes next", record.name))
            }),
            journal.memory.halt.clone().filter(|_| acts),
            passing,
            health.has_fault().then(|| holds::unhealthy(health)),
            when(!set_aside.is_empty() && !agenda.is_empty(), Reason::PartitionsSetAside, &|| {
                let named = some_of(set_aside.iter().map(|aside| format!("{} ({})", aside.partition, aside.why)));
                format!("set aside: {named}; mend the cause, then give the annotation evenkeel.dev/resume a new value")
            }),
            blind.map(|why| Activity::new(Reason::WaitingForMetrics, format!("traffic is not balanced: {why}"))),
            limit,
        ];
        candidates.into_iter().flatten().next().unwrap_or_else(|| {
            let scope =
                if settings.metrics.is_none() { "; with no Prometheus, only disk and counts are balanced" } else { "" };
            Activity::new(
                Reason::Balanced,
                format!("no broker is far enough from its fair share to need a plan{scope}"),
            )
        })
    }

    fn describe(&self, activity: Activity, stride: &Stride) -> Status {
        let (journal, snapshot) = (&self.custody.journal, self.situation.snapshot);
        let running = journal.run.as_ref().and_then(|run| self.record(&run.plan));
        let current = running.or_else(|| self.records.iter().rfind(|record| record.status.phase == Phase::Waiting));
        Status {
            next_pass: self.next_pass(activity.reason, stride),
            activity,
            work: None,
            plan: current.map(|record| CurrentPlan {
                name: record.name.clone(),
                kind: record.kind,
                phase: record.status.phase,
                progress: record.status.progress.clone(),
            }),
            in_flight: progress::in_flight(journal, snapshot),
            throttles: progress::throttles(journal),
            signals: self.signals.clone(),
            blocked_drains: Default::default(),
            known_brokers: journal.memory.known.keys().copied().collect(),
            bytes_moved: journal.memory.bytes_moved,
            warnings: self.warnings(),
            notices: Vec::new(),
            settled: journal.is_settled(snapshot),
        }
    }

    fn warnings(&self) -> Vec<String> {
        let Situation { snapshot, settings, health, .. } = self.situation;
        let journal = &self.custody.journal;
        let copies_data = snapshot.topics.iter().any(|topic| topic.storage != Storage::Shared);
        let unbounded = snapshot.live_brokers().filter(|broker| copies_data && broker.capacity.disk_bytes.is_none());
        let unknown_goals =
            self.lasting.skipped.iter().filter(|(_, skip)| *skip == Skip::Unknown).map(|(goal, _)| goal);
        let unknown_why =
            if settings.metrics.is_none() { "the policy has no Prometheus" } else { "the load is unknown" };
        let asked = settings.rules.drain.iter().chain(&settings.rules.demote);
        let absent = journal.owed.rates.iter().map(|loan| loan.broker).filter(|&broker| !snapshot.is_up(broker));
        let uneven = snapshot.topics.iter().filter(|topic| journal.run.is_none() && topic.has_mixed_factors());
        let wedged = health.others_moves.iter().filter(|id| snapshot.find(id).is_some_and(|(_, it)| it.is_wedged()));
        let lists = [
            (format!("not balanced, since {unknown_why}"), some_of(unknown_goals)),
            ("disk capacity is unknown, so no limit guards it, on brokers".into(), some_of(unbounded.map(|b| b.id))),
            (
                "brokers that this cluster has never had".into(),
                some_of(asked.filter(|id| !journal.memory.known.contains_key(id))),
            ),
            ("offline with their only replica, and skipped".into(), some_of(&health.stranded)),
            ("topics whose partitions differ in their number of replicas".into(), some_of(uneven.map(|it| &it.name))),
            ("reassignments that are not ours".into(), some_of(&health.others_moves)),
            ("reassignments that can never end, and must be cancelled".into(), some_of(wedged)),
            ("set aside".into(), some_of(journal.memory.set_aside.iter().map(|aside| &aside.partition))),
            (
                "a throttle rate will be restored on the return of brokers".into(),
                some_of(absent.collect::<std::collections::BTreeSet<_>>()),
            ),
        ];
        let own =
            lists.into_iter().filter(|(_, items)| !items.is_empty()).map(|(what, items)| format!("{what}: {items}"));
        snapshot.warnings.iter().cloned().chain(own).collect()
    }

    fn next_pass(&self, reason: Reason, stride: &Stride) -> Duration {
        let Situation { settings, snapshot, health, now, .. } = self.situation;
        let journal = &self.custody.journal;
        let [shortest, longest] = WHILE_MOVING;
        let is_about_to_start = journal.flights.iter().any(|flight| {
            matches!(flight.leg, StepState::Cleared | StepState::Electing) && elapsed(flight.since, now) < WHILE_HELD
        });
        if (stride.wrote || is_about_to_start) && stride.refusal.is_none() {
            return self.look_took.clamp(AFTER_A_WRITE, longest);
        }
        if journal.has_loose_ends(snapshot) {
            return (self.look_took * 4).clamp(shortest, longest);
        }
        let patience = match reason {
            // Work that waited behind a plan, such as a drain behind a demotion, is planned on the next turn.
            _ if journal.memory.last_plan_ended_at == Some(now) => shortest,
            Reason::Executing | Reason::RollingBack | Reason::Settling => shortest,
            _ if health.has_fault() => WHILE_HELD,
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
            _ => settings.interval,
        };
        // A large cluster is never looked at for more than a fifth of the time while nothing moves.
        patience.max(self.look_took * 4).min(settings.interval)
    }
}
