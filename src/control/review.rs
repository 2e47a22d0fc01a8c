//! Whether a plan may start, must be replaced, must stop, or may be pruned.

use std::time::Duration;

use jiff::Timestamp;

use super::{agenda::Work, situation::Situation};
use crate::{
    model::{
        ids::{PlanName, brokers_are, digest, named},
        plan::{Kind, Move, Plan, Purpose},
        progress::{Phase, PlanRecord, PlanStatus, Stage, TimelineEntry},
        rules::Rules,
        settings::{Mode, Settings},
        snapshot::Snapshot,
        units::{elapsed, span},
    },
    planner::risks::risks,
};

/// How many plans that copied nothing are kept, for each way of ending.
const KEPT: [(&[Phase], usize); 3] = [
    (&[Phase::Replaced, Phase::Rejected], 2),
    (&[Phase::Completed, Phase::Stopped], 5),
    (&[Phase::Failed, Phase::RolledBack], 10),
];

/// Bounds what a policy keeps in etcd.
const MOST_THAT_COPIED: usize = 200;

pub fn rules_digest(rules: &Rules) -> String {
    digest(rules)
}

/// A slow broker comes and goes by itself, which must not cost a repair or a drain its approval.
pub fn rules_digest_for(kind: Kind, settings: &Settings) -> String {
    match settings.slow_brokers.demoted.filter(|_| matches!(kind, Kind::Repair | Kind::Drain)) {
        Some(slow) => digest(&Rules { demote: &settings.rules.demote - &[slow].into(), ..settings.rules.clone() }),
        None => digest(&settings.rules),
    }
}

pub fn needs_no_approval(kind: Kind, settings: &Settings) -> bool {
    // A release only undoes the demotion that was approved.
    let is_approved = kind == Kind::Release || settings.auto_approve.contains(&kind);
    settings.mode == Mode::Auto || settings.mode == Mode::Manual && is_approved
}

/// A repair that only empties drained brokers is still the drain that the policy lets run unasked. No plan with
/// risks runs unasked.
pub fn is_unattended(plan: &Plan, settings: &Settings) -> bool {
    let drains =
        |planned: &Move| planned.from.iter().any(|id| settings.rules.drain.contains(id) && !planned.to.contains(id));
    let is_a_drain = plan.kind == Kind::Repair && plan.moves.iter().all(drains);
    let hides_a_drain = plan.kind.balances()
        && !needs_no_approval(Kind::Drain, settings)
        && plan.moves.iter().any(|planned| planned.serves == Purpose::Drain);
    plan.risks.is_empty()
        && !hides_a_drain
        && (needs_no_approval(plan.kind, settings) || is_a_drain && needs_no_approval(Kind::Drain, settings))
}

pub fn is_approved_by_person(record: &PlanRecord, settings: &Settings) -> bool {
    record.status.approved_at.is_some() || record.asked.approve || settings.approved_plan.as_ref() == Some(&record.name)
}

/// Why a waiting plan must make way for a new one. Metrics are never a reason.
pub fn outdated(record: &PlanRecord, situation: &Situation, agenda: &[Work]) -> Option<String> {
    let Situation { settings, now, .. } = *situation;
    if elapsed(record.created_at, now) >= settings.plan_ttl {
        return Some(format!("it did not start within {} (planTTL)", span(settings.plan_ttl)));
    }
    if record.origin.rules_digest != rules_digest_for(record.kind, settings) {
        return Some("the policy's goals or rules have changed".into());
    }
    match agenda.iter().find(|work| work.kind == record.kind) {
        _ if record.kind != Kind::Repair => None,
        None => Some("no disk is past its limit any more, and nothing is lost".into()),
        Some(work) if work.brokers != record.origin.brokers => Some("the set of lost brokers has changed".into()),
        Some(work) => {
            (work.trigger != record.origin.trigger).then(|| format!("its cause has changed: {}", work.trigger))
        }
    }
}

/// Balancing answers the load that it was planned on, which another plan's moves change. A demotion's do not last.
pub fn overtaken(record: &PlanRecord, records: &[PlanRecord]) -> Option<String> {
    let has_moved_since = |other: &&PlanRecord| {
        let PlanStatus { phase, ended_at, progress, timeline, .. } = &other.status;
        // The wait for the signals to settle does not count.
        let is_after_moves = |entry: &&TimelineEntry| entry.stage != Stage::Close || *phase == Phase::Stopped;
        let last_move_at = timeline.iter().rfind(is_after_moves).map(|entry| entry.at);
        let has_ended_its_moves = *phase == Phase::Verifying || ended_at.is_some();
        progress.moves_done > 0
            && !matches!(other.kind, Kind::Demote | Kind::Release)
            && has_ended_its_moves
            && last_move_at > Some(record.created_at)
    };
    let other = records.iter().find(has_moved_since).filter(|_| record.kind.balances())?;
    Some(format!("plan {} has moved load since it was made", other.name))
}

pub fn changed_partition(plan: &Plan, snapshot: &Snapshot) -> Option<String> {
    let changed = plan.moves.iter().find(|planned| {
        let found = snapshot.find(&planned.id());
        !found.is_some_and(|(topic, partition)| topic.id == planned.topic_id && partition.replicas == planned.from)
    });
    changed.map(|planned| format!("{} has changed since the plan was made", planned.id()))
}

/// A plan that lists no risk may start unasked, so it must still have none.
pub fn new_risk(record: &PlanRecord, plan: &Plan, situation: &Situation) -> Option<String> {
    let starts_unasked = is_unattended(plan, situation.settings) && !is_approved_by_person(record, situation.settings);
    let found = starts_unasked.then(|| risks(situation.snapshot, &plan.moves))?;
    found.first().map(|risk| format!("it has a risk that it does not list: {risk}"))
}

/// Why a running plan no longer answers the request that it was made for.
pub fn request_changed(record: &PlanRecord, situation: &Situation, agenda: &[Work]) -> Option<String> {
    let (rules, losses) = (&situation.settings.rules, &situation.facts.losses);
    let requested = match record.kind {
        Kind::Repair => &(&(&losses.brokers | &losses.dirs) | &losses.drained),
        Kind::Demote => &rules.demote,
        Kind::Drain => &rules.drain,
        Kind::Release => {
            let demoted = &record.origin.brokers & &rules.demote;
            return (!demoted.is_empty()).then(|| format!("{} demoted again", brokers_are(&demoted)));
        }
        Kind::Conform | Kind::Fill | Kind::Leadership | Kind::Balance => return None,
    };
    let withdrawn = &(&record.origin.brokers - requested) & &situation.facts.holders;
    if !withdrawn.is_empty() {
        return Some(format!("{} of {} is no longer called for", record.kind, named(&withdrawn)));
    }
    if let Some(dir) = record.origin.log_dirs.difference(&rules.drain_log_dirs).next() {
        return Some(format!("{} of {dir} is no longer called for", record.kind));
    }
    let mut added = &agenda.iter().find(|work| work.kind == record.kind)?.brokers - &record.origin.brokers;
    // Those have a repair of their own, or will once the urgent drain has ended.
    if record.kind == Kind::Drain {
        let is_urgent =
            rules.max_bytes_per_plan.is_some() && record.origin.brokers.is_subset(&situation.settings.urgent_drain);
        added.retain(|id| !losses.drained.contains(id) && (!is_urgent || situation.settings.urgent_drain.contains(id)));
    }
    (!added.is_empty()).then(|| format!("{} is now called for on {} too", record.kind, named(&added)))
}

/// Plans that copied data go by their age, so that no number of demotions takes their place.
pub fn prunable(records: &[PlanRecord], retention: Duration, now: Timestamp) -> Vec<PlanName> {
    let has_copied = |record: &&PlanRecord| {
        let PlanStatus { phase, progress, started_at, .. } = &record.status;
        let has_moved = progress.moves_done > 0 || progress.bytes_done.0 > 0 || *phase == Phase::RolledBack;
        !matches!(record.kind, Kind::Demote | Kind::Release | Kind::Leadership) && started_at.is_some() && has_moved
    };
    let (copied, others): (Vec<_>, Vec<_>) =
        records.iter().rev().filter(|record| record.status.phase.has_ended()).partition(has_copied);
    let is_old = |&(newer, record): &(usize, &&PlanRecord)| {
        newer >= MOST_THAT_COPIED || elapsed(record.status.ended_at.unwrap_or(record.created_at), now) >= retention
    };
    let old = copied.iter().enumerate().filter(is_old).map(|(_, record)| record);
    let surplus = KEPT
        .into_iter()
        .flat_map(|(phases, kept)| others.iter().filter(|record| phases.contains(&record.status.phase)).skip(kept));
    old.chain(surplus).map(|record| record.name.clone()).collect()
}

/// The last two plans of this kind, oldest first, if both ran so lately that undoing them would be churn. Leadership
/// may well go back and forth with the hours of a day; copies may not.
pub fn recent_twins(
    records: &[PlanRecord],
    kind: Kind,
    resumed_at: Option<Timestamp>,
    now: Timestamp,
) -> Vec<&PlanName> {
    let lately = Duration::from_secs(if kind == Kind::Leadership { 3600 } else { 24 * 3600 });
    let is_recent = |at| elapsed(at, now) < lately && resumed_at.is_none_or(|resumed| at > resumed);
    let ran = records.iter().filter(|record| record.kind == kind && record.status.phase == Phase::Completed);
    let names: Vec<_> = ran.filter(|record| record.status.ended_at.is_some_and(is_recent)).map(|r| &r.name).collect();
    names.last_chunk::<2>().map_or(Vec::new(), |last| last.to_vec())
}
