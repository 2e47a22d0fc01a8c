//! Installing with Helm and with Kustomize.

use std::process::Command;

use evenkeel_e2e::chart::{self, RELEASE, documents, of_kind, template};
use evenkeel_e2e::paths::{self, repository};
use evenkeel_e2e::prelude::*;
use evenkeel_e2e::process::run;

use super::read;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario!(helm_installs_upgrades_and_uninstalls_and_keeps_the_policies),
        scenario!(values_are_checked_and_those_of_the_gitops_examples_pass),
        scenario!(the_plain_manifests_are_the_charts),
    ]
}

fn helm_installs_upgrades_and_uninstalls_and_keeps_the_policies(lab: &Lab) -> Result<()> {
    // One of its own, since the shared one already has the CRDs.
    let kubernetes = Kubernetes::launch()?;
    kubernetes.start()?;
    let kubectl = |line: &str| kubernetes.kubectl(&line.split(' ').collect::<Vec<_>>());
    let helm = |arguments: &[&str], values: Value| {
        chart::helm(&kubernetes.kubeconfig(), &[arguments, &["--namespace=evenkeel"]].concat(), &values)?.success()
    };
    let may = |action: &str| -> Result<bool> {
        Ok(kubectl(&format!("auth can-i {action} --as=system:serviceaccount:evenkeel:{RELEASE}"))?.code == Some(0))
    };
    kubernetes.kubectl(&["apply", "--filename", &format!("{}/kustomize/namespace.yaml", charts())])?.success()?;
    kubectl("create namespace kafka")?.success()?;

    let earlier = earlier_chart(lab)?;
    helm(&["install", RELEASE, &earlier, "--values=-"], json!({"watch": {"namespaces": ["kafka"]}}))?;
    kubectl("wait --for=condition=Established --timeout=120s crd --all")?.success()?;
    let policy = json!({"kafka": {"bootstrapServers": ["kafka.invalid:9092"]}, "coolDown": "1m"});
    let policy = evenkeel_e2e::stage::resource("BalancePolicy", "prod", policy).to_string();
    let apply_policy = || kubernetes.kubectl_with_input(&["apply", "--namespace=kafka", "--filename=-"], &policy);
    ensure!(apply_policy()?.stderr.contains("coolDown"), "the earlier CRD should lack a field");
    wait_until("the Role counts", || may("get secrets --namespace=kafka")?.then_some(()).context("it does not"))?;
    for action in ["list secrets --namespace=kafka", "get secrets --namespace=default", "list nodes"] {
        ensure!(!may(action)?, "the operator may {action}");
    }

    let on = json!({"enabled": true});
    let values = json!({"watch": {"allNamespaces": true, "nodes": true}, "allowedAddresses": [], "networkPolicy": on, "dashboard": on, "krb5Conf": "[realms]\n"});
    helm(&["upgrade", RELEASE, "charts/evenkeel", "--values=-"], values)?;
    wait_until("the upgraded CRD has the field", || apply_policy()?.success())?;
    ensure!(may("watch balancepolicies --all-namespaces")? && may("list nodes")?, "the ClusterRoles are missing");
    kubectl(
        "get --namespace=evenkeel pdb/evenkeel networkpolicy/evenkeel configmap/evenkeel configmap/evenkeel-kerberos",
    )?
    .success()?;
    let deployment = kubernetes.get("/apis/apps/v1/namespaces/evenkeel/deployments/evenkeel")?;
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "it"}, "spec": deployment["spec"]["template"]["spec"]});
    let create = ["create", "--namespace=evenkeel", "--dry-run=server", "--filename=-"];
    kubernetes.kubectl_with_input(&create, &pod.to_string())?.success().context("under the restricted profile")?;

    helm(&["uninstall", RELEASE], json!({}))?;
    kubectl("get --namespace=kafka balancepolicy/prod")?.success().context("the policy went with the chart")?;
    let left =
        kubectl("get deployments,roles,clusterroles --all-namespaces --selector=app.kubernetes.io/name=evenkeel")?;
    ensure!(left.stdout.is_empty(), "the uninstall left {}", left.stdout);
    let plain = kubernetes.kubectl(&["apply", "--server-side", "--kustomize", &format!("{}/kustomize", charts())])?;
    plain.success().map(drop).context("the plain manifests")
}

fn charts() -> String {
    repository().join("charts").display().to_string()
}

/// A copy of the chart whose policy has no `coolDown`.
fn earlier_chart(lab: &Lab) -> Result<String> {
    let copy = lab.path("earlier")?;
    run(Command::new("cp").arg("-r").arg(chart::folder()).arg(&copy))?.success()?;
    let crd = read("crds/balancepolicies.yaml")?.replace(" coolDown:", " formerName:");
    lab.file("earlier/files/crds/balancepolicies.yaml", crd)?;
    Ok(copy.display().to_string())
}

fn values_are_checked_and_those_of_the_gitops_examples_pass(_: &Lab) -> Result<()> {
    for (values, named) in [
        (json!({"replicaCount": 1}), "replicaCount"),
        (json!({"watch": {"namespace": "kafka"}}), "namespace"),
        (json!({"watch": {"namespaces": ["kafka"], "allNamespaces": true}}), "not both"),
        (json!({"watch": {"namespaces": ["a", "b"]}}), "allowedAddresses=[{"),
        (json!({"allowedAddresses": [{"hosts": ["kafka:9092"]}]}), "allowedAddresses"),
    ] {
        let refusal = template("evenkeel", &values)?.exits_with(1)?.stderr;
        ensure!(refusal.contains(named), "the refusal of {values} is: {refusal}");
    }
    let (flux, argo) = (read("charts/flux/evenkeel.yaml")?, read("charts/argocd/applications.yaml")?);
    let (flux, argo) = (documents(&flux)?, documents(&argo)?);
    let argo_values = &of_kind(&argo, "Application")?["spec"]["source"]["helm"]["valuesObject"];
    for values in [&of_kind(&flux, "HelmRelease")?["spec"]["values"], argo_values] {
        ensure!(template("evenkeel", values)?.success()?.contains("--namespace=kafka"), "{values} has no effect");
    }

    let on = json!({"enabled": true, "labels": {"release": "monitoring"}});
    let values = json!({"serviceMonitor": on, "prometheusRule": on, "dashboard": on});
    let all = documents(&template("evenkeel", &values)?.success()?)?;
    let (monitor, service) = (of_kind(&all, "ServiceMonitor")?, of_kind(&all, "Service")?);
    ensure!(monitor["spec"]["endpoints"][0]["port"] == service["spec"]["ports"][0]["name"], "{monitor}");
    ensure!(monitor["metadata"]["labels"]["release"] == "monitoring", "{monitor}");
    ensure!(of_kind(&all, "PrometheusRule")?["spec"] == documents(&read("charts/evenkeel/files/alerts.yaml")?)?[0]);
    ensure!(of_kind(&all, "ConfigMap")?["data"]["evenkeel.json"] == read("charts/evenkeel/files/dashboard.json")?);

    let version = run(evenkeel()?.arg("--version"))?.success()?;
    let chart = &documents(&read("charts/evenkeel/Chart.yaml")?)?[0];
    ensure!(chart["appVersion"] == version.trim().trim_start_matches("evenkeel "), "{chart} is not of {version}");
    Ok(())
}

fn the_plain_manifests_are_the_charts(_: &Lab) -> Result<()> {
    const FILE: &str = "charts/kustomize/operator.yaml";
    const HOW: &str = "UPDATE_GENERATED=1 ./e2e/test plain_manifests";
    let rendered =
        template("evenkeel", &json!({"watch": {"allNamespaces": true}, "allowedAddresses": []}))?.success()?;
    let lines = rendered.lines().filter(|line| !line.is_empty() && !line.starts_with("# Source:"));
    let wanted = format!("# Rendered from the chart by `{HOW}`.\n{}\n", lines.collect::<Vec<_>>().join("\n"));
    if std::env::var_os("UPDATE_GENERATED").is_some() {
        std::fs::write(repository().join(FILE), &wanted)?;
    }
    ensure!(documents(&read(FILE)?)? == documents(&wanted)?, "{FILE} has drifted from the chart: run `{HOW}`");

    let built = run(Command::new(paths::program("kustomize")?).args(["build", &format!("{}/kustomize", charts())]))?;
    let built = documents(&built.success()?)?;
    ensure!(documents(&wanted)?.iter().all(|it| built.contains(it)), "Kustomize builds something else");
    for crd in documents(&run(evenkeel()?.arg("crds"))?.success()?)? {
        ensure!(built.iter().any(|it| it["metadata"] == crd["metadata"]), "Kustomize lacks {}", crd["metadata"]);
    }
    Ok(())
}
