//! How much more a broker's disks may take, and how much they must give up.

use std::{cmp::Reverse, collections::BTreeMap};

use crate::model::{
    rules::Limits,
    snapshot::{Broker, LogDir},
    units::Bytes,
};

/// One file system of a broker, which several log dirs may share.
#[derive(Clone, Debug)]
pub struct Volume {
    pub number: u32,
    pub total: f64,
    pub used: f64,
    /// The part of `used` that is logs which Kafka is about to delete.
    pub freeing: f64,
    pub limit: f64,
    /// A dir on it that takes new replicas, as an index into the broker's `log_dirs`.
    pub open_dir: Option<usize>,
}

impl Volume {
    /// The broker's working volumes; none unless the size of each is known.
    pub fn all_of(broker: &Broker, limits: &Limits) -> Vec<Self> {
        let mut volumes = BTreeMap::new();
        for (index, dir) in broker.log_dirs.iter().enumerate().filter(|(_, dir)| !dir.failed) {
            let Some((total, usable)) = dir.total_bytes.zip(dir.usable_bytes) else { return Vec::new() };
            let volume = volumes.entry(dir.volume).or_insert(Self {
                number: dir.volume,
                total: total.0 as f64,
                used: (total - usable).0 as f64,
                freeing: broker.freeing.get(&dir.volume).map_or(0.0, |bytes| bytes.0 as f64),
                limit: limit(total, limits),
                open_dir: None,
            });
            volume.open_dir = volume.open_dir.or(dir.is_open().then_some(index));
        }
        volumes.into_values().collect()
    }

    /// Logs that are yet to be deleted leave no room.
    pub fn room(&self) -> f64 {
        if self.open_dir.is_some() { (self.limit - self.used).max(0.0) } else { 0.0 }
    }

    /// What it will hold once those logs are deleted. Only that calls for more moves.
    pub fn staying(&self) -> f64 {
        self.used - self.freeing
    }

    pub fn is_over_limit(&self) -> bool {
        self.staying() > self.limit
    }
}

pub(super) fn limit(capacity: Bytes, limits: &Limits) -> f64 {
    capacity.0 as f64 * f64::from(limits.disk_percent) / 100.0
}

/// A copy must fit both the broker's capacity, which the policy may have set, and the file system under its dir, which
/// may hold more than Kafka's logs. Unknown capacity is taken as ample, and the status warns of it.
#[derive(Clone, Debug)]
pub struct DiskRoom {
    under_capacity: f64,
    volumes: Vec<Volume>,
}

/// `logs` is the size of the broker's replicas.
pub fn disk_room(broker: &Broker, limits: &Limits, logs: f64) -> DiskRoom {
    let capacity = broker.capacity.disk_bytes.filter(|capacity| capacity.0 > 0);
    let freeing = broker.freeing.values().copied().sum::<Bytes>().0 as f64;
    DiskRoom {
        under_capacity: capacity.map_or(f64::INFINITY, |capacity| limit(capacity, limits) - logs - freeing),
        volumes: Volume::all_of(broker, limits),
    }
}

impl DiskRoom {
    /// Counts bytes that are on their way to a dir.
    pub fn promise(&mut self, dir: Option<&LogDir>, bytes: f64) {
        self.under_capacity -= bytes;
        let volume = self.volumes.iter_mut().find(|volume| dir.is_some_and(|dir| dir.volume == volume.number));
        volume.into_iter().for_each(|volume| volume.used += bytes);
    }

    pub fn in_dir(&self, dir: &LogDir) -> f64 {
        self.volumes.iter().find(|volume| volume.number == dir.volume).map_or(f64::INFINITY, Volume::room)
    }

    /// Greatest for the dir that a new log should go to: one that it fits, on the volume that it leaves least full.
    pub fn preference(&self, dir: &LogDir, bytes: f64) -> (bool, Reverse<u64>) {
        let volume = self.volumes.iter().find(|volume| volume.number == dir.volume);
        let fill = volume.map_or(0.0, |volume| (volume.staying().max(0.0) + bytes) / volume.total.max(1.0));
        // The bits of a float that is not negative sort as it does.
        (bytes <= self.in_dir(dir), Reverse(fill.to_bits()))
    }

    /// For new replicas in all.
    pub fn total(&self) -> f64 {
        self.bounded_by(self.volumes.iter().map(Volume::room).reduce(|a, b| a + b))
    }

    /// For one new replica.
    pub fn largest(&self) -> f64 {
        self.bounded_by(self.volumes.iter().map(Volume::room).reduce(f64::max))
    }

    fn bounded_by(&self, on_volumes: Option<f64>) -> f64 {
        self.under_capacity.min(on_volumes.unwrap_or(f64::INFINITY)).max(0.0)
    }
}
