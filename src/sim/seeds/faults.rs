//! What goes wrong, and what people ask for, while the engine works.

use std::{collections::BTreeSet, time::Duration};

use super::cluster::{GATE, GATE_LIMIT, Shape};
use crate::{
    engine::RunMode,
    model::{
        admin::{ClusterError, ListEdit, ListKey, RateKey, Write},
        ids::{BrokerId, PartitionId, TopicName},
        progress::Asked,
        settings::Throttle,
        units::{MIB, Rate},
    },
    sim::{
        driver::Sim,
        kafka::{reassignment, without},
        world::{Mishaps, World},
    },
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    KillBroker,
    KillDestination,
    RollingRestart,
    /// Only we cannot reach it.
    LoseBroker,
    FailDir,
    FillDisk,
    StuckReplica,
    ChangeLag,
    RemakeTopic,
    TheirReassignment,
    TheirCancel,
    WipeLists,
    WipeRates,
    TheirThrottle,
    ResetMinIsr,
    DenyMoves,
    Crash,
    LoseApiServer,
    DeleteJournal,
    LosePrometheus,
    SlowPrometheus,
    SlowGate,
    StopExporter,
    BreachGate,
    Suspend,
    RollBack,
    DeletePlan,
    DeletePolicy,
    Drain,
    UrgentDrain,
    Demote,
    NewBroker,
    EditThrottle,
}

pub const ALL: [Fault; 33] = {
    use Fault::*;
    [
        KillBroker,
        KillDestination,
        RollingRestart,
        LoseBroker,
        FailDir,
        FillDisk,
        StuckReplica,
        ChangeLag,
        RemakeTopic,
        TheirReassignment,
        TheirCancel,
        WipeLists,
        WipeRates,
        TheirThrottle,
        ResetMinIsr,
        Crash,
        LoseApiServer,
        DeleteJournal,
        LosePrometheus,
        SlowPrometheus,
        SlowGate,
        StopExporter,
        BreachGate,
        Suspend,
        RollBack,
        DeletePlan,
        DeletePolicy,
        Drain,
        UrgentDrain,
        Demote,
        NewBroker,
        EditThrottle,
        DenyMoves,
    ]
};

/// The later part of a fault.
#[derive(Debug)]
pub enum Sequel {
    Stop(BrokerId),
    Start(BrokerId),
    Reach(BrokerId),
    MendDir(BrokerId),
    GrowDisk(BrokerId, f64),
    AllowMoves,
    Unstick(PartitionId),
    CreateTopic(TopicName),
    MendMetrics,
    Unsuspend,
    ApplyPolicy,
    Undrain(BrokerId),
}

pub struct Storm {
    pub shape: Shape,
    pub kinds: Vec<Fault>,
    pub sequels: Vec<(Duration, Sequel)>,
}

impl Storm {
    fn later(&mut self, world: &mut World, longest: f64, sequel: Sequel) {
        self.sequels.push((world.now() + world.dice.seconds(0.0, longest), sequel));
    }

    pub fn strike(&mut self, sim: &mut Sim, fault: Fault) {
        sim.world().trace(format_args!("fault: {fault:?}"));
        // Each group passes over the faults of the others, and a fault that finds no victim is no fault.
        self.strike_brokers(&mut sim.world(), fault);
        self.strike_topics(&mut sim.world(), fault);
        strike_configs(&mut sim.world(), fault);
        self.strike_operator(sim, fault);
        self.ask(sim, fault);
    }

    fn strike_brokers(&mut self, world: &mut World, fault: Fault) -> Option<()> {
        let live = world.kafka.live();
        let broker = match fault {
            Fault::KillDestination => {
                let id = world.dice.pick(&world.kafka.moving())?;
                *world.kafka.head().assignment(&id)?.adding.first()?
            }
            _ => world.dice.pick(&live)?,
        };
        match fault {
            Fault::KillBroker | Fault::KillDestination if live.len() > 2 => {
                world.trace(format_args!("broker {broker} is killed"));
                world.kafka.kill(broker);
                self.later(world, 90.0, Sequel::Start(broker));
            }
            Fault::RollingRestart if live.len() == world.kafka.nodes.len() => {
                let (down, pause) = (world.dice.seconds(1.0, 5.0), world.dice.seconds(1.0, 6.0));
                for (turn, broker) in (0..).zip(live) {
                    let at = world.now() + (down + pause) * turn;
                    self.sequels.extend([(at, Sequel::Stop(broker)), (at + down, Sequel::Start(broker))]);
                }
            }
            Fault::FailDir if world.kafka.nodes[&broker].dirs.len() > 1 => {
                world.trace(format_args!("a dir of broker {broker} fails"));
                world.kafka.set_dir_failed(broker, 0, true);
                self.later(world, 90.0, Sequel::MendDir(broker));
            }
            Fault::LoseBroker => {
                world.trace(format_args!("we cannot reach broker {broker}"));
                world.kafka.set_reachable(broker, false);
                self.later(world, 90.0, Sequel::Reach(broker));
            }
            Fault::FillDisk => {
                let used: f64 = world.kafka.logs_in(broker, 0).map(|(_, leaders)| leaders).sum();
                let (total, share) = (world.kafka.nodes[&broker].dirs[0].total, world.dice.between(0.86, 0.99));
                let taken = Some(total - used / share).filter(|&taken| taken > 0.0 && used > 0.0)?;
                world.trace(format_args!("the first dir of broker {broker} is {:.0}% full", 100.0 * share));
                world.kafka.resize_dir(broker, 0, -taken);
                self.later(world, 90.0, Sequel::GrowDisk(broker, taken));
            }
            Fault::DenyMoves => {
                let denied = || ClusterError::Denied("the ACL Alter on the cluster is missing".into());
                world.refuses = Box::new(move |write| matches!(write, Write::Reassign { .. }).then(denied));
                self.later(world, 30.0, Sequel::AllowMoves);
            }
            Fault::ChangeLag => world.kafka.set_lag(broker, world.dice.seconds(0.0, 3.0)),
            Fault::NewBroker if world.kafka.nodes.len() < 7 => drop(self.shape.add_broker(&mut world.kafka)),
            Fault::StopExporter => {
                world.prometheus.stopped.entry(broker).or_insert(world.kafka.now);
                self.later(world, 60.0, Sequel::MendMetrics);
            }
            _ => {}
        }
        Some(())
    }

    fn strike_topics(&mut self, world: &mut World, fault: Fault) -> Option<()> {
        let moving = world.kafka.moving();
        let candidates = if moving.is_empty() || world.dice.chance(0.5) { world.kafka.partitions() } else { moving };
        let partition = world.dice.pick(&candidates)?;
        let state = world.kafka.head().assignment(&partition)?.clone();
        // Without one, undoing its move would destroy the partition.
        let has_original_in_sync = !without(&state.isr, &state.adding).is_empty();
        match fault {
            Fault::StuckReplica => {
                let follower = world.dice.pick(&state.replicas)?;
                world.trace(format_args!("{partition} is stuck on broker {follower}"));
                world.kafka.fall_out_of_sync(&partition, follower);
                self.later(world, 90.0, Sequel::Unstick(partition));
            }
            Fault::RemakeTopic => {
                world.trace(format_args!("{} is deleted", partition.topic));
                world.kafka.delete_topic(&partition.topic);
                let longest = world.dice.pick(&[0.0, 10.0])?;
                self.later(world, longest, Sequel::CreateTopic(partition.topic));
            }
            // On top of a running move, only ZooKeeper is sure to finish it.
            Fault::TheirReassignment if has_original_in_sync => {
                let mut replicas = without(&state.replicas, &state.adding);
                let outsider = world.dice.pick(&without(&world.kafka.live(), &state.replicas))?;
                let leaving = world.dice.number(0..=replicas.len() as u64 - 1) as usize;
                replicas[leaving] = outsider;
                if state.is_moving() && !world.kafka.version.has_zookeeper() {
                    world.meddle(Write::Cancel { partition: partition.clone() });
                    world.kafka.head().assignment(&partition).filter(|state| !state.is_moving())?;
                }
                world.meddle(reassignment(&partition, replicas));
            }
            Fault::TheirCancel if state.is_moving() && has_original_in_sync => {
                world.meddle(Write::Cancel { partition });
            }
            _ => {}
        }
        Some(())
    }

    fn strike_operator(&mut self, sim: &mut Sim, fault: Fault) {
        let acting = sim.world().api.lease.map_or(0, |lease| lease.holder.process);
        let span = sim.world().dice.seconds(0.0, 30.0);
        match fault {
            Fault::Crash => sim.crash(acting, span / 3),
            Fault::LoseApiServer => sim.world().cut_off(acting, span),
            Fault::LosePrometheus => sim.world().prometheus.away = true,
            Fault::SlowPrometheus => sim.world().prometheus.delay = span,
            Fault::DeleteJournal => self.delete_journal(&mut sim.world()),
            Fault::SlowGate => sim.world().prometheus.gate_delay = span / 3,
            Fault::BreachGate => sim.world().prometheus.set(&GATE, Some(2.0 * GATE_LIMIT)),
            _ => {}
        }
        if matches!(fault, Fault::LosePrometheus | Fault::SlowPrometheus | Fault::SlowGate | Fault::BreachGate) {
            self.later(&mut sim.world(), 90.0, Sequel::MendMetrics);
        }
    }

    /// Only a process that holds the Lease can write the journal again, so it is given the time to.
    fn delete_journal(&mut self, world: &mut World) {
        let Mishaps { crash, freeze, .. } = world.mishaps;
        let is_steady = crash + freeze == 0.0
            && !self.kinds.iter().any(|kind| matches!(kind, Fault::Crash | Fault::LoseApiServer | Fault::DeletePolicy));
        if is_steady && world.api.lease.is_some() {
            world.delete_journal();
        }
    }

    fn ask(&mut self, sim: &mut Sim, fault: Fault) -> Option<()> {
        let brokers: Vec<_> = sim.world().kafka.nodes.keys().copied().collect();
        let broker = sim.world().dice.pick(&brokers)?;
        match fault {
            Fault::Suspend => {
                sim.change(|settings| settings.suspend = true);
                self.later(&mut sim.world(), 30.0, Sequel::Unsuspend);
            }
            Fault::RollBack => ask_of_last_plan(sim, |asked| asked.rollback = true)?,
            Fault::DeletePlan => ask_of_last_plan(sim, |asked| asked.delete = true)?,
            Fault::DeletePolicy => {
                sim.world().policies[0].run_mode = RunMode::WindDown;
                sim.wake();
                self.later(&mut sim.world(), 40.0, Sequel::ApplyPolicy);
            }
            Fault::Drain | Fault::UrgentDrain => {
                sim.world().trace(format_args!("broker {broker} is to be drained"));
                sim.change(|settings| {
                    if settings.rules.drain.len() + 3 < brokers.len() {
                        settings.rules.drain.insert(broker);
                        settings.urgent_drain.extend((fault == Fault::UrgentDrain).then_some(broker));
                    }
                });
                if sim.world().dice.chance(0.3) {
                    self.later(&mut sim.world(), 40.0, Sequel::Undrain(broker));
                }
            }
            Fault::Demote => sim.change(|settings| settings.rules.demote = BTreeSet::from([broker])),
            Fault::EditThrottle => {
                let max = Rate((sim.world().dice.number(6..=24) * MIB) as f64);
                sim.change(|settings| settings.execution.throttle = Throttle::up_to(max));
            }
            _ => {}
        }
        Some(())
    }

    pub fn follow_up(&mut self, sim: &mut Sim, sequel: Sequel) {
        sim.world().trace(format_args!("then: {sequel:?}"));
        match sequel {
            Sequel::Stop(broker) => sim.world().kafka.stop(broker),
            Sequel::Start(broker) => sim.world().kafka.start(broker),
            Sequel::Reach(broker) => sim.world().kafka.set_reachable(broker, true),
            Sequel::GrowDisk(broker, bytes) => sim.world().kafka.resize_dir(broker, 0, bytes),
            Sequel::AllowMoves => sim.world().refuses = Box::new(|_| None),
            Sequel::MendDir(broker) => sim.world().kafka.set_dir_failed(broker, 0, false),
            Sequel::Unstick(id) => {
                let kafka = &mut sim.world().kafka;
                if kafka.head().assignment(&id).is_some() {
                    kafka.data_mut(&id).stuck = false;
                }
            }
            Sequel::CreateTopic(name) => {
                let world = &mut *sim.world();
                let live = world.kafka.live();
                if !world.kafka.head().topics.contains_key(&name) && !live.is_empty() {
                    self.shape.add_topic(&mut world.kafka, &mut world.dice, &name, &live);
                }
            }
            Sequel::MendMetrics => {
                let prometheus = &mut sim.world().prometheus;
                (prometheus.away, prometheus.delay, prometheus.gate_delay, prometheus.stopped) = Default::default();
                prometheus.set(&GATE, Some(GATE_LIMIT / 10.0));
            }
            Sequel::Unsuspend => sim.change(|settings| settings.suspend = false),
            Sequel::ApplyPolicy => {
                sim.world().policies[0].run_mode = RunMode::Operate;
                sim.wake();
            }
            Sequel::Undrain(broker) => sim.change(|settings| {
                settings.rules.drain.remove(&broker);
                settings.urgent_drain.remove(&broker);
            }),
        }
    }
}

fn ask_of_last_plan(sim: &mut Sim, ask: fn(&mut Asked)) -> Option<()> {
    let mut world = sim.world();
    ask(&mut world.api.plans.iter_mut().rfind(|stored| !stored.removed)?.record.asked);
    drop(world);
    sim.wake();
    Some(())
}

fn strike_configs(world: &mut World, fault: Fault) -> Option<()> {
    let topics: Vec<_> = world.kafka.head().topics.keys().cloned().collect();
    match fault {
        // As Strimzi's Topic Operator does.
        Fault::WipeLists => {
            for (topic, key) in topics.iter().flat_map(|topic| ListKey::ALL.map(|key| (topic.clone(), key))) {
                world.meddle(Write::List { topic, key, edit: ListEdit::Delete });
            }
        }
        Fault::ResetMinIsr => {
            for topic in topics {
                let value = world.kafka.head().topics[&topic].first_min_isr.map(|value| value.to_string());
                world.meddle(Write::MinIsr { topic, value });
            }
        }
        // As the stock tool's `--verify` does.
        Fault::WipeRates => {
            for (broker, key) in world.kafka.live().into_iter().flat_map(|id| RateKey::ALL.map(|key| (id, key))) {
                world.meddle(Write::Rate { broker, key, value: None });
            }
        }
        Fault::TheirThrottle if world.dice.chance(0.5) => {
            let (broker, key) = (world.dice.pick(&world.kafka.live())?, world.dice.pick(&RateKey::ALL)?);
            let value = Some((world.dice.number(10..=30) * MIB + 3).to_string());
            world.meddle(Write::Rate { broker, key, value });
        }
        Fault::TheirThrottle => {
            let (topic, key) = (world.dice.pick(&topics)?, world.dice.pick(&ListKey::ALL)?);
            let entry = format!("0:{}", world.dice.number(90..=99));
            world.meddle(Write::List { topic, key, edit: ListEdit::Append(entry) });
        }
        _ => {}
    }
    Some(())
}
