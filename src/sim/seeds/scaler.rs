//! A scaler that keeps changing its mind in a storm. No broker may ever be let go while it holds a replica.

use std::time::Duration;

use super::{
    Outcome, approve_waiting_plans,
    cluster::{self, GATE, GATE_LIMIT, Shape},
    faults::{Fault, Sequel, Storm},
    sweep::sweep,
};
use crate::{
    control::scaling::{
        Brokers, PassView,
        scaler::{DRAINED, Member, Scaler, Workload},
    },
    model::{
        ids::{BrokerId, PartitionId},
        rules::Rules,
        snapshot::{Snapshot, Storage},
        units::elapsed,
    },
    planner,
    sim::{
        dice::Dice,
        driver::Sim,
        judge::Rule,
        kafka::MAX_LAG,
        world::{Mishaps, World},
    },
};

/// Without new topics and others' reassignments, which can land on a broker after any number of looks.
const FAULTS: [Fault; 12] = [
    Fault::KillBroker,
    Fault::RollingRestart,
    Fault::FailDir,
    Fault::StuckReplica,
    Fault::ChangeLag,
    Fault::TheirCancel,
    Fault::WipeLists,
    Fault::Crash,
    Fault::LoseApiServer,
    Fault::Suspend,
    Fault::RollBack,
    Fault::DeletePlan,
];

/// Plays the operator's part around the pure step, and the kubelet's.
struct Stage {
    sim: Sim,
    storm: Storm,
    scaler: Scaler,
    size: u32,
    shrinks: u64,
}

impl Stage {
    fn new(seed: u64, tracing: bool) -> Self {
        let mut dice = Dice::new(seed);
        let shape = Shape::draw(&mut dice);
        let (kafka, settings) = (shape.cluster(&mut dice), cluster::settings(&shape, &mut dice));
        let size = kafka.nodes.len() as u32;
        let mut world = World { tracing, ..World::new(kafka, dice) };
        world.prometheus.set(&GATE, Some(GATE_LIMIT / 10.0));
        world.mishaps =
            Mishaps { crash: 0.01, lost_reply: 0.03, lost_request: 0.03, slow_call: 0.05, ..Mishaps::default() };
        let scaler = Scaler { wanted: size, limits: 3..=size, draining: Brokers::new(), was_drained: false };
        Self {
            sim: Sim::new(world, settings),
            storm: Storm { shape, kinds: FAULTS.to_vec(), sequels: Vec::new() },
            scaler,
            size,
            shrinks: 0,
        }
    }

    fn pass(&mut self, span: Duration) {
        let end = self.sim.now() + span;
        while self.sim.now() < end {
            self.sim.step(end.min(self.sim.now() + Duration::from_secs(1)));
            approve_waiting_plans(&self.sim, 0.3);
            self.take_step();
            let now = self.sim.now();
            for (_, sequel) in self.storm.sequels.extract_if(.., |(at, _)| *at <= now).collect::<Vec<_>>() {
                if !matches!(sequel, Sequel::Start(broker) if broker.0 as u32 >= self.size) {
                    self.storm.follow_up(&mut self.sim, sequel);
                }
            }
        }
    }

    /// Follows each pass, unless the operator dies before it has written anything.
    fn take_step(&mut self) {
        let Some(pass) = self.sim.last_passes[0].take().filter(|_| self.sim.world().dice.chance(0.9)) else { return };
        let settings = self.sim.world().processes[0].orders.settings.clone();
        let members = (0..self.size as i32).rev().map(|id| Member { broker: BrokerId(id), pod: None }).collect();
        let workload = Workload { replicas: self.size, members, ..Workload::default() };
        let view = PassView { snapshot: &pass.snapshot, status: &pass.status, settings: &settings };
        let fits = |going: &Brokers| {
            let rules = Rules { drain: &settings.rules.drain | going, ..settings.rules.clone() };
            let plan = planner::plan(&pass.snapshot, &rules, &view.drain_request());
            plan.map(drop).map_err(|why| why.to_string())
        };
        let step = self.scaler.step(&workload, &view, fits);
        if let Some(size) = step.resize {
            self.resize(size, &pass.snapshot);
        }
        self.scaler.was_drained = step.report.reason == DRAINED;
        if self.scaler.draining != step.draining {
            self.sim.change(|settings| settings.rules.drain = step.draining.clone());
            self.scaler.draining = step.draining;
        }
    }

    fn resize(&mut self, size: u32, shown: &Snapshot) {
        let world = &mut *self.sim.world();
        world.trace(format_args!("the workload goes from {} to {size}", self.size));
        let (live, read_at) = (world.kafka.live(), elapsed(world.epoch, shown.taken_at.unwrap()));
        for broker in (size..self.size).map(|id| BrokerId(id as i32)) {
            // When a broker stops, the controller gives away its partitions on shared storage, and no read can foresee that.
            let was_given = |id: &PartitionId| {
                let on_shared = shown.find(id).filter(|(topic, _)| topic.storage == Storage::Shared);
                let owner = on_shared.and_then(|(_, partition)| partition.leader()).filter(|&owner| shown.is_up(owner));
                owner.is_some_and(|owner| world.kafka.has_stopped_since(owner, read_at.saturating_sub(MAX_LAG)))
            };
            let mut all = world.kafka.head().assignments();
            let held = all.find(|(id, state)| state.replicas.contains(&broker) && !was_given(id));
            drop(all);
            let harm = held.map(|(id, _)| format!("broker {broker} is let go with a replica of {id}"));
            world.flag(Rule::TrulyDrained, harm);
            if live.contains(&broker) {
                world.kafka.stop(broker);
            }
            self.shrinks += 1;
        }
        let added = (self.size..size).map(|id| BrokerId(id as i32)).filter(|id| !live.contains(id));
        added.for_each(|id| world.kafka.start(id));
        self.size = size;
    }
}

fn run(seed: u64, tracing: bool) -> Outcome {
    let mut stage = Stage::new(seed, tracing);
    for _ in 0..6 {
        let (wanted, fault, span) = {
            let dice = &mut stage.sim.world().dice;
            let wanted = dice.number(3..=u64::from(*stage.scaler.limits.end())) as u32;
            (wanted, dice.pick(&FAULTS).filter(|_| dice.chance(0.6)), dice.seconds(2.0, 20.0))
        };
        stage.sim.world().trace(format_args!("{wanted} brokers are wanted"));
        stage.scaler.wanted = wanted;
        stage.sim.wake();
        stage.pass(span);
        fault.into_iter().for_each(|fault| stage.storm.strike(&mut stage.sim, fault));
        stage.pass(span);
    }
    let violations = stage.sim.world().judge.violations.clone();
    Outcome { violations, brokers_let_go: stage.shrinks, ..Outcome::default() }
}

#[test]
fn no_scaler_lets_a_broker_go_with_a_replica() {
    let Some(outcomes) = sweep(10, "--scaler-seed", run) else { return };
    let let_go: u64 = outcomes.iter().map(|outcome| outcome.brokers_let_go).sum();
    println!("{} seeds with a scaler: {let_go} brokers were let go", outcomes.len());
    assert!(let_go * 2 > outcomes.len() as u64, "the seeds let too few brokers go");
}
