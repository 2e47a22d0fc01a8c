//! Finds the brokers that the cluster has had and no longer has, whose traffic belongs to its history.

use std::collections::BTreeSet;

use super::{
    super::{answer::Labels, promql::one_of},
    Mapping,
    contest::Family,
};

/// Strimzi's node pools differ in their pods' names, and share this.
const STRIMZI_CLUSTER: &str = "strimzi_io_cluster";

impl Mapping {
    /// All of [`Mapping::matchers`] but the one that names the brokers.
    pub fn cluster_matchers(&self) -> &[String] {
        &self.matchers[1..]
    }

    pub fn is_alike(&self, labels: &Labels) -> bool {
        let is_in_cluster =
            |own: &Labels| own.get(STRIMZI_CLUSTER).is_some_and(|name| labels.get(STRIMZI_CLUSTER) == Some(name));
        self.labels.values().any(|own| is_in_cluster(own) || Family::of(own).includes(labels))
    }

    /// The same mapping, whose matchers also select the former brokers among `seen`. `others` are live, alike and
    /// not ours. Absent when a target has gone that could as well have been theirs.
    pub fn with_former(&self, seen: &[Labels], others: &[Labels]) -> Option<Self> {
        let (alike, unlike): (Vec<_>, Vec<_>) = seen.iter().partition(|labels| self.is_alike(labels));
        let value = |labels: &Labels| labels.get(&self.key).map(str::to_owned);
        let taken: BTreeSet<_> = unlike.into_iter().chain(others).filter_map(value).collect();
        let is_former = |value: &String| !taken.contains(value) && !self.brokers.contains_key(value);
        let former: BTreeSet<_> = alike.into_iter().filter_map(value).filter(is_former).collect();
        if !former.is_empty() && !others.is_empty() {
            return None;
        }
        let mut widened = self.clone();
        widened.matchers[0] = one_of(&self.key, self.brokers.keys().chain(&former));
        Some(widened)
    }
}
