//! Runs the simulator's contract tests, which its model of Kafka passes, against real brokers.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::{env, thread};

use evenkeel_e2e::paths::repository;
use evenkeel_e2e::prelude::*;
use evenkeel_e2e::process::run;

const TEST: &str = "sim::contract::rigs::a_real_cluster_keeps_the_contract";

pub fn scenarios() -> Vec<Scenario> {
    let other = |version: &'static str, quorum, model: &'static str| {
        let spec = KafkaSpec::new(4).version(version).quorum(quorum).exporter(Exporter::Off);
        let name = format!("{}_{version}_behaves_like_its_model", format!("{quorum:?}").to_lowercase());
        Scenario::new(module_path!(), &name, move |lab| behaves_like(&*lab.own_kafka(spec)?, model)).slow()
    };
    vec![
        scenario!(real_brokers_behave_like_the_model),
        other("4.4.0", Quorum::Combined, "Kraft43"),
        other("3.9.1", Quorum::Combined, "Kraft39"),
        other("3.3.2", Quorum::Combined, "Kraft37"),
        other("3.9.1", Quorum::ZooKeeper, "ZooKeeper39"),
        other("2.8.2", Quorum::ZooKeeper, "ZooKeeper28"),
    ]
}

fn real_brokers_behave_like_the_model(lab: &Lab) -> Result<()> {
    behaves_like(&*lab.kafka(4)?, "Kraft43")
}

/// `model` names the simulator's version that a cluster of four brokers should match.
fn behaves_like(kafka: &Kafka, model: &str) -> Result<()> {
    let control = TcpListener::bind("127.0.0.1:0")?;
    let address = control.local_addr()?;
    let mut cargo = Command::new(env::var("CARGO").unwrap_or("cargo".to_owned()));
    // Some build scripts watch what Cargo has set for this test, and would run again.
    for (name, _) in
        env::vars().filter(|(name, _)| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"))
    {
        cargo.env_remove(name);
    }
    cargo.current_dir(repository()).args(["test", "--locked", "--workspace", "--bin", "evenkeel"]);
    cargo.args(["--", "--ignored", "--exact", TEST]).env("CONTRACT_CONTROL", address.to_string());
    cargo.env("CONTRACT_BOOTSTRAP", kafka.bootstrap()).env("CONTRACT_MODEL", model);
    let outcome = thread::scope(|scope| {
        let tests = scope.spawn(|| {
            let outcome = run(&mut cargo);
            // Ends the wait below if the test never called.
            drop(TcpStream::connect(address));
            outcome
        });
        obey(kafka, control.accept()?.0)?;
        tests.join().ok().context("running cargo panicked")?
    })?;
    let output = outcome.success()?;
    ensure!(output.contains("1 passed"), "{output}");
    Ok(())
}

/// Does what the tests cannot do through the product's own client.
fn obey(kafka: &Kafka, mut control: TcpStream) -> Result<()> {
    for line in BufReader::new(control.try_clone()?).lines() {
        let line = line?;
        match line.split(' ').collect::<Vec<_>>()[..] {
            ["create", topic, size, replicas] => {
                let (replicas, size): (Vec<Vec<BrokerId>>, u64) = (serde_json::from_str(replicas)?, size.parse()?);
                kafka.admin().create_topic(topic, &replicas, &[("min.insync.replicas", "1")])?;
                if size > 0 {
                    Traffic::start(kafka)?.fill(topic, vec![size; replicas.len()])?;
                }
            }
            ["delete", topic] => kafka.admin().delete_topics(&[topic])?,
            ["stop", broker] => kafka.stop(broker.parse()?)?,
            ["start", broker] => kafka.start(broker.parse()?)?,
            _ => bail!("{line:?} is no order"),
        }
        writeln!(control, "ok")?;
    }
    Ok(())
}
