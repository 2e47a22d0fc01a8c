//! Numbered records, and the proof that every acknowledged one is still there.

use std::collections::{BTreeMap, BTreeSet};
use std::iter;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{BaseRecord, DeliveryResult, Producer, ProducerContext, ThreadedProducer};
use rdkafka::{ClientConfig, ClientContext, Message};

use crate::admin::PartitionId;
use crate::consumer::read_keys;
use crate::kafka::Kafka;
use crate::wait::{seconds, wait_until, wait_up_to};
use crate::{KIB, locked};

/// With its key and framing, a record takes about [`RECORD_BYTES`] in the log.
const PAYLOAD: [u8; 1000] = [b'.'; 1000];
const RECORD_BYTES: u64 = 1024;
/// Eight just fit a follower's fetch of 1 MiB. One that is cut off is sent twice, and counts against a throttle twice.
static BULK_PAYLOAD: [u8; BULK_BYTES as usize - 128] = [b'.'; _];
const BULK_BYTES: u64 = 128 * KIB;
const TICK: Duration = Duration::from_millis(200);
/// A new leader hides its last records from consumers until every follower has fetched from it.
const HIGH_WATERMARK_LAG: Duration = seconds(10);

/// Bytes a second, by partition.
pub type Rates = BTreeMap<PartitionId, u64>;

#[derive(Debug)]
pub struct Summary {
    /// All of these were read back.
    pub acknowledged: usize,
    /// The errors of records that Kafka never acknowledged, each with its count.
    pub refused: BTreeMap<String, usize>,
}

/// An acknowledged record.
#[derive(Clone, Debug)]
pub struct TimedWrite {
    pub partition: PartitionId,
    pub sent: Timestamp,
    /// From sending to acknowledgement.
    pub latency: Duration,
}

/// One producer. It writes nothing until it is given rates.
pub struct Traffic {
    bootstrap: String,
    writer: Arc<Writer>,
    pacers: Vec<JoinHandle<()>>,
}

struct Writer {
    producer: ThreadedProducer<Ledger>,
    rates: Mutex<Rates>,
    sent: AtomicU64,
    repeats_key: AtomicBool,
    stopped: AtomicBool,
}

#[derive(Default)]
struct Ledger {
    /// Each record's number, and when it was acknowledged.
    acknowledged: Mutex<BTreeMap<PartitionId, Vec<(u64, Instant)>>>,
    refused: Mutex<BTreeMap<String, usize>>,
    writes: Mutex<Vec<TimedWrite>>,
}

impl ClientContext for Ledger {}

impl ProducerContext for Ledger {
    /// A record's number, and when it was sent.
    type DeliveryOpaque = Box<(u64, Instant)>;

    fn delivery(&self, result: &DeliveryResult<'_>, record: Self::DeliveryOpaque) {
        let (number, sent_at) = *record;
        match result {
            Ok(message) => {
                let partition = (message.topic().to_owned(), message.partition());
                let latency = sent_at.elapsed();
                let write = TimedWrite { partition: partition.clone(), sent: Timestamp::now() - latency, latency };
                locked(&self.writes).push(write);
                locked(&self.acknowledged).entry(partition).or_default().push((number, Instant::now()));
            }
            Err((error, _)) => self.refuse(error),
        }
    }
}

impl Ledger {
    fn refuse(&self, error: &KafkaError) {
        *locked(&self.refused).entry(error.to_string()).or_default() += 1;
    }
}

impl Traffic {
    /// With `acks=all`.
    pub fn start(kafka: &Kafka) -> Result<Self> {
        Self::start_with_acks(kafka, "all")
    }

    pub fn start_with_acks(kafka: &Kafka, acks: &str) -> Result<Self> {
        Self::start_from(ClientConfig::new(), kafka, acks)
    }

    /// With `acks=all` and no wait of its own before it sends, so that its latencies are the cluster's.
    pub fn start_timed(kafka: &Kafka) -> Result<Self> {
        let mut config = ClientConfig::new();
        config.set("linger.ms", "0").set("socket.nagle.disable", "true");
        // Filling in bulk would otherwise queue a whole GiB.
        config.set("queue.buffering.max.kbytes", "131072");
        Self::start_from(config, kafka, "all")
    }

    /// With `acks=all`, for brokers that take long over every write. An idempotent producer would fall behind there,
    /// since it keeps to five requests on a connection, each for one partition.
    pub fn start_pipelined(kafka: &Kafka) -> Result<Self> {
        let mut config = ClientConfig::new();
        config.set("enable.idempotence", "false").set("linger.ms", "300");
        Self::start_from(config, kafka, "all")
    }

    /// Its records take a small part of their size in the log.
    pub fn start_compressed(kafka: &Kafka) -> Result<Self> {
        let mut config = ClientConfig::new();
        config.set("compression.type", "lz4");
        Self::start_from(config, kafka, "all")
    }

    /// From now on every record has one key, for compaction to remove them. They cannot be verified then.
    pub fn repeat_key(&self) {
        self.writer.repeats_key.store(true, Ordering::Relaxed);
    }

    fn start_from(mut config: ClientConfig, kafka: &Kafka, acks: &str) -> Result<Self> {
        let bootstrap = kafka.bootstrap();
        if config.get("enable.idempotence").is_none() {
            config.set("enable.idempotence", (acks == "all").to_string());
        }
        let producer = config
            .set("bootstrap.servers", &bootstrap)
            .set("acks", acks)
            // A fetch carries at least one whole batch, so small batches let throttled copies advance evenly.
            .set("batch.size", "65536")
            .set("message.timeout.ms", "100000")
            .set("reconnect.backoff.max.ms", "1000")
            .create_with_context(Ledger::default())?;
        let writer = Arc::new(Writer {
            producer,
            rates: Mutex::default(),
            sent: 0.into(),
            repeats_key: false.into(),
            stopped: false.into(),
        });
        let paced = Arc::clone(&writer);
        Ok(Self { bootstrap, writer, pacers: vec![thread::spawn(move || paced.pace())] })
    }

    /// Writes this many bytes to partition 0, 1 and so on at full speed, and waits for the acknowledgements.
    pub fn fill(&self, topic: &str, bytes: impl IntoIterator<Item = u64>) -> Result<()> {
        let counts = bytes.into_iter().map(|bytes| (bytes / RECORD_BYTES) as usize).zip(0..);
        self.write_all(topic, counts.flat_map(|(count, partition)| iter::repeat_n(partition, count)), &PAYLOAD)
    }

    /// Writes this many bytes to each partition in large records, which is many times faster.
    pub fn fill_in_bulk(&self, topic: &str, partitions: i32, bytes: u64) -> Result<()> {
        self.write_all(topic, (0..bytes / BULK_BYTES).flat_map(|_| 0..partitions), &BULK_PAYLOAD)
    }

    fn write_all(&self, topic: &str, partitions: impl Iterator<Item = i32>, payload: &[u8]) -> Result<()> {
        let refused = locked(&self.ledger().refused).clone();
        partitions.for_each(|partition| self.writer.send(topic, partition, payload));
        self.flush()?;
        let now = locked(&self.ledger().refused);
        ensure!(*now == refused, "Kafka refused records for {topic}: {now:?}");
        Ok(())
    }

    /// Sets the bytes a second for partition 0, 1 and so on.
    pub fn set_rates(&self, topic: &str, rates: impl IntoIterator<Item = u64>) {
        let rates = rates.into_iter().zip(0..).map(|(rate, partition)| ((topic.to_owned(), partition), rate));
        locked(&self.writer.rates).extend(rates);
    }

    /// From now on, writes evenly spaced records to these partitions in turn. Rates, by contrast, come in bursts.
    pub fn write_evenly(&mut self, topic: &'static str, partitions: i32, records_a_second: u32) {
        let writer = Arc::clone(&self.writer);
        self.pacers.push(thread::spawn(move || writer.pace_evenly(topic, partitions, seconds(1) / records_a_second)));
    }

    pub fn rates(&self) -> Rates {
        locked(&self.writer.rates).clone()
    }

    /// Stops writing to a topic, and no longer expects its records back. Call it before deleting the topic.
    pub fn abandon(&self, topic: &str) -> Result<()> {
        locked(&self.writer.rates).retain(|(name, _), _| name != topic);
        self.flush()?;
        locked(&self.ledger().acknowledged).retain(|(name, _), _| name != topic);
        Ok(())
    }

    /// The records that were acknowledged since the last call.
    pub fn take_writes(&self) -> Vec<TimedWrite> {
        std::mem::take(&mut *locked(&self.ledger().writes))
    }

    /// Only their latencies, shortest first.
    pub fn take_latencies(&self) -> Vec<Duration> {
        let mut latencies: Vec<_> = self.take_writes().iter().map(|write| write.latency).collect();
        latencies.sort();
        latencies
    }

    /// Stops writing, reads everything back, and fails if an acknowledged record is missing. Reading makes Kafka
    /// create `__consumer_offsets`, so judge the layout first.
    pub fn verify(self) -> Result<Summary> {
        let now = Instant::now();
        self.verify_except(now..now)
    }

    /// The same, but records that were acknowledged in this span may be missing.
    pub fn verify_except(mut self, span: Range<Instant>) -> Result<Summary> {
        self.stop();
        self.flush()?;
        let mut acknowledged = locked(&self.ledger().acknowledged).clone();
        acknowledged.values_mut().for_each(|records| records.retain(|(_, at)| !span.contains(at)));
        ensure!(!acknowledged.is_empty(), "no record was acknowledged, so there is nothing to verify");
        wait_up_to(HIGH_WATERMARK_LAG, "every acknowledged record can be read", || {
            let found = read_keys(&self.bootstrap, acknowledged.keys()).context("reading the records back")?;
            for (partition, numbers) in &acknowledged {
                let found: BTreeSet<_> = found.get(partition).into_iter().flatten().collect();
                let lost: Vec<_> =
                    numbers.iter().map(|(number, _)| number).filter(|number| !found.contains(number)).collect();
                if let Some(first) = lost.first() {
                    bail!(
                        "{partition:?} lost {} of {} acknowledged records, from {first} on",
                        lost.len(),
                        numbers.len()
                    );
                }
            }
            Ok(())
        })?;
        let refused = locked(&self.ledger().refused).clone();
        Ok(Summary { acknowledged: acknowledged.values().map(Vec::len).sum(), refused })
    }

    fn ledger(&self) -> &Ledger {
        self.writer.producer.context()
    }

    /// Waits for an answer to every record that has been sent so far.
    pub fn flush(&self) -> Result<()> {
        wait_until("every record is answered", || {
            let waiting = self.writer.producer.in_flight_count();
            ensure!(waiting == 0, "{waiting} are not");
            Ok(())
        })
    }

    fn stop(&mut self) {
        self.writer.stopped.store(true, Ordering::Relaxed);
        self.pacers.drain(..).for_each(|pacer| _ = pacer.join());
    }
}

impl Drop for Traffic {
    fn drop(&mut self) {
        self.stop();
    }
}

impl Writer {
    /// Sends what is due by the clock, so that rates stay true even when this thread is kept waiting.
    fn pace(&self) {
        let mut due: BTreeMap<PartitionId, f64> = BTreeMap::new();
        let mut last = Instant::now();
        while !self.stopped.load(Ordering::Relaxed) {
            thread::sleep(TICK);
            let elapsed = last.elapsed();
            last += elapsed;
            for (partition, rate) in locked(&self.rates).iter() {
                let records = due.entry(partition.clone()).or_default();
                *records += *rate as f64 * elapsed.as_secs_f64() / RECORD_BYTES as f64;
                (0..*records as u64).for_each(|_| self.send(&partition.0, partition.1, &PAYLOAD));
                *records = records.fract();
            }
        }
    }

    fn pace_evenly(&self, topic: &str, partitions: i32, gap: Duration) {
        let mut due = Instant::now();
        for partition in (0..partitions).cycle().take_while(|_| !self.stopped.load(Ordering::Relaxed)) {
            self.send(topic, partition, &PAYLOAD);
            due += gap;
            thread::sleep(due.saturating_duration_since(Instant::now()));
        }
    }

    fn send(&self, topic: &str, partition: i32, payload: &[u8]) {
        let number = self.sent.fetch_add(1, Ordering::Relaxed);
        let key = if self.repeats_key.load(Ordering::Relaxed) { 0 } else { number }.to_be_bytes();
        let opaque = Box::new((number, Instant::now()));
        let mut record = BaseRecord::with_opaque_to(topic, opaque).partition(partition).key(&key).payload(payload);
        while let Err((error, returned)) = self.producer.send(record) {
            if error.rdkafka_error_code() != Some(RDKafkaErrorCode::QueueFull) || self.stopped.load(Ordering::Relaxed) {
                return self.producer.context().refuse(&error);
            }
            record = returned;
            thread::sleep(TICK);
        }
    }
}
