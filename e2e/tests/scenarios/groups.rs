//! Gates on every kind of group, and on very many, played by the fake broker.

use evenkeel_e2e::admin::round_robin;
use evenkeel_e2e::fake::{Cluster, FakeKafka, Group, Product, RECORD_BYTES};
use evenkeel_e2e::prelude::*;
use kafka_protocol::messages::ApiKey::OffsetFetch;

use super::vendors::policy;

pub fn scenarios() -> Vec<Scenario> {
    vec![scenario!(group_gates_see_streams_and_share_groups), scenario!(group_gates_read_twenty_thousand_groups)]
}

/// Two logs of a thousand records.
fn with_groups(groups: impl IntoIterator<Item = (String, &'static str, i64)>) -> Result<FakeKafka> {
    let mut cluster = Cluster::new(Product::KRaft, 3).topic("orders", round_robin(2, 1, &[0, 1]), 1000 * RECORD_BYTES);
    for (coordinator, (name, protocol_type, offset)) in (0..3).cycle().zip(groups) {
        cluster.groups.insert(name, Group { coordinator, protocol_type, state: "Stable", topic: "orders", offset });
    }
    cluster.start()
}

fn check_reads(lab: &Lab, fake: &FakeKafka, gates: Value, reading: &str) -> Result<()> {
    lab.file("policy.yaml", policy(fake, json!({"gates": gates})).to_string())?;
    let report = lab.cli(&["doctor", "--policy", "policy.yaml"])?.stdout;
    ensure!(report.contains(reading), "{reading:?} is not in {report}");
    Ok(())
}

fn group_gates_see_streams_and_share_groups(lab: &Lab) -> Result<()> {
    let groups =
        [("billing", "consumer", 990), ("joins", "streams", 700), ("queue", "share", 600), ("sink", "connect", 0)];
    let fake = with_groups(groups.map(|(name, protocol_type, offset)| (name.to_owned(), protocol_type, offset)))?;
    check_reads(
        lab,
        &fake,
        json!({"consumerLag": {"max": 9, "groups": ["billing", "joins"]}}),
        "600.00 (group joins)",
    )?;
    check_reads(lab, &fake, json!({"consumerLag": {"max": 9}}), "800.00 (group queue)")?;
    fake.with(|cluster| cluster.groups.get_mut("joins").map(|group| group.state = "Reconciling"));
    check_reads(lab, &fake, json!({"rebalancingGroups": {"max": 0}}), "1.00 (group joins)")
}

fn group_gates_read_twenty_thousand_groups(lab: &Lab) -> Result<()> {
    let fake = with_groups((0..20_000).map(|n| (format!("g{n}"), "consumer", if n == 17_017 { 500 } else { 999 })))?;
    check_reads(lab, &fake, json!({"consumerLag": {"max": 9}}), "1000.00 (group g17017)")?;
    let requests = fake.with(|cluster| cluster.count(OffsetFetch));
    ensure!(requests < 100, "it took {requests} requests");
    Ok(())
}
