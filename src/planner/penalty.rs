//! What it costs a broker to be outside its bands.
//!
//! The penalty is an augmented Lagrangian: it grows with the square of the distance past an edge, and each edge is
//! pushed into the band for as long as the broker stays outside. Stiffness times push is that edge's price.

use super::{
    layout::{Layout, difference, dot, past},
    problem::{Broker, Problem},
};
use crate::{
    load::{
        bands::Bands,
        demand::{DISK, LEADERS, Load, MEASURES, REPLICAS},
    },
    model::rules::Goal,
};

/// The search aims this far inside a band, as a part of its edge, so that rounding cannot put a broker outside.
const MARGIN: f64 = 5e-10;

#[derive(Clone, Copy, Default)]
struct Edges {
    low: Load,
    high: Load,
}

#[derive(Clone)]
pub struct Penalty {
    /// The tolerance of each measure that is a goal.
    percents: [Option<u32>; MEASURES.len()],
    /// How far inside its band each broker is to end, as a part of its share.
    pub inset: Load,
    /// A mean broker's share.
    units: Load,
    /// In costs for each squared share.
    stiffness: Load,
    /// For each broker: the load that counts as a share, and the stiffness in each measure's own unit.
    scales: Vec<Load>,
    weights: Vec<Load>,
    bands: Vec<Edges>,
    pushes: Vec<Edges>,
    /// The bands, narrowed by the pushes.
    edges: Vec<Edges>,
    /// Each broker's penalty and its gradient, as of the last [`Penalty::observe`].
    values: Vec<f64>,
    slopes: Vec<Load>,
}

impl Penalty {
    pub fn new(problem: &Problem, layout: &Layout, goals: &[Goal], stiffness: f64) -> Self {
        let percent = |goal| problem.rules.goals.get(&goal).filter(|_| goals.contains(&goal));
        let brokers = problem.members.len();
        let mut penalty = Self {
            percents: MEASURES.map(|goal| percent(goal).map(|band| band.tolerance_percent)),
            inset: Load::default(),
            units: Load::default(),
            stiffness: [stiffness; _],
            scales: vec![Load::default(); brokers],
            weights: vec![Load::default(); brokers],
            bands: vec![Edges::default(); brokers],
            pushes: vec![Edges::default(); brokers],
            edges: vec![Edges::default(); brokers],
            values: vec![0.0; brokers],
            slopes: vec![Load::default(); brokers],
        };
        penalty.refresh(problem, layout);
        penalty
    }

    /// One that draws every broker to its very share.
    pub fn centred(problem: &Problem, layout: &Layout, goals: &[Goal], stiffness: f64) -> Self {
        let mut penalty = Self::new(problem, layout, goals, stiffness);
        penalty.percents = penalty.percents.map(|percent| percent.and(Some(0)));
        penalty.refresh(problem, layout);
        penalty
    }

    /// Takes in changed stiffness and pushes, and shares, which shift when replicas of one partition differ in size.
    pub fn refresh(&mut self, problem: &Problem, layout: &Layout) {
        for measure in 0..MEASURES.len() {
            let bands =
                self.percents[measure].map(|percent| Bands::new(problem.members, &layout.loads, measure, percent));
            let unit = bands.as_ref().map_or(0.0, |bands| bands.unit);
            // With rounded sizes, the edges and the unit must not bring the last digits back in.
            let grain = Some(problem.grain).filter(|&grain| measure == DISK && grain > 1.0);
            let unit = grain.map_or(unit, |_| f64::from(unit as f32));
            let margin = if matches!(measure, REPLICAS | LEADERS) || grain.is_some() { 0.0 } else { MARGIN };
            self.units[measure] = unit;
            for at in 0..problem.members.len() {
                let band = bands.as_ref().and_then(|bands| bands.of(at));
                let (low, high) = band.unwrap_or((f64::NEG_INFINITY, f64::INFINITY));
                let scale = unit * problem.scale(at, measure);
                self.scales[at][measure] = scale;
                self.weights[at][measure] =
                    if scale > 0.0 { self.stiffness[measure] / (2.0 * scale * scale) } else { 0.0 };
                // The band moves with the load that may not leave the broker, so only the rest needs room to wander.
                let share = bands.as_ref().map_or(0.0, |bands| bands.share(at));
                let inset = self.inset[measure] * (share - problem.members[at].fixed[measure]).max(0.0);
                let (low, high) = (if low > 0.0 { low + inset } else { low }, high - inset);
                let (low, high) = grain.map_or((low, high), |it| ((low / it).ceil() * it, (high / it).floor() * it));
                let ceiling = if unit > 0.0 { problem.ceilings[at][measure] } else { f64::INFINITY };
                (self.bands[at].low[measure], self.bands[at].high[measure]) = (low, high.min(ceiling));
                self.edges[at].low[measure] = low * (1.0 + margin) + self.pushes[at].low[measure];
                self.edges[at].high[measure] = (high * (1.0 - margin)).min(ceiling) - self.pushes[at].high[measure];
            }
        }
        for broker in problem.brokers() {
            self.observe(broker, &layout.loads[broker as usize]);
        }
    }

    /// A broker's lowest and highest loads.
    pub fn band(&self, broker: Broker) -> (Load, Load) {
        (self.bands[broker as usize].low, self.bands[broker as usize].high)
    }

    /// Notes a broker's new load.
    pub fn observe(&mut self, broker: Broker, load: &Load) {
        let at = broker as usize;
        let (over, under) = (past(load, &self.edges[at].high), past(&self.edges[at].low, load));
        let slope = product(&self.weights[at], &difference(&over, &under));
        self.slopes[at] = product(&slope, &[2.0; _]);
        self.values[at] = self.at(broker, load);
    }

    /// A broker's penalty if it had this load.
    #[inline]
    pub fn at(&self, broker: Broker, load: &Load) -> f64 {
        let (edges, weights) = (&self.edges[broker as usize], &self.weights[broker as usize]);
        let (over, under) = (past(load, &edges.high), past(&edges.low, load));
        dot(&product(&over, &over), weights) + dot(&product(&under, &under), weights)
    }

    #[inline]
    pub fn now(&self, broker: Broker) -> f64 {
        self.values[broker as usize]
    }

    /// The least by which this much more load can raise the penalty, which is convex.
    #[inline]
    pub fn at_least(&self, broker: Broker, amount: &Load) -> f64 {
        dot(&self.slopes[broker as usize], amount)
    }

    /// Sets a measure's stiffness, and drops its prices.
    pub fn reset(&mut self, measure: usize, stiffness: f64) {
        self.stiffness[measure] = stiffness;
        for push in &mut self.pushes {
            (push.low[measure], push.high[measure]) = (0.0, 0.0);
        }
    }

    /// Sets a measure's stiffness, and keeps its prices.
    pub fn stiffen(&mut self, measure: usize, stiffness: f64) {
        let ratio = self.stiffness[measure] / stiffness;
        self.stiffness[measure] = stiffness;
        for push in &mut self.pushes {
            push.low[measure] *= ratio;
            push.high[measure] *= ratio;
        }
    }

    /// Raises the price of each edge that a broker is past by the distance and `extra` shares, and lowers the others by
    /// `fall` of the distance.
    pub fn reprice(&mut self, layout: &Layout, measure: usize, extra: f64, fall: f64) {
        for (at, (push, load)) in self.pushes.iter_mut().zip(&layout.loads).enumerate() {
            let (band, extra) = (&self.bands[at], extra * self.scales[at][measure]);
            let step = |distance: f64| if distance > 0.0 { distance + extra } else { distance.max(f64::MIN) * fall };
            push.high[measure] = (push.high[measure] + step(load[measure] - band.high[measure])).max(0.0);
            push.low[measure] = (push.low[measure] + step(band.low[measure] - load[measure])).max(0.0);
        }
    }

    /// How far each broker is outside a measure's band, in mean shares.
    pub fn excess<'a>(&'a self, layout: &'a Layout, measure: usize) -> impl Iterator<Item = f64> + 'a {
        self.bands.iter().zip(&layout.loads).map(move |(band, load)| {
            let distance = (load[measure] - band.high[measure]).max(band.low[measure] - load[measure]);
            if distance > 0.0 { distance / self.units[measure] } else { 0.0 }
        })
    }
}

#[inline]
fn product(a: &Load, b: &Load) -> Load {
    [a[0] * b[0], a[1] * b[1], a[2] * b[2], a[3] * b[3], a[4] * b[4], a[5] * b[5]]
}
