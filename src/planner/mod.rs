//! Turns a snapshot and rules into a plan. Deterministic. `docs/planning.md` describes the method.

mod advice;
mod attempt;
mod bound;
pub mod check;
mod constraints;
mod cost;
mod descent;
mod destination;
mod exact;
mod failover;
mod forecast;
mod freedom;
pub mod given;
mod knapsack;
mod layout;
mod limits;
mod log_dirs;
pub mod new_logs;
mod noise;
mod obstacle;
mod order;
mod penalty;
mod portion;
mod prices;
mod pricing;
mod problem;
pub mod risks;
mod room;
mod search;
mod tabu;
#[cfg(test)]
mod tests;
mod thrift;
mod topic_counts;
mod uneven;
mod warnings;
pub mod what_if;

use std::collections::{BTreeMap, BTreeSet};

pub use self::forecast::forecast;
use self::{
    advice::Reasons,
    attempt::{Attempt, attempt, new_move, pursued},
    bound::{PlanFacts, lower_bound},
    order::MoveRanking,
};
use crate::{
    load::{
        GoalLoad,
        brokers::{BrokerLoads, is_offline},
        fill::fills_after,
        finder::located,
        goal_load, ignored_goals, is_displaced, skip,
        unmet::unmet_rules,
    },
    model::{
        disks::keep_fullest,
        ids::{BrokerId, PartitionId},
        plan::{BrokerOutcome, Cost, GoalOutcome, Kind, Move, Plan, PlanRequest, Purpose},
        rules::{Goal, Rules},
        snapshot::Snapshot,
        units::Bytes,
    },
    planner::check::{Violation, check_moves},
};

/// Each attempt that finds something lowers a score, so that few are ever needed.
const MOST_ATTEMPTS: usize = 12;

/// Keeps a plan of a large cluster inside its resource.
const MOST_DISKS: usize = 300;

/// A drain that the cluster has no room for.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct Impossible {
    /// The draining brokers that it concerns.
    pub brokers: Vec<BrokerId>,
    pub message: String,
}

pub fn plan(snapshot: &Snapshot, rules: &Rules, request: &PlanRequest) -> Result<Plan, Impossible> {
    let drains = matches!(request.kind, Kind::Drain | Kind::Fill | Kind::Balance);
    let before = BrokerLoads::new(snapshot, rules, request.horizon);
    let mut plan = match drains && !rules.drain_log_dirs.is_empty() {
        true => log_dirs::plan_with_drains(snapshot, rules, request)?,
        false => plan_brokers(snapshot, rules, request, &before)?,
    };
    log_dirs::even_out(&mut plan, snapshot, rules, request);
    failover::add_to(&mut plan, snapshot, rules, request, &before);
    if plan.moves.iter().any(|step| step.dirs.is_some()) {
        plan.cost =
            Cost { lower_bound_bytes: plan.cost.lower_bound_bytes, ..cost::cost(snapshot, request, &plan.moves) };
    }
    describe(&mut plan, snapshot, rules, &before);
    Ok(plan)
}

/// Adds what follows from the moves, whoever has chosen them.
fn describe(plan: &mut Plan, snapshot: &Snapshot, rules: &Rules, before: &BrokerLoads) {
    plan.traffic_source = snapshot.traffic_source.filter(|_| plan.uses_traffic());
    plan.risks = risks::risks(snapshot, &plan.moves);
    let ignored: Vec<_> = ignored_goals(rules, before).collect();
    if !ignored.is_empty() {
        plan.ignored_goals = outcomes(snapshot, rules, before, &plan.moves, ignored);
    }
    plan.disks = fills_after(snapshot, rules, &plan.moves, &new_logs::dirs_of_new_replicas(snapshot, rules, plan));
    keep_fullest(&mut plan.disks, MOST_DISKS);
}

fn outcomes(
    snapshot: &Snapshot,
    rules: &Rules,
    before: &BrokerLoads,
    moves: &[Move],
    goals: Vec<Goal>,
) -> Vec<GoalOutcome> {
    let after = before.after(snapshot, moves);
    let loads = |goal| (goal_load(snapshot, rules, before, &[], goal), goal_load(snapshot, rules, &after, moves, goal));
    goals.into_iter().map(loads).map(|(before, after)| outcome(&before, &after)).collect()
}

/// Which brokers hold and lead each partition.
fn plan_brokers(
    snapshot: &Snapshot,
    rules: &Rules,
    request: &PlanRequest,
    before: &BrokerLoads,
) -> Result<Plan, Impossible> {
    let Attempt { mut moves, reasons, .. } = plan_until_final(snapshot, rules, request, before)?;
    let elections = elections(snapshot, rules, request, before, &moves);
    moves.extend(elections);
    let after = before.after(snapshot, &moves);

    let judged = rules.goals.iter().filter(|&(&goal, band)| skip(before, goal, band).is_none());
    let loads: Vec<_> = judged.map(|(&goal, _)| goal_load(snapshot, rules, &after, &moves, goal)).collect();
    let goals: Vec<_> =
        loads.iter().map(|load| outcome(&goal_load(snapshot, rules, before, &[], load.goal), load)).collect();
    let facts = PlanFacts { snapshot, rules, request, before, after: &after, moves: &moves, goals: &goals };
    let cost = Cost { lower_bound_bytes: lower_bound(&facts), ..cost::cost(snapshot, request, &moves) };
    let pursued = pursued(snapshot, rules, request.kind, before);
    let advice = advise(&facts, reasons, &loads, &pursued, cost.bytes_to_copy);
    let warnings = warnings::warnings(snapshot, rules, request, before, &moves);

    MoveRanking::new(snapshot, rules, [before, &after], request.horizon, &pursued).order(&mut moves);
    Ok(Plan { goals, advice, warnings, ..Plan::new(request.kind, moves, cost) })
}

/// Where something stays unmet, plans again on the cluster as it will be, and folds what that finds into the same plan.
/// So planning again after the plan has run finds nothing.
fn plan_until_final(
    snapshot: &Snapshot,
    rules: &Rules,
    request: &PlanRequest,
    before: &BrokerLoads,
) -> Result<Attempt, Impossible> {
    let mut whole = attempt(snapshot, rules, request, before, true)?;
    let mut held = BTreeSet::new();
    for _ in 1..MOST_ATTEMPTS {
        let spent: Bytes = whole.moves.iter().map(|step| step.bytes).sum();
        let budget = rules.max_bytes_per_plan.filter(|_| request.kind >= Kind::Drain);
        let is_spent = budget.is_some_and(|budget| spent.0 > budget.0 - budget.0 / 10);
        if whole.is_final || whole.moves.is_empty() || is_spent {
            break;
        }
        let more = next_attempt(snapshot, rules, request, before, &whole.moves, &held)?;
        // A replica that left a broker and came back would in truth stay as it is, however far behind.
        let returns = located(snapshot, &more.moves).filter(|(step, (_, partition))| {
            let is_unfit = |id| !partition.isr().contains(&id) || request.evicted.contains(&(step.id(), id));
            step.gained().any(|id| partition.replicas.contains(&id) && is_unfit(id))
        });
        let returns: Vec<_> = returns.map(|(step, _)| step.id()).collect();
        if !returns.is_empty() {
            held.extend(returns);
            continue;
        }
        let moves = merge(snapshot, &whole.moves, &more.moves);
        if moves == whole.moves {
            whole.reasons = more.reasons;
            break;
        }
        // Two legal steps are not always a legal single one.
        let cost = cost::cost(snapshot, request, &moves);
        let merged = Plan::new(request.kind, moves, cost);
        match check_moves(snapshot, rules, request, &merged) {
            Ok(()) => whole = Attempt { moves: merged.moves, ..more },
            Err(Violation::Move(id, _)) if !held.contains(&id) => held.extend([id]),
            Err(_) => break,
        }
    }
    Ok(whole)
}

fn next_attempt(
    snapshot: &Snapshot,
    rules: &Rules,
    request: &PlanRequest,
    before: &BrokerLoads,
    moves: &[Move],
    held: &BTreeSet<PartitionId>,
) -> Result<Attempt, Impossible> {
    let spent: Bytes = moves.iter().map(|step| step.bytes).sum();
    let rules = Rules { max_bytes_per_plan: rules.max_bytes_per_plan.map(|budget| budget - spent), ..rules.clone() };
    let mut request = PlanRequest { has_spent: request.has_spent || spent > Bytes(0), ..request.clone() };
    request.left_alone.extend(moves.iter().filter(|step| step.dirs.is_some()).map(Move::id));
    request.left_alone.extend(held.iter().cloned());
    let elections = elections(snapshot, &rules, &request, before, moves);
    let next = forecast(snapshot, &rules, request.horizon, &[moves, &elections].concat());
    attempt(&next, &rules, &request, &BrokerLoads::new(&next, &rules, request.horizon), false)
}

fn merge(snapshot: &Snapshot, first: &[Move], second: &[Move]) -> Vec<Move> {
    let mut merged: BTreeMap<_, _> = first.iter().map(|step| (step.id(), step.clone())).collect();
    for (step, (topic, partition)) in located(snapshot, second) {
        let earlier = merged.remove(&step.id());
        let copies = step.copies() || earlier.as_ref().is_some_and(Move::copies);
        let purposes = earlier.iter().chain([step]).map(|it| it.serves);
        let serves = purposes.filter(|&it| !copies || it != Purpose::Demote).min().unwrap_or(step.serves);
        let whole = new_move(topic, partition, &step.to, serves);
        if whole.from != whole.to {
            merged.insert(step.id(), whole);
        }
    }
    merged.into_values().collect()
}

/// For partitions with no other move whose preferred leader should lead and does not.
fn elections(
    snapshot: &Snapshot,
    rules: &Rules,
    request: &PlanRequest,
    cluster: &BrokerLoads,
    moves: &[Move],
) -> Vec<Move> {
    let mut elections = Vec::new();
    for (topic, partition) in snapshot.partitions().filter(|(_, partition)| is_displaced(partition, cluster)) {
        let id = PartitionId::new(&topic.name, partition.partition);
        let demotes = partition.leader().is_some_and(|leader| rules.demote.contains(&leader));
        let due = request.kind.balances() || (request.kind == Kind::Demote && demotes);
        let left_alone = partition.moving.is_some()
            || is_offline(snapshot, partition)
            || request.left_alone.contains(&id)
            || rules.keeps_leaders(topic);
        if due && !left_alone && moves.binary_search_by_key(&id, Move::id).is_err() {
            let serves = if demotes { Purpose::Demote } else { Purpose::PreferredLeader };
            elections.push(new_move(topic, partition, &partition.replicas, serves));
        }
    }
    elections
}

fn outcome(before: &GoalLoad, after: &GoalLoad) -> GoalOutcome {
    let brokers = before.brokers.iter().zip(&after.brokers).map(|(before, after)| BrokerOutcome {
        broker: after.broker,
        before: before.load,
        after: after.load,
        low: after.low,
        high: after.high,
    });
    GoalOutcome {
        goal: after.goal,
        met: after.in_band,
        skew_before_percent: before.skew_percent,
        skew_after_percent: after.skew_percent,
        brokers: brokers.collect(),
    }
}

fn advise(facts: &PlanFacts, reasons: Reasons, loads: &[GoalLoad], pursued: &[Goal], copied: Bytes) -> Vec<String> {
    let PlanFacts { snapshot, rules, request, before, after, moves, .. } = *facts;
    let mut advice = Vec::new();
    if !request.conforms.is_empty() {
        advice.extend(unmet_rules(snapshot, rules).iter().map(ToString::to_string));
    }
    advice.extend_from_slice(&reasons.rules);
    advice.extend(advice::limits(after, request.kind));
    let frees_space = before.uses_disks && matches!(request.kind, Kind::Repair | Kind::Fill | Kind::Balance);
    if frees_space && advice::full_volumes(snapshot, rules).is_some() {
        advice.extend(advice::full_volumes(&forecast(snapshot, rules, request.horizon, moves), rules));
    }
    let largest = || snapshot.partitions().filter_map(|(_, partition)| partition.size_bytes).max().unwrap_or_default();
    let budget_binds = rules.max_bytes_per_plan.is_some_and(|budget| copied + largest() > budget);
    let unmet = loads.iter().filter(|load| !load.in_band && request.kind.balances() && pursued.contains(&load.goal));
    advice.extend(unmet.map(|load| reasons.unmet(snapshot, after, request.kind, load, budget_binds)));
    if request.kind.balances() {
        advice.extend(uneven::shares(snapshot, rules, after, pursued));
    }
    advice
}
