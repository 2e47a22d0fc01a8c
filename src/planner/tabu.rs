//! Tabu search among a few dozen partitions, for loads that are too lumpy for prices alone.
//!
//! With five loads to fit at once, a cheap layout is many changes away from any other that fits. So a walk may leave
//! the bands, at a price that rises for as long as a broker stays outside. Each step is the best move or swap of one
//! such broker, even if that is for the worse, and may not be undone at once.

use std::ops::Range;

use rand::{Rng, SeedableRng, seq::IndexedRandom};
use rand_chacha::ChaCha8Rng;

use super::{
    freedom,
    layout::{Layout, difference, dot, past, sum},
    problem::{Broker, Problem, Spread},
};
use crate::{
    load::demand::{DISK, Load},
    model::rules::Goal,
};

/// The steps for which a change may not be undone.
const TENURE: Range<usize> = 3..8;
/// A price is multiplied by one of these after each step, and stays above a part of what it was at first.
const RISE: f64 = 1.15;
const FALL: f64 = 0.97;
const LEAST_PRICE: f64 = 0.3;

/// What each walk draws its own figures from.
pub struct Gait {
    pub steps: Range<usize>,
    /// The price of copying a share, as a power of two. A share outside a band costs 1 at first.
    pub byte_price: Range<f64>,
}

pub struct Tabu<'a> {
    pub problem: &'a Problem<'a>,
    /// The layout that the rules have left.
    start: &'a Layout,
    edges: Vec<(Load, Load)>,
    /// For each broker, those of its rack. Sets of brokers are bits.
    racks: Vec<u32>,
    /// The inverse of a mean broker's loads.
    pub per_share: Load,
    pub random: ChaCha8Rng,
    /// Changes priced so far.
    pub work: usize,
}

/// A partition that a walk may change.
struct Piece {
    settled: u32,
    leaders: u32,
    originals: u32,
    spread: Spread,
    size: f64,
    /// Its load on each broker, and on its leader.
    holding: Vec<Load>,
    leading: Load,
    /// For each broker, the last step in which it may not get its replica back, or the leadership.
    holding_barred: Vec<usize>,
    leading_barred: Vec<usize>,
}

#[derive(Clone, Copy)]
struct Placement {
    holders: u32,
    leader: Broker,
}

/// A piece's replica, or only its leadership, goes from one broker to another. The default changes nothing.
#[derive(Clone, Copy, Default)]
struct Shift {
    change: Option<(usize, Placement)>,
    taken: Load,
    given: Load,
    bytes: f64,
}

/// A shift from one broker to another, and one back.
struct Step {
    brokers: [Broker; 2],
    shifts: [Shift; 2],
}

struct Walk<'a, 'b> {
    tabu: &'a mut Tabu<'b>,
    pieces: Vec<Piece>,
    placements: Vec<Placement>,
    loads: Vec<Load>,
    copied: f64,
    /// For each broker, of being outside each band.
    prices: Vec<Load>,
    /// Of any byte, and on top of that of each one past `most_bytes`.
    byte_price: f64,
    surcharge: f64,
    most_bytes: f64,
    steps: usize,
}

fn members_of(set: u32) -> impl Iterator<Item = Broker> {
    let rests = std::iter::successors(Some(set), |rest| Some(rest & rest.wrapping_sub(1)));
    rests.take_while(|&rest| rest != 0).map(u32::trailing_zeros)
}

impl<'a> Tabu<'a> {
    pub fn new(problem: &'a Problem<'a>, start: &'a Layout, goals: &[Goal]) -> Self {
        let rack = |broker: Broker| problem.member(broker).rack;
        let mates = |broker| problem.brokers().filter(move |&at| rack(at).is_some() && rack(at) == rack(broker));
        Self {
            problem,
            start,
            edges: freedom::edges(problem, start, goals),
            racks: problem.brokers().map(|broker| mates(broker).map(|at| 1 << at).sum()).collect(),
            per_share: std::array::from_fn(|measure| {
                let total: f64 = start.loads.iter().map(|load| load[measure]).sum();
                if total > 0.0 { start.loads.len() as f64 / total } else { 0.0 }
            }),
            random: ChaCha8Rng::seed_from_u64(0),
            work: 0,
        }
    }

    /// Changes only these partitions, and returns the cheapest layout in all bands that it comes across. That must copy
    /// less than `bytes`, and less than `part` of any that it has found before.
    pub fn walk(&mut self, from: &Layout, partitions: &[usize], gait: Gait, bytes: f64, part: f64) -> Option<Layout> {
        let (problem, steps) = (self.problem, self.random.random_range(gait.steps));
        let byte_price = self.random.random_range(gait.byte_price).exp2();
        let (mut walk, mut best) = (Walk::new(self, from, partitions, byte_price, bytes), None);
        for _ in 0..steps {
            let outside = walk.reprice();
            if outside.is_empty() && walk.copied < walk.most_bytes {
                (best, walk.most_bytes) = (Some(walk.placements.clone()), walk.copied * part);
            }
            let random = &mut walk.tabu.random;
            let broker = outside.choose(random).copied().unwrap_or_else(|| random.random_range(problem.brokers()));
            walk.advance(broker);
        }
        let (best, mut layout) = (best?, from.clone());
        for (&index, Placement { holders, leader }) in partitions.iter().zip(best) {
            let replicas: Vec<_> = [leader].into_iter().chain(members_of(holders & !(1 << leader))).collect();
            layout.set(problem, index, &replicas);
        }
        Some(layout)
    }

    fn piece(&self, index: usize) -> Piece {
        let (problem, part) = (self.problem, &self.problem.parts[index]);
        Piece {
            settled: freedom::settled(problem, self.start, index),
            leaders: freedom::leaders(problem, self.start, index),
            originals: problem.originals(part).iter().map(|it| 1 << it.broker).sum(),
            spread: part.spread,
            size: part.demand.fresh.size,
            holding: problem.brokers().map(|at| problem.holding(part, problem.original(part, at))).collect(),
            leading: problem.leading(part, self.start.replicas(problem, index).len()),
            holding_barred: vec![0; problem.members.len()],
            leading_barred: vec![0; problem.members.len()],
        }
    }

    /// As [`Problem::spread`].
    fn spread(&self, mut set: u32) -> Spread {
        let mut spread = Spread::default();
        while set != 0 {
            let rack = self.racks[set.trailing_zeros() as usize];
            set &= set - 1;
            spread.pairs += (set & rack).count_ones();
            spread.racks += u32::from(rack != 0 && set & rack == 0);
        }
        spread
    }

    /// How far this load would be outside the broker's bands.
    #[inline]
    fn outside(&self, broker: Broker, load: &Load) -> Load {
        let (low, high) = &self.edges[broker as usize];
        sum(&past(load, high), &past(low, load))
    }
}

impl<'a, 'b> Walk<'a, 'b> {
    fn new(tabu: &'a mut Tabu<'b>, from: &Layout, partitions: &[usize], byte_price: f64, most_bytes: f64) -> Self {
        let placement = |&index: &usize| {
            let list = from.replicas(tabu.problem, index);
            Placement { holders: list.iter().map(|broker| 1 << broker).sum(), leader: list[0] }
        };
        Self {
            pieces: partitions.iter().map(|&index| tabu.piece(index)).collect(),
            placements: partitions.iter().map(placement).collect(),
            loads: from.loads.clone(),
            copied: from.copied,
            prices: vec![tabu.per_share; from.loads.len()],
            byte_price: byte_price * tabu.per_share[DISK],
            surcharge: tabu.per_share[DISK],
            most_bytes,
            steps: 0,
            tabu,
        }
    }

    /// Raises the price of whatever does not hold, and lowers the others. Returns the brokers that are outside a band.
    fn reprice(&mut self) -> Vec<Broker> {
        let tabu = &*self.tabu;
        let next = |price: f64, measure: usize, holds: bool| {
            (price * if holds { FALL } else { RISE }).max(LEAST_PRICE * tabu.per_share[measure])
        };
        self.surcharge = next(self.surcharge, DISK, self.copied < self.most_bytes);
        let mut brokers = Vec::new();
        for (broker, prices) in tabu.problem.brokers().zip(&mut self.prices) {
            let outside = tabu.outside(broker, &self.loads[broker as usize]);
            *prices = std::array::from_fn(|measure| next(prices[measure], measure, outside[measure] == 0.0));
            brokers.extend((outside != Load::default()).then_some(broker));
        }
        brokers
    }

    /// Takes this broker's best step, if it has any, and bars the way back.
    fn advance(&mut self, broker: Broker) {
        self.steps += 1;
        self.tabu.work += 1;
        let Some(Step { brokers: [a, b], shifts }) = self.best_step(broker) else { return };
        for (shift, (from, to)) in shifts.iter().zip([(a as usize, b as usize), (b as usize, a as usize)]) {
            let Some((at, next)) = shift.change else { continue };
            self.loads[from] = difference(&self.loads[from], &shift.taken);
            self.loads[to] = sum(&self.loads[to], &shift.given);
            self.copied += shift.bytes;
            let (piece, only_leads) = (&mut self.pieces[at], next.holders == self.placements[at].holders);
            let barred = if only_leads { &mut piece.leading_barred } else { &mut piece.holding_barred };
            barred[from] = self.steps + self.tabu.random.random_range(TENURE);
            self.placements[at] = next;
        }
    }

    fn best_step(&mut self, a: Broker) -> Option<Step> {
        let (mut best, mut lowest) = (None, f64::INFINITY);
        let (mut outward, mut back) = (Vec::new(), Vec::new());
        for b in self.tabu.problem.brokers().filter(|&b| b != a) {
            self.shifts(a, b, &mut outward);
            self.shifts(b, a, &mut back);
            self.tabu.work += self.pieces.len() + outward.len() * back.len();
            let (on_a, on_b) = (&self.loads[a as usize], &self.loads[b as usize]);
            let now = self.penalty(a, on_a) + self.penalty(b, on_b);
            for first in &outward {
                let (on_a, on_b) = (difference(on_a, &first.taken), sum(on_b, &first.given));
                for second in &back {
                    let mut cost = self.price_of(self.copied + first.bytes + second.bytes) - now;
                    if cost < lowest {
                        cost += self.penalty(a, &sum(&on_a, &second.given));
                    }
                    if cost < lowest {
                        cost += self.penalty(b, &difference(&on_b, &second.taken));
                    }
                    if cost < lowest && first.change.map(|it| it.0) != second.change.map(|it| it.0) {
                        (best, lowest) = (Some(Step { brokers: [a, b], shifts: [*first, *second] }), cost);
                    }
                }
            }
        }
        best
    }

    #[inline]
    fn price_of(&self, bytes: f64) -> f64 {
        self.byte_price * bytes + self.surcharge * (bytes - self.most_bytes).max(0.0)
    }

    #[inline]
    fn penalty(&self, broker: Broker, load: &Load) -> f64 {
        dot(&self.tabu.outside(broker, load), &self.prices[broker as usize])
    }

    /// All that may go from one broker to the other now, nothing included.
    fn shifts(&self, from: Broker, to: Broker, shifts: &mut Vec<Shift>) {
        shifts.clear();
        shifts.push(Shift::default());
        let held = (0..self.pieces.len()).filter(|&at| self.placements[at].holders & (1 << from) != 0);
        shifts.extend(held.filter_map(|at| self.shift(at, from, to)));
    }

    #[inline]
    fn shift(&self, at: usize, from: Broker, to: Broker) -> Option<Shift> {
        let (piece, Placement { holders, leader }) = (&self.pieces[at], self.placements[at]);
        if leader == from && piece.leaders & (1 << to) == 0 {
            return None;
        }
        let leading = if leader == from { piece.leading } else { Load::default() };
        let mut next = Placement { holders, leader: if leader == from { to } else { leader } };
        if holders & (1 << to) != 0 {
            let shift = Shift { change: Some((at, next)), taken: leading, given: leading, bytes: 0.0 };
            return (leader == from && piece.leading_barred[to as usize] < self.steps).then_some(shift);
        }
        let both = (1 << from) | (1 << to);
        next.holders ^= both;
        let is_free = piece.settled & both == 0 && piece.holding_barred[to as usize] < self.steps;
        let is_original = |broker: Broker| f64::from((piece.originals >> broker) & 1);
        (is_free && self.tabu.spread(next.holders).is_as_wide_as(piece.spread)).then(|| Shift {
            change: Some((at, next)),
            taken: sum(&piece.holding[from as usize], &leading),
            given: sum(&piece.holding[to as usize], &leading),
            bytes: (is_original(from) - is_original(to)) * piece.size,
        })
    }
}
