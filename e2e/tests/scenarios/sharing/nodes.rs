//! An upgrade of a node pool, which cordons many nodes at once.

use evenkeel_e2e::admin::round_robin;
use evenkeel_e2e::fake::{Cluster, Product};
use evenkeel_e2e::prelude::*;
use evenkeel_e2e::wait::give_up;

use super::policy_for;

pub fn many_cordons_demote_a_third_of_the_brokers_and_a_strange_pod_none(lab: &Lab) -> Result<()> {
    let kafka =
        Cluster::new(Product::KRaft, 6).topic("orders", round_robin(12, 3, &[0, 1, 2, 3, 4, 5]), KIB).start()?;
    let namespace = lab.namespace()?;
    let [staying, leaving] = ["staying", "leaving"].map(|name| format!("{}-{name}", namespace.name()));
    for node in [&staying, &leaving] {
        let spec = json!({"unschedulable": *node == leaving});
        namespace.apply(&json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": node}, "spec": spec}))?;
    }
    for name in ["kafka-0", "kafka-1", "kafka-2", "kafka-3", "kafka-4", "kafka-5", "zookeeper-0"] {
        let node = if name == "kafka-0" { &staying } else { &leaving };
        let spec = json!({"nodeName": node, "containers": [{"name": "kafka", "image": "kafka"}]});
        let metadata = json!({"name": name, "labels": {"app": "kafka"}});
        namespace.apply(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}))?;
    }
    let _operator = Operator::start_with(&namespace, "lab", json!({"watch": {"nodes": true}}), |_| {})?;
    let autoscaling = json!({"leavingNodes": {"podSelector": "app=kafka", "firstBrokerId": 0}});
    namespace.apply(&policy_for("prod", &kafka.address(0), json!({"mode": "Auto", "autoscaling": autoscaling})))?;

    let leads = |id| kafka.with(|it| it.partitions().any(|partition| partition.leader == id));
    wait_until("two brokers are demoted, and the rest are named", || {
        let policy = namespace.get(Kind::POLICY, "prod")?;
        let demoted = &policy["status"]["demoted"];
        demoted[2].is_null().then_some(()).with_context(|| format!("{demoted} are demoted")).map_err(give_up)?;
        ensure!((0..6).filter(|&id| !leads(id)).eq([1, 2]), "others lead nothing");
        policy
            .check_mentions("broker 5 waits")
            .and_then(|()| policy.check_mentions("pod zookeeper-0 is on the leaving node"))
    })
}
