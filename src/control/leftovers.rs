//! Configs that we cannot restore now, and the commands with which a person can.

use std::{fmt::Display, time::Duration};

use jiff::Timestamp;

use super::{
    effect::Effect,
    situation::{RunMode, Situation},
    state::State,
};
use crate::model::{
    admin::{MIN_ISR, ThrottleViews},
    ids::some_of,
    journal::{ChangeState, Journal},
    snapshot::Snapshot,
    status::Notice,
    throttles,
    units::elapsed,
};

const SURVEY_EVERY: Duration = Duration::from_secs(300);

fn command(entity_type: &str, name: impl Display, key: &str, value: Option<&str>) -> String {
    let edit = match value {
        Some(value) if value.contains(',') => format!("--add-config {}", quoted(&format!("{key}=[{value}]"))),
        Some(value) => format!("--add-config {}", quoted(&format!("{key}={value}"))),
        None => format!("--delete-config {key}"),
    };
    format!(
        "kafka-configs.sh --bootstrap-server HOST:PORT --alter --entity-type {entity_type} --entity-name {name} {edit}"
    )
}

fn quoted(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}

struct Leftover {
    /// Absent while a move needs it.
    released_at: Option<Timestamp>,
    message: String,
}

/// `all` also takes those that a move still needs.
fn leftovers(journal: &Journal, snapshot: &Snapshot, all: bool) -> Vec<Leftover> {
    let changes = &journal.changes;
    let leftover = |state: Option<ChangeState>,
                    entity: &str,
                    name: &dyn Display,
                    key: &str,
                    before: &Option<String>,
                    why: &str| Leftover {
        released_at: state.and_then(ChangeState::released_at),
        message: format!(
            "{key} on {entity} {name} is not restored, since {why}; to restore it: {}",
            command(&format!("{entity}s"), name, key, before.as_deref())
        ),
    };
    let in_use = "a move that cannot end needs it";
    let rates = changes.rates.iter().filter(|it| all || !snapshot.is_up(it.broker)).map(|it| {
        let why = if snapshot.is_up(it.broker) { in_use } else { "the broker is down" };
        leftover(Some(it.state), "broker", &it.broker, it.key.config_name(), &it.before, why)
    });
    let min_isr = changes.min_isr.iter().filter(|it| all || it.is_put_off).map(|it| {
        let why = if it.is_put_off { "a partition is under it" } else { in_use };
        leftover(Some(it.state), "topic", &it.topic, MIN_ISR, &it.before, why)
    });
    let lists = changes
        .lists
        .iter()
        .filter(|_| all)
        .map(|it| leftover(None, "topic", &it.topic, it.key.config_name(), &it.before, in_use));
    rates.chain(min_isr).chain(lists).collect()
}

/// Whether there is anything of ours that is still worth waiting for. Tells once of each config that is not.
pub fn needs_finalizer(state: &mut State, situation: &Situation) -> bool {
    let (journal, Situation { snapshot, settings, now, .. }) = (&state.journal, *situation);
    let gives_up_moves = situation.run_mode == RunMode::WindDown
        && journal.runs().next().is_none()
        && !journal.moves.is_empty()
        && journal.moves.iter().all(|active| active.blocked.is_some())
        && !journal.changes.is_restoring(snapshot);
    let is_overdue =
        |it: &Leftover| it.released_at.is_some_and(|at| elapsed(at, now) >= settings.execution.stall_deadline);
    let (overdue, awaited): (Vec<_>, Vec<_>) =
        leftovers(journal, snapshot, gives_up_moves).into_iter().partition(|it| gives_up_moves || is_overdue(it));
    let is_needed = !gives_up_moves && (!journal.is_settled(snapshot) || !awaited.is_empty());
    let told_of = std::mem::replace(&mut state.caches.told_of, overdue.into_iter().map(|it| it.message).collect());
    let news = state.caches.told_of.difference(&told_of).cloned();
    state.notices.extend(news.map(|message| Notice::warning("ConfigNotRestored", message)));
    is_needed
}

/// Asks for every throttle now and then while nothing moves, and on every pass while some are found.
pub fn survey(state: &mut State, situation: &Situation) -> Option<Effect> {
    let is_at_rest = state.journal.is_empty() && situation.facts.health.others_moves.is_empty();
    let last = &mut state.caches.unused_throttles;
    last.take_if(|_| !is_at_rest);
    let is_due = last.as_ref().is_none_or(|(at, found)| found.is_some() || elapsed(*at, situation.now) >= SURVEY_EVERY);
    let is_wanted = is_at_rest && is_due && situation.run_mode == RunMode::Operate;
    is_wanted.then(|| Effect::SurveyThrottles(throttles::query_all(situation.snapshot)))
}

/// With the journal gone, a throttle of ours cannot be told from anyone else's.
pub fn after_losing_the_journal(views: &ThrottleViews, snapshot: &Snapshot) -> String {
    let found = throttles::found(views, snapshot);
    let mut resources: Vec<_> = found.iter().map(|throttle| throttle.config.resource()).collect();
    resources.dedup();
    let set =
        if resources.is_empty() { String::new() } else { format!("; throttles are set on {}", some_of(resources)) };
    format!(
        "the journal was lost while a plan ran, so the configs that it had changed are not restored; once its copies \
         have ended, run `evenkeel throttles --remove`, and check {MIN_ISR} and the replicas of its topics{set}"
    )
}
