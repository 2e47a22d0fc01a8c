//! The `evenkeel` binary, as a command and as a running operator.

use std::net::SocketAddr;
use std::ops::{Deref, DerefMut};
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::kube::Namespace;
use crate::paths::unique_name;
use crate::process::Process;
use crate::wait::wait_until;
use crate::{chart, http, ports};

pub const SAMPLE_FOR: &str = "EVENKEEL_SAMPLE_FOR";

/// The binary under test: the one that `EVENKEEL_BINARY` names, or else the one that was built with this program.
pub fn binary() -> Result<PathBuf> {
    if let Some(path) = std::env::var_os("EVENKEEL_BINARY") {
        return Ok(std::path::absolute(path)?);
    }
    let this = std::env::current_exe()?;
    let mut beside = this.ancestors().skip(1).take(2).map(|folder| folder.join("evenkeel"));
    beside.find(|path| path.is_file()).context("evenkeel is not built; run `cargo build --workspace`")
}

/// A command for [`crate::process::run`] or [`Process::start`]. It cannot find the developer's own clusters.
pub fn evenkeel() -> Result<Command> {
    let mut command = Command::new(binary()?);
    command.env("KUBECONFIG", "/dev/null").env_remove("KUBERNETES_SERVICE_HOST");
    command.env("AWS_EC2_METADATA_DISABLED", "true");
    // A shorter time, since nearly every command would otherwise begin with a wait of 10 s.
    command.env(SAMPLE_FOR, "0");
    for proxy in ["http_proxy", "https_proxy", "all_proxy"] {
        command.env_remove(proxy).env_remove(proxy.to_uppercase());
    }
    Ok(command)
}

/// `evenkeel operator`, which watches one namespace and keeps its Leases and journals there. It is also a
/// [`Process`], with `kill`, `terminate`, `signal` and `log`.
pub struct Operator {
    address: SocketAddr,
    process: Process,
}

impl Operator {
    /// Always under the same identity, like a restarted pod, so it need not wait for a killed one's Leases.
    pub fn start(namespace: &Namespace) -> Result<Self> {
        Self::start_as(namespace, "lab", |_| {})
    }

    /// Another replica. The caller may add arguments or change the environment, `KUBECONFIG` included.
    pub fn start_as(namespace: &Namespace, identity: &str, adjust: impl FnOnce(&mut Command)) -> Result<Self> {
        Self::start_with(namespace, identity, json!({}), adjust)
    }

    /// With values for the chart, which gives it its rights, its arguments and its environment.
    pub fn start_with(
        namespace: &Namespace,
        identity: &str,
        values: Value,
        adjust: impl FnOnce(&mut Command),
    ) -> Result<Self> {
        let (deployment, address) = (chart::grant_rights(namespace, &values)?, ports::free_address()?);
        let mut command = evenkeel()?;
        chart::act_as_pod(&mut command, &deployment, identity)?;
        command.arg(format!("--listen={address}")).env("KUBECONFIG", namespace.kubeconfig_as(chart::RELEASE)?);
        adjust(&mut command);
        let process = Process::start(&unique_name(&Self::log_prefix(namespace)), &mut command)?;
        let mut operator = Self { address, process };
        wait_until("the operator is up", || {
            operator.check_alive()?;
            operator.get("/healthz")
        })?;
        Ok(operator)
    }

    pub(crate) fn log_prefix(namespace: &Namespace) -> String {
        format!("{}-operator", namespace.name())
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Reads one of its HTTP endpoints.
    pub fn get(&self, path: &str) -> Result<String> {
        http::get(&format!("http://{}{path}", self.address))
    }
}

impl Deref for Operator {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for Operator {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}
