//! Reads the lines of `kafka-topics --describe`, from Kafka 2 to 4, with tabs or spaces.

use std::{
    collections::{BTreeMap, HashSet},
    str::FromStr,
};

use crate::import::{InputError, soundness, text::Text};
use crate::model::{
    ids::{BrokerId, TopicName},
    snapshot::{Moving, NO_LEADER, Partition, Topic},
    topic_config::TopicConfig,
};

/// What brokers that predate topic ids print for one.
const NO_TOPIC_ID: &str = "AAAAAAAAAAAAAAAAAAAAAA";

pub fn is_line(line: &str) -> bool {
    line.trim_start().starts_with("Topic:")
}

/// Gathers the lines of one file.
#[derive(Default)]
pub struct Description {
    topics: BTreeMap<TopicName, Described>,
}

struct Described {
    topic: Topic,
    numbers: HashSet<i32>,
    /// The topic's own line, and the partitions that it announces.
    announced: Option<(usize, usize)>,
    being_deleted: bool,
}

impl Description {
    pub fn add(&mut self, number: usize, line: &str) -> Result<(), String> {
        let fields = Fields::of(line);
        let name = fields.required("Topic")?;
        soundness::check_name("Topic", name)?;
        let described = self.topics.entry(name.into()).or_insert_with(|| Described {
            topic: Topic::new(name.into(), Vec::new()),
            numbers: HashSet::new(),
            announced: None,
            being_deleted: false,
        });
        described.being_deleted |= fields.get("MarkedForDeletion") == Some("true");
        if fields.get("PartitionCount").is_some() {
            described.announced = Some((number, fields.number("PartitionCount")?));
            read_topic(&fields, &mut described.topic);
            return Ok(());
        }
        let partition = read_partition(&fields)?;
        let verdict = match described.numbers.insert(partition.partition) {
            true => soundness::check_partition(&partition),
            false => Err("it is listed twice".to_owned()),
        };
        verdict.map_err(|cause| format!("{name}-{}: {cause}", partition.partition))?;
        described.topic.partitions.push(partition);
        Ok(())
    }

    pub fn finish(self, text: &Text) -> Result<Vec<Topic>, InputError> {
        let complete = |Described { topic, announced, .. }| match announced {
            Some((line, count)) if count != topic.partitions.len() => {
                let (name, listed) = (&topic.name, topic.partitions.len());
                Err(text.error_at(
                    line,
                    format!("{name} has {count} partitions, but {listed} are listed: is the file cut off?"),
                ))
            }
            _ => Ok(topic),
        };
        self.topics.into_values().filter(|described| !described.being_deleted).map(complete).collect()
    }
}

fn read_topic(fields: &Fields, topic: &mut Topic) {
    topic.id = fields.get("TopicId").filter(|id| !["", NO_TOPIC_ID].contains(id)).map(Into::into);
    // A value may hold commas, as in `cleanup.policy=delete,compact` or in JSON.
    let (mut configs, mut key) = (BTreeMap::<_, String>::new(), "");
    for item in fields.get("Configs").unwrap_or_default().split(',') {
        match item.split_once('=').filter(|(name, _)| !name.contains('"')) {
            Some((name, value)) => {
                key = name.trim();
                configs.insert(key, value.to_owned());
            }
            None => configs.entry(key).or_default().extend([",", item]),
        }
    }
    TopicConfig::read(|key| configs.get(key).map(String::as_str)).write(topic);
}

fn read_partition(fields: &Fields) -> Result<Partition, String> {
    let partition = fields.number("Partition")?;
    let leader = match fields.required("Leader")? {
        "none" => NO_LEADER,
        _ => BrokerId(fields.number("Leader")?),
    };
    let replicas = brokers("Replicas", fields.required("Replicas")?)?;
    let isr = brokers("Isr", fields.required("Isr")?)?;
    let listed = |key| brokers(key, fields.get(key).unwrap_or_default());
    let moving = Moving { adding: listed("Adding")?, removing: listed("Removing")? };
    let all_in_sync = isr.len() == replicas.len() && replicas.iter().all(|broker| isr.contains(broker));
    Ok(Partition {
        partition,
        leader: Some(leader).filter(|leader| replicas.first() != Some(leader)),
        isr: (!all_in_sync).then_some(isr),
        moving: (moving != Moving::default()).then(|| Box::new(moving)),
        replicas,
        ..Partition::default()
    })
}

fn brokers(key: &str, list: &str) -> Result<Vec<BrokerId>, String> {
    if list.is_empty() {
        return Ok(Vec::new());
    }
    let ids = list.splitn(soundness::MAX_REPLICAS + 1, ',').map(|id| id.trim().parse().map(BrokerId));
    ids.collect::<Result<_, _>>().map_err(|_| format!("{key}: {list:.80} is not a list of broker ids"))
}

/// The `Key: value` pairs of a line. `Adding Replicas` and `Removing Replicas` go by their first word.
struct Fields<'a>(Vec<(&'a str, &'a str)>);

impl<'a> Fields<'a> {
    fn of(line: &'a str) -> Self {
        // Each key with the offsets at which it starts and at which its value starts.
        let mut keys: Vec<(&str, usize, usize)> = Vec::new();
        let (mut offset, mut previous) = (0, ("", 0));
        for word in line.split_inclusive(char::is_whitespace) {
            let is_key = |key: &&str| key.starts_with(char::is_uppercase) && key.chars().all(char::is_alphabetic);
            if let Some(key) = word.split_once(':').map(|(key, _)| key).filter(is_key) {
                let (name, start) = match (previous.0, key) {
                    ("Adding" | "Removing", "Replicas") => previous,
                    _ => (key, offset),
                };
                keys.push((name, start, offset + key.len() + 1));
            }
            previous = (word.trim_end(), offset);
            offset += word.len();
        }
        let ends = keys.iter().skip(1).map(|&(_, start, _)| start).chain([line.len()]);
        Self(keys.iter().zip(ends).map(|(&(key, _, value), end)| (key, line[value..end].trim())).collect())
    }

    fn get(&self, key: &str) -> Option<&'a str> {
        self.0.iter().find(|(name, _)| *name == key).map(|&(_, value)| value)
    }

    fn required(&self, key: &str) -> Result<&'a str, String> {
        self.get(key).ok_or_else(|| format!("`{key}:` is missing: is the line cut off or wrapped?"))
    }

    fn number<T: FromStr>(&self, key: &str) -> Result<T, String> {
        let value = self.required(key)?;
        value.parse().map_err(|_| format!("{key}: {value:.80} is not a whole number"))
    }
}
