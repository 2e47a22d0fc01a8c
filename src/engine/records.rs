//! The stored plans, as one turn sees and changes them.

use super::{
    RunMode,
    ports::{Clock, Cluster, Store, StoreError},
    round::Round,
};
use crate::{
    control::review,
    model::{
        ids::PlanName,
        progress::{Phase, PlanRecord, PlanStatus, Stage, TimelineEntry},
        settings::Mode,
        status::Notice,
    },
};

impl<C: Cluster, S: Store, K: Clock> Round<'_, C, S, K> {
    pub fn record(&self, name: &PlanName) -> Option<&PlanRecord> {
        self.records.iter().find(|record| record.name == *name)
    }

    pub fn waiting(&self) -> Vec<PlanRecord> {
        self.records
            .iter()
            .filter(|record| record.status.phase == Phase::Waiting && !self.is_run(record))
            .cloned()
            .collect()
    }

    pub fn is_run(&self, record: &PlanRecord) -> bool {
        self.custody.journal.run.as_ref().is_some_and(|run| run.plan == record.name)
    }

    pub fn may_start(&self) -> bool {
        let observing = self.run_mode == RunMode::Operate && self.situation.settings.mode == Mode::Observe;
        self.custody.is_held() && self.run_mode != RunMode::WindDown && !observing
    }

    pub async fn update(
        &mut self,
        name: &PlanName,
        change: impl FnOnce(&mut PlanStatus) + Send,
    ) -> Result<(), StoreError> {
        let Some(record) = self.records.iter_mut().find(|record| record.name == *name) else { return Ok(()) };
        let mut status = record.status.clone();
        if status.timeline.is_empty() {
            let entry =
                |stage, message: &String| TimelineEntry { at: record.created_at, stage, message: message.clone() };
            let origin = &record.origin;
            status.timeline =
                vec![entry(Stage::Trigger, &origin.trigger), entry(Stage::InputQuality, &origin.evidence)];
        }
        change(&mut status);
        if status != record.status {
            self.ports.store.save_status(name, &status).await?;
            record.status = status;
        }
        Ok(())
    }

    /// Ends a plan that is not the run.
    pub async fn shelve(&mut self, name: &PlanName, phase: Phase, message: String) -> Result<(), StoreError> {
        let at = self.situation.now;
        self.notices.push(Notice::normal(ending(phase), format!("plan {name}: {message}")));
        self.update(name, |status| {
            status.timeline.push(TimelineEntry { at, stage: Stage::Close, message: message.clone() });
            (status.phase, status.ended_at, status.message) = (phase, Some(at), message);
        })
        .await
    }

    /// Removes old plans, and lets go of deleted ones once their moves and throttles are settled.
    pub async fn prune(&mut self) -> Result<(), StoreError> {
        let journal = &self.custody.journal;
        let deleted = self.records.iter().filter(|record| record.asked.delete).map(|record| record.name.clone());
        let old = if self.run_mode == RunMode::Operate { review::prunable(&self.records) } else { Vec::new() };
        let owes_throttles = journal.run.is_none() && journal.has_loose_ends(self.situation.snapshot);
        let is_in_use = |name: &PlanName| {
            owes_throttles
                || journal.run.as_ref().is_some_and(|run| run.plan == *name)
                || journal.flights.iter().any(|flight| flight.plan == *name)
        };
        for name in deleted.chain(old).filter(|name| !is_in_use(name)).collect::<Vec<_>>() {
            self.ports.store.remove_plan(&name).await?;
            self.records.retain(|record| record.name != name);
        }
        Ok(())
    }
}

pub fn ending(phase: Phase) -> &'static str {
    match phase {
        Phase::Failed => "PlanFailed",
        Phase::RolledBack => "PlanRolledBack",
        Phase::Stopped => "PlanStopped",
        Phase::Replaced => "PlanReplaced",
        _ => "PlanCompleted",
    }
}
