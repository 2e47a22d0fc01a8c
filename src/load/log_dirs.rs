//! The log dirs that are to be emptied, and the dir that a new log goes to.

use std::{cmp::Reverse, collections::BTreeMap};

use super::{
    disk::{DiskRoom, disk_room},
    finder::Source,
};
use crate::model::{
    ids::{BrokerDir, BrokerId, DirPath},
    rules::Rules,
    snapshot::{Broker, LogDir, Snapshot},
    units::Bytes,
};

/// The drained dir that has this broker's replica, or is being given it. A failed dir reports no logs, so a replica
/// that has none and is out of sync is taken to be in it. A partition on shared storage is in no dir.
pub fn drained_dir<'a>(
    snapshot: &Snapshot,
    rules: &'a Rules,
    (topic, partition): Source,
    broker: BrokerId,
) -> Option<&'a BrokerDir> {
    let is_in_a_dir = topic.has_local_records() && topic.occupies(partition);
    rules.drain_log_dirs.iter().filter(|drained| drained.broker == broker && is_in_a_dir).find(|drained| {
        let dirs = snapshot.broker(broker).map_or(&[][..], |broker| &broker.log_dirs);
        dirs.iter().position(|dir| dir.path == drained.path).is_some_and(|at| {
            let is_lost = dirs[at].failed && partition.log_on(broker).is_none() && !partition.isr().contains(&broker);
            is_lost || partition.logs.iter().any(|log| log.broker == broker && usize::from(log.dir) == at)
        })
    })
}

/// The drained dirs that still have replicas, and how many.
pub fn undrained<'a>(snapshot: &Snapshot, rules: &'a Rules) -> BTreeMap<&'a BrokerDir, u64> {
    let mut counts = BTreeMap::new();
    for (topic, partition) in snapshot.partitions().take_while(|_| !rules.drain_log_dirs.is_empty()) {
        for dir in partition.replicas.iter().filter_map(|&id| drained_dir(snapshot, rules, (topic, partition), id)) {
            *counts.entry(dir).or_default() += 1;
        }
    }
    counts
}

/// Why this is no log dir of the cluster, if its broker has shown its dirs and it is not among them.
pub fn unknown_dir(snapshot: &Snapshot, dir: &BrokerDir) -> Option<String> {
    let paths: Vec<_> = snapshot.broker(dir.broker)?.log_dirs.iter().map(|known| &*known.path).collect();
    (!paths.is_empty() && !paths.contains(&&*dir.path))
        .then(|| format!("broker {} has no log dir {}; it has {}", dir.broker, dir.path, paths.join(", ")))
}

/// Deals new logs out to the dirs of the brokers that have several.
pub struct DirChooser<'a> {
    /// Each with its room, and the bytes of logs in each dir.
    brokers: BTreeMap<BrokerId, (&'a Broker, DiskRoom, Vec<Bytes>)>,
}

impl<'a> DirChooser<'a> {
    pub fn new(snapshot: &'a Snapshot, rules: &Rules) -> Self {
        let several = snapshot.live_brokers().filter(|broker| broker.log_dirs.len() > 1);
        let entry =
            |it: &'a Broker| (it.id, (it, disk_room(it, &rules.limits, 0.0), vec![Bytes(0); it.log_dirs.len()]));
        let mut brokers: BTreeMap<_, _> = several.map(entry).collect();
        for log in snapshot.partitions().flat_map(|(_, partition)| &partition.logs) {
            if let Some(bytes) = brokers.get_mut(&log.broker).and_then(|it| it.2.get_mut(usize::from(log.dir))) {
                *bytes += log.size_bytes;
            }
        }
        Self { brokers }
    }

    /// The open dir that a new log leaves least full, among those that it fits if there are any.
    pub fn best(&self, broker: BrokerId, size: Bytes) -> Option<&'a LogDir> {
        let (broker, room, logs) = self.brokers.get(&broker)?;
        let open = broker.log_dirs.iter().enumerate().filter(|(_, dir)| dir.is_open());
        open.max_by_key(|&(at, dir)| (room.preference(dir, size.0 as f64), Reverse(logs[at]))).map(|(_, dir)| dir)
    }

    /// Takes room for the log in the best dir, if it fits there.
    pub fn place(&mut self, broker: BrokerId, size: Bytes) -> Option<&'a LogDir> {
        let room = &self.brokers.get(&broker)?.1;
        let dir = self.best(broker, size).filter(|dir| size.0 as f64 <= room.in_dir(dir))?;
        self.promise(broker, &dir.path, size);
        Some(dir)
    }

    pub fn promise(&mut self, broker: BrokerId, path: &DirPath, size: Bytes) {
        let Some((broker, room, logs)) = self.brokers.get_mut(&broker) else { return };
        if let Some(at) = broker.log_dirs.iter().position(|dir| dir.path == *path) {
            room.promise(Some(&broker.log_dirs[at]), size.0 as f64);
            logs[at] += size;
        }
    }
}
