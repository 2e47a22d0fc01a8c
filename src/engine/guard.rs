//! Keeps the configs of running copies in force while a slow read of Kafka holds up the next pass.

use std::time::Duration;

use super::{
    journal::{EngineError, JournalHandle},
    ports::{Clock, Cluster, Store},
};
use crate::{
    executor::{
        context::ExecutorReport,
        outbox::Outbox,
        throttle::{changes, needs::Needs},
    },
    model::{
        journal::Journal,
        snapshot::{Snapshot, Topic},
        status::Notice,
    },
};

/// How long a slow read may keep us from checking the throttles.
pub const GUARD_EVERY: Duration = Duration::from_secs(2);

pub struct ThrottleGuard {
    needs: Needs,
    /// The brokers, and the topics whose configs we have changed.
    outline: Snapshot,
}

impl ThrottleGuard {
    pub fn new(journal: &Journal, needs: Needs, snapshot: &Snapshot) -> Option<Self> {
        let ours = &journal.changes;
        let topics = snapshot.topics.iter().filter_map(|topic| match () {
            () if ours.min_isr.iter().any(|change| change.topic == topic.name) => Some(topic.clone()),
            () if ours.lists.iter().any(|change| change.topic == topic.name) => {
                Some(Topic { id: topic.id.clone(), ..Topic::new(topic.name.clone(), Vec::new()) })
            }
            () => None,
        });
        (!needs.rates.is_empty())
            .then(|| Self { needs, outline: Snapshot::new(snapshot.brokers.clone(), topics.collect()) })
    }

    /// Returns whether the guard is still up to date.
    pub async fn check(
        &self,
        handle: &mut JournalHandle,
        (cluster, store, clock): (&impl Cluster, &impl Store, &impl Clock),
        notices: &mut Vec<Notice>,
    ) -> Result<bool, EngineError> {
        handle.ensure_claim(store).await?;
        let stored = store.load_journal(&handle.cluster).await?;
        let Some(mut journal) = stored.filter(|stored| handle.saved.as_deref() == Some(stored)) else {
            return Ok(false);
        };
        let views = cluster.throttles(&changes::query(&journal.changes, &self.needs, &self.outline)).await?;
        let mut report = ExecutorReport::default();
        changes::reconcile(&mut journal, &self.needs, &views, &self.outline, clock.now(), &mut report);
        notices.append(&mut report.notices);
        let mut outbox = Outbox::new(std::mem::take(&mut report.writes), clock.now());
        handle.save_if_changed(store, &journal).await?;
        while let Some(call) = outbox.next_call(&mut journal, clock.now(), &mut report) {
            for (write, answer) in handle.write(store, cluster, call).await? {
                outbox.take_answer(&write, answer, &mut journal, clock.now(), &mut report);
            }
        }
        handle.save_if_changed(store, &journal).await?;
        Ok(true)
    }
}
