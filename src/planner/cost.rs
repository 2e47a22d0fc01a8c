//! What a plan copies, and for how long.

use std::collections::BTreeMap;

use crate::{
    load::finder::located,
    model::{
        ids::BrokerId,
        plan::{Cost, Move, PlanRequest},
        snapshot::Snapshot,
        units::{Bytes, GIB},
    },
};

/// All but the lower bound.
pub fn cost(snapshot: &Snapshot, request: &PlanRequest, moves: &[Move]) -> Cost {
    let mut cost = Cost::default();
    // The bytes that each broker sends, receives, and moves between its dirs, each of which has its own throttle.
    let mut traffic: BTreeMap<BrokerId, [Bytes; 3]> = BTreeMap::new();
    for (step, (_, partition)) in located(snapshot, moves) {
        cost.bytes_to_copy += step.bytes;
        if let Some(dirs) = &step.dirs {
            cost.replicas_to_copy += 1;
            traffic.entry(dirs.broker).or_default()[2] += step.bytes;
            continue;
        }
        cost.leader_changes += u64::from(step.from.first() != step.to.first() || step.from == step.to);
        let Some(source) = partition.leader().filter(|_| step.copies()) else { continue };
        let each = Bytes(step.bytes.0 / step.gained().count() as u64);
        let rack = |id| snapshot.broker(id).and_then(|broker| broker.rack.as_ref());
        for destination in step.gained() {
            cost.replicas_to_copy += 1;
            traffic.entry(source).or_default()[0] += each;
            traffic.entry(destination).or_default()[1] += each;
            if rack(source).zip(rack(destination)).is_some_and(|(from, to)| from != to) {
                cost.bytes_across_zones += each;
            }
        }
    }
    let busiest = traffic.values().flatten().max().copied().unwrap_or_default();
    cost.expected_seconds = (busiest.0 as f64 / request.throttle.0.max(1.0)).ceil() as u64;
    let price = request.price_per_gib_across_zones.map(|price| price * cost.bytes_across_zones.0 as f64 / GIB as f64);
    cost.price = price.filter(|price| price.is_finite());
    cost
}
