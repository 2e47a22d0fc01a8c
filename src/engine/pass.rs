//! One pass of the loop: read Kafka, take the journal, and carry out each step's effects.

use std::{pin::pin, sync::Arc};

use futures::future::{Either, select};
use jiff::Timestamp;

use super::{
    guard::{GUARD_EVERY, ThrottleGuard},
    journal::{EngineError, JournalHandle},
    ports::{Claim, Clock, Cluster, Metrics, Store, StoreError, WRITE_TIMEOUT},
    sampler::{CopyWatch, Sampler},
};
use crate::{
    control::{
        actor::{self, Stance, Tenure},
        effect::{Effect, Reply},
        facts::begin_pass,
        situation::{RunMode, Situation},
        slow,
        state::{Access, State},
        step::{Observed, step},
    },
    load::{Assessment, assess_now, fill::fills},
    model::{
        admin::ClusterError,
        copies::Copy,
        disks::DiskFill,
        plan::Horizon,
        settings::{Mode, Settings},
        signals::{MetricsError, NoHistory},
        snapshot::Snapshot,
        status::Status,
        units::elapsed,
    },
};

pub struct Pass {
    pub status: Status,
    pub snapshot: Arc<Snapshot>,
    /// The load now.
    pub assessment: Assessment,
    /// The load once the moves in flight have ended.
    pub target: Assessment,
    pub disks: Vec<DiskFill>,
    /// The time that the traffic in the loads covers.
    pub traffic_span: String,
    pub metrics_error: Option<MetricsError>,
    pub no_history: Option<NoHistory>,
    /// Prometheus has yet to answer for the first time.
    pub awaits_metrics: bool,
}

pub struct Engine<C, M, S, K> {
    cluster: Arc<C>,
    store: S,
    clock: K,
    sampler: Sampler<C, M, K>,
    copies: CopyWatch,
    state: State,
    tenure: Tenure,
    handle: Option<JournalHandle>,
    guard: Option<ThrottleGuard>,
}

impl<C: Cluster, M: Metrics, S: Store, K: Clock> Engine<C, M, S, K> {
    pub fn new(cluster: C, metrics: Option<M>, store: S, clock: K) -> Self {
        let cluster = Arc::new(cluster);
        let sampler = Sampler::new(cluster.clone(), metrics, clock.clone());
        Self {
            cluster,
            store,
            clock,
            sampler,
            copies: CopyWatch::default(),
            state: State::default(),
            tenure: Tenure::default(),
            handle: None,
            guard: None,
        }
    }

    pub fn store(&self) -> &S {
        &self.store
    }

    /// The caller waits `status.next_pass` before the next.
    pub async fn pass(&mut self, settings: &Settings, run_mode: RunMode) -> Result<Pass, EngineError> {
        let began_at = self.clock.now();
        let mut snapshot = self.read_kafka().await?;
        let read_at = self.clock.now();
        snapshot.taken_at = Some(read_at);
        settings.rules.overlay(&mut snapshot);
        let mut handle = self.take_journal(&snapshot, settings, run_mode).await?;
        let settings = slow::demoting(settings, &self.state.journal.memory);
        let result = self.run_steps(&mut handle, snapshot, &settings, run_mode, (began_at, read_at)).await;
        self.handle = Some(handle);
        result
    }

    /// Checks the throttles whenever Kafka is slow to answer.
    async fn read_kafka(&mut self) -> Result<Snapshot, ClusterError> {
        let mut read = pin!(self.cluster.observe());
        while let (Some(guard), Some(handle)) = (&self.guard, &mut self.handle) {
            if let Either::Left((result, _)) = select(read.as_mut(), pin!(self.clock.sleep(GUARD_EVERY))).await {
                return result;
            }
            let ports = (&*self.cluster, &self.store, &self.clock);
            if !matches!(guard.check(handle, ports, &mut self.state.notices).await, Ok(true)) {
                // The pass that follows meets the same trouble, and reports it.
                self.guard = None;
            }
        }
        read.await
    }

    async fn take_journal(
        &mut self,
        snapshot: &Snapshot,
        settings: &Settings,
        run_mode: RunMode,
    ) -> Result<JournalHandle, EngineError> {
        let unnamed = || ClusterError::NotNow("Kafka has not told us its cluster id yet".into());
        let cluster = self.store.key_of(snapshot.cluster_id.as_ref().ok_or_else(unnamed)?, snapshot).await?;
        let (store, state, me) = (&self.store, &mut self.state, self.store.actor());
        let earlier = self.handle.as_ref().filter(|handle| handle.cluster == cluster);
        let last_saved = earlier.and_then(|handle| handle.saved.clone());
        let mut stored = store.load_journal(&cluster).await?;
        let known = stored.as_ref().or(last_saved.as_deref());
        let other = match self.tenure.stance(me, known, snapshot, settings, run_mode, self.clock.now()) {
            Stance::Release(other) => {
                store.release().await;
                other
            }
            Stance::Claim => match store.claim(&cluster).await? {
                Claim::HeldBy(other) => Some(other),
                Claim::Held => {
                    // Whoever held the cluster before may have written since it was read.
                    if stored.is_none() || stored.as_ref() != last_saved.as_deref() {
                        stored = store.load_journal(&cluster).await?;
                    }
                    actor::hold(state, me, stored, last_saved.as_deref());
                    let saved =
                        if let Access::Held(Some(stored)) = &state.access { Some(stored.clone()) } else { last_saved };
                    return Ok(JournalHandle { cluster, saved });
                }
            },
        };
        let was_observing = earlier.is_some() && matches!(state.access, Access::Observing);
        match other {
            Some(other) => actor::stand_by(state, me, other, stored),
            None => actor::observe(state, me, stored, was_observing),
        }
        Ok(JournalHandle { cluster, saved: None })
    }

    async fn run_steps(
        &mut self,
        handle: &mut JournalHandle,
        mut snapshot: Snapshot,
        settings: &Settings,
        run_mode: RunMode,
        (began_at, read_at): (Timestamp, Timestamp),
    ) -> Result<Pass, EngineError> {
        self.guard = None;
        self.state.records = match self.state.access {
            Access::StandingBy { .. } => Vec::new(),
            Access::Held(_) | Access::Observing => self.store.plans().await?,
        };
        let (now, read_took) = (self.clock.now(), elapsed(began_at, read_at));
        let observes = run_mode != RunMode::RunApproved && settings.mode == Mode::Observe;
        self.sampler.collect(settings, self.state.is_held() && !observes, &mut self.copies);
        let samples = self.sampler.samples();
        let facts = begin_pass(&mut self.state, &mut snapshot, samples, settings, read_at, now);
        let situation =
            Situation { now, settings, run_mode, snapshot: &snapshot, read_at, read_took, samples, facts: &facts };
        let (mut replies, mut checked_at) = (Vec::new(), read_at);
        let mut status = 'pass: loop {
            let decided_at = self.clock.now();
            let observed = Observed { now: decided_at, situation: &situation, replies: std::mem::take(&mut replies) };
            for effect in step(&mut self.state, observed) {
                // A process that has hung past its Lease must not overwrite what its successor has done.
                if (effect.writes_a_plan() || matches!(effect, Effect::Write(_))) && self.state.is_held() {
                    handle.ensure_claim(&self.store).await?;
                    if elapsed(checked_at, self.clock.now()) > WRITE_TIMEOUT {
                        handle.ensure_unchanged(&self.store).await?;
                        checked_at = self.clock.now();
                    }
                }
                let watch = |copies| self.copies.start(&self.cluster, &self.clock, copies);
                if let Some(status) =
                    carry_out(effect, (&*self.cluster, &self.store, watch), handle, &snapshot, &mut replies).await?
                {
                    // A status can take seconds to write, and Kafka has gone on working meanwhile.
                    let next_pass = status.next_pass.saturating_sub(elapsed(decided_at, self.clock.now()));
                    break 'pass Status { next_pass, ..status };
                }
            }
        };
        self.state.pass.is_complete = true;
        self.guard = ThrottleGuard::new(&self.state.journal, std::mem::take(&mut self.state.pass.needs), &snapshot);
        status.notices = std::mem::take(&mut self.state.notices);
        let horizon = if snapshot.has_only_recent_traffic() { Horizon::Recent } else { Horizon::Lasting };
        let pass = Pass {
            assessment: assess_now(&snapshot, &settings.rules, horizon),
            disks: fills(&snapshot, &settings.rules),
            traffic_span: situation.span_of(horizon),
            metrics_error: samples.error().cloned(),
            no_history: samples.quality().and_then(|quality| quality.no_history.clone()),
            awaits_metrics: samples.traffic.is_none() && situation.awaits_traffic(),
            target: if horizon == Horizon::Recent { facts.recent } else { facts.lasting },
            snapshot: Arc::new(snapshot),
            status,
        };
        let next_pass = pass.status.next_pass + read_took;
        self.sampler.schedule(&pass.snapshot, settings, next_pass, !pass.status.settled);
        if run_mode == RunMode::Operate && !matches!(self.state.access, Access::StandingBy { .. }) {
            let suspects = pass.status.slow_brokers.iter().map(|slow| slow.broker).collect();
            self.sampler.schedule_of_kafka(&pass.snapshot, settings, next_pass, suspects);
        }
        Ok(pass)
    }
}

/// Returns the status if the effect ends the pass.
async fn carry_out(
    effect: Effect,
    (cluster, store, watch): (&impl Cluster, &impl Store, impl FnOnce(Vec<Copy>)),
    handle: &mut JournalHandle,
    snapshot: &Snapshot,
    replies: &mut Vec<Reply>,
) -> Result<Option<Status>, EngineError> {
    match effect {
        Effect::SaveJournal(journal) => handle.save(store, journal).await?,
        Effect::Write(writes) => {
            let answers = handle.write(store, cluster, writes).await?;
            replies.extend(answers.into_iter().map(|(write, answer)| Reply::Written(write, answer)));
        }
        Effect::ReadThrottles(query) => replies.push(Reply::Throttles(cluster.throttles(&query).await?)),
        Effect::SurveyThrottles(query) => {
            replies.push(Reply::Surveyed(cluster.throttles(&query).await.unwrap_or_default()));
        }
        Effect::ReadLogEnds(query) => replies.push(Reply::LogEnds(cluster.log_ends(&query).await)),
        Effect::AskCoordinators(query) => replies.push(Reply::Coordinators(cluster.coordinators(&query).await)),
        Effect::WatchCopies(copies) => watch(copies),
        // Planning can take seconds, which other policies' tasks must not wait for.
        Effect::Plan(search) => {
            replies.push(Reply::Planned(tokio::task::block_in_place(|| search.run(snapshot)).into()))
        }
        Effect::LoadPlan(name) => {
            let plan = match store.load_plan(&name).await {
                // Moves in flight must be looked after whatever has become of their plan.
                Err(StoreError::Unreadable(_)) => None,
                loaded => loaded?,
            };
            replies.push(Reply::Loaded(name, plan.map(Arc::new)));
        }
        Effect::CreatePlan(plan, origin) => replies.push(match store.create_plan(&plan, &origin).await {
            // Moves in flight must be looked after meanwhile.
            Err(StoreError::PlanRefused(why)) => Reply::Refused(plan.kind, why),
            created => Reply::Created(created?.into(), plan),
        }),
        Effect::SetPlanStatus(name, status) => store.save_status(&name, &status).await?,
        Effect::Withdraw(name, action) => store.withdraw(&name, action).await?,
        Effect::DeletePlan(name) => store.remove_plan(&name).await?,
        Effect::Report(status) => return Ok(Some(*status)),
    }
    Ok(None)
}
