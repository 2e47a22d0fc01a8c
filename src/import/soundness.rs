//! What must be true of a snapshot from a file, beyond its types. Each error names the place.

use std::{collections::HashSet, hash::Hash};

use crate::model::{
    ids::BrokerId,
    snapshot::{Broker, NO_LEADER, Partition, Snapshot, Traffic},
    units::{Bytes, Rate},
};

const MAX_BROKERS: usize = 10_000;
pub const MAX_REPLICAS: usize = 1_000;
const MAX_PARTITION_SIZE: Bytes = Bytes(1 << 50);
/// For rates and cores. Sums of such figures stay finite.
const MAX_FIGURE: f64 = 1e18;

/// Wants the snapshot in the order of its file, so that an index points at the right entry.
pub fn check(snapshot: &Snapshot) -> Result<(), String> {
    if snapshot.brokers.is_empty() {
        return Err("brokers: there is none".to_owned());
    }
    let mut brokers = HashSet::new();
    for (at, broker) in snapshot.brokers.iter().enumerate() {
        first_time(&mut brokers, broker.id)
            .and_then(|()| check_broker(broker))
            .map_err(|cause| format!("brokers[{at}] (broker {}): {cause}", broker.id))?;
    }
    check_traffic("peak", snapshot.peak)?;
    let (mut names, mut numbers) = (HashSet::new(), HashSet::new());
    for (t, topic) in snapshot.topics.iter().enumerate() {
        check_name("name", &topic.name)
            .and_then(|()| first_time(&mut names, &topic.name))
            .map_err(|cause| format!("topics[{t}] (topic {}): {cause}", topic.name.escape_debug()))?;
        numbers.clear();
        for (p, partition) in topic.partitions.iter().enumerate() {
            let number = partition.partition;
            first_time(&mut numbers, number)
                .and_then(|()| check_partition(partition))
                .and_then(|()| check_dirs(partition, snapshot))
                .map_err(|cause| format!("topics[{t}].partitions[{p}] ({}-{number}): {cause}", topic.name))?;
            brokers.extend(&partition.replicas);
        }
    }
    match brokers.len() {
        count if count > MAX_BROKERS => Err(format!("it names {count} brokers, and the limit is {MAX_BROKERS}")),
        _ => Ok(()),
    }
}

fn first_time<T: Eq + Hash>(seen: &mut HashSet<T>, item: T) -> Result<(), String> {
    if seen.insert(item) { Ok(()) } else { Err("it is listed twice".to_owned()) }
}

/// A name is printed on terminals, where a control character would be a command.
pub fn check_name(field: &str, name: &str) -> Result<(), String> {
    match name {
        "" => Err(format!("{field} is empty")),
        _ if name.trim() != name => Err(format!("{field} starts or ends with a space")),
        _ if name.contains(char::is_control) => Err(format!("{field} holds a control character")),
        _ => Ok(()),
    }
}

fn check_figure(field: &str, figure: Option<f64>) -> Result<(), String> {
    match figure {
        Some(figure) if figure < 0.0 => Err(format!("{field} is negative ({figure})")),
        Some(figure) if figure > MAX_FIGURE => Err(format!("{field} is {figure:e}, and the limit is {MAX_FIGURE:e}")),
        _ => Ok(()),
    }
}

fn check_rate(field: &str, rate: Option<Rate>) -> Result<(), String> {
    check_figure(field, rate.map(|rate| rate.0))
}

fn check_traffic(field: &str, traffic: Option<Traffic>) -> Result<(), String> {
    check_rate("bytesInPerSec", traffic.map(|traffic| traffic.bytes_in_per_sec))
        .and_then(|()| check_rate("bytesOutPerSec", traffic.map(|traffic| traffic.bytes_out_per_sec)))
        .map_err(|cause| format!("{field}.{cause}"))
}

pub fn check_size(field: &str, size: Option<Bytes>) -> Result<(), String> {
    match size {
        Some(size) if size > MAX_PARTITION_SIZE => Err(format!(
            "{field} is {} bytes, and the limit is {} ({MAX_PARTITION_SIZE})",
            size.0, MAX_PARTITION_SIZE.0
        )),
        _ => Ok(()),
    }
}

fn check_broker(broker: &Broker) -> Result<(), String> {
    check_ids("id", &[broker.id])?;
    broker.rack.iter().try_for_each(|rack| check_name("rack", rack))?;
    broker.log_dirs.iter().try_for_each(|dir| check_name("logDirs.path", &dir.path))?;
    check_rate("capacity.networkInBytesPerSec", broker.capacity.network_in_bytes_per_sec)?;
    check_rate("capacity.networkOutBytesPerSec", broker.capacity.network_out_bytes_per_sec)?;
    check_figure("capacity.cpuCores", broker.capacity.cpu_cores)?;
    check_figure("cpuCores", broker.cpu_cores)
}

fn check_ids(field: &str, ids: &[BrokerId]) -> Result<(), String> {
    if ids.len() > MAX_REPLICAS {
        return Err(format!("{field} names {} brokers, and the limit is {MAX_REPLICAS}", ids.len()));
    }
    ids.iter().enumerate().try_for_each(|(at, id)| match id.0 {
        ..0 => Err(format!("{field}: broker id {id} is negative")),
        _ if ids[..at].contains(id) => Err(format!("{field} names broker {id} twice")),
        _ => Ok(()),
    })
}

fn check_among_replicas(field: &str, ids: &[BrokerId], partition: &Partition) -> Result<(), String> {
    check_ids(field, ids)?;
    match ids.iter().find(|id| !partition.replicas.contains(id)) {
        Some(id) => Err(format!("{field} names broker {id}, which is not one of its replicas")),
        None => Ok(()),
    }
}

pub fn check_partition(partition: &Partition) -> Result<(), String> {
    if partition.partition < 0 {
        return Err("the partition number is negative".to_owned());
    }
    check_ids("replicas", &partition.replicas)?;
    check_among_replicas("leader", partition.leader.filter(|&id| id != NO_LEADER).as_slice(), partition)?;
    check_among_replicas("isr", partition.isr.as_deref().unwrap_or_default(), partition)?;
    if let Some(moving) = &partition.moving {
        check_among_replicas("moving.adding", &moving.adding, partition)?;
        check_among_replicas("moving.removing", &moving.removing, partition)?;
    }
    if partition.target().next().is_none() {
        return Err("replicas is empty".to_owned());
    }
    check_size("sizeBytes", partition.size_bytes)?;
    check_rate("bytesInPerSec", partition.bytes_in_per_sec)?;
    check_rate("bytesOutPerSec", partition.bytes_out_per_sec)?;
    check_traffic("recent", partition.recent)?;
    if partition.logs.len() > MAX_REPLICAS {
        return Err(format!("logs has {} entries, and the limit is {MAX_REPLICAS}", partition.logs.len()));
    }
    partition.logs.iter().enumerate().try_for_each(|(at, log)| {
        if partition.logs[..at].iter().any(|other| (other.broker, other.future) == (log.broker, log.future)) {
            return Err(format!("logs names broker {} twice", log.broker));
        }
        check_size("logs.sizeBytes", Some(log.size_bytes))?;
        check_rate("logs.bytesOutPerSec", Some(log.bytes_out_per_sec))
    })
}

fn check_dirs(partition: &Partition, snapshot: &Snapshot) -> Result<(), String> {
    for log in partition.logs.iter().filter(|log| log.dir > 0) {
        let broker = snapshot.brokers.iter().find(|broker| broker.id == log.broker);
        if broker.is_some_and(|broker| usize::from(log.dir) >= broker.log_dirs.len()) {
            return Err(format!("logs names dir {}, which is not in the logDirs of broker {}", log.dir, log.broker));
        }
    }
    Ok(())
}
