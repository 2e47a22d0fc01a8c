//! Traffic from Kafka's own offsets, on real brokers.

use evenkeel_e2e::admin::round_robin;
use evenkeel_e2e::prelude::*;
use evenkeel_e2e::process::run;
use evenkeel_e2e::product::SAMPLE_FOR;

use super::{check_near, partitions};

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario!(a_hotspot_is_seen_with_no_prometheus_and_while_it_is_down),
        scenario!(retention_compaction_and_compression_leave_each_brokers_load_within_a_tenth).slow(),
    ]
}

/// Broker 0 leads the first and the fourth.
const SKEWED: [u64; 6] = [120 * KIB, 20 * KIB, 20 * KIB, 120 * KIB, 20 * KIB, 20 * KIB];

fn sample(kafka: &Kafka) -> Result<Value> {
    run(evenkeel()?.env_remove(SAMPLE_FOR).args(["snapshot", "--bootstrap-server", &kafka.bootstrap()]))?.json()
}

fn a_hotspot_is_seen_with_no_prometheus_and_while_it_is_down(lab: &Lab) -> Result<()> {
    let stage = lab.stage(3)?;
    let traffic = stage.traffic_on("orders", &[KIB; 6])?;
    traffic.set_rates("orders", SKEWED);
    let _readers = ConsumerGroup::start(&stage.kafka, "readers", &["orders"])?;
    stage.prometheus.stop();
    let _operator = stage.operator()?;
    stage.namespace.apply(&stage.policy_manifest("lab", json!({"mode": "Observe"})))?;

    let snapshot = wait_until("a sample shows each partition's traffic", || {
        let snapshot = sample(&stage.kafka)?;
        for (partition, rate) in partitions(&snapshot, "orders")?.iter().zip(SKEWED) {
            ensure!(partition["bytesInPerSec"].is_null(), "so short a sample is taken to last: {partition}");
            check_near(&partition["recent"]["bytesInPerSec"], rate as f64, 0.1)?;
            check_near(&partition["recent"]["bytesOutPerSec"], rate as f64, 0.1)?;
        }
        Ok(snapshot)
    })?;
    lab.file("snapshot.json", snapshot.to_string())?;
    // The lab's rates are under the default `ignoreBelow`.
    lab.file("policy.json", stage.policy_manifest("lab", json!({})).to_string())?;
    let plan = lab.cli(&["plan", "--snapshot", "snapshot.json", "--policy", "policy.json", "-o", "json"])?.json()?;
    let cost = &plan["cost"];
    ensure!(plan["trafficSource"] == "Kafka" && cost["replicasToCopy"] == 0 && cost["leaderChanges"] != 0, "{plan}");

    wait_until("the operator sees it too", || {
        let policy = stage.policy()?;
        let mut goals = policy["status"]["goals"].as_array().into_iter().flatten();
        let is_hot = goals.any(|goal| goal["goal"] == "networkOut" && goal["triggered"] == true);
        ensure!(is_hot && policy["status"]["trafficSource"] == "Kafka", policy.summary());
        Ok(())
    })
}

fn retention_compaction_and_compression_leave_each_brokers_load_within_a_tenth(lab: &Lab) -> Result<()> {
    // Logs must be trimmed and compacted within every sample.
    let spec =
        KafkaSpec::new(3).property("log.retention.check.interval.ms", 5000).property("log.cleaner.backoff.ms", 5000);
    let kafka = lab.own_kafka(spec.property("log.initial.task.delay.ms", 1000))?;
    let prometheus = Prometheus::scraping(&[&kafka])?;
    let rolled = ("segment.ms", "3000");
    let topics: [(_, &[_], _); 4] = [
        ("plain", &[], Traffic::start(&kafka)?),
        ("trimmed", &[rolled, ("retention.ms", "4000")], Traffic::start(&kafka)?),
        ("compacted", &[rolled, ("cleanup.policy", "compact")], Traffic::start(&kafka)?),
        ("compressed", &[], Traffic::start_compressed(&kafka)?),
    ];
    topics[2].2.repeat_key();
    for (turn, (name, configs, traffic)) in topics.iter().enumerate() {
        kafka.admin().create_topic(name, &round_robin(3, 2, &[0, 1, 2]), configs)?;
        traffic.set_rates(name, [200 * KIB, 100 * KIB, 40 * KIB].into_iter().cycle().skip(turn / 2).take(3));
    }
    let counter = "kafka_server_brokertopicmetrics_bytesin_total";
    wait_until("retention and compaction are at work", || {
        ["trimmed", "compacted"].into_iter().try_for_each(|topic| {
            prometheus.value(&format!("min(resets(kafka_log_log_size{{topic='{topic}'}}[30s])) > 1")).map(drop)
        })
    })?;
    for _ in 0..3 {
        let snapshot = sample(&kafka)?;
        for broker in 0..3 {
            let (mut ours, mut counted) = (0.0, 0.0);
            for (topic, ..) in &topics {
                let rate = &partitions(&snapshot, topic)?[broker]["recent"]["bytesInPerSec"];
                let pod = kafka.pod(broker as BrokerId);
                let own = prometheus.value(&format!("rate({counter}{{pod='{pod}',topic='{topic}'}}[21s])"))?;
                check_near(rate, own, 0.2).with_context(|| format!("{topic}-{broker}: {}", snapshot["warnings"]))?;
                (ours, counted) = (ours + rate.as_f64().unwrap_or_default(), counted + own);
            }
            print!("{:+.1}% ", 100.0 * (ours / counted - 1.0));
            check_near(&ours.into(), counted, 0.1)?;
        }
    }
    Ok(())
}
