//! The throttle configs that we have changed, and what each was before.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::{
    admin::{ListKey, RateKey},
    ids::{BrokerId, TopicId, TopicName},
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ThrottleChanges {
    pub rates: Vec<RateChange>,
    pub lists: Vec<ListChange>,
}

/// Brokers show a write late, so what they do not show yet may still appear.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ChangeState {
    /// The write may or may not have reached Kafka.
    Asked,
    Written,
    /// Read back from the broker that it concerns.
    Seen,
    /// No longer needed. Unless our write has been `seen`, its absence proves nothing yet.
    Returning {
        since: Timestamp,
        seen: bool,
    },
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
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ListChange {
    pub topic: TopicName,
    pub topic_id: Option<TopicId>,
    pub key: ListKey,
    /// The topic's override, verbatim.
    pub before: Option<String>,
    pub entries: Vec<Entry>,
    /// The brokers that must agree on the list before the loan is closed.
    pub readers: BTreeSet<BrokerId>,
    /// Subtracting from an absent list leaves an empty one, which has yet to be deleted.
    pub subtracted: bool,
    pub written_at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub partition: i32,
    pub broker: BrokerId,
    /// It was there before we needed it, and stays.
    pub theirs: bool,
    pub state: ChangeState,
}
