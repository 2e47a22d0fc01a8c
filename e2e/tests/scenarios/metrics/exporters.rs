//! Each exporter's real scrape, served to the real Prometheus with its counters running.

use std::sync::LazyLock;
use std::time::Instant;

use axum::extract::Path;
use axum::routing::get;
use evenkeel_e2e::prelude::*;
use evenkeel_e2e::remote_write::Recording;
use evenkeel_e2e::{http, paths};
use regex::Regex;

use super::{Site, check_near, partitions};

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario!(every_dialect_is_detected_mapped_and_read_alike),
        scenario!(exporters_with_fewer_series_give_what_they_can),
    ]
}

/// A file, its dialect, and the labels of the target numbered `#`, whose `ROLE` is broker or controller.
const EXPORTERS: [(&str, &str, &str); 8] = [
    ("strimzi-jmx", "StrimziJmx", "kubernetes_pod_name=my-ROLE-#"),
    ("jmx-example", "JmxExample", "broker_id=#"),
    ("strimzi-reporter", "StrimziReporter", "pod=my-ROLE-#"),
    ("no-rules", "NoRules", ""),
    ("no-rules-lowercase", "NoRulesLowercase", ""),
    ("bitnami", "Bitnami", "pod=kafka-ROLE-#"),
    ("confluent", "Confluent", "hostname=ROLE#.example.com"),
    ("automq", "AutoMQ", ""),
];
/// Bytes a second to each partition of `app.events`. Broker 0 leads the first three, and broker 1 the rest.
const RATES: [f64; 6] = [400e3, 80e3, 20e3, 40e3, 40e3, 160e3];
const CORES: f64 = 0.25;

/// How fast a line's value rises on a broker.
fn slope(line: &str, broker: usize) -> f64 {
    static PARTITION: LazyLock<Regex> = LazyLock::new(|| Regex::new(r#"partition="(\d+)""#).expect("it is valid"));
    let line = line.to_lowercase();
    let has = |text: &str| line.contains(text);
    let partition = PARTITION.captures(&line).and_then(|found| found[1].parse::<usize>().ok());
    let rate = partition.filter(|_| has("app.events")).map_or(0.0, |partition| RATES[partition]);
    let is_metered = has("brokertopicmetrics") && (has("app.events") || !has("topic=")) && !has("rate");
    let led =
        if is_metered && !has("replication") && !has("reassign") { RATES[broker * 3..][..3].iter().sum() } else { 0.0 };
    match partition {
        Some(partition) if has("kafka_network_io_bytes_total") && has("orders") => 1000.0 * (partition + 1) as f64,
        _ if has("bytesin") => led,
        _ if has("bytesout") => 2.0 * led,
        _ if has("log_size") || has(r#"name="size""#) => rate,
        _ if has("logendoffset") => rate / 1000.0,
        _ if has("process_cpu_seconds") || has("jvm_cpu_time_seconds") => CORES,
        _ if has("processcputime") => CORES * 1e9,
        _ if has("not_leader_or_follower") => 50.0,
        _ => 0.0,
    }
}

/// Broker 1 is played by broker 0's scrape, since the two held the same replicas.
fn replay(file: &str, role: &str, number: usize, seconds: f64) -> Result<String> {
    let text = std::fs::read_to_string(paths::repository().join(format!("e2e/data/scrapes/{file}.{role}.prom")))?;
    let advance = |line: &str| match line.rsplit_once(' ').map(|(series, value)| (series, value.parse::<f64>())) {
        Some((series, Ok(value))) if role == "broker" && !line.starts_with('#') => {
            let series = series.replace(r#"id="0""#, &format!(r#"id="{number}""#));
            format!("{series} {}\n", value + seconds * slope(line, number))
        }
        _ => format!("{line}\n"),
    };
    Ok(text.lines().map(advance).collect())
}

fn serve(prometheus: &Prometheus) -> Result<Vec<http::Server>> {
    let (start, mut servers) = (Instant::now(), Vec::new());
    // The controller shares its number with a broker where their pods' names allow that.
    for (role, number) in [("broker", 0), ("broker", 1), ("controller", 0)] {
        let scrape = async move |Path(file): Path<String>| {
            replay(&file, role, number, start.elapsed().as_secs_f64()).map_err(|error| error.to_string())
        };
        let server = http::Server::start(axum::Router::new().route("/{file}", get(scrape)))?;
        for (file, _, label) in EXPORTERS.into_iter().filter(|(file, ..)| *file != "automq" || number == 0) {
            let mut labels = json!({"__metrics_path__": format!("/{file}"), "namespace": file});
            if let Some((name, value)) = label.split_once('=') {
                let number = if role == "controller" && !value.contains("ROLE") { 100 } else { number };
                labels[name] = value.replace("ROLE", role).replace('#', &number.to_string()).into();
            }
            prometheus.add_target(server.address(), labels)?;
        }
        servers.push(server);
    }
    Ok(servers)
}

fn every_dialect_is_detected_mapped_and_read_alike(lab: &Lab) -> Result<()> {
    let prometheus = Prometheus::scraping(&[])?;
    let _exporters = serve(&prometheus)?;
    let events = (0..6).map(|partition| vec![partition / 3, 1 - partition / 3]).collect();
    let kafka = Site::new(lab, 2, &vec![("app.events", events), ("mixed", vec![vec![1, 0]; 3])])?;
    let automq = Site::new(lab, 2, &vec![("orders", vec![vec![1]; 1])])?;
    for (file, dialect, _) in EXPORTERS {
        let settings = json!({"url": prometheus.url(), "window": "12s", "selector": format!("namespace='{file}'")});
        let (site, check): (_, fn(&Value) -> Result<()>) =
            if file == "automq" { (&automq, check_automq) } else { (&kafka, check_kafka) };
        wait_until(&format!("{file} is read"), || check(&site.snapshot(settings.clone())?))?;

        let doctor = site.run("doctor", settings)?.stdout;
        let says = |pattern: &str| Regex::new(pattern).is_ok_and(|pattern| pattern.is_match(&doctor));
        ensure!(says(&format!(r"Dialect\W+{dialect}\b")), "{file}: {doctor}");
        ensure!(says(r"Gate errors\W+0\.0"), "a change of leader is no error, but {file} gives: {doctor}");
        ensure!(says(r"Gate produceLatency\W+\d") == (file != "bitnami"), "{file}: {doctor}");
        ensure!(says("no series for LogStartOffset") == (file == "strimzi-reporter"), "{file}: {doctor}");
    }
    Ok(())
}

fn check_kafka(snapshot: &Value) -> Result<()> {
    for (partition, rate) in partitions(snapshot, "app.events")?.iter().zip(RATES) {
        check_near(&partition["recent"]["bytesInPerSec"], rate, 0.03)?;
        check_near(&partition["recent"]["bytesOutPerSec"], 2.0 * rate, 0.03)?;
    }
    check_near(&partitions(snapshot, "mixed")?[0]["bytesInPerSec"], 0.0, 0.0)?;
    check_near(&snapshot["brokers"][1]["cpuCores"], CORES, 0.03)
}

fn check_automq(snapshot: &Value) -> Result<()> {
    check_near(&partitions(snapshot, "orders")?[0]["bytesInPerSec"], 1000.0, 0.03)?;
    check_near(&snapshot["brokers"][1]["cpuCores"], CORES, 0.03)
}

/// There is no real scrape of these, so their series are made up from their documentation. Each rises at its rate.
const MADE_UP: [(&str, &str, &str, f64); 13] = [
    ("redpanda", "redpanda_cpu_busy_seconds_total", "shard=0", CORES),
    ("redpanda", "redpanda_cpu_busy_seconds_total", "shard=1", CORES),
    ("redpanda", "redpanda_kafka_request_bytes_total", "TOPIC,redpanda_request=produce", 4000.0),
    ("redpanda", "redpanda_kafka_max_offset", "TOPIC,redpanda_partition=0", 30.0),
    ("redpanda", "redpanda_kafka_max_offset", "TOPIC,redpanda_partition=1", 10.0),
    ("redpanda", "redpanda_kafka_request_latency_seconds_bucket", "redpanda_request=produce,le=0.1", 10.0),
    ("redpanda", "redpanda_kafka_request_latency_seconds_bucket", "redpanda_request=produce,le=+Inf", 10.0),
    ("otel", "kafka_network_io_bytes_total", "direction=in", 4000.0),
    ("otel", "kafka_request_failed_total", "type=produce", 7.0),
    ("client", "kafka_brokers", "", 0.0),
    ("totals", "kafka_server_brokertopicmetrics_bytesin_total", "", 4000.0),
    ("no-cpu", "kafka_server_brokertopicmetrics_bytesin_total", "", 4000.0),
    ("no-cpu", "kafka_server_brokertopicmetrics_bytesin_total", "topic=app_events", 4000.0),
];

fn exporters_with_fewer_series_give_what_they_can(lab: &Lab) -> Result<()> {
    let (mut recording, now) = (Recording::default(), jiff::Timestamp::now().as_second());
    for (namespace, name, labels, rate) in MADE_UP {
        let labels = labels.replace("TOPIC", "redpanda_namespace=kafka,redpanda_topic=app.events");
        for age in (0..1800).step_by(15) {
            let labels = format!("namespace={namespace},pod=broker-0,{labels}");
            recording.add(name, &labels, now - 1200 + age, rate * age as f64);
        }
    }
    let prometheus = Prometheus::scraping(&[])?;
    recording.send(&prometheus.url())?;
    let site = Site::new(lab, 1, &vec![("app.events", vec![vec![0]; 2])])?;
    let of = |namespace| json!({"url": prometheus.url(), "selector": format!("namespace='{namespace}'")});
    let check_doctor = |namespace, pattern| -> Result<()> {
        let doctor = site.run("doctor", of(namespace))?.stdout;
        ensure!(Regex::new(pattern)?.is_match(&doctor), "nothing matches {pattern} in {doctor}");
        Ok(())
    };

    let redpanda = site.snapshot(of("redpanda"))?;
    check_near(&partitions(&redpanda, "app.events")?[0]["bytesInPerSec"], 3000.0, 0.01)?;
    check_near(&redpanda["brokers"][0]["cpuCores"], 2.0 * CORES, 0.01)?;
    check_doctor("redpanda", r"Gate produceLatency\W+99\.0")?;
    site.check_unknown(of("otel"), "OpenTelemetry series count bytes for whole brokers")?;
    check_doctor("otel", r"Gate errors\W+7\.0")?;
    site.check_unknown(of("client"), "kafka_exporter")?;
    site.check_unknown(of("totals"), "not for topics")?;
    let without_cpu = site.snapshot(of("no-cpu"))?;
    check_near(&partitions(&without_cpu, "app.events")?[0]["bytesInPerSec"], 2000.0, 0.01)?;
    ensure!(without_cpu["brokers"][0]["cpuCores"].is_null(), "{without_cpu}");
    check_doctor("no-cpu", "cpu goal would be skipped")
}
