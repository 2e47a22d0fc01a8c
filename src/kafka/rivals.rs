//! Reasons only to advise on a cluster: another balancer, a migration, or metadata that hides replicas out of sync.

use std::{sync::Mutex, time::Duration};

use tokio::time::Instant;

use super::{
    configs::{Configs, Source},
    wire::{Flavor, Peer},
};
use crate::{
    lock::locked,
    model::{admin::ClusterError, ids::some_of, snapshot::Snapshot},
};

const AUTOMQ: &str = "elasticstream.enable";
const AUTOMQ_BALANCER: &str = "autobalancer.controller.enable";
const CONFLUENT_BALANCER: &str = "confluent.balancer.enable";
const MIGRATION: &str = "zookeeper.metadata.migration.enable";
pub const BROKER_KEYS: [&str; 4] = [AUTOMQ, AUTOMQ_BALANCER, CONFLUENT_BALANCER, MIGRATION];

const CRUISE_CONTROL_TOPICS: [&str; 3] = ["__CruiseControlMetrics", "__KafkaCruiseControl", "strimzi.cruisecontrol."];
pub const WARNING_PREFIX: &str = "another balancer may be running";
/// After this long, a move is tried again to see whether the service still refuses.
const REFUSAL_HEEDED_FOR: Duration = Duration::from_secs(600);

/// What one broker shows of itself.
pub type Evidence<'a> = (&'a Peer, &'a Configs);

pub fn is_automq(brokers: &[Evidence]) -> bool {
    brokers.iter().any(|(peer, configs)| peer.is_automq || configs.is_on(AUTOMQ))
}

/// Amazon MSK shows its own balancer only by refusing a reassignment.
#[derive(Default)]
pub struct Refusal(Mutex<Option<(Instant, String)>>);

impl Refusal {
    pub fn note(&self, error: &ClusterError) {
        let message = error.to_string();
        if message.to_lowercase().contains("intelligent rebalanc") {
            *locked(&self.0) = Some((Instant::now(), message));
        }
    }

    fn recent(&self) -> Option<String> {
        locked(&self.0).clone().filter(|(at, _)| at.elapsed() < REFUSAL_HEEDED_FOR).map(|(_, message)| message)
    }
}

/// Sets `advise_only`, and warns of balancers that may be there.
pub fn judge(snapshot: &mut Snapshot, brokers: &[Evidence], refusal: &Refusal) {
    let any_on = |key| brokers.iter().any(|(_, configs)| configs.is_on(key));
    let any_runs = |flavor| brokers.iter().any(|(peer, _)| peer.flavor == flavor);
    let turn_off =
        |key| format!("kafka-configs.sh --alter --entity-type brokers --entity-default --add-config {key}=false");
    let automq = if is_automq(brokers) { automq_balancer(brokers) } else { Switch::Off };

    snapshot.advise_only = if snapshot.cluster_id.as_ref().is_some_and(|id| id.starts_with("redpanda.")) {
        let why = "this is Redpanda, whose metadata hides replicas that are out of sync, so Evenkeel only advises; its \
                   own balancers are set by partition_autobalancing_mode and enable_leader_balancer";
        Some(why.to_owned())
    } else if any_runs(Flavor::ZooKeeper) && (any_on(MIGRATION) || any_runs(Flavor::KRaft)) {
        Some(format!(
            "the cluster is migrating from ZooKeeper to KRaft ({MIGRATION}); nothing moves until every broker runs KRaft"
        ))
    } else if automq == Switch::On {
        Some(format!("AutoMQ's own balancer is on; turn it off with {}", turn_off(AUTOMQ_BALANCER)))
    } else if any_on(CONFLUENT_BALANCER) {
        Some(format!("Confluent's Self-Balancing is on; turn it off with {}", turn_off(CONFLUENT_BALANCER)))
    } else {
        refusal
            .recent()
            .map(|said| format!("Amazon MSK balances this cluster itself; pause its intelligent rebalancing ({said})"))
    };

    if automq == Switch::Unsure {
        let cure = turn_off(AUTOMQ_BALANCER);
        let warning = format!(
            "{WARNING_PREFIX}: AutoMQ's is off on the brokers, but it runs on the controller; make sure with {cure}"
        );
        snapshot.warnings.push(warning);
    }
    let names = snapshot.topics.iter().map(|topic| &topic.name);
    let theirs = some_of(names.filter(|name| CRUISE_CONTROL_TOPICS.iter().any(|prefix| name.starts_with(prefix))));
    if !theirs.is_empty() {
        let warning = format!(
            "{WARNING_PREFIX}: Cruise Control has topics here ({theirs}); turn its self-healing and auto-rebalancing off"
        );
        snapshot.warnings.push(warning);
    }
}

#[derive(PartialEq)]
enum Switch {
    On,
    Off,
    Unsure,
}

/// The switch acts on the controller, which we cannot ask. Only a cluster default is sure to reach it, and an override
/// on a broker is sure not to.
fn automq_balancer(brokers: &[Evidence]) -> Switch {
    let off_by = |source| {
        move |(_, configs): &Evidence| {
            !configs.is_on(AUTOMQ_BALANCER) && configs.source(AUTOMQ_BALANCER) == Some(source)
        }
    };
    if brokers.iter().any(off_by(Source::ClusterDefault)) {
        Switch::Off
    } else if brokers.iter().all(off_by(Source::Static)) {
        Switch::Unsure
    } else {
        Switch::On
    }
}
