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
use super::{Admin, BrokerId, Layout, PartitionId, TIMEOUT_MS, plain, typed};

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
        self.reassign_all(&[((topic.to_owned(), partition), replicas.to_vec())].into())
    }

    /// In one request, as Kafka's own tool does.
    pub fn reassign_all(&self, targets: &Layout) -> Result<()> {
        self.alter_reassignments(targets.iter().map(|(id, replicas)| (id, Some(replicas.as_slice()))))
    }

    pub fn cancel_reassignment(&self, topic: &str, partition: i32) -> Result<()> {
        self.alter_reassignments([(&(topic.to_owned(), partition), None)])
    }

    fn alter_reassignments<'a>(
        &self,
        targets: impl IntoIterator<Item = (&'a PartitionId, Option<&'a [BrokerId]>)>,
    ) -> Result<()> {
        let mut topics = BTreeMap::<_, Vec<_>>::new();
        for ((topic, index), replicas) in targets {
            let target = ReassignablePartition::default().with_partition_index(*index);
            topics.entry(topic).or_default().push(target.with_replicas(replicas.map(typed)));
        }
        let entries = topics
            .into_iter()
            .map(|(topic, targets)| ReassignableTopic::default().with_name(topic_name(topic)).with_partitions(targets));
        let request =
            AlterPartitionReassignmentsRequest::default().with_topics(entries.collect()).with_timeout_ms(TIMEOUT_MS);
        let reply = self.ask_controller(&request)?;
        check(reply.error_code, &reply.error_message)?;
        for topic in &reply.responses {
            for result in &topic.partitions {
                check(result.error_code, &result.error_message)
                    .with_context(|| format!("reassigning {}-{}", topic.name.as_str(), result.partition_index))?;
            }
        }
        Ok(())
    }

    /// Makes the first replica the leader. Kafka does that by itself only every five minutes.
    pub fn elect_preferred(&self, topic: &str, partition: i32) -> Result<()> {
        self.elect_all_preferred([&(topic.to_owned(), partition)])
    }

    /// The same for several partitions, in one request.
    pub fn elect_all_preferred<'a>(&self, partitions: impl IntoIterator<Item = &'a PartitionId>) -> Result<()> {
        let mut topics = BTreeMap::<_, Vec<_>>::new();
        for (topic, index) in partitions {
            topics.entry(topic).or_default().push(*index);
        }
        let entries = topics
            .into_iter()
            .map(|(topic, indexes)| TopicPartitions::default().with_topic(topic_name(topic)).with_partitions(indexes));
        let request =
            ElectLeadersRequest::default().with_topic_partitions(Some(entries.collect())).with_timeout_ms(TIMEOUT_MS);
        let reply = self.ask_controller(&request)?;
        check(reply.error_code, &None)?;
        let not_needed = ResponseError::ElectionNotNeeded.code();
        for topic in &reply.replica_election_results {
            for result in topic.partition_result.iter().filter(|result| result.error_code != not_needed) {
                check(result.error_code, &result.error_message).with_context(|| {
                    format!("electing the leader of {}-{}", topic.topic.as_str(), result.partition_id)
                })?;
            }
        }
        Ok(())
    }
}
