//! Kafka, Prometheus and a namespace together, with the steps that most scenarios take on them.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::admin::{Admin, BrokerId, Throttles, round_robin};
use crate::kafka::{Kafka, latency_limits};
use crate::kube::{Kind, Namespace, Object};
use crate::loads::Loads;
use crate::process::{Outcome, run};
use crate::product::{Operator, evenkeel};
use crate::prometheus::{Prometheus, WINDOW};
use crate::traffic::Traffic;
use crate::wait::wait_until;

/// The name of the policy that [`Stage::apply_policy`] applies.
pub const POLICY: &str = "lab";

pub struct Stage {
    pub kafka: Arc<Kafka>,
    pub prometheus: Arc<Prometheus>,
    pub namespace: Namespace,
}

/// A policy in Auto mode with no Prometheus, its times and thresholds scaled down to the lab. `changes` is a JSON
/// merge patch on its spec, so `null` removes a field.
pub fn policy(name: &str, kafka: &Kafka, changes: Value) -> Value {
    let mut spec = json!({
        "kafka": {"bootstrapServers": kafka.bootstrap_servers()},
        "mode": "Auto",
        "interval": "2s",
        "triggerFor": "0s",
        "coolDown": "0s",
        "goals": {
            "disk": {"ignoreBelow": "1Mi"},
            "networkIn": {"ignoreBelow": "16Ki"},
            "networkOut": {"ignoreBelow": "16Ki"},
        },
        "brokers": {"steadyFor": "2s"},
        "gates": {"stableFor": "2s"},
    });
    merge(&mut spec, changes);
    resource("BalancePolicy", name, spec)
}

/// One of Evenkeel's custom resources.
pub fn resource(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "evenkeel.dev/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

/// With the label that lets a policy log in with it, or without.
pub fn secret(name: &str, data: Value, is_labelled: bool) -> Value {
    let labels = if is_labelled { json!({"evenkeel.dev/credentials": "true"}) } else { json!({}) };
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name, "labels": labels}, "stringData": data})
}

/// Applies a JSON merge patch.
pub fn merge(target: &mut Value, patch: Value) {
    match (target, patch) {
        (Value::Object(target), Value::Object(patch)) => {
            for (key, value) in patch {
                match value {
                    Value::Null => _ = target.remove(&key),
                    value => merge(target.entry(key).or_insert(Value::Null), value),
                }
            }
        }
        (target, patch) => *target = patch,
    }
}

/// Creates a topic with three replicas and a minimum ISR of 2 on brokers 0, 1 and 2, with leaders in turn, and
/// fills its partitions with these numbers of bytes. Any further broker stays empty.
pub fn topic_on_three_brokers(kafka: &Kafka, traffic: &Traffic, name: &str, sizes: &[u64]) -> Result<()> {
    kafka.admin().create_topic(name, &round_robin(sizes.len(), 3, &[0, 1, 2]), &[("min.insync.replicas", "2")])?;
    traffic.fill(name, sizes.iter().copied())
}

/// Nothing moves, every replica is in sync, preferred replicas lead, and the throttles are exactly these.
pub fn check_at_rest(admin: &Admin, throttles: &Throttles) -> Result<()> {
    let (running, metadata, found) = (admin.reassignments()?, admin.metadata()?, admin.throttles()?);
    ensure!(running.is_empty(), "reassignments are running: {running:?}");
    ensure!(found == *throttles, "the throttles are {found:?}, not {throttles:?}");
    metadata.check_in_sync()?;
    metadata.check_preferred_leaders()
}

/// Waits until a broker holds no replica, and Kafka is [at rest](check_at_rest) with no throttle.
pub fn wait_until_drained(admin: &Admin, broker: BrokerId) -> Result<()> {
    wait_until(&format!("broker {broker} is drained"), || {
        ensure!(admin.metadata()?.replicas_on(broker) == 0, "it holds replicas");
        check_at_rest(admin, &Throttles::new())
    })
}

impl Stage {
    pub fn admin(&self) -> &Admin {
        self.kafka.admin()
    }

    /// Starts a producer, and gives it a [`topic_on_three_brokers`].
    pub fn traffic_on(&self, topic: &str, sizes: &[u64]) -> Result<Traffic> {
        let traffic = Traffic::start(&self.kafka)?;
        topic_on_three_brokers(&self.kafka, &traffic, topic, sizes)?;
        Ok(traffic)
    }

    /// Has Prometheus forget the burst of filling topics, and waits for a whole window of the traffic since.
    pub fn settle_metrics(&self) -> Result<()> {
        self.prometheus.forget()?;
        self.prometheus.wait_for_window(&self.kafka)
    }

    pub fn operator(&self) -> Result<Operator> {
        Operator::start(&self.namespace)
    }

    /// A [`policy`] that reads this stage's Prometheus, unless `changes` has `"prometheus": null`.
    pub fn policy_manifest(&self, name: &str, changes: Value) -> Value {
        let prometheus = json!({"url": self.prometheus.url(), "window": format!("{}s", WINDOW.as_secs())});
        let mut manifest = policy(name, &self.kafka, json!({"prometheus": prometheus}));
        merge(&mut manifest["spec"], changes);
        manifest
    }

    /// If the policy reads Prometheus, this first waits until that shows latencies well under the default gates.
    pub fn apply_policy(&self, changes: Value) -> Result<()> {
        let manifest = self.policy_manifest(POLICY, changes);
        if !manifest["spec"]["prometheus"].is_null() {
            self.wait_for_low_latencies()?;
        }
        self.namespace.apply(&manifest)
    }

    fn wait_for_low_latencies(&self) -> Result<()> {
        let brokers = self.admin().running_brokers();
        self.kafka.warm_up(&brokers)?;
        let pods = brokers.iter().map(|broker| self.kafka.pod(*broker)).collect::<Vec<_>>();
        wait_until("Prometheus shows low latencies", || {
            latency_limits().try_for_each(|(series, limit)| {
                let low = self.prometheus.query(&format!("{series} < {limit}"))?;
                let slow = pods.iter().find(|pod| !low.iter().any(|it| it.labels.get("pod") == Some(pod)));
                ensure!(slow.is_none(), "{series} of {slow:?} is not under {limit}");
                Ok(())
            })
        })
    }

    /// Changes the spec of the applied policy.
    pub fn patch_policy(&self, changes: Value) -> Result<()> {
        self.namespace.patch(Kind::POLICY, POLICY, json!({"spec": changes}))
    }

    pub fn policy(&self) -> Result<Object> {
        self.namespace.get(Kind::POLICY, POLICY)
    }

    pub fn wait_for_policy(&self, condition: &str, status: &str) -> Result<Object> {
        self.namespace.wait_for(Kind::POLICY, POLICY, condition, status)
    }

    pub fn wait_until_policy_says(&self, pattern: &str) -> Result<Object> {
        self.namespace.wait_until_says(Kind::POLICY, POLICY, pattern)
    }

    /// Waits for an event in the namespace with this reason, and returns its message.
    pub fn wait_for_event(&self, reason: &str) -> Result<String> {
        self.wait_for_event_where(reason, |_| true)
    }

    /// The same for an event of the type `Warning`.
    pub fn wait_for_warning(&self, reason: &str) -> Result<String> {
        self.wait_for_event_where(reason, |event| event["type"] == "Warning")
    }

    fn wait_for_event_where(&self, reason: &str, fits: impl Fn(&Object) -> bool) -> Result<String> {
        wait_until(&format!("there is an event {reason}"), || {
            let events = self.namespace.list(Kind::EVENT)?;
            let event = events.iter().rfind(|it| it["reason"] == reason && fits(it)).context("there is none")?;
            Ok(event["message"].as_str().unwrap_or_default().to_owned())
        })
    }

    /// Runs `evenkeel` on this stage's namespace, to its end.
    pub fn cli(&self, arguments: &[&str]) -> Result<Outcome> {
        run(evenkeel()?.env("KUBECONFIG", self.namespace.kubeconfig()?).args(arguments))
    }

    /// Oldest first.
    pub fn plans(&self) -> Result<Vec<Object>> {
        self.namespace.list(Kind::PLAN)
    }

    pub fn plan_names(&self) -> Result<Vec<String>> {
        Ok(self.plans()?.iter().map(|plan| plan.name().to_owned()).collect())
    }

    /// Waits until there is a plan, and returns the newest.
    pub fn wait_for_plan(&self) -> Result<Object> {
        wait_until("there is a plan", || self.plans()?.pop().context("there is none"))
    }

    /// Waits until a plan of this kind waits, and returns it.
    pub fn wait_for_waiting_plan(&self, kind: &str) -> Result<Object> {
        wait_until(&format!("a {kind} plan waits"), || {
            let waits = |plan: &Object| plan["spec"]["kind"] == kind && plan["status"]["phase"] == "Waiting";
            self.plans()?.into_iter().rfind(waits).context("none does")
        })
    }

    /// The same, and approves it.
    pub fn approve_next(&self, kind: &str) -> Result<Object> {
        let plan = self.wait_for_waiting_plan(kind)?;
        self.namespace.annotate(Kind::PLAN, plan.name(), "evenkeel.dev/approved", "true")?;
        Ok(plan)
    }

    /// Returns the plan as it is in that phase.
    pub fn wait_for_phase(&self, plan: &Object, phase: &str) -> Result<Object> {
        wait_until(&format!("{} is {phase}", plan.name()), || {
            let plan = self.namespace.get(Kind::PLAN, plan.name())?;
            let status = &plan["status"];
            ensure!(status["phase"] == phase, "it is {}: {}", status["phase"], status["message"]);
            Ok(plan)
        })
    }

    /// Takes a step, and waits until a partition has a replica that it had not before. Unlike a short copy, that lasts.
    pub fn wait_for_move_after<T>(&self, step: impl FnOnce() -> Result<T>) -> Result<()> {
        let before = self.admin().layout()?;
        step()?;
        wait_until("a move has begun", || {
            let layout = self.admin().layout()?;
            let has_gained =
                before.iter().any(|(id, old)| layout.get(id).into_iter().flatten().any(|it| !old.contains(it)));
            ensure!(has_gained, "none has");
            Ok(())
        })
    }

    /// Waits until Kafka shows a replica that is being copied. The copy must outlast an idle throttle's burst.
    pub fn wait_for_copy(&self) -> Result<()> {
        wait_until("a copy runs", || {
            ensure!(self.admin().reassignments()?.values().any(|it| !it.adding.is_empty()), "Kafka lists none");
            Ok(())
        })
    }

    pub fn loads(&self, traffic: &Traffic) -> Result<Loads> {
        Loads::measure(self.admin(), &traffic.rates())
    }

    /// Kafka is [at rest](check_at_rest) with racks spread, its loads pass the check, the newest plan is complete
    /// and the policy is `Balanced`.
    pub fn check_finished(
        &self,
        traffic: &Traffic,
        throttles: &Throttles,
        check: impl Fn(&Loads) -> Result<()>,
    ) -> Result<()> {
        self.plans()?.last().context("there is no plan")?.check_condition("Complete", "True")?;
        check_at_rest(self.admin(), throttles)?;
        self.admin().metadata()?.check_rack_spread()?;
        check(&self.loads(traffic)?)?;
        self.policy()?.check_condition("Balanced", "True")
    }

    /// Waits for [`Self::check_finished`], and returns the loads at the end.
    pub fn wait_until_finished(
        &self,
        traffic: &Traffic,
        throttles: &Throttles,
        check: impl Fn(&Loads) -> Result<()>,
    ) -> Result<Loads> {
        wait_until("the work is finished", || self.check_finished(traffic, throttles, &check))?;
        self.loads(traffic)
    }
}
