//! Status and the records of plans say what is.

use super::*;

#[test]
fn a_rollback_that_undoes_nothing_fails_and_can_be_asked_for_again() {
    let mut sim = start(lopsided(), draining(&[2]));
    let before = sim.layout();
    sim.drains(2);
    sim.world().kafka.stop(BrokerId(2));
    sim.change(|settings| settings.rules.drain.clear());
    sim.notices.clear();
    sim.ask(0, ROLL_BACK);
    sim.until("the rollback ends", |sim| !matches!(sim.phases()[0].1, Phase::Completed | Phase::RollingBack));
    sim.pass(MINUTE);
    assert_eq!(sim.phases()[0].1, Phase::Failed);
    assert!(sim.notices.iter().any(|notice| notice.warning), "{:?}", sim.notices);

    sim.world().kafka.start(BrokerId(2));
    sim.pass(5 * MINUTE);
    sim.ask(0, ROLL_BACK);
    sim.until("it is rolled back", |sim| sim.phases()[0].1 == Phase::RolledBack);
    assert_eq!(sim.layout(), before);
}

#[test]
fn a_plan_whose_moves_were_all_dropped_is_not_completed() {
    let mut sim = in_mid_copy(lopsided(), draining(&[2]));
    sim.world().kafka.delete_topic(&"orders".into());
    sim.settles();
    assert_eq!(sim.phases(), [(Kind::Drain, Phase::Failed)]);
}

#[test]
fn a_rollback_leaves_alone_what_someone_has_since_moved_among_the_same_brokers() {
    let mut kafka = cluster(4);
    kafka.create_topic(NewTopic::new("orders", vec![(ids(&[0, 1, 2]), 20 * MIB); 3]));
    let mut sim = start(kafka, draining(&[2]));
    sim.drains(2);
    sim.change(|settings| settings.rules.drain.clear());
    let theirs = [ids(&[3, 1, 0]), ids(&[0, 2, 3])];
    (0..).zip(&theirs).for_each(|(number, to)| sim.world().meddle(reassignment(&orders(number), to.clone())));
    sim.pass(MINUTE);
    sim.ask(0, ROLL_BACK);
    sim.until("it is rolled back", |sim| sim.phases()[0].1 == Phase::RolledBack);
    let replicas: Vec<_> = sim.layout().into_values().map(|(replicas, _)| replicas).collect();
    assert_eq!((&replicas[..2], &replicas[2]), (&theirs[..], &ids(&[0, 1, 2])));
    let named: Vec<_> = sim.plans()[0].status.dropped.iter().map(|dropped| dropped.partition.clone()).collect();
    assert!(named.contains(&orders(0)) && named.contains(&orders(1)), "{named:?}");
}

#[test]
fn a_stopped_plan_counts_the_moves_that_land_afterwards() {
    let mut sim = in_mid_copy(lopsided(), draining(&[2]));
    sim.change(|settings| settings.mode = Mode::Observe);
    sim.until("the plan ends", |sim| sim.phases()[0].1.has_ended() && sim.moving().is_empty());
    sim.pass(MINUTE);
    let status = &sim.plans()[0].status;
    assert_eq!((status.phase, sim.replicas_on(2)), (Phase::Stopped, 4));
    let progress = &status.progress;
    assert_eq!((progress.moves_done, progress.moves_in_flight, progress.bytes_done), (2, 0, Bytes(400 * MIB)));
    assert_eq!(progress.seconds_left.unwrap_or(0), 0);
}

#[test]
fn status_says_that_copies_wait_for_a_destination_that_is_down() {
    let mut sim = in_mid_copy(lopsided(), draining(&[2]));
    sim.world().kafka.kill(BrokerId(3));
    for _ in 0..4 {
        sim.pass(6 * SECOND);
        let status = sim.status();
        assert!(status.activity.message.contains("wait for broker 3"), "{:?}", status.activity);
        assert_eq!(status.plan.as_ref().unwrap().progress.seconds_left, None);
    }
}

#[test]
fn during_a_run_the_load_is_what_brokers_carry_now() {
    let mut settings = draining(&[2]);
    settings.rules.goals = balancing(&[Goal::Disk, Goal::Replicas]).rules.goals;
    let sim = in_mid_copy(lopsided(), settings);
    let load = |goal, broker| {
        let loads = sim.last_pass().unwrap().assessment.goals.iter().find(|load| load.goal == goal).unwrap();
        loads.brokers.iter().find(|load| load.broker.0 == broker).unwrap().load
    };
    assert_eq!((load(Goal::Replicas, 2), load(Goal::Disk, 2)), (6.0, mib(1200)));
    assert!((1.0..=sim.copied()).contains(&load(Goal::Disk, 3)), "{}", load(Goal::Disk, 3));
}
