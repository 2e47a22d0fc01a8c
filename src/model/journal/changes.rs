//! The configs that we have changed, and what each was before.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::{
    admin::{LANDS_WITHIN, ListKey, RateKey},
    ids::{BrokerId, PartitionId, TopicId, TopicName},
    snapshot::Snapshot,
    units::elapsed,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ConfigChanges {
    pub rates: Vec<RateChange>,
    pub lists: Vec<ListChange>,
    pub min_isr: Vec<MinIsrChange>,
}

impl ConfigChanges {
    /// Whether we have yet to ask for the removal of a follower entry of this partition.
    pub fn lists_a_follower_of(&self, id: &PartitionId) -> bool {
        let lists = self.lists.iter().filter(|change| change.topic == id.topic && change.key == ListKey::Follower);
        let mut entries = lists.flat_map(|change| &change.entries);
        entries.any(|entry| entry.partition == id.partition && entry.state.released_at().is_none())
    }

    /// Our latest value, while a copy needs it.
    pub fn rate_in_force(&self, broker: BrokerId, key: RateKey) -> Option<u64> {
        let change = self.rates.iter().find(|change| (change.broker, change.key) == (broker, key))?;
        change.written.last().copied().filter(|_| change.state.released_at().is_none())
    }

    /// Whether there is one that does not wait for a broker to return.
    pub fn can_be_restored(&self, snapshot: &Snapshot) -> bool {
        !self.lists.is_empty()
            || self.rates.iter().any(|change| snapshot.is_up(change.broker))
            || self.min_isr.iter().any(|change| !change.is_put_off)
    }

    /// Whether one of those is no longer needed, and has yet to be seen gone.
    pub fn is_restoring(&self, snapshot: &Snapshot) -> bool {
        let is_returning = |state: ChangeState| state.released_at().is_some();
        self.lists.iter().any(|list| list.entries.is_empty() || list.entries.iter().any(|it| is_returning(it.state)))
            || self.rates.iter().any(|change| snapshot.is_up(change.broker) && is_returning(change.state))
            || self.min_isr.iter().any(|change| !change.is_put_off && is_returning(change.state))
    }
}

/// The writes to one config that Kafka has not answered. One counts from before it is sent, so that a crash is covered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Unanswered {
    latest: Option<Timestamp>,
    earlier: Option<Timestamp>,
}

impl Unanswered {
    pub fn since(sent_at: Timestamp) -> Self {
        Self { latest: Some(sent_at), earlier: None }
    }

    pub fn note_sent(&mut self, now: Timestamp) {
        self.earlier = self.earlier.max(self.latest.replace(now).filter(|&sent_at| sent_at != now));
    }

    /// One of the latest writes has been answered, or has been given up just now.
    pub fn note_answer(&mut self, is_answered: bool, now: Timestamp) {
        *self = Self { latest: None, earlier: if is_answered { self.earlier } else { Some(now) } };
    }

    pub fn may_land(&self, now: Timestamp) -> bool {
        self.latest.max(self.earlier).is_some_and(|sent_at| elapsed(sent_at, now) < LANDS_WITHIN)
    }
}

/// Brokers show a write late, so what they do not show yet may still appear.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ChangeState {
    /// The write may or may not have reached Kafka.
    Asked,
    Written,
    /// Read back from the broker that it concerns.
    Seen,
    /// No longer needed. Unless our write has been `seen` since, its absence proves nothing yet.
    Returning {
        since: Timestamp,
        seen: bool,
    },
}

impl ChangeState {
    pub fn released_at(self) -> Option<Timestamp> {
        match self {
            Self::Returning { since, .. } => Some(since),
            Self::Asked | Self::Written | Self::Seen => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RateChange {
    pub broker: BrokerId,
    pub key: RateKey,
    /// The broker's own override, verbatim.
    pub before: Option<String>,
    /// The rates that we have written, the newest last.
    pub written: Vec<u64>,
    pub state: ChangeState,
    #[serde(default)]
    pub unanswered: Unanswered,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ListChange {
    pub topic: TopicName,
    pub topic_id: Option<TopicId>,
    pub key: ListKey,
    /// The topic's override, verbatim.
    pub before: Option<String>,
    /// An override that someone has deleted, and that an unanswered write of ours could bring back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub may_return: Option<String>,
    pub entries: Vec<Entry>,
    /// The brokers that must agree on the list before the change is closed.
    pub readers: BTreeSet<BrokerId>,
    /// Subtracting from an absent list leaves an empty one, which has yet to be deleted.
    pub subtracted: bool,
    pub written_at: Timestamp,
    #[serde(default)]
    pub unanswered: Unanswered,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub partition: i32,
    pub broker: BrokerId,
    /// It was there before we needed it, and stays.
    pub theirs: bool,
    pub state: ChangeState,
}

/// A topic's `min.insync.replicas`, lowered for as long as a move makes a partition's list of replicas longer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MinIsrChange {
    pub topic: TopicName,
    pub topic_id: Option<TopicId>,
    /// The topic's override, verbatim.
    pub before: Option<String>,
    /// The value that was in force, its own or inherited.
    pub original: u32,
    /// The values that we have written, the newest last.
    pub written: Vec<u32>,
    pub written_at: Timestamp,
    pub state: ChangeState,
    pub readers: BTreeSet<BrokerId>,
    pub unanswered: Unanswered,
    /// It is not restored while a partition of the topic is under min ISR.
    pub is_put_off: bool,
}
