//! How full a disk is, as people are shown it.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    ids::{BrokerId, DirPath},
    units::Bytes,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DiskFill {
    /// The broker.
    pub broker: BrokerId,
    /// A log dir on the volume. Absent for the `diskBytes` of the whole broker.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path: Option<DirPath>,
    /// Its size.
    pub total_bytes: Bytes,
    /// How full it is now.
    pub percent: u32,
    /// How full it is once a plan has run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub after_percent: Option<u32>,
    /// Whether it is past `brokers.limits.diskPercent` now.
    pub past_limit: bool,
}

impl fmt::Display for DiskFill {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (broker, percent, total) = (self.broker, self.percent, self.total_bytes);
        match &self.path {
            Some(path) => write!(f, "{path} on broker {broker} is {percent}% full, of {total}"),
            None => write!(f, "the disk of broker {broker} is {percent}% full, of {total}"),
        }
    }
}

/// Keeps the `most` fullest, in the order of their brokers.
pub fn keep_fullest(disks: &mut Vec<DiskFill>, most: usize) {
    disks.sort_by_key(|disk| std::cmp::Reverse(disk.percent.max(disk.after_percent.unwrap_or_default())));
    disks.truncate(most);
    disks.sort_by(|a, b| (a.broker, &a.path).cmp(&(b.broker, &b.path)));
}
