//! Plans that are held, paused and resumed while other work runs.

use jiff::civil::time;

use super::*;
use crate::{
    engine::RunMode,
    model::{
        rules::{CapacityRule, Rules},
        settings::Window,
        snapshot::Capacity,
    },
};

const LATENCY: GateSource = GateSource::ProduceLatency;

/// The simulation begins at noon.
fn until_minute(minute: i8) -> Vec<Window> {
    vec![Window { days: Vec::new(), start: time(12, 0, 0, 0), end: time(12, minute, 0, 0), throttle: None }]
}

/// Twelve partitions on brokers 0 to 2, and a small one on broker 3, so that it is not new.
fn crowded() -> Kafka {
    let mut kafka = cluster(4);
    kafka.create_topic(dealt("orders", 12, 2, 200 * MIB, &[0, 1, 2]));
    kafka.create_topic(dealt("small", 1, 1, MIB, &[3]));
    kafka
}

/// A `Balance` has done a move, and waits for tomorrow's window with nothing in flight.
fn with_a_held_balance() -> Sim {
    let mut settings = with_metrics(balancing(&[Goal::Replicas]));
    settings.execution.max_concurrent_moves = 1;
    let mut sim = start(crowded(), settings);
    sim.world().prometheus.set(&LATENCY, Some(20.0));
    sim.until("a copy runs", |sim| sim.copied() > 0.0);
    sim.change(|settings| settings.execution.windows = until_minute(1));
    sim.pass(5 * MINUTE);
    assert!(sim.says(Reason::OutsideWindow) && sim.phases() == [(Kind::Balance, Phase::Running)]);
    sim
}

#[test]
fn a_rollback_that_a_dead_broker_holds_does_not_keep_that_broker_from_being_rebuilt() {
    let mut kafka = lopsided();
    kafka.add_broker(BrokerId(4), None);
    let mut sim = start(kafka, healing_after_a_minute(2));
    sim.until_it_says(Reason::Balanced);
    sim.world().kafka.kill(BrokerId(1));
    sim.until("a move is done", |sim| sim.replicas_on(1) < 6 && sim.copied() > mib(450));
    sim.ask(0, ROLL_BACK);
    sim.within(20 * MINUTE, "the broker is rebuilt", |sim| sim.replicas_on(1) == 0);
}

#[test]
fn a_held_balance_does_not_keep_a_broker_that_hurts_clients_from_being_drained() {
    let mut sim = with_a_held_balance();
    sim.world().prometheus.set(&LATENCY, Some(5000.0));
    sim.pass(10 * MINUTE);
    sim.change(|settings| (settings.rules.drain, settings.urgent_drain) = ([BrokerId(2)].into(), [BrokerId(2)].into()));
    sim.within(20 * MINUTE, "it is drained", |sim| sim.replicas_on(2) == 0);
}

#[test]
fn a_rollback_stops_balancing_that_was_paused() {
    let mut sim = start(crowded(), balancing(&[]));
    sim.change(|settings| settings.rules.demote = [BrokerId(0)].into());
    sim.settles();
    sim.change(|settings| settings.rules = balancing(&[Goal::Replicas]).rules);
    sim.until("a copy runs", |sim| sim.copied() > 0.0);
    sim.change(|settings| settings.execution.windows = until_minute(1));
    sim.pass(5 * MINUTE);
    // Leadership steps in while the copies wait for their window.
    sim.world().kafka.stop(BrokerId(1));
    sim.pass(10 * SECOND);
    sim.world().kafka.start(BrokerId(1));
    sim.until("the balance is paused", |sim| sim.plans().iter().any(|plan| plan.status.message.starts_with("paused")));
    sim.ask(0, ROLL_BACK);
    sim.until("the rollback ends", |sim| sim.plans()[0].status.phase == Phase::RolledBack);
    sim.change(|settings| settings.execution.windows.clear());
    sim.holds_for(10 * MINUTE);
    assert!(sim.says(Reason::RolledBack), "{:?}", sim.status().activity);
}

#[test]
fn a_stored_plan_starts_nothing_while_clients_suffer() {
    let mut sim = start(crowded(), Settings { mode: Mode::Manual, ..with_metrics(balancing(&[Goal::Replicas])) });
    sim.until_it_says(Reason::AwaitingApproval);
    sim.world().prometheus.set(&LATENCY, Some(5000.0));
    sim.world().policies[0].run_mode = RunMode::RunApproved;
    sim.crash(0, SECOND);
    sim.ask(0, APPROVE);
    sim.holds_for(5 * MINUTE);
}

#[test]
fn a_repair_that_cannot_go_on_is_planned_again_while_a_drain_waits_for_its_window() {
    let mut kafka = cluster(7);
    kafka.create_topic(dealt("orders", 2, 2, 200 * MIB, &[0, 1]));
    kafka.create_topic(dealt("clicks", 12, 1, 200 * MIB, &[2]));
    let mut settings = healing_after_a_minute(1);
    (settings.execution.max_concurrent_moves, settings.execution.stall_deadline) = (1, 10 * MINUTE);
    settings.rules.exclude = [BrokerId(2)].into();
    let mut sim = start(kafka, settings);
    sim.until_it_says(Reason::Balanced);
    sim.world().kafka.kill(BrokerId(1));
    sim.until("a copy runs", |sim| sim.copied() > 0.0);
    let next = sim.world().api.plans[0].plan.moves[1].gained().next().unwrap();
    sim.world().kafka.node(next).dirs[0].total = mib(100);
    sim.world().kafka.disturb();
    sim.change(|settings| (settings.rules.drain, settings.execution.windows) = ([BrokerId(2)].into(), until_minute(4)));
    sim.change(|settings| settings.rules.exclude.clear());
    sim.until("the repair is paused", |sim| sim.plans()[0].status.message.starts_with("paused"));
    sim.within(30 * MINUTE, "the broker is rebuilt", |sim| sim.replicas_on(1) == 0);
}

#[test]
fn a_repair_that_waits_for_approval_does_not_block_the_drain_of_a_dead_broker() {
    let mut kafka = lopsided();
    kafka.add_broker_with_dirs(BrokerId(4), None, &[GIB]);
    kafka.create_topic(dealt("junk", 8, 1, 120 * MIB, &[4]));
    let mut sim = start(kafka, Settings { mode: Mode::Manual, auto_approve: [Kind::Drain].into(), ..balancing(&[]) });
    sim.until_it_says(Reason::AwaitingApproval);
    sim.world().kafka.kill(BrokerId(1));
    sim.pass(MINUTE);
    sim.change(|settings| settings.rules.drain = [BrokerId(1)].into());
    sim.within(10 * MINUTE, "it is drained", |sim| sim.replicas_on(1) == 0);
    assert_eq!(sim.replicas_on(4), 8);
}

#[test]
fn a_move_that_ends_after_its_plan_has_failed_is_rolled_back_too() {
    let mut kafka = cluster(4);
    kafka.create_topic(NewTopic { min_isr: Some(2), ..dealt("orders", 1, 3, GIB, &[0, 1, 2]) });
    let mut sim = in_mid_copy(kafka, draining(&[2]));
    ids(&[1, 2, 3]).into_iter().for_each(|broker| sim.world().kafka.stop(broker));
    sim.until("the plan fails", |sim| sim.phases()[0].1 == Phase::Failed);
    ids(&[3, 1, 2]).into_iter().for_each(|broker| sim.world().kafka.start(broker));
    sim.drains(2);
    assert_eq!(sim.cancels(), 0);
    sim.change(|settings| settings.rules.drain.clear());
    sim.ask(0, ROLL_BACK);
    sim.until("it is rolled back", |sim| sim.phases()[0].1 == Phase::RolledBack);
    assert_eq!(sim.state(&orders(0)).replicas, ids(&[0, 1, 2]));
}

#[test]
fn a_disk_whose_copies_keep_stalling_is_not_repaired_without_end() {
    let mut kafka = cluster(3);
    kafka.create_topic(dealt("orders", 1, 1, 500 * MIB, &[0]));
    kafka.create_topic(dealt("clicks", 1, 1, 450 * MIB, &[0]));
    kafka.partitions().iter().for_each(|id| kafka.data_mut(id).stuck = true);
    let mut settings = balancing(&[]);
    let capacity = Capacity { disk_bytes: Some(Bytes(GIB)), ..Capacity::default() };
    settings.rules.capacity.push(CapacityRule { brokers: None, capacity });
    start(kafka, settings).until_it_says(Reason::PartitionsSetAside);
}

#[test]
fn a_min_isr_that_cannot_be_restored_yet_is_restored_by_a_policy_that_has_come_to_observe() {
    let mut kafka = cluster(3);
    kafka.create_topic(NewTopic { min_isr: Some(2), ..dealt("orders", 2, 1, 200 * MIB, &[0, 1]) });
    let mut sim = in_mid_copy(
        kafka,
        Settings { rules: Rules { exclude: [BrokerId(1)].into(), ..draining(&[0]).rules }, ..draining(&[]) },
    );
    sim.world().kafka.stop(BrokerId(1));
    sim.change(|settings| settings.mode = Mode::Observe);
    sim.pass(5 * MINUTE);
    let min_isr = |sim: &Sim| sim.world().kafka.head().topics["orders"].min_isr.clone().unwrap();
    assert_eq!(min_isr(&sim), "1");
    sim.world().kafka.start(BrokerId(1));
    sim.within(MINUTE, "it is restored", |sim| min_isr(sim) == "2");
}

#[test]
fn a_gate_that_reads_something_else_forgets_its_old_level() {
    let gate = |query: &str| Gate {
        name: "mine".into(),
        source: GateSource::PromQl(query.into()),
        limit: GateLimit { max: Some(500.0), max_increase_percent: Some(100) },
        max_on_shared_storage: None,
        required: true,
    };
    let limit = |sim: &Sim| sim.status().signals.iter().find(|signal| signal.name == "mine").unwrap().limit;
    let mut sim = start(crowded(), with_metrics(balancing(&[])));
    sim.change(|settings| settings.gates.clients = vec![gate("a")]);
    sim.world().prometheus.set(&gate("a").source, Some(400.0));
    sim.pass(10 * MINUTE);
    assert_eq!(limit(&sim), Some(800.0));
    sim.change(|settings| settings.gates.clients = vec![gate("b")]);
    sim.world().prometheus.set(&gate("b").source, Some(600.0));
    sim.pass(MINUTE);
    assert_eq!(limit(&sim), Some(500.0));
}

#[test]
fn a_fill_that_was_planned_before_a_drain_does_not_run_after_it() {
    let mut kafka = cluster(4);
    kafka.create_topic(dealt("orders", 12, 1, 200 * MIB, &[0, 1, 2]));
    let mut settings = Settings { mode: Mode::Manual, ..balancing(&[Goal::Replicas]) };
    settings.rules.drain = [BrokerId(2)].into();
    let mut sim = start(kafka, settings);
    sim.until("both wait", |sim| sim.phases() == [(Kind::Drain, Phase::Waiting), (Kind::Fill, Phase::Waiting)]);
    (0..2).for_each(|plan| sim.ask(plan, APPROVE));
    sim.pass(10 * MINUTE);
    assert_eq!(sim.phases(), [(Kind::Drain, Phase::Completed), (Kind::Fill, Phase::Replaced)]);
}

#[test]
fn a_plan_whose_hold_ends_goes_on_before_work_that_was_held_with_it() {
    let mut sim = start(crowded(), with_metrics(balancing(&[Goal::Replicas])));
    sim.world().prometheus.set(&LATENCY, Some(20.0));
    sim.change(|settings| settings.execution.max_concurrent_moves = 1);
    sim.until("a copy runs", |sim| sim.copied() > 0.0);
    sim.world().prometheus.set(&LATENCY, Some(5000.0));
    sim.world().kafka.stop(BrokerId(1));
    sim.pass(10 * SECOND);
    sim.world().kafka.start(BrokerId(1));
    sim.pass(15 * MINUTE);
    assert!(sim.says(Reason::GateBreached) && sim.moving().is_empty());
    sim.world().prometheus.set(&LATENCY, Some(20.0));
    sim.until("a copy runs again", |sim| !sim.moving().is_empty());
    assert_eq!(sim.phases(), [(Kind::Balance, Phase::Running)]);
}

#[test]
fn a_balance_that_was_planned_before_leaders_moved_does_not_run_after_that() {
    let mut kafka = cluster(4);
    kafka.create_topic(NewTopic::new("orders", (0..12).map(|number| (ids(&[0, 1 + number % 3]), 200 * MIB))));
    let mut sim = start(kafka, Settings { mode: Mode::Manual, ..balancing(&[Goal::Replicas, Goal::Leaders]) });
    sim.until("both wait", |sim| sim.phases() == [(Kind::Leadership, Phase::Waiting), (Kind::Balance, Phase::Waiting)]);
    (0..2).for_each(|plan| sim.ask(plan, APPROVE));
    sim.pass(10 * SECOND);
    assert_eq!(sim.phases()[..2], [(Kind::Leadership, Phase::Completed), (Kind::Balance, Phase::Replaced)]);
}
