//! Who else sets the size of a scaler's workload.

use k8s_openapi::{
    api::autoscaling::v2::HorizontalPodAutoscaler, apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry,
};
use kube::{
    Api, ResourceExt,
    api::{DynamicObject, ListParams},
};
use serde_json::Value;

use crate::{
    api::names::MANAGER,
    operator::{
        calls::{KubeError, call},
        context::Context,
    },
};

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

#[derive(Clone, Debug, PartialEq)]
pub struct Rival {
    pub name: String,
    pub kind: RivalKind,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RivalKind {
    Autoscaler,
    Owner,
    /// When the field leaves its manifest, the size stays if we share it.
    ServerSideApply,
    /// When the field leaves its manifest, the size falls to 1.
    ClientSideApply,
    /// The same, but nothing on the object shows whether its manifest has the field.
    Helm3,
}

impl Rival {
    pub fn is_gitops(&self) -> bool {
        !matches!(self.kind, RivalKind::Autoscaler | RivalKind::Owner)
    }

    /// `is_exposed`: we do not share the field yet.
    pub fn describe(&self, workload: &str, is_exposed: bool) -> String {
        let cure = match self.kind {
            RivalKind::Autoscaler => "point it at this BrokerScaler instead",
            RivalKind::Owner => "scale that instead, after a BrokerMaintenance has drained the brokers",
            RivalKind::ServerSideApply if is_exposed => "keep that field in Git until this message changes",
            RivalKind::ServerSideApply => "leave that field out of Git",
            RivalKind::ClientSideApply | RivalKind::Helm3 => {
                "its client-side apply would set 1 if the field were only taken out, so follow the hand-over in \
                 docs/autoscaling.md"
            }
        };
        format!("{} manages the replicas of {workload}, and would undo any change; {cure}", self.name)
    }
}

pub async fn find(context: &Context, workload: &DynamicObject, kind: &str) -> Result<Option<Rival>, KubeError> {
    let api =
        Api::<HorizontalPodAutoscaler>::namespaced(context.client.clone(), &workload.namespace().unwrap_or_default());
    let autoscalers = call("list the HorizontalPodAutoscalers", api.list(&ListParams::default())).await?;
    let autoscaler = autoscalers.iter().find(|it| {
        let target = it.spec.as_ref().map(|spec| &spec.scale_target_ref);
        target.is_some_and(|target| target.kind == kind && target.name == workload.name_any())
    });
    let autoscaler = autoscaler
        .map(|it| Rival { name: format!("HorizontalPodAutoscaler {}", it.name_any()), kind: RivalKind::Autoscaler });
    let owner = workload.owner_references().iter().find(|owner| owner.controller == Some(true));
    let owner = owner.map(|it| Rival { name: format!("{} {}", it.kind, it.name), kind: RivalKind::Owner });
    Ok(autoscaler.or(owner).or_else(|| gitops_tool(workload)))
}

pub fn is_shared_with_us(workload: &DynamicObject) -> bool {
    size_managers(workload).any(|entry| entry.manager.as_deref() == Some(MANAGER))
}

fn size_managers(object: &DynamicObject) -> impl Iterator<Item = &ManagedFieldsEntry> {
    let has_size = |entry: &&ManagedFieldsEntry| {
        entry.fields_v1.as_ref().is_some_and(|it| it.0["f:spec"]["f:replicas"].is_object())
    };
    object.managed_fields().iter().filter(has_size)
}

fn gitops_tool(object: &DynamicObject) -> Option<Rival> {
    let last_applied = object.annotations().get(LAST_APPLIED).and_then(|text| serde_json::from_str::<Value>(text).ok());
    size_managers(object).find_map(|entry| {
        let manager = entry.manager.as_deref()?;
        let tool = match manager {
            "kustomize-controller" | "helm-controller" => "Flux",
            "helm" => "Helm",
            _ if manager.starts_with("argocd") => "Argo CD",
            _ => return None,
        };
        let kind = match &last_applied {
            _ if entry.operation.as_deref() == Some("Apply") => RivalKind::ServerSideApply,
            // A client-side apply is listed as the manager of a size that it merely left to the default.
            Some(applied) if applied["spec"]["replicas"].is_null() => return None,
            Some(_) => RivalKind::ClientSideApply,
            None => RivalKind::Helm3,
        };
        Some(Rival { name: format!("{tool} ({manager})"), kind })
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_gitops_tool_that_sets_the_size_is_a_rival_and_only_safe_advice_is_given() {
        let rival = |manager: &str, operation: &str, last_applied: Option<Value>| {
            let entry = json!({"manager": manager, "operation": operation, "fieldsV1": {"f:spec": {"f:replicas": {}}}});
            let annotations = last_applied.map(|applied| json!({LAST_APPLIED: applied.to_string()}));
            let object = json!({"metadata": {"managedFields": [entry], "annotations": annotations}});
            gitops_tool(&serde_json::from_value(object).unwrap())
        };
        let advises =
            |rival: Option<Rival>, is_exposed| rival.unwrap().describe("kafka", is_exposed).contains("out of Git");
        assert!(advises(rival("kustomize-controller", "Apply", None), false));
        assert!(!advises(rival("kustomize-controller", "Apply", None), true));
        assert!(!advises(rival("argocd-controller", "Update", Some(json!({"spec": {"replicas": 3}}))), false));
        assert!(!advises(rival("helm", "Update", None), false));
        assert_eq!(rival("argocd-controller", "Update", Some(json!({"spec": {}}))), None);
        assert_eq!(rival("kubectl", "Update", None), None);
    }
}
