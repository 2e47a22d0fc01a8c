//! Which cluster a command is about, and under which policy.

use std::path::PathBuf;

use jiff::Timestamp;

use super::{Failure, manifests::PolicyFile, resources::Kube};
use crate::{
    api::Secrets,
    engine::{self, Observation},
    import::{properties, text},
    kafka::KafkaCluster,
    model::{connection::KafkaConnection, prometheus::PrometheusConnection, settings::Settings},
    telemetry::Prometheus,
};

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct Source {
    /// A file with a BalancePolicy, or - for standard input [default: the default policy]
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// Which policy, when the file holds several
    #[arg(long, value_name = "NAME", requires = "policy")]
    policy_name: Option<String>,
    /// Brokers to connect to, instead of the policy's
    #[arg(long, value_name = "HOST:PORT,...", value_delimiter = ',', value_parser = address)]
    bootstrap_server: Vec<String>,
    /// A Kafka client.properties with TLS and SASL settings, instead of the policy's
    #[arg(long, value_name = "FILE")]
    command_config: Option<PathBuf>,
    #[command(flatten, next_help_heading = "Kubernetes, for Secrets that the policy's file does not hold")]
    kube: Kube,
}

fn address(text: &str) -> Result<String, String> {
    match text.trim().rsplit_once(':') {
        Some((host, port)) if !host.is_empty() && port.parse::<u16>().is_ok() => Ok(text.trim().to_owned()),
        _ => Err("give a host and a port, such as kafka:9092".to_owned()),
    }
}

/// Nothing in it has connected yet.
pub struct Live {
    pub settings: Settings,
    pub cluster: KafkaCluster,
    pub metrics: Option<Prometheus>,
}

impl Live {
    pub async fn observe(&self) -> Result<Observation, Failure> {
        let mut observed =
            engine::observe(&self.cluster, self.metrics.as_ref(), &self.settings, Timestamp::now()).await?;
        let unknown =
            observed.metrics_error.as_ref().map(ToString::to_string).or_else(|| observed.quality.clone()?.unknown);
        observed.snapshot.warnings.extend(unknown.map(|cause| format!("traffic is unknown: {cause}")));
        Ok(observed)
    }
}

impl Source {
    fn policy_text(&self) -> Result<Option<text::Text>, Failure> {
        Ok(self.policy.as_deref().map(|path| text::read(path, text::SMALL)).transpose()?)
    }

    /// Needs no Secret and opens no connection.
    pub fn settings(&self) -> Result<Settings, Failure> {
        let Some(text) = self.policy_text()? else { return Ok(Settings::default()) };
        Ok(PolicyFile::parse(&text, self.policy_name.as_deref())?.settings()?)
    }

    pub async fn live(&self) -> Result<Live, Failure> {
        let (settings, mut kafka, prometheus) = match self.policy_text()? {
            Some(text) => self.resolve(PolicyFile::parse(&text, self.policy_name.as_deref())?).await?,
            None => Default::default(),
        };
        if let Some(path) = &self.command_config {
            let KafkaConnection { bootstrap_servers, tls, sasl, .. } = properties::read(path)?;
            (kafka.tls, kafka.sasl) = (tls, sasl);
            if kafka.bootstrap_servers.is_empty() {
                kafka.bootstrap_servers = bootstrap_servers;
            }
        }
        if !self.bootstrap_server.is_empty() {
            kafka.bootstrap_servers.clone_from(&self.bootstrap_server);
        }
        if kafka.bootstrap_servers.is_empty() {
            return Err(Failure::Input(
                "name a cluster, with --bootstrap-server HOST:PORT or --policy FILE".to_owned(),
            ));
        }
        let cluster = KafkaCluster::new(kafka).map_err(|error| Failure::Input(error.to_string()))?;
        let metrics = prometheus.map(Prometheus::new).transpose().map_err(|error| Failure::Input(error.to_string()))?;
        Ok(Live { settings, cluster, metrics })
    }

    async fn resolve(
        &self,
        mut file: PolicyFile<'_>,
    ) -> Result<(Settings, KafkaConnection, Option<PrometheusConnection>), Failure> {
        let settings = file.settings()?;
        if self.command_config.is_some() {
            (file.policy.spec.kafka.tls, file.policy.spec.kafka.sasl) = (None, None);
        }
        let mut secrets = Secrets::new();
        for name in file.policy.secret_names() {
            let keys = match file.secret(&name)? {
                Some(keys) => keys,
                None => self.fetch_secret(&name, file.policy.metadata.namespace.as_deref()).await.map_err(|cause| {
                    Failure::Failed(format!(
                        "Secret {name} is not in the policy's file, and could not be fetched: {cause}"
                    ))
                })?,
            };
            secrets.insert(name, keys);
        }
        let (kafka, prometheus) = file.policy.connections(&secrets).map_err(|invalid| file.place(&invalid))?;
        Ok((settings, kafka, prometheus))
    }

    async fn fetch_secret(
        &self,
        name: &str,
        namespace: Option<&str>,
    ) -> Result<std::collections::BTreeMap<String, Vec<u8>>, Failure> {
        let secret = self.kube.connect(namespace).await?.secret(name).await?;
        Ok(secret.data.into_iter().flatten().map(|(key, value)| (key, value.0)).collect())
    }
}
