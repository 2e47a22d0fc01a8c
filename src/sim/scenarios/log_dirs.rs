//! Volumes that are evened, and log dirs that are drained.

use super::{
    storage::{mib_in, place, with_dirs},
    *,
};
use crate::model::ids::BrokerDir;

fn dir(kafka: &Kafka, broker: i32, dir: usize) -> BrokerDir {
    BrokerDir::new(BrokerId(broker), &kafka.nodes[&BrokerId(broker)].dirs[dir].path)
}

/// Broker 3 has 2,400 MiB in the first of these dirs.
fn one_dir_in_use(dirs: &[u64]) -> Kafka {
    let mut kafka = with_dirs(dirs);
    place(&mut kafka, dealt("orders", 12, 1, 200 * MIB, &[3]), 0);
    kafka
}

fn draining_the_first_dir(kafka: &Kafka) -> Settings {
    let mut settings = balancing(&[]);
    settings.rules.drain_log_dirs.insert(dir(kafka, 3, 0));
    settings
}

#[test]
fn an_empty_volume_is_filled_once_through_a_crash_and_late_deletions() {
    let mut sim = in_mid_copy(one_dir_in_use(&[4 * GIB, 4 * GIB]), balancing(&[]));
    sim.crash(0, SECOND);
    sim.settles();
    sim.pass(30 * MINUTE);
    assert_eq!((mib_in(&sim, 0), mib_in(&sim, 1), sim.submitted()), (1200, 1200, vec![]));
    assert_eq!(sim.phases(), [(Kind::Balance, Phase::Completed)]);
    assert!(sim.says(Reason::Balanced));
}

#[test]
fn a_partition_changes_dirs_on_two_brokers_in_one_plan_and_is_rolled_back() {
    let mut kafka = with_dirs(&[4 * GIB, 4 * GIB]);
    kafka.add_broker_with_dirs(BrokerId(4), None, &[4 * GIB, 4 * GIB]);
    let mut settings = draining_the_first_dir(&kafka);
    let other = dir(&kafka, 4, 0);
    for partition in (0..3).map(orders) {
        kafka.apply(&Write::PlaceInDir { partition, broker: other.broker, dir: other.path.clone() }).unwrap();
    }
    settings.rules.drain_log_dirs.insert(other);
    place(&mut kafka, dealt("orders", 3, 2, 100 * MIB, &[3, 4]), 0);
    let mut sim = start(kafka, settings);
    let in_first_dirs = |sim: &Sim| [3, 4].map(|id| sim.world().kafka.logs_in(BrokerId(id), 0).count());
    sim.settles();
    assert_eq!((in_first_dirs(&sim), sim.phases()), ([0, 0], vec![(Kind::Drain, Phase::Completed)]));
    sim.change(|settings| settings.rules.drain_log_dirs.clear());
    sim.ask(0, ROLL_BACK);
    sim.until("it is rolled back", |sim| sim.phases()[0].1 == Phase::RolledBack);
    assert_eq!(in_first_dirs(&sim), [3, 3]);
}

#[test]
fn a_drained_dir_is_emptied_inside_its_broker_and_kept_empty() {
    let kafka = one_dir_in_use(&[4 * GIB; 3]);
    let settings = draining_the_first_dir(&kafka);
    let mut sim = start(kafka, settings);
    sim.settles();
    assert_eq!(([0, 1, 2].map(|dir| mib_in(&sim, dir)), sim.submitted()), ([0, 1200, 1200], vec![]));
    place(&mut sim.world().kafka, dealt("late", 1, 1, 50 * MIB, &[3]), 0);
    sim.until("the new topic has left the dir", |sim| mib_in(sim, 0) == 0);
    sim.settles();
    assert_eq!(sim.phases(), [(Kind::Drain, Phase::Completed); 2]);
}

#[test]
fn what_the_other_dir_cannot_take_goes_to_other_brokers() {
    let kafka = one_dir_in_use(&[4 * GIB, 2 * GIB]);
    let settings = draining_the_first_dir(&kafka);
    let mut sim = start(kafka, settings);
    sim.settles();
    assert_eq!((mib_in(&sim, 0), mib_in(&sim, 1), sim.replicas_on(3)), (0, 1600, 8));
}

#[test]
fn a_drain_of_a_dir_stops_when_it_is_withdrawn() {
    let kafka = one_dir_in_use(&[4 * GIB, 4 * GIB]);
    let mut settings = draining_the_first_dir(&kafka);
    settings.rules.log_dirs = None;
    let mut sim = in_mid_copy(kafka, settings);
    sim.change(|settings| settings.rules.drain_log_dirs.clear());
    sim.settles();
    assert!(sim.phases() == [(Kind::Drain, Phase::Stopped)] && mib_in(&sim, 0) >= 2000);
}

#[test]
fn a_dir_that_cannot_be_emptied_moves_nothing_and_says_why() {
    let kafka = one_dir_in_use(&[4 * GIB, 4 * GIB]);
    let mut settings = draining_the_first_dir(&kafka);
    settings.rules.pinned_topics = patterns("orders");
    let mut sim = start(kafka, settings);
    assert!(sim.until_it_says(Reason::ImpossibleRule).contains("pinned"));
    assert!(sim.plans().is_empty() && sim.status().blocked_drains.contains_key(&BrokerId(3)));
}

#[test]
fn a_replica_leaves_a_brokers_only_dir_in_a_second_reassignment() {
    let kafka = lopsided();
    let mut settings = balancing(&[]);
    settings.rules.drain_log_dirs.insert(dir(&kafka, 2, 0));
    let mut sim = start(kafka, settings);
    sim.drains(2);
    assert_eq!(sim.submitted().iter().filter(|(_, target)| target.len() == 4).count(), 6);
}

#[test]
fn logs_that_are_deleted_early_are_not_moved_back() {
    let mut kafka = one_dir_in_use(&[4 * GIB, 4 * GIB]);
    kafka.delete_delay = SECOND;
    let mut sim = start(kafka, Settings { trigger_for: SECOND, cool_down: SECOND, ..balancing(&[]) });
    sim.pass(30 * MINUTE);
    assert_eq!((mib_in(&sim, 0), sim.phases()), (1200, vec![(Kind::Balance, Phase::Completed)]));
}
