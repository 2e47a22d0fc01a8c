//! A cluster as it would be with more brokers, fewer, or more traffic.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::{
    ids::{BrokerId, Rack},
    snapshot::{Broker, NO_LEADER, Snapshot, Traffic},
    units::{Bytes, Rate},
};

/// Adds an empty broker that is like another of its rack, and returns its id.
pub fn add_broker(snapshot: &mut Snapshot, rack: Option<Rack>) -> BrokerId {
    let holders = snapshot.partitions().flat_map(|(_, partition)| partition.replicas.iter().copied());
    let highest = snapshot.brokers.iter().map(|broker| broker.id).chain(holders).max();
    let id = BrokerId(highest.map_or(0, |id| id.0.saturating_add(1)));
    let mut broker = Broker::new(id, rack);
    if let Some(peer) = snapshot.live_brokers().max_by_key(|peer| peer.rack == broker.rack) {
        (broker.capacity, broker.log_dirs) = (peer.capacity, peer.log_dirs.clone());
        broker.cpu_cores = peer.cpu_cores.and(Some(0.0));
        for dir in &mut broker.log_dirs {
            (dir.usable_bytes, dir.failed, dir.cordoned, dir.drained) = (dir.total_bytes, false, false, false);
        }
    }
    snapshot.brokers.push(broker);
    id
}

/// Each partition that they lead goes to its next replica in sync, as Kafka would have it.
pub fn lose(snapshot: &mut Snapshot, lost: &BTreeSet<BrokerId>) {
    snapshot.brokers.iter_mut().filter(|broker| lost.contains(&broker.id)).for_each(|broker| {
        (broker.down, broker.unreachable) = (true, false);
    });
    let survivors: Vec<_> = snapshot.live_brokers().map(|broker| broker.id).collect();
    let mut in_turn = survivors.iter().copied().cycle();
    for topic in &mut snapshot.topics {
        let opens_elsewhere = !topic.has_local_records();
        for partition in topic.partitions.iter_mut().filter(|it| it.replicas.iter().any(|id| lost.contains(id))) {
            let mut isr: Vec<_> = partition.isr().iter().copied().filter(|id| !lost.contains(id)).collect();
            if opens_elsewhere && isr.is_empty() {
                isr.extend(in_turn.next());
                partition.replicas = if isr.is_empty() { partition.replicas.clone() } else { isr.clone() };
            }
            let mut leaders = partition.leader().into_iter().chain(partition.replicas.iter().copied());
            partition.leader = Some(leaders.find(|id| isr.contains(id)).unwrap_or(NO_LEADER));
            partition.isr = Some(isr);
            partition.logs.retain(|log| !lost.contains(&log.broker));
        }
    }
}

/// Logs grow with the writes, as they do under a retention by time.
pub fn grow(snapshot: &mut Snapshot, factor: f64) {
    let faster = |rate: &mut Rate| rate.0 *= factor;
    let busier = |traffic: &mut Traffic| [&mut traffic.bytes_in_per_sec, &mut traffic.bytes_out_per_sec].map(faster);
    let larger = |size: Bytes| Bytes((size.0 as f64 * factor) as u64);
    let mut added = BTreeMap::<(BrokerId, usize), Bytes>::new();
    for partition in snapshot.topics.iter_mut().flat_map(|topic| &mut topic.partitions) {
        partition.size_bytes = partition.size_bytes.map(larger);
        partition.bytes_in_per_sec.iter_mut().chain(&mut partition.bytes_out_per_sec).for_each(faster);
        partition.recent.iter_mut().for_each(|recent| _ = busier(recent));
        for log in &mut partition.logs {
            *added.entry((log.broker, log.dir.into())).or_default() += larger(log.size_bytes) - log.size_bytes;
            log.size_bytes = larger(log.size_bytes);
            faster(&mut log.bytes_out_per_sec);
        }
    }
    snapshot.peak.iter_mut().for_each(|peak| _ = busier(peak));
    for broker in &mut snapshot.brokers {
        broker.cpu_cores = broker.cpu_cores.map(|cores| cores * factor);
        let volumes: Vec<_> = broker.log_dirs.iter().map(|dir| dir.volume).collect();
        for dir in &mut broker.log_dirs {
            let sharing = (0..volumes.len()).filter(|&at| volumes[at] == dir.volume);
            let added: Bytes = sharing.filter_map(|at| added.get(&(broker.id, at)).copied()).sum();
            dir.usable_bytes = dir.usable_bytes.map(|usable| usable - added);
        }
    }
}
