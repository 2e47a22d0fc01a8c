//! From a policy and its Secrets to an engine and its settings. It keeps the last good ones of each.

use kube::{ResourceExt, api::DynamicObject};
use tokio::task::block_in_place;

use super::{problem::Problem, secrets};
use crate::{
    api::{BalancePolicy, InvalidPolicy, decode, policy::autoscaling::AutoscalingSpec},
    egress::{Egress, Refusal, host_of},
    engine::{Engine, EngineError, ports::SystemClock},
    kafka::KafkaCluster,
    model::{
        connection::{KafkaConnection, OAuth, Sasl, TokenFrom},
        notification::Webhook,
        prometheus::PrometheusConnection,
        settings::Settings,
        units::{Bytes, MIB},
    },
    operator::{access::Access, context::Context, store::KubeStore},
    telemetry::Prometheus,
};

/// The metadata and the log dirs of about 1,700,000 replicas. More would take the memory that all policies share.
const KAFKA_REPLIES: Bytes = Bytes(64 * MIB);

type LiveEngine = Engine<KafkaCluster, Prometheus, KubeStore, SystemClock>;
type ToKafka = (KafkaConnection, Egress);
type ToPrometheus = Option<(PrometheusConnection, Egress)>;

#[derive(Default)]
pub struct Setup {
    settings: Option<Settings>,
    pub autoscaling: AutoscalingSpec,
    engine: Option<(ToKafka, ToPrometheus, LiveEngine)>,
    pub webhooks: Vec<(Webhook, Egress)>,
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
        let namespace = policy.namespace().unwrap_or_default();
        let access = context.options.access.of(&context.client, &namespace).await;
        let reader =
            Reader { context, policy: &policy, access: access.map_err(|it| EngineError::Store(it.into()))?, namespace };
        self.read_webhooks(&reader).await;
        match policy.settings() {
            Ok(settings) => {
                (self.settings, self.autoscaling) = (Some(settings), policy.spec.autoscaling.clone());
                self.connect(&reader, store).await
            }
            Err(invalid) => {
                // After a restart there is nothing good to fall back on but the parts of this spec that are sound.
                if self.engine.is_none() {
                    (self.settings, self.autoscaling) =
                        (Some(policy.caretaker_settings()), policy.spec.autoscaling.clone());
                    let _ = self.connect(&reader, store).await;
                }
                Err(invalid.into())
            }
        }
    }

    async fn read_webhooks(&mut self, Reader { context, policy, access, namespace }: &Reader<'_>) {
        let problem = match secrets::read(&context.client, namespace, policy.webhook_secrets()).await {
            Ok(read) => {
                let webhooks = policy.webhooks(&read.secrets);
                self.warnings = webhooks.iter().filter_map(|it| it.as_ref().err()).map(ToString::to_string).collect();
                self.webhooks = webhooks.into_iter().flatten().map(|webhook| (webhook, access.egress())).collect();
                read.unlabelled
            }
            Err(problem) => Some(problem),
        };
        if let Some(problem) = problem {
            self.warnings = vec![format!("spec.notifications: {}", problem.report.message)];
        }
    }

    /// Kafka alone is enough to look after moves in flight, so the engine is made whatever is wrong with Prometheus.
    async fn connect(&mut self, reader: &Reader<'_>, store: &KubeStore) -> Result<(), Problem> {
        let kafka = reader.kafka().await?;
        let (mut prometheus, mut outcome) = match reader.prometheus().await {
            Ok(prometheus) => (prometheus, Ok(())),
            Err(problem) => (None, Err(problem)),
        };
        let in_use = self.engine.as_ref().filter(|(in_use, ..)| *in_use == kafka).map(|(_, in_use, _)| in_use);
        if in_use.is_some_and(|in_use| outcome.is_err() || *in_use == prometheus) {
            return outcome;
        }
        // Both clients read the system's authorities from disk, which must not hold up other tasks.
        let metrics =
            match block_in_place(|| prometheus.clone().map(|(to, egress)| Prometheus::new(to, &egress)).transpose()) {
                Ok(metrics) => metrics,
                Err(error) => {
                    (prometheus, outcome) = (None, Err(InvalidPolicy::at("spec.prometheus", error).into()));
                    if in_use.is_some() {
                        return outcome;
                    }
                    None
                }
            };
        let cluster = block_in_place(|| KafkaCluster::confined(kafka.0.clone(), KAFKA_REPLIES, kafka.1.clone()))?;
        self.engine = Some((kafka, prometheus, Engine::new(cluster, metrics, store.clone(), SystemClock)));
        outcome
    }

    pub fn engine(&mut self) -> Option<(&mut LiveEngine, Settings)> {
        Some((&mut self.engine.as_mut()?.2, self.settings.clone()?))
    }
}

/// Turns a policy's addresses and Secrets into connections that it may make.
struct Reader<'a> {
    context: &'a Context,
    policy: &'a BalancePolicy,
    namespace: String,
    access: Access<'a>,
}

impl Reader<'_> {
    async fn kafka(&self) -> Result<ToKafka, Problem> {
        let secrets =
            secrets::read(&self.context.client, &self.namespace, self.policy.kafka_secrets()).await?.whole()?;
        let kafka = self.policy.kafka(&secrets).map_err(Problem::waiting_for_secret)?;
        self.access.check_kerberos(&kafka).map_err(|why| Problem::not_allowed("KerberosNotConfigured", why))?;
        let egress = self.access.to_kafka(&kafka).map_err(|why| Problem::not_allowed("CloudIdentityDenied", why))?;
        for (host, _) in kafka.bootstrap_servers.iter().filter_map(|server| server.rsplit_once(':')) {
            check(&egress, host, "spec.kafka.bootstrapServers")?;
        }
        if let Some(Sasl::OAuthBearer(OAuth { token: TokenFrom::Server(client), .. })) = &kafka.sasl {
            check(&egress, &host_of(&client.token_url).unwrap_or_default(), "spec.kafka.sasl.oauth.tokenUrl")?;
        }
        Ok((kafka, egress))
    }

    async fn prometheus(&self) -> Result<ToPrometheus, Problem> {
        let names = self.policy.prometheus_secrets();
        let secrets = secrets::read(&self.context.client, &self.namespace, names).await?.whole()?;
        let Some(prometheus) = self.policy.prometheus(&secrets).map_err(Problem::waiting_for_secret)? else {
            return Ok(None);
        };
        let egress = self.access.to_prometheus(&prometheus);
        let place =
            if prometheus.tenant.is_some() { "spec.prometheus.url, with this tenant" } else { "spec.prometheus.url" };
        check(&egress, &host_of(&prometheus.url).unwrap_or_default(), place)?;
        Ok(Some((prometheus, egress)))
    }
}

/// Each connection is checked again. This gives the place in the spec.
fn check(egress: &Egress, host: &str, place: &str) -> Result<(), Problem> {
    egress.check_name(host).map_err(|refusal| {
        let is_of_identity = matches!(refusal, Refusal::NotForIdentity(_));
        let reason = if is_of_identity { "CloudIdentityDenied" } else { "AddressNotAllowed" };
        Problem::not_allowed(reason, format!("{place}: {refusal}"))
    })
}
