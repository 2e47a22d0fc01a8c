//! The canary's writes over our own connections, for the logins that librdkafka cannot keep.

use std::{collections::BTreeMap, time::Duration};

use bytes::BytesMut;
use futures::future::join_all;
use jiff::Timestamp;
use kafka_protocol::{
    ResponseError::NotLeaderOrFollower,
    messages::{
        ProduceRequest,
        produce_request::{PartitionProduceData, TopicProduceData},
    },
    records::*,
};
use tokio::time::{Instant, timeout};

use super::KEY;
use crate::{
    kafka::{
        delay::millis,
        errors::{Acl, check},
        router::Router,
        wire::{Address, Pool, text},
    },
    model::{
        admin::ClusterError,
        ids::BrokerId,
        signals::{LONGEST_DELAY, Reading},
    },
};

const ALL_ACKS: i16 = -1;

/// `partitions` has one for each broker to write to.
pub async fn slowest_write(
    router: &Router,
    topic: &str,
    partitions: BTreeMap<BrokerId, i32>,
) -> Result<Reading, String> {
    let routes = router.routes().await.map_err(|error| error.to_string())?;
    let writes = partitions.iter().filter_map(|(broker, &partition)| {
        let write = timed_write(&router.pool, routes.brokers.get(broker)?, topic, partition);
        Some(async move { (broker, timeout(LONGEST_DELAY, write).await) })
    });
    let answers = join_all(writes).await;
    let some_answered = answers.iter().any(|(_, answer)| matches!(answer, Ok(Ok(_))));
    let mut slowest = None;
    for (broker, answer) in answers {
        let delay = match answer {
            Ok(Ok(delay)) => delay,
            Err(_) => Some(LONGEST_DELAY),
            // A producer would go on trying.
            Ok(Err(ClusterError::Unreachable(_) | ClusterError::NotNow(_))) if some_answered => Some(LONGEST_DELAY),
            Ok(Err(error)) => return Err(error.to_string()),
        };
        slowest = slowest.max(delay.map(|delay| (delay, broker)));
    }
    let (delay, broker) = slowest.ok_or_else(|| format!("the leaders of the topic {topic} have just changed"))?;
    Ok(millis(delay, format!("broker {broker}")))
}

/// Absent when the broker no longer leads the partition.
async fn timed_write(
    pool: &Pool,
    address: &Address,
    topic: &str,
    partition: i32,
) -> Result<Option<Duration>, ClusterError> {
    let request = request(topic, partition)?;
    // This logs in, which is no part of a write.
    pool.peer(address).await?;
    let start = Instant::now();
    let reply = pool.write(address, &request, start + Pool::PATIENCE).await?;
    for answer in reply.responses.iter().flat_map(|topic| &topic.partition_responses) {
        if answer.error_code == NotLeaderOrFollower.code() {
            return Ok(None);
        }
        let doing = format!("write to the topic {topic}");
        check(answer.error_code, answer.error_message.as_ref(), doing, Acl::Topic("Write", topic))?;
    }
    Ok(Some(start.elapsed()))
}

fn request(topic: &str, partition: i32) -> Result<ProduceRequest, ClusterError> {
    let record = Record {
        transactional: false,
        control: false,
        delete_horizon: false,
        partition_leader_epoch: NO_PARTITION_LEADER_EPOCH,
        producer_id: NO_PRODUCER_ID,
        producer_epoch: NO_PRODUCER_EPOCH,
        timestamp_type: TimestampType::Creation,
        offset: 0,
        sequence: NO_SEQUENCE,
        timestamp: Timestamp::now().as_millisecond(),
        key: Some(KEY.into()),
        value: Some(KEY.into()),
        headers: Default::default(),
    };
    let (mut batch, options) = (BytesMut::new(), RecordEncodeOptions { version: 2, compression: Compression::None });
    RecordBatchEncoder::encode(&mut batch, [&record], &options)
        .map_err(|error| ClusterError::Refused(format!("cannot encode a record: {error}")))?;
    let data = PartitionProduceData::default().with_index(partition).with_records(Some(batch.freeze()));
    let data = TopicProduceData::default().with_name(text(topic).into()).with_partition_data(vec![data]);
    let patience = Pool::PATIENCE.as_millis() as i32;
    Ok(ProduceRequest::default().with_acks(ALL_ACKS).with_timeout_ms(patience).with_topic_data(vec![data]))
}
