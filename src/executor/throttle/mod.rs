//! Borrows throttle configs, keeps them in force, and gives them back exactly as they were.
//!
//! Each broker answers from its own copy of the configs, which lags but does not go back. So a loan is closed only when
//! our write has been seen and then seen gone, or has had ample time to show.

mod lists;
mod rates;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::Timestamp;

use super::{Effects, rates::Side};
use crate::model::{
    admin::{ListEdit, ListKey, ThrottleQuery, ThrottleViews, Write},
    ids::{BrokerId, PartitionId, TopicId, TopicName},
    journal::{ChangeState, ThrottleChanges},
    snapshot::Snapshot,
    units::elapsed,
};

/// How long a broker may take to show a write. Until then, what it shows may be an earlier write of the same value.
const SHOWS_WITHIN: Duration = Duration::from_secs(4);
/// How long a write that was never seen may take to show.
const UNSEEN_WRITE_WAIT: Duration = Duration::from_secs(30);

/// The throttles that should be in force.
#[derive(Clone, Debug, Default)]
pub struct Needs {
    pub rates: BTreeMap<Side, u64>,
    pub lists: BTreeMap<(TopicName, ListKey), ListNeed>,
}

#[derive(Clone, Debug, Default)]
pub struct ListNeed {
    pub topic_id: Option<TopicId>,
    pub entries: BTreeSet<(i32, BrokerId)>,
    /// Since when a copy has been waiting for it.
    pub since: Option<Timestamp>,
}

/// What to read before [`reconcile`].
pub fn query(owed: &ThrottleChanges, needs: &Needs, snapshot: &Snapshot) -> ThrottleQuery {
    let mut query = ThrottleQuery::new();
    for broker in owed.rates.iter().map(|loan| loan.broker).chain(needs.rates.keys().map(|&(broker, _)| broker)) {
        query.entry(broker).or_default();
    }
    let mut ask = |topic: &TopicName, readers: Vec<BrokerId>| {
        // Lists must be cleared even when every broker that they name is away.
        let stand_in = snapshot.live_brokers().next().filter(|_| !readers.iter().any(|&b| snapshot.is_up(b)));
        for broker in readers.into_iter().chain(stand_in.map(|broker| broker.id)) {
            query.entry(broker).or_default().insert(topic.clone());
        }
    };
    for loan in &owed.lists {
        ask(&loan.topic, loan.readers.iter().copied().collect());
    }
    for ((topic, _), need) in &needs.lists {
        ask(topic, need.entries.iter().map(|&(_, broker)| broker).collect());
    }
    query.retain(|&broker, _| snapshot.is_up(broker));
    query
}

/// Brings the loans up to date with what brokers show, and asks for the writes that are due.
pub fn reconcile(
    owed: &mut ThrottleChanges,
    needs: &Needs,
    views: &ThrottleViews,
    snapshot: &Snapshot,
    now: Timestamp,
    effects: &mut Effects,
) {
    rates::reconcile(&mut owed.rates, needs, views, now, effects);
    lists::reconcile(&mut owed.lists, needs, views, snapshot, now, effects);
}

/// Notes the writes that brokers now show.
pub fn read_back(owed: &mut ThrottleChanges, views: &ThrottleViews, snapshot: &Snapshot) {
    owed.rates.iter_mut().for_each(|loan| rates::read_back(loan, views));
    owed.lists.iter_mut().for_each(|loan| lists::read_back(loan, views, snapshot));
}

/// Notes that Kafka has accepted a write.
pub fn acknowledge(owed: &mut ThrottleChanges, write: &Write, now: Timestamp) {
    let confirm = |state: &mut ChangeState| {
        if *state == ChangeState::Asked {
            *state = ChangeState::Written;
        }
    };
    match write {
        Write::Rate { broker, key, .. } => {
            let loans = owed.rates.iter_mut().filter(|loan| loan.broker == *broker && loan.key == *key);
            loans.for_each(|loan| confirm(&mut loan.state));
        }
        Write::List { topic, key, edit } => {
            for loan in owed.lists.iter_mut().filter(|loan| loan.topic == *topic && loan.key == *key) {
                loan.written_at = now;
                match edit {
                    ListEdit::Append(_) | ListEdit::Set(_) => {
                        loan.entries.iter_mut().for_each(|entry| confirm(&mut entry.state));
                    }
                    ListEdit::Delete => loan.subtracted = false,
                    ListEdit::Subtract(_) => {}
                }
            }
        }
        _ => {}
    }
}

/// Whether our write has been read back, and the latest `views` still show it.
pub fn has_rate(owed: &ThrottleChanges, views: &ThrottleViews, side: Side) -> bool {
    let mut seen = owed.rates.iter().filter(|loan| (loan.broker, loan.key) == side && loan.state == ChangeState::Seen);
    seen.any(|loan| rates::is_shown(loan, views))
}

pub fn has_entry(
    owed: &ThrottleChanges,
    views: &ThrottleViews,
    snapshot: &Snapshot,
    partition: &PartitionId,
    (key, broker): (ListKey, BrokerId),
) -> bool {
    owed.lists.iter().filter(|loan| loan.topic == partition.topic && loan.key == key).any(|loan| {
        let entry = loan.entries.iter().find(|e| (e.partition, e.broker) == (partition.partition, broker));
        entry.is_some_and(|entry| entry.state == ChangeState::Seen && lists::is_shown(loan, entry, views, snapshot))
    })
}

fn note_seen(state: &mut ChangeState) {
    if let ChangeState::Returning { seen, .. } = state {
        *seen = true;
    }
}

/// Marks a loan as no longer needed. Returns whether the absence of our write would now prove it gone.
fn release(state: &mut ChangeState, now: Timestamp) -> bool {
    let (since, seen) = match *state {
        ChangeState::Returning { since, seen } => (since, seen),
        other => (now, other == ChangeState::Seen),
    };
    *state = ChangeState::Returning { since, seen };
    elapsed(since, now) >= if seen { SHOWS_WITHIN } else { UNSEEN_WRITE_WAIT }
}
