//! A broker's share is what the rules let it have, and what they cost is advice.

use super::{situations::with_disks, *};
use crate::model::rules::{BrokerSet, Placement};

/// In GiB, by the assessment that triggers and status read.
fn disk_shares(snapshot: &Snapshot, rules: &Rules) -> Vec<f64> {
    let disk = judged(snapshot, rules).goals.into_iter().find(|load| load.goal == Goal::Disk).unwrap();
    disk.brokers.iter().map(|broker| (broker.share / GIB as f64 * 100.0).round() / 100.0).collect()
}

/// The plan meets every goal, the assessment agrees, and a second plan copies nothing and advises the same.
#[track_caller]
fn settle(snapshot: &Snapshot, rules: &Rules) -> (Plan, Snapshot) {
    let (plan, after) = balance(snapshot, rules);
    assert!(plan.goals.iter().all(|goal| goal.met), "{:#?}", plan.advice);
    assert!(judged(&after, rules).goals.iter().all(|load| load.in_band && !load.triggered));
    let (again, _) = balance(&after, rules);
    assert_eq!((again.moves, &again.advice), (vec![], &plan.advice));
    (plan, after)
}

fn striped(first: i32, count: i32, gib: u64) -> impl Iterator<Item = Partition> {
    (0..count).map(move |n| sized(&[first + n % 3, first + (n + 1) % 3, first + (n + 2) % 3], gib))
}

fn only_on(pattern: &str, brokers: &[i32]) -> Placement {
    let only = Some(BrokerSet { ids: ids(brokers), ..BrokerSet::default() });
    Placement { partitions: Default::default(), topics: patterns(pattern), only, avoid: BrokerSet::default() }
}

#[test]
fn a_broker_added_to_one_rack_shares_that_racks_load() {
    let snapshot = cluster("abcab", striped(0, 30, 10));
    assert_eq!(disk_shares(&snapshot, &Rules::default()), [150.0, 150.0, 300.0, 150.0, 150.0]);
    let (plan, _) = settle(&snapshot, &Rules::default());
    assert_eq!(plan.cost.replicas_to_copy, 28);
    assert_eq!(plan.advice.len(), 1);
    assert_says(&plan.advice, &["Rack c holds 33% of the data on 1 broker", "Add a broker there"]);
}

#[test]
fn uneven_racks_cost_nothing_where_there_are_more_racks_than_replicas() {
    let snapshot = cluster("abca", (0..20).map(|n| sized(&[n % 3, (n + 1) % 3], 10)));
    assert_eq!(disk_shares(&snapshot, &Rules::default()), [100.0; 4]);
    assert_eq!(settle(&snapshot, &Rules::default()).0.advice, [""; 0]);
}

#[test]
fn topics_with_fewer_replicas_make_up_for_those_in_every_rack() {
    let single = |gib| topic("single", (0..10).map(move |_| sized(&[1], gib)));
    let shares = |gib| {
        let snapshot = Snapshot::new(brokers("abca"), vec![topic("all", striped(0, 10, 10)), single(gib)]);
        disk_shares(&snapshot, &Rules::default())
    };
    assert_eq!(shares(4), [70.0, 100.0, 100.0, 70.0]);
    assert_eq!(shares(20), [125.0; 4]);
}

#[test]
fn a_large_broker_cannot_hold_a_partition_twice() {
    let snapshot = with_disks(cluster("---", (0..20).map(|n| sized(&[n % 2, 2], 10))), &[1000, 1000, 8000]);
    assert_eq!(disk_shares(&snapshot, &Rules::default()), [100.0, 100.0, 200.0]);
}

#[test]
fn pools_that_are_even_within_themselves_are_balanced() {
    let topics = vec![topic("clicks", striped(0, 18, 50)), topic("billing", striped(3, 6, 1))];
    let placement = vec![only_on("clicks", &[0, 1, 2]), only_on("billing", &[3, 4, 5])];
    let (plan, _) = settle(&Snapshot::new(brokers("------"), topics), &Rules { placement, ..Rules::default() });
    assert_eq!(plan.moves, []);
    assert_says(&plan.advice, &["placement rules", "disk", "brokers 0, 1, 2"]);
}

#[test]
fn a_pool_with_a_thousandth_of_the_data_is_evened_too() {
    let large = topic("large", (0..120).map(|n| sized(&[n % 2], 3000)));
    let small = topic("small", (0..120).map(|n| sized(&[2 + i32::from(n % 3 == 0)], 1 + n % 5)));
    let rules = Rules { placement: vec![only_on("large", &[0, 1]), only_on("small", &[2, 3])], ..only(&[Goal::Disk]) };
    let (plan, _) = settle(&Snapshot::new(brokers("----"), vec![large, small]), &rules);
    assert!(plan.cost.bytes_to_copy <= Bytes(46 * GIB), "{:?}", plan.cost);
}

#[test]
fn pools_that_overlap_pass_load_on() {
    let on = |name, broker, gib| topic(name, (0..30).map(move |_| sized(&[broker], gib)));
    let snapshot = Snapshot::new(brokers("----"), vec![on("a", 0, 10), on("b", 1, 2), on("c", 2, 4)]);
    let placement = vec![only_on("a", &[0, 1]), only_on("b", &[1, 2]), only_on("c", &[2, 3])];
    let rules = Rules { placement, ..only(&[Goal::Disk]) };
    assert_eq!(disk_shares(&snapshot, &rules), [150.0, 150.0, 90.0, 90.0]);
    settle(&snapshot, &rules);
}

#[test]
fn a_pool_with_next_to_no_traffic_is_not_balanced_for_it() {
    let loud = topic("loud", (0..4).map(|n| busy(&[n % 2], 1, 5.0, 5.0)));
    let quiet = topic("quiet", (0..4).map(|n| busy(&[2 + n % 2], 1, 0.001 * f64::from(n % 2), 0.0)));
    let rules = Rules { placement: vec![only_on("loud", &[0, 1]), only_on("quiet", &[2, 3])], ..Rules::default() };
    assert_eq!(settle(&Snapshot::new(brokers("----"), vec![loud, quiet]), &rules).0.moves, []);
}

#[test]
fn replicas_that_may_not_move_raise_their_brokers_share() {
    let topics = vec![topic("kept", (0..10).map(|_| sized(&[0], 20))), topic("free", (0..20).map(|_| sized(&[1], 5)))];
    let snapshot = Snapshot::new(brokers("---"), topics);
    let pinned = Rules { pinned_topics: patterns("kept"), ..Rules::default() };
    for rules in [pinned, Rules { excluded_topics: patterns("kept"), ..Rules::default() }] {
        assert_eq!(disk_shares(&snapshot, &rules), [200.0, 50.0, 50.0]);
        assert_says(&settle(&snapshot, &rules).0.advice, &["may not move", "broker 0"]);
    }
}

#[test]
fn an_oversized_partition_stays_and_two_are_parted() {
    let with = |giants: &[i32]| {
        let giants = topic("giant", giants.iter().map(|&broker| sized(&[broker], 400)));
        Snapshot::new(brokers("----"), vec![giants, topic("small", (0..40).map(|n| sized(&[n % 4], 3)))])
    };
    let rules = only(&[Goal::Disk]);
    assert_eq!(disk_shares(&with(&[1]), &rules), [40.0, 400.0, 40.0, 40.0]);
    let (plan, _) = settle(&with(&[1]), &rules);
    assert!(plan.moves.iter().all(|step| &*step.topic == "small"));
    assert_says(&plan.advice, &["giant-0 alone is 400", "more partitions"]);

    let (plan, _) = settle(&with(&[1, 1]), &rules);
    assert_eq!(plan.moves.iter().filter(|step| &*step.topic == "giant").count(), 1);
}

#[test]
fn a_compacted_or_internal_topic_is_never_told_to_add_partitions() {
    for (name, compacted) in [("__consumer_offsets", true), ("__transaction_state", false), ("changelog", true)] {
        let huge = Topic { compacted, ..topic(name, [sized(&[0, 1, 2], 400)]) };
        let orders = topic("orders", (0..12).map(|n| sized(&[n % 6, (n + 1) % 6, (n + 2) % 6], 5)));
        let (plan, _) = balance(&Snapshot::new(brokers("------"), vec![huge, orders]), &only(&[Goal::Disk]));
        assert!(plan.moves.iter().all(|step| &*step.topic == "orders" || !step.copies()));
        assert_says(&plan.advice, &[name, "log cleaner"]);
        assert!(
            !plan.advice.iter().any(|line| line.contains("more partitions") || line.contains("smaller partitions"))
        );
    }
}

#[test]
fn the_share_beside_an_oversized_partition_has_room_for_the_other_loads() {
    let with = |gib| {
        let small = topic("small", (0..39).map(|n| sized(&[n % 4], gib)));
        Snapshot::new(brokers("----"), vec![topic("giant", [sized(&[3], 400)]), small])
    };
    let rules = only(&[Goal::Disk, Goal::Replicas]);
    assert_eq!(disk_shares(&with(3), &rules), [30.0, 30.0, 30.0, 427.0]);
    settle(&with(3), &rules);
    // Nine more replicas would take 72 GiB, but the share grows by no more than the tolerance.
    assert_eq!(disk_shares(&with(8), &rules), [90.67, 90.67, 90.67, 440.0]);
}
