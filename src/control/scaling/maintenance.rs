//! Whether a request to drain or demote brokers is taken on, and whether it is complete.

use super::view::{Brokers, Fits, PassView, Report, Standing};
use crate::{
    control::demotion,
    model::ids::{counted_are, named},
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Request {
    pub brokers: Brokers,
    /// Otherwise it is a demotion.
    pub is_drain: bool,
    /// Only an accepted request reaches the engine, so one that cannot be met moves nothing and hinders nothing.
    pub accepted: bool,
    /// Stays, so that a mistyped id cannot come true for a later broker.
    pub unknown: Brokers,
}

impl Request {
    /// Moves the request on by one pass. `Ready` means complete.
    pub fn advance(&mut self, view: &PassView, mut fits: impl Fits) -> Report {
        if let Some(report) = view.inability() {
            return report;
        }
        if !self.accepted && self.unknown.is_empty() {
            self.unknown = self.brokers.iter().copied().filter(|&broker| !view.knows(broker)).collect();
        }
        if !self.unknown.is_empty() {
            let message =
                format!("Kafka did not know {} when asked; delete this request and make another", named(&self.unknown));
            return Report::new(Standing::Stalled, "UnknownBroker", message);
        }
        if !self.accepted
            && self.is_drain
            && let Err(why) = fits(&self.brokers)
        {
            return Report::new(Standing::Stalled, "DoesNotFit", why);
        }
        self.accepted = true;
        let brokers = named(&self.brokers);
        if self.is_drain {
            let drained = || Report::new(Standing::Ready, "Drained", format!("no replica is on {brokers}"));
            return view.unfinished_drain(&self.brokers).unwrap_or_else(drained);
        }
        match self.remaining(view) {
            _ if !self.brokers.is_subset(&view.settings.rules.demote) => {
                Report::new(Standing::Working, "Demoting", format!("starting to demote {brokers}"))
            }
            0 => Report::new(
                Standing::Ready,
                "Demoted",
                format!("no partition that can be led elsewhere is led by {brokers}"),
            ),
            left => view.under_way("Demoting", format!("{} still led by {brokers}", counted_are(left, "partition"))),
        }
    }

    /// The replicas or leaderships that the brokers have yet to give up. A preferred leader counts as leading.
    pub fn remaining(&self, view: &PassView) -> u64 {
        if self.is_drain {
            return view.replicas_on(&self.brokers);
        }
        demotion::led_by(&self.brokers, false, view.snapshot, &view.settings.rules).count() as u64
    }
}
