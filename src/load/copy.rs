//! The throttle that a copy needs in order to catch up with its partition's writes.

use crate::model::{snapshot::Partition, units::Rate};

/// A copy must be faster than the writes by this factor, or it would barely gain.
const CATCH_UP: f64 = 1.2;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct CopyNeed {
    /// For the new replica itself. `maxBytesPerSec` bounds this.
    pub copy: Rate,
    /// What the leader sends to its followers in sync. Kafka counts it against the same quota, so it comes on top.
    pub live_replication: Rate,
}

/// Absent when the partition's writes are unknown.
pub fn copy_need(partition: &Partition) -> Option<CopyNeed> {
    let writes = partition.write_rate()?.0;
    let followers = partition.isr().len().saturating_sub(1) as f64;
    Some(CopyNeed { copy: Rate(writes * CATCH_UP), live_replication: Rate(writes * followers) })
}

/// The throttle that a copy would need, if that is known to be above this one.
pub fn outruns(partition: &Partition, throttle: Rate) -> Option<Rate> {
    copy_need(partition).map(|need| need.copy).filter(|&copy| copy > throttle)
}
