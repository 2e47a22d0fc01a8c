//! One pass of planning: fix what the rules demand, then balance.

use super::{
    Impossible,
    advice::{self, Reasons},
    constraints::{Blocked, ConstraintSolver, Forced},
    layout::Layout,
    problem::Problem,
    search::search,
};
use crate::{
    load::{
        brokers::BrokerLoads,
        demand::{MEASURES, copy_size},
        skip,
    },
    model::{
        ids::{BrokerId, named},
        plan::{Kind, Move, PlanRequest, Purpose},
        rules::{Goal, Rules},
        snapshot::{Partition, Snapshot, Storage, Topic},
        units::Bytes,
    },
};

pub struct Attempt {
    /// In the snapshot's order. Those for balance do not yet name their goal.
    pub moves: Vec<Move>,
    /// Whether every goal and rule is met, so that another attempt could find nothing.
    pub is_final: bool,
    pub reasons: Reasons,
}

/// The goals that this kind of plan can move, and whose loads are known and more than noise.
pub fn pursued(snapshot: &Snapshot, rules: &Rules, kind: Kind, cluster: &BrokerLoads) -> Vec<Goal> {
    let any_shared = snapshot.topics.iter().any(|topic| topic.storage == Storage::Shared);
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
    let goals = pursued(snapshot, rules, request.kind, cluster);
    let mut problem = Problem::new(snapshot, rules, request, cluster);
    let (layout, forced) = ConstraintSolver::new(&mut problem, &goals).run(is_first);
    if is_first {
        refuse_impossible_drain(&forced)?;
    }
    let (layout, met) = search(&problem, layout, &goals);
    let within_limits = problem
        .members
        .iter()
        .zip(&layout.loads)
        .all(|(member, load)| (0..MEASURES.len()).all(|measure| load[measure] <= member.limit[measure]));
    let moves = moves(&problem, &layout, &forced);
    // A load that was noise on every broker may no longer be.
    let same_goals = || pursued(snapshot, rules, request.kind, &cluster.after(snapshot, &moves)) == goals;
    Ok(Attempt {
        is_final: met && within_limits && forced.blocked.is_empty() && forced.dir_moves.is_empty() && same_goals(),
        reasons: Reasons::new(&problem, &layout, &forced, if met { &[] } else { &goals }),
        moves,
    })
}

/// A drain that only the budget holds back goes on in the next plan, provided that this one makes a start.
fn refuse_impossible_drain(forced: &Forced) -> Result<(), Impossible> {
    let started = !forced.purposes.is_empty();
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
    }
}
