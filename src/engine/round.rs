//! The order of one turn's work, once the cluster has been looked at.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;

use super::{
    EngineError, Ports, RunMode,
    custody::Custody,
    planning::{Barren, Prospects},
    ports::{Clock, Cluster, Store, StoreError},
    senses::Sensed,
};
use crate::{
    control::{Situation, agenda, holds, signals, windows},
    executor::{self, Effects, Scene, Watches, progress::Speedometer, rollback, throttle::Needs},
    load::{Assessment, assess},
    model::{
        gate_decision::GateDecision,
        ids::PlanName,
        journal::{Backoff, Direction},
        plan::{Horizon, Kind, Plan},
        progress::{PlanRecord, Stage},
        rules::Rules,
        signals::{Signal, SignalState},
        status::{Activity, Notice, Status},
        units::elapsed,
    },
};

/// Nothing is submitted on a look that is older than this.
const LOOK_KEEPS_FOR: Duration = Duration::from_secs(3);

/// What is kept from turn to turn only to save work.
#[derive(Default)]
pub struct Workbench {
    /// The plan that runs or waits, turned round for a rollback.
    pub plan: Option<(PlanName, Direction, Arc<Plan>)>,
    pub barren: BTreeMap<Kind, Barren>,
    /// Kinds of work whose last plan achieved nothing, and when.
    pub fruitless_at: BTreeMap<Kind, Timestamp>,
    pub watches: Watches,
    pub speedometer: Speedometer,
    pub is_executing: bool,
}

pub struct Round<'a, C, S, K> {
    pub ports: &'a Ports<C, S, K>,
    pub bench: &'a mut Workbench,
    pub custody: &'a mut Custody,
    pub notices: &'a mut Vec<Notice>,
    pub situation: Situation<'a>,
    pub sensed: &'a Sensed,
    pub lasting: &'a Assessment,
    pub run_mode: RunMode,
    pub seen_at: Timestamp,
    pub look_took: Duration,
    pub records: Vec<PlanRecord>,
    pub signals: Vec<Signal>,
}

/// How the executor fared on this turn.
#[derive(Default)]
pub struct Stride {
    pub wrote: bool,
    pub waiting: Option<Activity>,
    pub refusal: Option<String>,
}

impl<C: Cluster, S: Store, K: Clock> Round<'_, C, S, K> {
    /// Returns the status, and the throttles that must stay in force until the next turn.
    pub async fn play(mut self) -> Result<(Status, Option<Needs>), EngineError> {
        let Situation { snapshot, settings, .. } = self.situation;
        self.records = self.ports.store.plans().await?;
        let recent = assess(snapshot, &settings.rules, Horizon::Recent);
        let agenda = agenda::agenda(&self.situation, self.lasting, &recent, &mut self.custody.journal.memory);
        self.judge_signals();
        self.review_run(&agenda).await?;
        self.set_pace();
        self.begin_rollback().await?;
        let mut prospects = Prospects::default();
        if self.run_mode == RunMode::Operate {
            self.review_waiting().await?;
            if !settings.suspend {
                prospects = self.plan_ahead(&agenda, &recent).await?;
            }
        }
        let awaiting = self.start_waiting().await?;
        let (stride, needs) = self.execute().await?;
        let running = self.follow_run(&stride, &recent).await?;
        self.ports.save(self.custody).await?;
        self.prune().await?;
        let run = self.custody.journal.run.as_ref();
        self.bench.is_executing = run.is_some_and(|run| run.landed_at.is_none());
        Ok((self.status(&agenda, prospects, running.or(awaiting), &stride), needs))
    }

    pub async fn load(&mut self, name: &PlanName, direction: Direction) -> Result<Option<Arc<Plan>>, StoreError> {
        if let Some((_, _, plan)) = self.bench.plan.as_ref().filter(|(kept, way, _)| kept == name && *way == direction)
        {
            return Ok(Some(plan.clone()));
        }
        let mut plan = match self.ports.store.load_plan(name).await {
            Ok(Some(plan)) => plan,
            // Moves in flight must be looked after whatever has become of their plan.
            Ok(None) | Err(StoreError::Unreadable(_)) => return Ok(None),
            Err(error) => return Err(error),
        };
        if direction == Direction::Back {
            plan.moves = rollback::reverse(&plan.moves);
        }
        let plan = Arc::new(plan);
        self.bench.plan = Some((name.clone(), direction, plan.clone()));
        Ok(Some(plan))
    }

    pub async fn running_plan(&mut self) -> Result<Option<Arc<Plan>>, StoreError> {
        match self.custody.journal.run.as_ref().map(|run| (run.plan.clone(), run.direction)) {
            Some((name, direction)) => self.load(&name, direction).await,
            None => Ok(None),
        }
    }

    /// The signals that need no plan: freshness, recovery and the clients.
    pub fn judge_signals(&mut self) {
        let Situation { settings, health, traffic_unknown, .. } = self.situation;
        let journal = &mut self.custody.journal;
        let no_baselines = &mut BTreeMap::new();
        let baselines = journal.run.as_mut().map_or(no_baselines, |run| &mut run.baselines);
        let freshness = signals::freshness(settings.metrics.as_ref(), self.sensed.quality.as_ref(), traffic_unknown);
        self.signals = vec![freshness, signals::recovery(health)];
        // A policy that gives up its Prometheus has not lost its default gates' data.
        if settings.metrics.is_none() {
            journal.memory.gates_with_data.clear();
        }
        for gate in &settings.gates.clients {
            let Some(reading) = self.sensed.readings.get(&gate.name) else { continue };
            let signal = signals::client(gate, reading, baselines, &mut journal.memory);
            if let Some(level) = signal.value {
                baselines.entry(gate.name.clone()).or_insert(level);
            }
            self.signals.push(signal);
        }
    }

    fn set_pace(&mut self) {
        let Situation { settings, health, now, .. } = self.situation;
        let journal = &mut self.custody.journal;
        if journal.run.is_none() && journal.flights.is_empty() {
            journal.memory.pace = Backoff::default();
            return;
        }
        let throttle = windows::throttle(&settings.execution, now);
        if !signals::set_pace(&mut journal.memory.pace, &self.signals, health, throttle, now) {
            return;
        }
        let rate = throttle.halved(journal.memory.pace.halvings);
        let breach = signals::first_client(&self.signals, SignalState::Breached).map_or("", |signal| &signal.message);
        let message = format!("the throttle is lowered to {rate}: {breach}");
        if let Some(run) = &mut journal.run {
            run.note(now, Stage::Impact, message.clone());
        }
        self.notices.push(Notice::warning("ThrottleLowered", message));
    }

    pub fn clearance(&self, running: Option<&Plan>) -> GateDecision {
        holds::clearance(&self.situation, &self.custody.journal, running, &self.signals)
    }

    async fn execute(&mut self) -> Result<(Stride, Option<Needs>), EngineError> {
        if !self.custody.is_held() {
            return Ok((Stride::default(), None));
        }
        let Situation { now, snapshot, health, settings, losses, .. } = self.situation;
        let plan = self.running_plan().await?;
        let clearance = self.clearance(plan.as_deref());
        // Whoever rolls a drain back from the command line passes the policy that asked for it.
        let rolling_back = self.custody.journal.run.as_ref().is_some_and(|run| run.direction == Direction::Back);
        let undrained = (rolling_back && self.run_mode == RunMode::RunApproved).then(|| Rules {
            drain: Default::default(),
            demote: Default::default(),
            ..settings.rules.clone()
        });
        let scene = Scene {
            now,
            snapshot,
            health,
            rules: undrained.as_ref().unwrap_or(&settings.rules),
            execution: &settings.execution,
            stable_for: settings.gates.stable_for,
            moves: plan.as_ref().map_or(&[], |plan| &plan.moves),
            clearance: &clearance,
            lost: &losses.brokers,
        };
        let is_current = || elapsed(self.seen_at, self.ports.clock.now()) < LOOK_KEEPS_FOR + self.look_took;
        let mut effects = Effects::default();
        let needs = executor::advance(&mut self.custody.journal, &mut self.bench.watches, &scene, &mut effects);
        // Cancels and elections were judged safe by this look, so they go first or not at all.
        if !is_current() {
            effects.writes.clear();
        }
        let mut wrote = self.ports.commit(self.custody, &mut effects).await?;
        let (tended, views) = self.ports.tend_throttles(self.custody, &needs, snapshot, &mut effects).await?;
        wrote |= tended;
        if is_current() && !self.sensed.was_cut_short {
            executor::launch(&mut self.custody.journal, &scene, &views, &mut effects);
            wrote |= self.ports.commit(self.custody, &mut effects).await?;
        }
        self.notices.append(&mut effects.notices);
        Ok((Stride { wrote, waiting: effects.waiting, refusal: effects.refusal }, Some(needs)))
    }
}
