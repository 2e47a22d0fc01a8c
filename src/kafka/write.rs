//! Sends writes, each once and to the broker that must get it, and finds each one's result in the replies.

use std::collections::{BTreeMap, HashMap};

use futures::future::join_all;
use kafka_protocol::{
    ResponseError,
    messages::{
        AlterPartitionReassignmentsRequest, AlterReplicaLogDirsRequest, ElectLeadersRequest,
        IncrementalAlterConfigsRequest,
        alter_partition_reassignments_request::{ReassignablePartition, ReassignableTopic},
        alter_replica_log_dirs_request::{AlterReplicaLogDir, AlterReplicaLogDirTopic},
        elect_leaders_request::TopicPartitions,
        incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig},
    },
    protocol::StrBytes,
};
use tokio::time::{Instant, timeout_at};

use super::{
    configs::{BROKER_RESOURCE, TOPIC_RESOURCE},
    errors::{Acl, check},
    router::{Router, Routes},
    wire::{Address, Call, Pool, text},
};
use crate::{
    engine::ports::WRITE_TIMEOUT,
    model::{
        admin::{ClusterError, ListEdit, MIN_ISR, Write},
        ids::{BrokerId, PartitionId, some_of},
    },
};

/// A KRaft controller refuses, or half applies, a request that changes more than 10,000 things.
const WRITES_PER_REQUEST: usize = 2000;
/// The controller gives up a little before we do, so that we hear of it.
const CONTROLLER_TIMEOUT_MS: i32 = WRITE_TIMEOUT.as_millis() as i32 - 500;
const PREFERRED_ELECTION: i8 = 0;

/// Writes with the same value travel in one request.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Envelope {
    Rates(BrokerId),
    TopicConfigs,
    Dirs(BrokerId),
    Moves { keeps_factor: bool },
    Elections,
}

impl Envelope {
    fn of(write: &Write) -> Self {
        match write {
            Write::Rate { broker, .. } => Self::Rates(*broker),
            Write::List { .. } | Write::MinIsr { .. } => Self::TopicConfigs,
            Write::PlaceInDir { broker, .. } => Self::Dirs(*broker),
            &Write::Reassign { keeps_factor, .. } => Self::Moves { keeps_factor },
            Write::Cancel { .. } => Self::Moves { keeps_factor: false },
            Write::Elect { .. } => Self::Elections,
        }
    }

    fn address(self, routes: &Routes) -> Result<&Address, ClusterError> {
        match self {
            Self::Rates(broker) | Self::Dirs(broker) => routes.brokers.get(&broker).ok_or_else(|| {
                ClusterError::NotNow(format!("broker {broker} is down, and only it can change its own settings"))
            }),
            Self::TopicConfigs => Ok(&routes.source),
            Self::Moves { .. } | Self::Elections => routes.controller(),
        }
    }
}

/// What a reply gives a result for: a partition, or a config resource with no partition.
type Subject = (String, Option<i32>);

fn subject(write: &Write) -> Subject {
    match write {
        Write::Rate { broker, .. } => (broker.to_string(), None),
        Write::List { topic, .. } | Write::MinIsr { topic, .. } => (topic.to_string(), None),
        Write::PlaceInDir { partition, .. }
        | Write::Reassign { partition, .. }
        | Write::Cancel { partition }
        | Write::Elect { partition } => (partition.topic.to_string(), Some(partition.partition)),
    }
}

type Code = (i16, Option<StrBytes>);

/// The error codes of one reply.
#[derive(Default)]
struct Codes {
    whole: Code,
    each: HashMap<Subject, Code>,
}

pub async fn write(router: &Router, writes: &[Write]) -> Vec<Result<(), ClusterError>> {
    let deadline = Instant::now() + WRITE_TIMEOUT;
    let routes = match timeout_at(deadline, router.routes()).await {
        Ok(Ok(routes)) => routes,
        Ok(Err(ClusterError::Unreachable(why))) => return vec![Err(ClusterError::NotNow(why)); writes.len()],
        Ok(Err(error)) => return vec![Err(error); writes.len()],
        Err(_) => return vec![Err(ClusterError::NotNow("no broker answered in time".into())); writes.len()],
    };
    let mut envelopes: BTreeMap<Envelope, Vec<usize>> = BTreeMap::new();
    for (at, write) in writes.iter().enumerate() {
        envelopes.entry(Envelope::of(write)).or_default().push(at);
    }
    let routes = &routes;
    let sent = envelopes.iter().map(|(&envelope, places)| async move {
        let mut results = Vec::new();
        for places in places.chunks(WRITES_PER_REQUEST) {
            let batch: Vec<_> = places.iter().map(|&at| &writes[at]).collect();
            let codes = send(&router.pool, routes, envelope, &batch, deadline).await;
            let result = |at: usize| result_of(&writes[at], codes.as_ref().map_err(Clone::clone)?);
            results.extend(places.iter().map(|&at| (at, result(at))));
        }
        results
    });
    let mut results: Vec<_> = join_all(sent).await.into_iter().flatten().collect();
    results.sort_by_key(|&(at, _)| at);
    results.into_iter().map(|(_, result)| result).collect()
}

async fn send(
    pool: &Pool,
    routes: &Routes,
    envelope: Envelope,
    batch: &[&Write],
    deadline: Instant,
) -> Result<Codes, ClusterError> {
    let line = Line { pool, address: envelope.address(routes)?, deadline };
    match envelope {
        Envelope::Rates(_) => alter_configs(line, BROKER_RESOURCE, batch).await,
        Envelope::TopicConfigs => alter_configs(line, TOPIC_RESOURCE, batch).await,
        Envelope::Dirs(_) => place(line, batch).await,
        Envelope::Moves { keeps_factor } => reassign(line, keeps_factor, batch).await,
        Envelope::Elections => elect(line, batch).await,
    }
}

fn result_of(write: &Write, codes: &Codes) -> Result<(), ClusterError> {
    use ResponseError::*;
    let alter = Acl::Cluster("Alter");
    let (doing, acl, harmless) = match write {
        Write::Rate { broker, key, .. } => {
            (format!("change {} on broker {broker}", key.config_name()), Acl::Cluster("AlterConfigs"), None)
        }
        Write::List { topic, key, .. } => {
            (format!("change {} of {topic}", key.config_name()), Acl::Topic("AlterConfigs", topic), None)
        }
        Write::MinIsr { topic, .. } => {
            (format!("change {MIN_ISR} of {topic}"), Acl::Topic("AlterConfigs", topic), None)
        }
        Write::PlaceInDir { partition, broker, dir } => {
            (format!("place {partition} in {dir} on broker {broker}"), alter, Some(ReplicaNotAvailable))
        }
        Write::Reassign { partition, replicas, .. } => {
            (format!("move {partition} to [{}]", some_of(replicas)), alter, None)
        }
        Write::Cancel { partition } => {
            (format!("cancel the move of {partition}"), alter, Some(NoReassignmentInProgress))
        }
        Write::Elect { partition } => {
            (format!("elect the preferred leader of {partition}"), alter, Some(ElectionNotNeeded))
        }
    };
    let code = if codes.whole.0 == 0 { codes.each.get(&subject(write)) } else { Some(&codes.whole) };
    let (code, message) =
        code.ok_or_else(|| ClusterError::Unreachable(format!("Kafka did not say whether it could {doing}")))?;
    if harmless.is_some_and(|harmless| harmless.code() == *code) {
        return Ok(());
    }
    check(*code, message.as_ref(), doing, acl).map_err(|error| match (error, write) {
        // Only the new replicas are in sync; the cancel becomes possible once an old one is.
        (ClusterError::Refused(why), Write::Cancel { .. }) if *code == InvalidReplicaAssignment.code() => {
            ClusterError::NotNow(why)
        }
        (error, _) => error,
    })
}

#[derive(Clone, Copy)]
struct Line<'a> {
    pool: &'a Pool,
    address: &'a Address,
    deadline: Instant,
}

impl Line<'_> {
    async fn send<R: Call>(self, request: R) -> Result<R::Response, ClusterError> {
        self.pool.write(self.address, &request, self.deadline).await
    }
}

fn grouped<K: Ord, V>(pairs: impl Iterator<Item = (K, V)>) -> impl Iterator<Item = (K, Vec<V>)> {
    let mut groups: BTreeMap<K, Vec<V>> = BTreeMap::new();
    pairs.for_each(|(key, value)| groups.entry(key).or_default().push(value));
    groups.into_iter()
}

fn config_edit(write: &Write) -> Option<AlterableConfig> {
    const SET: i8 = 0;
    const DELETE: i8 = 1;
    const APPEND: i8 = 2;
    const SUBTRACT: i8 = 3;
    let (name, operation, value) = match write {
        Write::Rate { key, value, .. } => {
            (key.config_name(), if value.is_some() { SET } else { DELETE }, value.as_ref())
        }
        Write::MinIsr { value, .. } => (MIN_ISR, if value.is_some() { SET } else { DELETE }, value.as_ref()),
        Write::List { key, edit, .. } => match edit {
            ListEdit::Set(value) => (key.config_name(), SET, Some(value)),
            ListEdit::Delete => (key.config_name(), DELETE, None),
            ListEdit::Append(entries) => (key.config_name(), APPEND, Some(entries)),
            ListEdit::Subtract(entries) => (key.config_name(), SUBTRACT, Some(entries)),
        },
        _ => return None,
    };
    let edit = AlterableConfig::default().with_name(name.into()).with_config_operation(operation);
    Some(edit.with_value(value.map(|value| text(value))))
}

async fn alter_configs(line: Line<'_>, resource: i8, batch: &[&Write]) -> Result<Codes, ClusterError> {
    let edits = batch.iter().filter_map(|write| Some((subject(write).0, config_edit(write)?)));
    let resources = grouped(edits).map(|(name, edits)| {
        AlterConfigsResource::default().with_resource_type(resource).with_resource_name(name.into()).with_configs(edits)
    });
    let request = IncrementalAlterConfigsRequest::default().with_resources(resources.collect());
    let results = line.send(request).await?.responses.into_iter();
    let each =
        results.map(|result| ((result.resource_name.to_string(), None), (result.error_code, result.error_message)));
    Ok(Codes { each: each.collect(), ..Codes::default() })
}

async fn reassign(line: Line<'_>, keeps_factor: bool, batch: &[&Write]) -> Result<Codes, ClusterError> {
    let targets = batch.iter().filter_map(|write| {
        let (PartitionId { topic, partition }, replicas) = match write {
            Write::Reassign { partition, replicas, .. } => {
                (partition, Some(replicas.iter().map(|id| id.0.into()).collect()))
            }
            Write::Cancel { partition } => (partition, None),
            _ => return None,
        };
        Some((topic, ReassignablePartition::default().with_partition_index(*partition).with_replicas(replicas)))
    });
    let topics = grouped(targets).map(|(name, partitions)| {
        ReassignableTopic::default().with_name(text(name).into()).with_partitions(partitions)
    });
    let request = AlterPartitionReassignmentsRequest::default()
        .with_topics(topics.collect())
        .with_allow_replication_factor_change(!keeps_factor)
        .with_timeout_ms(CONTROLLER_TIMEOUT_MS);
    let reply = line.send(request).await?;
    let mut codes = Codes { whole: (reply.error_code, reply.error_message), ..Codes::default() };
    for topic in reply.responses {
        for result in topic.partitions {
            let subject = (topic.name.to_string(), Some(result.partition_index));
            codes.each.insert(subject, (result.error_code, result.error_message));
        }
    }
    Ok(codes)
}

async fn elect(line: Line<'_>, batch: &[&Write]) -> Result<Codes, ClusterError> {
    let partitions =
        batch.iter().map(|write| subject(write)).filter_map(|(topic, partition)| Some((topic, partition?)));
    let topics = grouped(partitions).map(|(name, partitions)| {
        TopicPartitions::default().with_topic(text(&name).into()).with_partitions(partitions)
    });
    let request = ElectLeadersRequest::default()
        .with_election_type(PREFERRED_ELECTION)
        .with_topic_partitions(Some(topics.collect()))
        .with_timeout_ms(CONTROLLER_TIMEOUT_MS);
    let reply = line.send(request).await?;
    let mut codes = Codes { whole: (reply.error_code, None), ..Codes::default() };
    for topic in reply.replica_election_results {
        for result in topic.partition_result {
            let subject = (topic.topic.to_string(), Some(result.partition_id));
            codes.each.insert(subject, (result.error_code, result.error_message));
        }
    }
    Ok(codes)
}

async fn place(line: Line<'_>, batch: &[&Write]) -> Result<Codes, ClusterError> {
    let places = batch.iter().filter_map(|write| match write {
        Write::PlaceInDir { partition, dir, .. } => Some((dir, (&partition.topic, partition.partition))),
        _ => None,
    });
    let dirs = grouped(places).map(|(path, partitions)| {
        let topics = grouped(partitions.into_iter()).map(|(name, partitions)| {
            AlterReplicaLogDirTopic::default().with_name(text(name).into()).with_partitions(partitions)
        });
        AlterReplicaLogDir::default().with_path(text(path)).with_topics(topics.collect())
    });
    let request = AlterReplicaLogDirsRequest::default().with_dirs(dirs.collect());
    let mut codes = Codes::default();
    for topic in line.send(request).await?.results {
        for result in topic.partitions {
            codes.each.insert((topic.topic_name.to_string(), Some(result.partition_index)), (result.error_code, None));
        }
    }
    Ok(codes)
}
