//! A skewed cluster under traffic, an empty broker, one policy, and what becomes of them.

use std::time::Instant;

use evenkeel_e2e::admin::Throttles;
use evenkeel_e2e::prelude::*;
use evenkeel_e2e::stage::POLICY;

const TOPIC: &str = "orders";
const PARTITIONS: u64 = 24;

pub fn run(lab: &Lab, keep: bool) -> Result<()> {
    println!("Starting Kafka with four brokers, Prometheus and a Kubernetes API server...");
    let stage = lab.stage(4)?;
    println!("Filling a topic on brokers 0, 1 and 2, and starting acks=all traffic...");
    // Partition n is led by broker n % 3, so the three lead traffic in the ratio 1:2:3.
    let weights = || (0..PARTITIONS).map(|partition| partition % 3 + 1);
    let traffic = stage.traffic_on(TOPIC, &weights().map(|weight| weight * MIB).collect::<Vec<_>>())?;
    traffic.set_rates(TOPIC, weights().map(|weight| weight * 8 * KIB));
    stage.kafka.warm_up(&stage.admin().running_brokers())?;
    stage.settle_metrics()?;
    println!("\nBefore:\n{}", stage.loads(&traffic)?);

    let _operator = stage.operator()?;
    let manifest = stage.policy_manifest(POLICY, json!({"execution": {"throttle": {"maxBytesPerSec": "4Mi"}}}));
    println!("$ kubectl apply -f - <<EOF\n{}EOF", serde_yaml::to_string(&manifest)?);
    println!("{}", stage.namespace.try_apply(&manifest)?.success()?);
    watch(&stage, &traffic)?;

    println!("\nAfter:\n{}", stage.loads(&traffic)?);
    println!("$ kubectl get balancepolicies,rebalanceplans");
    println!("{}", stage.namespace.kubectl(&["get", "balancepolicies,rebalanceplans"])?.success()?);
    let rates = traffic.rates();
    let summary = traffic.verify()?;
    println!("All {} acknowledged records were read back. No throttle remains.", summary.acknowledged);
    if keep {
        let traffic = Traffic::start(&stage.kafka)?;
        traffic.set_rates(TOPIC, rates.into_values());
        super::hold(lab, &stage)?;
    }
    Ok(())
}

/// Prints each change that Kafka shows, until the work is done.
fn watch(stage: &Stage, traffic: &Traffic) -> Result<()> {
    let start = Instant::now();
    let say = |line: String| println!("{:>4.0} s  {line}", start.elapsed().as_secs_f64());
    let (mut seen, mut plans) = (stage.admin().metadata()?.partitions, Vec::new());
    wait_up_to(seconds(300), "the cluster is balanced", || {
        let finished = stage.check_finished(traffic, &Throttles::new(), Loads::check_balanced);
        for plan in stage.plans()? {
            if !plans.contains(&plan.name().to_owned()) {
                let kind = plan["spec"]["kind"].as_str().unwrap_or_default();
                say(format!("plan {}: {kind}, {} moves", plan.name(), plan.targets()?.len()));
                plans.push(plan.name().to_owned());
            }
        }
        for (id, now) in stage.admin().metadata()?.partitions {
            let Some(was) = seen.insert(id.clone(), now.clone()) else { continue };
            let name = format!("{}-{}", id.0, id.1);
            for broker in now.replicas.iter().filter(|broker| !was.replicas.contains(broker)) {
                say(format!("{name:<10} copying to broker {broker}"));
            }
            for broker in was.replicas.iter().filter(|broker| !now.replicas.contains(broker)) {
                say(format!("{name:<10} has left broker {broker}, and is on {:?}", now.replicas));
            }
            if let Some(leader) = now.leader.filter(|_| now.leader != was.leader) {
                say(format!("{name:<10} is now led by broker {leader}"));
            }
        }
        finished
    })
}
