//! Reassignments and leader elections.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_partition_reassignments_request::{ReassignablePartition, ReassignableTopic};
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::{
    AlterPartitionReassignmentsRequest, ElectLeadersRequest, ListPartitionReassignmentsRequest,
};

use super::wire::{check, topic_name};
use super::{Admin, BrokerId, PartitionId, TIMEOUT_MS, plain, typed};

#[derive(Clone, Debug, PartialEq)]
pub struct Reassignment {
    pub replicas: Vec<BrokerId>,
    pub adding: Vec<BrokerId>,
    pub removing: Vec<BrokerId>,
}

impl Admin {
    /// The reassignments that are running.
    pub fn reassignments(&self) -> Result<BTreeMap<PartitionId, Reassignment>> {
        let request = ListPartitionReassignmentsRequest::default().with_topics(None).with_timeout_ms(TIMEOUT_MS);
        let reply = self.ask_controller(&request)?;
        check(reply.error_code, &reply.error_message)?;
        let running = reply.topics.iter().flat_map(|topic| {
            topic.partitions.iter().map(|it| {
                let (adding, removing) = (plain(&it.adding_replicas), plain(&it.removing_replicas));
                let reassignment = Reassignment { replicas: plain(&it.replicas), adding, removing };
                ((topic.name.to_string(), it.partition_index), reassignment)
            })
        });
        Ok(running.collect())
    }

    pub fn reassign(&self, topic: &str, partition: i32, replicas: &[BrokerId]) -> Result<()> {
        self.alter_reassignment(topic, partition, Some(replicas))
    }

    pub fn cancel_reassignment(&self, topic: &str, partition: i32) -> Result<()> {
        self.alter_reassignment(topic, partition, None)
    }

    fn alter_reassignment(&self, topic: &str, partition: i32, replicas: Option<&[BrokerId]>) -> Result<()> {
        let target =
            ReassignablePartition::default().with_partition_index(partition).with_replicas(replicas.map(typed));
        let entry = ReassignableTopic::default().with_name(topic_name(topic)).with_partitions(vec![target]);
        let request =
            AlterPartitionReassignmentsRequest::default().with_topics(vec![entry]).with_timeout_ms(TIMEOUT_MS);
        let reply = self.ask_controller(&request)?;
        check(reply.error_code, &reply.error_message)?;
        let mut results = reply.responses.iter().flat_map(|topic| &topic.partitions);
        results
            .try_for_each(|result| check(result.error_code, &result.error_message))
            .with_context(|| format!("reassigning {topic}-{partition} to {replicas:?}"))
    }

    /// Makes the first replica the leader. Kafka does that by itself only every five minutes.
    pub fn elect_preferred(&self, topic: &str, partition: i32) -> Result<()> {
        let entry = TopicPartitions::default().with_topic(topic_name(topic)).with_partitions(vec![partition]);
        let request =
            ElectLeadersRequest::default().with_topic_partitions(Some(vec![entry])).with_timeout_ms(TIMEOUT_MS);
        let reply = self.ask_controller(&request)?;
        check(reply.error_code, &None)?;
        let results = reply.replica_election_results.iter().flat_map(|topic| &topic.partition_result);
        results
            .filter(|result| result.error_code != ResponseError::ElectionNotNeeded.code())
            .try_for_each(|result| check(result.error_code, &result.error_message))
            .with_context(|| format!("electing the leader of {topic}-{partition}"))
    }
}
