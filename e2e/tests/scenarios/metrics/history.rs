//! The history counts brokers that have gone, and its failure costs nothing else.

use evenkeel_e2e::admin::round_robin;
use evenkeel_e2e::fake::{Cluster, FakeKafka, Product};
use evenkeel_e2e::gateway::{Gateway, Treatment};
use evenkeel_e2e::prelude::*;
use evenkeel_e2e::remote_write::Recording;
use evenkeel_e2e::stage::resource;

use super::backends::site_with_history;
use super::{check_near, partitions};

const HOUR: i64 = 3600;
/// Only the history asks for it.
const MEANS: &str = "sum_over_time";

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario!(brokers_wanted_is_the_same_after_a_scale_in),
        scenario!(a_history_that_fails_or_hangs_costs_only_the_history),
    ]
}

fn observing(name: &str, kafka: &FakeKafka, prometheus: Value) -> Value {
    let capacity = json!({"classes": [{"networkInBytesPerSec": "1M"}]});
    let spec = json!({
        "kafka": {"bootstrapServers": [kafka.address(0)]},
        "prometheus": prometheus,
        "mode": "Observe",
        "interval": "1s",
        "brokers": {"capacity": capacity},
    });
    resource("BalancePolicy", name, spec)
}

/// Four brokers took 2 MB/s each for an hour, and a tenth of that since. In `after`, two left ten minutes ago.
fn scale_in() -> Recording {
    let (mut recording, now) = (Recording::default(), jiff::Timestamp::now().as_second());
    for (namespace, broker) in ["before", "after"].into_iter().flat_map(|it| (0..4).map(move |broker| (it, broker))) {
        let mut bytes = 0.0;
        for time in (-4 * HOUR..600).step_by(60) {
            let has_shrunk = namespace == "after" && time >= -600;
            let rate = if (-3 * HOUR..-2 * HOUR).contains(&time) { 2e6 } else { 2e5 };
            bytes += 60.0 * rate * if has_shrunk { 2.0 } else { 1.0 };
            for topic in ["", ",topic=orders"].into_iter().filter(|_| !has_shrunk || broker < 2) {
                let labels = format!("namespace={namespace},pod=kafka-{broker}{topic}");
                recording.add("kafka_server_brokertopicmetrics_bytesin_total", &labels, now + time, bytes);
            }
        }
    }
    recording
}

fn brokers_wanted_is_the_same_after_a_scale_in(lab: &Lab) -> Result<()> {
    let (prometheus, namespace) = (Prometheus::scraping(&[])?, lab.namespace()?);
    scale_in().send(&prometheus.url())?;
    let _operator = Operator::start(&namespace)?;
    let wanted = |name: &str, brokers: &[BrokerId]| {
        let cluster = Cluster::new(Product::KRaft, brokers.len() as BrokerId);
        let kafka = cluster.topic("orders", round_robin(4, 1, brokers), MIB).start()?;
        let settings = json!({"url": prometheus.url(), "selector": format!("namespace='{name}'")});
        namespace.apply(&observing(name, &kafka, settings))?;
        wait_until("the figure is there", || {
            let policy = namespace.get(Kind::POLICY, name)?;
            policy["status"]["brokersWanted"].as_u64().with_context(|| policy.summary())
        })
    };
    let (before, after) = (wanted("before", &[0, 1, 2, 3])?, wanted("after", &[0, 1])?);
    ensure!(before == after && before > 8, "{before} brokers are wanted before, and {after} after");
    Ok(())
}

fn a_history_that_fails_or_hangs_costs_only_the_history(lab: &Lab) -> Result<()> {
    let (site, prometheus) = site_with_history(lab)?;
    let failing =
        Gateway::start(&prometheus, |it| if it.contains(MEANS) { Treatment::Refuse } else { Treatment::Pass })?;
    let hanging =
        Gateway::start(&prometheus, |it| if it.contains(MEANS) { Treatment::NeverAnswer } else { Treatment::Pass })?;
    let snapshot = site.snapshot(json!({"url": failing.url()}))?;
    let partition = &partitions(&snapshot, "orders")?[1];
    check_near(&partition["recent"]["bytesInPerSec"], 300e3, 0.05)?;
    ensure!(partition["bytesInPerSec"].is_null() && snapshot["peak"].is_null(), "a history is made up: {snapshot}");

    let namespace = lab.namespace()?;
    let _operator = Operator::start(&namespace)?;
    for (name, gateway, why) in [("hanging", &hanging, "being read"), ("failing", &failing, "too many samples")] {
        namespace.apply(&observing(name, &site.kafka, json!({"url": gateway.url()})))?;
        let policy =
            namespace.wait_until_says(Kind::POLICY, name, &format!("MetricsAvailable=True.*NoHistory.*{why}"))?;
        let status = &policy["status"];
        ensure!(status["trafficSource"] == "Prometheus" && status["brokersWanted"].is_null(), "{status}");
    }
    let reads = || failing.count("process_cpu_seconds_total");
    let so_far = reads();
    wait_until("the window has been read twice more", || (reads() >= so_far + 2).then_some(()).context("it has not"))?;
    let tries = failing.count(MEANS);
    ensure!(tries == 2, "the command and the operator have asked for the history {tries} times");
    Ok(())
}
