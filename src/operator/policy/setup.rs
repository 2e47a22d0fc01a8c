//! From a policy and its Secrets to an engine and its settings. It keeps the last good ones of each.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Secret;
use kube::{Api, api::DynamicObject};

use super::problem::Problem;
use crate::{
    api::{BalancePolicy, InvalidPolicy, Secrets, decode, policy::autoscaling::AutoscalingSpec},
    engine::{Engine, ports::SystemClock},
    kafka::KafkaCluster,
    model::{
        connection::{AwsCredentials, KafkaConnection, MskIam, Sasl},
        notification::Webhook,
        prometheus::PrometheusConnection,
        settings::Settings,
        units::{Bytes, MIB},
    },
    operator::{calls::call, context::Context, store::KubeStore},
    telemetry::Prometheus,
};

/// The metadata and the log dirs of about 1,700,000 replicas. More would take the memory that all policies share.
const KAFKA_REPLIES: Bytes = Bytes(64 * MIB);

type LiveEngine = Engine<KafkaCluster, Prometheus, KubeStore, SystemClock>;
type Connections = (KafkaConnection, Option<PrometheusConnection>);

#[derive(Default)]
pub struct Setup {
    settings: Option<Settings>,
    pub autoscaling: AutoscalingSpec,
    engine: Option<(Connections, LiveEngine)>,
    pub webhooks: Vec<Webhook>,
    /// Why some webhook cannot be used. That holds nothing up.
    pub warnings: Vec<String>,
}

impl Setup {
    /// Takes in as much of the policy as is good. Secrets are read every time, so a rotation needs no restart.
    pub async fn refresh(
        &mut self,
        context: &Context,
        store: &KubeStore,
        object: DynamicObject,
    ) -> Result<(), Problem> {
        let policy: BalancePolicy = decode(object)?;
        self.read_webhooks(context, &policy).await;
        match policy.settings() {
            Ok(settings) => {
                (self.settings, self.autoscaling) = (Some(settings), policy.spec.autoscaling.clone());
                self.connect(context, store, &policy).await
            }
            Err(invalid) => {
                // After a restart there is nothing good to fall back on but the parts of this spec that are sound.
                if self.engine.is_none() {
                    (self.settings, self.autoscaling) =
                        (Some(policy.caretaker_settings()), policy.spec.autoscaling.clone());
                    let _ = self.connect(context, store, &policy).await;
                }
                Err(invalid.into())
            }
        }
    }

    async fn read_webhooks(&mut self, context: &Context, policy: &BalancePolicy) {
        match read_secrets(context, policy, policy.webhook_secret_names()).await {
            Ok(secrets) => {
                let webhooks = policy.webhooks(&secrets);
                self.warnings = webhooks.iter().filter_map(|it| it.as_ref().err()).map(ToString::to_string).collect();
                self.webhooks = webhooks.into_iter().flatten().collect();
            }
            Err(problem) => self.warnings = vec![format!("spec.notifications: {}", problem.report.message)],
        }
    }

    async fn connect(&mut self, context: &Context, store: &KubeStore, policy: &BalancePolicy) -> Result<(), Problem> {
        let namespace = policy.metadata.namespace.clone().unwrap_or_default();
        let secrets = read_secrets(context, policy, policy.secret_names()).await?;
        let connections = policy.connections(&secrets).map_err(Problem::waiting_for_secret)?;
        if self.engine.as_ref().is_some_and(|(in_use, _)| *in_use == connections) {
            return Ok(());
        }
        let (kafka, prometheus) = connections.clone();
        let is_ambient = matches!(kafka.sasl, Some(Sasl::MskIam(MskIam { credentials: AwsCredentials::Ambient, .. })));
        if is_ambient && !context.options.cloud_identity_namespaces.contains(&namespace) {
            return Err(Problem::cloud_identity_denied(&namespace));
        }
        let metrics =
            prometheus.map(Prometheus::new).transpose().map_err(|error| InvalidPolicy::at("spec.prometheus", error))?;
        self.engine = Some((
            connections,
            Engine::new(KafkaCluster::with_reply_limit(kafka, KAFKA_REPLIES)?, metrics, store.clone(), SystemClock),
        ));
        Ok(())
    }

    pub fn engine(&mut self) -> Option<(&mut LiveEngine, Settings)> {
        Some((&mut self.engine.as_mut()?.1, self.settings.clone()?))
    }
}

/// One that does not exist is left out, for the policy to name with the field that needs it.
async fn read_secrets(context: &Context, policy: &BalancePolicy, names: BTreeSet<String>) -> Result<Secrets, Problem> {
    let namespace = policy.metadata.namespace.as_deref().unwrap_or_default();
    let api = Api::<Secret>::namespaced(context.client.clone(), namespace);
    let mut secrets = Secrets::new();
    for name in names {
        let found =
            call(format!("read the Secret {name}"), api.get_opt(&name)).await.map_err(Problem::waiting_for_secret)?;
        if let Some(secret) = found {
            secrets.insert(name, secret.data.into_iter().flatten().map(|(key, value)| (key, value.0)).collect());
        }
    }
    Ok(secrets)
}
