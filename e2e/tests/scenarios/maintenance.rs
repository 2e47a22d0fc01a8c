//! Brokers that are taken out of service: on request, with their node, or by dying.

use std::time::Instant;

use evenkeel_e2e::admin::{BrokerId, Throttles, round_robin};
use evenkeel_e2e::loads::Goal;
use evenkeel_e2e::prelude::*;
use evenkeel_e2e::process::run;
use evenkeel_e2e::stage::{POLICY, check_at_rest, resource};

use crate::rebalance::CRAWL;

const TOPIC: &str = "orders";

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario!(a_request_that_cannot_be_met_says_so_and_moves_nothing),
        scenario!(drain_requests_combine_and_outlive_their_deletion),
        scenario!(a_demotion_lasts_as_long_as_its_request_or_its_nodes_taint),
        scenario!(a_dead_broker_is_healed_after_its_grace_and_not_before).slow(),
    ]
}

/// Starts writes to a topic that is spread evenly over all four brokers.
fn spread_traffic(stage: &Stage, replicas: usize, size: u64) -> Result<Traffic> {
    let traffic = Traffic::start(&stage.kafka)?;
    stage.admin().create_topic(TOPIC, &round_robin(8, replicas, &[0, 1, 2, 3]), &[])?;
    traffic.fill(TOPIC, [size; 8])?;
    traffic.set_rates(TOPIC, [4 * KIB; 8]);
    Ok(traffic)
}

pub fn request(stage: &Stage, name: &str, action: &str, brokers: &[BrokerId]) -> Result<()> {
    let spec = json!({"policy": POLICY, "action": action, "brokers": brokers, "holdFor": "0s"});
    stage.namespace.apply(&resource("BrokerMaintenance", name, spec))
}

fn wait_until_request_says(stage: &Stage, name: &str, pattern: &str) -> Result<()> {
    stage.namespace.wait_until_says(Kind::MAINTENANCE, name, pattern).map(drop)
}

fn a_request_that_cannot_be_met_says_so_and_moves_nothing(lab: &Lab) -> Result<()> {
    let stage = lab.stage(4)?;
    stage.admin().create_topic(TOPIC, &round_robin(8, 3, &[0, 1, 2, 3]), &[])?;
    let writes = stage.kafka.admin_writes()?;
    let _operator = stage.operator()?;
    request(&stage, "two", "Drain", &[2, 3])?;
    wait_until_request_says(&stage, "two", "Stalled=True PolicyNotFound")?;
    stage.apply_policy(json!({"prometheus": null, "mode": "Observe", "topics": {"pinned": [TOPIC]}}))?;
    wait_until_request_says(&stage, "two", "Stalled=True PolicyObserves")?;

    stage.patch_policy(json!({"mode": "Auto"}))?;
    request(&stage, "pinned", "Drain", &[1])?;
    wait_until_request_says(&stage, "pinned", "Stalled=True DoesNotFit: .*pinned")?;
    stage.namespace.delete(Kind::MAINTENANCE, "pinned")?;
    stage.patch_policy(json!({"topics": null}))?;
    request(&stage, "typo", "Drain", &[0, 30])?;
    wait_until_request_says(&stage, "typo", "Stalled=True UnknownBroker: .*broker 30")?;
    wait_until_request_says(&stage, "two", "Stalled=True DoesNotFit")?;
    stage.wait_for_policy("Ready", "True")?;
    ensure!(request(&stage, "typo", "Drain", &[0]).is_err(), "a request could be changed");
    ensure!(stage.kafka.admin_writes()? == writes, "something was written to Kafka");
    Ok(())
}

fn drain_requests_combine_and_outlive_their_deletion(lab: &Lab) -> Result<()> {
    let stage = lab.stage(4)?;
    let (admin, namespace) = (stage.admin(), &stage.namespace);
    let traffic = spread_traffic(&stage, 2, MIB)?;
    let _operator = stage.operator()?;
    let slowly = json!({"throttle": {"maxBytesPerSec": CRAWL}, "maxConcurrentMoves": 1});
    stage.apply_policy(json!({"prometheus": null, "topics": {"exclude": ["^late$"]}, "execution": slowly}))?;

    stage.wait_for_move_after(|| request(&stage, "first", "Drain", &[3]))?;
    request(&stage, "second", "Drain", &[2])?;
    namespace.wait_for(Kind::MAINTENANCE, "second", "Complete", "False")?;
    stage.patch_policy(json!({"execution": null}))?;
    wait_until("the first plan has made way for the longer list", || {
        ensure!(stage.plans()?.iter().any(|plan| plan["status"]["phase"] == "Stopped"));
        Ok(())
    })?;
    let arguments = ["drain", "3", "--name=hook", "--hold-for=8s", "--wait", "--timeout=2m"];
    run(evenkeel()?.args(arguments).env("KUBECONFIG", namespace.kubeconfig()?))?.success()?;
    ensure!(admin.metadata()?.replicas_on(3) == 0, "the command returned while broker 3 held replicas");
    namespace.kubectl(&["wait", "--for=condition=Complete", "--timeout=2m", "brokermaintenance/second"])?.success()?;
    ensure!(admin.metadata()?.replicas_on(2) == 0, "the request was complete while broker 2 held replicas");

    stage.patch_policy(json!({"suspend": true}))?;
    stage.wait_until_policy_says("Suspended")?;
    admin.create_topic("late", &[vec![3, 0]], &[])?;
    namespace.wait_for(Kind::MAINTENANCE, "hook", "Complete", "False")?;
    stage.patch_policy(json!({"suspend": false}))?;
    namespace.wait_for(Kind::MAINTENANCE, "hook", "Complete", "True")?;

    let deleted_at = Instant::now();
    namespace.kubectl(&["delete", "brokermaintenances", "--all"])?.success()?;
    wait_until("broker 3 is given back", || {
        ensure!(admin.metadata()?.replicas_on(3) > 0);
        Ok(())
    })?;
    ensure!(deleted_at.elapsed() >= seconds(8), "the hold lasted only {:?}", deleted_at.elapsed());
    stage.wait_until_finished(&traffic, &Throttles::new(), |loads| loads.check_within(Goal::Replicas, 15))?;
    traffic.verify().map(drop)
}

fn wait_until_leads(stage: &Stage, broker: BrokerId, leads: bool) -> Result<()> {
    wait_until(&format!("it is {leads} that broker {broker} leads"), || {
        ensure!((stage.admin().metadata()?.leaders_on(broker) > 0) == leads);
        check_at_rest(stage.admin(), &Throttles::new())
    })
}

fn a_demotion_lasts_as_long_as_its_request_or_its_nodes_taint(lab: &Lab) -> Result<()> {
    let stage = lab.stage(4)?;
    let namespace = &stage.namespace;
    let traffic = spread_traffic(&stage, 2, 16 * KIB)?;
    let node = format!("{}-node", namespace.name());
    namespace.apply(&json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": node}}))?;
    let pod = json!({"nodeName": node, "containers": [{"name": "kafka", "image": "kafka"}]});
    namespace.apply(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "kafka-2", "labels": {"app": "kafka"}}, "spec": pod}))?;
    let _operator = Operator::start_with(namespace, "lab", json!({"watch": {"nodes": true}}), |_| {})?;
    // With these times, only what reacts at once is seen at all.
    stage.apply_policy(json!({
        "prometheus": null,
        "interval": "10m",
        "triggerFor": "10m",
        "coolDown": "10m",
        "autoscaling": {"leavingNodes": {"podSelector": "app=kafka", "firstBrokerId": 0}},
    }))?;

    request(&stage, "demote", "Demote", &[1])?;
    namespace.wait_for(Kind::MAINTENANCE, "demote", "Complete", "True")?;
    ensure!(stage.admin().metadata()?.leaders_on(1) == 0, "the request was complete while broker 1 led");
    namespace.patch(Kind::MAINTENANCE, "demote", json!({"spec": {"ttl": "3s"}}))?;
    wait_until_leads(&stage, 1, true)?;
    ensure!(namespace.list(Kind::MAINTENANCE)?.is_empty(), "the request has outlived its ttl");

    namespace.kubectl(&["taint", "node", &node, "karpenter.sh/disrupted:NoSchedule"])?.success()?;
    wait_until_leads(&stage, 2, false)?;
    ensure!(stage.admin().metadata()?.replicas_on(2) == 4, "a demotion moved replicas");
    namespace.kubectl(&["taint", "node", &node, "karpenter.sh/disrupted-"])?.success()?;
    wait_until_leads(&stage, 2, true)?;

    stage.patch_policy(json!({"autoscaling": {"leavingNodes": {"localDisks": true}}}))?;
    namespace.kubectl(&["cordon", &node])?.success()?;
    wait_until("the broker with a local disk is drained", || {
        ensure!(stage.admin().metadata()?.replicas_on(2) == 0);
        check_at_rest(stage.admin(), &Throttles::new())
    })?;
    traffic.verify().map(drop)
}

fn a_dead_broker_is_healed_after_its_grace_and_not_before(lab: &Lab) -> Result<()> {
    let stage = lab.stage(4)?;
    let admin = stage.admin();
    let traffic = spread_traffic(&stage, 3, 64 * KIB)?;
    let mut operator = stage.operator()?;
    stage.apply_policy(json!({"prometheus": null, "selfHealing": {"grace": "10m"}}))?;
    stage.wait_for_policy("Balanced", "True")?;
    let layout = admin.layout()?;
    let check_unmoved = || {
        ensure!(admin.layout()? == layout, "a replica moved");
        Ok(())
    };

    stage.kafka.stop(3)?;
    stage.wait_until_policy_says(r"ClusterUnhealthy: .*\b3\b")?;
    stage.kafka.start(3)?;
    wait_until("the cluster is whole again", || check_at_rest(admin, &Throttles::new()))?;
    stage.wait_until_policy_says("Ready=True Balanced")?;
    check_unmoved()?;

    stage.patch_policy(json!({"selfHealing": {"grace": "8s"}}))?;
    stage.kafka.kill(3)?;
    // Until Kafka has fenced it, it is only out of our reach, and no grace runs.
    stage.wait_until_policy_says("ClusterUnhealthy: .*broker 3 is down")?;
    operator.kill();
    holds_for(seconds(8), "nothing moves while the grace runs out", check_unmoved)?;
    // The next operator finds the grace spent on its very first look: the clock is in the journal.
    let operator = stage.operator()?;
    wait_until("broker 3's replicas are rebuilt", || {
        ensure!(admin.metadata()?.replicas_on(3) == 0);
        check_at_rest(admin, &Throttles::new())
    })?;
    let log = operator.log();
    let first_news = log
        .lines()
        .find(|line| line.contains(r#""reason""#) && !line.contains("BrokerDown"))
        .context("the log has no transition")?;
    ensure!(first_news.contains("Repair plan"), "the grace began anew: {first_news}");
    let logged_at = |line: &str| {
        anyhow::Ok(
            serde_json::from_str::<Value>(line)?["timestamp"]
                .as_str()
                .unwrap_or_default()
                .parse::<jiff::Timestamp>()?,
        )
    };
    let waited = logged_at(first_news)?.duration_since(logged_at(log.lines().next().unwrap_or_default())?);
    ensure!(waited.as_secs() < 8, "the grace began anew: the repair came after {waited:#}");
    traffic.verify().map(drop)
}
