//! Each kind of work, each rule, and what a plan says about itself.

use super::*;
use crate::{
    load::Skip,
    model::{
        plan::Purpose,
        rules::{BrokerSet, ForTopics, Placement},
        snapshot::{NO_LEADER, Traffic},
    },
    planner::check::{Flaw, Violation},
};

fn rotated(count: i32, gib: u64) -> impl Iterator<Item = Partition> {
    (0..count).map(move |n| sized(&[n % 3, (n + 1) % 3, (n + 2) % 3], gib))
}

#[test]
fn a_drain_moves_only_the_draining_replicas() {
    let (plan, after) = run(&cluster("abcaab", rotated(6, 1)), &draining(&[0]), &request(Kind::Drain));
    assert_eq!(loads(&after, Goal::Replicas), [0.0, 6.0, 6.0, 3.0, 3.0, 0.0]);
    assert!(plan.moves.iter().all(|step| step.serves == Purpose::Drain));
    assert_eq!(plan.cost.lower_bound_bytes, plan.cost.bytes_to_copy);
}

#[test]
fn a_drain_that_cannot_fit_names_the_cause_and_blocks_no_repair() {
    let mut full = cluster("abca", rotated(3, 10));
    full.brokers[3].capacity.disk_bytes = Some(Bytes(20 * GIB));
    let cases = [
        (cluster("abc", rotated(3, 1)), draining(&[0]), "replication factor"),
        (cluster("abcab", rotated(3, 1)), Rules { exclude: ids(&[3]), ..draining(&[0]) }, "fewer racks"),
        (full, draining(&[0]), "disk limit"),
        (cluster("abca", rotated(3, 1)), Rules { pinned_topics: patterns("t"), ..draining(&[0]) }, "pinned"),
    ];
    for (snapshot, rules, cause) in cases {
        for kind in [Kind::Drain, Kind::Balance] {
            let impossible = plan(&snapshot, &rules, &request(kind)).unwrap_err();
            assert_eq!(impossible.brokers, [BrokerId(0)]);
            assert_says(&[impossible.to_string()], &["cannot drain broker 0", "t-", cause]);
        }
        for kind in [Kind::Repair, Kind::Demote] {
            run(&snapshot, &rules, &request(kind));
        }
    }
}

#[test]
fn a_drain_that_only_just_fits_is_planned() {
    let partitions =
        [busy(&[0], 40, 5.0, 0.0), sized(&[0], 30), sized(&[0], 30), busy(&[1], 15, 5.0, 0.0), sized(&[2], 50)];
    let mut snapshot = cluster("---", partitions);
    snapshot.brokers.iter_mut().for_each(|broker| broker.capacity.disk_bytes = Some(Bytes(100 * GIB)));
    let (_, after) = run(&snapshot, &draining(&[0]), &request(Kind::Drain));
    assert_eq!(loads(&after, Goal::Disk), [0.0, 85.0, 80.0].map(|gib| gib * GIB as f64));
}

#[test]
fn a_small_budget_still_buys_progress() {
    let rules = Rules { max_bytes_per_plan: Some(Bytes(GIB)), ..only(&[Goal::Disk]) };
    assert_eq!(balance(&cluster("--", (0..120).map(|_| sized(&[0], 1))), &rules).0.moves.len(), 1);
}

#[test]
fn a_whole_rack_can_be_drained() {
    let (_, after) = run(&cluster("abcb", rotated(3, 1)), &draining(&[0]), &request(Kind::Drain));
    assert!(after.partitions().all(|(_, partition)| racks(&after, partition) == "bbc"));
}

#[test]
fn a_repair_starts_with_the_fewest_live_copies_and_skips_what_is_offline() {
    let partition = |replicas: &[i32], isr: &[i32]| Partition {
        isr: Some(ids(isr)),
        leader: Some(isr.first().map_or(NO_LEADER, |&id| BrokerId(id))),
        ..sized(replicas, 1)
    };
    let partitions = [partition(&[0, 1, 8], &[0, 1]), partition(&[8, 9, 2], &[2]), partition(&[8, 9], &[])];
    let request = PlanRequest { lost: ids(&[8, 9]), ..request(Kind::Repair) };
    let (plan, _) = run(&cluster("abc", partitions), &Rules::default(), &request);
    assert_eq!(plan.moves.iter().map(|step| step.partition).collect::<Vec<_>>(), [1, 0]);
    assert_says(&plan.warnings, &["offline", "t-2"]);
}

#[test]
fn a_demoted_broker_ends_leading_nothing_preferred_or_not() {
    let stand_in = Partition { leader: Some(BrokerId(0)), ..sized(&[1, 0], 1) };
    let snapshot = cluster("---", [sized(&[0, 1], 1), stand_in, sized(&[2, 0], 1), sized(&[0], 1)]);
    let (plan, after) = run(&snapshot, &Rules { demote: ids(&[0]), ..Rules::default() }, &request(Kind::Demote));
    let leaders: Vec<_> = after.partitions().filter_map(|(_, partition)| partition.leader()).collect();
    assert_eq!(leaders, ids::<Vec<_>>(&[1, 1, 2, 0]));
    assert!(plan.moves.len() == 2 && plan.moves.iter().all(|step| step.serves == Purpose::Demote && !step.copies()));
    assert_says(&plan.advice, &["t-3", "demoted"]);
}

/// Broker 2 is down, and broker 0 leads both partitions.
fn with_a_dead_broker(racks: &str) -> Snapshot {
    let partition = |replicas| Partition { leader: Some(BrokerId(0)), isr: Some(ids(&[0, 1])), ..sized(replicas, 1) };
    let mut snapshot = cluster(racks, [partition(&[0, 2, 1]), partition(&[2, 0, 1])]);
    snapshot.brokers[2].down = true;
    snapshot
}

#[test]
fn leadership_goes_to_the_replica_in_sync_while_a_third_is_dead() {
    let rules = Rules { demote: ids(&[0]), drain: ids(&[2]), ..Rules::default() };
    let (plan, after) = run(&with_a_dead_broker("---"), &rules, &request(Kind::Demote));
    assert!(plan.advice.is_empty() && after.partitions().all(|(_, p)| p.leader() == Some(BrokerId(1))));
}

#[test]
fn a_dead_broker_that_is_drained_is_repaired_as_far_as_there_is_room() {
    let repair = PlanRequest { lost: ids(&[2]), ..request(Kind::Repair) };
    let (plan, after) = run(&with_a_dead_broker("----"), &draining(&[2]), &repair);
    assert!(plan.moves.iter().all(|step| step.serves == Purpose::Repair));
    assert_eq!(loads(&after, Goal::Replicas), [2.0, 2.0, 0.0, 2.0]);

    let (plan, _) = run(&with_a_dead_broker("---"), &draining(&[2]), &repair);
    assert_eq!(plan.moves, []);
    assert_says(&plan.advice, &["t-0", "rebuilt", "too few brokers"]);

    let replication_factor = vec![ForTopics { topics: patterns("t"), value: 2 }];
    let (_, after) = run(&with_a_dead_broker("---"), &Rules { replication_factor, ..draining(&[2]) }, &repair);
    assert_eq!(loads(&after, Goal::Replicas), [2.0, 2.0, 0.0]);
}

#[test]
fn a_displaced_leader_is_elected_in_routine_plans_only() {
    let snapshot = cluster("--", [Partition { leader: Some(BrokerId(1)), ..sized(&[0, 1], 1) }, sized(&[1, 0], 1)]);
    assert_eq!(judged(&snapshot, &Rules::default()).displaced, 1);
    for (kind, elections) in [(Kind::Leadership, 1), (Kind::Fill, 1), (Kind::Balance, 1), (Kind::Demote, 0)] {
        let (plan, _) = run(&snapshot, &Rules::default(), &request(kind));
        assert_eq!(plan.moves.len(), elections);
        assert!(plan.moves.iter().all(|step| step.from == step.to && step.serves == Purpose::PreferredLeader));
    }
}

#[test]
fn skewed_traffic_is_balanced_by_leaders_before_any_copy() {
    let led = |n: i32| busy(&[n % 4, (n + 1) % 4, (n + 2) % 4], 1, 0.0, f64::from(1 + n % 4));
    let (plan, _) = balance(&cluster("----", (0..48).map(led)), &Rules::default());
    assert!(plan.goals.iter().all(|goal| goal.met) && !plan.moves.is_empty());
    assert_eq!(plan.cost.replicas_to_copy, 0);
}

#[test]
fn leadership_can_follow_recent_traffic() {
    let recent = |n: i32| Traffic { bytes_in_per_sec: Rate(0.0), bytes_out_per_sec: Rate(f64::from(1 + n % 3) * 1e6) };
    let partitions = (0..).zip(rotated(18, 1)).map(|(n, rest)| Partition { recent: Some(recent(n)), ..rest });
    let snapshot = cluster("abc", partitions);
    assert_eq!(run(&snapshot, &Rules::default(), &request(Kind::Leadership)).0.moves, []);
    let (plan, _) =
        run(&snapshot, &Rules::default(), &PlanRequest { horizon: Horizon::Recent, ..request(Kind::Leadership) });
    assert!(!plan.moves.is_empty() && plan.goals.iter().all(|goal| goal.met));
}

#[test]
fn cpu_is_evened_by_moving_the_traffic_that_causes_it() {
    let mut snapshot = cluster("--", (0..20).map(|n| busy(&[n % 2, 1 - n % 2], 1, 0.0, 1.0)));
    (snapshot.brokers[0].cpu_cores, snapshot.brokers[1].cpu_cores) = (Some(6.0), Some(2.0));
    let (plan, _) = balance(&snapshot, &only(&[Goal::Cpu]));
    assert!(plan.goals[0].met && plan.moves.iter().all(|step| step.to[0] == BrokerId(1) && !step.copies()));

    snapshot.brokers[1].cpu_cores = None;
    assert_says(&balance(&snapshot, &only(&[Goal::Cpu])).0.warnings, &["cpu goal is skipped"]);
}

#[test]
fn an_unknown_load_skips_its_goal_unless_the_partition_is_offline() {
    let unknown = Partition { replicas: ids(&[0]), ..Partition::default() };
    let with = |partition| cluster("--", [sized(&[0], 5), sized(&[0], 5), partition]);
    let rules = only(&[Goal::Disk]);
    assert_eq!(judged(&with(unknown.clone()), &rules).skipped, [(Goal::Disk, Skip::Unknown)]);
    let (plan, _) = balance(&with(unknown.clone()), &rules);
    assert_eq!(plan.moves, []);
    assert_says(&plan.warnings, &["disk goal is skipped", "1 partition has no size"]);
    assert_eq!(balance(&with(Partition { leader: Some(NO_LEADER), ..unknown }), &rules).0.moves.len(), 1);
}

#[test]
fn with_no_sizes_the_fewest_replicas_move() {
    let bare = |n: i32| Partition { replicas: ids(&[n % 3, (n + 1) % 3]), ..Partition::default() };
    let (plan, _) = balance(&cluster("----", (0..60).map(bare)), &Rules::default());
    assert_eq!(plan.cost.replicas_to_copy, 27);
}

#[test]
fn excluded_brokers_and_topics_stay_as_they_are() {
    let on = |name, broker| topic(name, (0..6).map(|_| sized(&[broker], 2)));
    let snapshot = Snapshot::new(brokers("-----"), vec![on("audit", 0), on("free", 0), on("parked", 1)]);
    let rules = Rules { exclude: ids(&[1, 2]), excluded_topics: patterns("audit"), ..Rules::default() };
    let (plan, after) = balance(&snapshot, &rules);
    assert_eq!(loads(&after, Goal::Replicas), [6.0, 6.0, 0.0, 3.0, 3.0]);
    assert_says(&plan.advice, &["broker 0", "may not move"]);
    let (_, after) = balance(&snapshot, &Rules { drain: ids(&[0]), ..rules });
    assert_eq!(loads(&after, Goal::Replicas), [0.0, 6.0, 0.0, 6.0, 6.0]);
}

#[test]
fn placement_keeps_a_topic_on_and_off_brokers() {
    let placement = Placement {
        partitions: Default::default(),
        topics: patterns("t"),
        only: Some(BrokerSet { racks: ["a".into(), "b".into()].into(), ..BrokerSet::default() }),
        avoid: BrokerSet { ids: ids(&[0]), ..BrokerSet::default() },
    };
    let rules = Rules { placement: vec![placement], ..Rules::default() };
    let snapshot = cluster("abca", (0..4).map(|_| sized(&[0, 2], 1)));
    assert_eq!(judged(&snapshot, &rules).misplaced, 4);
    let (_, after) = balance(&snapshot, &rules);
    assert_eq!((loads(&after, Goal::Replicas), judged(&after, &rules).misplaced), (vec![0.0, 4.0, 0.0, 4.0], 0));
}

#[test]
fn a_lower_replication_factor_keeps_the_racks() {
    let mut snapshot = cluster("aab", [sized(&[0, 1, 2], 1)]);
    snapshot.topics[0].min_isr = Some(2);
    let rules = Rules { replication_factor: vec![ForTopics { topics: patterns("t"), value: 2 }], ..only(&[]) };
    let (plan, _) = balance(&snapshot, &rules);
    assert_eq!(plan.moves[0].to, ids::<Vec<_>>(&[0, 2]));
}

#[test]
fn a_limit_outranks_the_band_and_too_little_room_says_how_many_brokers_to_add() {
    let mut rules = only(&[Goal::Disk]);
    rules.limits.replicas = Some(3);
    let snapshot =
        cluster("--", (0..4).map(|n| if n == 0 { sized(&[0], 30) } else { sized(&[1], 1) }).chain([sized(&[0], 3)]));
    assert!(loads(&balance(&snapshot, &rules).1, Goal::Replicas).iter().all(|&count| count <= 3.0));

    let (plan, _) = balance(&cluster("--", (0..11).map(|n| sized(&[n % 2], 1))), &rules);
    assert_says(&plan.advice, &["past its replicas limit", "Add 2 brokers"]);
}

#[test]
fn a_hot_partition_is_named_and_the_rest_is_still_balanced() {
    let partitions = (0..12).map(|n| busy(&[0, 1], 2, 0.0, if n == 5 { 40.0 } else { 1.0 }));
    let (plan, _) = balance(&cluster("---", partitions), &Rules::default());
    assert_says(&plan.advice, &["networkOut", "t-5 alone is 40.0 MiB/s"]);
    assert!(plan.goals.iter().all(|goal| goal.met));
}

#[test]
fn a_partition_written_faster_than_the_throttle_moves_only_when_it_must() {
    let snapshot = cluster("----", (0..4).map(|_| busy(&[0, 1], 5, 45.0, 0.0)));
    assert_eq!(balance(&snapshot, &Rules::default()).0.cost.replicas_to_copy, 0);
    let (plan, _) = run(&snapshot, &draining(&[0]), &request(Kind::Drain));
    assert_says(&plan.warnings, &["cannot outrun", "54.0 MiB/s", "t-0"]);
}

/// Written at 40% of the default throttle.
fn busy_triple() -> Snapshot {
    cluster("----", [busy(&[0, 1, 2], 30, 20.0, 0.0)])
}

#[test]
fn live_replication_keeps_no_partition_from_being_drained_rebuilt_or_balanced() {
    let mut one_dead = busy_triple();
    (one_dead.brokers[2].down, one_dead.topics[0].partitions[0].isr) = (true, Some(ids(&[0, 1])));
    let cases = [
        (busy_triple(), draining(&[0]), request(Kind::Drain)),
        (one_dead, Rules::default(), PlanRequest { lost: ids(&[2]), ..request(Kind::Repair) }),
        (cluster("----", (0..4).map(|_| busy(&[0, 1, 2], 30, 20.0, 0.0))), Rules::default(), request(Kind::Balance)),
    ];
    for (mut snapshot, rules, request) in cases {
        snapshot.brokers.iter_mut().for_each(|broker| broker.capacity.disk_bytes = Some(Bytes(500 * GIB)));
        let (plan, _) = run(&snapshot, &rules, &request);
        assert!(plan.cost.replicas_to_copy > 0 && plan.warnings.is_empty(), "{plan:#?}");
    }
}

#[test]
fn a_copy_gains_by_the_throttle_less_its_own_writes_however_many_followers_there_are() {
    for snapshot in [busy_triple(), cluster("--", [busy(&[0], 30, 20.0, 0.0)])] {
        let (plan, _) = run(&snapshot, &draining(&[0]), &request(Kind::Drain));
        assert_eq!(plan.cost.expected_seconds, 30 * 1024 / (50 - 20));
    }
}

#[test]
fn between_equal_moves_the_copy_stays_in_the_leaders_zone() {
    for (racks, nearest) in [("aab", 1), ("aba", 2)] {
        let (plan, _) = run(&cluster(racks, [sized(&[0], 1)]), &draining(&[0]), &request(Kind::Drain));
        assert_eq!((plan.moves[0].to[0], plan.cost.bytes_across_zones), (BrokerId(nearest), Bytes(0)));
    }
}

#[test]
fn the_cost_has_the_price_and_the_time_at_the_throttle() {
    let request =
        PlanRequest { price_per_gib_across_zones: Some(0.02), throttle: Rate(MIB as f64), ..request(Kind::Drain) };
    let (plan, _) = run(&cluster("abb", [sized(&[0, 1], 10)]), &draining(&[1]), &request);
    assert_eq!((plan.cost.bytes_across_zones, plan.cost.price), (Bytes(10 * GIB), Some(0.2)));
    assert_eq!(plan.cost.expected_seconds, 10 * 1024);
}

#[test]
fn the_worst_broker_comes_first_with_or_without_a_budget() {
    let held =
        [(0, 14), (1, 22), (2, 8), (3, 8), (4, 8)].into_iter().flat_map(|(id, n)| (0..n).map(move |_| sized(&[id], 1)));
    let snapshot = cluster("-----", held);
    let (plan, _) = balance(&snapshot, &only(&[Goal::Disk]));
    assert!(plan.moves[..5].iter().all(|step| step.from == [BrokerId(1)] && step.serves == Purpose::Goal(Goal::Disk)));
    let (plan, _) = balance(&snapshot, &Rules { max_bytes_per_plan: Some(Bytes(4 * GIB)), ..only(&[Goal::Disk]) });
    assert!(plan.moves.len() == 4 && plan.moves.iter().all(|step| step.from == [BrokerId(1)]));
}

#[test]
fn the_checker_rejects_each_kind_of_bad_plan() {
    let mut snapshot = cluster("abcabcc", [Partition { isr: Some(ids(&[0, 1])), ..sized(&[0, 1, 2], 10) }]);
    snapshot.brokers[5].down = true;
    snapshot.brokers[6].capacity.disk_bytes = Some(Bytes(10 * GIB));
    let (rules, request) = (draining(&[0]), request(Kind::Balance));
    let (good, _) = run(&snapshot, &rules, &request);
    let verdict = |to: &[i32], rules: &Rules| {
        let mut plan = good.clone();
        let step = &mut plan.moves[0];
        step.to = ids(to);
        step.bytes = Bytes(step.gained().count() as u64 * 10 * GIB);
        plan.cost.bytes_to_copy = step.bytes;
        check(&snapshot, rules, &request, &plan).unwrap_err()
    };
    let id = good.moves[0].id();
    let flaws = [
        (&[3, 1][..], Flaw::ReplicationFactor),
        (&[3, 3, 2], Flaw::BrokerTwice),
        (&[3, 1, 5], Flaw::Destination(BrokerId(5))),
        (&[4, 1, 2], Flaw::Racks),
        (&[2, 1, 3], Flaw::Leader(BrokerId(2))),
    ];
    for (to, flaw) in flaws {
        assert_eq!(verdict(to, &rules), Violation::Move(id.clone(), flaw));
    }
    assert_eq!(verdict(&[3, 1, 6], &rules), Violation::Limit(BrokerId(6), Goal::Disk));
    assert_eq!(verdict(&[1, 0, 2], &rules), Violation::NotDrained(id.clone()));
    let pinned = Rules { pinned_topics: patterns("t"), ..rules.clone() };
    assert_eq!(verdict(&[3, 1, 2], &pinned), Violation::Move(id.clone(), Flaw::Untouchable));
    let excluded = Rules { excluded_topics: patterns("t"), ..rules.clone() };
    assert_eq!(verdict(&[3, 4, 2], &excluded), Violation::Move(id, Flaw::Unneeded));

    let pair = cluster("--", [sized(&[0], 10), sized(&[0], 10)]);
    let tight = Rules { max_bytes_per_plan: Some(Bytes(GIB)), ..rules.clone() };
    assert!(matches!(check(&pair, &tight, &request, &run(&pair, &rules, &request).0), Err(Violation::Budget { .. })));
}

#[test]
fn a_demoted_broker_hands_over_to_a_draining_one_if_there_is_no_other() {
    let snapshot = cluster("---", [sized(&[0, 1], 1), sized(&[0, 1, 2], 1)]);
    let (plan, _) = run(&snapshot, &Rules { demote: ids(&[0]), ..draining(&[1]) }, &request(Kind::Demote));
    let mut leaders: Vec<_> = plan.moves.iter().map(|step| (step.partition, step.to[0].0)).collect();
    leaders.sort();
    assert_eq!(leaders, [(0, 1), (1, 2)]);
}
