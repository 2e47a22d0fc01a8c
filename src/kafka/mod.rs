//! The engine's [`Cluster`] on a real Kafka: admin requests over our own connections, and the canary's writes through
//! `rdkafka`.

mod assemble;
mod auth;
mod bearer;
mod canary;
mod checkup;
mod client;
mod commits;
mod configs;
mod confine;
mod coordinators;
mod copies;
mod delay;
mod diskless;
mod disks;
mod errors;
mod fetchers;
mod groups;
mod logs;
mod observe;
mod offsets;
mod patience;
mod quorum;
mod rivals;
mod router;
#[cfg(test)]
mod tests;
mod timing;
mod wire;
mod write;

use std::{collections::BTreeSet, sync::Arc};

use self::{
    auth::Security,
    canary::Canary,
    client::LazyClient,
    observe::Observer,
    router::Router,
    wire::{Address, Pool},
};
use crate::{
    egress::Egress,
    engine::ports::Cluster,
    model::{
        admin::{ClusterError, LogEndQuery, LogEnds, ThrottleQuery, ThrottleViews, Write},
        connection::KafkaConnection,
        coordinators::{CoordinatorAnswers, CoordinatorQuery},
        copies::{Copy, CopySizes},
        ids::BrokerId,
        offsets::OffsetReading,
        rules::Patterns,
        settings::GateSource,
        signals::Reading,
        slowness::BrokerTimes,
        snapshot::Snapshot,
        units::Bytes,
    },
};

pub struct KafkaCluster {
    router: Router,
    observer: Observer,
    canary: Canary,
}

impl KafkaCluster {
    /// Checks the addresses, certificates and keys. It connects when it is first used.
    pub fn new(connection: KafkaConnection) -> Result<Self, ClusterError> {
        Self::confined(connection, Bytes(u64::MAX), Egress::default())
    }

    /// Refuses a cluster whose replies to one metadata read come to more than the limit.
    pub fn confined(connection: KafkaConnection, limit: Bytes, egress: Egress) -> Result<Self, ClusterError> {
        let listed = connection.bootstrap_servers.iter().flat_map(|servers| servers.split(','));
        let bootstrap: Vec<Address> =
            listed.filter(|server| !server.trim().is_empty()).map(str::parse).collect::<Result<_, _>>()?;
        if bootstrap.is_empty() {
            return Err(ClusterError::Unsupported("no bootstrap server is given".into()));
        }
        let security = Arc::new(Security::new(&connection, &bootstrap, egress)?);
        Ok(Self {
            canary: Canary(LazyClient::new(&bootstrap, security.clone())),
            router: Router::new(Pool::new(security, limit), bootstrap, connection.expected_cluster_id),
            observer: Observer::default(),
        })
    }
}

impl Cluster for KafkaCluster {
    async fn observe(&self) -> Result<Snapshot, ClusterError> {
        self.observer.observe(&self.router).await
    }

    async fn throttles(&self, query: &ThrottleQuery) -> Result<ThrottleViews, ClusterError> {
        configs::throttles(&self.router, query).await
    }

    async fn log_ends(&self, query: &LogEndQuery) -> LogEnds {
        offsets::log_ends(&self.router, query).await
    }

    async fn write(&self, writes: &[Write]) -> Vec<Result<(), ClusterError>> {
        for write in writes {
            if let Write::MinIsr { topic, .. } = write {
                self.observer.topic_configs.expect_change(topic);
            }
        }
        let results = write::write(&self.router, writes).await;
        results.iter().filter_map(|result| result.as_ref().err()).for_each(|error| self.observer.refusal.note(error));
        results
    }

    async fn coordinators(&self, query: &CoordinatorQuery) -> CoordinatorAnswers {
        coordinators::ask(&self.router, query).await
    }

    async fn watch(&self, copies: &[Copy]) -> Vec<CopySizes> {
        copies::watch(&self.router, copies).await
    }

    async fn offsets(&self, snapshot: &Snapshot, with_commits: bool) -> OffsetReading {
        let mut reading = logs::read(&self.router, snapshot).await;
        if with_commits {
            reading.commits = Some(commits::read(&self.router, snapshot).await.map_err(|error| error.to_string()));
        }
        reading
    }

    async fn time_brokers(
        &self,
        snapshot: &Snapshot,
        ignored: &Patterns,
        suspects: &BTreeSet<BrokerId>,
    ) -> BrokerTimes {
        timing::read(&self.router, snapshot, ignored, suspects).await
    }

    async fn read_own_gate(&self, source: &GateSource, snapshot: &Snapshot, ignored: &Patterns) -> Reading {
        let reading = match source {
            GateSource::ReplicationDelay => {
                delay::lasting(|| delay::of_replication(&self.router, snapshot, ignored)).await
            }
            GateSource::Canary(topic) => delay::lasting(|| self.canary.write(&self.router, topic, snapshot)).await,
            _ => groups::read(&self.router, source).await,
        };
        reading.unwrap_or_else(Reading::Missing)
    }
}
