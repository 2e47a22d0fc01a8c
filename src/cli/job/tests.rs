use serde_json::{Value, json};

use super::*;
use crate::model::{ids::BrokerDir, units::Bytes};

fn cluster(brokers: Value, partitions: Value) -> Snapshot {
    let topics = json!([{"name": "orders", "id": "first", "minIsr": 2, "partitions": partitions}]);
    serde_json::from_value(json!({"version": 1, "brokers": brokers, "topics": topics})).unwrap()
}

/// Broker 3 has two log dirs of 1,000 bytes, and broker 4 is down.
fn five_brokers() -> Snapshot {
    let dir = |path, volume| json!({"path": path, "volume": volume, "totalBytes": 1000, "usableBytes": 1000});
    let brokers = json!([
        {"id": 0}, {"id": 1}, {"id": 2}, {"id": 3, "logDirs": [dir("/a", 0), dir("/b", 1)]}, {"id": 4, "down": true}
    ]);
    cluster(
        brokers,
        json!([
            {"partition": 0, "replicas": [0, 1, 2], "sizeBytes": 100},
            {"partition": 1, "replicas": [0, 1, 4], "isr": [0, 1], "sizeBytes": 200},
            {"partition": 2, "replicas": [1, 2, 0], "sizeBytes": 5000},
        ]),
    )
}

fn reassigning(partition: i32, replicas: &[i32], dir: Option<&str>) -> Result<Plan, String> {
    let assignment = Assignment {
        partition: PartitionId::new(&"orders".into(), partition),
        replicas: replicas.iter().copied().map(BrokerId).collect(),
        log_dirs: dir.map(|path| BrokerDir::new(BrokerId(3), path)).into_iter().collect(),
    };
    let mut snapshot = five_brokers();
    snapshot.brokers[3].capacity.disk_bytes = Some(Bytes(2000));
    let job = Job::of(Task::Reassignment { assignments: vec![assignment], balances: false });
    job.plan(&snapshot, &Settings::default()).map_err(|failure| failure.to_string())
}

#[test]
fn draining_a_dead_broker_is_a_repair_and_names_what_does_not_fit() {
    let drain = |replicas: &[i32]| {
        let mut snapshot =
            cluster(json!([{"id": 0}, {"id": 1}]), json!([{"partition": 0, "replicas": replicas, "isr": [0]}]));
        snapshot.topics[0].min_isr = None;
        let mut settings = Settings::default();
        settings.rules.drain.insert(BrokerId(7));
        Job::default().plan(&snapshot, &settings).unwrap()
    };
    assert_eq!(drain(&[0, 7]).moves[0].serves, Purpose::Repair);
    assert!(drain(&[0, 1, 7]).advice.iter().any(|line| line.starts_with("orders-0 cannot be rebuilt")));
}

#[test]
fn a_reassignment_file_is_priced_as_it_is_written() {
    let plan = reassigning(0, &[3, 2, 1], Some("/b")).unwrap();
    assert_eq!((plan.moves[0].to.clone(), plan.cost.bytes_to_copy.0), ([3, 2, 1].map(BrokerId).into(), 100));
    assert_eq!(Vec::from_iter(plan.disks.iter().map(|disk| disk.after_percent)), [Some(0), Some(10)]);
    assert_eq!(reassigning(1, &[0, 1, 2], None).unwrap().moves[0].serves, Purpose::Repair);
    assert_eq!(reassigning(0, &[0, 1], None).unwrap().risks.len(), 1);
    assert_eq!(reassigning(0, &[0, 1, 2], None).unwrap().moves, []);
}

#[test]
fn a_reassignment_that_cannot_run_is_refused_with_its_partition() {
    for (refused, cause) in [
        (reassigning(9, &[0, 1, 2], None), "orders-9: it does not exist"),
        (reassigning(0, &[0, 1, 33], None), "orders-0: broker 33 is not in this cluster"),
        (reassigning(0, &[0, 1, 4], None), "orders-0: broker 4 is down"),
        (reassigning(0, &[0], None), "fewer replicas than the 2"),
        (reassigning(0, &[0, 1, 3], Some("/c")), "/c"),
        (reassigning(2, &[1, 2, 3], None), "broker 3 past its disk limit"),
    ] {
        assert!(refused.as_ref().is_err_and(|why| why.contains(cause)), "{cause}: {:?}", refused.err());
    }
}

#[test]
fn a_reviewed_plan_runs_with_new_sizes_but_not_on_changed_partitions() {
    let job = Job::of(Task::Reviewed(Kind::Conform, reassigning(0, &[0, 1, 3], None).unwrap().moves));
    let after = |change: fn(&mut Snapshot)| {
        let mut snapshot = five_brokers();
        change(&mut snapshot);
        job.plan(&snapshot, &Settings::default()).map(|plan| plan.cost.bytes_to_copy.0).map_err(|it| it.to_string())
    };
    assert_eq!(after(|it| it.topics[0].partitions[0].size_bytes = Some(Bytes(150))), Ok(150));
    assert!(
        after(|it| it.topics[0].partitions[0].replicas.reverse()).unwrap_err().contains("orders-0: it has changed")
    );
    assert!(after(|it| it.topics[0].id = Some("second".into())).unwrap_err().contains("made again"));
}
