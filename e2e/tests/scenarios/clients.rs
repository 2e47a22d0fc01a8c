//! What clients feel, and the hour of the day, set the pace of a rebalance or undo it.

use std::time::Instant;

use evenkeel_e2e::admin::{Throttles, round_robin};
use evenkeel_e2e::prelude::*;
use evenkeel_e2e::stage::{POLICY, check_at_rest, merge};
use evenkeel_e2e::witness::{Witness, copies};
use jiff::{Timestamp, ToSpan};

use crate::rebalance::{A_FEW_LOOKS, A_FEW_STEPS, CRAWL, FULL_SPEED, Rebalance, TOPIC, fast_links, throttle};

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario!(consumer_lag_lowers_the_throttle_and_then_holds_the_plan),
        scenario!(a_breached_query_rolls_a_plan_back_until_it_is_resumed).slow(),
        scenario!(a_stopped_exporter_holds_traffic_balancing_but_no_drain).slow(),
        scenario!(a_copy_runs_at_one_windows_rate_and_then_at_the_next_ones).slow(),
    ]
}

/// The place in a plan's timeline of the first entry that has these words.
fn place_in_timeline(plan: &Object, words: &str) -> Result<usize> {
    let timeline = plan["status"]["timeline"].as_array().context("the plan has no timeline")?;
    let has_them = |entry: &Value| entry["message"].as_str().is_some_and(|message| message.contains(words));
    timeline.iter().position(has_them).with_context(|| format!("{words:?} is not in {timeline:#?}"))
}

fn consumer_lag_lowers_the_throttle_and_then_holds_the_plan(lab: &Lab) -> Result<()> {
    let rebalance = Rebalance::prepare(lab, &[8 * MIB; 8])?;
    let (stage, admin) = (&rebalance.stage, rebalance.admin());
    admin.create_topic("clicks", &round_robin(1, 3, &[0, 1, 2]), &[])?;
    rebalance.traffic.set_rates("clicks", [256 * KIB]);
    let group = ConsumerGroup::start(&stage.kafka, "billing", &["clicks"])?;
    let _operator = stage.operator()?;
    let gates = json!({"holdAfter": "4s", "consumerLag": {"groups": ["^bill"], "max": 1000}});
    rebalance.crawl(1, json!({"gates": gates, "topics": {"exclude": ["clicks", "^__"]}}))?;
    let plan = stage.wait_for_plan()?;

    group.pause();
    wait_until("the throttle is lowered", || {
        ensure!(rebalance.rate_of(3)? < CRAWL, "it is as it was");
        Ok(())
    })?;
    stage.wait_until_policy_says("GateBreached.*billing")?;
    let begun = rebalance.witness.begun();
    rebalance.speed_up()?;
    wait_until("the copy in flight ends", || rebalance.check_copies_are(&[].into()))?;
    holds_for(A_FEW_STEPS, "no batch starts", || rebalance.check_none_begun_since(&begun))?;
    ensure!(admin.metadata()?.replicas_on(3) <= 2, "a batch came and went");

    group.resume();
    rebalance.wait_until_carried_out(&plan)?;
    let plan = stage.namespace.get(Kind::PLAN, plan.name())?;
    let order = ["lowered", "no batch starts", "no longer held"].map(|words| place_in_timeline(&plan, words));
    ensure!(order.into_iter().collect::<Result<Vec<_>>>()?.is_sorted(), "{:#}", plan["status"]["timeline"]);
    rebalance.wait_until_at_rest()?;
    rebalance.verify()
}

fn a_breached_query_rolls_a_plan_back_until_it_is_resumed(lab: &Lab) -> Result<()> {
    let rebalance = Rebalance::prepare(lab, &[4 * MIB; 8])?;
    let (stage, admin) = (&rebalance.stage, rebalance.admin());
    let before = admin.layout()?;
    let _operator = stage.operator()?;
    // The plan itself breaches it, once two moves have ended and a third has begun.
    let query = format!(r#"kafka_server_replicamanager_partitioncount{{pod="{}"}}"#, stage.kafka.pod(3));
    let gate = |max: u32| json!({"custom": [{"name": "newBrokerReplicas", "query": query, "max": max}]});
    let mut spec = json!({
        "goals": {"networkIn": {"enabled": false}, "networkOut": {"enabled": false}},
        "execution": {"maxConcurrentMoves": 2, "throttle": {"maxBytesPerSec": "1Mi"}},
        "gates": {"rollbackAfter": "1s"},
    });
    merge(&mut spec["gates"], gate(2));
    stage.apply_policy(spec)?;
    let plan = stage.wait_for_plan()?;

    let why = stage.wait_for_event("RollbackStarted")?;
    ensure!(why.contains("newBrokerReplicas"), "the event does not name the gate: {why}");
    stage.patch_policy(throttle(FULL_SPEED))?;
    wait_until("the plan is rolled back", || {
        let plan = stage.namespace.get(Kind::PLAN, plan.name())?;
        ensure!(plan["status"]["phase"] == "RolledBack", "it is {}", plan["status"]);
        ensure!(plan["status"]["progress"]["movesDone"] != 0, "there was nothing to undo");
        check_at_rest(admin, &Throttles::new())
    })?;

    stage.patch_policy(json!({"gates": gate(100)}))?;
    stage.wait_for_policy("Stalled", "True")?.check_says("RolledBack.*evenkeel.dev/resume")?;
    holds_for(A_FEW_LOOKS, "the layout is exactly as it was, and the plan is not redone", || {
        let layout = admin.layout()?;
        ensure!(layout == before, "it is {layout:?}, not {before:?}");
        ensure!(stage.plan_names()? == [plan.name()], "there is another plan");
        Ok(())
    })?;

    stage.namespace.annotate(Kind::POLICY, POLICY, "evenkeel.dev/resume", "1")?;
    rebalance.finish(&Throttles::new())
}

fn a_stopped_exporter_holds_traffic_balancing_but_no_drain(lab: &Lab) -> Result<()> {
    let stage = lab.stage(4)?;
    let (admin, traffic) = (stage.admin(), Traffic::start(&stage.kafka)?);
    admin.create_topic(TOPIC, &round_robin(16, 3, &[0, 1, 2, 3]), &[("min.insync.replicas", "2")])?;
    traffic.fill(TOPIC, [2 * MIB; 16])?;
    traffic.set_rates(TOPIC, (0..16).map(|partition| if partition % 4 == 0 { 24 * KIB } else { 8 * KIB }));
    stage.settle_metrics()?;
    let (witness, writes) = (Witness::start(admin), stage.kafka.admin_writes()?);
    let _operator = stage.operator()?;
    let execution = json!({"throttle": {"maxBytesPerSec": "8Mi"}});
    stage.apply_policy(json!({"suspend": true, "execution": execution}))?;
    stage.wait_until_policy_says("Balanced=False.*networkOut")?;

    stage.kafka.stop_exporter(1)?;
    stage.wait_until_policy_says(r"MetricsAvailable=False.*\bbrokers? 1\b")?;
    stage.patch_policy(json!({"suspend": false}))?;
    stage.wait_until_policy_says(r"Ready=\w+ (WaitingForMetrics|GateUnknown).*\bbrokers? 1\b")?;
    holds_for(A_FEW_STEPS, "traffic balancing waits", || {
        ensure!(stage.kafka.admin_writes()? == writes, "something was written to Kafka");
        Ok(())
    })?;

    stage.patch_policy(json!({"brokers": {"drain": [2]}}))?;
    wait_until("the drain has ended", || {
        ensure!(admin.metadata()?.replicas_on(2) == 0, "broker 2 holds replicas");
        check_at_rest(admin, &Throttles::new())
    })?;
    stage.policy()?.check_condition("MetricsAvailable", "False")?;
    witness.check()?;
    traffic.verify().map(drop)
}

fn a_copy_runs_at_one_windows_rate_and_then_at_the_next_ones(lab: &Lab) -> Result<()> {
    const PEAK: u64 = 256 * KIB;
    const OFF_PEAK: u64 = 2 * MIB;
    // Kafka holds the average of the last eleven seconds to the rate, so no shorter span says anything.
    const SPAN: std::time::Duration = seconds(11);
    let rebalance = Rebalance::prepare(lab, &[96 * MIB])?;
    let (stage, admin) = (&rebalance.stage, rebalance.admin());
    let _operator = stage.operator()?;
    let turn = Timestamp::from_second((Timestamp::now().as_second() + 30 + 59) / 60 * 60)?;
    let window = |start: Timestamp, rate: u64| {
        let in_india = |at: Timestamp| (at + 330.minutes()).strftime("%H:%M").to_string();
        json!({"start": in_india(start), "end": in_india(start + 1.hour()), "throttle": {"maxBytesPerSec": rate}})
    };
    let windows = [window(turn - 1.hour(), PEAK), window(turn, OFF_PEAK)];
    let execution = json!({"timeZone": "Asia/Kolkata", "windows": windows});
    let mut changes = json!({"prometheus": null, "brokers": {"drain": [2]}, "execution": execution});
    // Each window's rate must hold from its start, with no climb.
    merge(&mut changes, fast_links());
    stage.apply_policy(changes)?;
    let running = rebalance.wait_for_copies(1)?;
    let speed_at = |rate: u64| {
        wait_until(&format!("the throttle is {rate}"), || (rebalance.rate_of(3)? == rate).then_some(()).context("no"))?;
        let (start, before) = (Instant::now(), rebalance.bytes_on(3)?);
        holds_for(SPAN, "the same copy runs", || rebalance.check_copies_are(&running))?;
        anyhow::Ok((rebalance.bytes_on(3)? - before) as f64 / start.elapsed().as_secs_f64() / MIB as f64)
    };

    let peak = speed_at(PEAK)?;
    let off_peak = speed_at(OFF_PEAK)?;
    ensure!(Timestamp::now() > turn + SPAN, "the second window opened early");
    print!("{peak:.2} then {off_peak:.2} MiB/s, ");
    ensure!(peak > 0.0 && peak < 0.75 && off_peak > 1.0 && off_peak < 4.0, "the limits are 0.25 and 2 MiB/s");

    stage.patch_policy(json!({"execution": {"windows": null}}))?;
    wait_until("the copy ends", || copies(admin)?.is_empty().then_some(()).context("it runs"))?;
    rebalance.wait_until_at_rest()?;
    rebalance.verify()
}
