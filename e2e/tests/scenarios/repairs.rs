//! Work on a cluster that is already damaged: brokers that are down, and disks that are full.

use evenkeel_e2e::admin::Throttles;
use evenkeel_e2e::prelude::*;
use evenkeel_e2e::stage::{check_at_rest, wait_until_drained};
use evenkeel_e2e::witness::Witness;

use crate::rebalance::{A_FEW_LOOKS, A_FEW_STEPS, FULL_SPEED, Rebalance, TOPIC, throttle};

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario!(a_partition_regains_three_replicas_after_its_second_destination_dies),
        scenario!(a_leader_is_drained_though_a_follower_stops_in_mid_copy).slow(),
        scenario!(a_full_disk_is_freed_by_one_plan).slow(),
    ]
}

fn a_partition_regains_three_replicas_after_its_second_destination_dies(lab: &Lab) -> Result<()> {
    const STALL_DEADLINE: u64 = 10;
    let stage = lab.stage(5)?;
    let (admin, kafka, traffic) = (stage.admin(), &stage.kafka, Traffic::start(&stage.kafka)?);
    let partition = (TOPIC.to_owned(), 0);
    admin.create_topic(TOPIC, &[vec![0, 1, 2]], &[])?;
    traffic.fill(TOPIC, [16 * MIB])?;
    traffic.set_rates(TOPIC, [4 * KIB]);
    let witness = Witness::start(admin);
    [1, 2].into_iter().try_for_each(|broker| kafka.kill(broker))?;
    let mut operator = stage.operator()?;
    stage.apply_policy(json!({
        "prometheus": null,
        "selfHealing": {"grace": "1s", "maxBrokersDown": 2},
        "execution": {"stallDeadline": format!("{STALL_DEADLINE}s"), "throttle": {"maxBytesPerSec": "2Mi"}},
    }))?;

    // The first copy can pass in one burst, but its replica stays.
    let first = wait_until("the first copy has begun", || {
        let metadata = admin.metadata()?;
        let found = &metadata.partitions[&partition];
        found.isr.iter().chain(&found.replicas).copied().find(|broker| *broker > 2).context("none has")
    })?;
    let second = if first == 3 { 4 } else { 3 };
    kafka.kill(second)?;
    let check_two_in_sync = || {
        let isr = admin.metadata()?.partitions[&partition].isr.clone();
        ensure!(isr.len() == 2 && isr.contains(&first), "{isr:?} are");
        Ok(())
    };
    wait_until("two replicas are in sync", check_two_in_sync)?;
    holds_for(seconds(STALL_DEADLINE) + A_FEW_STEPS, "the policy does not call that balanced", || {
        check_two_in_sync()?;
        let policy = stage.policy()?;
        ensure!(!policy.is("Balanced"), "{}", policy.summary());
        Ok(())
    })?;
    wait_until("status names the partition", || stage.policy()?.check_mentions("orders-0"))?;

    operator.kill();
    kafka.start(second)?;
    stage.patch_policy(throttle(FULL_SPEED))?;
    let _operator = stage.operator()?;
    wait_until("the partition has three replicas in sync", || {
        let replicas = &admin.layout()?[&partition];
        ensure!(replicas.len() == 3, "it is on {replicas:?}");
        check_at_rest(admin, &Throttles::new())
    })?;
    witness.check()?;
    traffic.verify().map(drop)
}

/// Kafka lets no reassignment that only removes a replica end while one that stays is out of sync.
fn a_leader_is_drained_though_a_follower_stops_in_mid_copy(lab: &Lab) -> Result<()> {
    let rebalance = Rebalance::prepare(lab, &[8 * MIB])?;
    let (stage, admin) = (&rebalance.stage, rebalance.admin());
    let _operator = stage.operator()?;
    rebalance.crawl(1, json!({"brokers": {"drain": [0]}}))?;

    stage.kafka.stop(2)?;
    rebalance.speed_up()?;
    wait_until("the new replica is in sync", || {
        ensure!(admin.metadata()?.partitions.values().all(|partition| partition.isr.contains(&3)), "it is not");
        stage.policy()?.check_says(r"\bbrokers? 2\b")
    })?;
    stage.kafka.start(2)?;
    wait_until_drained(admin, 0)?;
    let layout = admin.layout()?;
    ensure!(layout.values().all(|replicas| replicas.len() == 3), "the replicas are {layout:?}");
    rebalance.witness.check_none_begun_twice()?;
    rebalance.verify()
}

fn a_full_disk_is_freed_by_one_plan(lab: &Lab) -> Result<()> {
    const DEFAULT_LIMIT: f64 = 85.0;
    let stage = lab.stage_on(KafkaSpec::new(3).quorum(Quorum::Combined).small_volume(1, 128 * MIB))?;
    let (admin, traffic) = (stage.admin(), Traffic::start(&stage.kafka)?);
    admin.create_topic(TOPIC, &vec![vec![1]; 14], &[])?;
    traffic.fill(TOPIC, [8 * MIB; 14])?;
    let used = || anyhow::Ok(admin.log_dirs(1)?[0].used_percent);
    ensure!(used()? > DEFAULT_LIMIT, "the disk is only {:.0}% full", used()?);
    let _operator = stage.operator()?;
    stage.apply_policy(json!({"prometheus": null, "mode": "Manual", "autoApprove": ["Repair"]}))?;

    wait_until("Kafka has deleted a moved log, a minute after its move", || {
        ensure!(used()? < DEFAULT_LIMIT, "the disk is {:.0}% full", used()?);
        check_at_rest(admin, &Throttles::new())
    })?;
    holds_for(A_FEW_LOOKS, "one plan has moved one partition, which covers the excess", || {
        let plans = stage.plans()?.iter().filter(|plan| plan["spec"]["kind"] == "Repair").count();
        let moved = 14 - admin.metadata()?.replicas_on(1);
        ensure!((plans, moved) == (1, 1), "{plans} plans are kept, and {moved} partitions were moved");
        Ok(())
    })?;
    traffic.verify().map(drop)
}
