//! What the rules and the bands leave open, for the searches that keep a set of brokers as bits.

use super::{
    layout::Layout,
    penalty::Penalty,
    problem::{Broker, Problem},
};
use crate::{load::demand::Load, model::rules::Goal};

/// Whether every goal is a sum over replicas with a fixed band, and every move costs its bytes.
pub fn is_plain(problem: &Problem, goals: &[Goal]) -> bool {
    problem.members.len() <= u32::BITS as usize
        && problem.parts.iter().all(|part| !part.demand.shared)
        && !goals.contains(&Goal::TopicSpread)
        && !goals.contains(&Goal::Cpu)
}

/// Each broker's lowest and highest loads.
pub fn edges(problem: &Problem, layout: &Layout, goals: &[Goal]) -> Vec<(Load, Load)> {
    let penalty = Penalty::new(problem, layout, goals, 1.0);
    let edges = problem.brokers().map(|broker| {
        let (low, high) = penalty.band(broker);
        (low, std::array::from_fn(|measure| high[measure].min(problem.ceilings[broker as usize][measure])))
    });
    edges.collect()
}

/// Whether the broker keeps its replica of a partition, or its lack of one. `start` is the layout that the rules left.
pub fn is_settled(problem: &Problem, start: &Layout, index: usize, broker: Broker) -> bool {
    let (part, replicas) = (&problem.parts[index], start.replicas(problem, index));
    let (member, is_original) = (problem.member(broker), problem.original(part, broker).is_some());
    if replicas.contains(&broker) {
        (is_original && !(part.movable && member.takes_part()))
            || (broker == replicas[0] && !elects(problem, start, index))
    } else {
        is_original || !problem.is_open(part, broker) || part.demand.fresh.size > problem.largest_fit[broker as usize]
    }
}

pub fn settled(problem: &Problem, start: &Layout, index: usize) -> u32 {
    problem.brokers().filter(|&broker| is_settled(problem, start, index, broker)).map(|broker| 1 << broker).sum()
}

/// The brokers that may be made a partition's leader.
pub fn leaders(problem: &Problem, start: &Layout, index: usize) -> u32 {
    let (part, elects) = (&problem.parts[index], elects(problem, start, index));
    let may_lead = |&broker: &Broker| elects && problem.may_lead(broker, problem.original(part, broker));
    problem.brokers().filter(may_lead).map(|broker| 1 << broker).sum()
}

pub fn elects(problem: &Problem, layout: &Layout, index: usize) -> bool {
    let (part, leader) = (&problem.parts[index], layout.replicas(problem, index)[0]);
    part.elects && problem.may_lead(leader, problem.original(part, leader))
}
