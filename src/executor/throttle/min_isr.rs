//! Lowers a topic's `min.insync.replicas` for as long as a step needs it, to the value that was in effect at rest.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::release::{DISAGREEMENT_WAIT, REPEAT_AFTER, SHOWS_WITHIN, UNSEEN_WRITE_WAIT, note_seen, release};
use crate::{
    executor::context::ExecutorReport,
    model::{
        admin::{MIN_ISR, MinIsr, ThrottleViews, Write},
        ids::{BrokerId, PartitionId, TopicName},
        journal::{ActiveMove, ChangeState, MinIsrChange, Unanswered},
        snapshot::{Snapshot, Topic},
        status::{Activity, Notice, Reason},
        units::elapsed,
    },
};

fn shown<'a>(views: &'a ThrottleViews, topic: &'a TopicName) -> impl Iterator<Item = &'a MinIsr> {
    views.values().filter_map(|view| view.min_isr.get(topic))
}

/// Copies that differ mean that a write is on its way.
fn agreed<'a>(views: &'a ThrottleViews, topic: &'a TopicName) -> Option<&'a MinIsr> {
    let highest = shown(views, topic).max_by_key(|min_isr| min_isr.in_force)?;
    shown(views, topic).all(|min_isr| min_isr.own == highest.own).then_some(highest)
}

fn is_value(min_isr: &MinIsr, value: &u32) -> bool {
    min_isr.own.as_ref().is_some_and(|own| *own == value.to_string())
}

fn is_ours(change: &MinIsrChange, min_isr: &MinIsr) -> bool {
    min_isr.own != change.before && change.written.iter().any(|value| is_value(min_isr, value))
}

fn shows_newest(change: &MinIsrChange, views: &ThrottleViews) -> bool {
    agreed(views, &change.topic).zip(change.written.last()).is_some_and(|(shown, newest)| is_value(shown, newest))
}

pub fn read_back(change: &mut MinIsrChange, views: &ThrottleViews) {
    if change.state == ChangeState::Written && shows_newest(change, views) {
        change.state = ChangeState::Seen;
    }
}

/// Whether every live broker of the step shows a value that it can live with, and no late write can undo that.
pub fn is_ready(
    active: &ActiveMove,
    changes: &[MinIsrChange],
    views: &ThrottleViews,
    snapshot: &Snapshot,
    now: Timestamp,
) -> bool {
    let Some(value) = active.min_isr.filter(|_| active.adding().is_some()) else { return true };
    let topic = &active.partition.topic;
    let mut holders = active.from.iter().chain(&active.to).filter(|&&broker| snapshot.is_up(broker));
    holders
        .all(|broker| views.get(broker).and_then(|view| view.min_isr.get(topic)).is_some_and(|it| it.in_force <= value))
        && changes
            .iter()
            .filter(|it| it.topic == *topic)
            .all(|it| it.state == ChangeState::Seen && !it.unanswered.may_land(now))
}

/// A write of this key clears the topic's eligible leader replicas, which a partition under min ISR may depend on.
pub fn at_risk(topic: &Topic, min_isr: u32, moves: &[ActiveMove]) -> Option<PartitionId> {
    topic.partitions.iter().find_map(|partition| {
        if partition.leader().is_some() && partition.isr().len() == partition.replicas.len() {
            return None;
        }
        let own =
            moves.iter().find(|it| it.partition.topic == topic.name && it.partition.partition == partition.partition);
        let replicas = own
            .and_then(|it| it.min_isr)
            .map_or(partition.replicas.len() - partition.adding().len(), |at_rest| at_rest as usize);
        let is_under = partition.leader().is_none() || partition.isr().len() < replicas.min(min_isr as usize);
        is_under.then(|| PartitionId::new(&topic.name, partition.partition))
    })
}

pub fn reconcile(
    changes: &mut Vec<MinIsrChange>,
    moves: &[ActiveMove],
    views: &ThrottleViews,
    snapshot: &Snapshot,
    now: Timestamp,
    report: &mut ExecutorReport,
) {
    let mut needs = BTreeMap::<&TopicName, (u32, BTreeSet<BrokerId>)>::new();
    for active in moves {
        let is_same_topic = snapshot.topic(&active.partition.topic).is_some_and(|topic| topic.id == active.topic_id);
        let Some(value) = active.min_isr.filter(|_| is_same_topic) else { continue };
        let (lowest, readers) = needs.entry(&active.partition.topic).or_insert((value, BTreeSet::new()));
        *lowest = value.min(*lowest);
        readers.extend(active.from.iter().chain(&active.to));
    }
    for (&topic, (value, _)) in &needs {
        let is_new = !changes.iter().any(|change| change.topic == *topic);
        if let Some(shown) = agreed(views, topic).filter(|shown| is_new && shown.in_force > *value) {
            changes.push(MinIsrChange {
                topic: topic.clone(),
                topic_id: snapshot.topic(topic).and_then(|topic| topic.id.clone()),
                before: shown.own.clone(),
                original: shown.in_force,
                written: Vec::new(),
                written_at: now,
                state: ChangeState::Asked,
                readers: BTreeSet::new(),
                unanswered: Unanswered::default(),
                is_put_off: false,
            });
        }
    }
    changes.retain_mut(|change| {
        // The value went with the topic, but a late write of ours could still reach a new one of the same name.
        let may_show = change.unanswered.may_land(now) || elapsed(change.written_at, now) < UNSEEN_WRITE_WAIT;
        let Some(topic) = snapshot.topic(&change.topic).filter(|topic| may_show || topic.id == change.topic_id) else {
            release(&mut change.state, change.unanswered, now);
            return may_show;
        };
        change.topic_id.clone_from(&topic.id);
        read_back(change, views);
        let name = change.topic.clone();
        let theirs = agreed(views, &name).filter(|shown| !is_ours(change, shown));
        if let Some(theirs) = theirs {
            // Either it is as it was, or someone has changed it since, and theirs is the value to leave behind.
            (change.before, change.original) = (theirs.own.clone(), theirs.in_force);
        }
        let at_risk = at_risk(topic, change.original, moves);
        change.is_put_off = false;
        let Some((value, readers)) = needs.get(&name) else {
            return !restore(change, views, at_risk.is_some(), now, report);
        };
        change.readers.extend(readers);
        if agreed(views, &name).is_some() {
            keep(change, *value, theirs, at_risk, now, report);
        }
        true
    });
}

fn write(change: &mut MinIsrChange, value: Option<String>, now: Timestamp, report: &mut ExecutorReport) {
    change.written_at = now;
    change.unanswered.note_sent(now);
    report.writes.push(Write::MinIsr { topic: change.topic.clone(), value });
}

fn keep(
    change: &mut MinIsrChange,
    value: u32,
    theirs: Option<&MinIsr>,
    at_risk: Option<PartitionId>,
    now: Timestamp,
    report: &mut ExecutorReport,
) {
    let is_newest = change.written.last() == Some(&value);
    match (change.state, theirs) {
        (_, Some(theirs)) if theirs.in_force <= value => return change.state = ChangeState::Seen,
        (ChangeState::Seen, None) if is_newest => return,
        (ChangeState::Written, _) if is_newest && elapsed(change.written_at, now) < REPEAT_AFTER => return,
        _ => {}
    }
    let topic = &change.topic;
    if let Some(partition) = at_risk {
        let message =
            format!("copies of topic {topic} wait: its {MIN_ISR} is not lowered while {partition} is under it");
        report.waiting.get_or_insert(Activity::new(Reason::ClusterUnhealthy, message));
        return;
    }
    if change.state == ChangeState::Seen && theirs.is_some() {
        let message = format!(
            "{MIN_ISR} on topic {topic} was raised during a copy, which stops its writes, and is lowered again; \
             Strimzi's Topic Operator does that; give the topic more replicas, or a value that fits them"
        );
        report.notices.push(Notice::warning("MinIsrRestored", message));
    }
    change.state = ChangeState::Asked;
    change.written.retain(|&written| written != value);
    change.written.push(value);
    write(change, Some(value.to_string()), now, report);
}

/// Returns whether the change is closed.
fn restore(
    change: &mut MinIsrChange,
    views: &ThrottleViews,
    is_at_risk: bool,
    now: Timestamp,
    report: &mut ExecutorReport,
) -> bool {
    let absence_is_proof = release(&mut change.state, change.unanswered, now);
    if shows_newest(change, views) {
        note_seen(&mut change.state);
    }
    let copies: Vec<bool> = shown(views, &change.topic).map(|shown| is_ours(change, shown)).collect();
    let unchanged_for = elapsed(change.written_at, now);
    if !copies.contains(&true) {
        return change.written.is_empty() || !copies.is_empty() && absence_is_proof && unchanged_for >= SHOWS_WITHIN;
    }
    change.is_put_off = is_at_risk;
    // A leader that has yet to see the shorter list of replicas would refuse writes under the old value.
    let wait = if copies.contains(&false) { DISAGREEMENT_WAIT } else { SHOWS_WITHIN };
    let has_waited = change.state.released_at().is_some_and(|since| elapsed(since, now) >= wait);
    if has_waited && !is_at_risk && unchanged_for >= REPEAT_AFTER {
        write(change, change.before.clone(), now, report);
    }
    false
}
