//! The main scenario and its rollback on each supported kind of cluster. `./e2e/test slow versions` runs the rest.

use evenkeel_e2e::admin::{FOLLOWER_REPLICAS, LEADER_RATE, round_robin};
use evenkeel_e2e::kafka::DEFAULT_VERSION;
use evenkeel_e2e::prelude::*;
use evenkeel_e2e::process::Process;
use evenkeel_e2e::stage::{check_at_rest, policy};

const APPLY: [&str; 6] = ["apply", "--yes", "--policy", "policy.yaml", "--state", "state.json"];

pub fn scenarios() -> Vec<Scenario> {
    let on = |version: &'static str, quorum, body: fn(&Lab, KafkaSpec) -> Result<()>, name: &str| {
        let mode = if quorum == Quorum::ZooKeeper { "zookeeper" } else { "kraft" };
        let spec = KafkaSpec::new(3).version(version).quorum(quorum).racks(3).exporter(Exporter::Off);
        Scenario::new(module_path!(), &format!("{name}_on_{version}_{mode}"), move |lab| body(lab, spec))
    };
    let supported = |version, quorum| on(version, quorum, fill_and_roll_back, "fill_and_roll_back");
    vec![
        supported("2.8.2", Quorum::ZooKeeper).slow(),
        supported("3.9.1", Quorum::ZooKeeper),
        supported("3.3.2", Quorum::Combined).slow(),
        supported("3.9.1", Quorum::Combined).slow(),
        supported(DEFAULT_VERSION, Quorum::Combined).slow(),
        supported("4.4.0", Quorum::Combined).slow(),
        scenario!(zookeeper_before_2_8_and_kraft_before_3_3_are_refused).slow(),
    ]
}

fn fill_and_roll_back(lab: &Lab, spec: KafkaSpec) -> Result<()> {
    let kafka = lab.own_kafka(spec.property("replica.fetch.max.bytes", 64 * KIB))?;
    let (admin, traffic) = (kafka.admin(), Traffic::start(&kafka)?);
    admin.create_topic("orders", &round_robin(6, 2, &[0, 1]), &[("min.insync.replicas", "2")])?;
    traffic.fill("orders", [2 * MIB; 6])?;
    traffic.set_rates("orders", [KIB; 6]);
    // Someone else's throttles, which must be there again at the end.
    admin.set_config(&Resource::Broker(0), LEADER_RATE, "123456789")?;
    admin.set_config(&Resource::topic("orders"), FOLLOWER_REPLICAS, "0:9")?;
    let (layout, throttles) = (admin.layout()?, admin.throttles()?);
    let write_policy = |rate: &str| {
        let exact = json!({"tolerancePercent": 0});
        let changes = json!({"execution": {"throttle": {"maxBytesPerSec": rate}}, "goals": {"replicas": exact, "leaders": exact}});
        lab.file("policy.yaml", policy("prod", &kafka, changes).to_string())
    };
    let roll_back = || {
        lab.cli(&[&APPLY[..], &["--rollback"]].concat())?.success()?;
        wait_until("all is as it was", || {
            ensure!(admin.layout()? == layout, "the layout is {:?}", admin.layout()?);
            check_at_rest(admin, &throttles)
        })
    };
    let report = lab.cli(&["doctor", "--bootstrap-server", &kafka.bootstrap()])?.success()?;
    ensure!(report.contains("123456789"), "the throttle is not reported: {report}");

    // A rollback in mid-copy cancels, which each version does in its own way.
    write_policy("64Ki")?;
    let mut apply = Process::start("apply", evenkeel()?.current_dir(lab.path("")?).args(APPLY))?;
    wait_until("a copy runs", || {
        apply.check_alive()?;
        ensure!(!admin.reassignments()?.is_empty(), "Kafka lists none");
        Ok(())
    })?;
    apply.kill();
    write_policy("20Mi")?;
    roll_back()?;

    lab.cli(&APPLY)?.success()?;
    wait_until("the empty broker has its share", || {
        let metadata = admin.metadata()?;
        ensure!(
            (0..3).all(|id| metadata.replicas_on(id) == 4 && metadata.leaders_on(id) == 2),
            "{:?}",
            metadata.layout()
        );
        check_at_rest(admin, &throttles)
    })?;
    roll_back()?;
    traffic.verify().map(drop)
}

fn zookeeper_before_2_8_and_kraft_before_3_3_are_refused(lab: &Lab) -> Result<()> {
    for (version, quorum, named) in
        [("2.7.2", Quorum::ZooKeeper, "older than 2.8"), ("3.2.3", Quorum::Combined, "older than 3.3")]
    {
        let kafka = KafkaSpec::new(1).version(version).quorum(quorum).exporter(Exporter::Off).start()?;
        let said = lab.cli(&["plan", "--bootstrap-server", &kafka.bootstrap()])?.exits_with(1)?.stderr;
        ensure!(said.contains(named), "{said}");
    }
    Ok(())
}
