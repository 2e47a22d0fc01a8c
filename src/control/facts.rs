//! Begins a pass: completes the snapshot with what only we know, and derives what the decisions go by.

use jiff::Timestamp;

use super::{
    healing, release, remember,
    samples::Samples,
    situation::Facts,
    state::{PassState, State},
};
use crate::{
    load::assess,
    model::{
        health::Health,
        journal::{Freeing, Journal},
        plan::{Horizon, Kind},
        settings::Settings,
        snapshot::Snapshot,
    },
};

pub fn begin_pass(
    state: &mut State,
    snapshot: &mut Snapshot,
    samples: &Samples,
    settings: &Settings,
    read_at: Timestamp,
    now: Timestamp,
) -> Facts {
    state.pass = PassState::default();
    state.caches.saves.begin_pass(now);
    let no_traffic = samples.overlay(snapshot, settings, now).err();
    match settings.metrics.is_none() || samples.traffic_unknown(settings, now).is_some() {
        true => state.caches.growth.overlay(snapshot, read_at),
        false => state.caches.growth = Default::default(),
    }
    overlay_journal(&mut state.journal, snapshot, now);

    let Journal { memory, moves, .. } = &mut state.journal;
    let holders = remember::holders(snapshot);
    release::remember(memory, snapshot, &settings.rules);
    remember::brokers(memory, snapshot, &holders, settings, now);
    let mut health = Health::of(snapshot, &settings.rules, moves, &remember::long_down(memory, settings, now));
    health.add_slow_openings(snapshot, &settings.rules, moves, now);
    remember::faults(memory, &health, settings, now);
    state.notices.extend(remember::halts(memory, snapshot, settings, now));
    if remember::plan_now(memory, settings) {
        state.caches.empty_searches.clear();
    }
    let load = |horizon, kind| {
        let mut load = assess(snapshot, &settings.rules, horizon);
        load.goals.iter_mut().for_each(|goal| goal.triggered |= !goal.in_band && memory.to_plan_now.contains(&kind));
        load
    };
    let recent = load(Horizon::Recent, Kind::Leadership);
    state.caches.trend.note(&recent, now);
    Facts {
        losses: healing::losses(snapshot, &health, memory, settings, now),
        lasting: load(Horizon::Lasting, Kind::Balance),
        recent,
        skew_rose_at: state.caches.trend.rose_at,
        no_traffic,
        holders,
        health,
    }
}

/// The logs that Kafka has yet to delete, and each min ISR as it is when we have not lowered it.
fn overlay_journal(journal: &mut Journal, snapshot: &mut Snapshot, now: Timestamp) {
    journal.memory.freeing.retain(|freeing| freeing.until > now);
    let mut freeing = journal.memory.freeing.clone();
    // Plans are made before the moves in flight are followed, so a step that has just ended is not noted yet.
    for active in journal.moves.iter().filter(|active| active.is_submitted()) {
        let Some(((_, partition), bytes)) = snapshot.find(&active.partition).zip(active.leaving_bytes) else {
            continue;
        };
        let gone = active.leaving.iter().filter(|&&(broker, _)| partition.log_on(broker).is_none());
        freeing.extend(gone.map(|&(broker, volume)| Freeing { broker, volume, bytes, until: Timestamp::MAX }));
    }
    overlay_freeing(&freeing, snapshot, now);
    for change in &journal.changes.min_isr {
        let topic = snapshot.topics.iter_mut().find(|topic| topic.name == change.topic && topic.id == change.topic_id);
        topic.into_iter().for_each(|topic| topic.min_isr = Some(change.original));
    }
}

pub fn overlay_freeing(freeing: &[Freeing], snapshot: &mut Snapshot, now: Timestamp) {
    for freeing in freeing.iter().filter(|freeing| freeing.until > now) {
        let broker = snapshot.brokers.iter_mut().find(|broker| broker.id == freeing.broker);
        broker.into_iter().for_each(|broker| *broker.freeing.entry(freeing.volume).or_default() += freeing.bytes);
    }
}
