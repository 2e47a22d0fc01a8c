//! Reading traffic from other people's exporters and Prometheus servers.

mod automq;
mod backends;
mod brokers;
mod exporters;
mod history;
mod offsets;
mod story;

use evenkeel_e2e::fake::{Cluster, FakeKafka, Product};
use evenkeel_e2e::prelude::*;
use evenkeel_e2e::stage::resource;

pub fn scenarios() -> Vec<Scenario> {
    [
        backends::scenarios(),
        history::scenarios(),
        offsets::scenarios(),
        exporters::scenarios(),
        automq::scenarios(),
        brokers::scenarios(),
    ]
    .into_iter()
    .flatten()
    .collect()
}

/// Each topic with the replicas of each of its partitions.
type Topics = Vec<(&'static str, Vec<Vec<BrokerId>>)>;

/// A cluster that has only a layout, for series that were made elsewhere.
struct Site<'a> {
    lab: &'a Lab,
    kafka: FakeKafka,
    secret: Value,
}

impl<'a> Site<'a> {
    fn new(lab: &'a Lab, brokers: BrokerId, topics: &Topics) -> Result<Self> {
        let add = |cluster: Cluster, (name, replicas): &(&str, Vec<_>)| cluster.topic(name, replicas.clone(), MIB);
        let kafka = topics.iter().fold(Cluster::new(Product::KRaft, brokers), add).start()?;
        Ok(Self { lab, kafka, secret: json!({}) })
    }

    /// With the sizes that the story's logs have now.
    fn of_story(lab: &'a Lab) -> Result<Self> {
        let site = Self::new(lab, story::BROKERS, &story::topics())?;
        site.kafka.with(|cluster| {
            for (name, topic) in &mut cluster.topics {
                topic.partitions.iter_mut().enumerate().for_each(|(at, it)| it.size = story::size(name, at));
            }
        });
        Ok(site)
    }

    /// Gives the policy's file a Secret named `prometheus`.
    fn with_secret(self, secret: Value) -> Self {
        Self { secret, ..self }
    }

    fn run(&self, command: &str, prometheus: Value) -> Result<Outcome> {
        let spec = json!({"kafka": {"bootstrapServers": [self.kafka.address(0)]}, "prometheus": prometheus});
        let secret = evenkeel_e2e::stage::secret("prometheus", json!(self.secret), true);
        self.lab.file("policy.yaml", format!("{}\n---\n{secret}", resource("BalancePolicy", "prod", spec)))?;
        self.lab.cli(&[command, "--policy", "policy.yaml"])
    }

    fn snapshot(&self, prometheus: Value) -> Result<Value> {
        let outcome = self.run("snapshot", prometheus)?;
        let remarks = outcome.stderr.clone();
        let snapshot = outcome.json()?;
        ensure!(has_traffic(&snapshot), "traffic is unknown: {remarks}");
        Ok(snapshot)
    }

    /// No partition gets a rate, not even zero, and the user is told why.
    fn check_unknown(&self, prometheus: Value, why: &str) -> Result<()> {
        let Outcome { stdout, stderr, .. } = self.run("snapshot", prometheus)?;
        ensure!(!has_traffic(&serde_json::from_str(&stdout)?), "there are rates despite {why:?}: {stdout}");
        ensure!(stderr.contains(why), "nothing says {why:?}: {stderr}");
        Ok(())
    }
}

fn has_traffic(snapshot: &Value) -> bool {
    snapshot["topics"].to_string().contains("bytesInPerSec")
}

fn partitions<'a>(snapshot: &'a Value, topic: &str) -> Result<&'a Vec<Value>> {
    let found = snapshot["topics"].as_array().into_iter().flatten().find(|it| it["name"] == topic);
    found.and_then(|topic| topic["partitions"].as_array()).with_context(|| format!("the snapshot has no {topic}"))
}

pub fn check_near(found: &Value, expected: f64, tolerance: f64) -> Result<()> {
    let is_near = found.as_f64().is_some_and(|found| (found - expected).abs() <= expected * tolerance);
    ensure!(is_near, "expected {expected} within {}%, but found {found}", tolerance * 100.0);
    Ok(())
}
