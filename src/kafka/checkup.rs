//! The Kafka half of `evenkeel doctor`. It only reads.

use futures::future::join_all;
use kafka_protocol::messages::DescribeClusterRequest;

use super::{
    KafkaCluster, configs,
    errors::{Acl, check},
    fetchers, rivals,
    router::{Routes, metadata_request},
    wire::{Address, Pool},
};
use crate::{
    engine::ports::Cluster,
    model::{
        admin::{ClusterError, ThrottleViews},
        checkup::Finding,
        ids::{BrokerId, some_of},
        snapshot::{Snapshot, Storage, Topic},
        throttles,
    },
};

/// An ACL operation, with its bit among a resource's authorized operations.
struct Operation {
    name: &'static str,
    bit: u32,
    /// Without it Evenkeel can still advise.
    only_to_act: bool,
}

const DESCRIBE: Operation = Operation { name: "Describe", bit: 8, only_to_act: false };
const DESCRIBE_CONFIGS: Operation = Operation { name: "DescribeConfigs", bit: 10, only_to_act: false };
const ALTER: Operation = Operation { name: "Alter", bit: 7, only_to_act: true };
const ALTER_CONFIGS: Operation = Operation { name: "AlterConfigs", bit: 11, only_to_act: true };
/// Kafka's word for operations that it does not report.
const NOT_REPORTED: i32 = i32::MIN;

impl KafkaCluster {
    pub async fn checkup(&self) -> Vec<Finding> {
        let pool = &self.router.pool;
        let routes = match self.router.routes().await {
            Ok(routes) => routes,
            Err(error) => return vec![failure("Kafka connection", &error)],
        };
        let reached = format!("cluster {} with {} live brokers", routes.cluster_id, routes.brokers.len());
        let mut findings = vec![Finding::pass("Kafka connection", reached)];
        findings.extend(join_all(routes.brokers.iter().map(|(&id, address)| broker(pool, id, address))).await);
        findings.extend(acls(pool, &routes).await.unwrap_or_else(|error| vec![failure("ACLs", &error)]));
        match self.observe().await {
            Ok(snapshot) => {
                findings.extend([hidden_topics(&snapshot), disks(&snapshot), storage(&snapshot)]);
                findings.extend(other_balancers(&snapshot));
                if snapshot.topics.iter().any(|topic| topic.storage != Storage::Shared) {
                    findings.extend(fetchers::check(pool, &routes).await);
                }
                findings
                    .extend(self.leftovers(&snapshot).await.unwrap_or_else(|error| vec![failure("Throttles", &error)]));
            }
            Err(error) => findings.push(failure("Reading the cluster", &error)),
        }
        findings
    }

    async fn leftovers(&self, snapshot: &Snapshot) -> Result<Vec<Finding>, ClusterError> {
        let views = self.throttles(&throttles::query_all(snapshot)).await?;
        let found = throttles::found(&views, snapshot);
        let any = match some_of(
            found.iter().filter(|it| !it.is_used).map(|it| format!("{} ({:.20})", it.config, it.value)),
        ) {
            _ if found.is_empty() => {
                Finding::pass("Throttles", throttles::describe_default(&views).unwrap_or("none is set".into()))
            }
            unused if unused.is_empty() => Finding::pass("Throttles", "set only where partitions are moving"),
            unused => Finding::warn(
                "Throttles",
                format!("set though no move uses them, which can slow a replica's recovery: {unused}"),
                "if nobody set them on purpose, run `evenkeel throttles --remove`",
            ),
        };
        Ok([any].into_iter().chain(idle_lists(snapshot, &views)).collect())
    }
}

/// A broker has one rate for all listed replicas of all topics, so a list that serves no move competes with the moves.
fn idle_lists(snapshot: &Snapshot, views: &ThrottleViews) -> Option<Finding> {
    let serves_a_move = |topic: &Topic, entry: &str| {
        let partition = entry.split_once(':').and_then(|(number, _)| topic.partition(number.parse().ok()?));
        partition.is_some_and(|partition| partition.moving.is_some())
    };
    let idle = views.values().flat_map(|view| &view.lists).filter_map(|(name, lists)| {
        let topic = snapshot.topic(name)?;
        let mut entries = lists.values().flat_map(|list| list.split(',')).map(str::trim);
        entries.any(|entry| !entry.is_empty() && !serves_a_move(topic, entry)).then_some(&**name)
    });
    let names = idle.collect::<Vec<_>>().join(", ");
    (!names.is_empty()).then(|| {
        Finding::warn(
            "Throttled replicas",
            format!(
                "these topics list `*` or replicas that are not moving, so their ordinary replication counts against \
                 any throttle rate that is set: {names}"
            ),
            "Evenkeel clears only the entries that it added. Unless they are meant, run `evenkeel throttles --remove` \
             while nothing moves",
        )
    })
}

fn failure(check: &str, error: &ClusterError) -> Finding {
    let cure = match error {
        ClusterError::Unreachable(_) => {
            "check the address, the network, and that the TLS and SASL settings match the listener"
        }
        ClusterError::NotNow(_) => "check that the brokers and their controller are up, and try again",
        ClusterError::Denied(_) => "correct the credentials, or grant the ACLs listed in docs/kafka.md",
        ClusterError::Refused(_) | ClusterError::Unsupported(_) => {
            "see the supported clusters and settings in docs/kafka.md"
        }
    };
    Finding::fail(check, error.to_string(), cure)
}

async fn broker(pool: &Pool, id: BrokerId, address: &Address) -> Finding {
    let check = format!("Broker {id}");
    let reached = async {
        let peer = pool.peer(address).await?;
        match configs::of_broker(pool, address, id, &["broker.rack"]).await {
            // The check of the ACLs reports a denial.
            Ok(_) | Err(ClusterError::Denied(_)) => Ok(peer),
            Err(error) => Err(error),
        }
    };
    match reached.await {
        Ok(peer) => Finding::pass(check, format!("{address} runs {}", peer.describe())),
        Err(ClusterError::Unreachable(why) | ClusterError::Refused(why)) => Finding::fail(
            check,
            why,
            format!("make {address} lead to this broker from here, or change its advertised.listeners"),
        ),
        Err(error) => failure(&check, &error),
    }
}

/// Kafka reports what we may do, so no write has to be tried.
async fn acls(pool: &Pool, routes: &Routes) -> Result<Vec<Finding>, ClusterError> {
    if routes.peer.version_of::<DescribeClusterRequest>().is_none() {
        return Ok(vec![Finding::warn("ACLs", "this server does not report them", "compare them with docs/kafka.md")]);
    }
    let request = DescribeClusterRequest::default().with_include_cluster_authorized_operations(true);
    let cluster = pool.read(&routes.source, &request).await?;
    check(cluster.error_code, cluster.error_message.as_ref(), "describe the cluster", Acl::Cluster("Describe"))?;
    let request = metadata_request().with_topics(None).with_include_topic_authorized_operations(true);
    let topics = pool.read(&routes.source, &request).await?.topics;

    let lacks = |granted: i32, operation: &Operation| granted != NOT_REPORTED && granted & 1 << operation.bit == 0;
    let on_cluster = [DESCRIBE, DESCRIBE_CONFIGS, ALTER, ALTER_CONFIGS].map(|operation| {
        // Without Describe, Kafka reports nothing as granted.
        let missing = lacks(cluster.cluster_authorized_operations, &operation).then(|| "the cluster".to_owned());
        acl(&operation, "the cluster", "--cluster", missing)
    });
    let on_topics = [DESCRIBE_CONFIGS, ALTER_CONFIGS].map(|operation| {
        let lacking = topics.iter().filter(|topic| lacks(topic.topic_authorized_operations, &operation));
        let names = some_of(lacking.filter_map(|topic| Some(topic.name.as_ref()?.as_str())));
        acl(&operation, "topics", "--topic '*'", (!names.is_empty()).then_some(names))
    });
    Ok(on_cluster.into_iter().chain(on_topics).collect())
}

fn acl(operation: &Operation, resource: &str, flag: &str, missing_on: Option<String>) -> Finding {
    let check = format!("ACL {} on {resource}", operation.name);
    let Some(missing_on) = missing_on else { return Finding::pass(check, "granted") };
    let cure = format!("kafka-acls.sh --add --allow-principal User:NAME --operation {} {flag}", operation.name);
    let effect =
        if operation.only_to_act { "Evenkeel can advise, but not move" } else { "Evenkeel cannot read the cluster" };
    let finding = if operation.only_to_act { Finding::warn } else { Finding::fail };
    finding(check, format!("missing on {missing_on}, so {effect}"), cure)
}

fn hidden_topics(snapshot: &Snapshot) -> Finding {
    let holders = snapshot.brokers.iter().filter(|broker| broker.hidden_replicas > 0);
    let hidden = some_of(holders.map(|broker| format!("{} on broker {}", broker.hidden_replicas, broker.id)));
    let missing_on = (!hidden.is_empty()).then(|| format!("the topics of some replicas ({hidden})"));
    acl(&DESCRIBE, "topics", "--topic '*'", missing_on)
}

fn disks(snapshot: &Snapshot) -> Finding {
    const CHECK: &str = "Log dirs";
    let dirs = || snapshot.live_brokers().flat_map(|broker| broker.log_dirs.iter().map(move |dir| (broker.id, dir)));
    let failed = some_of(dirs().filter(|(_, dir)| dir.failed).map(|(id, dir)| format!("{} on broker {id}", dir.path)));
    let unsized_ =
        some_of(snapshot.live_brokers().filter(|broker| broker.capacity.disk_bytes.is_none()).map(|it| it.id));
    if !failed.is_empty() {
        Finding::fail(
            CHECK,
            format!("failed: {failed}"),
            "replace the disk and restart the broker, or turn self-healing on",
        )
    } else if !unsized_.is_empty() && snapshot.topics.iter().any(|topic| topic.storage != Storage::Shared) {
        let message = format!("brokers {unsized_} do not report the size of their disks, as Kafka does from 3.3");
        Finding::warn(CHECK, message, "give it in the policy, under brokers.capacity")
    } else {
        let cordoned = dirs().filter(|(_, dir)| dir.cordoned).count();
        Finding::pass(CHECK, format!("{} working, of which {cordoned} cordoned", dirs().count()))
    }
}

fn storage(snapshot: &Snapshot) -> Finding {
    let [local, tiered, shared] = [Storage::Local, Storage::Tiered, Storage::Shared]
        .map(|storage| snapshot.topics.iter().filter(|topic| topic.storage == storage).count());
    Finding::pass("Storage", format!("topics: {local} local, {tiered} tiered, {shared} on shared storage"))
}

/// Each of these messages has its cure after the first semicolon.
fn other_balancers(snapshot: &Snapshot) -> Vec<Finding> {
    const CHECK: &str = "Other balancers";
    let suspected = snapshot.warnings.iter().filter(|warning| warning.starts_with(rivals::WARNING_PREFIX));
    let findings = snapshot.advise_only.iter().chain(suspected).map(|said| {
        let (message, cure) = said.split_once("; ").unwrap_or((said, said));
        Finding::warn(CHECK, message, cure)
    });
    let findings: Vec<_> = findings.collect();
    if findings.is_empty() { vec![Finding::pass(CHECK, "none is seen")] } else { findings }
}
