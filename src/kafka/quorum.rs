//! The voters of the KRaft quorum, of which Metadata shows none that is down or is no broker.

use std::collections::BTreeMap;

use kafka_protocol::messages::{
    DescribeQuorumRequest,
    describe_quorum_request::{PartitionData, TopicData},
};

use super::{
    KafkaCluster,
    errors::{Acl, check},
    wire::text,
};
use crate::model::{admin::ClusterError, ids::BrokerId};

/// A voter fetches twice a second, and after this long without one the leader counts it out.
const FETCH_TIMEOUT_MS: i64 = 3000;

impl KafkaCluster {
    /// Each with whether it keeps up with the leader. Absent where there is no such quorum.
    pub async fn voters(&self) -> Result<Option<BTreeMap<BrokerId, bool>>, ClusterError> {
        let routes = self.router.routes().await?;
        if routes.peer.version_of::<DescribeQuorumRequest>().is_none() {
            return Ok(None);
        }
        let log = TopicData::default().with_topic_name(text("__cluster_metadata").into());
        let request =
            DescribeQuorumRequest::default().with_topics(vec![log.with_partitions(vec![PartitionData::default()])]);
        let reply = self.router.pool.read(&routes.source, &request).await?;
        let checked = |code| check(code, None, "describe the KRaft quorum", Acl::Cluster("Describe"));
        checked(reply.error_code)?;
        let quorum = reply.topics.iter().flat_map(|topic| &topic.partitions).next();
        let quorum = quorum.ok_or_else(|| ClusterError::NotNow("the KRaft quorum was not described".into()))?;
        checked(quorum.error_code)?;
        // The leader gives its own time as now.
        let now = quorum.current_voters.iter().map(|it| it.last_caught_up_timestamp).max().unwrap_or_default();
        let voters = quorum.current_voters.iter().map(|voter| {
            (BrokerId(voter.replica_id.0), now.saturating_sub(voter.last_caught_up_timestamp) < FETCH_TIMEOUT_MS)
        });
        Ok(Some(voters.collect()))
    }
}
