//! The throttles that should be in force.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use crate::model::{
    admin::{ListKey, RateKey},
    copies::is_tiny,
    ids::{BrokerId, TopicId, TopicName},
    journal::ActiveMove,
    snapshot::{Partition, Snapshot},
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

/// The list entries that a copy needs.
///
/// A broker parses a topic's lists for each log that it opens, which is most of the cost of a tiny copy. So that lists
/// only the replica that leads. Should another take over, the receiver's throttle holds until it is listed too.
pub fn entries(active: &ActiveMove, snapshot: &Snapshot) -> Vec<(ListKey, BrokerId)> {
    let tiny = snapshot.find(&active.partition).map(|(_, partition)| partition).filter(|it| is_tiny(it));
    let only_sender = tiny.and_then(Partition::leader).filter(|leader| active.from.contains(leader));
    let is_listed = |&(key, broker): &_| key == ListKey::Follower || only_sender.is_none_or(|it| it == broker);
    throttled(active).into_iter().filter(is_listed).collect()
}

/// The rates that a copy needs.
pub fn sides(active: &ActiveMove) -> Vec<Side> {
    if active.dirs.is_some() {
        return active.receiver().map(|broker| (broker, RateKey::LogDirs)).into_iter().collect();
    }
    throttled(active).into_iter().map(|(key, broker)| (broker, key.rate())).collect()
}

/// Any old replica may become a copy's leader.
fn throttled(active: &ActiveMove) -> Vec<(ListKey, BrokerId)> {
    let Some(receiver) = active.receiver().filter(|_| active.dirs.is_none()) else { return Vec::new() };
    active.from.iter().map(|&broker| (ListKey::Leader, broker)).chain([(ListKey::Follower, receiver)]).collect()
}
