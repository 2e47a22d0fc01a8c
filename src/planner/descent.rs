//! Sweeps of best answers, under prices that are adjusted until every broker is in its bands.

use std::ops::Range;

use rand::{Rng, SeedableRng, seq::SliceRandom};
use rand_chacha::ChaCha8Rng;

use super::{
    layout::Layout,
    penalty::Penalty,
    problem::{Broker, Problem},
    respond::Market,
    tally::Tally,
};
use crate::model::{load::demand::MEASURES, rules::Goal};

/// The stiffness of a goal that cannot be met. A broker that is 2% of a share outside the band pays a byte for a byte.
pub const SOFT: f64 = 50.0;
/// So stiff that no saving pays for leaving a band.
const WALL: f64 = 1e18;
/// What it is worth, in mean partitions, to bring one replica of a topic inside a band that cannot be met everywhere.
pub const SOFT_SPREAD: f64 = 4.0;
/// Up to this many brokers, a partition is offered to all of them; on a larger cluster, to a few at a time.
const ALL_BROKERS: usize = 24;
/// Partitions that are offered to the same few brokers.
const RUN: usize = 16;

pub struct Descent<'a> {
    pub market: Market<'a>,
    /// The goals that must be met; the market's other goals are soft.
    pub hard: Vec<Goal>,
    /// The partitions that can change, and the runs in which they are visited.
    pub active: Vec<u32>,
    runs: Vec<Range<usize>>,
    /// Open to new replicas, by rack.
    pub open: Vec<Broker>,
    pub random: ChaCha8Rng,
    /// Partitions priced so far: the measure of effort.
    pub visits: usize,
}

impl<'a> Descent<'a> {
    pub fn new(problem: &'a Problem<'a>, layout: Layout, goals: &[Goal], hard: &[Goal]) -> Self {
        let spread = problem.rules.goals.get(&Goal::TopicSpread).filter(|_| goals.contains(&Goal::TopicSpread));
        let tally = spread.map(|band| Tally::new(problem, band.tolerance_percent, SOFT_SPREAD * problem.mean_cost));
        let parts = &problem.parts;
        let can_change =
            |&index: &usize| !parts[index].frozen && (parts[index].elects || !layout.is_home(problem, index));
        let active: Vec<_> = (0..parts.len()).filter(can_change).map(|index| index as u32).collect();
        // Neighbours are visited together where that saves counting a topic again, or waiting for memory.
        let (mut runs, mut start) = (Vec::new(), 0);
        let length = (active.len() / 2000).clamp(1, RUN);
        while start < active.len() {
            let topic = |at: &u32| parts[*at as usize].topic;
            let end = match tally {
                Some(_) => active.partition_point(|at| topic(at) <= topic(&active[start])),
                None => active.len().min(start + length),
            };
            runs.push(start..end);
            start = end;
        }
        let mut open: Vec<_> = problem.brokers().filter(|&broker| problem.member(broker).may_gain()).collect();
        open.sort_by_key(|&broker| problem.member(broker).rack);
        let penalty = Penalty::new(problem, &layout, goals, SOFT);
        let market = Market::new(problem, layout, penalty, tally);
        Self { market, hard: hard.to_vec(), active, runs, open, random: ChaCha8Rng::seed_from_u64(0), visits: 0 }
    }

    /// Lets every partition make its best change, in a random order. Returns how many did.
    pub fn sweep(&mut self) -> usize {
        let problem = self.market.problem;
        self.market.penalty.refresh(problem, &self.market.layout);
        self.runs.shuffle(&mut self.random);
        let (mut changes, mut offered) = (0, 0);
        let mut destinations = self.open.clone();
        let few = (2_400_000 / self.active.len().max(1)).clamp(9, ALL_BROKERS);
        for run in &self.runs {
            for at in run.clone() {
                if self.open.len() > ALL_BROKERS && offered % RUN == 0 {
                    let (step, first) = (self.open.len() as f64 / few as f64, self.random.random::<f64>());
                    destinations.clear();
                    destinations
                        .extend((0..few).map(|n| self.open[((n as f64 + first) * step) as usize % self.open.len()]));
                }
                offered += 1;
                let index = self.active[at] as usize;
                if let Some(change) = self.market.best_change(index, &destinations, 0.0) {
                    self.market.apply(index, change);
                    changes += 1;
                }
            }
        }
        self.visits += offered;
        changes
    }

    pub fn restore(&mut self, layout: &Layout) {
        self.market.layout.clone_from(layout);
        self.market.tally.iter_mut().for_each(Tally::close);
    }

    fn hard_measures(&self) -> Vec<usize> {
        (0..MEASURES.len()).filter(|&measure| self.hard.contains(&MEASURES[measure])).collect()
    }

    /// The sum of the squared distances from a goal's bands, in shares.
    pub fn excess(&mut self, goal: Goal) -> f64 {
        let Market { problem, layout, penalty, tally, .. } = &mut self.market;
        match (goal, tally) {
            (Goal::TopicSpread, None) => 0.0,
            (Goal::TopicSpread, Some(tally)) => {
                tally.excess(problem, layout) * SOFT_SPREAD * problem.mean_cost * 2.0 / SOFT
            }
            _ => penalty.excess(layout, goal as usize).map(|distance| distance * distance).sum(),
        }
    }

    pub fn is_feasible(&mut self) -> bool {
        self.market.penalty.refresh(self.market.problem, &self.market.layout);
        (0..self.hard.len()).all(|at| self.excess(self.hard[at]) == 0.0)
    }

    /// Gives the hard goals this stiffness and no prices.
    pub fn reset(&mut self, stiffness: f64) {
        for measure in self.hard_measures() {
            self.market.penalty.reset(measure, stiffness);
        }
        self.weigh_spread(stiffness);
    }

    fn weigh_spread(&mut self, stiffness: f64) {
        let mean_cost = self.market.problem.mean_cost;
        if let Some(tally) = self.market.tally.as_mut().filter(|_| self.hard.contains(&Goal::TopicSpread)) {
            tally.weight = mean_cost * stiffness * 0.05;
        }
    }

    fn adjust(&mut self, stiffness: f64, rise: f64, fall: f64) {
        for measure in self.hard_measures() {
            self.market.penalty.reprice(&self.market.layout, measure, rise, fall);
            self.market.penalty.stiffen(measure, stiffness);
        }
        self.weigh_spread(stiffness);
    }

    /// Finds the prices, while the stiffness grows. Large partitions settle first, and smaller ones make up the rest.
    pub fn anneal(&mut self, from: f64, to: f64, sweeps: usize) {
        let growth = (to / from).powf(1.0 / sweeps as f64);
        let mut stiffness = from;
        self.adjust(stiffness, 0.0, 0.0);
        for _ in 0..sweeps {
            self.sweep();
            stiffness *= growth;
            self.adjust(stiffness, 1.0, 1.0);
        }
    }

    /// Raises prices until the hard goals are met, if it can.
    pub fn close_in(&mut self, mut stiffness: f64, sweeps: usize) -> bool {
        for _ in 0..sweeps {
            if self.is_feasible() {
                return true;
            }
            stiffness *= 1.5;
            self.adjust(stiffness, 1.5, 0.2);
            self.sweep();
        }
        self.is_feasible()
    }

    /// Makes every change that pays and keeps the hard goals met.
    pub fn polish(&mut self, sweeps: usize) {
        self.reset(WALL);
        for _ in 0..sweeps {
            if self.sweep() == 0 {
                break;
            }
        }
    }
}
