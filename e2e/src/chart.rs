//! The Helm chart, as the real `helm` renders it.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::Value;

use crate::kube::Namespace;
use crate::paths;
use crate::process::{Outcome, run_with_input};

/// The name of the release, and so of its ServiceAccount and Deployment.
pub const RELEASE: &str = "evenkeel";

pub fn folder() -> PathBuf {
    paths::repository().join("charts/evenkeel")
}

/// Runs `helm` with these values on its standard input, for `--values=-`.
pub fn helm(kubeconfig: &Path, arguments: &[&str], values: &Value) -> Result<Outcome> {
    let mut command = Command::new(paths::program("helm")?);
    command
        .current_dir(paths::repository())
        .env("KUBECONFIG", kubeconfig)
        .env("KUBECACHEDIR", paths::logs()?.join("helm"));
    run_with_input(command.args(arguments), &values.to_string())
}

/// The manifests of a release in this namespace, without the CRDs.
pub fn template(namespace: &str, values: &Value) -> Result<Outcome> {
    let arguments = ["template", RELEASE, "charts/evenkeel", "--values=-", "--set=crds.enabled=false"];
    helm(Path::new("/dev/null"), &[&arguments[..], &["--namespace", namespace]].concat(), values)
}

pub fn documents(yaml: &str) -> Result<Vec<Value>> {
    let all: Result<Vec<_>, _> = serde_yaml::Deserializer::from_str(yaml).map(Value::deserialize).collect();
    Ok(all?.into_iter().filter(|document| !document.is_null()).collect())
}

pub fn of_kind<'a>(documents: &'a [Value], kind: &str) -> Result<&'a Value> {
    documents.iter().find(|document| document["kind"] == kind).with_context(|| format!("there is no {kind}"))
}

/// Applies a release's ServiceAccount and roles, and returns its Deployment, which no kubelet would run.
pub fn grant_rights(namespace: &Namespace, values: &Value) -> Result<Value> {
    let all = documents(&template(namespace.name(), values)?.success()?)?;
    let is_right = |it: &&Value| it["kind"] == "ServiceAccount" || it["apiVersion"] == "rbac.authorization.k8s.io/v1";
    let rights: Vec<_> = all.iter().filter(is_right).map(Value::to_string).collect();
    let apply = ["apply", "--server-side", "--validate=false", "--filename=-"];
    namespace.kubernetes().kubectl_with_input(&apply, &rights.join("\n"))?.success()?;
    of_kind(&all, "Deployment").cloned()
}

/// Gives a command the arguments and environment of the Deployment's container, as a pod of this name would have
/// them. Only the address to listen on is left out.
pub fn act_as_pod(command: &mut Command, deployment: &Value, pod: &str) -> Result<()> {
    let container = &deployment["spec"]["template"]["spec"]["containers"][0];
    let arguments: Vec<String> = serde_json::from_value(container["args"].clone())?;
    command.args(arguments.iter().filter(|argument| !argument.starts_with("--listen=")));
    for variable in container["env"].as_array().context("the container has no environment")? {
        let own_name = (variable["valueFrom"]["fieldRef"]["fieldPath"] == "metadata.name").then_some(pod);
        let (name, value) =
            variable["name"].as_str().zip(variable["value"].as_str().or(own_name)).context("bad env")?;
        command.env(name, value);
    }
    Ok(())
}
