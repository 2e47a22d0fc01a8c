//! `BrokerScaler`: a size that `kubectl scale`, an HPA or KEDA can change without losing data.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    invalid::{Checked, require},
    schema::check_spec,
    shapes::{OBJECT_NAME, WORKLOAD_VERSION},
    values::Id,
};
use crate::model::ids::BrokerId;

const WRONG_TARGET: &str = "the target must be an apps/v1 StatefulSet or a kafka.strimzi.io KafkaNodePool";
const IDS_OF_A_POOL: &str = "a KafkaNodePool lists its own ids, and takes no firstBrokerId";
const LIMITS_CROSSED: &str = "minReplicas must not be above maxReplicas";

/// The wanted size, and the workload that runs the brokers.
#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "evenkeel.dev", version = "v1alpha1", kind = "BrokerScaler", namespaced)]
#[kube(status = "BrokerScalerStatus", shortname = "bs", category = "evenkeel")]
#[kube(doc = "Scales the workload that runs the brokers, and drains them before it removes them.")]
#[kube(scale(
    spec_replicas_path = ".spec.replicas",
    status_replicas_path = ".status.replicas",
    label_selector_path = ".status.selector"
))]
#[kube(printcolumn(name = "Target", type_ = "string", json_path = ".spec.target.name"))]
#[kube(printcolumn(name = "Wanted", type_ = "integer", json_path = ".spec.replicas"))]
#[kube(printcolumn(name = "Current", type_ = "integer", json_path = ".status.replicas"))]
#[kube(printcolumn(name = "Ready", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].status"))]
#[kube(printcolumn(name = "Reason", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].reason"))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "self.target.kind == 'StatefulSet' || !has(self.firstBrokerId)", "message": IDS_OF_A_POOL},
    {"rule": "self.policy == oldSelf.policy && self.target.kind == oldSelf.target.kind && self.target.name == oldSelf.target.name",
     "message": "policy and target cannot be changed; make another scaler"},
]))]
pub struct BrokerScalerSpec {
    /// The `BalancePolicy` of the cluster, in this namespace. Its mode, approval and gates apply.
    #[schemars(length(max = 253), regex(pattern = OBJECT_NAME))]
    pub policy: String,
    /// The wanted number of brokers. Leave it out under an HPA: the operator fills in the present size once.
    pub replicas: Option<u32>,
    /// The workload that runs the brokers, in this namespace. Its own `replicas` must be left out of Git.
    pub target: Target,
    /// For a StatefulSet: a broker's id is this plus its pod's ordinal. Default: 0, if the brokers' hosts name their pods.
    pub first_broker_id: Option<Id>,
    /// Sizes outside these are refused.
    #[serde(default)]
    pub limits: ScalerLimits,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "(self.kind == 'StatefulSet') == (self.apiVersion == 'apps/v1')", "message": WRONG_TARGET},
]))]
pub struct Target {
    /// `apps/v1`, or Strimzi's, such as `kafka.strimzi.io/v1`.
    #[schemars(length(max = 63), regex(pattern = WORKLOAD_VERSION))]
    pub api_version: String,
    /// Its kind.
    pub kind: TargetKind,
    /// Its name.
    #[schemars(length(max = 253), regex(pattern = OBJECT_NAME))]
    pub name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum TargetKind {
    StatefulSet,
    KafkaNodePool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "!has(self.minReplicas) || !has(self.maxReplicas) || self.minReplicas <= self.maxReplicas", "message": LIMITS_CROSSED},
]))]
pub struct ScalerLimits {
    /// The fewest brokers. Default: 1.
    pub min_replicas: Option<u32>,
    /// The most brokers. Default: any number.
    pub max_replicas: Option<u32>,
}

/// How far the scaling has come.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct BrokerScalerStatus {
    /// The generation that this status is about.
    pub observed_generation: i64,
    /// `Ready`, `Reconciling` and `Stalled`.
    #[schemars(schema_with = "super::schema::conditions")]
    pub conditions: Vec<Condition>,
    /// The workload's size.
    pub replicas: u32,
    /// The size that the workload is put back to, if it falls with no drain.
    pub guarded_replicas: Option<u32>,
    /// The label selector of the workload's pods, which an HPA needs.
    pub selector: Option<String>,
    /// The brokers that are being emptied, or kept empty until they have left.
    pub draining: Vec<BrokerId>,
}

impl BrokerScaler {
    pub fn validate(&self) -> Checked<()> {
        check_spec::<Self>(&self.spec)?;
        let BrokerScalerSpec { target, first_broker_id, limits, .. } = &self.spec;
        let is_stateful_set = target.kind == TargetKind::StatefulSet;
        require(is_stateful_set == (target.api_version == "apps/v1"), "spec.target", WRONG_TARGET)?;
        require(is_stateful_set || first_broker_id.is_none(), "spec.firstBrokerId", IDS_OF_A_POOL)?;
        let ordered = limits.min_replicas.zip(limits.max_replicas).is_none_or(|(min, max)| min <= max);
        require(ordered, "spec.limits", LIMITS_CROSSED)
    }
}
