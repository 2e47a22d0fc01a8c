//! The two clusters that the contract runs on: the model, and the real one that an end-to-end scenario has started.

use std::{
    cell::RefCell,
    env,
    io::{BufRead, BufReader, Write as _},
    net::TcpStream,
    thread,
    time::{Duration, Instant},
};

use futures::FutureExt;
use tokio::runtime::Runtime;

use super::{Rig, keeps_the_contract};
use crate::{
    kafka::KafkaCluster,
    model::{connection::KafkaConnection, ids::BrokerId, settings::Settings},
    sim::{
        dice::Dice,
        driver::Sim,
        kafka::{Kafka, NewTopic, Version, ids},
        ports::Port,
        world::World,
    },
};

const PAUSE: Duration = Duration::from_millis(100);

/// Its engine never gets a pass.
struct Model {
    sim: Sim,
    port: Port,
}

impl Rig for Model {
    type Cluster = Port;

    fn cluster(&self) -> &Port {
        &self.port
    }

    fn version(&self) -> Version {
        self.sim.world().kafka.version
    }

    fn block_on<T>(&self, call: impl Future<Output = T>) -> T {
        call.now_or_never().expect("no call is slow here")
    }

    fn clock(&self) -> Duration {
        self.sim.now()
    }

    fn pause(&self) {
        let kafka = &mut self.sim.world().kafka;
        kafka.advance_to(kafka.now + PAUSE);
    }

    fn create_topic(&self, name: &str, size: u64, partitions: &[&[i32]]) {
        let kafka = &mut self.sim.world().kafka;
        kafka.create_topic(NewTopic::new(name, partitions.iter().map(|replicas| (ids(replicas), size))));
    }

    fn delete_topic(&self, name: &str) {
        self.sim.world().kafka.delete_topic(&name.into());
    }

    fn stop(&self, broker: i32) {
        self.sim.world().kafka.stop(BrokerId(broker));
    }

    fn start(&self, broker: i32) {
        self.sim.world().kafka.start(BrokerId(broker));
    }
}

#[test]
fn the_model_of_every_version_keeps_the_contract() {
    for version in Version::ALL {
        let mut kafka = Kafka::new(version);
        kafka.election_interval = None;
        ids(&[0, 1, 2, 3]).into_iter().for_each(|broker| kafka.add_broker(broker, None));
        let sim = Sim::new(World::new(kafka, Dice::new(0)), Settings::default());
        keeps_the_contract(&Model { port: sim.port(0), sim });
    }
}

struct Real {
    cluster: KafkaCluster,
    version: Version,
    runtime: Runtime,
    began: Instant,
    /// The scenario carries out one order for each line, and answers `ok`.
    control: RefCell<BufReader<TcpStream>>,
}

impl Real {
    fn order(&self, line: String) {
        let (mut control, mut answer) = (self.control.borrow_mut(), String::new());
        writeln!(control.get_mut(), "{line}").unwrap();
        control.read_line(&mut answer).unwrap();
        assert_eq!(answer.trim(), "ok", "{line}");
    }
}

impl Rig for Real {
    type Cluster = KafkaCluster;

    fn cluster(&self) -> &KafkaCluster {
        &self.cluster
    }

    fn version(&self) -> Version {
        self.version
    }

    fn block_on<T>(&self, call: impl Future<Output = T>) -> T {
        self.runtime.block_on(call)
    }

    fn clock(&self) -> Duration {
        self.began.elapsed()
    }

    fn pause(&self) {
        thread::sleep(PAUSE);
    }

    fn create_topic(&self, name: &str, size: u64, partitions: &[&[i32]]) {
        self.order(format!("create {name} {size} {}", serde_json::to_string(partitions).unwrap()));
    }

    fn delete_topic(&self, name: &str) {
        self.order(format!("delete {name}"));
    }

    fn stop(&self, broker: i32) {
        self.order(format!("stop {broker}"));
    }

    fn start(&self, broker: i32) {
        self.order(format!("start {broker}"));
    }
}

#[test]
#[ignore = "needs a real cluster: run ./e2e/test contract"]
fn a_real_cluster_keeps_the_contract() {
    let variable = |name| env::var(name).unwrap_or_else(|_| panic!("{name} is not set: run ./e2e/test contract"));
    let model = variable("CONTRACT_MODEL");
    let version = Version::ALL.into_iter().find(|version| format!("{version:?}") == model);
    let bootstrap_servers = variable("CONTRACT_BOOTSTRAP").split(',').map(str::to_owned).collect();
    let runtime = Runtime::new().unwrap();
    let connect = async { KafkaCluster::new(KafkaConnection { bootstrap_servers, ..KafkaConnection::default() }) };
    keeps_the_contract(&Real {
        cluster: runtime.block_on(connect).unwrap(),
        version: version.unwrap_or_else(|| panic!("{model} is none of {:?}", Version::ALL)),
        runtime,
        began: Instant::now(),
        control: RefCell::new(BufReader::new(TcpStream::connect(variable("CONTRACT_CONTROL")).unwrap())),
    });
}
