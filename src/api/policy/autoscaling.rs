//! `spec.autoscaling`. The operator reads it; the engine sees only the drains and demotions that follow from it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::api::{shapes::OBJECT_NAME, values::Id};

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct AutoscalingSpec {
    /// How much of the brokers' capacity the peak load should use, for `status.brokersWanted`. Default: 70.
    #[schemars(range(min = 1, max = 100))]
    pub target_utilization_percent: Option<u32>,
    /// Drains the brokers that a Strimzi node pool is waiting to remove, when its owner has lowered its `replicas`.
    pub shrunk_pools: Option<ShrunkPools>,
    /// Demotes or drains the brokers on a node that is cordoned, or tainted by Karpenter or the cluster autoscaler.
    /// The operator must run with `--watch-nodes`.
    pub leaving_nodes: Option<LeavingNodes>,
}

impl AutoscalingSpec {
    pub fn target_utilization(&self) -> f64 {
        f64::from(self.target_utilization_percent.unwrap_or(70)) / 100.0
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ShrunkPools {
    /// The name of Strimzi's `Kafka` resource, in this namespace.
    #[schemars(length(max = 63), regex(pattern = OBJECT_NAME))]
    pub strimzi_cluster: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct LeavingNodes {
    /// The label selector of the broker pods, in this namespace, as in `app=kafka,role=broker`.
    #[schemars(length(min = 1, max = 1024))]
    pub pod_selector: String,
    /// For brokers whose hosts name no pod: a broker's id is this plus the number that ends its pod's name.
    pub first_broker_id: Option<Id>,
    /// The brokers' disks go with their nodes, so they are drained too, one at a time.
    #[serde(default)]
    pub local_disks: bool,
}
