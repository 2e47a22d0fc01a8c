//! Reads the JSON of `kafka-log-dirs --describe`.

use std::collections::HashSet;

use serde::Deserialize;

use crate::import::{InputError, json::Json, soundness};
use crate::model::{
    ids::{BrokerId, DirPath, PartitionId},
    snapshot::{LogDir, ReplicaLog},
    units::{Bytes, Rate},
};

#[derive(Deserialize)]
struct File {
    brokers: Vec<BrokerEntry>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct BrokerEntry {
    broker: BrokerId,
    log_dirs: Vec<DirEntry>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct DirEntry {
    log_dir: DirPath,
    error: Option<String>,
    partitions: Vec<LogEntry>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct LogEntry {
    partition: String,
    size: Bytes,
    #[serde(default)]
    is_future: bool,
}

/// What one broker has on its disks. Each log's `dir` is an index into `dirs`.
pub struct Disks {
    pub broker: BrokerId,
    pub dirs: Vec<LogDir>,
    pub logs: Vec<(PartitionId, ReplicaLog)>,
}

pub fn parse(json: Json) -> Result<Vec<Disks>, InputError> {
    let (file, _) = json.parse::<File>()?;
    let mut seen = HashSet::new();
    let convert = |(at, entry): (usize, BrokerEntry)| {
        let id = entry.broker;
        let disks = if seen.insert(id) { disks_of(entry) } else { Err("it is listed twice".to_owned()) };
        disks.map_err(|cause| json.error(format!("brokers[{at}] (broker {id}): {cause}")))
    };
    file.brokers.into_iter().enumerate().map(convert).collect()
}

fn disks_of(entry: BrokerEntry) -> Result<Disks, String> {
    let mut disks = Disks { broker: entry.broker, dirs: Vec::new(), logs: Vec::new() };
    let mut seen = HashSet::new();
    for (at, dir) in entry.log_dirs.into_iter().enumerate() {
        let index = u16::try_from(at).map_err(|_| "it has too many log dirs")?;
        for log in dir.partitions {
            let id = partition_named(&log.partition)?;
            if !seen.insert((id.clone(), log.is_future)) {
                return Err(format!("{id} is listed twice"));
            }
            soundness::check_size("size", Some(log.size)).map_err(|cause| format!("{id}: {cause}"))?;
            let (broker, size_bytes, future) = (entry.broker, log.size, log.is_future);
            disks.logs.push((id, ReplicaLog { broker, size_bytes, dir: index, future, bytes_out_per_sec: Rate(0.0) }));
        }
        disks.dirs.push(LogDir {
            path: dir.log_dir,
            volume: index.into(),
            total_bytes: None,
            usable_bytes: None,
            failed: dir.error.is_some(),
            cordoned: false,
            drained: false,
        });
    }
    Ok(disks)
}

/// A topic's name may hold dashes and digits too, so the number is what follows the last dash.
fn partition_named(name: &str) -> Result<PartitionId, String> {
    soundness::check_name("partition", name)?;
    let parts = name.rsplit_once('-').filter(|(topic, _)| !topic.is_empty());
    let id =
        parts.and_then(|(topic, number)| Some(PartitionId { topic: topic.into(), partition: number.parse().ok()? }));
    id.ok_or_else(|| format!("partition {name:?} is not of the form TOPIC-NUMBER"))
}
