//! Orders followers for the goal `failover`, and reports the worst losses before and after a plan.

use std::collections::HashMap;

use super::{attempt::new_move, outcome};
use crate::{
    load::{
        brokers::BrokerLoads,
        failover::{Succession, measure},
    },
    model::{
        ids::PartitionId,
        plan::{Failover, Move, Plan, PlanRequest, Purpose},
        rules::{Goal, Rules},
        snapshot::Snapshot,
    },
};

/// It comes after all else, so that it changes no copy and no leader.
pub fn add_to(plan: &mut Plan, snapshot: &Snapshot, rules: &Rules, request: &PlanRequest, cluster: &BrokerLoads) {
    if rules.failover && request.kind.balances() {
        let planned = Succession::new(snapshot, rules, cluster, request.horizon, &plan.moves);
        reorder(&mut plan.moves, planned, snapshot, request);
    }
    judge(plan, snapshot, rules, request, cluster);
}

pub fn judge(plan: &mut Plan, snapshot: &Snapshot, rules: &Rules, request: &PlanRequest, cluster: &BrokerLoads) {
    let judge = |moves: &[Move]| {
        let succession = Succession::new(snapshot, rules, cluster, request.horizon, moves);
        (succession.worst_losses(), rules.failover.then(|| succession.order_load()))
    };
    let before = judge(&[]);
    let after = if plan.moves.is_empty() { before.clone() } else { judge(&plan.moves) };
    if let Some(outcome) = before.1.zip(after.1).map(|(before, after)| outcome(&before, &after)) {
        if request.kind.balances() && !outcome.met {
            let why = "the partitions that would help have other work. The next plan goes on from here";
            plan.advice.push(format!("Cannot improve failover further: {why}."));
        }
        plan.goals.push(outcome);
    }
    plan.failover = Some(Failover { goal: measure(rules, cluster), before: before.0, after: after.0 });
}

fn reorder(moves: &mut Vec<Move>, succession: Succession, snapshot: &Snapshot, request: &PlanRequest) {
    let partitions: Vec<_> = snapshot.partitions().collect();
    let id = |part: usize| PartitionId::new(&partitions[part].0.name, partitions[part].1.partition);
    let places: HashMap<_, _> = moves.iter().enumerate().map(|(place, step)| (step.id(), place)).collect();
    let is_taken = |part| {
        let id = id(part);
        request.left_alone.contains(&id) || places.get(&id).is_some_and(|&place| moves[place].from == moves[place].to)
    };
    for (part, to) in succession.reorder(is_taken) {
        let (topic, partition) = partitions[part];
        match places.get(&id(part)) {
            Some(&place) => moves[place].to = to,
            None if to == partition.replicas => {}
            None => moves
                .push(Move { to, ..new_move(topic, partition, &partition.replicas, Purpose::Goal(Goal::Failover)) }),
        }
    }
}
