//! The throttles that should be in force.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use crate::model::{
    admin::{ListKey, RateKey},
    ids::{BrokerId, TopicId, TopicName},
    journal::ActiveMove,
};

/// One of a broker's throttles.
pub type Side = (BrokerId, RateKey);

#[derive(Clone, Debug, Default)]
pub struct Needs {
    pub rates: BTreeMap<Side, u64>,
    pub lists: BTreeMap<(TopicName, ListKey), ListNeed>,
    /// Someone else's copy runs under our throttles, so none is removed.
    pub is_shared: bool,
}

#[derive(Clone, Debug, Default)]
pub struct ListNeed {
    pub topic_id: Option<TopicId>,
    pub entries: BTreeSet<(i32, BrokerId)>,
    /// Since when a copy has been waiting for it.
    pub since: Option<Timestamp>,
}

/// The list entries that a copy needs. Any old replica may become its leader.
pub fn entries(active: &ActiveMove) -> Vec<(ListKey, BrokerId)> {
    let Some(receiver) = active.receiver().filter(|_| active.dirs.is_none()) else { return Vec::new() };
    active.from.iter().map(|&broker| (ListKey::Leader, broker)).chain([(ListKey::Follower, receiver)]).collect()
}

/// The rates that a copy needs.
pub fn sides(active: &ActiveMove) -> Vec<Side> {
    if active.dirs.is_some() {
        return active.receiver().map(|broker| (broker, RateKey::LogDirs)).into_iter().collect();
    }
    entries(active).into_iter().map(|(key, broker)| (broker, key.rate())).collect()
}
