//! The ways in which a plan leaves data less safe than it is now.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    load::finder::located,
    model::{
        ids::{BrokerId, PartitionId, Rack, TopicName, counted, some_of},
        plan::Move,
        snapshot::{Broker, Partition, Snapshot},
    },
};

/// One sentence for each. A replica that is dead protects nothing now, so a repair that replaces it is no risk. One that
/// is down and stays is expected back.
pub fn risks(snapshot: &Snapshot, moves: &[Move]) -> Vec<String> {
    let mut fewer_replicas = BTreeMap::<_, BTreeSet<&TopicName>>::new();
    let mut fewer_racks = BTreeMap::<_, (BTreeSet<&Rack>, Vec<PartitionId>)>::new();
    let mut crowded = BTreeMap::<_, Vec<PartitionId>>::new();
    let mut unsure = Vec::new();
    let changes_brokers = |step: &Move| step.from.iter().any(|id| !step.to.contains(id));
    for (step, (topic, partition)) in located(snapshot, moves).filter(|(step, _)| changes_brokers(step)) {
        let [before, after] = [&step.from, &step.to].map(|list| Spread::of(snapshot, partition, list, &step.to));
        let shrinks = step.to.len() < step.from.len() && after.replicas < before.replicas;
        let left = || before.racks.keys().filter(|rack| !after.racks.contains_key(*rack));
        if shrinks {
            fewer_replicas.entry((step.from.len(), step.to.len())).or_default().insert(&topic.name);
        }
        if after.racks.len() < before.racks.len() {
            let (racks, partitions) = fewer_racks.entry((before.racks.len(), after.racks.len())).or_default();
            racks.extend(left());
            partitions.push(step.id());
        } else if after.has_unknown_rack && left().next().is_some() {
            unsure.push(step.id());
        } else if !shrinks && after.survivors() < before.survivors() && !before.racks.is_empty() {
            crowded.entry((before.survivors(), after.survivors())).or_default().push(step.id());
        }
    }
    let fewer_replicas = fewer_replicas.into_iter().map(|((had, has), topics)| {
        format!("The replication factor of {} falls from {had} to {has}, and replicas are deleted.", some_of(topics))
    });
    let fewer_racks = fewer_racks.into_iter().map(|((had, has), (racks, partitions))| {
        let (has, racks) = (counted(has, "rack"), some_of(racks));
        format!("{} will be in {has} instead of {had}, after leaving {racks}.", some_of(partitions))
    });
    let crowded = crowded.into_iter().map(|((had, has), partitions)| {
        let has = counted(has, "replica");
        format!("The loss of one rack could leave {} with {has} instead of {had}.", some_of(partitions))
    });
    let unsure = (!unsure.is_empty()).then(|| {
        format!(
            "{} may end in fewer racks: a replica is on a broker that is down, in an unknown rack.",
            some_of(unsure)
        )
    });
    fewer_replicas.chain(fewer_racks).chain(crowded).chain(unsure).collect()
}

/// A partition's replicas, without the dead ones that leave.
#[derive(Default)]
struct Spread<'a> {
    replicas: usize,
    racks: BTreeMap<&'a Rack, usize>,
    has_unknown_rack: bool,
}

impl<'a> Spread<'a> {
    fn of(snapshot: &'a Snapshot, partition: &Partition, list: &[BrokerId], staying: &[BrokerId]) -> Self {
        let is_alive = |broker: &Broker| {
            let is_in_a_failed_dir = broker.log_dirs.iter().any(|dir| dir.failed)
                && !partition.isr().contains(&broker.id)
                && partition.log_on(broker.id).is_none();
            (!broker.down || broker.unreachable) && !is_in_a_failed_dir
        };
        let mut spread = Self::default();
        for &id in list.iter().filter(|&id| staying.contains(id) || snapshot.broker(*id).is_some_and(is_alive)) {
            spread.replicas += 1;
            match snapshot.broker(id).and_then(|broker| broker.rack.as_ref()) {
                Some(rack) => *spread.racks.entry(rack).or_default() += 1,
                None => spread.has_unknown_rack |= !snapshot.is_up(id),
            }
        }
        spread
    }

    /// Of the loss of the rack that has the most.
    fn survivors(&self) -> usize {
        self.replicas - self.racks.values().copied().max().unwrap_or_default()
    }
}
