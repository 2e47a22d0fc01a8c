//! Three brokers of AutoMQ, a topic with traffic on them, and where its partitions truly are.

use std::collections::BTreeMap;

use evenkeel_e2e::admin::round_robin;
use evenkeel_e2e::kafka::AutoMq;
use evenkeel_e2e::loads::Goal;
use evenkeel_e2e::prelude::*;
use evenkeel_e2e::prometheus::WINDOW;
use evenkeel_e2e::stage::POLICY;

pub const BALANCER: &str = "autobalancer.controller.enable";
const PARTITIONS: usize = 30;
/// A sixth of all traffic, for each of a broker's ten partitions. One small object store cannot take much more.
const PART: u64 = 24 * KIB;

pub type Leaders = BTreeMap<PartitionId, BrokerId>;

pub fn start(lab: &Lab, automq: AutoMq) -> Result<Stage> {
    lab.stage_on(KafkaSpec::new(3).racks(3).automq(automq))
}

pub fn switch_balancer(stage: &Stage, is_on: bool) -> Result<()> {
    stage.admin().set_config(&Resource::ClusterDefault, BALANCER, &is_on.to_string())
}

/// The lab's policy with the default goals. Nothing warms these brokers up: their writes always wait for the store.
pub fn apply_policy(stage: &Stage) -> Result<Value> {
    let manifest = stage.policy_manifest(POLICY, json!({"goals": null}));
    stage.namespace.apply(&manifest)?;
    Ok(manifest)
}

/// Fails unless every partition, AutoMQ's own included, has one replica, which leads.
pub fn leaders(stage: &Stage) -> Result<Leaders> {
    let partitions = stage.admin().describe_partitions()?.into_iter();
    partitions
        .map(|(id, it)| match it.leader {
            Some(leader) if it.replicas == [leader] => Ok((id, leader)),
            _ => bail!("{id:?} is not led by its one replica: {it:?}"),
        })
        .collect()
}

/// How many partitions are led by another broker than they were.
pub fn count_moved(before: &Leaders, after: &Leaders) -> usize {
    before.iter().filter(|(id, leader)| after.get(id).is_some_and(|now| now != *leader)).count()
}

/// A topic that is dealt out over brokers 0, 1 and 2, with a producer and a consumer group.
pub struct Workload {
    topic: &'static str,
    traffic: Traffic,
    readers: ConsumerGroup,
}

impl Workload {
    /// With even rates. It returns once Prometheus has a window of every partition, which takes over a minute.
    pub fn start(stage: &Stage, topic: &'static str) -> Result<Self> {
        stage.admin().create_topic(topic, &round_robin(PARTITIONS, 1, &[0, 1, 2]), &[])?;
        let traffic = Traffic::start_pipelined(&stage.kafka)?;
        traffic.set_rates(topic, [2 * PART; PARTITIONS]);
        let readers = ConsumerGroup::start(&stage.kafka, topic, &[topic])?;
        let series = format!(r#"kafka_network_io_bytes_total{{direction="in",topic="{topic}"}}"#);
        wait_until("Prometheus has a window of every partition, at its rate", || {
            let found =
                stage.prometheus.query(&format!("max by (partition) ({series} offset {}s)", WINDOW.as_secs()))?;
            ensure!(found.len() == PARTITIONS, "it has {}", found.len());
            let sent = traffic.rates().values().sum::<u64>() as f64;
            for direction in ["in", "out"] {
                let total = format!(r#"kafka_broker_network_io_bytes_total{{direction="{direction}"}}"#);
                let counted = stage.prometheus.value(&format!("sum(rate({total}[{}s]))", WINDOW.as_secs()))?;
                ensure!((counted / sent - 1.0).abs() < 0.1, "{counted} bytes a second go {direction}, not {sent}");
            }
            Ok(())
        })?;
        Ok(Self { topic, traffic, readers })
    }

    /// Divides the same traffic as 1:2:3 among the brokers that the partitions began on.
    pub fn skew(&self) {
        self.traffic.set_rates(self.topic, [PART, 2 * PART, 3 * PART].into_iter().cycle().take(PARTITIONS));
    }

    pub fn loads(&self, stage: &Stage) -> Result<Loads> {
        Loads::of_partitions(stage.admin(), &stage.admin().describe_partitions()?, &self.traffic.rates())
    }

    /// Every broker's writes are within `percent` of an equal share, and every partition has a leader.
    pub fn check_even(&self, stage: &Stage, percent: u32) -> Result<()> {
        self.loads(stage)?.check_within(Goal::NetworkIn, percent)?;
        leaders(stage).map(drop)
    }

    /// Fails if a record was refused or lost, or if the group has stopped reading.
    pub fn verify(self) -> Result<()> {
        let summary = self.traffic.verify()?;
        ensure!(summary.refused.is_empty(), "writes failed: {:?}", summary.refused);
        wait_until("the group has read everything", || {
            let consumed = self.readers.consumed();
            ensure!(consumed >= summary.acknowledged as u64, "it has {consumed} of {}", summary.acknowledged);
            Ok(())
        })?;
        println!("  {}: all {} records were acknowledged and read back", self.topic, summary.acknowledged);
        Ok(())
    }
}
