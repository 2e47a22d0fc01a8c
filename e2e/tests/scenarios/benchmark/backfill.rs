//! A day of a large cluster's series, scraped once a minute, in a real Prometheus.

use std::collections::{BTreeMap, HashMap};

use evenkeel_e2e::admin::Layout;
use evenkeel_e2e::fake::RECORD_BYTES;
use evenkeel_e2e::http;
use evenkeel_e2e::prelude::*;
use evenkeel_e2e::remote_write::{self, encode_labels, encode_samples, encode_series};

const MINUTE: i64 = 60;
const DAY: i64 = 24 * 60 * MINUTE;
/// Prometheus takes nothing that is an hour older than its newest sample.
const STRETCH: i64 = 50 * MINUTE;
const REQUEST_BYTES: usize = 8 << 20;

/// Bytes a second over the day. Traffic has been twice that for the last hour, and each byte is read twice.
pub fn rate(topic: &str, partition: i32) -> f64 {
    let rank = topic.rsplit('-').next().and_then(|number| number.parse::<u32>().ok()).unwrap_or_default() % 50;
    f64::from(100_000 / (1 + rank)) * f64::from(1 + partition % 3)
}

/// What a rate of one has come to at a time, which counts from the present. Real counters never rise evenly.
pub fn written(time: i64) -> f64 {
    (2 * DAY + time + (time + 3600).max(0)) as f64 + (time as f64).sin()
}

struct Series {
    labels: Vec<u8>,
    rate: f64,
    is_log: bool,
}

fn all_series(layout: &Layout) -> Vec<Series> {
    let (mut all, mut counters) = (Vec::new(), BTreeMap::<_, f64>::new());
    let mut add = |name: &str, broker: BrokerId, labels: &str, rate, is_log| {
        let origin = format!("job=kafka,namespace=kafka,pod=kafka-{broker},instance=10.0.0.{broker}:9404");
        all.push(Series { labels: encode_labels(name, &format!("{origin},{labels}")), rate, is_log });
    };
    for ((topic, partition), replicas) in layout {
        let (rate, labels) = (rate(topic, *partition), format!("topic={topic},partition={partition}"));
        for of in [format!("topic={topic}"), String::new()] {
            *counters.entry((replicas[0], of)).or_default() += rate;
        }
        for &broker in replicas {
            add("kafka_log_log_size", broker, &labels, rate, true);
            add("kafka_log_log_logendoffset", broker, &labels, rate / RECORD_BYTES as f64, true);
            add("kafka_log_log_logstartoffset", broker, &labels, 0.0, true);
        }
    }
    for ((broker, labels), rate) in counters {
        add("kafka_server_brokertopicmetrics_bytesin_total", broker, &labels, rate, false);
        add("kafka_server_brokertopicmetrics_bytesout_total", broker, &labels, 2.0 * rate, false);
        if labels.is_empty() {
            add("process_cpu_seconds_total", broker, "", 1.0, false);
        }
    }
    all
}

/// The counters have the whole day, and the logs its two ends. `now` may be in the future, as the last samples are.
pub fn start(layout: &Layout, now: i64) -> Result<Prometheus> {
    let prometheus = Prometheus::scraping(&[])?;
    // Blocks of two hours are the dearest to query, and the quickest to make.
    prometheus.restart_with(&["--storage.tsdb.max-block-duration=2h".to_owned()])?;
    wait_until("Prometheus is ready", || http::get(&format!("{}/-/ready", prometheus.url())))?;
    let all = all_series(layout);
    for from in (-DAY - 20 * MINUTE..20 * MINUTE).step_by(STRETCH as usize) {
        let has_logs = from < -DAY || from + STRETCH > -20 * MINUTE;
        let (mut request, mut samples) = (Vec::new(), HashMap::new());
        for Series { labels, rate, .. } in all.iter().filter(|series| has_logs || !series.is_log) {
            let times = (from..from + STRETCH).step_by(MINUTE as usize);
            let encoded = || encode_samples(times.map(|time| (now + time, (rate * written(time)).floor())));
            request.extend_from_slice(&encode_series(labels, samples.entry(rate.to_bits()).or_insert_with(encoded)));
            if request.len() > REQUEST_BYTES {
                remote_write::send(&prometheus.url(), &std::mem::take(&mut request))?;
            }
        }
        remote_write::send(&prometheus.url(), &request)?;
    }
    wait_up_to(seconds(900), "Prometheus has written its blocks, and is idle", || {
        let before = prometheus.own_metric("process_cpu_seconds_total")?;
        std::thread::sleep(seconds(3));
        let used = prometheus.own_metric("process_cpu_seconds_total")? - before;
        let in_memory = now as f64 - prometheus.own_metric("prometheus_tsdb_head_min_time_seconds")?;
        ensure!(used < 0.1 && in_memory < 3.0 * 3600.0, "it has used {used} s, and has {in_memory} s in memory");
        Ok(())
    })?;
    Ok(prometheus)
}
