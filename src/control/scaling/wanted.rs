//! How many brokers the peak load needs. It tells "add brokers" from "rebalance".

use crate::model::{
    settings::Settings,
    snapshot::{Broker, Capacity, Snapshot},
};

/// Brokers like the present ones on average, each used up to `utilization`, and one to spare. Absent when a load whose
/// capacity is known is not, or when no capacity is known.
pub fn brokers_wanted(snapshot: &Snapshot, settings: &Settings, utilization: f64) -> Option<u32> {
    let rules = &settings.rules;
    let brokers: Vec<&Broker> = snapshot.live_brokers().collect();
    let mean = |figure: fn(&Capacity) -> Option<f64>| {
        let known: Vec<f64> = brokers.iter().filter_map(|broker| figure(&broker.capacity)).collect();
        (!known.is_empty()).then(|| known.iter().sum::<f64>() / known.len() as f64).filter(|&mean| mean > 0.0)
    };
    // With a Prometheus that has no peak to tell, the disks alone could ask for far too few.
    let network = peak_network(snapshot);
    if settings.metrics.is_some() && network.is_none() {
        return None;
    }
    let capacities_and_loads = [
        (mean(|capacity| Some(capacity.disk_bytes?.0 as f64)), stored_bytes(snapshot)),
        (mean(|capacity| Some(capacity.network_in_bytes_per_sec?.0)), network.map(|(received, _)| received)),
        (mean(|capacity| Some(capacity.network_out_bytes_per_sec?.0)), network.map(|(_, sent)| sent)),
    ];
    let mut needs = Vec::new();
    for (capacity, load) in capacities_and_loads {
        if let Some(capacity) = capacity {
            needs.push(load? / (capacity * utilization));
        }
    }
    let factors = || snapshot.partitions().map(|(_, partition)| partition.target().count());
    let for_replicas = rules.limits.replicas.map_or(0.0, |limit| factors().sum::<usize>() as f64 / f64::from(limit));
    let for_load = needs.into_iter().reduce(f64::max)?.max(for_replicas).max(1.0).ceil() as u32;
    Some(for_load.saturating_add(1).max(factors().max().unwrap_or_default() as u32))
}

fn stored_bytes(snapshot: &Snapshot) -> Option<f64> {
    snapshot
        .partitions()
        .map(|(_, partition)| Some(partition.size_bytes?.0 as f64 * partition.target().count() as f64))
        .sum()
}

/// What all brokers together receive and send at the peak, replication included.
fn peak_network(snapshot: &Snapshot) -> Option<(f64, f64)> {
    let peak = snapshot.peak?;
    let (mut written, mut received, mut widest) = (0.0, 0.0, 1.0_f64);
    for (_, partition) in snapshot.partitions() {
        let (rate, replicas) = (partition.bytes_in_per_sec?.0, partition.target().count() as f64);
        (written, received, widest) = (written + rate, received + rate * replicas, widest.max(replicas));
    }
    let copies = if written > 0.0 { received / written } else { widest };
    Some((peak.bytes_in_per_sec.0 * copies, peak.bytes_out_per_sec.0 + peak.bytes_in_per_sec.0 * (copies - 1.0)))
}
