//! What brokers carry while partitions move, beside what they will carry.

use super::*;
use crate::{
    load::assess_now,
    model::snapshot::{Moving, ReplicaLog},
};

fn log(broker: i32, gib: u64) -> ReplicaLog {
    let (broker, size_bytes) = (BrokerId(broker), Bytes(gib * GIB));
    ReplicaLog { broker, size_bytes, dir: 0, future: false, bytes_out_per_sec: Rate(0.0) }
}

fn loads_in(assessment: &Assessment, goal: Goal) -> Vec<f64> {
    let load = assessment.goals.iter().find(|load| load.goal == goal).unwrap();
    load.brokers.iter().map(|broker| broker.load).collect()
}

/// Broker 0 leads a partition of 90 GiB that is on its way to broker 2, which has 30 GiB of it.
fn a_third_copied() -> Snapshot {
    let partition = Partition {
        moving: Some(Box::new(Moving { adding: ids(&[2]), removing: ids(&[0]) })),
        leader: Some(BrokerId(0)),
        isr: Some(ids(&[0, 1])),
        logs: vec![log(0, 90), log(1, 90), log(2, 30)],
        ..busy(&[2, 1, 0], 90, 1.0, 4.0)
    };
    let mut snapshot = cluster("---", [partition]);
    snapshot.brokers[0].capacity.disk_bytes = Some(Bytes(100 * GIB));
    snapshot
}

#[test]
fn a_moving_partition_counts_where_it_is_now() {
    let (snapshot, rules) = (a_third_copied(), Rules::default());
    let (now, target) = (assess_now(&snapshot, &rules, Horizon::Lasting), judged(&snapshot, &rules));
    assert_eq!(loads_in(&now, Goal::Disk), [90.0, 90.0, 30.0].map(|gib| gib * GIB as f64));
    assert_eq!(loads_in(&now, Goal::Replicas), [1.0; 3]);
    assert_eq!(loads_in(&now, Goal::Leaders), [1.0, 0.0, 0.0]);
    assert_eq!(loads_in(&now, Goal::NetworkOut), [6.0 * MIB as f64, 0.0, 0.0]);
    assert_eq!(loads_in(&target, Goal::Disk), [0.0, 90.0, 90.0].map(|gib| gib * GIB as f64));
    assert_eq!((now.over_limit, target.over_limit), (vec![(BrokerId(0), Goal::Disk)], vec![]));
}

#[test]
fn a_new_replica_with_no_log_has_nothing_yet_and_a_copy_between_dirs_counts() {
    let mut snapshot = a_third_copied();
    snapshot.topics[0].partitions[0].logs[2] = ReplicaLog { future: true, ..log(1, 5) };
    let now = assess_now(&snapshot, &Rules::default(), Horizon::Lasting);
    assert_eq!(loads_in(&now, Goal::Disk), [90.0, 95.0, 0.0].map(|gib| gib * GIB as f64));
}

#[test]
fn cpu_and_topic_spread_follow_the_present_replicas_too() {
    let moving = Moving { adding: ids(&[1]), removing: ids(&[0]) };
    let leaving = Partition { moving: Some(Box::new(moving)), leader: Some(BrokerId(0)), ..busy(&[1, 0], 1, 0.0, 1.0) };
    let mut snapshot = cluster("--", [sized(&[0], 1), sized(&[0], 1), leaving.clone(), leaving]);
    (snapshot.brokers[0].cpu_cores, snapshot.brokers[1].cpu_cores) = (Some(6.0), Some(2.0));
    let rules = only(&[Goal::Cpu, Goal::TopicSpread]);
    let now = assess_now(&snapshot, &rules, Horizon::Lasting);
    assert_eq!((loads_in(&now, Goal::Cpu), loads_in(&now, Goal::TopicSpread)), (vec![6.0, 2.0], vec![1.0, 1.0]));
    assert_eq!(loads_in(&judged(&snapshot, &rules), Goal::TopicSpread), [0.0, 0.0]);
}

#[test]
fn with_nothing_moving_the_present_is_the_target() {
    let mut snapshot = a_third_copied();
    let partition = &mut snapshot.topics[0].partitions[0];
    (partition.moving, partition.leader, partition.isr) = (None, None, None);
    let rules = Rules::default();
    assert_eq!(assess_now(&snapshot, &rules, Horizon::Lasting), judged(&snapshot, &rules));
}

#[test]
fn a_broker_that_is_down_leads_nothing_and_has_no_traffic_now() {
    let partition = Partition { leader: Some(BrokerId(1)), isr: Some(ids(&[1, 2])), ..busy(&[0, 1, 2], 2, 1.0, 4.0) };
    let mut snapshot = cluster("---", [partition]);
    snapshot.brokers[0].down = true;
    let now = assess_now(&snapshot, &Rules::default(), Horizon::Lasting);
    assert_eq!(loads_in(&now, Goal::Leaders), [0.0, 1.0, 0.0]);
    assert_eq!(loads_in(&now, Goal::NetworkIn), [0.0, 1.0, 1.0].map(|mib| mib * MIB as f64));
    assert_eq!(loads_in(&now, Goal::NetworkOut), [0.0, 5.0 * MIB as f64, 0.0]);
}
