//! Plans that could not be stored, and when each is tried again.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;

use crate::model::{
    plan::Kind,
    status::{Activity, Notice, Reason},
    units::elapsed,
};

/// The wait doubles from a second up to this, since each try costs a search and several writes.
const LONGEST_WAIT: Duration = Duration::from_secs(30);
/// Fewer failures in a row may be a hiccup of the API server, which needs no person.
const LASTING: u32 = 3;
/// Failures further apart are not in a row.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct Refusals(BTreeMap<Kind, Refusal>);

struct Refusal {
    at: Timestamp,
    in_a_row: u32,
    why: String,
}

impl Refusal {
    fn wait_left(&self, now: Timestamp) -> Option<Duration> {
        let wait = Duration::from_secs(2_u64.saturating_pow(self.in_a_row - 1)).min(LONGEST_WAIT);
        Some(wait.saturating_sub(elapsed(self.at, now))).filter(|left| !left.is_zero())
    }
}

impl Refusals {
    /// Returns a warning once, when they have come to last.
    pub fn note(&mut self, kind: Kind, why: &str, now: Timestamp) -> Option<Notice> {
        let earlier = self.0.get(&kind).filter(|it| elapsed(it.at, now) < FORGOTTEN_AFTER);
        let in_a_row = earlier.map_or(0, |it| it.in_a_row) + 1;
        let why = format!("the API server refuses a {kind} plan: {why}");
        let warning = (in_a_row == LASTING).then(|| Notice::warning("PlanRefused", why.clone()));
        self.0.insert(kind, Refusal { at: now, in_a_row, why });
        warning
    }

    pub fn forget(&mut self, kind: Kind) {
        self.0.remove(&kind);
    }

    pub fn next_try_in(&self, now: Timestamp) -> Option<Duration> {
        self.0.values().filter_map(|it| it.wait_left(now)).min()
    }

    /// Routine work waits behind more urgent work too, since its plan would hold moves that need their own approval.
    pub fn hold(&self, kind: Kind, now: Timestamp) -> Option<Activity> {
        let (_, refusal) = self.0.iter().find(|&(&refused, it)| {
            (refused == kind || refused < kind && kind.is_routine()) && it.wait_left(now).is_some()
        })?;
        let reason = if refusal.in_a_row < LASTING { Reason::Settling } else { Reason::WriteRefused };
        Some(Activity::new(reason, &refusal.why))
    }
}
