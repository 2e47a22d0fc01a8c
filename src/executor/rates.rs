//! How fast each broker may copy, and how fast it must for its copies to catch up.
//!
//! Kafka counts all replication of a listed replica against the rate, though it only holds back those that are out of
//! sync. So a rate is the budget for our copies, plus the live replication of everything that is listed.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::Timestamp;

use super::{
    context::Context,
    links::LinkLimit,
    progress::copied,
    throttle::{
        needs::{Needs, Side, entries, sides},
        others::OthersLists,
    },
};
use crate::{
    load::copy::copy_need,
    model::{
        admin::RateKey,
        journal::{ActiveMove, Journal, StepState},
        settings::Throttle,
        snapshot::{Partition, Snapshot},
        units::elapsed,
    },
};

/// A rate in force may be this much of the budget too low, or too high, before it is worth a write.
const SLACK_BELOW: f64 = 0.1;
const SLACK_ABOVE: f64 = 0.02;
/// How long a rate stands still for a copy that waits to see it.
const READ_BACK_WITHIN: Duration = Duration::from_secs(8);
/// The next copy is started this long before the last one ends, since Kafka would make up for a pause with a burst.
pub const HAND_OVER: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Default)]
struct Use {
    copies: u32,
    /// The budget below which those copies would not catch up.
    floor: f64,
    live_replication: f64,
    /// The writes of one of those partitions are unknown.
    is_unknown: bool,
}

pub struct Rates {
    throttle: Throttle,
    /// For moves between log dirs, which use no link.
    wanted: f64,
    links: BTreeMap<Side, LinkLimit>,
    /// What is left under the network limit, where capacity is known.
    headroom: BTreeMap<Side, f64>,
    /// There should be figures for what consumers read, and there are none, so the headroom may be less.
    is_blind: bool,
    uses: BTreeMap<Side, Use>,
}

/// What a copy puts under each throttle.
fn uses(active: &ActiveMove, partition: &Partition) -> Vec<(Side, Use)> {
    let Some(receiver) = active.receiver() else { return Vec::new() };
    let need = copy_need(partition);
    let one_copy = Use {
        copies: u32::from(active.blocked.is_none()),
        floor: need.map_or(0.0, |need| need.copy.0),
        live_replication: 0.0,
        is_unknown: need.is_none(),
    };
    if active.dirs.is_some() {
        return vec![((receiver, RateKey::LogDirs), one_copy)];
    }
    let sending = Use { live_replication: need.map_or(0.0, |need| need.live_replication.0), ..one_copy };
    let sender = partition.leader().map(|leader| ((leader, RateKey::Leader), sending));
    sender.into_iter().chain([((receiver, RateKey::Follower), one_copy)]).collect()
}

fn headroom(context: &Context) -> BTreeMap<Side, f64> {
    let usable = f64::from(context.rules.limits.network_percent) / 100.0;
    let mut left = BTreeMap::new();
    for broker in context.snapshot.live_brokers() {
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
    for (_, partition) in context.snapshot.partitions() {
        let writes = partition.write_rate().map_or(0.0, |rate| rate.0);
        for &broker in partition.isr() {
            take((broker, RateKey::Follower), writes);
        }
        for log in &partition.logs {
            take((log.broker, RateKey::Leader), log.bytes_out_per_sec.0);
        }
        if let Some(leader) = partition.leader() {
            let replicated = copy_need(partition).map_or(0.0, |need| need.live_replication.0);
            take((leader, RateKey::Leader), partition.read_rate().map_or(0.0, |rate| rate.0) + replicated);
        }
    }
    left
}

impl Rates {
    pub fn new(context: &Context, journal: &Journal) -> Self {
        let (throttle, headroom) = (context.gates.throttle, headroom(context));
        let is_blind = context.settings.metrics.is_some()
            && !headroom.is_empty()
            && context.snapshot.partitions().all(|(_, partition)| partition.read_rate().is_none());
        let Context { snapshot, links, now, .. } = *context;
        let sides = snapshot.brokers.iter().flat_map(|it| [(it.id, RateKey::Leader), (it.id, RateKey::Follower)]);
        let links = sides.map(|side| (side, links.limit(side, journal, snapshot, throttle, now))).collect();
        let wanted = throttle.halved(journal.memory.backoff.halvings).0;
        Self { throttle, wanted, links, headroom, is_blind, uses: BTreeMap::new() }
    }

    pub fn add(&mut self, active: &ActiveMove, snapshot: &Snapshot) {
        let Some((_, partition)) = snapshot.find(&active.partition) else { return };
        for (side, more) in uses(active, partition) {
            let used = self.uses.entry(side).or_default();
            used.copies += more.copies;
            used.floor += more.floor * f64::from(more.copies);
            used.live_replication += more.live_replication;
            used.is_unknown |= more.is_unknown;
        }
    }

    pub fn link(&self, side: Side) -> Option<&LinkLimit> {
        self.links.get(&side)
    }

    /// The speed at which all copies of one side are meant to run.
    pub fn budget(&self, side: Side) -> f64 {
        self.within_bounds(side, self.link(side).map_or(self.wanted, |link| link.rate))
    }

    fn within_bounds(&self, side: Side, wanted: f64) -> f64 {
        let headroom = self.headroom.get(&side).copied().unwrap_or(f64::INFINITY);
        wanted.min(headroom).max(self.throttle.min.0).min(self.throttle.max.0)
    }

    /// Whether each broker has a budget at which all its copies would still catch up. A broker's only copy may lift the
    /// budget as far as the maximum.
    pub fn has_room_for(&self, active: &ActiveMove, partition: &Partition) -> bool {
        uses(active, partition).into_iter().all(|(side, more)| {
            match self.uses.get(&side).filter(|used| used.copies > 0) {
                None => more.floor <= self.throttle.max.0,
                Some(used) => used.floor + more.floor <= self.budget(side),
            }
        })
    }

    /// `theirs` is the live replication of what others have listed, where that is known.
    fn rate(&self, side: Side, theirs: Option<f64>, in_force: Option<u64>, is_awaited: bool) -> u64 {
        let used = self.uses.get(&side).copied().unwrap_or_default();
        let Throttle { min, max } = self.throttle;
        let (floor, live) = (used.floor.min(max.0), used.live_replication + theirs.unwrap_or_default());
        let wanted = self.link(side).map_or(self.wanted, |link| link.rate_so_far);
        // While a sender's rate climbs, its copies run at their full speed, so the minimum is kept.
        let budget = if used.copies == 0 { self.within_bounds(side, wanted) } else { self.budget(side).min(wanted) };
        // Rounding a floor up keeps every wobble of the traffic from causing a write.
        let budget = if floor > budget { (floor * 1.05).min(max.0) } else { budget };
        let rate = ((budget + live) as u64).max(1);
        let Some(in_force) = in_force else { return rate };
        let budget_in_force = in_force as f64 - live;
        let is_enough = budget_in_force >= floor.max(min.0.min(budget) * (1.0 - SLACK_BELOW));
        let is_exact = live == 0.0 && [wanted, min.0, max.0].contains(&budget);
        let is_rising = budget == wanted && self.link(side).is_some_and(|link| link.is_rising);
        let slack_below = if is_rising { SLACK_ABOVE } else { SLACK_BELOW };
        let is_close = (budget * (1.0 - slack_below)..=budget * (1.0 + SLACK_ABOVE)).contains(&budget_in_force);
        match () {
            () if used.is_unknown || theirs.is_none() => in_force,
            // On a broker that lags, a rate that rose on every pass would never be read back.
            () if is_awaited && (floor..=self.budget(side)).contains(&budget_in_force) => in_force,
            // It only stands by to become the leader, so its rate need not follow what it has sent of late.
            () if used.copies == 0 && is_enough && budget_in_force <= self.budget(side) => in_force,
            () if self.is_blind && self.headroom.contains_key(&side) && is_enough && !is_rising => rate.min(in_force),
            () if is_enough && is_close && !is_exact => in_force,
            () => rate,
        }
    }

    /// Whether a sender's rate is due to rise, or a copy to end, within this time.
    pub fn is_about_to_change(&self, journal: &Journal, snapshot: &Snapshot, now: Timestamp, within: Duration) -> bool {
        journal.moves.iter().filter(|active| active.is_progressing(snapshot)).any(|active| {
            let Some((_, partition)) = snapshot.find(&active.partition) else { return false };
            let (left, sides) =
                (partition.size_bytes.unwrap_or_default() - copied(active, partition), uses(active, partition));
            let speed = sides.iter().map(|&(side, _)| self.budget(side)).reduce(f64::min).unwrap_or_default();
            let is_rising =
                sides.iter().filter_map(|&(side, _)| self.link(side)).any(|link| link.rate_so_far < link.rate);
            // A copy that is stuck near its end must not keep the loop at its fastest.
            let could_have_copied = speed * elapsed(active.since, now).saturating_sub(within * 5).as_secs_f64();
            let is_on_time = could_have_copied <= partition.size_bytes.unwrap_or_default().0 as f64 * 10.0;
            is_rising || is_on_time && (left.0 as f64) < speed * (within + HAND_OVER).as_secs_f64()
        })
    }

    pub fn needs(&self, journal: &Journal, others: &OthersLists, snapshot: &Snapshot, now: Timestamp) -> Needs {
        let mut needs = Needs::default();
        let waiting = journal.moves.iter().filter(|active| {
            active.state == StepState::Cleared && active.since < now && elapsed(active.since, now) < READ_BACK_WITHIN
        });
        let awaited: BTreeSet<Side> = waiting.flat_map(sides).collect();
        for active in &journal.moves {
            for side in sides(active) {
                let in_force = journal.changes.rate_in_force(side.0, side.1);
                let theirs = || others.live_replication(side, &journal.moves, snapshot);
                needs.rates.entry(side).or_insert_with(|| self.rate(side, theirs(), in_force, awaited.contains(&side)));
            }
            for (key, broker) in entries(active, snapshot) {
                let list = needs.lists.entry((active.partition.topic.clone(), key)).or_default();
                list.topic_id = snapshot.topic(&active.partition.topic).and_then(|topic| topic.id.clone());
                list.since = list.since.into_iter().chain([active.since]).min();
                list.entries.insert((active.partition.partition, broker));
            }
        }
        needs
    }
}
