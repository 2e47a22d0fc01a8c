//! Full disks, several log dirs, tiered storage and shared storage.

use super::*;
use crate::model::snapshot::Storage;

/// Brokers 0 to 2 have room for anything, and broker 3 has these dirs.
pub(super) fn with_dirs(dirs: &[u64]) -> Kafka {
    let mut kafka = cluster(3);
    kafka.add_broker_with_dirs(BrokerId(3), None, dirs);
    kafka
}

pub(super) fn mib_in(sim: &Sim, dir: usize) -> u64 {
    sim.world().kafka.logs_in(BrokerId(3), dir).map(|(log, leaders)| log.size(leaders)).sum::<f64>() as u64 / MIB
}

pub(super) fn place(kafka: &mut Kafka, topic: NewTopic, dir: usize) {
    for number in 0..topic.partitions.len() as i32 {
        let (partition, dir) =
            (PartitionId::new(&topic.name, number), kafka.nodes[&BrokerId(3)].dirs[dir].path.clone());
        kafka.apply(&Write::PlaceInDir { partition, broker: BrokerId(3), dir }).unwrap();
    }
    kafka.create_topic(topic);
}

#[test]
fn a_copy_waits_for_space_that_is_not_yet_freed() {
    let mut kafka = with_dirs(&[GIB]);
    kafka.delete_delay = 5 * MINUTE;
    kafka.create_topic(dealt("orders", 2, 3, 300 * MIB, &[0, 1, 2]));
    kafka.create_topic(dealt("old", 1, 1, 700 * MIB, &[3]));
    kafka.delete_topic(&"old".into());
    let mut sim = start(kafka, draining(&[2]));
    sim.holds_for(5 * MINUTE - 5 * SECOND);
    sim.drains(2);
}

#[test]
fn a_copy_goes_to_the_dir_with_room_and_not_to_the_one_with_fewest_partitions() {
    let mut kafka = with_dirs(&[2 * GIB, 2 * GIB]);
    kafka.create_topic(dealt("orders", 6, 3, 200 * MIB, &[0, 1, 2]));
    place(&mut kafka, dealt("large", 1, 1, 1700 * MIB, &[3]), 0);
    place(&mut kafka, dealt("small", 9, 1, MIB, &[3]), 1);
    let mut sim = start(kafka, draining(&[2]));
    sim.drains(2);
    assert_eq!((mib_in(&sim, 0), mib_in(&sim, 1)), (1700, 1209));
}

#[test]
fn a_cordoned_dir_takes_no_copy() {
    let mut kafka = with_dirs(&[20 * GIB, 2 * GIB]);
    kafka.create_topic(dealt("orders", 6, 3, 200 * MIB, &[0, 1, 2]));
    kafka.node(BrokerId(3)).dirs[0].cordoned = true;
    let mut sim = start(kafka, draining(&[2]));
    sim.drains(2);
    assert_eq!((mib_in(&sim, 0), sim.phases()), (0, vec![(Kind::Drain, Phase::Completed)]));
}

#[test]
fn a_dir_past_its_limit_is_relieved_by_a_throttled_move_inside_its_broker() {
    let mut kafka = with_dirs(&[GIB, GIB]);
    place(&mut kafka, dealt("orders", 5, 1, 190 * MIB, &[3]), 0);
    let mut sim = in_mid_copy(kafka, Settings { healing: Some(Healing::default()), ..balancing(&[]) });
    assert_near(sim.speed_to(3), mib(10));
    sim.crash(0, SECOND);
    sim.settles();
    assert_eq!((sim.submitted(), mib_in(&sim, 0) + mib_in(&sim, 1)), (vec![], 950));
    assert!(mib_in(&sim, 0) <= 760);
}

#[test]
fn a_full_dir_beside_a_failed_one_is_relieved_by_copies_to_other_brokers() {
    let mut kafka = with_dirs(&[GIB, GIB, GIB]);
    place(&mut kafka, dealt("orders", 5, 1, 190 * MIB, &[3]), 0);
    kafka.set_dir_failed(BrokerId(3), 1, true);
    let mut sim = start(kafka, healing_after_a_minute(1));
    sim.pass(10 * MINUTE);
    assert_eq!((mib_in(&sim, 0), mib_in(&sim, 2)), (760, 0));
    assert_eq!(sim.phases(), [(Kind::Repair, Phase::Completed)]);
}

#[test]
fn the_replicas_of_a_failed_dir_are_rebuilt_after_the_grace() {
    let mut kafka = with_dirs(&[GIB, GIB]);
    place(&mut kafka, NewTopic::new("orders", vec![(ids(&[3, 0]), 50 * MIB); 2]), 0);
    place(&mut kafka, NewTopic::new("spared", [(ids(&[3, 1]), 50 * MIB)]), 1);
    let healing = Some(Healing { grace: 5 * MINUTE, max_brokers_down: 1 });
    let mut sim = start(kafka, Settings { healing, ..balancing(&[]) });
    sim.until_it_says(Reason::Balanced);
    sim.world().kafka.set_dir_failed(BrokerId(3), 0, true);
    sim.holds_for(5 * MINUTE - SECOND);
    sim.settles();
    assert!((0..2).all(|number| sim.state(&orders(number)).isr.len() == 2) && sim.replicas_on(3) == 1);
}

#[test]
fn a_disk_is_relieved_once_though_the_new_leaders_of_its_tiered_partitions_hold_less() {
    let mut kafka = with_dirs(&[GIB]);
    kafka.tiered_share = 0.15;
    kafka.create_topic(NewTopic { storage: Storage::Tiered, ..dealt("orders", 10, 1, 100 * MIB, &[3]) });
    let mut sim = start(kafka, healing_after_a_minute(1));
    sim.pass(10 * MINUTE);
    assert_eq!((sim.phases(), sim.replicas_on(3)), (vec![(Kind::Repair, Phase::Completed)], 8));
}

#[test]
fn progress_on_tiered_storage_reaches_its_end_though_less_is_copied() {
    let mut kafka = cluster(4);
    kafka.tiered_share = 0.15;
    kafka.create_topic(NewTopic { storage: Storage::Tiered, ..dealt("orders", 3, 3, GIB, &[0, 1, 2]) });
    let mut sim = start(kafka, draining(&[2]));
    sim.drains(2);
    let status = &sim.plans()[0].status;
    assert_eq!((status.phase, status.progress.percent(), sim.cancels()), (Phase::Completed, 100, 0));
    assert_near(sim.copied(), 0.15 * mib(3 * 1024));
}

/// Ninety partitions on brokers 0 to 2, which take 80 MiB/s each.
fn shared() -> Kafka {
    let mut kafka = cluster(3);
    kafka.create_topic(NewTopic { storage: Storage::Shared, ..dealt("orders", 90, 1, 50 * GIB, &[0, 1, 2]) });
    for id in kafka.partitions() {
        kafka.data_mut(&id).flow.set(Duration::ZERO, mib(80) / 30.0, mib(80) / 30.0);
    }
    kafka
}

#[test]
fn shared_storage_at_40_80_and_120_mib_is_even_within_30_seconds() {
    // Eight moves are the fewest that even the traffic. Keeping the counts even too takes swaps.
    assert!(moves_to_even_out(&[Goal::NetworkIn, Goal::NetworkOut]) <= 10);
    assert!(moves_to_even_out(&Goal::ON_BY_DEFAULT) <= 20);
}

fn moves_to_even_out(goals: &[Goal]) -> usize {
    let metrics = MetricsSettings { window: 12 * SECOND, ..MetricsSettings::default() };
    let timers = Settings { interval: 2 * SECOND, trigger_for: 10 * SECOND, ..Settings::default() };
    let timers = Settings { rules: balancing(goals).rules, ..timers };
    let mut sim = start(shared(), Settings { mode: Mode::Auto, metrics: Some(metrics), ..timers });
    sim.holds_for(130 * SECOND);
    let began = sim.now();
    for number in 0..90 {
        let rate = mib([40, 80, 120][number as usize % 3]) / 30.0;
        sim.world().kafka.data_mut(&orders(number)).flow.set(began, rate, rate);
    }
    let is_even = |sim: &Sim| {
        let (kafka, mut served) = (&sim.world().kafka, [0.0; 3]);
        for (id, state) in kafka.head().assignments() {
            state.leader.iter().for_each(|leader| served[leader.0 as usize] += kafka.data(&id).flow.writes());
        }
        served.iter().all(|load| (load / mib(80) - 1.0).abs() <= 0.1001)
    };
    sim.within(30 * SECOND, "every broker is within 10%", is_even);
    println!("even after {:?}, with {} moves", sim.now() - began, sim.submitted().len());
    sim.change(|settings| settings.interval = MINUTE);
    sim.pass(20 * MINUTE);
    assert!(is_even(&sim));
    assert!(sim.world().writes.iter().all(|(_, write)| matches!(write, Write::Reassign { .. })));
    sim.submitted().len()
}

#[test]
fn a_late_move_on_shared_storage_is_not_forgotten_when_the_next_read_is_from_a_broker_that_lags() {
    let mut kafka = cluster(3);
    kafka.create_topic(NewTopic { storage: Storage::Shared, ..dealt("orders", 1, 1, GIB, &[0]) });
    kafka.set_lag(BrokerId(2), 3 * SECOND);
    let mut sim = start(kafka, draining(&[0]));
    sim.world().processes[0].source = Some(BrokerId(1));
    sim.world().delays_once = Some((|write| matches!(write, Write::Reassign { .. }), 30 * SECOND));
    sim.until("it lands", |sim| !sim.submitted().is_empty());
    sim.wake();
    sim.pass(SECOND / 10);
    sim.world().processes[0].source = Some(BrokerId(2));
    sim.settles();
    assert_eq!((sim.submitted().len(), sim.phases()), (1, vec![(Kind::Drain, Phase::Completed)]));
}

#[test]
fn shared_storage_is_drained_at_its_pace_and_rolled_back_with_no_throttle_or_election() {
    let mut settings = draining(&[2]);
    (settings.execution.max_concurrent_moves, settings.execution.max_concurrent_leader_changes) = (10, 10);
    let mut sim = start(shared(), settings);
    let (before, began) = (sim.layout(), sim.now());
    sim.until("the broker is empty", |sim| {
        assert!(sim.layout().values().filter(|(_, leader)| leader.is_none()).count() <= 10);
        assert!(!sim.says(Reason::ClusterUnhealthy) && !sim.says(Reason::WaitingForStability));
        sim.replicas_on(2) == 0
    });
    assert!(sim.now() - began >= 2 * Settings::default().execution.warm_up);
    sim.settles();
    sim.change(|settings| settings.rules.drain.clear());
    sim.ask(0, Asked { rollback: true, ..Asked::default() });
    sim.until("it is rolled back", |sim| sim.phases()[0].1 == Phase::RolledBack);
    assert_eq!(sim.layout(), before);
    assert!(sim.world().writes.iter().all(|(_, write)| matches!(write, Write::Reassign { .. })));
}

#[test]
fn a_failed_dir_does_not_make_its_broker_look_full() {
    let mut kafka = with_dirs(&[4 * GIB, GIB]);
    place(&mut kafka, dealt("orders", 4, 2, 400 * MIB, &[3, 0]), 0);
    place(&mut kafka, dealt("clicks", 1, 2, 100 * MIB, &[3, 0]), 1);
    let mut sim = start(kafka, balancing(&[]));
    sim.until_it_says(Reason::Balanced);
    sim.world().kafka.set_dir_failed(BrokerId(3), 0, true);
    sim.holds_for(5 * MINUTE);
}
