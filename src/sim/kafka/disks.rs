//! Log dirs, the logs in them, and space that is freed late.

use std::time::Duration;

use super::{Assignment, Kafka};
use crate::model::{
    admin::ClusterError,
    ids::{BrokerId, DirPath, PartitionId},
    snapshot::Storage,
};

/// Each dir is a volume of its own.
pub struct Dir {
    pub path: DirPath,
    pub total: f64,
    pub failed: bool,
    pub cordoned: bool,
    /// Deleted logs that still take space, and until when.
    pub(super) freeing: Vec<(Duration, f64)>,
}

impl Dir {
    pub(super) fn new(number: usize, total: u64) -> Self {
        let path = format!("/data/{number}").into();
        Self { path, total: total as f64, failed: false, cordoned: false, freeing: Vec::new() }
    }

    pub fn not_yet_freed(&self) -> f64 {
        self.freeing.iter().map(|(_, bytes)| bytes).sum()
    }
}

#[derive(Clone)]
pub struct Log {
    pub broker: BrokerId,
    pub dir: usize,
    /// The second log that a move between dirs builds.
    pub future: bool,
    /// Bytes that it has yet to fetch.
    pub behind: f64,
    /// Bytes that it never fetches, since they are in the remote tier.
    pub skipped: f64,
    pub made_at: Duration,
}

impl Log {
    pub fn size(&self, leaders: f64) -> f64 {
        (leaders - self.skipped - self.behind).max(0.0)
    }
}

impl Kafka {
    pub fn log(&self, id: &PartitionId, broker: BrokerId) -> Option<&Log> {
        self.data(id).logs.iter().find(|log| log.broker == broker && !log.future)
    }

    pub(super) fn is_in_failed_dir(&self, id: &PartitionId, broker: BrokerId) -> bool {
        !self.is_shared(id) && self.log(id, broker).is_some_and(|log| self.nodes[&broker].dirs[log.dir].failed)
    }

    pub fn set_dir_failed(&mut self, broker: BrokerId, dir: usize, failed: bool) {
        self.node(broker).dirs[dir].failed = failed;
        self.review(broker);
    }

    pub fn resize_dir(&mut self, broker: BrokerId, dir: usize, by: f64) {
        self.node(broker).dirs[dir].total += by;
        self.disturb();
    }

    /// The logs in a dir, each with its leader's size. Shared storage takes no room there.
    pub fn logs_in(&self, broker: BrokerId, dir: usize) -> impl Iterator<Item = (&Log, f64)> {
        let local = self.data.iter().filter(|(name, _)| self.head().topics[*name].storage != Storage::Shared);
        let logs = local.flat_map(|(_, topic)| topic).flat_map(|data| data.logs.iter().map(|log| (log, data.size)));
        logs.filter(move |(log, _)| log.broker == broker && log.dir == dir)
    }

    pub(super) fn free_later(&mut self, log: &Log, leaders: f64) {
        let at = self.now + self.delete_delay;
        self.node(log.broker).dirs[log.dir].freeing.push((at, log.size(leaders)));
    }

    /// Live brokers delete the logs that they have lost and make those that they have gained.
    pub(super) fn match_logs(&mut self, id: &PartitionId, state: &Assignment) {
        let (size, storage) = (self.data(id).size, self.head().topics[&id.topic].storage);
        let (lost, kept): (Vec<_>, _) = std::mem::take(&mut self.data_mut(id).logs).into_iter().partition(|log| {
            let abandoned = log.future && self.nodes[&log.broker].dirs[log.dir].failed;
            self.is_alive(log.broker) && (abandoned || !state.replicas.contains(&log.broker))
        });
        self.data_mut(id).logs = kept;
        for log in lost.iter().filter(|_| storage != Storage::Shared) {
            self.free_later(log, size);
            self.data_mut(id).freed_at = Some(self.now);
        }
        for &broker in &state.replicas {
            let in_sync = state.isr.contains(&broker);
            if self.log(id, broker).is_none() && (in_sync || self.is_alive(broker)) {
                let to_copy = if storage == Storage::Tiered { size * self.tiered_share } else { size };
                let (behind, skipped) = if in_sync { (0.0, 0.0) } else { (to_copy, size - to_copy) };
                let dir = self.dir_for(id, broker);
                let log = Log { broker, dir, future: false, behind, skipped, made_at: self.now };
                self.data_mut(id).logs.push(log);
            }
        }
    }

    /// The dir that was chosen, or else the one with the fewest partitions, however full it is.
    fn dir_for(&mut self, id: &PartitionId, broker: BrokerId) -> usize {
        let chosen = self.node(broker).chosen_dirs.remove(id);
        let dirs = &self.nodes[&broker].dirs;
        if dirs.len() == 1 {
            return 0;
        }
        let rank = |&dir: &usize| (dirs[dir].failed, dirs[dir].cordoned, self.logs_in(broker, dir).count());
        chosen.filter(|&dir| !dirs[dir].failed).or_else(|| (0..dirs.len()).min_by_key(rank)).unwrap_or(0)
    }

    pub(super) fn place_in_dir(
        &mut self,
        id: &PartitionId,
        broker: BrokerId,
        path: &DirPath,
    ) -> Result<(), ClusterError> {
        if !self.is_alive(broker) {
            return Err(ClusterError::NotNow(format!("broker {broker} does not answer")));
        }
        let usable = self.nodes[&broker].dirs.iter().position(|dir| dir.path == *path && !dir.failed && !dir.cordoned);
        let dir = usable.ok_or_else(|| ClusterError::Refused(format!("broker {broker} cannot use {path}")))?;
        let Some(current) = self.head().assignment(id).and_then(|_| self.log(id, broker)).cloned() else {
            self.node(broker).chosen_dirs.insert(id.clone(), dir);
            return Ok(());
        };
        if current.dir != dir && self.nodes[&broker].dirs.iter().any(|dir| dir.failed) {
            return Err(ClusterError::Refused(format!("broker {broker} makes no second log while a dir is offline")));
        }
        let (size, now) = (self.data(id).size, self.now);
        let logs = &mut self.data_mut(id).logs;
        if logs.iter().any(|log| log.broker == broker && log.future && log.dir == dir) {
            return Ok(());
        }
        let abandoned: Vec<_> = logs.extract_if(.., |log| log.broker == broker && log.future).collect();
        if current.dir != dir {
            logs.push(Log { dir, future: true, behind: size - current.skipped, made_at: now, ..current });
        }
        abandoned.iter().for_each(|log| self.free_later(log, size));
        self.update(id, |_| ());
        Ok(())
    }

    /// A future log that has caught up takes the place of the current one.
    pub(super) fn swap_in(&mut self, id: &PartitionId, broker: BrokerId) {
        let size = self.data(id).size;
        let logs = &mut self.data_mut(id).logs;
        let Some(old) = logs.extract_if(.., |log| log.broker == broker && !log.future).next() else { return };
        for log in logs.iter_mut().filter(|log| log.broker == broker) {
            (log.future, log.behind) = (false, old.behind);
        }
        self.free_later(&old, size);
        self.update(id, |_| ());
    }
}
