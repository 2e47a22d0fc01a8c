//! Real brokers with Strimzi's reporter, judged by what their clients are known to send and read.

use evenkeel_e2e::prelude::*;
use evenkeel_e2e::stage::policy;

use super::{check_near, partitions};

pub fn scenarios() -> Vec<Scenario> {
    vec![scenario!(the_strimzi_reporter_shows_hot_partitions_and_follower_reads).slow()]
}

const RATES: [u64; 3] = [160 * KIB, 20 * KIB, 60 * KIB];
/// Room for the records' headers, and for a busy machine's uneven scrapes.
const TOLERANCE: f64 = 0.15;

fn the_strimzi_reporter_shows_hot_partitions_and_follower_reads(lab: &Lab) -> Result<()> {
    let selector = "org.apache.kafka.common.replica.RackAwareReplicaSelector";
    let spec = KafkaSpec::new(2).quorum(Quorum::Combined).exporter(Exporter::StrimziReporter);
    let spec = spec.property("replica.selector.class", selector).property("offsets.topic.replication.factor", 1);
    let kafka = lab.own_kafka(spec)?;
    let (prometheus, traffic) = (Prometheus::scraping(&[&kafka])?, Traffic::start(&kafka)?);
    kafka.admin().create_topic("app.events", &[vec![0, 1], vec![0, 1], vec![1, 0]], &[])?;
    traffic.set_rates("app.events", RATES);
    let _readers = ConsumerGroup::start_in_rack(&kafka, "readers", &["app.events"], "zone-1")?;
    let settings = json!({"prometheus": {"url": prometheus.url(), "window": "12s", "history": "12s"}});
    lab.file("policy.yaml", policy("prod", &kafka, settings).to_string())?;

    wait_until("each partition has its rate, and all reads are on broker 1", || {
        let snapshot = lab.cli(&["snapshot", "--policy", "policy.yaml"])?.json()?;
        for (partition, rate) in partitions(&snapshot, "app.events")?.iter().zip(RATES.map(|rate| rate as f64)) {
            check_near(&partition["bytesInPerSec"], rate, TOLERANCE)?;
            let on_follower = partition["logs"].as_array().into_iter().flatten().find(|log| log["broker"] == 1);
            if partition["replicas"][0] == 1 {
                check_near(&partition["bytesOutPerSec"], rate, TOLERANCE)?;
            } else {
                check_near(&on_follower.context("broker 1 has no log")?["bytesOutPerSec"], rate, TOLERANCE)?;
                ensure!(partition["bytesOutPerSec"].as_f64() < Some(rate / 10.0), "the leader serves: {partition}");
            }
        }
        Ok(())
    })?;
    let doctor = lab.cli(&["doctor", "--policy", "policy.yaml"])?.stdout;
    ensure!(doctor.contains("StrimziReporter") && !doctor.contains("no series"), "{doctor}");
    Ok(())
}
