//! Seeded runs: a storm of faults under the judge's eye, and then a calm in which the cluster must converge.

mod calm;
mod cluster;
mod faults;
mod scaler;
mod sweep;

use std::time::Duration;

pub use self::faults::Fault;
use self::{
    cluster::{GATE, GATE_LIMIT, Shape},
    faults::Storm,
    sweep::sweep,
};
use super::{
    dice::Dice,
    driver::Sim,
    judge::Violation,
    sabotage::Sabotage,
    world::{Mishaps, World},
};
use crate::model::{admin::Write, progress::Phase};

#[derive(Default)]
pub struct Outcome {
    /// A run stops at the first step that has any.
    pub violations: Vec<Violation>,
    passes: u64,
    faults: u64,
    crashes: u64,
    reassignments: u64,
    cancels: u64,
    brokers_let_go: u64,
}

/// With `only`, the storm has just those faults, and no call goes wrong.
pub fn run(seed: u64, sabotage: Sabotage, only: Option<&[Fault]>, tracing: bool) -> Outcome {
    let mut dice = Dice::new(seed);
    let shape = Shape::draw(&mut dice);
    let (kafka, settings) = (shape.cluster(&mut dice), cluster::settings(&shape, &mut dice));
    let mut world = World { sabotage, tracing, ..World::new(kafka, dice) };
    world.trace(format_args!("{:?}, {:?}", world.kafka.version, settings));
    for (id, state) in world.kafka.head().assignments() {
        world.trace(format_args!("{id}: {:?}", state.replicas));
    }
    world.prometheus.set(&GATE, Some(GATE_LIMIT / 10.0));
    let lag = world.dice.pick(&[0.0, 0.5, 3.0]).unwrap_or_default();
    for broker in world.kafka.live() {
        world.kafka.set_lag(broker, world.dice.seconds(0.0, lag));
    }
    let mut rate = |most| if world.dice.chance(0.5) { world.dice.between(0.0, most) } else { 0.0 };
    let (crash, lost_reply, lost_request) = (rate(0.03), rate(0.1), rate(0.1));
    let (slow_call, freeze, late_write) = (rate(0.15), rate(0.02), rate(0.03));
    if only.is_none() {
        world.mishaps =
            Mishaps { crash, lost_reply, lost_request, slow_call, freeze, late_write, ..Mishaps::default() };
    }

    let rival = world.dice.number(0..=9);
    let mut sim = Sim::new(world, settings.clone());
    match rival {
        0 => sim.add_policy(settings),
        1 | 2 => sim.add_replica(0),
        _ => {}
    }
    // Each seed has its own few kinds of fault, since a storm of all kinds would keep the engine from ever starting.
    let count = sim.world().dice.number(1..=7) as usize;
    let kinds = only.map_or_else(|| sim.world().dice.some(&faults::ALL, count), <[Fault]>::to_vec);
    let mut storm = Storm { shape, kinds, sequels: Vec::new() };
    let faults = rage(&mut sim, &mut storm);
    if sim.world().judge.violations.is_empty() {
        calm::converge(&mut sim, storm);
    }

    let world = sim.world();
    let count = |wanted: fn(&Write) -> bool| world.writes.iter().filter(|(_, write)| wanted(write)).count() as u64;
    Outcome {
        violations: world.judge.violations.clone(),
        passes: sim.passes,
        faults,
        crashes: world.processes.iter().map(|process| u64::from(process.life)).sum(),
        reassignments: count(|write| matches!(write, Write::Reassign { .. })),
        cancels: count(|write| matches!(write, Write::Cancel { .. })),
        ..Outcome::default()
    }
}

fn rage(sim: &mut Sim, storm: &mut Storm) -> u64 {
    let (gap, end) = {
        let dice = &mut sim.world().dice;
        (dice.between(6.0, 30.0), dice.seconds(40.0, 100.0))
    };
    let (mut next_fault, mut faults) = (sim.world().dice.seconds(3.0, 12.0), 0);
    while sim.now() < end && sim.world().judge.violations.is_empty() {
        let next = storm.sequels.iter().map(|(at, _)| *at).fold(next_fault.min(end), Duration::min);
        sim.run(next.saturating_sub(sim.now()), |sim| approve_waiting_plans(sim, 0.3));
        if sim.now() >= next_fault {
            // A fault does most harm in the middle of a move, so most wait a little for one.
            if storm.sequels.is_empty() && sim.world().dice.chance(0.7) {
                sim.run(Duration::from_secs(15), |sim| {
                    approve_waiting_plans(sim, 0.3) || !sim.world().kafka.moving().is_empty()
                });
            }

            let fault = sim.world().dice.pick(&storm.kinds);
            fault.into_iter().for_each(|fault| storm.strike(sim, fault));
            next_fault = sim.now() + sim.world().dice.seconds(0.0, gap);
            faults += 1;
        }
        let now = sim.now();
        for (_, sequel) in storm.sequels.extract_if(.., |(at, _)| *at <= now).collect::<Vec<_>>() {
            storm.follow_up(sim, sequel);
        }
    }
    faults
}

/// A person who approves what a Manual policy proposes, sooner or later. Never ends a run.
fn approve_waiting_plans(sim: &Sim, readiness: f64) -> bool {
    let world = &mut *sim.world();
    for stored in world.api.plans.iter_mut().filter(|stored| stored.record.status.phase == Phase::Waiting) {
        stored.record.asked.approve |= world.dice.chance(readiness);
    }
    false
}

#[test]
fn every_seed_keeps_the_rules_and_converges() {
    let Some(outcomes) = sweep(1, "--seed", |seed, tracing| run(seed, Sabotage::None, None, tracing)) else { return };
    let total = |of: fn(&Outcome) -> u64| outcomes.iter().map(of).sum::<u64>();
    let (passes, faults, crashes) = (total(|it| it.passes), total(|it| it.faults), total(|it| it.crashes));
    let (reassignments, cancels) = (total(|it| it.reassignments), total(|it| it.cancels));
    println!(
        "{} seeds: {passes} passes, {faults} faults, {crashes} crashes, {reassignments} reassignments, {cancels} cancels",
        outcomes.len()
    );
    assert!(reassignments > outcomes.len() as u64, "the seeds make the engine do too little");
}

#[test]
fn a_copy_to_a_broker_that_we_cannot_reach_keeps_the_minimum_rate() {
    assert!(run(2911, Sabotage::None, None, false).violations.is_empty());
}
