//! A plan before its first batch: it is replaced, waits, or starts.

use super::{
    RunMode,
    ports::{Clock, Cluster, Store, StoreError},
    round::Round,
};
use crate::{
    control::{
        Situation,
        review::{self, is_approved_by_person, needs_no_approval},
    },
    load::Assessment,
    model::{
        ids::counted,
        journal::Direction,
        progress::{Phase, Progress, Stage},
        status::{Activity, Notice, Reason},
    },
};

impl<C: Cluster, S: Store, K: Clock> Round<'_, C, S, K> {
    pub async fn review_waiting(&mut self) -> Result<(), StoreError> {
        let waiting = self.waiting();
        for (position, record) in waiting.iter().enumerate() {
            let why = match self.load(&record.name, Direction::Forward).await? {
                _ if position + 1 < waiting.len() => Some("a newer plan takes its place".to_owned()),
                None => Some("its moves can no longer be read".to_owned()),
                Some(plan) => review::outdated(record, &plan, &self.situation),
            };
            if let Some(why) = why {
                self.shelve(&record.name, Phase::Replaced, format!("never started: {why}")).await?;
            }
        }
        Ok(())
    }

    /// Ends whatever runs or waits, for a more urgent plan.
    pub async fn make_way(&mut self, why: &str, recent: &Assessment) -> Result<(), StoreError> {
        for record in self.waiting() {
            self.shelve(&record.name, Phase::Replaced, format!("never started: {why}")).await?;
        }
        self.end_run(Some(why), recent).await
    }

    /// Starts the waiting plan if it may start, and else says what it waits for.
    pub async fn start_waiting(&mut self) -> Result<Option<Activity>, StoreError> {
        let Situation { settings, now, .. } = self.situation;
        let candidate = self.waiting().into_iter().rfind(|record| !record.asked.delete && !record.asked.rollback);
        let Some(record) = candidate.filter(|_| self.custody.journal.run.is_none()) else { return Ok(None) };
        let Some(plan) = self.load(&record.name, Direction::Forward).await? else { return Ok(None) };
        let (name, kind) = (&record.name, record.kind);
        let moves = counted(plan.moves.len(), "move");
        let summary = format!("{kind} plan {name} ({moves}, {} to copy)", plan.cost.bytes_to_copy);
        let by_person = self.may_start() && is_approved_by_person(&record, settings);
        let unattended = self.run_mode == RunMode::Operate && needs_no_approval(kind, settings);
        let clearance = self.clearance(Some(&plan));
        let wait = if !self.may_start() {
            Some(Activity::new(Reason::Advising, format!("{summary} is advice, and will not run in Observe mode")))
        } else if !by_person && !unattended && !settings.suspend && self.situation.snapshot.advise_only.is_none() {
            let how = "set spec.approvedPlan to its name, or annotate it with evenkeel.dev/approved=true";
            Some(Activity::new(Reason::AwaitingApproval, format!("{summary} waits for approval: {how}")))
        } else if self.run_mode == RunMode::RunApproved && by_person {
            // Such a plan mixes kinds of work, and the executor holds each move by its own.
            None
        } else {
            let halt = self.custody.journal.memory.halt.as_ref().filter(|_| kind.is_routine());
            clearance.holds.get(&kind).or(halt).cloned()
        };
        let progress = Progress {
            moves_total: plan.moves.len() as u64,
            bytes_total: plan.cost.bytes_to_copy,
            ..Progress::default()
        };
        let message = wait.as_ref().map_or("starting".to_owned(), |wait| wait.message.clone());
        let approved = by_person || wait.is_none();
        self.update(name, |status| {
            status.approved_at = status.approved_at.or(approved.then_some(now));
            (status.message, status.progress) = (message, progress);
        })
        .await?;
        if wait.is_none() {
            let decision = if by_person { "approved" } else { "the policy needs no approval for this work" };
            let mut run = self.new_run(name, kind, Direction::Forward);
            run.note(now, Stage::Decision, format!("started: {decision}"));
            self.custody.journal.run = Some(run);
            self.judge_signals();
            self.ports.save(self.custody).await?;
            self.notices.push(Notice::normal("PlanStarted", format!("{summary} has started")));
        }
        Ok(wait)
    }
}
