//! What must reach a person who is not watching: a broker that is down, a full disk, and urgent work that waits.

use std::{collections::BTreeSet, time::Duration};

use super::{agenda::Work, situation::Situation, state::State};
use crate::{
    load::{fill::fills, problems},
    model::{
        ids::brokers_are,
        journal::UrgentWait,
        notification::Occasion,
        plan::Kind,
        settings::Mode,
        status::{Activity, Notice},
        units::elapsed,
    },
};

/// Between one plan and the next, urgent work is still for a moment.
const PATIENCE: Duration = Duration::from_secs(60);

/// The sentences that a status opens with. Each that is new also gets a notice.
pub fn problems(state: &mut State, situation: &Situation) -> Vec<String> {
    let Situation { snapshot, settings, facts, .. } = *situation;
    // A demoted broker is expected to stop.
    let down = &(&facts.health.down - &facts.health.unreachable) - &settings.rules.demote;
    if !down.is_subset(&state.caches.told_down) {
        state.notices.push(Notice::warning("BrokerDown", format!("{} down", brokers_are(&down))));
    }
    let past_limit = fills(snapshot, &settings.rules).into_iter().filter(|disk| disk.past_limit);
    let full: BTreeSet<_> = past_limit.map(|disk| disk.broker).collect();
    let of_disks = if full.is_empty() { None } else { problems::full_disks(snapshot, &settings.rules) };
    if !full.is_subset(&state.caches.told_full) {
        state.notices.extend(of_disks.clone().map(|message| Notice::warning("DiskPastLimit", message)));
    }
    (state.caches.told_down, state.caches.told_full) = (down, full);
    problems::faults(snapshot, &facts.health).into_iter().chain(of_disks).collect()
}

/// The urgent work that has been due for a while without moving, and a sentence on it. `activity` says why.
pub fn urgent_work_waits(state: &mut State, situation: &Situation, activity: &Activity) -> Option<(Kind, String)> {
    let work =
        state.pass.agenda.iter().find(|work| is_urgent(work, situation) && !is_moving(work.kind, state, situation));
    let memory = &mut state.journal.memory;
    let new = UrgentWait { since: situation.now, is_told: false };
    memory.urgent_wait = work.map(|_| memory.urgent_wait.unwrap_or(new));
    let (work, wait) = work.zip(memory.urgent_wait.as_mut())?;
    if elapsed(wait.since, situation.now) < PATIENCE.min(2 * situation.settings.interval) {
        return None;
    }
    let sentence = format!("{} work waits: {}", work.kind, work.trigger);
    if !std::mem::replace(&mut wait.is_told, true) {
        let notice = Notice::warning("UrgentWorkWaits", format!("{sentence}; {}", activity.message));
        state.notices.push(notice.on(Occasion::UrgentWorkWaits));
    }
    Some((work.kind, sentence))
}

fn is_urgent(work: &Work, situation: &Situation) -> bool {
    let (settings, dead) = (situation.settings, &situation.facts.losses.drained);
    match work.kind {
        Kind::Repair => true,
        Kind::Demote => settings.mode != Mode::Observe,
        Kind::Drain => !work.brokers.is_disjoint(&settings.urgent_drain) || !work.brokers.is_disjoint(dead),
        _ => false,
    }
}

fn is_moving(kind: Kind, state: &State, situation: &Situation) -> bool {
    state.journal.moves.iter().any(|active| active.kind <= kind && active.is_progressing(situation.snapshot))
        || state.journal.run.moving().is_some_and(|run| run.kind <= kind && run.held_by.is_none())
}
