//! The figures of docs/benchmarks.md that need real brokers. They are only worth taking on a quiet machine.

use std::time::Instant;

use evenkeel_e2e::admin::Throttles;
use evenkeel_e2e::prelude::*;
use evenkeel_e2e::stage::check_at_rest;

use crate::rebalance::{TOPIC, throttle};

pub fn scenarios() -> Vec<Scenario> {
    vec![scenario!(a_scale_out_ends_near_its_physical_limit).slow()]
}

fn wait_for_layout(admin: &Admin, layout: &Layout) -> Result<()> {
    wait_up_to(seconds(300), "every move has ended", || {
        ensure!(admin.layout()? == *layout, "some have not");
        Ok(())
    })
}

fn a_scale_out_ends_near_its_physical_limit(lab: &Lab) -> Result<()> {
    const RATE: u64 = 4 * MIB;
    let stage = lab.stage(4)?;
    let sizes: Vec<_> = (0..48).map(|partition| (2 + partition % 7 * 3) * MIB).collect();
    let (admin, traffic) = (stage.admin(), stage.traffic_on(TOPIC, &sizes)?);
    traffic.set_rates(TOPIC, [2 * KIB; 48]);
    let _operator = stage.operator()?;
    stage.apply_policy(json!({"mode": "Manual", "prometheus": null}))?;
    stage.patch_policy(throttle(RATE))?;
    let plan = stage.wait_for_plan()?;
    let mut after = admin.layout()?;
    after.extend(plan.targets()?);
    // What is written later is left out, and the throttle is taken as wholly spare: both make the limit stricter.
    let due = admin.sizes(0)?.into_iter().filter(|(partition, _)| after[partition].contains(&3));
    let bytes: u64 = due.map(|(_, bytes)| bytes).sum();

    stage.patch_policy(json!({"approvedPlan": plan.name()}))?;
    let start = Instant::now();
    wait_for_layout(admin, &after)?;
    let (took, limit) = (start.elapsed().as_secs_f64(), bytes as f64 / RATE as f64);
    let (moves, ratio) = (plan.targets()?.len(), took / limit);
    print!("{moves} moves, {} MiB in {took:.1} s, limit {limit:.1} s, ratio {ratio:.2}, ", bytes / MIB);
    ensure!((0.9..1.3).contains(&ratio), "it was not throttled, or its throttle went unused");
    wait_until("Kafka is at rest", || check_at_rest(admin, &Throttles::new()))?;
    traffic.verify().map(drop)
}
