//! Keeps the dialect and the broker mapping, and finds them anew when they stop fitting.

use std::{collections::BTreeSet, sync::Arc};

use super::{
    answer::Labels,
    client::Client,
    dialect::{self, Names},
    freshness::Freshness,
    mapping::{Mapping, Tie, serving_brokers},
    promql::range,
    source::Source,
    targets::{self, Target},
};
use crate::{
    engine::ports::MetricsError,
    model::{ids::BrokerId, prometheus::PrometheusConnection, settings::MetricsSettings, snapshot::Snapshot},
};

/// Seconds for which a mapping that fits is trusted.
const TRUSTED_FOR: u64 = 10 * 60;
/// Seconds for which an outcome is reused, so that gates that are read together ask once, and fail once.
const REUSED_FOR: u64 = 1;

/// This cluster's series as they stand.
pub struct Located {
    pub source: Source,
    targets: Vec<Target>,
    serving: Vec<BrokerId>,
    /// The targets that are its brokers, or were until lately.
    once_ours: BTreeSet<Labels>,
    /// When the mapping was found.
    mapped_at: i64,
    pub now: i64,
}

impl Located {
    pub fn freshness<'a>(&'a self, settings: &'a MetricsSettings) -> Freshness<'a> {
        let targets = self.source.mapping.targets(&self.targets);
        Freshness { targets, needed: self.serving.clone(), settings, now: self.now }
    }

    /// The live targets that look like this cluster's brokers, have taken writes, and have not been any of them.
    pub fn others(&self) -> Vec<Labels> {
        let is_fresh = |it: &Target| it.interval().is_some_and(|gap| self.now as f64 - it.newest() <= 2.0 * gap);
        let live = self.targets.iter().filter(|target| is_fresh(target) && target.has_counted());
        let alike = live.map(|target| &target.labels).filter(|labels| self.source.mapping.is_alike(labels));
        alike.filter(|labels| !self.once_ours.contains(labels)).cloned().collect()
    }

    fn remembering(mut self, last: Option<&Self>) -> Self {
        let ours = self.source.mapping.targets(&self.targets).into_values().map(|target| &target.labels);
        let earlier = labels(&self.targets).filter(|it| last.is_some_and(|last| last.once_ours.contains(it)));
        self.once_ours = ours.chain(earlier).cloned().collect();
        self
    }

    fn mapped(&self) -> usize {
        self.source.mapping.count_among(&self.serving)
    }

    fn is_complete(&self) -> bool {
        self.mapped() == self.serving.len()
    }
}

pub struct Locator {
    client: Client,
    connection: PrometheusConnection,
    located: Option<Arc<Located>>,
    failure: Option<(i64, MetricsError)>,
}

impl Locator {
    pub fn new(client: Client, connection: PrometheusConnection) -> Self {
        Self { client, connection, located: None, failure: None }
    }

    pub async fn locate(
        &mut self,
        snapshot: &Snapshot,
        settings: &MetricsSettings,
        now: i64,
    ) -> Result<Arc<Located>, MetricsError> {
        let serving = serving_brokers(snapshot);
        let is_recent = |then: i64| now.abs_diff(then) <= REUSED_FOR;
        match (&self.failure, &self.located) {
            (Some((then, error)), _) if is_recent(*then) => return Err(error.clone()),
            (None, Some(last)) if is_recent(last.now) && last.serving == serving => return Ok(last.clone()),
            _ => {}
        }
        let outcome = self.refresh(snapshot, serving, reach(settings), now).await;
        let outcome = outcome.map(|located| Arc::new(located.remembering(self.located.as_deref())));
        self.failure = outcome.as_ref().err().map(|error| (now, error.clone()));
        self.located = outcome.as_ref().ok().cloned().or(self.located.take());
        outcome
    }

    async fn refresh(
        &self,
        snapshot: &Snapshot,
        serving: Vec<BrokerId>,
        reach: u64,
        now: i64,
    ) -> Result<Located, MetricsError> {
        if let Some(last) = self.located.as_ref().filter(|last| now.abs_diff(last.mapped_at) <= TRUSTED_FOR) {
            let targets = self.survey(&last.source.names, reach, now).await?;
            let kept = Located {
                source: last.source.clone(),
                targets,
                serving: serving.clone(),
                once_ours: BTreeSet::new(),
                now,
                ..**last
            };
            let mapping = &kept.source.mapping;
            let sure = mapping.tie != Tie::NoDataYet && (mapping.verified || kept.serving == last.serving);
            if sure && kept.is_complete() && labels(&kept.targets).eq(labels(&last.targets)) {
                return Ok(kept);
            }
        }
        self.discover(snapshot, &serving, reach, now).await
    }

    /// Of the dialects that map the most brokers, takes the first whose samples are fresh.
    async fn discover(
        &self,
        snapshot: &Snapshot,
        serving: &[BrokerId],
        reach: u64,
        now: i64,
    ) -> Result<Located, MetricsError> {
        let (mut found, mut first_error) = (Vec::new(), None);
        for names in dialect::candidates(&self.client, &self.connection, reach, now).await? {
            let targets = self.survey(&names, reach, now).await?;
            let earlier = self.located.as_ref().map(|last| &last.source.mapping);
            match Mapping::discover((&self.client, &self.connection), &names, &targets, snapshot, earlier, now).await {
                Ok(mapping) => {
                    let source = Source { client: self.client.clone(), names, mapping };
                    found.push(Located {
                        source,
                        targets,
                        serving: serving.to_vec(),
                        once_ours: BTreeSet::new(),
                        mapped_at: now,
                        now,
                    });
                }
                Err(MetricsError::Unusable(why)) => drop(first_error.get_or_insert(why)),
                Err(unreachable) => return Err(unreachable),
            }
        }
        let merit = |located: &Located| {
            let is_fresh = located.freshness(&MetricsSettings::default()).check_ages().is_ok();
            (located.source.mapping.verified, located.mapped(), is_fresh)
        };
        // Unverified series may well be those of another cluster, where this one's could not be told apart.
        let is_sure = |mapping: &Mapping| mapping.verified || matches!(mapping.tie, Tie::Hosts | Tie::ClusterId);
        found.retain(|located| is_sure(&located.source.mapping) || first_error.is_none());
        let best = found.into_iter().rev().max_by_key(merit);
        best.ok_or_else(|| MetricsError::Unusable(first_error.unwrap_or_default()))
    }

    async fn survey(&self, names: &Names, reach: u64, now: i64) -> Result<Vec<Target>, MetricsError> {
        let query = format!("{}[{}]", names.heartbeat.select(self.connection.selector.matchers()), range(reach));
        Ok(targets::group(self.client.samples(&query, now).await?))
    }
}

fn labels(targets: &[Target]) -> impl Iterator<Item = &Labels> {
    targets.iter().map(|target| &target.labels)
}

/// The seconds of samples that are looked at: a window that ends as long ago as is allowed, and enough to show the
/// interval of slow scrapes.
fn reach(settings: &MetricsSettings) -> u64 {
    settings.window.saturating_add(settings.max_age).as_secs().max(5 * 60)
}
