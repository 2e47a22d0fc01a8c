//! Topics with fewer replicas than their min ISR. Kafka takes their writes at rest, but not while a replica is added.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use evenkeel_e2e::admin::{MIN_ISR, Throttles};
use evenkeel_e2e::prelude::*;
use evenkeel_e2e::stage::{check_at_rest, merge, wait_until_drained};
use evenkeel_e2e::witness::{Witness, copies};

use crate::rebalance::{A_FEW_STEPS, APPLY, CRAWL, FULL_SPEED, TOPIC, drain_at, fast_links, throttle, write_policy};

pub fn scenarios() -> Vec<Scenario> {
    let on = |version: &'static str, quorum| {
        let spec = KafkaSpec::new(2).version(version).quorum(quorum).exporter(Exporter::Off);
        let name = format!("a_move_loses_no_record_on_{version}_{quorum:?}").to_lowercase();
        Scenario::new(module_path!(), &name, move |lab| move_under_acks_one(lab, &*lab.own_kafka(spec)?)).slow()
    };
    vec![
        scenario!(a_single_replica_takes_writes_through_a_rollback_a_crash_and_a_move),
        scenario!(a_single_replica_takes_writes_while_it_gains_a_second).slow(),
        scenario!(a_move_loses_no_record_that_only_the_leader_acknowledged),
        on("3.9.1", Quorum::ZooKeeper),
        on("3.9.1", Quorum::Combined),
        on("3.3.2", Quorum::Combined),
    ]
}

const TOPICS: [&str; 2] = ["overridden", "inherited"];
/// More than a change of leader costs a producer on a busy machine, and less than any copy here takes.
const LONGEST_WAIT: Duration = seconds(6);

/// Two topics with one replica, on broker 0, that are written with `acks=all`. One has a min ISR of 2 of its own, and
/// the other has it from the cluster.
struct SingleReplicas<'a> {
    kafka: &'a Kafka,
    traffic: Traffic,
    witness: Witness,
    overrides: Vec<BTreeMap<String, String>>,
    refused: u64,
}

fn overrides(admin: &Admin) -> Result<Vec<BTreeMap<String, String>>> {
    let resources = TOPICS.map(Resource::topic).into_iter().chain([Resource::ClusterDefault]);
    resources.map(|resource| admin.overrides(&resource)).collect()
}

impl<'a> SingleReplicas<'a> {
    fn create(kafka: &'a Kafka, size: u64) -> Result<Self> {
        let (admin, traffic) = (kafka.admin(), Traffic::start(kafka)?);
        admin.set_config(&Resource::ClusterDefault, MIN_ISR, "2")?;
        admin.create_topic(TOPICS[0], &[vec![0]], &[(MIN_ISR, "2")])?;
        admin.create_topic(TOPICS[1], &[vec![0]], &[])?;
        TOPICS.iter().try_for_each(|topic| traffic.fill(topic, [size]))?;
        traffic.take_latencies();
        TOPICS.iter().for_each(|topic| traffic.set_rates(topic, [8 * KIB]));
        let (overrides, refused) = (overrides(admin)?, kafka.writes_refused_under_min_isr()?);
        Ok(Self { kafka, traffic, witness: Witness::start(admin), overrides, refused })
    }

    fn check_none_refused(&self) -> Result<()> {
        let refused = self.kafka.writes_refused_under_min_isr()? - self.refused;
        ensure!(refused == 0, "Kafka refused {refused} writes with NOT_ENOUGH_REPLICAS");
        Ok(())
    }

    fn watch_both_being_copied(&self) -> Result<()> {
        let check_both = || (copies(self.kafka.admin())?.len() == 2).then_some(()).context("fewer than two are");
        wait_until("both topics are being copied", check_both)?;
        holds_for(A_FEW_STEPS, "both are being copied", check_both)?;
        self.check_none_refused()
    }

    fn wait_until_restored(&self) -> Result<()> {
        wait_until("the configs are as they were", || {
            let found = overrides(self.kafka.admin())?;
            ensure!(found == self.overrides, "they are {found:?}, not {:?}", self.overrides);
            check_at_rest(self.kafka.admin(), &Throttles::new())
        })
    }

    fn verify(self) -> Result<()> {
        self.traffic.flush()?;
        let longest = self.traffic.take_latencies().pop().context("nothing was written")?;
        print!("longest write {longest:.1?}, ");
        self.check_none_refused()?;
        ensure!(longest < LONGEST_WAIT, "a write waited for {longest:.1?}");
        self.witness.check()?;
        let summary = self.traffic.verify()?;
        ensure!(summary.refused.is_empty(), "{summary:?}");
        Ok(())
    }
}

fn a_single_replica_takes_writes_through_a_rollback_a_crash_and_a_move(lab: &Lab) -> Result<()> {
    let stage = lab.stage(4)?;
    let (admin, topics) = (stage.admin(), SingleReplicas::create(&stage.kafka, 16 * MIB)?);
    let before = admin.layout()?;
    let mut operator = stage.operator()?;
    let mut changes = drain_at(0, CRAWL);
    merge(&mut changes, json!({"mode": "Manual"}));
    // Broker 0 must send both topics at once.
    merge(&mut changes, fast_links());
    stage.apply_policy(changes)?;

    let plan = stage.approve_next("Drain")?;
    topics.watch_both_being_copied()?;
    stage.cli(&["rollback", "--yes", plan.name()])?.success()?;
    stage.wait_for_phase(&plan, "RolledBack")?;
    topics.wait_until_restored()?;
    ensure!(admin.layout()? == before, "the rollback left {:?}", admin.layout()?);

    stage.approve_next("Drain")?;
    topics.watch_both_being_copied()?;
    operator.kill();
    stage.patch_policy(throttle(FULL_SPEED))?;
    let _operator = stage.operator()?;
    wait_until_drained(admin, 0)?;
    topics.wait_until_restored()?;
    topics.verify()
}

fn a_single_replica_takes_writes_while_it_gains_a_second(lab: &Lab) -> Result<()> {
    let kafka = lab.kafka(4)?;
    let topics = SingleReplicas::create(&kafka, 16 * MIB)?;
    let mut changes = throttle(2 * MIB);
    changes["topics"] = json!({"replicationFactor": [{"topics": TOPICS, "replicas": 2}]});
    write_policy(lab, &kafka, changes)?;

    lab.cli(&APPLY)?.success()?;
    topics.wait_until_restored()?;
    let layout = kafka.admin().layout()?;
    ensure!(layout.values().all(|replicas| replicas.len() == 2), "the replicas are {layout:?}");
    topics.verify()
}

fn a_move_loses_no_record_that_only_the_leader_acknowledged(lab: &Lab) -> Result<()> {
    move_under_acks_one(lab, &*lab.kafka(4)?)
}

fn move_under_acks_one(lab: &Lab, kafka: &Kafka) -> Result<()> {
    let (admin, traffic) = (kafka.admin(), Traffic::start_with_acks(kafka, "1")?);
    admin.create_topic(TOPIC, &[vec![0]], &[(MIN_ISR, "2")])?;
    // A throttle that has been idle lets about eleven seconds' worth through at once.
    traffic.fill(TOPIC, [54 * MIB])?;
    traffic.set_rates(TOPIC, [64 * KIB]);
    let witness = Witness::start(admin);
    write_policy(lab, kafka, drain_at(0, 3 * MIB))?;

    let mut apply = lab.start_cli(&APPLY)?;
    wait_until("the copy has data", || {
        let (_, receiver) = copies(admin)?.pop_first().context("there is no copy")?;
        admin.sizes(receiver)?.into_values().find(|bytes| *bytes > 0).context("it has none")
    })?;
    // A replica that joins the ISR too early fetches a few MiB more before it leads, which would hide a smaller gap.
    traffic.fill(TOPIC, [24 * MIB])?;
    let (written_at, mut last_led) = (Instant::now(), Instant::now());
    wait_until("broker 0 has handed the partition over", || {
        let asked_at = Instant::now();
        if admin.metadata_of(0)?.leaders_on(0) == 1 {
            last_led = asked_at;
            bail!("it leads");
        }
        Ok(())
    })?;
    // With `acks=1`, any change of leader can lose what the old one took last.
    let change_of_leader = last_led - seconds(1)..Instant::now() + seconds(1);
    ensure!(written_at < change_of_leader.start, "the copy was too short to show a loss");
    ensure!(apply.wait()?.success(), "apply failed");
    wait_until_drained(admin, 0)?;
    witness.check()?;
    let summary = traffic.verify_except(change_of_leader)?;
    print!("{} records read back, ", summary.acknowledged);
    Ok(())
}
