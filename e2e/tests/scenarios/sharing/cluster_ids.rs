//! Clusters that have the same id, as those from Kafka's own image do.

use std::fs;

use evenkeel_e2e::admin::Throttles;
use evenkeel_e2e::fake::{Cluster, Product};
use evenkeel_e2e::prelude::*;
use evenkeel_e2e::process::run;
use evenkeel_e2e::stage::{policy, wait_until_drained};
use evenkeel_e2e::wait::give_up;
use evenkeel_e2e::witness::copies;

use crate::rebalance::drain_at;

pub fn two_clusters_of_one_id_have_a_state_file_each(lab: &Lab) -> Result<()> {
    let start = |topic| Cluster::new(Product::KRaft, 2).topic(topic, vec![vec![0, 1], vec![1, 0]], KIB).start();
    let (one, other) = (start("orders")?, start("clicks")?);
    let apply = |server: String, arguments: &[&str]| {
        let mut command = evenkeel()?;
        run(command
            .env("XDG_STATE_HOME", lab.path("")?)
            .args(["apply", "--yes", "--bootstrap-server", &server])
            .args(arguments))
    };
    let before = one.with(|it| it.layout());
    apply(one.address(0), &["--demote=0"])?.success()?;
    apply(other.address(0), &["--demote=1"])?.success()?;
    apply(one.address(1), &["--rollback"])?.success()?;
    ensure!(one.with(|it| it.layout()) == before, "the first cluster's plan was lost");
    let first = lab.path("evenkeel/cluster-fake.json")?;
    let (saved, refused) =
        (fs::read(&first)?, apply(other.address(0), &["--stop", &format!("--state={}", first.display())])?);
    ensure!(refused.exits_with(2)?.stderr.contains("another Kafka cluster") && fs::read(&first)? == saved);
    Ok(())
}

pub fn two_clusters_of_one_id_are_both_drained_and_two_policies_of_one_exclude_each_other(lab: &Lab) -> Result<()> {
    let spec = KafkaSpec::new(2).quorum(Quorum::Combined).racks(0).exporter(Exporter::Off);
    let spec = spec.cluster_id("AHQ3hmvT0g91N4Zr09IPUQ").listener("OUTSIDE", "PLAINTEXT");
    let (slow, quick, namespace) = (lab.own_kafka(spec.clone())?, lab.own_kafka(spec)?, lab.namespace()?);
    for (kafka, size) in [(&slow, 24 * MIB), (&quick, MIB)] {
        kafka.admin().create_topic("orders", &[vec![1]], &[])?;
        Traffic::start(kafka)?.fill("orders", [size])?;
    }
    let _operator = Operator::start(&namespace)?;
    namespace.apply(&policy("slow", &slow, drain_at(1, 100 * KIB)))?;
    wait_until("the first cluster copies", || {
        ensure!(!copies(slow.admin())?.is_empty());
        Ok(())
    })?;

    let outside = json!({"kafka": {"bootstrapServers": [slow.listener(0, "OUTSIDE")?.to_string()]}});
    namespace.apply(&policy("outside", &slow, outside))?;
    namespace.wait_until_says(Kind::POLICY, "outside", "OtherActor: .*/slow")?;
    namespace.apply(&policy("quick", &quick, drain_at(1, 10 * MIB)))?;
    wait_until("the second cluster is drained", || {
        let said = namespace.get(Kind::POLICY, "quick")?.summary();
        (!said.contains("OtherActor")).then_some(()).context(said).map_err(give_up)?;
        ensure!(quick.admin().metadata()?.replicas_on(1) == 0);
        Ok(())
    })?;
    ensure!(!copies(slow.admin())?.is_empty() && slow.admin().throttles()? != Throttles::new());
    let journals = namespace.list(Kind::CONFIG_MAP)?.into_iter().filter(|it| it.name().starts_with("evenkeel-journal"));
    ensure!(journals.count() == 2);

    namespace.patch(Kind::POLICY, "slow", json!({"spec": {"execution": null}}))?;
    [slow, quick].iter().try_for_each(|kafka| wait_until_drained(kafka.admin(), 1))
}
