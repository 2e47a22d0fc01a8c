//! How long `acks=all` writes wait now. Unlike a broker's percentiles, this has no memory.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use futures::future::join_all;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::{
    offsets::{End, ends},
    router::Router,
    wire::{Address, Pool},
};
use crate::model::{
    admin::ClusterError,
    ids::{BrokerId, PartitionId},
    rules::Patterns,
    signals::{LONGEST_DELAY, Reading},
    snapshot::Snapshot,
};

/// A shorter one is no stall, and reading it as none keeps a quiet cluster's status from changing.
const SHORTEST: Duration = Duration::from_millis(100);
pub const ASK_EVERY: Duration = Duration::from_millis(50);
/// All that a broker replicates to another shares a few fetchers, so its busiest partitions stand for the rest.
const PARTITIONS_PER_BROKER: usize = 200;

pub fn millis(delay: Duration, source: String) -> Reading {
    Reading::Value { value: delay.as_millis() as f64, source }
}

/// The lower of two readings. Any change of leader can stall a partition for a second, and slower copies would not help.
pub async fn lasting<F: Future<Output = Result<Reading, String>>>(read: impl Fn() -> F) -> Result<Reading, String> {
    let again_at = Instant::now() + LONGEST_DELAY;
    let first = read().await?;
    if first.value() < Some(SHORTEST.as_millis() as f64) {
        return Ok(first);
    }
    sleep_until(again_at).await;
    let second = read().await?;
    Ok(if second.value() < first.value() { second } else { first })
}

/// The time until each leader's high watermark has reached the end that its log has now.
pub async fn of_replication(router: &Router, snapshot: &Snapshot, ignored: &Patterns) -> Result<Reading, String> {
    let routes = router.routes().await.map_err(|error| error.to_string())?;
    let asked = busiest(snapshot, ignored).into_iter().filter_map(|(broker, partitions)| {
        let address = routes.brokers.get(&broker)?;
        let delay = async move { timeout(LONGEST_DELAY, of_leader(&router.pool, address, partitions)).await };
        Some(async move { (broker, delay.await.unwrap_or(Ok(LONGEST_DELAY))) })
    });
    let answers = join_all(asked).await;
    let worst = answers.iter().filter_map(|(broker, delay)| Some((*delay.as_ref().ok()?, broker))).max();
    let failure = answers.iter().find_map(|(_, delay)| Some(delay.as_ref().err()?.to_string()));
    let (delay, source) = match worst.filter(|&(delay, _)| delay >= SHORTEST) {
        Some((delay, broker)) => (delay, format!("broker {broker}")),
        None => (Duration::ZERO, "every broker".to_owned()),
    };
    match failure {
        None => Ok(millis(delay, source)),
        Some(why) if worst.is_none() => Err(why),
        Some(why) => Ok(Reading::Partial { value: delay.as_millis() as f64, source, why }),
    }
}

/// A partition with a replica that is down or out of sync is a fault, which other rules deal with.
pub fn busiest(snapshot: &Snapshot, ignored: &Patterns) -> BTreeMap<BrokerId, BTreeSet<PartitionId>> {
    let mut led: BTreeMap<BrokerId, Vec<_>> = BTreeMap::new();
    for topic in snapshot.topics.iter().filter(|topic| !ignored.matches(&topic.name)) {
        for partition in &topic.partitions {
            let (isr, old) = (partition.isr(), partition.replicas.len().saturating_sub(partition.adding().len()));
            let is_whole =
                isr.len() >= topic.without_observers(old).max(2) && isr.iter().all(|&broker| snapshot.is_up(broker));
            if let Some(leader) = partition.leader().filter(|_| is_whole) {
                let writes = partition.write_rate().unwrap_or_default().0;
                led.entry(leader).or_default().push((writes, &topic.name, partition.partition));
            }
        }
    }
    let chosen = led.into_iter().map(|(broker, mut partitions)| {
        partitions.sort_by(|a, b| b.0.total_cmp(&a.0));
        let ids = partitions.into_iter().map(|(_, topic, partition)| PartitionId::new(topic, partition));
        (broker, ids.take(PARTITIONS_PER_BROKER).collect())
    });
    chosen.collect()
}

async fn of_leader(
    pool: &Pool,
    address: &Address,
    mut behind: BTreeSet<PartitionId>,
) -> Result<Duration, ClusterError> {
    let log_ends = ends(pool, address, &behind, End::Log).await?;
    // The time to the broker and back is ours, and not a writer's.
    let (start, mut delay) = (Instant::now(), Duration::ZERO);
    loop {
        let asked_after = start.elapsed();
        let watermarks = ends(pool, address, &behind, End::HighWatermark).await?;
        behind.retain(|id| watermarks.get(id).zip(log_ends.get(id)).is_some_and(|(watermark, end)| watermark < end));
        if behind.is_empty() {
            return Ok(delay);
        }
        delay = asked_after;
        sleep(ASK_EVERY).await;
    }
}
