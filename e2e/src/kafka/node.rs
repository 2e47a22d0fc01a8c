//! One JVM of a cluster: its addresses, its files and its settings.

use std::collections::BTreeMap;
use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Context, Result};

use super::spec::{Quorum, Scope};
use super::volume::with_volume;
use super::{CONTROLLER, Exporter, Kafka, PLAINTEXT};
use crate::admin::BrokerId;
use crate::process::{Process, run};
use crate::relay::Relay;
use crate::{locked, ports};

/// Long enough that a broker which is starved of CPU is not taken for dead; short enough to wait for.
const SESSION_TIMEOUT_MS: &str = "6000";

const LAB_PROPERTIES: &[(&str, &str)] = &[
    // A client that still writes to a deleted topic must not bring it back.
    ("auto.create.topics.enable", "false"),
    ("offsets.topic.num.partitions", "1"),
    ("group.initial.rebalance.delay.ms", "0"),
    ("log.index.size.max.bytes", "262144"),
    ("log.cleaner.dedupe.buffer.size", "2097152"),
    ("num.network.threads", "2"),
    ("num.io.threads", "4"),
];

pub(super) struct Node {
    pub(super) id: BrokerId,
    pub(super) folder: PathBuf,
    pub(super) log_dirs: Vec<PathBuf>,
    /// Empty unless the node is a broker.
    pub(super) listeners: BTreeMap<String, SocketAddr>,
    pub(super) metrics: Option<Metrics>,
    pub(super) process: Mutex<Option<Process>>,
}

pub(super) struct Metrics {
    pub(super) exporter: SocketAddr,
    /// Prometheus scrapes through this.
    pub(super) relay: Relay,
}

impl Node {
    pub(super) fn create(cluster: &Kafka, id: BrokerId) -> Result<Self> {
        let folder = cluster.scratch.path(&format!("node-{id}"));
        let (mut listeners, mut dirs) = (BTreeMap::new(), 1);
        if id != CONTROLLER {
            dirs = cluster.spec.log_dirs;
            for name in cluster.spec.listeners.iter().map(|(name, _)| name.as_str()).chain([PLAINTEXT]) {
                listeners.insert(name.to_owned(), ports::free_address()?);
            }
        }
        let log_dirs: Vec<_> = (0..dirs).map(|index| folder.join(format!("data-{index}"))).collect();
        log_dirs.iter().try_for_each(fs::create_dir_all)?;
        let mut node = Self { id, folder, log_dirs, listeners, metrics: None, process: Mutex::new(None) };
        if node.is_zookeeper(cluster) {
            fs::write(node.config_file(), node.zookeeper_config(cluster))?;
            return Ok(node);
        }
        if cluster.spec.exporter != Exporter::Off {
            let exporter = ports::free_address()?;
            node.metrics = Some(Metrics { exporter, relay: Relay::to(exporter)? });
        }
        let lines = node.properties(cluster).into_iter().map(|(key, value)| format!("{key}={value}\n"));
        fs::write(node.config_file(), lines.collect::<String>())?;
        node.format(cluster)?;
        Ok(node)
    }

    pub(super) fn is_broker(&self) -> bool {
        self.id != CONTROLLER
    }

    pub(super) fn metrics(&self) -> Result<&Metrics> {
        self.metrics.as_ref().with_context(|| format!("node {} has no exporter", self.id))
    }

    pub(super) fn is_running(&self) -> bool {
        locked(&self.process).as_mut().is_some_and(|process| process.check_alive().is_ok())
    }

    pub(super) fn spawn(&self, cluster: &Kafka) -> Result<()> {
        let mut java = cluster.java.command()?;
        if let Some(metrics) = &self.metrics {
            java.args(cluster.spec.exporter.java_option(&cluster.scratch, metrics.exporter)?);
        }
        let class =
            if self.is_zookeeper(cluster) { "org.apache.zookeeper.server.ZooKeeperServerMain" } else { "kafka.Kafka" };
        java.arg(class).arg(self.config_file());
        for (dir, bytes) in self.small_volumes(cluster) {
            java = with_volume(&java, dir, bytes);
        }
        let process = Process::start(&cluster.pod(self.id), &mut java)?;
        *locked(&self.process) = Some(process);
        Ok(())
    }

    /// The log dirs that have a volume of their own, last first, each with that volume's size.
    pub(super) fn small_volumes(&self, cluster: &Kafka) -> impl Iterator<Item = (&Path, u64)> {
        let sizes = cluster.spec.small_volumes.get(&self.id).cloned().unwrap_or_default();
        self.log_dirs.iter().rev().map(PathBuf::as_path).zip(sizes)
    }

    fn is_zookeeper(&self, cluster: &Kafka) -> bool {
        self.id == CONTROLLER && cluster.spec.quorum == Quorum::ZooKeeper
    }

    fn is_kraft_controller(&self, cluster: &Kafka) -> bool {
        cluster.spec.quorum != Quorum::ZooKeeper && self.id == cluster.controller_id()
    }

    fn config_file(&self) -> PathBuf {
        self.folder.join("server.properties")
    }

    /// Only a controller needs the storage tool. A broker needs one small file, which saves starting a JVM.
    fn format(&self, cluster: &Kafka) -> Result<()> {
        if self.is_kraft_controller(cluster) {
            let mut java = cluster.java.command()?;
            java.args(["kafka.tools.StorageTool", "format", "-t", &cluster.cluster_id, "-c"]).arg(self.config_file());
            run(&mut java)?.success()?;
        } else if cluster.spec.quorum != Quorum::ZooKeeper {
            let meta = format!("version=1\ncluster.id={}\nnode.id={}\n", cluster.cluster_id, self.id);
            self.log_dirs.iter().try_for_each(|dir| fs::write(dir.join("meta.properties"), &meta))?;
        }
        Ok(())
    }

    fn zookeeper_config(&self, cluster: &Kafka) -> String {
        let (dir, port) = (self.log_dirs[0].display(), cluster.quorum_address.port());
        format!(
            "dataDir={dir}\nclientPort={port}\nclientPortAddress=127.0.0.1\nadmin.enableServer=false\n\
             tickTime=1000\nforceSync=no\n"
        )
    }

    fn properties(&self, cluster: &Kafka) -> BTreeMap<String, String> {
        let spec = &cluster.spec;
        let mut all: Vec<_> = LAB_PROPERTIES.iter().map(|(key, value)| (*key, (*value).to_owned())).collect();
        all.push(("log.dirs", join(self.log_dirs.iter().map(|dir| dir.display().to_string()))));
        all.push(("offsets.topic.replication.factor", spec.brokers.clamp(1, 3).to_string()));
        if self.is_broker() && spec.racks > 0 {
            all.push(("broker.rack", format!("zone-{}", self.id % spec.racks)));
        }
        all.extend(self.listener_properties(cluster));
        all.extend(self.quorum_properties(cluster));
        all.extend(self.metrics.iter().flat_map(|metrics| spec.exporter.properties(metrics.exporter)));
        if let (Some(automq), Some(store)) = (spec.automq, &cluster.store) {
            all.extend(automq.properties(store, self.is_broker()));
        }
        for (scope, key, value) in &spec.properties {
            let applies = match scope {
                Scope::AllNodes => true,
                Scope::Brokers => self.is_broker(),
            };
            all.extend(applies.then(|| (key.as_str(), value.clone())));
        }
        all.into_iter().map(|(key, value)| (key.to_owned(), value)).collect()
    }

    fn listener_properties(&self, cluster: &Kafka) -> Vec<(&'static str, String)> {
        let advertised = || self.listeners.iter().map(|(name, address)| format!("{name}://{address}"));
        let controller = self.is_kraft_controller(cluster).then(|| format!("CONTROLLER://{}", cluster.quorum_address));
        let protocols = cluster.spec.listeners.iter().map(|(name, protocol)| format!("{name}:{protocol}"));
        let protocols = protocols.chain(["CONTROLLER:PLAINTEXT".to_owned(), "PLAINTEXT:PLAINTEXT".to_owned()]);
        let mut properties = vec![
            ("listeners", join(advertised().chain(controller))),
            ("listener.security.protocol.map", join(protocols)),
        ];
        if self.is_broker() {
            properties.push(("advertised.listeners", join(advertised())));
            properties.push(("inter.broker.listener.name", PLAINTEXT.to_owned()));
        }
        properties
    }

    fn quorum_properties(&self, cluster: &Kafka) -> Vec<(&'static str, String)> {
        if cluster.spec.quorum == Quorum::ZooKeeper {
            return vec![
                ("broker.id", self.id.to_string()),
                ("zookeeper.connect", cluster.quorum_address.to_string()),
                ("zookeeper.session.timeout.ms", SESSION_TIMEOUT_MS.to_owned()),
                ("zookeeper.connection.timeout.ms", "120000".to_owned()),
            ];
        }
        let roles = [self.is_broker().then_some("broker"), self.is_kraft_controller(cluster).then_some("controller")];
        vec![
            ("node.id", self.id.to_string()),
            ("process.roles", join(roles.into_iter().flatten().map(str::to_owned))),
            ("controller.listener.names", "CONTROLLER".to_owned()),
            ("controller.quorum.voters", format!("{}@{}", cluster.controller_id(), cluster.quorum_address)),
            ("broker.session.timeout.ms", SESSION_TIMEOUT_MS.to_owned()),
            ("broker.heartbeat.interval.ms", "500".to_owned()),
            ("initial.broker.registration.timeout.ms", "120000".to_owned()),
        ]
    }
}

fn join(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<_>>().join(",")
}
