//! The gates that need no Prometheus see a stall in time, and see it end.

use std::time::{Duration, Instant};

use evenkeel_e2e::admin::{FOLLOWER_RATE, FOLLOWER_REPLICAS, round_robin};
use evenkeel_e2e::prelude::*;

use crate::canary::signal_in;
use crate::rebalance::Rebalance;

const GATES: [&str; 2] = ["replicationDelay", "canary"];
const CANARY: &str = "heartbeats";
/// It receives no copy, so its follower rate is the scenario's to set.
const FOLLOWER: BrokerId = 1;
const IN_TIME: Duration = seconds(10);
/// Longer than the default `holdAfter`.
const AFTERMATH: Duration = seconds(35);

pub fn scenarios() -> Vec<Scenario> {
    vec![scenario!(a_short_stall_holds_nothing_and_a_long_one_is_seen_to_begin_and_end).slow()]
}

fn a_short_stall_holds_nothing_and_a_long_one_is_seen_to_begin_and_end(lab: &Lab) -> Result<()> {
    // A follower that leaves the ISR would end the stall.
    let spec = KafkaSpec::new(4).exporter(Exporter::Off).property("replica.lag.time.max.ms", 90_000);
    let rebalance = Rebalance::prepare_on(lab.stage_on(spec)?, &[24 * MIB; 3])?;
    let (stage, admin) = (&rebalance.stage, rebalance.admin());
    admin.create_topic(CANARY, &round_robin(1, 3, &[0, 3, FOLLOWER]), &[])?;
    rebalance.traffic.set_rates(CANARY, [8 * KIB]);
    let _operator = stage.operator()?;
    rebalance.crawl(1, json!({"brokers": {"drain": [2]}, "gates": {"canary": {"topic": CANARY}}}))?;
    wait_until("clients are well", || check_clients_are_well(stage))?;

    let lowered_before = times_recorded(stage, "ThrottleLowered")?;
    let check_nothing_is_held = || {
        let (says, lowered) = (stage.policy()?.summary(), times_recorded(stage, "ThrottleLowered")? - lowered_before);
        ensure!(!says.contains("GateBreached") && times_recorded(stage, "GateBreached")? == 0, "it was held: {says}");
        ensure!(lowered <= 1, "the throttle was lowered {lowered} times");
        Ok(())
    };
    rebalance.traffic.take_writes();
    while_stalled(admin, [3, 0], || holds_for(seconds(2), "nothing is held", check_nothing_is_held))?;
    holds_for(AFTERMATH, "nothing is held", check_nothing_is_held)?;
    check_clients_are_well(stage)?;
    let longest = rebalance.traffic.take_writes().iter().map(|write| write.latency).max();
    ensure!(longest >= Some(Duration::from_millis(1500)), "no write was stalled: the longest took {longest:?}");

    while_stalled(admin, [0, 3], || {
        let began = Instant::now();
        wait_up_to(IN_TIME, "both gates see the stall", || {
            GATES.into_iter().try_for_each(|name| signal_in(&stage.policy()?, name, "Breached").map(drop))
        })?;
        print!("seen in {:.1?}, ", began.elapsed());
        Ok(())
    })?;
    let ended = Instant::now();
    wait_up_to(IN_TIME, "its end is seen", || check_clients_are_well(stage))?;
    print!("its end in {:.1?}, ", ended.elapsed());
    ensure!(admin.metadata()?.replicas_on(2) > 0, "the drain ended before the stalls did");
    rebalance.verify()
}

/// After a change of leader, a throttled follower fetches nothing while writes wait for it. Every broker still answers.
fn while_stalled(admin: &Admin, leaders: [BrokerId; 2], meanwhile: impl FnOnce() -> Result<()>) -> Result<()> {
    let (broker, topic) = (Resource::Broker(FOLLOWER), Resource::topic(CANARY));
    admin.set_config(&topic, FOLLOWER_REPLICAS, &format!("0:{FOLLOWER}"))?;
    admin.set_config(&broker, FOLLOWER_RATE, "1")?;
    holds_for(seconds(1), "some writes use up its rate", || admin.metadata().map(drop))?;
    admin.reassign(CANARY, 0, &[leaders[0], leaders[1], FOLLOWER])?;
    admin.elect_preferred(CANARY, 0)?;
    meanwhile()?;
    admin.alter_configs(&broker, &[(FOLLOWER_RATE, None)])?;
    admin.alter_configs(&topic, &[(FOLLOWER_REPLICAS, None)])
}

fn breaches(policy: &Object) -> Vec<&Value> {
    let signals = policy["status"]["signals"].as_array().into_iter().flatten();
    signals.filter(|signal| signal["kind"] == "Clients" && signal["state"] == "Breached").collect()
}

fn check_clients_are_well(stage: &Stage) -> Result<()> {
    let policy = stage.policy()?;
    ensure!(breaches(&policy).is_empty(), "these are breached: {:?}", breaches(&policy));
    GATES.into_iter().try_for_each(|name| signal_in(&policy, name, "Ok").map(drop))
}

/// Kubernetes folds an event that repeats into a series.
fn times_recorded(stage: &Stage, reason: &str) -> Result<u64> {
    let events = stage.namespace.list(Kind::EVENT)?.into_iter().filter(|event| event["reason"] == reason);
    Ok(events.map(|event| event["series"]["count"].as_u64().unwrap_or(1)).sum())
}
