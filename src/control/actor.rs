//! Whether this actor should hold the cluster, and which journal it then works on.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;

use super::{
    situation::RunMode,
    state::{Access, State},
};
use crate::model::{
    journal::Journal,
    settings::{Mode, Settings},
    snapshot::Snapshot,
    status::Notice,
    units::elapsed,
};

/// How long an actor that was running a plan has to come back for it, before another takes the cluster over.
const HEAD_START: Duration = Duration::from_secs(45);

pub enum Stance {
    Claim,
    /// With the actor that is waited for, if any.
    Release(Option<String>),
}

/// Kept from pass to pass.
#[derive(Default)]
pub struct Tenure {
    giving_head_start_since: Option<Timestamp>,
}

impl Tenure {
    /// One that only observes still takes the cluster to finish what it had begun.
    pub fn stance(
        &mut self,
        actor: &str,
        stored: Option<&Journal>,
        snapshot: &Snapshot,
        settings: &Settings,
        run_mode: RunMode,
        now: Timestamp,
    ) -> Stance {
        let unfinished_by = stored.filter(|journal| !journal.is_settled(snapshot)).map(|journal| &*journal.actor);
        // Only the holder can tell when a lowered min ISR may be restored.
        let has_lowered = stored.is_some_and(|journal| journal.actor == actor && !journal.changes.min_isr.is_empty());
        let is_ours = unfinished_by == Some(actor) || has_lowered;
        let acts = run_mode == RunMode::RunApproved || run_mode == RunMode::Operate && settings.mode != Mode::Observe;
        let predecessor = unfinished_by.filter(|_| acts && !is_ours);
        self.giving_head_start_since = predecessor.map(|_| self.giving_head_start_since.unwrap_or(now));
        let is_early = self.giving_head_start_since.is_some_and(|since| elapsed(since, now) < HEAD_START);
        if is_early || !(acts || is_ours) { Stance::Release(predecessor.map(str::to_owned)) } else { Stance::Claim }
    }
}

/// `last_saved` stands in for a journal that has been deleted while it held unfinished work.
pub fn hold(state: &mut State, actor: &str, stored: Option<Journal>, last_saved: Option<&Journal>) {
    let restored = last_saved.filter(|_| stored.is_none());
    if restored.is_some_and(|journal| !journal.is_empty()) {
        let message = "the journal was deleted while work was unfinished, and is written again".to_owned();
        state.notices.push(Notice::warning("JournalRestored", message));
    }
    if !state.is_held() {
        state.caches.watches = Default::default();
    }
    let is_unchanged = matches!(&state.access, Access::Held(Some(saved)) if stored.as_ref() == Some(saved));
    if std::mem::take(&mut state.pass.is_complete) && is_unchanged {
        return;
    }
    state.journal = Journal { actor: actor.to_owned(), ..stored.as_ref().or(restored).cloned().unwrap_or_default() };
    state.access = Access::Held(stored.map(Arc::new));
}

pub fn stand_by(state: &mut State, actor: &str, other: String, stored: Option<Journal>) {
    state.journal = stored.unwrap_or_default();
    state.access = Access::StandingBy { actor: other, is_ours: state.journal.actor == actor };
}

/// An observer writes no journal, so it keeps its memory to itself. It still tells of the configs that it has yet to restore.
pub fn observe(state: &mut State, actor: &str, stored: Option<Journal>, was_observing: bool) {
    let stored = stored.unwrap_or_default();
    let memory = if was_observing { std::mem::take(&mut state.journal.memory) } else { stored.memory };
    let changes = if stored.actor == actor { stored.changes } else { Default::default() };
    state.journal = Journal { memory, changes, ..Journal::default() };
    state.access = Access::Observing;
}
