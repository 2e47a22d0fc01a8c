//! Reasons why no layout can meet a goal.

use super::{layout::Layout, problem::Problem};
use crate::{
    load::{
        bands::Bands,
        demand::{DISK, NETWORK_IN, REPLICAS},
    },
    model::{
        ids::{BrokerId, PartitionId},
        rules::Goal,
    },
};

#[derive(Debug, PartialEq)]
pub enum Obstacle {
    /// One partition is more than any broker may carry.
    Hot { partition: PartitionId, load: f64, high: f64 },
    /// The rack rule puts more on the rack of this broker than its brokers may carry, or less than they should.
    Rack { broker: BrokerId, load: f64, edge: f64, too_much: bool },
    /// Replicas that may not move are more than this broker may carry.
    Fixed { broker: BrokerId, load: f64, high: f64 },
    /// A broker under its band may gain nothing.
    Closed { broker: BrokerId },
    /// The lower edge of this broker's band is past its hard limit.
    Limit { broker: BrokerId },
}

pub fn obstacle(problem: &Problem, layout: &Layout, goal: Goal) -> Option<Obstacle> {
    let percent = problem.rules.goals.get(&goal).filter(|_| goal != Goal::TopicSpread)?.tolerance_percent;
    let measure = goal as usize;
    let bands = Bands::new(problem.members, &layout.loads, measure, percent);
    let bands: Vec<_> = (0..problem.members.len()).map(|at| bands.of(at)).collect();
    let by_replica = matches!(measure, DISK | NETWORK_IN | REPLICAS);
    hot(problem, layout, measure, &bands)
        .or_else(|| by_replica.then(|| uneven_racks(problem, layout, measure, &bands))?)
        .or_else(|| stuck(problem, layout, measure, &bands))
}

/// Each broker's band, if it has a share.
type Edges = [Option<(f64, f64)>];

fn hot(problem: &Problem, layout: &Layout, measure: usize, bands: &Edges) -> Option<Obstacle> {
    let high = bands.iter().flatten().map(|band| band.1).reduce(f64::max)?;
    let loads = problem.parts.iter().enumerate().map(|(index, part)| {
        let replicas = layout.replicas(problem, index);
        let counts = replicas.first().is_some_and(|&leader| bands[leader as usize].is_some());
        let load = problem.holding(part, None)[measure] + problem.leading(part, replicas.len())[measure];
        (part, if counts { load } else { 0.0 })
    });
    let (part, load) = loads.filter(|&(_, load)| load > high).max_by(|a, b| a.1.total_cmp(&b.1))?;
    Some(Obstacle::Hot { partition: problem.id_of(part), load, high })
}

/// A partition that is in every rack must stay in every rack, and one with a rack for each replica may not have two
/// in any.
fn uneven_racks(problem: &Problem, layout: &Layout, measure: usize, bands: &Edges) -> Option<Obstacle> {
    let racks = problem.members.iter().filter_map(|member| member.rack).max()? as usize + 1;
    let mut edges = vec![(0.0, 0.0, None); racks];
    for ((member, band), load) in problem.members.iter().zip(bands).zip(&layout.loads) {
        match band {
            Some((low, high)) => {
                let edge = &mut edges[member.rack? as usize];
                *edge = (edge.0 + low, edge.1 + high, Some(member.id));
            }
            None if load[REPLICAS] > 0.0 => return None,
            None => {}
        }
    }
    let in_use = edges.iter().filter(|edge| edge.2.is_some()).count() as u32;
    let (mut least, mut most) = (0.0, 0.0);
    for (index, part) in problem.parts.iter().enumerate() {
        let sizes =
            (0..part.replicas as usize).map(|at| problem.holding(part, Some(part.start as usize + at))[measure]);
        let fresh = problem.holding(part, None)[measure];
        let (small, large) = sizes.fold((fresh, fresh), |(small, large), size| (small.min(size), large.max(size)));
        let replicas = layout.replicas(problem, index).len();
        least += if part.spread.racks == in_use { small } else { 0.0 };
        most += large * (replicas as f64 + 1.0 - f64::from(part.spread.racks.max(1)));
        most += problem.leading(part, replicas)[measure];
    }
    let too_much =
        edges.iter().find(|edge| edge.2.is_some() && least > edge.1).map(|edge| (edge.2, least, edge.1, true));
    let too_little = edges.iter().find(|edge| most < edge.0).map(|edge| (edge.2, most, edge.0, false));
    let (broker, load, edge, too_much) = too_much.or(too_little)?;
    Some(Obstacle::Rack { broker: broker?, load, edge, too_much })
}

fn stuck(problem: &Problem, layout: &Layout, measure: usize, bands: &Edges) -> Option<Obstacle> {
    let mut fixed = vec![0.0; bands.len()];
    for (index, part) in problem.parts.iter().enumerate().filter(|(_, part)| !part.movable) {
        let replicas = layout.replicas(problem, index);
        for &replica in replicas {
            let original = problem.original(part, replica);
            fixed[replica as usize] += original.map_or(0.0, |_| problem.holding(part, original)[measure]);
        }
        if let Some(&leader) = replicas.first().filter(|_| !part.elects) {
            fixed[leader as usize] += problem.leading(part, replicas.len())[measure];
        }
    }
    problem.members.iter().zip(bands).enumerate().find_map(|(at, (member, band))| {
        let ((low, high), broker, load) = ((*band)?, member.id, layout.loads[at][measure]);
        if fixed[at] > high && load > high {
            Some(Obstacle::Fixed { broker, load: fixed[at], high })
        } else if low > problem.ceilings[at][measure] {
            Some(Obstacle::Limit { broker })
        } else {
            (member.cordoned && load < low && matches!(measure, DISK | REPLICAS)).then_some(Obstacle::Closed { broker })
        }
    })
}
