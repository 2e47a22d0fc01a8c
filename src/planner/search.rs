//! Which goals to insist on, how hard to try, and whether the result is worth its bytes.

use super::{
    descent::{Descent, SOFT},
    layout::Layout,
    obstacle::obstacle,
    penalty::Penalty,
    problem::Problem,
};
use crate::model::rules::Goal;

/// What it is worth to meet a goal, in shares copied for each broker.
const GOAL_WORTH: f64 = 0.25;
/// Short of meeting a goal, a plan must bring some broker closer to its band by this part of a share.
const LEAST_PROGRESS: f64 = 0.02;

/// A layout, and what speaks against it.
struct Scored {
    layout: Layout,
    unmet: Vec<Goal>,
    score: f64,
}

/// Balances the mended layout. Also says whether every goal is met.
pub fn search(problem: &Problem, start: Layout, goals: &[Goal]) -> (Layout, bool) {
    if !problem.request.kind.is_routine() {
        return (retarget(problem, start, goals), true);
    }
    let start = score(problem, start, goals);
    if start.unmet.is_empty() && start.layout.cost == 0.0 {
        return (start.layout, true);
    }
    if start.layout.cost == 0.0 && start.unmet.iter().all(|goal| goal.follows_leaders()) && can_copy(problem) {
        let mut leaders_only = Descent::new(problem, start.layout.clone(), goals, goals);
        leaders_only.market.copies = false;
        if goals.iter().all(|&goal| obstacle(problem, &start.layout, goal).is_none()) && meet(&mut leaders_only) {
            return (leaders_only.market.layout, true);
        }
    }
    let mut best = insist(problem, &start.layout, goals).map(|layout| score(problem, layout, goals));
    if best.as_ref().is_none_or(|best| !best.unmet.is_empty()) {
        let cautious = score(problem, improve(problem, &start, goals), goals);
        best = best.filter(|best| best.score < cautious.score).or(Some(cautious));
    }
    let is_forced = start.layout.cost > 0.0;
    let worthwhile = |best: &Scored| {
        best.unmet.is_empty() || (best.score < start.score && (is_forced || progresses(problem, &start, best, goals)))
    };
    let chosen = best.filter(worthwhile).unwrap_or(start);
    (chosen.layout, chosen.unmet.is_empty())
}

fn can_copy(problem: &Problem) -> bool {
    problem.parts.iter().any(|part| part.roams && !part.demand.shared)
}

fn score(problem: &Problem, layout: Layout, goals: &[Goal]) -> Scored {
    let mut descent = Descent::new(problem, layout, goals, &[]);
    let mut unmet = Vec::new();
    let mut score = descent.market.layout.cost;
    for &goal in goals {
        let excess = descent.excess(goal);
        if excess > 0.0 {
            unmet.push(goal);
            score += GOAL_WORTH * problem.members.len() as f64 + excess * SOFT / 2.0;
        }
    }
    Scored { layout: descent.market.layout, unmet, score }
}

/// Whether the gain is more than the wobble of a measurement would bring.
fn progresses(problem: &Problem, before: &Scored, after: &Scored, goals: &[Goal]) -> bool {
    let bands = Penalty::new(problem, &before.layout, goals, SOFT);
    before.unmet.iter().any(|&goal| {
        if goal == Goal::TopicSpread {
            let excess = |layout: &Layout| Descent::new(problem, layout.clone(), goals, &[]).excess(goal);
            return excess(&after.layout) < excess(&before.layout);
        }
        let mut pairs = bands.excess(&before.layout, goal as usize).zip(bands.excess(&after.layout, goal as usize));
        !after.unmet.contains(&goal) || pairs.any(|(before, after)| before - after >= LEAST_PROGRESS)
    })
}

/// Meets as many goals as it can, giving up the one that is furthest off each time that it fails.
fn insist(problem: &Problem, start: &Layout, goals: &[Goal]) -> Option<Layout> {
    let mut hard: Vec<_> = goals.iter().copied().filter(|&goal| obstacle(problem, start, goal).is_none()).collect();
    while !hard.is_empty() {
        let mut descent = Descent::new(problem, start.clone(), goals, &hard);
        if meet(&mut descent) {
            return Some(descent.market.layout);
        }
        if problem.budget.is_finite() && descent.market.layout.copied > problem.budget / 2.0 {
            return None;
        }
        let excess: Vec<_> = hard.iter().map(|&goal| descent.excess(goal)).collect();
        hard.remove((0..hard.len()).max_by(|&a, &b| excess[a].total_cmp(&excess[b]))?);
    }
    None
}

/// Keeps the goals that are met, and draws the rest closer. The pull starts weak, so that the best values come first
/// and a byte budget goes to them.
fn improve(problem: &Problem, start: &Scored, goals: &[Goal]) -> Layout {
    let met: Vec<_> = goals.iter().copied().filter(|goal| !start.unmet.contains(goal)).collect();
    let kept = if problem.budget.is_finite() { &[][..] } else { &met };
    let mut descent = Descent::new(problem, start.layout.clone(), goals, kept);
    let steps = if problem.budget.is_finite() { 32 } else { 6 };
    for step in 1..=steps {
        let stiffness = SOFT * 0.002_f64.powf(1.0 - f64::from(step) / f64::from(steps));
        for &goal in goals.iter().filter(|&&goal| goal != Goal::TopicSpread) {
            descent.market.penalty.reset(goal as usize, stiffness);
        }
        descent.polish(if step == steps { 8 } else { 1 });
    }
    descent.market.layout
}

/// Chooses the destinations of moves that are needed anyway: inside the bands if that can be, and else near them.
fn retarget(problem: &Problem, start: Layout, goals: &[Goal]) -> Layout {
    let mut centring = Descent::new(problem, start, goals, &[]);
    centring.market.penalty = Penalty::centred(problem, &centring.market.layout, goals, SOFT);
    centring.polish(6);
    let mut descent = Descent::new(problem, centring.market.layout.clone(), goals, goals);
    descent.reset(SOFT);
    if descent.close_in(SOFT, 16) { descent.market.layout } else { centring.market.layout }
}

/// Looks for the cheapest layout that meets the hard goals, and leaves the best that it finds in `descent`.
fn meet(descent: &mut Descent) -> bool {
    let parts = descent.active.len();
    let effort = (30 * parts * parts).min(600_000);
    let sweeps = (400_000 / parts.max(1)).min(parts / 2).clamp(8, 200);
    let (from, to) = (3.0, 300.0);
    let mut best: Option<Layout> = None;
    descent.reset(from);
    loop {
        descent.anneal(from, to, sweeps);
        let feasible = descent.close_in(to, 30);
        if feasible {
            let prices = descent.market.penalty.clone();
            descent.polish(3);
            if descent.is_feasible() && best.as_ref().is_none_or(|best| descent.market.layout.cost < best.cost) {
                best = Some(descent.market.layout.clone());
            }
            descent.market.penalty = prices;
        }
        if descent.visits + sweeps * parts >= effort {
            break;
        }
        descent.reset(from);
    }
    best.inspect(|best| descent.restore(best)).is_some()
}
