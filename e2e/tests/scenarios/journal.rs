//! What knows of a throttle is deleted. The throttle is then removed all the same, or a warning says how to.

use std::time::Instant;

use evenkeel_e2e::admin::LEADER_RATE;
use evenkeel_e2e::prelude::*;
use evenkeel_e2e::stage::{POLICY, wait_until_drained};

use crate::rebalance::{Rebalance, TOPIC};

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario!(a_journal_deleted_in_mid_copy_is_written_again),
        scenario!(a_journal_deleted_with_no_operator_running_is_reported).slow(),
        scenario!(a_deleted_policy_waits_for_a_broker_that_is_down_and_then_names_its_throttle).slow(),
    ]
}

fn journal(stage: &Stage) -> Result<Object> {
    let mut all = stage.namespace.list(Kind::CONFIG_MAP)?.into_iter();
    all.find(|it| it.name().starts_with("evenkeel-journal-")).context("there is no journal")
}

fn delete_journal(stage: &Stage) -> Result<()> {
    stage.namespace.delete(Kind::CONFIG_MAP, journal(stage)?.name())
}

fn check_names(warning: &str, words: &[&str]) -> Result<()> {
    ensure!(words.iter().all(|word| warning.contains(word)), "it does not name all of {words:?}: {warning}");
    Ok(())
}

fn a_journal_deleted_in_mid_copy_is_written_again(lab: &Lab) -> Result<()> {
    let rebalance = Rebalance::prepare(lab, &[4 * MIB; 4])?;
    let stage = &rebalance.stage;
    let _operator = stage.operator()?;
    rebalance.crawl(2, json!({"brokers": {"drain": [2]}}))?;
    let plan = stage.wait_for_plan()?;

    delete_journal(stage)?;
    wait_until("the journal is written again", || journal(stage))?;
    rebalance.speed_up()?;
    rebalance.wait_until_carried_out(&plan)?;
    wait_until_drained(rebalance.admin(), 2)?;
    rebalance.witness.check_none_begun_twice()?;
    rebalance.verify()
}

fn a_journal_deleted_with_no_operator_running_is_reported(lab: &Lab) -> Result<()> {
    let rebalance = Rebalance::prepare(lab, &[8 * MIB; 2])?;
    let stage = &rebalance.stage;
    let mut operator = stage.operator()?;
    rebalance.crawl(2, json!({"brokers": {"drain": [2]}}))?;

    operator.kill();
    delete_journal(stage)?;
    let _operator = stage.operator()?;
    check_names(&stage.wait_for_warning("JournalLost")?, &["broker 3", TOPIC, "evenkeel throttles --remove"])?;
    rebalance.verify()
}

fn a_deleted_policy_waits_for_a_broker_that_is_down_and_then_names_its_throttle(lab: &Lab) -> Result<()> {
    const STALL_DEADLINE: u64 = 30;
    let rebalance = Rebalance::prepare(lab, &[8 * MIB])?;
    let (stage, admin) = (&rebalance.stage, rebalance.admin());
    let _operator = stage.operator()?;
    let execution = json!({"stallDeadline": format!("{STALL_DEADLINE}s")});
    rebalance.crawl(1, json!({"brokers": {"drain": [2]}, "execution": execution}))?;
    admin.override_at(2, &Resource::Broker(2), LEADER_RATE)?.context("broker 2 has no throttle")?;

    let stopped_at = Instant::now();
    stage.kafka.stop(2)?;
    rebalance.speed_up()?;
    wait_until_drained(admin, 2)?;
    stage.namespace.delete(Kind::POLICY, POLICY)?;
    wait_until("the policy is gone", || stage.namespace.list(Kind::POLICY)?.is_empty().then_some(()).context("no"))?;
    let waited = stopped_at.elapsed();
    ensure!(waited >= seconds(STALL_DEADLINE), "the policy went {waited:.0?} after the broker");
    check_names(&stage.wait_for_warning("ConfigNotRestored")?, &["broker 2", LEADER_RATE, "kafka-configs"])?;
    rebalance.verify()
}
