//! How many moves may be in flight. A partition that fits in one fetch counts as its share of one.

use std::collections::BTreeMap;

use super::{
    context::Context,
    progress::copied,
    rates::{HAND_OVER, Rates},
    throttle::needs::Side,
};
use crate::model::{
    admin::RateKey,
    coordinators::Coordinator,
    copies::{FETCH, MANY_MOVES, is_tiny, weight},
    ids::BrokerId,
    journal::{ActiveMove, Direction},
    snapshot::{Partition, Storage},
};

pub struct Slots<'a> {
    context: &'a Context<'a>,
    /// A rollback makes one move at a time.
    is_rollback: bool,
    /// By their weight.
    copies: f64,
    /// How many of them fit in one fetch.
    small_copies: usize,
    /// Moves that copy nothing.
    others: u32,
    on_side: BTreeMap<Side, f64>,
    /// The same without the copies that are about to end, and for each sender and receiver.
    on_link: BTreeMap<Side, f64>,
    on_pair: BTreeMap<(BrokerId, BrokerId), f64>,
    /// A step is changing a coordinator's partition.
    has_coordinator: bool,
}

fn sides(active: &ActiveMove, partition: &Partition, receiver: BrokerId) -> Vec<Side> {
    match active.dirs {
        Some(_) => vec![(receiver, RateKey::LogDirs)],
        None => partition
            .leader()
            .map(|id| (id, RateKey::Leader))
            .into_iter()
            .chain([(receiver, RateKey::Follower)])
            .collect(),
    }
}

fn used<K: Ord>(counts: &BTreeMap<K, f64>, key: K) -> f64 {
    counts.get(&key).copied().unwrap_or_default()
}

impl<'a> Slots<'a> {
    /// With every slot free.
    pub fn new(direction: Direction, context: &'a Context<'a>) -> Self {
        Self {
            context,
            is_rollback: direction == Direction::Back,
            copies: 0.0,
            small_copies: 0,
            others: 0,
            on_side: BTreeMap::new(),
            on_link: BTreeMap::new(),
            on_pair: BTreeMap::new(),
            has_coordinator: false,
        }
    }

    fn share(&self, partition: &Partition) -> f64 {
        if self.is_rollback { 1.0 } else { weight(partition) }
    }

    fn most_copies(&self) -> f64 {
        f64::from(if self.is_rollback { 1 } else { self.context.settings.execution.max_concurrent_moves })
    }

    pub fn take(&mut self, active: &ActiveMove, rates: &Rates) {
        let partition = self.context.snapshot.find(&active.partition).map(|(_, partition)| partition);
        let Some(receiver) = active.receiver() else {
            self.others += 1;
            // Such a move leaves its partition leaderless for a moment, so it counts against both limits.
            self.copies += f64::from(active.storage == Storage::Shared);
            self.has_coordinator |= Coordinator::of(&active.partition.topic).is_some();
            return;
        };
        let whole = partition.map_or(1.0, |it| self.share(it));
        self.copies += whole;
        self.small_copies += usize::from(whole < 1.0);
        let Some(partition) = partition else { return };
        let sides = sides(active, partition, receiver);
        let speed = sides.iter().map(|&side| rates.budget(side)).fold(f64::INFINITY, f64::min);
        let (size, done) = (partition.size_bytes.unwrap_or_default(), copied(active, partition));
        let is_ending = done >= FETCH && ((size - done).0 as f64) < speed * HAND_OVER.as_secs_f64();
        let lasting = if is_ending { 0.0 } else { whole };
        for side in sides {
            *self.on_side.entry(side).or_default() += whole;
            *self.on_link.entry(side).or_default() += lasting;
        }
        if let Some(sender) = partition.leader().filter(|_| active.dirs.is_none()) {
            *self.on_pair.entry((sender, receiver)).or_default() += lasting;
        }
    }

    pub fn has_one_for_a_copy(&self) -> bool {
        self.copies < self.most_copies()
    }

    /// Whether it needs more than small copies have left of the last slot, in the cluster or on one of its brokers.
    pub fn would_exceed(&self, active: &ActiveMove, partition: &Partition) -> bool {
        let Some(receiver) = active.receiver() else {
            return active.storage == Storage::Shared && self.copies + 1.0 > self.most_copies();
        };
        let (share, most) = (self.share(partition), f64::from(self.context.settings.execution.max_moves_per_broker));
        self.copies + share > self.most_copies()
            || sides(active, partition, receiver).into_iter().any(|side| used(&self.on_side, side) + share > most)
    }

    pub fn has_one_for_another_move(&self) -> bool {
        self.others < if self.is_rollback { 1 } else { self.context.settings.execution.max_concurrent_leader_changes }
    }

    pub fn is_receiving(&self, broker: BrokerId, copies: u32) -> bool {
        used(&self.on_side, (broker, RateKey::Follower)) >= f64::from(copies)
    }

    /// Coordinators change one at a time.
    pub fn is_turn_of(&self, active: &ActiveMove) -> bool {
        !self.has_coordinator || Coordinator::of(&active.partition.topic).is_none()
    }

    /// Whether both of its brokers have a slot, and so has the fetcher between them.
    pub fn fit(&self, active: &ActiveMove, partition: &Partition, per_broker: u32, rates: &Rates) -> bool {
        let Some(receiver) = active.receiver() else { return true };
        let sides = sides(active, partition, receiver);
        let on_pair =
            partition.leader().filter(|_| active.dirs.is_none()).map_or(0.0, |id| used(&self.on_pair, (id, receiver)));
        let is_fast = sides.iter().all(|&side| rates.link(side).is_some_and(|link| link.is_fast));
        // A batch is fetched once and then leaves the link idle for seconds, so it may be one fetch larger.
        let is_in_batch = self.small_copies > MANY_MOVES && is_tiny(partition);
        self.has_one_for_a_copy()
            && on_pair < if is_fast { 2.0 } else { 1.0 }
            && sides.into_iter().all(|side| {
                used(&self.on_side, side) < f64::from(per_broker)
                    && rates
                        .link(side)
                        .is_none_or(|link| used(&self.on_link, side) < f64::from(link.copies) + f64::from(is_in_batch))
            })
    }
}
