//! What shows that series are this cluster's. Broker ids do not, since most clusters have a broker 0.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use super::{
    super::targets::Target,
    contest::Family,
    fingerprint::has_data,
    rules::{HOST_LABELS, POD_LABELS, by_host},
};
use crate::model::{ids::BrokerId, prometheus::PrometheusConnection, snapshot::Snapshot};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tie {
    LogSizes,
    ClusterId,
    Hosts,
    Policy,
    /// Kafka holds no record, and the series show no write. That is checked again on every read.
    NoDataYet,
}

impl fmt::Display for Tie {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::LogSizes => "their log sizes are Kafka's",
            Self::ClusterId => "they carry its id",
            Self::Hosts => "they carry its brokers' hosts",
            Self::Policy => "the policy selects them",
            Self::NoDataYet => "neither has any data yet",
        })
    }
}

fn is_selected(connection: &PrometheusConnection) -> bool {
    !connection.selector.matchers().is_empty() || connection.broker_label.iter().any(|label| !label.values.is_empty())
}

/// The targets whose logs are another cluster's. `agree` tells for each whether its log sizes are Kafka's.
pub fn foreign(
    targets: &[Target],
    agree: &[Option<bool>],
    snapshot: &Snapshot,
    connection: &PrometheusConnection,
) -> BTreeSet<usize> {
    let is_named = is_selected(connection) || targets.iter().any(|target| target.labels.names_cluster(snapshot));
    if is_named && !agree.contains(&Some(true)) {
        return BTreeSet::new();
    }
    let family = |at: usize| Family::of(&targets[at].labels);
    let families =
        |verdict| -> BTreeSet<_> { (0..targets.len()).filter(|&at| agree[at] == Some(verdict)).map(family).collect() };
    // A target with only empty logs goes with its family.
    let lost = &families(false) - &families(true);
    (0..targets.len()).filter(|&at| agree[at] == Some(false) || lost.contains(&family(at))).collect()
}

pub fn find(
    ours: &BTreeMap<BrokerId, &Target>,
    sizes_agree: bool,
    snapshot: &Snapshot,
    connection: &PrometheusConnection,
) -> Option<Tie> {
    let is_at_host = |(broker, target): (&BrokerId, &&Target)| {
        POD_LABELS.into_iter().chain(HOST_LABELS).any(|label| by_host(snapshot, target, label) == Some(*broker))
    };
    let is_empty = || !snapshot.partitions().any(|(_, partition)| has_data(partition));
    match () {
        () if sizes_agree => Some(Tie::LogSizes),
        () if ours.values().all(|target| target.labels.names_cluster(snapshot)) => Some(Tie::ClusterId),
        () if ours.iter().all(is_at_host) => Some(Tie::Hosts),
        () if is_selected(connection) => Some(Tie::Policy),
        () => (is_empty() && !ours.values().any(|target| target.is_rising())).then_some(Tie::NoDataYet),
    }
}
