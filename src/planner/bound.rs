//! A proven lower bound on the bytes that any plan must copy to do what this plan does.
//!
//! Any other plan must end with each broker inside its band, or no further outside than this plan leaves it, and must fix
//! the partitions that this plan fixes. Each argument below is a relaxation of that, so the largest is a bound too.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    knapsack::{Item, cheapest, cheapest_whole, sort_by_value},
    prices::priced_bound,
};
use crate::{
    load::{
        brokers::BrokerLoads,
        demand::{DISK, Demand, NETWORK_IN, REPLICAS, copy_size},
        finder::located,
        topics::TopicRules,
    },
    model::{
        ids::BrokerId,
        plan::{GoalOutcome, Move, PlanRequest, Purpose},
        rules::{Rules, first_match},
        snapshot::{Snapshot, Storage},
        units::Bytes,
    },
};

/// The measures whose load only a copy can move.
pub const HELD: [usize; 3] = [DISK, NETWORK_IN, REPLICAS];
/// A bound that is this part of what the plan copies is not worth more work.
const TIGHT: f64 = 0.98;
/// In a plan of more moves than this, it matters little that partitions are whole.
const FEW_MOVES: usize = 200;

pub struct PlanFacts<'a> {
    pub snapshot: &'a Snapshot,
    pub rules: &'a Rules,
    pub request: &'a PlanRequest,
    pub before: &'a BrokerLoads,
    pub after: &'a BrokerLoads,
    pub moves: &'a [Move],
    pub goals: &'a [GoalOutcome],
}

pub fn lower_bound(facts: &PlanFacts) -> Bytes {
    if facts.moves.iter().all(|step| step.bytes == Bytes(0)) {
        return Bytes(0);
    }
    let brokers = facts.before.members.len();
    let edges: Vec<_> = (0..brokers).map(|at| HELD.map(|measure| edges(facts, at, measure))).collect();
    let (mut sent, mut received) = (vec![0.0; brokers], vec![0.0; brokers]);
    for (kind, measure) in HELD.into_iter().enumerate() {
        cover(facts, measure, edges.iter().map(|edges| edges[kind]), &mut sent, &mut received);
    }
    // Sums of floats are not exact.
    let bound = Bytes((by_rack(facts, &sent, &received) * (1.0 - 1e-9)) as u64).max(demanded(facts));
    let copied: Bytes = facts.moves.iter().map(|step| step.bytes).sum();
    if bound.0 as f64 >= TIGHT * copied.0 as f64 { bound } else { bound.max(Bytes(priced_bound(facts, &edges) as u64)) }
}

/// The lowest and the highest load with which another plan may leave a broker.
fn edges(facts: &PlanFacts, at: usize, measure: usize) -> (f64, f64) {
    let (member, then) = (&facts.after.members[at], facts.after.loads[at][measure]);
    let goal = facts.goals.iter().find(|outcome| outcome.goal as usize == measure);
    let band = goal.filter(|_| member.share[measure] > 0.0).map(|goal| (goal.brokers[at].low, goal.brokers[at].high));
    let (low, high) = band.unwrap_or((0.0, if member.draining { 0.0 } else { f64::INFINITY }));
    (low.min(then), high.min(member.limit[measure]).max(then))
}

/// Copies that rules demand: for replicas that may not stay, for more racks, and for more replicas.
fn demanded(facts: &PlanFacts) -> Bytes {
    let PlanFacts { snapshot, rules, request, before, .. } = facts;
    let racks =
        |list: &[BrokerId]| list.iter().filter_map(|&id| before.member(id)?.rack).collect::<BTreeSet<_>>().len();
    let mut topics = BTreeMap::new();
    let demanded = located(snapshot, facts.moves).filter_map(|(step, (topic, partition))| {
        let topic_rules = topics.entry(&topic.name).or_insert_with(|| TopicRules::new(topic, snapshot, rules, before));
        let may_stay = |id: &BrokerId| {
            let at = before.index(*id);
            let member = &before.members[at];
            let lost = if member.up {
                request.lost_dirs.contains(id) && !partition.isr().contains(id) && partition.log_on(*id).is_none()
            } else {
                request.lost.contains(id)
            };
            step.to.contains(id) || !(lost || topic_rules.must_leave(at) || member.draining)
        };
        let staying: Vec<_> = step.from.iter().copied().filter(may_stay).collect();
        let for_racks = if step.serves < Purpose::PreferredLeader && all_racked(before) {
            racks(&step.to).saturating_sub(racks(&staying))
        } else {
            0
        };
        let copies = step.to.len().saturating_sub(staying.len()).max(for_racks);
        Some(Bytes(copy_size(topic, partition)?.0.saturating_mul(copies as u64)))
    });
    demanded.sum()
}

fn all_racked(cluster: &BrokerLoads) -> bool {
    cluster.members.iter().all(|member| member.rack.is_some() || !member.up)
}

/// Raises `sent` and `received` to the bytes that it takes, at the least, to bring each broker's load in one measure
/// to its band: the replicas that move the most load for a byte go first.
fn cover(
    facts: &PlanFacts,
    measure: usize,
    edges: impl Iterator<Item = (f64, f64)>,
    sent: &mut [f64],
    received: &mut [f64],
) {
    let PlanFacts { snapshot, request, before, .. } = facts;
    let distances = edges.zip(&before.loads).map(|((low, high), load)| (load[measure] - high, low - load[measure]));
    let (surplus, lack): (Vec<_>, Vec<_>) = distances.unzip();
    let (mut held, mut all) = (vec![Vec::new(); surplus.len()], Vec::new());
    let anyone_lacks = lack.iter().any(|&amount| amount > 0.0);
    for topic in &snapshot.topics {
        let may_drop = first_match(&facts.rules.replication_factor, &topic.name).is_some();
        for partition in &topic.partitions {
            let demand = Demand::of(topic, partition, request.horizon);
            let leading = demand.leading(1, 0.0)[measure];
            // On tiered storage a copy can be smaller than the room that it will take.
            let bytes = copy_size(topic, partition).unwrap_or_default().0 as f64;
            if anyone_lacks {
                all.push(Item { amount: demand.holding(demand.fresh, 0.0)[measure] + leading, bytes });
            }
            for id in partition.target() {
                let at = before.index(id);
                if surplus[at] > 0.0 {
                    let amount = demand.holding(demand.footprint(partition, id), 0.0)[measure] + leading;
                    held[at].push(Item { amount, bytes: if may_drop { 0.0 } else { bytes } });
                }
            }
        }
    }
    sort_by_value(&mut all);
    for (at, items) in held.iter_mut().enumerate() {
        sort_by_value(items);
        let least = |items: &[Item], amount: f64| {
            // An error in the last digit must not call for one more partition.
            let surely = amount - 1e-9 * (before.loads[at][measure] + amount);
            let whole = if facts.moves.len() <= FEW_MOVES { cheapest_whole(items, surely) } else { 0.0 };
            cheapest(items, amount).max(whole)
        };
        sent[at] = sent[at].max(least(items, surplus[at]));
        received[at] = received[at].max(least(&all, lack[at]));
    }
}

/// Every byte sent is a byte received. Where each partition has one replica in every rack and keeps it, that holds
/// within each rack.
fn by_rack(facts: &PlanFacts, sent: &[f64], received: &[f64]) -> f64 {
    let cluster = facts.before;
    let racks = cluster.members.iter().filter_map(|member| member.rack).max().map_or(0, |last| last as usize + 1);
    let in_every_rack = |list: &[BrokerId]| {
        let rack = |id: &BrokerId| cluster.members[cluster.index(*id)].rack;
        list.len() == racks && (0..racks).all(|at| list[..at].iter().all(|other| rack(other) != rack(&list[at])))
    };
    let separate = cluster.members.iter().all(|member| member.rack.is_some())
        && facts.moves.iter().all(|step| in_every_rack(&step.to))
        && facts.snapshot.partitions().all(|(topic, p)| topic.storage == Storage::Shared || in_every_rack(&p.replicas));
    let mut totals = vec![(0.0, 0.0); racks.max(1)];
    for (at, member) in cluster.members.iter().enumerate() {
        let total = &mut totals[member.rack.filter(|_| separate).map_or(0, usize::from)];
        *total = (total.0 + sent[at], total.1 + received[at]);
    }
    totals.iter().map(|&(sent, received)| f64::max(sent, received)).sum()
}
