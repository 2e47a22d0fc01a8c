//! Each topic's replicas and leaders on each broker, for the `topicSpread` goal.

use super::{
    layout::Layout,
    problem::{Broker, Problem},
};
use crate::load::demand::{LEADERS, REPLICAS};

#[derive(Clone, Copy, Default)]
struct Cell {
    count: u32,
    low: u32,
    high: u32,
}

impl Cell {
    fn outside_bands(self, count: u32) -> f64 {
        f64::from(count.saturating_sub(self.high).max(self.low.saturating_sub(count)))
    }
}

/// A whole table of topics by brokers would be large, so this holds one topic at a time, and counts anew when the
/// search comes to the next.
pub struct TopicCounts {
    percent: u32,
    /// The cost of being one outside a band.
    pub weight: f64,
    topic: Option<u32>,
    /// For each broker, replicas and then leaders.
    cells: Vec<[Cell; 2]>,
}

impl TopicCounts {
    pub fn new(problem: &Problem, percent: u32, weight: f64) -> Self {
        Self { percent, weight, topic: None, cells: vec![Default::default(); problem.members.len()] }
    }

    /// Forgets the open topic, after a change of layout that was not counted.
    pub fn close(&mut self) {
        self.topic = None;
    }

    pub fn open(&mut self, problem: &Problem, layout: &Layout, topic: u32) {
        if self.topic.replace(topic) == Some(topic) {
            return;
        }
        self.cells.fill(Default::default());
        let first = problem.parts.partition_point(|part| part.topic < topic);
        for index in first..first + problem.snapshot.topics[topic as usize].partitions.len() {
            self.count(layout.replicas(problem, index), 1);
        }
        let rules = &problem.topics[topic as usize];
        for (kind, measure) in [REPLICAS, LEADERS].into_iter().enumerate() {
            let counts: Vec<_> = self.cells.iter().map(|cells| cells[kind].count).collect();
            let bands = rules.spread_bands(problem.cluster, measure, &counts, self.percent);
            for (cells, (low, high)) in self.cells.iter_mut().zip(bands) {
                (cells[kind].low, cells[kind].high) =
                    if rules.balanced { (low as u32, high as u32) } else { (0, u32::MAX) };
            }
        }
    }

    /// Counts a partition of the open topic in or out.
    pub fn count(&mut self, replicas: &[Broker], change: i32) {
        for (position, &replica) in replicas.iter().enumerate() {
            for cell in &mut self.cells[replica as usize][..if position == 0 { 2 } else { 1 }] {
                cell.count = cell.count.saturating_add_signed(change);
            }
        }
    }

    /// What one replica, and one leader, of the open topic add to this broker's penalty. `holds` and `leads` say
    /// whether they are counted already.
    pub fn price(&self, broker: Broker, holds: bool, leads: bool) -> (f64, f64) {
        let price = |cell: Cell, counted: bool| {
            let without = cell.count - u32::from(counted);
            self.weight * (cell.outside_bands(without + 1).powi(2) - cell.outside_bands(without).powi(2))
        };
        let [replicas, leaders] = self.cells[broker as usize];
        (price(replicas, holds), price(leaders, leads))
    }

    /// The squared distances from every topic's bands, summed.
    pub fn excess(&mut self, problem: &Problem, layout: &Layout) -> f64 {
        let mut total = 0.0;
        for topic in 0..problem.topics.len() as u32 {
            self.open(problem, layout, topic);
            total += self.cells.iter().flatten().map(|cell| cell.outside_bands(cell.count).powi(2)).sum::<f64>();
        }
        total
    }
}
