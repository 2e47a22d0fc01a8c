//! The throttle's value, where live replication spends from it or traffic is unknown.

use super::*;
use crate::model::{rules::CapacityRule, snapshot::Capacity};

#[test]
fn a_partition_written_at_40_percent_of_the_default_throttle_is_drained_and_rebuilt() {
    for is_lost in [false, true] {
        let mut kafka = cluster(4);
        kafka.create_topic(dealt("orders", 1, 3, 2 * GIB, &[0, 1, 2]));
        let mut settings = with_metrics(healing_after_a_minute(1));
        settings.execution.throttle = Settings::default().execution.throttle;
        let mut sim = start(written_at(kafka, mib(20)), settings);
        sim.until_it_says(Reason::Balanced);
        match is_lost {
            true => sim.world().kafka.kill(BrokerId(2)),
            false => sim.change(|settings| settings.rules.drain = [BrokerId(2)].into()),
        }
        sim.within(10 * MINUTE, "it has moved", |sim| {
            assert!(sim.speed_to(3) <= mib(50) + 1.0);
            sim.replicas_on(2) == 0
        });
        sim.settles();
        assert_eq!((sim.plans().len(), sim.cancels()), (1, 0));
    }
}

fn large(writes: f64) -> Kafka {
    let mut kafka = cluster(4);
    kafka.create_topic(dealt("orders", 1, 3, 4 * GIB, &[0, 1, 2]));
    written_at(kafka, writes)
}

#[test]
fn losing_metrics_does_not_raise_the_throttle_past_the_network_limit() {
    let mut kafka = large(KIB as f64);
    kafka.create_topic(dealt("busy", 1, 1, MIB, &[3]));
    kafka.data_mut(&PartitionId::new(&"busy".into(), 0)).flow.set(Duration::ZERO, mib(86), 0.0);
    let mut settings = with_metrics(balancing(&[]));
    let capacity = Capacity { network_in_bytes_per_sec: Some(Rate(mib(100))), ..Capacity::default() };
    settings.rules.capacity.push(CapacityRule { brokers: None, capacity });
    let mut sim = start(kafka, settings);
    sim.pass(MINUTE);
    sim.change(|settings| settings.rules.drain = [BrokerId(2)].into());
    sim.until("a copy runs", |sim| sim.copied() > 0.0);
    sim.world().prometheus.away = true;
    sim.until("the drain ends", |sim| {
        assert!(sim.speed_to(3) <= mib(4) + 1.0, "{}", Rate(sim.speed_to(3)));
        sim.replicas_on(2) == 0
    });
}

#[test]
fn losing_metrics_does_not_starve_a_copy_whose_throttle_a_gate_has_lowered() {
    let mut sim = start(large(mib(2)), with_metrics(balancing(&[])));
    sim.world().prometheus.set(&GateSource::ProduceLatency, Some(20.0));
    sim.pass(10 * MINUTE);
    sim.change(|settings| settings.rules.drain = [BrokerId(2)].into());
    sim.until("a copy runs", |sim| sim.copied() > mib(50));
    sim.world().prometheus.set(&GateSource::ProduceLatency, Some(5000.0));
    sim.pass(2 * MINUTE);
    sim.world().prometheus.away = true;
    for _ in 0..10 {
        sim.pass(MINUTE);
        assert!((mib(2) * 1.1..mib(5)).contains(&sim.speed_to(3)), "{}", Rate(sim.speed_to(3)));
    }
}

#[test]
fn a_drain_ends_beside_a_listed_topic_that_is_busier_than_the_throttle() {
    let mut kafka = lopsided();
    kafka.create_topic(dealt("busy", 3, 3, MIB, &[0, 1, 3]));
    for number in 0..3 {
        kafka.data_mut(&PartitionId::new(&"busy".into(), number)).flow.set(Duration::ZERO, mib(8), 0.0);
    }
    for key in ListKey::ALL {
        kafka.apply(&Write::List { topic: "busy".into(), key, edit: ListEdit::Set("*".into()) }).unwrap();
    }
    let lists = kafka.head().topics["busy"].lists.clone();
    let mut sim = in_mid_copy(kafka, with_metrics(draining(&[2])));
    assert!(sim.tells("busy"), "{:?}", sim.status());
    sim.within(5 * MINUTE, "the drain ends", |sim| {
        assert!(sim.speed_to(3) <= mib(10) * 1.15);
        sim.replicas_on(2) == 0
    });
    sim.settles();
    assert_eq!(sim.cancels(), 0);
    assert_eq!(sim.world().kafka.head().topics["busy"].lists, lists);
}
