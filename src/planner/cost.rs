//! What a plan copies, and for how long.

use std::collections::BTreeMap;

use crate::{
    load::{copy::copy_need, finder::located},
    model::{
        ids::BrokerId,
        plan::{Cost, Move, PlanRequest},
        snapshot::{Partition, Snapshot},
        units::{Bytes, GIB, Rate},
    },
};

/// All but the lower bound.
pub fn cost(snapshot: &Snapshot, request: &PlanRequest, moves: &[Move]) -> Cost {
    let mut cost = Cost::default();
    // The seconds that each broker sends, receives, and moves between its dirs, each of which has its own throttle.
    let mut busy: BTreeMap<BrokerId, [f64; 3]> = BTreeMap::new();
    for (step, (_, partition)) in located(snapshot, moves) {
        cost.bytes_to_copy += step.bytes;
        let seconds = |bytes: Bytes| bytes.0 as f64 / catch_up_rate(partition, request.throttle);
        if let Some(dirs) = &step.dirs {
            cost.replicas_to_copy += 1;
            busy.entry(dirs.broker).or_default()[2] += seconds(step.bytes);
            continue;
        }
        cost.leader_changes += u64::from(step.changes_leader());
        let Some(source) = partition.leader().filter(|_| step.copies()) else { continue };
        let each = Bytes(step.bytes.0 / step.gained().count() as u64);
        let rack = |id| snapshot.broker(id).and_then(|broker| broker.rack.as_ref());
        for destination in step.gained() {
            cost.replicas_to_copy += 1;
            busy.entry(source).or_default()[0] += seconds(each);
            busy.entry(destination).or_default()[1] += seconds(each);
            if rack(source).zip(rack(destination)).is_some_and(|(from, to)| from != to) {
                cost.bytes_across_zones += each;
            }
        }
    }
    cost.expected_seconds = busy.values().flatten().copied().fold(0.0, f64::max).ceil() as u64;
    let price = request.price_per_gib_across_zones.map(|price| price * cost.bytes_across_zones.0 as f64 / GIB as f64);
    cost.price = price.filter(|price| price.is_finite());
    cost
}

/// The bytes a second by which a copy comes closer to the end of a log that keeps growing. One that the throttle is too
/// low for is timed at the throttle that it needs, which the plan warns of.
fn catch_up_rate(partition: &Partition, throttle: Rate) -> f64 {
    let needed = copy_need(partition).unwrap_or_default().copy;
    (throttle.0.max(needed.0) - partition.write_rate().unwrap_or_default().0).max(1.0)
}
