//! Builds a snapshot out of replies that were given at different moments by different brokers. No I/O.

use std::collections::{BTreeMap, BTreeSet};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use kafka_protocol::{
    ResponseError,
    messages::{
        self,
        describe_log_dirs_response::DescribeLogDirsResult,
        list_partition_reassignments_response::OngoingTopicReassignment,
        metadata_response::{MetadataResponsePartition, MetadataResponseTopic},
    },
    protocol::StrBytes,
};

use super::errors::{Acl, check, quoted};
use crate::model::{
    admin::ClusterError,
    ids::{BrokerId, Rack, TopicName},
    snapshot::{Broker, Moving, NO_LEADER, Partition, ReplicaLog, Snapshot, Storage, Topic},
    units::{Bytes, Rate},
};

const MAX_REPLICAS: usize = 1000;

/// Whether a reply that could be decoded also makes sense. The planner relies on that.
pub fn metadata_is_sound(topics: &[MetadataResponseTopic]) -> bool {
    let partition_is_sound =
        |it: &MetadataResponsePartition| are_replicas(&it.replica_nodes) && it.isr_nodes.len() <= MAX_REPLICAS;
    are_distinct(topics.iter().map(|topic| &topic.name))
        && topics.iter().all(|topic| {
            are_distinct(topic.partitions.iter().map(|it| it.partition_index))
                && topic.partitions.iter().all(partition_is_sound)
        })
}

pub fn moves_are_sound(topics: &[OngoingTopicReassignment]) -> bool {
    topics.iter().flat_map(|topic| &topic.partitions).all(|it| {
        are_replicas(&it.replicas) && it.adding_replicas.len().max(it.removing_replicas.len()) <= MAX_REPLICAS
    })
}

fn are_replicas(ids: &[messages::BrokerId]) -> bool {
    (1..=MAX_REPLICAS).contains(&ids.len()) && ids.iter().enumerate().all(|(at, id)| !ids[..at].contains(id))
}

fn are_distinct<T: Ord>(items: impl ExactSizeIterator<Item = T>) -> bool {
    items.len() == items.collect::<BTreeSet<_>>().len()
}

pub fn broker(id: messages::BrokerId, host: &str, rack: Option<&StrBytes>) -> Broker {
    let rack = rack.filter(|rack| !rack.is_empty()).map(|rack| Rack::from(quoted(rack)));
    Broker { host: Some(quoted(host)), ..Broker::new(BrokerId(id.0), rack) }
}

fn ids(listed: Vec<messages::BrokerId>) -> Vec<BrokerId> {
    listed.into_iter().map(|id| BrokerId(id.0)).collect()
}

/// None for a topic that is being deleted.
pub fn topic(listed: MetadataResponseTopic) -> Result<Option<Topic>, ClusterError> {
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

pub fn add_fenced(snapshot: &mut Snapshot, fenced: Vec<Broker>) {
    // A stable sort keeps the newer word, that it is fenced, in front.
    snapshot.brokers.splice(0..0, fenced);
    snapshot.brokers.sort_by_key(|broker| broker.id);
    snapshot.brokers.dedup_by_key(|broker| broker.id);
}

/// A broker that is known to be fenced is simply down.
pub fn add_unreachable(snapshot: &mut Snapshot, silent: Vec<(BrokerId, ClusterError)>) {
    for (id, why) in silent {
        if let Some(broker) = snapshot.brokers.iter_mut().find(|broker| broker.id == id && !broker.down) {
            (broker.down, broker.unreachable) = (true, true);
            snapshot.warnings.push(format!(
                "broker {id} is unreachable, though Kafka lists it as live: {why}. \
                 If that lasts, check the network path to it and its advertised.listeners"
            ));
        }
    }
}

fn topic_mut<'a>(topics: &'a mut [Topic], name: &str) -> Option<&'a mut Topic> {
    topics.binary_search_by(|topic| (*topic.name).cmp(name)).ok().map(|at| &mut topics[at])
}

fn partition_mut(topic: &mut Topic, number: i32) -> Option<&mut Partition> {
    topic.partitions.binary_search_by_key(&number, |p| p.partition).ok().map(|at| &mut topic.partitions[at])
}

/// Returns the moves of partitions that metadata does not show.
pub fn add_moves(snapshot: &mut Snapshot, moves: Vec<OngoingTopicReassignment>) -> Vec<(TopicName, Partition)> {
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
pub fn add_unseen_moves(snapshot: &mut Snapshot, unseen: Vec<(TopicName, Partition)>) {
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
pub type UnlistedLogs = BTreeMap<String, Vec<BrokerId>>;

pub fn add_logs<'a>(
    snapshot: &mut Snapshot,
    reports: impl Iterator<Item = (BrokerId, &'a [DescribeLogDirsResult])>,
) -> UnlistedLogs {
    let mut unlisted = UnlistedLogs::new();
    for (broker, dirs) in reports {
        for (dir, held) in (0..=u16::MAX).zip(dirs).flat_map(|(at, dir)| dir.topics.iter().map(move |held| (at, held)))
        {
            let Some(topic) = topic_mut(&mut snapshot.topics, &held.name) else {
                unlisted.entry(held.name.to_string()).or_default().extend(held.partitions.iter().map(|_| broker));
                continue;
            };
            for log in &held.partitions {
                // A log that the broker is not assigned is a leftover, or is about to be deleted.
                let is_own = topic.partition(log.partition_index).is_some_and(|it| topic.may_have_log_on(it, broker));
                let Some(partition) = partition_mut(topic, log.partition_index).filter(|_| is_own) else {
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
pub fn add_sizes(snapshot: &mut Snapshot) {
    for partition in snapshot.topics.iter_mut().flat_map(|topic| &mut topic.partitions) {
        let leaders = partition.leader().and_then(|leader| partition.log_on(leader));
        let in_sync =
            || partition.isr().iter().filter_map(|&replica| partition.log_on(replica)).max_by_key(|log| log.size_bytes);
        partition.size_bytes = leaders.or_else(in_sync).map(|log| log.size_bytes);
    }
}

/// AutoMQ has one replica for each partition. Its zone router lists a proxy in each other rack behind it.
pub fn drop_proxies(snapshot: &mut Snapshot) {
    for partition in snapshot.topics.iter_mut().flat_map(|topic| &mut topic.partitions) {
        if let Some(leader) = partition.leader().filter(|_| partition.replicas.len() > 1) {
            (partition.replicas, partition.leader, partition.isr) = (vec![leader], None, None);
            snapshot.has_proxies = true;
        }
    }
}

/// The sizes are of data in object storage, so the local volume's capacity says nothing about them.
pub fn put_on_shared_storage(snapshot: &mut Snapshot) {
    snapshot.topics.iter_mut().for_each(|topic| topic.storage = Storage::Shared);
    for broker in &mut snapshot.brokers {
        broker.capacity.disk_bytes = None;
        broker.log_dirs.iter_mut().for_each(|dir| (dir.total_bytes, dir.usable_bytes) = (None, None));
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::{
        describe_log_dirs_response::{DescribeLogDirsPartition, DescribeLogDirsTopic},
        list_partition_reassignments_response::OngoingPartitionReassignment,
    };

    use super::*;
    use crate::kafka::wire::text;

    fn wire(ids: &[i32]) -> Vec<messages::BrokerId> {
        ids.iter().map(|&id| id.into()).collect()
    }

    /// `orders-0` is on brokers 1 and 2, and 1 leads.
    fn at_rest() -> Snapshot {
        let listed = MetadataResponsePartition::default()
            .with_leader_id(1.into())
            .with_replica_nodes(wire(&[1, 2]))
            .with_isr_nodes(wire(&[2, 1]));
        Snapshot::new(Vec::new(), vec![Topic::new("orders".into(), vec![partition(listed)])])
    }

    fn move_from_1_to_3(topic: &str) -> Vec<OngoingTopicReassignment> {
        let listed = OngoingPartitionReassignment::default()
            .with_replicas(wire(&[3, 2, 1]))
            .with_adding_replicas(wire(&[3]))
            .with_removing_replicas(wire(&[1]));
        vec![OngoingTopicReassignment::default().with_name(text(topic).into()).with_partitions(vec![listed])]
    }

    fn dir(topic: &str, size: i64) -> [DescribeLogDirsResult; 1] {
        let log = DescribeLogDirsPartition::default().with_partition_size(size);
        let held = DescribeLogDirsTopic::default().with_name(text(topic).into()).with_partitions(vec![log]);
        [DescribeLogDirsResult::default().with_topics(vec![held])]
    }

    #[test]
    fn a_move_that_metadata_has_not_heard_of_changes_neither_leader_nor_isr() {
        let mut snapshot = at_rest();
        assert_eq!(add_moves(&mut snapshot, move_from_1_to_3("orders")), []);
        let moving = &snapshot.topics[0].partitions[0];
        assert_eq!((moving.leader(), moving.isr()), (Some(BrokerId(1)), &[BrokerId(1), BrokerId(2)][..]));
        assert!(moving.target().eq([BrokerId(3), BrokerId(2)]));
    }

    #[test]
    fn a_partition_that_is_listed_twice_or_has_impossible_replicas_is_not_sound() {
        let is_sound = |partitions: &[(i32, &[i32])]| {
            let listed = partitions.iter().map(|&(number, replicas)| {
                MetadataResponsePartition::default().with_partition_index(number).with_replica_nodes(wire(replicas))
            });
            metadata_is_sound(&[MetadataResponseTopic::default().with_partitions(listed.collect())])
        };
        assert!(is_sound(&[(1, &[1, 2]), (0, &[2])]));
        assert!(!is_sound(&[(0, &[1]), (0, &[2])]) && !is_sound(&[(0, &[1, 1])]) && !is_sound(&[(0, &[])]));
    }

    #[test]
    fn a_move_in_a_hidden_topic_still_shows() {
        let mut snapshot = at_rest();
        let unseen = add_moves(&mut snapshot, move_from_1_to_3("audit"));
        add_unseen_moves(&mut snapshot, unseen);
        assert_eq!(snapshot.topic("audit").unwrap().partitions[0].adding(), [BrokerId(3)]);
    }

    #[test]
    fn a_silent_leaders_size_comes_from_a_replica_in_sync_and_never_from_a_leftover() {
        let (mut snapshot, dirs) = (at_rest(), [(2, dir("orders", 10)), (7, dir("orders", 99)), (8, dir("audit", 5))]);
        let unlisted = add_logs(&mut snapshot, dirs.iter().map(|(id, dirs)| (BrokerId(*id), &dirs[..])));
        add_sizes(&mut snapshot);
        let partition = &snapshot.topics[0].partitions[0];
        assert_eq!((partition.size_bytes, partition.logs.len()), (Some(Bytes(10)), 1));
        assert_eq!(unlisted, [("audit".to_owned(), vec![BrokerId(8)])].into());
    }

    #[test]
    fn a_broker_that_was_fenced_during_the_look_is_down_and_listed_once() {
        let live = Broker::new(BrokerId(1), None);
        let mut snapshot = Snapshot::new(vec![live.clone()], Vec::new());
        add_fenced(&mut snapshot, vec![Broker { down: true, ..live.clone() }]);
        assert_eq!(snapshot.brokers, [Broker { down: true, ..live }]);
    }
}
