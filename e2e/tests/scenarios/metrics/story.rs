//! Six hours in the life of a cluster, as an HA pair of Prometheus servers would have scraped it once a minute.
//!
//! `orders` has three partitions whose records differ in size, and consumers read each byte twice. Four hours ago, a
//! batch job wrote to partition 0 for an hour. Two hours ago, broker 1's pod came back at a new address. Within the
//! last five minutes, partition 2 changed its leader and partition 1 gained a replica. `quiet` has no traffic, and
//! broker 3 is new, empty and not scraped yet. A second cluster has the same pod names, the same topic and more traffic.

use evenkeel_e2e::prelude::*;
use evenkeel_e2e::remote_write::Recording;

use super::{Topics, check_near, partitions};

const HOUR: i64 = 3600;
const START: i64 = -6 * HOUR;
const RATES: [f64; 3] = [100e3, 300e3, 600e3];
const RECORD_BYTES: [f64; 3] = [100.0, 1000.0, 10_000.0];
const BATCH_RATE: f64 = 600e3;
const RESTART: i64 = -2 * HOUR;
const LEADER_CHANGE: i64 = -150;
const COPY: std::ops::Range<i64> = -230..-70;

pub const BROKERS: BrokerId = 4;

pub fn topics() -> Topics {
    vec![("orders", vec![vec![0, 1], vec![1, 0, 2], vec![0, 2]]), ("quiet", vec![vec![1, 2]])]
}

/// Bytes written to a partition up to a time, which counts from the present.
fn written(partition: usize, time: i64) -> f64 {
    let batch = if partition == 0 { (time.clamp(-4 * HOUR, -3 * HOUR) + 4 * HOUR) as f64 * BATCH_RATE } else { 0.0 };
    (time - START + 2 * HOUR) as f64 * RATES[partition] + batch
}

/// What a broker has counted from producers since it started.
fn counted(broker: BrokerId, time: i64) -> f64 {
    let between = |partition, from: i64, to: i64| written(partition, to.max(from)) - written(partition, from);
    match broker {
        0 => written(0, time) + between(2, LEADER_CHANGE, time),
        1 if time >= RESTART => between(1, RESTART, time),
        1 => written(1, time),
        _ => written(2, time.min(LEADER_CHANGE)),
    }
}

/// A replica's first and last byte. Retention keeps about an hour, and trims every four minutes.
fn log(broker: BrokerId, partition: usize, time: i64) -> Option<(f64, f64)> {
    let (start, end) = (written(partition, time.div_euclid(240) * 240 - HOUR), written(partition, time));
    let copied = ((time - COPY.start) as f64 / (COPY.end - COPY.start) as f64).min(1.0);
    match (broker, partition) {
        (2, 1) => (copied > 0.0).then_some((start, start + (end - start) * copied)),
        _ => topics()[0].1[partition].contains(&broker).then_some((start, end)),
    }
}

pub fn size(topic: &str, partition: usize) -> u64 {
    log(0, partition, 0).filter(|_| topic == "orders").map_or(0, |(start, end)| (end - start) as u64)
}

/// Goes on into the future, so that the samples are fresh whenever they are asked for.
pub fn recording() -> Recording {
    let (mut recording, now) = (Recording::default(), jiff::Timestamp::now().as_second());
    for (replica, phase) in [("a", 0), ("b", 23)] {
        for broker in 0..3 {
            for time in (START + phase + 7 * i64::from(broker)..600).step_by(60) {
                let address = if broker == 1 && time >= RESTART { 9 } else { broker };
                let origin = format!("prometheus_replica={replica},pod=kafka-{broker}");
                let mut add = |cluster: &str, name: &str, labels: &str, value| {
                    recording.add(name, &format!("{origin},{cluster},{labels}"), now + time, value);
                };
                let ours = format!("namespace=prod,instance=10.0.0.{address}:9404");
                scrape(broker, time, 1.0, &mut |name, labels, value| add(&ours, name, labels, value));
                let theirs = format!("namespace=test,instance=10.0.1.{broker}:9404");
                scrape((broker + 1) % 3, time, 9.0, &mut |name, labels, value| add(&theirs, name, labels, value));
            }
        }
    }
    recording
}

fn scrape(broker: BrokerId, time: i64, scale: f64, add: &mut dyn FnMut(&str, &str, f64)) {
    let bytes = scale * counted(broker, time);
    // Kafka drops a topic's meters from a broker that leads none of it.
    let leads = broker != 2 || time < LEADER_CHANGE;
    for labels in ["", "topic=orders"].into_iter().filter(|labels| leads || labels.is_empty()) {
        add("kafka_server_brokertopicmetrics_bytesin_total", labels, bytes);
        add("kafka_server_brokertopicmetrics_bytesout_total", labels, 2.0 * bytes);
    }
    let mut add_log = |labels: &str, start: f64, end: f64, record: f64| {
        add("kafka_log_log_size", labels, scale * (end - start));
        add("kafka_log_log_logstartoffset", labels, scale * start / record);
        add("kafka_log_log_logendoffset", labels, scale * end / record);
    };
    for (partition, record) in RECORD_BYTES.into_iter().enumerate() {
        if let Some((start, end)) = log(broker, partition, time) {
            add_log(&format!("topic=orders,partition={partition}"), start, end, record);
        }
    }
    if broker != 0 {
        add_log("topic=quiet,partition=0", 0.0, 0.0, 1.0);
    }
}

pub fn check(snapshot: &Value) -> Result<()> {
    for (at, partition) in partitions(snapshot, "orders")?.iter().enumerate() {
        let lasting = RATES[at] + if at == 0 { BATCH_RATE / 6.0 } else { 0.0 };
        for (figures, rate) in [(partition, lasting), (&partition["recent"], RATES[at])] {
            check_near(&figures["bytesInPerSec"], rate, 0.05).with_context(|| format!("in {partition}"))?;
            check_near(&figures["bytesOutPerSec"], 2.0 * rate, 0.05).with_context(|| format!("in {partition}"))?;
        }
    }
    check_near(&partitions(snapshot, "quiet")?[0]["bytesInPerSec"], 0.0, 0.0).context("the idle topic")?;
    check_near(&snapshot["peak"]["bytesInPerSec"], RATES.iter().sum::<f64>() + BATCH_RATE, 0.02).context("the peak")
}
