//! Reasons why no layout can meet a goal.

use super::{layout::Layout, problem::Problem};
use crate::{
    load::{
        bands::Bands,
        demand::{DISK, REPLICAS},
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
    /// Too many of this broker's replicas are out of sync for it to lead its share.
    OutOfSync { broker: BrokerId, partitions: usize },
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
    hot(problem, layout, measure, &bands)
        .or_else(|| goal.follows_leaders().then(|| out_of_sync(problem, layout, measure, &bands))?)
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

/// A broker that is under its band, and would be even as the leader of every partition in which it is not behind.
fn out_of_sync(problem: &Problem, layout: &Layout, measure: usize, bands: &Edges) -> Option<Obstacle> {
    let (mut behind, mut barred, mut total) = (vec![0; bands.len()], vec![0.0; bands.len()], 0.0);
    for (index, part) in problem.parts.iter().enumerate() {
        let replicas = layout.replicas(problem, index);
        let leading = problem.leading(part, replicas.len())[measure];
        total += leading;
        for original in problem.originals(part).iter().filter(|it| !it.in_sync && replicas.first() != Some(&it.broker))
        {
            behind[original.broker as usize] += 1;
            barred[original.broker as usize] += leading;
        }
    }
    let is_held_back = |&at: &usize| {
        behind[at] > 0 && bands[at].is_some_and(|(low, _)| layout.loads[at][measure] < low && total - barred[at] < low)
    };
    (0..bands.len())
        .find(is_held_back)
        .map(|at| Obstacle::OutOfSync { broker: problem.members[at].id, partitions: behind[at] })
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
