//! Whether a copy fits its destination's disk, and in which log dir.

use std::{cmp::Reverse, collections::BTreeMap, time::Duration};

use jiff::Timestamp;

use super::{context::Context, progress::copied};
use crate::{
    load::disk::{DiskRoom, disk_room},
    model::{
        ids::{BrokerId, DirPath},
        journal::{ActiveMove, Freeing, Journal, Memory},
        snapshot::{Broker, LogDir, Partition, Snapshot, Storage},
        units::{Bytes, after, elapsed},
    },
};

/// A broker deletes a log that it has given up a minute later, by default.
const DELETE_DELAY: Duration = Duration::from_secs(65);
/// Logs given up within this of each other share one entry in the journal.
const FREEING_SLACK: Duration = Duration::from_secs(10);

pub fn note_freed(memory: &mut Memory, broker: BrokerId, volume: u32, bytes: Bytes, now: Timestamp) {
    let due = after(now, DELETE_DELAY);
    let is_open =
        |entry: &&mut Freeing| (entry.broker, entry.volume) == (broker, volume) && elapsed(entry.until, due).is_zero();
    match memory.freeing.iter_mut().find(is_open) {
        Some(entry) => entry.bytes += bytes,
        None => memory.freeing.push(Freeing { broker, volume, bytes, until: after(due, FREEING_SLACK) }),
    }
}

pub fn dir_of<'a>(snapshot: &'a Snapshot, partition: &Partition, broker: BrokerId) -> Option<&'a LogDir> {
    snapshot.broker(broker)?.log_dirs.get(usize::from(partition.log_on(broker)?.dir))
}

pub fn volume_of(snapshot: &Snapshot, partition: &Partition, broker: BrokerId) -> Option<(BrokerId, u32)> {
    dir_of(snapshot, partition, broker).map(|dir| (broker, dir.volume))
}

/// Each broker's room, less what the copies in flight have yet to write.
pub struct Room {
    limit_percent: u32,
    brokers: BTreeMap<BrokerId, DiskRoom>,
    in_dir: BTreeMap<(BrokerId, u16), Bytes>,
}

impl Room {
    pub fn new(journal: &Journal, context: &Context) -> Self {
        let (snapshot, limits) = (context.snapshot, &context.rules.limits);
        let mut room = Self { limit_percent: limits.disk_percent, brokers: BTreeMap::new(), in_dir: BTreeMap::new() };
        for (_, partition) in snapshot.partitions().filter(|(topic, _)| topic.storage != Storage::Shared) {
            for log in &partition.logs {
                *room.in_dir.entry((log.broker, log.dir)).or_default() += log.size_bytes;
            }
        }
        for broker in snapshot.live_brokers() {
            let mut left = disk_room(broker, limits, room.logs_on(broker.id).0 as f64);
            // Logs given up on this very pass are not in the snapshot yet. The file system counts them by itself.
            let freeing = journal.memory.freeing.iter().filter(|it| it.broker == broker.id).map(|it| it.bytes);
            left.promise(None, (freeing.sum::<Bytes>() - broker.freeing.values().copied().sum()).0 as f64);
            room.brokers.insert(broker.id, left);
        }
        journal.moves.iter().for_each(|active| room.promise(active, snapshot));
        room
    }

    pub fn logs_on(&self, broker: BrokerId) -> Bytes {
        self.in_dir.range((broker, 0)..=(broker, u16::MAX)).map(|(_, &bytes)| bytes).sum()
    }

    /// Counts what the move has yet to copy.
    pub fn promise(&mut self, active: &ActiveMove, snapshot: &Snapshot) {
        let broker = active.receiver().and_then(|receiver| snapshot.broker(receiver));
        let (Some(broker), Some((_, partition))) = (broker, snapshot.find(&active.partition)) else { return };
        let left = partition.size_bytes.unwrap_or_default() - copied(active, partition);
        let path = active.dirs.as_ref().map(|dirs| &dirs.to).or(active.dir.as_ref());
        let dir = (0..).zip(&broker.log_dirs).find(|(_, dir)| path.is_none_or(|path| dir.path == *path));
        if let Some(room) = self.brokers.get_mut(&broker.id) {
            room.promise(dir.map(|(_, dir)| dir), left.0 as f64);
        }
        *self.in_dir.entry((broker.id, dir.map_or(0, |(index, _)| index))).or_default() += left;
    }

    fn spare(&self, broker: BrokerId, dir: &LogDir) -> f64 {
        self.brokers.get(&broker).map_or(0.0, |room| room.in_dir(dir))
    }

    pub fn fits_dir(&self, broker: &Broker, path: &DirPath, size: Bytes) -> bool {
        let dir = broker.log_dirs.iter().find(|dir| dir.path == *path && dir.is_open());
        dir.is_some_and(|dir| size.0 as f64 <= self.spare(broker.id, dir))
    }

    /// The dir that the copy leaves least full, where the broker has several; or why the copy does not fit.
    pub fn place(&self, broker: &Broker, size: Bytes) -> Result<Option<DirPath>, String> {
        let open = (0..).zip(&broker.log_dirs).filter(|(_, dir)| dir.is_open());
        let best = open.max_by_key(|&(index, dir)| {
            let preference = self.brokers.get(&broker.id).map(|room| room.preference(dir, size.0 as f64));
            (preference, Reverse(self.in_dir.get(&(broker.id, index))))
        });
        if best.is_none() && !broker.log_dirs.is_empty() {
            return Err(format!("every log dir of broker {} has failed, or is cordoned or drained", broker.id));
        }
        if self.brokers.get(&broker.id).is_none_or(|room| size.0 as f64 > room.largest()) {
            return Err(format!("{size} more would take broker {}'s disk past {}%", broker.id, self.limit_percent));
        }
        Ok(best.filter(|_| broker.log_dirs.len() > 1).map(|(_, dir)| dir.path.clone()))
    }
}
