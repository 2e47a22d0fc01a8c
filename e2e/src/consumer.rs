//! Reading: a consumer group that can be made to lag, and reading partitions from start to end.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

use crate::admin::PartitionId;
use crate::kafka::Kafka;
use crate::wait::{seconds, wait_until};

const POLL: Duration = Duration::from_millis(100);

/// A group with one member, which commits twice a second. It leaves when it is dropped.
pub struct ConsumerGroup {
    state: Arc<State>,
    member: Option<JoinHandle<()>>,
}

#[derive(Default)]
struct State {
    paused: AtomicBool,
    stopped: AtomicBool,
    consumed: AtomicU64,
}

impl ConsumerGroup {
    /// Joins, and waits for the first record, so the topics need some.
    pub fn start(kafka: &Kafka, group: &str, topics: &[&str]) -> Result<Self> {
        Self::start_in_rack(kafka, group, topics, "")
    }

    /// Fetches from the replicas in this rack, where the brokers have a rack-aware `replica.selector.class`.
    pub fn start_in_rack(kafka: &Kafka, group: &str, topics: &[&str], rack: &str) -> Result<Self> {
        let mut config = config(&kafka.bootstrap(), group);
        let consumer: BaseConsumer = config.set("auto.commit.interval.ms", "500").set("client.rack", rack).create()?;
        consumer.subscribe(topics)?;
        let state = Arc::new(State::default());
        let shared = Arc::clone(&state);
        let this = Self { state, member: Some(thread::spawn(move || consume(&consumer, &shared))) };
        wait_until(&format!("group {group} consumes"), || {
            ensure!(this.consumed() > 0, "it has had no record");
            Ok(())
        })?;
        Ok(this)
    }

    /// Stops taking records but stays in the group, so that its lag grows.
    pub fn pause(&self) {
        self.state.paused.store(true, Ordering::Relaxed);
    }

    pub fn resume(&self) {
        self.state.paused.store(false, Ordering::Relaxed);
    }

    /// Records so far.
    pub fn consumed(&self) -> u64 {
        self.state.consumed.load(Ordering::Relaxed)
    }
}

impl Drop for ConsumerGroup {
    fn drop(&mut self) {
        self.state.stopped.store(true, Ordering::Relaxed);
        self.member.take().map(JoinHandle::join);
    }
}

fn consume(consumer: &BaseConsumer, state: &State) {
    while !state.stopped.load(Ordering::Relaxed) {
        if state.paused.load(Ordering::Relaxed) {
            thread::sleep(POLL);
        } else if let Some(Ok(_)) = consumer.poll(POLL) {
            state.consumed.fetch_add(1, Ordering::Relaxed);
        }
    }
}

fn config(bootstrap: &str, group: &str) -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", bootstrap).set("group.id", group).set("auto.offset.reset", "earliest");
    config.set("fetch.queue.backoff.ms", "10").set("reconnect.backoff.max.ms", "1000");
    config
}

/// The numbers in the keys of all records of these partitions.
pub(crate) fn read_keys<'a>(
    bootstrap: &str,
    partitions: impl Iterator<Item = &'a PartitionId>,
) -> Result<BTreeMap<PartitionId, Vec<u64>>> {
    let mut topics: BTreeMap<&str, BTreeSet<i32>> = BTreeMap::new();
    for (topic, partition) in partitions {
        topics.entry(topic).or_default().insert(*partition);
    }
    let mut keys = BTreeMap::new();
    // One topic at a time, since the notice of a partition's end does not name its topic.
    for (topic, partitions) in topics {
        let found = read_topic(bootstrap, topic, partitions)?;
        keys.extend(found.into_iter().map(|(partition, numbers)| ((topic.to_owned(), partition), numbers)));
    }
    Ok(keys)
}

fn read_topic(bootstrap: &str, topic: &str, mut unfinished: BTreeSet<i32>) -> Result<BTreeMap<i32, Vec<u64>>> {
    let consumer: BaseConsumer = config(bootstrap, "lab-read-back")
        .set("enable.auto.commit", "false")
        .set("enable.partition.eof", "true")
        .set("fetch.wait.max.ms", "50")
        .create()?;
    let mut assignment = TopicPartitionList::new();
    unfinished.iter().try_for_each(|index| assignment.add_partition_offset(topic, *index, Offset::Beginning))?;
    consumer.assign(&assignment)?;
    let (mut keys, mut last_error, mut last_record) = (BTreeMap::<_, Vec<_>>::new(), None, Instant::now());
    while !unfinished.is_empty() {
        ensure!(last_record.elapsed() < seconds(120), "cannot read {topic} {unfinished:?}; last error: {last_error:?}");
        match consumer.poll(POLL) {
            Some(Ok(record)) => {
                let key = record.key().and_then(|key| key.try_into().ok()).context("a record has no number")?;
                keys.entry(record.partition()).or_default().push(u64::from_be_bytes(key));
                last_record = Instant::now();
            }
            Some(Err(KafkaError::PartitionEOF(partition))) => _ = unfinished.remove(&partition),
            Some(Err(error)) => last_error = Some(error),
            None => {}
        }
    }
    Ok(keys)
}
