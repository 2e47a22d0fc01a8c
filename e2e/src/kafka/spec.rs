//! What kind of cluster to start.

use std::collections::BTreeMap;

use anyhow::Result;

use super::{AutoMq, Exporter, Kafka};
use crate::admin::BrokerId;

pub const DEFAULT_VERSION: &str = "4.3.1";

/// Who keeps the cluster's metadata.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quorum {
    /// KRaft, with a controller that is no broker: node [`super::CONTROLLER`].
    Dedicated,
    /// KRaft, with broker 0 as the controller. One JVM fewer, but that broker must stay up.
    Combined,
    /// ZooKeeper, which runs as node [`super::CONTROLLER`].
    ZooKeeper,
}

#[derive(Clone, Debug)]
pub(super) enum Scope {
    AllNodes,
    Brokers,
}

#[derive(Clone, Debug)]
pub struct KafkaSpec {
    pub(super) version: String,
    pub(super) automq: Option<AutoMq>,
    pub(super) cluster_id: Option<String>,
    pub(super) quorum: Quorum,
    pub(super) brokers: BrokerId,
    pub(super) racks: BrokerId,
    pub(super) log_dirs: usize,
    pub(super) small_volumes: BTreeMap<BrokerId, Vec<u64>>,
    pub(super) exporter: Exporter,
    pub(super) jars: Vec<String>,
    pub(super) java_options: Vec<String>,
    pub(super) listeners: Vec<(String, String)>,
    pub(super) properties: Vec<(Scope, String, String)>,
}

impl KafkaSpec {
    /// Brokers 0 to `brokers - 1` of the default version, in two racks, with Strimzi's metric names.
    pub fn new(brokers: BrokerId) -> Self {
        Self {
            version: DEFAULT_VERSION.to_owned(),
            automq: None,
            cluster_id: None,
            quorum: Quorum::Dedicated,
            brokers,
            racks: 2,
            log_dirs: 1,
            small_volumes: BTreeMap::new(),
            exporter: Exporter::StrimziRules,
            jars: Vec::new(),
            java_options: Vec::new(),
            listeners: Vec::new(),
            properties: Vec::new(),
        }
    }

    /// Any release on Maven Central. Its jars are fetched on first use.
    pub fn version(self, version: &str) -> Self {
        Self { version: version.to_owned(), ..self }
    }

    /// AutoMQ in place of Apache Kafka, with its own exporter.
    pub fn automq(self, automq: AutoMq) -> Self {
        Self { automq: Some(automq), exporter: Exporter::AutoMq, ..self }
    }

    /// In place of a random one.
    pub fn cluster_id(self, id: &str) -> Self {
        Self { cluster_id: Some(id.to_owned()), ..self }
    }

    pub fn quorum(self, quorum: Quorum) -> Self {
        Self { quorum, ..self }
    }

    /// Broker `id` is in `zone-{id % racks}`. With 0, brokers have no rack.
    pub fn racks(self, racks: BrokerId) -> Self {
        Self { racks, ..self }
    }

    pub fn log_dirs(self, log_dirs: usize) -> Self {
        Self { log_dirs, ..self }
    }

    /// Puts this broker's last log dir on a volume of this size, and with each further call the dir before that. What
    /// is on it does not survive a restart.
    pub fn small_volume(mut self, broker: BrokerId, bytes: u64) -> Self {
        self.small_volumes.entry(broker).or_default().push(bytes);
        self
    }

    pub fn exporter(self, exporter: Exporter) -> Self {
        Self { exporter, ..self }
    }

    /// Adds `group:artifact:version[:classifier]` and what it needs to the class path.
    pub fn jar(mut self, coordinates: &str) -> Self {
        self.jars.push(coordinates.to_owned());
        self
    }

    pub fn java_option(mut self, option: String) -> Self {
        self.java_options.push(option);
        self
    }

    /// Gives every broker another listener, such as `("SASL", "SASL_SSL")`. The lab itself stays on `PLAINTEXT`.
    pub fn listener(mut self, name: &str, protocol: &str) -> Self {
        self.listeners.push((name.to_owned(), protocol.to_owned()));
        self
    }

    /// Sets a property on brokers and controllers alike. Later settings win, also over the lab's own.
    pub fn property(self, key: &str, value: impl ToString) -> Self {
        self.with(Scope::AllNodes, key, value)
    }

    pub fn broker_property(self, key: &str, value: impl ToString) -> Self {
        self.with(Scope::Brokers, key, value)
    }

    fn with(mut self, scope: Scope, key: &str, value: impl ToString) -> Self {
        self.properties.push((scope, key.to_owned(), value.to_string()));
        self
    }

    /// Starts the cluster, and waits until every broker sees all the others.
    pub fn start(self) -> Result<Kafka> {
        Kafka::launch(self)
    }
}
