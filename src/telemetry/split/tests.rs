use super::{
    super::source::{ByPartition, Growth},
    *,
};
use crate::model::{
    snapshot::{Broker, ReplicaLog},
    units::Bytes,
};

fn topic(replicas: &[&[i32]]) -> Topic {
    let log = |id: &i32| ReplicaLog {
        broker: BrokerId(*id),
        size_bytes: Bytes(1000),
        dir: 0,
        future: false,
        bytes_out_per_sec: Default::default(),
    };
    let partition = |(partition, ids): (i32, &&[i32])| Partition {
        partition,
        replicas: ids.iter().copied().map(BrokerId).collect(),
        size_bytes: Some(Bytes(1000)),
        logs: ids.iter().map(log).collect(),
        ..Partition::default()
    };
    Topic::new("app.events".into(), (0..).zip(replicas).map(partition).collect())
}

fn by_broker(amounts: &[f64]) -> ByBroker {
    (0..).map(BrokerId).zip(amounts.iter().copied()).collect()
}

/// Under the name that an exporter which drops dots would give. A negative value is left out.
fn by_partition(values: &[f64]) -> ByPartition {
    let mut all = ByPartition::default();
    all.entry("app_events").extend((0..).zip(values.iter().copied()).filter(|(_, value)| *value >= 0.0));
    all
}

fn weights(topic: &Topic, total: f64, bytes: &[f64], offsets: &[f64], prices: &[f64]) -> Weights {
    let growth =
        Growth { bytes: by_partition(bytes), offsets: by_partition(offsets), bytes_per_offset: by_partition(prices) };
    Weights::of(topic, total, &growth)
}

fn bytes_in(shares: &[Share]) -> Vec<f64> {
    shares.iter().map(|share| share.bytes_in.round()).collect()
}

#[test]
fn few_large_records_outweigh_many_small_ones() {
    let topic = topic(&[&[0], &[0], &[0]]);
    let found = weights(&topic, 170e3, &[], &[200.0, 50.0, 10.0], &[100.0, 1000.0, 10_000.0]);
    assert_eq!((found.values, found.measured), (vec![20e3, 50e3, 100e3], true));
}

#[test]
fn a_compacted_topic_goes_by_offsets_alone() {
    let topic = Topic { compacted: true, ..topic(&[&[0], &[0]]) };
    assert_eq!(weights(&topic, 100.0, &[], &[30.0, 10.0], &[1.0, 900.0]).values, [75.0, 25.0]);
}

#[test]
fn trimmed_logs_with_no_offsets_share_what_the_others_leave() {
    let found = weights(&topic(&[&[0], &[0], &[0]]), 100.0, &[10.0, -1.0, -1.0], &[], &[]);
    assert_eq!((found.values, found.measured), (vec![10.0, 45.0, 45.0], false));
}

#[test]
fn with_steady_leaders_each_brokers_total_is_kept() {
    let topic = topic(&[&[0, 1], &[0, 1], &[1, 0]]);
    let (counted_in, weights) = (by_broker(&[80.0, 20.0]), weights(&topic, 100.0, &[], &[], &[]));
    let counted = Counted { topic: &topic, bytes_in: &counted_in, bytes_out: &counted_in, weights: &weights };
    assert!(counted.fits_leaders());
    assert_eq!(bytes_in(&counted.split(true, false)), [40.0, 40.0, 20.0]);
}

#[test]
fn a_leader_that_moved_within_the_window_takes_its_whole_load_along() {
    let topic = topic(&[&[0, 1], &[1, 0], &[1, 0]]);
    let weights = weights(&topic, 100.0, &[10.0, 70.0, 20.0], &[], &[]);
    // Broker 0 led the second partition for half of the window, and a fifth of the bytes went uncounted.
    let (counted_in, counted_out) = (by_broker(&[45.0, 35.0]), by_broker(&[90.0, 70.0]));
    let counted = Counted { topic: &topic, bytes_in: &counted_in, bytes_out: &counted_out, weights: &weights };
    assert!(!counted.fits_leaders());
    let shares = counted.split(false, false);
    assert_eq!((bytes_in(&shares), shares[1].bytes_out.round()), (vec![10.0, 70.0, 20.0], 140.0));
}

#[test]
fn consumers_in_one_rack_load_the_followers_there() {
    let topic = topic(&[&[0, 1], &[1, 0]]);
    let brokers = [0, 1].map(|id| Broker::new(BrokerId(id), Some(format!("zone-{id}").into())));
    let snapshot = Snapshot::new(brokers.to_vec(), Vec::new());
    let (counted_in, weights) = (by_broker(&[75.0, 25.0]), weights(&topic, 100.0, &[75.0, 25.0], &[], &[]));
    let from_leaders = Counted { topic: &topic, bytes_in: &counted_in, bytes_out: &counted_in, weights: &weights };
    assert!(!from_leaders.has_follower_reads(&snapshot));

    let from_one_rack = Counted { bytes_out: &by_broker(&[0.0, 100.0]), ..from_leaders };
    assert!(from_one_rack.has_follower_reads(&snapshot));
    let shares = from_one_rack.split(true, true);
    assert_eq!((shares[0].bytes_out, &shares[0].followers_out[..]), (0.0, &[(BrokerId(1), 75.0)][..]));
    assert_eq!(shares[1].bytes_out, 25.0);
}
