//! When a plan is rolled back.

use super::{
    ports::{Clock, Cluster, Store, StoreError},
    round::Round,
};
use crate::{
    control::{Situation, review::needs_no_approval, signals, verdict},
    executor::rollback,
    model::{
        journal::Direction,
        progress::{Phase, PlanRecord, Stage},
        signals::SignalState,
        status::Notice,
        units::{elapsed, span},
    },
};

impl<C: Cluster, S: Store, K: Clock> Round<'_, C, S, K> {
    /// The plan that a person, or a client gate that has stayed breached, asks to roll back, and why.
    pub fn rollback_due(&self) -> Option<(PlanRecord, String)> {
        if !self.may_start() {
            return None;
        }
        let Situation { settings, now, health, .. } = self.situation;
        let journal = &self.custody.journal;
        let running = journal.run.as_ref().filter(|run| run.direction == Direction::Forward && run.kind.is_routine());
        let breached_for = journal.memory.pace.breached_since.map(|since| elapsed(since, now));
        let overdue = settings.gates.rollback_after.filter(|&limit| breached_for >= Some(limit) && !health.has_fault());
        if let (Some(run), Some(limit)) = (running, overdue) {
            let breach = signals::first_client(&self.signals, SignalState::Breached)?;
            return Some((self.record(&run.plan)?.clone(), format!("for {}, {}", span(limit), breach.message)));
        }
        let is_open = |record: &&PlanRecord| !matches!(record.status.phase, Phase::RolledBack | Phase::Replaced);
        let asked =
            self.records.iter().filter(is_open).rfind(|record| record.asked.rollback && !record.asked.delete)?;
        let urgent_waits = self.waiting().iter().any(|record| {
            !record.kind.is_routine() && record.kind < asked.kind && needs_no_approval(record.kind, settings)
        });
        let is_free = match &journal.run {
            None => !urgent_waits,
            Some(run) => run.direction == Direction::Forward && (run.plan == asked.name || run.kind.is_routine()),
        };
        is_free.then(|| (asked.clone(), "it was asked for".to_owned()))
    }

    pub async fn begin_rollback(&mut self) -> Result<(), StoreError> {
        let Some((record, why)) = self.rollback_due() else { return Ok(()) };
        let name = &record.name;
        self.custody.journal.memory.halt = Some(verdict::halt_after_rollback(name));
        let never_ran = record.status.phase == Phase::Waiting && !self.is_run(&record);
        if !never_ran && !self.is_run(&record) {
            self.end_run(Some(&format!("plan {name} is rolled back")), self.lasting).await?;
        }
        let reversed = if never_ran { None } else { self.load(name, Direction::Back).await? };
        let Some(reversed) = reversed else {
            self.ports.save(self.custody).await?;
            let nothing = if never_ran { "it had not started" } else { "its moves can no longer be read" };
            return self.shelve(name, Phase::RolledBack, format!("nothing was undone: {nothing}")).await;
        };
        let mut run = self.new_run(name, record.kind, Direction::Back);
        if let Some(forward) = &self.custody.journal.run {
            (run.timeline, run.baselines) = (forward.timeline.clone(), forward.baselines.clone());
        }
        run.note(self.situation.now, Stage::Decision, format!("rolling back: {why}"));
        rollback::begin(&mut self.custody.journal, run, &reversed.moves, self.situation.snapshot);
        self.notices.push(Notice::warning("RollbackStarted", format!("plan {name} is rolled back: {why}")));
        self.ports.save(self.custody).await
    }
}
