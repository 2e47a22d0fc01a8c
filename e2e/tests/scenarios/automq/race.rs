//! The same skew under Evenkeel and under AutoMQ's own balancer, on one cluster.

use std::time::{Duration, Instant};

use evenkeel_e2e::kafka::AutoMq;
use evenkeel_e2e::prelude::*;

use super::cluster::{self, Leaders, Workload, count_moved, leaders};

/// The band that both aim for by default.
const BAND: u32 = 10;
/// AutoMQ's balancer can come to rest just outside the band.
const LIMIT: Duration = seconds(240);
/// Below this on every broker, Evenkeel by default balances no traffic. AutoMQ's own floors are above these rates.
const FLOOR: u64 = 256 * KIB;

pub fn scenarios() -> Vec<Scenario> {
    vec![scenario!(a_skew_ends_in_a_third_of_the_time_that_automqs_balancer_takes)]
}

fn a_skew_ends_in_a_third_of_the_time_that_automqs_balancer_takes(lab: &Lab) -> Result<()> {
    let stage = cluster::start(lab, AutoMq::Direct)?;
    let set = |key: &str, value: u64| {
        stage.admin().set_config(&Resource::ClusterDefault, &format!("autobalancer.{key}"), &value.to_string())
    };
    for direction in ["in", "out"] {
        set(&format!("controller.network.{direction}.usage.distribution.detect.threshold"), FLOOR)?;
    }
    println!();

    // Evenkeel goes first, so the brokers are coldest for it.
    cluster::switch_balancer(&stage, false)?;
    let ours = run(&stage, "evenkeel", || {
        let operator = stage.operator()?;
        cluster::apply_policy(&stage)?;
        stage.wait_until_policy_says("Ready=True Balanced")?;
        Ok(operator)
    })?;
    let theirs = run(&stage, "automq", || cluster::switch_balancer(&stage, true))?;

    // The lab shortens Evenkeel's times, so the other gets a turn with the same pass and the same age of samples.
    cluster::switch_balancer(&stage, false)?;
    set("controller.anomaly.detect.interval.ms", 2000)?;
    set("reporter.metrics.reporting.interval.ms", 3000)?;
    run(&stage, "automq-hurried", || cluster::switch_balancer(&stage, true))?;

    ensure!(ours * 3 <= theirs, "Evenkeel took {ours:.0?}, and AutoMQ's balancer {theirs:.0?}");
    Ok(())
}

/// Gives a balancer a new topic with even traffic, skews that, and times the skew's end, up to [`LIMIT`].
fn run<T>(stage: &Stage, topic: &'static str, start_balancer: impl FnOnce() -> Result<T>) -> Result<Duration> {
    let workload = Workload::start(stage, topic)?;
    let balancer = start_balancer()?;
    // Each has several samples of the even traffic by then.
    holds_for(seconds(20), "even traffic stays even", || workload.check_even(stage, BAND))?;
    let (mut last, mut moves, start): (Leaders, _, _) = (leaders(stage)?, 0, Instant::now());
    workload.skew();
    let end = wait_up_to(LIMIT, "the skew has ended", || {
        let now = leaders(stage)?;
        moves += count_moved(&std::mem::replace(&mut last, now), &last);
        workload.check_even(stage, BAND)
    });
    let took = start.elapsed().min(LIMIT);
    // A balancer that does nothing would lose any race.
    ensure!(moves > 0, "nothing moved under {topic}: {end:?}");
    match end {
        Ok(()) => println!("  {topic}: within {BAND}% after {took:.0?} and {moves} moves"),
        Err(_) => {
            println!("  {topic}: not within {BAND}% after {took:?} and {moves} moves\n{}", workload.loads(stage)?)
        }
    }
    drop(balancer);
    workload.verify()?;
    stage.admin().delete_topics(&[topic])?;
    Ok(took)
}
