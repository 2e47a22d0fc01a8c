//! The command line against a live cluster, with no Kubernetes.

use evenkeel_e2e::admin::Throttles;
use evenkeel_e2e::prelude::*;
use evenkeel_e2e::stage::{check_at_rest, policy, topic_on_three_brokers};

pub fn scenarios() -> Vec<Scenario> {
    vec![scenario!(snapshot_and_plan_only_look_and_apply_balances)]
}

fn snapshot_and_plan_only_look_and_apply_balances(lab: &Lab) -> Result<()> {
    let kafka = lab.kafka(4)?;
    let (admin, bootstrap, traffic) = (kafka.admin(), kafka.bootstrap(), Traffic::start(&kafka)?);
    topic_on_three_brokers(&kafka, &traffic, "orders", &[512 * KIB; 12])?;
    lab.file("policy.yaml", serde_yaml::to_string(&policy("prod", &kafka, json!({})))?)?;
    let moves = |source: &[&str]| -> Result<Vec<Value>> {
        let plan = lab.cli(&[&["plan", "--output", "reassignment"], source].concat())?.json()?;
        plan["partitions"].as_array().cloned().with_context(|| format!("{plan} lists no partitions"))
    };

    let writes = kafka.admin_writes()?;
    let live = moves(&["--bootstrap-server", &bootstrap])?;
    let fills_broker =
        |entry: &Value| entry["replicas"].as_array().is_some_and(|replicas| replicas.contains(&json!(3)));
    ensure!(live.iter().any(fills_broker), "the plan gives the empty broker nothing: {live:?}");
    lab.file("snapshot.json", lab.cli(&["snapshot", "--policy", "policy.yaml"])?.success()?)?;
    let from_file = moves(&["--policy", "policy.yaml", "--snapshot", "snapshot.json"])?;
    ensure!(from_file == moves(&["--policy", "policy.yaml"])?, "the snapshot gives another plan than the cluster");
    ensure!(kafka.admin_writes()? == writes, "looking wrote to Kafka");

    lab.cli(&["apply", "--policy", "policy.yaml", "--yes", "--state", "state.json"])?.success()?;
    wait_until("every broker has heard of the result", || {
        check_at_rest(admin, &Throttles::new())?;
        admin.metadata()?.check_rack_spread()?;
        Loads::measure(admin, &traffic.rates())?.check_balanced()
    })?;
    ensure!(moves(&["--policy", "policy.yaml"])?.is_empty(), "a second plan still moves something");
    let page = lab.cli(&["report", "--state", "state.json"])?.success()?;
    ensure!(["Completed", "Timeline", "Measured"].iter().all(|word| page.contains(word)), "{page}");
    traffic.verify().map(drop)
}
