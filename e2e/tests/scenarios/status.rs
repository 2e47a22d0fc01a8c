//! Status, metrics and a plan's record say what Kafka shows, and not what was planned.

use evenkeel_e2e::prelude::*;
use evenkeel_e2e::stage::wait_until_drained;

use crate::rebalance::{A_FEW_STEPS, Rebalance};

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario!(loads_in_mid_drain_are_what_the_brokers_carry),
        scenario!(a_stopped_plan_counts_the_copies_that_ended_afterwards),
        scenario!(copies_to_a_frozen_broker_are_said_to_wait_for_it).slow(),
        scenario!(a_rollback_that_undid_nothing_has_failed_and_can_be_asked_for_again).slow(),
    ]
}

const ROLLBACK: &str = "evenkeel.dev/rollback";

fn load_in_status(policy: &Object, goal: &str, broker: BrokerId) -> Option<f64> {
    let goal = policy["status"]["goals"].as_array()?.iter().find(|it| it["goal"] == goal)?;
    goal["brokers"].as_array()?.iter().find(|it| it["broker"] == broker)?["load"].as_f64()
}

fn load_in_metrics(metrics: &str, goal: &str, broker: BrokerId) -> Option<f64> {
    let parts = ["evenkeel_broker_load{".to_owned(), format!(r#"goal="{goal}""#), format!(r#"broker="{broker}""#)];
    let line = metrics.lines().find(|line| parts.iter().all(|part| line.contains(part)))?;
    line.rsplit(' ').next()?.parse().ok()
}

fn loads_in_mid_drain_are_what_the_brokers_carry(lab: &Lab) -> Result<()> {
    let rebalance = Rebalance::prepare(lab, &[8 * MIB; 4])?;
    let stage = &rebalance.stage;
    let operator = stage.operator()?;
    rebalance.crawl(3, json!({"brokers": {"drain": [2]}}))?;
    wait_until("status shows the copies", || {
        ensure!(stage.policy()?["status"]["plan"]["progress"]["movesInFlight"] == 3, "it does not");
        Ok(())
    })?;

    holds_for(A_FEW_STEPS, "both ends of the copies show what Kafka has on them", || {
        let (policy, metrics) = (stage.policy()?, operator.get("/metrics")?);
        // The copies may advance by four fetches between the operator's reading and ours.
        let slack = (5 * MIB) as f64;
        let disk = |broker| anyhow::Ok(("disk", broker, rebalance.bytes_on(broker)? as f64, slack));
        for (goal, broker, carried, slack) in [("replicas", 2, 4.0, 0.0), disk(2)?, disk(3)?] {
            let shown = [load_in_status(&policy, goal, broker), load_in_metrics(&metrics, goal, broker)];
            let is_true = shown.iter().all(|load| load.is_some_and(|load| (load - carried).abs() <= slack));
            ensure!(is_true, "{goal} of broker {broker} is {carried}, but status and metrics say {shown:?}");
        }
        Ok(())
    })?;
    rebalance.verify()
}

fn a_stopped_plan_counts_the_copies_that_ended_afterwards(lab: &Lab) -> Result<()> {
    let rebalance = Rebalance::prepare(lab, &[4 * MIB; 4])?;
    let stage = &rebalance.stage;
    let _operator = stage.operator()?;
    rebalance.crawl(3, json!({"brokers": {"drain": [2]}}))?;
    let plan = stage.wait_for_plan()?;

    stage.patch_policy(json!({"mode": "Observe"}))?;
    stage.wait_until_policy_says("Settling")?;
    rebalance.speed_up()?;
    rebalance.wait_until_at_rest()?;
    ensure!(rebalance.admin().metadata()?.replicas_on(3) == 3, "not exactly the copies in flight have ended");
    let progress = stage.wait_for_phase(&plan, "Stopped")?["status"]["progress"].clone();
    let is_over = progress["movesInFlight"] == 0 && progress["secondsLeft"].is_null();
    ensure!(progress["movesDone"] == 3 && progress["bytesDone"].as_u64() > Some(11 * MIB) && is_over, "{progress}");
    rebalance.verify()
}

fn copies_to_a_frozen_broker_are_said_to_wait_for_it(lab: &Lab) -> Result<()> {
    let rebalance = Rebalance::prepare(lab, &[8 * MIB; 2])?;
    let stage = &rebalance.stage;
    let _operator = stage.operator()?;
    rebalance.crawl(2, json!({"brokers": {"drain": [2]}}))?;
    let plan = stage.wait_for_plan()?;

    stage.kafka.while_frozen(3, || {
        wait_until("status says what the copies wait for, and gives no time left", || {
            let policy = stage.policy()?;
            policy.check_says(r"Ready=.*\bwait.* broker 3\b.* down")?;
            ensure!(policy.check_says(r"\d\w+ left").is_err(), "{}", policy.summary());
            let progress = &policy["status"]["plan"]["progress"];
            ensure!(progress["movesInFlight"] == 2 && progress["secondsLeft"].is_null(), "{progress}");
            Ok(())
        })
    })?;
    rebalance.speed_up()?;
    rebalance.wait_until_carried_out(&plan)?;
    wait_until_drained(rebalance.admin(), 2)?;
    rebalance.verify()
}

fn a_rollback_that_undid_nothing_has_failed_and_can_be_asked_for_again(lab: &Lab) -> Result<()> {
    let stage = lab.stage(4)?;
    let (admin, traffic) = (stage.admin(), stage.traffic_on("orders", &[MIB; 2])?);
    let before = admin.layout()?;
    let _operator = stage.operator()?;
    stage.apply_policy(json!({"prometheus": null, "mode": "Manual", "brokers": {"drain": [2]}}))?;
    let plan = stage.approve_next("Drain")?;
    stage.wait_for_phase(&plan, "Completed")?;

    stage.kafka.stop(2)?;
    stage.patch_policy(json!({"brokers": {"drain": null}, "execution": {"stallDeadline": "3s"}}))?;
    stage.wait_for_policy("Ready", "True")?;
    stage.cli(&["rollback", "--yes", plan.name()])?.success()?;
    stage.wait_for_phase(&plan, "Failed")?;
    wait_until("the request is taken off the plan", || {
        let annotations = stage.namespace.get(Kind::PLAN, plan.name())?["metadata"]["annotations"].clone();
        ensure!(annotations[ROLLBACK].is_null(), "it has {annotations}");
        Ok(())
    })?;

    stage.patch_policy(json!({"execution": null}))?;
    stage.kafka.start(2)?;
    stage.cli(&["rollback", "--yes", plan.name()])?.success()?;
    stage.wait_for_phase(&plan, "RolledBack")?;
    admin.wait_on_all("the replicas are where they were", |metadata| {
        ensure!(metadata.layout() == before, "they are on {:?}", metadata.layout());
        Ok(())
    })?;
    traffic.verify().map(drop)
}
