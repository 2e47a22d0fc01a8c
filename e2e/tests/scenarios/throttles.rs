//! Kafka counts live replication against a throttle too, and a copy must still get its share.

use std::time::Instant;

use evenkeel_e2e::admin::{FOLLOWER_REPLICAS, LEADER_REPLICAS};
use evenkeel_e2e::prelude::*;
use evenkeel_e2e::stage::{check_at_rest, merge, topic_on_three_brokers, wait_until_drained};
use evenkeel_e2e::wait::give_up;
use evenkeel_e2e::witness::Witness;

use crate::rebalance::{APPLY, TOPIC, drain_at, write_policy};

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario!(a_partition_written_at_two_fifths_of_the_throttle_is_drained).slow(),
        scenario!(a_busy_topic_that_lists_every_replica_starves_no_copy).slow(),
    ]
}

fn a_partition_written_at_two_fifths_of_the_throttle_is_drained(lab: &Lab) -> Result<()> {
    const RATE: u64 = MIB;
    const SIZE: u64 = 12 * MIB;
    let kafka = lab.kafka(4)?;
    let (admin, traffic) = (kafka.admin(), Traffic::start(&kafka)?);
    topic_on_three_brokers(&kafka, &traffic, TOPIC, &[SIZE])?;
    traffic.set_rates(TOPIC, [RATE * 2 / 5]);
    let witness = Witness::start(admin);
    write_policy(lab, &kafka, drain_at(2, RATE))?;

    let start = Instant::now();
    ensure!(lab.start_cli(&APPLY)?.wait()?.success(), "apply failed");
    let took = start.elapsed();
    print!("drained in {took:.0?}, ");
    ensure!(took > seconds(SIZE / RATE / 2), "the copy ran at over twice the throttle");
    wait_until_drained(admin, 2)?;
    witness.check()?;
    traffic.verify().map(drop)
}

fn a_busy_topic_that_lists_every_replica_starves_no_copy(lab: &Lab) -> Result<()> {
    const RATE: u64 = 512 * KIB;
    let stage = lab.stage(4)?;
    // More than the burst that an idle throttle lets through.
    let (admin, traffic) = (stage.admin(), stage.traffic_on(TOPIC, &[24 * MIB])?);
    // It shares the copy's sender and its receiver.
    admin.create_topic("busy", &[vec![0, 3]], &[(LEADER_REPLICAS, "*"), (FOLLOWER_REPLICAS, "*")])?;
    traffic.set_rates("busy", [2 * RATE]);
    let (theirs, witness) = (admin.throttles()?, Witness::start(admin));
    let _operator = stage.operator()?;
    let mut changes = drain_at(2, RATE);
    merge(&mut changes, json!({"mode": "Manual", "autoApprove": ["Drain"]}));
    stage.apply_policy(changes)?;

    let mut was_named = false;
    wait_until("broker 2 is drained, and the lists are as they were", || {
        let metadata = admin.metadata()?;
        let busy = &metadata.partitions[&("busy".to_owned(), 0)];
        if busy.isr.len() < 2 {
            return Err(give_up(anyhow::anyhow!("the busy topic lost a replica: {busy:?}")));
        }
        was_named |= stage.policy()?.check_mentions("busy").is_ok();
        ensure!(metadata.replicas_on(2) == 0, "it holds a replica");
        check_at_rest(admin, &theirs)
    })?;
    ensure!(was_named, "status never named the busy topic");
    let doctor = lab.cli(&["doctor", "--bootstrap-server", &stage.kafka.bootstrap()])?.stdout;
    ensure!(doctor.contains("busy"), "{doctor}");
    witness.check()?;
    traffic.verify().map(drop)
}
