//! The gates that need no Prometheus see a stall in time, and see it end.

use std::time::{Duration, Instant};

use evenkeel_e2e::admin::round_robin;
use evenkeel_e2e::prelude::*;

use crate::canary::signal_in;
use crate::rebalance::{Rebalance, TOPIC};

const CANARY: &str = "heartbeats";
/// It stays through the drain, and every `acks=all` write waits for it.
const FOLLOWER: BrokerId = 1;
const IN_TIME: Duration = seconds(10);
/// Longer than the default `holdAfter`.
const AFTERMATH: Duration = seconds(35);

pub fn scenarios() -> Vec<Scenario> {
    vec![scenario!(a_short_stall_holds_nothing_and_a_long_one_is_seen_to_begin_and_end).slow()]
}

fn a_short_stall_holds_nothing_and_a_long_one_is_seen_to_begin_and_end(lab: &Lab) -> Result<()> {
    // A broker that is fenced leaves the ISR, which would end the stall.
    let spec = KafkaSpec::new(4).exporter(Exporter::Off).property("broker.session.timeout.ms", 60_000);
    let rebalance = Rebalance::prepare_on(lab.stage_on(spec)?, &[24 * MIB; 3])?;
    let (stage, admin) = (&rebalance.stage, rebalance.admin());
    rebalance.traffic.set_rates(TOPIC, [8 * KIB; 3]);
    admin.create_topic(CANARY, &round_robin(3, 3, &[0, FOLLOWER, 3]), &[])?;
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
    stage.kafka.while_frozen(FOLLOWER, || holds_for(seconds(2), "nothing is held", check_nothing_is_held))?;
    holds_for(AFTERMATH, "nothing is held", check_nothing_is_held)?;
    check_clients_are_well(stage)?;

    let thawed = stage.kafka.while_frozen(FOLLOWER, || {
        let frozen = Instant::now();
        wait_up_to(IN_TIME, "the stall is seen", || {
            ensure!(!breaches(&stage.policy()?).is_empty(), "no client signal is breached");
            Ok(())
        })?;
        print!("seen in {:.1?}, ", frozen.elapsed());
        holds_for(seconds(20).saturating_sub(frozen.elapsed()), "writes wait for the frozen broker", || {
            ensure!(admin.metadata()?.partitions.values().all(|it| it.isr.contains(&FOLLOWER)), "it has left an ISR");
            Ok(())
        })?;
        Ok(Instant::now())
    })?;
    wait_up_to(IN_TIME.saturating_sub(thawed.elapsed()), "its end is seen", || check_clients_are_well(stage))?;
    print!("its end in {:.1?}, ", thawed.elapsed());
    ensure!(admin.metadata()?.replicas_on(2) > 0, "the drain ended before the stalls did");
    rebalance.verify()
}

fn breaches(policy: &Object) -> Vec<&Value> {
    let signals = policy["status"]["signals"].as_array().into_iter().flatten();
    signals.filter(|signal| signal["kind"] == "Clients" && signal["state"] == "Breached").collect()
}

fn check_clients_are_well(stage: &Stage) -> Result<()> {
    let policy = stage.policy()?;
    ensure!(breaches(&policy).is_empty(), "these are breached: {:?}", breaches(&policy));
    ["replicationDelay", "canary"].into_iter().try_for_each(|name| signal_in(&policy, name, "Ok").map(drop))
}

/// Kubernetes folds an event that repeats into a series.
fn times_recorded(stage: &Stage, reason: &str) -> Result<u64> {
    let events = stage.namespace.list(Kind::EVENT)?.into_iter().filter(|event| event["reason"] == reason);
    Ok(events.map(|event| event["series"]["count"].as_u64().unwrap_or(1)).sum())
}
