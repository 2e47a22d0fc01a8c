//! What stopping some brokers now would do.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::model::{
    ids::{BrokerId, PartitionId, counted, some_of},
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

/// The topics under `gates.ignoreTopics` do not count. `voters` are those of the KRaft quorum, each with whether it
/// keeps up; without them, the brokers that say that they are controllers stand in.
pub fn stopping(
    snapshot: &Snapshot,
    rules: &Rules,
    brokers: &BTreeSet<BrokerId>,
    voters: Option<BTreeMap<BrokerId, bool>>,
) -> Stopping {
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
    let of_brokers = || snapshot.brokers.iter().filter(|it| it.controller).map(|it| (it.id, true)).collect();
    let voters = voters.unwrap_or_else(of_brokers);
    let votes = |&(id, &keeps_up): &(&BrokerId, &bool)| keeps_up && (stays(&id) || !snapshot.knows(*id));
    if voters.keys().any(|id| brokers.contains(id)) && 2 * voters.iter().filter(votes).count() <= voters.len() {
        let all = some_of(voters.keys());
        found.other_reasons.push(format!("the KRaft quorum of nodes {all} would lose its majority"));
    }
    found.safe = found.offline.is_empty() && found.under_min_isr.is_empty() && found.other_reasons.is_empty();
    found
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::snapshot::Broker;

    #[test]
    fn a_voter_counts_only_while_it_keeps_up_whether_or_not_it_is_a_broker() {
        let snapshot = Snapshot::new((0..2).map(|id| Broker::new(BrokerId(id), None)).collect(), Vec::new());
        let is_safe = |third: bool| {
            let voters = [(0, true), (1, true), (9, third)].map(|(id, keeps_up)| (BrokerId(id), keeps_up));
            stopping(&snapshot, &Rules::default(), &[BrokerId(1)].into(), Some(voters.into())).safe
        };
        assert_eq!([true, false].map(is_safe), [true, false]);
    }
}
