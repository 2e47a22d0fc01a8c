//! Changes of a cluster's size, through a `BrokerScaler`, an HPA and Strimzi's node pools.

use evenkeel_e2e::admin::{BrokerId, Throttles, round_robin};
use evenkeel_e2e::loads::Goal;
use evenkeel_e2e::prelude::*;
use evenkeel_e2e::stage::{POLICY, check_at_rest, resource};
use evenkeel_e2e::wait::give_up;

const TOPIC: &str = "orders";
/// The name of the scaler and of its workload.
pub const NAME: &str = "kafka";
const NODE_POOL: Kind = Kind { api: "/apis/kafka.strimzi.io/v1", plural: "kafkanodepools" };

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario!(the_real_hpa_moves_a_scaler_once_git_has_let_go).slow(),
        scenario!(strimzi_pools_shrink_by_the_ids_that_strimzi_will_remove).slow(),
        scenario!(a_scaler_goes_from_three_to_five_and_back),
        scenario!(brokers_wanted_follows_the_peak_and_is_absent_without_it),
    ]
}

pub fn stateful_set(replicas: Option<i32>) -> Value {
    let labels = json!({"app": NAME});
    let pod = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": NAME, "image": "kafka"}]}});
    let mut spec = json!({"selector": {"matchLabels": labels}, "template": pod});
    if let Some(replicas) = replicas {
        spec["replicas"] = json!(replicas);
    }
    json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": NAME}, "spec": spec})
}

fn apply_scaler(stage: &Stage, api_version: &str, kind: &str) -> Result<()> {
    let target = json!({"apiVersion": api_version, "kind": kind, "name": NAME});
    // The lab's brokers advertise an address that names no pod.
    let first = (kind == "StatefulSet").then_some(0);
    stage.namespace.apply(&resource(
        "BrokerScaler",
        NAME,
        json!({"policy": POLICY, "target": target, "firstBrokerId": first}),
    ))
}

fn scale(stage: &Stage, replicas: i32) -> Result<()> {
    stage.namespace.kubectl(&["scale", "brokerscaler", NAME, &format!("--replicas={replicas}")])?.success().map(drop)
}

fn size_of(stage: &Stage, kind: Kind) -> Result<BrokerId> {
    serde_json::from_value(stage.namespace.get(kind, NAME)?["spec"]["replicas"].clone()).context("it has no size")
}

fn wait_until_scaler_says(stage: &Stage, pattern: &str) -> Result<Object> {
    stage.namespace.wait_until_says(Kind::SCALER, NAME, pattern)
}

/// Waits for the workload to have this size, and fails if at that moment a broker that goes has a replica or a throttle.
fn wait_until_shrunk(stage: &Stage, kind: Kind, size: BrokerId, going: &[BrokerId]) -> Result<()> {
    wait_until("the workload has shrunk", || {
        ensure!(size_of(stage, kind)? == size, "{}", stage.namespace.get(Kind::SCALER, NAME)?.summary());
        Ok(())
    })?;
    let (metadata, throttles) = (stage.admin().metadata()?, stage.admin().throttles()?);
    for &broker in going {
        ensure!(metadata.replicas_on(broker) == 0, "broker {broker} was let go with replicas on it");
        let is_throttled = throttles.keys().any(|(resource, _)| *resource == Resource::Broker(broker));
        ensure!(!is_throttled, "broker {broker} was let go with a throttle: {throttles:?}");
    }
    Ok(())
}

/// Stands in for the kubelet, which the lab lacks: starts the brokers that the StatefulSet has grown by, in turn.
fn grow_and_fill(stage: &Stage, traffic: &Traffic, size: BrokerId) -> Result<()> {
    stage.patch_policy(json!({"brokers": {"steadyFor": "10m"}}))?;
    scale(stage, size)?;
    wait_until("the StatefulSet has grown", || {
        ensure!(size_of(stage, Kind::STATEFUL_SET)? == size);
        Ok(())
    })?;
    let earlier_plans = stage.plan_names()?;
    for broker in stage.admin().metadata()?.brokers.len() as BrokerId..size {
        stage.kafka.start(broker)?;
        stage.wait_until_policy_says(&format!(r"WaitingForBrokers: [^;]*\b{broker}\b"))?;
    }
    stage.patch_policy(json!({"brokers": {"steadyFor": "1s"}}))?;
    stage.namespace.wait_for(Kind::SCALER, NAME, "Ready", "True")?;
    stage.wait_until_finished(traffic, &Throttles::new(), |loads| {
        ensure!(loads.of(Goal::Replicas).all(|(_, replicas)| replicas > 0), "a broker is empty");
        loads.check_within(Goal::Leaders, 15)
    })?;
    let is_new_fill =
        |plan: &Object| plan["spec"]["kind"] == "Fill" && !earlier_plans.iter().any(|name| name == plan.name());
    ensure!(
        stage.plans()?.into_iter().filter(is_new_fill).count() == 1,
        "the new brokers did not cause exactly one plan"
    );
    Ok(())
}

fn a_scaler_goes_from_three_to_five_and_back(lab: &Lab) -> Result<()> {
    let stage = lab.stage(3)?;
    let traffic = stage.traffic_on(TOPIC, &[MIB; 15])?;
    traffic.set_rates(TOPIC, [4 * KIB; 15]);
    let mut operator = stage.operator()?;
    stage.apply_policy(json!({"prometheus": null}))?;
    stage.namespace.apply(&stateful_set(Some(3)))?;
    apply_scaler(&stage, "apps/v1", "StatefulSet")?;
    wait_until_scaler_says(&stage, "Ready=True AtSize")?;
    ensure!(size_of(&stage, Kind::SCALER)? == 3, "the present size was not filled in");
    grow_and_fill(&stage, &traffic, 5)?;

    let filled = stage.admin().layout()?;
    scale(&stage, 2)?;
    wait_until_scaler_says(&stage, "Stalled=True DoesNotFit: .*orders")?;
    ensure!(stage.admin().layout()? == filled, "replicas moved for a size that was refused");

    stage.patch_policy(json!({"execution": {"throttle": {"maxBytesPerSec": "256Ki"}, "maxConcurrentMoves": 2}}))?;
    stage.wait_for_move_after(|| scale(&stage, 3))?;
    operator.kill();
    ensure!(
        stage.admin().metadata()?.replicas_on(3) + stage.admin().metadata()?.replicas_on(4) > 0,
        "the kill came late"
    );
    ensure!(size_of(&stage, Kind::STATEFUL_SET)? == 5, "the StatefulSet shrank in mid-drain");
    let _operator = stage.operator()?;

    scale(&stage, 4)?;
    stage.patch_policy(json!({"execution": null}))?;
    wait_until_shrunk(&stage, Kind::STATEFUL_SET, 4, &[4])?;
    ensure!(stage.admin().metadata()?.replicas_on(3) > 0, "the change of mind did not spare broker 3");
    scale(&stage, 3)?;
    wait_until_shrunk(&stage, Kind::STATEFUL_SET, 3, &[3, 4])?;
    holds_for(seconds(3), "brokers that are about to stop stay empty", || {
        let metadata = stage.admin().metadata()?;
        ensure!(metadata.replicas_on(3) + metadata.replicas_on(4) == 0);
        Ok(())
    })?;
    [4, 3].into_iter().try_for_each(|broker| stage.kafka.remove(broker))?;
    wait_until_scaler_says(&stage, "Ready=True AtSize")?;

    stage.admin().create_topic("skewed", &vec![vec![0, 1, 2]; 12], &[])?;
    stage.wait_until_finished(&traffic, &Throttles::new(), |loads| loads.check_within(Goal::Leaders, 15))?;
    // A new broker under the id of one that was removed.
    grow_and_fill(&stage, &traffic, 4)?;
    traffic.verify().map(drop)
}

/// A topic on all four brokers, with writes going on.
fn traffic_on_four_brokers(stage: &Stage) -> Result<Traffic> {
    let traffic = Traffic::start(&stage.kafka)?;
    stage.admin().create_topic(TOPIC, &round_robin(8, 2, &[0, 1, 2, 3]), &[])?;
    traffic.fill(TOPIC, [64 * KIB; 8])?;
    traffic.set_rates(TOPIC, [4 * KIB; 8]);
    Ok(traffic)
}

fn the_real_hpa_moves_a_scaler_once_git_has_let_go(lab: &Lab) -> Result<()> {
    let stage = lab.stage(4)?;
    let namespace = &stage.namespace;
    let _controllers = namespace.kubernetes().controller_manager()?;
    let traffic = traffic_on_four_brokers(&stage)?;
    let as_flux = |replicas| {
        let arguments = ["apply", "--server-side", "--field-manager=kustomize-controller", "--filename=-"];
        namespace.kubectl_with_input(&arguments, &stateful_set(replicas).to_string())?.success()
    };
    let limit_hpa = |min: i32, max: i32| {
        let target = json!({"apiVersion": "evenkeel.dev/v1alpha1", "kind": "BrokerScaler", "name": NAME});
        let spec = json!({"scaleTargetRef": target, "minReplicas": min, "maxReplicas": max});
        namespace.apply(&json!({"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": {"name": NAME}, "spec": spec}))
    };
    as_flux(Some(4))?;
    let _operator = stage.operator()?;
    stage.apply_policy(json!({"prometheus": null}))?;
    apply_scaler(&stage, "apps/v1", "StatefulSet")?;
    wait_until_scaler_says(&stage, "Stalled=True ReplicasManagedElsewhere: Flux")?;
    as_flux(None)?;
    let scaler = wait_until_scaler_says(&stage, "Ready=True AtSize")?;
    ensure!(size_of(&stage, Kind::STATEFUL_SET)? == 4, "taking the size out of Git has reset it");
    ensure!(scaler["status"]["selector"] == "app=kafka", "{}", scaler["status"]);

    limit_hpa(3, 3)?;
    wait_until_shrunk(&stage, Kind::STATEFUL_SET, 3, &[3])?;
    limit_hpa(4, 6)?;
    wait_until("broker 3 is back in use", || {
        ensure!(size_of(&stage, Kind::STATEFUL_SET)? == 4 && stage.admin().metadata()?.replicas_on(3) > 0);
        check_at_rest(stage.admin(), &Throttles::new())
    })?;
    traffic.verify().map(drop)
}

/// Has the fields and subresources of Strimzi's that Evenkeel uses.
fn node_pool_crd() -> Value {
    let any = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let spec = json!({"type": "object", "required": ["replicas", "roles"], "properties": {
        "replicas": {"type": "integer", "minimum": 0},
        "roles": {"type": "array", "items": {"type": "string", "enum": ["controller", "broker"]}},
    }});
    let scale = json!({"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas", "labelSelectorPath": ".status.labelSelector"});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "kafkanodepools.kafka.strimzi.io"},
        "spec": {
            "group": "kafka.strimzi.io",
            "scope": "Namespaced",
            "names": {"kind": "KafkaNodePool", "plural": "kafkanodepools"},
            "versions": [{
                "name": "v1", "served": true, "storage": true,
                "subresources": {"status": {}, "scale": scale},
                "schema": {"openAPIV3Schema": {"type": "object", "properties": {"spec": spec, "status": any}}},
            }],
        },
    })
}

fn strimzi_pools_shrink_by_the_ids_that_strimzi_will_remove(lab: &Lab) -> Result<()> {
    let stage = lab.stage(4)?;
    let namespace = &stage.namespace;
    let traffic = traffic_on_four_brokers(&stage)?;
    namespace.apply(&node_pool_crd())?;
    let metadata = json!({"name": NAME, "labels": {"strimzi.io/cluster": "prod"}, "annotations": {"strimzi.io/remove-node-ids": "[1]"}});
    let spec = json!({"replicas": 4, "roles": ["controller", "broker"]});
    let pool =
        json!({"apiVersion": "kafka.strimzi.io/v1", "kind": "KafkaNodePool", "metadata": metadata, "spec": spec});
    wait_until("the CRD is served", || namespace.apply(&pool))?;
    let list_nodes = |ids: &[BrokerId]| {
        let status =
            json!({"status": {"nodeIds": ids, "replicas": ids.len(), "labelSelector": "strimzi.io/pool-name=kafka"}});
        namespace
            .kubectl(&[
                "patch",
                NODE_POOL.plural,
                NAME,
                "--subresource=status",
                "--type=merge",
                "--patch",
                &status.to_string(),
            ])?
            .success()
    };
    list_nodes(&[0, 1, 2, 3])?;
    let _operator = stage.operator()?;
    stage.apply_policy(json!({"prometheus": null}))?;
    apply_scaler(&stage, "kafka.strimzi.io/v1", "KafkaNodePool")?;
    wait_until_scaler_says(&stage, "Ready=True AtSize")?;

    scale(&stage, 3)?;
    wait_until_scaler_says(&stage, "Stalled=True RemovesController")?;
    namespace.patch(NODE_POOL, NAME, json!({"spec": {"roles": ["broker"]}}))?;
    wait_until_shrunk(&stage, NODE_POOL, 3, &[1])?;
    stage.kafka.stop(1)?;
    list_nodes(&[0, 2, 3])?;
    wait_until_scaler_says(&stage, "Ready=True AtSize")?;

    // The pool's owner shrinks it directly. Broker 3, the highest, is the last of its rack and must stay.
    namespace.delete(Kind::SCALER, NAME)?;
    wait_until("the scaler is gone", || {
        ensure!(namespace.list(Kind::SCALER)?.is_empty());
        Ok(())
    })?;
    stage.patch_policy(json!({"autoscaling": {"shrunkPools": {"strimziCluster": "prod"}}}))?;
    namespace.annotate(NODE_POOL, NAME, "strimzi.io/remove-node-ids", "[1-2]")?;
    namespace.patch(NODE_POOL, NAME, json!({"spec": {"replicas": 2}}))?;
    wait_until("broker 2 is empty", || {
        let metadata = stage.admin().metadata()?;
        (metadata.replicas_on(1) == 0).then_some(()).context("the stopped broker got a replica").map_err(give_up)?;
        ensure!(metadata.replicas_on(2) == 0);
        check_at_rest(stage.admin(), &Throttles::new())
    })?;
    stage.patch_policy(json!({"suspend": true}))?;
    stage.wait_until_policy_says("Suspended")?;
    // The topic that reading the records back creates has three replicas.
    stage.kafka.start(1)?;
    traffic.verify().map(drop)
}

fn brokers_wanted_follows_the_peak_and_is_absent_without_it(lab: &Lab) -> Result<()> {
    let stage = lab.stage(3)?;
    let traffic = stage.traffic_on(TOPIC, &[16 * KIB; 6])?;
    traffic.set_rates(TOPIC, [50 * KIB; 6]);
    stage.settle_metrics()?;
    let prometheus = Relay::to(stage.prometheus.address())?;
    let operator = stage.operator()?;
    // Three copies of 300 KiB/s, at half of 400 KiB/s for each broker, need four and a half; and one is to spare.
    stage.apply_policy(json!({
        "mode": "Observe",
        "prometheus": {"url": format!("http://{}", prometheus.address())},
        "brokers": {"capacity": {"classes": [{"networkInBytesPerSec": "400Ki"}]}},
        "autoscaling": {"targetUtilizationPercent": 50},
    }))?;
    let published = || {
        let metrics = operator.get("/metrics")?;
        let line = metrics.lines().find(|line| line.starts_with("evenkeel_brokers_wanted{"));
        let metric = line.and_then(|line| line.rsplit(' ').next()?.parse::<f64>().ok());
        anyhow::Ok((stage.policy()?["status"]["brokersWanted"].as_f64(), metric))
    };
    let (status, _) = wait_until("status and metric agree on a number", || {
        let (status, metric) = published()?;
        ensure!(status.is_some() && status == metric, "{status:?} and {metric:?}");
        Ok((status, metric))
    })?;
    // A late scrape on a busy machine makes the peak look a little higher.
    ensure!(status == Some(6.0) || status == Some(7.0), "{status:?} brokers are wanted");

    prometheus.cut();
    stage.wait_until_policy_says("MetricsAvailable=False PrometheusUnreachable")?;
    wait_until("the number is withdrawn", || {
        ensure!(published()? == (None, None));
        Ok(())
    })
}
