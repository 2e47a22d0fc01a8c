//! Plans that have too few bytes, too little room or too few brokers to do everything at once.

use rand::Rng;

use super::{properties::seeds, situations::with_disks, *};
use crate::model::plan::Purpose;

/// The plans that it takes until one has no move, and the cluster then.
fn series(snapshot: &Snapshot, rules: &Rules, kind: Kind) -> (Vec<Plan>, Snapshot) {
    let (mut plans, mut now) = (Vec::new(), snapshot.clone());
    loop {
        let (plan, after) = run(&now, rules, &request(kind));
        if plan.moves.is_empty() {
            return (plans, now);
        }
        plans.push(plan);
        now = after;
        assert!(plans.len() < 60, "the plans do not end");
    }
}

#[test]
fn plans_under_a_budget_reach_the_band_for_about_the_bytes_of_one() {
    for (seed, mut random) in seeds(3) {
        let partitions = (0..120).map(|n| sized(&[n % 3, (n + 1) % 3, (n + 2) % 3], random.random_range(1..20)));
        let snapshot = cluster("abcabc", partitions.collect::<Vec<_>>());
        let whole = balance(&snapshot, &Rules::default()).0.cost.bytes_to_copy.0;
        let rules = Rules { max_bytes_per_plan: Some(Bytes(whole / 5)), ..Rules::default() };
        let (plans, after) = series(&snapshot, &rules, Kind::Balance);
        assert!(judged(&after, &rules).goals.iter().all(|load| load.in_band), "seed {seed}");
        let copied: u64 = plans.iter().map(|plan| plan.cost.bytes_to_copy.0).sum();
        assert!(plans.len() >= 5 && copied <= whole + whole / 10, "seed {seed}: {copied} for {whole}");
    }
}

#[test]
fn a_partition_larger_than_the_budget_has_a_plan_to_itself() {
    let snapshot = cluster("----", (0..12).map(|n| sized(&[n % 3, (n + 1) % 3], 20)));
    for (drain, kind, copies) in [(&[][..], Kind::Balance, 6), (&[0], Kind::Drain, 8)] {
        let rules = Rules { max_bytes_per_plan: Some(Bytes(5 * GIB)), ..draining(drain) };
        let (plans, after) = series(&snapshot, &rules, kind);
        assert!(plans.iter().all(|plan| plan.cost.replicas_to_copy == 1));
        assert_eq!(plans.len(), copies);
        assert!(judged(&after, &rules).goals.iter().any(|load| load.goal == Goal::Disk && load.in_band));
    }
}

/// Each of three brokers has 15 GiB of room, and a fourth has a partition of 30.
fn with_scattered_room(small: u64) -> Snapshot {
    let held = (0..210 / small as i32).map(|n| sized(&[n % 3], small));
    with_disks(cluster("----", held.chain([sized(&[3], 30)])), &[100; 4])
}

#[test]
fn a_drain_moves_other_partitions_to_make_room() {
    for kind in [Kind::Drain, Kind::Balance] {
        let (plan, after) = run(&with_scattered_room(5), &Rules { drain: ids(&[3]), ..only(&[]) }, &request(kind));
        assert_eq!((loads(&after, Goal::Disk)[3], plan.cost.bytes_to_copy), (0.0, Bytes(45 * GIB)));
        let purposes: Vec<_> = plan.moves.iter().map(|step| step.serves).collect();
        assert_eq!(purposes, [Purpose::Limit, Purpose::Limit, Purpose::Limit, Purpose::Drain]);
    }
}

#[test]
fn a_drain_is_refused_when_no_room_can_be_made() {
    let refusal = plan(&with_scattered_room(35), &draining(&[3]), &request(Kind::Drain)).unwrap_err();
    assert!(refusal.message.contains("disk limit"), "{refusal}");
}

#[test]
fn a_drain_that_only_just_fits_ends_with_even_counts() {
    for (seed, mut random) in seeds(3) {
        // Every broker had the same partitions, and gave one large and eight small ones to the one that is drained.
        let sizes: Vec<u64> = (0..9).map(|n| random.random_range(if n < 8 { 1..4 } else { 20..30 })).collect();
        let drained = (0..4).flat_map(|_| sizes.iter().map(|&gib| sized(&[4], gib)));
        let snapshot = cluster("-----", (0..40).map(|n| sized(&[n % 4], 40)).chain(drained));
        let disk = (400 + sizes.iter().sum::<u64>()) * 100 / 84;
        for kind in [Kind::Drain, Kind::Balance] {
            let (plan, _) = run(&with_disks(snapshot.clone(), &[disk; 5]), &draining(&[4]), &request(kind));
            assert!(plan.goals.iter().all(|goal| goal.met), "seed {seed}: {kind}");
            assert_eq!(plan.cost.replicas_to_copy, 36, "seed {seed}: {kind}");
        }
    }
}

#[test]
fn a_repair_rebuilds_what_it_can_and_names_the_rest() {
    let short = |replicas: &[i32]| Partition { isr: Some(ids(&replicas[..replicas.len() - 1])), ..sized(replicas, 4) };
    let topics = vec![topic("ledger", [short(&[0, 1, 2])]), topic("metrics", [short(&[0, 2]), short(&[1, 2])])];
    let mut snapshot = Snapshot::new(brokers("---"), topics);
    snapshot.brokers[2].down = true;
    for kind in [Kind::Repair, Kind::Balance] {
        let (plan, after) = run(&snapshot, &draining(&[2]), &PlanRequest { lost: ids(&[2]), ..request(kind) });
        assert_eq!(loads(&after, Goal::Replicas), [3.0, 3.0, 1.0]);
        assert_says(&plan.advice, &["ledger-0", "cannot be rebuilt", "too few brokers"]);
    }
}
