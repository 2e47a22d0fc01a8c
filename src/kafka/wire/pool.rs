//! Keeps connections between requests. A request has its connection to itself, so a slow one delays no other.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::{Address, Call, Connection, Peer, room::ReplyRoom};
use crate::{
    kafka::auth::Security,
    lock::locked,
    model::{
        admin::ClusterError,
        units::{Bytes, span},
    },
};

/// Longer than the default time between metadata reads, and shorter than load balancers keep a quiet connection.
const MAX_IDLE: Duration = Duration::from_secs(150);
const RETRY_PAUSE: Duration = Duration::from_millis(100);
const IDLE_PER_ADDRESS: usize = 3;

pub struct Pool {
    security: Arc<Security>,
    room: ReplyRoom,
    idle: Mutex<HashMap<Address, Vec<(Connection, Instant)>>>,
}

impl Pool {
    /// For a read, connecting included. Generous, since a busy broker is not a dead one.
    pub const PATIENCE: Duration = Duration::from_secs(10);

    pub fn new(security: Arc<Security>, reply_limit: Bytes) -> Self {
        Self { security, room: ReplyRoom::new(reply_limit), idle: Mutex::default() }
    }

    /// Sends a request that changes nothing, twice if need be.
    pub async fn read<R: Call>(&self, address: &Address, request: &R) -> Result<R::Response, ClusterError> {
        let attempts = async {
            match async { self.call(self.checkout(address).await?, request).await }.await {
                // A kept connection may have died unnoticed, and so may the others. Nor is one lost connection or name
                // lookup enough to call a broker down.
                Err(ClusterError::Unreachable(_)) => self.forget(address),
                result => return result,
            }
            sleep(RETRY_PAUSE).await;
            self.call(Connection::open(address, &self.security, &self.room).await?, request).await
        };
        timeout(Self::PATIENCE, attempts).await.unwrap_or_else(|_| Err(self.silent(address, Self::PATIENCE)))
    }

    /// Sends a request at most once, and nothing after the deadline.
    pub async fn write<R: Call>(
        &self,
        address: &Address,
        request: &R,
        deadline: Instant,
    ) -> Result<R::Response, ClusterError> {
        let unsent = |why: String| ClusterError::NotNow(format!("{} was not sent: {why}", R::NAME));
        let connection = match timeout_at(deadline, self.checkout(address)).await {
            Ok(Ok(connection)) if Instant::now() < deadline => connection,
            Ok(Err(ClusterError::Unreachable(why))) => return Err(unsent(why)),
            Ok(Err(error)) => return Err(error),
            _ => return Err(unsent(format!("no connection to {address} was ready in time"))),
        };
        let allowed = deadline.saturating_duration_since(Instant::now());
        timeout_at(deadline, self.call(connection, request))
            .await
            .unwrap_or_else(|_| Err(self.silent(address, allowed)))
    }

    pub async fn peer(&self, address: &Address) -> Result<Arc<Peer>, ClusterError> {
        let connection = timeout(Self::PATIENCE, self.checkout(address))
            .await
            .map_err(|_| self.silent(address, Self::PATIENCE))??;
        let peer = connection.peer.clone();
        self.put_back(connection);
        Ok(peer)
    }

    /// Closes the connections that have not been used for long, such as those to brokers that have left.
    pub fn prune(&self) {
        locked(&self.idle).retain(|_, kept| {
            kept.retain(|(_, since)| since.elapsed() < MAX_IDLE);
            !kept.is_empty()
        });
    }

    async fn call<R: Call>(&self, mut connection: Connection, request: &R) -> Result<R::Response, ClusterError> {
        let reply = connection.call(request).await?;
        self.put_back(connection);
        Ok(reply)
    }

    async fn checkout(&self, address: &Address) -> Result<Connection, ClusterError> {
        match self.take_idle(address) {
            Some(kept) => Ok(kept),
            None => Connection::open(address, &self.security, &self.room).await,
        }
    }

    fn take_idle(&self, address: &Address) -> Option<Connection> {
        let mut idle = locked(&self.idle);
        let kept = idle.get_mut(address)?;
        std::iter::from_fn(|| kept.pop()).find_map(|(mut connection, since)| {
            (since.elapsed() < MAX_IDLE && connection.is_usable()).then_some(connection)
        })
    }

    fn put_back(&self, connection: Connection) {
        let mut idle = locked(&self.idle);
        let kept = idle.entry(connection.address.clone()).or_default();
        if kept.len() < IDLE_PER_ADDRESS {
            kept.push((connection, Instant::now()));
        }
    }

    fn forget(&self, address: &Address) {
        locked(&self.idle).remove(address);
    }

    fn silent(&self, address: &Address, waited: Duration) -> ClusterError {
        self.forget(address);
        let waited = span(waited + Duration::from_millis(500));
        ClusterError::Unreachable(format!("Kafka at {address} did not answer within {waited}"))
    }
}
