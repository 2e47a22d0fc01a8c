//! How far loads wander by themselves, and how a plan keeps clear of that.

use super::{
    descent::{Descent, SOFT},
    layout::Layout,
    penalty::Penalty,
    problem::Problem,
};
use crate::{
    load::demand::{CPU, DISK, Load, MEASURES, NETWORK_IN, NETWORK_OUT},
    model::rules::Goal,
};

/// Each partition's figures are taken to wander by 5%, apart from the others'. This is three standard deviations.
const WANDER: f64 = 0.087;
/// The most of a tolerance that is kept free.
const MOST_OF_TOLERANCE: f64 = 0.3;
/// To end inside the bands, a plan may copy this part of the cluster's data, kept between these parts of what it chose
/// to copy anyway. It may make one more move for every so many.
const FEW_OF_STORED: f64 = 0.0005;
const FEW_BYTES: (f64, f64) = (0.003, 0.03);
const FEW_MOVES: usize = 12;

/// For each measure, how far a broker's load wanders, as a part of its share. Counts do not.
pub fn wander(problem: &Problem, layout: &Layout) -> Load {
    let (mut squares, mut totals) = (Load::default(), Load::default());
    for (index, part) in problem.parts.iter().enumerate() {
        let replicas = layout.replicas(problem, index).len();
        let (holding, leading) = (problem.holding(part, None), problem.leading(part, replicas));
        for measure in [DISK, NETWORK_IN, NETWORK_OUT, CPU] {
            squares[measure] += replicas as f64 * holding[measure].powi(2) + leading[measure].powi(2);
            totals[measure] += replicas as f64 * holding[measure] + leading[measure];
        }
    }
    let brokers = problem.members.iter().filter(|member| member.takes_part()).count() as f64;
    std::array::from_fn(|measure| {
        let tolerance = problem.rules.goals.get(&MEASURES[measure]).map_or(0, |band| band.tolerance_percent);
        let wander =
            if totals[measure] > 0.0 { WANDER * (squares[measure] * brokers).sqrt() / totals[measure] } else { 0.0 };
        wander.min(MOST_OF_TOLERANCE * f64::from(tolerance) / 100.0)
    })
}

/// Whether no broker is further outside this goal's band than its load wanders.
pub fn is_noise(problem: &Problem, layout: &Layout, goal: Goal, wander: &Load) -> bool {
    let bands = Penalty::new(problem, layout, &[goal], SOFT);
    goal != Goal::TopicSpread && bands.excess(layout, goal as usize).all(|excess| excess <= wander[goal as usize])
}

/// Takes a layout that meets the hard goals further inside their bands, as far as a few more bytes and moves allow.
pub fn move_inside(descent: &mut Descent, wander: &Load, forced: f64) {
    let (problem, mut best) = (descent.pricer.problem, descent.pricer.layout.clone());
    let (chosen, stored) = (best.copied - forced, best.loads.iter().map(|load| load[DISK]).sum::<f64>());
    let most =
        best.copied + (FEW_OF_STORED * stored).clamp(FEW_BYTES.0 * chosen.max(0.0), FEW_BYTES.1 * chosen.max(0.0));
    // On shared storage, moves are all that a plan costs.
    let is_shared = problem.parts.iter().any(|part| part.demand.shared);
    let most_moves = best.moves(problem) + if is_shared { 0 } else { best.moves(problem) / FEW_MOVES + 2 };
    let mut reached = Load::default();
    // Traffic out follows leaders, which move for nothing, and traffic in is cheaper to move than what is on disk.
    for measures in [&[NETWORK_OUT, CPU][..], &[NETWORK_IN], &[DISK]] {
        for part in [1.0, 0.4, 0.1] {
            let mut inset = reached;
            measures.iter().filter(|&&m| descent.is_hard(MEASURES[m])).for_each(|&m| inset[m] = wander[m] * part);
            descent.pricer.penalty.inset = inset;
            descent.pricer.copies = most > forced && measures[0] != NETWORK_OUT;
            let is_inside = descent.is_feasible() || (descent.nudge() && descent.trim());
            if is_inside && descent.pricer.layout.copied <= most && descent.pricer.layout.moves(problem) <= most_moves {
                (best, reached) = (descent.pricer.layout.clone(), inset);
                break;
            }
            descent.restore(&best);
        }
    }
    descent.pricer.penalty.inset = Load::default();
}
