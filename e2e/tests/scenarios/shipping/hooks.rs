//! The examples that ask for a drain or a demotion from a hook.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::time::Duration;

use evenkeel_e2e::chart::{documents, helm};
use evenkeel_e2e::prelude::*;
use evenkeel_e2e::process::run;

use super::{duration, object_in, read, text};

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario!(helms_hook_runs_only_for_the_brokers_that_an_upgrade_removes),
        scenario!(a_pre_stop_asks_for_a_demotion_that_outlasts_the_pod_and_then_ends),
    ]
}

fn ttl_in(arguments: &[String]) -> Result<Duration> {
    let ttl = arguments.iter().find_map(|argument| argument.strip_prefix("--ttl="));
    duration(ttl.with_context(|| format!("the request of {arguments:?} would stand for ever"))?)
}

fn helms_hook_runs_only_for_the_brokers_that_an_upgrade_removes(lab: &Lab) -> Result<()> {
    let namespace = lab.namespace()?;
    fs::create_dir_all(lab.path("kafka/templates")?)?;
    lab.file("kafka/Chart.yaml", json!({"apiVersion": "v2", "name": "kafka", "version": "1.0.0"}).to_string())?;
    lab.file("kafka/templates/hook.yaml", read("examples/autoscaling/hook.yaml")?)?;
    let mut workload = object_in("examples/autoscaling/pre-stop.yaml", "StatefulSet")?;
    workload["spec"]["replicas"] = json!("SIZE");
    lab.file(
        "kafka/templates/kafka.yaml",
        serde_yaml::to_string(&workload)?.replace("SIZE", "{{ .Values.replicas }}"),
    )?;
    let (kubeconfig, chart) = (namespace.kubeconfig()?, lab.path("kafka")?.display().to_string());
    let upgrade = |replicas: u32, option: &str| {
        let arguments = ["upgrade", "--install", "kafka", &chart, "--values=-", "--output=json", option];
        helm(&kubeconfig, &arguments, &json!({"replicas": replicas}))?.json()
    };
    // No kubelet would run the Job.
    let hook_for = |replicas| -> Result<Option<Vec<String>>> {
        let release = upgrade(replicas, "--dry-run=server")?;
        let Some(job) = release["hooks"][0]["manifest"].as_str() else { return Ok(None) };
        Ok(serde_json::from_value(documents(job)?[0]["spec"]["template"]["spec"]["containers"][0]["args"].take())?)
    };

    upgrade(6, "--no-hooks")?;
    let arguments = hook_for(4)?.context("nothing drains the brokers that go")?;
    ttl_in(&arguments)?;
    ensure!(arguments[..2] == ["drain", "4,5"] && arguments.contains(&"--wait".into()), "it runs {arguments:?}");
    upgrade(4, "--no-hooks")?;
    for replicas in [4, 6] {
        let hook = hook_for(replicas)?;
        ensure!(hook.is_none(), "an upgrade from 4 brokers to {replicas} runs {hook:?}");
    }
    Ok(())
}

fn a_pre_stop_asks_for_a_demotion_that_outlasts_the_pod_and_then_ends(lab: &Lab) -> Result<()> {
    let pod = &object_in("examples/autoscaling/pre-stop.yaml", "StatefulSet")?["spec"]["template"]["spec"];
    let command: Vec<String> =
        serde_json::from_value(pod["containers"][0]["lifecycle"]["preStop"]["exec"]["command"].clone())?;
    let recorder = lab.file("evenkeel", "#!/bin/sh\nprintf '%s\\n' \"$@\"\n")?;
    fs::set_permissions(recorder, fs::Permissions::from_mode(0o755))?;
    let mut hook = Command::new(&command[0]);
    hook.args(&command[1..]).env("HOSTNAME", "prod-kafka-12");
    hook.env("PATH", format!("{}:{}", lab.path("")?.display(), std::env::var("PATH")?));
    let arguments: Vec<_> = run(&mut hook)?.success()?.lines().map(str::to_owned).collect();
    ensure!(arguments.starts_with(&["drain", "12", "--demote"].map(String::from)), "it runs {arguments:?}");
    let (ttl, grace) = (ttl_in(&arguments)?, pod["terminationGracePeriodSeconds"].as_u64().context("no grace")?);
    ensure!(ttl > seconds(grace), "the broker would lead again after {ttl:?}, in a stop of up to {grace} s");

    let role = object_in("examples/autoscaling/hook-rights.yaml", "Role")?;
    ensure!(text(&pod["serviceAccountName"])? == text(&role["metadata"]["name"])?);
    ensure!(role["rules"][0]["verbs"] == json!(["create", "get"]), "a broker's pod could end others' requests: {role}");
    Ok(())
}
