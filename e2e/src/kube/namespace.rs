//! A namespace of one scenario's own, so that nothing in Kubernetes needs cleaning up after it.

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use serde_json::Value;

use super::{ApiWrite, CERTIFICATE, Kind, Kubernetes, Object, audit};
use crate::paths::unique_name;
use crate::process::Outcome;
use crate::wait::wait_until;

#[derive(Clone)]
pub struct Namespace {
    name: String,
    kubernetes: Arc<Kubernetes>,
}

impl Namespace {
    pub fn create(kubernetes: Arc<Kubernetes>) -> Result<Self> {
        let name = unique_name("lab");
        kubernetes.kubectl(&["create", "namespace", &name])?.success()?;
        Ok(Self { name, kubernetes })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn kubernetes(&self) -> &Kubernetes {
        &self.kubernetes
    }

    /// The administrator's, with this namespace as its default.
    pub fn kubeconfig(&self) -> Result<PathBuf> {
        self.kubeconfig_through(self.kubernetes.address)
    }

    /// The same through another address, such as that of a [`crate::Relay`] to the API server.
    pub fn kubeconfig_through(&self, server: SocketAddr) -> Result<PathBuf> {
        self.write_kubeconfig(server, &self.kubernetes.admin_token)
    }

    /// One with only the rights of a ServiceAccount of this namespace.
    pub fn kubeconfig_as(&self, service_account: &str) -> Result<PathBuf> {
        let token = self.kubectl(&["create", "token", service_account])?.success()?;
        self.write_kubeconfig(self.kubernetes.address, token.trim())
    }

    /// Fills a folder with the files that a kubelet gives a pod of this ServiceAccount.
    pub fn write_pod_files(&self, service_account: &str, folder: &Path) -> Result<()> {
        fs::create_dir_all(folder)?;
        fs::write(folder.join("token"), self.kubectl(&["create", "token", service_account])?.success()?.trim())?;
        fs::write(folder.join("ca.crt"), fs::read(self.kubernetes.scratch.path(CERTIFICATE))?)?;
        Ok(fs::write(folder.join("namespace"), &self.name)?)
    }

    fn write_kubeconfig(&self, server: SocketAddr, token: &str) -> Result<PathBuf> {
        let config = self.kubernetes.kubeconfig_text(server, token, &self.name);
        self.kubernetes.scratch.write(&unique_name("kubeconfig"), config)
    }

    pub fn kubectl(&self, arguments: &[&str]) -> Result<Outcome> {
        self.kubectl_with_input(arguments, "")
    }

    pub fn kubectl_with_input(&self, arguments: &[&str], input: &str) -> Result<Outcome> {
        self.kubernetes.kubectl_with_input(&[&["--namespace", &self.name], arguments].concat(), input)
    }

    pub fn apply(&self, object: &Value) -> Result<()> {
        self.try_apply(object)?.success().map(drop)
    }

    /// For objects that the API server may refuse.
    pub fn try_apply(&self, object: &Value) -> Result<Outcome> {
        self.kubectl_with_input(&["apply", "--filename=-"], &object.to_string())
    }

    /// Applies a JSON merge patch.
    pub fn patch(&self, kind: Kind, name: &str, patch: Value) -> Result<()> {
        self.kubectl(&["patch", kind.plural, name, "--type=merge", "--patch", &patch.to_string()])?.success().map(drop)
    }

    pub fn annotate(&self, kind: Kind, name: &str, key: &str, value: &str) -> Result<()> {
        self.patch(kind, name, serde_json::json!({"metadata": {"annotations": {key: value}}}))
    }

    /// Does not wait for finalizers.
    pub fn delete(&self, kind: Kind, name: &str) -> Result<()> {
        self.kubectl(&["delete", kind.plural, name, "--wait=false"])?.success().map(drop)
    }

    pub fn get(&self, kind: Kind, name: &str) -> Result<Object> {
        Ok(Object(self.kubernetes.get(&format!("{}/{name}", self.path(kind)))?))
    }

    /// Oldest first, to the second.
    pub fn list(&self, kind: Kind) -> Result<Vec<Object>> {
        let list = self.kubernetes.get(&self.path(kind))?;
        let mut objects: Vec<_> = list["items"].as_array().context("not a list")?.iter().cloned().map(Object).collect();
        objects.sort_by_key(|object| object["metadata"]["creationTimestamp"].to_string());
        Ok(objects)
    }

    /// Every write that this namespace's ServiceAccounts, and so its operators, have sent. Oldest first.
    pub fn writes(&self) -> Result<Vec<ApiWrite>> {
        audit::writes_from(&self.kubernetes.scratch.path(audit::LOG_FILE), &self.name)
    }

    /// Waits until a condition is `True`, `False` or `Unknown`.
    pub fn wait_for(&self, kind: Kind, name: &str, condition: &str, status: &str) -> Result<Object> {
        wait_until(&format!("{name} has {condition}={status}"), || {
            let object = self.get(kind, name)?;
            object.check_condition(condition, status)?;
            Ok(object)
        })
    }

    /// Waits until a condition matches a regular expression; see [`Object::summary`].
    pub fn wait_until_says(&self, kind: Kind, name: &str, pattern: &str) -> Result<Object> {
        wait_until(&format!("{name} says /{pattern}/"), || {
            let object = self.get(kind, name)?;
            object.check_says(pattern)?;
            Ok(object)
        })
    }

    fn path(&self, kind: Kind) -> String {
        format!("{}/namespaces/{}/{}", kind.api, self.name, kind.plural)
    }
}
