//! Reads the JSON of `kafka-reassign-partitions`.

use std::collections::{BTreeMap, HashSet};

use serde::Deserialize;

use crate::import::{InputError, json::Json, soundness};
use crate::model::{
    ids::{BrokerDir, BrokerId, PartitionId, TopicName},
    plan::Assignment,
    snapshot::{Partition, Topic},
};

/// Other keys are ignored, as the stock tool ignores them.
#[derive(Deserialize)]
struct File {
    partitions: Vec<Entry>,
}

#[derive(Deserialize)]
struct Entry {
    topic: TopicName,
    partition: i32,
    replicas: Vec<BrokerId>,
    #[serde(default)]
    log_dirs: Vec<String>,
}

pub fn assignments(json: Json) -> Result<Vec<Assignment>, InputError> {
    let (file, _) = json.parse::<File>()?;
    let mut seen = HashSet::new();
    let convert = |(at, Entry { topic, partition: number, replicas, log_dirs }): (usize, Entry)| {
        let partition = Partition { partition: number, replicas, ..Partition::default() };
        let verdict = match seen.insert((topic.clone(), number)) {
            false => Err("it is listed twice".to_owned()),
            true if !log_dirs.is_empty() && log_dirs.len() != partition.replicas.len() => {
                Err("log_dirs needs one entry for each replica".to_owned())
            }
            true => soundness::check_name("topic", &topic).and_then(|()| soundness::check_partition(&partition)),
        };
        verdict
            .map_err(|cause| json.error(format!("partitions[{at}] ({}-{number}): {cause}", topic.escape_debug())))?;
        let named = partition.replicas.iter().zip(&log_dirs).filter(|(_, path)| *path != "any");
        let log_dirs = named.map(|(&broker, path)| BrokerDir::new(broker, path)).collect();
        Ok(Assignment { partition: PartitionId::new(&topic, number), replicas: partition.replicas, log_dirs })
    };
    file.partitions.into_iter().enumerate().map(convert).collect()
}

pub fn parse(json: Json) -> Result<Vec<Topic>, InputError> {
    let mut topics = BTreeMap::<TopicName, Vec<Partition>>::new();
    for Assignment { partition: PartitionId { topic, partition }, replicas, .. } in assignments(json)? {
        topics.entry(topic).or_default().push(Partition { partition, replicas, ..Partition::default() });
    }
    Ok(topics.into_iter().map(|(name, partitions)| Topic::new(name, partitions)).collect())
}
