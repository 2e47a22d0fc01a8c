//! Each topic's replicas and leaders on each broker, for the `topicSpread` goal.

use std::rc::Rc;

use super::{
    layout::Layout,
    problem::{Broker, Problem},
};
use crate::load::spread::{Tally, TopicShares, distance};

/// A whole table of topics by brokers would be large, so this holds one topic at a time, and counts anew when the
/// search comes to the next.
pub struct TopicCounts {
    percent: u32,
    /// The cost of being one outside a band.
    pub weight: f64,
    topic: Option<u32>,
    shares: Vec<Option<Rc<TopicShares>>>,
    /// A topic of large partitions takes a stronger pull to move.
    scales: Vec<f64>,
    tally: Tally,
    /// The open topic's totals, which stay as they are while its partitions are counted out and in.
    totals: [u32; 2],
    /// Each topic's part of the last [`TopicCounts::excess`], unless it has changed since.
    excesses: Vec<Option<f64>>,
}

impl TopicCounts {
    pub fn new(problem: &Problem, percent: u32, weight: f64) -> Self {
        let (shares, tally) = (TopicShares::all(problem.snapshot, problem.cluster), Tally::new(problem.members.len()));
        let mut scales = vec![1.0_f64; shares.len()];
        for part in &problem.parts {
            scales[part.topic as usize] = scales[part.topic as usize].max(problem.copy_cost(part) / problem.mean_cost);
        }
        Self { percent, weight, topic: None, excesses: vec![None; shares.len()], shares, scales, tally, totals: [0; 2] }
    }

    /// Forgets the open topic, after a change of layout that was not counted.
    pub fn close(&mut self) {
        self.topic = None;
        self.excesses.fill(None);
    }

    pub fn open(&mut self, problem: &Problem, layout: &Layout, topic: u32) {
        if self.topic.replace(topic) == Some(topic) {
            return;
        }
        self.tally.clear();
        let first = problem.parts.partition_point(|part| part.topic < topic);
        for index in first..first + problem.snapshot.topics[topic as usize].partitions.len() {
            self.count(problem, layout.replicas(problem, index), 1);
        }
        self.totals = self.tally.totals;
    }

    pub fn is_uneven(&self, topic: u32) -> bool {
        self.excesses[topic as usize].is_some_and(|excess| excess > 0.0)
    }

    /// Notes that a partition gets other replicas, before the layout has them.
    pub fn change(&mut self, problem: &Problem, layout: &Layout, index: usize, replicas: &[Broker]) {
        let topic = problem.parts[index].topic;
        self.open(problem, layout, topic);
        self.count(problem, layout.replicas(problem, index), -1);
        self.count(problem, replicas, 1);
        self.excesses[topic as usize] = None;
    }

    /// Counts a partition of the open topic in or out.
    fn count(&mut self, problem: &Problem, replicas: &[Broker], change: i32) {
        replicas.iter().for_each(|&replica| self.tally.count(problem.cluster, replica as usize, 0, change));
        replicas.iter().take(1).for_each(|&leader| self.tally.count(problem.cluster, leader as usize, 1, change));
    }

    /// What one replica, and one leader, of the open topic add to this broker's penalty. `holds` and `leads` say
    /// whether they are counted already.
    pub fn price(&self, broker: Broker, holds: bool, leads: bool) -> (f64, f64) {
        let topic = self.topic.unwrap_or_default() as usize;
        let Some(shares) = &self.shares[topic] else { return (0.0, 0.0) };
        let price = |kind: usize, counted: bool| {
            let without = self.tally.counts[broker as usize][kind] - u32::from(counted);
            if without == 0 && !shares.concerns_all(self.totals[kind]) {
                return 0.0;
            }
            let band = shares.band(broker as usize, kind, self.totals[kind], self.percent);
            self.weight
                * self.scales[topic]
                * (f64::from(distance(without + 1, band)).powi(2) - f64::from(distance(without, band)).powi(2))
        };
        (price(0, holds), price(1, leads))
    }

    /// The squared distances from every topic's bands, summed.
    pub fn excess(&mut self, problem: &Problem, layout: &Layout) -> f64 {
        for topic in 0..self.shares.len() {
            if self.excesses[topic].is_none() {
                self.open(problem, layout, topic as u32);
                let mut excess = 0.0;
                if let Some(shares) = &self.shares[topic] {
                    self.tally.outside(shares, self.percent, |_, distance| excess += f64::from(distance).powi(2));
                }
                self.excesses[topic] = Some(excess);
            }
        }
        self.excesses.iter().flatten().sum()
    }
}
