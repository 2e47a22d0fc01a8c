//! StatefulSets and Strimzi's node pools: which brokers they run, and how their size is changed.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::{
    ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, Patch},
    core::Selector,
};
use serde_json::{Value, json};

use super::rivals::{self, Rival};
use crate::{
    api::{BrokerScaler, policy::autoscaling::ShrunkPools, scaler::TargetKind},
    control::scaling::{
        Brokers,
        pods::Pod,
        scaler::{Member, Workload, strimzi_removal_order},
    },
    model::ids::BrokerId,
    operator::{
        calls::{KubeError, Objects, as_manager, call, unless_gone},
        context::Context,
    },
};

const STRIMZI_GROUP: &str = "kafka.strimzi.io";
/// Far past any Kafka cluster. It bounds what a wrong number in a workload can cost us.
const MOST_MEMBERS: u32 = 10_000;

/// A scaler's workload, as it was read before Kafka's metadata.
pub struct Target {
    api: Objects,
    object: DynamicObject,
    kind: TargetKind,
    pub workload: Workload,
    pub selector: String,
    pub rival: Option<Rival>,
    /// A StatefulSet whose size we do not manage yet, and which would fall to 1 if its manager let go.
    pub is_exposed: bool,
}

impl Target {
    pub async fn read(context: &Context, scaler: &BrokerScaler) -> Result<Self, KubeError> {
        let target = &scaler.spec.target;
        let (group, version) = target.api_version.split_once('/').unwrap_or_default();
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, &format!("{:?}", target.kind)));
        let api = context.api_in(scaler.metadata.namespace.as_deref(), &resource);
        let object = call(format!("read the {} {}", resource.kind, target.name), api.get(&target.name)).await?;
        let (workload, selector) = match target.kind {
            TargetKind::StatefulSet => {
                let selector = serde_json::from_value::<LabelSelector>(object.data["spec"]["selector"].clone()).ok();
                let selector = selector.and_then(|selector| Selector::try_from(selector).ok()).map(|it| it.to_string());
                (stateful_set(&object, scaler.spec.first_broker_id.map(Into::into)), selector)
            }
            TargetKind::KafkaNodePool => {
                (node_pool(&object), object.data["status"]["labelSelector"].as_str().map(Into::into))
            }
        };
        // An HPA refuses an empty selector, even for a metric that needs no pods.
        let selector =
            selector.filter(|it| !it.is_empty()).unwrap_or_else(|| format!("strimzi.io/pool-name={}", target.name));
        let is_exposed = target.kind == TargetKind::StatefulSet && !rivals::is_shared_with_us(&object);
        let rival = rivals::find(context, &object, &resource.kind).await?;
        Ok(Self { api, kind: target.kind, workload, selector, rival, is_exposed, object })
    }

    pub fn name(&self) -> String {
        self.object.name_any()
    }

    /// Fails with a conflict if the workload has changed in any way since it was read.
    pub async fn resize(&self, replicas: u32) -> Result<(), KubeError> {
        let (name, metadata) = (self.name(), &self.object.metadata);
        let scale = json!({
            "apiVersion": "autoscaling/v1",
            "kind": "Scale",
            "metadata": {"name": name, "namespace": metadata.namespace, "resourceVersion": metadata.resource_version},
            "spec": {"replicas": replicas},
        });
        // Only an apply makes us a manager of a value that stays, and the API server takes none for a custom resource's scale.
        let (params, patch) = match self.kind {
            TargetKind::StatefulSet => (as_manager().force(), Patch::Apply(scale)),
            TargetKind::KafkaNodePool => (as_manager(), Patch::Merge(scale)),
        };
        call(format!("scale {name}"), self.api.patch_scale(&name, &params, &patch)).await.map(drop)
    }
}

fn count(value: &Value) -> u32 {
    value.as_u64().unwrap_or_default().try_into().unwrap_or(u32::MAX)
}

fn stateful_set(object: &DynamicObject, first_broker_id: Option<BrokerId>) -> Workload {
    let replicas = count(&object.data["spec"]["replicas"]);
    let start = count(&object.data["spec"]["ordinals"]["start"]);
    let member = |ordinal: u32| Member {
        broker: BrokerId(first_broker_id.map_or(0, |id| id.0).saturating_add_unsigned(ordinal)),
        pod: Some(pod_of(object, format!("{}-{ordinal}", object.name_any()), first_broker_id.is_some())),
    };
    Workload {
        replicas,
        members: (start..start.saturating_add(replicas.min(MOST_MEMBERS))).rev().map(member).collect(),
        has_surplus_pods: count(&object.data["status"]["replicas"]) > replicas,
        has_controllers: false,
        has_given_ids: first_broker_id.is_some(),
    }
}

fn pod_of(workload: &DynamicObject, name: String, has_given_id: bool) -> Pod {
    Pod { namespace: workload.namespace().unwrap_or_default(), name, ip: None, has_given_id }
}

fn node_pool(object: &DynamicObject) -> Workload {
    let nodes: Brokers = serde_json::from_value(object.data["status"]["nodeIds"].clone()).unwrap_or_default();
    let order =
        strimzi_removal_order(&nodes, object.annotations().get("strimzi.io/remove-node-ids").map(String::as_str));
    let cluster = object.labels().get("strimzi.io/cluster");
    let pod = |broker| cluster.map(|cluster| pod_of(object, format!("{cluster}-{}-{broker}", object.name_any()), true));
    Workload {
        has_given_ids: true,
        replicas: count(&object.data["spec"]["replicas"]),
        members: order.into_iter().map(|broker| Member { broker, pod: pod(broker) }).collect(),
        has_surplus_pods: false,
        has_controllers: object.data["spec"]["roles"]
            .as_array()
            .is_some_and(|roles| roles.contains(&json!("controller"))),
    }
}

/// The brokers that Strimzi is waiting to remove, because their pools' owners have lowered `replicas`.
pub async fn shrunk_pools(
    context: &Context,
    namespace: &str,
    wanted: Option<&ShrunkPools>,
) -> Result<Brokers, KubeError> {
    let Some(ShrunkPools { strimzi_cluster }) = wanted else { return Ok(Brokers::new()) };
    let of_cluster = ListParams::default().labels(&format!("strimzi.io/cluster={strimzi_cluster}"));
    let what = "list Strimzi's node pools";
    for version in ["v1", "v1beta2"] {
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(STRIMZI_GROUP, version, "KafkaNodePool"));
        match unless_gone(call(what, context.api_in(Some(namespace), &resource).list(&of_cluster)).await)? {
            Some(pools) if pools.items.is_empty() => {
                return Err(KubeError::new(
                    what,
                    format_args!("none has the label strimzi.io/cluster={strimzi_cluster}"),
                ));
            }
            Some(pools) => {
                let of_brokers = pools.iter().map(node_pool).filter(|pool| !pool.has_controllers);
                return Ok(of_brokers.flat_map(|pool| pool.beyond(pool.replicas)).collect());
            }
            None => {}
        }
    }
    Err(KubeError::new(what, "the CRD of KafkaNodePool is not installed"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stateful_sets_brokers_follow_its_first_ordinal_and_the_first_id() {
        let object = json!({"metadata": {"name": "kafka"}, "spec": {"replicas": 3, "ordinals": {"start": 5}}});
        assert_eq!(
            stateful_set(&serde_json::from_value(object).unwrap(), Some(BrokerId(100))).beyond(1),
            [106, 107].map(BrokerId).into()
        );
    }
}
