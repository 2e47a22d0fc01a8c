//! Brokers that die or restart, topics that vanish, and copies that stall.

use super::*;

#[test]
fn a_source_that_is_down_is_evacuated_and_settled_when_it_returns() {
    let mut sim = in_mid_copy(lopsided(), draining(&[2]));
    sim.until("broker 2 sends a copy", |sim| sim.world().kafka.copies().iter().any(|copy| copy.from.0 == 2));
    sim.world().kafka.kill(BrokerId(2));
    sim.drains(2);
    assert!(sim.rate_on(2, RateKey::Leader).is_some());
    sim.crash(0, HOUR);
    sim.pass(2 * HOUR);
    sim.world().kafka.start(BrokerId(2));
    sim.until("the debt is paid", |sim| RateKey::ALL.iter().all(|&key| sim.rate_on(2, key).is_none()));
}

#[test]
fn a_broker_that_dies_in_mid_move_and_returns_is_waited_for_on_every_version() {
    for (version, broker) in Version::ALL.into_iter().flat_map(|version| [(version, 1), (version, 3)]) {
        let mut kafka = lopsided();
        kafka.version = version;
        let mut sim = in_mid_copy(kafka, draining(&[2]));
        sim.world().kafka.kill(BrokerId(broker));
        sim.holds_for(MINUTE);
        assert!(sim.mentions(&format!("roker {broker}")), "{:?}", sim.status().activity);
        sim.world().kafka.start(BrokerId(broker));
        sim.drains(2);
        assert_eq!((sim.cancels(), sim.copied().round()), (0, mib(1200)));
    }
}

#[test]
fn a_source_that_restarts_before_it_is_fenced_costs_no_copy() {
    let mut kafka = cluster(2);
    kafka.create_topic(dealt("orders", 1, 1, 2 * GIB, &[0]));
    let mut sim = in_mid_copy(kafka, draining(&[0]));
    sim.world().kafka.kill(BrokerId(0));
    sim.pass(5 * SECOND);
    sim.world().kafka.start(BrokerId(0));
    sim.drains(0);
    assert_eq!(sim.cancels(), 0);
}

#[test]
fn a_move_to_a_broker_that_stays_dead_is_cancelled_and_planned_again() {
    let mut kafka = cluster(5);
    kafka.create_topic(dealt("orders", 1, 3, GIB, &[2, 1, 0]));
    let mut sim = in_mid_copy(kafka, draining(&[2]));
    let dead = sim.state(&orders(0)).adding[0];
    sim.world().kafka.kill(dead);
    sim.pass(100 * SECOND);
    assert_eq!(sim.cancels(), 0);
    sim.drains(2);
    assert_eq!(sim.cancels(), 1);
    assert!(!sim.state(&orders(0)).replicas.contains(&dead));
}

#[test]
fn a_stalled_move_is_not_cancelled_while_only_its_new_replica_is_in_sync() {
    let mut kafka = cluster(3);
    kafka.version = Version::ZooKeeper39;
    kafka.create_topic(dealt("orders", 1, 2, 200 * MIB, &[0, 1]));
    let mut sim = in_mid_copy(kafka, draining(&[0]));
    sim.world().kafka.stop(BrokerId(1));
    sim.until("the copy is in sync", |sim| sim.state(&orders(0)).isr.contains(&BrokerId(2)));
    sim.world().kafka.stop(BrokerId(0));
    sim.pass(10 * MINUTE);
    assert_eq!((sim.cancels(), sim.state(&orders(0)).leader), (0, Some(BrokerId(2))));
    sim.world().kafka.start(BrokerId(1));
    sim.drains(0);
}

#[test]
fn the_moves_of_a_topic_that_is_deleted_or_made_again_are_dropped() {
    for made_again in [false, true] {
        let mut kafka = lopsided();
        kafka.create_topic(dealt("clicks", 3, 3, 200 * MIB, &[0, 1, 2]));
        let mut sim = start(kafka, Settings { mode: Mode::Manual, ..draining(&[2]) });
        sim.until_it_says(Reason::AwaitingApproval);
        sim.ask(0, Asked { approve: true, ..Asked::default() });
        sim.until("orders moves", |sim| sim.moving().iter().any(|id| &*id.topic == "orders"));
        sim.world().kafka.delete_topic(&"orders".into());
        if made_again {
            sim.world().kafka.create_topic(dealt("orders", 6, 3, 200 * MIB, &[0, 1, 2]));
        }
        sim.until("the plan ends", |sim| sim.phases()[0].1.has_ended() && sim.status().settled);
        let status = &sim.plans()[0].status;
        assert_eq!((status.phase, status.progress.moves_done, status.progress.moves_dropped), (Phase::Completed, 3, 6));
        assert!(status.dropped.iter().all(|dropped| &*dropped.partition.topic == "orders"));
        assert_eq!(sim.replicas_on(2), if made_again { 6 } else { 0 });
        assert!(sim.world().kafka.head().topics.values().all(|topic| topic.lists.is_empty()));
    }
}

#[test]
fn a_topic_that_is_made_again_and_gets_its_predecessors_move_keeps_its_replication_factor() {
    for factor in [1, 2, 3, 5] {
        let mut kafka = cluster(5);
        kafka.create_topic(NewTopic { min_isr: Some(2), ..dealt("orders", 1, 3, 200 * MIB, &[2, 1, 0]) });
        let mut sim = start(kafka, draining(&[2]));
        sim.world().delays_once = Some((|write| matches!(write, Write::Reassign { .. }), SECOND));
        sim.until("the move is sent", |sim| !sim.world().late_writes.is_empty());
        sim.change(|settings| settings.rules.drain.clear());
        sim.world().kafka.delete_topic(&"orders".into());
        sim.world().kafka.create_topic(dealt("orders", 2, factor, MIB, &[0, 1, 2, 3, 4]));
        sim.until("it lands", |sim| sim.state(&orders(0)).target().len() == 4);
        sim.settles();
        assert_eq!((sim.state(&orders(0)).replicas.len(), sim.state(&orders(0)).isr.len()), (factor, factor));
    }
}

#[test]
fn a_predecessors_move_is_repaired_though_metadata_still_shows_the_old_topic() {
    let mut kafka = cluster(4);
    kafka.live().into_iter().for_each(|broker| kafka.set_lag(broker, 3 * SECOND));
    // This version cannot refuse the move for its length, and the copy outlasts the stall deadline.
    (kafka.version, kafka.line_rate) = (Version::Kraft39, mib(1));
    kafka.create_topic(NewTopic::new("orders", [(ids(&[0, 2]), 200 * MIB)]));
    let mut settings = draining(&[2]);
    settings.rules.exclude.insert(BrokerId(1));
    let mut sim = start(kafka, settings);
    sim.world().delays_once = Some((|write| matches!(write, Write::Reassign { .. }), SECOND / 10));
    sim.until("the move is sent", |sim| !sim.world().late_writes.is_empty());
    sim.change(|settings| settings.rules.drain.clear());
    sim.world().kafka.delete_topic(&"orders".into());
    sim.world().kafka.create_topic(NewTopic::new("orders", vec![(ids(&[1]), 200 * MIB); 2]));
    sim.until("it lands", |sim| sim.state(&orders(0)).target().len() > 1);
    sim.settles();
    assert_eq!(sim.state(&orders(0)).replicas.len(), 1);
}

fn restart_each_broker(sim: &mut Sim) {
    for broker in ids(&[0, 1, 2, 3]) {
        sim.world().kafka.stop(broker);
        sim.holds_for(20 * SECOND);
        sim.world().kafka.start(broker);
        sim.holds_for(20 * SECOND);
    }
}

#[test]
fn a_rolling_restart_is_sat_out_and_costs_no_copy_its_progress() {
    let mut sim = in_mid_copy(lopsided(), balancing(&[Goal::Replicas]));
    restart_each_broker(&mut sim);
    sim.until("the first plan ends", |sim| sim.phases()[0].1.has_ended());
    let planned = sim.world().api.plans[0].plan.cost.bytes_to_copy;
    assert_eq!((sim.cancels(), sim.phases()[0].1, sim.copied().round()), (0, Phase::Completed, planned.0 as f64));
}

#[test]
fn leaders_that_a_restart_displaced_are_elected_again_and_nothing_is_reassigned() {
    let mut kafka = cluster(4);
    kafka.create_topic(dealt("orders", 12, 3, 200 * MIB, &[0, 1, 2, 3]));
    let mut sim = start(kafka, balancing(&[Goal::Replicas, Goal::Leaders]));
    sim.until_it_says(Reason::Balanced);
    let before = sim.layout();
    restart_each_broker(&mut sim);
    assert_ne!(sim.layout(), before);
    sim.until("the leaders are back", |sim| sim.layout() == before);
    assert_eq!(sim.submitted(), []);
}

#[test]
fn a_partition_that_stalls_twice_is_set_aside_and_named() {
    let mut kafka = lopsided();
    kafka.data_mut(&orders(4)).stuck = true;
    let before = kafka.head().assignment(&orders(4)).cloned();
    let mut sim = start(kafka, draining(&[2]));
    assert!(sim.until_it_says(Reason::PartitionsSetAside).contains("orders-4"));
    sim.holds_for(10 * MINUTE);
    assert_eq!((sim.cancels(), sim.replicas_on(2), Some(sim.state(&orders(4)))), (2, 1, before));

    sim.world().kafka.data_mut(&orders(4)).stuck = false;
    sim.change(|settings| settings.resume = Some("1".into()));
    sim.drains(2);
}

fn with_junk_out_of_sync() -> Kafka {
    let mut kafka = lopsided();
    kafka.create_topic(dealt("junk", 1, 2, MIB, &[0, 1]));
    kafka.fall_out_of_sync(&PartitionId::new(&"junk".into(), 0), BrokerId(1));
    kafka
}

#[test]
fn a_fault_holds_balancing_until_its_topic_is_ignored() {
    let mut sim = start(with_junk_out_of_sync(), balancing(&[Goal::Replicas]));
    sim.holds_for(10 * MINUTE);
    assert!(sim.until_it_says(Reason::ClusterUnhealthy).contains("junk-0"));
    sim.change(|settings| settings.rules.ignored_topics = patterns("^junk"));
    sim.settles();
    assert!(sim.replicas_on(3) >= 4 && sim.submitted().iter().all(|(id, _)| &*id.topic == "orders"));
}

#[test]
fn a_fault_elsewhere_does_not_hold_a_drain() {
    start(with_junk_out_of_sync(), draining(&[2])).drains(2);
}

#[test]
fn one_replica_or_a_min_isr_above_the_replica_count_blocks_nothing() {
    let mut kafka = lopsided();
    kafka.create_topic(NewTopic { min_isr: Some(2), ..dealt("single", 3, 1, 20 * MIB, &[0, 1, 2]) });
    kafka.create_topic(NewTopic { min_isr: Some(3), ..dealt("strict", 3, 2, 20 * MIB, &[0, 1, 2]) });
    let mut sim = start(kafka, balancing(&[Goal::Replicas]));
    sim.settles();
    assert!(sim.replicas_on(3) >= 6);
    sim.change(|settings| settings.rules.drain = [BrokerId(2)].into());
    sim.drains(2);
}

#[test]
fn an_offline_partition_is_named_and_skipped() {
    let mut kafka = lopsided();
    kafka.create_topic(dealt("single", 1, 1, MIB, &[2]));
    kafka.stop(BrokerId(2));
    let mut sim = start(kafka, draining(&[2]));
    sim.settles();
    sim.holds_for(5 * MINUTE);
    assert!(sim.replicas_on(2) == 1 && sim.mentions("single-0") && !sim.says(Reason::Balanced));
    sim.world().kafka.start(BrokerId(2));
    sim.drains(2);
}
