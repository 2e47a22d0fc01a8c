//! One reading of the offsets from which traffic is measured where Prometheus has none.

use std::{collections::HashMap, time::Duration};

use super::{
    ids::{BrokerId, PartitionId},
    units::Bytes,
};

#[derive(Debug, Default)]
pub struct OffsetReading {
    /// A partition whose leader did not answer is absent.
    pub logs: HashMap<PartitionId, LogReading>,
    /// Why some are absent.
    pub failure: Option<String>,
    /// Absent when they were not asked for.
    pub commits: Option<Result<Commits, String>>,
}

pub type Commits = HashMap<PartitionId, Vec<Commit>>;

#[derive(Clone, Copy, Debug)]
pub struct LogReading {
    pub broker: BrokerId,
    pub start: i64,
    pub end: i64,
    pub size: Bytes,
    /// Since the reading began.
    pub after: Duration,
}

#[derive(Clone, Copy, Debug)]
pub struct Commit {
    pub group: GroupHash,
    pub offset: i64,
    /// The group has members, or is one whose consumers never join it.
    pub is_active: bool,
}

/// Of a group's id, which is needed only to tell groups apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct GroupHash(pub u64);
