//! Situations in which other balancers have failed their users.

use super::*;
use crate::model::{
    plan::Purpose,
    rules::ForTopics,
    snapshot::{Moving, ReplicaLog},
};

#[test]
fn four_replicas_in_two_racks_end_two_in_each() {
    let (plan, _) = balance(&cluster("aabb", [sized(&[0, 1, 2, 3], 1)]), &only(&[]));
    assert_eq!((plan.moves, plan.advice), (vec![], vec![]));

    let (_, after) = balance(&cluster("aaabb", [sized(&[0, 1, 2, 3], 1)]), &only(&[]));
    assert_eq!(racks(&after, &after.topics[0].partitions[0]), "aabb");
}

#[test]
fn a_shared_rack_is_repaired_though_counts_are_even() {
    let (plan, after) = balance(&cluster("aabb", [sized(&[0, 1], 1), sized(&[2, 3], 1)]), &Rules::default());
    assert!(after.partitions().all(|(_, partition)| racks(&after, partition) == "ab"));
    assert!(plan.moves.iter().all(|step| step.serves == Purpose::Rack));
    assert_eq!((plan.cost.bytes_to_copy, plan.cost.lower_bound_bytes), (Bytes(2 * GIB), Bytes(2 * GIB)));
}

#[test]
fn brokers_with_no_rack_are_named_and_no_spread_gets_worse() {
    let snapshot = cluster("ab--", (0..8).map(|n| sized(if n < 6 { &[0, 1] } else { &[0, 2] }, 1)));
    let (plan, after) = balance(&snapshot, &Rules::default());
    assert_says(&plan.warnings, &["no rack", "2, 3"]);
    assert!(after.topics[0].partitions[..6].iter().all(|partition| racks(&after, partition) == "ab"));
    assert!(loads(&after, Goal::Replicas)[3] > 0.0);
}

#[test]
fn a_moving_partition_counts_at_its_target_and_is_left_alone() {
    let moving = Moving { adding: ids(&[2]), removing: ids(&[1]) };
    let mid_move = Partition { moving: Some(Box::new(moving)), ..busy(&[0, 2, 1], 4, 1.0, 0.0) };
    let rules = Rules { replication_factor: vec![ForTopics { topics: patterns("t"), value: 2 }], ..Rules::default() };
    let snapshot = cluster("abc", [mid_move]);
    assert_eq!(loads(&snapshot, Goal::Replicas), [1.0, 0.0, 1.0]);
    assert_eq!(loads(&snapshot, Goal::NetworkOut)[0], MIB as f64);
    let (plan, _) = balance(&snapshot, &rules);
    assert_eq!(plan.moves, []);
    assert_says(&plan.warnings, &["being moved", "t-0"]);
}

#[test]
fn each_partition_keeps_its_own_replication_factor() {
    let snapshot = cluster("-----", (0..12).map(|n| sized(&[0, 1, 2][..1 + n % 3], 2)));
    let (plan, _) = balance(&snapshot, &Rules::default());
    assert!(!plan.moves.is_empty() && plan.moves.iter().all(|step| step.from.len() == step.to.len()));
}

#[test]
fn a_broker_that_is_not_listed_is_down() {
    let snapshot = cluster("---", (0..6).map(|n| sized(&[n % 3, 9], 2)));
    let (plan, _) = balance(&snapshot, &Rules::default());
    assert_eq!(plan.moves, []);
    assert_says(&plan.warnings, &["down", "9"]);

    let (plan, after) = run(&snapshot, &Rules::default(), &PlanRequest { lost: ids(&[9]), ..request(Kind::Repair) });
    assert!(plan.moves.iter().all(|step| step.serves == Purpose::Repair));
    assert_eq!(loads(&after, Goal::Replicas), [4.0; 3]);
}

fn with_spread() -> Rules {
    only(&[Goal::Disk, Goal::Replicas, Goal::Leaders, Goal::TopicSpread])
}

#[test]
fn a_new_broker_gets_a_fair_part_of_every_topic() {
    let spread_out = |name| topic(name, (0..20).map(|n| sized(&[n % 3, (n + 1) % 3], 1)));
    let snapshot = Snapshot::new(brokers("----"), ["a", "b", "c", "d"].map(spread_out).into());
    let (plan, after) = balance(&snapshot, &with_spread());
    for topic in &after.topics {
        let held = topic.partitions.iter().filter(|partition| partition.replicas.contains(&BrokerId(3))).count();
        assert!((9..=11).contains(&held), "{held} of {}", topic.name);
    }
    assert_eq!(plan.cost.replicas_to_copy, 36);
}

#[test]
fn topic_spread_evens_one_topics_leaders_without_a_copy() {
    let led_by = |name, first: i32| topic(name, (0..6).map(|_| sized(&[first, (first + 1) % 3, (first + 2) % 3], 1)));
    let snapshot = Snapshot::new(brokers("abc"), vec![led_by("a", 0), led_by("b", 1), led_by("c", 2)]);
    assert_eq!(balance(&snapshot, &Rules::default()).0.moves, []);
    let (plan, after) = balance(&snapshot, &with_spread());
    assert!(judged(&after, &with_spread()).goals.iter().all(|goal| goal.in_band));
    assert!(plan.moves.iter().all(|step| step.serves == Purpose::Goal(Goal::TopicSpread) && !step.copies()));
}

pub fn with_disks(mut snapshot: Snapshot, gib: &[u64]) -> Snapshot {
    for (broker, gib) in snapshot.brokers.iter_mut().zip(gib) {
        broker.capacity.disk_bytes = Some(Bytes(gib * GIB));
    }
    snapshot
}

#[test]
fn topic_spread_follows_uneven_racks() {
    let striped = |name| topic(name, (0..12).map(|n| sized(&[n % 3, (n + 1) % 3, (n + 2) % 3], 1)));
    let (plan, after) = balance(&Snapshot::new(brokers("abca"), ["a", "b"].map(striped).into()), &with_spread());
    assert!(plan.goals.iter().all(|goal| goal.met), "{:?}", plan.advice);
    for topic in &after.topics {
        let held = topic.partitions.iter().filter(|partition| partition.replicas.contains(&BrokerId(3))).count();
        assert!((5..=7).contains(&held), "{held} of {}", topic.name);
    }
}

#[test]
fn a_missing_size_is_named_and_the_known_data_is_still_balanced() {
    let known = topic("events", (0..18).map(|n| sized(&[n % 3], if n % 3 == 0 { 30 } else { 10 })));
    let unknown = |count| topic("fresh", (0..count).map(|n| Partition { size_bytes: None, ..sized(&[n % 3], 0) }));
    let (plan, after) = balance(&Snapshot::new(brokers("---"), vec![known.clone(), unknown(1)]), &Rules::default());
    assert!(loads(&after, Goal::Disk).iter().all(|load| (90.0..=110.0).contains(&(load / GIB as f64))));
    assert_says(&plan.warnings, &["size is unknown", "fresh-0"]);

    let (plan, _) = balance(&Snapshot::new(brokers("---"), vec![known, unknown(9)]), &Rules::default());
    assert_says(&plan.warnings, &["disk goal is skipped"]);
}

#[test]
fn a_broker_that_is_out_of_sync_is_named_as_the_reason_for_uneven_leaders() {
    for behind in [12, 10] {
        let isr = |n| Some(ids(if n < behind { &[0, 1] } else { &[0, 1, 2] }));
        let partitions = (0..12).map(|n| Partition { isr: isr(n), ..sized(&[n % 2, 1 - n % 2, 2], 5) });
        let (plan, _) = balance(&cluster("---", partitions), &Rules::default());
        assert_eq!(plan.advice.len(), 1);
        assert_says(&plan.advice, &["leaders", &format!("broker 2 is out of sync in {behind} partitions")]);
    }
}

#[test]
fn large_and_small_brokers_end_equally_full() {
    let snapshot = with_disks(cluster("--", (0..40).map(|n| sized(&[n % 2], 1))), &[100, 300]);
    let (_, after) = balance(&snapshot, &only(&[Goal::Disk]));
    assert_eq!(loads(&after, Goal::Disk), [11.0 * GIB as f64, 29.0 * GIB as f64]);
}

#[test]
fn a_byte_budget_goes_to_the_disk_that_is_nearly_full() {
    let held = |broker, count| (0..count).map(move |_| sized(&[broker], 2));
    let snapshot = with_disks(cluster("----", held(0, 48).chain(held(1, 40))), &[100; 4]);
    let rules = Rules { max_bytes_per_plan: Some(Bytes(12 * GIB)), ..only(&[Goal::Disk]) };
    let (plan, after) = balance(&snapshot, &rules);
    assert_eq!(loads(&after, Goal::Disk)[..2], [84.0 * GIB as f64, 80.0 * GIB as f64]);
    assert_says(&plan.advice, &["disk", "budget"]);
}

#[test]
fn planning_again_after_a_plan_finds_nothing() {
    let snapshot = cluster("abcabc", (0..30).map(|n| busy(&[0, 1, 2], 1 + n % 7, 0.1 * (n % 5) as f64, 1.0)));
    let (plan, after) = balance(&snapshot, &Rules::default());
    assert!(plan.goals.len() == 5 && plan.goals.iter().all(|goal| goal.met));
    assert_eq!(balance(&after, &Rules::default()).0.moves, []);
}

#[test]
fn a_new_replication_factor_touches_only_its_topic() {
    let pairs = |name| topic(name, (0..3).map(|n| sized(&[n, (n + 1) % 3], 1)));
    let snapshot = Snapshot::new(brokers("abc"), vec![pairs("orders"), pairs("other")]);
    let factor = vec![ForTopics { topics: patterns("^orders$"), value: 3 }];
    let (plan, _) = balance(&snapshot, &Rules { replication_factor: factor, ..Rules::default() });
    assert_eq!(plan.moves.len(), 3);
    for step in &plan.moves {
        assert_eq!((&*step.topic, step.serves), ("orders", Purpose::ReplicationFactor));
        assert_eq!((&step.to[..2], step.to.len()), (&step.from[..], 3));
    }
}

#[test]
fn disk_load_is_each_replicas_own_size_and_at_least_the_leaders_when_out_of_sync() {
    let log = |id, gib| ReplicaLog {
        broker: BrokerId(id),
        size_bytes: Bytes(gib * GIB),
        dir: 0,
        future: false,
        bytes_out_per_sec: Rate(0.0),
    };
    let logs = vec![log(0, 2), log(1, 50), log(2, 1)];
    let snapshot = cluster("---", [Partition { logs, isr: Some(ids(&[0, 1])), ..sized(&[0, 1, 2], 2) }]);
    assert_eq!(loads(&snapshot, Goal::Disk), [2.0, 50.0, 2.0].map(|gib| gib * GIB as f64));
}

#[test]
fn other_leaders_change_before_coordinators() {
    for name in ["__consumer_offsets", "__transaction_state", "__share_group_state"] {
        let crowded = |name, count| topic(name, (0..count).map(|_| sized(&[0, 1, 2], 1)));
        let snapshot = Snapshot::new(brokers("---"), vec![crowded(name, 9), crowded("orders", 21)]);
        let (plan, _) = balance(&snapshot, &only(&[Goal::Leaders]));
        assert!(plan.moves.len() >= 18 && plan.moves.iter().all(|step| &*step.topic == "orders"), "{:#?}", plan.moves);
    }
}
