//! Times small `acks=all` writes of our own, one to each broker that leads a partition of the user's topic.

mod direct;

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use rdkafka::{
    error::RDKafkaErrorCode,
    producer::{BaseProducer, BaseRecord, Producer},
};

use super::{
    client::{Context, LazyClient},
    delay::millis,
    errors::Acl,
    router::Router,
};
use crate::{
    lock::locked,
    model::{
        ids::{BrokerId, TopicName},
        signals::{LONGEST_DELAY, Reading},
        snapshot::Snapshot,
    },
};

/// A compacted topic needs a key, and keeps one record of it.
const KEY: &str = "evenkeel";
const POLL: Duration = Duration::from_millis(1);

pub struct Canary(pub LazyClient);

impl Canary {
    pub async fn write(&self, router: &Router, name: &TopicName, snapshot: &Snapshot) -> Result<Reading, String> {
        let absent =
            || format!("the topic {name} does not exist, or we may not describe it; Evenkeel creates no topic");
        let partitions = snapshot.topic(name).ok_or_else(absent)?.partitions.iter();
        let of_leader: BTreeMap<_, _> = partitions.filter_map(|it| Some((it.leader()?, it.partition))).collect();
        if of_leader.is_empty() {
            return Err(format!("no partition of the topic {name} has a leader"));
        }
        if !self.0.can_log_in() {
            return direct::slowest_write(router, name, of_leader).await;
        }
        let (topic, leaders) = (name.clone(), of_leader.into_iter().map(|(broker, number)| (number, broker)).collect());
        self.0.with(move |producer| slowest_write(producer, &topic, leaders)).await
    }
}

/// `waiting` has the leader of each partition to write to.
fn slowest_write(
    producer: &BaseProducer<Context>,
    topic: &str,
    mut waiting: BTreeMap<i32, BrokerId>,
) -> Result<Reading, String> {
    let (context, doing) = (producer.context(), format!("write to the topic {topic}"));
    // An answer to an earlier write must not pass for one to these.
    let _ = producer.flush(LONGEST_DELAY);
    locked(&context.deliveries).clear();
    locked(&context.last_error).take();
    let start = Instant::now();
    for &partition in waiting.keys() {
        let record = BaseRecord::to(topic).partition(partition).key(KEY).payload(KEY);
        producer.send(record).map_err(|(error, _)| format!("cannot {doing}: {error}"))?;
    }
    let mut last = None;
    while !waiting.is_empty() && start.elapsed() < LONGEST_DELAY {
        producer.poll(POLL);
        for (partition, result) in locked(&context.deliveries).drain(..) {
            match result.map_err(|error| (error.rdkafka_error_code(), error)) {
                Ok(()) => last = waiting.remove(&partition).or(last),
                Err((Some(RDKafkaErrorCode::MessageTimedOut), _)) => {}
                Err((Some(RDKafkaErrorCode::TopicAuthorizationFailed), _)) => {
                    return Err(Acl::Topic("Write", topic).missing(doing).to_string());
                }
                Err((_, error)) => return Err(format!("cannot {doing}: {error}")),
            }
        }
    }
    // A login that fails shows only as writes that time out.
    if let Some(why) = locked(&context.last_error).take().filter(|_| last.is_none()) {
        return Err(format!("cannot {doing}: {why}"));
    }
    let slowest = waiting.into_values().next().or(last);
    Ok(millis(start.elapsed().min(LONGEST_DELAY), slowest.map_or(String::new(), |broker| format!("broker {broker}"))))
}
