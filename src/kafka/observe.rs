//! One look at the cluster: metadata first, then the controller and every broker at once.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::{Arc, Mutex},
};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use futures::future::join_all;
use kafka_protocol::{
    ResponseError,
    messages::{
        self, DescribeClusterRequest, ListPartitionReassignmentsRequest,
        describe_log_dirs_response::DescribeLogDirsResult,
        list_partition_reassignments_response::OngoingTopicReassignment,
        metadata_request::MetadataRequestTopic,
        metadata_response::{MetadataResponsePartition, MetadataResponseTopic},
    },
    protocol::StrBytes,
};
use tokio::time::Instant;

use super::{
    configs::{self, Configs, TopicConfigs},
    disks::{self, Disk},
    errors::{Acl, check, quoted},
    lock,
    rivals::{self, Refusal},
    router::{Party, Router, Routes, metadata_request},
    wire::{Address, Peer, Pool, text},
};
use crate::model::{
    admin::ClusterError,
    ids::{BrokerId, Rack, TopicName, some_of},
    snapshot::{Broker, Moving, NO_LEADER, Partition, ReplicaLog, Snapshot, Storage, Topic},
    units::{Bytes, Rate},
};

const ROLES: &str = "process.roles";

/// What is kept from one look to the next.
#[derive(Default)]
pub struct Observer {
    topic_configs: TopicConfigs,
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
        let brokers = metadata.brokers.iter().map(|listed| broker(listed.node_id, &listed.host, listed.rack.as_ref()));
        let topics = metadata.topics.into_iter().filter_map(|listed| topic(listed).transpose());
        let mut snapshot = Snapshot::new(brokers.collect(), topics.collect::<Result<_, _>>()?);
        snapshot.cluster_id = Some(routes.cluster_id.clone());

        let (moves, (), fenced, (reports, silent)) = tokio::try_join!(
            list_moves(router, &routes),
            self.topic_configs.fill(&router.pool, &routes.source, &mut snapshot.topics),
            fenced_brokers(&router.pool, &routes),
            self.ask_brokers(router, &routes),
        )?;
        for (id, why) in silent {
            snapshot.brokers.iter_mut().filter(|broker| broker.id == id).for_each(|broker| broker.down = true);
            snapshot.warnings.push(format!("broker {id} counts as down: {why}"));
        }
        add_fenced(&mut snapshot, fenced);
        let unseen_moves = add_moves(&mut snapshot, moves);
        let unlisted_logs = add_logs(&mut snapshot, &reports);
        add_sizes(&mut snapshot);
        add_disks_and_roles(&mut snapshot, &reports);
        count_hidden(&mut snapshot, unlisted_logs, &router.pool, &routes.source).await?;
        add_unseen_moves(&mut snapshot, unseen_moves);

        let evidence: Vec<_> = reports.iter().map(|report| (&*report.peer, &*report.configs.configs)).collect();
        if rivals::is_automq(&evidence) {
            put_on_shared_storage(&mut snapshot);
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
        let known = lock(&self.broker_configs).clone();
        let asked = routes.brokers.iter().map(|(&id, address)| {
            let kept = known.get(&(id, address.clone())).filter(|kept| kept.at.elapsed() < configs::KEPT_FOR).cloned();
            router.patiently(Party::Broker(address.clone()), report(router.pool.clone(), id, address.clone(), kept))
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
        *lock(&self.broker_configs) = known_now;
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
            let keys = [&rivals::BROKER_KEYS[..], &[disks::CORDONED, ROLES]].concat();
            ReadConfigs {
                at: Instant::now(),
                configs: Arc::new(configs::of_broker(&pool, &address, broker, &keys).await?),
            }
        }
    };
    Ok(Report { broker, peer: pool.peer(&address).await?, configs, dirs })
}

fn broker(id: messages::BrokerId, host: &str, rack: Option<&StrBytes>) -> Broker {
    let rack = rack.filter(|rack| !rack.is_empty()).map(|rack| Rack::from(quoted(rack)));
    Broker { host: Some(quoted(host)), ..Broker::new(BrokerId(id.0), rack) }
}

fn ids(listed: Vec<messages::BrokerId>) -> Vec<BrokerId> {
    listed.into_iter().map(|id| BrokerId(id.0)).collect()
}

/// None for a topic that is being deleted.
fn topic(listed: MetadataResponseTopic) -> Result<Option<Topic>, ClusterError> {
    let name = TopicName::from(listed.name.as_ref().map_or("", |name| name.as_str()));
    if listed.error_code == ResponseError::UnknownTopicOrPartition.code() {
        return Ok(None);
    }
    if listed.partitions.is_empty() {
        // Leaving it out would make the brokers that hold it look emptier than they are.
        check(listed.error_code, None, format_args!("describe the topic {name}"), Acl::Topic("Describe", &name))?;
    }
    let id = (!listed.topic_id.is_nil()).then(|| URL_SAFE_NO_PAD.encode(listed.topic_id.as_bytes()).into());
    Ok(Some(Topic { id, ..Topic::new(name, listed.partitions.into_iter().map(partition).collect()) }))
}

/// Its error code only says that it has no leader.
fn partition(listed: MetadataResponsePartition) -> Partition {
    let (replicas, isr) = (ids(listed.replica_nodes), ids(listed.isr_nodes));
    let leader = BrokerId(listed.leader_id.0).max(NO_LEADER);
    let all_in_sync = isr.len() == replicas.len() && replicas.iter().all(|replica| isr.contains(replica));
    Partition {
        partition: listed.partition_index,
        leader: (replicas.first() != Some(&leader)).then_some(leader),
        isr: (!all_in_sync).then_some(isr),
        replicas,
        ..Partition::default()
    }
}

/// The answer is also the proof that a controller is active.
async fn list_moves(router: &Router, routes: &Routes) -> Result<Vec<OngoingTopicReassignment>, ClusterError> {
    let (pool, address) = (router.pool.clone(), routes.controller()?.clone());
    let listed = router.patiently(Party::Controller, async move {
        let request = ListPartitionReassignmentsRequest::default().with_topics(None);
        let reply = pool.read(&address, &request.with_timeout_ms(Pool::PATIENCE.as_millis() as i32)).await?;
        let doing = format_args!("list reassignments at {address}");
        check(reply.error_code, reply.error_message.as_ref(), doing, Acl::Cluster("Describe"))?;
        Ok(reply.topics)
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
        .map(|listed| Broker { down: true, ..broker(listed.broker_id, &listed.host, listed.rack.as_ref()) })
        .collect())
}

fn add_fenced(snapshot: &mut Snapshot, fenced: Vec<Broker>) {
    // A stable sort keeps the newer word, that it is fenced, in front.
    snapshot.brokers.splice(0..0, fenced);
    snapshot.brokers.sort_by_key(|broker| broker.id);
    snapshot.brokers.dedup_by_key(|broker| broker.id);
}

fn topic_mut<'a>(topics: &'a mut [Topic], name: &str) -> Option<&'a mut Topic> {
    topics.binary_search_by(|topic| (*topic.name).cmp(name)).ok().map(|at| &mut topics[at])
}

fn partition_mut(topic: &mut Topic, number: i32) -> Option<&mut Partition> {
    topic.partitions.binary_search_by_key(&number, |p| p.partition).ok().map(|at| &mut topic.partitions[at])
}

/// Gives back the moves of partitions that metadata does not show.
fn add_moves(snapshot: &mut Snapshot, moves: Vec<OngoingTopicReassignment>) -> Vec<(TopicName, Partition)> {
    let mut unseen = Vec::new();
    for topic in moves {
        for listed in topic.partitions {
            let (number, replicas) = (listed.partition_index, ids(listed.replicas));
            let moving = Moving { adding: ids(listed.adding_replicas), removing: ids(listed.removing_replicas) };
            let mut stand_in = Partition { partition: number, ..Partition::default() };
            let seen = topic_mut(&mut snapshot.topics, &topic.name).and_then(|topic| partition_mut(topic, number));
            let is_seen = seen.is_some();
            let partition = seen.unwrap_or_else(|| {
                stand_in.replicas =
                    replicas.iter().copied().filter(|replica| !moving.adding.contains(replica)).collect();
                &mut stand_in
            });
            // Both default to what the replica list implies, and that list is about to change.
            partition.leader = Some(partition.leader().unwrap_or(NO_LEADER));
            partition.isr = Some(partition.isr().to_vec());
            (partition.replicas, partition.moving) = (replicas, Some(Box::new(moving)));
            if !is_seen {
                unseen.push((TopicName::from(topic.name.as_str()), stand_in));
            }
        }
    }
    unseen
}

/// Someone else's move must be waited for, even in a topic that we may not describe.
fn add_unseen_moves(snapshot: &mut Snapshot, unseen: Vec<(TopicName, Partition)>) {
    if unseen.is_empty() {
        return;
    }
    let mut new_topics: BTreeMap<TopicName, Vec<Partition>> = BTreeMap::new();
    for (name, partition) in unseen {
        match topic_mut(&mut snapshot.topics, &name) {
            Some(topic) => topic.partitions.push(partition),
            None => new_topics.entry(name).or_default().push(partition),
        }
    }
    snapshot.topics.extend(new_topics.into_iter().map(|(name, partitions)| Topic::new(name, partitions)));
    snapshot.sort();
}

/// For each topic that metadata does not show, the broker of each of its logs.
type UnlistedLogs = BTreeMap<String, Vec<BrokerId>>;

fn add_logs(snapshot: &mut Snapshot, reports: &[Report]) -> UnlistedLogs {
    let mut unlisted = UnlistedLogs::new();
    for &Report { broker, ref dirs, .. } in reports {
        for (dir, held) in (0..=u16::MAX).zip(dirs).flat_map(|(at, dir)| dir.topics.iter().map(move |held| (at, held)))
        {
            let Some(topic) = topic_mut(&mut snapshot.topics, &held.name) else {
                unlisted.entry(held.name.to_string()).or_default().extend(held.partitions.iter().map(|_| broker));
                continue;
            };
            for log in &held.partitions {
                // A log that the broker is not assigned is a leftover, or is about to be deleted.
                let Some(partition) =
                    partition_mut(topic, log.partition_index).filter(|p| p.replicas.contains(&broker))
                else {
                    continue;
                };
                let (size_bytes, future) = (Bytes(log.partition_size.try_into().unwrap_or(0)), log.is_future_key);
                if partition.logs.is_empty() {
                    partition.logs.reserve_exact(partition.replicas.len());
                }
                partition.logs.push(ReplicaLog { broker, size_bytes, dir, future, bytes_out_per_sec: Rate(0.0) });
            }
        }
    }
    unlisted
}

/// The leader's size, or where its broker is silent, that of the largest replica in sync.
fn add_sizes(snapshot: &mut Snapshot) {
    for partition in snapshot.topics.iter_mut().flat_map(|topic| &mut topic.partitions) {
        let leaders = partition.leader().and_then(|leader| partition.log_on(leader));
        let in_sync =
            || partition.isr().iter().filter_map(|&replica| partition.log_on(replica)).max_by_key(|log| log.size_bytes);
        partition.size_bytes = leaders.or_else(in_sync).map(|log| log.size_bytes);
    }
}

fn add_disks_and_roles(snapshot: &mut Snapshot, reports: &[Report]) {
    let disks = snapshot.brokers.iter_mut().filter_map(|broker| {
        let report = &reports[reports.binary_search_by_key(&broker.id, |report| report.broker).ok()?];
        broker.controller = report.configs.configs.get(ROLES).is_some_and(|roles| roles.contains("controller"));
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
    logs.retain(|_, brokers| !brokers.is_empty());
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
            // It was created during this look, and counts until the next one shows it.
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

/// The sizes are of data in object storage, so the local volume's capacity says nothing about them.
fn put_on_shared_storage(snapshot: &mut Snapshot) {
    snapshot.topics.iter_mut().for_each(|topic| topic.storage = Storage::Shared);
    for broker in &mut snapshot.brokers {
        broker.capacity.disk_bytes = None;
        broker.log_dirs.iter_mut().for_each(|dir| (dir.total_bytes, dir.usable_bytes) = (None, None));
    }
}
