//! A single read of a cluster, for the commands that plan once.

use jiff::Timestamp;

use super::ports::{Cluster, Metrics};
use crate::{
    control::{review::rules_digest, samples::evidence},
    model::{
        admin::ClusterError,
        progress::Origin,
        settings::Settings,
        signals::{MetricsError, MetricsQuality},
        snapshot::Snapshot,
    },
};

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
        Some((metrics, ranges)) => Some(metrics.measure(&mut snapshot, ranges, now).await),
        None => None,
    };
    let metrics_error = measured.clone().and_then(Result::err);
    Ok(Observation { snapshot, quality: measured.and_then(Result::ok), metrics_error })
}

pub fn origin(settings: &Settings, trigger: String, observation: &Observation) -> Origin {
    let Observation { snapshot, quality, metrics_error } = observation;
    let unknown = metrics_error.as_ref().map(ToString::to_string).or_else(|| quality.as_ref()?.unknown.clone());
    let evidence = evidence(snapshot, quality.as_ref(), unknown.as_deref());
    Origin { trigger, evidence, rules_digest: rules_digest(&settings.rules), ..Origin::default() }
}
