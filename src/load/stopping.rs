//! What stopping some brokers now would do.

use std::collections::BTreeSet;

use serde::Serialize;

use crate::model::{
    ids::{BrokerId, PartitionId, counted, named},
    rules::Rules,
    snapshot::Snapshot,
};

#[derive(Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Stopping {
    pub safe: bool,
    /// Those that are so already count too.
    pub offline: Vec<PartitionId>,
    pub under_min_isr: Vec<PartitionId>,
    /// Any other reason not to stop them.
    pub other_reasons: Vec<String>,
    /// The partitions that they lead, which would have no leader for a moment.
    pub leaders: u64,
}

/// The topics under `gates.ignoreTopics` do not count.
pub fn stopping(snapshot: &Snapshot, rules: &Rules, brokers: &BTreeSet<BrokerId>) -> Stopping {
    let mut found = Stopping::default();
    let stays = |id: &&BrokerId| !brokers.contains(id) && snapshot.is_up(**id);
    let has_survivor = snapshot.live_brokers().any(|broker| !brokers.contains(&broker.id));
    for (topic, partition) in snapshot.occupying().filter(|(topic, _)| !rules.ignored_topics.matches(&topic.name)) {
        let id = || PartitionId::new(&topic.name, partition.partition);
        found.leaders += u64::from(partition.leader().is_some_and(|leader| brokers.contains(&leader)));
        match partition.isr().iter().filter(stays).count() {
            _ if partition.leader().is_none() => found.offline.push(id()),
            // Another broker opens it.
            _ if !topic.has_local_records() && has_survivor => {}
            0 => found.offline.push(id()),
            // Kafka counts a replica that is being added against min ISR too.
            in_sync if in_sync < topic.needed_in_sync(partition.replicas.len()) => {
                found.under_min_isr.push(id());
            }
            _ => {}
        }
    }
    for broker in snapshot.brokers.iter().filter(|broker| brokers.contains(&broker.id) && broker.hidden_replicas > 0) {
        let hidden = counted(broker.hidden_replicas, "replica");
        found.other_reasons.push(format!("broker {} holds {hidden} of topics that we may not describe", broker.id));
    }
    let voters: Vec<_> = snapshot.brokers.iter().filter(|broker| broker.controller).map(|broker| broker.id).collect();
    if voters.iter().any(|id| brokers.contains(id)) && 2 * voters.iter().filter(stays).count() <= voters.len() {
        found.other_reasons.push(format!("the KRaft quorum of {} would lose its majority", named(&voters)));
    }
    found.safe = found.offline.is_empty() && found.under_min_isr.is_empty() && found.other_reasons.is_empty();
    found
}
