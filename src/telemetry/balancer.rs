//! How late each broker's reports reach AutoMQ's own balancer, which is AutoMQ's measure of freshness.
//!
//! With that balancer off nobody reads the reports, so the delay only grows, and says nothing.

use std::{collections::BTreeMap, time::Duration};

use super::{answer::Row, freshness::Freshness, source::Source};
use crate::{
    engine::ports::MetricsError,
    model::{ids::BrokerId, snapshot::Snapshot},
};

/// Empty unless the balancer is on. The series is the controller's, so it is outside the broker mapping.
pub async fn delays(
    source: &Source,
    selector: &[String],
    freshness: &Freshness<'_>,
    snapshot: &Snapshot,
) -> Result<BTreeMap<BrokerId, Duration>, MetricsError> {
    let mut delays = BTreeMap::new();
    // On AutoMQ, its balancer is the one reason to only advise.
    let Some(series) = source.names.balancer_delay.as_ref().filter(|_| snapshot.advise_only.is_some()) else {
        return Ok(delays);
    };
    let is_labelled = freshness.targets.values().any(|target| target.labels.names_cluster(snapshot));
    let is_ours = |row: &Row| !is_labelled || row.labels.names_cluster(snapshot);
    // A broker that has yet to report reads -1, which is no amount.
    for row in source.amounts(&series.select(selector), freshness.now).await?.filter(is_ours) {
        let broker = row.labels.get("node_id").and_then(|id| id.parse().ok()).map(BrokerId);
        if let Some(broker) = broker.filter(|broker| freshness.needed.contains(broker)) {
            // Of several controllers, only the active one hears from the brokers.
            let delay = Duration::from_millis(row.value as u64);
            delays.entry(broker).and_modify(|least| *least = delay.min(*least)).or_insert(delay);
        }
    }
    Ok(delays)
}
