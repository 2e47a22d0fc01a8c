//! Reads of a cluster that are made once, as the commands make them.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;

use super::ports::{Clock, Cluster, Metrics};
use crate::{
    control::{
        offset_rates::{Enough, LASTING_AFTER, OffsetRates},
        samples::{enough, evidence},
    },
    model::{
        admin::ClusterError,
        progress::Origin,
        settings::{MetricsSettings, Settings},
        signals::{MetricsError, MetricsQuality},
        snapshot::Snapshot,
        units::{after, elapsed},
    },
};

/// A log that is trimmed or compacted between two readings shows its records' size between two others.
const READINGS: u32 = 5;

pub struct Observation {
    pub snapshot: Snapshot,
    pub quality: Option<MetricsQuality>,
    pub metrics_error: Option<MetricsError>,
}

pub async fn observe(
    cluster: &impl Cluster,
    metrics: Option<&impl Metrics>,
    settings: &Settings,
    now: Timestamp,
) -> Result<Observation, ClusterError> {
    let mut snapshot = cluster.observe().await?;
    snapshot.taken_at = Some(now);
    settings.rules.overlay(&mut snapshot);
    let measured = match metrics.zip(settings.metrics.as_ref()) {
        Some((metrics, ranges)) => {
            add_offsets(cluster, &mut snapshot, Arc::default(), enough(settings, now), now).await;
            Some(metrics.measure(&mut snapshot, ranges, now).await)
        }
        None => None,
    };
    let metrics_error = measured.clone().and_then(Result::err);
    Ok(Observation { snapshot, quality: measured.and_then(Result::ok), metrics_error })
}

/// Gives a large cluster's snapshot what Kafka can tell in Prometheus's place: from `rates`, or else from one reading.
pub(super) async fn add_offsets(
    cluster: &impl Cluster,
    snapshot: &mut Snapshot,
    mut rates: Arc<OffsetRates>,
    enough: Enough,
    now: Timestamp,
) {
    if !snapshot.is_large() {
        return;
    }
    if !rates.has_read_since(enough.not_before) {
        let reading = cluster.offsets(snapshot, false).await;
        Arc::make_mut(&mut rates).take(snapshot, reading, now, &MetricsSettings::default());
    }
    rates.estimate(snapshot, enough);
}

/// Measures traffic from Kafka's offsets for this long, and writes it into the snapshot. Says why if it cannot.
pub async fn sample_offsets(
    cluster: &impl Cluster,
    clock: &impl Clock,
    snapshot: &mut Snapshot,
    length: Duration,
) -> Result<(), String> {
    let (start, mut rates) = (clock.now(), OffsetRates::default());
    // Longer than any sample, so that all of it counts alike.
    let ranges = MetricsSettings { window: Duration::MAX, history: Duration::MAX, ..MetricsSettings::default() };
    for turn in 0..=READINGS {
        clock.sleep(elapsed(clock.now(), after(start, length / READINGS * turn))).await;
        let began_at = clock.now();
        let is_last = turn == READINGS || elapsed(start, began_at) >= length && turn > 0;
        let reading = cluster.offsets(snapshot, turn == 0 || is_last).await;
        if let Some(Err(why)) = reading.commits {
            return Err(why);
        }
        rates.take(snapshot, reading, began_at, &ranges);
        if is_last {
            break;
        }
    }
    rates.write(
        snapshot,
        Enough { length: length / 2, lasting_length: LASTING_AFTER, not_before: start, allows_new: false },
    )
}

pub fn origin(rules_digest: String, trigger: String, observation: &Observation) -> Origin {
    let Observation { snapshot, quality, metrics_error } = observation;
    let unknown = metrics_error.as_ref().map(ToString::to_string).or_else(|| quality.as_ref()?.unknown.clone());
    let evidence = evidence(snapshot, quality.as_ref(), unknown.as_deref());
    Origin { trigger, evidence, rules_digest, ..Origin::default() }
}
