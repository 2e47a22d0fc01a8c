//! Asks a new coordinator whether it has loaded its partition. Both requests need only the ACL Describe on the cluster.

use std::time::Duration;

use kafka_protocol::{
    ResponseError,
    messages::{ListGroupsRequest, ListTransactionsRequest},
};
use tokio::time::{sleep, timeout};

use super::{
    offsets::{End, ends},
    router::Router,
    wire::text,
};
use crate::model::{
    coordinators::{Coordinator, CoordinatorAnswers, CoordinatorQuery},
    ids::{BrokerId, PartitionId},
};

/// A broker takes the lead first, and begins to load just after.
const LOADING_BEGINS_WITHIN: Duration = Duration::from_millis(100);
/// A pass waits for the answer.
const TIME_ALLOWED: Duration = Duration::from_secs(1);
/// Nothing stays in this state, so the reply is short.
const DEAD: &str = "Dead";

pub async fn ask(router: &Router, query: &CoordinatorQuery) -> CoordinatorAnswers {
    let mut answers = CoordinatorAnswers::new();
    for (partition, &leader) in query {
        let answer = timeout(TIME_ALLOWED, has_loaded(router, partition, leader)).await.unwrap_or(Some(false));
        answers.extend(answer.map(|has_loaded| (partition.clone(), has_loaded)));
    }
    answers
}

async fn has_loaded(router: &Router, partition: &PartitionId, leader: BrokerId) -> Option<bool> {
    // No client may ask a share coordinator anything.
    let coordinator = Coordinator::of(&partition.topic).filter(|&it| it != Coordinator::Share)?;
    let (pool, routes) = (&router.pool, router.routes().await.ok()?);
    let address = routes.brokers.get(&leader)?;
    if ends(pool, address, &[partition.clone()].into(), End::HighWatermark).await.ok()?.is_empty() {
        return Some(false);
    }
    sleep(LOADING_BEGINS_WITHIN).await;
    let code = if coordinator == Coordinator::Group {
        pool.read(address, &ListGroupsRequest::default().with_states_filter(vec![text(DEAD)])).await.ok()?.error_code
    } else {
        let request = ListTransactionsRequest::default().with_state_filters(vec![text(DEAD)]);
        pool.read(address, &request).await.ok()?.error_code
    };
    match ResponseError::try_from_code(code) {
        None => Some(true),
        Some(ResponseError::CoordinatorLoadInProgress) => Some(false),
        Some(_) => None,
    }
}
