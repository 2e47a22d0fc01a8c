//! Runs the loop: observe, decide, plan, check, execute, verify.
//!
//! All that must survive is in the [`Store`], so an engine may be dropped at any await and made anew.

mod custody;
mod look;
mod planning;
pub mod ports;
mod records;
mod report;
mod rollback;
mod round;
mod running;
mod senses;
mod waiting;

use std::{future::pending, time::Duration};

use futures::FutureExt;
use jiff::Timestamp;

use self::{
    custody::{Custody, Guard},
    ports::{Claim, Clock, Cluster, Metrics, MetricsError, Store, StoreError},
    round::{Round, Workbench},
    senses::Senses,
};
pub use self::{
    look::{Observation, look, origin},
    planning::checked_plan,
};
use crate::{
    control::{Situation, healing, remember},
    load::{Assessment, assess},
    model::{
        admin::ClusterError,
        health::Health,
        ids::ClusterId,
        journal::Journal,
        plan::Horizon,
        settings::{Mode, Settings},
        snapshot::Snapshot,
        status::{Notice, Status},
        units::elapsed,
    },
};

/// How long an actor that was running a plan has to come back for it, before another takes the cluster over.
const HEAD_START: Duration = Duration::from_secs(45);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunMode {
    /// The whole loop.
    Operate,
    /// Runs or rolls back stored plans, and makes none.
    RunApproved,
    /// Starts nothing, and settles what is in flight.
    WindDown,
}

pub struct Pass {
    pub status: Status,
    pub snapshot: Snapshot,
    /// The load now.
    pub assessment: Assessment,
    /// The load once the moves in flight have ended.
    pub target: Assessment,
    pub metrics_error: Option<MetricsError>,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum EngineError {
    #[error(transparent)]
    Cluster(#[from] ClusterError),
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// The three traits that acting needs. Metrics are only ever read, by [`Senses`].
struct Ports<C, S, K> {
    cluster: C,
    store: S,
    clock: K,
}

pub struct Engine<C, M, S, K> {
    ports: Ports<C, S, K>,
    senses: Senses<M>,
    bench: Workbench,
    guard: Option<Guard>,
    /// The memory of an engine that only observes, which writes no journal.
    private_journal: Option<(ClusterId, Journal)>,
    giving_head_start_since: Option<Timestamp>,
    /// Kept until a turn succeeds.
    notices: Vec<Notice>,
}

impl<C: Cluster, M: Metrics, S: Store, K: Clock> Engine<C, M, S, K> {
    pub fn new(cluster: C, metrics: Option<M>, store: S, clock: K) -> Self {
        Self {
            ports: Ports { cluster, store, clock },
            senses: Senses::new(metrics),
            bench: Workbench::default(),
            guard: None,
            private_journal: None,
            giving_head_start_since: None,
            notices: Vec::new(),
        }
    }

    pub fn store(&self) -> &S {
        &self.ports.store
    }

    /// Takes one look and one step. The caller waits `status.next_pass` before the next.
    pub async fn pass(&mut self, settings: &Settings, run_mode: RunMode) -> Result<Pass, EngineError> {
        let Self { ports, senses, guard, notices, bench, .. } = self;
        let began_at = ports.clock.now();
        let mut snapshot = ports.guarding(guard, notices, ports.cluster.observe(), pending()).await?;
        let seen_at = ports.clock.now();
        settings.rules.overlay(&mut snapshot);
        // After a restart or a failed turn there is no guard, and it takes a whole turn to make one.
        let cannot_wait = ports.until_copies_need_us(snapshot.cluster_id.clone()).map(|()| false);
        let sensing = senses.refresh(ports, &mut snapshot, settings, bench.is_executing).map(|()| true);
        if !ports.guarding(guard, notices, sensing, cannot_wait).await {
            senses.do_without(settings);
        }

        let (mut custody, other_actor) = self.take_custody(&snapshot, settings, run_mode).await?;
        let now = self.ports.clock.now();
        let Journal { memory, flights, .. } = &mut custody.journal;
        let holders = remember::holders(&snapshot);
        remember::brokers(memory, &mut snapshot, &holders, settings, now);
        let health = Health::of(&snapshot, &settings.rules, flights, &remember::long_down(memory, settings, now));
        remember::faults(memory, &health, settings, now);
        self.notices.extend(remember::halts(memory, &snapshot, settings, now));
        let losses = healing::losses(&snapshot, &health, memory, settings, now);
        let assessment = assess(&snapshot, &settings.rules, Horizon::Lasting);
        let situation = Situation {
            now,
            settings,
            snapshot: &snapshot,
            holders: &holders,
            health: &health,
            losses: &losses,
            traffic_unknown: self.senses.traffic_unknown(),
        };
        let round = Round {
            ports: &self.ports,
            bench: &mut self.bench,
            custody: &mut custody,
            notices: &mut self.notices,
            situation,
            sensed: self.senses.latest(),
            lasting: &assessment,
            run_mode,
            seen_at,
            look_took: elapsed(began_at, seen_at),
            records: Vec::new(),
            signals: Vec::new(),
        };
        let (mut status, needs) = match other_actor {
            Some(actor) => (round.stand_by(&actor), None),
            None => round.play().await?,
        };
        status.notices = std::mem::take(&mut self.notices);
        self.guard = None;
        if custody.is_held() {
            self.guard = needs.and_then(|needs| Guard::new(custody, needs, &snapshot));
        } else {
            self.private_journal = Some((custody.cluster, custody.journal));
        }
        let (assessment, target) = (crate::load::assess_now(&snapshot, &settings.rules, Horizon::Lasting), assessment);
        Ok(Pass { status, snapshot, assessment, target, metrics_error: self.senses.latest().error.clone() })
    }

    /// Returns the journal to work on, and who acts on the cluster if that is someone else.
    async fn take_custody(
        &mut self,
        snapshot: &Snapshot,
        settings: &Settings,
        run_mode: RunMode,
    ) -> Result<(Custody, Option<String>), EngineError> {
        let unnamed = || ClusterError::NotNow("Kafka has not told us its cluster id yet".into());
        let cluster = snapshot.cluster_id.clone().ok_or_else(unnamed)?;
        let (store, now) = (&self.ports.store, self.ports.clock.now());
        let stored = store.load_journal(&cluster).await?;
        let unfinished_by =
            stored.as_ref().filter(|journal| !journal.is_settled(snapshot)).map(|journal| &*journal.actor);
        let is_ours = unfinished_by == Some(store.actor());
        let acts = run_mode == RunMode::RunApproved || run_mode == RunMode::Operate && settings.mode != Mode::Observe;
        let predecessor = unfinished_by.filter(|_| acts && !is_ours);
        self.giving_head_start_since = predecessor.map(|_| self.giving_head_start_since.unwrap_or(now));
        let is_early = self.giving_head_start_since.is_some_and(|since| elapsed(since, now) < HEAD_START);

        let other_actor = if is_early || !(acts || is_ours) {
            store.release().await;
            predecessor.map(str::to_owned)
        } else {
            match store.claim(&cluster).await? {
                Claim::HeldBy(actor) => Some(actor),
                Claim::Held => {
                    self.private_journal = None;
                    // Whoever held the cluster before may have written since it was read.
                    let stored = if self.guard.as_ref().is_some_and(|guard| guard.matches(stored.as_ref())) {
                        stored
                    } else {
                        store.load_journal(&cluster).await?
                    };
                    return Ok((Custody::held(cluster, stored, store.actor()), None));
                }
            }
        };
        let private = self.private_journal.take().filter(|(id, _)| *id == cluster).map(|(_, journal)| journal);
        let journal = match other_actor {
            Some(_) => stored.unwrap_or_default(),
            None => {
                private.unwrap_or_else(|| Journal { memory: stored.unwrap_or_default().memory, ..Journal::default() })
            }
        };
        Ok((Custody::watching(cluster, journal), other_actor))
    }
}
