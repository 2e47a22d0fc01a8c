//! A link of limited rate for each broker, in the network namespace that `e2e/benchmark` makes.
//!
//! It limits what a broker sends from its listener, which is where copies and acknowledgements meet.

use std::collections::BTreeMap;
use std::process::Command;
use std::{env, fs};

use anyhow::{Result, ensure};

use crate::admin::BrokerId;
use crate::kafka::Kafka;
use crate::process::run_with_input;

/// Dropping it lifts the limits.
pub struct Links {
    ports: BTreeMap<BrokerId, u16>,
}

impl Links {
    /// Puts each running broker behind a link of this many bytes a second. Only one cluster can have links at a time.
    pub fn limit(kafka: &Kafka, rate: u64) -> Result<Self> {
        let brokers = kafka.admin().running_brokers();
        let ports = brokers.into_iter().map(|id| Ok((id, kafka.address(id)?.port()))).collect::<Result<_>>()?;
        tc("qdisc add dev lo root handle 1: htb\n")?;
        let links = Self { ports };
        links.set_rate(rate)?;
        for port in links.ports.values() {
            tc(&format!(
                "qdisc add dev lo parent 1:{port:x} pfifo limit 50\n\
                 filter add dev lo parent 1: protocol ip u32 match ip sport {port} 0xffff flowid 1:{port:x}\n"
            ))?;
        }
        Ok(links)
    }

    pub fn set_rate(&self, rate: u64) -> Result<()> {
        self.ports.keys().try_for_each(|&broker| self.set_rate_of(broker, rate))
    }

    pub fn set_rate_of(&self, broker: BrokerId, rate: u64) -> Result<()> {
        let shape = format!("htb rate {}bit burst 128k cburst 128k quantum 9100", rate * 8);
        tc(&format!("class replace dev lo parent 1: classid 1:{:x} {shape}\n", self.ports[&broker]))
    }
}

impl Drop for Links {
    fn drop(&mut self) {
        if let Err(error) = tc("qdisc del dev lo root\n") {
            eprintln!("the links stay limited: {error:#}");
        }
    }
}

/// Fails anywhere but in the benchmark's namespace, so that the machine's own network is never slowed.
pub fn check_own_network() -> Result<()> {
    let (named, actual) = (env::var_os("EVENKEEL_OWN_NETWORK"), fs::read_link("/proc/self/ns/net")?);
    ensure!(named.is_some_and(|named| named == actual), "this needs a network of its own; run ./e2e/benchmark");
    let devices = fs::read_to_string("/proc/self/net/dev")?;
    let names: Vec<_> = devices.lines().filter_map(|line| Some(line.split_once(':')?.0.trim())).collect();
    ensure!(names == ["lo"], "links are limited only where there is nothing but loopback, and here are {names:?}");
    Ok(())
}

fn tc(commands: &str) -> Result<()> {
    check_own_network()?;
    run_with_input(Command::new("tc").args(["-batch", "-"]), commands)?.success().map(drop)
}
