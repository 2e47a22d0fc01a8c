//! Plans that leave data less safe, and the order of followers.

use evenkeel_e2e::admin::{Throttles, round_robin};
use evenkeel_e2e::prelude::*;
use evenkeel_e2e::stage::check_at_rest;

use crate::rebalance::{APPLY, TOPIC, write_policy};

pub fn scenarios() -> Vec<Scenario> {
    vec![scenario!(a_plan_with_risks_needs_them_accepted), scenario!(followers_are_ordered_for_failover).slow()]
}

fn a_plan_with_risks_needs_them_accepted(lab: &Lab) -> Result<()> {
    let stage = lab.stage(4)?;
    let admin = stage.admin();
    admin.create_topic(TOPIC, &round_robin(4, 3, &[0, 1, 2, 3]), &[])?;
    let factor = |replicas: usize| json!({"prometheus": null, "topics": {"replicationFactor": [{"topics": [TOPIC], "replicas": replicas}]}});
    let has_factor = |replicas: usize| {
        let layout = admin.layout()?;
        ensure!(layout.iter().all(|((topic, _), list)| topic != TOPIC || list.len() == replicas), "{layout:?}");
        check_at_rest(admin, &Throttles::new())
    };

    write_policy(lab, &stage.kafka, factor(2))?;
    let refusal = lab.cli(&APPLY)?.exits_with(2)?.stderr;
    ensure!(refusal.contains("--accept-risks") && refusal.contains("from 3 to 2"), "{refusal}");
    has_factor(3)?;
    lab.cli(&[&APPLY[..], &["--accept-risks"]].concat())?.success()?;
    wait_until("the factor is 2", || has_factor(2))?;

    let _operator = stage.operator()?;
    stage.apply_policy(factor(1))?;
    stage.wait_until_policy_says("AwaitingApproval: .*from 2 to 1")?;
    let plan = stage.wait_for_plan()?;
    ensure!(plan["spec"]["failover"]["before"]["rack"]["survivor"].is_i64(), "the plan has no failover report");
    stage.cli(&["approve", plan.name()])?.exits_with(2)?;
    has_factor(2)?;
    stage.cli(&["approve", plan.name(), "--accept-risks"])?.success()?;
    wait_until("the factor is 1", || has_factor(1))
}

fn followers_are_ordered_for_failover(lab: &Lab) -> Result<()> {
    let kafka = lab.kafka(4)?;
    let admin = kafka.admin();
    admin.create_topic(TOPIC, &round_robin(24, 3, &[0, 1, 2, 3]), &[])?;
    write_policy(lab, &kafka, json!({"goals": {"failover": {}}}))?;
    lab.cli(&APPLY)?.success()?;
    kafka.stop(1)?;
    wait_until("the leaders of broker 1 have gone to two heirs", || {
        let metadata = admin.metadata()?;
        let leaders = [0, 2, 3].map(|broker| metadata.leaders_on(broker));
        ensure!(leaders == [6, 9, 9], "the survivors lead {leaders:?}");
        Ok(())
    })
}
