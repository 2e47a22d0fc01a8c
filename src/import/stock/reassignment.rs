//! Reads the JSON of `kafka-reassign-partitions`.

use std::collections::{BTreeMap, HashSet};

use serde::Deserialize;

use crate::import::{InputError, json::Json, soundness};
use crate::model::{
    ids::{BrokerId, TopicName},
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
}

pub fn parse(json: Json) -> Result<Vec<Topic>, InputError> {
    let (file, _) = json.parse::<File>()?;
    let mut topics = BTreeMap::<TopicName, Vec<Partition>>::new();
    let mut seen = HashSet::new();
    for (at, Entry { topic, partition: number, replicas }) in file.partitions.into_iter().enumerate() {
        let partition = Partition { partition: number, replicas, ..Partition::default() };
        let verdict = match seen.insert((topic.clone(), number)) {
            true => soundness::check_name("topic", &topic).and_then(|()| soundness::check_partition(&partition)),
            false => Err("it is listed twice".to_owned()),
        };
        verdict
            .map_err(|cause| json.error(format!("partitions[{at}] ({}-{number}): {cause}", topic.escape_debug())))?;
        topics.entry(topic).or_default().push(partition);
    }
    Ok(topics.into_iter().map(|(name, partitions)| Topic::new(name, partitions)).collect())
}
