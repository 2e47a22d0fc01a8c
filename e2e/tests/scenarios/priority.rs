//! A plan that waits, for a person, a window or a broker, is in the way of no other work.

use evenkeel_e2e::admin::round_robin;
use evenkeel_e2e::prelude::*;
use evenkeel_e2e::stage::{merge, wait_until_drained};
use jiff::{Timestamp, ToSpan};

use crate::maintenance::request;
use crate::rebalance::{A_FEW_STEPS, CRAWL, Rebalance, TOPIC, drain_at};

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario!(a_repair_that_waits_for_approval_stops_no_drain_and_blocks_no_demotion).slow(),
        scenario!(a_demotion_and_the_drain_of_a_dead_broker_both_end).slow(),
        scenario!(a_dead_brokers_drain_ignores_the_window_and_a_live_ones_can_be_made_urgent).slow(),
    ]
}

fn a_repair_that_waits_for_approval_stops_no_drain_and_blocks_no_demotion(lab: &Lab) -> Result<()> {
    let rebalance = Rebalance::prepare(lab, &[8 * MIB; 2])?;
    let (stage, admin) = (&rebalance.stage, rebalance.admin());
    admin.create_topic("logs", &round_robin(4, 1, &[0]), &[])?;
    rebalance.traffic.fill("logs", [4 * MIB; 4])?;
    let _operator = stage.operator()?;
    let mut changes = drain_at(2, CRAWL);
    merge(&mut changes, json!({"mode": "Manual", "autoApprove": ["Demote"], "execution": {"maxConcurrentMoves": 1}}));
    stage.apply_policy(changes)?;
    let drain = stage.approve_next("Drain")?;
    rebalance.wait_for_copies(1)?;

    stage.patch_policy(json!({"brokers": {"capacity": {"overrides": [{"id": 0, "diskBytes": "34Mi"}]}}}))?;
    stage.wait_for_waiting_plan("Repair")?;
    let phase = stage.namespace.get(Kind::PLAN, drain.name())?["status"]["phase"].clone();
    ensure!(phase == "Running", "the approved drain is {phase}");
    rebalance.speed_up()?;
    rebalance.wait_until_carried_out(&drain)?;

    request(stage, "restart", "Demote", &[1])?;
    stage.namespace.wait_for(Kind::MAINTENANCE, "restart", "Complete", "True")?;
    stage.wait_for_waiting_plan("Repair")?;
    ensure!(admin.metadata()?.replicas_on(0) == 6, "the repair ran with no approval");
    rebalance.verify()
}

fn a_demotion_and_the_drain_of_a_dead_broker_both_end(lab: &Lab) -> Result<()> {
    let rebalance = Rebalance::prepare(lab, &[MIB; 6])?;
    let (stage, admin) = (&rebalance.stage, rebalance.admin());
    stage.kafka.kill(1)?;
    let _operator = stage.operator()?;
    stage.apply_policy(json!({"prometheus": null}))?;
    stage.wait_until_policy_says(r"ClusterUnhealthy: .*\b1\b")?;

    stage.cli(&["drain", "2", "--demote", "--wait", "--timeout=1m"])?.success()?;
    admin.wait_on_all("broker 2 leads nothing", |metadata| {
        ensure!(metadata.leaders_on(2) == 0, "it still leads");
        Ok(())
    })?;
    stage.cli(&["drain", "1", "--wait", "--timeout=2m"])?.success()?;
    wait_until_drained(admin, 1)?;
    ensure!(admin.metadata()?.leaders_on(2) == 0, "the drain gave broker 2 leaders");
    rebalance.traffic.verify().map(drop)
}

fn a_dead_brokers_drain_ignores_the_window_and_a_live_ones_can_be_made_urgent(lab: &Lab) -> Result<()> {
    let stage = lab.stage(4)?;
    let (admin, traffic) = (stage.admin(), Traffic::start(&stage.kafka)?);
    admin.create_topic(TOPIC, &round_robin(6, 2, &[0, 1, 2]), &[])?;
    traffic.fill(TOPIC, [MIB; 6])?;
    let in_hours = |hours: i32| (Timestamp::now() + hours.hours()).strftime("%H:%M").to_string();
    let execution = json!({"windows": [{"start": in_hours(6), "end": in_hours(7)}]});
    let _operator = stage.operator()?;
    stage.apply_policy(json!({"prometheus": null, "mode": "Manual", "execution": execution}))?;

    stage.kafka.stop(1)?;
    stage.cli(&["drain", "1"])?.success()?;
    stage.approve_next("Repair")?;
    wait_until_drained(admin, 1)?;
    stage.kafka.start(1)?;

    let layout = admin.layout()?;
    stage.cli(&["drain", "2"])?.success()?;
    let plan = stage.approve_next("Drain")?;
    stage.wait_until_policy_says("OutsideWindow")?;
    holds_for(A_FEW_STEPS, "the drain waits for its window", || {
        ensure!(admin.layout()? == layout, "a partition moved");
        Ok(())
    })?;
    stage.cli(&["drain", "2", "--urgent"])?.success()?;
    stage.wait_for_phase(&plan, "Completed")?;
    wait_until_drained(admin, 2)?;
    traffic.verify().map(drop)
}
