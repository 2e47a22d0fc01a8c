//! Notices a skew of traffic that still climbs, as it does until the metrics window has passed its start.

use std::collections::BTreeMap;

use jiff::Timestamp;

use crate::{load::Assessment, model::rules::Goal};

/// A smaller rise, in points of skew, is noise.
const RISE: f64 = 2.0;

#[derive(Default)]
pub struct Trend {
    /// Each goal's lowest skew since it last rose.
    lows: BTreeMap<Goal, f64>,
    pub rose_at: Option<Timestamp>,
}

impl Trend {
    pub fn note(&mut self, recent: &Assessment, now: Timestamp) {
        for load in recent.goals.iter().chain(&recent.ignored).filter(|load| load.goal.needs_metrics()) {
            let low = self.lows.entry(load.goal).or_insert(load.skew_percent);
            let has_risen = load.skew_percent >= *low + RISE;
            *low = if has_risen { load.skew_percent } else { low.min(load.skew_percent) };
            if has_risen && load.triggered {
                self.rose_at = Some(now);
            }
        }
    }
}
