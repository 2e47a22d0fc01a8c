//! Reads where each replica's own log ends.

use std::collections::BTreeSet;

use futures::future::join_all;
use kafka_protocol::messages::{
    ListOffsetsRequest,
    list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic},
};

use super::{patience::Party, router::Router, wire::text};
use crate::model::{
    admin::{LogEndQuery, LogEnds},
    ids::PartitionId,
};

/// Followers answer it too. A consumer's id would reach only the leader, and get its high watermark.
const DEBUGGING_REPLICA_ID: i32 = -2;
const LATEST: i64 = -1;

pub async fn log_ends(router: &Router, query: &LogEndQuery) -> LogEnds {
    let Ok(routes) = router.routes().await else { return LogEnds::new() };
    let asked = query.iter().filter(|(_, partitions)| !partitions.is_empty()).filter_map(|(&broker, partitions)| {
        let (pool, address, request) = (router.pool.clone(), routes.brokers.get(&broker)?.clone(), latest(partitions));
        let party = Party::Broker(address.clone());
        let reply = router.patience.wait_for(party, async move { pool.read(&address, &request).await });
        Some(async move { (broker, reply.await) })
    });
    let mut ends = LogEnds::new();
    for (broker, reply) in join_all(asked).await {
        let reply =
            reply.inspect_err(|error| tracing::debug!(%broker, %error, "a broker's log ends could not be read"));
        for topic in reply.into_iter().flat_map(|reply| reply.topics) {
            let name = topic.name.as_str().into();
            let known = topic.partitions.iter().filter(|log| log.error_code == 0 && log.offset >= 0);
            ends.extend(known.map(|log| ((broker, PartitionId::new(&name, log.partition_index)), log.offset)));
        }
    }
    ends
}

fn latest(partitions: &BTreeSet<PartitionId>) -> ListOffsetsRequest {
    let partitions: Vec<_> = partitions.iter().collect();
    let topics = partitions.chunk_by(|a, b| a.topic == b.topic).map(|of_topic| {
        let asked = of_topic
            .iter()
            .map(|id| ListOffsetsPartition::default().with_partition_index(id.partition).with_timestamp(LATEST));
        ListOffsetsTopic::default().with_name(text(&of_topic[0].topic).into()).with_partitions(asked.collect())
    });
    ListOffsetsRequest::default().with_replica_id(DEBUGGING_REPLICA_ID.into()).with_topics(topics.collect())
}
