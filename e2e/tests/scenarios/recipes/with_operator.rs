//! With the operator, in `Manual` mode.

use std::sync::{Arc, Mutex};

use axum::{Router, routing::post};
use evenkeel_e2e::admin::Throttles;
use evenkeel_e2e::http::Server;
use evenkeel_e2e::prelude::*;
use evenkeel_e2e::stage::{POLICY, check_at_rest};

use super::{changed, two_topics};

fn cli(stage: &Stage, command: &str) -> Result<Outcome> {
    stage.cli(&Vec::from_iter(command.split(' ')))
}

pub fn a_rule_is_approved_alone_and_maintenance_is_paused_cancelled_and_undone(lab: &Lab) -> Result<()> {
    let stage = lab.stage(4)?;
    let (admin, traffic, _operator) = (stage.admin(), two_topics(&stage.kafka, 6 * MIB)?, stage.operator()?);
    let (cli, first) = (|command: &str| cli(&stage, command), admin.layout()?);
    let topics = json!({"replicationFactor": [{"topics": ["clicks"], "replicas": 3}]});
    stage.apply_policy(
        json!({"prometheus": null, "mode": "Manual", "triggerFor": "1h", "coolDown": "1h", "topics": topics}),
    )?;

    let plan = stage.wait_for_waiting_plan("Conform")?;
    let name = plan.name();
    ensure!(cli(&format!("approve {name} --wait -o json"))?.json()?["result"] == "Complete");
    ensure!(changed(&first, admin)? == ["clicks"; 4]);
    let report = cli(&format!("report {name} -o table"))?.success()?;
    ensure!(report.contains("started: approved by ") && report.contains("Measured at its end"), "{report}");
    let is_its_own = |event: &Object| event["involvedObject"]["name"] == name || event["regarding"]["name"] == name;
    ensure!(stage.namespace.list(Kind::EVENT)?.iter().any(is_its_own), "the plan has no event");

    // So low that no copy ends before it is cancelled.
    stage.patch_policy(json!({"topics": null, "execution": {"throttle": {"maxBytesPerSec": "100KiB"}}}))?;
    let preview = cli(&format!("rollback {name}"))?.exits_with(2)?.stdout;
    ensure!(preview.contains("4 moves: copies nothing") && preview.contains("fewer replicas"), "{preview}");
    cli(&format!("rollback {name} --yes --wait"))?.success()?;
    let report = cli(&format!("report {name} -o table"))?.success()?;
    ensure!(
        report.contains("The rollback has 4 moves: copies nothing") && changed(&first, admin)?.is_empty(),
        "{report}"
    );
    cli("resume --wait")?.success()?;

    let waiting = wait_until("the drain names its plan", || {
        let request = cli("drain 3 -o json")?.json()?;
        ensure!(request["reason"] == "AwaitingApproval", "{request}");
        Ok(request["plan"].as_str().context("no plan")?.to_owned())
    })?;
    cli(&format!("approve {waiting}"))?.success()?;
    stage.wait_for_copy()?;
    ensure!(cli("pause")?.success()?.contains("evenkeel cancel"));
    stage.wait_until_policy_says("Suspended: .*go on; .* is left to copy")?;
    cli("cancel --wait --timeout 20s")?.success()?;
    ensure!(admin.reassignments()?.is_empty());
    cli("resume --wait")?.success()?;
    stage.wait_until_policy_says("CoolingDown: .*cancelled")?;
    cli("release 3 --wait")?.success()?;
    wait_until("nothing is left", || check_at_rest(admin, &Throttles::new()))?;
    ensure!(changed(&first, admin)?.is_empty() && stage.namespace.list(Kind::MAINTENANCE)?.is_empty());

    admin.create_topic("skewed", &vec![vec![0, 1]; 12], &[])?;
    stage.patch_policy(json!({"mode": "Auto", "execution": null}))?;
    stage.wait_until_policy_says("CoolingDown")?;
    cli("rebalance --wait")?.success()?;
    let metadata = admin.metadata()?;
    ensure!((0..4).all(|broker| (7..=13).contains(&metadata.replicas_on(broker))), "{:?}", metadata.layout());
    traffic.verify().map(drop)
}

pub fn a_full_disk_and_a_dead_broker_reach_people(lab: &Lab) -> Result<()> {
    let stage = lab.stage(4)?;
    let (_traffic, mut operator) = (two_topics(&stage.kafka, 4 * MIB)?, stage.operator()?);
    let posts = Arc::new(Mutex::new(Vec::<String>::new()));
    let inbox = posts.clone();
    let receive =
        post(async move |body: String| inbox.lock().into_iter().for_each(|mut posts| posts.push(body.clone())));
    let receiver =
        Server::start(Router::new().route("/hook", receive).route("/dead", post(std::future::pending::<()>)))?;
    let url = |path| format!("http://{}/{path}", receiver.address());
    let metadata = json!({"name": "hooks", "labels": {"evenkeel.dev/credentials": "true"}});
    let urls = json!({"url": url("hook"), "dead": url("dead")});
    stage.namespace.apply(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": urls}))?;
    let notifications = json!([
        {"urlSecret": {"name": "hooks", "key": "dead"}},
        {"urlSecret": {"name": "hooks"}},
        {"urlSecret": {"name": "hooks"}, "format": "CloudEvents", "events": ["Ended"]},
    ]);
    let count = |words: &str| posts.lock().map_or(0, |posts| posts.iter().filter(|body| body.contains(words)).count());
    let is_told = |words: &str| {
        wait_until(&format!("a post has {words}"), || {
            ensure!(count(words) > 0);
            Ok(())
        })
    };

    let brokers = json!({"capacity": {"overrides": [{"id": 0, "diskBytes": "22MiB"}]}});
    stage.apply_policy(json!({"prometheus": null, "mode": "Manual", "triggerFor": "1h", "brokers": brokers, "notifications": notifications}))?;
    ensure!(stage.wait_for_warning("DiskPastLimit")?.contains("the disk of broker 0 is 9"));
    ensure!(stage.wait_for_warning("UrgentWorkWaits")?.contains("waits for approval"));
    is_told("UrgentWorkWaits: Repair work waits")?;
    wait_until("the metrics have it", || {
        let metrics = operator.get("/metrics")?;
        let is_one = |name| metrics.lines().any(|line| line.starts_with(name) && line.ends_with(" 1.0"));
        ensure!(is_one("evenkeel_urgent_work_waits") && is_one("evenkeel_disk_past_limit"), "{metrics}");
        Ok(())
    })?;
    stage.wait_until_policy_says("AwaitingApproval")?;
    operator.terminate()?;
    let _operator = stage.operator()?;
    cli(&stage, &format!("approve {} --wait", stage.wait_for_waiting_plan("Repair")?.name()))?.success()?;
    is_told(r#""type":"dev.evenkeel.Ended""#)?;
    ensure!(count("AwaitingApproval: Repair plan") == 1 && count("UrgentWorkWaits:") <= 2, "{posts:?}");

    stage.kafka.kill(1)?;
    stage.wait_for_warning("BrokerDown")?;
    wait_until("the status opens with it", || {
        let status = cli(&stage, "status")?.success()?;
        ensure!(status.lines().nth(1) == Some("Problem: broker 1 is down") && status.contains("  1 down"), "{status}");
        Ok(())
    })?;
    let status = cli(&stage, "status -o json")?.json()?;
    ensure!(status[0]["name"] == POLICY && status[0]["status"]["brokersDown"] == json!([1]), "{status}");
    wait_until("doctor opens with it", || {
        let findings = lab.cli(&["doctor", "--bootstrap-server", &stage.kafka.bootstrap()])?.stdout;
        ensure!(findings.starts_with("warn  Health: broker 1 is down"), "{findings}");
        Ok(())
    })
}

pub fn a_rolling_restart_ends_in_the_layout_that_it_began_with(lab: &Lab) -> Result<()> {
    let stage = lab.stage(4)?;
    let (admin, traffic, _operator) = (stage.admin(), two_topics(&stage.kafka, MIB)?, stage.operator()?);
    let before = admin.layout()?;
    stage.apply_policy(json!({"prometheus": null, "mode": "Manual", "autoApprove": ["Demote"]}))?;
    for broker in 0..4 {
        cli(&stage, &format!("drain {broker} --demote --wait"))?.success()?;
        lab.cli(&["safe-to-stop", &broker.to_string(), "--wait", "--bootstrap-server", &stage.kafka.bootstrap()])?
            .success()?;
        stage.kafka.restart(broker)?;
        cli(&stage, &format!("release {broker} --wait"))?.success()?;
        admin.wait_on_all("it leads what it led", |metadata| {
            ensure!(metadata.layout() == before);
            metadata.check_preferred_leaders()
        })?;
    }
    ensure!(stage.kafka.writes_refused_under_min_isr()? == 0);
    traffic.verify().map(drop)
}
