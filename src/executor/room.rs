//! Whether a copy fits its destination's disk, and in which log dir.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;

use super::{Scene, progress::copied};
use crate::model::{
    ids::{BrokerId, DirPath},
    journal::{ActiveMove, Freeing, Memory},
    snapshot::{Broker, LogDir, Partition, Snapshot, Storage},
    units::{Bytes, after, elapsed},
};

/// A broker deletes a log that it has given up a minute later, by default.
const DELETE_DELAY: Duration = Duration::from_secs(65);
/// Logs given up within this of each other share one entry in the journal.
const FREEING_SLACK: Duration = Duration::from_secs(10);

pub fn note_freed(memory: &mut Memory, broker: BrokerId, bytes: Bytes, now: Timestamp) {
    let due = after(now, DELETE_DELAY);
    let open = memory.freeing.iter_mut().find(|entry| entry.broker == broker && elapsed(entry.until, due).is_zero());
    match open {
        Some(entry) => entry.bytes += bytes,
        None => memory.freeing.push(Freeing { broker, bytes, until: after(due, FREEING_SLACK) }),
    }
}

pub fn dir_of<'a>(snapshot: &'a Snapshot, partition: &Partition, broker: BrokerId) -> Option<&'a DirPath> {
    let dir = snapshot.broker(broker)?.log_dirs.get(usize::from(partition.log_on(broker)?.dir))?;
    Some(&dir.path)
}

/// The space that is taken or promised. A copy must fit both the broker's capacity, which the policy may have set,
/// and the file system under its dir, which may hold more than Kafka's logs.
pub struct Room {
    limit_percent: u32,
    on_broker: BTreeMap<BrokerId, Bytes>,
    in_dir: BTreeMap<(BrokerId, u16), Bytes>,
    promised_on_volume: BTreeMap<(BrokerId, u32), Bytes>,
}

impl Room {
    pub fn new(scene: &Scene, memory: &Memory) -> Self {
        let mut room = Self {
            limit_percent: scene.rules.limits.disk_percent,
            on_broker: BTreeMap::new(),
            in_dir: BTreeMap::new(),
            promised_on_volume: BTreeMap::new(),
        };
        for (_, partition) in scene.snapshot.partitions().filter(|(topic, _)| topic.storage != Storage::Shared) {
            for log in &partition.logs {
                *room.in_dir.entry((log.broker, log.dir)).or_default() += log.size_bytes;
            }
        }
        let logs = room.in_dir.iter().map(|(&(broker, _), &bytes)| (broker, bytes));
        for (broker, bytes) in logs.chain(memory.freeing.iter().map(|freeing| (freeing.broker, freeing.bytes))) {
            *room.on_broker.entry(broker).or_default() += bytes;
        }
        room
    }

    /// Counts what the flight has yet to copy.
    pub fn promise(&mut self, flight: &ActiveMove, snapshot: &Snapshot) {
        let broker = flight.receiver().and_then(|receiver| snapshot.broker(receiver));
        let (Some(broker), Some((_, partition))) = (broker, snapshot.find(&flight.partition)) else { return };
        let left = partition.size_bytes.unwrap_or_default() - copied(flight, partition);
        *self.on_broker.entry(broker.id).or_default() += left;
        let path = flight.dirs.as_ref().map(|dirs| &dirs.to).or(flight.dir.as_ref());
        let mut dirs = (0..).zip(&broker.log_dirs);
        if let Some((index, dir)) = dirs.find(|(_, dir)| path.is_none_or(|path| dir.path == *path)) {
            *self.promised_on_volume.entry((broker.id, dir.volume)).or_default() += left;
            *self.in_dir.entry((broker.id, index)).or_default() += left;
        }
    }

    fn limit(&self, capacity: Bytes) -> Bytes {
        Bytes((u128::from(capacity.0) * u128::from(self.limit_percent) / 100).try_into().unwrap_or(u64::MAX))
    }

    /// Unknown capacity is taken as ample, and the status warns of it.
    fn spare_under(&self, broker: BrokerId, dir: &LogDir) -> Bytes {
        let (Some(total), Some(usable)) = (dir.total_bytes, dir.usable_bytes) else { return Bytes(u64::MAX) };
        let promised = self.promised_on_volume.get(&(broker, dir.volume)).copied().unwrap_or_default();
        self.limit(total) - (total - usable) - promised
    }

    pub fn fits_dir(&self, broker: &Broker, path: &DirPath, size: Bytes) -> bool {
        let dir = broker.log_dirs.iter().find(|dir| dir.path == *path && !dir.failed && !dir.cordoned);
        dir.is_some_and(|dir| size <= self.spare_under(broker.id, dir))
    }

    /// The dir with the most room, where the broker has several; or why the copy does not fit.
    pub fn place(&self, broker: &Broker, size: Bytes) -> Result<Option<DirPath>, String> {
        let full = || format!("{size} more would take broker {}'s disk past {}%", broker.id, self.limit_percent);
        let taken = self.on_broker.get(&broker.id).copied().unwrap_or_default();
        if broker.capacity.disk_bytes.is_some_and(|capacity| taken + size > self.limit(capacity)) {
            return Err(full());
        }
        if broker.log_dirs.is_empty() {
            return Ok(None);
        }
        let open = (0..).zip(&broker.log_dirs).filter(|(_, dir)| !dir.failed && !dir.cordoned);
        let best = open.max_by_key(|&(index, dir)| {
            (self.spare_under(broker.id, dir), std::cmp::Reverse(self.in_dir.get(&(broker.id, index))))
        });
        match best {
            None => Err(format!("every log dir of broker {} has failed or is cordoned", broker.id)),
            Some((_, dir)) if size > self.spare_under(broker.id, dir) => Err(full()),
            Some((_, dir)) => Ok((broker.log_dirs.len() > 1).then(|| dir.path.clone())),
        }
    }
}
