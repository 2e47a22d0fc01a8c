//! Running copies, and their sizes as read many times a second.

use std::time::Duration;

use super::{
    ids::{BrokerId, PartitionId},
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
