//! Kubernetes objects as plain JSON, so that scenarios see exactly what users see.

use std::ops::Deref;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::admin::Layout;

/// Where a kind of namespaced object lives in the API.
#[derive(Clone, Copy, Debug)]
pub struct Kind {
    pub api: &'static str,
    pub plural: &'static str,
}

const EVENKEEL: &str = "/apis/evenkeel.dev/v1alpha1";

impl Kind {
    pub const POLICY: Self = Self { api: EVENKEEL, plural: "balancepolicies" };
    pub const PLAN: Self = Self { api: EVENKEEL, plural: "rebalanceplans" };
    pub const MAINTENANCE: Self = Self { api: EVENKEEL, plural: "brokermaintenances" };
    pub const SCALER: Self = Self { api: EVENKEEL, plural: "brokerscalers" };
    pub const CONFIG_MAP: Self = Self { api: "/api/v1", plural: "configmaps" };
    pub const EVENT: Self = Self { api: "/api/v1", plural: "events" };
    pub const LEASE: Self = Self { api: "/apis/coordination.k8s.io/v1", plural: "leases" };
    pub const STATEFUL_SET: Self = Self { api: "/apis/apps/v1", plural: "statefulsets" };
}

#[derive(Clone, Debug, PartialEq)]
pub struct Object(pub Value);

impl Deref for Object {
    type Target = Value;

    fn deref(&self) -> &Value {
        &self.0
    }
}

impl Object {
    pub fn name(&self) -> &str {
        self["metadata"]["name"].as_str().unwrap_or_default()
    }

    pub fn conditions(&self) -> &[Value] {
        self["status"]["conditions"].as_array().map_or(&[], Vec::as_slice)
    }

    pub fn condition(&self, kind: &str) -> Option<&Value> {
        self.conditions().iter().find(|condition| condition["type"] == kind)
    }

    pub fn is(&self, kind: &str) -> bool {
        self.condition(kind).is_some_and(|condition| condition["status"] == "True")
    }

    /// The condition has this status, and is not left over from an older spec.
    pub fn check_condition(&self, kind: &str, status: &str) -> Result<()> {
        let condition = self.condition(kind).with_context(|| format!("{} has no condition {kind}", self.name()))?;
        let is_current = condition.get("observedGeneration").is_none_or(|seen| *seen == self["metadata"]["generation"]);
        ensure!(condition["status"] == status && is_current, "{} says:\n{}", self.name(), self.summary());
        Ok(())
    }

    /// Some condition's line in the [`Self::summary`] matches this regular expression.
    pub fn check_says(&self, pattern: &str) -> Result<()> {
        let summary = self.summary();
        ensure!(regex::Regex::new(pattern)?.is_match(&summary), "{} says:\n{summary}", self.name());
        Ok(())
    }

    /// One line for each condition, as `Type=Status Reason: message`.
    pub fn summary(&self) -> String {
        let lines = self.conditions().iter().map(|condition| {
            let field = |name: &str| condition[name].as_str().unwrap_or_default();
            format!("{}={} {}: {}", field("type"), field("status"), field("reason"), field("message"))
        });
        lines.collect::<Vec<_>>().join("\n")
    }

    /// For a BalancePolicy: a condition or a warning has these words.
    pub fn check_mentions(&self, words: &str) -> Result<()> {
        let text = format!("{}\nwarnings: {}", self.summary(), self["status"]["warnings"]);
        ensure!(text.contains(words), "{} does not mention {words}:\n{text}", self.name());
        Ok(())
    }

    /// For a RebalancePlan: the replicas that each of its partitions is to end on.
    pub fn targets(&self) -> Result<Layout> {
        let moves = self["spec"]["moves"].as_array().with_context(|| format!("{} lists no moves", self.name()))?;
        let target = |entry: &Value| {
            let partition = serde_json::from_value(serde_json::json!([entry["topic"], entry["partition"]]))?;
            Ok((partition, serde_json::from_value(entry["to"].clone())?))
        };
        moves.iter().map(target).collect()
    }
}
