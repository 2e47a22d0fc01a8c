//! The commands that work on resources in Kubernetes.

pub mod drain;
pub mod plans;
pub mod policies;
pub mod release;
pub mod report;
pub mod status;
mod waiting;

use std::{path::PathBuf, time::Duration};

use k8s_openapi::{NamespaceResourceScope, apimachinery::pkg::apis::meta::v1::Condition};
use kube::{
    Api, Client, Config, Resource, ResourceExt,
    api::{ApiResource, DynamicObject, ListParams, Patch, PatchParams},
    config::{KubeConfigOptions, Kubeconfig},
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::Failure;
use crate::{
    api::{self, BalancePolicy, RebalancePlan},
    model::{ids::some_of, plan::Plan},
    operator,
};

/// Between two reads of a resource that is watched or waited for.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);

/// The flags are spelled as kubectl's.
#[derive(clap::Args)]
pub struct Kube {
    /// The namespace [default: that of the kubeconfig's context]
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,
    /// The kubeconfig's context [default: its current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// The kubeconfig [default: $KUBECONFIG, ~/.kube/config, or the pod's own account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
}

impl Kube {
    /// `--namespace` comes first, then `namespace`, then the context's.
    pub(super) async fn connect(&self, namespace: Option<&str>) -> Result<Namespace, Failure> {
        let config = self.config().await.map_err(|cause| Failure::Failed(format!("no usable kubeconfig: {cause}")))?;
        let name = self.namespace.as_deref().or(namespace).unwrap_or(&config.default_namespace).to_owned();
        let server = config.cluster_url.to_string();
        let client = Client::try_from(config).map_err(|error| Failure::Failed(format!("{server}: {error}")))?;
        Ok(Namespace { client, name, server })
    }

    fn is_named(&self) -> bool {
        self.namespace.is_some() || self.context.is_some() || self.kubeconfig.is_some()
    }

    async fn config(&self) -> Result<Config, Box<dyn std::error::Error>> {
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        Ok(match (&self.kubeconfig, &self.context) {
            (Some(path), _) => Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await?,
            (None, Some(_)) => Config::from_kubeconfig(&options).await?,
            (None, None) => Config::infer().await?,
        })
    }
}

pub(super) trait Namespaced:
    Resource<Scope = NamespaceResourceScope, DynamicType = ()> + DeserializeOwned
{
}

impl<K: Resource<Scope = NamespaceResourceScope, DynamicType = ()> + DeserializeOwned> Namespaced for K {}

pub(super) struct Namespace {
    client: Client,
    name: String,
    server: String,
}

impl Namespace {
    /// Untyped, so that fields which a newer operator has added do no harm.
    fn api<K: Namespaced>(&self) -> Api<DynamicObject> {
        Api::namespaced_with(self.client.clone(), &self.name, &ApiResource::erase::<K>(&()))
    }

    async fn ask<T>(&self, request: impl Future<Output = kube::Result<T>>) -> Result<T, Failure> {
        let cause = match tokio::time::timeout(REQUEST_TIMEOUT, request).await {
            Ok(Ok(answer)) => return Ok(answer),
            Ok(Err(kube::Error::Api(status))) if status.message.starts_with("404 page not found") => {
                "Evenkeel's CRDs are not installed".to_owned()
            }
            Ok(Err(kube::Error::Api(status))) => status.message,
            Ok(Err(error)) => error.to_string(),
            Err(_) => format!("no answer in {} s", REQUEST_TIMEOUT.as_secs()),
        };
        Err(Failure::Failed(format!("Kubernetes at {}: {cause}", self.server)))
    }

    fn missing<K: Namespaced>(&self, name: &str) -> Failure {
        Failure::Failed(format!("the namespace {} has no {} {name}", self.name, K::kind(&())).trim_end().to_owned())
    }

    pub async fn secret(&self, name: &str) -> Result<k8s_openapi::api::core::v1::Secret, Failure> {
        self.ask(Api::namespaced(self.client.clone(), &self.name).get(name)).await
    }

    async fn find<K: Namespaced>(&self, name: &str) -> Result<Option<K>, Failure> {
        let found = self.ask(self.api::<K>().get_opt(name)).await?;
        found.map(|object| api::decode(object).map_err(Failure::because)).transpose()
    }

    async fn get<K: Namespaced>(&self, name: &str) -> Result<K, Failure> {
        self.find(name).await?.ok_or_else(|| self.missing::<K>(name))
    }

    async fn list<K: Namespaced>(&self) -> Result<Vec<K>, Failure> {
        let objects = self.ask(self.api::<K>().list(&ListParams::default())).await?.items;
        objects.into_iter().map(|object| api::decode(object).map_err(Failure::because)).collect()
    }

    /// Fails when there is none.
    async fn all<K: Namespaced>(&self) -> Result<Vec<K>, Failure> {
        Some(self.list().await?).filter(|objects| !objects.is_empty()).ok_or_else(|| self.missing::<K>(""))
    }

    /// The one that is named, or else the only one. `how` says how to name one.
    async fn policy(&self, name: Option<&str>, how: &str) -> Result<BalancePolicy, Failure> {
        if let Some(name) = name {
            return self.get(name).await;
        }
        <[_; 1]>::try_from(self.all::<BalancePolicy>().await?).map(|[only]| only).map_err(|several| {
            Failure::Input(format!(
                "choose one of the policies {} {how}",
                some_of(several.iter().map(ResourceExt::name_any))
            ))
        })
    }

    async fn moves_of(&self, plan: &RebalancePlan) -> Result<Plan, Failure> {
        let whole = operator::read_plan(&self.client, plan).await.map_err(Failure::because)?;
        whole
            .ok_or_else(|| Failure::Failed(format!("a ConfigMap with moves of {} is gone or changed", plan.name_any())))
    }

    /// A null removes its annotation.
    async fn annotate<K: Namespaced>(&self, name: &str, annotations: Value) -> Result<(), Failure> {
        let patch = Patch::Merge(json!({"metadata": {"annotations": annotations}}));
        self.ask(self.api::<K>().patch(name, &PatchParams::default(), &patch)).await.map(drop)
    }
}

fn condition<'a>(conditions: &'a [Condition], name: &str) -> Option<&'a Condition> {
    conditions.iter().find(|condition| condition.type_ == name)
}

/// For arguments that end up in the path of a request.
fn object_name(text: &str) -> Result<String, String> {
    // `kubectl get -o name` prints `kind/name`.
    let name = text.split_once('/').map_or(text, |(_, name)| name);
    match super::manifests::is_object_name(name) {
        true => Ok(name.to_owned()),
        false => Err("a name has lower-case letters, digits, dashes and dots".to_owned()),
    }
}
