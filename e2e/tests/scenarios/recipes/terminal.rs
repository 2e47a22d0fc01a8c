//! With no Kubernetes and no policy file.

use evenkeel_e2e::admin::{LEADER_RATE, Throttles};
use evenkeel_e2e::prelude::*;
use evenkeel_e2e::stage::check_at_rest;
use evenkeel_e2e::witness::{Witness, copies};

use super::{changed, two_topics};

fn arguments(kafka: &Kafka, command: &str) -> Vec<String> {
    let state = command.starts_with("apply") && !command.contains("--state");
    let rest = ["--state=state.json".to_owned()].into_iter().filter(|_| state);
    command
        .split(' ')
        .map(Into::into)
        .chain([format!("--bootstrap-server={}", kafka.bootstrap())])
        .chain(rest)
        .collect()
}

pub fn one_job_at_a_time_is_reviewed_run_and_undone(lab: &Lab) -> Result<()> {
    let kafka = lab.kafka(4)?;
    let (admin, traffic) = (kafka.admin(), two_topics(&kafka, MIB)?);
    let (cli, first) = (|command: &str| lab.cli(&arguments(&kafka, command)), admin.layout()?);
    let has_changed = |before: &Layout, topics: &[&str]| {
        wait_until("the job's partitions alone have changed", || {
            ensure!(changed(before, admin)? == topics, "{:?}", changed(before, admin)?);
            check_at_rest(admin, &Throttles::new())
        })
    };

    let top = cli("top -o json")?.json()?;
    ensure!(
        top["problems"] == json!([]) && top["brokers"][3]["replicas"] == 5 && top["brokers"][3]["fillPercent"].is_u64(),
        "{top}"
    );
    ensure!(cli("explain partition orders-0 -o json")?.json()?["willMove"] == false);
    ensure!(cli("plan --lose 3 -o json")?.json()?["cost"]["replicasToCopy"] == 5);
    cli("plan --check")?.success()?;

    lab.file("demotion.json", cli("plan --demote 1 -o json")?.success()?)?;
    cli("apply --plan demotion.json --yes")?.success()?;
    has_changed(&first, &["clicks", "orders"])?;
    cli("apply --demote 3 --yes")?.success()?;
    ensure!(admin.metadata()?.leaders_on(1) == 0, "a second demotion gave broker 1 a leader");
    cli("safe-to-stop 1")?.success()?;
    cli("safe-to-stop 1,2")?.exits_with(1)?;
    cli("apply --release 1,3 --yes")?.success()?;
    has_changed(&first, &[])?;

    // Every replica of one partition is replaced, which must go one at a time.
    let own = json!({"version": 1, "partitions": [{"topic": "clicks", "partition": 0, "replicas": [3, 2]}]});
    lab.file("own.json", own.to_string())?;
    let witness = Witness::start(admin);
    lab.file("stale.json", cli("plan --drain 0 -o json")?.success()?)?;
    let ran = cli("apply --reassignment own.json --yes -o json")?.json()?;
    ensure!(
        ran["record"]["status"]["phase"] == "Completed" && admin.layout()?[&("clicks".into(), 0)] == [3, 2],
        "{ran}"
    );
    let refusal = cli("apply --plan stale.json --yes")?.exits_with(2)?.stderr;
    ensure!(refusal.contains("clicks-0: it has changed"), "{refusal}");
    let preview = cli("apply --rollback")?.exits_with(2)?.stdout;
    ensure!(preview.contains("3,2 → 0,1") && preview.contains("To copy"), "{preview}");
    cli("apply --rollback --yes")?.success()?;
    has_changed(&first, &[])?;
    witness.check()?;

    let reviewed = cli("plan --replication-factor 3 --topic clicks -o json")?.json()?;
    lab.file("plan.json", reviewed.to_string())?;
    cli("apply --plan plan.json --yes")?.success()?;
    has_changed(&first, &["clicks"; 4])?;
    for step in reviewed["moves"].as_array().context("no moves")? {
        let id = ("clicks".to_owned(), step["partition"].as_i64().unwrap_or_default() as i32);
        ensure!(json!(admin.layout()?[&id]) == step["to"], "{step} did not run as it was reviewed");
    }

    lab.file("drain.json", cli("plan --drain 3 -o json")?.success()?)?;
    admin.create_topic("late", &[vec![3]], &[])?;
    let left = cli("apply --plan drain.json --yes --accept-risks")?.exits_with(1)?.stderr;
    ensure!(left.contains("broker 3 is not drained"), "{left}");
    traffic.verify().map(drop)
}

pub fn a_drain_is_cancelled_and_lost_throttles_are_removed(lab: &Lab) -> Result<()> {
    let kafka = lab.kafka(4)?;
    let (admin, traffic) = (kafka.admin(), two_topics(&kafka, 12 * MIB)?);
    let cli = |command: &str| lab.cli(&arguments(&kafka, command));
    // So low that no copy ends before it is cancelled.
    let start_draining = || {
        let process = lab.start_cli(&arguments(&kafka, "apply --drain 3 --throttle 100KiB --yes"))?;
        wait_until("it copies", || {
            ensure!(!copies(admin)?.is_empty());
            Ok(())
        })?;
        anyhow::Ok(process)
    };

    let (before, mut running) = (admin.layout()?, start_draining()?);
    ensure!(!cli("throttles -o json --state=state.json")?.success()?.contains(r#""inUse": false"#));
    ensure!(cli("throttles -o json")?.success()?.contains(r#""inUse": true"#));
    cli("apply --cancel")?.success()?;
    ensure!(running.wait()?.code() == Some(1) && running.log().contains("it was cancelled"), "{}", running.log());
    wait_until("nothing is left", || check_at_rest(admin, &Throttles::new()))?;
    ensure!(changed(&before, admin)?.is_empty());

    start_draining()?.kill();
    let throttled = admin.throttles()?;
    cli("throttles --remove --yes")?.success()?;
    ensure!(
        copies(admin)?.iter().all(|copy| evenkeel_e2e::witness::is_throttled(admin, copy).unwrap_or(false)),
        "{throttled:?}"
    );
    for (topic, partition) in admin.reassignments()?.into_keys() {
        admin.cancel_reassignment(&topic, partition)?;
    }
    let warned = cli("apply --topic orders --state=other.json")?;
    ensure!(warned.stdout.contains("evenkeel throttles --remove"), "{}", warned.stdout);
    let listed = cli("throttles --remove --state=state.json")?.exits_with(2)?.stdout;
    ensure!(listed.contains("unused") && listed.contains("state.json") && !admin.throttles()?.is_empty(), "{listed}");
    cli("throttles --remove --yes")?.success()?;
    wait_until("they are gone", || {
        ensure!(admin.throttles()?.is_empty());
        Ok(())
    })?;

    admin.set_config(&Resource::ClusterDefault, LEADER_RATE, "77777777")?;
    wait_until("a default for the whole cluster is named", || {
        let said = cli("throttles")?.stderr;
        ensure!(said.contains("has a default for leader."), "{said}");
        Ok(())
    })?;
    traffic.verify().map(drop)
}
