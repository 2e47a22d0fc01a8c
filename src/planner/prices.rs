//! A lower bound from prices, which sees that one copy must suit disk, traffic and replica counts at once.
//!
//! With a price on each load of each broker, every partition can choose its cheapest brokers by itself. What all of them
//! pay, less the most that loads within the bands could cost, is no more than any plan copies. That holds for any
//! prices, so the ascent to good ones need not be exact.

use super::bound::{HELD, PlanFacts};
use crate::load::{
    demand::{Demand, copy_size},
    finder::located,
};

/// Pairs of a partition and a broker that are priced in all, and the rounds that this may come to.
const WORK: usize = 20_000_000;
const FEWEST_ROUNDS: usize = 150;
const MOST_ROUNDS: usize = 1200;
/// A price's step, in bytes of a share for a share of load.
const FIRST_STEP: f64 = 0.1;
const LAST_STEP: f64 = 1e-4;

type Held = [f64; HELD.len()];

struct Choice {
    bytes: f64,
    fresh: Held,
    /// The brokers that have it, with its load there.
    originals: Vec<(usize, Held)>,
    replicas: usize,
    topic: usize,
    /// Whether each replica must stay in a rack of its own.
    is_spread: bool,
}

/// `edges` has each broker's lowest and highest loads.
pub fn priced_bound(facts: &PlanFacts, edges: &[[(f64, f64); HELD.len()]]) -> f64 {
    let members = &facts.before.members;
    let partitions = facts.snapshot.partitions().count();
    let rounds = (WORK / (partitions * members.len()).max(1)).min(MOST_ROUNDS).min(FEWEST_ROUNDS + 2 * partitions);
    let Some(choices) = (rounds >= FEWEST_ROUNDS).then(|| choices(facts)).flatten() else { return 0.0 };
    let stored: f64 = choices.iter().map(|choice| choice.bytes * choice.replicas as f64).sum();
    let totals = HELD.map(|measure| facts.after.loads.iter().map(|load| load[measure]).sum::<f64>());
    let (mut prices, mut best) = (vec![Held::default(); members.len()], 0.0);
    // Each price moves by the running mean of its slope, over the running mean of that slope's size.
    let mut means = vec![[(0.0, 0.0); HELD.len()]; members.len()];
    for round in 0..rounds {
        let step = FIRST_STEP * (LAST_STEP / FIRST_STEP).powf(round as f64 / rounds as f64);
        let (mut value, loads) = cheapest(facts, &choices, &prices);
        for (at, kind) in (0..members.len()).flat_map(|at| (0..HELD.len()).map(move |kind| (at, kind))) {
            let ((low, high), price, load) = (edges[at][kind], &mut prices[at][kind], loads[at][kind]);
            let edge = match *price {
                0.0 => load.min(high).max(low),
                price if price > 0.0 => high,
                _ => low,
            };
            value -= *price * edge;
            let (slope, size) = &mut means[at][kind];
            (*slope, *size) = (0.9 * *slope + 0.1 * (load - edge), 0.95 * *size + 0.05 * (load - edge).abs());
            if *size > 0.0 && totals[kind] > 0.0 {
                *price += step * *slope / *size * stored / totals[kind];
                *price = if high.is_finite() { *price } else { price.min(0.0) };
            }
        }
        best = f64::max(best, value - stored * 1e-9);
    }
    best
}

/// None where a load follows leaders, or replicas may come and go, which this argument leaves out.
fn choices(facts: &PlanFacts) -> Option<Vec<Choice>> {
    let PlanFacts { snapshot, request, before, moves, .. } = *facts;
    let is_spread = |list: &[usize]| {
        let rack = |at: usize| before.members[list[at]].rack;
        (0..list.len()).all(|at| rack(at).is_some() && (0..at).all(|other| rack(other) != rack(at)))
    };
    let narrows = located(snapshot, moves).any(|(step, _)| {
        let [from, to] = [&step.from, &step.to].map(|ids| ids.iter().map(|&id| before.index(id)).collect::<Vec<_>>());
        is_spread(&from) && !is_spread(&to)
    });
    let mut choices = Vec::new();
    for (index, topic) in snapshot.topics.iter().enumerate() {
        for partition in &topic.partitions {
            let demand = Demand::of(topic, partition, request.horizon);
            let held = |footprint| HELD.map(|measure| demand.holding(footprint, 0.0)[measure]);
            let list: Vec<_> = partition.target().map(|id| before.index(id)).collect();
            if demand.shared || before.topics[index].wanted_replicas(list.len()) != list.len() {
                return None;
            }
            choices.push(Choice {
                bytes: copy_size(topic, partition).unwrap_or_default().0 as f64,
                fresh: held(demand.fresh),
                originals: list
                    .iter()
                    .map(|&at| (at, held(demand.footprint(partition, before.members[at].id))))
                    .collect(),
                replicas: list.len(),
                topic: index,
                is_spread: !narrows && is_spread(&list),
            });
        }
    }
    Some(choices)
}

/// What the partitions pay for their cheapest brokers, and the loads that this gives.
fn cheapest(facts: &PlanFacts, choices: &[Choice], prices: &[Held]) -> (f64, Vec<Held>) {
    let members = &facts.before.members;
    let (mut value, mut loads) = (0.0, vec![Held::default(); members.len()]);
    let cost = |at: usize, load: &Held| prices[at][0] * load[0] + prices[at][1] * load[1] + prices[at][2] * load[2];
    let mut offers = Vec::new();
    for choice in choices {
        let rules = &facts.before.topics[choice.topic];
        offers.clear();
        offers.extend(choice.originals.iter().map(|(at, load)| (cost(*at, load), *at, load)));
        let dearest = offers.iter().map(|offer| offer.0).fold(f64::MIN, f64::max);
        for (at, member) in members.iter().enumerate() {
            let price = choice.bytes + cost(at, &choice.fresh);
            let is_open = || member.may_gain() && rules.allows(at) && (member.rack.is_some() || !choice.is_spread);
            if price < dearest && is_open() && choice.originals.iter().all(|original| original.0 != at) {
                offers.push((price, at, &choice.fresh));
            }
        }
        if offers.len() > choice.replicas {
            offers.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
        }
        let mut taken = 0;
        for next in 0..offers.len() {
            let (price, at, load) = offers[next];
            let shares_a_rack = || offers[..next].iter().any(|other| members[other.1].rack == members[at].rack);
            if taken < choice.replicas && !(choice.is_spread && shares_a_rack()) {
                (taken, value) = (taken + 1, value + price);
                loads[at].iter_mut().zip(load).for_each(|(total, load)| *total += load);
            }
        }
    }
    (value, loads)
}
