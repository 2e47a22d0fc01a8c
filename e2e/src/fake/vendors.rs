//! Where other vendors' brokers show something else than the replicas that a partition has.

use bytes::Bytes;
use kafka_protocol::messages::describe_topic_partitions_response::{
    Cursor, DescribeTopicPartitionsResponsePartition, DescribeTopicPartitionsResponseTopic,
};
use kafka_protocol::messages::{DescribeTopicPartitionsRequest, DescribeTopicPartitionsResponse};

use super::{Cluster, Partition, Topic};
use crate::admin::BrokerId;
use crate::admin::wire::topic_name;

pub(super) const DISKLESS: &str = "diskless.enable";
const SWITCH_TAG: i32 = 100;
/// Small, so that every reading takes several.
const PARTITIONS_PER_PAGE: usize = 4;

pub(super) fn is_diskless(topic: &Topic) -> bool {
    topic.overrides.get(DISKLESS).is_some_and(|value| value == "true")
}

/// The leader and the replicas in a client's metadata.
pub(super) fn shown(
    cluster: &Cluster,
    topic: &Topic,
    number: i32,
    partition: &Partition,
    client_id: &str,
) -> (BrokerId, Vec<BrokerId>) {
    let pick = |among: Vec<BrokerId>| among[(number as usize + 1) % among.len()];
    match partition.replicas[..] {
        [_] if is_diskless(topic) => {
            let any = pick(cluster.brokers.keys().copied().collect());
            (any, vec![any])
        }
        _ if is_diskless(topic) => (pick(partition.replicas.clone()), partition.replicas.clone()),
        [leader] if cluster.routes_zones && partition.has_leader() => routed(cluster, leader, client_id),
        _ => (partition.leader, partition.replicas.clone()),
    }
}

/// Each broker is the proxy of its rack, so the cluster must have one in each.
fn routed(cluster: &Cluster, leader: BrokerId, client_id: &str) -> (BrokerId, Vec<BrokerId>) {
    let named = client_id.split('&').find_map(|pair| pair.strip_prefix("automq_az="));
    let zone = named.or(cluster.client_zone.as_deref());
    match cluster.brokers.iter().find(|(_, broker)| broker.rack.as_deref() == zone) {
        Some((&proxy, _)) => (proxy, vec![proxy]),
        None => {
            (leader, [leader].into_iter().chain(cluster.brokers.keys().copied().filter(|&id| id != leader)).collect())
        }
    }
}

/// Only as much as tells a switched partition from another.
pub(super) fn describe_partitions(
    cluster: &Cluster,
    request: DescribeTopicPartitionsRequest,
) -> DescribeTopicPartitionsResponse {
    let start = request.cursor.as_ref().map(|cursor| (cursor.topic_name.as_str(), cursor.partition_index));
    let asked = cluster.topics.iter().filter(|(name, _)| request.topics.iter().any(|it| it.name.as_str() == *name));
    let all = asked.flat_map(|(name, topic)| (0..topic.partitions.len() as i32).map(move |it| (name, it, topic)));
    let mut left = all.filter(|&(name, number, _)| Some((name.as_str(), number)) >= start);
    let page: Vec<_> = left.by_ref().take(PARTITIONS_PER_PAGE).collect();
    let topics = page.chunk_by(|a, b| a.0 == b.0).map(|of_topic| {
        let partitions = of_topic.iter().map(|&(_, number, topic)| {
            let offset = topic.is_switched.then(|| (SWITCH_TAG, Bytes::copy_from_slice(&7_i64.to_be_bytes())));
            DescribeTopicPartitionsResponsePartition::default()
                .with_partition_index(number)
                .with_unknown_tagged_fields(offset.into_iter().collect())
        });
        DescribeTopicPartitionsResponseTopic::default()
            .with_name(Some(topic_name(of_topic[0].0)))
            .with_partitions(partitions.collect())
    });
    let next = left
        .next()
        .map(|(name, number, _)| Cursor::default().with_topic_name(topic_name(name)).with_partition_index(number));
    DescribeTopicPartitionsResponse::default().with_topics(topics.collect()).with_next_cursor(next)
}
