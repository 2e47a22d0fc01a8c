//! How fast each broker may copy, and how fast it must for its copies to catch up.

use std::collections::BTreeMap;

use super::{Scene, throttle::Needs};
use crate::model::{
    admin::{ListKey, RateKey},
    ids::BrokerId,
    journal::{ActiveMove, Journal},
    settings::{CATCH_UP, Throttle},
    snapshot::{Partition, Snapshot},
    units::Rate,
};

/// A rate within this of the one in force is not worth a write.
const NOT_WORTH_A_WRITE: f64 = 0.1;

/// One of a broker's throttles.
pub type Side = (BrokerId, RateKey);

#[derive(Clone, Copy, Default)]
struct Use {
    copies: u32,
    /// The rate below which those copies would not gain.
    floor: f64,
    /// The traffic under the throttle that the broker carried before the copies began.
    carried: f64,
}

pub struct Pacing {
    throttle: Throttle,
    wanted: f64,
    /// What is left under the network limit, where capacity and traffic are known.
    headroom: BTreeMap<Side, f64>,
    uses: BTreeMap<Side, Use>,
}

/// What a copy puts under each throttle. The leader's also counts what it sends to followers in sync.
fn uses(flight: &ActiveMove, partition: &Partition, receiver: BrokerId) -> Vec<(Side, Use)> {
    let writes = partition.write_rate().map_or(0.0, |rate| rate.0);
    let one_copy = Use { copies: 1, floor: writes * CATCH_UP, carried: 0.0 };
    if flight.dirs.is_some() {
        return vec![((receiver, RateKey::LogDirs), one_copy)];
    }
    let carried = writes * flight.from.len().saturating_sub(1) as f64;
    let sending = Use { copies: 1, floor: (carried + writes) * CATCH_UP, carried };
    let sender = partition.leader().map(|leader| ((leader, RateKey::Leader), sending));
    sender.into_iter().chain([((receiver, RateKey::Follower), one_copy)]).collect()
}

/// The least throttle at which this copy, running alone, catches up.
pub fn least_throttle(flight: &ActiveMove, partition: &Partition, receiver: BrokerId) -> Rate {
    Rate(uses(flight, partition, receiver).iter().map(|(_, used)| used.floor).fold(0.0, f64::max))
}

fn headroom(scene: &Scene) -> BTreeMap<Side, f64> {
    let usable = f64::from(scene.rules.limits.network_percent) / 100.0;
    let mut left = BTreeMap::new();
    for broker in scene.snapshot.live_brokers() {
        let sides = [
            (RateKey::Leader, broker.capacity.network_out_bytes_per_sec),
            (RateKey::Follower, broker.capacity.network_in_bytes_per_sec),
        ];
        left.extend(sides.into_iter().filter_map(|(key, capacity)| Some(((broker.id, key), capacity?.0 * usable))));
    }
    if left.is_empty() {
        return left;
    }
    let mut take = |side: Side, rate: f64| {
        left.entry(side).and_modify(|left| *left -= rate);
    };
    for (_, partition) in scene.snapshot.partitions() {
        let writes = partition.write_rate().map_or(0.0, |rate| rate.0);
        let reads = partition.recent.map(|recent| recent.bytes_out_per_sec).or(partition.bytes_out_per_sec);
        for &broker in partition.isr() {
            take((broker, RateKey::Follower), writes);
        }
        for log in &partition.logs {
            take((log.broker, RateKey::Leader), log.bytes_out_per_sec.0);
        }
        if let Some(leader) = partition.leader() {
            let followers = partition.isr().len().saturating_sub(1) as f64;
            take((leader, RateKey::Leader), reads.map_or(0.0, |rate| rate.0) + writes * followers);
        }
    }
    left
}

impl Pacing {
    pub fn new(scene: &Scene, halvings: u8) -> Self {
        let throttle = scene.clearance.throttle;
        Self { throttle, wanted: throttle.halved(halvings).0, headroom: headroom(scene), uses: BTreeMap::new() }
    }

    pub fn add(&mut self, flight: &ActiveMove, snapshot: &Snapshot) {
        // A step that is only cleared is judged again on every turn, and counted then.
        if flight.is_submitted() {
            self.add_cleared(flight, snapshot);
        }
    }

    pub fn add_cleared(&mut self, flight: &ActiveMove, snapshot: &Snapshot) {
        let (Some(receiver), Some((_, partition))) = (flight.receiver(), snapshot.find(&flight.partition)) else {
            return;
        };
        for (side, more) in uses(flight, partition, receiver) {
            let used = self.uses.entry(side).or_default();
            used.copies += more.copies;
            used.floor += more.floor;
            used.carried += more.carried;
        }
    }

    pub fn copies(&self, side: Side) -> u32 {
        self.uses.get(&side).map_or(0, |used| used.copies)
    }

    fn target(&self, side: Side, carried: f64) -> f64 {
        let headroom = self.headroom.get(&side).map_or(f64::INFINITY, |left| left + carried);
        self.wanted.min(headroom).max(self.throttle.min.0).min(self.throttle.max.0)
    }

    /// Whether each broker has a free slot, and a rate at which all its copies would still gain. A broker's only copy
    /// may lift the rate as far as the maximum.
    pub fn has_room_for(&self, flight: &ActiveMove, partition: &Partition, receiver: BrokerId, slots: u32) -> bool {
        uses(flight, partition, receiver).into_iter().all(|(side, more)| match self.uses.get(&side) {
            None => more.floor <= self.throttle.max.0,
            Some(used) => {
                used.copies < slots && used.floor + more.floor <= self.target(side, used.carried + more.carried)
            }
        })
    }

    fn rate(&self, side: Side, in_force: Option<u64>) -> u64 {
        let used = self.uses.get(&side).copied().unwrap_or_default();
        let floor = used.floor.min(self.throttle.max.0);
        let target = self.target(side, used.carried);
        // Rounding a floor up keeps every wobble of the traffic from causing a write.
        let rate = if floor > target { (floor * 1.05).min(self.throttle.max.0) } else { target };
        let is_set_by_policy = rate == self.wanted || rate == self.throttle.min.0 || rate == self.throttle.max.0;
        let is_close = |&in_force: &u64| {
            let in_force = in_force as f64;
            (floor.max(self.throttle.min.0)..=self.throttle.max.0).contains(&in_force)
                && (in_force - rate).abs() <= rate * NOT_WORTH_A_WRITE
        };
        in_force.filter(|in_force| !is_set_by_policy && is_close(in_force)).unwrap_or((rate as u64).max(1))
    }

    pub fn needs(&self, journal: &Journal, snapshot: &Snapshot) -> Needs {
        let mut needs = Needs::default();
        for flight in &journal.flights {
            for side in sides(flight) {
                let loan = journal.owed.rates.iter().find(|loan| (loan.broker, loan.key) == side);
                needs.rates.insert(side, self.rate(side, loan.and_then(|loan| loan.written.last().copied())));
            }
            let topic_id = snapshot.topic(&flight.partition.topic).and_then(|topic| topic.id.clone());
            for (key, broker) in entries(flight) {
                let list = needs.lists.entry((flight.partition.topic.clone(), key)).or_default();
                list.topic_id.clone_from(&topic_id);
                list.since = list.since.into_iter().chain([flight.since]).min();
                list.entries.insert((flight.partition.partition, broker));
            }
        }
        needs
    }
}

/// The list entries that a copy needs. Any old replica may become its leader.
pub fn entries(flight: &ActiveMove) -> Vec<(ListKey, BrokerId)> {
    let Some(receiver) = flight.receiver().filter(|_| flight.dirs.is_none()) else { return Vec::new() };
    flight.from.iter().map(|&broker| (ListKey::Leader, broker)).chain([(ListKey::Follower, receiver)]).collect()
}

/// The rates that a copy needs.
pub fn sides(flight: &ActiveMove) -> Vec<Side> {
    if flight.dirs.is_some() {
        return flight.receiver().map(|broker| (broker, RateKey::LogDirs)).into_iter().collect();
    }
    let side = |(key, broker)| match key {
        ListKey::Leader => (broker, RateKey::Leader),
        ListKey::Follower => (broker, RateKey::Follower),
    };
    entries(flight).into_iter().map(side).collect()
}
