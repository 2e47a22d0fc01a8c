//! The operator in a Kubernetes cluster that it shares with other teams, their tools and their Kafkas.

use evenkeel_e2e::fake::{Cluster, FakeKafka, Product};
use evenkeel_e2e::prelude::*;
use evenkeel_e2e::stage::{merge, resource};

use self::{access::*, cluster_ids::*, staying_up::*, workloads::*};

mod access;
mod cluster_ids;
mod staying_up;
mod workloads;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario!(a_secret_is_sent_only_once_it_has_the_label),
        scenario!(the_operators_identity_goes_to_no_host_of_a_policys_choice),
        scenario!(a_policy_reaches_only_the_addresses_that_are_allowed),
        scenario!(a_service_that_stands_for_another_host_is_not_the_namespaces_own),
        scenario!(the_command_line_goes_through_a_proxy_unless_told_not_to),
        scenario!(a_scaler_touches_no_workload_that_is_not_plainly_its_own),
        scenario!(a_workload_keeps_its_size_when_git_lets_go_even_with_kafka_down),
        scenario!(a_release_of_helm_hands_its_size_over_by_a_server_side_apply),
        scenario!(two_clusters_of_one_id_have_a_state_file_each),
        scenario!(two_clusters_of_one_id_are_both_drained_and_two_policies_of_one_exclude_each_other),
        scenario!(a_new_leader_needs_only_kafkas_own_secrets_to_remove_its_throttles),
        scenario!(healthz_fails_for_a_stuck_pass_and_not_for_an_outage),
        scenario!(a_namespace_that_is_lost_in_mid_plan_leaves_no_throttle_and_stops_no_other).slow(),
    ]
}

fn fake() -> Result<FakeKafka> {
    Cluster::new(Product::KRaft, 3).topic("orders", vec![vec![0, 1], vec![1, 2], vec![2, 0]], KIB).start()
}

fn policy_for(name: &str, server: &str, changes: Value) -> Value {
    let mut spec = json!({"kafka": {"bootstrapServers": [server]}, "interval": "1s"});
    merge(&mut spec, changes);
    resource("BalancePolicy", name, spec)
}
