//! Scalers and hooks beside the other tools that set a StatefulSet's size.

use evenkeel_e2e::chart::{documents, helm, of_kind};
use evenkeel_e2e::paths::repository;
use evenkeel_e2e::prelude::*;
use evenkeel_e2e::process::run;
use evenkeel_e2e::stage::resource;

use super::{fake, policy_for};
use crate::scaling::{NAME, stateful_set};

fn scaler(name: &str, policy: &str, replicas: Option<u32>, first_broker_id: Option<u32>) -> Value {
    let target = json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "name": NAME});
    let spec = json!({"policy": policy, "target": target, "replicas": replicas, "firstBrokerId": first_broker_id});
    resource("BrokerScaler", name, spec)
}

fn check_size(namespace: &Namespace, size: u32) -> Result<()> {
    let found = namespace.get(Kind::STATEFUL_SET, NAME)?["spec"]["replicas"].clone();
    ensure!(found == size, "the StatefulSet has {found} replicas");
    Ok(())
}

pub fn a_scaler_touches_no_workload_that_is_not_plainly_its_own(lab: &Lab) -> Result<()> {
    let (namespace, kafka) = (lab.namespace()?, fake()?);
    let _operator = Operator::start(&namespace)?;
    namespace.apply(&policy_for("prod", &kafka.address(0), json!({"mode": "Auto"})))?;
    namespace.apply(&stateful_set(Some(3)))?;
    let refuses = |scaler: Value, words: &str| {
        namespace.apply(&scaler)?;
        wait_until("the scaler refuses", || {
            check_size(&namespace, 3).map_err(evenkeel_e2e::wait::give_up)?;
            let found = namespace.get(Kind::SCALER, scaler["metadata"]["name"].as_str().unwrap_or_default())?;
            found.check_condition("Stalled", "True").and_then(|()| found.check_says(words))
        })
    };
    refuses(scaler("one", "prod", Some(2), None), "IdsDoNotMatch: .*set firstBrokerId")?;
    refuses(scaler("one", "prod", Some(4), None), "IdsDoNotMatch: .*set firstBrokerId")?;
    refuses(scaler("one", "prod", Some(4), Some(100)), "IdsDoNotMatch: .*not in the cluster")?;

    let target = json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "name": NAME});
    let spec = json!({"scaleTargetRef": target, "maxReplicas": 9});
    namespace.apply(&json!({"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": {"name": "cpu"}, "spec": spec}))?;
    refuses(scaler("one", "prod", Some(4), Some(0)), "ReplicasManagedElsewhere: HorizontalPodAutoscaler cpu")?;
    let owner =
        json!({"apiVersion": "example.com/v1", "kind": "KafkaCluster", "name": "prod", "uid": "1", "controller": true});
    namespace.patch(Kind::STATEFUL_SET, NAME, json!({"metadata": {"ownerReferences": [owner]}}))?;
    namespace.kubectl(&["delete", "hpa", "cpu"])?.success()?;
    refuses(scaler("one", "prod", Some(4), Some(0)), "ReplicasManagedElsewhere: KafkaCluster prod")?;

    namespace.apply(&policy_for("staging", &kafka.address(0), json!({"mode": "Observe"})))?;
    refuses(scaler("two", "staging", Some(5), Some(0)), "ReplicasManagedElsewhere: BrokerScaler one")?;
    let writes = namespace.writes()?;
    ensure!(!writes.iter().any(|write| write.resource.starts_with("statefulsets")), "the workload was written to");
    Ok(())
}

pub fn a_workload_keeps_its_size_when_git_lets_go_even_with_kafka_down(lab: &Lab) -> Result<()> {
    let (namespace, kafka) = (lab.namespace()?, fake()?);
    let _operator = Operator::start(&namespace)?;
    let as_argo = |replicas| {
        let arguments = ["apply", "--field-manager=argocd-controller", "--filename=-"];
        namespace.kubectl_with_input(&arguments, &stateful_set(replicas).to_string())?.success()
    };
    as_argo(Some(3))?;
    namespace.apply(&policy_for("prod", &kafka.address(0), json!({"mode": "Auto"})))?;
    namespace.apply(&scaler(NAME, "prod", None, Some(0)))?;
    let advice = namespace.wait_until_says(Kind::SCALER, NAME, "ReplicasManagedElsewhere: Argo CD")?.summary();
    ensure!(advice.contains("hand-over") && !advice.contains("out of Git"), "{advice}");

    // The documented step for a client-side apply.
    let forget = ["apply", "set-last-applied", "--filename=-"];
    namespace.kubectl_with_input(&forget, &stateful_set(None).to_string())?.success()?;
    as_argo(None)?;
    namespace.wait_until_says(Kind::SCALER, NAME, "Ready=True AtSize")?;
    ensure!(namespace.get(Kind::STATEFUL_SET, NAME)?["metadata"]["generation"] == 1, "its size has changed");

    // Helm 3 clears a field that has left the chart, whoever else manages it.
    drop(kafka);
    namespace.wait_until_says(Kind::SCALER, NAME, "KafkaUnreachable")?;
    let clear = [
        "patch",
        "statefulset",
        NAME,
        "--field-manager=helm",
        "--output=jsonpath={.spec.replicas}",
        r#"--patch={"spec":{"replicas":null}}"#,
    ];
    ensure!(namespace.kubectl(&clear)?.success()? == "1", "the size did not fall");
    wait_until("the size is back", || check_size(&namespace, 3))
}

pub fn a_release_of_helm_hands_its_size_over_by_a_server_side_apply(lab: &Lab) -> Result<()> {
    let (namespace, kafka) = (lab.namespace()?, fake()?);
    let _operator = Operator::start(&namespace)?;
    std::fs::create_dir_all(lab.path("chart/templates")?)?;
    lab.file("chart/Chart.yaml", "{apiVersion: v2, name: kafka, version: 1.0.0}")?;
    let upgrade = |replicas, is_server_side: bool| {
        lab.file("chart/templates/kafka.yaml", stateful_set(replicas).to_string())?;
        let (chart, how) = (lab.path("chart")?.display().to_string(), format!("--server-side={is_server_side}"));
        let arguments = ["upgrade", "--install", NAME, &chart, &how, "--values=-", "--namespace", namespace.name()];
        helm(&namespace.kubeconfig()?, &arguments, &json!({}))?.success()
    };
    upgrade(Some(3), false)?;
    namespace.apply(&policy_for("prod", &kafka.address(0), json!({"mode": "Auto"})))?;
    namespace.apply(&scaler(NAME, "prod", None, Some(0)))?;
    let found = namespace.wait_until_says(Kind::SCALER, NAME, "ReplicasManagedElsewhere: Helm.*hand-over")?;
    ensure!(found["status"]["guardedReplicas"] == 3, "{}", found["status"]);
    upgrade(Some(3), true)?;
    upgrade(None, true)?;
    ensure!(namespace.get(Kind::STATEFUL_SET, NAME)?["metadata"]["generation"] == 1, "its size has changed");
    namespace.wait_until_says(Kind::SCALER, NAME, "Ready=True AtSize").map(drop)
}

pub fn a_hooks_request_ends_by_itself_and_its_broker_is_filled_after_the_hold(lab: &Lab) -> Result<()> {
    let (namespace, kafka) = (lab.namespace()?, fake()?);
    let _operator = Operator::start(&namespace)?;
    let rights = std::fs::read_to_string(repository().join("examples/autoscaling/hook-rights.yaml"))?;
    let rights = documents(&rights.replace("namespace: kafka", &format!("namespace: {}", namespace.name())))?;
    rights.iter().try_for_each(|object| namespace.apply(object))?;
    let account = of_kind(&rights, "ServiceAccount")?["metadata"]["name"].as_str().unwrap_or_default();
    let quick = json!({"mode": "Auto", "triggerFor": "0s", "coolDown": "0s", "brokers": {"steadyFor": "1s"}, "gates": {"stableFor": "1s"}});
    namespace.apply(&policy_for("prod", &kafka.address(0), quick))?;
    let holds_replicas = || kafka.with(|it| it.partitions().any(|partition| partition.replicas.contains(&2)));

    let drain = ["drain", "2", "--policy=prod", "--wait", "--ttl=3s", "--hold-for=3s"];
    run(evenkeel()?.env("KUBECONFIG", namespace.kubeconfig_as(account)?).args(drain))?.success()?;
    wait_until("the request is gone", || {
        ensure!(namespace.list(Kind::MAINTENANCE)?.is_empty());
        Ok(())
    })?;
    ensure!(!holds_replicas(), "the broker was not held empty");
    wait_until("the broker is filled", || {
        ensure!(holds_replicas());
        Ok(())
    })
}
