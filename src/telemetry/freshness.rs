//! Whether every broker's samples are new and dense enough for a rate, and at which moment.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::targets::Target;
use crate::model::{
    ids::{BrokerId, named},
    settings::MetricsSettings,
    units::span,
};

/// The scrapes in a window with which a rate is steady.
pub const STEADY_SCRAPES: f64 = 4.0;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Unfit {
    #[error("Prometheus has no recent series of {}", named(.0))]
    Absent(Vec<BrokerId>),
    #[error("the newest sample of {} is {} old", named(.0), span(*.1))]
    Stale(Vec<BrokerId>, Duration),
    #[error("scrapes are {} apart, too far for a rate over the {} window", span(*interval), span(*window))]
    WindowTooShort { interval: Duration, window: Duration },
    #[error("the samples of {} do not span the {} window yet", named(.0), span(*.1))]
    Sparse(Vec<BrokerId>, Duration),
    #[error("the reports of {} reach AutoMQ's balancer {} late", named(.0), span(*.1))]
    Delayed(Vec<BrokerId>, Duration),
}

impl Unfit {
    pub fn cure(&self) -> String {
        match self {
            Self::Absent(_) => "Check that its exporter is scraped, and that prometheus.selector matches it".into(),
            Self::Stale(..) => "Check that its exporter is up and scraped".into(),
            Self::WindowTooShort { interval, .. } => longer_window(*interval),
            Self::Sparse(..) => "Wait, and if it lasts, look for failed scrapes".into(),
            Self::Delayed(..) => "Check that broker, and the topic __auto_balancer_metrics".into(),
        }
    }
}

pub fn longer_window(interval: Duration) -> String {
    format!("Set prometheus.window to {} or more, or scrape more often", span(interval.mul_f64(STEADY_SCRAPES)))
}

fn seconds(amount: f64) -> Duration {
    Duration::try_from_secs_f64(amount).unwrap_or_default()
}

pub struct Freshness<'a> {
    pub targets: BTreeMap<BrokerId, &'a Target>,
    /// The brokers whose figures cannot be done without.
    pub needed: Vec<BrokerId>,
    pub settings: &'a MetricsSettings,
    pub now: i64,
}

impl Freshness<'_> {
    fn needed_targets(&self) -> impl Iterator<Item = (BrokerId, &Target)> {
        self.needed.iter().filter_map(|broker| Some((*broker, *self.targets.get(broker)?)))
    }

    fn age(&self, target: &Target) -> Duration {
        seconds(self.now as f64 - target.newest())
    }

    pub fn ages(&self) -> BTreeMap<BrokerId, Duration> {
        self.targets.iter().map(|(broker, target)| (*broker, self.age(target))).collect()
    }

    /// The longest of the brokers' scrape intervals, in whole seconds.
    pub fn interval(&self) -> Option<Duration> {
        let longest = self.needed_targets().filter_map(|(_, target)| target.interval()).max_by(f64::total_cmp);
        longest.map(|interval| seconds(interval.round().max(1.0)))
    }

    /// A figure that is older than the whole window is not recent, whatever `max_age` allows.
    fn oldest_allowed(&self) -> Duration {
        let recent = self.interval().map(|interval| self.settings.window.saturating_add(interval));
        recent.map_or(self.settings.max_age, |recent| recent.min(self.settings.max_age))
    }

    pub fn fresh_brokers(&self) -> BTreeSet<BrokerId> {
        let allowed = self.oldest_allowed();
        self.ages().into_iter().filter(|(_, age)| *age <= allowed).map(|(broker, _)| broker).collect()
    }

    pub fn check_ages(&self) -> Result<(), Unfit> {
        let absent: Vec<_> = self.needed.iter().copied().filter(|id| !self.targets.contains_key(id)).collect();
        if !absent.is_empty() {
            return Err(Unfit::Absent(absent));
        }
        let allowed = self.oldest_allowed();
        let (stale, ages): (Vec<_>, Vec<_>) =
            self.needed_targets().map(|(id, target)| (id, self.age(target))).filter(|(_, age)| *age > allowed).unzip();
        ages.into_iter().max().map_or(Ok(()), |age| Err(Unfit::Stale(stale, age)))
    }

    pub fn check_delays(&self, delays: &BTreeMap<BrokerId, Duration>) -> Result<(), Unfit> {
        let (late, delays): (Vec<BrokerId>, Vec<Duration>) =
            delays.iter().filter(|(_, delay)| **delay > self.settings.max_age).unzip();
        delays.into_iter().max().map_or(Ok(()), |delay| Err(Unfit::Delayed(late, delay)))
    }

    /// The latest moment at which every broker's samples span the window. A broker whose samples come late, or that
    /// missed a scrape, would look lightly loaded at the present one.
    pub fn moment(&self) -> Result<i64, Unfit> {
        let window = self.settings.window;
        if let Some(interval) = self.interval().filter(|interval| window / 2 < *interval) {
            return Err(Unfit::WindowTooShort { interval, window });
        }
        self.check_ages()?;
        let sparse_at = |at: i64| {
            let spans = move |target: &Target| target.covers(at as f64 - window.as_secs() as f64, at as f64);
            self.needed_targets().filter(move |(_, target)| !spans(target)).map(|(broker, _)| broker)
        };
        let earliest = self.now - self.oldest_allowed().as_secs().min(3600) as i64;
        let found = (earliest..=self.now).rev().find(|at| sparse_at(*at).next().is_none());
        found.ok_or_else(|| Unfit::Sparse(sparse_at(self.now).collect(), window))
    }
}

#[cfg(test)]
mod tests {
    use super::{
        super::targets::{group, tests::feed},
        *,
    };

    const NOW: i64 = 1000;

    /// Each broker is scraped from a first time to a last.
    fn moment(window: u64, interval: usize, brokers: &[(i64, i64)]) -> Result<i64, Unfit> {
        let scraped = |&(first, last): &(i64, i64)| group(vec![feed("", 0.0, (first..=last).step_by(interval))]);
        let targets: Vec<_> = brokers.iter().flat_map(scraped).collect();
        let settings = MetricsSettings { window: Duration::from_secs(window), ..MetricsSettings::default() };
        let targets = (0..).map(BrokerId).zip(&targets).collect();
        Freshness { targets, needed: vec![BrokerId(0), BrokerId(1)], settings: &settings, now: NOW }.moment()
    }

    #[test]
    fn fast_and_slow_scrapes_both_serve_a_window_that_suits_them() {
        assert_eq!(moment(12, 3, &[(900, NOW), (901, NOW)]), Ok(NOW));
        assert_eq!(moment(300, 60, &[(5, NOW), (35, NOW)]), Ok(NOW));
    }

    #[test]
    fn a_window_too_short_for_the_scrapes_is_named() {
        let unfit = moment(60, 60, &[(5, NOW), (35, NOW)]).unwrap_err();
        assert_eq!(unfit.cure(), "Set prometheus.window to 4m or more, or scrape more often");
    }

    #[test]
    fn late_samples_move_the_moment_back_instead_of_thinning_the_rate() {
        assert_eq!(moment(300, 10, &[(0, NOW), (0, 920)]), Ok(931));
    }

    #[test]
    fn a_stopped_missing_or_newly_scraped_broker_is_named() {
        let (one, window) = (vec![BrokerId(1)], Duration::from_secs(12));
        assert_eq!(moment(12, 3, &[(900, NOW), (900, 981)]), Err(Unfit::Stale(one.clone(), seconds(19.0))));
        assert_eq!(moment(12, 3, &[(900, NOW)]), Err(Unfit::Absent(one.clone())));
        assert_eq!(moment(12, 3, &[(900, NOW), (994, NOW)]), Err(Unfit::Sparse(one, window)));
    }
}
