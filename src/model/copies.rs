//! Running copies, and their sizes as read many times a second.

use std::time::Duration;

use super::{
    ids::{BrokerId, PartitionId},
    snapshot::Partition,
    units::{Bytes, MIB},
};

/// Kafka's default for `replica.fetch.max.bytes`: what one fetch carries of one partition.
pub const FETCH: Bytes = Bytes(MIB);

#[derive(Clone, Debug, PartialEq)]
pub struct Copy {
    pub partition: PartitionId,
    pub sender: BrokerId,
    pub receiver: BrokerId,
    /// The receiver's `replica.fetch.max.bytes`.
    pub fetch: Bytes,
}

/// The size of each copy's new log, at some moment between the question and the answer.
#[derive(Clone, Debug, PartialEq)]
pub struct CopySizes {
    /// Both count from the first question.
    pub asked: Duration,
    pub answered: Duration,
    pub sizes: Vec<Bytes>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct CopyTrace {
    pub copies: Vec<Copy>,
    pub reads: Vec<CopySizes>,
}

/// More moves than this in flight are a batch: they go in step, and something changes on every pass.
pub const MANY_MOVES: usize = 50;
pub const TINY: Bytes = Bytes(FETCH.0 / MANY_MOVES as u64);

/// The share of one fetch that a copy of it takes, up to 1. A small log that is written fast is not small for long.
pub fn weight(partition: &Partition) -> f64 {
    let bytes = partition.size_bytes.zip(partition.write_rate()).map(|(size, writes)| size.0 as f64 + writes.0);
    bytes.map_or(1.0, |bytes| (bytes / FETCH.0 as f64).clamp(0.0, 1.0))
}

/// A whole batch of such partitions fits in one fetch, whichever replicas lead them.
pub fn is_tiny(partition: &Partition) -> bool {
    weight(partition) * (MANY_MOVES as f64) < 1.0 && partition.logs.iter().all(|log| log.size_bytes < TINY)
}
