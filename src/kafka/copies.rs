//! Reads the sizes of the logs that copies build, often enough to see single fetches.

use std::{collections::BTreeMap, time::Duration};

use futures::future::try_join_all;
use kafka_protocol::messages::{
    DescribeLogDirsRequest, DescribeLogDirsResponse, describe_log_dirs_request::DescribableLogDirTopic,
};
use tokio::time::{Instant, sleep, timeout};

use super::{router::Router, wire::text};
use crate::model::{
    copies::{Copy, CopySizes},
    ids::{BrokerId, TopicName},
    units::Bytes,
};

/// A follower begins to fetch a new partition within half a second.
const WATCH_FOR: Duration = Duration::from_millis(900);
const PAUSE: Duration = Duration::from_millis(8);
const TIME_ALLOWED: Duration = Duration::from_secs(2);

pub async fn watch(router: &Router, copies: &[Copy]) -> Vec<CopySizes> {
    let Ok(routes) = router.routes().await else { return Vec::new() };
    let requests = requests(copies);
    let (start, mut reads) = (Instant::now(), Vec::new());
    while start.elapsed() < WATCH_FOR {
        let asked = start.elapsed();
        let replies =
            try_join_all(
                requests.iter().map(|(broker, request)| {
                    let address = routes.brokers.get(broker);
                    async move {
                        router.pool.read(address.ok_or(())?, request).await.map(|reply| (broker, reply)).map_err(drop)
                    }
                }),
            );
        let Ok(Ok(replies)) = timeout(TIME_ALLOWED, replies).await else { break };
        let replies: BTreeMap<_, _> = replies.into_iter().collect();
        let sizes = copies.iter().map(|copy| size(&replies[&copy.receiver], copy)).collect();
        reads.push(CopySizes { asked, answered: start.elapsed(), sizes });
        sleep(PAUSE).await;
    }
    reads
}

fn requests(copies: &[Copy]) -> BTreeMap<BrokerId, DescribeLogDirsRequest> {
    let mut logs: BTreeMap<BrokerId, BTreeMap<&TopicName, Vec<i32>>> = BTreeMap::new();
    for Copy { partition, receiver, .. } in copies {
        logs.entry(*receiver).or_default().entry(&partition.topic).or_default().push(partition.partition);
    }
    let topic = |(name, partitions): (&TopicName, Vec<i32>)| {
        DescribableLogDirTopic::default().with_topic(text(name).into()).with_partitions(partitions)
    };
    let request = |topics: BTreeMap<_, _>| {
        DescribeLogDirsRequest::default().with_topics(Some(topics.into_iter().map(topic).collect()))
    };
    logs.into_iter().map(|(broker, topics)| (broker, request(topics))).collect()
}

/// A log that is yet to be made has no bytes.
fn size(reply: &DescribeLogDirsResponse, copy: &Copy) -> Bytes {
    let topics =
        reply.results.iter().flat_map(|dir| &dir.topics).filter(|it| *it.name.as_str() == *copy.partition.topic);
    let mut logs = topics.flat_map(|topic| &topic.partitions);
    let log = logs.find(|log| log.partition_index == copy.partition.partition && !log.is_future_key);
    Bytes(log.and_then(|log| u64::try_from(log.partition_size).ok()).unwrap_or_default())
}
