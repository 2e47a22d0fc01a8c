//! The gates of a policy that names none, and gates that are blind or slow.

use super::*;

const LATENCY: GateSource = GateSource::ProduceLatency;

/// Twelve partitions on brokers 0 to 2, which take four minutes to drain.
fn crowded() -> NewTopic {
    dealt("orders", 12, 3, 200 * MIB, &[0, 1, 2])
}

fn at_latency(milliseconds: f64, kafka: Kafka, settings: Settings) -> Sim {
    let sim = start(kafka, with_metrics(settings));
    sim.world().prometheus.set(&LATENCY, Some(milliseconds));
    sim
}

fn with(topic: NewTopic) -> Kafka {
    let mut kafka = cluster(4);
    kafka.create_topic(topic);
    kafka
}

#[test]
fn balancing_does_not_start_while_clients_suffer() {
    for has_history in [true, false] {
        let mut sim = at_latency(20.0, cluster(4), balancing(&[Goal::Replicas]));
        if has_history {
            sim.pass(6 * HOUR);
        }
        sim.world().prometheus.set(&LATENCY, Some(5000.0));
        sim.world().kafka.create_topic(crowded());
        sim.holds_for(5 * MINUTE);
        sim.crash(0, SECOND);
        sim.holds_for(4 * MINUTE);
        assert!(sim.says(Reason::GateBreached) && sim.tells("produceLatency"), "{:?}", sim.status().activity);
        sim.world().prometheus.set(&LATENCY, Some(20.0));
        sim.settles();
        assert!(sim.replicas_on(3) >= 8);
    }
}

#[test]
fn a_cluster_whose_normal_level_is_above_the_floor_is_balanced() {
    let mut sim = at_latency(800.0, with(crowded()), balancing(&[Goal::Replicas]));
    sim.world().tracing = false;
    sim.within(48 * HOUR, "it is balanced", |sim| sim.replicas_on(3) >= 8);
}

#[test]
fn a_plan_that_takes_over_does_not_take_the_harm_of_earlier_copies_for_normal() {
    let mut sim = at_latency(20.0, with(crowded()), balancing(&[Goal::Replicas]));
    sim.until("a copy runs", |sim| sim.copied() > mib(50));
    sim.world().prometheus.set(&LATENCY, Some(5000.0));
    sim.until_it_says(Reason::GateBreached);
    sim.change(|settings| settings.rules.drain = [BrokerId(0)].into());
    sim.pass(MINUTE);
    assert!(!sim.moving().is_empty(), "the earlier copies still run");
    let copies_begun = |sim: &Sim| sim.submitted().iter().filter(|(_, replicas)| replicas.len() == 4).count();
    let before = copies_begun(&sim);
    sim.until("they end", |sim| sim.moving().is_empty());
    sim.pass(MINUTE / 2);
    assert!(sim.says(Reason::GateBreached) && copies_begun(&sim) == before, "{:?}", sim.status().activity);
}

fn in_a_gated_drain() -> Sim {
    let mut sim = at_latency(20.0, with(crowded()), balancing(&[]));
    sim.pass(10 * MINUTE);
    sim.change(|settings| settings.rules.drain = [BrokerId(2)].into());
    sim.until("a copy runs", |sim| sim.copied() > mib(50));
    sim
}

fn stop_exporter(sim: &Sim, broker: i32) {
    let world = &mut *sim.world();
    world.prometheus.stopped.insert(BrokerId(broker), world.kafka.now);
}

#[test]
fn a_breach_holds_a_drain_until_a_whole_reading_clears_it() {
    let mut sim = in_a_gated_drain();
    sim.world().prometheus.set_on(BrokerId(0), &LATENCY, 5000.0);
    sim.until("it is held", |sim| sim.says(Reason::GateBreached) && sim.moving().is_empty());
    sim.pass(MINUTE);
    stop_exporter(&sim, 0);
    sim.holds_for(5 * MINUTE);
    sim.world().prometheus.away = true;
    sim.crash(0, SECOND);
    sim.holds_for(5 * MINUTE);
    assert!(sim.says(Reason::GateBreached), "{:?}", sim.status().activity);
    sim.world().prometheus = Default::default();
    sim.world().prometheus.set(&LATENCY, Some(20.0));
    sim.drains(2);
}

#[test]
fn a_stale_broker_holds_no_drain_and_hides_no_other_brokers_breach() {
    let mut sim = in_a_gated_drain();
    stop_exporter(&sim, 1);
    sim.pass(90 * SECOND);
    assert!(sim.says(Reason::Executing), "{:?}", sim.status().activity);
    sim.world().prometheus.set_on(BrokerId(0), &LATENCY, 5000.0);
    sim.within(2 * MINUTE, "it is held", |sim| sim.says(Reason::GateBreached));
}

#[test]
fn the_clock_of_a_rollback_runs_on_while_its_gate_is_blind() {
    let mut settings = balancing(&[Goal::Replicas]);
    settings.gates.rollback_after = Some(5 * MINUTE);
    let mut sim = at_latency(20.0, with(crowded()), settings);
    sim.until("some are done", |sim| sim.copied() > mib(500));
    sim.world().prometheus.set(&LATENCY, Some(5000.0));
    sim.pass(3 * MINUTE);
    sim.world().prometheus.away = true;
    sim.pass(MINUTE);
    sim.world().prometheus.away = false;
    sim.within(2 * MINUTE, "it rolls back", |sim| sim.phases()[0].1 == Phase::RollingBack);
}

#[test]
fn a_repair_takes_as_long_with_a_slow_gate_as_with_none() {
    let [quick, slow] = [Duration::ZERO, 6 * SECOND].map(|gate_delay| {
        let mut sim = at_latency(20.0, lopsided(), healing_after_a_minute(1));
        sim.world().look_time = 2 * SECOND;
        sim.world().prometheus.gate_delay = gate_delay;
        sim.pass(5 * MINUTE);
        sim.world().kafka.stop(BrokerId(2));
        sim.until("the repair is planned", |sim| !sim.plans().is_empty());
        let began = sim.now();
        sim.until("the repair ends", |sim| sim.replicas_on(2) == 0);
        (sim.now() - began).as_secs_f64()
    });
    assert_near(slow, quick);
}
