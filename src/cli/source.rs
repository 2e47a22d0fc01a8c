//! Which cluster a command is about, and under which policy.

use std::{path::PathBuf, time::Duration};

use jiff::Timestamp;

use super::{Failure, block_on, duration, manifests::PolicyFile, resources::Kube, terminal};
use crate::{
    api::Secrets,
    egress::Egress,
    engine::{self, Observation, ports::SystemClock},
    import::{self, properties, text},
    kafka::KafkaCluster,
    model::{
        connection::{KafkaConnection, Sasl},
        prometheus::PrometheusConnection,
        settings::Settings,
        snapshot::{Snapshot, TrafficSource},
        units::span,
    },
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
    pub kube: Kube,
}

/// A live cluster or a snapshot file, for the commands that only read.
#[derive(clap::Args)]
pub struct Input {
    /// Read this snapshot, or - for standard input, and open no connection
    #[arg(long, value_name = "FILE")]
    pub snapshot: Option<PathBuf>,
    #[command(flatten)]
    pub source: Source,
}

impl Input {
    /// Also says what time the recent traffic covers, where that is known.
    pub fn read(&self, sampling: &Sampling) -> Result<(Settings, Snapshot, Option<Duration>), Failure> {
        let Some(path) = &self.snapshot else {
            return block_on(async {
                let live = self.source.live().await?;
                let snapshot = live.snapshot(sampling).await?;
                let span = snapshot.traffic_source.and_then(|source| match source {
                    TrafficSource::Prometheus => live.settings.metrics.map(|metrics| metrics.window),
                    TrafficSource::Kafka => Some(sampling.sample_for),
                });
                Ok((live.settings, snapshot, span))
            });
        };
        let (settings, mut snapshot) = (self.source.settings()?, import::snapshot::read(path)?);
        settings.rules.overlay(&mut snapshot);
        Ok((settings, snapshot, None))
    }
}

#[derive(clap::Args)]
pub struct Sampling {
    /// With no traffic from Prometheus, how long it is measured from Kafka's offsets; 0 skips that
    #[arg(long, value_name = "TIME", default_value = "10s", env = "EVENKEEL_SAMPLE_FOR", value_parser = duration)]
    sample_for: Duration,
}

impl Sampling {
    pub const NONE: Self = Self { sample_for: Duration::ZERO };

    pub fn is_due(&self, snapshot: &Snapshot) -> bool {
        !self.sample_for.is_zero() && snapshot.traffic_source.is_none()
    }

    /// Does nothing where the snapshot has its traffic.
    pub async fn measure(&self, cluster: &KafkaCluster, snapshot: &mut Snapshot) {
        if !self.is_due(snapshot) {
            return;
        }
        terminal::say(format!(
            "Measuring traffic from Kafka's offsets for {}; --sample-for 0 skips this.",
            span(self.sample_for)
        ));
        let sampled = engine::sample_offsets(cluster, &SystemClock, snapshot, self.sample_for).await;
        snapshot.warnings.extend(sampled.err().map(|why| format!("traffic is unknown: {why}")));
    }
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
        observed.snapshot.warnings.extend(unknown.map(|cause| format!("Prometheus gives no traffic: {cause}")));
        Ok(observed)
    }

    pub async fn snapshot(&self, sampling: &Sampling) -> Result<Snapshot, Failure> {
        let mut snapshot = self.observe().await?.snapshot;
        sampling.measure(&self.cluster, &mut snapshot).await;
        Ok(snapshot)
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
        if let Some(Sasl::MskIam(iam)) = &mut kafka.sasl
            && iam.region_of(&kafka.bootstrap_servers[0]).is_none()
        {
            iam.region = std::env::var("AWS_REGION").ok();
        }
        let cluster = KafkaCluster::new(kafka).map_err(|error| Failure::Input(error.to_string()))?;
        let metrics = prometheus
            .map(|it| Prometheus::new(it, &Egress::default()))
            .transpose()
            .map_err(|error| Failure::Input(error.to_string()))?;
        Ok(Live { settings, cluster, metrics: metrics.map(Prometheus::waiting_for_history) })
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
        for name in &file.policy.kafka_secrets().all | &file.policy.prometheus_secrets().all {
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
        let kafka = file.policy.kafka(&secrets).map_err(|invalid| file.place(&invalid))?;
        let prometheus = file.policy.prometheus(&secrets).map_err(|invalid| file.place(&invalid))?;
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
