//! A rebalance under traffic that a scenario can hold in mid-copy for as long as it likes, and then let finish.

use std::collections::BTreeSet;
use std::time::Duration;

use evenkeel_e2e::admin::{FOLLOWER_RATE, Throttles};
use evenkeel_e2e::loads::Goal;
use evenkeel_e2e::prelude::*;
use evenkeel_e2e::stage::{check_at_rest, merge, policy};
use evenkeel_e2e::witness::{Copy, Witness, copies};

pub const TOPIC: &str = "orders";
/// Long enough for three looks at the lab's interval.
pub const A_FEW_LOOKS: Duration = seconds(7);
/// Long enough for three looks while throttles are in force.
pub const A_FEW_STEPS: Duration = seconds(4);

/// Kafka lets about one fetch of 1 MiB through in ten seconds at this rate, whatever its size.
pub const CRAWL: u64 = 96 * KIB;
pub const FULL_SPEED: u64 = 64 * MIB;
/// Six of these eight are due to the empty broker, and each crawls for over two minutes.
pub const PARTITIONS: [u64; 8] = [16 * MIB; 8];

/// Runs what `policy.json` asks for.
pub const APPLY: [&str; 6] = ["apply", "--yes", "--policy", "policy.json", "--state", "state.json"];
/// With no consent, it may only resume.
pub const APPLY_WITHOUT_YES: [&str; 5] = ["apply", "--policy", "policy.json", "--state", "state.json"];

/// The name and the status of the latest plan in a state file.
pub fn saved_record(lab: &Lab, state: &str) -> Result<Value> {
    Ok(lab.cli(&["report", "--state", state, "--output", "json"])?.json()?["record"].take())
}

/// Writes the `policy.json` of [`APPLY`].
pub fn write_policy(lab: &Lab, kafka: &Kafka, changes: Value) -> Result<()> {
    lab.file("policy.json", policy("prod", kafka, changes).to_string()).map(drop)
}

/// The changes to a policy that drain a broker at this rate, with no Prometheus.
pub fn drain_at(broker: BrokerId, bytes_per_sec: u64) -> Value {
    let mut changes = json!({"brokers": {"drain": [broker]}});
    merge(&mut changes, throttle(bytes_per_sec));
    changes["prometheus"] = Value::Null;
    changes
}

pub fn throttle(bytes_per_sec: u64) -> Value {
    json!({"execution": {"throttle": {"maxBytesPerSec": bytes_per_sec}}})
}

/// The changes to a policy that declare fast links. Until a link is known to be fast, a broker sends one copy at a
/// time and receives two, and rates climb to their maximum.
pub fn fast_links() -> Value {
    json!({"brokers": {"capacity": {"classes": [{"networkInBytesPerSec": "1Gi", "networkOutBytesPerSec": "1Gi"}]}}})
}

/// Four brokers, of which the last is empty, and a topic that is being written to.
pub struct Rebalance {
    pub witness: Witness,
    pub traffic: Traffic,
    pub stage: Stage,
}

impl Rebalance {
    pub fn prepare(lab: &Lab, sizes: &[u64]) -> Result<Self> {
        Self::prepare_on(lab.stage(4)?, sizes)
    }

    pub fn prepare_on(stage: Stage, sizes: &[u64]) -> Result<Self> {
        let traffic = stage.traffic_on(TOPIC, sizes)?;
        traffic.set_rates(TOPIC, sizes.iter().map(|_| 2 * KIB));
        // The burst of filling would make every partition look too busy to copy.
        stage.prometheus.forget()?;
        Ok(Self { witness: Witness::start(stage.admin()), traffic, stage })
    }

    pub fn admin(&self) -> &Admin {
        self.stage.admin()
    }

    /// Applies a policy that copies this many partitions at a time at a [`CRAWL`], and waits until it does.
    pub fn crawl(&self, at_a_time: usize, changes: Value) -> Result<BTreeSet<Copy>> {
        let mut spec = throttle(CRAWL);
        merge(&mut spec, json!({"execution": {"maxConcurrentMoves": at_a_time}}));
        // The empty broker would receive only two at a time.
        if at_a_time > 2 {
            merge(&mut spec, fast_links());
        }
        merge(&mut spec, changes.clone());
        spec["prometheus"] = changes.get("prometheus").cloned().unwrap_or_default();
        self.stage.apply_policy(spec)?;
        self.wait_for_copies(at_a_time)
    }

    pub fn wait_for_copies(&self, count: usize) -> Result<BTreeSet<Copy>> {
        wait_until(&format!("{count} copies run"), || {
            let (running, begun) = (copies(self.admin())?, self.witness.begun());
            ensure!(running.len() == count && running.iter().all(|it| begun.contains(it)), "these do: {running:?}");
            Ok(running)
        })
    }

    pub fn check_copies_are(&self, expected: &BTreeSet<Copy>) -> Result<()> {
        let running = copies(self.admin())?;
        ensure!(running == *expected, "the copies are {running:?}, not {expected:?}");
        Ok(())
    }

    pub fn check_none_begun_since(&self, before: &[Copy]) -> Result<()> {
        let begun = self.witness.begun();
        ensure!(begun == before, "these copies began: {:?}", &begun[before.len()..]);
        Ok(())
    }

    /// The rate at which Kafka lets a broker receive.
    pub fn rate_of(&self, broker: BrokerId) -> Result<u64> {
        let rate = self.admin().override_at(broker, &Resource::Broker(broker), FOLLOWER_RATE)?;
        Ok(rate.with_context(|| format!("broker {broker} has no rate"))?.parse()?)
    }

    pub fn bytes_on(&self, broker: BrokerId) -> Result<u64> {
        Ok(self.admin().sizes(broker)?.values().sum())
    }

    pub fn speed_up(&self) -> Result<()> {
        let mut changes = throttle(FULL_SPEED);
        changes["execution"]["maxConcurrentMoves"] = Value::Null;
        self.stage.patch_policy(changes)
    }

    pub fn wait_until_at_rest(&self) -> Result<()> {
        wait_until("Kafka is at rest", || check_at_rest(self.admin(), &Throttles::new()))
    }

    /// The plan ends with each of its partitions where it said.
    pub fn wait_until_carried_out(&self, plan: &Object) -> Result<()> {
        let ended = self.stage.namespace.wait_for(Kind::PLAN, plan.name(), "Complete", "True")?;
        ensure!(ended["status"]["progress"]["movesDropped"] == 0, "it dropped moves: {}", ended["status"]);
        wait_until("Kafka shows the plan's layout", || {
            let layout = self.admin().layout()?;
            for (partition, replicas) in plan.targets()? {
                // A later plan may already have changed the leader.
                let found = &layout[&partition];
                let is_same = BTreeSet::from_iter(found) == BTreeSet::from_iter(&replicas);
                ensure!(is_same, "{partition:?} is on {found:?}, not {replicas:?}");
            }
            Ok(())
        })
    }

    /// The cluster ends balanced with exactly these throttles, no rule was broken on the way, and no record is lost.
    pub fn finish(self, throttles: &Throttles) -> Result<()> {
        self.stage.wait_until_finished(&self.traffic, throttles, |loads| {
            [Goal::Replicas, Goal::Leaders].into_iter().try_for_each(|goal| loads.check_within(goal, 15))
        })?;
        self.verify()
    }

    pub fn verify(self) -> Result<()> {
        self.witness.check()?;
        self.traffic.verify().map(drop)
    }
}
