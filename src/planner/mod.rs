//! Turns a snapshot and rules into a plan. Deterministic. `docs/planning.md` describes the method.

mod advice;
mod bound;
mod cost;
mod descent;
mod forecast;
mod layout;
mod mend;
mod obstacle;
mod order;
mod penalty;
mod problem;
mod relieve;
mod respond;
mod round;
mod search;
mod tally;

use std::collections::BTreeMap;

use self::{
    advice::Reasons,
    bound::{Evidence, lower_bound},
    forecast::forecast,
    order::Yardstick,
    round::{Round, new_move, pursued, round},
};
use crate::model::{
    ids::{BrokerId, PartitionId},
    load::{
        GoalLoad, goal_load, is_displaced,
        ledger::{Ledger, is_offline},
        skip,
    },
    plan::{BrokerOutcome, GoalOutcome, Kind, Move, Plan, PlanRequest, Purpose},
    rules::{Goal, Rules},
    snapshot::Snapshot,
    units::Bytes,
};

/// Each round that finds something lowers a score, so that few are ever needed.
const MOST_ROUNDS: usize = 12;

/// A drain that the cluster has no room for.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct Impossible {
    /// The draining brokers that it concerns.
    pub brokers: Vec<BrokerId>,
    pub message: String,
}

pub fn plan(snapshot: &Snapshot, rules: &Rules, request: &PlanRequest) -> Result<Plan, Impossible> {
    let before = Ledger::new(snapshot, rules, request.horizon);
    let Round { mut moves, reasons, .. } = settle(snapshot, rules, request, &before)?;
    let elections = elections(snapshot, rules, request, &before, &moves);
    moves.extend(elections);

    let after = before.after(snapshot, &moves);
    let pursued = pursued(snapshot, rules, request.kind, &before);
    Yardstick::new(snapshot, rules, [&before, &after], request.horizon, &pursued).order(&mut moves);

    let judged = rules.goals.iter().filter(|&(&goal, band)| skip(&before, goal, band).is_none());
    let loads: Vec<_> = judged.map(|(&goal, _)| goal_load(snapshot, rules, &after, &moves, goal)).collect();
    let goals: Vec<_> =
        loads.iter().map(|load| outcome(&goal_load(snapshot, rules, &before, &[], load.goal), load)).collect();
    let evidence = Evidence { snapshot, rules, request, before: &before, after: &after, moves: &moves, goals: &goals };
    let mut cost = cost::cost(snapshot, request, &moves);
    cost.lower_bound_bytes = lower_bound(&evidence);
    Ok(Plan {
        kind: request.kind,
        advice: advise(&evidence, reasons, &loads, &pursued, cost.bytes_to_copy),
        warnings: advice::warnings(snapshot, rules, request, &before, &moves),
        moves,
        cost,
        goals,
    })
}

/// Where something stays unmet, plans again on the cluster as it will be, and folds what that finds into the same plan.
/// So planning again after the plan has run finds nothing.
fn settle(snapshot: &Snapshot, rules: &Rules, request: &PlanRequest, before: &Ledger) -> Result<Round, Impossible> {
    let mut whole = round(snapshot, rules, request, before, true)?;
    for _ in 1..MOST_ROUNDS {
        if whole.settled || whole.moves.is_empty() {
            break;
        }
        let spent = whole.moves.iter().map(|step| step.bytes).sum();
        let rules =
            Rules { max_bytes_per_plan: rules.max_bytes_per_plan.map(|budget| budget - spent), ..rules.clone() };
        let mut request = request.clone();
        request.set_aside.extend(whole.moves.iter().filter(|step| step.dirs.is_some()).map(Move::id));
        let mut done = elections(snapshot, &rules, &request, before, &whole.moves);
        done.extend_from_slice(&whole.moves);
        let next = forecast(snapshot, &rules, request.horizon, &done);
        let more = round(&next, &rules, &request, &Ledger::new(&next, &rules, request.horizon), false)?;
        let moves = merge(snapshot, &whole.moves, &more.moves);
        if moves == whole.moves || !keeps_limits(before, &before.after(snapshot, &moves)) {
            break;
        }
        whole = Round { moves, ..more };
    }
    Ok(whole)
}

fn merge(snapshot: &Snapshot, first: &[Move], second: &[Move]) -> Vec<Move> {
    let mut merged: BTreeMap<_, _> = first.iter().map(|step| (step.id(), step.clone())).collect();
    for step in second {
        let Some((topic, partition)) = snapshot.find(&step.id()) else { continue };
        let serves = merged.remove(&step.id()).map_or(step.serves, |earlier| earlier.serves.min(step.serves));
        let whole = new_move(topic, partition, &step.to, serves);
        if whole.from != whole.to {
            merged.insert(step.id(), whole);
        }
    }
    merged.into_values().collect()
}

/// A later round takes a replica that returns to its first broker for a new one, though its old log may be larger.
fn keeps_limits(before: &Ledger, after: &Ledger) -> bool {
    before.members.iter().zip(before.loads.iter().zip(&after.loads)).all(|(member, (before, after))| {
        (0..after.len()).all(|m| after[m] <= member.limit[m].max(before[m]) * (1.0 + 100.0 * problem::ROUNDING))
    })
}

/// For partitions with no other move whose preferred leader should lead and does not.
fn elections(snapshot: &Snapshot, rules: &Rules, request: &PlanRequest, ledger: &Ledger, moves: &[Move]) -> Vec<Move> {
    let mut elections = Vec::new();
    for (topic, partition) in snapshot.partitions().filter(|(_, partition)| is_displaced(partition, ledger)) {
        let id = PartitionId::new(&topic.name, partition.partition);
        let demotes = partition.leader().is_some_and(|leader| rules.demote.contains(&leader));
        let due = request.kind.is_routine() || (request.kind == Kind::Demote && demotes);
        let left_alone = partition.moving.is_some()
            || is_offline(snapshot, partition)
            || request.set_aside.contains(&id)
            || rules.pinned_topics.matches(&topic.name);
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

fn advise(evidence: &Evidence, reasons: Reasons, loads: &[GoalLoad], pursued: &[Goal], copied: Bytes) -> Vec<String> {
    let Evidence { snapshot, rules, request, before, after, moves, .. } = *evidence;
    let mut advice = reasons.rules.clone();
    advice.extend(advice::limits(after, request.kind));
    let relieves_volumes = before.uses_disks && matches!(request.kind, Kind::Repair | Kind::Fill | Kind::Balance);
    if relieves_volumes && advice::full_volumes(snapshot, rules).is_some() {
        advice.extend(advice::full_volumes(&forecast(snapshot, rules, request.horizon, moves), rules));
    }
    let largest = || snapshot.partitions().filter_map(|(_, partition)| partition.size_bytes).max().unwrap_or_default();
    let budget_binds = rules.max_bytes_per_plan.is_some_and(|budget| copied + largest() > budget);
    let unmet = loads.iter().filter(|load| !load.in_band && request.kind.is_routine() && pursued.contains(&load.goal));
    advice.extend(unmet.map(|load| reasons.unmet(snapshot, request.kind, load, budget_binds)));
    advice
}
