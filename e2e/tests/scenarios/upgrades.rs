//! What an earlier version left in the middle of a copy, this one finishes.
//!
//! The files in `e2e/data/mid-copy` were saved from a killed operator and a killed `apply`. They are never changed: a
//! new format adds a folder of its own.

use std::fs;
use std::process::Command;

use evenkeel_e2e::admin::{FOLLOWER_RATE, FOLLOWER_REPLICAS, LEADER_RATE, LEADER_REPLICAS, Throttles};
use evenkeel_e2e::paths::{program, repository};
use evenkeel_e2e::prelude::*;
use evenkeel_e2e::process::run_with_input;
use evenkeel_e2e::stage::check_at_rest;
use evenkeel_e2e::witness::Witness;

use crate::rebalance::{APPLY_WITHOUT_YES, TOPIC, drain_at, saved_record, write_policy};

/// What was particular to the clusters on which the files were saved.
const SAVED_NAMESPACE: &str = "lab25";
const SAVED_TOPIC_ID: &str = "gnZPisIkRWOqZxPeXk6WuQ";
const SAVED_POLICY_UID: &str = "9bcf723d-30e4-4e69-b13a-229395b7af79";
const STATE_FILES_CLUSTER_ID: &str = "AHQ3hmvT0g91N4Zr09IPUQ";
const STATE_FILES_TOPIC_ID: &str = "GfYD3aj9T0OFJpqbzDpMqw";

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario!(a_journal_and_a_plan_saved_in_mid_copy_are_resumed),
        scenario!(a_state_file_saved_in_mid_copy_is_resumed),
    ]
}

/// Makes the cluster as it was before the saved plan, and returns the throttles that it then had.
fn restore_cluster(kafka: &Kafka, traffic: &Traffic) -> Result<Throttles> {
    let admin = kafka.admin();
    admin.create_topic(TOPIC, &[vec![0, 1, 2], vec![1, 2, 0], vec![3, 0, 1]], &[("min.insync.replicas", "2")])?;
    traffic.fill(TOPIC, [12 * MIB, MIB, MIB])?;
    traffic.set_rates(TOPIC, [2 * KIB; 3]);
    admin.set_config(&Resource::Broker(3), FOLLOWER_RATE, "77777777")?;
    admin.set_config(&Resource::topic(TOPIC), LEADER_REPLICAS, "0:9")?;
    admin.throttles()
}

/// Starts the copy that was running, under the throttles that had been set for it.
fn restore_copy(admin: &Admin) -> Result<Witness> {
    for (broker, key) in [(0, LEADER_RATE), (1, LEADER_RATE), (2, LEADER_RATE), (3, FOLLOWER_RATE)] {
        admin.set_config(&Resource::Broker(broker), key, "1048576")?;
    }
    admin.set_config(&Resource::topic(TOPIC), LEADER_REPLICAS, "0:9,0:0,0:1,0:2")?;
    admin.set_config(&Resource::topic(TOPIC), FOLLOWER_REPLICAS, "0:3")?;
    let witness = Witness::start(admin);
    admin.reassign(TOPIC, 0, &[0, 1, 3])?;
    Ok(witness)
}

fn read_saved(file: &str) -> Result<String> {
    Ok(fs::read_to_string(repository().join("e2e/data/mid-copy").join(file))?)
}

fn a_state_file_saved_in_mid_copy_is_resumed(lab: &Lab) -> Result<()> {
    let kafka = lab.kafka(4)?;
    let (admin, traffic) = (kafka.admin(), Traffic::start(&kafka)?);
    let theirs = restore_cluster(&kafka, &traffic)?;
    // The first of the plan's two moves had ended.
    admin.reassign(TOPIC, 1, &[1, 3, 0])?;
    wait_until("that move has ended again", || check_at_rest(admin, &theirs))?;
    let state = read_saved("state.json")?
        .replace(STATE_FILES_CLUSTER_ID, &kafka.cluster_id()?)
        .replace(STATE_FILES_TOPIC_ID, &admin.topic_id(TOPIC)?);
    lab.file("state.json", state)?;
    let mut as_it_was = drain_at(2, MIB);
    as_it_was["execution"]["maxConcurrentMoves"] = json!(1);
    write_policy(lab, &kafka, as_it_was)?;
    let witness = restore_copy(admin)?;

    lab.cli(&APPLY_WITHOUT_YES)?.success()?;
    let status = saved_record(lab, "state.json")?["status"].take();
    ensure!(status["phase"] == "Completed" && status["progress"]["movesDone"] == 2, "{status}");
    wait_until("Kafka shows the plan's layout, and the throttles from before it", || {
        let layout: Vec<_> = admin.layout()?.into_values().collect();
        ensure!(layout == [[0, 1, 3], [1, 3, 0], [3, 0, 1]], "the layout is {layout:?}");
        check_at_rest(admin, &theirs)
    })?;
    witness.check()?;
    traffic.verify().map(drop)
}

fn a_journal_and_a_plan_saved_in_mid_copy_are_resumed(lab: &Lab) -> Result<()> {
    let stage = lab.stage(4)?;
    let (admin, traffic) = (stage.admin(), Traffic::start(&stage.kafka)?);
    let theirs = restore_cluster(&stage.kafka, &traffic)?;
    stage.apply_policy(json!({"mode": "Manual", "prometheus": null, "brokers": {"drain": [2]}}))?;
    let plan = restore_saved_state(&stage)?;
    let witness = restore_copy(admin)?;

    let _operator = stage.operator()?;
    let ended = stage.namespace.wait_for(Kind::PLAN, plan.name(), "Complete", "True")?;
    ensure!(ended["status"]["progress"]["movesDone"] == 3, "{}", ended["status"]);
    wait_until("Kafka shows the plan's layout, and the throttles from before it", || {
        ensure!(admin.layout()? == plan.targets()?, "the layout is another");
        check_at_rest(admin, &theirs)
    })?;
    witness.check()?;
    traffic.verify().map(drop)
}

/// Stores the journal and the plan for the stage's policy, and returns the plan.
fn restore_saved_state(stage: &Stage) -> Result<Object> {
    let (namespace, cluster, policy) = (&stage.namespace, stage.kafka.cluster_id()?, stage.policy()?);
    let read = |file: &str| {
        let text = read_saved(file)?
            .replace(SAVED_NAMESPACE, namespace.name())
            .replace(SAVED_TOPIC_ID, &stage.admin().topic_id(TOPIC)?)
            .replace(SAVED_POLICY_UID, policy["metadata"]["uid"].as_str().context("the policy has no uid")?);
        anyhow::Ok(text)
    };
    let digest = run_with_input(Command::new(program("openssl")?).args(["sha256", "-r"]), &cluster)?.success()?;
    namespace.apply(&json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": format!("evenkeel-journal-{digest:.16}")},
        "data": {"clusterId": cluster, "journal.json": read("journal.json")?},
    }))?;
    let plan = Object(serde_json::from_str(&read("plan.json")?)?);
    namespace.apply(&plan)?;
    let status = format!("--patch={}", json!({"status": plan["status"]}));
    namespace
        .kubectl(&["patch", Kind::PLAN.plural, plan.name(), "--subresource=status", "--type=merge", &status])?
        .success()?;
    Ok(plan)
}
