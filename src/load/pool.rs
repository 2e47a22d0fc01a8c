//! The brokers that the rules let some replicas be on, and the most even way to divide a load among them.

use std::collections::BTreeMap;

use super::member::Member;

/// The brokers of one rack, and how many of a partition's replicas they hold.
pub struct RackPlaces {
    pub brokers: Vec<usize>,
    pub least: usize,
    pub most: usize,
}

pub struct Pool {
    pub racks: Vec<RackPlaces>,
    /// Of each partition, those that are to be placed.
    pub replicas: usize,
}

/// A replica that stays where it is: its rack, and whether its broker is one of the pool's.
pub type Staying = (Option<u16>, bool);

impl Pool {
    /// For replicas that are spread over racks as evenly as can be, beside those that stay. While a broker has no rack,
    /// how far a partition must be spread depends on where it is, so racks bind nothing here.
    pub fn for_replicas(
        members: &[Member],
        allows: impl Fn(usize) -> bool,
        replicas: usize,
        staying: &[Staying],
    ) -> Self {
        let mut by_rack = BTreeMap::<_, Vec<_>>::new();
        for at in (0..members.len()).filter(|&at| members[at].takes_part() && allows(at)) {
            by_rack.entry(members[at].rack).or_default().push(at);
        }
        if by_rack.contains_key(&None) {
            return Self::anywhere(by_rack.into_values().flatten().collect(), replicas);
        }
        // The new replicas of a rack, when every rack is filled up to this many.
        let up_to = |level: usize, (rack, brokers): (&Option<u16>, &Vec<usize>)| {
            let here = || staying.iter().filter(|(other, _)| other == rack);
            let free = brokers.len().saturating_sub(here().filter(|(_, in_pool)| *in_pool).count());
            level.saturating_sub(here().count()).min(free)
        };
        let placed = |level| by_rack.iter().map(|rack| up_to(level, rack)).sum::<usize>();
        let level = (1..=replicas + staying.len()).take_while(|&level| placed(level) <= replicas).count();
        let top = level + usize::from(placed(level) < replicas);
        let places = |rack: (&Option<u16>, &Vec<usize>)| RackPlaces {
            brokers: rack.1.clone(),
            least: up_to(level, rack),
            most: up_to(top, rack),
        };
        Self { racks: by_rack.iter().map(places).collect(), replicas }
    }

    pub fn for_leaders(members: &[Member], allows: impl Fn(usize) -> bool) -> Self {
        Self::anywhere((0..members.len()).filter(|&at| members[at].takes_part() && allows(at)).collect(), 1)
    }

    fn anywhere(brokers: Vec<usize>, replicas: usize) -> Self {
        Self { racks: vec![RackPlaces { brokers, least: 0, most: replicas }], replicas }
    }

    /// Each broker's part of `total`, such that the parts and what the brokers `carry` besides are as nearly in
    /// proportion to their weights as can be. No broker has two replicas of a partition, and none takes less than
    /// the part of `total` that `least` gives for it.
    pub fn divide(
        &self,
        total: f64,
        members: &[Member],
        measure: usize,
        carry: &[f64],
        least: impl Fn(usize) -> f64,
    ) -> Vec<(usize, f64)> {
        let each = total / self.replicas as f64;
        let mut all = Vec::new();
        for rack in &self.racks {
            let taker = |&at: &usize| Taker {
                at,
                weight: members[at].weight[measure],
                carries: carry[at],
                range: (each.min(least(at) * total), each),
            };
            let takers: Vec<_> = rack.brokers.iter().map(taker).filter(|taker| taker.weight > 0.0).collect();
            let [low, high] = [rack.least, rack.most].map(|count| level(&takers, each * count as f64));
            all.extend(takers.iter().map(|taker| Taker { range: (taker.part(low), taker.part(high)), ..*taker }));
        }
        let level = level(&all, total);
        all.iter().map(|taker| (taker.at, taker.part(level))).collect()
    }

    /// The largest load of one replica for which a partition finds brokers with this much `room`.
    pub fn largest_fit(&self, room: impl Fn(usize) -> f64) -> f64 {
        let descending = |mut rooms: Vec<f64>| {
            rooms.sort_by(|a, b| b.total_cmp(a));
            rooms
        };
        let nth = |rooms: &[f64], count: usize| rooms.iter().take(count).copied().fold(f64::INFINITY, f64::min);
        let (mut fit, mut best) = (f64::INFINITY, Vec::new());
        for rack in &self.racks {
            let rooms = descending(rack.brokers.iter().map(|&at| room(at)).collect());
            fit = fit.min(nth(&rooms, rack.least));
            best.extend(rooms.into_iter().take(rack.most));
        }
        fit.min(nth(&descending(best), self.replicas))
    }
}

#[derive(Clone, Copy)]
struct Taker {
    at: usize,
    weight: f64,
    carries: f64,
    /// The least and the most that it takes.
    range: (f64, f64),
}

impl Taker {
    fn part(&self, level: f64) -> f64 {
        (level * self.weight - self.carries).min(self.range.1).max(self.range.0)
    }
}

/// The load for each unit of weight at which the parts add up to `total`, or come closest to it.
fn level(takers: &[Taker], total: f64) -> f64 {
    let mut bends = Vec::with_capacity(2 * takers.len());
    for Taker { weight, carries, range, .. } in takers.iter().filter(|taker| taker.range.0 < taker.range.1) {
        bends.extend([((carries + range.0) / weight, *weight), ((carries + range.1) / weight, -weight)]);
    }
    bends.sort_by(|a, b| a.0.total_cmp(&b.0));
    let mut missing = total - takers.iter().map(|taker| taker.range.0).sum::<f64>();
    let (mut level, mut slope) = (bends.first().map_or(0.0, |bend| bend.0), 0.0);
    for (next, change) in bends {
        let gain = slope * (next - level);
        if missing <= 0.0 {
            break;
        } else if gain >= missing {
            return level + missing / slope;
        }
        (missing, level, slope) = (missing - gain, next, slope + change);
    }
    level
}
