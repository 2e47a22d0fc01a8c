//! The processes that Prometheus has scraped, and when.

use std::collections::BTreeMap;

use super::answer::{Labels, Samples};

/// One process. An HA pair, or two jobs that scrape the same address, give it several feeds.
#[derive(Clone, Debug)]
pub struct Target {
    /// The labels that all its feeds share.
    pub labels: Labels,
    feeds: Vec<Samples>,
}

/// Leaves the labels that say where a series came from.
pub fn origin(labels: &Labels) -> Labels {
    const OF_A_SERIES: [&str; 8] = ["__name__", "name", "topic", "partition", "direction", "shard", "id", "client_id"];
    labels.without(|name| OF_A_SERIES.contains(&name) || name.starts_with("otel_scope_"))
}

/// Groups the samples of a series that every process has.
pub fn group(series: Vec<Samples>) -> Vec<Target> {
    let mut alike = BTreeMap::<Labels, Vec<Target>>::new();
    for Samples { labels, points } in series.into_iter().filter(|series| !series.points.is_empty()) {
        let feed = Samples { labels: origin(&labels), points };
        let has_address = feed.labels.get("instance").is_some_and(|instance| instance.contains(':'));
        let of_the_path = |name: &str| {
            name.contains("replica")
                || has_address && ["job", "service", "endpoint", "container", "prometheus"].contains(&name)
        };
        let targets = alike.entry(feed.labels.without(of_the_path)).or_default();
        // Two networks can use one address, but only one process gives both feeds the same counter.
        match targets.iter_mut().find(|target| target.feeds.iter().any(|other| values_overlap(other, &feed))) {
            Some(target) => {
                target.labels = target.labels.without(|name| feed.labels.get(name) != target.labels.get(name));
                target.feeds.push(feed);
            }
            None => targets.push(Target { labels: feed.labels.clone(), feeds: vec![feed] }),
        }
    }
    alike.into_values().flatten().collect()
}

fn values_overlap(a: &Samples, b: &Samples) -> bool {
    let reaches = |a: &Samples, b: &Samples| {
        let highest = a.points.iter().map(|point| point.1).fold(f64::MIN, f64::max);
        b.points.iter().any(|point| point.1 <= highest)
    };
    reaches(a, b) && reaches(b, a)
}

impl Target {
    /// Whether a series with this [`origin`] is one of its own.
    pub fn sent(&self, origin: &Labels) -> bool {
        self.feeds.iter().any(|feed| feed.labels == *origin)
    }

    fn times(&self) -> impl Iterator<Item = f64> {
        self.feeds.iter().flat_map(|feed| feed.points.iter().map(|point| point.0))
    }

    pub fn newest(&self) -> f64 {
        self.times().fold(f64::MIN, f64::max)
    }

    pub fn oldest(&self) -> f64 {
        self.times().fold(f64::MAX, f64::min)
    }

    pub fn has_counted(&self) -> bool {
        self.feeds.iter().any(|feed| feed.points.last().is_some_and(|point| point.1 > 0.0))
    }

    /// Whether its counter rose between its last two scrapes.
    pub fn is_rising(&self) -> bool {
        self.feeds.iter().any(|feed| feed.points.last_chunk().is_some_and(|[before, last]| last.1 > before.1))
    }

    /// The usual seconds between its scrapes, once there have been two.
    pub fn interval(&self) -> Option<f64> {
        let median = |feed: &Samples| {
            let mut gaps: Vec<_> = feed.points.windows(2).map(|pair| pair[1].0 - pair[0].0).collect();
            gaps.sort_unstable_by(f64::total_cmp);
            gaps.get(gaps.len().checked_sub(1)? / 2).copied().filter(|gap| *gap > 0.0)
        };
        self.feeds.iter().filter_map(median).min_by(f64::total_cmp)
    }

    /// Whether its samples reach both ends of a range. If they do not, a rate over that range reads too low.
    pub fn covers(&self, start: f64, end: f64) -> bool {
        // Prometheus extends a rate to an end that is no further than this from a sample.
        const REACH: f64 = 1.1;
        let Some(reach) = self.interval().map(|interval| interval * REACH) else { return false };
        self.feeds.iter().any(|feed| {
            let mut inside = feed.points.iter().map(|point| point.0).filter(|time| start < *time && *time <= end);
            let ends = inside.next().zip(inside.next_back());
            ends.is_some_and(|(first, last)| first - start <= reach && end - last <= reach)
        })
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;

    /// Labels written as `name=value,name=value`.
    pub fn labels(text: &str) -> Labels {
        text.split(',').filter_map(|pair| pair.split_once('=')).collect()
    }

    /// A counter that reads `base` plus the time.
    pub fn feed(text: &str, base: f64, times: impl IntoIterator<Item = i64>) -> Samples {
        Samples { labels: labels(text), points: times.into_iter().map(|t| (t as f64, base + t as f64)).collect() }
    }

    #[test]
    fn an_ha_pair_and_a_second_job_are_one_process() {
        let targets = group(vec![
            feed("instance=a:1,job=pods,prometheus_replica=x", 0.0, [0, 10]),
            feed("instance=a:1,job=pods,prometheus_replica=y", 0.0, [3, 13]),
            feed("instance=a:1,job=services,prometheus_replica=y", 0.0, [5, 15]),
        ]);
        assert_eq!(targets.len(), 1);
        assert_eq!((&targets[0].labels, targets[0].interval()), (&labels("instance=a:1"), Some(10.0)));
    }

    #[test]
    fn one_address_with_two_counters_is_two_processes() {
        let feeds = vec![feed("instance=a:1,job=prod", 0.0, [0, 10]), feed("instance=a:1,job=test", 1e6, [0, 10])];
        assert_eq!(group(feeds).len(), 2);
    }
}
