//! Asks Inkless which of its diskless topics were switched from local storage.

use std::collections::BTreeMap;

use kafka_protocol::messages::{
    DescribeTopicPartitionsRequest,
    describe_topic_partitions_request::{Cursor, TopicRequest},
};

use super::{
    router::Routes,
    wire::{Pool, text},
};
use crate::model::{
    admin::ClusterError,
    snapshot::{Snapshot, Topic},
};

/// The tagged field with the offset at which a partition was switched.
const SWITCH_TAG: i32 = 100;
/// A broker's own default limit.
const PARTITIONS_PER_REPLY: i32 = 2000;

/// The snapshot must have its logs and log dirs.
pub async fn find_switched(snapshot: &mut Snapshot, pool: &Pool, routes: &Routes) {
    let diskless: Vec<_> = snapshot.topics.iter().filter(|topic| topic.diskless.is_some()).collect();
    if diskless.is_empty() {
        return;
    }
    let marks = read_marks(&diskless, pool, routes).await.unwrap_or_else(|error| {
        tracing::debug!(%error, "only their logs tell which diskless topics were switched");
        BTreeMap::new()
    });
    for topic in snapshot.topics.iter_mut().filter(|topic| topic.diskless.is_some()) {
        let marks = marks.get(&*topic.name).filter(|marks| marks.any || marks.partitions >= topic.partitions.len());
        topic.find_switch(marks.map(|marks| marks.any), snapshot.brokers.iter());
    }
}

#[derive(Default)]
struct Marks {
    /// Those that were described.
    partitions: usize,
    any: bool,
}

async fn read_marks(topics: &[&Topic], pool: &Pool, routes: &Routes) -> Result<BTreeMap<String, Marks>, ClusterError> {
    let names = topics.iter().map(|topic| TopicRequest::default().with_name(text(&topic.name).into()));
    let mut request = DescribeTopicPartitionsRequest::default()
        .with_topics(names.collect())
        .with_response_partition_limit(PARTITIONS_PER_REPLY);
    let mut marks: BTreeMap<_, _> = topics.iter().map(|topic| (topic.name.to_string(), Marks::default())).collect();
    // A reply holds at least one partition, so this also ends a broker's endless pages.
    for _ in topics.iter().flat_map(|topic| &topic.partitions) {
        let reply = pool.read(&routes.source, &request).await?;
        for topic in &reply.topics {
            let Some(marks) = topic.name.as_ref().and_then(|name| marks.get_mut(name.as_str())) else { continue };
            marks.partitions += topic.partitions.len();
            marks.any |= topic.partitions.iter().any(|it| it.unknown_tagged_fields.contains_key(&SWITCH_TAG));
        }
        let Some(next) = reply.next_cursor else { break };
        request.cursor =
            Some(Cursor::default().with_topic_name(next.topic_name).with_partition_index(next.partition_index));
    }
    Ok(marks)
}
