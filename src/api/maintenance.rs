//! `BrokerMaintenance`: a hook's request, so that hooks need not edit what Git owns.

use std::{collections::BTreeSet, time::Duration};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    invalid::{Checked, require},
    schema::check_spec,
    shapes::OBJECT_NAME,
    values::{Id, Span},
};
use crate::model::ids::{BrokerDir, BrokerId, PlanName};

const ONLY_URGENT_CHANGES: &str = "self.policy == oldSelf.policy && self.action == oldSelf.action \
    && self.brokers == oldSelf.brokers && has(self.holdFor) == has(oldSelf.holdFor) \
    && (!has(self.holdFor) || self.holdFor == oldSelf.holdFor) \
    && has(self.logDirs) == has(oldSelf.logDirs) && (!has(self.logDirs) || self.logDirs == oldSelf.logDirs)";
const PLAIN_DRAIN: &str =
    "!has(self.logDirs) || self.action == 'Drain' && !has(self.holdFor) && !(has(self.urgent) && self.urgent)";
const DIRS_NEED_A_PLAIN_DRAIN: &str = "logDirs needs the action Drain, and goes with neither urgent nor holdFor";

/// What is asked. Only `urgent` and `ttl` can be changed; delete the request to put the brokers back in service.
#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "evenkeel.dev", version = "v1alpha1", kind = "BrokerMaintenance", namespaced)]
#[kube(status = "BrokerMaintenanceStatus", shortname = "bm", category = "evenkeel")]
#[kube(doc = "Asks for brokers to be drained or demoted. Wait for its condition Complete.")]
#[kube(printcolumn(name = "Policy", type_ = "string", json_path = ".spec.policy"))]
#[kube(printcolumn(name = "Action", type_ = "string", json_path = ".spec.action"))]
#[kube(printcolumn(name = "Brokers", type_ = "string", json_path = ".spec.brokers"))]
#[kube(printcolumn(
    name = "Complete",
    type_ = "string",
    json_path = ".status.conditions[?(@.type==\"Complete\")].status"
))]
#[kube(printcolumn(name = "Left", type_ = "integer", json_path = ".status.remaining"))]
#[kube(printcolumn(
    name = "Reason",
    type_ = "string",
    json_path = ".status.conditions[?(@.type==\"Complete\")].reason"
))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": ONLY_URGENT_CHANGES, "message": "only urgent and ttl can be changed; delete the request and make another"},
    {"rule": PLAIN_DRAIN, "message": DIRS_NEED_A_PLAIN_DRAIN},
]))]
pub struct BrokerMaintenanceSpec {
    /// The `BalancePolicy` of the cluster, in this namespace. Its mode, approval and gates apply.
    #[schemars(length(max = 253), regex(pattern = OBJECT_NAME))]
    pub policy: String,
    /// `Drain` empties the brokers. `Demote` moves only their leadership.
    pub action: Action,
    /// The brokers' ids.
    #[schemars(length(min = 1, max = 1000))]
    pub brokers: Vec<Id>,
    /// With `Drain`, only these log dirs of each broker are emptied. They are kept empty while this request exists.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 100), inner(length(min = 1, max = 4096)))]
    pub log_dirs: Option<Vec<String>>,
    /// Moves off these brokers ignore windows and byte budgets. Set on a request that stands, it keeps its plan and that
    /// plan's approval.
    #[serde(default)]
    pub urgent: bool,
    /// How long a completed drain keeps its brokers empty after this request is deleted. Default: `1h`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hold_for: Option<Span>,
    /// The operator deletes a drain this long after it is complete, and a demotion this long after it was made.
    /// Default: it stands until someone deletes it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ttl: Option<Span>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Action {
    Drain,
    Demote,
}

/// How far the request has come.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct BrokerMaintenanceStatus {
    /// The generation that this status is about.
    pub observed_generation: i64,
    /// `Complete`, `Ready`, `Reconciling` and `Stalled`.
    #[schemars(schema_with = "super::schema::conditions")]
    pub conditions: Vec<Condition>,
    /// Kafka knew every broker, and the request was found to fit. Until then nothing moves for it.
    pub accepted: bool,
    /// The ids that Kafka did not know when it was asked. Such a request never completes.
    pub unknown_brokers: Vec<BrokerId>,
    /// The replicas, or for `Demote` the leaderships, that the brokers or their `logDirs` still have.
    pub remaining: Option<u64>,
    /// The `RebalancePlan` that runs or waits while the request is not complete.
    pub plan: Option<PlanName>,
}

impl BrokerMaintenance {
    pub fn validate(&self) -> Checked<()> {
        check_spec::<Self>(&self.spec)?;
        let BrokerMaintenanceSpec { action, urgent, hold_for, log_dirs, .. } = &self.spec;
        let is_plain = *action == Action::Drain && !urgent && hold_for.is_none();
        require(log_dirs.is_none() || is_plain, "spec.logDirs", DIRS_NEED_A_PLAIN_DRAIN)
    }

    /// Empty for a request that is about whole brokers.
    pub fn log_dirs(&self) -> BTreeSet<BrokerDir> {
        let paths = || self.spec.log_dirs.iter().flatten();
        self.spec.brokers.iter().flat_map(|&id| paths().map(move |path| BrokerDir::new(id.into(), path))).collect()
    }

    pub fn brokers(&self) -> BTreeSet<BrokerId> {
        self.spec.brokers.iter().map(|&id| id.into()).collect()
    }

    pub fn hold_for(&self) -> Duration {
        Span::or(self.spec.hold_for, Duration::from_secs(3600))
    }
}
