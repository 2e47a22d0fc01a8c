//! Brings all of our changes to configs up to date with what brokers show.

use jiff::Timestamp;

use super::{
    lists, min_isr,
    needs::{Needs, Side},
    rates,
};
use crate::{
    executor::context::ExecutorReport,
    model::{
        admin::{ClusterError, ListEdit, ListKey, RateKey, ThrottleQuery, ThrottleViews, Write},
        ids::{BrokerId, PartitionId, TopicName},
        journal::{ChangeState, ConfigChanges, Journal},
        snapshot::Snapshot,
    },
};

/// What to read before [`reconcile`].
pub fn query(changes: &ConfigChanges, needs: &Needs, snapshot: &Snapshot) -> ThrottleQuery {
    let mut query = ThrottleQuery::new();
    for broker in changes.rates.iter().map(|it| it.broker).chain(needs.rates.keys().map(|&(broker, _)| broker)) {
        query.entry(broker).or_default();
    }
    let mut ask = |topic: &TopicName, readers: Vec<BrokerId>| {
        // A topic's configs must be restored even when all of its brokers are down.
        let stand_in = snapshot.live_brokers().next().filter(|_| !readers.iter().any(|&b| snapshot.is_up(b)));
        for broker in readers.into_iter().chain(stand_in.map(|broker| broker.id)) {
            query.entry(broker).or_default().insert(topic.clone());
        }
    };
    changes.lists.iter().for_each(|change| ask(&change.topic, change.readers.iter().copied().collect()));
    changes.min_isr.iter().for_each(|change| ask(&change.topic, change.readers.iter().copied().collect()));
    for ((topic, _), need) in &needs.lists {
        ask(topic, need.entries.iter().map(|&(_, broker)| broker).collect());
    }
    query.retain(|&broker, _| snapshot.is_up(broker));
    query
}

/// Asks for the writes that are due.
pub fn reconcile(
    journal: &mut Journal,
    needs: &Needs,
    views: &ThrottleViews,
    snapshot: &Snapshot,
    now: Timestamp,
    report: &mut ExecutorReport,
) {
    let Journal { changes, moves, .. } = journal;
    rates::reconcile(&mut changes.rates, needs, views, now, report);
    lists::reconcile(&mut changes.lists, needs, views, snapshot, now, report);
    min_isr::reconcile(&mut changes.min_isr, moves, views, snapshot, now, report);
}

/// Notes the writes that brokers now show.
pub fn read_back(changes: &mut ConfigChanges, views: &ThrottleViews, snapshot: &Snapshot) {
    changes.rates.iter_mut().for_each(|change| rates::read_back(change, views));
    changes.lists.iter_mut().for_each(|change| lists::read_back(change, views, snapshot));
    changes.min_isr.iter_mut().for_each(|change| min_isr::read_back(change, views));
}

/// Whether an entry has been appended to a list, and its broker has yet to show it.
pub fn awaits_an_entry(changes: &ConfigChanges) -> bool {
    changes.lists.iter().flat_map(|change| &change.entries).any(|entry| entry.state == ChangeState::Written)
}

/// Notes Kafka's answer to a write, or that there was none.
pub fn acknowledge(changes: &mut ConfigChanges, write: &Write, answer: &Result<(), ClusterError>, now: Timestamp) {
    let is_answered = !matches!(answer, Err(ClusterError::Unreachable(_)));
    let confirm = |state: &mut ChangeState| {
        if *state == ChangeState::Asked && answer.is_ok() {
            *state = ChangeState::Written;
        }
    };
    match write {
        Write::Rate { broker, key, .. } => {
            for change in changes.rates.iter_mut().filter(|change| change.broker == *broker && change.key == *key) {
                change.unanswered.note_answer(is_answered, now);
                confirm(&mut change.state);
            }
        }
        Write::MinIsr { topic, .. } => {
            for change in changes.min_isr.iter_mut().filter(|change| change.topic == *topic) {
                change.unanswered.note_answer(is_answered, now);
                change.written_at = now;
                confirm(&mut change.state);
            }
        }
        Write::List { topic, key, edit } => {
            for change in changes.lists.iter_mut().filter(|change| change.topic == *topic && change.key == *key) {
                change.unanswered.note_answer(is_answered, now);
                change.written_at = now;
                match edit {
                    ListEdit::Append(_) | ListEdit::Set(_) => {
                        change.entries.iter_mut().for_each(|it| confirm(&mut it.state))
                    }
                    ListEdit::Delete => change.subtracted &= answer.is_err(),
                    ListEdit::Subtract(_) => {}
                }
            }
        }
        Write::PlaceInDir { .. } | Write::Reassign { .. } | Write::Cancel { .. } | Write::Elect { .. } => {}
    }
}

/// Whether our write has been read back, and the latest `views` still show it.
pub fn has_rate(changes: &ConfigChanges, views: &ThrottleViews, side: Side) -> bool {
    let mut seen = changes.rates.iter().filter(|it| (it.broker, it.key) == side && it.state == ChangeState::Seen);
    seen.any(|change| rates::is_shown(change, views))
}

pub fn has_entry(
    changes: &ConfigChanges,
    views: &ThrottleViews,
    snapshot: &Snapshot,
    partition: &PartitionId,
    (key, broker): (ListKey, BrokerId),
) -> bool {
    changes.lists.iter().filter(|change| change.topic == partition.topic && change.key == key).any(|change| {
        let entry = change.entries.iter().find(|e| (e.partition, e.broker) == (partition.partition, broker));
        entry.is_some_and(|entry| entry.state == ChangeState::Seen && lists::is_shown(change, entry, views, snapshot))
    })
}

/// Whether a replica of the partition may still be held back by a follower entry of ours.
pub fn throttles_a_follower(
    changes: &ConfigChanges,
    views: &ThrottleViews,
    snapshot: &Snapshot,
    partition: &PartitionId,
) -> bool {
    let mut lists = changes.lists.iter().filter(|it| it.topic == partition.topic && it.key == ListKey::Follower);
    lists.any(|change| {
        let mut ours = change.entries.iter().filter(|it| it.partition == partition.partition && !it.theirs);
        ours.any(|entry| snapshot.is_up(entry.broker) && !lists::is_gone(change, entry, views, snapshot))
    })
}

/// Whether someone else copies a topic that we throttle to a broker that we throttle, as a second `apply` of the same plan
/// does. It may well rely on the very values that we have written.
pub fn is_used_by(changes: &ConfigChanges, others_moves: &[PartitionId], snapshot: &Snapshot) -> bool {
    let has_rate =
        |broker: &BrokerId| changes.rates.iter().any(|it| (it.broker, it.key) == (*broker, RateKey::Follower));
    let on_our_topics = others_moves.iter().filter(|id| changes.lists.iter().any(|change| change.topic == id.topic));
    on_our_topics.filter_map(|id| snapshot.find(id)).any(|(_, partition)| partition.adding().iter().any(has_rate))
}
