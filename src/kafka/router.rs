//! Knows where the brokers are, and which of them to ask about the cluster.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::{StreamExt, stream::FuturesUnordered};
use kafka_protocol::messages::{MetadataRequest, MetadataResponse};
use tokio::time::sleep;

use super::{
    errors::quoted,
    patience::{Party, Patience},
    wire::{Address, Flavor, Peer, Pool},
};
use crate::{
    lock::locked,
    model::{
        admin::ClusterError,
        ids::{BrokerId, ClusterId, some_of},
    },
};

/// The head start of each address over the next, when several are tried.
const STAGGER: Duration = Duration::from_millis(250);
const MAX_STAGGERS: u32 = 8;
/// Each gets a connection of its own.
const MAX_BROKERS: usize = 5000;

/// The cluster as one broker last described it.
pub struct Routes {
    pub cluster_id: ClusterId,
    pub brokers: BTreeMap<BrokerId, Address>,
    /// The broker whose metadata we read. Each has its own copy, and changing between them could turn time back.
    pub source: Address,
    pub peer: Arc<Peer>,
    reported_controller: BrokerId,
}

impl Routes {
    /// Under KRaft every broker forwards to the controller, and the one that it reports is picked at random.
    pub fn controller(&self) -> Result<&Address, ClusterError> {
        if self.peer.flavor == Flavor::KRaft {
            return Ok(&self.source);
        }
        self.brokers.get(&self.reported_controller).ok_or_else(|| {
            ClusterError::NotNow(format!("the cluster has no active controller, says the broker at {}", self.source))
        })
    }
}

#[derive(Default)]
struct State {
    routes: Option<Arc<Routes>>,
    /// The source has let us down, so the next caller looks for another.
    doubted: bool,
}

pub struct Router {
    pub pool: Arc<Pool>,
    bootstrap: Vec<Address>,
    expected: Option<ClusterId>,
    state: Mutex<State>,
    pub patience: Patience,
}

/// The default would let a question about a topic create it.
pub fn metadata_request() -> MetadataRequest {
    MetadataRequest::default().with_allow_auto_topic_creation(false).with_topics(Some(Vec::new()))
}

impl Router {
    pub fn new(pool: Pool, bootstrap: Vec<Address>, expected: Option<ClusterId>) -> Self {
        Self { pool: Arc::new(pool), bootstrap, expected, state: Mutex::default(), patience: Patience::default() }
    }

    /// The routes of the last metadata read, while they can be trusted.
    pub async fn routes(&self) -> Result<Arc<Routes>, ClusterError> {
        match self.trusted() {
            Some(routes) => Ok(routes),
            None => self.find_source().await,
        }
    }

    /// Every topic that we may describe, and the routes that came with them.
    pub async fn metadata(&self) -> Result<(Arc<Routes>, MetadataResponse), ClusterError> {
        self.pool.prune();
        if let Some(routes) = self.trusted()
            && let Ok(answer) = self.metadata_from(&routes).await
        {
            return Ok(answer);
        }
        let routes = self.find_source().await?;
        self.metadata_from(&routes).await
    }

    pub fn doubt_source(&self) {
        locked(&self.state).doubted = true;
    }

    fn trusted(&self) -> Option<Arc<Routes>> {
        let state = locked(&self.state);
        state.routes.clone().filter(|_| !state.doubted)
    }

    async fn metadata_from(&self, old: &Routes) -> Result<(Arc<Routes>, MetadataResponse), ClusterError> {
        let answer = self.ask(&old.source, &metadata_request().with_topics(None), Some(&old.cluster_id)).await;
        self.patience.note(&Party::Broker(old.source.clone()), answer.as_ref().err());
        let (routes, reply) = answer.and_then(require_listed).inspect_err(|_| self.doubt_source())?;
        Ok((self.adopt(routes), reply))
    }

    fn adopt(&self, routes: Routes) -> Arc<Routes> {
        self.patience.keep_only(|address| routes.brokers.values().any(|listed| listed == address));
        let routes = Arc::new(routes);
        *locked(&self.state) = State { routes: Some(routes.clone()), doubted: false };
        routes
    }

    /// A bootstrap address may be a load balancer that leads to another broker each time, so the source is always an
    /// address that a broker advertises.
    async fn find_source(&self) -> Result<Arc<Routes>, ClusterError> {
        const KNOWN_TRIED: usize = 3;
        let old = locked(&self.state).routes.clone();
        // An address that we learnt may have passed to another cluster since. Only the user's own may lead to a new one.
        let known = old.iter().flat_map(|old| {
            self.in_order_of_promise(old).into_iter().take(KNOWN_TRIED).map(|address| (address, Some(&old.cluster_id)))
        });
        let candidates: Vec<_> = known.chain(self.bootstrap.iter().map(|address| (address, None))).collect();
        let first = self.first_to_answer(candidates, false).await?;
        if first.brokers.values().any(|listed| *listed == first.source) {
            return Ok(self.adopt(first));
        }
        if first.brokers.is_empty() {
            return Err(ClusterError::NotNow(format!("Kafka at {} lists no live broker yet", first.source)));
        }
        let advertised = self.in_order_of_promise(&first).into_iter().map(|address| (address, Some(&first.cluster_id)));
        match self.first_to_answer(advertised.collect(), true).await {
            Ok(routes) => Ok(self.adopt(routes)),
            Err(ClusterError::Unreachable(why)) => Err(ClusterError::Unreachable(format!(
                "{} answers, but no broker does at the address that it advertises; use a listener whose \
                 advertised.listeners can be reached from here: {why}",
                first.source
            ))),
            Err(error) => Err(error),
        }
    }

    /// Those after the old source come first, so that every broker gets its turn, and the silent ones last.
    fn in_order_of_promise<'a>(&self, routes: &'a Routes) -> Vec<&'a Address> {
        let mut addresses: Vec<_> = routes.brokers.values().collect();
        let next = addresses.iter().position(|&address| *address == routes.source).map_or(0, |at| at + 1);
        addresses.rotate_left(next);
        addresses.sort_by_key(|&address| self.patience.last_failure(&Party::Disks(address.clone())).is_some());
        addresses
    }

    async fn first_to_answer(
        &self,
        candidates: Vec<(&Address, Option<&ClusterId>)>,
        must_be_listed: bool,
    ) -> Result<Routes, ClusterError> {
        let mut attempts = FuturesUnordered::new();
        for (turn, (address, cluster)) in (0..).zip(candidates) {
            attempts.push(async move {
                sleep(STAGGER * MAX_STAGGERS.min(turn)).await;
                let answer = self.ask(address, &metadata_request(), cluster).await;
                if must_be_listed { answer.and_then(require_listed) } else { answer }
            });
        }
        let mut causes = Vec::new();
        while let Some(answer) = attempts.next().await {
            match answer {
                Ok((routes, _)) => return Ok(routes),
                Err(error @ (ClusterError::Denied(_) | ClusterError::Unsupported(_))) => return Err(error),
                Err(error) => causes.push(error.to_string()),
            }
        }
        // In a steady order, so that the same trouble gives the same status.
        causes.sort();
        causes.dedup();
        Err(ClusterError::Unreachable(some_of(causes)))
    }

    async fn ask(
        &self,
        address: &Address,
        request: &MetadataRequest,
        cluster: Option<&ClusterId>,
    ) -> Result<(Routes, MetadataResponse), ClusterError> {
        let reply = self.pool.read(address, request).await?;
        let cluster_id = reply.cluster_id.as_deref().map(|id| ClusterId::from(quoted(id)));
        let cluster_id = cluster_id.ok_or_else(|| ClusterError::NotNow(format!("{address} has no cluster id yet")))?;
        if cluster.is_some_and(|cluster| *cluster != cluster_id) {
            return Err(ClusterError::Unreachable(format!("{address} belongs to another cluster, {cluster_id}")));
        }
        if let Some(expected) = self.expected.as_ref().filter(|&expected| *expected != cluster_id) {
            return Err(ClusterError::Unsupported(format!(
                "{address} belongs to the cluster {cluster_id}, not {expected}; correct the bootstrap servers or \
                 expectedClusterId"
            )));
        }
        let brokers = reply.brokers.iter().map(|broker| {
            let port = u16::try_from(broker.port).unwrap_or_default();
            (BrokerId(broker.node_id.0), Address { host: quoted(&broker.host), port })
        });
        let routes = Routes {
            cluster_id,
            brokers: brokers.collect(),
            source: address.clone(),
            peer: self.pool.peer(address).await?,
            reported_controller: BrokerId(reply.controller_id.0),
        };
        if routes.brokers.len() > MAX_BROKERS {
            return Err(ClusterError::Unsupported(format!("{address} lists more than {MAX_BROKERS} brokers")));
        }
        Ok((routes, reply))
    }
}

/// A broker that leaves itself out is fenced, and its metadata may have stopped.
fn require_listed(answer: (Routes, MetadataResponse)) -> Result<(Routes, MetadataResponse), ClusterError> {
    let Routes { brokers, source, .. } = &answer.0;
    if !brokers.values().any(|listed| listed == source) {
        return Err(ClusterError::NotNow(format!("the broker at {source} is starting or stopping")));
    }
    Ok(answer)
}
