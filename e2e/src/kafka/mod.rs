//! A real Kafka cluster, one JVM for each node.

mod automq;
mod exporter;
mod java;
mod node;
mod spec;
mod volume;
mod warm_up;

use std::collections::BTreeMap;
use std::fs;
use std::hash::{BuildHasher, RandomState};
use std::net::{SocketAddr, TcpStream};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::thread;

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use kafka_protocol::messages::{MetadataRequest, UnregisterBrokerRequest};
use serde_json::json;

pub use automq::AutoMq;
pub use exporter::Exporter;
use java::Java;
use node::Node;
pub use spec::{DEFAULT_VERSION, KafkaSpec, Quorum};
pub(crate) use warm_up::latency_limits;

use crate::admin::{Admin, BrokerId, MIN_ISR, Resource, forget_rates, wire};
use crate::object_store::ObjectStore;
use crate::paths::{Scratch, unique_name};
use crate::process::{Outcome, run};
use crate::wait::wait_until;
use crate::{http, locked, ports};

/// The node id of a dedicated controller, or of ZooKeeper.
pub const CONTROLLER: BrokerId = 100;
const PLAINTEXT: &str = "PLAINTEXT";
const TARGETS_FILE: &str = "targets.json";

/// Fetches the jars of a cluster from [`KafkaSpec::new`], which would otherwise be fetched as it starts.
pub(crate) fn fetch_default() -> Result<()> {
    Java::fetch(&KafkaSpec::new(1))?;
    exporter::fetch_agent().map(drop)
}

/// Dropping it kills every node and deletes their data.
pub struct Kafka {
    name: String,
    spec: KafkaSpec,
    /// Under ZooKeeper the first broker chooses another.
    cluster_id: String,
    quorum_address: SocketAddr,
    java: Java,
    admin: Admin,
    nodes: Mutex<BTreeMap<BrokerId, Arc<Node>>>,
    /// Only AutoMQ has one.
    store: Option<ObjectStore>,
    scratch: Scratch,
}

impl Kafka {
    fn launch(spec: KafkaSpec) -> Result<Self> {
        if spec.automq.is_some() {
            let java = automq::java(&spec)?;
            return Self::launch_with(spec, java);
        }
        let mut java = Java::fetch(&spec)?;
        // Making the archive costs more than it saves a version that is started only once.
        if spec.version == DEFAULT_VERSION && !java.archive.exists() {
            Self::archive_classes()?;
            java = Java::fetch(&spec)?;
        }
        Self::launch_with(spec, java)
    }

    /// Runs one node through its paces, and has its JVM save the classes that it loaded.
    fn archive_classes() -> Result<()> {
        let spec = KafkaSpec::new(1).quorum(Quorum::Combined).exporter(Exporter::Off);
        let mut java = Java::fetch(&spec)?;
        let (archive, draft) = (java.archive.clone(), java.archive.with_extension(std::process::id().to_string()));
        java.options = vec![format!("-XX:ArchiveClassesAtExit={}", draft.display()), "-Xlog:cds=off".to_owned()];
        let kafka = Self::launch_with(spec, java)?;
        kafka.admin.create_topic("warm-up", &[vec![0]], &[])?;
        kafka.admin.throttles()?;
        kafka.stop(0)?;
        fs::rename(draft, archive).context("the JVM wrote no class archive")
    }

    fn launch_with(spec: KafkaSpec, java: Java) -> Result<Self> {
        // With a first byte of 0 the id never begins with a dash, which the storage tool would take for a flag.
        let random = u128::from(RandomState::new().hash_one(0));
        let kafka = Self {
            name: unique_name("kafka"),
            cluster_id: spec
                .cluster_id
                .clone()
                .unwrap_or(BASE64_URL_SAFE_NO_PAD.encode((random << 56 | random).to_be_bytes())),
            quorum_address: ports::free_address()?,
            java,
            admin: Admin::default(),
            nodes: Mutex::default(),
            store: spec.automq.map(|_| ObjectStore::start()).transpose()?,
            scratch: Scratch::in_memory()?,
            spec,
        };
        let quorum = (kafka.spec.quorum != Quorum::Combined).then_some(CONTROLLER);
        kafka.start_all(&quorum.into_iter().chain(0..kafka.spec.brokers).collect::<Vec<_>>())?;
        Ok(kafka)
    }

    /// Also the value of the label `strimzi_io_cluster` on its series.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn admin(&self) -> &Admin {
        &self.admin
    }

    pub fn cluster_id(&self) -> Result<String> {
        let reply = self.admin.ask_controller(&MetadataRequest::default())?;
        Ok(reply.cluster_id.context("the cluster has no id")?.to_string())
    }

    /// The plaintext addresses of all brokers, running or not.
    pub fn bootstrap_servers(&self) -> Vec<String> {
        self.nodes().iter().filter_map(|node| node.listeners.get(PLAINTEXT)).map(ToString::to_string).collect()
    }

    /// The same, as Kafka's clients and tools take them.
    pub fn bootstrap(&self) -> String {
        self.bootstrap_servers().join(",")
    }

    pub fn address(&self, broker: BrokerId) -> Result<SocketAddr> {
        self.listener(broker, PLAINTEXT)
    }

    pub fn listener(&self, broker: BrokerId, name: &str) -> Result<SocketAddr> {
        self.node(broker)?.listeners.get(name).copied().with_context(|| format!("node {broker} has no listener {name}"))
    }

    pub fn log_dirs(&self, broker: BrokerId) -> Result<Vec<PathBuf>> {
        Ok(self.node(broker)?.log_dirs.clone())
    }

    /// Where a scenario can put files on a running broker's [small volume](KafkaSpec::small_volume).
    pub fn small_volume(&self, broker: BrokerId) -> Result<PathBuf> {
        let node = self.node(broker)?;
        let (dir, _) =
            node.small_volumes(self).next().with_context(|| format!("broker {broker} has no small volume"))?;
        let process = locked(&node.process).as_ref().context("it is not running")?.id();
        Ok(volume::from_outside(process, dir))
    }

    /// What a running node has logged so far.
    pub fn log(&self, id: BrokerId) -> Result<String> {
        Ok(locked(&self.node(id)?.process).as_ref().context("it is not running")?.log())
    }

    /// The value of the label `pod` on a node's series, in Strimzi's form.
    pub fn pod(&self, id: BrokerId) -> String {
        format!("{}-{}-{id}", self.name, if id == CONTROLLER { "controller" } else { "broker" })
    }

    /// Starts a node that was stopped, or a new, empty broker, waits until it serves, and warms it up.
    pub fn start(&self, id: BrokerId) -> Result<()> {
        self.start_all(&[id])?;
        if id == CONTROLLER { Ok(()) } else { self.warm_up(&[id]) }
    }

    /// Starts nodes side by side, and waits until they serve. Nodes that are running are left alone.
    pub fn start_all(&self, ids: &[BrokerId]) -> Result<()> {
        for &id in ids {
            if self.node(id).is_err() {
                let node = Node::create(self, id)?;
                locked(&self.nodes).insert(id, Arc::new(node));
            }
        }
        self.write_targets()?;
        let nodes = ids.iter().map(|id| self.node(*id)).collect::<Result<Vec<_>>>()?;
        nodes.iter().filter(|node| !node.is_running()).try_for_each(|node| node.spawn(self))?;
        nodes.iter().try_for_each(|node| self.wait_until_serving(node))?;
        self.admin.wait_on_all("the brokers see each other", |metadata| {
            let missing = ids.iter().find(|id| **id != CONTROLLER && !metadata.brokers.contains_key(id));
            ensure!(missing.is_none(), "broker {missing:?} is not listed");
            Ok(())
        })
    }

    fn wait_until_serving(&self, node: &Node) -> Result<()> {
        wait_until(&format!("{} serves", self.pod(node.id)), || {
            locked(&node.process).as_mut().context("it was stopped")?.check_alive()?;
            match node.listeners.get(PLAINTEXT) {
                Some(address) => wire::call(*address, &MetadataRequest::default()).map(drop),
                None => Ok(TcpStream::connect(self.quorum_address).map(drop)?),
            }
        })?;
        if let Some(address) = node.listeners.get(PLAINTEXT) {
            self.admin.broker_came(node.id, *address);
        }
        Ok(())
    }

    /// Has these brokers answer requests until their latencies are well under the default gates. It does nothing
    /// unless the exporter is [`Exporter::StrimziRules`].
    pub fn warm_up(&self, brokers: &[BrokerId]) -> Result<()> {
        if self.spec.exporter != Exporter::StrimziRules {
            return Ok(());
        }
        let warm_up = |id| warm_up::warm_up(self.address(id)?, self.node(id)?.metrics()?.exporter);
        thread::scope(|scope| {
            let threads: Vec<_> = brokers.iter().map(|id| scope.spawn(move || warm_up(*id))).collect();
            threads.into_iter().try_for_each(|thread| thread.join().ok().context("warming a broker up panicked")?)
        })
    }

    /// Shuts a node down cleanly, with SIGTERM.
    pub fn stop(&self, id: BrokerId) -> Result<()> {
        self.admin.broker_went(id);
        let process = locked(&self.node(id)?.process).take();
        process.with_context(|| format!("node {id} is not running"))?.terminate().map(drop)
    }

    /// Ends a node with SIGKILL. The cluster notices when its session ends, some six seconds later.
    pub fn kill(&self, id: BrokerId) -> Result<()> {
        self.admin.broker_went(id);
        locked(&self.node(id)?.process).take();
        Ok(())
    }

    /// Stops a broker with SIGSTOP for as long as `meanwhile` runs. Its connections stay open and get no answer.
    pub fn while_frozen<T>(&self, id: BrokerId, meanwhile: impl FnOnce() -> Result<T>) -> Result<T> {
        let node = self.node(id)?;
        let signal = |name| locked(&node.process).as_mut().context("it is not running")?.signal(name);
        self.admin.broker_went(id);
        signal("STOP")?;
        let outcome = meanwhile();
        signal("CONT")?;
        self.start_all(&[id])?;
        outcome
    }

    pub fn restart(&self, id: BrokerId) -> Result<()> {
        self.stop(id)?;
        self.start(id)
    }

    /// Kills a broker if it runs, deletes its data and unregisters it. Its id can then be started as a new broker.
    pub fn remove(&self, id: BrokerId) -> Result<()> {
        self.kill(id)?;
        fs::remove_dir_all(&self.node(id)?.folder)?;
        locked(&self.nodes).remove(&id);
        self.write_targets()?;
        if self.spec.quorum != Quorum::ZooKeeper {
            let reply = wire::call(self.quorum_address, &UnregisterBrokerRequest::default().with_broker_id(id.into()))?;
            wire::check(reply.error_code, &reply.error_message)?;
        }
        self.admin.wait_on_all(&format!("broker {id} is gone"), |metadata| {
            ensure!(!metadata.brokers.contains_key(&id), "it is still listed");
            Ok(())
        })
    }

    /// Leaves brokers 0 to `brokers - 1` of a KRaft cluster running and scraped, with no topic and no dynamic config.
    pub(crate) fn reset(&self, brokers: BrokerId) -> Result<()> {
        self.start_all(&[CONTROLLER].into_iter().chain(0..brokers).collect::<Vec<_>>())?;
        let topics = self.admin.metadata()?.topics();
        // A broker that starts later could otherwise show these lists on a new topic of the same name.
        topics.iter().try_for_each(|topic| self.admin.clear_throttle_lists(topic))?;
        self.admin.delete_topics(&topics)?;
        self.admin.clear_broker_configs()?;
        self.admin.set_config(&Resource::ClusterDefault, MIN_ISR, "1")?;
        for node in self.nodes() {
            node.metrics.iter().try_for_each(|metrics| metrics.relay.mend())?;
            if node.is_broker() && node.id >= brokers {
                forget_rates(self.quorum_address, node.id)?;
                self.remove(node.id)?;
            }
        }
        wait_until("the brokers are empty", || {
            (0..brokers).try_for_each(|id| {
                let left = self.admin.sizes(id)?;
                ensure!(left.is_empty(), "broker {id} holds {left:?}");
                Ok(())
            })
        })
    }

    /// Runs a stock tool against this cluster, such as `org.apache.kafka.tools.TopicCommand`.
    pub fn tool(&self, class: &str, arguments: &[&str]) -> Result<Outcome> {
        let mut java = self.java.command()?;
        java.args(["-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", class, "--bootstrap-server", &self.bootstrap()]);
        run(java.args(arguments))
    }

    /// Makes Prometheus's scrapes of a node fail, as if its exporter had died. The node goes on.
    pub fn stop_exporter(&self, id: BrokerId) -> Result<()> {
        self.node(id)?.metrics()?.relay.cut();
        Ok(())
    }

    /// What a node's exporter says right now.
    pub fn scrape(&self, id: BrokerId) -> Result<String> {
        let exporter = self.node(id)?.metrics()?.exporter;
        http::get(&format!("http://{exporter}/metrics"))
    }

    /// How many requests that change topics, configs, replicas or leaders the running brokers have answered since
    /// they started, whoever sent them. It needs [`Exporter::StrimziRules`].
    pub fn admin_writes(&self) -> Result<u64> {
        self.sum_of("kafka_network_requestmetrics_requests_total{")
    }

    /// How many writes the running brokers have refused for too few replicas in sync. A producer retries these
    /// without telling its application.
    pub fn writes_refused_under_min_isr(&self) -> Result<u64> {
        self.sum_of(r#"kafka_network_requestmetrics_errors_total{error="NOT_ENOUGH_REPLICAS"#)
    }

    /// Adds up the running brokers' series that begin like this.
    fn sum_of(&self, series: &str) -> Result<u64> {
        ensure!(self.spec.exporter == Exporter::StrimziRules, "this exporter does not count requests for the lab");
        let mut total = 0.0;
        for broker in self.admin.running_brokers() {
            let scrape = self.scrape(broker)?;
            for line in scrape.lines().filter(|line| line.starts_with(series)) {
                total += line.rsplit(' ').next().unwrap_or_default().parse::<f64>()?;
            }
        }
        Ok(total as u64)
    }

    /// The nodes to scrape, in the form of Prometheus's file discovery. It follows brokers as they come and go.
    pub fn targets_file(&self) -> PathBuf {
        self.scratch.path(TARGETS_FILE)
    }

    fn write_targets(&self) -> Result<()> {
        let nodes = locked(&self.nodes);
        let targets = nodes.values().filter_map(|node| {
            let labels = json!({"namespace": "kafka", "strimzi_io_cluster": self.name, "pod": self.pod(node.id)});
            Some(json!({"targets": [node.metrics.as_ref()?.relay.address()], "labels": labels}))
        });
        self.scratch.write(TARGETS_FILE, serde_json::to_vec(&targets.collect::<Vec<_>>())?).map(drop)
    }

    fn controller_id(&self) -> BrokerId {
        if self.spec.quorum == Quorum::Combined { 0 } else { CONTROLLER }
    }

    fn node(&self, id: BrokerId) -> Result<Arc<Node>> {
        locked(&self.nodes).get(&id).cloned().with_context(|| format!("there is no node {id}"))
    }

    fn nodes(&self) -> Vec<Arc<Node>> {
        locked(&self.nodes).values().cloned().collect()
    }
}
