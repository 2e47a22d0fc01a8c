//! Brokers that come, go and die.

use super::*;

fn even(brokers: i32) -> Kafka {
    let mut kafka = cluster(brokers);
    kafka.create_topic(dealt("orders", 12, 3, 20 * MIB, &Vec::from_iter(0..brokers)));
    kafka
}

fn healing(max_brokers_down: u32) -> Settings {
    Settings { healing: Some(Healing { grace: 10 * MINUTE, max_brokers_down }), ..balancing(&[Goal::Replicas]) }
}

fn balanced(kafka: Kafka, settings: Settings) -> Sim {
    let mut sim = start(kafka, settings);
    sim.until_it_says(Reason::Balanced);
    sim
}

#[test]
fn three_brokers_that_arrive_one_by_one_cause_one_plan() {
    let mut sim = balanced(even(3), Settings { trigger_for: HOUR, ..balancing(&[Goal::Replicas]) });
    for id in 3..6 {
        sim.world().kafka.add_broker(BrokerId(id), None);
        sim.holds_for(20 * SECOND);
    }
    sim.within(MINUTE, "it fills", |sim| sim.copied() > 0.0);
    sim.settles();
    sim.pass(10 * MINUTE);
    assert_eq!(sim.phases(), [(Kind::Fill, Phase::Completed)]);
    assert!((3..6).all(|broker| sim.replicas_on(broker) >= 5));
}

#[test]
fn a_new_broker_with_a_removed_brokers_id_is_filled() {
    let mut sim = balanced(even(4), Settings { trigger_for: 10 * HOUR, ..balancing(&[Goal::Replicas]) });
    sim.change(|settings| settings.rules.drain = [BrokerId(3)].into());
    sim.drains(3);
    sim.world().kafka.stop(BrokerId(3));
    sim.pass(MINUTE);
    sim.change(|settings| settings.rules.drain.clear());
    sim.holds_for(10 * MINUTE);
    assert!(sim.says(Reason::Balanced) && sim.status().known_brokers.contains(&BrokerId(3)));
    sim.world().kafka.add_broker(BrokerId(3), None);
    sim.within(5 * MINUTE, "it is filled", |sim| sim.replicas_on(3) >= 8);
    assert_eq!(sim.phases()[1].0, Kind::Fill);
}

#[test]
fn a_drain_list_that_grows_lets_the_batch_settle_and_then_gets_a_new_plan() {
    let mut kafka = cluster(6);
    kafka.create_topic(dealt("orders", 12, 3, 200 * MIB, &[0, 1, 2, 3]));
    let mut sim = in_mid_copy(kafka, draining(&[2]));
    sim.change(|settings| settings.rules.drain = ids(&[2, 3]).into_iter().collect());
    sim.drains(3);
    assert_eq!(sim.phases(), [(Kind::Drain, Phase::Stopped), (Kind::Drain, Phase::Completed)]);
    assert_eq!((sim.replicas_on(2), sim.cancels()), (0, 0));
}

#[test]
fn a_change_of_mind_in_mid_drain_is_honoured() {
    let mut sim = in_mid_copy(lopsided(), draining(&[2]));
    sim.change(|settings| settings.rules.drain.clear());
    sim.settles();
    assert!(sim.replicas_on(2) >= 4);
    assert_eq!(sim.phases(), [(Kind::Drain, Phase::Stopped)]);
}

#[test]
fn a_drain_that_cannot_fit_says_so_before_any_byte_moves() {
    let mut sim = start(even(3), draining(&[2, 9]));
    sim.within(SECOND, "it says so", |sim| sim.says(Reason::ImpossibleRule));
    assert!(sim.status().blocked_drains.contains_key(&BrokerId(2)));
    assert!(!sim.status().known_brokers.contains(&BrokerId(9)));
    sim.pass(10 * MINUTE);
    assert!(sim.world().writes.is_empty());
}

#[test]
fn ending_a_demotion_brings_leadership_back() {
    let mut sim = balanced(even(4), balancing(&[Goal::Leaders]));
    sim.change(|settings| settings.rules.demote = [BrokerId(0)].into());
    sim.within(MINUTE, "it leads nothing", |sim| sim.leads(0) == 0);
    sim.pass(5 * MINUTE);
    sim.change(|settings| settings.rules.demote.clear());
    sim.until("it leads again", |sim| sim.leads(0) >= 2);
    assert_eq!(sim.copied(), 0.0);
}

#[test]
fn a_broker_that_returns_within_the_grace_causes_no_move() {
    let mut sim = balanced(even(4), healing(1));
    for _ in 0..3 {
        sim.world().kafka.kill(BrokerId(1));
        sim.holds_for(5 * MINUTE);
        sim.world().kafka.start(BrokerId(1));
        sim.holds_for(5 * MINUTE);
    }
}

#[test]
fn a_lost_broker_is_healed_after_a_grace_that_a_restart_does_not_reset() {
    let mut sim = balanced(even(4), healing(1));
    sim.world().kafka.kill(BrokerId(1));
    sim.holds_for(6 * MINUTE);
    sim.crash(0, MINUTE);
    sim.holds_for(4 * MINUTE - SECOND);
    sim.within(MINUTE, "the repair starts", |sim| sim.copied() > 0.0);
    sim.drains(1);
    assert_eq!(sim.phases(), [(Kind::Repair, Phase::Completed)]);
    sim.until_it_says(Reason::Balanced);
}

#[test]
fn partitions_with_the_fewest_live_copies_are_healed_first() {
    let mut kafka = cluster(6);
    let on: [&[i32]; 4] = [&[0, 2, 3], &[1, 3, 4], &[4, 0, 1], &[2, 5, 0]];
    kafka.create_topic(NewTopic::new("orders", on.map(|replicas| (ids(replicas), 20 * MIB))));
    let mut settings = healing(2);
    (settings.rules.goals, settings.execution.max_concurrent_moves) = (BTreeMap::new(), 1);
    let mut sim = balanced(kafka, settings);
    ids(&[0, 1]).into_iter().for_each(|broker| sim.world().kafka.kill(broker));
    sim.drains(0);
    assert_eq!((sim.submitted()[0].0.clone(), sim.replicas_on(1)), (orders(2), 0));
}

#[test]
fn with_too_many_brokers_or_a_whole_rack_down_a_person_is_asked() {
    for (racks, max_brokers_down) in [(6, 1), (3, 3)] {
        let mut kafka = cluster(0);
        (0..6).for_each(|id| kafka.add_broker(BrokerId(id), Some(&format!("zone-{}", id % racks))));
        kafka.create_topic(dealt("orders", 12, 3, 20 * MIB, &[0, 1, 2, 3, 4, 5]));
        kafka.version = Version::Kraft39;
        let mut sim = balanced(kafka, healing(max_brokers_down));
        ids(&[0, 3]).into_iter().for_each(|broker| sim.world().kafka.kill(broker));
        sim.holds_for(30 * MINUTE);
        assert!(sim.says(Reason::TooManyBrokersDown), "{:?}", sim.status().activity);
    }
}

#[test]
fn without_self_healing_a_dead_broker_causes_no_move() {
    let mut sim = balanced(even(4), balancing(&[Goal::Replicas]));
    sim.world().kafka.kill(BrokerId(1));
    sim.holds_for(HOUR);
    assert!(sim.says(Reason::ClusterUnhealthy) && sim.mentions("roker 1"));
}

#[test]
fn a_disk_past_its_limit_is_relieved_at_once() {
    let mut kafka = cluster(3);
    kafka.add_broker_with_dirs(BrokerId(3), None, &[GIB]);
    kafka.create_topic(dealt("orders", 10, 1, 100 * MIB, &[3]));
    let mut sim = start(kafka, Settings { trigger_for: HOUR, ..healing(1) });
    sim.within(10 * SECOND, "a copy starts", |sim| sim.copied() > 0.0);
    sim.settles();
    assert!(sim.phases()[0] == (Kind::Repair, Phase::Completed) && sim.replicas_on(3) <= 8);
}

#[test]
fn a_disk_is_relieved_once_though_kafka_deletes_moved_logs_a_minute_later() {
    let mut kafka = cluster(3);
    kafka.add_broker_with_dirs(BrokerId(3), None, &[GIB]);
    kafka.create_topic(dealt("orders", 10, 1, 100 * MIB, &[3]));
    let mut sim = start(kafka, healing_after_a_minute(1));
    sim.pass(10 * MINUTE);
    assert_eq!((sim.phases(), sim.copied().round()), (vec![(Kind::Repair, Phase::Completed)], mib(200)));
}

#[test]
fn a_drain_fits_at_every_moment_of_its_own_moves() {
    let settings = draining(&[2]);
    let mut kafka = lopsided();
    kafka.live().into_iter().for_each(|broker| kafka.set_lag(broker, 2 * SECOND));
    let mut sim = start(kafka, settings.clone());
    sim.until("the broker is empty", |sim| {
        if let Some(pass) = sim.last_pass() {
            let view = crate::control::scaling::PassView {
                snapshot: &pass.snapshot,
                status: &pass.status,
                settings: &settings,
            };
            crate::planner::plan(&pass.snapshot, &settings.rules, &view.drain_request()).unwrap();
        }
        sim.replicas_on(2) == 0
    });
}
