//! A single look at a cluster, for the commands that plan once.

use jiff::Timestamp;

use super::ports::{Cluster, Metrics, MetricsError};
use crate::{
    control::review::rules_digest,
    model::{
        admin::ClusterError, progress::Origin, settings::Settings, signals::MetricsQuality, snapshot::Snapshot,
        units::span,
    },
};

pub struct Observation {
    pub snapshot: Snapshot,
    pub quality: Option<MetricsQuality>,
    pub metrics_error: Option<MetricsError>,
}

pub async fn look(
    cluster: &impl Cluster,
    metrics: Option<&impl Metrics>,
    settings: &Settings,
    now: Timestamp,
) -> Result<Observation, ClusterError> {
    let mut snapshot = cluster.observe().await?;
    snapshot.taken_at = Some(now);
    settings.rules.overlay(&mut snapshot);
    let measured = match metrics.zip(settings.metrics.as_ref()) {
        Some((metrics, ranges)) => Some(metrics.measure(&mut snapshot, ranges, now).await),
        None => None,
    };
    let metrics_error = measured.clone().and_then(Result::err);
    Ok(Observation { snapshot, quality: measured.and_then(Result::ok), metrics_error })
}

pub fn origin(settings: &Settings, trigger: String, look: &Observation) -> Origin {
    let evidence = evidence(&look.snapshot, look.quality.as_ref(), look.metrics_error.as_ref());
    Origin { trigger, evidence, rules_digest: rules_digest(&settings.rules), ..Origin::default() }
}

/// Says where a plan's figures came from.
pub(super) fn evidence(snapshot: &Snapshot, quality: Option<&MetricsQuality>, error: Option<&MetricsError>) -> String {
    let traffic = match (quality, error) {
        (_, Some(error)) => format!("traffic is unknown: {error}"),
        (None, None) => "no Prometheus, so no traffic".to_owned(),
        (Some(MetricsQuality { unknown: Some(why), .. }), None) => format!("traffic is unknown: {why}"),
        (Some(quality), None) => {
            let age = span(quality.ages.values().copied().max().unwrap_or_default());
            format!("traffic over {} from Prometheus ({}), at most {age} old", span(quality.history), quality.dialect)
        }
    };
    let (brokers, partitions) = (snapshot.live_brokers().count(), snapshot.partitions().count());
    format!("{partitions} partitions on {brokers} live brokers, with sizes from Kafka; {traffic}")
}
