//! Times each broker beside its peers, to find one that is up but slow.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use futures::future::join_all;
use kafka_protocol::messages::{DescribeConfigsRequest, describe_configs_request::DescribeConfigsResource};
use tokio::time::{Instant, sleep, timeout};

use super::{
    configs::BROKER_RESOURCE,
    delay::{ASK_EVERY, busiest},
    offsets::{End, ends},
    router::{Router, Routes, metadata_request},
    wire::{Address, Pool, text},
};
use crate::model::{
    ids::{BrokerId, PartitionId},
    rules::Patterns,
    signals::LONGEST_DELAY,
    slowness::BrokerTimes,
    snapshot::Snapshot,
};

/// A broker's configs with their documentation are over 100 kB, and reading them changes nothing.
const LARGE_REPLIES: u32 = 4;
/// What a connection that has been idle needs for them, however fast its link.
const ROUND_TRIPS: u32 = 12;

/// Each log's leader, and its end there.
type Ends = BTreeMap<PartitionId, (BrokerId, i64)>;

pub async fn read(
    router: &Router,
    snapshot: &Snapshot,
    ignored: &Patterns,
    suspects: &BTreeSet<BrokerId>,
) -> BrokerTimes {
    let (Ok(routes), pool) = (router.routes().await, &*router.pool) else { return BrokerTimes::default() };
    let mut times = BrokerTimes::default();
    let asked = busiest(snapshot, ignored).into_iter().map(|(id, logs)| of_leader(pool, &routes, snapshot, id, logs));
    let mut followed = BTreeMap::<BrokerId, Ends>::new();
    for (leader, took, logs) in join_all(asked).await.into_iter().flatten() {
        for (id, end) in logs {
            let in_sync = snapshot.find(&id).map_or(&[][..], |(_, partition)| partition.isr());
            for &follower in in_sync.iter().filter(|&&broker| broker != leader) {
                times.replication.insert((leader, follower), took);
                followed.entry(follower).or_default().extend(end.map(|end| (id.clone(), (leader, end))));
            }
        }
    }
    let asked = followed.into_iter().map(|(follower, ends)| of_follower(pool, &routes, follower, ends));
    for (pair, behind) in join_all(asked).await.into_iter().flatten().flatten() {
        *times.replication.entry(pair).or_default() += behind;
    }

    let peer =
        snapshot.live_brokers().map(|broker| broker.id).find(|id| !suspects.is_empty() && !suspects.contains(id));
    for broker in suspects.iter().copied().chain(peer) {
        let Some(address) = routes.brokers.get(&broker) else { continue };
        times.large_reply.extend(large_reply(pool, address, broker).await.map(|time| (broker, time)));
    }
    times
}

/// How long the leader took to answer, and the ends of its logs if that was in time. Its answer waits in the same queues
/// as its followers' fetches, so they can have caught up by then, and that time must count too.
async fn of_leader(
    pool: &Pool,
    routes: &Routes,
    snapshot: &Snapshot,
    leader: BrokerId,
    mut logs: BTreeSet<PartitionId>,
) -> Option<(BrokerId, Duration, Vec<(PartitionId, Option<i64>)>)> {
    // An idle log would show every follower fast.
    logs.retain(|id| snapshot.find(id).is_some_and(|(_, it)| it.write_rate().is_none_or(|rate| rate.0 > 0.0)));
    let address = routes.brokers.get(&leader).filter(|_| !logs.is_empty())?;
    pool.peer(address).await.ok()?;
    let start = Instant::now();
    let ends =
        timeout(LONGEST_DELAY, ends(pool, address, &logs, End::Log)).await.unwrap_or(Ok(BTreeMap::new())).ok()?;
    let logs = logs.into_iter().map(|id| (ends.get(&id).copied(), id)).map(|(end, id)| (id, end));
    Some((leader, start.elapsed(), logs.collect()))
}

async fn of_follower(
    pool: &Pool,
    routes: &Routes,
    follower: BrokerId,
    mut behind: Ends,
) -> Option<BTreeMap<(BrokerId, BrokerId), Duration>> {
    let (address, start) = (routes.brokers.get(&follower)?, Instant::now());
    let mut times: BTreeMap<_, _> = behind.values().map(|&(leader, _)| ((leader, follower), Duration::ZERO)).collect();
    while !behind.is_empty() && start.elapsed() < LONGEST_DELAY {
        // The time to the broker and back is ours, and not a writer's.
        let asked_after = start.elapsed();
        let own = ends(pool, address, &behind.keys().cloned().collect(), End::Log).await.ok()?;
        behind.retain(|id, (_, end)| own.get(id).is_some_and(|own| own < end));
        times.extend(behind.values().map(|&(leader, _)| ((leader, follower), asked_after)));
        sleep(ASK_EVERY).await;
    }
    Some(times)
}

async fn large_reply(pool: &Pool, address: &Address, broker: BrokerId) -> Option<Duration> {
    let resource = DescribeConfigsResource::default().with_resource_type(BROKER_RESOURCE).with_configuration_keys(None);
    let resources = vec![resource.with_resource_name(text(&broker.to_string()))];
    let request = DescribeConfigsRequest::default().with_resources(resources).with_include_documentation(true);
    // Connects, so that neither time includes a login.
    pool.peer(address).await.ok()?;
    let start = Instant::now();
    pool.read(address, &metadata_request()).await.ok()?;
    let round_trip = start.elapsed();
    for _ in 0..LARGE_REPLIES {
        pool.read(address, &request).await.ok()?;
    }
    Some(start.elapsed().saturating_sub(round_trip * ROUND_TRIPS))
}
