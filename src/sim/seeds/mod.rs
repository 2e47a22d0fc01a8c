//! Seeded runs: a storm of faults under the judge's eye, and then a calm in which the cluster must converge.

mod cluster;
mod faults;
mod scaler;
mod sweep;

use std::time::Duration;

use self::{
    cluster::{GATE, GATE_LIMIT, Shape},
    faults::Storm,
    sweep::sweep,
};
use super::{
    dice::Dice,
    driver::Sim,
    judge::{Rule, Violation},
    sabotage::Sabotage,
    world::{Mishaps, World},
};
use crate::model::{admin::Write, progress::Phase, status::Reason, units::after};

/// The calm may last this long.
const PATIENCE: Duration = Duration::from_secs(1200);

#[derive(Default)]
pub struct Outcome {
    /// A run stops at the first step that has any.
    pub violations: Vec<Violation>,
    turns: u64,
    faults: u64,
    crashes: u64,
    reassignments: u64,
    cancels: u64,
    brokers_let_go: u64,
}

pub fn run(seed: u64, sabotage: Sabotage, tracing: bool) -> Outcome {
    let mut dice = Dice::new(seed);
    let shape = Shape::draw(&mut dice);
    let (kafka, settings) = (shape.cluster(&mut dice), cluster::settings(&mut dice));
    let mut world = World { sabotage, tracing, ..World::new(kafka, dice) };
    world.trace(format_args!("{:?}, {:?}", world.kafka.version, settings));
    for (id, state) in world.kafka.head().assignments() {
        world.trace(format_args!("{id}: {:?}", state.replicas));
    }
    world.prometheus.set(&GATE, Some(GATE_LIMIT / 2.0));
    let lag = world.dice.pick(&[0.0, 0.5, 3.0]).unwrap_or_default();
    for broker in world.kafka.live() {
        world.kafka.set_lag(broker, world.dice.seconds(0.0, lag));
    }
    let mut rate = |most| if world.dice.chance(0.5) { world.dice.between(0.0, most) } else { 0.0 };
    let (crash, lost_reply, lost_request) = (rate(0.03), rate(0.1), rate(0.1));
    world.mishaps =
        Mishaps { crash, lost_reply, lost_request, slow_call: rate(0.15), freeze: rate(0.02), late_write: 0.0 };

    let rival = world.dice.number(0..=9);
    let mut sim = Sim::new(world, settings.clone());
    match rival {
        0 => sim.add_policy(settings),
        1 | 2 => sim.add_replica(0),
        _ => {}
    }
    let mut storm = Storm { shape, sequels: Vec::new() };
    let faults = rage(&mut sim, &mut storm);
    if sim.world().judge.violations.is_empty() {
        converge(&mut sim, storm);
    }

    let world = sim.world();
    let count = |wanted: fn(&Write) -> bool| world.writes.iter().filter(|(_, write)| wanted(write)).count() as u64;
    Outcome {
        violations: world.judge.violations.clone(),
        turns: sim.turns,
        faults,
        crashes: world.processes.iter().map(|process| u64::from(process.life)).sum(),
        reassignments: count(|write| matches!(write, Write::Reassign { .. })),
        cancels: count(|write| matches!(write, Write::Cancel { .. })),
        ..Outcome::default()
    }
}

/// Each seed has its own few kinds of fault, since a storm of all kinds would keep the engine from ever starting.
fn rage(sim: &mut Sim, storm: &mut Storm) -> u64 {
    let (kinds, gap, end) = {
        let dice = &mut sim.world().dice;
        let count = dice.number(1..=6) as usize;
        (dice.some(&faults::ALL, count), dice.between(6.0, 30.0), dice.seconds(40.0, 100.0))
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

            let fault = sim.world().dice.pick(&kinds);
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

/// A person who does what the status asks for.
fn cancel_what_can_never_end(sim: &Sim) {
    let warnings = sim.last_status().into_iter().flat_map(|status| &status.warnings);
    for warning in warnings.filter(|warning| warning.contains("can never end")) {
        let mut world = sim.world();
        for partition in world.kafka.moving().into_iter().filter(|id| warning.contains(&id.to_string())) {
            world.meddle(Write::Cancel { partition });
        }
    }
}

fn converge(sim: &mut Sim, mut storm: Storm) {
    sim.world().trace(format_args!("the faults stop"));
    sim.world().mishaps = Mishaps::default();
    storm.sequels.sort_by_key(|(at, _)| *at);
    for (_, sequel) in std::mem::take(&mut storm.sequels) {
        storm.follow_up(sim, sequel);
    }
    // A halt waits for a person, who resumes a few times and then takes it for the answer.
    for attempt in 0..4 {
        // A turn can be slow, so it is the time of its look that counts.
        let since = after(sim.world().timestamp(), Duration::from_secs(10));
        let rested = sim.run(PATIENCE, |sim| {
            approve_waiting_plans(sim, 1.0);
            cancel_what_can_never_end(sim);
            sim.last_pass().is_some_and(|turn| turn.snapshot.taken_at > Some(since)) && is_at_rest(sim)
        });
        let activity = sim.last_status().map(|status| status.activity.clone());
        let reason = activity.as_ref().map(|activity| activity.reason);
        let halted = matches!(reason, Some(Reason::RolledBack | Reason::NotHelping | Reason::PartitionsSetAside));
        if rested && halted && attempt < 3 {
            sim.change(|settings| settings.resume = Some(attempt.to_string()));
            continue;
        }
        let mut world = sim.world();
        let fine = rested && matches!(reason, Some(Reason::Balanced | Reason::CannotImprove | Reason::ImpossibleRule));
        world.flag(Rule::Convergence, (!fine).then(|| format!("it ends in {activity:?}")));
        let undone = work_left(&world).filter(|_| reason != Some(Reason::ImpossibleRule));
        world.flag(Rule::Convergence, undone);
        return world.judge_configs();
    }
}

fn is_at_rest(sim: &Sim) -> bool {
    sim.last_status().is_some_and(|status| {
        let reason = status.activity.reason;
        status.settled && (reason.needs_person() || matches!(reason, Reason::Balanced | Reason::CannotImprove))
    }) && sim.world().kafka.moving().is_empty()
}

fn work_left(world: &World) -> Option<String> {
    let (head, rules) = (world.kafka.head(), &world.policies[0].settings.rules);
    head.assignments().find_map(|(id, state)| {
        let topic = &head.topics[&id.topic];
        let factor = topic.partitions.iter().map(|state| state.replicas.len()).max()?;
        let is_uneven = state.replicas.len() != factor && !world.judge.got_a_predecessors_move.contains(&topic.id);
        let drained = state.replicas.iter().find(|broker| rules.drain.contains(broker));
        let can_hand_over = state.isr.iter().any(|broker| !rules.demote.contains(broker));
        let demoted = state.leader.filter(|leader| can_hand_over && rules.demote.contains(leader));
        (drained.is_some() || demoted.is_some() || is_uneven)
            .then(|| format!("{id} ends as {state:?}, with {:?} drained and {:?} demoted", rules.drain, rules.demote))
    })
}

#[test]
fn every_seed_keeps_the_rules_and_converges() {
    let Some(outcomes) = sweep(1, "--seed", |seed, tracing| run(seed, Sabotage::None, tracing)) else { return };
    let total = |of: fn(&Outcome) -> u64| outcomes.iter().map(of).sum::<u64>();
    let (turns, faults, crashes) = (total(|it| it.turns), total(|it| it.faults), total(|it| it.crashes));
    let (reassignments, cancels) = (total(|it| it.reassignments), total(|it| it.cancels));
    println!(
        "{} seeds: {turns} turns, {faults} faults, {crashes} crashes, {reassignments} reassignments, {cancels} cancels",
        outcomes.len()
    );
    assert!(reassignments > outcomes.len() as u64, "the seeds make the engine do too little");
}
