//! What is wrong with a cluster, in the sentences that every view opens with.

use std::collections::{BTreeMap, BTreeSet};

use super::fill::fills;
use crate::model::{
    health::Health,
    ids::{BrokerDir, BrokerId, PartitionId, brokers_are, counted, counted_are, named, some_of},
    rules::Rules,
    snapshot::Snapshot,
};

/// For a cluster that is read once, with no journal.
pub fn problems_of(snapshot: &Snapshot, rules: &Rules) -> Vec<String> {
    let mut problems = faults(snapshot, &Health::of(snapshot, rules, &[], &BTreeSet::new()));
    problems.extend(full_disks(snapshot, rules));
    problems
}

/// Worst first.
pub fn faults(snapshot: &Snapshot, health: &Health) -> Vec<String> {
    let partitions = |ids: &[PartitionId], state: &str| {
        (!ids.is_empty()).then(|| format!("{} {state}: {}", counted_are(ids.len() as u64, "partition"), some_of(ids)))
    };
    let brokers = |ids: &BTreeSet<BrokerId>, state| (!ids.is_empty()).then(|| format!("{} {state}", brokers_are(ids)));
    let failed = snapshot.live_brokers().flat_map(|broker| {
        broker.log_dirs.iter().filter(|dir| dir.failed).map(|dir| BrokerDir::new(broker.id, &dir.path))
    });
    let failed = Some(some_of(failed)).filter(|dirs| !dirs.is_empty());
    let sentences = [
        brokers(&(&health.down - &health.unreachable), "down"),
        failed.map(|dirs| format!("a log dir has failed: {dirs}")),
        partitions(&[&health.offline[..], &health.stranded].concat(), "offline"),
        partitions(&health.under_min_isr, "under min ISR"),
        partitions(&health.under_replicated, "under-replicated"),
        brokers(&health.lagging, "out of sync"),
        (!health.unreachable.is_empty())
            .then(|| format!("we cannot reach {}, which Kafka has in sync", named(&health.unreachable))),
    ];
    sentences.into_iter().flatten().collect()
}

pub fn full_disks(snapshot: &Snapshot, rules: &Rules) -> Option<String> {
    let full = some_of(fills(snapshot, rules).into_iter().filter(|disk| disk.past_limit));
    (!full.is_empty()).then(|| format!("past the limit of {}%: {full}", rules.limits.disk_percent))
}

/// A plan counts leaders where they are preferred, which after a restart is not where they are.
pub fn real_leaders(snapshot: &Snapshot) -> Option<String> {
    let (mut leads, mut displaced) = (BTreeMap::<BrokerId, [i64; 2]>::new(), 0);
    for (_, partition) in snapshot.partitions().filter(|(topic, _)| topic.diskless.is_none()) {
        let Some((leader, preferred)) = partition.leader().zip(partition.target().next()) else { continue };
        leads.entry(leader).or_default()[0] += 1;
        leads.entry(preferred).or_default()[1] += 1;
        displaced += u64::from(leader != preferred);
    }
    let mut uneven: Vec<_> = leads.into_iter().filter(|(_, [now, preferred])| now != preferred).collect();
    uneven.sort_by_key(|(_, [now, preferred])| -(now - preferred).abs());
    let uneven = uneven.iter().map(|(id, [now, preferred])| format!("broker {id} leads {now} and not {preferred}"));
    let uneven = some_of(uneven);
    (!uneven.is_empty()).then(|| {
        format!(
            "Loads are counted with preferred leaders, which do not lead {}: {uneven}.",
            counted(displaced, "partition")
        )
    })
}
