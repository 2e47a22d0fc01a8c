//! Whatever dies in the middle of a rebalance, nothing is lost and nothing is left behind.

use evenkeel_e2e::admin::{FOLLOWER_RATE, LEADER_RATE, LEADER_REPLICAS, Throttles};
use evenkeel_e2e::kafka::CONTROLLER;
use evenkeel_e2e::prelude::*;
use evenkeel_e2e::stage::merge;
use evenkeel_e2e::witness::{copies, is_throttled};

use crate::rebalance::{A_FEW_STEPS, CRAWL, FULL_SPEED, PARTITIONS, Rebalance, TOPIC, fast_links, throttle};

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario!(the_operator_is_killed_at_every_stage),
        scenario!(a_source_a_destination_and_the_controller_are_killed).slow(),
        scenario!(a_rolling_restart_is_sat_out).slow(),
        scenario!(a_drain_outlives_its_destination_and_its_source).slow(),
        scenario!(a_replica_that_is_cut_off_falls_silent_and_the_other_goes_on).slow(),
    ]
}

fn names(broker: BrokerId) -> String {
    format!(r"(?i)\bbrokers? {broker}\b.* down")
}

fn wait_until_in_sync(admin: &Admin) -> Result<()> {
    wait_until("every replica that is not being added is in sync", || {
        let adding = copies(admin)?;
        for (id, partition) in admin.metadata()?.partitions {
            let is_behind =
                |broker: &&BrokerId| !partition.isr.contains(broker) && !adding.contains(&(id.clone(), **broker));
            ensure!(!partition.replicas.iter().any(|broker| is_behind(&broker)), "{id:?} is {partition:?}");
        }
        Ok(())
    })
}

fn the_operator_is_killed_at_every_stage(lab: &Lab) -> Result<()> {
    let rebalance = Rebalance::prepare(lab, &[4 * MIB; 8])?;
    let (stage, admin) = (&rebalance.stage, rebalance.admin());
    admin.set_config(&Resource::ClusterDefault, LEADER_RATE, "99999999")?;
    admin.set_config(&Resource::ClusterDefault, FOLLOWER_RATE, "99999999")?;
    admin.set_config(&Resource::Broker(1), LEADER_RATE, "88888888")?;
    admin.set_config(&Resource::topic(TOPIC), LEADER_REPLICAS, "0:9,1:9")?;
    let theirs = admin.throttles()?;
    let kill_when = |what: &str, check: &dyn Fn() -> Result<bool>| {
        let mut operator = stage.operator()?;
        wait_until(what, || check()?.then_some(()).context("not yet"))?;
        operator.kill();
        anyhow::Ok(())
    };
    let execution = json!({"maxConcurrentMoves": 2, "throttle": {"maxBytesPerSec": CRAWL}});
    let mut changes = json!({"prometheus": null, "execution": execution});
    // A rate that is still climbing would stay low once the operator is dead.
    merge(&mut changes, fast_links());
    stage.apply_policy(changes)?;

    kill_when("there is a plan", &|| Ok(!stage.plans()?.is_empty()))?;
    let plan = stage.wait_for_plan()?;
    kill_when("a throttle is set", &|| Ok(admin.throttles()? != theirs))?;
    kill_when("a copy has data", &|| Ok(rebalance.bytes_on(3)? > 0))?;
    // Its burst ends these two copies, but not the next two as well.
    stage.patch_policy(throttle(8 * CRAWL))?;
    kill_when("the copies follow the new throttle", &|| Ok(rebalance.rate_of(3)? == 8 * CRAWL))?;
    wait_until("they end with nobody watching", || rebalance.check_copies_are(&[].into()))?;
    // At the higher rate they could pass in one burst, between two polls.
    stage.patch_policy(throttle(CRAWL))?;
    kill_when("the next copies run", &|| Ok(!copies(admin)?.is_empty()))?;
    stage.patch_policy(throttle(FULL_SPEED))?;
    let targets = plan.targets()?;
    kill_when("the last move has ended", &|| {
        let layout = admin.layout()?;
        Ok(targets.iter().all(|(partition, replicas)| layout[partition] == *replicas))
    })?;

    let _operator = stage.operator()?;
    rebalance.wait_until_carried_out(&plan)?;
    ensure!(stage.plan_names()? == [plan.name()], "a crash led to another plan");
    rebalance.witness.check_none_begun_twice()?;
    rebalance.finish(&theirs)
}

fn a_source_a_destination_and_the_controller_are_killed(lab: &Lab) -> Result<()> {
    let rebalance = Rebalance::prepare(lab, &PARTITIONS)?;
    let (stage, admin, kafka) = (&rebalance.stage, rebalance.admin(), &rebalance.stage.kafka);
    let _operator = stage.operator()?;
    let running = rebalance.crawl(1, json!({}))?;
    let (plan, (partition, destination)) = (stage.wait_for_plan()?, running.first().context("nothing runs")?);
    let source = admin.metadata()?.partitions[partition].leader.context("it has no leader")?;

    for victim in [*destination, source] {
        let copied = wait_until("the copy has data", || {
            Some(rebalance.bytes_on(*destination)?).filter(|bytes| *bytes > 0).context("it has none")
        })?;
        kafka.kill(victim)?;
        stage.wait_until_policy_says(&names(victim))?;
        kafka.start(victim)?;
        rebalance.check_copies_are(&running)?;
        ensure!(rebalance.bytes_on(*destination)? >= copied, "the copy has lost its progress");
    }

    kafka.kill(CONTROLLER)?;
    stage.wait_until_policy_says("(?i)controller")?;
    kafka.start(CONTROLLER)?;
    stage.wait_until_policy_says("Executing")?;

    rebalance.speed_up()?;
    rebalance.wait_until_carried_out(&plan)?;
    rebalance.witness.check_none_begun_twice()?;
    rebalance.finish(&Throttles::new())
}

fn a_rolling_restart_is_sat_out(lab: &Lab) -> Result<()> {
    // Kafka's own election could put the leaders back at any moment, and hide whether Evenkeel waits.
    let stage = lab.stage_on(KafkaSpec::new(4).property("auto.leader.rebalance.enable", false))?;
    let rebalance = Rebalance::prepare_on(stage, &[8 * MIB; 8])?;
    let (stage, kafka) = (&rebalance.stage, &rebalance.stage.kafka);
    let _operator = stage.operator()?;
    rebalance.crawl(1, json!({"gates": {"stableFor": "10m"}}))?;
    let (plan, begun) = (stage.wait_for_plan()?, rebalance.witness.begun());

    for broker in [3, 2, 1, 0] {
        kafka.stop(broker)?;
        if broker == 3 {
            stage.wait_until_policy_says(&names(broker))?;
            // From here on, only the restarts keep the other moves from starting.
            rebalance.speed_up()?;
        }
        kafka.start(broker)?;
        wait_until_in_sync(rebalance.admin())?;
    }
    stage.wait_until_policy_says("WaitingForStability")?;
    rebalance.check_none_begun_since(&begun)?;
    ensure!(rebalance.admin().metadata()?.check_preferred_leaders().is_err(), "the restarts displaced no leader");
    ensure!(stage.plan_names()? == [plan.name()], "a plan was made during the restarts");

    stage.patch_policy(json!({"gates": {"stableFor": "2s"}}))?;
    rebalance.wait_until_carried_out(&plan)?;
    rebalance.witness.check_none_begun_twice()?;
    rebalance.finish(&Throttles::new())
}

fn a_drain_outlives_its_destination_and_its_source(lab: &Lab) -> Result<()> {
    let rebalance = Rebalance::prepare(lab, &[8 * MIB; 3])?;
    let (stage, admin, kafka) = (&rebalance.stage, rebalance.admin(), &rebalance.stage.kafka);
    let before = admin.layout()?;
    let _operator = stage.operator()?;
    rebalance.crawl(3, json!({"brokers": {"drain": [2]}}))?;
    let first = stage.wait_for_plan()?;

    kafka.stop(3)?;
    stage.patch_policy(json!({"execution": {"stallDeadline": "3s"}}))?;
    let why = stage.wait_for_event("MoveDropped")?;
    ensure!(why.contains("broker 3"), "the event does not name the broker: {why}");
    wait_until("the copies are cancelled, and the replicas are in their old order", || {
        let layout = admin.layout()?;
        ensure!(layout == before, "they are {layout:?}");
        rebalance.check_copies_are(&[].into())
    })?;

    stage.patch_policy(json!({"execution": {"stallDeadline": null}}))?;
    kafka.start(3)?;
    rebalance.wait_for_copies(3)?;
    ensure!(stage.wait_for_plan()?.name() != first.name(), "the drain was not planned anew");

    admin.override_at(2, &Resource::Broker(2), LEADER_RATE)?.context("the source has no throttle")?;
    kafka.stop(2)?;
    rebalance.speed_up()?;
    wait_until("the source is evacuated", || {
        ensure!(admin.metadata()?.replicas_on(2) == 0, "it holds replicas");
        stage.wait_for_plan()?.check_condition("Complete", "True")
    })?;
    kafka.start(2)?;
    rebalance.wait_until_at_rest()?;
    rebalance.verify()
}

fn a_replica_that_is_cut_off_falls_silent_and_the_other_goes_on(lab: &Lab) -> Result<()> {
    let rebalance = Rebalance::prepare(lab, &PARTITIONS)?;
    let (stage, admin) = (&rebalance.stage, rebalance.admin());
    let relay = Relay::to(stage.namespace.kubernetes().address())?;
    let kubeconfig = stage.namespace.kubeconfig_through(relay.address())?;
    let mut first = Operator::start_as(&stage.namespace, "first", |it| _ = it.env("KUBECONFIG", kubeconfig))?;
    let running = rebalance.crawl(1, json!({}))?;
    let (plan, copy) = (stage.wait_for_plan()?, running.first().context("nothing runs")?);
    let mut second = Operator::start_as(&stage.namespace, "second", |_| {})?;
    wait_until("the second stands by", || second.log().contains("standing by").then_some(()).context("it does not"))?;

    // With the second frozen, any write is the first one's. A missing list gives it every reason to write.
    second.signal("STOP")?;
    relay.cut();
    wait_until("the first one's Leases have run out", || {
        for lease in stage.namespace.list(Kind::LEASE)? {
            let renewed: jiff::Timestamp = serde_json::from_value(lease["spec"]["renewTime"].clone())?;
            let lasts = lease["spec"]["leaseDurationSeconds"].as_u64().context("it has no duration")?;
            ensure!(jiff::Timestamp::now() > renewed + seconds(lasts), "{} has not", lease.name());
        }
        Ok(())
    })?;
    rebalance.witness.excuse_throttles();
    admin.alter_configs(&Resource::topic(TOPIC), &[(LEADER_REPLICAS, None)])?;
    wait_until("the list is gone", || (!is_throttled(admin, copy)?).then_some(()).context("it is there"))?;
    holds_for(A_FEW_STEPS, "the first one writes nothing", || {
        ensure!(!is_throttled(admin, copy)?, "it has put the list back");
        rebalance.check_copies_are(&running)
    })?;

    second.signal("CONT")?;
    wait_until("the second puts the list back", || is_throttled(admin, copy)?.then_some(()).context("it has not"))?;
    relay.mend()?;
    rebalance.speed_up()?;
    rebalance.wait_until_carried_out(&plan)?;
    wait_until("the first stands by", || first.log().contains("standing by").then_some(()).context("it does not"))?;
    first.check_alive()?;
    rebalance.witness.check_none_begun_twice()?;
    rebalance.finish(&Throttles::new())
}
