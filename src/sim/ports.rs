//! The engine's four traits on the model. Calls fail, take time or kill their caller as the dice say.

use std::{
    collections::BTreeSet,
    future::{pending, poll_fn},
    sync::{Arc, Mutex, MutexGuard},
    task::Poll,
    time::Duration,
};

use jiff::Timestamp;

use super::{
    store::{Identity, LEASE_DURATION, Lease},
    world::World,
};
use crate::{
    engine::ports::{Claim, Cluster, Metrics, MetricsError, Store, StoreError, WRITE_TIMEOUT},
    model::{
        admin::{ClusterError, LogEndQuery, LogEnds, ThrottleQuery, ThrottleViews, Write},
        coordinators::{CoordinatorAnswers, CoordinatorQuery},
        copies::{Copy, CopySizes},
        ids::{BrokerId, ClusterId, PlanName},
        journal::Journal,
        offsets::OffsetReading,
        plan::Plan,
        progress::{Origin, PlanAction, PlanRecord, PlanStatus},
        rules::Patterns,
        settings::{GateSource, MetricsSettings},
        signals::{MetricsQuality, Reading},
        slowness::BrokerTimes,
        snapshot::Snapshot,
    },
};

#[derive(Clone)]
pub struct Port {
    world: Arc<Mutex<World>>,
    me: Identity,
    policy: usize,
    actor: String,
}

/// What becomes of one write.
enum Fate<T> {
    Answered(T),
    Unanswered,
}

impl Port {
    pub fn new(world: &Arc<Mutex<World>>, process: usize) -> Self {
        let locked = world.lock().unwrap();
        let (life, policy) = (locked.processes[process].life, locked.processes[process].policy);
        Self { world: world.clone(), me: Identity { process, life }, policy, actor: format!("policy-{policy}") }
    }

    fn world(&self) -> MutexGuard<'_, World> {
        self.world.lock().unwrap()
    }

    /// Hands control back to the simulator until the clock has moved on.
    pub(super) async fn wait(&self, span: Duration) {
        let until = self.world().now() + span;
        poll_fn(|context| {
            let mut world = self.world();
            if world.now() >= until {
                return Poll::Ready(());
            }
            let wake_at = &mut world.processes[self.me.process].wake_at;
            *wake_at = until.min(*wake_at);
            context.waker().wake_by_ref();
            Poll::Pending
        })
        .await
    }

    /// Always shorter than `WRITE_TIMEOUT`.
    async fn travel(&self) {
        let delay = {
            let world = &mut *self.world();
            world.dice.chance(world.mishaps.slow_call).then(|| world.dice.seconds(0.1, 3.0))
        };
        if let Some(delay) = delay {
            self.wait(delay).await;
            self.world().hinder();
        }
    }

    /// A dead process makes no further call: its future never resolves, and the simulator drops it.
    async fn unless_dead(&self) {
        if self.world().processes[self.me.process].dead {
            pending::<()>().await;
        }
    }

    /// Carries out a write, unless it is lost on its way or the process dies first.
    async fn deliver<T>(&self, write: impl FnOnce(&mut World) -> T) -> Fate<T> {
        self.unless_dead().await;
        let fate = {
            let world = &mut *self.world();
            let to_live = &mut world.processes[self.me.process].writes_to_live;
            *to_live = to_live.map(|writes| writes.saturating_sub(1));
            let last = to_live.take_if(|writes| *writes == 0).is_some();
            let crash = world.dice.chance(world.mishaps.crash);
            let lost = world.dice.chance(if crash { 0.5 } else { world.mishaps.lost_request });
            let answer = (!lost).then(|| write(world)).filter(|_| !world.dice.chance(world.mishaps.lost_reply));
            world.processes[self.me.process].dead = crash || last;
            if answer.is_none() {
                world.trace(format_args!("a {} is lost", if lost { "request" } else { "reply" }));
                world.hinder();
            }
            answer.map_or(Fate::Unanswered, Fate::Answered)
        };
        self.unless_dead().await;
        fate
    }

    async fn gate(&self, source: &GateSource) -> Reading {
        let delay = self.world().prometheus.gate_delay;
        self.wait(delay).await;
        let world = self.world();
        world.bend_reading(source, world.reading(source))
    }

    async fn reach_store(&self) -> Result<(), StoreError> {
        self.unless_dead().await;
        let world = &mut *self.world();
        let cut_off = world.processes[self.me.process].cut_off_until > world.now();
        if cut_off { Err(StoreError::Unavailable("the API server does not answer".into())) } else { Ok(()) }
    }

    /// The process may freeze after the write, and so wake up with a lease that it has lost.
    async fn store<T>(&self, write: impl FnOnce(&mut World) -> Result<T, StoreError>) -> Result<T, StoreError> {
        self.travel().await;
        self.reach_store().await?;
        let fate = self.deliver(write).await;
        let freeze = {
            let world = &mut *self.world();
            let freeze = world.dice.chance(world.mishaps.freeze).then(|| world.dice.seconds(5.0, 30.0));
            freeze.inspect(|&span| world.cut_off(self.me.process, span))
        };
        self.wait(freeze.unwrap_or_default()).await;
        match fate {
            Fate::Answered(result) => result,
            Fate::Unanswered => Err(StoreError::Unavailable("the API server timed out".into())),
        }
    }
}

impl World {
    fn observe(&mut self, process: usize) -> Result<Snapshot, ClusterError> {
        // The client keeps to one broker until that lets it down, and the next may be further behind.
        let source = self.processes[process].source.filter(|&broker| self.kafka.answers_us(broker));
        let answering = || self.kafka.live().into_iter().filter(|&broker| self.kafka.answers_us(broker));
        let source = source.or_else(|| self.dice.pick(&answering().collect::<Vec<_>>()));
        self.processes[process].source = source.filter(|_| !self.dice.chance(self.mishaps.lost_request));
        let Some(asked) = self.processes[process].source else {
            self.hinder();
            return Err(ClusterError::Unreachable("no broker answers".into()));
        };
        let mut snapshot = self.kafka.snapshot(self.kafka.copy_on(asked));
        snapshot.taken_at = Some(self.timestamp());
        self.processes[process].shown.note_snapshot(self.kafka.now, &snapshot);
        self.sabotage.bend_snapshot(&self.kafka, &mut snapshot);
        Ok(snapshot)
    }
}

impl Cluster for Port {
    async fn observe(&self) -> Result<Snapshot, ClusterError> {
        self.unless_dead().await;
        let snapshot = self.world().observe(self.me.process);
        let look_time = self.world().look_time;
        self.wait(look_time).await;
        self.travel().await;
        snapshot
    }

    async fn throttles(&self, query: &ThrottleQuery) -> Result<ThrottleViews, ClusterError> {
        let delay = self.world().mishaps.read_delay;
        self.wait(delay).await;
        self.unless_dead().await;
        let views = {
            let world = &mut *self.world();
            let mut views = world.kafka.throttles(query);
            let answering = views.len();
            views.retain(|_, _| !world.dice.chance(world.mishaps.lost_request));
            if views.len() < answering {
                world.hinder();
            }
            world.processes[self.me.process].shown.note_throttles(&views);
            world.sabotage.bend_throttles(&world.kafka, query, &mut views);
            views
        };
        self.travel().await;
        Ok(views)
    }

    async fn log_ends(&self, query: &LogEndQuery) -> LogEnds {
        self.unless_dead().await;
        let ends = {
            let world = &mut *self.world();
            let mut ends = world.kafka.log_ends(query);
            world.sabotage.bend_log_ends(&world.kafka, &mut ends);
            ends.retain(|_, _| !world.dice.chance(world.mishaps.lost_request));
            ends
        };
        self.travel().await;
        ends
    }

    async fn write(&self, writes: &[Write]) -> Vec<Result<(), ClusterError>> {
        self.travel().await;
        let mut results = Vec::new();
        for write in writes {
            results.push(match self.deliver(|world| world.write(self.me, write)).await {
                Fate::Answered(result) => result,
                Fate::Unanswered => Err(ClusterError::Unreachable("the request timed out".into())),
            });
        }
        results
    }

    async fn coordinators(&self, query: &CoordinatorQuery) -> CoordinatorAnswers {
        self.unless_dead().await;
        self.world().kafka.coordinators(query)
    }

    async fn watch(&self, copies: &[Copy]) -> Vec<CopySizes> {
        self.world().kafka.watch(copies)
    }

    async fn offsets(&self, _: &Snapshot, with_commits: bool) -> OffsetReading {
        let world = &mut *self.world();
        world.processes[self.me.process].shown.note_offsets(world.kafka.now);
        world.kafka.offsets(with_commits)
    }

    async fn time_brokers(&self, _: &Snapshot, _: &Patterns, suspects: &BTreeSet<BrokerId>) -> BrokerTimes {
        self.world().kafka.broker_times(suspects)
    }

    async fn read_own_gate(&self, source: &GateSource, _: &Snapshot, _: &Patterns) -> Reading {
        self.gate(source).await
    }
}

impl Metrics for Port {
    async fn measure(
        &self,
        snapshot: &mut Snapshot,
        settings: &MetricsSettings,
        _: Timestamp,
    ) -> Result<MetricsQuality, MetricsError> {
        let delay = self.world().prometheus.delay;
        self.wait(delay).await;
        let world = &mut *self.world();
        let quality = world.prometheus.measure(&world.kafka, snapshot, settings);
        let is_known = quality.as_ref().is_ok_and(|it| it.unknown.is_none());
        world.processes[self.me.process].shown.note_traffic(world.kafka.now, is_known);
        quality
    }

    async fn read_gate(&self, source: &GateSource, _: &Snapshot, _: &MetricsSettings, _: Timestamp) -> Reading {
        self.gate(source).await
    }
}

impl Store for Port {
    fn actor(&self) -> &str {
        &self.actor
    }

    async fn key_of(&self, id: &ClusterId, _: &Snapshot) -> Result<ClusterId, StoreError> {
        Ok(id.clone())
    }

    async fn claim(&self, _: &ClusterId) -> Result<Claim, StoreError> {
        {
            let world = self.world();
            let fresh = |lease: Lease| world.now() + WRITE_TIMEOUT < lease.renewed_at + LEASE_DURATION;
            if world.sabotage.grants_every_claim()
                || world.api.lease.is_some_and(|it| it.holder == self.me && fresh(it))
            {
                return Ok(Claim::Held);
            }
        }
        self.reach_store().await?;
        let world = &mut *self.world();
        if let Some(lease) = world.api.lease.filter(|it| it.holder != self.me && world.holds_lease(it.holder)) {
            return Ok(Claim::HeldBy(format!("policy-{}", world.processes[lease.holder.process].policy)));
        }
        world.trace(format_args!("process {} takes the lease", self.me.process));
        world.api.lease = Some(Lease { holder: self.me, renewed_at: world.now() });
        Ok(Claim::Held)
    }

    async fn release(&self) {
        if self.reach_store().await.is_ok() {
            self.world().api.lease.take_if(|lease| lease.holder == self.me);
        }
    }

    async fn load_journal(&self, _: &ClusterId) -> Result<Option<Journal>, StoreError> {
        self.reach_store().await?;
        let world = &mut *self.world();
        let loaded_before = world.processes[self.me.process].journal_revision.replace(world.api.revision).is_some();
        match &world.api.journal {
            // A new process gets only what survives being written as text.
            Some(journal) if !loaded_before => Journal::parse(&serde_json::to_string(journal).unwrap())
                .map(Some)
                .map_err(|error| StoreError::Unreadable(error.to_string())),
            journal => Ok(journal.clone()),
        }
    }

    async fn save_journal(&self, _: &ClusterId, journal: &Journal) -> Result<(), StoreError> {
        let saved = self.store(|world| {
            if world.processes[self.me.process].journal_revision != Some(world.api.revision) {
                return Err(StoreError::Unavailable("the journal has changed".into()));
            }
            if !world.sabotage.drops_journal_saves() {
                world.api.journal = Some(journal.clone());
                world.api.revision += 1;
            }
            Ok(world.api.revision)
        });
        let revision = saved.await?;
        self.world().processes[self.me.process].journal_revision = Some(revision);
        Ok(())
    }

    async fn plans(&self) -> Result<Vec<PlanRecord>, StoreError> {
        self.reach_store().await?;
        Ok(self.world().api.plans_of(self.policy).map(|stored| stored.record.clone()).collect())
    }

    async fn load_plan(&self, name: &PlanName) -> Result<Option<Plan>, StoreError> {
        self.reach_store().await?;
        Ok(self.world().api.find(self.policy, name).map(|stored| stored.plan.clone()))
    }

    async fn create_plan(&self, plan: &Plan, origin: &Origin) -> Result<PlanRecord, StoreError> {
        self.store(|world| {
            if world.api.refuses_plans == Some(plan.kind) {
                world.api.refusals += 1;
                return Err(StoreError::PlanRefused("exceeded quota".into()));
            }
            let record = world.api.create_plan(self.policy, plan, origin, world.timestamp());
            world.trace(format_args!("{} is made: {}, since {}", record.name, plan.kind, origin.trigger));
            for planned in plan.moves.iter().take(40) {
                world.trace(format_args!("    {}: {:?} to {:?}", planned.id(), planned.from, planned.to));
            }
            world.judge_plan(self.me, plan);
            Ok(record)
        })
        .await
    }

    async fn save_status(&self, name: &PlanName, status: &PlanStatus) -> Result<(), StoreError> {
        let delay = self.world().api.status_delay;
        self.wait(delay).await;
        self.store(|world| {
            let Some(stored) = world.api.find(self.policy, name) else { return Ok(()) };
            let status = world.sabotage.bend_record(&stored.record.status, status);
            if std::mem::replace(&mut stored.record.status, status.clone()).phase != status.phase {
                world.trace(format_args!("{name} is {:?}: {}", status.phase, status.message));
            }
            Ok(())
        })
        .await
    }

    async fn withdraw(&self, name: &PlanName, action: PlanAction) -> Result<(), StoreError> {
        self.store(|world| {
            world.api.find(self.policy, name).into_iter().for_each(|stored| *stored.record.asked.flag(action) = false);
            Ok(())
        })
        .await
    }

    async fn remove_plan(&self, name: &PlanName) -> Result<(), StoreError> {
        self.store(|world| {
            world.trace(format_args!("{name} is removed"));
            if let Some(stored) = world.api.find(self.policy, name) {
                stored.removed = true;
            }
            Ok(())
        })
        .await
    }
}
