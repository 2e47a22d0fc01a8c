//! Moving a partition that has fewer replicas than its min ISR costs producers nothing.

use super::*;
use crate::{model::rules::ForTopics, sim::kafka::Acks};

/// One replica on broker 0, a min ISR of 2, and a copy that takes 20 s.
fn single(own: bool, acks: Acks) -> Kafka {
    let mut kafka = cluster(3);
    kafka.set_default_min_isr(if own { 1 } else { 2 });
    kafka.create_topic(NewTopic { min_isr: own.then_some(2), acks, ..dealt("orders", 1, 1, 200 * MIB, &[0]) });
    written_at(kafka, (320 * KIB) as f64)
}

fn set_min_isr(value: Option<&str>) -> Write {
    Write::MinIsr { topic: "orders".into(), value: value.map(str::to_owned) }
}

impl Sim {
    fn refused(&self) -> f64 {
        self.world().kafka.data(&orders(0)).refused
    }

    fn min_isr(&self) -> Option<String> {
        self.world().kafka.head().topics["orders"].min_isr.clone()
    }
}

#[test]
fn no_write_is_refused_and_the_override_or_its_absence_returns() {
    for (own, version) in Version::ALL.into_iter().skip(1).flat_map(|version| [(true, version), (false, version)]) {
        let mut kafka = single(own, Acks::All);
        kafka.version = version;
        kafka.set_lag(BrokerId(0), 2 * SECOND);
        let mut sim = start(kafka, draining(&[0]));
        sim.drains(0);
        assert_eq!((sim.refused(), sim.min_isr()), (0.0, own.then(|| "2".into())));
    }
}

#[test]
fn min_isr_returns_after_a_crash_at_any_write() {
    for writes in 1.. {
        let mut sim = start(single(false, Acks::All), draining(&[0]));
        sim.world().tracing = false;
        sim.world().processes[0].writes_to_live = Some(writes);
        sim.drains(0);
        assert_eq!((sim.refused(), sim.min_isr()), (0.0, None), "after write {writes}");
        if sim.world().processes[0].life == 0 {
            return assert!(writes > 10, "only {writes} writes");
        }
    }
}

#[test]
fn min_isr_returns_after_a_cancel() {
    let mut sim = in_mid_copy(single(true, Acks::All), draining(&[0]));
    sim.change(|settings| settings.rules.drain.clear());
    sim.ask(0, ROLL_BACK);
    sim.settles();
    assert_eq!((sim.cancels(), sim.state(&orders(0)).replicas), (1, ids(&[0])));
    assert_eq!((sim.refused(), sim.min_isr()), (0.0, Some("2".into())));
}

#[test]
fn a_cancelled_addition_that_metadata_still_shows_is_not_taken_for_complete() {
    let mut kafka = single(true, Acks::All);
    kafka.live().into_iter().for_each(|broker| kafka.set_lag(broker, 3 * SECOND));
    let mut sim = in_mid_copy(kafka, draining(&[0]));
    sim.change(|settings| settings.rules.drain.clear());
    sim.ask(0, ROLL_BACK);
    sim.settles();
    assert_eq!((sim.submitted().len(), sim.status().bytes_moved), (1, Bytes(0)));
}

#[test]
fn raising_the_replication_factor_from_one_refuses_no_write() {
    let mut settings = balancing(&[]);
    settings.rules.replication_factor.push(ForTopics { topics: patterns("orders"), value: 3 });
    let mut sim = start(single(false, Acks::All), settings);
    sim.settles();
    assert_eq!((sim.state(&orders(0)).isr.len(), sim.refused(), sim.min_isr()), (3, 0.0, None));
}

#[test]
fn before_kafka_3_7_min_isr_is_left_alone() {
    let mut kafka = single(true, Acks::One);
    kafka.version = Version::ZooKeeper28;
    let mut sim = start(kafka, draining(&[0]));
    sim.drains(0);
    assert!(!sim.world().writes.iter().any(|(_, write)| matches!(write, Write::MinIsr { .. })));
}

#[test]
fn a_min_isr_that_someone_puts_back_is_lowered_again_and_a_new_value_stays() {
    for theirs in ["2", "3"] {
        let mut sim = in_mid_copy(single(true, Acks::All), draining(&[0]));
        sim.world().meddle(set_min_isr(Some(theirs)));
        sim.within(5 * SECOND, "it is lowered again", |sim| sim.min_isr() == Some("1".into()));
        sim.drains(0);
        assert_eq!(sim.min_isr(), Some(theirs.into()));
    }
}

#[test]
fn a_move_does_not_start_while_kafka_refuses_the_min_isr_that_it_needs() {
    let mut sim = start(single(true, Acks::All), draining(&[0]));
    sim.refuse(|write| matches!(write, Write::MinIsr { .. }));
    sim.holds_for(10 * MINUTE);
    assert!(sim.mentions("orders") && sim.mentions("min.insync.replicas"), "{:?}", sim.status());
}

#[test]
fn no_acknowledged_record_is_lost() {
    let mut sim = start(single(true, Acks::One), draining(&[0]));
    sim.drains(0);
    assert_eq!(sim.world().kafka.losses, []);
}

#[test]
fn no_acknowledged_record_is_lost_though_min_isr_is_put_back_while_the_operator_is_down() {
    let mut kafka = single(true, Acks::One);
    kafka.line_rate = mib(10);
    let mut sim = in_mid_copy(kafka, draining(&[0]));
    sim.crash(0, MINUTE);
    sim.world().meddle(set_min_isr(Some("2")));
    sim.drains(0);
    assert_eq!(sim.world().kafka.losses, []);
}

#[test]
fn a_replica_that_has_just_rejoined_the_isr_is_not_elected_before_it_has_every_record() {
    let mut kafka = cluster(2);
    kafka.line_rate = mib(4);
    kafka.create_topic(NewTopic { min_isr: Some(2), acks: Acks::One, ..dealt("orders", 1, 2, GIB, &[0, 1]) });
    let mut settings = balancing(&[]);
    settings.rules.demote.insert(BrokerId(0));
    let mut sim = start(written_at(kafka, mib(1)), settings);
    sim.until("the order is changed", |sim| !sim.submitted().is_empty());
    sim.world().kafka.stop(BrokerId(1));
    sim.pass(20 * SECOND);
    sim.world().kafka.start(BrokerId(1));
    sim.within(30 * SECOND, "it leads", |sim| sim.leads(1) == 1);
    assert_eq!(sim.world().kafka.losses, []);
}

#[test]
fn replicas_in_sync_that_we_cannot_reach_are_not_dropped_between_the_halves_of_a_step() {
    let mut kafka = cluster(3);
    kafka.create_topic(NewTopic { min_isr: Some(2), ..dealt("orders", 1, 2, 200 * MIB, &[0, 1]) });
    let mut sim = in_mid_copy(kafka, draining(&[0]));
    ids(&[0, 2]).into_iter().for_each(|broker| sim.world().kafka.set_reachable(broker, false));
    sim.pass(10 * MINUTE);
    assert_eq!(sim.state(&orders(0)).isr.len(), 3);
    ids(&[0, 2]).into_iter().for_each(|broker| sim.world().kafka.set_reachable(broker, true));
    sim.drains(0);
}

/// The model's own behaviour, so that the tests above can fail.
#[test]
fn a_plain_reassignment_refuses_writes_or_loses_records() {
    for acks in [Acks::All, Acks::One] {
        let mut kafka = single(true, acks);
        kafka.line_rate = mib(10);
        kafka.apply(&reassignment(&orders(0), ids(&[1]))).unwrap();
        kafka.advance_to(MINUTE);
        let lost: f64 = kafka.losses.iter().map(|loss| loss.bytes).sum();
        let (harm, other) = if acks == Acks::All { (kafka.data(&orders(0)).refused, lost) } else { (lost, 0.0) };
        assert_near(harm, (20 * 320 * KIB) as f64);
        assert_eq!((other, kafka.replicas_on(BrokerId(0))), (0.0, 0));
    }
}

#[test]
fn a_leader_is_not_removed_by_a_follower_that_left_the_isr_unseen_and_returns() {
    let mut kafka = cluster(3);
    kafka.version = Version::Kraft39;
    kafka.create_topic(NewTopic { min_isr: Some(2), acks: Acks::One, ..dealt("orders", 1, 2, 50 * MIB, &[0, 1]) });
    let mut sim = in_mid_copy(written_at(kafka, (320 * KIB) as f64), draining(&[0]));
    sim.world().delays_once = Some((|write| matches!(write, Write::Reassign { .. }), SECOND));
    sim.until("the second reassignment is on its way", |sim| !sim.world().late_writes.is_empty());
    [1, 2].into_iter().for_each(|follower| sim.world().kafka.fall_out_of_sync(&orders(0), BrokerId(follower)));
    sim.pass(30 * SECOND);
    sim.world().kafka.data_mut(&orders(0)).stuck = false;
    sim.drains(0);
    assert_eq!((sim.cancels(), sim.world().kafka.losses.len()), (1, 0));
}

#[test]
fn a_follower_that_was_out_of_sync_leads_only_once_it_has_the_leaders_records() {
    let mut kafka = cluster(3);
    kafka.create_topic(NewTopic { min_isr: Some(2), acks: Acks::One, ..dealt("orders", 1, 2, 50 * MIB, &[1, 0]) });
    let plan = Settings { mode: Mode::Manual, ..draining(&[1]) };
    let mut sim = start(written_at(kafka, (320 * KIB) as f64), plan);
    sim.until_it_says(Reason::AwaitingApproval);
    sim.world().api.plans[0].plan.moves[0].to = ids(&[0, 2]);
    sim.crash(0, SECOND);
    sim.ask(0, APPROVE);
    sim.until("the copy runs", |sim| sim.copied() > 0.0);
    sim.world().kafka.stop(BrokerId(0));
    sim.pass(40 * SECOND);
    sim.world().kafka.start(BrokerId(0));
    sim.drains(1);
    assert_eq!((sim.state(&orders(0)).leader, sim.world().kafka.losses.len()), (Some(BrokerId(0)), 0));
}
