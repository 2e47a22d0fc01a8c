//! Which brokers are given up for lost.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use crate::model::{
    health::Health,
    ids::{BrokerId, named},
    journal::Memory,
    settings::Settings,
    snapshot::Snapshot,
    status::{Activity, Reason},
    units::elapsed,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Losses {
    pub brokers: BTreeSet<BrokerId>,
    /// Live brokers with a lost log dir.
    pub dirs: BTreeSet<BrokerId>,
    /// Brokers that are down, hold replicas and are to be drained. A person has judged them, so there is no grace.
    pub drained: BTreeSet<BrokerId>,
    /// Set when so much is down that a network fault is likelier than a loss, and a person must judge.
    pub too_many: Option<Activity>,
}

pub fn losses(snapshot: &Snapshot, health: &Health, memory: &Memory, settings: &Settings, now: Timestamp) -> Losses {
    let all_down = &health.down - &health.unreachable;
    let drained = &all_down & &settings.rules.drain;
    let Some(healing) = settings.healing else { return Losses { drained, ..Losses::default() } };
    let past_grace = |since: &BTreeMap<BrokerId, Timestamp>| -> BTreeSet<BrokerId> {
        since.iter().filter(|&(_, &since)| elapsed(since, now) >= healing.grace).map(|(&id, _)| id).collect()
    };
    let down = &all_down - &drained;
    let brokers = &past_grace(&memory.down_since) & &down;
    let dirs = past_grace(&memory.dir_failed_since);
    let mut racks = down.iter().filter_map(|&id| snapshot.broker(id)?.rack.as_ref());
    let dark_rack = racks.find(|&rack| snapshot.live_brokers().all(|broker| broker.rack.as_ref() != Some(rack)));
    let cause = match dark_rack {
        _ if brokers.is_empty() => None,
        Some(rack) => Some(format!("every broker in rack {rack} is down")),
        None => (down.len() > healing.max_brokers_down as usize)
            .then(|| format!("more brokers are down than selfHealing.maxBrokersDown ({})", healing.max_brokers_down)),
    };
    let Some(cause) = cause else { return Losses { brokers, dirs, drained, too_many: None } };
    let message = format!(
        "{cause}, so nothing is rebuilt; bring back {}, or list those that are gone for good in brokers.drain",
        named(&down)
    );
    Losses { drained, too_many: Some(Activity::new(Reason::TooManyBrokersDown, message)), ..Losses::default() }
}
