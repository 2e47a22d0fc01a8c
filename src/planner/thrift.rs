//! Takes bytes out of a plan of few copies on a cluster of many partitions.
//!
//! Prices settle on a large partition where several small ones would copy less, and no single change undoes that. So
//! tabu search is let loose on a few partitions at a time: those that move, and those most likely to do better.

use rand::{Rng, seq::IndexedRandom};
use rand_chacha::ChaCha8Rng;

use super::{
    bound::HELD,
    descent::Descent,
    freedom,
    knapsack::{Item, cheapest_whole, sort_by_value},
    layout::{Layout, dot, sum},
    problem::{Broker, Problem},
    tabu::{Gait, Tabu},
};
use crate::{
    load::demand::{DISK, Load, NETWORK_IN, NETWORK_OUT},
    model::{rules::Goal, units::GIB},
};

/// With more moves than this, no single one matters enough.
const MOST_MOVES: usize = 200;
/// The changes that may be priced: for each GiB that the cluster holds, and the least that is of use and the most.
const WORK_PER_GIB: f64 = 5_000.0;
const WORK: (f64, f64) = (1_000_000.0, 25_000_000.0);
/// Walks in a row that may find nothing.
const PATIENCE: usize = 80;
/// Bytes start dear, so that the partitions that move the most load for a byte are the first to pay.
const GAIT: Gait = Gait { steps: 30..150, byte_price: 1.0..4.5 };
/// A walk has up to this many partitions of each kind: those that move, that are cheap for their load, heavy ones, and
/// light ones that can go the other way to keep the counts even.
const MOVED: usize = 40;
const CHEAP: usize = 30;
const HEAVY: usize = 15;
const LIGHT: usize = 15;
/// The part of the bytes that a walk must save, that each further move must, and that all walks together must.
const WORTH_A_WALK: f64 = 0.004;
const WORTH_A_MOVE: f64 = 0.001;
const WORTH_FINDING: f64 = 0.02;
/// The search ends this close to the fewest bytes that there can be.
const NEAR_ENOUGH: f64 = 1.05;

/// A load of one broker that only copies can bring into its band.
struct Need {
    broker: Broker,
    measure: usize,
    to_lose: bool,
    amount: f64,
}

/// Replaces the layout in `descent`, which meets every goal, if it finds one that copies less. `start` is the layout
/// that the rules have left.
pub fn save_bytes(descent: &mut Descent, start: &Layout, goals: &[Goal]) {
    let (problem, known) = (descent.pricer.problem, descent.pricer.layout.clone());
    let stored: f64 = start.loads.iter().map(|load| load[DISK]).sum();
    let work = (stored / GIB as f64 * WORK_PER_GIB).min(WORK.1);
    // Walks count bytes alone, and not what they cost between zones.
    let has_price = problem.request.price_per_gib_across_zones.is_some_and(|price| price > 0.0);
    let bytes_decide = !has_price && problem.cluster.without_size == 0 && freedom::is_plain(problem, goals);
    // A later attempt only tops a plan up.
    if work < WORK.0 || problem.request.has_spent || !bytes_decide || known.moves(problem) > MOST_MOVES {
        return;
    }
    let (mut tabu, needs) = (Tabu::new(problem, start, goals), needs(problem, start, goals));
    // What rules copy anyway may meet the needs as well.
    let enough = NEAR_ENOUGH * if start.copied > 0.0 { start.copied } else { fewest_bytes(problem, start, &needs) };
    let (mut best, mut fruitless) = (known.clone(), 0);
    while best.copied > enough && tabu.work < work as usize && fruitless < PATIENCE {
        fruitless += 1;
        let (from, partitions) = choose(&mut tabu, start, &best, &needs);
        let part = 1.0 - WORTH_A_WALK;
        let Some(layout) = tabu.walk(&from, &partitions, GAIT, best.copied * part, part) else { continue };
        descent.restore(&layout);
        // Shares shift where the replicas of a partition differ in size.
        if descent.is_feasible() && descent.trim() {
            let found = &descent.pricer.layout;
            let more_moves = found.moves(problem).saturating_sub(best.moves(problem));
            if found.copied < best.copied * (1.0 - WORTH_A_MOVE * more_moves as f64) {
                (best, fruitless) = (found.clone(), 0);
            }
        }
    }
    descent.restore(if best.copied < known.copied * (1.0 - WORTH_FINDING) { &best } else { &known });
}

fn needs(problem: &Problem, start: &Layout, goals: &[Goal]) -> Vec<Need> {
    let mut needs = Vec::new();
    for (broker, (low, high)) in problem.brokers().zip(freedom::edges(problem, start, goals)) {
        let load = &start.loads[broker as usize];
        for measure in HELD {
            let amount = (load[measure] - high[measure]).max(low[measure] - load[measure]);
            needs.extend((amount > 0.0).then(|| Need {
                broker,
                measure,
                to_lose: load[measure] > high[measure],
                amount,
            }));
        }
    }
    needs
}

impl Need {
    fn is_helped_by(&self, problem: &Problem, start: &Layout, index: usize) -> bool {
        !problem.parts[index].frozen
            && start.replicas(problem, index).contains(&self.broker) == self.to_lose
            && !freedom::is_settled(problem, start, index, self.broker)
    }
}

/// If each broker could have the replicas that suit it best.
fn fewest_bytes(problem: &Problem, start: &Layout, needs: &[Need]) -> f64 {
    let mut bytes = [vec![0.0; problem.members.len()], vec![0.0; problem.members.len()]];
    for need in needs {
        let helping = (0..problem.parts.len()).filter(|&index| need.is_helped_by(problem, start, index));
        let loads = helping.map(|index| problem.holding(&problem.parts[index], None));
        let mut items = loads.map(|load| Item { amount: load[need.measure], bytes: load[DISK] }).collect();
        sort_by_value(&mut items);
        let most = &mut bytes[usize::from(need.to_lose)][need.broker as usize];
        *most = cheapest_whole(&items, need.amount).max(*most);
    }
    f64::max(bytes[0].iter().sum(), bytes[1].iter().sum())
}

/// Where one walk starts, and its partitions.
fn choose(tabu: &mut Tabu, start: &Layout, best: &Layout, needs: &[Need]) -> (Layout, Vec<usize>) {
    let (problem, random) = (tabu.problem, &mut tabu.random);
    tabu.work += problem.parts.len();
    let mut per_share = Load::default();
    for measure in [DISK, NETWORK_IN, NETWORK_OUT] {
        per_share[measure] = tabu.per_share[measure];
    }
    let weight = |index: usize| {
        let (part, replicas) = (&problem.parts[index], start.replicas(problem, index).len());
        dot(&sum(&problem.holding(part, None), &problem.leading(part, replicas)), &per_share).sqrt()
    };
    let free = (0..problem.parts.len()).filter(|&index| !problem.parts[index].frozen);
    let (moved, mut others): (Vec<_>, Vec<_>) = free.partition(|&index| !best.is_unchanged(problem, index));
    let (mut from, mut chosen) = (best.clone(), draw(random, moved, MOVED, weight));
    if let Some(need) = needs.choose(random) {
        let holds = |layout: &Layout, index: usize| layout.replicas(problem, index).contains(&need.broker);
        let own: Vec<_> = chosen.iter().copied().filter(|&index| holds(start, index) != holds(best, index)).collect();
        let mut take_back = |index: usize| from.set(problem, index, start.replicas(problem, index));
        // By itself a walk keeps coming back to the copies that it starts with, above all to a large one.
        match random.random_range(0..3) {
            0 => own.into_iter().for_each(take_back),
            1 => {
                for banned in draw(random, own, 1, |index| problem.parts[index].demand.fresh.size) {
                    take_back(banned);
                    chosen.retain(|&index| index != banned);
                }
            }
            _ => {}
        }
        let helps = |&index: &usize| need.is_helped_by(problem, start, index);
        let value = |index: usize| {
            let load = problem.holding(&problem.parts[index], None);
            // Of two that are as cheap, the larger takes fewer moves.
            let of_use = load[need.measure].min(need.amount);
            (of_use / (load[DISK] + 1.0)).powi(4) * of_use
        };
        let lightness = |index: usize| (problem.parts[index].demand.fresh.size + 1.0).powi(-3);
        let other_way = Need { to_lose: !need.to_lose, ..*need };
        let makes_up = |&index: &usize| other_way.is_helped_by(problem, start, index);
        chosen.extend(draw(random, others.iter().copied().filter(helps).collect(), CHEAP, value));
        chosen.extend(draw(random, others.iter().copied().filter(makes_up).collect(), LIGHT, lightness));
        others.retain(|index| !chosen.contains(index));
    }
    chosen.extend(draw(random, others, HEAVY, weight));
    (from, chosen)
}

/// Up to `count` of these partitions, each with a chance that follows its weight.
fn draw(random: &mut ChaCha8Rng, partitions: Vec<usize>, count: usize, weight: impl Fn(usize) -> f64) -> Vec<usize> {
    let mut keyed: Vec<_> = partitions.into_iter().map(|at| (random.random::<f64>() / weight(at), at)).collect();
    keyed.sort_by(|a, b| a.0.total_cmp(&b.0));
    keyed.into_iter().take(count).map(|(_, index)| index).collect()
}
