//! A cluster with one job to do, which is put back as it was after each run.

use std::sync::Arc;
use std::time::{Duration, Instant};

use evenkeel_e2e::admin::Throttles;
use evenkeel_e2e::prelude::*;
use evenkeel_e2e::stage::{POLICY, check_at_rest, merge, policy};

/// Enough for a product that misses by far to still give a figure.
pub const PATIENCE: Duration = seconds(900);
/// For the brokers to delete the logs that have left them.
const QUIET: Duration = seconds(3);

pub fn spec(brokers: BrokerId) -> KafkaSpec {
    KafkaSpec::new(brokers)
        .racks(0)
        .exporter(Exporter::Off)
        // Each of these would otherwise strike in the middle of some later run.
        .property("auto.leader.rebalance.enable", false)
        .property("log.segment.delete.delay.ms", 1000)
        .property("log.initial.task.delay.ms", 1000)
        // A broker that opens thousands of logs on a small machine is slow, not dead.
        .property("broker.session.timeout.ms", 30_000)
}

#[derive(Clone, Copy)]
pub enum Job {
    Drain(BrokerId),
    Demote(BrokerId),
}

pub struct Cluster<'a> {
    pub lab: &'a Lab,
    pub kafka: Arc<Kafka>,
    pub job: Job,
    /// Changes to the lab's policy.
    pub settings: Value,
    layout: Layout,
}

impl<'a> Cluster<'a> {
    /// Every run starts from the layout that Kafka has now. The pinned topics are not moved.
    pub fn new(lab: &'a Lab, kafka: Arc<Kafka>, job: Job, pinned: &[&str]) -> Result<Self> {
        // Takes back all that the lab's policy changes from the defaults.
        let mut settings = json!({
            "mode": null, "interval": null, "triggerFor": null, "coolDown": null, "goals": null, "gates": null,
            "brokers": {"steadyFor": null},
            "topics": {"pinned": pinned},
        });
        let brokers = match job {
            Job::Drain(broker) => json!({"drain": [broker]}),
            Job::Demote(broker) => json!({"demote": [broker]}),
        };
        merge(&mut settings["brokers"], brokers);
        Ok(Self { lab, layout: kafka.admin().layout()?, kafka, job, settings })
    }

    pub fn admin(&self) -> &Admin {
        self.kafka.admin()
    }

    /// With no Prometheus.
    pub fn policy(&self) -> Value {
        policy(POLICY, &self.kafka, self.settings.clone())
    }

    /// Where Evenkeel's plan puts each partition that it changes.
    pub fn targets(&self) -> Result<Layout> {
        self.lab.file("policy.json", self.policy().to_string())?;
        let plan = self.lab.cli(&["plan", "--policy", "policy.json", "--output", "reassignment"])?.json()?;
        let target = |entry: &Value| {
            let partition = serde_json::from_value(json!([entry["topic"], entry["partition"]]))?;
            Ok((partition, serde_json::from_value(entry["replicas"].clone())?))
        };
        plan["partitions"].as_array().context("the plan lists no partitions")?.iter().map(target).collect()
    }

    /// Waits until Kafka shows the job done, and returns when that was. `meanwhile` runs at each look before that.
    pub fn wait_until_done(&self, mut meanwhile: impl FnMut() -> Result<()>) -> Result<Instant> {
        wait_up_to(PATIENCE, "the job is done", || {
            let metadata = self.admin().metadata()?;
            let left = match self.job {
                Job::Drain(broker) => metadata.replicas_on(broker),
                Job::Demote(broker) => metadata.leaders_on(broker),
            };
            if left > 0 {
                meanwhile()?;
                bail!("{left} partitions are left");
            }
            Ok(Instant::now())
        })
    }

    pub fn restore(&self) -> Result<()> {
        let admin = self.admin();
        admin.reassign_all(&self.layout)?;
        wait_up_to(PATIENCE, "the replicas are back", || {
            ensure!(admin.reassignments()?.is_empty() && admin.layout()? == self.layout, "some are not");
            Ok(())
        })?;
        wait_until("the leaders are back", || {
            admin.elect_all_preferred(self.layout.keys())?;
            check_at_rest(admin, &Throttles::new())
        })?;
        admin.wait_on_all("every broker has heard of it", |metadata| metadata.check_preferred_leaders())?;
        holds_for(QUIET, "nothing moves", || admin.metadata()?.check_in_sync())
    }

    /// Does the job once and undoes it, so that no measured run pays for the JVMs' first use of that code.
    pub fn warm_up(&self) -> Result<()> {
        self.plain(&self.targets()?)?;
        self.restore()
    }
}
