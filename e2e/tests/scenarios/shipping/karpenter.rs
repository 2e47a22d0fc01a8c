//! The example for Karpenter, under a stand-in that follows Karpenter's rules for a drifted node.

use std::time::Duration;

use evenkeel_e2e::admin::round_robin;
use evenkeel_e2e::prelude::*;

use super::{duration, object_in};

const EXAMPLE: &str = "examples/autoscaling/karpenter.yaml";
/// How much faster the stand-in's clock runs: an hour takes half a minute.
const SPEED: u32 = 120;

pub fn scenarios() -> Vec<Scenario> {
    vec![scenario!(a_drifted_nodes_broker_is_empty_before_its_pod_is_deleted)]
}

/// How long after the taint Karpenter deletes the pod. It fails for a node that Karpenter would not choose.
fn time_given(pool: &Value, pod: &Value) -> Result<Duration> {
    if pod["metadata"]["annotations"]["karpenter.sh/do-not-disrupt"] != "true" {
        return Ok(Duration::ZERO);
    }
    let period = pool["spec"]["template"]["spec"]["terminationGracePeriod"].as_str();
    let period = duration(period.context("the pod blocks its node, which is never tainted")?)?;
    Ok(period.saturating_sub(seconds(pod["spec"]["terminationGracePeriodSeconds"].as_u64().unwrap_or(30))))
}

fn a_drifted_nodes_broker_is_empty_before_its_pod_is_deleted(lab: &Lab) -> Result<()> {
    let (pool, policy) = (object_in(EXAMPLE, "NodePool")?, object_in(EXAMPLE, "BalancePolicy")?);
    let mut pod = object_in(EXAMPLE, "StatefulSet")?["spec"]["template"].take();
    let time = time_given(&pool, &pod)? / SPEED;

    let stage = lab.stage(4)?;
    let (admin, namespace) = (stage.admin(), &stage.namespace);
    let traffic = Traffic::start(&stage.kafka)?;
    admin.create_topic("orders", &round_robin(8, 2, &[0, 1, 2, 3]), &[])?;
    traffic.fill("orders", [256 * KIB; 8])?;
    traffic.set_rates("orders", [4 * KIB; 8]);
    let node = format!("{}-node", namespace.name());
    namespace.apply(&json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": node}}))?;
    (pod["metadata"]["name"], pod["spec"]["nodeName"]) = (json!("kafka-2"), json!(node));
    namespace.apply(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": pod["metadata"], "spec": pod["spec"]}))?;
    let _operator = Operator::start_with(namespace, "lab", json!({"watch": {"nodes": true}}), |_| {})?;
    let mut spec = policy["spec"].clone();
    // The lab's brokers advertise no pod's name.
    spec["autoscaling"]["leavingNodes"]["firstBrokerId"] = json!(0);
    stage.apply_policy(json!({
        "prometheus": null,
        "mode": spec["mode"],
        "autoApprove": spec["autoApprove"],
        "autoscaling": spec["autoscaling"],
    }))?;
    stage.wait_for_policy("Ready", "True")?;
    ensure!(admin.metadata()?.replicas_on(2) > 0, "broker 2 is empty to begin with");

    namespace.kubectl(&["taint", "node", &node, "karpenter.sh/disrupted:NoSchedule"])?.success()?;
    // Karpenter would sit out the rest of the period.
    wait_up_to(time, "broker 2 is empty", || {
        ensure!(admin.metadata()?.replicas_on(2) == 0, "its pod would now be deleted with replicas on it");
        Ok(())
    })?;
    namespace.kubectl(&["delete", "pod/kafka-2", &format!("node/{node}"), "--force"])?.success()?;
    traffic.verify().map(drop)
}
