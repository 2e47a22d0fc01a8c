//! AutoMQ's series as they change over time, which a saved scrape cannot show. The broker and its exporter are fakes.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use axum::routing::get;
use evenkeel_e2e::fake::{Cluster, FakeKafka, Product};
use evenkeel_e2e::http;
use evenkeel_e2e::prelude::*;
use evenkeel_e2e::prometheus::WINDOW;
use evenkeel_e2e::stage::resource;

use super::check_near;

pub fn scenarios() -> Vec<Scenario> {
    vec![scenario!(automq_keeps_a_moved_partitions_load_and_its_delay_counts_only_with_its_balancer_on).slow()]
}

/// Each partition's first broker, and its bytes a second.
const PARTITIONS: [(BrokerId, f64); 3] = [(0, 9e6), (0, 3e6), (1, 2e6)];
const DELAY: &str = "kafka_stream_auto_balancer_metrics_time_delay_milliseconds";

/// Partition 0 goes to broker 1 at `moved_at`. From then on only the brokers' totals show it, and its old series
/// stays at zero.
fn scrape(broker: BrokerId, seconds: f64, moved_at: Option<f64>) -> String {
    let (mut page, mut total) = (String::new(), 0.0);
    for (partition, (home, rate)) in PARTITIONS.into_iter().enumerate() {
        let moved_at = moved_at.filter(|_| partition == 0);
        let at_home = moved_at.unwrap_or(seconds);
        total += rate * if broker == home { at_home } else { seconds - at_home };
        if broker == home {
            let count = if moved_at.is_none() { rate * seconds } else { 0.0 };
            let labels = format!(r#"direction="in",topic="orders",partition="{partition}""#);
            page += &format!("kafka_network_io_bytes_total{{{labels}}} {count}\n");
        }
    }
    page + &format!("kafka_broker_network_io_bytes_total{{direction=\"in\"}} {total}\n")
}

fn fake_automq(balancer: &str) -> Result<FakeKafka> {
    let replicas = PARTITIONS.iter().map(|(home, _)| vec![*home]).collect();
    let mut cluster = Cluster::new(Product::AutoMq, 2).topic("orders", replicas, MIB);
    cluster.name = balancer.into();
    cluster.cluster_defaults.insert("autobalancer.controller.enable".into(), balancer.into());
    cluster.start()
}

fn check_loads(policy: &Object, expected: [f64; 2]) -> Result<()> {
    let mut goals = policy["status"]["goals"].as_array().into_iter().flatten();
    let goal = goals.find(|goal| goal["goal"] == "networkIn").with_context(|| policy.summary())?;
    (0..2).try_for_each(|broker| check_near(&goal["brokers"][broker]["load"], expected[broker], 0.1))
}

fn automq_keeps_a_moved_partitions_load_and_its_delay_counts_only_with_its_balancer_on(lab: &Lab) -> Result<()> {
    let (prometheus, start, moved_at) = (Prometheus::scraping(&[])?, Instant::now(), Arc::new(Mutex::new(None)));
    let mut servers = Vec::new();
    for broker in [0, 1] {
        let moved_at = Arc::clone(&moved_at);
        let page = async move || {
            let moved_at = *moved_at.lock().unwrap();
            scrape(broker, start.elapsed().as_secs_f64(), moved_at)
        };
        let server = http::Server::start(axum::Router::new().route("/metrics", get(page)))?;
        prometheus.add_target(server.address(), json!({"broker_id": broker.to_string()}))?;
        servers.push(server);
    }
    let delays = async || format!("{DELAY}{{node_id=\"0\"}} -1\n{DELAY}{{node_id=\"1\"}} 147000\n");
    let controller = http::Server::start(axum::Router::new().route("/metrics", get(delays)))?;
    prometheus.add_target(controller.address(), json!({}))?;

    let (off, on, namespace) = (fake_automq("false")?, fake_automq("true")?, lab.namespace()?);
    let _operator = Operator::start(&namespace)?;
    let observe = |name, fake: &FakeKafka, max_age| {
        let kafka = json!({"bootstrapServers": [fake.address(0)]});
        let prometheus =
            json!({"url": prometheus.url(), "selector": "job=\"kafka\"", "window": "12s", "maxAge": max_age});
        let spec = json!({"kafka": kafka, "prometheus": prometheus, "mode": "Observe", "interval": "1s"});
        namespace.apply(&resource("BalancePolicy", name, spec))
    };
    let loads_of = |name, expected| check_loads(&namespace.get(Kind::POLICY, name)?, expected);
    observe("off", &off, "1m")?;
    observe("on", &on, "1m")?;
    let late = "MetricsAvailable=False.*broker 1 reach AutoMQ's balancer 2m ?27s late";
    namespace.wait_until_says(Kind::POLICY, "on", late)?;
    wait_until("the delay is passed over with the balancer off", || loads_of("off", [12e6, 2e6]))?;
    observe("on", &on, "3m")?;
    wait_until("a delay within maxAge is the age of the figures", || {
        let policy = namespace.get(Kind::POLICY, "on")?;
        let mut signals = policy["status"]["signals"].as_array().into_iter().flatten();
        let age = signals.find(|signal| signal["name"] != "replicationDelay").context("there is no signal")?;
        check_near(&age["value"], 147.0, 0.0)?;
        check_loads(&policy, [12e6, 2e6])
    })?;

    // A partition's own rate is known a scrape later than its broker's, and only that is remembered.
    holds_for(seconds(6), "the loads stand", || loads_of("off", [12e6, 2e6]))?;
    let show_on = |broker| {
        off.with(|cluster| {
            let partition = &mut cluster.topics.get_mut("orders").expect("it was made above").partitions[0];
            (partition.replicas, partition.leader) = (vec![broker], broker);
        });
    };
    show_on(1);
    *moved_at.lock().unwrap() = Some(start.elapsed().as_secs_f64());
    // The totals take a whole window to follow, so only a remembered load goes from one figure straight to the other.
    holds_for(WINDOW + seconds(4), "the load is whole on one broker or the other", || {
        let policy = namespace.get(Kind::POLICY, "off")?;
        check_loads(&policy, [12e6, 2e6]).or_else(|_| check_loads(&policy, [3e6, 11e6]))
    })?;
    wait_until("the load is on its new broker", || loads_of("off", [3e6, 11e6]))?;
    show_on(0);
    let is_misplaced = || loads_of("off", [3e6, 11e6]).err().map(drop).context("it is on broker 1");
    wait_until("a read goes by metadata from before the move", is_misplaced)?;
    holds_for(seconds(4), "the next reads do too", is_misplaced)?;
    show_on(1);
    wait_up_to(seconds(20), "the series at zero has taken no load away", || loads_of("off", [3e6, 11e6]))
}
