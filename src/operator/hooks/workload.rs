//! StatefulSets and Strimzi's node pools: which brokers they run, who manages their size, and how it is changed.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ManagedFieldsEntry};
use kube::{
    ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, Patch},
    core::Selector,
};
use serde_json::{Value, json};

use crate::{
    api::{BrokerScaler, names::MANAGER, policy::autoscaling::ShrunkPools, scaler::TargetKind},
    control::scaling::{
        Brokers,
        scaler::{Member, Workload, strimzi_removal_order},
    },
    model::ids::BrokerId,
    operator::{
        calls::{KubeError, Objects, as_manager, call, unless_gone},
        context::Context,
    },
};

const STRIMZI_GROUP: &str = "kafka.strimzi.io";
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
/// Far past any Kafka cluster. It bounds what a wrong number in a workload can cost us.
const MOST_MEMBERS: u32 = 10_000;

/// A scaler's workload, as it was read before Kafka's metadata.
pub struct Target {
    api: Objects,
    object: DynamicObject,
    kind: TargetKind,
    pub workload: Workload,
    pub selector: String,
    /// The GitOps tool that manages its size.
    pub rival: Option<String>,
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
                (stateful_set(&object, scaler.spec.first_broker_id.map_or(0, |id| id.0)), selector)
            }
            TargetKind::KafkaNodePool => {
                (node_pool(&object), object.data["status"]["labelSelector"].as_str().map(Into::into))
            }
        };
        // An HPA refuses an empty selector, even for a metric that needs no pods.
        let selector =
            selector.filter(|it| !it.is_empty()).unwrap_or_else(|| format!("strimzi.io/pool-name={}", target.name));
        let is_shared = size_managers(&object).any(|entry| entry.manager.as_deref() == Some(MANAGER));
        let is_exposed = target.kind == TargetKind::StatefulSet && !is_shared;
        Ok(Self { api, kind: target.kind, workload, selector, rival: rival(&object), is_exposed, object })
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

fn stateful_set(object: &DynamicObject, first_broker_id: i32) -> Workload {
    let replicas = count(&object.data["spec"]["replicas"]);
    let start = count(&object.data["spec"]["ordinals"]["start"]);
    let member = |ordinal: u32| Member {
        broker: BrokerId(first_broker_id.saturating_add_unsigned(ordinal)),
        pod: Some(format!("{}-{ordinal}", object.name_any())),
    };
    Workload {
        replicas,
        members: (start..start.saturating_add(replicas.min(MOST_MEMBERS))).rev().map(member).collect(),
        has_surplus_pods: count(&object.data["status"]["replicas"]) > replicas,
        has_controllers: false,
    }
}

fn node_pool(object: &DynamicObject) -> Workload {
    let nodes: Brokers = serde_json::from_value(object.data["status"]["nodeIds"].clone()).unwrap_or_default();
    let order =
        strimzi_removal_order(&nodes, object.annotations().get("strimzi.io/remove-node-ids").map(String::as_str));
    Workload {
        replicas: count(&object.data["spec"]["replicas"]),
        members: order.into_iter().map(|broker| Member { broker, pod: None }).collect(),
        has_surplus_pods: false,
        has_controllers: object.data["spec"]["roles"]
            .as_array()
            .is_some_and(|roles| roles.contains(&json!("controller"))),
    }
}

fn size_managers(object: &DynamicObject) -> impl Iterator<Item = &ManagedFieldsEntry> {
    let has_size = |entry: &&ManagedFieldsEntry| {
        entry.fields_v1.as_ref().is_some_and(|it| it.0["f:spec"]["f:replicas"].is_object())
    };
    object.managed_fields().iter().filter(has_size)
}

fn rival(object: &DynamicObject) -> Option<String> {
    let last_applied = object.annotations().get(LAST_APPLIED).and_then(|text| serde_json::from_str::<Value>(text).ok());
    // A client-side apply is listed as the manager of a size that it merely left to the default.
    let left_out = last_applied.is_some_and(|applied| applied["spec"]["replicas"].is_null());
    size_managers(object).find_map(|entry| {
        let manager = entry.manager.as_deref()?;
        let tool = match manager {
            "kustomize-controller" | "helm-controller" => "Flux",
            "helm" => "Helm",
            _ if manager.starts_with("argocd") => "Argo CD",
            _ => return None,
        };
        (!left_out || entry.operation.as_deref() == Some("Apply")).then(|| format!("{tool} ({manager})"))
    })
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

    fn managed_by(manager: &str, operation: &str, last_applied: Option<Value>) -> DynamicObject {
        let entry = json!({"manager": manager, "operation": operation, "fieldsV1": {"f:spec": {"f:replicas": {}}}});
        let annotations = last_applied.map(|applied| json!({LAST_APPLIED: applied.to_string()}));
        serde_json::from_value(json!({"metadata": {"managedFields": [entry], "annotations": annotations}})).unwrap()
    }

    #[test]
    fn only_a_gitops_tool_that_sets_the_size_is_a_rival() {
        let (with_size, without) = (json!({"spec": {"replicas": 3}}), json!({"spec": {}}));
        assert_eq!(
            rival(&managed_by("kustomize-controller", "Apply", None)).as_deref(),
            Some("Flux (kustomize-controller)")
        );
        assert!(rival(&managed_by("argocd-controller", "Update", Some(with_size))).is_some());
        assert_eq!(rival(&managed_by("argocd-controller", "Update", Some(without))), None);
        assert_eq!(rival(&managed_by("kubectl", "Update", None)), None);
    }

    #[test]
    fn a_stateful_sets_brokers_follow_its_first_ordinal_and_the_first_id() {
        let object = json!({"metadata": {"name": "kafka"}, "spec": {"replicas": 3, "ordinals": {"start": 5}}});
        assert_eq!(
            stateful_set(&serde_json::from_value(object).unwrap(), 100).beyond(1),
            [106, 107].map(BrokerId).into()
        );
    }
}
