//! Simulated annealing, for small clusters whose tree is too large for branch and bound.
//!
//! With five loads to fit at once, a cheap layout is many changes away from any other that fits. So the walk may leave
//! the bands, at a price.

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::{
    layout::Layout,
    problem::{Broker, Problem, Spread},
};
use crate::load::demand::{DISK, Load, add};

/// Times that the walk is heated and cooled.
const CYCLES: usize = 16;
/// At the start and at the end of a cycle: the heat, in mean replicas, and the price of a share outside a band.
const HEAT: (f64, f64) = (0.5, 0.12);
const PRICE: (f64, f64) = (2.0, 6.0);
/// Bytes count for more after a cycle that has been in every band, and for less after one that has not.
const THRIFT: (f64, f64) = (1.2, 0.6);
const SWAPS: f64 = 0.6;
/// Partitions that are tried as the other half of a swap.
const PARTNERS: usize = 8;

/// What the rules leave open for one partition. Sets of brokers are bits.
pub struct Freedom {
    /// Those that keep their replica, or their lack of one.
    pub settled: u32,
    /// Those that may be made its leader.
    pub leaders: u32,
}

#[derive(Clone, Copy)]
struct Placement {
    holders: u32,
    leader: Broker,
}

/// A replica, or only the leadership, goes from one broker to another.
#[derive(Clone, Copy)]
struct Shift {
    from: Broker,
    to: Broker,
    only_leads: bool,
}

struct Walk<'a> {
    problem: &'a Problem<'a>,
    freedom: &'a [Freedom],
    /// Of every set of brokers.
    spreads: Vec<Spread>,
    /// For each partition: the brokers that have it in the snapshot, its load on each broker, and on its leader.
    originals: Vec<u32>,
    holding: Vec<Vec<Load>>,
    leading: Vec<Load>,
    placements: Vec<Placement>,
    random: ChaCha8Rng,
}

fn members_of(set: u32) -> impl Iterator<Item = Broker> {
    let rests = std::iter::successors(Some(set), |rest| Some(rest & rest.wrapping_sub(1)));
    rests.take_while(|&rest| rest != 0).map(u32::trailing_zeros)
}

/// The cheapest layout between the `edges` that it comes across, if that copies less than `bytes`.
pub fn cheaper_layout(
    problem: &Problem,
    start: &Layout,
    (edges, freedom): (&[(Load, Load)], &[Freedom]),
    mut bytes: f64,
    steps: usize,
) -> Option<Layout> {
    let mut walk = Walk::new(problem, start, freedom);
    let per_share: Load = std::array::from_fn(|measure| {
        let total: f64 = start.loads.iter().map(|load| load[measure]).sum();
        if total > 0.0 { start.loads.len() as f64 / total } else { 0.0 }
    });
    let distance = |loads: &[Load]| {
        let outside = |(load, (low, high)): (&Load, &(Load, Load))| {
            (0..load.len()).map(|m| (load[m] - high[m]).max(low[m] - load[m]).max(0.0) * per_share[m]).sum::<f64>()
        };
        loads.iter().zip(edges).map(outside).sum::<f64>()
    };
    let (mut loads, mut tried, mut copied) = (start.loads.clone(), start.loads.clone(), start.copied);
    let (mut outside, mut per_byte, mut best) = (distance(&loads), per_share[DISK], None);
    let growth = |(first, last): (f64, f64)| (last / first).powf(CYCLES as f64 / steps as f64);
    let (cooling, rise) = (growth(HEAT), growth(PRICE));
    for _ in 0..CYCLES {
        let (mut heat, mut price, mut has_fitted) = (HEAT.0 * problem.mean_cost, PRICE.0, false);
        for _ in 0..steps / CYCLES {
            (heat, price) = (heat * cooling, price * rise);
            let Some(changes) = walk.propose() else { continue };
            let changes = || changes.into_iter().flatten();
            let more: f64 = changes().map(|(index, next)| walk.more_bytes(index, next)).sum();
            let farthest = outside - (heat * walk.random.random::<f64>().ln() + more * per_byte) / price;
            if farthest < 0.0 {
                continue;
            }
            tried.copy_from_slice(&loads);
            changes().for_each(|(index, next)| walk.shift_loads(index, next, &mut tried));
            let distance = distance(&tried);
            if distance <= farthest {
                std::mem::swap(&mut loads, &mut tried);
                (outside, copied, has_fitted) = (distance, copied + more, has_fitted || distance == 0.0);
                changes().for_each(|(index, next)| walk.placements[index] = next);
                if distance == 0.0 && copied < bytes {
                    (best, bytes) = (Some(walk.placements.clone()), copied);
                }
            }
        }
        per_byte *= if has_fitted { THRIFT.0 } else { THRIFT.1 };
    }
    let mut layout = start.clone();
    for (index, Placement { holders, leader }) in best?.into_iter().enumerate().filter(|(_, it)| it.holders != 0) {
        let replicas: Vec<_> = [leader].into_iter().chain(members_of(holders & !(1 << leader))).collect();
        layout.set(problem, index, &replicas);
    }
    Some(layout)
}

impl<'a> Walk<'a> {
    fn new(problem: &'a Problem<'a>, start: &Layout, freedom: &'a [Freedom]) -> Self {
        let (parts, lists) = (&problem.parts, || (0..problem.parts.len()).map(|index| start.replicas(problem, index)));
        let placement = |list: &[Broker]| Placement {
            holders: list.iter().map(|broker| 1 << broker).sum(),
            leader: list.first().copied().unwrap_or_default(),
        };
        let holding = |part| problem.brokers().map(|at| problem.holding(part, problem.original(part, at))).collect();
        let sets = 0..1 << problem.members.len();
        Self {
            problem,
            freedom,
            spreads: sets.map(|set| problem.spread(&members_of(set).collect::<Vec<_>>())).collect(),
            originals: parts.iter().map(|part| problem.originals(part).iter().map(|it| 1 << it.broker).sum()).collect(),
            holding: parts.iter().map(holding).collect(),
            leading: parts.iter().zip(lists()).map(|(part, list)| problem.leading(part, list.len())).collect(),
            placements: lists().map(placement).collect(),
            random: ChaCha8Rng::seed_from_u64(0),
        }
    }

    fn any_of(&mut self, set: u32) -> Option<Broker> {
        members_of(set).nth(self.random.random_range(0..set.count_ones().max(1)) as usize)
    }

    fn any_partition(&mut self) -> usize {
        self.random.random_range(0..self.placements.len())
    }

    /// One partition's next placement, and for a swap another's.
    fn propose(&mut self) -> Option<[Option<(usize, Placement)>; 2]> {
        let index = self.any_partition();
        let Placement { holders, leader } = self.placements[index];
        let everyone = (1 << self.problem.members.len()) - 1;
        let shift = match holders.count_ones() > 1 && self.random.random_ratio(1, 3) {
            true => Shift { from: leader, to: self.any_of(holders & !(1 << leader))?, only_leads: true },
            false => Shift { from: self.any_of(holders)?, to: self.any_of(everyone & !holders)?, only_leads: false },
        };
        let first = (index, self.after(index, shift)?);
        if !self.random.random_bool(SWAPS) {
            return Some([Some(first), None]);
        }
        let second = (0..PARTNERS).find_map(|_| {
            let other = Some(self.any_partition()).filter(|&other| other != index)?;
            Some((other, self.after(other, Shift { from: shift.to, to: shift.from, ..shift })?))
        });
        Some([Some(first), Some(second?)])
    }

    /// Absent where the partition cannot make this shift, or may not.
    fn after(&mut self, index: usize, Shift { from, to, only_leads }: Shift) -> Option<Placement> {
        let (Placement { holders, leader }, Freedom { settled, leaders }) =
            (self.placements[index], &self.freedom[index]);
        if only_leads {
            return (leader == from && holders & leaders & (1 << to) != 0).then_some(Placement { holders, leader: to });
        }
        let both = (1 << from) | (1 << to);
        let (may_shift, holders) = (holders & both == 1 << from && settled & both == 0, holders ^ both);
        if !may_shift || !self.spreads[holders as usize].is_as_wide_as(self.problem.parts[index].spread) {
            return None;
        }
        Some(Placement { holders, leader: if leader == from { self.any_of(holders & leaders)? } else { leader } })
    }

    fn more_bytes(&self, index: usize, next: Placement) -> f64 {
        let copies = |placement: Placement| f64::from((placement.holders & !self.originals[index]).count_ones());
        (copies(next) - copies(self.placements[index])) * self.problem.parts[index].demand.fresh.size
    }

    fn shift_loads(&self, index: usize, next: Placement, loads: &mut [Load]) {
        let now = self.placements[index];
        for broker in members_of(now.holders ^ next.holders) {
            let sign = if next.holders & (1 << broker) == 0 { -1.0 } else { 1.0 };
            add(&mut loads[broker as usize], &self.holding[index][broker as usize], sign);
        }
        if now.leader != next.leader {
            add(&mut loads[now.leader as usize], &self.leading[index], -1.0);
            add(&mut loads[next.leader as usize], &self.leading[index], 1.0);
        }
    }
}
