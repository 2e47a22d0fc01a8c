//! Every job that Evenkeel does on AutoMQ, one after the other on one cluster.

use std::time::Instant;

use evenkeel_e2e::kafka::AutoMq;
use evenkeel_e2e::loads::Goal;
use evenkeel_e2e::prelude::*;

use super::cluster::{self, BALANCER, Leaders, Workload, count_moved, leaders};

const NEW_BROKER: BrokerId = 3;
const DRAINED_BROKER: BrokerId = 2;
/// The default band, and the two points that [`Loads::check_balanced`] adds for what is measured.
const BAND: u32 = 12;

pub fn scenarios() -> Vec<Scenario> {
    vec![scenario!(every_job_is_done_without_the_zone_router), scenario!(every_job_is_done_behind_the_zone_router)]
}

fn every_job_is_done_without_the_zone_router(lab: &Lab) -> Result<()> {
    do_every_job(lab, AutoMq::Direct)
}

fn every_job_is_done_behind_the_zone_router(lab: &Lab) -> Result<()> {
    do_every_job(lab, AutoMq::ZoneRouted)
}

fn do_every_job(lab: &Lab, automq: AutoMq) -> Result<()> {
    let stage = cluster::start(lab, automq)?;
    let workload = Workload::start(&stage, "orders")?;
    let shown = stage.admin().metadata()?;
    let is_routed = shown.leaders_on(0) == shown.partitions.len();
    ensure!(is_routed == (automq == AutoMq::ZoneRouted), "{automq:?} shows a client {shown:?}");
    let mut operator = stage.operator()?;
    lab.file("policy.json", cluster::apply_policy(&stage)?.to_string())?;
    // Behind the zone router one broker serves every read, which no move would change.
    wait_up_to(seconds(30), "even traffic is balanced", || stage.policy()?.check_condition("Balanced", "True"))?;
    println!();

    advise(lab, &stage, &workload).context("advising")?;
    timed(&stage, "ending the hotspot", || {
        cluster::switch_balancer(&stage, false)?;
        wait_until("the writes are even", || workload.check_even(&stage, BAND))
    })?;
    wait_until_balanced(&stage, &workload)?;

    let (unfilled, earlier_plans) = (leaders(&stage)?, stage.plan_names()?);
    stage.kafka.start(NEW_BROKER)?;
    timed(&stage, "filling a broker", || wait_until("the writes are even", || workload.check_even(&stage, BAND)))?;
    wait_until_balanced(&stage, &workload)?;
    check_no_plan_follows(&stage, &["Leadership", "Fill"])?;
    timed(&stage, "rolling that back", || roll_back(&stage, &earlier_plans, &unfilled))?;
    timed(&stage, "draining a broker", || drain(&stage, &workload))?;

    // The moved partitions have no series yet, and neither a command nor a new operator has seen them before.
    lab.cli(&["doctor", "--policy", "policy.json"])?.success()?;
    operator.terminate()?;
    let _operator = stage.operator()?;
    stage.patch_policy(json!({"interval": "3s"}))?;
    wait_up_to(seconds(20), "the new operator knows the traffic", || {
        stage.policy()?.check_condition("MetricsAvailable", "True")
    })?;
    let throttles = stage.admin().throttles()?;
    ensure!(throttles.is_empty(), "nothing is copied, yet there are throttles: {throttles:?}");
    workload.verify()
}

fn timed(stage: &Stage, job: &'static str, work: impl FnOnce() -> Result<()>) -> Result<()> {
    let (before, start) = (leaders(stage)?, Instant::now());
    work().context(job)?;
    let (took, after) = (start.elapsed().as_secs_f64(), wait_until("all is led", || leaders(stage))?);
    println!("  {job}: {took:.0} s, {} partitions moved", count_moved(&before, &after));
    Ok(())
}

/// These rates are under the floors of AutoMQ's balancer, so any move would be Evenkeel's.
fn advise(lab: &Lab, stage: &Stage, workload: &Workload) -> Result<()> {
    let (before, cure) = (leaders(stage)?, format!("{BALANCER}=false"));
    workload.skew();
    wait_until("there is advice against the hotspot", || {
        stage.policy()?.check_says(&format!("Stalled=True AdviseOnly: .*{cure}"))?;
        stage.policy()?.check_says("Balanced=False .*networkIn")?;
        ensure!(!stage.plans()?.last().context("there is no plan")?.targets()?.is_empty(), "the plan has no move");
        Ok(())
    })?;
    let report = lab.cli(&["doctor", "--policy", "policy.json"])?.success()?;
    let refusal = lab.cli(&["apply", "--yes", "--policy", "policy.json"])?.exits_with(1)?.stderr;
    ensure!(report.contains(&cure) && refusal.contains(&cure), "the cure is not in both {report} and {refusal}");
    holds_for(seconds(15), "nothing moves", || {
        let moved = count_moved(&before, &leaders(stage)?);
        ensure!(moved == 0, "{moved} partitions have");
        Ok(())
    })
}

fn wait_until_balanced(stage: &Stage, workload: &Workload) -> Result<()> {
    wait_until("the plan is complete and the policy is balanced", || {
        stage.plans()?.last().context("there is no plan")?.check_condition("Complete", "True")?;
        workload.check_even(stage, BAND)?;
        stage.policy()?.check_condition("Balanced", "True")
    })
}

/// Moved partitions have no series for a minute, in which their load must not be misjudged.
fn check_no_plan_follows(stage: &Stage, kinds: &[&str]) -> Result<()> {
    holds_for(seconds(60), "each job has taken one plan", || {
        let plans = stage.plans()?.into_iter().filter(|plan| plan["status"]["phase"] != "Replaced");
        let ran: Vec<_> = plans.map(|plan| plan["spec"]["kind"].clone()).collect();
        ensure!(ran == kinds, "the plans are {ran:?}");
        Ok(())
    })
}

/// Undoes every plan but these, newest first.
fn roll_back(stage: &Stage, earlier_plans: &[String], expected: &Leaders) -> Result<()> {
    for plan in stage.plans()?.iter().rev().filter(|plan| !earlier_plans.iter().any(|name| name == plan.name())) {
        if plan["status"]["phase"] != "Replaced" {
            stage.cli(&["rollback", plan.name(), "--yes", "--wait", "--timeout=4m"])?.success()?;
        }
    }
    let found = leaders(stage)?;
    ensure!(found == *expected, "it ended at {found:?}, not at {expected:?}");
    Ok(())
}

/// Kafka is asked once, as soon as the command returns, since a hook would stop the broker then.
fn drain(stage: &Stage, workload: &Workload) -> Result<()> {
    stage.cli(&["drain", &DRAINED_BROKER.to_string(), "--wait", "--timeout=3m"])?.success()?;
    let left = leaders(stage)?.into_values().filter(|leader| *leader == DRAINED_BROKER).count();
    ensure!(left == 0, "it still has {left} partitions");
    workload.loads(stage)?.without(DRAINED_BROKER).check_within(Goal::NetworkIn, BAND)
}
