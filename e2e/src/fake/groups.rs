//! What the fake cluster's coordinators answer about their groups.

use kafka_protocol::messages::describe_share_group_offsets_response::{
    DescribeShareGroupOffsetsResponseGroup, DescribeShareGroupOffsetsResponsePartition,
    DescribeShareGroupOffsetsResponseTopic,
};
use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartitions, OffsetFetchResponseTopics,
};
use kafka_protocol::messages::{
    DescribeShareGroupOffsetsRequest, DescribeShareGroupOffsetsResponse, ListGroupsResponse, OffsetFetchRequest,
    OffsetFetchResponse,
};

use super::{Cluster, Group};
use crate::admin::BrokerId;
use crate::admin::wire::{text, topic_name};

pub(super) fn list(cluster: &Cluster, broker: BrokerId) -> ListGroupsResponse {
    let own = cluster.groups.iter().filter(|(_, group)| group.coordinator == broker).map(|(name, group)| {
        ListedGroup::default()
            .with_group_id(text(name).into())
            .with_protocol_type(text(group.protocol_type))
            .with_group_state(text(group.state))
    });
    ListGroupsResponse::default().with_groups(own.collect())
}

/// Each request knows only its own kind of group.
fn find<'a>(cluster: &'a Cluster, name: &str, is_share: bool) -> Option<(&'a Group, std::ops::Range<i32>)> {
    let group = cluster.groups.get(name).filter(|group| (group.protocol_type == "share") == is_share)?;
    Some((group, 0..cluster.topics.get(group.topic)?.partitions.len() as i32))
}

pub(super) fn commits(cluster: &Cluster, request: OffsetFetchRequest) -> OffsetFetchResponse {
    let groups = request.groups.into_iter().map(|asked| {
        let topic = find(cluster, &asked.group_id, false).map(|(group, numbers)| {
            let at = OffsetFetchResponsePartitions::default().with_committed_offset(group.offset);
            let partitions = numbers.map(|number| at.clone().with_partition_index(number));
            OffsetFetchResponseTopics::default()
                .with_name(topic_name(group.topic))
                .with_partitions(partitions.collect())
        });
        OffsetFetchResponseGroup::default().with_group_id(asked.group_id).with_topics(topic.into_iter().collect())
    });
    OffsetFetchResponse::default().with_groups(groups.collect())
}

pub(super) fn share_offsets(
    cluster: &Cluster,
    request: DescribeShareGroupOffsetsRequest,
) -> DescribeShareGroupOffsetsResponse {
    let groups = request.groups.into_iter().map(|asked| {
        let topic = find(cluster, &asked.group_id, true).map(|(group, numbers)| {
            let at = DescribeShareGroupOffsetsResponsePartition::default().with_start_offset(group.offset);
            DescribeShareGroupOffsetsResponseTopic::default()
                .with_topic_name(topic_name(group.topic))
                .with_partitions(numbers.map(|number| at.clone().with_partition_index(number)).collect())
        });
        DescribeShareGroupOffsetsResponseGroup::default()
            .with_group_id(asked.group_id)
            .with_topics(topic.into_iter().collect())
    });
    DescribeShareGroupOffsetsResponse::default().with_groups(groups.collect())
}
