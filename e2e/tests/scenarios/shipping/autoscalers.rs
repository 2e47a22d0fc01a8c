//! The examples that follow `evenkeel_brokers_wanted`.

use std::sync::Arc;

use evenkeel_e2e::chart::documents;
use evenkeel_e2e::kube::MetricsAdapter;
use evenkeel_e2e::prelude::*;
use evenkeel_e2e::remote_write::Recording;
use evenkeel_e2e::stage::merge;

use super::{object_in, text};

const HPA: Kind = Kind { api: "/apis/autoscaling/v2", plural: "horizontalpodautoscalers" };

pub fn scenarios() -> Vec<Scenario> {
    vec![scenario!(the_real_hpa_ends_at_the_brokers_wanted_and_grows_in_steps)]
}

/// As two pods of an operator in another namespace give it, beside the larger figures of other policies.
fn publish(prometheus: &Prometheus, namespace: &str, wanted: f64, seconds_ago: i64) -> Result<()> {
    let (mut recording, at) = (Recording::default(), jiff::Timestamp::now().as_second() - seconds_ago);
    for (namespace, policy, value) in [(namespace, "prod", wanted), (namespace, "test", 30.0), ("other", "prod", 40.0)]
    {
        for pod in ["old-leader", "new-leader"] {
            let labels = format!("namespace=evenkeel,pod={pod},policy_namespace={namespace},policy={policy}");
            recording.add("evenkeel_brokers_wanted", &labels, at, value);
        }
    }
    recording.send(&prometheus.url())
}

/// Waits until the HPA has seen its scaler at this size and leaves it there, and returns the HPA.
fn wait_until_rests_at(namespace: &Namespace, name: &str, size: u64) -> Result<Object> {
    wait_until(&format!("{name} rests at {size}"), || {
        let (scaler, hpa) = (namespace.get(Kind::SCALER, name)?, namespace.get(HPA, name)?);
        let replicas = &scaler["spec"]["replicas"];
        // No operator runs, so this does its part.
        if scaler["status"]["replicas"] != *replicas {
            let status = json!({"status": {"replicas": replicas, "selector": format!("pool={name}")}}).to_string();
            let patch =
                ["patch", Kind::SCALER.plural, name, "--subresource=status", "--type=merge", "--patch", &status];
            namespace.kubectl(&patch)?.success()?;
        }
        let sizes = [replicas, &hpa["status"]["currentReplicas"], &hpa["status"]["desiredReplicas"]];
        ensure!(sizes.iter().all(|it| **it == size), "the sizes are {sizes:?}:\n{}", hpa.summary());
        hpa.check_says("ScalingActive=True").map(|()| hpa)
    })
}

fn the_real_hpa_ends_at_the_brokers_wanted_and_grows_in_steps(lab: &Lab) -> Result<()> {
    let hpa = object_in("examples/autoscaling/hpa.yaml", "HorizontalPodAutoscaler")?;
    let keda = &object_in("examples/autoscaling/keda.yaml", "ScaledObject")?["spec"];
    let behavior = &keda["advanced"]["horizontalPodAutoscalerConfig"]["behavior"];
    ensure!(*behavior == hpa["spec"]["behavior"], "KEDA's HPA would take other steps: {behavior}");
    let config = object_in("examples/autoscaling/hpa-adapter.yaml", "ConfigMap")?;
    let rule = documents(text(&config["data"]["config.yaml"])?)?[0]["externalRules"][0].take();

    let (namespace, prometheus) = (lab.namespace()?, Arc::new(Prometheus::scraping(&[])?));
    publish(&prometheus, namespace.name(), 5.0, 10)?;
    let query = text(&keda["triggers"][0]["metadata"]["query"])?.replace("kafka", namespace.name());
    ensure!(prometheus.value(&query)? == 5.0, "KEDA would not read 5 from {query}");

    let mut of_one_pool = hpa.clone();
    let spec = json!({"minReplicas": 1, "scaleTargetRef": {"name": "pool"}});
    merge(&mut of_one_pool, json!({"metadata": {"name": "pool"}, "spec": spec}));
    of_one_pool["spec"]["metrics"][0]["external"]["target"]["averageValue"] = json!("3");
    for (hpa, size) in [(&hpa, 3), (&of_one_pool, 1)] {
        let mut scaler = object_in("examples/autoscaling/scaler.yaml", "BrokerScaler")?;
        merge(&mut scaler, json!({"metadata": hpa["metadata"], "spec": {"replicas": size, "limits": null}}));
        namespace.apply(&scaler)?;
        namespace.apply(hpa)?;
    }
    let _adapter = MetricsAdapter::start(&namespace, Arc::clone(&prometheus), rule)?;
    let _controllers = namespace.kubernetes().controller_manager()?;
    // The limit on growth would also stop a doubled figure at 5, and would then say so.
    wait_until_rests_at(&namespace, "kafka", 5)?.check_says("ScalingLimited=False")?;
    wait_until_rests_at(&namespace, "pool", 2)?.check_says("ScalingLimited=False")?;

    publish(&prometheus, namespace.name(), 11.0, 0)?;
    namespace.wait_until_says(HPA, "kafka", "ScalingLimited=True ScaleUpLimit")?;
    let replicas = &namespace.get(Kind::SCALER, "kafka")?["spec"]["replicas"];
    ensure!(*replicas == 5, "it grew to {replicas} within one period");
    Ok(())
}
