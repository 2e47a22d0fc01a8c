//! The order of followers that spreads a failed broker's or rack's load best, and how far the present one is from it.

use std::collections::BTreeSet;

use super::{
    BrokerLoad, GoalLoad,
    failover::{Failure, Lost, Succession},
};
use crate::model::{ids::BrokerId, rules::Goal};

/// These three are points by which the busiest survivor is above where the best order would leave it.
const AIM: f64 = 1.0;
const TOLERANCE: f64 = 3.0;
const TRIGGER: f64 = 10.0;
const MOST_SWEEPS: usize = 32;
/// The best order is found from the present one, so that a new order can lead to a better one still.
const MOST_ROUNDS: usize = 6;
const ROUNDING: f64 = 1e-7;

/// A failure, and how far above the mean a change of order may take a survivor of it.
struct Bounded {
    failure: Failure,
    ceiling: f64,
}

impl Bounded {
    fn new(failure: Failure) -> Self {
        Self { failure, ceiling: f64::INFINITY }
    }

    fn worst(&self) -> f64 {
        self.failure.busiest().map_or(0.0, |(_, percent)| percent)
    }

    /// Once the best order is in place, and given the worst survivor under the present one. Returns the difference.
    fn set_ceiling(&mut self, present: f64) -> f64 {
        let best = self.worst();
        self.ceiling = if present - best > TOLERANCE { best + AIM } else { present.max(best) };
        (present - best).max(0.0)
    }
}

/// The failures that the order of a partition's followers matters to: of its leader, and of its leader's rack.
struct Failures<'a> {
    broker: &'a mut Bounded,
    rack: Option<&'a mut Bounded>,
}

impl Succession<'_> {
    /// A broker's load is the points by which another order would lower the busiest survivor of its loss or its rack's.
    pub fn order_load(mut self) -> GoalLoad {
        let gaps = self.cluster.members.iter().zip(self.round());
        let load = |(id, load)| BrokerLoad { broker: id, load, share: 0.0, low: 0.0, high: TOLERANCE };
        GoalLoad::of_percents(Goal::Failover, gaps.map(|(member, gap)| load((member.id, gap))).collect(), TRIGGER)
    }

    /// The partitions that need another order, each with its replicas. `is_taken` ones keep theirs.
    pub fn reorder(mut self, is_taken: impl Fn(usize) -> bool) -> Vec<(usize, Vec<BrokerId>)> {
        self.parts.iter_mut().enumerate().for_each(|(at, part)| part.is_free = part.is_free && !is_taken(at));
        let mut changed = BTreeSet::new();
        for _ in 0..MOST_ROUNDS {
            self.round();
            let tried: Vec<_> = (0..self.parts.len()).filter(|&part| self.parts[part].second != 1).collect();
            if tried.is_empty() {
                break;
            }
            tried.iter().for_each(|&part| self.settle(part));
            changed.extend(tried);
        }
        let ids = |part| self.replicas(part).iter().map(|it| self.cluster.members[it.broker as usize].id).collect();
        changed.into_iter().map(|part| (part, ids(part))).collect()
    }

    /// Finds the best order for each broker's loss, and within that for its rack's. Then takes back every change that
    /// is not needed. Returns each broker's load.
    fn round(&mut self) -> Vec<f64> {
        let mut gaps = vec![0.0; self.held.len()];
        for (rack, brokers) in self.live_by_rack() {
            let mut of_rack = rack.map(|rack| Bounded::new(self.failure(Lost::Rack(rack))));
            let rack_before = of_rack.as_ref().map_or(0.0, Bounded::worst);
            let mut of_brokers = Vec::new();
            for &broker in &brokers {
                let (mut bounded, led) = (Bounded::new(self.failure(Lost::Broker(broker))), self.led_by(broker));
                let before = bounded.worst();
                for _ in 0..MOST_SWEEPS {
                    if !self.improve(&led, &mut Failures { broker: &mut bounded, rack: of_rack.as_mut() }, false) {
                        break;
                    }
                }
                gaps[broker] = bounded.set_ceiling(before);
                of_brokers.push((bounded, led));
            }
            if let Some(of_rack) = &mut of_rack {
                for _ in 0..MOST_SWEEPS {
                    let mut has_improved = false;
                    for (broker, led) in &mut of_brokers {
                        has_improved |= self.improve(led, &mut Failures { broker, rack: Some(of_rack) }, true);
                    }
                    if !has_improved {
                        break;
                    }
                }
                let gap = of_rack.set_ceiling(rack_before);
                brokers.iter().for_each(|&broker| gaps[broker] = gap.max(gaps[broker]));
            }
            let is_due = brokers.iter().any(|&broker| gaps[broker] > TOLERANCE);
            for (broker, led) in &mut of_brokers {
                self.take_back(led, &mut Failures { broker, rack: of_rack.as_mut() }, !is_due);
            }
        }
        gaps
    }

    /// Those that have followers to choose from, the heaviest first.
    fn led_by(&self, broker: usize) -> Vec<usize> {
        let has_a_choice = |&part: &usize| match self.replicas(part) {
            [first, _, _, ..] => self.parts[part].is_free && first.broker as usize == broker && first.in_sync,
            _ => false,
        };
        let held = self.held[broker].iter().map(|&part| part as usize);
        let mut led: Vec<_> = held.filter(|_| self.cluster.members[broker].takes_part()).filter(has_a_choice).collect();
        let load = |part: usize| self.parts[part].read + self.parts[part].written;
        led.sort_by(|&a, &b| load(b).total_cmp(&load(a)));
        led
    }

    /// One sweep, in which each partition goes to a survivor that then has less than the one that it leaves.
    fn improve(&mut self, parts: &[usize], failures: &mut Failures, for_rack: bool) -> bool {
        let mut has_improved = false;
        for &part in parts {
            for second in 1..self.replicas(part).len() as u32 {
                let replica = self.replicas(part)[second as usize];
                let member = &self.cluster.members[replica.broker as usize];
                let failure = &failures.rack.as_ref().filter(|_| for_rack).unwrap_or(&failures.broker).failure;
                let helps = self
                    .handover(part, second, failure)
                    .is_some_and(|(from, to, load)| failure.percent(to, load) < failure.percent(from, 0.0) - ROUNDING);
                let is_fit = second == 1 || replica.in_sync && member.takes_part() && !member.demoted;
                if helps && is_fit && self.allows(part, second, failures) {
                    self.choose(part, second, failures);
                    has_improved = true;
                }
            }
        }
        has_improved
    }

    fn take_back(&mut self, parts: &[usize], failures: &mut Failures, all: bool) {
        let mut has_changed = true;
        while std::mem::take(&mut has_changed) {
            for &part in parts.iter().rev() {
                if self.parts[part].second != 1 && (all || self.allows(part, 1, failures)) {
                    self.choose(part, 1, failures);
                    has_changed = true;
                }
            }
        }
    }

    /// The load that another second replica would take from one survivor to another.
    fn handover(&self, part: usize, second: u32, failure: &Failure) -> Option<(usize, usize, f64)> {
        let (from, load) = self.leader(part, self.parts[part].second, failure.lost)?;
        let (to, _) = self.leader(part, second, failure.lost)?;
        (from != to).then_some((from, to, load))
    }

    fn allows(&self, part: usize, second: u32, failures: &Failures) -> bool {
        failures.rack.iter().chain([&failures.broker]).all(|it| {
            let handover = self.handover(part, second, &it.failure);
            handover.is_none_or(|(_, to, load)| it.failure.percent(to, load) <= it.ceiling + ROUNDING)
        })
    }

    fn choose(&mut self, part: usize, second: u32, failures: &mut Failures) {
        for Bounded { failure, .. } in failures.rack.as_deref_mut().into_iter().chain([&mut *failures.broker]) {
            if let Some((from, to, load)) = self.handover(part, second, failure) {
                failure.loads[from] -= load;
                failure.loads[to] += load;
            }
        }
        self.parts[part].second = second;
    }
}
