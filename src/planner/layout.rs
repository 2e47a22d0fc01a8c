//! Where every replica is, with the loads and the cost that follow from it.

use super::problem::{Broker, Part, Problem};
use crate::load::demand::{Load, add};

#[derive(Clone)]
pub struct Layout {
    /// Beside the problem's originals. A partition's first replica is its preferred leader.
    replicas: Vec<Broker>,
    lengths: Vec<u32>,
    pub loads: Vec<Load>,
    /// Bytes to copy.
    pub copied: f64,
    /// Of all copies and changes of leader.
    pub cost: f64,
}

impl Layout {
    /// As the snapshot has it.
    pub fn new(problem: &Problem) -> Self {
        Self {
            replicas: problem.originals.iter().map(|original| original.broker).collect(),
            lengths: problem.parts.iter().map(|part| part.replicas).collect(),
            loads: problem.loads.clone(),
            copied: 0.0,
            cost: 0.0,
        }
    }

    #[inline]
    pub fn replicas(&self, problem: &Problem, index: usize) -> &[Broker] {
        let start = problem.parts[index].start as usize;
        &self.replicas[start..start + self.lengths[index] as usize]
    }

    /// Whether the partition has the snapshot's replicas and preferred leader.
    pub fn is_unchanged(&self, problem: &Problem, index: usize) -> bool {
        let (part, replicas) = (&problem.parts[index], self.replicas(problem, index));
        let originals = problem.originals(part);
        replicas.len() == originals.len()
            && replicas.first() == originals.first().map(|original| &original.broker)
            && replicas.iter().all(|&replica| problem.original(part, replica).is_some())
    }

    /// The partitions that have changed.
    pub fn moves(&self, problem: &Problem) -> usize {
        (0..problem.parts.len()).filter(|&index| !self.is_unchanged(problem, index)).count()
    }

    /// Takes a partition's load off its brokers. [`Layout::put`] must follow.
    pub fn take_off(&mut self, problem: &Problem, index: usize) {
        self.add_partition(problem, &problem.parts[index], self.lengths[index] as usize, -1.0);
    }

    pub fn put(&mut self, problem: &Problem, index: usize, replicas: &[Broker]) {
        let part = &problem.parts[index];
        self.replicas[part.start as usize..][..replicas.len()].copy_from_slice(replicas);
        self.lengths[index] = replicas.len() as u32;
        self.add_partition(problem, part, replicas.len(), 1.0);
    }

    pub fn set(&mut self, problem: &Problem, index: usize, replicas: &[Broker]) {
        self.take_off(problem, index);
        self.put(problem, index, replicas);
    }

    fn add_partition(&mut self, problem: &Problem, part: &Part, length: usize, sign: f64) {
        for position in 0..length {
            let broker = self.replicas[part.start as usize + position];
            let original = problem.original(part, broker);
            add(&mut self.loads[broker as usize], &problem.holding(part, original), sign);
            if original.is_none() {
                self.copied += sign * part.demand.fresh.size;
                self.cost += sign * problem.copy_cost(part) * problem.zone_factor(part, broker);
            }
            if position == 0 {
                add(&mut self.loads[broker as usize], &problem.leading(part, length), sign);
                self.cost += sign * problem.leader_cost(part, broker);
            }
        }
    }

    pub fn is_under_ceilings(&self, problem: &Problem, broker: Broker) -> bool {
        self.loads[broker as usize]
            .iter()
            .zip(&problem.ceilings[broker as usize])
            .all(|(load, ceiling)| load <= ceiling)
    }

    /// The first measure in which this much more would take the broker past its ceiling.
    #[inline]
    pub fn overflow(&self, problem: &Problem, broker: Broker, amount: &Load) -> Option<usize> {
        let (load, ceiling) = (&self.loads[broker as usize], &problem.ceilings[broker as usize]);
        let mut measure = 0;
        while measure < amount.len() {
            if amount[measure] > 0.0 && load[measure] + amount[measure] > ceiling[measure] {
                return Some(measure);
            }
            measure += 1;
        }
        None
    }
}

#[inline]
pub fn sum(a: &Load, b: &Load) -> Load {
    [a[0] + b[0], a[1] + b[1], a[2] + b[2], a[3] + b[3], a[4] + b[4], a[5] + b[5]]
}

#[inline]
pub fn difference(a: &Load, b: &Load) -> Load {
    [a[0] - b[0], a[1] - b[1], a[2] - b[2], a[3] - b[3], a[4] - b[4], a[5] - b[5]]
}

#[inline]
pub fn dot(a: &Load, b: &Load) -> f64 {
    (a[0] * b[0] + a[2] * b[2] + a[4] * b[4]) + (a[1] * b[1] + a[3] * b[3] + a[5] * b[5])
}

/// By how much `a` is above `b`. Written out, like its kin, because loops are slow in a debug build.
#[inline]
pub fn past(a: &Load, b: &Load) -> Load {
    let d = difference(a, b);
    [
        if d[0] > 0.0 { d[0] } else { 0.0 },
        if d[1] > 0.0 { d[1] } else { 0.0 },
        if d[2] > 0.0 { d[2] } else { 0.0 },
        if d[3] > 0.0 { d[3] } else { 0.0 },
        if d[4] > 0.0 { d[4] } else { 0.0 },
        if d[5] > 0.0 { d[5] } else { 0.0 },
    ]
}
