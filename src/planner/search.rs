//! Which goals to insist on, how hard to try, and whether the result is worth its bytes.

use super::{
    descent::{Descent, SOFT},
    layout::Layout,
    obstacle::obstacle,
    penalty::Penalty,
    problem::Problem,
};
use crate::model::{rules::Goal, units::GIB};

/// What it is worth to meet a goal, in shares copied for each broker.
const GOAL_WORTH: f64 = 3.0;
/// Short of meeting a goal, a plan must bring some broker closer to its band by this part of a share.
const LEAST_PROGRESS: f64 = 0.02;

/// A search that ends within this squared distance of the bands, which is 3% of a share, gets more tries.
const NEAR_MISS: f64 = 1e-3;

/// A layout, and what speaks against it.
struct Scored {
    layout: Layout,
    unmet: Vec<Goal>,
    score: f64,
}

/// Balances the layout that the rules have left. Also says whether every goal is met.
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
        leaders_only.pricer.copies = false;
        if goals.iter().all(|&goal| obstacle(problem, &start.layout, goal).is_none()) && meet(&mut leaders_only) {
            return (leaders_only.pricer.layout, true);
        }
    }
    let mut best = insist(problem, &start.layout, goals).map(|layout| score(problem, layout, goals));
    if best.as_ref().is_none_or(|best| !best.unmet.is_empty()) {
        let cautious = score(problem, improve(problem, &start, goals), goals);
        best = best.filter(|best| best.score < cautious.score).or(Some(cautious));
    }
    // What rules force is not noise, and neither is the little that a small budget buys on a large cluster.
    let is_due = |best: &Scored| start.layout.cost > 0.0 || best.layout.copied > problem.budget / 2.0;
    let worthwhile = |best: &Scored| {
        best.unmet.is_empty()
            || (best.score < start.score && (is_due(best) || progresses(problem, &start, best, goals)))
    };
    let chosen = best.filter(worthwhile).unwrap_or(start);
    (chosen.layout, chosen.unmet.is_empty())
}

fn can_copy(problem: &Problem) -> bool {
    problem.parts.iter().any(|part| part.movable && !part.demand.shared)
}

fn score(problem: &Problem, layout: Layout, goals: &[Goal]) -> Scored {
    let mut descent = Descent::new(problem, layout, goals, &[]);
    let mut unmet = Vec::new();
    let mut score = descent.pricer.layout.cost;
    for &goal in goals {
        let excess = descent.excess(goal);
        if excess > 0.0 {
            unmet.push(goal);
            score += GOAL_WORTH * problem.members.len() as f64 + excess * SOFT / 2.0;
        }
    }
    Scored { layout: descent.pricer.layout, unmet, score }
}

/// Whether the gain is more than the noise of a measurement would bring.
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
            return Some(descent.pricer.layout);
        }
        if problem.budget.is_finite() && descent.pricer.layout.copied > problem.budget / 2.0 {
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
            descent.pricer.penalty.reset(goal as usize, stiffness);
        }
        descent.polish(if step == steps { 8 } else { 1 });
    }
    descent.pricer.layout
}

/// Chooses the destinations of moves that are needed anyway: inside the bands if that can be, and else near them.
fn retarget(problem: &Problem, start: Layout, goals: &[Goal]) -> Layout {
    let mut centring = Descent::new(problem, start, goals, &[]);
    centring.pricer.penalty = Penalty::centred(problem, &centring.pricer.layout, goals, SOFT);
    centring.polish(6);
    let mut descent = Descent::new(problem, centring.pricer.layout.clone(), goals, goals);
    if descent.nudge() { descent.pricer.layout } else { centring.pricer.layout }
}

/// How one try runs. Work is counted in partitions priced and never in time, so that a plan repeats.
struct Schedule {
    sweeps: usize,
    first_stiffness: f64,
    last_stiffness: f64,
    pairs: usize,
    /// Tries before a goal is given up.
    tries: usize,
}

impl Schedule {
    fn new(partitions: usize, mean_cost: f64) -> Self {
        Self {
            sweeps: if partitions > 100_000 { 4 } else { (200_000 / partitions).min(partitions / 2).clamp(6, 100) },
            // A large cluster has time for few sweeps, and its loads are so fine that it needs no gentle start.
            first_stiffness: (partitions as f64 / 10_000.0).clamp(0.3, 10.0),
            // By then even a mean partition has been placed.
            last_stiffness: (1.0 / mean_cost).clamp(10.0, 300.0),
            pairs: if partitions <= 500 { (2 * partitions).min(20_000 / partitions) } else { 0 },
            tries: if partitions <= 20_000 { 3 } else { 1 },
        }
    }
}

/// The work that it is worth to look for a cheaper layout than one that copies this many bytes by choice.
fn effort(partitions: usize, bytes: f64) -> usize {
    let for_the_bytes = if bytes >= GIB as f64 { 200 * partitions } else { 0 };
    (3 * partitions * partitions).max(for_the_bytes).min(300_000)
}

/// Looks for the cheapest layout that meets the hard goals, and leaves the best that it finds in `descent`.
fn meet(descent: &mut Descent) -> bool {
    let (partitions, forced) = (descent.partitions(), descent.pricer.layout.copied);
    if partitions == 0 {
        return descent.is_feasible();
    }
    let schedule = Schedule::new(partitions, descent.pricer.problem.mean_cost);
    let (mut best, mut closest) = (None::<Layout>, f64::INFINITY);
    let keep_if_best = |descent: &mut Descent, best: &mut Option<Layout>| {
        if descent.is_feasible() && best.as_ref().is_none_or(|best| descent.pricer.layout.cost < best.cost) {
            *best = Some(descent.pricer.layout.clone());
        }
    };
    for tried in 1.. {
        descent.anneal(schedule.first_stiffness, schedule.last_stiffness, schedule.sweeps);
        if descent.close_in(schedule.last_stiffness) {
            descent.polish(2);
        }
        keep_if_best(descent, &mut best);
        descent.try_pairs(schedule.pairs);
        keep_if_best(descent, &mut best);
        closest = closest.min(descent.distance());
        let tries = schedule.tries * if descent.all_hard && closest < NEAR_MISS { 3 } else { 1 };
        let is_done = best.as_ref().map_or(tried >= tries, |best| {
            let chosen = if descent.all_hard { best.copied - forced } else { 0.0 };
            descent.visits + schedule.sweeps * partitions >= effort(partitions, chosen)
        });
        if is_done {
            break;
        }
    }
    best.inspect(|best| descent.restore(best)).is_some()
}
