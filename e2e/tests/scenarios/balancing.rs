//! The operator's whole loop, from `kubectl apply` to a result that Kafka confirms.

use std::collections::BTreeSet;
use std::time::Instant;

use evenkeel_e2e::admin::{FOLLOWER_RATE, FOLLOWER_REPLICAS, LEADER_RATE, Throttles};
use evenkeel_e2e::loads::Goal;
use evenkeel_e2e::prelude::*;
use evenkeel_e2e::prometheus::WINDOW;
use evenkeel_e2e::stage::check_at_rest;
use evenkeel_e2e::wait::give_up;

use crate::rebalance::{A_FEW_LOOKS, CRAWL, FULL_SPEED, TOPIC, throttle};

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario!(skewed_traffic_is_evened_with_no_byte_copied),
        scenario!(skew_is_mended_within_thirty_seconds).slow(),
        scenario!(an_empty_broker_joins_and_is_filled),
        scenario!(manual_mode_runs_exactly_the_approved_plan).slow(),
        scenario!(observe_mode_never_writes_to_kafka),
        scenario!(a_stopped_broker_holds_all_work_and_is_named),
        scenario!(the_next_operator_finishes_a_killed_ones_plan).slow(),
    ]
}

/// Partition n is led by broker n % 3, so the three brokers lead these rates in the ratio 1:2:3.
fn skewed_rates() -> impl Iterator<Item = u64> {
    (0..18).map(|partition| (partition % 3 + 1) * 16 * KIB)
}

fn check_traffic_is_even(loads: &Loads) -> Result<()> {
    loads.check_within(Goal::NetworkOut, 10)?;
    loads.check_within(Goal::Leaders, 10)
}

fn an_empty_broker_joins_and_is_filled(lab: &Lab) -> Result<()> {
    let stage = lab.stage(3)?;
    let weights = || (0..24).map(|partition| partition / 12 + 1);
    let traffic = stage.traffic_on(TOPIC, &weights().map(|weight| weight * MIB).collect::<Vec<_>>())?;
    traffic.set_rates(TOPIC, weights().map(|weight| weight * 8 * KIB));
    stage.settle_metrics()?;
    let _operator = stage.operator()?;
    stage.apply_policy(json!({}))?;
    stage.wait_for_policy("Balanced", "True")?;

    stage.kafka.start(3)?;
    wait_up_to(seconds(180), "broker 3 is filled", || {
        // A partition in mid-move has its old replicas and one more, so this holds all along.
        stage.admin().metadata()?.check_rack_spread().map_err(give_up)?;
        stage.check_finished(&traffic, &Throttles::new(), Loads::check_balanced)
    })?;

    let (plans, layout) = (stage.plan_names()?, stage.admin().layout()?);
    holds_for(WINDOW + A_FEW_LOOKS, "the next looks plan nothing", || {
        ensure!(stage.plan_names()? == plans, "there is a new plan");
        ensure!(stage.admin().layout()? == layout, "a partition moved");
        Ok(())
    })?;
    traffic.verify().map(drop)
}

fn skewed_traffic_is_evened_with_no_byte_copied(lab: &Lab) -> Result<()> {
    let stage = lab.stage(3)?;
    let traffic = stage.traffic_on(TOPIC, &[64 * KIB; 18])?;
    traffic.set_rates(TOPIC, skewed_rates());
    stage.settle_metrics()?;
    ensure!(check_traffic_is_even(&stage.loads(&traffic)?).is_err(), "the cluster is not skewed to begin with");
    let copied = "sum(max_over_time(kafka_server_brokertopicmetrics_reassignmentbytesin_total[1h]))";
    let copied_before = stage.prometheus.value(copied)?;

    let _operator = stage.operator()?;
    stage.apply_policy(json!({}))?;
    stage.wait_until_finished(&traffic, &Throttles::new(), check_traffic_is_even)?;

    for (partition, replicas) in stage.admin().layout()? {
        ensure!(BTreeSet::from_iter(&replicas) == BTreeSet::from([&0, &1, &2]), "{partition:?} is on {replicas:?}");
    }
    ensure!(stage.prometheus.value(copied)? == copied_before, "the brokers counted reassignment bytes");
    let signals = stage.policy()?["status"]["signals"].clone();
    for gate in ["produceLatency", "fetchLatency", "requestQueueTime", "errors"] {
        let is_read = |signal: &Value| signal["name"] == gate && signal["value"].is_number();
        ensure!(signals.as_array().into_iter().flatten().any(is_read), "{gate} has no value: {signals}");
    }
    traffic.verify().map(drop)
}

fn skew_is_mended_within_thirty_seconds(lab: &Lab) -> Result<()> {
    let stage = lab.stage(3)?;
    let traffic = stage.traffic_on(TOPIC, &[64 * KIB; 18])?;
    traffic.set_rates(TOPIC, [32 * KIB; 18]);
    stage.settle_metrics()?;
    let _operator = stage.operator()?;
    stage.apply_policy(json!({}))?;
    stage.wait_for_policy("Balanced", "True")?;

    traffic.set_rates(TOPIC, skewed_rates());
    let start = Instant::now();
    wait_until("traffic is even again", || check_traffic_is_even(&stage.loads(&traffic)?))?;
    let took = start.elapsed();
    print!("{took:.1?} from skew to balance, ");
    ensure!(took < seconds(30), "it took {took:.1?}");
    Ok(())
}

fn manual_mode_runs_exactly_the_approved_plan(lab: &Lab) -> Result<()> {
    let stage = lab.stage(4)?;
    let traffic = stage.traffic_on(TOPIC, &[512 * KIB; 12])?;
    traffic.set_rates(TOPIC, [16 * KIB; 12]);
    stage.settle_metrics()?;
    let (before, writes) = (stage.admin().layout()?, stage.kafka.admin_writes()?);
    let _operator = stage.operator()?;
    stage.apply_policy(json!({"mode": "Manual"}))?;
    let plan = stage.wait_for_plan()?;

    for hot in [0, 1] {
        traffic.set_rates(TOPIC, (0..12).map(|partition| if partition % 3 == hot { 40 * KIB } else { 8 * KIB }));
        holds_for(A_FEW_LOOKS, "the same plan waits while the metrics wobble", || {
            let plans = stage.plans()?;
            ensure!(plans.len() == 1 && plans[0].name() == plan.name(), "the plan was replaced");
            ensure!(!plans[0].is("Approved"), "the plan approved itself");
            Ok(())
        })?;
    }
    ensure!(stage.kafka.admin_writes()? == writes, "something was written to Kafka before the approval");

    stage.patch_policy(json!({"approvedPlan": plan.name()}))?;
    let done = stage.namespace.wait_for(Kind::PLAN, plan.name(), "Complete", "True")?;
    ensure!(done.is("Approved") && done["spec"] == plan["spec"], "the plan changed:\n{}", done.summary());
    let mut expected = before.clone();
    expected.extend(plan.targets()?);
    ensure!(expected != before, "the plan moves nothing");
    wait_until("Kafka shows the plan's layout and no other", || {
        let layout = stage.admin().layout()?;
        ensure!(layout == expected, "{layout:?} is not {expected:?}");
        check_at_rest(stage.admin(), &Throttles::new())
    })?;
    traffic.verify().map(drop)
}

fn observe_mode_never_writes_to_kafka(lab: &Lab) -> Result<()> {
    let stage = lab.stage(4)?;
    let _traffic = stage.traffic_on(TOPIC, &[512 * KIB; 12])?;
    let (layout, writes) = (stage.admin().layout()?, stage.kafka.admin_writes()?);
    let _operator = stage.operator()?;
    stage.apply_policy(json!({"mode": "Observe", "prometheus": null}))?;
    stage.wait_for_policy("Balanced", "False")?;

    // Not even an approval may make it act.
    for plan in stage.plan_names()? {
        stage.namespace.annotate(Kind::PLAN, &plan, "evenkeel.dev/approved", "true")?;
    }
    holds_for(A_FEW_LOOKS, "nothing moves", || {
        ensure!(stage.admin().layout()? == layout, "a partition moved");
        Ok(())
    })?;
    ensure!(stage.kafka.admin_writes()? == writes, "something was written to Kafka");
    let leases = stage.namespace.list(Kind::LEASE)?;
    ensure!(
        !leases.iter().any(|lease| lease.name().starts_with("evenkeel-cluster-")),
        "an observer took the cluster's Lease"
    );
    Ok(())
}

fn a_stopped_broker_holds_all_work_and_is_named(lab: &Lab) -> Result<()> {
    let stage = lab.stage(4)?;
    let traffic = stage.traffic_on(TOPIC, &[512 * KIB; 12])?;
    traffic.set_rates(TOPIC, [8 * KIB; 12]);
    stage.kafka.stop(2)?;
    let (layout, writes) = (stage.admin().layout()?, stage.kafka.admin_writes()?);
    let _operator = stage.operator()?;
    stage.apply_policy(json!({"prometheus": null}))?;

    stage.wait_until_policy_says(r"(?i)\bbrokers? 2\b")?;
    holds_for(A_FEW_LOOKS, "no batch starts", || {
        ensure!(stage.admin().layout()? == layout, "a partition moved");
        Ok(())
    })?;
    ensure!(stage.kafka.admin_writes()? == writes, "something was written to Kafka");

    stage.kafka.start(2)?;
    stage.wait_until_finished(&traffic, &Throttles::new(), |loads| {
        [Goal::Replicas, Goal::Leaders].into_iter().try_for_each(|goal| loads.check_within(goal, 10))
    })?;
    traffic.verify().map(drop)
}

fn the_next_operator_finishes_a_killed_ones_plan(lab: &Lab) -> Result<()> {
    let stage = lab.stage(4)?;
    let admin = stage.admin();
    let traffic = stage.traffic_on(TOPIC, &[4 * MIB; 8])?;
    traffic.set_rates(TOPIC, [8 * KIB; 8]);
    admin.set_config(&Resource::Broker(3), FOLLOWER_RATE, "77777777")?;
    admin.set_config(&Resource::Broker(0), LEADER_RATE, "88888888")?;
    admin.set_config(&Resource::topic(TOPIC), FOLLOWER_REPLICAS, "0:9")?;
    let throttles = admin.throttles()?;

    let mut operator = stage.operator()?;
    stage.apply_policy(json!({"prometheus": null, "execution": {"throttle": {"maxBytesPerSec": CRAWL}}}))?;
    stage.wait_for_copy()?;
    operator.kill();
    ensure!(!admin.reassignments()?.is_empty(), "the copy had ended before the kill");
    ensure!(admin.throttles()? != throttles, "the copy ran without a throttle of the operator's");
    let plan = stage.wait_for_plan()?;

    stage.patch_policy(throttle(FULL_SPEED))?;
    let _next = Operator::start_as(&stage.namespace, "next", |_| {})?;
    stage.namespace.wait_for(Kind::PLAN, plan.name(), "Complete", "True")?;
    stage.wait_until_finished(&traffic, &throttles, |loads| loads.check_within(Goal::Replicas, 10))?;
    let layout = admin.layout()?;
    for (partition, replicas) in plan.targets()? {
        ensure!(layout[&partition] == replicas, "{partition:?} is on {:?}, not {replicas:?}", layout[&partition]);
    }
    traffic.verify().map(drop)
}
