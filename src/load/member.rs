//! A broker's part in the balance: its share of each load, and its hard limits.

use std::collections::BTreeMap;

use super::demand::{CPU, DISK, LEADERS, Load, MEASURES, NETWORK_IN, NETWORK_OUT, REPLICAS};
use crate::model::{
    ids::BrokerId,
    rules::Rules,
    snapshot::{Broker, Capacity},
};

#[derive(Clone, Debug)]
pub struct Member {
    pub id: BrokerId,
    /// Racks are numbered from 0, in the order of their first broker.
    pub rack: Option<u16>,
    pub up: bool,
    pub draining: bool,
    pub demoted: bool,
    pub excluded: bool,
    /// Every log dir is failed or cordoned.
    pub cordoned: bool,
    /// Fair shares are in proportion to this. Zero is no share.
    pub weight: Load,
    /// Infinite where there is none.
    pub limit: Load,
    /// The largest new replica that its disks have room for.
    pub largest_fit: f64,
}

impl Member {
    /// Whether it has a share of the replicas.
    pub fn takes_part(&self) -> bool {
        self.up && !self.draining && !self.excluded
    }

    pub fn may_gain(&self) -> bool {
        self.takes_part() && !self.cordoned
    }

    /// Whether this load of its own is to be shared out among the others.
    pub fn hands_over(&self, measure: usize) -> bool {
        let demoted = self.demoted && self.takes_part() && matches!(measure, NETWORK_OUT | LEADERS);
        demoted || (self.draining && measure != CPU)
    }

    pub(super) fn new(id: BrokerId, broker: Option<&Broker>, rack: Option<u16>, rules: &Rules) -> Self {
        let dirs = broker.map_or(&[][..], |broker| &broker.log_dirs);
        let capacity = capacities(broker.map(|broker| broker.capacity).unwrap_or_default());
        let limit = |measure: usize, percent: u32| match capacity[measure] {
            0.0 => f64::INFINITY,
            known => known * f64::from(percent) / 100.0,
        };
        let mut limits = [f64::INFINITY; MEASURES.len()];
        limits[DISK] = limit(DISK, rules.limits.disk_percent);
        limits[NETWORK_IN] = limit(NETWORK_IN, rules.limits.network_percent);
        limits[NETWORK_OUT] = limit(NETWORK_OUT, rules.limits.network_percent);
        limits[REPLICAS] = rules.limits.replicas.map_or(f64::INFINITY, f64::from);
        Self {
            id,
            rack,
            up: broker.is_some_and(|broker| !broker.down),
            draining: rules.drain.contains(&id),
            demoted: rules.demote.contains(&id),
            excluded: rules.exclude.contains(&id),
            cordoned: !dirs.is_empty() && dirs.iter().all(|dir| dir.failed || dir.cordoned),
            weight: capacity,
            limit: limits,
            largest_fit: f64::INFINITY,
        }
    }

    /// Lowers the disk limit to what its file systems have left, since they may hold more than Kafka's logs.
    pub(super) fn fit_to_disks(&mut self, volumes: &[Volume], disk_load: f64) {
        if disk_load > self.limit[DISK] {
            self.largest_fit = 0.0;
        }
        if !volumes.is_empty() {
            self.limit[DISK] = self.limit[DISK].min(disk_load + volumes.iter().map(Volume::room).sum::<f64>());
            self.largest_fit = self.largest_fit.min(volumes.iter().map(Volume::room).fold(0.0, f64::max));
        }
    }
}

/// Zero is unknown. Replicas follow disk, and leaders follow network out.
fn capacities(capacity: Capacity) -> Load {
    let disk = capacity.disk_bytes.map(|bytes| bytes.0 as f64);
    let received = capacity.network_in_bytes_per_sec.map(|rate| rate.0);
    let sent = capacity.network_out_bytes_per_sec.map(|rate| rate.0);
    [disk, received, sent, disk, sent, capacity.cpu_cores]
        .map(|figure| figure.filter(|figure| figure.is_normal() && *figure > 0.0).unwrap_or(0.0))
}

/// Turns capacities into weights. A broker of unknown capacity counts as an average one.
pub(super) fn weigh(members: &mut [Member]) {
    for measure in 0..MEASURES.len() {
        let shares = |member: &Member| {
            member.takes_part() && !(member.demoted && matches!(measure, NETWORK_OUT | LEADERS | CPU))
        };
        let known = members.iter().filter(|member| shares(member) && member.weight[measure] > 0.0);
        let (count, sum) = known.fold((0.0, 0.0), |(count, sum), member| (count + 1.0, sum + member.weight[measure]));
        for member in members.iter_mut() {
            member.weight[measure] = match member.weight[measure] {
                _ if !shares(member) => 0.0,
                0.0 => 1.0,
                capacity => capacity * count / sum,
            };
        }
    }
}

/// One file system of a broker, which several log dirs may share.
#[derive(Clone, Debug)]
pub struct Volume {
    pub number: u32,
    pub used: f64,
    pub limit: f64,
    /// A dir on it that takes new replicas, as an index into the broker's `log_dirs`.
    pub open_dir: Option<usize>,
}

impl Volume {
    /// The broker's working volumes; none unless the size of each is known.
    pub fn all_of(broker: &Broker, rules: &Rules) -> Vec<Self> {
        let mut volumes = BTreeMap::new();
        for (index, dir) in broker.log_dirs.iter().enumerate().filter(|(_, dir)| !dir.failed) {
            let Some((total, usable)) = dir.total_bytes.zip(dir.usable_bytes) else { return Vec::new() };
            let volume = volumes.entry(dir.volume).or_insert(Self {
                number: dir.volume,
                used: (total - usable).0 as f64,
                limit: total.0 as f64 * f64::from(rules.limits.disk_percent) / 100.0,
                open_dir: None,
            });
            volume.open_dir = volume.open_dir.or((!dir.cordoned).then_some(index));
        }
        volumes.into_values().collect()
    }

    pub fn room(&self) -> f64 {
        if self.open_dir.is_some() { (self.limit - self.used).max(0.0) } else { 0.0 }
    }
}
