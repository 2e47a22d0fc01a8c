//! A broker's log dirs: what they hold, and which of them share a volume.

use std::collections::BTreeSet;

use kafka_protocol::messages::{DescribeLogDirsRequest, describe_log_dirs_response::DescribeLogDirsResult};

use super::{
    errors::{Acl, check, quoted},
    wire::{Address, Pool},
};
use crate::model::{
    admin::ClusterError,
    ids::{BrokerId, DirPath},
    snapshot::{Broker, LogDir},
    units::{Bytes, MIB},
};

pub const CORDONED: &str = "cordoned.log.dirs";
/// The free space of one volume can change by this much between the readings of two of its dirs.
const DRIFT: u64 = 64 * MIB;

/// Sorted by path, so that a dir keeps its index from one read to the next.
pub async fn read(
    pool: &Pool,
    address: &Address,
    broker: BrokerId,
) -> Result<Vec<DescribeLogDirsResult>, ClusterError> {
    let reply = pool.read(address, &DescribeLogDirsRequest::default().with_topics(None)).await?;
    let (doing, acl) = (format!("read the log dirs of broker {broker} at {address}"), Acl::Cluster("Describe"));
    check(reply.error_code, None, &doing, acl)?;
    let mut dirs = reply.results;
    // Before Kafka 3.2, this is all that shows of a denial.
    if dirs.is_empty() {
        return Err(acl.missing(doing));
    }
    // Redpanda lists its bucket as a dir.
    dirs.retain(|dir| !dir.log_dir.starts_with("remote://"));
    dirs.sort_by(|a, b| a.log_dir.cmp(&b.log_dir));
    Ok(dirs)
}

/// A dir, with the bytes of the logs in it.
#[derive(Clone)]
pub struct Disk {
    dir: LogDir,
    logs: Bytes,
}

impl Disk {
    pub fn new(reply: &DescribeLogDirsResult, cordoned: Option<&str>) -> Self {
        let bytes = |reported: i64| u64::try_from(reported).ok().map(Bytes);
        let same_path = |listed: &str| listed.trim_end_matches('/') == reply.log_dir.trim_end_matches('/');
        let total_bytes = bytes(reply.total_bytes).filter(|total| total.0 > 0);
        let dir = LogDir {
            path: quoted(&reply.log_dir).into(),
            volume: 0,
            total_bytes,
            usable_bytes: total_bytes.and(bytes(reply.usable_bytes)),
            failed: reply.error_code != 0,
            drained: false,
            cordoned: cordoned
                .unwrap_or_default()
                .split(',')
                .map(str::trim)
                .any(|listed| listed == "*" || same_path(listed)),
        };
        let logs = reply.topics.iter().flat_map(|topic| &topic.partitions).filter_map(|log| bytes(log.partition_size));
        Self { dir, logs: logs.sum() }
    }

    /// Kafka does not name a dir's volume. Two dirs are on one if they report the same size and free space, and the
    /// logs of both fit into the space that is used.
    fn looks_like(&self, other: &Self) -> Option<bool> {
        let (total, usable) = (self.dir.total_bytes?, self.dir.usable_bytes?);
        let (other_total, other_usable) = (other.dir.total_bytes?, other.dir.usable_bytes?);
        let both_fit = self.logs + other.logs <= total - usable + Bytes(DRIFT);
        Some(total == other_total && usable.0.abs_diff(other_usable.0) <= DRIFT && both_fit)
    }
}

/// Gives each broker its dirs with their volumes, and the capacity of the volumes that work.
pub fn assign(brokers: Vec<(&mut Broker, Vec<Disk>)>) {
    // New, empty disks of one size look like one volume, so there the same paths on the other brokers decide.
    let mut seen_apart: BTreeSet<(DirPath, DirPath)> = BTreeSet::new();
    for (_, disks) in &brokers {
        for (at, disk) in disks.iter().enumerate() {
            let apart = disks[..at].iter().filter(|earlier| earlier.looks_like(disk) == Some(false));
            seen_apart.extend(apart.map(|earlier| (earlier.dir.path.clone(), disk.dir.path.clone())));
        }
    }
    for (broker, disks) in brokers {
        let share = |a: &Disk, b: &Disk| {
            let alike_by_chance = a.logs.0.abs_diff(b.logs.0) <= 2 * DRIFT
                && seen_apart.contains(&(a.dir.path.clone(), b.dir.path.clone()));
            a.looks_like(b) == Some(true) && !alike_by_chance
        };
        let mut volumes: Vec<&Disk> = Vec::new();
        for disk in &disks {
            let volume = volumes.iter().position(|first| share(first, disk)).unwrap_or_else(|| {
                volumes.push(disk);
                volumes.len() - 1
            });
            broker.log_dirs.push(LogDir { volume: volume as u32, ..disk.dir.clone() });
        }
        let working = volumes.iter().filter(|first| !first.dir.failed).map(|first| first.dir.total_bytes);
        broker.capacity.disk_bytes = working.sum::<Option<Bytes>>().filter(|total| total.0 > 0);
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::describe_log_dirs_response::{DescribeLogDirsPartition, DescribeLogDirsTopic};

    use super::*;
    use crate::model::units::GIB;

    fn reply(path: &'static str, usable_gib: i64, logs_gib: i64) -> DescribeLogDirsResult {
        let log = DescribeLogDirsPartition::default().with_partition_size(logs_gib << 30);
        DescribeLogDirsResult::default()
            .with_log_dir(path.into())
            .with_total_bytes(100 << 30)
            .with_usable_bytes(usable_gib << 30)
            .with_topics(vec![DescribeLogDirsTopic::default().with_partitions(vec![log])])
    }

    fn capacities_gib(replies: &[[DescribeLogDirsResult; 2]]) -> Vec<u64> {
        let mut brokers = vec![Broker::new(BrokerId(0), None); replies.len()];
        let disks = replies.iter().map(|dirs| dirs.iter().map(|dir| Disk::new(dir, None)).collect());
        assign(brokers.iter_mut().zip(disks).collect());
        brokers.iter().map(|broker| broker.capacity.disk_bytes.unwrap().0 / GIB).collect()
    }

    #[test]
    fn two_dirs_on_one_volume_are_one_capacity() {
        assert_eq!(capacities_gib(&[[reply("/a", 60, 30), reply("/b", 60, 10)]]), [100]);
    }

    #[test]
    fn two_evenly_filled_disks_are_two() {
        assert_eq!(capacities_gib(&[[reply("/a", 70, 30), reply("/b", 70, 30)]]), [200]);
    }

    #[test]
    fn empty_disks_are_one_volume_unless_other_brokers_show_otherwise() {
        let empty = [reply("/a", 100, 0), reply("/b", 100, 0)];
        assert_eq!(capacities_gib(std::slice::from_ref(&empty)), [100]);
        assert_eq!(capacities_gib(&[empty, [reply("/a", 70, 30), reply("/b", 90, 10)]]), [200, 200]);
    }

    #[test]
    fn a_failed_dir_adds_no_capacity() {
        let failed = DescribeLogDirsResult::default().with_log_dir("/b".into()).with_error_code(56);
        assert_eq!(capacities_gib(&[[reply("/a", 70, 30), failed]]), [100]);
    }

    #[test]
    fn a_dir_is_cordoned_by_its_path_or_by_a_star() {
        let cordoned = |config| Disk::new(&reply("/data/a", 1, 1), config).dir.cordoned;
        assert!(cordoned(Some("/data/b, /data/a/")) && cordoned(Some("*")));
        assert!(!cordoned(Some("/data/ab")) && !cordoned(Some("")) && !cordoned(None));
    }
}
