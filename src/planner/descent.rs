//! Sweeps of best changes, under prices that are adjusted until every broker is in its bands.

use std::ops::Range;

use rand::{
    Rng, SeedableRng,
    seq::{IndexedRandom, SliceRandom},
};
use rand_chacha::ChaCha8Rng;

use super::{
    layout::Layout,
    penalty::Penalty,
    pricing::Pricer,
    problem::{Broker, Problem},
    topic_counts::TopicCounts,
};
use crate::{load::demand::MEASURES, model::rules::Goal};

/// The stiffness of a goal that cannot be met. A broker that is 2% of a share outside the band pays a byte for a byte.
pub const SOFT: f64 = 50.0;
/// Stiff enough to outweigh any saving, yet two changes' costs can be added without losing the saving to rounding.
const FIRM: f64 = 1e5;
/// So stiff that no saving pays for leaving a band.
const WALL: f64 = 1e24;
/// What it is worth, in mean partitions, to bring one replica of a topic inside a band that cannot be met everywhere.
const SOFT_SPREAD: f64 = 4.0;
/// The bands of single topics have no prices. Their weight, in mean partitions, follows the stiffness.
const SPREAD_PER_STIFFNESS: f64 = 0.05;
const SPREAD_GROWTH: f64 = 1.5;
/// A price that rose only by the distance would creep towards the band, so it rises by more: at first by this part of
/// a mean partition, and always between these parts of a share.
const FIRST_EXTRA: f64 = 0.1;
const LEAST_EXTRA: f64 = 1e-4;
const MOST_EXTRA: f64 = 0.05;
/// Sweeps in a row that may come no closer.
const PATIENCE: usize = 12;
/// On a large cluster, after this many of them the rest is tried without prices: at this stiffness, for so many sweeps.
const SETTLE_AFTER: usize = 5;
const SETTLING: f64 = 1e10;
const SETTLING_SWEEPS: usize = 4;
/// Up to this many brokers, a partition is offered to all of them; on a larger cluster, to a few at a time.
const ALL_BROKERS: usize = 24;
const FEWEST_BROKERS: usize = 6;
/// Offers of a partition to a broker in one sweep of a large cluster.
const OFFERS: usize = 600_000;
/// Once the prices are known, what is left to do is so little that this many partitions are choice enough.
const SAMPLE: usize = 15_000;
/// Partitions that are offered to the same few brokers.
const RUN: usize = 16;

pub struct Descent<'a> {
    pub pricer: Pricer<'a>,
    /// The goals that must be met; the other goals are soft.
    hard: Vec<Goal>,
    pub all_hard: bool,
    /// The partitions that can change, and the runs in which they are visited.
    active: Vec<u32>,
    runs: Vec<Range<usize>>,
    /// Open to new replicas, by rack.
    open: Vec<Broker>,
    /// Those under a band, while the last few are brought in. Each offer includes some.
    light: Vec<Broker>,
    random: ChaCha8Rng,
    /// Partitions priced so far: the measure of effort.
    pub visits: usize,
}

impl<'a> Descent<'a> {
    pub fn new(problem: &'a Problem<'a>, layout: Layout, goals: &[Goal], hard: &[Goal]) -> Self {
        let spread = problem.rules.goals.get(&Goal::TopicSpread).filter(|_| goals.contains(&Goal::TopicSpread));
        let topic_counts =
            spread.map(|band| TopicCounts::new(problem, band.tolerance_percent, SOFT_SPREAD * problem.mean_cost));
        let parts = &problem.parts;
        let can_change =
            |&index: &usize| !parts[index].frozen && (parts[index].elects || !layout.is_unchanged(problem, index));
        let active: Vec<_> = (0..parts.len()).filter(can_change).map(|index| index as u32).collect();
        // Neighbours are visited together where that saves counting a topic again, or waiting for memory.
        let (mut runs, mut start) = (Vec::new(), 0);
        let length = (active.len() / 2000).clamp(1, RUN);
        while start < active.len() {
            let topic = |at: &u32| parts[*at as usize].topic;
            let end = match topic_counts {
                Some(_) => active.partition_point(|at| topic(at) <= topic(&active[start])),
                None => active.len().min(start + length),
            };
            runs.push(start..end);
            start = end;
        }
        let mut open: Vec<_> = problem.brokers().filter(|&broker| problem.member(broker).may_gain()).collect();
        open.sort_by_key(|&broker| problem.member(broker).rack);
        let penalty = Penalty::new(problem, &layout, goals, SOFT);
        let pricer = Pricer::new(problem, layout, penalty, topic_counts);
        Self {
            pricer,
            hard: hard.to_vec(),
            all_hard: hard.len() == goals.len(),
            active,
            runs,
            open,
            light: Vec::new(),
            random: ChaCha8Rng::seed_from_u64(0),
            visits: 0,
        }
    }

    /// Lets partitions make their best change, in a random order, until `most` have had their turn. Returns how many
    /// changed.
    fn sweep(&mut self, most: usize, only_moved: bool) -> usize {
        let problem = self.pricer.problem;
        self.pricer.penalty.refresh(problem, &self.pricer.layout);
        self.runs.shuffle(&mut self.random);
        if let Some(topic_counts) = self.pricer.topic_counts.as_ref().filter(|_| most < self.active.len()) {
            // Only a topic's own partitions can even it, so those of uneven topics get up to half of the turns.
            let mut turns = 0;
            self.runs.sort_by_cached_key(|run| {
                let is_uneven = topic_counts.is_uneven(problem.parts[self.active[run.start] as usize].topic);
                turns += if is_uneven { run.len() } else { 0 };
                !is_uneven || turns > most / 2 + run.len()
            });
        }
        let (mut changes, mut offered) = (0, 0);
        let mut destinations = self.open.clone();
        let few = (OFFERS / self.active.len().max(1)).clamp(FEWEST_BROKERS, ALL_BROKERS);
        for at in self.runs.iter().flat_map(Range::clone).take(most) {
            let index = self.active[at] as usize;
            if only_moved && self.pricer.layout.is_unchanged(problem, index) {
                continue;
            }
            if self.open.len() > ALL_BROKERS && offered % RUN == 0 {
                // One broker from each stretch of the list, so that the racks all have their part.
                let stretch = |n: usize| n * self.open.len() / few..(n + 1) * self.open.len() / few;
                destinations.clear();
                destinations.extend((0..few).map(|n| self.open[self.random.random_range(stretch(n))]));
                if !self.light.is_empty() {
                    destinations.extend(self.light.choose_multiple(&mut self.random, FEWEST_BROKERS));
                }
            }
            offered += 1;
            if let Some(change) = self.pricer.best_change(index, &destinations, 0.0) {
                self.pricer.apply(index, change);
                changes += 1;
            }
        }
        self.visits += offered;
        changes
    }

    pub fn partitions(&self) -> usize {
        self.active.len()
    }

    pub fn restore(&mut self, layout: &Layout) {
        self.pricer.layout.clone_from(layout);
        self.pricer.topic_counts.iter_mut().for_each(TopicCounts::close);
    }

    /// Lets replicas that are copied anyway pass a limit for a while, where a hard goal's price will bring them back. On
    /// brokers that are nearly full, no two of them could change places otherwise.
    pub fn allow_overflow(&mut self, allowed: bool) {
        self.pricer.may_overflow = MEASURES.map(|goal| allowed && self.is_hard(goal));
    }

    pub fn is_hard(&self, goal: Goal) -> bool {
        self.hard.contains(&goal)
    }

    /// Undoes what the hard goals do not need, and says whether they are still met.
    pub fn trim(&mut self) -> bool {
        self.reset(WALL);
        for _ in 0..2 {
            self.sweep(usize::MAX, true);
        }
        self.is_feasible()
    }

    /// Makes the changes of leader that pay, and no other.
    pub fn change_leaders(&mut self) {
        self.pricer.penalty.refresh(self.pricer.problem, &self.pricer.layout);
        for index in [&self.active, &self.active].into_iter().flatten().map(|&index| index as usize) {
            if let Some(change) = self.pricer.best_leader(index) {
                self.pricer.apply(index, change);
            }
        }
    }

    fn hard_measures(&self) -> Vec<usize> {
        (0..MEASURES.len()).filter(|&measure| self.hard.contains(&MEASURES[measure])).collect()
    }

    /// The sum of the squared distances from a goal's bands, in shares.
    pub fn excess(&mut self, goal: Goal) -> f64 {
        let Pricer { problem, layout, penalty, topic_counts, .. } = &mut self.pricer;
        match (goal, topic_counts) {
            (Goal::TopicSpread, None) => 0.0,
            (Goal::TopicSpread, Some(topic_counts)) => {
                topic_counts.excess(problem, layout) * SOFT_SPREAD * problem.mean_cost * 2.0 / SOFT
            }
            _ => penalty.excess(layout, goal as usize).map(|distance| distance * distance).sum(),
        }
    }

    /// From the bands of the hard goals.
    pub fn distance(&mut self) -> f64 {
        self.pricer.penalty.refresh(self.pricer.problem, &self.pricer.layout);
        (0..self.hard.len()).map(|at| self.excess(self.hard[at])).sum()
    }

    pub fn is_feasible(&mut self) -> bool {
        self.distance() == 0.0
    }

    /// Gives the hard goals this stiffness and no prices.
    fn reset(&mut self, stiffness: f64) {
        for measure in self.hard_measures() {
            self.pricer.penalty.reset(measure, stiffness);
        }
        self.weigh_spread(stiffness);
    }

    fn weigh_spread(&mut self, stiffness: f64) {
        let mean_cost = self.pricer.problem.mean_cost;
        if let Some(topic_counts) = self.pricer.topic_counts.as_mut().filter(|_| self.hard.contains(&Goal::TopicSpread))
        {
            topic_counts.weight = mean_cost * stiffness * SPREAD_PER_STIFFNESS;
        }
    }

    fn adjust(&mut self, stiffness: f64, extra: f64, fall: f64) {
        for measure in self.hard_measures() {
            self.pricer.penalty.reprice(&self.pricer.layout, measure, extra, fall);
            self.pricer.penalty.stiffen(measure, stiffness);
        }
        self.weigh_spread(stiffness);
    }

    /// Like [`Descent::close_in`], but from no prices.
    pub fn nudge(&mut self) -> bool {
        self.reset(SOFT);
        self.close_in(SOFT)
    }

    /// Finds the prices, while the stiffness grows. Large partitions are placed first, and smaller ones make up the rest.
    pub fn anneal(&mut self, from: f64, to: f64, sweeps: usize) {
        let growth = (to / from).powf(1.0 / sweeps as f64);
        let mut stiffness = from;
        self.reset(stiffness);
        for _ in 0..sweeps {
            self.sweep(usize::MAX, false);
            stiffness *= growth;
            self.adjust(stiffness, 0.0, 1.0);
        }
    }

    /// Raises prices until the hard goals are met, or until it has stopped coming closer.
    pub fn close_in(&mut self, mut stiffness: f64) -> bool {
        let patience = PATIENCE + self.active.len() / SAMPLE;
        let mut extra = (FIRST_EXTRA * self.pricer.problem.mean_cost).max(LEAST_EXTRA);
        let (mut closest, mut stalled, mut boost) = (f64::INFINITY, 0, 1.0_f64);
        loop {
            let distance = self.distance();
            stalled = if distance < 0.8 * closest { 0 } else { stalled + 1 };
            closest = if stalled == 0 { distance } else { closest };
            if distance == 0.0 || stalled > patience {
                return distance == 0.0;
            }
            if self.active.len() > SAMPLE && stalled % SETTLE_AFTER == SETTLE_AFTER - 1 && self.settle() {
                return true;
            }
            stiffness *= 1.1;
            extra = (extra * 1.2).min(MOST_EXTRA);
            self.adjust(stiffness, extra, 0.0);
            // The other goals' prices rise too, and must not outgrow the topics' weight.
            boost *= SPREAD_GROWTH;
            self.weigh_spread(stiffness * boost.min(FIRM));
            self.sweep(SAMPLE, false);
        }
    }

    /// Among hundreds of brokers, rising prices always push a few others out. So the last few are brought in by changes
    /// that take no broker out of a band. Keeps the prices.
    fn settle(&mut self) -> bool {
        let (problem, prices) = (self.pricer.problem, self.pricer.penalty.clone());
        self.reset(SETTLING);
        let mut distance = self.distance();
        for _ in 0..SETTLING_SWEEPS {
            let is_light = |broker: &Broker| {
                let (load, (low, _)) = (&self.pricer.layout.loads[*broker as usize], self.pricer.penalty.band(*broker));
                self.hard_measures().into_iter().any(|measure| load[measure] < low[measure])
            };
            self.light = self.open.iter().copied().filter(is_light).collect();
            self.sweep(usize::MAX, false);
            let before = distance;
            distance = self.distance();
            if distance == 0.0 || distance > before / 2.0 {
                break;
            }
        }
        self.light.clear();
        self.pricer.penalty = prices;
        self.pricer.penalty.refresh(problem, &self.pricer.layout);
        distance == 0.0
    }

    /// Tries pairs of changes, such as a swap, whose first half does not pay by itself. Lumpy loads need them.
    pub fn try_pairs(&mut self, tries: usize) {
        let problem = self.pricer.problem;
        self.reset(FIRM);
        self.pricer.penalty.refresh(problem, &self.pricer.layout);
        for _ in 0..tries {
            let Some(&first) = self.active.choose(&mut self.random) else { return };
            let broker = self.random.random_range(problem.brokers());
            let Some(opening) = self.pricer.change_towards(first as usize, broker) else { continue };
            let before = self.pricer.layout.replicas(problem, first as usize).to_vec();
            self.pricer.apply(first as usize, opening);
            let (mut best, mut gain) = (None, opening.cost);
            for &second in self.active.iter().filter(|&&second| second != first) {
                if let Some(change) = self.pricer.best_change(second as usize, &self.open, gain) {
                    (best, gain) = (Some((second, change)), -change.cost);
                }
            }
            self.visits += self.active.len();
            match best {
                Some((second, change)) if gain > 0.0 => self.pricer.apply(second as usize, change),
                _ if opening.cost < 0.0 => {}
                _ => self.pricer.set(first as usize, &before),
            }
        }
    }

    /// Makes every change that pays and keeps the hard goals met.
    pub fn polish(&mut self, sweeps: usize) {
        self.reset(WALL);
        // With no soft goal, a partition that has not moved has nothing to gain.
        let only_moved = self.all_hard;
        for _ in 0..sweeps {
            if self.sweep(usize::MAX, only_moved) == 0 {
                break;
            }
        }
    }
}
