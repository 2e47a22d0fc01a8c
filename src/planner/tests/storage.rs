//! Several log dirs, tiered storage and shared storage.

use super::*;
use crate::{
    model::{
        plan::Purpose,
        snapshot::{LogDir, Moving, ReplicaLog, Storage},
    },
    planner::check::{Flaw, Violation},
};

/// A dir of 100 GiB on a volume of its own.
fn dir(volume: u32, used_gib: u64) -> LogDir {
    LogDir {
        path: format!("/data/{volume}").into(),
        volume,
        total_bytes: Some(Bytes(100 * GIB)),
        usable_bytes: Some(Bytes((100 - used_gib) * GIB)),
        failed: false,
        cordoned: false,
        drained: false,
    }
}

/// Broker 0 holds 90 GiB in its first dir, and has a second; broker 1 is empty.
fn one_full_dir(second: LogDir) -> Snapshot {
    let log = ReplicaLog {
        broker: BrokerId(0),
        size_bytes: Bytes(6 * GIB),
        dir: 0,
        future: false,
        bytes_out_per_sec: Rate(0.0),
    };
    let mut snapshot = cluster("--", (0..15).map(|_| Partition { logs: vec![log.clone()], ..sized(&[0], 6) }));
    snapshot.brokers[0].log_dirs = vec![dir(0, 90), second];
    snapshot.brokers[1].log_dirs = vec![dir(0, 0)];
    snapshot
}

#[test]
fn space_is_freed_inside_the_broker_where_that_is_enough() {
    let (snapshot, rules) = (one_full_dir(dir(1, 10)), Rules::default());
    assert_eq!(judged(&snapshot, &rules).over_limit, [(BrokerId(0), Goal::Disk)]);
    let (plan, after) = run(&snapshot, &rules, &request(Kind::Repair));
    let [step] = &plan.moves[..] else { panic!("{plan:#?}") };
    assert_eq!(
        (&*step.dirs.as_ref().unwrap().to, step.serves, step.bytes),
        ("/data/1", Purpose::Limit, Bytes(6 * GIB))
    );
    assert_eq!(judged(&after, &rules).over_limit, []);
}

#[test]
fn replicas_leave_the_broker_when_its_other_dir_is_full_cordoned_or_the_same_volume() {
    let siblings =
        [dir(1, 82), LogDir { cordoned: true, ..dir(1, 0) }, LogDir { path: "/data/1".into(), ..dir(0, 90) }];
    for sibling in siblings {
        let (plan, _) = run(&one_full_dir(sibling), &Rules::default(), &request(Kind::Repair));
        assert!(plan.moves.len() == 1 && plan.moves[0].to == [BrokerId(1)]);
    }
}

#[test]
fn a_broker_with_a_failed_dir_moves_nothing_between_its_other_dirs() {
    let (mut snapshot, rules, request) = (one_full_dir(dir(1, 0)), Rules::default(), request(Kind::Repair));
    let (inside, _) = run(&snapshot, &rules, &request);
    snapshot.brokers[0].log_dirs.push(LogDir { failed: true, ..dir(2, 0) });
    let (plan, after) = run(&snapshot, &rules, &request);
    assert!(plan.moves.len() == 1 && plan.moves[0].dirs.is_none() && plan.moves[0].to == [BrokerId(1)]);
    assert_eq!(judged(&after, &rules).over_limit, []);
    assert_eq!(check(&snapshot, &rules, &request, &inside), Err(Violation::Move(inside.moves[0].id(), Flaw::Dirs)));
}

#[test]
fn only_the_excess_that_is_not_being_deleted_calls_for_moves() {
    let (mut snapshot, rules) = (one_full_dir(dir(1, 82)), Rules::default());
    snapshot.brokers[0].log_dirs[0] = dir(0, 96);
    for (freeing, moves) in [(0, 2), (6, 1), (12, 0)] {
        snapshot.brokers[0].freeing = [(0, Bytes(freeing * GIB))].into();
        let (plan, _) = run(&snapshot, &rules, &request(Kind::Repair));
        assert_eq!((plan.moves.len(), plan.advice), (moves, vec![]));
        assert_eq!(judged(&snapshot, &rules).over_limit.is_empty(), moves == 0);
    }
}

#[test]
fn logs_that_are_yet_to_be_deleted_leave_no_room() {
    let mut snapshot = one_full_dir(dir(1, 82));
    snapshot.brokers[1].log_dirs = vec![dir(0, 82)];
    snapshot.brokers[1].freeing = [(0, Bytes(80 * GIB))].into();
    assert_eq!(run(&snapshot, &Rules::default(), &request(Kind::Repair)).0.moves, []);
}

#[test]
fn a_broker_whose_dirs_are_all_closed_gains_nothing() {
    let mut snapshot = one_full_dir(dir(1, 82));
    snapshot.brokers[1].log_dirs = vec![LogDir { cordoned: true, ..dir(0, 0) }, LogDir { failed: true, ..dir(1, 0) }];
    let (plan, _) = balance(&snapshot, &Rules::default());
    assert_eq!(plan.moves, []);
    assert_says(&plan.advice, &["broker 1", "cordoned"]);
    assert_says(&plan.advice, &["log dir of broker 0"]);
}

#[test]
fn only_the_replicas_of_a_failed_dir_are_rebuilt() {
    let log =
        ReplicaLog { broker: BrokerId(1), size_bytes: Bytes(GIB), dir: 0, future: false, bytes_out_per_sec: Rate(0.0) };
    let behind = Partition { isr: Some(ids(&[0])), ..sized(&[0, 1], 1) };
    let snapshot = cluster("---", [sized(&[0, 1], 1), Partition { logs: vec![log], ..behind.clone() }, behind]);
    let (plan, _) = run(&snapshot, &Rules::default(), &PlanRequest { lost_dirs: ids(&[1]), ..request(Kind::Repair) });
    let [step] = &plan.moves[..] else { panic!("{plan:#?}") };
    assert_eq!((step.partition, &step.to), (2, &ids(&[0, 2])));
}

#[test]
fn shared_storage_is_balanced_by_few_moves_that_copy_nothing() {
    let partitions = (0..24).map(|n| busy(&[n % 3], 500, f64::from(1 + n % 3) * 5.0, 0.0));
    let mut snapshot = cluster("---", partitions);
    snapshot.topics[0].storage = Storage::Shared;
    let (plan, _) = run(&snapshot, &only(&[Goal::Disk, Goal::NetworkIn]), &request(Kind::Leadership));
    assert_eq!(plan.goals.iter().map(|goal| (goal.goal, goal.met)).collect::<Vec<_>>(), [(Goal::NetworkIn, true)]);
    assert_eq!((plan.moves.len(), plan.cost.bytes_to_copy, plan.cost.replicas_to_copy), (3, Bytes(0), 0));
}

#[test]
fn in_a_mixed_cluster_the_free_moves_come_first_and_tiered_topics_cost_their_local_bytes() {
    let stored = |name, storage| Topic { storage, ..topic(name, (0..4).map(|_| busy(&[0], 3, 1.0, 0.0))) };
    let snapshot =
        Snapshot::new(brokers("--"), vec![stored("diskless", Storage::Shared), stored("tiered", Storage::Tiered)]);
    let (plan, _) = balance(&snapshot, &only(&[Goal::NetworkIn]));
    assert!(plan.moves.len() == 4 && plan.moves.iter().all(|step| step.storage == Storage::Shared));
    let (plan, _) = run(&snapshot, &Rules { drain: ids(&[0]), ..Rules::default() }, &request(Kind::Drain));
    assert_eq!(plan.cost.bytes_to_copy, Bytes(12 * GIB));
}

#[test]
fn a_volume_that_a_move_in_flight_frees_gets_no_repair() {
    let mut snapshot = one_full_dir(dir(1, 10));
    let partition = &mut snapshot.topics[0].partitions[0];
    partition.moving = Some(Box::new(Moving { adding: ids(&[1]), removing: ids(&[0]) }));
    (partition.replicas, partition.isr, partition.leader) = (ids(&[1, 0]), Some(ids(&[0])), Some(BrokerId(0)));
    assert_eq!(run(&snapshot, &Rules::default(), &request(Kind::Repair)).0.moves, []);
}

#[test]
fn advice_on_shared_storage_does_not_ask_for_replicas_to_move() {
    let mut snapshot = cluster("--", (0..3).map(|n| busy(&[n % 2], 1, 5.0, 0.0)));
    snapshot.topics[0].storage = Storage::Shared;
    let (plan, _) = run(&snapshot, &only(&[Goal::NetworkIn]), &request(Kind::Leadership));
    assert_says(&plan.advice, &["networkIn", "More and smaller partitions"]);
    assert!(!plan.advice.concat().contains("bytes"), "{:?}", plan.advice);
}
