//! Several log dirs and tiered storage, on real brokers.

use std::fs;
use std::path::Path;

use evenkeel_e2e::admin::{Throttles, round_robin};
use evenkeel_e2e::kafka::DEFAULT_VERSION;
use evenkeel_e2e::prelude::*;
use evenkeel_e2e::process::run;
use evenkeel_e2e::stage::{check_at_rest, policy};

use crate::rebalance::APPLY;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario!(log_dirs_are_relieved_chosen_by_room_and_rebuilt).slow(),
        scenario!(volumes_are_evened_and_log_dirs_drained).slow(),
        scenario!(a_tiered_move_costs_only_the_local_bytes).slow(),
    ]
}

/// With no goal, only the rules move anything.
fn rules_only(kafka: &Kafka, mut changes: Value) -> Value {
    let off = json!({"enabled": false});
    changes["goals"] = json!({"disk": off, "networkIn": off, "networkOut": off, "replicas": off, "leaders": off});
    policy("prod", kafka, changes)
}

fn apply(lab: &Lab, kafka: &Kafka, changes: Value) -> Result<()> {
    lab.file("policy.json", rules_only(kafka, changes).to_string())?;
    lab.cli(&APPLY)?.success()?;
    wait_up_to(seconds(20), "all is at rest", || check_at_rest(kafka.admin(), &Throttles::new()))
}

fn snapshot(lab: &Lab, kafka: &Kafka) -> Result<Value> {
    lab.cli(&["snapshot", "--bootstrap-server", &kafka.bootstrap()])?.json()
}

/// How many logs broker 1 has in each of its dirs.
fn wait_for_logs_by_dir(kafka: &Kafka, expected: [usize; 2]) -> Result<()> {
    wait_up_to(seconds(20), "the logs are in the right dirs", || {
        let mut dirs = kafka.admin().log_dirs(1)?;
        dirs.sort_by(|a, b| a.path.cmp(&b.path));
        let found: Vec<_> = dirs.iter().map(|dir| dir.sizes.len()).collect();
        ensure!(found == expected, "broker 1's dirs hold {found:?} logs, not {expected:?}");
        Ok(())
    })
}

fn log_dirs_are_relieved_chosen_by_room_and_rebuilt(lab: &Lab) -> Result<()> {
    const VOLUME: u64 = 64 * MIB;
    let spec = KafkaSpec::new(3).quorum(Quorum::Combined).racks(0).exporter(Exporter::Off);
    let kafka = lab.own_kafka(spec.log_dirs(2).small_volume(1, VOLUME))?;
    let (admin, traffic) = (kafka.admin(), Traffic::start(&kafka)?);
    let topic_on = |name: &str, partitions: usize, brokers: &[BrokerId]| {
        admin.create_topic(name, &round_robin(partitions, brokers.len(), brokers), &[])?;
        traffic.fill(name, vec![512 * KIB; partitions])
    };
    topic_on("orders", 4, &[1])?;
    check_capacities(&snapshot(lab, &kafka)?, VOLUME)?;
    wait_for_logs_by_dir(&kafka, [2, 2])?;

    let ballast = kafka.small_volume(1)?.join("ballast");
    fs::write(&ballast, vec![0; (VOLUME * 9 / 10).try_into()?])?;
    apply(lab, &kafka, json!({})).context("relieving a full dir")?;
    wait_for_logs_by_dir(&kafka, [4, 0])?;

    // Left to itself, Kafka would choose the dir with the fewest logs.
    topic_on("clicks", 2, &[0])?;
    apply(lab, &kafka, json!({"brokers": {"drain": [0]}})).context("choosing by room")?;
    wait_for_logs_by_dir(&kafka, [6, 0])?;

    fs::remove_file(ballast)?;
    admin.set_config(&Resource::Broker(1), "cordoned.log.dirs", &kafka.log_dirs(1)?[0].to_string_lossy())?;
    topic_on("views", 2, &[0])?;
    apply(lab, &kafka, json!({"brokers": {"drain": [0, 2]}})).context("honouring a cordon")?;
    wait_for_logs_by_dir(&kafka, [6, 2])?;

    topic_on("payments", 4, &[0, 2])?;
    a_failed_dir_is_named_and_its_replicas_are_rebuilt(lab, &kafka)?;
    traffic.verify().map(drop)
}

fn volumes_are_evened_and_log_dirs_drained(lab: &Lab) -> Result<()> {
    let spec = KafkaSpec::new(2).quorum(Quorum::Combined).racks(0).exporter(Exporter::Off).log_dirs(2);
    let kafka = lab.own_kafka(spec.small_volume(1, 64 * MIB).small_volume(1, 192 * MIB))?;
    let (admin, traffic) = (kafka.admin(), Traffic::start(&kafka)?);
    admin.create_topic("orders", &round_robin(16, 2, &[0, 1]), &[])?;
    traffic.fill("orders", [MIB; 16])?;
    traffic.set_rates("orders", [KIB / 4; 16]);
    wait_for_logs_by_dir(&kafka, [8, 8])?;
    let (layout, dirs) = (admin.layout()?, kafka.log_dirs(1)?);

    let mut evening = rules_only(&kafka, json!({}));
    evening["spec"]["goals"]["logDirs"] = json!({"ignoreBelow": "1Mi"});
    lab.file("policy.json", evening.to_string())?;
    lab.cli(&APPLY)?.success()?;
    wait_for_logs_by_dir(&kafka, [12, 4])?;
    // Kafka has yet to delete the old logs, so the small volume looks as full as before.
    let again = lab.cli(&APPLY)?.success()?;
    ensure!(again.contains("Nothing to move"), "{again}");

    let draining = rules_only(&kafka, json!({"brokers": {"drainLogDirs": [{"broker": 1, "path": dirs[1]}]}}));
    lab.file("policy.json", draining.to_string())?;
    lab.cli(&APPLY)?.success()?;
    wait_for_logs_by_dir(&kafka, [16, 0])?;
    lab.cli(&[&APPLY[..], &["--rollback"]].concat())?.success()?;
    wait_for_logs_by_dir(&kafka, [12, 4])?;
    let moves = lab.cli(&["plan", "--policy", "policy.json", "--output", "reassignment"])?.success()?;
    let file = lab.file("moves.json", moves)?;
    let execute = ["--execute", "--reassignment-json-file", &file.to_string_lossy()];
    kafka.tool("org.apache.kafka.tools.reassign.ReassignPartitionsCommand", &execute)?.success()?;
    wait_for_logs_by_dir(&kafka, [16, 0])?;

    let namespace = lab.namespace()?;
    let _operator = Operator::start(&namespace)?;
    namespace.apply(&rules_only(&kafka, json!({})))?;
    let drain = |dir: &Path| {
        let arguments = ["drain", "1", "--wait", "--timeout=3m", "--log-dir"];
        run(evenkeel()?.args(arguments).arg(dir).env("KUBECONFIG", namespace.kubeconfig()?))
    };
    let mistyped = drain(Path::new("/no/such/dir"))?.exits_with(1)?.stderr;
    ensure!(mistyped.contains("has no log dir /no/such/dir"), "{mistyped}");
    drain(&dirs[0])?.success()?;
    wait_for_logs_by_dir(&kafka, [0, 16])?;
    check_at_rest(admin, &Throttles::new())?;
    ensure!(admin.layout()? == layout, "a replica has changed brokers");
    traffic.verify().map(drop)
}

fn check_capacities(snapshot: &Value, small: u64) -> Result<()> {
    let capacity = |broker: usize| &snapshot["brokers"][broker]["capacity"]["diskBytes"];
    let shared = snapshot["brokers"][0]["logDirs"][0]["totalBytes"].as_u64().context("a dir has no size")?;
    ensure!(*capacity(0) == shared, "two dirs on one volume are not one capacity: {snapshot}");
    ensure!(*capacity(1) == shared + small, "two volumes do not add up: {snapshot}");
    Ok(())
}

/// A file in the place of the dir fails the broker's next write to it.
fn break_dir(dir: &Path) -> Result<()> {
    fs::rename(dir, dir.with_extension("broken"))?;
    Ok(fs::write(dir, "")?)
}

fn a_failed_dir_is_named_and_its_replicas_are_rebuilt(lab: &Lab, kafka: &Kafka) -> Result<()> {
    let (admin, dir) = (kafka.admin(), kafka.log_dirs(2)?.swap_remove(1));
    break_dir(&dir)?;
    wait_until("the dir has failed", || {
        ensure!(
            admin.log_dirs(2)?.iter().any(|dir| dir.failed) && admin.metadata()?.check_in_sync().is_err(),
            "not yet"
        );
        Ok(())
    })?;
    let report = lab.cli(&["doctor", "--bootstrap-server", &kafka.bootstrap()])?.exits_with(1)?.stdout;
    ensure!(report.contains(&*dir.to_string_lossy()), "{report}");

    let namespace = lab.namespace()?;
    let _operator = Operator::start(&namespace)?;
    namespace.apply(&rules_only(kafka, json!({"selfHealing": {"grace": "1s"}})))?;
    wait_until("every partition has its replicas again", || {
        let layout = admin.layout()?;
        ensure!(layout.iter().all(|((topic, _), replicas)| topic != "payments" || replicas.len() == 2), "{layout:?}");
        check_at_rest(admin, &Throttles::new())
    })
}

fn tiered_kafka(lab: &Lab) -> Result<KafkaSpec> {
    let remote = lab.path("remote")?;
    fs::create_dir(&remote)?;
    let mut spec = KafkaSpec::new(2)
        .quorum(Quorum::Combined)
        .racks(0)
        .exporter(Exporter::Off)
        .jar(&format!("org.apache.kafka:kafka-storage:{DEFAULT_VERSION}:test"))
        .property("remote.log.storage.system.enable", true)
        .property(
            "remote.log.storage.manager.class.name",
            "org.apache.kafka.server.log.remote.storage.LocalTieredStorage",
        )
        .property("rsm.config.dir", remote.display())
        .property("remote.log.metadata.manager.listener.name", "PLAINTEXT");
    for key in ["replication.factor", "num.partitions", "min.isr"] {
        spec = spec.property(&format!("rlmm.config.remote.log.metadata.topic.{key}"), 1);
    }
    for key in ["remote.log.manager.task.interval.ms", "log.retention.check.interval.ms", "log.initial.task.delay.ms"] {
        spec = spec.property(key, 1000);
    }
    Ok(spec)
}

fn a_tiered_move_costs_only_the_local_bytes(lab: &Lab) -> Result<()> {
    const WRITTEN: u64 = 32 * MIB;
    const KEPT_LOCALLY: u64 = 6 * MIB;
    let kafka = lab.own_kafka(tiered_kafka(lab)?)?;
    let (admin, traffic, kept) = (kafka.admin(), Traffic::start(&kafka)?, KEPT_LOCALLY.to_string());
    let configs = [("remote.storage.enable", "true"), ("segment.bytes", "2097152"), ("local.retention.bytes", &kept)];
    admin.create_topic("archive", &[vec![1]], &configs)?;
    traffic.fill("archive", [WRITTEN])?;
    let size_on = |broker| admin.sizes(broker)?.remove(&("archive".to_owned(), 0)).context("it has no such log");
    wait_until("the old segments are only remote", || {
        ensure!(size_on(1)? < KEPT_LOCALLY + 2 * MIB, "{} bytes are local", size_on(1)?);
        Ok(())
    })?;
    let drain = |broker: BrokerId| -> Result<(u64, u64)> {
        let changes = json!({"brokers": {"drain": [broker]}});
        lab.file("policy.json", rules_only(&kafka, changes.clone()).to_string())?;
        let plan = lab.cli(&["plan", "--policy", "policy.json", "--output", "json"])?.json()?;
        let planned = plan["moves"].as_array().into_iter().flatten().find(|it| it["topic"] == "archive");
        let planned =
            planned.filter(|it| it["storage"] == "Tiered").with_context(|| format!("no tiered move in {plan}"))?;
        apply(lab, &kafka, changes)?;
        Ok((planned["bytes"].as_u64().context("the move has no cost")?, size_on(1 - broker)?))
    };

    let (predicted, copied) = drain(1)?;
    println!("of {WRITTEN} bytes written, {predicted} were predicted and {copied} copied");
    ensure!(predicted < WRITTEN / 3 && predicted.abs_diff(copied) <= predicted / 10, "the prediction is wrong");

    // From Kafka 4.3 a new replica can skip what is already remote. Its size never nears the leader's, yet the plan ends.
    admin.set_config(&Resource::Broker(1), "follower.fetch.last.tiered.offset.enable", "true")?;
    let (predicted, copied) = drain(0)?;
    println!("skipping what is remote, {predicted} were predicted and {copied} copied");
    ensure!(copied < predicted / 2, "the new replica skipped nothing");
    traffic.verify().map(drop)
}
