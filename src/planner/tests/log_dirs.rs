//! Evening the volumes of a broker, and draining a log dir.

use super::*;
use crate::{
    load::log_dirs::undrained,
    model::{
        ids::BrokerDir,
        plan::Purpose,
        snapshot::{LogDir, ReplicaLog},
    },
    planner::{
        check::{Flaw, Violation},
        new_logs::dirs_of_new_replicas,
    },
};

/// Each broker has volumes of these GiB. A partition is its replicas, its GiB, and the dir of each of its logs.
fn jbod(racks: &str, volumes: &[u64], partitions: impl IntoIterator<Item = (Vec<i32>, u64, u16)>) -> Snapshot {
    let partition = |(replicas, gib, dir): (Vec<i32>, u64, u16)| {
        let (size_bytes, bytes_out_per_sec) = (Bytes(gib * GIB), Rate(0.0));
        let log = |&id: &i32| ReplicaLog { broker: BrokerId(id), size_bytes, dir, future: false, bytes_out_per_sec };
        Partition { logs: replicas.iter().map(log).collect(), ..sized(&replicas, gib) }
    };
    let mut snapshot = cluster(racks, partitions.into_iter().map(partition));
    for id in 0..racks.len() {
        let dirs =
            (0..).zip(volumes).zip(gib_by_dir(&snapshot, id as i32, volumes.len())).map(|((at, total), used)| LogDir {
                path: format!("/data/{at}").into(),
                volume: at,
                total_bytes: Some(Bytes(total * GIB)),
                usable_bytes: Some(Bytes((total - used) * GIB)),
                failed: false,
                cordoned: false,
                drained: false,
            });
        snapshot.brokers[id].log_dirs = dirs.collect();
    }
    snapshot
}

fn gib_by_dir(snapshot: &Snapshot, broker: i32, dirs: usize) -> Vec<u64> {
    let logs = || snapshot.partitions().filter_map(|(_, partition)| partition.log_on(BrokerId(broker)));
    (0..dirs)
        .map(|dir| logs().filter(|log| usize::from(log.dir) == dir).map(|log| log.size_bytes.0 / GIB).sum())
        .collect()
}

fn alone(volumes: &[u64], logs: &[(u64, u16)]) -> Snapshot {
    jbod("-", volumes, logs.iter().map(|&(gib, dir)| (vec![0], gib, dir)))
}

/// Twelve partitions of 20 GiB on three brokers, dealt to the first `used` of their dirs.
fn striped(volumes: &[u64], used: i32) -> Snapshot {
    jbod("---", volumes, (0..12).map(|n| ((0..3).map(|next| (n + next) % 3).collect(), 20, (n % used) as u16)))
}

/// With the snapshot as the policy's overlay leaves it.
fn draining_dirs(mut snapshot: Snapshot, dirs: &[(i32, &str)]) -> (Snapshot, Rules) {
    let drain_log_dirs = dirs.iter().map(|&(id, path)| BrokerDir::new(BrokerId(id), path)).collect();
    let rules = Rules { drain_log_dirs, ..Rules::default() };
    rules.overlay(&mut snapshot);
    (snapshot, rules)
}

fn log_dirs(snapshot: &Snapshot, rules: &Rules) -> (bool, bool) {
    let load = judged(snapshot, rules).goals.into_iter().find(|load| load.goal == Goal::LogDirs).unwrap();
    (load.in_band, load.triggered)
}

#[test]
fn a_new_disk_in_every_broker_is_filled_by_one_plan_with_nothing_over_the_network() {
    let (snapshot, rules) = (striped(&[400, 400], 1), Rules::default());
    assert_eq!(log_dirs(&snapshot, &rules), (false, true));
    let (plan, after) = balance(&snapshot, &rules);
    assert!(plan.moves.iter().all(|step| step.from == step.to && step.serves == Purpose::Goal(Goal::LogDirs)));
    assert!((0..3).all(|broker| gib_by_dir(&after, broker, 2) == [120, 120]));
    assert_eq!(plan.cost.bytes_to_copy, Bytes(360 * GIB));
    assert!(plan.goals.iter().all(|goal| goal.met) && plan.advice.is_empty());
    assert_eq!((log_dirs(&after, &rules), balance(&after, &rules).0.moves), ((true, false), vec![]));
}

#[test]
fn volumes_of_unlike_size_end_equally_full_and_other_files_count() {
    let mut snapshot = alone(&[100, 300], &[(5, 0); 16]);
    assert_eq!(gib_by_dir(&balance(&snapshot, &Rules::default()).1, 0, 2), [20, 60]);
    snapshot.brokers[0].log_dirs[1].usable_bytes = Some(Bytes(220 * GIB));
    assert_eq!(gib_by_dir(&balance(&snapshot, &Rules::default()).1, 0, 2), [40, 40]);
}

#[test]
fn nothing_moves_inside_the_band_under_the_noise_or_against_a_rule() {
    let uneven = alone(&[100, 100], &[(5, 0); 8]);
    let loud = Band { ignore_below: (50 * GIB) as f64, ..Band::default_for(Goal::LogDirs) };
    for rules in [
        Rules { log_dirs: None, ..Rules::default() },
        Rules { log_dirs: Some(loud), ..Rules::default() },
        Rules { excluded_topics: patterns("t"), ..Rules::default() },
        Rules { pinned_topics: patterns("t"), ..Rules::default() },
        Rules { exclude: ids(&[0]), ..Rules::default() },
    ] {
        assert_eq!(balance(&uneven, &rules).0.moves, []);
    }
    assert_eq!(run(&uneven, &Rules::default(), &request(Kind::Leadership)).0.moves, []);
    assert_eq!(balance(&alone(&[100, 100], &[(50, 0), (4, 0), (46, 1)]), &Rules::default()).0.moves, []);
    let (plan, off) = (balance(&uneven, &Rules::default()).0, Rules { log_dirs: None, ..Rules::default() });
    let refusal = check(&uneven, &off, &request(Kind::Balance), &plan);
    assert_eq!(refusal, Err(Violation::Move(plan.moves[0].id(), Flaw::Unneeded)));
}

#[test]
fn a_log_too_large_to_share_leaves_the_goal_met_with_advice() {
    let (snapshot, rules) = (alone(&[100, 100], &[(60, 0), (10, 1)]), Rules::default());
    let (plan, _) = balance(&snapshot, &rules);
    assert_eq!((plan.moves.len(), log_dirs(&snapshot, &rules)), (0, (true, false)));
    assert_says(&plan.advice, &["volumes of broker 0 stay uneven"]);
}

#[test]
fn plans_under_a_budget_reach_the_band_even_if_every_log_is_larger() {
    for (budget, plans) in [(45, 9), (5, 18)] {
        let rules = Rules { max_bytes_per_plan: Some(Bytes(budget * GIB)), ..Rules::default() };
        let end = (0..plans).fold(striped(&[400, 400], 1), |snapshot, _| balance(&snapshot, &rules).1);
        assert_eq!(log_dirs(&end, &rules), (true, false));
    }
}

#[test]
fn volumes_of_unknown_size_are_not_evened_and_can_be_drained() {
    let mut snapshot = alone(&[100; 3], &[(5, 0); 8]);
    snapshot.brokers[0].log_dirs.iter_mut().for_each(|dir| (dir.total_bytes, dir.usable_bytes) = (None, None));
    let (plan, _) = balance(&snapshot, &Rules::default());
    assert_eq!(plan.moves, []);
    assert_says(&plan.warnings, &["logDirs", "broker 0", "unknown"]);
    let (snapshot, rules) = draining_dirs(snapshot, &[(0, "/data/0")]);
    assert_eq!(gib_by_dir(&balance(&snapshot, &rules).1, 0, 3), [0, 20, 20]);
}

#[test]
fn drained_dirs_empty_into_their_siblings_and_stay_empty() {
    let (snapshot, rules) = draining_dirs(striped(&[400; 3], 3), &[(1, "/data/1/"), (2, "/data/1")]);
    for kind in [Kind::Drain, Kind::Balance] {
        let (plan, after) = run(&snapshot, &rules, &request(kind));
        assert!(plan.moves.iter().all(|step| step.dirs.is_some() && step.serves == Purpose::Drain));
        assert_eq!([0, 1, 2].map(|broker| gib_by_dir(&after, broker, 3)), [[80, 80, 80], [120, 0, 120], [120, 0, 120]]);
        assert_eq!((plan.cost.bytes_to_copy, plan.cost.lower_bound_bytes), (Bytes(160 * GIB), Bytes(160 * GIB)));
        assert_eq!(balance(&after, &rules).0.moves, []);
    }
}

#[test]
fn only_what_the_siblings_cannot_take_leaves_the_broker() {
    let logs = || [(70, 1), (10, 0), (10, 0), (10, 0)].map(|(gib, dir)| (vec![0], gib, dir));
    let (snapshot, rules) = draining_dirs(jbod("--", &[100, 100], logs()), &[(0, "/data/0")]);
    let (_, after) = run(&snapshot, &rules, &request(Kind::Drain));
    assert_eq!([0, 1].map(|broker| gib_by_dir(&after, broker, 2)), [[0, 80], [10, 10]]);

    let (snapshot, rules) = draining_dirs(jbod("-", &[100, 100], logs()), &[(0, "/data/0")]);
    let refusal = plan(&snapshot, &rules, &request(Kind::Drain)).unwrap_err();
    assert!(refusal.brokers == [BrokerId(0)] && refusal.message.contains("/data/0 on broker 0"), "{refusal}");
}

#[test]
fn the_replicas_of_a_drained_dir_that_has_failed_are_rebuilt_elsewhere() {
    let mut snapshot = jbod("---", &[100, 100], [(vec![1, 0], 10, 0), (vec![1, 0], 10, 1)]);
    snapshot.brokers[0].log_dirs[0].failed = true;
    let lost = &mut snapshot.topics[0].partitions[0];
    (lost.isr, _) = (Some(ids(&[1])), lost.logs.pop());
    let (snapshot, rules) = draining_dirs(snapshot, &[(0, "/data/0")]);
    let (plan, after) = run(&snapshot, &rules, &request(Kind::Drain));
    assert!(plan.moves.len() == 1 && plan.moves[0].to == ids::<Vec<_>>(&[1, 2]) && plan.risks.is_empty());
    assert!(undrained(&after, &rules).is_empty());
}

#[test]
fn new_replicas_are_given_dirs_that_are_open_and_end_equally_full() {
    let snapshot = jbod("--", &[100, 100, 300], vec![(vec![0], 10, 2); 8]);
    let (mut snapshot, mut rules) = draining_dirs(snapshot, &[(1, "/data/0")]);
    rules.drain = ids(&[0]);
    let dirs = dirs_of_new_replicas(&snapshot, &rules, &balance(&snapshot, &rules).0);
    let count = |path: &str| dirs.values().filter(|dir| ***dir == *path).count();
    assert_eq!(["/data/0", "/data/1", "/data/2"].map(count), [0, 2, 6]);
    snapshot.brokers[1].log_dirs[1].failed = true;
    assert!(dirs_of_new_replicas(&snapshot, &rules, &balance(&snapshot, &rules).0).is_empty());
}
