//! Branch and bound, for clusters whose few large partitions leave the prices with too much undecided.
//!
//! Every node is a whole layout. A broker that is outside a band must lose a replica or gain one, so those are the
//! branches; each that has been explored is then ruled out for the rest. Leaders are chosen once the replicas fit.

use super::{
    bound::HELD,
    freedom::{self, elects},
    layout::Layout,
    problem::{Broker, Problem},
    tabu::{Gait, Tabu},
};
use crate::{
    load::demand::{DISK, LEADERS, Load, NETWORK_OUT, REPLICAS},
    model::rules::Goal,
};

const MOST_PARTITIONS: usize = 100;
const MOST_BROKERS: usize = 12;
/// A layout is looked for only if it would copy this much less than the best so far.
const WORTH_FINDING: f64 = 0.98;
/// The layouts of leaders that are tried for one layout of replicas.
const LEADER_NODES: usize = 300;
/// Where this much work or more has not settled the matter, tabu search gets as much again.
const LEAST_WORK_FOR_TABU: usize = 2_000_000;
/// A walk that has not come upon a good layout early seldom does, so there are many short ones.
const GAIT: Gait = Gait { steps: 50..400, byte_price: -1.0..2.5 };

/// A replica's place in a partition's list, and the broker that takes it.
type Exchange = (usize, Broker);

struct Tree<'a> {
    problem: &'a Problem<'a>,
    layout: Layout,
    edges: Vec<(Load, Load)>,
    /// From the largest partition to the smallest.
    order: Vec<usize>,
    /// For each partition, a bit for each broker that keeps its replica, or its lack of one.
    settled: Vec<u32>,
    /// Only a layout that copies less than this is of use.
    bytes_to_beat: f64,
    best: Option<Layout>,
    work_left: usize,
    /// Some layout was passed over before all of its leaders had been tried.
    has_gaps: bool,
}

pub fn applies(problem: &Problem, goals: &[Goal]) -> bool {
    problem.parts.len() <= MOST_PARTITIONS && problem.members.len() <= MOST_BROKERS && freedom::is_plain(problem, goals)
}

/// A layout in all bands that copies less than `bytes`, if one is found by looking at `work` partitions.
pub fn cheaper_layout(problem: &Problem, start: &Layout, goals: &[Goal], bytes: f64, work: usize) -> Option<Layout> {
    let mut order: Vec<_> = (0..problem.parts.len()).filter(|&index| !problem.parts[index].frozen).collect();
    order.sort_by(|&a, &b| problem.parts[b].demand.fresh.size.total_cmp(&problem.parts[a].demand.fresh.size));
    let mut tree = Tree {
        problem,
        layout: start.clone(),
        edges: freedom::edges(problem, start, goals),
        order,
        settled: (0..problem.parts.len()).map(|index| freedom::settled(problem, start, index)).collect(),
        bytes_to_beat: 0.0,
        best: None,
        work_left: work,
        has_gaps: false,
    };
    // The tree grows fast with the bytes that it may spend, so these are raised by steps.
    let most = (bytes * WORTH_FINDING).min(start.loads.iter().map(|load| load[DISK]).sum::<f64>() + 1.0);
    let mut extra = (most - start.copied) / 64.0;
    while tree.best.is_none() && tree.work_left > 0 && extra > 0.0 && tree.bytes_to_beat < most {
        tree.bytes_to_beat = most.min(start.copied + extra);
        tree.place_replicas();
        extra *= 1.4;
    }
    if tree.work_left > 0 && !tree.has_gaps || work < LEAST_WORK_FOR_TABU {
        return tree.best;
    }
    let (mut tabu, mut best) = (Tabu::new(problem, start, goals), tree.best);
    while tabu.work < work {
        let bytes = best.as_ref().map_or(bytes, |best| best.copied) * WORTH_FINDING;
        best = tabu.walk(start, &tree.order, GAIT, bytes, WORTH_FINDING).or(best);
    }
    best
}

impl Tree<'_> {
    fn spend(&mut self) -> bool {
        self.work_left = self.work_left.saturating_sub(self.order.len().max(1));
        self.work_left > 0
    }

    /// By how much the broker is above its band, or, as a negative figure, under it.
    fn excess(&self, broker: Broker, measure: usize) -> f64 {
        let (load, (low, high)) = (self.layout.loads[broker as usize][measure], &self.edges[broker as usize]);
        (load - high[measure]).max(0.0) + (load - low[measure]).min(0.0)
    }

    /// Whether the partition can still give up its replica on this broker, or put one there.
    fn can_change(&self, index: usize, broker: Broker, to_lose: bool) -> bool {
        self.settled[index] & (1 << broker) == 0
            && self.layout.replicas(self.problem, index).contains(&broker) == to_lose
    }

    /// The least that must be copied to bring one broker's load into its band; infinite if nothing can.
    fn least_bytes(&self, broker: Broker, measure: usize, excess: f64) -> f64 {
        let (problem, to_lose) = (self.problem, excess > 0.0);
        let (mut available, mut best_rate, mut smallest) = (0.0, f64::INFINITY, f64::INFINITY);
        let (mut missing, mut for_count) = (excess.abs(), 0.0);
        for &index in self.order.iter().rev().filter(|&&index| self.can_change(index, broker, to_lose)) {
            let part = &problem.parts[index];
            let load = problem.holding(part, problem.original(part, broker))[measure];
            // A replica that is copied anyway can go elsewhere for nothing.
            let is_free = |&at: &Broker| {
                (at == broker || !to_lose)
                    && self.settled[index] & (1 << at) == 0
                    && problem.original(part, at).is_none()
            };
            available += load;
            if self.layout.replicas(problem, index).iter().any(is_free) {
                (missing, for_count) = (missing - load, f64::NEG_INFINITY);
            } else if load > 0.0 {
                let size = part.demand.fresh.size;
                (best_rate, smallest) = (best_rate.min(size / load), smallest.min(size));
                for_count += if measure == REPLICAS && available <= excess.abs() { size } else { 0.0 };
            }
        }
        match () {
            () if available < excess.abs() => f64::INFINITY,
            () if missing <= 0.0 => 0.0,
            () => (missing * best_rate).max(smallest).max(for_count),
        }
    }

    fn place_replicas(&mut self) {
        let (mut sent, mut received, mut worst) = (0.0, 0.0, None);
        for broker in self.problem.brokers() {
            let mut needs = [0.0_f64; 2];
            for measure in HELD {
                let excess = self.excess(broker, measure);
                if excess != 0.0 {
                    self.spend();
                    let (bytes, to_lose) = (self.least_bytes(broker, measure, excess), excess > 0.0);
                    needs[usize::from(to_lose)] = needs[usize::from(to_lose)].max(bytes);
                    worst = worst.filter(|&(most, _, _)| most >= bytes).or(Some((bytes, broker, to_lose)));
                }
            }
            (received, sent) = (received + needs[0], sent + needs[1]);
            if self.layout.copied + f64::max(sent, received) >= self.bytes_to_beat {
                return;
            }
        }
        let before = self.settled.clone();
        match worst {
            Some((_, broker, to_lose)) => self.branch(broker, to_lose),
            None if self.has_leaders() => {}
            // Leaders need other replicas to choose from.
            None => self.problem.brokers().for_each(|broker| self.branch(broker, true)),
        }
        self.settled = before;
    }

    fn branch(&mut self, broker: Broker, to_lose: bool) {
        for at in 0..self.order.len() {
            let index = self.order[at];
            if self.work_left == 0 || !self.can_change(index, broker, to_lose) {
                continue;
            }
            self.settled[index] |= 1 << broker;
            for other in self.problem.brokers() {
                if self.can_change(index, other, !to_lose) {
                    let (from, to) = if to_lose { (broker, other) } else { (other, broker) };
                    let position = self.layout.replicas(self.problem, index).iter().position(|&at| at == from);
                    self.settled[index] |= 1 << other;
                    self.try_exchange(index, (position.unwrap_or_default(), to));
                    self.settled[index] &= !(1 << other);
                }
            }
        }
    }

    fn try_exchange(&mut self, index: usize, (position, to): Exchange) {
        let (problem, part) = (self.problem, &self.problem.parts[index]);
        let is_copy = problem.original(part, self.layout.replicas(problem, index)[position]).is_some();
        if is_copy && self.layout.copied + part.demand.fresh.size >= self.bytes_to_beat {
            return;
        }
        let before = self.layout.replicas(problem, index).to_vec();
        let mut next = before.clone();
        next[position] = to;
        let can_lead = |&broker: &Broker| position > 0 || problem.may_lead(broker, problem.original(part, broker));
        let Some(leader) = next.iter().position(can_lead) else { return };
        next.swap(0, leader);
        if problem.spread(&next).is_as_wide_as(part.spread) && self.spend() {
            self.layout.set(problem, index, &next);
            self.place_replicas();
            self.layout.set(problem, index, &before);
        }
    }

    fn has_leaders(&mut self) -> bool {
        let free = self.order.iter().copied().filter(|&index| elects(self.problem, &self.layout, index));
        let mut free: Vec<_> = free.collect();
        let sent = |&index: &usize| self.problem.leading(&self.problem.parts[index], 2)[NETWORK_OUT];
        free.sort_by(|a, b| sent(a).total_cmp(&sent(b)));
        let mut nodes = LEADER_NODES;
        let found = self.place_leaders(free, &mut nodes);
        self.has_gaps |= !found && nodes == 0;
        found
    }

    /// Only the partitions in `free` may get another leader. Notes the layout if it finds one.
    fn place_leaders(&mut self, mut free: Vec<usize>, nodes: &mut usize) -> bool {
        let problem = self.problem;
        let loads = [NETWORK_OUT, LEADERS].into_iter().flat_map(|m| problem.brokers().map(move |broker| (broker, m)));
        let Some((broker, measure)) = loads.into_iter().find(|&(broker, m)| self.excess(broker, m) != 0.0) else {
            self.bytes_to_beat = self.layout.copied * WORTH_FINDING;
            self.best = Some(self.layout.clone());
            return true;
        };
        let excess = self.excess(broker, measure);
        let helps = |layout: &Layout, index: usize| {
            let position = layout.replicas(problem, index).iter().position(|&at| at == broker);
            position.is_some_and(|position| (position == 0) == (excess > 0.0))
        };
        let load = |layout: &Layout, index: usize| {
            problem.leading(&problem.parts[index], layout.replicas(problem, index).len())[measure]
        };
        let mut helping: Vec<_> = free.iter().copied().filter(|&index| helps(&self.layout, index)).collect();
        let mut available: f64 = helping.iter().map(|&index| load(&self.layout, index)).sum();
        let misfit = |&index: &usize| (load(&self.layout, index) - excess.abs()).abs();
        helping.sort_by(|a, b| misfit(a).total_cmp(&misfit(b)));
        for index in helping {
            if available < excess.abs() {
                break;
            }
            available -= load(&self.layout, index);
            let before = self.layout.replicas(problem, index).to_vec();
            let others: Vec<_> = free.iter().copied().filter(|&other| other != index).collect();
            for position in (1..before.len()).filter(|&position| excess > 0.0 || before[position] == broker) {
                let leader = before[position];
                if *nodes == 0 || !problem.may_lead(leader, problem.original(&problem.parts[index], leader)) {
                    continue;
                }
                *nodes -= 1;
                let mut next = before.clone();
                next.swap(0, position);
                self.layout.set(problem, index, &next);
                let found = self.spend() && self.place_leaders(others.clone(), nodes);
                self.layout.set(problem, index, &before);
                if found {
                    return true;
                }
            }
            if excess > 0.0 || before.len() == 2 {
                free = others;
            }
        }
        false
    }
}
