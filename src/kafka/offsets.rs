//! Reads where each replica's own log starts and ends, and a leader's high watermark.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::join_all;
use kafka_protocol::{
    ResponseError,
    messages::{
        ListOffsetsRequest, ListOffsetsResponse,
        list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic},
    },
};

use super::{
    patience::Party,
    router::Router,
    wire::{Address, Pool, text},
};
use crate::model::{
    admin::{ClusterError, LogEndQuery, LogEnds},
    ids::PartitionId,
};

const LATEST: i64 = -1;
const EARLIEST: i64 = -2;

/// By the replica id that asks for it.
#[derive(Clone, Copy, PartialEq)]
pub enum End {
    /// Only the leader answers.
    HighWatermark = -1,
    /// Followers answer too.
    Log = -2,
}

/// A partition that the broker does not answer for is absent.
pub async fn ends(
    pool: &Pool,
    address: &Address,
    partitions: &BTreeSet<PartitionId>,
    end: End,
) -> Result<BTreeMap<PartitionId, i64>, ClusterError> {
    Ok(offsets(pool.read(address, &request(partitions, end, LATEST)).await?, end))
}

pub async fn starts(
    pool: &Pool,
    address: &Address,
    partitions: &BTreeSet<PartitionId>,
) -> Result<BTreeMap<PartitionId, i64>, ClusterError> {
    Ok(offsets(pool.read(address, &request(partitions, End::Log, EARLIEST)).await?, End::Log))
}

pub async fn log_ends(router: &Router, query: &LogEndQuery) -> LogEnds {
    let Ok(routes) = router.routes().await else { return LogEnds::new() };
    let asked = query.iter().filter(|(_, partitions)| !partitions.is_empty()).filter_map(|(&broker, partitions)| {
        let (pool, address, partitions) =
            (router.pool.clone(), routes.brokers.get(&broker)?.clone(), partitions.clone());
        let party = Party::Broker(address.clone());
        let reply = router.patience.wait_for(party, async move { ends(&pool, &address, &partitions, End::Log).await });
        Some(async move { (broker, reply.await) })
    });
    let mut ends = LogEnds::new();
    for (broker, reply) in join_all(asked).await {
        let reply =
            reply.inspect_err(|error| tracing::debug!(%broker, %error, "a broker's log ends could not be read"));
        ends.extend(reply.into_iter().flatten().map(|(partition, offset)| ((broker, partition), offset)));
    }
    ends
}

fn offsets(reply: ListOffsetsResponse, end: End) -> BTreeMap<PartitionId, i64> {
    let mut offsets = BTreeMap::new();
    for topic in reply.topics {
        let name = topic.name.as_str().into();
        for log in &topic.partitions {
            let offset = match ResponseError::try_from_code(log.error_code) {
                None if log.offset >= 0 => log.offset,
                // A new leader hides its high watermark until that has reached where its log ended.
                Some(ResponseError::OffsetNotAvailable) if end == End::HighWatermark => 0,
                _ => continue,
            };
            offsets.insert(PartitionId::new(&name, log.partition_index), offset);
        }
    }
    offsets
}

fn request(partitions: &BTreeSet<PartitionId>, end: End, timestamp: i64) -> ListOffsetsRequest {
    let partitions: Vec<_> = partitions.iter().collect();
    let topics = partitions.chunk_by(|a, b| a.topic == b.topic).map(|of_topic| {
        let asked = of_topic
            .iter()
            .map(|id| ListOffsetsPartition::default().with_partition_index(id.partition).with_timestamp(timestamp));
        ListOffsetsTopic::default().with_name(text(&of_topic[0].topic).into()).with_partitions(asked.collect())
    });
    ListOffsetsRequest::default().with_replica_id((end as i32).into()).with_topics(topics.collect())
}
