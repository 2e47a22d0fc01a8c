//! What a person does at a terminal: the stock tools, an interrupted `apply`, and the commands on resources.

use evenkeel_e2e::admin::Throttles;
use evenkeel_e2e::prelude::*;
use evenkeel_e2e::process::{Process, run, run_with_input};
use evenkeel_e2e::stage::{check_at_rest, policy, topic_on_three_brokers};

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario!(the_stock_tools_feed_a_plan_and_run_it).slow(),
        scenario!(apply_resumes_after_ctrl_c_and_rolls_back),
        scenario!(apply_gives_up_on_an_absent_kafka_and_stop_cleans_up).slow(),
        scenario!(apply_replaces_a_dead_broker_and_rolls_the_drain_back).slow(),
        scenario!(a_plan_is_seen_approved_reported_and_rolled_back).slow(),
    ]
}

const TOPIC: &str = "orders";

fn wait_for_layout(admin: &Admin, expected: &Layout) -> Result<()> {
    wait_until("Kafka is at rest in the expected layout", || {
        let layout = admin.layout()?;
        ensure!(layout == *expected, "{layout:?} is not {expected:?}");
        check_at_rest(admin, &Throttles::new())
    })
}

fn the_stock_tools_feed_a_plan_and_run_it(lab: &Lab) -> Result<()> {
    let kafka = lab.kafka(4)?;
    let (admin, traffic) = (kafka.admin(), Traffic::start(&kafka)?);
    topic_on_three_brokers(&kafka, &traffic, TOPIC, &[64 * KIB; 8])?;
    let tool =
        |class: &str, arguments: &[&str]| kafka.tool(&format!("org.apache.kafka.tools.{class}"), arguments)?.success();
    lab.file("topics.txt", tool("TopicCommand", &["--describe"])?)?;
    lab.file("sizes.txt", tool("LogDirsCommand", &["--describe"])?)?;

    let racks = "0=zone-0,1=zone-1,2=zone-0,3=zone-1";
    let imported = lab.cli(&["snapshot", "--from", "topics.txt", "sizes.txt", "--broker", racks])?.json()?;
    let live = lab.cli(&["snapshot", "--bootstrap-server", &kafka.bootstrap()])?.json()?;
    let partitions = (0..8).flat_map(|index| ["replicas", "sizeBytes"].map(|key| format!("partitions/{index}/{key}")));
    for field in partitions.chain(["id".into(), "minIsr".into()]) {
        let [ours, kafkas] = [&imported, &live].map(|snapshot| snapshot["topics"][0].pointer(&format!("/{field}")));
        ensure!(ours.is_some() && ours == kafkas, "{field} is {ours:?} in the files, and {kafkas:?} in Kafka");
    }

    lab.file("snapshot.json", imported.to_string())?;
    let plan = lab.cli(&["plan", "--snapshot", "snapshot.json", "--output", "reassignment"])?.success()?;
    let (before, file) = (admin.layout()?, lab.file("plan.json", &plan)?);
    let mut expected = before.clone();
    for entry in serde_json::from_str::<Value>(&plan)?["partitions"].as_array().into_iter().flatten() {
        let partition = serde_json::from_value(json!([entry["topic"], entry["partition"]]))?;
        expected.insert(partition, serde_json::from_value(entry["replicas"].clone())?);
    }
    ensure!(expected != before, "the plan moves nothing");
    tool("reassign.ReassignPartitionsCommand", &["--execute", "--reassignment-json-file", &file.to_string_lossy()])?;
    admin.wait_on_all("Kafka has the plan's layout", |metadata| {
        ensure!(metadata.layout() == expected, "it has {:?}", metadata.layout());
        Ok(())
    })
}

/// `apply` on a policy whose throttle is so low that the first copies stay open.
fn start_slow_apply(lab: &Lab, kafka: &Kafka, more: &[&str]) -> Result<Process> {
    for (name, rate) in [("slow.json", "50Ki"), ("fast.json", "50Mi")] {
        let execution = json!({"throttle": {"maxBytesPerSec": rate}});
        lab.file(name, policy("prod", kafka, json!({"execution": execution, "mode": null})).to_string())?;
    }
    let mut command = apply(lab, &[&["--policy", "slow.json", "--yes"], more].concat())?;
    let mut process = Process::start(&evenkeel_e2e::paths::unique_name("apply"), &mut command)?;
    wait_until("a copy runs", || {
        process.check_alive()?;
        ensure!(!kafka.admin().reassignments()?.is_empty(), "Kafka lists none");
        Ok(())
    })?;
    Ok(process)
}

/// With its state file in the default place, under the scenario's folder.
fn apply(lab: &Lab, arguments: &[&str]) -> Result<std::process::Command> {
    let mut command = evenkeel()?;
    command.current_dir(lab.path("")?).env("XDG_STATE_HOME", lab.path("state")?).arg("apply").args(arguments);
    Ok(command)
}

fn apply_resumes_after_ctrl_c_and_rolls_back(lab: &Lab) -> Result<()> {
    let kafka = lab.kafka(4)?;
    let (admin, traffic) = (kafka.admin(), Traffic::start(&kafka)?);
    topic_on_three_brokers(&kafka, &traffic, TOPIC, &[2 * MIB; 4])?;
    traffic.set_rates(TOPIC, [4 * KIB; 4]);
    let (before, writes) = (admin.layout()?, kafka.admin_writes()?);
    run_with_input(&mut apply(lab, &["--bootstrap-server", &kafka.bootstrap()])?, "n\n")?.exits_with(1)?;
    run(&mut apply(lab, &["--bootstrap-server", &kafka.bootstrap()])?)?.exits_with(2)?;
    ensure!(kafka.admin_writes()? == writes, "something was written to Kafka without consent");

    let mut first = start_slow_apply(lab, &kafka, &[])?;
    let rival = run(&mut apply(lab, &["--policy", "fast.json", "--yes"])?)?.exits_with(1)?;
    ensure!(rival.stderr.contains("another `evenkeel apply`"), "{}", rival.stderr);
    first.signal("INT")?;
    ensure!(first.wait()?.code() == Some(1) && first.log().contains("again to resume"), "{}", first.log());
    ensure!(!admin.throttles()?.is_empty(), "the copies were left to run with no throttle");

    let resumed = run(&mut apply(lab, &["--policy", "fast.json", "--yes"])?)?.exits_with(0)?;
    ensure!(resumed.stderr.contains("Resuming") && resumed.stdout.contains("Completed"), "{resumed:?}");
    wait_until("the new broker has its share", || {
        ensure!(admin.metadata()?.replicas_on(3) >= 2, "it has too few replicas");
        check_at_rest(admin, &Throttles::new())
    })?;

    run_with_input(&mut apply(lab, &["--policy", "fast.json", "--rollback"])?, "y\n")?.success()?;
    wait_for_layout(admin, &before)?;
    traffic.verify().map(drop)
}

fn apply_gives_up_on_an_absent_kafka_and_stop_cleans_up(lab: &Lab) -> Result<()> {
    let kafka = lab.kafka(4)?;
    topic_on_three_brokers(&kafka, &Traffic::start(&kafka)?, TOPIC, &[4 * MIB; 4])?;
    let mut first = start_slow_apply(lab, &kafka, &["--give-up-after", "3s"])?;
    (0..4).try_for_each(|broker| kafka.kill(broker))?;
    ensure!(first.wait()?.code() == Some(1) && first.log().contains("Kafka has been unreachable"), "{}", first.log());
    kafka.start_all(&[0, 1, 2, 3])?;
    run(&mut apply(lab, &["--policy", "fast.json", "--stop"])?)?.success()?;
    wait_until("nothing of the plan is left", || {
        let (moves, throttles) = (kafka.admin().reassignments()?, kafka.admin().throttles()?);
        ensure!(moves.is_empty() && throttles.is_empty(), "{moves:?} {throttles:?}");
        Ok(())
    })
}

fn apply_replaces_a_dead_broker_and_rolls_the_drain_back(lab: &Lab) -> Result<()> {
    let kafka = lab.kafka(4)?;
    let (admin, traffic) = (kafka.admin(), Traffic::start(&kafka)?);
    topic_on_three_brokers(&kafka, &traffic, TOPIC, &[256 * KIB; 6])?;
    let before = admin.layout()?;
    kafka.stop(1)?;
    lab.file("drain.json", policy("prod", &kafka, json!({"brokers": {"drain": [1]}})).to_string())?;
    run(&mut apply(lab, &["--policy", "drain.json", "--yes"])?)?.success()?;
    wait_until("the dead broker holds nothing", || {
        let metadata = admin.metadata()?;
        ensure!(metadata.replicas_on(1) == 0, "it does");
        metadata.check_in_sync()
    })?;
    kafka.start(1)?;
    run(&mut apply(lab, &["--policy", "drain.json", "--yes", "--rollback"])?)?.success()?;
    wait_for_layout(admin, &before)?;
    traffic.verify().map(drop)
}

fn a_plan_is_seen_approved_reported_and_rolled_back(lab: &Lab) -> Result<()> {
    let stage = lab.stage(4)?;
    let _traffic = stage.traffic_on(TOPIC, &[64 * KIB; 4])?;
    let (before, kubeconfig) = (stage.admin().layout()?, stage.namespace.kubeconfig()?);
    let cli = |arguments: &[&str]| run(evenkeel()?.env("KUBECONFIG", &kubeconfig).args(arguments));
    let _operator = stage.operator()?;
    stage.apply_policy(json!({"mode": "Manual", "prometheus": null, "autoApprove": ["Demote"]}))?;
    let plan = stage.wait_for_plan()?;
    let name = plan.name();

    let mut watch =
        Process::start("status-watch", evenkeel()?.env("KUBECONFIG", &kubeconfig).args(["status", "--watch"]))?;
    let mut wait_until_shown = |words: &[&str]| {
        wait_until("the watch shows it", || {
            watch.check_alive()?;
            let log = watch.log();
            ensure!(words.iter().all(|word| log.contains(word)) && !log.contains('\x1b'), "not {words:?}:\n{log}");
            Ok(())
        })
    };
    wait_until_shown(&["AwaitingApproval", name, "█"])?;
    cli(&["rollback", name])?.exits_with(1)?;
    cli(&["approve", "no-such-plan"])?.exits_with(1)?;
    cli(&["approve", name])?.success()?;
    stage.namespace.wait_for(Kind::PLAN, name, "Complete", "True")?;
    ensure!(stage.admin().layout()? != before, "the plan moved nothing");
    let page = cli(&["report"])?.success()?;
    ensure!([name, "Timeline", "Measured", "Recovery"].iter().all(|word| page.contains(word)), "{page}");

    cli(&["rollback", "--yes", &format!("rebalanceplan.evenkeel.dev/{name}")])?.success()?;
    wait_until_shown(&["Needs you", "RolledBack"])?;
    wait_for_layout(stage.admin(), &before)?;

    let unknown = cli(&["drain", "77", "--wait", "--timeout", "2m"])?.exits_with(1)?;
    ensure!(unknown.stderr.contains("stalled"), "{}", unknown.stderr);
    for _as_a_hook_may in 0..2 {
        cli(&["drain", "0", "--demote", "--wait", "--timeout", "2m"])?.success()?;
    }
    ensure!(stage.namespace.list(Kind::MAINTENANCE)?.len() == 2, "the same request was made twice");
    stage.admin().wait_on_all("broker 0 leads nothing", |metadata| {
        ensure!(metadata.leaders_on(0) == 0, "it still leads");
        Ok(())
    })
}
