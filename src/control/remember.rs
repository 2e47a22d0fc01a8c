//! Keeps the journal's memory of brokers, faults and halts up to date with each pass.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::Timestamp;

use crate::model::{
    health::{Health, kept_in_sync},
    ids::BrokerId,
    journal::{Memory, Stability},
    plan::Kind,
    settings::Settings,
    snapshot::{Broker, Snapshot},
    status::Notice,
    units::elapsed,
};

/// A partition that was too busy to copy may only have been in a burst.
const TOO_BUSY_RETRY: Duration = Duration::from_secs(3600);

/// The brokers that a drain would have to empty.
pub fn holders(snapshot: &Snapshot) -> BTreeSet<BrokerId> {
    let mut holders = BTreeSet::new();
    snapshot.occupying().for_each(|(_, partition)| holders.extend(&partition.replicas));
    holders
}

/// Keeps the keys that are in `now_true`, each with the time at which it was first seen there.
pub fn track<K: Ord + Copy>(since: &mut BTreeMap<K, Timestamp>, now_true: &BTreeSet<K>, now: Timestamp) {
    since.retain(|key, _| now_true.contains(key));
    for &key in now_true {
        since.entry(key).or_insert(now);
    }
}

/// Also lists each down broker that holds replicas in the snapshot, with the rack that it had.
pub fn brokers(
    memory: &mut Memory,
    snapshot: &mut Snapshot,
    holders: &BTreeSet<BrokerId>,
    settings: &Settings,
    now: Timestamp,
) {
    let live: BTreeSet<_> = snapshot.live_brokers().map(|broker| broker.id).collect();
    if live != memory.live && !memory.known.is_empty() {
        memory.live_changed_at = Some(now);
        for &arrived in live.difference(&memory.live) {
            if memory.down_since.contains_key(&arrived) {
                memory.back_since.insert(arrived, now);
            } else if !memory.unreachable.contains(&arrived) {
                memory.newcomers.insert(arrived);
            }
        }
    }
    memory.newcomers.retain(|broker| live.contains(broker) || holders.contains(broker));
    memory.back_since.retain(|_, &mut since| elapsed(since, now) < settings.gates.stable_for);
    memory.unreachable = kept_in_sync(snapshot);
    track(&mut memory.down_since, &(&(holders - &live) - &memory.unreachable), now);
    memory.live = live;

    for broker in &snapshot.brokers {
        let rack = memory.known.entry(broker.id).or_default();
        if !broker.down || broker.rack.is_some() {
            rack.clone_from(&broker.rack);
        }
    }
    for &id in memory.down_since.keys() {
        let rack = memory.known.entry(id).or_default().clone();
        match snapshot.brokers.binary_search_by_key(&id, |broker| broker.id) {
            Ok(at) => snapshot.brokers[at].rack = rack,
            Err(at) => snapshot.brokers.insert(at, Broker { down: true, ..Broker::new(id, rack) }),
        }
    }

    let demoted = &settings.rules.demote;
    let owed = super::release::owed(memory, &settings.rules);
    memory.reinstated.extend(memory.demoted.difference(demoted).filter(|id| !owed.contains_key(id)));
    memory.reinstated.retain(|broker| !demoted.contains(broker));
    memory.demoted.clone_from(demoted);
}

/// The brokers that have been down for longer than any restart that we would sit out.
pub fn long_down(memory: &Memory, settings: &Settings, now: Timestamp) -> BTreeSet<BrokerId> {
    let patience = settings.execution.stall_deadline.max(settings.gates.stable_for);
    memory.down_since.iter().filter(|&(_, &since)| elapsed(since, now) >= patience).map(|(&id, _)| id).collect()
}

pub fn faults(memory: &mut Memory, health: &Health, settings: &Settings, now: Timestamp) {
    track(&mut memory.dir_failed_since, &health.failed_dirs, now);
    if memory.stability == Stability::Broken && !health.has_fault() {
        memory.stability = Stability::Since(now);
    }
    memory.stability = match memory.stability {
        _ if health.has_fault() => Stability::Broken,
        Stability::Since(since) if elapsed(since, now) < settings.gates.stable_for => Stability::Since(since),
        _ => Stability::Lasting,
    };
}

/// Lifts what a person, a higher throttle or time has lifted.
pub fn halts(memory: &mut Memory, snapshot: &Snapshot, settings: &Settings, now: Timestamp) -> Option<Notice> {
    memory.fruitless_at.retain(|_, &mut at| elapsed(at, now) < settings.interval);
    memory.cancelled_at.retain(|_, &mut at| elapsed(at, now) < settings.cool_down);
    let fastest = settings.execution.fastest_throttle();
    memory.set_aside.retain(|aside| {
        let still_too_busy = |throttle| fastest <= throttle && elapsed(aside.since, now) < TOO_BUSY_RETRY;
        snapshot.find(&aside.partition).is_some() && aside.outruns.is_none_or(still_too_busy)
    });
    let token =
        settings.resume.as_ref().filter(|&token| memory.resumed.as_ref().is_none_or(|(seen, _)| seen != token))?;
    let was_waiting = memory.halt.take().is_some() || !memory.set_aside.is_empty();
    memory.resumed = Some((token.clone(), now));
    memory.set_aside.clear();
    memory.failed_once.clear();
    memory.unhelpful_plans = 0;
    was_waiting.then(|| Notice::normal("Resumed", "balancing goes on, and no partition is set aside".into()))
}

/// Takes in a new value of the plan-now annotation, and says whether there was one.
pub fn plan_now(memory: &mut Memory, settings: &Settings) -> bool {
    let is_new = settings.plan_now.is_some() && settings.plan_now != memory.planned_now;
    if is_new {
        memory.planned_now.clone_from(&settings.plan_now);
        memory.to_plan_now = [Kind::Leadership, Kind::Balance].into();
        memory.cancelled_at.clear();
    }
    is_new
}
