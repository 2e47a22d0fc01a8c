//! One read of the cluster: metadata first, then the controller and every broker at once.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, Mutex},
};

use futures::future::join_all;
use kafka_protocol::{
    ResponseError,
    messages::{
        DescribeClusterRequest, ListPartitionReassignmentsRequest, describe_log_dirs_response::DescribeLogDirsResult,
        list_partition_reassignments_response::OngoingTopicReassignment, metadata_request::MetadataRequestTopic,
    },
};
use tokio::time::Instant;

use super::{
    assemble::{self, UnlistedLogs},
    configs::{self, Configs, TopicConfigs},
    diskless,
    disks::{self, Disk},
    errors::{Acl, check, quoted},
    fetchers::FETCH_BYTES,
    patience::Party,
    rivals::{self, Refusal},
    router::{Router, Routes, metadata_request},
    wire::{Address, Peer, Pool, text},
};
use crate::{
    lock::locked,
    model::{
        admin::ClusterError,
        ids::{BrokerId, some_of},
        snapshot::{Broker, Snapshot},
        units::Bytes,
        vendors::MSK_TOPICS,
    },
};

const ROLES: &str = "process.roles";

/// What is kept from one read to the next.
#[derive(Default)]
pub struct Observer {
    pub topic_configs: TopicConfigs,
    broker_configs: Mutex<HashMap<(BrokerId, Address), ReadConfigs>>,
    pub refusal: Refusal,
}

#[derive(Clone)]
struct ReadConfigs {
    at: Instant,
    configs: Arc<Configs>,
}

/// What a broker says about itself.
struct Report {
    broker: BrokerId,
    peer: Arc<Peer>,
    configs: ReadConfigs,
    dirs: Vec<DescribeLogDirsResult>,
}

impl Observer {
    pub async fn observe(&self, router: &Router) -> Result<Snapshot, ClusterError> {
        let (routes, metadata) = router.metadata().await?;
        if !assemble::metadata_is_sound(&metadata.topics) {
            router.doubt_source();
            return Err(senseless(&routes.source, "metadata"));
        }
        let brokers = metadata.brokers.iter().map(|listed| Broker {
            port: Some(listed.port),
            ..assemble::broker(listed.node_id, &listed.host, listed.rack.as_ref())
        });
        let topics = metadata.topics.into_iter().filter_map(|listed| assemble::topic(listed).transpose());
        let mut snapshot = Snapshot::new(brokers.collect(), topics.collect::<Result<_, _>>()?);
        snapshot.cluster_id = Some(routes.cluster_id.clone());

        let (moves, (), fenced, (reports, silent)) = tokio::try_join!(
            list_moves(router, &routes),
            self.topic_configs.fill(&router.pool, &routes.source, &mut snapshot.topics),
            fenced_brokers(&router.pool, &routes),
            self.ask_brokers(router, &routes),
        )?;
        let evidence: Vec<_> = reports.iter().map(|report| (&*report.peer, &*report.configs.configs)).collect();
        let is_automq = routes.peer.is_automq || rivals::is_automq(&evidence);
        if is_automq {
            assemble::drop_proxies(&mut snapshot);
        }
        assemble::add_fenced(&mut snapshot, fenced);
        assemble::add_unreachable(&mut snapshot, silent);
        let unseen_moves = assemble::add_moves(&mut snapshot, moves);
        let unlisted_logs =
            assemble::add_logs(&mut snapshot, reports.iter().map(|report| (report.broker, &report.dirs[..])));
        add_disks_and_roles(&mut snapshot, &reports);
        diskless::find_switched(&mut snapshot, &router.pool, &routes).await;
        assemble::add_sizes(&mut snapshot);
        count_hidden(&mut snapshot, unlisted_logs, &router.pool, &routes.source).await?;
        assemble::add_unseen_moves(&mut snapshot, unseen_moves);

        if is_automq {
            assemble::put_on_shared_storage(&mut snapshot);
        }
        rivals::judge(&mut snapshot, &evidence, &self.refusal);
        Ok(snapshot)
    }

    /// The reports, and why each of the other brokers gave none.
    async fn ask_brokers(
        &self,
        router: &Router,
        routes: &Routes,
    ) -> Result<(Vec<Report>, Vec<(BrokerId, ClusterError)>), ClusterError> {
        let known = locked(&self.broker_configs).clone();
        let asked = routes.brokers.iter().map(|(&id, address)| {
            let kept = known.get(&(id, address.clone())).filter(|kept| kept.at.elapsed() < configs::KEPT_FOR).cloned();
            router
                .patience
                .wait_for(Party::Disks(address.clone()), report(router.pool.clone(), id, address.clone(), kept))
        });
        let (mut reports, mut silent, mut known_now) = (Vec::new(), Vec::new(), HashMap::new());
        for ((&id, address), answer) in routes.brokers.iter().zip(join_all(asked).await) {
            match answer {
                Ok(report) => {
                    known_now.insert((id, address.clone()), report.configs.clone());
                    reports.push(report);
                }
                Err(error @ (ClusterError::Denied(_) | ClusterError::Unsupported(_))) => return Err(error),
                Err(error) => silent.push((id, error)),
            }
        }
        *locked(&self.broker_configs) = known_now;
        Ok((reports, silent))
    }
}

async fn report(
    pool: Arc<Pool>,
    broker: BrokerId,
    address: Address,
    kept: Option<ReadConfigs>,
) -> Result<Report, ClusterError> {
    let dirs = disks::read(&pool, &address, broker).await?;
    let configs = match kept {
        Some(kept) => kept,
        None => {
            let keys = [&rivals::BROKER_KEYS[..], &[disks::CORDONED, ROLES, FETCH_BYTES]].concat();
            ReadConfigs {
                at: Instant::now(),
                configs: Arc::new(configs::of_broker(&pool, &address, broker, &keys).await?),
            }
        }
    };
    Ok(Report { broker, peer: pool.peer(&address).await?, configs, dirs })
}

fn senseless(address: &Address, what: &str) -> ClusterError {
    ClusterError::Unreachable(format!("{address} sent {what} with a repeated entry or an impossible list of replicas"))
}

/// The answer is also the proof that a controller is active.
async fn list_moves(router: &Router, routes: &Routes) -> Result<Vec<OngoingTopicReassignment>, ClusterError> {
    let (pool, address) = (router.pool.clone(), routes.controller()?.clone());
    let listed = router.patience.wait_for(Party::Controller, async move {
        let request = ListPartitionReassignmentsRequest::default().with_topics(None);
        let reply = pool.read(&address, &request.with_timeout_ms(Pool::PATIENCE.as_millis() as i32)).await?;
        let doing = format_args!("list reassignments at {address}");
        check(reply.error_code, reply.error_message.as_ref(), doing, Acl::Cluster("Describe"))?;
        if assemble::moves_are_sound(&reply.topics) {
            Ok(reply.topics)
        } else {
            Err(senseless(&address, "reassignments"))
        }
    });
    listed.await.map_err(|error| match error {
        ClusterError::Unreachable(why) | ClusterError::NotNow(why) => {
            // It may be only our broker that has lost the controller.
            router.doubt_source();
            ClusterError::NotNow(format!("no active controller answers: {why}"))
        }
        other => other,
    })
}

/// Metadata forgets a fenced broker and its rack. From Kafka 4.0 this request remembers them.
async fn fenced_brokers(pool: &Pool, routes: &Routes) -> Result<Vec<Broker>, ClusterError> {
    if routes.peer.version_of::<DescribeClusterRequest>() < Some(2) {
        return Ok(Vec::new());
    }
    let reply = pool.read(&routes.source, &DescribeClusterRequest::default().with_include_fenced_brokers(true)).await?;
    check(reply.error_code, reply.error_message.as_ref(), "describe the cluster", Acl::Cluster("Describe"))?;
    let fenced = reply.brokers.iter().filter(|listed| listed.is_fenced);
    Ok(fenced
        .map(|listed| Broker { down: true, ..assemble::broker(listed.broker_id, &listed.host, listed.rack.as_ref()) })
        .collect())
}

fn add_disks_and_roles(snapshot: &mut Snapshot, reports: &[Report]) {
    let disks = snapshot.brokers.iter_mut().filter_map(|broker| {
        let report = &reports[reports.binary_search_by_key(&broker.id, |report| report.broker).ok()?];
        broker.controller = report.configs.configs.get(ROLES).is_some_and(|roles| roles.contains("controller"));
        broker.fetch_bytes = report.configs.configs.number(FETCH_BYTES).map(Bytes);
        let cordoned = report.configs.configs.get(disks::CORDONED);
        Some((broker, report.dirs.iter().map(|dir| Disk::new(dir, cordoned)).collect()))
    });
    disks::assign(disks.collect());
}

/// Metadata silently leaves out the topics that we may not describe. Asked for by name, they give an error that tells
/// them from the leftovers of a deleted topic.
async fn count_hidden(
    snapshot: &mut Snapshot,
    mut logs: UnlistedLogs,
    pool: &Pool,
    source: &Address,
) -> Result<(), ClusterError> {
    logs.retain(|name, brokers| !brokers.is_empty() && !MSK_TOPICS.contains(&name.as_str()));
    if logs.is_empty() {
        return Ok(());
    }
    let names = logs.keys().map(|name| MetadataRequestTopic::default().with_name(Some(text(name).into())));
    let reply = pool.read(source, &metadata_request().with_topics(Some(names.collect()))).await?;
    let mut denied = BTreeSet::new();
    for topic in &reply.topics {
        let name = topic.name.as_ref().map_or("", |name| name.as_str());
        match ResponseError::try_from_code(topic.error_code) {
            Some(ResponseError::UnknownTopicOrPartition) => drop(logs.remove(name)),
            Some(ResponseError::TopicAuthorizationFailed) => drop(denied.insert(quoted(name))),
            // It was created during this read, and counts until the next one shows it.
            _ => {}
        }
    }
    for id in logs.values().flatten() {
        if let Ok(at) = snapshot.brokers.binary_search_by_key(id, |broker| broker.id) {
            snapshot.brokers[at].hidden_replicas += 1;
        }
    }
    if denied.is_empty() {
        return Ok(());
    }
    let doing = format!("describe the topics {}", some_of(denied));
    let missing = Acl::Topic("Describe", "*").missing(doing);
    if snapshot.topics.is_empty() {
        return Err(missing);
    }
    snapshot.warnings.push(format!("{missing}. Until then they are not moved, and their brokers cannot be drained"));
    Ok(())
}
