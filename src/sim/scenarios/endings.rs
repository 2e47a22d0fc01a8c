//! Every move ends, or says why it cannot, and is not taken for ended too soon.

use super::*;
use crate::{model::rules::ForTopics, sim::kafka::Acks};

fn single_replicas(count: usize, brokers: &[i32], min_isr: u32) -> Kafka {
    let mut kafka = cluster(4);
    let topic = dealt("orders", count, 1, 200 * MIB, brokers);
    kafka.create_topic(NewTopic { min_isr: Some(min_isr), acks: Acks::One, ..topic });
    written_at(kafka, (320 * KIB) as f64)
}

/// While a replica is being added, metadata shows the very list that it will show afterwards.
#[test]
fn a_cancelled_step_that_only_adds_is_not_taken_for_done_while_metadata_lags() {
    let mut kafka = single_replicas(1, &[0], 1);
    kafka.live().into_iter().for_each(|broker| kafka.set_lag(broker, 2 * SECOND));
    let mut settings = balancing(&[]);
    settings.rules.replication_factor.push(ForTopics { topics: patterns("orders"), value: 2 });
    let mut sim = in_mid_copy(kafka, settings);
    sim.world().meddle(Write::Cancel { partition: orders(0) });
    sim.settles();
    assert_eq!(sim.plans()[0].status.progress.moves_done, 0);
}

#[test]
fn a_min_isr_that_is_raised_in_mid_copy_is_lowered_and_no_record_is_lost() {
    let mut sim = in_mid_copy(single_replicas(1, &[0], 1), draining(&[0]));
    let min_isr = |sim: &Sim| sim.world().kafka.head().topics["orders"].min_isr.clone().unwrap();
    sim.world().meddle(Write::MinIsr { topic: "orders".into(), value: Some("2".into()) });
    sim.within(5 * SECOND, "it is lowered", |sim| min_isr(sim) == "1");
    sim.drains(0);
    assert_eq!(min_isr(&sim), "2");
}

#[test]
fn copies_that_wait_for_an_offline_sibling_take_no_slot() {
    let mut kafka = single_replicas(6, &[0, 1], 2);
    kafka.create_topic(dealt("clicks", 2, 1, 20 * MIB, &[0]));
    kafka.stop(BrokerId(1));
    let mut sim = start(kafka, draining(&[0]));
    sim.within(MINUTE, "the other topic is moved", |sim| sim.replicas_on(0) == 3);
    sim.pass(10 * SECOND);
    assert_eq!(sim.status().plan.as_ref().unwrap().progress.moves_in_flight, 0);
    assert!(sim.tells("min.insync.replicas"), "{:?}", sim.status().activity);
}

#[test]
fn a_second_reassignment_that_kafka_keeps_refusing_is_named_and_tried_again() {
    let mut sim = in_mid_copy(single_replicas(1, &[0], 2), draining(&[0]));
    sim.refuse(|write| matches!(write, Write::Reassign { .. }));
    sim.within(5 * MINUTE, "it says so", |sim| sim.says(Reason::MoveStalled) && sim.phases()[0].1 == Phase::Failed);
    assert!(sim.tells("orders-0") && sim.tells("refused"), "{:?}", sim.status().activity);
    sim.refuse(|_| false);
    sim.drains(0);
    assert_eq!(sim.state(&orders(0)).replicas.len(), 1);
}

#[test]
fn a_destination_that_keeps_restarting_does_not_keep_a_move_alive() {
    let mut sim = in_mid_copy(single_replicas(1, &[0], 1), draining(&[0]));
    let destination = sim.state(&orders(0)).adding[0];
    sim.world().kafka.data_mut(&orders(0)).stuck = true;
    for _ in 0..6 {
        sim.world().kafka.stop(destination);
        sim.pass(MINUTE);
        sim.world().kafka.start(destination);
        sim.pass(10 * SECOND);
    }
    assert!(sim.cancels() > 0);
}

#[test]
fn a_move_between_log_dirs_ends_when_its_source_dir_fails() {
    let mut kafka = cluster(2);
    kafka.add_broker_with_dirs(BrokerId(2), None, &[GIB, 4 * GIB]);
    for number in 0..3 {
        let dir = kafka.nodes[&BrokerId(2)].dirs[0].path.clone();
        kafka.apply(&Write::PlaceInDir { partition: orders(number), broker: BrokerId(2), dir }).unwrap();
    }
    kafka.create_topic(dealt("orders", 3, 3, 320 * MIB, &[0, 1, 2]));
    let mut sim = start(kafka, balancing(&[]));
    sim.until("it moves", |sim| sim.last_status().is_some_and(|status| !status.in_flight.is_empty()));
    sim.pass(4 * SECOND);
    sim.world().kafka.set_dir_failed(BrokerId(2), 0, true);
    sim.within(10 * MINUTE, "the plan ends", |sim| sim.phases()[0].1.has_ended());
}

#[test]
fn a_cordoned_broker_is_in_no_target_while_it_is_drained() {
    let mut kafka = lopsided();
    kafka.node(BrokerId(2)).dirs[0].cordoned = true;
    let mut sim = start(kafka, draining(&[2]));
    sim.drains(2);
    assert!(sim.submitted().iter().all(|(_, target)| !target.contains(&BrokerId(2))), "{:?}", sim.submitted());
}

#[test]
fn a_list_that_is_appended_to_and_subtracted_from_at_once_is_not_waited_out_as_unanswered() {
    let mut sim = start(single_replicas(3, &[0], 1), draining(&[0]));
    sim.until("the broker is empty", |sim| sim.replicas_on(0) == 0);
    sim.within(15 * SECOND, "the plan ends", |sim| sim.phases()[0].1 == Phase::Completed);
}

#[test]
fn a_follower_that_is_left_alone_in_mid_copy_is_not_removed_before_its_successor_has_its_records() {
    let mut kafka = cluster(4);
    kafka.create_topic(NewTopic { min_isr: Some(2), acks: Acks::One, ..dealt("orders", 1, 3, 200 * MIB, &[0, 1, 2]) });
    let mut sim = in_mid_copy(written_at(kafka, mib(1)), draining(&[2]));
    ids(&[1, 0]).into_iter().for_each(|broker| sim.world().kafka.stop(broker));
    sim.pass(MINUTE);
    ids(&[1, 0]).into_iter().for_each(|broker| sim.world().kafka.start(broker));
    sim.drains(2);
    assert_eq!(sim.world().kafka.losses, []);
}
