//! Whether a request to drain or demote brokers is taken on, and whether it is complete.

use std::collections::BTreeSet;

use super::view::{Brokers, Fits, PassView, Report, Standing};
use crate::{
    control::demotion,
    load::log_dirs::{undrained, unknown_dir},
    model::{
        ids::{BrokerDir, counted_are, named, some_of},
        rules::Rules,
    },
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Request {
    pub brokers: Brokers,
    /// Otherwise it is a demotion.
    pub is_drain: bool,
    /// If there are any, only these are drained.
    pub log_dirs: BTreeSet<BrokerDir>,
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
        if let Some(why) =
            self.log_dirs.iter().find_map(|dir| unknown_dir(view.snapshot, dir)).filter(|_| !self.accepted)
        {
            return Report::new(Standing::Stalled, "UnknownLogDir", why);
        }
        // Nor is a path taken on trust while its broker cannot be asked.
        if let Some(why) = self.log_dirs.iter().find_map(|dir| view.unread_dirs(dir.broker)) {
            return Report::new(Standing::Working, "CannotVerify", why);
        }
        if !self.accepted
            && self.is_drain
            && let Err(why) = fits(&self.brokers)
        {
            return Report::new(Standing::Stalled, "DoesNotFit", why);
        }
        self.accepted = true;
        if !self.log_dirs.is_empty() {
            return self.drain_of_dirs(view);
        }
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

    fn drain_of_dirs(&self, view: &PassView) -> Report {
        let dirs = some_of(&self.log_dirs);
        let blocked = self.brokers.iter().find_map(|broker| view.status.blocked_drains.get(broker));
        // A copy that began before the drain may be bound for the dir, and shows there only once it has a log.
        let is_unsettled = view.status.in_flight.iter().any(|step| {
            let has_a_log = |id| view.snapshot.find(&step.partition).is_some_and(|(_, it)| it.log_on(id).is_some());
            step.to.iter().any(|&id| self.brokers.contains(&id) && !has_a_log(id))
        });
        match (self.remaining(view), blocked) {
            _ if !self.log_dirs.is_subset(&view.settings.rules.drain_log_dirs) => {
                Report::new(Standing::Working, "Draining", format!("starting to drain {dirs}"))
            }
            (0, _) if is_unsettled || view.is_throttled(&self.brokers) => {
                view.under_way("Draining", format!("a copy or a throttle is left on {}", named(&self.brokers)))
            }
            (0, _) => match self.brokers.iter().find_map(|&id| view.doubt(id)) {
                Some(why) => Report::new(Standing::Working, "CannotVerify", why),
                None => Report::new(Standing::Ready, "Drained", format!("no replica is in {dirs}")),
            },
            (_, Some(why)) => Report::new(Standing::Stalled, "DoesNotFit", why),
            (left, None) => view.under_way("Draining", format!("{} left in {dirs}", counted_are(left, "replica"))),
        }
    }

    /// The replicas or leaderships that the brokers have yet to give up. A preferred leader counts as leading.
    pub fn remaining(&self, view: &PassView) -> u64 {
        if !self.log_dirs.is_empty() {
            let rules = Rules { drain_log_dirs: self.log_dirs.clone(), ..Rules::default() };
            return undrained(view.snapshot, &rules).values().sum();
        }
        if self.is_drain {
            return view.replicas_on(&self.brokers);
        }
        demotion::led_by(&self.brokers, false, view.snapshot, &view.settings.rules).count() as u64
    }
}
