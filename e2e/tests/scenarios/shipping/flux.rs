//! How Flux sees Evenkeel's resources, and how long it waits for them.

use std::collections::BTreeSet;
use std::process::Command;

use evenkeel_e2e::chart::documents;
use evenkeel_e2e::paths;
use evenkeel_e2e::prelude::*;
use evenkeel_e2e::process::run_with_input;
use evenkeel_e2e::stage::POLICY;

use super::{duration, read, table_in, text};
use crate::maintenance::request;
use crate::rebalance::{CRAWL, PARTITIONS, Rebalance, throttle};

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario!(no_wait_for_health_holds_a_commit_back_for_long),
        scenario!(kstatus_gives_each_documented_verdict).slow(),
    ]
}

fn no_wait_for_health_holds_a_commit_back_for_long(_: &Lab) -> Result<()> {
    let mut paths = BTreeSet::new();
    for object in documents(&read("charts/flux/evenkeel.yaml")?)?.iter().filter(|it| it["kind"] == "Kustomization") {
        let spec = &object["spec"];
        // Without a timeout, Flux waits for nearly the whole interval.
        let timeout = duration(text(spec.get("timeout").unwrap_or(&spec["interval"]))?)?;
        ensure!(timeout <= seconds(300), "a commit to {} may wait for {timeout:?}", spec["path"]);
        ensure!(spec["wait"] == true, "nothing could depend on the health of {}", spec["path"]);
        ensure!(spec["dependsOn"].is_null(), "a commit to {} waits for another's health", spec["path"]);
        paths.insert(text(&spec["path"])?.to_owned());
    }
    ensure!(paths.len() > 1, "requests that take hours have no Kustomization of their own");
    Ok(())
}

fn kstatus_gives_each_documented_verdict(lab: &Lab) -> Result<()> {
    let program = paths::fetch(&["kstatus"])?.join("kstatus");
    let kstatus = |object: &Object| -> Result<String> {
        Ok(run_with_input(&mut Command::new(&program), &object.to_string())?.success()?.trim().to_owned())
    };
    let (rows, mut seen) = (table_in("docs/gitops.md", "## Health")?, BTreeSet::new());
    let mut check = |state: &str, object: Object| {
        let row = rows.iter().find(|row| row[0].contains(state)).with_context(|| format!("no row has {state:?}"))?;
        let verdict = kstatus(&object)?;
        ensure!(verdict == row[2], "for {state:?} Flux shows {verdict}, not {}:\n{}", row[2], object.summary());
        seen.insert(&row[0]);
        Ok(())
    };
    let rebalance = Rebalance::prepare(lab, &PARTITIONS)?;
    let (stage, namespace) = (&rebalance.stage, &rebalance.stage.namespace);
    let after = |changes: Value, pattern: &str| {
        stage.patch_policy(changes)?;
        wait_until(&format!("{POLICY} says /{pattern}/ of its new spec"), || {
            let policy = stage.policy()?;
            ensure!(policy["status"]["observedGeneration"] == policy["metadata"]["generation"], "it is not seen");
            policy.check_says(pattern).map(|()| policy)
        })
    };

    stage.apply_policy(json!({"prometheus": null, "mode": "Manual", "execution": throttle(CRAWL)["execution"]}))?;
    check("Not yet reconciled", stage.policy()?)?;
    let mut operator = stage.operator()?;
    check("Needs a person", after(json!({"topics": {"exclude": ["("]}}), "InvalidSpec")?)?;
    let tls = json!({"tls": {"caSecret": {"name": "missing"}}});
    check("a Secret", after(json!({"topics": null, "kafka": tls}), "WaitingForSecret")?)?;
    let closed = json!({"tls": null, "bootstrapServers": [evenkeel_e2e::ports::free_address()?]});
    check("waiting for Kafka", after(json!({"kafka": closed}), "KafkaUnreachable")?)?;
    let open = json!({"bootstrapServers": stage.kafka.bootstrap_servers()});
    check("awaiting approval", after(json!({"kafka": open}), "AwaitingApproval")?)?;

    // The commit that approves a request's plan goes to the policy, which must not be waited for meanwhile.
    request(stage, "retire", "Drain", &[2])?;
    check("`BrokerMaintenance`", namespace.wait_until_says(Kind::MAINTENANCE, "retire", "AwaitingApproval")?)?;
    check("awaiting approval", stage.wait_until_policy_says("AwaitingApproval")?)?;
    namespace.delete(Kind::MAINTENANCE, "retire")?;
    stage.wait_for_waiting_plan("Fill")?;

    check("balancing included", after(json!({"mode": "Auto"}), "Executing")?)?;
    check("suspend", after(json!({"suspend": true}), "Suspended")?)?;
    let drain = json!({"suspend": false, "brokers": {"drain": [2]}});
    check("Carrying out a drain", after(drain, "Reconciling=True")?)?;
    check("suspend", after(json!({"suspend": true}), "Suspended")?)?;
    operator.kill();
    stage.patch_policy(json!({"coolDown": "1s"}))?;
    check("Not yet reconciled", stage.policy()?)?;
    ensure!(seen.len() == rows.len(), "only these rows were tried: {seen:#?}");
    Ok(())
}
