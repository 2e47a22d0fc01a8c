//! Clusters that CI cannot run, played by its fake broker: AutoMQ, and those with a balancer of their own.

use evenkeel_e2e::admin::round_robin;
use evenkeel_e2e::fake::{Cluster, FakeKafka, Product};
use evenkeel_e2e::prelude::*;
use evenkeel_e2e::stage::resource;
use kafka_protocol::messages::ApiKey::{AlterPartitionReassignments, ElectLeaders, IncrementalAlterConfigs};

const AUTOMQ_BALANCER: &str = "autobalancer.controller.enable";
const APPLY: [&str; 6] = ["apply", "--yes", "--policy", "policy.yaml", "--state", "state.json"];

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario!(automq_is_filled_drained_and_rolled_back_a_few_partitions_at_a_time),
        scenario!(automqs_zone_router_changes_nothing_for_a_client_with_or_without_a_zone),
        scenario!(a_cluster_that_balances_itself_or_migrates_is_only_advised),
        scenario!(a_balancer_that_may_be_there_is_warned_of),
        scenario!(msk_refusing_a_move_turns_the_operator_to_advice),
    ]
}

/// Broker 2 is empty.
fn unbalanced(product: Product) -> Cluster {
    Cluster::new(product, 3).topic("orders", round_robin(12, 1, &[0, 1]), 10 * 1024 * MIB)
}

fn with_static(mut cluster: Cluster, key: &str, value: &str) -> Cluster {
    cluster.static_configs.insert(key.into(), value.into());
    cluster
}

pub fn policy(fake: &FakeKafka, mut spec: Value) -> Value {
    spec["kafka"] = json!({"bootstrapServers": [fake.address(0)]});
    resource("BalancePolicy", "prod", spec)
}

fn replica_counts(fake: &FakeKafka) -> [usize; 3] {
    fake.with(|cluster| [0, 1, 2].map(|id| cluster.partitions().filter(|it| it.replicas == [id]).count()))
}

fn automq_is_filled_drained_and_rolled_back_a_few_partitions_at_a_time(lab: &Lab) -> Result<()> {
    fill_drain_and_roll_back(lab, unbalanced(Product::AutoMq))
}

fn automqs_zone_router_changes_nothing_for_a_client_with_or_without_a_zone(lab: &Lab) -> Result<()> {
    let routed = |zone: Option<&str>| {
        let mut cluster = Cluster::new(Product::AutoMq, 3).topic("orders", round_robin(12, 1, &[0, 1]), MIB);
        (cluster.routes_zones, cluster.client_zone) = (true, zone.map(Into::into));
        cluster
    };
    let fake = routed(None).start()?;
    let snapshot = lab.cli(&["snapshot", "--bootstrap-server", &fake.address(0)])?.json()?;
    ensure!(snapshot["topics"][0]["partitions"][1]["replicas"] == json!([1]), "{snapshot}");
    fill_drain_and_roll_back(lab, routed(Some("zone-2")))
}

fn fill_drain_and_roll_back(lab: &Lab, mut cluster: Cluster) -> Result<()> {
    cluster.cluster_defaults.insert(AUTOMQ_BALANCER.into(), "false".into());
    let fake = cluster.start()?;
    let apply = |drain: &[BrokerId], more: &[&str]| {
        let exact = json!({"tolerancePercent": 0});
        let execution = json!({"maxConcurrentLeaderChanges": 2, "warmUp": "0s"});
        let spec = json!({"execution": execution, "brokers": {"drain": drain}, "goals": {"replicas": exact, "leaders": exact}});
        lab.file("policy.yaml", policy(&fake, spec).to_string())?;
        lab.cli(&[&APPLY, more].concat())?.success()?;
        ensure!(
            fake.with(|cluster| cluster.partitions().all(|it| it.has_leader())),
            "it ended before a new leader served"
        );
        Ok(replica_counts(&fake))
    };

    let filled = apply(&[], &[])?;
    ensure!(filled == [4, 4, 4], "the brokers hold {filled:?}");
    let layout = fake.with(|cluster| cluster.layout());
    let drained = apply(&[0], &[])?;
    ensure!(drained == [0, 6, 6], "the brokers hold {drained:?}");
    apply(&[], &["--rollback"])?;
    fake.with(|cluster| {
        ensure!(cluster.layout() == layout, "the rollback ended at {:?}", cluster.layout());
        ensure!(cluster.most_leaderless <= 2, "{} partitions had no leader at once", cluster.most_leaderless);
        ensure!(cluster.count(IncrementalAlterConfigs) == 0, "a throttle was set, though nothing is copied");
        ensure!(cluster.count(ElectLeaders) == 0, "an election would name a leader that cannot serve yet");
        Ok(())
    })
}

fn a_cluster_that_balances_itself_or_migrates_is_only_advised(lab: &Lab) -> Result<()> {
    // AutoMQ's balancer runs on the controller, which an override on the brokers does not reach.
    let mut overridden = unbalanced(Product::AutoMq);
    overridden.brokers.values_mut().for_each(|it| _ = it.overrides.insert(AUTOMQ_BALANCER.into(), "false".into()));
    for (cluster, named) in [
        (unbalanced(Product::AutoMq), "autobalancer.controller.enable=false"),
        (overridden, "autobalancer.controller.enable=false"),
        (
            with_static(unbalanced(Product::KRaft), "confluent.balancer.enable", "true"),
            "confluent.balancer.enable=false",
        ),
        (unbalanced(Product::Redpanda), "partition_autobalancing_mode"),
        (with_static(unbalanced(Product::ZooKeeper), "zookeeper.metadata.migration.enable", "true"), "migrating"),
    ] {
        let fake = cluster.start()?;
        lab.file("policy.yaml", policy(&fake, json!({})).to_string())?;
        let plan = lab.cli(&["plan", "--policy", "policy.yaml", "--output", "json"])?.json()?;
        ensure!(plan["moves"].as_array().is_some_and(|moves| !moves.is_empty()), "there is no advice: {plan}");
        let refusal = lab.cli(&APPLY)?.exits_with(1)?.stderr;
        let report = lab.cli(&["doctor", "--policy", "policy.yaml"])?.success()?;
        ensure!(refusal.contains(named) && report.contains(named), "{named} is not in both {refusal} and {report}");
        let writes =
            fake.with(|cluster| cluster.count(AlterPartitionReassignments) + cluster.count(IncrementalAlterConfigs));
        ensure!(writes == 0, "{writes} writes were sent despite {named}");
    }
    Ok(())
}

fn a_balancer_that_may_be_there_is_warned_of(lab: &Lab) -> Result<()> {
    for (cluster, named) in [
        (unbalanced(Product::KRaft).topic("__CruiseControlMetrics", vec![vec![0]], 0), "Cruise"),
        (with_static(unbalanced(Product::AutoMq), AUTOMQ_BALANCER, "false"), "AutoMQ's"),
    ] {
        let fake = cluster.start()?;
        let snapshot = lab.cli(&["snapshot", "--bootstrap-server", &fake.address(0)])?.json()?;
        ensure!(snapshot["adviseOnly"].is_null() && snapshot["warnings"].to_string().contains(named), "{snapshot}");
        let report = lab.cli(&["doctor", "--bootstrap-server", &fake.address(0)])?.success()?;
        ensure!(report.contains(named), "{report}");
    }
    Ok(())
}

fn msk_refusing_a_move_turns_the_operator_to_advice(lab: &Lab) -> Result<()> {
    let (fake, namespace) = (unbalanced(Product::MskExpress).start()?, lab.namespace()?);
    let _operator = Operator::start(&namespace)?;
    namespace.apply(&policy(&fake, json!({"mode": "Auto", "interval": "1s", "brokers": {"drain": [0]}})))?;
    namespace.wait_until_says(Kind::POLICY, "prod", "pause its intelligent rebalancing")?;
    wait_until("no throttle is left", || {
        fake.with(|cluster| {
            let mut overrides =
                cluster.brokers.values().map(|it| &it.overrides).chain(cluster.topics.values().map(|it| &it.overrides));
            ensure!(overrides.all(|configs| configs.is_empty()), "{cluster:?}");
            Ok(())
        })
    })
}
