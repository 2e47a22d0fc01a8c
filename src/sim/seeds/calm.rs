//! Once the faults stop, the work gets done: first what needs no approval, and then the rest.

use std::time::Duration;

use super::{approve_waiting_plans, faults::Storm};
use crate::{
    model::{
        admin::Write,
        plan::Kind,
        progress::Phase,
        settings::Mode,
        status::{Reason, Status},
        units::after,
    },
    sim::{
        driver::Sim,
        judge::Rule,
        world::{Mishaps, World},
    },
};

/// Each part of the calm may last this long.
const PATIENCE: Duration = Duration::from_secs(1200);

pub fn converge(sim: &mut Sim, mut storm: Storm) {
    sim.world().trace(format_args!("the faults stop"));
    sim.world().mishaps = Mishaps::default();
    // The engine then reads Kafka half as often, which halves the cost of its long waits.
    sim.world().look_time = Duration::from_millis(500);
    storm.sequels.sort_by_key(|(at, _)| *at);
    for (_, sequel) in std::mem::take(&mut storm.sequels) {
        storm.follow_up(sim, sequel);
    }
    sim.change(|settings| settings.execution.max_bytes_per_day = None);
    if sim.world().policies[0].settings.mode == Mode::Manual {
        go_without_approvals(sim);
    }
    // A halt waits for a person, who resumes a few times and then takes it for the answer.
    for attempt in 0..4 {
        let rested = run_until(sim, |sim, status| {
            approve_waiting_plans(sim, 1.0);
            let reason = status.activity.reason;
            reason.needs_person() || matches!(reason, Reason::Balanced | Reason::CannotImprove)
        });
        let status = sim.last_status().cloned();
        let reason = status.as_ref().map(|status| status.activity.reason);
        let halted = matches!(reason, Some(Reason::RolledBack | Reason::NotHelping | Reason::PartitionsSetAside));
        if rested && halted && attempt < 3 {
            sim.change(|settings| settings.resume = Some(attempt.to_string()));
            continue;
        }
        let mut world = sim.world();
        if !world.judge.violations.is_empty() {
            return;
        }
        world.judge_factors();
        let fine = rested && matches!(reason, Some(Reason::Balanced | Reason::CannotImprove | Reason::ImpossibleRule));
        let activity = status.as_ref().map(|status| &status.activity);
        world.flag(Rule::Convergence, (!fine).then(|| format!("it ends in {activity:?}")));
        let undone = status.and_then(|status| undemoted(&world).or_else(|| undrained(&world, &status)));
        world.flag(Rule::Convergence, undone);
        return world.judge_configs();
    }
}

/// Until nothing moves, the engine has settled, and `done` holds of a status from after the call.
fn run_until(sim: &mut Sim, mut done: impl FnMut(&Sim, &Status) -> bool) -> bool {
    // A pass can be slow, so it is the time at which it read Kafka that counts.
    let since = after(sim.world().timestamp(), Duration::from_secs(10));
    sim.run(PATIENCE, |sim| {
        let Some(pass) = sim.last_pass() else { return false };
        cancel_what_can_never_end(sim, &pass.status);
        done(sim, &pass.status) && pass.snapshot.taken_at > Some(since) && pass.status.settled && {
            let world = sim.world();
            world.kafka.moving().is_empty() && world.late_writes.is_empty()
        }
    })
}

/// A person who does what the status asks for.
fn cancel_what_can_never_end(sim: &Sim, status: &Status) {
    for warning in status.warnings.iter().filter(|warning| warning.contains("can never end")) {
        let mut world = sim.world();
        for partition in world.kafka.moving().into_iter().filter(|id| warning.contains(&id.to_string())) {
            world.meddle(Write::Cancel { partition });
        }
    }
}

fn go_without_approvals(sim: &mut Sim) {
    let mut left = Some("no pass ends".to_owned());
    let rested = run_until(sim, |sim, status| {
        left = left_that_needs_no_approval(&sim.world(), status);
        left.is_none()
    });
    let mut world = sim.world();
    if world.judge.violations.is_empty() {
        let stuck = (!rested).then(|| format!("while nobody approves, {}", left.unwrap_or("it never settles".into())));
        world.flag(Rule::NothingBlocks, stuck);
        world.judge_waiting_repairs();
    }
}

fn left_that_needs_no_approval(world: &World, status: &Status) -> Option<String> {
    let acting = world.api.lease.map_or(0, |lease| world.processes[lease.holder.process].policy);
    let waiting = world.api.plans_of(acting).filter(|stored| stored.record.status.phase == Phase::Waiting);
    let risky: Vec<_> = waiting.filter(|it| !it.plan.risks.is_empty()).map(|it| it.record.kind).collect();
    let approves = |kind| world.policies[0].settings.auto_approve.contains(&kind) && !risky.contains(&kind);
    let mut records = world.api.plans_of(acting).map(|stored| &stored.record);
    let approved = records.find(|it| it.status.phase == Phase::Waiting && (it.asked.approve || approves(it.kind)));
    let asks_for_a_person = status.activity.reason.needs_person();
    let plan = approved.map(|record| format!("{} is approved and does not start", record.name));
    let drain = || undrained(world, status).filter(|_| approves(Kind::Drain));
    let demotion = || undemoted(world).filter(|_| approves(Kind::Demote));
    plan.or_else(drain).filter(|_| !asks_for_a_person).or_else(demotion)
}

/// A drain may stay undone only if the status says of that broker why.
fn undrained(world: &World, status: &Status) -> Option<String> {
    let mut drain = world.policies[0].settings.rules.drain.iter();
    let left =
        drain.find(|&&broker| !status.blocked_drains.contains_key(&broker) && world.kafka.replicas_on(broker) > 0);
    left.map(|broker| format!("broker {broker} is not drained"))
}

fn undemoted(world: &World) -> Option<String> {
    let demote = &world.policies[0].settings.rules.demote;
    world.kafka.head().assignments().find_map(|(id, state)| {
        let can_hand_over = state.isr.iter().any(|broker| !demote.contains(broker));
        let leader = state.leader.filter(|leader| can_hand_over && demote.contains(leader))?;
        Some(format!("broker {leader} is demoted, and leads {id}"))
    })
}
