//! One pass of planning: fix what the rules demand, then balance.

use super::{
    Impossible,
    advice::{self, Reasons},
    constraints::{Blocked, ConstraintSolver, Forced},
    layout::Layout,
    problem::Problem,
    search::{LARGE, search},
};
use crate::{
    load::{
        bands::Bands,
        brokers::BrokerLoads,
        demand::{MEASURES, copy_size},
        skip,
    },
    model::{
        ids::{BrokerId, named},
        plan::{Kind, Move, PlanRequest, Purpose},
        rules::{Goal, Rules},
        snapshot::{Partition, Snapshot, Topic},
        units::Bytes,
    },
};

/// A plan that copies less than this many grains of rounding is made again with a grain so many times finer,
/// and if it still does, with true sizes.
const FEW_GRAINS: f64 = 128.0;
const FINER: f64 = 32.0;

/// What it did to a search that sizes were rounded.
enum Rounding {
    Harmless,
    /// The errors may be a good part of what the plan copies.
    Coarse,
    /// Room, budget or band is so close that true sizes would lead to another verdict.
    Decisive,
}

pub struct Attempt {
    /// In the snapshot's order. Those for balance do not yet name their goal.
    pub moves: Vec<Move>,
    /// Whether every goal and rule is met, so that another attempt could find nothing.
    pub is_final: bool,
    pub reasons: Reasons,
    /// Goals whose load was noise on every broker, and that these moves would leave outside their bands.
    pub upset: Vec<Goal>,
}

/// The goals that this kind of plan can move, and whose loads are known and more than noise.
pub fn pursued(snapshot: &Snapshot, rules: &Rules, kind: Kind, cluster: &BrokerLoads) -> Vec<Goal> {
    let any_shared = snapshot.topics.iter().any(Topic::moves_freely);
    let in_reach =
        |goal: Goal| kind != Kind::Leadership || goal.follows_leaders() || (any_shared && goal != Goal::Disk);
    let goals = rules.goals.iter().filter(|&(&goal, band)| in_reach(goal) && skip(cluster, goal, band).is_none());
    goals.map(|(&goal, _)| goal).collect()
}

pub fn attempt(
    snapshot: &Snapshot,
    rules: &Rules,
    request: &PlanRequest,
    cluster: &BrokerLoads,
    is_first: bool,
) -> Result<Attempt, Impossible> {
    let problem = || Problem::new(snapshot, rules, request, cluster);
    let pursue = |goals: &[Goal]| {
        let rounded = |finer| {
            let mut rounded = problem();
            rounded.round_sizes(finer);
            solve(rounded, goals, is_first)
        };
        let solved = match rounded(1.0) {
            Ok((_, Rounding::Coarse)) => rounded(FINER),
            solved => solved,
        };
        match solved {
            Ok((attempt, Rounding::Harmless)) => Ok(attempt),
            _ => Ok(solve(problem(), goals, is_first)?.0),
        }
    };
    let mut goals = pursued(snapshot, rules, request.kind, cluster);
    let first = pursue(&goals)?;
    if first.upset.is_empty() {
        return Ok(first);
    }
    // Or the next plan would serve them, and undo this one.
    goals.extend(first.upset);
    goals.sort();
    pursue(&goals)
}

fn solve(mut problem: Problem, goals: &[Goal], is_first: bool) -> Result<(Attempt, Rounding), Impossible> {
    let Problem { snapshot, rules, request, cluster, .. } = problem;
    let (layout, forced) = ConstraintSolver::new(&mut problem, goals).run(is_first);
    if is_first {
        refuse_impossible_drain(&forced, request.has_spent)?;
    }
    // Replicas that a rule has added, removed or rebuilt change the shares.
    let ruled = cluster.after(snapshot, &moves(&problem, &layout, &forced));
    let mut problem: Problem = problem;
    problem.members = &ruled.members;
    let (layout, seems_met) = search(&problem, layout, goals);
    let moves = moves(&problem, &layout, &forced);
    let after = cluster.after(snapshot, &moves);
    let met = seems_met && (!request.kind.balances() || goals.iter().all(|&goal| is_in_band(&after, rules, goal)));
    let loads = || (0..after.loads.len()).flat_map(|at| (0..MEASURES.len()).map(move |measure| (at, measure)));
    let limit = |at: usize, measure: usize| cluster.members[at].limit[measure];
    let within_limits = loads().all(|(at, measure)| after.loads[at][measure] <= limit(at, measure));
    let sizes = || moves.iter().map(|step| step.bytes.0 as f64).filter(|&bytes| bytes > 0.0);
    let is_sound = (met == seems_met || !moves.is_empty())
        && (sizes().sum::<f64>() <= problem.budget || sizes().count() == usize::from(!request.has_spent))
        && loads().all(|(at, m)| after.loads[at][m] <= limit(at, m).max(cluster.loads[at][m]) * (1.0 + 1e-9));
    let is_small = |bytes: f64| bytes > 0.0 && bytes < FEW_GRAINS * problem.grain;
    let rounding = match is_sound {
        false => Rounding::Decisive,
        true if is_first && problem.parts.len() <= LARGE && is_small(sizes().sum()) => Rounding::Coarse,
        true => Rounding::Harmless,
    };
    // A load that was noise on every broker may no longer be.
    let goals_after = pursued(snapshot, rules, request.kind, &after);
    let is_upset = |goal: &Goal| request.kind.balances() && !goals.contains(goal) && !is_in_band(&after, rules, *goal);
    problem.members = &after.members;
    let attempt = Attempt {
        is_final: met
            && within_limits
            && forced.blocked.is_empty()
            && forced.dir_moves.is_empty()
            && goals_after == goals,
        upset: goals_after.into_iter().filter(is_upset).collect(),
        reasons: Reasons::new(&problem, &layout, &forced, if met { &[] } else { goals }),
        moves,
    };
    Ok((attempt, rounding))
}

/// For a goal that is a sum over replicas; the search has the last word on any other.
fn is_in_band(cluster: &BrokerLoads, rules: &Rules, goal: Goal) -> bool {
    let Some(measure) = MEASURES.iter().position(|&other| other == goal) else { return true };
    let bands = Bands::new(&cluster.members, &cluster.loads, measure, rules.goals[&goal].tolerance_percent);
    cluster.loads.iter().enumerate().all(|(at, load)| bands.contains(at, load[measure]))
}

/// A drain that only the budget holds back goes on in the next plan, provided that this one makes a start.
fn refuse_impossible_drain(forced: &Forced, has_spent: bool) -> Result<(), Impossible> {
    let started = has_spent || !forced.purposes.is_empty();
    let causes = forced
        .blocked
        .iter()
        .filter(|&(&(purpose, cause), _)| purpose == Purpose::Drain && !(cause == Blocked::Budget && started));
    let causes: Vec<_> = causes.map(|(&(purpose, cause), ids)| advice::blocked(purpose, cause, ids)).collect();
    if causes.is_empty() {
        return Ok(());
    }
    let message = format!("cannot drain {}: {}", named(&forced.undrained), causes.join(" "));
    Err(Impossible { brokers: forced.undrained.iter().copied().collect(), message })
}

fn moves(problem: &Problem, layout: &Layout, forced: &Forced) -> Vec<Move> {
    let changed = |&index: &usize| !layout.is_unchanged(problem, index) || forced.dir_moves.contains_key(&index);
    let mut moves = Vec::with_capacity((0..problem.parts.len()).filter(changed).count());
    for index in (0..problem.parts.len()).filter(changed) {
        let part = &problem.parts[index];
        let replicas: Vec<_> =
            layout.replicas(problem, index).iter().map(|&replica| problem.member(replica).id).collect();
        let serves = forced.purposes.get(&index).copied().unwrap_or(Purpose::Goal(Goal::Replicas));
        let mut step = new_move(problem.topic_of(part), part.source, &replicas, serves);
        // A demotion needs no copy, and one that passed for it would pass every gate.
        if serves == Purpose::Demote && step.copies() {
            step.serves = Purpose::Goal(Goal::Replicas);
        }
        if let Some(dirs) = forced.dir_moves.get(&index) {
            step.bytes = part.source.log_on(dirs.broker).map(|log| log.size_bytes).unwrap_or_default();
            step.dirs = Some(Box::new(dirs.clone()));
        }
        moves.push(step);
    }
    moves
}

/// The move to these replicas, whose first is to lead. The others keep their order, and a new one takes the place of
/// one that leaves, so that the same brokers stay next in line to lead.
pub fn new_move(topic: &Topic, partition: &Partition, replicas: &[BrokerId], serves: Purpose) -> Move {
    let from = &partition.replicas;
    let mut gained = replicas.iter().copied().filter(|id| !from.contains(id));
    let copies = gained.clone().count() as u64;
    let mut to = Vec::with_capacity(replicas.len());
    to.extend(from.iter().filter_map(|id| if replicas.contains(id) { Some(*id) } else { gained.next() }));
    to.extend(gained);
    if let Some(leader) = to.iter().position(|id| Some(id) == replicas.first()) {
        to.swap(0, leader);
    }
    Move {
        topic: topic.name.clone(),
        topic_id: topic.id.clone(),
        partition: partition.partition,
        from: from.clone(),
        to,
        bytes: Bytes(copy_size(topic, partition).unwrap_or_default().0.saturating_mul(copies)),
        serves,
        storage: topic.storage,
        dirs: None,
        new_dirs: Vec::new(),
    }
}
