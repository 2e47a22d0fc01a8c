//! Reads what every consumer group has committed. Each broker lists the groups that it coordinates.

use std::{
    collections::HashMap,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
};

use futures::{StreamExt, stream};
use kafka_protocol::{
    ResponseError,
    messages::{
        ListGroupsRequest, OffsetFetchRequest, TopicName, list_groups_response::ListedGroup,
        offset_fetch_request::OffsetFetchRequestGroup,
    },
};

use super::{
    errors::{Acl, check, quoted},
    logs::BROKERS_AT_A_TIME,
    router::Router,
    wire::{Address, Pool},
};
use crate::model::{
    admin::ClusterError,
    ids::PartitionId,
    offsets::{Commit, Commits, GroupHash},
    snapshot::Snapshot,
};

const MOST_COMMITS: usize = 1_000_000;
pub const GROUPS_PER_REQUEST: usize = 1000;
/// Kafka 3.0's, the first that takes several groups.
const BATCHED_VERSION: i16 = 8;
const DOING: &str = "read the offsets of consumer groups";

/// Fails if any group does, since its reads would be missing.
pub async fn read(router: &Router, snapshot: &Snapshot) -> Result<Commits, ClusterError> {
    let routes = router.routes().await?;
    let asked: Vec<_> = routes.brokers.values().map(|address| of_broker(&router.pool, address, snapshot)).collect();
    let (mut answers, mut commits, mut count) = (stream::iter(asked).buffered(BROKERS_AT_A_TIME), Commits::new(), 0);
    while let Some(answer) = answers.next().await {
        for (id, commit) in answer? {
            count += 1;
            commits.entry(id).or_default().push(commit);
        }
        check_count(count)?;
    }
    Ok(commits)
}

pub fn check_count(count: usize) -> Result<(), ClusterError> {
    let too_many = || ClusterError::Unsupported(format!("groups have committed more than {MOST_COMMITS} offsets"));
    (count <= MOST_COMMITS).then_some(()).ok_or_else(too_many)
}

pub async fn list(pool: &Pool, address: &Address) -> Result<Vec<ListedGroup>, ClusterError> {
    let listed = pool.read(address, &ListGroupsRequest::default()).await?;
    check(listed.error_code, None, DOING, Acl::Groups).map(|()| listed.groups)
}

async fn of_broker(
    pool: &Pool,
    address: &Address,
    snapshot: &Snapshot,
) -> Result<Vec<(PartitionId, Commit)>, ClusterError> {
    let mut groups = list(pool, address).await?;
    let is_sharing = |group: &&ListedGroup| group.protocol_type.as_str() == "share" && is_active(group);
    if let Some(group) = groups.iter().find(is_sharing) {
        let name = quoted(&group.group_id);
        return Err(ClusterError::Unsupported(format!("offsets do not show what the share group {name} reads")));
    }
    // These commit no offset in this way.
    groups.retain(|group| !["connect", "share", "sr"].contains(&group.protocol_type.as_str()));
    let mut commits = Vec::new();
    let take = |group: &ListedGroup, topic: &str, partition, offset| {
        let id = snapshot.topic(topic).map(|topic| PartitionId::new(&topic.name, partition));
        commits.extend(id.map(|id| (id, commit(group, offset))));
    };
    fetch(pool, address, &groups, take).await?;
    Ok(commits)
}

/// Hands `take` the group, topic, partition and offset of each commit. Before Kafka 3.0 each group takes a request.
pub async fn fetch(
    pool: &Pool,
    address: &Address,
    groups: &[ListedGroup],
    mut take: impl FnMut(&ListedGroup, &str, i32, i64),
) -> Result<(), ClusterError> {
    let is_batched = pool.peer(address).await?.version_of::<OffsetFetchRequest>() >= Some(BATCHED_VERSION);
    let mut count = 0;
    for groups in groups.chunks(if is_batched { GROUPS_PER_REQUEST } else { 1 }) {
        let reply = pool.read(address, &request(groups, is_batched)).await?;
        let mut take = |group: &ListedGroup, topic: &TopicName, partition, offset: i64| {
            if offset >= 0 {
                count += 1;
                take(group, topic, partition, offset);
            }
        };
        check_group(reply.error_code)?;
        for topic in &reply.topics {
            topic
                .partitions
                .iter()
                .for_each(|it| take(&groups[0], &topic.name, it.partition_index, it.committed_offset));
        }
        let by_name: HashMap<_, _> = groups.iter().map(|group| (group.group_id.as_str(), group)).collect();
        for answer in &reply.groups {
            check_group(answer.error_code)?;
            let Some(group) = by_name.get(answer.group_id.as_str()) else { continue };
            for topic in &answer.topics {
                topic
                    .partitions
                    .iter()
                    .for_each(|it| take(group, &topic.name, it.partition_index, it.committed_offset));
            }
        }
        check_count(count)?;
    }
    Ok(())
}

/// A group may be deleted once it has been listed.
pub fn check_group(code: i16) -> Result<(), ClusterError> {
    if code == ResponseError::GroupIdNotFound.code() { Ok(()) } else { check(code, None, DOING, Acl::Groups) }
}

/// No list of topics means all of them.
fn request(groups: &[ListedGroup], is_batched: bool) -> OffsetFetchRequest {
    let asked =
        |it: &ListedGroup| OffsetFetchRequestGroup::default().with_group_id(it.group_id.clone()).with_topics(None);
    match is_batched {
        true => OffsetFetchRequest::default().with_groups(groups.iter().map(asked).collect()),
        false => OffsetFetchRequest::default().with_group_id(groups[0].group_id.clone()).with_topics(None),
    }
}

fn commit(group: &ListedGroup, offset: i64) -> Commit {
    Commit {
        group: GroupHash(BuildHasherDefault::<DefaultHasher>::new().hash_one(group.group_id.as_str())),
        offset,
        is_active: is_active(group),
    }
}

fn is_active(group: &ListedGroup) -> bool {
    group.group_state.as_str() != "Empty" || group.protocol_type.is_empty()
}
