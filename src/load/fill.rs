//! How full each disk is, now and after a plan.

use std::collections::BTreeMap;

use super::{demand::copy_size, disk::Volume, finder::located};
use crate::model::{
    disks::DiskFill,
    ids::BrokerId,
    plan::{Move, NewDirs},
    rules::Rules,
    snapshot::{Broker, Partition, Snapshot, Storage, Topic},
    units::Bytes,
};

/// A volume of a broker, or with no number the broker's `diskBytes`.
type Disk = (BrokerId, Option<u32>);

/// Each volume whose size is known, and each `diskBytes` that is not merely the sum of its broker's volumes.
pub fn fills(snapshot: &Snapshot, rules: &Rules) -> Vec<DiskFill> {
    with_growth(snapshot, rules, None)
}

pub fn fills_after(snapshot: &Snapshot, rules: &Rules, moves: &[Move], new_dirs: &NewDirs) -> Vec<DiskFill> {
    let mut growth = BTreeMap::<Disk, f64>::new();
    let mut add = |id: BrokerId, dir: Option<usize>, bytes: f64| {
        let volume = snapshot.broker(id).and_then(|broker| broker.log_dirs.get(dir.unwrap_or(0))).map(|dir| dir.volume);
        let disks = [None].into_iter().chain(volume.map(Some));
        disks.for_each(|volume| *growth.entry((id, volume)).or_default() += bytes);
    };
    let index = |id, path| snapshot.broker(id)?.log_dirs.iter().position(|dir| Some(&dir.path) == path);
    for (step, (topic, partition)) in located(snapshot, moves) {
        let inside = step.dirs.iter().map(|dirs| dirs.broker);
        for id in step.from.iter().copied().filter(|id| !step.to.contains(id)).chain(inside) {
            add(id, partition.log_on(id).map(|log| log.dir.into()), -(held(topic, partition, id).0 as f64));
        }
        step.dirs.iter().for_each(|dirs| add(dirs.broker, index(dirs.broker, Some(&dirs.to)), step.bytes.0 as f64));
        for id in step.gained() {
            let size = copy_size(topic, partition).unwrap_or_default();
            add(id, index(id, new_dirs.get(&(step.id(), id))), size.0 as f64);
        }
    }
    with_growth(snapshot, rules, Some(&growth))
}

/// What a replica takes of its broker's disks now.
pub fn held(topic: &Topic, partition: &Partition, broker: BrokerId) -> Bytes {
    match partition.log_on(broker) {
        _ if topic.storage == Storage::Shared => Bytes(0),
        Some(log) => log.size_bytes,
        None if partition.adding().contains(&broker) => Bytes(0),
        None => partition.size_bytes.unwrap_or_default(),
    }
}

fn with_growth(snapshot: &Snapshot, rules: &Rules, growth: Option<&BTreeMap<Disk, f64>>) -> Vec<DiskFill> {
    if snapshot.topics.iter().all(|topic| topic.storage == Storage::Shared) && !snapshot.topics.is_empty() {
        return Vec::new();
    }
    let own_capacity = |broker: &Broker| {
        let of_volumes: f64 = Volume::all_of(broker, &rules.limits).iter().map(|volume| volume.total).sum();
        broker.capacity.disk_bytes.filter(|capacity| capacity.0 > 0 && capacity.0 as f64 != of_volumes)
    };
    let mut logs = BTreeMap::<BrokerId, Bytes>::new();
    if snapshot.live_brokers().any(|broker| own_capacity(broker).is_some()) {
        for (topic, partition) in snapshot.partitions() {
            partition.replicas.iter().for_each(|&id| *logs.entry(id).or_default() += held(topic, partition, id));
        }
    }
    let mut fills = Vec::new();
    for broker in snapshot.live_brokers() {
        let mut add = |volume: Option<u32>, used: f64, total: f64, past_limit| {
            let percent = |used: f64| (100.0 * used / total).round() as u32;
            fills.push(DiskFill {
                broker: broker.id,
                path: broker.log_dirs.iter().find(|dir| Some(dir.volume) == volume).map(|dir| dir.path.clone()),
                total_bytes: Bytes(total as u64),
                percent: percent(used),
                after_percent: growth.map(|it| percent(used + it.get(&(broker.id, volume)).unwrap_or(&0.0))),
                past_limit,
            });
        };
        if let Some(capacity) = own_capacity(broker) {
            let used = logs.get(&broker.id).map_or(0.0, |bytes| bytes.0 as f64);
            add(None, used, capacity.0 as f64, used > super::disk::limit(capacity, &rules.limits));
        }
        for volume in Volume::all_of(broker, &rules.limits).iter().filter(|volume| volume.total > 0.0) {
            add(Some(volume.number), volume.used, volume.total, volume.is_over_limit());
        }
    }
    fills
}
