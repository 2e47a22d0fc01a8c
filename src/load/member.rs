//! A broker's part in the balance: its share of each load, and its hard limits.

use super::{
    demand::{CPU, DISK, LEADERS, Load, MEASURES, NETWORK_IN, NETWORK_OUT, REPLICAS},
    disk::DiskRoom,
};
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
    /// Every log dir is failed, cordoned or drained.
    pub cordoned: bool,
    /// Whether each load is to be balanced.
    pub has_goal: [bool; MEASURES.len()],
    /// Shares are in proportion to this, as far as the rules allow. Zero is no share.
    pub weight: Load,
    /// The share that it can reach, on the scale of `weight`.
    pub share: Load,
    /// The load that may not leave it, or is too large to be divided.
    pub fixed: Load,
    /// Where the rules lower its share, a load under this is too small to be balanced.
    pub noise: Load,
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
    pub fn gives_up(&self, measure: usize) -> bool {
        let demoted = self.demoted && self.takes_part() && matches!(measure, NETWORK_OUT | LEADERS);
        demoted || (self.draining && measure != CPU)
    }

    /// Whether its load is part of what the shares add up to.
    pub fn is_counted(&self, measure: usize) -> bool {
        self.weight[measure] > 0.0 || self.gives_up(measure)
    }

    pub(super) fn new(id: BrokerId, broker: Option<&Broker>, rack: Option<u16>, rules: &Rules) -> Self {
        let dirs = broker.map_or(&[][..], |broker| &broker.log_dirs);
        let capacity = capacities(broker.map(|broker| broker.capacity).unwrap_or_default());
        let limit = |measure: usize, percent: u32| match capacity[measure] {
            0.0 => f64::INFINITY,
            known => known * f64::from(percent) / 100.0,
        };
        let mut limits = [f64::INFINITY; MEASURES.len()];
        // The load still counts the replicas of a failed dir, and the capacity does not. Its other volumes bound it.
        if !dirs.iter().any(|dir| dir.failed) {
            limits[DISK] = limit(DISK, rules.limits.disk_percent);
        }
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
            cordoned: !dirs.is_empty() && dirs.iter().all(|dir| !dir.is_open()),
            has_goal: MEASURES.map(|goal| rules.goals.contains_key(&goal)),
            weight: capacity,
            share: Load::default(),
            fixed: Load::default(),
            noise: Load::default(),
            limit: limits,
            largest_fit: f64::INFINITY,
        }
    }

    /// Lowers the disk limit to what its file systems have left, since they may hold more than Kafka's logs.
    pub(super) fn fit_to_disks(&mut self, room: &DiskRoom, disk_load: f64) {
        self.limit[DISK] = self.limit[DISK].min(disk_load + room.total());
        self.largest_fit = room.largest();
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
