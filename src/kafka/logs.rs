//! Reads the first offset, the last offset and the size of each partition's log on its leader.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, stream};
use kafka_protocol::messages::{DescribeLogDirsRequest, describe_log_dirs_request::DescribableLogDirTopic};
use tokio::time::Instant;

use super::{
    offsets::{End, ends, starts},
    router::Router,
    wire::{Address, Pool, text},
};
use crate::model::{
    admin::ClusterError,
    ids::{BrokerId, PartitionId},
    offsets::{LogReading, OffsetReading},
    snapshot::Snapshot,
    units::Bytes,
};

/// Their replies share the room of a metadata read, which may run at the same time.
pub const BROKERS_AT_A_TIME: usize = 8;

pub async fn read(router: &Router, snapshot: &Snapshot) -> OffsetReading {
    let (began, mut reading) = (Instant::now(), OffsetReading::default());
    let routes = match router.routes().await {
        Ok(routes) => routes,
        Err(error) => return OffsetReading { failure: Some(error.to_string()), ..reading },
    };
    let mut led = BTreeMap::<_, BTreeSet<_>>::new();
    for (topic, partition) in snapshot.partitions() {
        if let Some(leader) = partition.leader().filter(|&leader| snapshot.is_up(leader)) {
            led.entry(leader).or_default().insert(PartitionId::new(&topic.name, partition.partition));
        }
    }
    let asked: Vec<_> = (led.iter())
        .filter_map(|(&broker, ids)| Some(of_broker(&router.pool, (broker, routes.brokers.get(&broker)?), ids, began)))
        .collect();
    let mut answers = stream::iter(asked).buffered(BROKERS_AT_A_TIME);
    while let Some(answer) = answers.next().await {
        match answer {
            Ok(logs) => reading.logs.extend(logs),
            Err(error) => _ = reading.failure.get_or_insert(error.to_string()),
        }
    }
    reading
}

async fn of_broker(
    pool: &Pool,
    (broker, address): (BrokerId, &Address),
    partitions: &BTreeSet<PartitionId>,
    began: Instant,
) -> Result<Vec<(PartitionId, LogReading)>, ClusterError> {
    // Together, so that both count the same records.
    let (ends, sizes) = tokio::try_join!(ends(pool, address, partitions, End::Log), sizes(pool, address, partitions))?;
    let after = began.elapsed();
    let starts = starts(pool, address, partitions).await?;
    let log = |(id, end)| {
        let log = LogReading { broker, start: *starts.get(&id)?, end, size: *sizes.get(&id)?, after };
        Some((id, log))
    };
    Ok(ends.into_iter().filter_map(log).collect())
}

async fn sizes(
    pool: &Pool,
    address: &Address,
    partitions: &BTreeSet<PartitionId>,
) -> Result<BTreeMap<PartitionId, Bytes>, ClusterError> {
    let partitions: Vec<_> = partitions.iter().collect();
    let topics = partitions.chunk_by(|a, b| a.topic == b.topic).map(|of_topic| {
        let numbers = of_topic.iter().map(|id| id.partition).collect();
        DescribableLogDirTopic::default().with_topic(text(&of_topic[0].topic).into()).with_partitions(numbers)
    });
    let request = DescribeLogDirsRequest::default().with_topics(Some(topics.collect()));
    let mut sizes = BTreeMap::new();
    for topic in pool.read(address, &request).await?.results.iter().flat_map(|dir| &dir.topics) {
        let name = topic.name.as_str().into();
        for log in topic.partitions.iter().filter(|log| !log.is_future_key) {
            let size = u64::try_from(log.partition_size).ok();
            sizes.extend(size.map(|size| (PartitionId::new(&name, log.partition_index), Bytes(size))));
        }
    }
    Ok(sizes)
}
