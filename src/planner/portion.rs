//! The part of a plan that fits a byte budget. Every plan of a series heads for a layout that is in band, so that the
//! series copies about what one plan would.

use std::collections::BinaryHeap;

use super::{
    descent::{Descent, SOFT},
    layout::Layout,
    penalty::Penalty,
    problem::{Broker, Problem},
};
use crate::model::rules::Goal;

struct Portion<'a> {
    problem: &'a Problem<'a>,
    whole: &'a Layout,
    layout: Layout,
    penalty: Penalty,
}

/// Goes from `start` towards `whole`, one replica at a time, by the steps that help most for a byte.
pub fn portion(problem: &Problem, start: Layout, whole: &Layout, goals: &[Goal]) -> Layout {
    let penalty = Penalty::centred(problem, &start, goals, SOFT);
    let mut portion = Portion { problem, whole, layout: start, penalty };
    let mut queue: BinaryHeap<_> =
        (0..problem.parts.len()).filter_map(|index| Some((portion.step(index)?.0, index))).collect();
    while let Some((noted, index)) = queue.pop() {
        let Some((value, replicas)) = portion.step(index) else { continue };
        if value < noted {
            queue.push((value, index));
        } else {
            portion.layout.set(problem, index, &replicas);
            queue.push((value, index));
        }
    }
    let mut leaders = Descent::new(problem, portion.layout, goals, &[]);
    leaders.change_leaders();
    leaders.pricer.layout
}

impl Portion<'_> {
    /// The partition's best next step that the rules, the limits and the budget allow, and its value as a key to sort by.
    fn step(&mut self, index: usize) -> Option<(i64, Vec<Broker>)> {
        let (problem, part) = (self.problem, &self.problem.parts[index]);
        let wanted = self.whole.replicas(problem, index);
        if wanted.iter().all(|broker| self.layout.replicas(problem, index).contains(broker)) {
            return None;
        }
        let now = self.layout.replicas(problem, index).to_vec();
        let mut best = None;
        for position in (0..now.len()).filter(|&position| !wanted.contains(&now[position])) {
            for &gained in wanted.iter().filter(|broker| !now.contains(broker)) {
                let mut next = now.clone();
                next[position] = gained;
                let leader = next.iter().position(|&broker| broker == wanted[0]).filter(|_| position == 0);
                next.swap(0, leader.unwrap_or(0));
                let can_lead = position > 0 || problem.may_lead(next[0], problem.original(part, next[0]));
                if can_lead && problem.spread(&next).is_as_wide_as(part.spread) {
                    best = best.max(self.value(index, &now, &next).map(|value| (value, next)));
                }
            }
        }
        best
    }

    fn value(&mut self, index: usize, now: &[Broker], next: &[Broker]) -> Option<i64> {
        let problem = self.problem;
        let brokers = || now.iter().chain(next.iter().filter(|broker| !now.contains(broker)));
        let penalty =
            |layout: &Layout| brokers().map(|&at| self.penalty.at(at, &layout.loads[at as usize])).sum::<f64>();
        let (before, copied) = (penalty(&self.layout), self.layout.copied);
        self.layout.set(problem, index, next);
        let fits = brokers().all(|&at| self.layout.is_under_ceilings(problem, at))
            && problem.affords(copied, self.layout.copied - copied);
        let value = (before - penalty(&self.layout)) / problem.copy_cost(&problem.parts[index]);
        self.layout.set(problem, index, now);
        fits.then_some((value * 1e6) as i64)
    }
}
