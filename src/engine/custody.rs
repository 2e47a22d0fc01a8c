//! The only way to Kafka's write calls: the journal is saved first, and the right to act is checked before each.

use std::{collections::BTreeSet, future::pending, pin::pin, time::Duration};

use futures::future::{Either, select};

use super::{
    EngineError, Ports,
    ports::{Claim, Clock, Cluster, Store, StoreError},
};
use crate::{
    executor::{self, Effects, throttle, throttle::Needs},
    model::{
        admin::{ThrottleViews, Write},
        ids::ClusterId,
        journal::{ActiveMove, JOURNAL_VERSION, Journal},
        snapshot::{Snapshot, Topic},
        status::Notice,
    },
};

/// How long a slow call may keep us from looking at the throttles.
const GUARD_EVERY: Duration = Duration::from_secs(2);

/// A cluster's journal, for the length of a turn.
pub struct Custody {
    pub cluster: ClusterId,
    pub journal: Journal,
    /// What the store has. Absent when we only watch, and so save nothing.
    saved: Option<Journal>,
}

impl Custody {
    pub fn held(cluster: ClusterId, stored: Option<Journal>, actor: &str) -> Self {
        let saved = stored.unwrap_or_default();
        let journal = Journal { version: JOURNAL_VERSION, actor: actor.to_owned(), ..saved.clone() };
        Self { cluster, journal, saved: Some(saved) }
    }

    pub fn watching(cluster: ClusterId, journal: Journal) -> Self {
        Self { cluster, journal, saved: None }
    }

    pub fn is_held(&self) -> bool {
        self.saved.is_some()
    }
}

/// What is needed to keep the throttles in force while a slow broker or Prometheus holds up the next turn.
pub struct Guard {
    custody: Custody,
    needs: Needs,
    /// The brokers, and the topics that are throttled, without their partitions.
    outline: Snapshot,
}

impl Guard {
    pub fn new(custody: Custody, needs: Needs, snapshot: &Snapshot) -> Option<Self> {
        let lent: BTreeSet<_> = custody.journal.owed.lists.iter().map(|loan| &loan.topic).collect();
        let topics = lent.into_iter().filter_map(|name| snapshot.topic(name));
        let topics = topics.map(|topic| Topic { id: topic.id.clone(), ..Topic::new(topic.name.clone(), Vec::new()) });
        let outline = Snapshot::new(snapshot.brokers.clone(), topics.collect());
        (!needs.rates.is_empty()).then_some(Self { custody, needs, outline })
    }

    /// Whether the stored journal is still the one that we wrote last.
    pub fn matches(&self, stored: Option<&Journal>) -> bool {
        stored == self.custody.saved.as_ref()
    }
}

impl<C: Cluster, S: Store, K: Clock> Ports<C, S, K> {
    pub async fn save(&self, custody: &mut Custody) -> Result<(), StoreError> {
        if custody.saved.as_ref().is_some_and(|saved| *saved != custody.journal) {
            self.store.save_journal(&custody.cluster, &custody.journal).await?;
            custody.saved = Some(custody.journal.clone());
        }
        Ok(())
    }

    async fn ensure_claim(&self, custody: &Custody) -> Result<(), StoreError> {
        match self.store.claim(&custody.cluster).await? {
            Claim::Held => Ok(()),
            Claim::HeldBy(actor) => Err(StoreError::Unavailable(format!("{actor} has taken over the cluster"))),
        }
    }

    /// Saves the journal, and then sends the writes. Returns whether there were any.
    pub async fn commit(&self, custody: &mut Custody, effects: &mut Effects) -> Result<bool, StoreError> {
        if effects.writes.is_empty() || !custody.is_held() {
            return Ok(false);
        }
        self.save(custody).await?;
        let mut kept_back = BTreeSet::new();
        for mut wave in executor::in_waves(std::mem::take(&mut effects.writes)) {
            wave.retain(|write| !matches!(write, Write::Reassign { partition, .. } if kept_back.contains(partition)));
            if wave.is_empty() {
                continue;
            }
            self.ensure_claim(custody).await?;
            let answers = self.cluster.write(&wave).await;
            for (write, answer) in wave.iter().zip(answers) {
                match &answer {
                    Ok(()) => tracing::debug!(?write, "wrote to Kafka"),
                    Err(error) => tracing::warn!(?write, %error, "a write to Kafka failed"),
                }
                kept_back.extend(executor::acknowledge(&mut custody.journal, write, answer, self.clock.now(), effects));
            }
        }
        Ok(true)
    }

    /// Sets the throttles that are needed, gives back the rest, and sends what else is due. Returns whether it wrote,
    /// and what the brokers last showed.
    pub async fn tend_throttles(
        &self,
        custody: &mut Custody,
        needs: &Needs,
        snapshot: &Snapshot,
        effects: &mut Effects,
    ) -> Result<(bool, ThrottleViews), EngineError> {
        let query = throttle::query(&custody.journal.owed, needs, snapshot);
        if query.is_empty() {
            return Ok((self.commit(custody, effects).await?, ThrottleViews::new()));
        }
        let mut views = self.cluster.throttles(&query).await?;
        throttle::reconcile(&mut custody.journal.owed, needs, &views, snapshot, self.clock.now(), effects);
        let wrote = self.commit(custody, effects).await?;
        if wrote && custody.journal.flights.iter().any(|flight| !flight.is_submitted()) {
            views = self.cluster.throttles(&query).await?;
            throttle::read_back(&mut custody.journal.owed, &views, snapshot);
        }
        Ok((wrote, views))
    }

    /// Awaits `call`, and looks after the throttles whenever it is slow. With no guard, `instead` may cut it short.
    pub async fn guarding<T>(
        &self,
        guard: &mut Option<Guard>,
        notices: &mut Vec<Notice>,
        call: impl Future<Output = T>,
        instead: impl Future<Output = T>,
    ) -> T {
        let mut call = pin!(call);
        while let Some(on_duty) = guard {
            if let Either::Left((result, _)) = select(call.as_mut(), pin!(self.clock.sleep(GUARD_EVERY))).await {
                return result;
            }
            let mut effects = Effects::default();
            if !matches!(self.patrol(on_duty, &mut effects).await, Ok(true)) {
                // The turn that follows meets the same trouble, and reports it.
                *guard = None;
            }
            notices.append(&mut effects.notices);
        }
        select(call, pin!(instead)).await.factor_first().0
    }

    /// Ends soon if copies of ours are running, and otherwise never.
    pub async fn until_copies_need_us(&self, cluster: Option<ClusterId>) {
        let Some(cluster) = cluster else { return pending().await };
        let journal = loop {
            self.clock.sleep(GUARD_EVERY).await;
            if let Ok(journal) = self.store.load_journal(&cluster).await {
                break journal.filter(|journal| journal.actor == self.store.actor());
            }
        };
        let copies = |flight: &ActiveMove| flight.is_submitted() && flight.receiver().is_some();
        if !journal.is_some_and(|journal| journal.flights.iter().any(copies)) {
            pending().await
        }
    }

    /// Returns whether the guard is still up to date.
    async fn patrol(&self, guard: &mut Guard, effects: &mut Effects) -> Result<bool, EngineError> {
        self.ensure_claim(&guard.custody).await?;
        if !guard.matches(self.store.load_journal(&guard.custody.cluster).await?.as_ref()) {
            return Ok(false);
        }
        self.tend_throttles(&mut guard.custody, &guard.needs, &guard.outline, effects).await?;
        self.save(&mut guard.custody).await?;
        Ok(true)
    }
}
