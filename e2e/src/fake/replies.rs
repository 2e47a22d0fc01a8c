//! What the fake cluster answers to each request.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use bytes::{Bytes, BytesMut};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_partition_reassignments_response::{
    ReassignablePartitionResponse, ReassignableTopicResponse,
};
use kafka_protocol::messages::api_versions_response::{ApiVersion, FinalizedFeatureKey};
use kafka_protocol::messages::describe_configs_response::{DescribeConfigsResourceResult, DescribeConfigsResult};
use kafka_protocol::messages::describe_log_dirs_response::{
    DescribeLogDirsPartition, DescribeLogDirsResult, DescribeLogDirsTopic,
};
use kafka_protocol::messages::elect_leaders_response::{PartitionResult, ReplicaElectionResult};
use kafka_protocol::messages::incremental_alter_configs_response::AlterConfigsResourceResponse;
use kafka_protocol::messages::list_offsets_response::{ListOffsetsPartitionResponse, ListOffsetsTopicResponse};
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{self, *};
use kafka_protocol::protocol::{Encodable, Request};

use super::{Cluster, Configs, Partition, Product, groups, vendors};
use crate::admin::BrokerId;
use crate::admin::wire::{text, topic_name};

/// About what a real AutoMQ cluster takes to open a moved partition.
const LEADERLESS_FOR: Duration = Duration::from_millis(700);
const DISK_BYTES: i64 = 1 << 50;
const TOPIC_RESOURCE: i8 = 2;

pub(super) fn to(
    cluster: &mut Cluster,
    broker: BrokerId,
    api: ApiKey,
    header: &RequestHeader,
    request: Bytes,
) -> Result<Bytes> {
    let call = Call { request, version: header.request_api_version };
    match api {
        ApiKey::ApiVersions => call.answer(|_: ApiVersionsRequest| versions(cluster.product)),
        ApiKey::SaslHandshake => call.answer(|_: SaslHandshakeRequest| SaslHandshakeResponse::default()),
        ApiKey::SaslAuthenticate => call.answer(|request: SaslAuthenticateRequest| {
            cluster.login = Some(String::from_utf8_lossy(&request.auth_bytes).into_owned());
            SaslAuthenticateResponse::default()
        }),
        ApiKey::Metadata => {
            call.answer(|request| metadata(cluster, &request, header.client_id.as_deref().unwrap_or_default()))
        }
        ApiKey::DescribeTopicPartitions => call.answer(|request| vendors::describe_partitions(cluster, request)),
        ApiKey::DescribeCluster => call.answer(|_: DescribeClusterRequest| DescribeClusterResponse::default()),
        ApiKey::DescribeLogDirs => call.answer(|_: DescribeLogDirsRequest| log_dirs(cluster, broker)),
        ApiKey::DescribeConfigs => call.answer(|request| describe_configs(cluster, broker, request)),
        ApiKey::IncrementalAlterConfigs => call.answer(|request| alter_configs(cluster, broker, request)),
        ApiKey::ListPartitionReassignments => {
            call.answer(|_: ListPartitionReassignmentsRequest| ListPartitionReassignmentsResponse::default())
        }
        ApiKey::AlterPartitionReassignments => call.answer(|request| reassign(cluster, request)),
        ApiKey::ListOffsets => call.answer(|request| offsets(cluster, request)),
        ApiKey::ListGroups => call.answer(|_: ListGroupsRequest| groups::list(cluster, broker)),
        ApiKey::OffsetFetch => call.answer(|request| groups::commits(cluster, request)),
        ApiKey::DescribeShareGroupOffsets => call.answer(|request| groups::share_offsets(cluster, request)),
        ApiKey::ElectLeaders => call.answer(|request| elect(cluster, request)),
        _ => bail!("the fake cluster does not answer {api:?}"),
    }
}

struct Call {
    request: Bytes,
    version: i16,
}

impl Call {
    fn answer<R: Request>(mut self, reply: impl FnOnce(R) -> R::Response) -> Result<Bytes> {
        let mut body = BytesMut::new();
        reply(R::decode(&mut self.request, self.version)?).encode(&mut body, self.version)?;
        Ok(body.freeze())
    }
}

fn versions(product: Product) -> ApiVersionsResponse {
    use ApiKey::*;
    const LEADER_AND_ISR: i16 = 4;
    let everywhere = [
        (ApiVersions, 3),
        (SaslHandshake, 1),
        (SaslAuthenticate, 2),
        (DescribeConfigs, 4),
        (ListOffsets, 6),
        (ListGroups, 4),
        (OffsetFetch, 8),
        (DescribeShareGroupOffsets, 0),
        (IncrementalAlterConfigs, 1),
        (ListPartitionReassignments, 0),
        (AlterPartitionReassignments, 0),
    ];
    let own: &[_] = match product {
        Product::Redpanda => &[(Metadata, 8), (DescribeLogDirs, 2)],
        Product::Inkless => &[
            (Metadata, 12),
            (DescribeLogDirs, 4),
            (DescribeCluster, 1),
            (ElectLeaders, 2),
            (DescribeTopicPartitions, 0),
        ],
        _ => &[(Metadata, 12), (DescribeLogDirs, 4), (DescribeCluster, 1), (ElectLeaders, 2)],
    };
    let newest = everywhere.iter().chain(own).map(|&(api, version)| (api as i16, version));
    let newest = newest.chain((product == Product::ZooKeeper).then_some((LEADER_AND_ISR, 7)));
    let features: &[_] = match product {
        Product::ZooKeeper | Product::Redpanda => &[],
        Product::AutoMq => &["metadata.version", "automq.version"],
        Product::KRaft | Product::MskExpress | Product::Inkless => &["metadata.version"],
    };
    let features = features.iter().map(|name| FinalizedFeatureKey::default().with_name(text(name)));
    ApiVersionsResponse::default()
        .with_api_keys(newest.map(|(api, max)| ApiVersion::default().with_api_key(api).with_max_version(max)).collect())
        .with_finalized_features(features.collect())
}

fn metadata(cluster: &Cluster, request: &MetadataRequest, client_id: &str) -> MetadataResponse {
    let brokers = cluster.brokers.iter().filter_map(|(&id, broker)| {
        let listed =
            MetadataResponseBroker::default().with_node_id(id.into()).with_rack(broker.rack.as_deref().map(text));
        Some(listed.with_host(text(&broker.address?.ip().to_string())).with_port(broker.address?.port().into()))
    });
    let is_wanted = |name: &str, is_denied: bool| match &request.topics {
        Some(wanted) => wanted.iter().any(|topic| topic.name.as_ref().is_some_and(|it| it.as_str() == name)),
        None => !is_denied,
    };
    let topics = cluster.topics.iter().filter(|(name, it)| is_wanted(name, it.is_denied)).map(|(name, topic)| {
        if topic.is_denied {
            let denied = MetadataResponseTopic::default().with_name(Some(topic_name(name)));
            return denied.with_error_code(ResponseError::TopicAuthorizationFailed.code());
        }
        let partitions = (0..).zip(&topic.partitions).map(|(number, partition)| {
            let (leader, replicas) = vendors::shown(cluster, topic, number, partition, client_id);
            let replicas: Vec<messages::BrokerId> = replicas.into_iter().map(Into::into).collect();
            let (leader, error) =
                if partition.has_leader() { (leader, 0) } else { (-1, ResponseError::LeaderNotAvailable.code()) };
            MetadataResponsePartition::default()
                .with_partition_index(number)
                .with_error_code(error)
                .with_leader_id(leader.into())
                .with_isr_nodes(replicas[..replicas.len() - topic.observers].to_vec())
                .with_replica_nodes(replicas)
        });
        let mut hasher = DefaultHasher::new();
        name.hash(&mut hasher);
        MetadataResponseTopic::default()
            .with_name(Some(topic_name(name)))
            .with_topic_id(format!("{:032x}", hasher.finish()).parse().unwrap_or_default())
            .with_partitions(partitions.collect())
    });
    MetadataResponse::default()
        .with_cluster_id(Some(text(&format!(
            "{}fake{}",
            if cluster.product == Product::Redpanda { "redpanda." } else { "" },
            cluster.name
        ))))
        .with_controller_id(0.into())
        .with_brokers(brokers.collect())
        .with_topics(topics.collect())
}

fn log_dirs(cluster: &Cluster, broker: BrokerId) -> DescribeLogDirsResponse {
    let on_disks = cluster.topics.iter().filter(|(_, topic)| topic.is_switched || !vendors::is_diskless(topic));
    let topics = on_disks.filter_map(|(name, topic)| {
        // While it moves on shared storage, a partition is on no broker.
        let held = (0..).zip(&topic.partitions).filter(|(_, it)| it.replicas.contains(&broker) && it.has_leader());
        let log = |(number, it): (i32, &Partition)| {
            DescribeLogDirsPartition::default().with_partition_index(number).with_partition_size(it.size as i64)
        };
        let logs: Vec<_> = held.map(log).collect();
        (!logs.is_empty()).then(|| DescribeLogDirsTopic::default().with_name(topic_name(name)).with_partitions(logs))
    });
    let topics: Vec<_> = topics.collect();
    let used: i64 = topics.iter().flat_map(|topic| &topic.partitions).map(|log| log.partition_size).sum();
    let dir = DescribeLogDirsResult::default().with_log_dir(text("/data")).with_topics(topics);
    DescribeLogDirsResponse::default().with_results(match cluster.product {
        Product::Redpanda => vec![dir.clone().with_log_dir(text("remote://bucket")), dir],
        // A small local volume, which has nothing to do with the sizes of the logs.
        Product::AutoMq => vec![dir.with_total_bytes(1 << 30).with_usable_bytes(1 << 20)],
        _ => vec![dir.with_total_bytes(DISK_BYTES).with_usable_bytes(DISK_BYTES - used)],
    })
}

/// Every log is idle, and starts at zero.
fn offsets(cluster: &mut Cluster, request: ListOffsetsRequest) -> ListOffsetsResponse {
    const LATEST: i64 = -1;
    let topics = request.topics.into_iter().map(|topic| {
        let logs = topic.partitions.iter().map(|asked| {
            let size = find(cluster, &topic.name, asked.partition_index).map_or(0, |partition| partition.size);
            let offset = if asked.timestamp == LATEST { size / super::RECORD_BYTES } else { 0 };
            ListOffsetsPartitionResponse::default()
                .with_partition_index(asked.partition_index)
                .with_offset(offset as i64)
        });
        ListOffsetsTopicResponse::default().with_partitions(logs.collect()).with_name(topic.name)
    });
    ListOffsetsResponse::default().with_topics(topics.collect())
}

fn describe_configs(cluster: &Cluster, broker: BrokerId, request: DescribeConfigsRequest) -> DescribeConfigsResponse {
    let pairs =
        |pairs: &[(&str, &str)]| -> Configs { pairs.iter().map(|&(key, value)| (key.into(), value.into())).collect() };
    let mut topic_defaults = pairs(&[("min.insync.replicas", "1"), ("cleanup.policy", "delete")]);
    topic_defaults.extend((cluster.product == Product::Inkless).then(|| (vendors::DISKLESS.into(), "false".into())));
    let broker_defaults = pairs(match cluster.product {
        Product::AutoMq => &[("elasticstream.enable", "true"), ("autobalancer.controller.enable", "true")],
        _ => &[],
    });
    let results = request.resources.into_iter().map(|asked| {
        // Each with the number of its source, the strongest first.
        let layers = match cluster.topics.get(asked.resource_name.as_str()) {
            Some(topic) if asked.resource_type == TOPIC_RESOURCE => {
                Ok(vec![(&topic.overrides, 1), (&topic_defaults, 5)])
            }
            _ if asked.resource_type == TOPIC_RESOURCE => Err(ResponseError::UnknownTopicOrPartition),
            _ if *asked.resource_name != *broker.to_string() => Err(ResponseError::InvalidRequest),
            _ => Ok(vec![
                (&cluster.brokers[&broker].overrides, 2),
                (&cluster.cluster_defaults, 3),
                (&cluster.static_configs, 4),
                (&broker_defaults, 5),
            ]),
        };
        let configs = asked.configuration_keys.into_iter().flatten().filter_map(|key| {
            let (value, source) =
                layers.iter().flatten().find_map(|(layer, source)| Some((layer.get(&*key)?, *source)))?;
            let entry = DescribeConfigsResourceResult::default().with_name(key);
            Some(entry.with_value(Some(text(value))).with_config_source(source))
        });
        DescribeConfigsResult::default()
            .with_configs(configs.collect())
            .with_error_code(layers.err().map_or(0, |error| error.code()))
            .with_resource_type(asked.resource_type)
            .with_resource_name(asked.resource_name)
    });
    DescribeConfigsResponse::default().with_results(results.collect())
}

fn alter_configs(
    cluster: &mut Cluster,
    broker: BrokerId,
    request: IncrementalAlterConfigsRequest,
) -> IncrementalAlterConfigsResponse {
    let responses = request.resources.into_iter().map(|asked| {
        let response = AlterConfigsResourceResponse::default()
            .with_resource_type(asked.resource_type)
            .with_resource_name(asked.resource_name.clone());
        let overrides = match asked.resource_type {
            TOPIC_RESOURCE => cluster.topics.get_mut(&*asked.resource_name).map(|topic| &mut topic.overrides),
            _ => cluster.brokers.get_mut(&broker).map(|broker| &mut broker.overrides),
        };
        let Some(overrides) = overrides else {
            return response.with_error_code(ResponseError::UnknownTopicOrPartition.code());
        };
        for edit in asked.configs {
            let (old, given) = (overrides.remove(&*edit.name).unwrap_or_default(), edit.value.unwrap_or_default());
            let kept = old.split(',').filter(|entry| !entry.is_empty() && !given.split(',').any(|it| it == *entry));
            let new = match edit.config_operation {
                0 => given.to_string(),
                1 => continue,
                2 => kept.chain([&*given]).collect::<Vec<_>>().join(","),
                _ => kept.collect::<Vec<_>>().join(","),
            };
            overrides.insert(edit.name.to_string(), new);
        }
        response
    });
    IncrementalAlterConfigsResponse::default().with_responses(responses.collect())
}

fn find<'a>(cluster: &'a mut Cluster, topic: &str, number: i32) -> Result<&'a mut Partition, ResponseError> {
    let partition =
        cluster.topics.get_mut(topic).and_then(|topic| topic.partitions.get_mut(usize::try_from(number).ok()?));
    partition.ok_or(ResponseError::UnknownTopicOrPartition)
}

fn reassign(cluster: &mut Cluster, request: AlterPartitionReassignmentsRequest) -> AlterPartitionReassignmentsResponse {
    let reply = AlterPartitionReassignmentsResponse::default();
    if cluster.product == Product::MskExpress {
        // Amazon documents that it refuses, but neither the code nor the words.
        let message = text("Partition reassignment is not allowed while Intelligent Rebalancing is active");
        return reply.with_error_code(ResponseError::PolicyViolation.code()).with_error_message(Some(message));
    }
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.into_iter().map(|asked| {
            let target = asked.replicas.map(|replicas| replicas.into_iter().map(|id| id.0).collect());
            let error = move_partition(cluster, &topic.name, asked.partition_index, target).err();
            ReassignablePartitionResponse::default()
                .with_partition_index(asked.partition_index)
                .with_error_code(error.map_or(0, |error| error.code()))
        });
        ReassignableTopicResponse::default().with_partitions(partitions.collect()).with_name(topic.name)
    });
    let reply = reply.with_responses(topics.collect());
    cluster.most_leaderless = cluster.most_leaderless.max(cluster.partitions().filter(|it| !it.has_leader()).count());
    reply
}

fn move_partition(
    cluster: &mut Cluster,
    topic: &str,
    number: i32,
    target: Option<Vec<BrokerId>>,
) -> Result<(), ResponseError> {
    let target = target.ok_or(ResponseError::NoReassignmentInProgress)?;
    let is_shared = cluster.product == Product::AutoMq;
    if target.is_empty() || is_shared && target.len() > 1 || !target.iter().all(|id| cluster.brokers.contains_key(id)) {
        return Err(ResponseError::InvalidReplicaAssignment);
    }
    let partition = find(cluster, topic, number)?;
    if !target.contains(&partition.leader) {
        partition.leader = target[0];
        partition.leaderless_until = is_shared.then(|| Instant::now() + LEADERLESS_FOR);
    }
    let before = std::mem::replace(&mut partition.replicas, target.clone());
    cluster.reassignments.push((topic.to_owned(), number, before, target));
    Ok(())
}

fn elect(cluster: &mut Cluster, request: ElectLeadersRequest) -> ElectLeadersResponse {
    let topics = request.topic_partitions.into_iter().flatten().map(|asked| {
        let results = asked.partitions.iter().map(|&number| {
            let elected = find(cluster, &asked.topic, number).and_then(|partition| {
                if partition.has_leader() && partition.leader == partition.replicas[0] {
                    return Err(ResponseError::ElectionNotNeeded);
                }
                (partition.leader, partition.leaderless_until) = (partition.replicas[0], None);
                Ok(())
            });
            PartitionResult::default()
                .with_partition_id(number)
                .with_error_code(elected.err().map_or(0, |it| it.code()))
        });
        ReplicaElectionResult::default().with_partition_result(results.collect()).with_topic(asked.topic)
    });
    ElectLeadersResponse::default().with_replica_election_results(topics.collect())
}
