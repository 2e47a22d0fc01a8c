//! Which goals to insist on, how hard to try, and whether the result is worth its bytes.

use super::{
    descent::{Descent, SOFT},
    exact,
    layout::Layout,
    noise::{is_noise, move_inside, wander},
    obstacle::obstacle,
    penalty::Penalty,
    portion::portion,
    problem::Problem,
    thrift::save_bytes,
};
use crate::{
    load::demand::{DISK, Load},
    model::{rules::Goal, units::GIB},
};

/// What it is worth to meet a goal, in shares copied for each broker.
const GOAL_WORTH: f64 = 3.0;
/// Short of meeting a goal, a plan must bring some broker closer to its band by this part of a share.
const LEAST_PROGRESS: f64 = 0.02;

/// A search that ends within this squared distance of the bands, which is 3% of a share, gets more tries.
const NEAR_MISS: f64 = 1e-3;

/// With more partitions than this there is no time to move inside the bands afterwards, and loads wander little. So the
/// search aims inside from the start, by at most this part of a share.
pub const LARGE: usize = 20_000;
const LARGE_INSET: f64 = 0.001;

/// The partitions that branch and bound may look at: for each GiB that it could save, and the least and most in all.
const EXACT_WORK_PER_GIB: f64 = 100_000.0;
const EXACT_WORK: (f64, f64) = (50_000.0, 20_000_000.0);

/// A layout, and what speaks against it.
struct Scored {
    layout: Layout,
    unmet: Vec<Goal>,
    score: f64,
}

/// Balances the layout that the rules have left. Also says whether every goal is met.
pub fn search(problem: &Problem, start: Layout, goals: &[Goal]) -> (Layout, bool) {
    if !problem.request.kind.balances() {
        return (retarget(problem, start, goals), true);
    }
    let start = score(problem, start, goals);
    match balance(problem, &start, goals) {
        None => (start.layout, start.unmet.is_empty()),
        Some(whole) if whole.layout.copied > problem.budget.max(start.layout.copied) => {
            let part = score(problem, portion(problem, start.layout, &whole.layout, goals), goals);
            (part.layout, part.unmet.is_empty())
        }
        Some(whole) => (whole.layout, whole.unmet.is_empty()),
    }
}

/// A better layout, whatever the budget, if there is one that is worth its bytes.
fn balance(problem: &Problem, start: &Scored, goals: &[Goal]) -> Option<Scored> {
    let is_forced = start.layout.cost > 0.0;
    if start.unmet.is_empty() && !is_forced {
        return None;
    }
    let wander = wander(problem, &start.layout);
    if !is_forced && start.unmet.iter().all(|goal| goal.follows_leaders()) && can_copy(problem) {
        let mut leaders_only = Descent::new(problem, start.layout.clone(), goals, goals);
        leaders_only.pricer.copies = false;
        if goals.iter().all(|&goal| obstacle(problem, &start.layout, goal).is_none()) && meet(&mut leaders_only) {
            move_inside(&mut leaders_only, &wander, 0.0);
            return Some(score(problem, leaders_only.pricer.layout, goals));
        }
    }
    let mut best = insist(problem, &start.layout, goals, &wander).map(|layout| score(problem, layout, goals));
    if best.as_ref().is_none_or(|best| !best.unmet.is_empty()) {
        let cautious = score(problem, improve(problem, start, goals, &wander), goals);
        best = best.filter(|best| best.score < cautious.score).or(Some(cautious));
    }
    // What rules force is not noise.
    best.filter(|best| {
        let was_noise = |goal: &&Goal| !best.unmet.contains(goal) && is_noise(problem, &start.layout, **goal, &wander);
        let from_noise =
            start.unmet.iter().filter(was_noise).filter(|_| !is_forced).count() as f64 * worth_of_a_goal(problem);
        best.unmet.is_empty()
            || (best.score + from_noise < start.score
                && (is_forced || progresses(problem, start, best, goals, &wander)))
    })
}

fn can_copy(problem: &Problem) -> bool {
    problem.parts.iter().any(|part| part.movable && !part.demand.shared)
}

fn worth_of_a_goal(problem: &Problem) -> f64 {
    GOAL_WORTH * problem.members.len() as f64
}

fn score(problem: &Problem, layout: Layout, goals: &[Goal]) -> Scored {
    let mut descent = Descent::new(problem, layout, goals, &[]);
    let mut unmet = Vec::new();
    let mut score = descent.pricer.layout.cost;
    for &goal in goals {
        let excess = descent.excess(goal);
        if excess > 0.0 {
            unmet.push(goal);
            score += worth_of_a_goal(problem) + excess * SOFT / 2.0;
        }
    }
    Scored { layout: descent.pricer.layout, unmet, score }
}

/// Whether the gain is more than the noise of a measurement would bring.
fn progresses(problem: &Problem, before: &Scored, after: &Scored, goals: &[Goal], wander: &Load) -> bool {
    let bands = Penalty::new(problem, &before.layout, goals, SOFT);
    before.unmet.iter().any(|&goal| {
        if goal == Goal::TopicSpread {
            let excess = |layout: &Layout| Descent::new(problem, layout.clone(), goals, &[]).excess(goal);
            return excess(&after.layout) < excess(&before.layout);
        }
        let mut pairs = bands.excess(&before.layout, goal as usize).zip(bands.excess(&after.layout, goal as usize));
        let least = LEAST_PROGRESS.max(2.0 * wander[goal as usize]);
        let is_met = !after.unmet.contains(&goal) && !is_noise(problem, &before.layout, goal, wander);
        is_met || pairs.any(|(before, after)| before - after >= least)
    })
}

/// Meets as many goals as it can, giving up the one that is furthest off each time that it fails.
fn insist(problem: &Problem, start: &Layout, goals: &[Goal], wander: &Load) -> Option<Layout> {
    let mut hard: Vec<_> = goals.iter().copied().filter(|&goal| obstacle(problem, start, goal).is_none()).collect();
    while !hard.is_empty() {
        let mut descent = Descent::new(problem, start.clone(), goals, &hard);
        let is_large = descent.partitions() > LARGE;
        if is_large {
            descent.pricer.penalty.inset = wander.map(|wander| wander.min(LARGE_INSET));
        }
        let mut is_met = meet(&mut descent);
        descent.pricer.penalty.inset = Load::default();
        is_met = is_met || descent.is_feasible();
        if descent.all_hard && exact::applies(problem, goals) {
            is_met = solve_exactly(&mut descent, start, goals, is_met);
        } else if is_met && descent.all_hard && !is_large {
            save_bytes(&mut descent, start, goals);
        }
        if is_met {
            if !is_large {
                move_inside(&mut descent, wander, start.copied);
            }
            return Some(descent.pricer.layout);
        }
        let excess: Vec<_> = hard.iter().map(|&goal| descent.excess(goal)).collect();
        hard.remove((0..hard.len()).max_by(|&a, &b| excess[a].total_cmp(&excess[b]))?);
    }
    None
}

/// Replaces the layout in `descent` if branch and bound finds a better one, and says whether the goals are met.
fn solve_exactly(descent: &mut Descent, start: &Layout, goals: &[Goal], is_met: bool) -> bool {
    let known = descent.pricer.layout.clone();
    let bytes = if is_met { known.copied } else { f64::INFINITY };
    let at_stake = bytes.min(start.loads.iter().map(|load| load[DISK]).sum()) - start.copied;
    let work = (at_stake / GIB as f64 * EXACT_WORK_PER_GIB).clamp(EXACT_WORK.0, EXACT_WORK.1);
    let Some(layout) = exact::cheaper_layout(descent.pricer.problem, start, goals, bytes, work as usize) else {
        return is_met;
    };
    // It counts bytes alone, and not what they cost between zones.
    if is_met && descent.pricer.problem.request.price_per_gib_across_zones.is_some() && layout.cost > known.cost {
        return true;
    }
    descent.restore(&layout);
    // Shares shift where the replicas of a partition differ in size.
    let holds = descent.is_feasible() && descent.trim();
    if !holds {
        descent.restore(&known);
    }
    holds || is_met
}

/// Keeps the goals that are met, and draws the rest closer. The pull starts weak, so that the best values come first.
fn improve(problem: &Problem, start: &Scored, goals: &[Goal], wander: &Load) -> Layout {
    let met: Vec<_> = goals.iter().copied().filter(|goal| !start.unmet.contains(goal)).collect();
    // A goal that only noise has upset must not be traded away, or the next plan would buy it back.
    let is_kept = |goal: &Goal| met.contains(goal) || is_noise(problem, &start.layout, *goal, wander);
    let kept: Vec<_> = goals.iter().copied().filter(is_kept).collect();
    let mut descent = Descent::new(problem, start.layout.clone(), goals, &kept);
    if kept != met && !descent.nudge() {
        descent = Descent::new(problem, start.layout.clone(), goals, &met);
    }
    let steps = 6;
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
    let is_tight = problem.brokers().any(|broker| {
        descent.pricer.penalty.band(broker).1[DISK] == problem.ceilings[broker as usize][DISK]
            && problem.member(broker).may_gain()
            && problem.member(broker).limit[DISK].is_finite()
    });
    if descent.nudge() || (is_tight && meet(&mut descent)) { descent.pricer.layout } else { centring.pricer.layout }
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
            tries: if partitions <= LARGE { 3 } else { 1 },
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
    descent.allow_overflow(true);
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
    descent.allow_overflow(false);
    best.inspect(|best| descent.restore(best)).is_some()
}
