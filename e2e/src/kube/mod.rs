//! A real Kubernetes API server on etcd. There is no kubelet, so no pod ever runs.

mod adapter;
mod audit;
mod namespace;
mod object;

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Mutex, OnceLock};

use anyhow::{Context, Result};
use reqwest::{Certificate, Client};
use serde_json::{Value, json};

pub use adapter::MetricsAdapter;
pub use audit::ApiWrite;
pub use namespace::Namespace;
pub use object::{Kind, Object};

use crate::paths::{self, Scratch, unique_name};
use crate::process::{Outcome, Process, run, run_with_input};
use crate::product::evenkeel;
use crate::wait::wait_until;
use crate::{http, locked, ports};

const CERTIFICATE: &str = "certificates/apiserver.crt";

pub struct Kubernetes {
    name: String,
    address: SocketAddr,
    etcd_address: SocketAddr,
    admin_token: String,
    client: OnceLock<Client>,
    has_crds: Mutex<bool>,
    api_server: Mutex<Option<Process>>,
    _etcd: Process,
    scratch: Scratch,
}

impl Kubernetes {
    pub fn launch() -> Result<Self> {
        let (name, scratch, etcd_address) = (unique_name("kubernetes"), Scratch::new()?, ports::free_address()?);
        let (clients, peers) = (format!("http://{etcd_address}"), format!("http://{}", ports::free_address()?));
        let mut etcd = Command::new(paths::program("etcd")?);
        etcd.args(["--listen-client-urls", &clients, "--advertise-client-urls", &clients]);
        etcd.args(["--listen-peer-urls", &peers, "--initial-advertise-peer-urls", &peers]);
        etcd.arg(format!("--initial-cluster=default={peers}")).arg("--unsafe-no-fsync");
        let etcd = Process::start(&format!("{name}-etcd"), etcd.arg("--data-dir").arg(scratch.path("etcd")))?;

        let openssl = |arguments: &[&str]| run(Command::new(paths::program("openssl")?).args(arguments))?.success();
        scratch.write("service-accounts.key", openssl(&["genrsa", "2048"])?)?;
        let admin_token = openssl(&["rand", "-hex", "16"])?.trim().to_owned();
        scratch.write("tokens.csv", format!("{admin_token},admin,admin,system:masters\n"))?;
        scratch.write(audit::POLICY_FILE, audit::policy().to_string())?;
        let kubernetes = Self {
            name,
            address: ports::free_address()?,
            etcd_address,
            admin_token,
            client: OnceLock::new(),
            has_crds: Mutex::new(false),
            api_server: Mutex::default(),
            _etcd: etcd,
            scratch,
        };
        kubernetes.start()?;
        let config = kubernetes.kubeconfig_text(kubernetes.address, &kubernetes.admin_token, "default");
        kubernetes.scratch.write("kubeconfig", config)?;
        Ok(kubernetes)
    }

    /// Starts the API server again, with all that it stored. Does nothing while it runs.
    pub fn start(&self) -> Result<()> {
        let mut slot = locked(&self.api_server);
        if slot.is_some() {
            return Ok(());
        }
        let mut command = Command::new(paths::program("kube-apiserver")?);
        command.current_dir(self.scratch.path("")).env("GOGC", "200").args([
            &format!("--etcd-servers=http://{}", self.etcd_address),
            &format!("--secure-port={}", self.address.port()),
            &format!("--audit-policy-file={}", audit::POLICY_FILE),
            &format!("--audit-log-path={}", audit::LOG_FILE),
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--cert-dir=certificates",
            "--service-account-key-file=service-accounts.key",
            "--service-account-signing-key-file=service-accounts.key",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--service-cluster-ip-range=10.0.0.0/24",
            // Nothing here makes the default ServiceAccount that this plug-in wants of every Pod.
            "--disable-admission-plugins=ServiceAccount",
        ]);
        let process = slot.insert(Process::start(&format!("{}-apiserver", self.name), &mut command)?);
        wait_until("the API server is ready", || {
            process.check_alive()?;
            self.get_text("/readyz").map(drop)
        })
    }

    /// Kills the API server. To take it from one operator only, see [`Namespace::kubeconfig_through`].
    pub fn stop(&self) {
        locked(&self.api_server).take();
    }

    /// Runs the controllers for HorizontalPodAutoscalers and garbage collection, until the result is dropped.
    pub fn controller_manager(&self) -> Result<Process> {
        let mut command = Command::new(paths::program("kube-controller-manager")?);
        command.arg("--kubeconfig").arg(self.kubeconfig()).args([
            "--controllers=horizontalpodautoscaling,garbagecollector",
            "--horizontal-pod-autoscaler-sync-period=2s",
            "--leader-elect=false",
            "--secure-port=0",
        ]);
        Process::start(&format!("{}-controller-manager", self.name), &mut command)
    }

    /// Installs what `evenkeel crds` prints, once.
    pub fn install_crds(&self) -> Result<()> {
        let mut has_crds = locked(&self.has_crds);
        if !*has_crds {
            let crds = run(evenkeel()?.arg("crds"))?.success()?;
            self.kubectl_with_input(&["apply", "--server-side", "--filename=-"], &crds)?.success()?;
            self.kubectl(&["wait", "--for=condition=Established", "--timeout=120s", "crd", "--all"])?.success()?;
            *has_crds = true;
        }
        Ok(())
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The administrator's.
    pub fn kubeconfig(&self) -> PathBuf {
        self.scratch.path("kubeconfig")
    }

    pub fn kubectl(&self, arguments: &[&str]) -> Result<Outcome> {
        self.kubectl_with_input(arguments, "")
    }

    pub fn kubectl_with_input(&self, arguments: &[&str], input: &str) -> Result<Outcome> {
        let mut command = Command::new(paths::program("kubectl")?);
        command.env("KUBECONFIG", self.kubeconfig()).env("KUBECACHEDIR", self.scratch.path("kubectl-cache"));
        run_with_input(command.args(arguments), input)
    }

    /// Reads an API path directly. That is far cheaper than `kubectl`, and so suits polling.
    pub fn get(&self, path: &str) -> Result<Value> {
        Ok(serde_json::from_str(&self.get_text(path)?)?)
    }

    fn get_text(&self, path: &str) -> Result<String> {
        http::send(self.client()?.get(format!("https://{}{path}", self.address)).bearer_auth(&self.admin_token))
    }

    fn client(&self) -> Result<&Client> {
        if let Some(client) = self.client.get() {
            return Ok(client);
        }
        let chain = Certificate::from_pem_bundle(&fs::read(self.scratch.path(CERTIFICATE))?)?;
        let authority = chain.into_iter().nth(1).context("the API server has not written its certificate yet")?;
        let client = http::client_builder().tls_certs_only([authority]).build()?;
        Ok(self.client.get_or_init(|| client))
    }

    fn kubeconfig_text(&self, server: SocketAddr, token: &str, namespace: &str) -> String {
        let cluster =
            json!({"server": format!("https://{server}"), "certificate-authority": self.scratch.path(CERTIFICATE)});
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "lab",
            "clusters": [{"name": "lab", "cluster": cluster}],
            "users": [{"name": "lab", "user": {"token": token}}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab", "namespace": namespace}}],
        });
        config.to_string()
    }
}
