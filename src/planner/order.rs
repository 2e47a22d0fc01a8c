//! Says what each move is for, and puts the moves in the order in which they help most.

use std::collections::BinaryHeap;

use super::layout::{difference, sum};
use crate::{
    load::{
        bands::Bands,
        brokers::BrokerLoads,
        demand::{Demand, LEADERS, Load, MEASURES, REPLICAS, add},
        finder::{Source, sources},
    },
    model::{
        ids::BrokerId,
        plan::{Horizon, Move, Purpose},
        rules::{Goal, Rules},
        snapshot::Snapshot,
    },
};

/// The goals' bands at the end of the plan, against which every step towards it is judged.
pub struct MoveRanking<'a> {
    snapshot: &'a Snapshot,
    before: &'a BrokerLoads,
    after: &'a BrokerLoads,
    horizon: Horizon,
    goals: &'a [Goal],
    /// Zero for a measure that is no goal.
    per_unit: Load,
    bands: Vec<[(f64, f64); MEASURES.len()]>,
}

/// What a move does to each broker that it touches.
type Effect = Vec<(usize, Load)>;

impl<'a> MoveRanking<'a> {
    pub fn new(
        snapshot: &'a Snapshot,
        rules: &Rules,
        before_and_after: [&'a BrokerLoads; 2],
        horizon: Horizon,
        goals: &'a [Goal],
    ) -> Self {
        let [before, after] = before_and_after;
        let mut per_unit = Load::default();
        let mut bands = vec![[(0.0, f64::INFINITY); MEASURES.len()]; after.members.len()];
        for &goal in goals.iter().filter(|&&goal| goal != Goal::TopicSpread) {
            let (measure, percent) = (goal as usize, rules.goals[&goal].tolerance_percent);
            let of_goal = Bands::new(&after.members, &after.loads, measure, percent);
            per_unit[measure] = if of_goal.unit > 0.0 { 1.0 / of_goal.unit } else { 0.0 };
            for (at, bands) in bands.iter_mut().enumerate() {
                bands[measure] = of_goal.wanted(at).unwrap_or(bands[measure]);
            }
        }
        Self { snapshot, before, after, horizon, goals, per_unit, bands }
    }

    /// How far this load is outside the broker's bands, in mean shares.
    fn distances(&self, at: usize, load: &Load) -> Load {
        std::array::from_fn(|measure| {
            let (low, high) = self.bands[at][measure];
            (load[measure] - high).max(low - load[measure]).max(0.0) * self.per_unit[measure]
        })
    }

    fn effect(&self, step: &Move, source: Option<Source>, effect: &mut Effect) {
        effect.clear();
        let Some((topic, partition)) = source else { return };
        let (demand, cores) = (Demand::of(topic, partition, self.horizon), self.before.cores_per_byte);
        let load_of = |list: &[BrokerId], id: BrokerId| match list.iter().position(|&other| other == id) {
            Some(0) => sum(&demand.holding(demand.footprint(partition, id), cores), &demand.leading(list.len(), cores)),
            Some(_) => demand.holding(demand.footprint(partition, id), cores),
            None => Load::default(),
        };
        for id in step.from.iter().copied().chain(step.gained()) {
            let change = difference(&load_of(&step.to, id), &load_of(&step.from, id));
            if change != Load::default() {
                effect.push((self.before.index(id), change));
            }
        }
    }

    /// For each measure, by how much the squared distances grow when `times` the effect is added to `loads`.
    fn harm(&self, effect: &Effect, loads: &[Load], times: f64) -> Load {
        let mut harm = Load::default();
        for (at, change) in effect {
            let mut changed = loads[*at];
            add(&mut changed, change, times);
            let (with, without) = (self.distances(*at, &changed), self.distances(*at, &loads[*at]));
            add(&mut harm, &std::array::from_fn(|m| with[m] * with[m] - without[m] * without[m]), 1.0);
        }
        harm
    }

    /// The goal that a move helps most as the first of the plan, or else the one that would miss it most at the end.
    fn goal_served(&self, effect: &Effect, reduction: &Load) -> Goal {
        let missed = self.harm(effect, &self.after.loads, -1.0);
        let most =
            |gains: &Load| (0..gains.len()).filter(|&m| gains[m] > 0.0).max_by(|&a, &b| gains[a].total_cmp(&gains[b]));
        let both: Load = std::array::from_fn(|m| if missed[m] > 0.0 { reduction[m] } else { 0.0 });
        let spreads = self.goals.contains(&Goal::TopicSpread);
        match most(&both).or_else(|| most(reduction)).or_else(|| most(&missed).filter(|_| !spreads)) {
            Some(measure) => MEASURES[measure],
            None if spreads => Goal::TopicSpread,
            None => {
                let moves_replicas = effect.iter().any(|(_, change)| change[REPLICAS] != 0.0);
                let fallback = MEASURES[if moves_replicas { REPLICAS } else { LEADERS }];
                self.goals
                    .iter()
                    .copied()
                    .find(|&goal| goal == fallback)
                    .or(self.goals.first().copied())
                    .unwrap_or(fallback)
            }
        }
    }

    /// Rules come before goals, and changes of leader before copies. Within each class, the broker that is furthest
    /// from its band at that point of the plan gets the next move, and of its moves the one that helps most for a byte.
    pub fn order(&self, moves: &mut [Move]) {
        let sources: Vec<_> = sources(self.snapshot, moves).collect();
        let mut effect = Effect::new();
        let mut queues = vec![Vec::new(); self.bands.len()];
        for (index, step) in moves.iter_mut().enumerate() {
            self.effect(step, sources[index], &mut effect);
            let reduction = self.harm(&effect, &self.before.loads, 1.0).map(|harm| -harm);
            if let Purpose::Goal(_) = step.serves {
                step.serves = Purpose::Goal(self.goal_served(&effect, &reduction));
            }
            let value = reduction.iter().sum::<f64>() / (step.bytes.0 as f64 + 1.0);
            effect.iter().for_each(|(at, _)| queues[*at].push((value, index)));
        }
        queues.iter_mut().for_each(|queue| queue.sort_by(|a, b| a.0.total_cmp(&b.0).then(b.1.cmp(&a.1))));

        let mut loads = self.before.loads.clone();
        // The bits of a float that is not negative sort as it does.
        let urgency = |at: usize, loads: &[Load]| self.distances(at, &loads[at]).iter().sum::<f64>().to_bits();
        let mut worst: BinaryHeap<_> = (0..loads.len()).map(|at| (urgency(at, &loads), at)).collect();
        let (mut ranks, mut rank) = (vec![0; moves.len()], 0);
        while let Some((noted, at)) = worst.pop() {
            if noted == urgency(at, &loads) {
                let mut waiting = std::iter::from_fn(|| queues[at].pop()).map(|(_, index)| index);
                let Some(index) = waiting.find(|&index| ranks[index] == 0) else { continue };
                rank += 1;
                ranks[index] = rank;
                self.effect(&moves[index], sources[index], &mut effect);
                effect.iter().for_each(|(at, change)| add(&mut loads[*at], change, 1.0));
            }
            worst.push((urgency(at, &loads), at));
        }
        let mut places: Vec<_> = (0..moves.len()).collect();
        places.sort_by_cached_key(|&index| (self.class(&moves[index], sources[index]), ranks[index]));
        permute(moves, places);
    }

    /// Repairs go by the number of live copies that the partition has.
    fn class(&self, step: &Move, source: Option<Source>) -> (u8, usize) {
        let live = |(_, partition): Source| partition.isr().iter().filter(|&&id| self.snapshot.is_up(id)).count();
        match step.serves {
            Purpose::Repair => (0, source.map_or(0, live)),
            Purpose::Limit => (1, 0),
            _ if !step.copies() => (2, usize::from(step.serves != Purpose::Demote)),
            Purpose::Goal(_) => (4, 0),
            Purpose::Drain => (3, 0),
            _ => (3, 1),
        }
    }
}

/// Puts the item at `sources[n]` in place `n`, without a second list of what may be a hundred thousand moves.
fn permute<T>(items: &mut [T], mut sources: Vec<usize>) {
    for first in 0..items.len() {
        let mut place = first;
        while sources[place] != first {
            let source = std::mem::replace(&mut sources[place], place);
            items.swap(place, source);
            place = source;
        }
        sources[place] = place;
    }
}
