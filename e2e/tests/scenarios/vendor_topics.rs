//! Topics that Inkless, Confluent and Amazon MSK place by rules of their own, played by the fake broker.

use evenkeel_e2e::admin::round_robin;
use evenkeel_e2e::fake::{Cluster, FakeKafka, Product, Topic};
use evenkeel_e2e::prelude::*;
use kafka_protocol::messages::ApiKey::{ElectLeaders, IncrementalAlterConfigs};

use super::vendors::policy;

const APPLY: [&str; 6] = ["apply", "--yes", "--policy", "policy.yaml", "--state", "state.json"];
const CONSTRAINTS: &str = "confluent.placement.constraints";

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario!(diskless_topics_are_not_balanced_and_leave_a_drained_broker_only_with_several_replicas),
        scenario!(diskless_topics_that_were_switched_never_move_and_keep_their_brokers_from_being_drained),
        scenario!(diskless_switch_after_the_plan_was_made_stops_its_moves),
        scenario!(confluents_observers_are_no_fault_and_each_replica_keeps_its_rack_and_place),
        scenario!(confluents_constraints_that_cannot_be_read_keep_a_topic_in_place),
        scenario!(msks_own_topics_stay_and_block_no_drain),
    ]
}

fn diskless(topic: &mut Topic) {
    topic.overrides.insert("diskless.enable".into(), "true".into());
}

fn switched(topic: &mut Topic) {
    diskless(topic);
    topic.is_switched = true;
}

fn write_policy(lab: &Lab, fake: &FakeKafka, mut spec: Value) -> Result<()> {
    spec["execution"] = json!({"warmUp": "0s"});
    lab.file("policy.yaml", policy(fake, spec).to_string()).map(drop)
}

fn nothing_moved(fake: &FakeKafka) -> Result<()> {
    let (moves, elections) = fake.with(|cluster| (cluster.reassignments.clone(), cluster.count(ElectLeaders)));
    ensure!(moves.is_empty() && elections == 0, "{elections} elections and {moves:?}");
    Ok(())
}

fn diskless_topics_are_not_balanced_and_leave_a_drained_broker_only_with_several_replicas(lab: &Lab) -> Result<()> {
    let cluster = Cluster::new(Product::Inkless, 4).topic("one", round_robin(5, 1, &[0]), 0);
    let cluster =
        cluster.topic("two", vec![vec![0, 1]; 6], 0).where_topic("one", diskless).where_topic("two", diskless);
    let fake = cluster.start()?;
    write_policy(lab, &fake, json!({"brokers": {"demote": [1]}}))?;
    let plan = lab.cli(&["plan", "--policy", "policy.yaml", "--output", "json"])?.json()?;
    ensure!(plan["moves"] == json!([]), "{plan}");

    write_policy(lab, &fake, json!({"brokers": {"drain": [1]}}))?;
    lab.cli(&APPLY)?.success()?;
    fake.with(|cluster| {
        let moves = &cluster.reassignments;
        ensure!(
            moves.len() == 6 && moves.iter().all(|(topic, _, _, to)| topic == "two" && !to.contains(&1)),
            "{moves:?}"
        );
        ensure!(cluster.count(ElectLeaders) + cluster.count(IncrementalAlterConfigs) == 0, "{:?}", cluster.requests);
        Ok(())
    })
}

/// Metadata shows the only replica on broker 1. A log of no size leaves only Kafka's mark to go by, and plain Kafka's
/// requests only the log.
fn diskless_topics_that_were_switched_never_move_and_keep_their_brokers_from_being_drained(lab: &Lab) -> Result<()> {
    for (product, replicas, size) in
        [(Product::Inkless, vec![0], MIB), (Product::Inkless, vec![0, 1], 0), (Product::KRaft, vec![0, 1], 0)]
    {
        let cluster = Cluster::new(product, 3).topic("new", vec![vec![1, 2]; 5], 0).where_topic("new", diskless);
        let fake = cluster.topic("old", vec![replicas], size).where_topic("old", switched).start()?;
        let storage = json!([{"topics": ["old"], "type": "Local"}]);
        write_policy(lab, &fake, json!({"brokers": {"drain": [0]}, "topics": {"storage": storage}}))?;
        let refusal = lab.cli(&APPLY)?.exits_with(1)?.stderr;
        ensure!(refusal.contains("old-0") && refusal.contains("switch from local storage"), "{refusal}");
        nothing_moved(&fake)?;
    }
    Ok(())
}

fn diskless_switch_after_the_plan_was_made_stops_its_moves(lab: &Lab) -> Result<()> {
    let fake = Cluster::new(Product::Inkless, 3).topic("orders", vec![vec![0, 1]; 2], MIB).start()?;
    let namespace = lab.namespace()?;
    let _operator = Operator::start(&namespace)?;
    let in_mode = |mode| policy(&fake, json!({"mode": mode, "interval": "1s", "brokers": {"drain": [0]}}));
    namespace.apply(&in_mode("Manual"))?;
    namespace.wait_until_says(Kind::POLICY, "prod", "Drain plan .* waits for approval")?;
    fake.with(|cluster| cluster.topics.values_mut().for_each(switched));
    namespace.apply(&in_mode("Auto"))?;
    namespace.wait_until_says(Kind::POLICY, "prod", "cannot drain.*switch from local storage")?;
    nothing_moved(&fake)
}

/// Brokers 0 to 5, in the zone of their id modulo three. The last replica is an observer.
fn with_observers(constraints: String) -> Result<FakeKafka> {
    let cluster = Cluster::new(Product::KRaft, 6).topic("orders", vec![vec![0, 1, 2], vec![1, 0, 2]], MIB);
    let constrain = |topic: &mut Topic| {
        topic.overrides.insert(CONSTRAINTS.into(), constraints);
        topic.observers = 1;
    };
    cluster.where_topic("orders", constrain).start()
}

fn confluents_observers_are_no_fault_and_each_replica_keeps_its_rack_and_place(lab: &Lab) -> Result<()> {
    let one_in = |rack| json!({"count": 1, "constraints": {"rack": rack}});
    let constraints =
        json!({"version": 1, "replicas": [one_in("zone-0"), one_in("zone-1")], "observers": [one_in("zone-2")]});
    let fake = with_observers(constraints.to_string())?;
    let report = lab.cli(&["doctor", "--bootstrap-server", &fake.address(0)])?.success()?;
    ensure!(!report.contains("under-replicated") && !report.contains("out of sync"), "{report}");

    write_policy(lab, &fake, json!({"brokers": {"drain": [0, 2]}}))?;
    lab.cli(&APPLY)?.success()?;
    fake.with(|cluster| {
        let zones = |list: &[BrokerId]| list.iter().map(|id| id % 3).collect::<Vec<_>>();
        let moves = &cluster.reassignments;
        ensure!(moves.iter().all(|(_, _, from, to)| zones(from) == zones(to)), "{moves:?}");
        ensure!(cluster.layout().into_values().eq([vec![3, 1, 5], vec![1, 3, 5]]), "{moves:?}");
        Ok(())
    })
}

fn confluents_constraints_that_cannot_be_read_keep_a_topic_in_place(lab: &Lab) -> Result<()> {
    let fake = with_observers(json!({"version": 9}).to_string())?;
    write_policy(lab, &fake, json!({"brokers": {"drain": [2]}}))?;
    let refusal = lab.cli(&APPLY)?.exits_with(1)?.stderr;
    ensure!(refusal.contains(CONSTRAINTS), "{refusal}");
    nothing_moved(&fake)
}

fn msks_own_topics_stay_and_block_no_drain(lab: &Lab) -> Result<()> {
    let cluster = Cluster::new(Product::KRaft, 3).topic("orders", vec![vec![0]], MIB);
    let cluster = cluster.topic("__amazon_msk_canary", vec![vec![0, 1]; 3], MIB);
    let cluster = cluster.topic("__amazon_msk_canary_state", vec![vec![0]], MIB);
    let fake = cluster.where_topic("__amazon_msk_canary_state", |topic| topic.is_denied = true).start()?;
    write_policy(lab, &fake, json!({"brokers": {"drain": [0]}}))?;
    lab.cli(&APPLY)?.success()?;
    let moves = fake.with(|cluster| cluster.reassignments.clone());
    ensure!(!moves.is_empty() && moves.iter().all(|(topic, ..)| topic == "orders"), "{moves:?}");
    Ok(())
}
