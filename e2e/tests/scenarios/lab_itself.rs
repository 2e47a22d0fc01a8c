//! The lab's instruments work, and can fail. None of this involves the product.

use std::process::Command;

use evenkeel_e2e::admin::{FOLLOWER_RATE, FOLLOWER_REPLICAS, Throttles, round_robin};
use evenkeel_e2e::kafka::CONTROLLER;
use evenkeel_e2e::prelude::*;
use evenkeel_e2e::process::{Process, run};
use evenkeel_e2e::stage::{check_at_rest, topic_on_three_brokers};

pub fn scenarios() -> Vec<Scenario> {
    let variant = |name: &str, spec: KafkaSpec, series: &'static str| {
        Scenario::new(module_path!(), name, move |lab| a_cluster_of_another_kind_works(lab, spec, series)).slow()
    };
    let zookeeper = KafkaSpec::new(2).version("3.9.1").quorum(Quorum::ZooKeeper).exporter(Exporter::NoRules);
    let combined = KafkaSpec::new(2).quorum(Quorum::Combined).log_dirs(2).listener("OTHER", "PLAINTEXT");
    vec![
        scenario!(a_child_takes_its_own_children_with_it),
        scenario!(kubectl_reaches_the_api_server),
        scenario!(a_throttled_move_is_seen_and_loses_nothing),
        scenario!(a_lost_record_is_noticed),
        scenario!(every_server_can_be_stopped_and_started).slow(),
        scenario!(a_reset_undoes_what_the_last_scenario_left).slow(),
        variant("zookeeper_with_no_rules", zookeeper, "kafka_log_Log_Value"),
        variant("combined_with_the_reporter", combined.exporter(Exporter::StrimziReporter), "kafka_log_log_size"),
    ]
}

fn a_child_takes_its_own_children_with_it(_: &Lab) -> Result<()> {
    let parent = Process::start("parent", Command::new("sh").args(["-c", "sleep 300 & echo $!; wait"]))?;
    let child: u32 = wait_until("the child has started", || Ok(parent.log().trim().parse()?))?;
    // A process that has died but is not yet reaped has an empty command line.
    let runs = || std::fs::read(format!("/proc/{child}/cmdline")).is_ok_and(|line| !line.is_empty());
    wait_until("the child runs", || runs().then_some(()).context("it does not"))?;
    drop(parent);
    wait_until("the child has ended", || (!runs()).then_some(()).context("it still runs"))
}

fn kubectl_reaches_the_api_server(lab: &Lab) -> Result<()> {
    let namespace = Namespace::create(lab.kubernetes()?)?;
    namespace
        .apply(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": {"b": "c"}}))?;
    ensure!(namespace.get(Kind::CONFIG_MAP, "a")?["data"]["b"] == "c");

    namespace.kubectl(&["create", "serviceaccount", "nobody"])?.success()?;
    let mut kubectl = Command::new(evenkeel_e2e::paths::program("kubectl")?);
    kubectl.env("KUBECONFIG", namespace.kubeconfig_as("nobody")?).env("KUBECACHEDIR", lab.path("cache")?);
    let refusal = run(kubectl.args(["get", "configmaps"]))?.exits_with(1)?.stderr;
    ensure!(refusal.contains("Forbidden"), "{refusal}");
    Ok(())
}

fn a_throttled_move_is_seen_and_loses_nothing(lab: &Lab) -> Result<()> {
    let (kafka, prometheus) = lab.kafka_and_prometheus(4)?;
    let (admin, traffic) = (kafka.admin(), Traffic::start(&kafka)?);
    topic_on_three_brokers(&kafka, &traffic, "orders", &[8 * MIB])?;
    traffic.set_rates("orders", [64 * KIB]);
    let writes = kafka.admin_writes()?;

    // At the higher rate, the whole copy fits in the burst that an idle throttle lets through.
    let (slow, fast) = ((64 * KIB).to_string(), (8 * MIB).to_string());
    admin.set_config(&Resource::Broker(3), FOLLOWER_RATE, &slow)?;
    admin.set_config(&Resource::topic("orders"), FOLLOWER_REPLICAS, "0:3")?;
    admin.reassign("orders", 0, &[3, 1, 2])?;
    ensure!(admin.reassignments()?.values().any(|running| running.adding == [3]), "the copy is not listed");
    let mut throttles = admin.throttles()?;
    ensure!(throttles.len() == 2, "{throttles:?}");
    admin.set_config(&Resource::Broker(3), FOLLOWER_RATE, &fast)?;
    *throttles.values_mut().find(|value| **value == slow).context("the rate is not shown")? = fast;
    wait_until("the move has ended", || check_at_rest(admin, &throttles))?;
    ensure!(admin.sizes(3)?.values().sum::<u64>() > 7 * MIB);
    ensure!(kafka.admin_writes()? == writes + 4, "four requests changed something");

    wait_until("Prometheus has the copy and the traffic", || {
        let pod = kafka.pod(3);
        let copied = format!(r#"kafka_server_brokertopicmetrics_reassignmentbytesin_total{{pod="{pod}"}}"#);
        let written = format!(r#"kafka_server_brokertopicmetrics_bytesin_total{{pod="{pod}",topic="orders"}}"#);
        ensure!(prometheus.value(&copied)? > 0.0 && prometheus.value(&written)? > 0.0);
        Ok(())
    })?;
    let summary = traffic.verify()?;
    ensure!(summary.acknowledged > 8192 && summary.refused.is_empty(), "{summary:?}");
    Ok(())
}

fn a_lost_record_is_noticed(lab: &Lab) -> Result<()> {
    let kafka = lab.kafka(4)?;
    check_at_rest(kafka.admin(), &Throttles::new()).context("the reset left something")?;
    let traffic = Traffic::start(&kafka)?;
    topic_on_three_brokers(&kafka, &traffic, "orders", &[10 * KIB])?;
    kafka.admin().delete_topics(&["orders"])?;
    kafka.admin().create_topic("orders", &[vec![0]], &[])?;
    let verdict = format!("{:?}", traffic.verify());
    ensure!(verdict.contains("lost 10 of 10"), "{verdict}");
    Ok(())
}

fn every_server_can_be_stopped_and_started(lab: &Lab) -> Result<()> {
    let (kafka, prometheus) = lab.kafka_and_prometheus(3)?;
    let traffic = Traffic::start(&kafka)?;
    topic_on_three_brokers(&kafka, &traffic, "orders", &[MIB; 3])?;
    traffic.set_rates("orders", [16 * KIB; 3]);
    let group = ConsumerGroup::start(&kafka, "readers", &["orders"])?;

    kafka.kill(CONTROLLER)?;
    kafka.start(CONTROLLER)?;
    kafka.restart(1)?;
    wait_until("broker 1 is in sync", || kafka.admin().metadata()?.check_in_sync())?;
    kafka.kill(0)?;
    kafka.start_all(&[0, 3])?;
    wait_until("broker 0 is in sync", || kafka.admin().metadata()?.check_in_sync())?;
    prometheus.stop();
    prometheus.start()?;
    prometheus.wait_for_window(&kafka)?;
    kafka.stop_exporter(2)?;
    wait_until("the exporter is down", || prometheus.value(&format!(r#"up{{pod="{}"}} == 0"#, kafka.pod(2))))?;
    let kubernetes = lab.kubernetes()?;
    kubernetes.stop();
    ensure!(kubernetes.get("/version").is_err());
    kubernetes.start()?;

    let consumed = group.consumed();
    wait_until("the group still consumes", || (group.consumed() > consumed).then_some(()).context("it does not"))?;
    traffic.verify()?;
    kafka.admin().set_config(&Resource::Broker(3), FOLLOWER_RATE, "1000")?;
    kafka.admin().set_config(&Resource::ClusterDefault, FOLLOWER_RATE, "1000")?;
    kafka.kill(3)?;
    kafka.kill(1)
}

fn a_reset_undoes_what_the_last_scenario_left(lab: &Lab) -> Result<()> {
    let (kafka, prometheus) = lab.kafka_and_prometheus(3)?;
    let metadata = kafka.admin().metadata()?;
    ensure!(metadata.brokers.len() == 3 && metadata.partitions.is_empty(), "{metadata:?}");
    kafka.start(3)?;
    check_at_rest(kafka.admin(), &Throttles::new())?;
    prometheus.wait_for_window(&kafka)?;
    let traffic = Traffic::start(&kafka)?;
    topic_on_three_brokers(&kafka, &traffic, "orders", &[MIB])?;
    ConsumerGroup::start(&kafka, "readers", &["orders"])?;
    let listed = kafka.tool("org.apache.kafka.tools.TopicCommand", &["--list"])?.success()?;
    ensure!(listed.contains("orders"), "{listed}");
    Ok(())
}

fn a_cluster_of_another_kind_works(lab: &Lab, spec: KafkaSpec, series: &str) -> Result<()> {
    let kafka = lab.own_kafka(spec)?;
    let (admin, traffic) = (kafka.admin(), Traffic::start(&kafka)?);
    admin.create_topic("orders", &round_robin(2, 1, &[0]), &[])?;
    traffic.fill("orders", [MIB, MIB])?;
    admin.reassign("orders", 1, &[1])?;
    wait_until("the partition has moved", || {
        ensure!(admin.metadata()?.leaders_on(1) == 1);
        check_at_rest(admin, &Throttles::new())
    })?;
    ensure!(kafka.scrape(1)?.contains(series), "there is no {series}");
    traffic.verify().map(drop)
}
