//! With no figures from Prometheus, traffic is measured from Kafka's offsets.

use super::*;
use crate::model::snapshot::TrafficSource;

/// Broker 0 leads both of the busy partitions.
fn with_a_hot_leader() -> Kafka {
    let mut kafka = cluster(2);
    kafka.create_topic(dealt("orders", 4, 2, 10 * MIB, &[0, 1]));
    [0, 2]
        .into_iter()
        .for_each(|partition| kafka.data_mut(&orders(partition)).flow.set(Duration::ZERO, mib(2), mib(4)));
    kafka
}

fn source(sim: &Sim) -> Option<TrafficSource> {
    sim.last_pass()?.snapshot.traffic_source
}

#[test]
fn a_window_of_offsets_moves_leaders() {
    let mut sim = start(with_a_hot_leader(), balancing(&[Goal::NetworkOut]));
    sim.holds_for(4 * MINUTE);
    assert!(source(&sim).is_none() && sim.tells("still being sampled"));
    sim.settles();
    assert_ne!(sim.state(&orders(0)).leader, sim.state(&orders(2)).leader);
    assert_eq!((source(&sim), sim.phases()), (Some(TrafficSource::Kafka), vec![(Kind::Leadership, Phase::Completed)]));
    assert!(sim.plans()[0].origin.evidence.ends_with("traffic from Kafka's offsets"));
}

#[test]
fn data_moves_only_once_they_have_been_read_for_an_hour() {
    let mut kafka = cluster(2);
    kafka.create_topic(dealt("orders", 4, 1, 10 * MIB, &[0, 1]));
    [0, 2].into_iter().for_each(|partition| kafka.data_mut(&orders(partition)).flow.set(Duration::ZERO, mib(2), 0.0));
    let mut sim = start(kafka, balancing(&[Goal::NetworkIn]));
    sim.holds_for(55 * MINUTE);
    assert!(sim.tells("balanced by leaders alone"));
    sim.settles();
    assert_ne!(sim.state(&orders(0)).replicas, sim.state(&orders(2)).replicas);
}

#[test]
fn they_stand_in_while_prometheus_is_down() {
    let mut sim = start(with_a_hot_leader(), with_metrics(balancing(&[Goal::NetworkOut])));
    sim.world().prometheus.away = true;
    sim.settles();
    assert_ne!(sim.state(&orders(0)).leader, sim.state(&orders(2)).leader);
    sim.world().prometheus.away = false;
    sim.within(MINUTE, "Prometheus is the source again", |sim| source(sim) == Some(TrafficSource::Prometheus));
}
