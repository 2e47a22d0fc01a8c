//! Splits a move into steps that each add one replica.

use std::{cmp::Reverse, collections::BTreeSet};

use crate::model::{
    ids::BrokerId,
    snapshot::{Partition, Snapshot},
};

/// The replicas after the next step from the partition's present ones towards `goal`.
pub fn next_step(snapshot: &Snapshot, partition: &Partition, goal: &[BrokerId]) -> Vec<BrokerId> {
    let present = &partition.replicas;
    let gains: Vec<_> = goal.iter().copied().filter(|broker| !present.contains(broker)).collect();
    if gains.len() <= 1 {
        return goal.to_vec();
    }
    let leavers = || present.iter().copied().filter(|broker| !goal.contains(broker));
    let may_be_up = |id| snapshot.broker(id).is_some_and(|broker| !broker.down || broker.unreachable);
    let dead: Vec<_> = leavers().filter(|&broker| !(partition.isr().contains(&broker) && may_be_up(broker))).collect();
    // Most versions of Kafka complete no move while a dead replica stays, so all of those go in the first step.
    let removals: Vec<Vec<BrokerId>> = if !dead.is_empty() {
        vec![dead]
    } else if present.len() < goal.len() {
        vec![Vec::new()]
    } else {
        leavers().map(|leaver| vec![leaver]).collect()
    };
    let candidates = gains.iter().flat_map(|&gain| {
        removals.iter().map(move |removed| {
            present.iter().copied().filter(|broker| !removed.contains(broker)).chain([gain]).collect::<Vec<_>>()
        })
    });
    let keeps_leader = |replicas: &[BrokerId]| partition.leader().is_some_and(|leader| replicas.contains(&leader));
    let best = candidates.min_by_key(|replicas| Reverse((racks(snapshot, replicas), keeps_leader(replicas))));
    let mut step = best.unwrap_or_else(|| goal.to_vec());
    // The preferred leader keeps its place for as long as it stays, so that leadership moves once.
    let place = |broker: &BrokerId| goal.iter().position(|wanted| wanted == broker).unwrap_or(goal.len());
    step.sort_by_key(|broker| (present.first() != Some(broker), place(broker)));
    step
}

/// The same under placement constraints, which every step must meet: one replica gives its place to a new one of its
/// rack, a dead one first.
pub fn next_step_in_place(snapshot: &Snapshot, present: &[BrokerId], goal: &[BrokerId]) -> Vec<BrokerId> {
    let gains: Vec<_> = goal.iter().copied().filter(|broker| !present.contains(broker)).collect();
    let rack = |id| snapshot.broker(id).map(|broker| &broker.rack);
    let leavers = (0..present.len()).filter(|&at| gains.len() > 1 && !goal.contains(&present[at]));
    let swaps = leavers.flat_map(|at| gains.iter().map(move |&gain| (at, gain)));
    let best = swaps
        .filter(|&(at, gain)| rack(present[at]) == rack(gain))
        .min_by_key(|&(at, gain)| (snapshot.is_up(present[at]), goal.get(at) != Some(&gain), Reverse(at)));
    best.map_or_else(|| goal.to_vec(), |(at, gain)| [&present[..at], &[gain], &present[at + 1..]].concat())
}

fn racks(snapshot: &Snapshot, replicas: &[BrokerId]) -> usize {
    replicas.iter().filter_map(|&broker| snapshot.broker(broker)?.rack.as_ref()).collect::<BTreeSet<_>>().len()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::snapshot::Broker;

    fn ids(brokers: &[i32]) -> Vec<BrokerId> {
        brokers.iter().copied().map(BrokerId).collect()
    }

    /// Brokers 0 to 8 are up, in the rack of their id modulo three.
    fn steps(from: &[i32], goal: &[i32]) -> Vec<Vec<BrokerId>> {
        let brokers = (0..9).map(|id| Broker::new(BrokerId(id), Some(format!("rack-{}", id % 3).into())));
        let snapshot = Snapshot::new(brokers.collect(), Vec::new());
        let mut partition = Partition { replicas: ids(from), ..Partition::default() };
        let mut steps = Vec::new();
        while partition.replicas != ids(goal) {
            partition.replicas = next_step(&snapshot, &partition, &ids(goal));
            steps.push(partition.replicas.clone());
        }
        steps
    }

    #[test]
    fn three_replicas_move_one_at_a_time_within_their_racks_and_the_leader_last() {
        assert_eq!(steps(&[0, 1, 2], &[5, 3, 4]), [ids(&[0, 5, 1]), ids(&[0, 5, 4]), ids(&[5, 3, 4])]);
    }

    #[test]
    fn under_constraints_each_step_keeps_every_place_and_its_rack() {
        let brokers = (0..6).map(|id| Broker::new(BrokerId(id), Some(format!("rack-{}", id % 3).into())));
        let snapshot = Snapshot::new(brokers.collect(), Vec::new());
        let next = |present: &[i32]| next_step_in_place(&snapshot, &ids(present), &ids(&[3, 1, 5]));
        assert_eq!([next(&[0, 1, 2]), next(&[0, 1, 5])], [ids(&[0, 1, 5]), ids(&[3, 1, 5])]);
    }

    #[test]
    fn a_partition_grows_before_it_swaps() {
        assert_eq!(steps(&[0], &[3, 4]), [ids(&[0, 4]), ids(&[3, 4])]);
    }

    #[test]
    fn every_dead_replica_leaves_in_the_first_step() {
        assert_eq!(steps(&[0, 20, 21], &[0, 4, 5]), [ids(&[0, 4]), ids(&[0, 4, 5])]);
    }
}
