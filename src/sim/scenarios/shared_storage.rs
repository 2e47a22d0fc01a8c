//! Shared storage whose object store is overloaded, and whose traffic changes from one moment to the next.

use super::*;
use crate::{
    control::scaling::{PassView, Standing, maintenance::Request},
    model::snapshot::Storage,
};

const LATENCY: GateSource = GateSource::ProduceLatency;

/// Thirty partitions on brokers 0 to 2, which take 1 MiB/s each.
fn shared() -> Kafka {
    let mut kafka = cluster(3);
    kafka.create_topic(NewTopic { storage: Storage::Shared, ..dealt("orders", 30, 1, GIB, &[0, 1, 2]) });
    written_at(kafka, mib(1))
}

/// Broker 0's partitions take this many MiB/s.
fn skew(sim: &Sim, rate: u64) {
    (0..30).step_by(3).for_each(|number| sim.write_at(&orders(number), mib(rate)));
}

fn eager() -> Settings {
    let timers = Settings { interval: 2 * SECOND, trigger_for: Duration::ZERO, ..balancing(&[Goal::NetworkIn]) };
    with_metrics(Settings { cool_down: Duration::ZERO, ..timers })
}

fn leaderless(sim: &Sim) -> usize {
    sim.layout().values().filter(|(_, leader)| leader.is_none()).count()
}

#[test]
fn a_breach_that_began_under_our_moves_holds_a_later_drain() {
    let mut sim = start(shared(), eager());
    sim.world().prometheus.set(&LATENCY, Some(20.0));
    sim.pass(5 * MINUTE);
    skew(&sim, 9);
    sim.until("a move starts", |sim| !sim.submitted().is_empty());
    sim.world().prometheus.set(&LATENCY, Some(16000.0));
    sim.pass(5 * MINUTE);
    sim.crash(0, SECOND);
    sim.pass(MINUTE);
    sim.change(|settings| settings.rules.drain = [BrokerId(2)].into());
    sim.holds_for(5 * MINUTE);
    assert!(sim.says(Reason::GateBreached), "{:?}", sim.status().activity);
    sim.world().prometheus.set(&LATENCY, Some(20.0));
    sim.drains(2);
}

#[test]
fn the_time_that_an_object_store_always_takes_is_no_breach() {
    let mut sim = start(shared(), eager());
    sim.world().prometheus.set(&LATENCY, Some(1200.0));
    sim.pass(5 * MINUTE);
    skew(&sim, 3);
    sim.pass(10 * MINUTE);
    assert_eq!(sim.phases(), [(Kind::Leadership, Phase::Completed)]);
}

#[test]
fn a_breach_speaks_of_no_throttle_where_nothing_is_copied() {
    let mut sim = start(shared(), with_metrics(balancing(&[])));
    sim.world().prometheus.set(&LATENCY, Some(20.0));
    sim.pass(5 * MINUTE);
    sim.change(|settings| settings.rules.drain = [BrokerId(2)].into());
    sim.until("a move starts", |sim| !sim.submitted().is_empty());
    sim.world().prometheus.set(&LATENCY, Some(16000.0));
    sim.until_it_says(Reason::GateBreached);
    assert!(!sim.mentions("throttle is lowered"));
}

#[test]
fn moves_that_stay_without_a_leader_are_a_fault_and_no_other_starts() {
    let mut kafka = shared();
    kafka.reopening = 5 * MINUTE;
    let mut sim = start(kafka, draining(&[2]));
    sim.until("two have no leader", |sim| leaderless(sim) == 2);
    sim.pass(20 * SECOND);
    assert!(
        sim.status().problems.iter().any(|it| it.contains("2 partitions are offline")),
        "{:?}",
        sim.status().problems
    );
    sim.holds_for(4 * MINUTE);
    sim.world().kafka.reopening = SECOND;
    sim.drains(2);
}

#[test]
fn a_drain_is_complete_only_when_all_that_left_has_a_leader() {
    let (mut kafka, mut settings) = (shared(), draining(&[2]));
    (kafka.reopening, settings.execution.max_concurrent_moves) = (5 * MINUTE, 10);
    let mut sim = start(kafka, settings.clone());
    let is_complete = |sim: &Sim| {
        let snapshot = sim.world().kafka.truth();
        let view = PassView { snapshot: &snapshot, status: sim.status(), settings: &settings };
        let mut request = Request { brokers: [BrokerId(2)].into(), is_drain: true, ..Request::default() };
        request.advance(&view, |_: &_| Ok(())).standing == Standing::Ready
    };
    sim.until("all have left", |sim| sim.replicas_on(2) == 0 && sim.last_status().is_some());
    sim.until("it is complete", is_complete);
    assert_eq!(leaderless(&sim), 0);
}

#[test]
fn a_plan_that_was_advice_is_dropped_when_its_skew_has_gone() {
    let mut sim = start(shared(), Settings { mode: Mode::Observe, ..eager() });
    skew(&sim, 3);
    sim.until_it_says(Reason::Advising);
    skew(&sim, 1);
    sim.pass(4 * MINUTE);
    sim.change(|settings| settings.mode = Mode::Auto);
    sim.holds_for(MINUTE);
    assert!(sim.says(Reason::Balanced), "{:?}", sim.status().activity);
}

#[test]
fn a_skew_that_still_climbs_is_planned_for_once_it_shows_whole() {
    let mut sim = start(shared(), eager());
    sim.pass(5 * MINUTE);
    skew(&sim, 3);
    sim.pass(10 * MINUTE);
    assert_eq!(sim.phases(), [(Kind::Leadership, Phase::Completed)]);
}
