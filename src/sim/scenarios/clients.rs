//! Client gates, stale metrics and the throttle that adapts.

use super::*;
use crate::model::{
    progress::Stage,
    rules::CapacityRule,
    signals::{SignalKind, SignalState},
    snapshot::Capacity,
};

fn lag() -> GateSource {
    GateSource::ConsumerLag(patterns("."))
}

/// Twelve partitions to spread over a fourth broker, under a gate that is open.
fn gated(source: GateSource, edit: impl Fn(&mut Settings)) -> Sim {
    let mut kafka = cluster(4);
    kafka.create_topic(dealt("orders", 12, 3, 200 * MIB, &[0, 1, 2]));
    let mut settings = with_metrics(balancing(&[Goal::Replicas]));
    let limit = GateLimit { max: Some(100.0), max_increase_percent: None };
    settings.gates.clients = vec![Gate {
        name: "watched".into(),
        source: source.clone(),
        limit,
        max_on_shared_storage: None,
        required: true,
    }];
    edit(&mut settings);
    let mut sim = start(kafka, settings);
    sim.world().prometheus.set(&source, Some(10.0));
    sim.until("a copy runs", |sim| sim.copied() > 0.0);
    sim
}

#[test]
fn a_breach_lowers_the_throttle_and_then_holds_until_it_clears() {
    let mut sim = gated(lag(), |_| ());
    sim.world().prometheus.set(&lag(), Some(500.0));
    sim.within(25 * SECOND, "the throttle falls", |sim| sim.speed_to(3) < mib(6));
    assert!(!sim.says(Reason::GateBreached));
    assert!(sim.until_it_says(Reason::GateBreached).contains("watched"));
    let signal = sim.status().signals.iter().find(|signal| signal.name == "watched").cloned().unwrap();
    assert_eq!((signal.state, signal.value, signal.limit), (SignalState::Breached, Some(500.0), Some(100.0)));
    assert!(sim.rate_on(3, RateKey::Follower) >= Some(mib(1) / 2.0));
    sim.holds_for(10 * MINUTE);

    sim.world().prometheus.set(&lag(), Some(10.0));
    sim.until("the throttle is back", |sim| sim.speed_to(3) >= mib(10) - 1.0);
    sim.settles();
    assert_eq!((sim.plans()[0].status.phase, sim.cancels()), (Phase::Completed, 0));
}

#[test]
fn a_breach_that_lasts_rolls_the_plan_back_though_it_goes_on() {
    let query = GateSource::PromQl("errors".into());
    let mut sim = gated(query.clone(), |settings| settings.gates.rollback_after = Some(2 * MINUTE));
    sim.until("some are done", |sim| sim.copied() > mib(700));
    sim.world().prometheus.set(&query, Some(500.0));
    sim.settles();
    let before = dealt("orders", 12, 3, 0, &[0, 1, 2]).partitions.into_iter().map(|(on, _)| (on.clone(), Some(on[0])));
    assert!(sim.layout().into_values().eq(before), "{:?}", sim.layout());
    sim.world().prometheus.set(&query, Some(10.0));
    sim.holds_for(30 * MINUTE);
    assert!(sim.says(Reason::RolledBack) && sim.plans().len() == 1);
}

#[test]
fn a_relative_limit_follows_the_level_before_the_plan() {
    let limit = GateLimit { max: None, max_increase_percent: Some(50) };
    let mut sim = gated(GateSource::ProduceLatency, |settings| settings.gates.clients[0].limit = limit);
    sim.world().prometheus.set(&GateSource::ProduceLatency, Some(14.0));
    sim.pass(30 * SECOND);
    assert_near(sim.speed_to(3), mib(10));
    sim.crash(0, SECOND);
    sim.world().prometheus.set(&GateSource::ProduceLatency, Some(16.0));
    sim.within(2 * MINUTE, "it holds", |sim| sim.says(Reason::GateBreached));
}

#[test]
fn a_gate_that_loses_its_data_holds_balancing_but_not_a_drain() {
    let mut sim = gated(GateSource::Errors, |_| ());
    sim.world().prometheus.away = true;
    sim.until_it_says(Reason::GateUnknown);
    sim.holds_for(5 * MINUTE);
    sim.change(|settings| settings.rules.drain = [BrokerId(0)].into());
    sim.drains(0);
}

#[test]
fn a_recovery_breach_holds_and_leaves_the_throttle_alone() {
    let mut sim = gated(lag(), |_| ());
    let quiet = (0..12).map(orders).find(|id| !sim.moving().contains(id)).unwrap();
    let follower = sim.state(&quiet).replicas[1];
    sim.world().kafka.fall_out_of_sync(&quiet, follower);
    sim.until("the copies end", |sim| {
        assert!(sim.moving().is_empty() || sim.rate_on(3, RateKey::Follower) == Some(mib(10)));
        sim.moving().is_empty()
    });
    sim.holds_for(5 * MINUTE);
    let breached = sim.status().signals.iter().filter(|signal| signal.state == SignalState::Breached);
    assert!(breached.map(|signal| signal.kind).any(|kind| kind == SignalKind::Recovery));
}

#[test]
fn a_plan_shows_five_signals_and_closes_with_its_timeline_and_measured_result() {
    let mut sim = gated(lag(), |_| ());
    sim.pass(10 * SECOND);
    use SignalKind::*;
    for kind in [Freshness, Skew, Movement, Clients, Recovery] {
        assert!(sim.status().signals.iter().any(|signal| signal.kind == kind), "no {kind:?}");
    }
    sim.settles();
    let status = &sim.plans()[0].status;
    for stage in [Stage::Trigger, Stage::InputQuality, Stage::Decision, Stage::Impact, Stage::Close] {
        assert!(status.timeline.iter().any(|entry| entry.stage == stage), "no {stage:?}");
    }
    assert_eq!(status.results[0].before_percent, 100.0);
    assert_near(status.results[0].measured_percent.unwrap(), status.results[0].predicted_percent);
}

#[test]
fn a_stale_exporter_stops_traffic_balancing_and_is_named_while_a_drain_runs() {
    let mut sim = start(written_at(lopsided(), mib(1)), with_metrics(balancing(&[Goal::NetworkIn])));
    sim.world().prometheus.stopped.insert(BrokerId(1), Duration::ZERO);
    sim.crash(0, 2 * MINUTE);
    sim.until("it names the broker", |sim| {
        sim.says(Reason::WaitingForMetrics) && sim.status().activity.message.contains("broker 1")
    });
    sim.holds_for(10 * MINUTE);
    sim.change(|settings| settings.rules.drain = [BrokerId(2)].into());
    sim.drains(2);
}

#[test]
fn no_traffic_plan_is_made_until_the_window_has_passed_the_last_move() {
    let mut kafka = cluster(4);
    kafka.create_topic(dealt("orders", 24, 1, MIB, &[0, 1, 2]));
    let metrics = MetricsSettings { window: 5 * MINUTE, history: 5 * MINUTE, ..MetricsSettings::default() };
    let timers = Settings { trigger_for: SECOND, cool_down: SECOND, ..balancing(&[Goal::NetworkIn]) };
    let mut sim = start(written_at(kafka, mib(1)), Settings { metrics: Some(metrics), ..timers });
    sim.until("the last move ends", |sim| sim.replicas_on(3) == 6 && sim.moving().is_empty());
    let now = sim.now();
    for (id, _) in sim.layout().into_iter().filter(|(_, (replicas, _))| replicas[0].0 == 0) {
        sim.world().kafka.data_mut(&id).flow.set(now, mib(4), 0.0);
    }
    sim.holds_for(5 * MINUTE - 10 * SECOND);
    sim.until("it plans again", |sim| sim.plans().len() == 2);
}

#[test]
fn the_throttle_never_falls_below_what_the_moves_in_flight_need() {
    let mut settings = with_metrics(draining(&[2]));
    let limit = GateLimit { max: Some(100.0), max_increase_percent: None };
    settings.gates.clients =
        vec![Gate { name: "watched".into(), source: lag(), limit, max_on_shared_storage: None, required: true }];
    let mut sim = in_mid_copy(written_at(lopsided(), mib(1)), settings);
    sim.world().prometheus.set(&lag(), Some(500.0));
    sim.until("the copies in flight end", |sim| {
        assert!(sim.world().kafka.copies().iter().all(|copy| copy.speed > copy.writes));
        sim.moving().is_empty() && sim.says(Reason::GateBreached)
    });
    assert_eq!(sim.cancels(), 0);
}

#[test]
fn fewer_moves_start_when_the_throttle_cannot_carry_them_all() {
    let mut settings = with_metrics(draining(&[2]));
    settings.execution.max_concurrent_moves = 20;
    let mut sim = start(written_at(lopsided(), 2.5 * mib(1)), settings);
    sim.until("the drain ends", |sim| {
        assert!(sim.world().kafka.copies().iter().all(|copy| copy.speed > copy.writes));
        sim.replicas_on(2) == 0
    });
    assert_eq!(sim.cancels(), 0);
}

#[test]
fn a_broker_with_little_headroom_gets_a_lower_throttle() {
    let mut kafka = lopsided();
    kafka.create_topic(dealt("busy", 1, 1, MIB, &[3]));
    let mut kafka = written_at(kafka, KIB as f64);
    kafka.data_mut(&PartitionId::new(&"busy".into(), 0)).flow = Default::default();
    kafka.data_mut(&PartitionId::new(&"busy".into(), 0)).flow.set(Duration::ZERO, mib(86), 0.0);
    let mut settings = with_metrics(draining(&[2]));
    let capacity = Capacity { network_in_bytes_per_sec: Some(Rate(mib(100))), ..Capacity::default() };
    settings.rules.capacity.push(CapacityRule { brokers: None, capacity });
    let sim = in_mid_copy(kafka, settings);
    // The limit is 90% of the network.
    assert!((mib(1)..=mib(4)).contains(&sim.speed_to(3)), "{}", Rate(sim.speed_to(3)));
}

#[test]
fn a_move_that_cannot_outrun_its_writes_is_named_and_never_started() {
    let mut kafka = lopsided();
    kafka.data_mut(&orders(1)).flow.set(Duration::ZERO, mib(9), 0.0);
    let mut sim = start(kafka, with_metrics(draining(&[2])));
    sim.until("the rest have moved", |sim| sim.replicas_on(2) == 1);
    sim.pass(10 * MINUTE);
    assert!(sim.mentions("orders-1") && sim.submitted().iter().all(|(id, _)| *id != orders(1)));
    assert!(sim.plans().len() <= 3, "{:?}", sim.phases());
    sim.change(|settings| settings.execution.throttle = Throttle::up_to(Rate(mib(30))));
    sim.drains(2);
}

#[test]
fn a_stall_is_seen_by_the_gap_although_the_copy_grows() {
    let mut kafka = cluster(4);
    kafka.create_topic(dealt("orders", 1, 3, 200 * MIB, &[0, 1, 2]));
    kafka.growing.insert(orders(0));
    let mut sim = in_mid_copy(kafka, draining(&[2]));
    sim.write_at(&orders(0), mib(12));
    sim.pass(MINUTE);
    assert!(sim.speed_to(3) > 0.0);
    sim.within(3 * MINUTE, "it is cancelled", |sim| sim.cancels() == 1);
}
