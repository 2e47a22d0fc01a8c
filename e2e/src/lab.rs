//! The servers that scenarios share. Each starts when it is first asked for, and is reset before its next user.

use std::ffi::OsStr;
use std::fmt::Write;
use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::thread;

use anyhow::{Result, anyhow, ensure};

use crate::admin::BrokerId;
use crate::kafka::{Kafka, KafkaSpec};
use crate::kube::{Kind, Kubernetes, Namespace};
use crate::locked;
use crate::paths::{self, Scratch};
use crate::process::{Outcome, Process, run, tail};
use crate::product::{Operator, evenkeel};
use crate::prometheus::Prometheus;
use crate::stage::Stage;

#[derive(Default)]
pub struct Lab {
    kafka: Mutex<Option<SharedKafka>>,
    kubernetes: Mutex<Option<Arc<Kubernetes>>>,
    scene: Mutex<Scene>,
}

struct SharedKafka {
    prometheus: Arc<Prometheus>,
    kafka: Arc<Kafka>,
}

/// What belongs to the running scenario alone.
#[derive(Default)]
struct Scene {
    uses_shared_kafka: bool,
    clusters: Vec<Arc<Kafka>>,
    namespaces: Vec<Namespace>,
    /// The names of the logs of commands that were started in the background.
    commands: Vec<String>,
    scratch: Option<Scratch>,
}

impl Lab {
    /// The shared Kafka with this many brokers, its Prometheus, and a new namespace.
    pub fn stage(&self, brokers: BrokerId) -> Result<Stage> {
        let (shared, namespace) = self.with_namespace(|| self.kafka_and_prometheus(brokers))?;
        Ok(Stage { kafka: shared.0, prometheus: shared.1, namespace })
    }

    /// The same around a cluster of the scenario's own, which costs the time to start it.
    pub fn stage_on(&self, spec: KafkaSpec) -> Result<Stage> {
        let (kafka, namespace) = self.with_namespace(|| self.own_kafka(spec))?;
        Ok(Stage { prometheus: Arc::new(Prometheus::scraping(&[&kafka])?), kafka, namespace })
    }

    fn with_namespace<T>(&self, meanwhile: impl FnOnce() -> Result<T>) -> Result<(T, Namespace)> {
        thread::scope(|scope| {
            let namespace = scope.spawn(|| self.namespace());
            Ok((meanwhile()?, namespace.join().map_err(|_| anyhow!("starting Kubernetes panicked"))??))
        })
    }

    /// The shared cluster of [`KafkaSpec::new`], with exactly this many brokers, no topic and no dynamic config.
    pub fn kafka(&self, brokers: BrokerId) -> Result<Arc<Kafka>> {
        Ok(self.kafka_and_prometheus(brokers)?.0)
    }

    /// The same, and the Prometheus that scrapes it, with no sample from an earlier scenario.
    pub fn kafka_and_prometheus(&self, brokers: BrokerId) -> Result<(Arc<Kafka>, Arc<Prometheus>)> {
        ensure!(brokers >= 3, "the shared Kafka has at least three brokers, which its internal topics need");
        let asked_before = std::mem::replace(&mut locked(&self.scene).uses_shared_kafka, true);
        ensure!(!asked_before, "a scenario may ask for the shared Kafka only once, since that resets it");
        let mut slot = locked(&self.kafka);
        let reused = slot.take().filter(|SharedKafka { kafka, prometheus }| {
            let reset = kafka.reset(brokers).and_then(|()| prometheus.reset());
            reset
                .inspect_err(|error| eprintln!("starting a new Kafka, as the old one failed to reset: {error:#}"))
                .is_ok()
        });
        let shared = slot.insert(match reused {
            Some(shared) => shared,
            None => {
                let kafka = Arc::new(KafkaSpec::new(brokers).start()?);
                SharedKafka { prometheus: Arc::new(Prometheus::scraping(&[&kafka])?), kafka }
            }
        });
        locked(&self.scene).clusters.push(Arc::clone(&shared.kafka));
        Ok((Arc::clone(&shared.kafka), Arc::clone(&shared.prometheus)))
    }

    /// A cluster that ends with the scenario.
    pub fn own_kafka(&self, spec: KafkaSpec) -> Result<Arc<Kafka>> {
        let kafka = Arc::new(spec.start()?);
        locked(&self.scene).clusters.push(Arc::clone(&kafka));
        Ok(kafka)
    }

    /// The shared API server, running.
    pub fn kubernetes(&self) -> Result<Arc<Kubernetes>> {
        let mut slot = locked(&self.kubernetes);
        let kubernetes = match &*slot {
            Some(kubernetes) => kubernetes,
            None => slot.insert(Arc::new(Kubernetes::launch()?)),
        };
        kubernetes.start()?;
        Ok(Arc::clone(kubernetes))
    }

    /// A new namespace on the shared API server, which has Evenkeel's CRDs.
    pub fn namespace(&self) -> Result<Namespace> {
        let kubernetes = self.kubernetes()?;
        kubernetes.install_crds()?;
        let namespace = Namespace::create(kubernetes)?;
        locked(&self.scene).namespaces.push(namespace.clone());
        Ok(namespace)
    }

    /// A path in the scenario's own folder.
    pub fn path(&self, name: &str) -> Result<PathBuf> {
        let mut scene = locked(&self.scene);
        match &scene.scratch {
            Some(scratch) => Ok(scratch.path(name)),
            None => Ok(scene.scratch.insert(Scratch::new()?).path(name)),
        }
    }

    /// Writes a file into the scenario's own folder.
    pub fn file(&self, name: &str, content: impl AsRef<[u8]>) -> Result<PathBuf> {
        let path = self.path(name)?;
        fs::write(&path, content)?;
        Ok(path)
    }

    /// Runs `evenkeel` to its end in the scenario's own folder, so that its files go by their bare names.
    pub fn cli(&self, arguments: &[impl AsRef<OsStr>]) -> Result<Outcome> {
        run(evenkeel()?.current_dir(self.path("")?).args(arguments))
    }

    /// The same in the background.
    pub fn start_cli(&self, arguments: &[impl AsRef<OsStr>]) -> Result<Process> {
        let name = paths::unique_name("cli");
        locked(&self.scene).commands.push(name.clone());
        Process::start(&name, evenkeel()?.current_dir(self.path("")?).args(arguments))
    }

    pub(crate) fn end_scenario(&self) {
        *locked(&self.scene) = Scene::default();
    }

    /// What the scenario's clusters, resources and operators have to say, for the report of a failure.
    pub fn diagnosis(&self) -> String {
        let scene = locked(&self.scene);
        let kafka = scene.clusters.iter().map(|kafka| describe_kafka(kafka));
        let parts = kafka.chain(scene.namespaces.iter().map(describe_namespace));
        let mut text: String =
            parts.map(|part| part.unwrap_or_else(|error| format!("(no answer: {error:#})\n"))).collect();
        if let Ok(logs) = paths::logs() {
            let end_of = |name| format!("--- the end of {name}.log\n{}\n", tail(&logs.join(format!("{name}.log")), 25));
            text.extend(scene.commands.iter().map(end_of));
            text += &format!("The logs are in {}\n", logs.display());
        }
        text
    }
}

fn describe_kafka(kafka: &Kafka) -> Result<String> {
    let (admin, mut text) = (kafka.admin(), String::new());
    let metadata = admin.metadata()?;
    writeln!(text, "--- {}, with brokers {:?}", kafka.name(), metadata.brokers.keys())?;
    for ((topic, index), it) in metadata.partitions.iter().take(30) {
        writeln!(text, "{topic}-{index}: on {:?}, in sync {:?}, leader {:?}", it.replicas, it.isr, it.leader)?;
    }
    writeln!(text, "reassignments: {:?}\nthrottles: {:?}", admin.reassignments().ok(), admin.throttles().ok())?;
    Ok(text)
}

fn describe_namespace(namespace: &Namespace) -> Result<String> {
    let mut text = String::new();
    for kind in [Kind::POLICY, Kind::PLAN, Kind::MAINTENANCE, Kind::SCALER] {
        for object in namespace.list(kind).unwrap_or_default().iter().rev().take(4) {
            writeln!(text, "--- {}/{}\n{}", kind.plural, object.name(), object.summary())?;
        }
    }
    let prefix = Operator::log_prefix(namespace);
    for entry in fs::read_dir(paths::logs()?)?.flatten() {
        if entry.file_name().to_string_lossy().starts_with(&prefix) {
            writeln!(text, "--- the end of {}\n{}", entry.file_name().display(), tail(&entry.path(), 25))?;
        }
    }
    Ok(text)
}
