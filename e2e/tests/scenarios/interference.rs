//! People and other tools change the cluster, or the resources, while a plan runs.

use std::collections::BTreeSet;
use std::time::Instant;

use evenkeel_e2e::admin::{FOLLOWER_RATE, FOLLOWER_REPLICAS, LEADER_RATE, LEADER_REPLICAS, Throttles, round_robin};
use evenkeel_e2e::prelude::*;
use evenkeel_e2e::stage::{POLICY, check_at_rest, merge, topic_on_three_brokers};
use evenkeel_e2e::witness::{Witness, copies, is_throttled};

use crate::rebalance::{A_FEW_STEPS, CRAWL, FULL_SPEED, PARTITIONS, Rebalance, TOPIC, fast_links, throttle};

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario!(servers_go_away_and_throttle_lists_are_wiped).slow(),
        scenario!(suspending_and_deleting_settle_what_is_in_flight),
        scenario!(a_strangers_move_is_waited_for_and_a_new_topic_left_alone),
        scenario!(three_replicas_move_one_at_a_time_past_a_static_throttle).slow(),
    ]
}

fn servers_go_away_and_throttle_lists_are_wiped(lab: &Lab) -> Result<()> {
    let rebalance = Rebalance::prepare(lab, &PARTITIONS)?;
    let (stage, admin, topic) = (&rebalance.stage, rebalance.admin(), Resource::topic(TOPIC));
    let mut operator = stage.operator()?;
    let counts_only = json!({"networkIn": {"enabled": false}, "networkOut": {"enabled": false}});
    let running = rebalance.crawl(1, json!({"prometheus": {}, "goals": counts_only}))?;
    let (plan, copy) = (stage.wait_for_plan()?, running.first().context("nothing runs")?);

    stage.prometheus.stop();
    stage.wait_until_policy_says("PrometheusUnreachable")?;
    stage.namespace.kubernetes().stop();
    holds_for(A_FEW_STEPS, "the copy goes on, throttled", || {
        ensure!(is_throttled(admin, copy)?, "it has lost its throttle");
        rebalance.check_copies_are(&running)
    })?;
    stage.namespace.kubernetes().start()?;
    stage.patch_policy(throttle(CRAWL + KIB))?;
    wait_until("the operator is back at work", || {
        operator.check_alive()?;
        ensure!(rebalance.rate_of(copy.1)? == CRAWL + KIB, "the copy has its old rate");
        Ok(())
    })?;

    // One list at a time, so that the other keeps the copy from ending before it can be judged.
    rebalance.witness.excuse_throttles();
    for list in [LEADER_REPLICAS, FOLLOWER_REPLICAS, LEADER_REPLICAS] {
        let reported = operator.log().matches("was wiped").count();
        admin.alter_configs(&topic, &[(list, None)])?;
        let wiped_at = Instant::now();
        wait_until(&format!("{list} is put back"), || {
            ensure!(operator.log().matches("was wiped").count() > reported, "that is not reported");
            ensure!(is_throttled(admin, copy)?, "the copy is unthrottled");
            Ok(())
        })?;
        print!("list back in {:.1?}, ", wiped_at.elapsed());
    }
    let why = stage.wait_for_event("ThrottleRestored")?;
    ensure!(why.contains(TOPIC) && why.contains("Strimzi"), "the event does not name the cause: {why}");

    stage.prometheus.start()?;
    stage.patch_policy(throttle(8 * MIB))?;
    let mut wiped_at = Instant::now();
    wait_until("the plan ends, though both lists are wiped on a timer", || {
        if wiped_at.elapsed() > seconds(2) {
            admin.alter_configs(&topic, &[(LEADER_REPLICAS, None), (FOLLOWER_REPLICAS, None)])?;
            wiped_at = Instant::now();
        }
        stage.namespace.get(Kind::PLAN, plan.name())?.check_condition("Complete", "True")
    })?;
    rebalance.wait_until_carried_out(&plan)?;
    rebalance.witness.check_none_begun_twice()?;
    rebalance.finish(&Throttles::new())
}

fn suspending_and_deleting_settle_what_is_in_flight(lab: &Lab) -> Result<()> {
    let rebalance = Rebalance::prepare(lab, &[8 * MIB; 8])?;
    let stage = &rebalance.stage;
    let _operator = stage.operator()?;
    rebalance.crawl(1, json!({}))?;
    let (plan, begun) = (stage.wait_for_plan()?, rebalance.witness.begun());

    stage.namespace.apply(&stage.policy_manifest("rival", json!({"prometheus": null})))?;
    stage.namespace.wait_until_says(Kind::POLICY, "rival", &format!("OtherActor.*/{POLICY}"))?;
    ensure!(stage.plan_names()? == [plan.name()], "the second policy made a plan");
    ensure!(rebalance.rate_of(3)? == CRAWL, "the second policy set its throttle");
    delete_in_mid_copy(&rebalance, Kind::POLICY, "rival", None)?;

    stage.patch_policy(json!({"suspend": true}))?;
    stage.patch_policy(throttle(FULL_SPEED))?;
    rebalance.wait_until_at_rest()?;
    stage.wait_until_policy_says("Suspended")?;
    rebalance.check_none_begun_since(&begun)?;
    ensure!(rebalance.admin().metadata()?.replicas_on(3) == 1, "a suspended policy went on moving");

    let crawl_on = |mut changes: Value| {
        changes["execution"] = throttle(CRAWL)["execution"].take();
        stage.patch_policy(changes)?;
        rebalance.wait_for_copies(1)
    };
    crawl_on(json!({"suspend": false}))?;
    stage.patch_policy(json!({"mode": "Manual"}))?;
    delete_in_mid_copy(&rebalance, Kind::PLAN, plan.name(), Some(2))?;

    crawl_on(json!({"mode": "Auto"}))?;
    delete_in_mid_copy(&rebalance, Kind::POLICY, POLICY, Some(3))?;
    rebalance.verify()
}

/// What owns the running copy outlasts it, and leaves Kafka at rest with `leaves` replicas on the new broker.
fn delete_in_mid_copy(rebalance: &Rebalance, kind: Kind, name: &str, leaves: Option<usize>) -> Result<()> {
    let (stage, admin) = (&rebalance.stage, rebalance.admin());
    let exists = || anyhow::Ok(stage.namespace.list(kind)?.iter().any(|object| object.name() == name));
    let wait_until_gone = || wait_until(&format!("{name} is gone"), || (!exists()?).then_some(()).context("it exists"));
    stage.namespace.delete(kind, name)?;
    let Some(replicas) = leaves else { return wait_until_gone() };
    stage.wait_until_policy_says("Settling")?;
    ensure!(exists()? && copies(admin)?.len() == 1, "{name} went, or its copy did");
    stage.patch_policy(throttle(FULL_SPEED))?;
    wait_until_gone()?;
    check_at_rest(admin, &Throttles::new()).with_context(|| format!("{name} went too early"))?;
    ensure!(admin.metadata()?.replicas_on(3) == replicas, "another move started after the deletion");
    Ok(())
}

fn a_strangers_move_is_waited_for_and_a_new_topic_left_alone(lab: &Lab) -> Result<()> {
    let rebalance = Rebalance::prepare(lab, &[12 * MIB; 3])?;
    let (stage, admin, traffic) = (&rebalance.stage, rebalance.admin(), &rebalance.traffic);
    topic_on_three_brokers(&stage.kafka, traffic, "doomed", &[8 * MIB; 2])?;
    admin.create_topic("theirs", &[vec![0]], &[])?;
    traffic.fill("theirs", [8 * MIB])?;
    let topic = Resource::topic("theirs");
    admin.set_config(&Resource::Broker(1), FOLLOWER_RATE, "1000")?;
    admin.set_config(&Resource::Broker(0), LEADER_RATE, "77777777")?;
    admin.set_config(&topic, FOLLOWER_REPLICAS, "0:1")?;
    admin.set_config(&topic, LEADER_REPLICAS, "0:0")?;
    let theirs = admin.throttles()?;
    admin.reassign("theirs", 0, &[1])?;
    let strangers = rebalance.wait_for_copies(1)?;

    let _operator = stage.operator()?;
    let execution = json!({"throttle": {"maxBytesPerSec": 4 * CRAWL}});
    let mut changes = json!({"prometheus": null, "brokers": {"drain": [2]}, "execution": execution});
    // All five copies must run at once.
    merge(&mut changes, fast_links());
    stage.apply_policy(changes)?;
    stage.wait_until_policy_says("OtherReassignment.*theirs-0")?;
    holds_for(A_FEW_STEPS, "the stranger's move and throttles are left alone", || {
        ensure!(admin.throttles()? == theirs, "a throttle has changed");
        rebalance.check_copies_are(&strangers)
    })?;
    admin.cancel_reassignment("theirs", 0)?;

    rebalance.wait_for_copies(5)?;
    let plan = stage.plans()?.into_iter().find(|plan| plan["spec"]["kind"] == "Drain").context("no plan drains")?;
    let mut seen = BTreeSet::new();
    wait_until("progress shows in bytes before any move has ended", || {
        let progress = stage.policy()?["status"]["plan"]["progress"].clone();
        seen.extend(progress["bytesDone"].as_u64().filter(|bytes| *bytes > 0 && progress["movesDone"] == 0));
        ensure!(seen.len() >= 2, "it has shown {seen:?}, and now {progress}");
        Ok(())
    })?;

    traffic.abandon("doomed")?;
    admin.delete_topics(&["doomed"])?;
    admin.create_topic("doomed", &round_robin(2, 2, &[0, 1]), &[])?;
    rebalance.speed_up()?;
    wait_until("its moves are dropped, and the rest is drained", || {
        let status = stage.namespace.get(Kind::PLAN, plan.name())?["status"].clone();
        let dropped = status["dropped"].as_array().context("no move was dropped")?;
        ensure!(dropped.len() == 2 && dropped.iter().all(|it| it["topic"] == "doomed"), "it dropped {dropped:?}");
        ensure!(status["progress"]["movesDone"] == 3, "it stands at {}", status["progress"]);
        ensure!(admin.metadata()?.replicas_on(2) == 0, "broker 2 holds replicas");
        check_at_rest(admin, &theirs)
    })?;
    rebalance.verify()
}

fn three_replicas_move_one_at_a_time_past_a_static_throttle(lab: &Lab) -> Result<()> {
    let spec = KafkaSpec::new(6).broker_property(LEADER_RATE, 55_555_555).broker_property(FOLLOWER_RATE, 55_555_555);
    let stage = lab.stage_on(spec)?;
    let (admin, traffic) = (stage.admin(), stage.traffic_on(TOPIC, &[8 * MIB; 2])?);
    traffic.set_rates(TOPIC, [8 * KIB; 2]);
    let (before, witness) = (admin.configs(&Resource::Broker(3))?, Witness::start(admin));
    let _operator = stage.operator()?;
    // Each copy is larger than the burst that an idle throttle lets through, so the witness sees them all.
    let execution = json!({"throttle": {"maxBytesPerSec": "640Ki"}});
    stage.apply_policy(json!({"prometheus": null, "brokers": {"drain": [0, 1, 2]}, "execution": execution}))?;

    wait_until("all three replicas have moved", || {
        ensure!(admin.layout()?.values().flatten().all(|broker| *broker > 2), "some have not");
        stage.wait_for_plan()?.check_condition("Complete", "True")?;
        check_at_rest(admin, &Throttles::new())
    })?;
    ensure!(witness.begun().len() == 6, "the copies were {:?}", witness.begun());
    ensure!(admin.configs(&Resource::Broker(3))? == before, "a broker's configs have changed");
    witness.check()?;
    traffic.verify().map(drop)
}
