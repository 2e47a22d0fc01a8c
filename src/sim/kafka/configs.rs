//! Throttle rates and lists, with each version's rules for editing a list.

use super::{Kafka, Version};
use crate::model::{
    admin::{ClusterError, ListEdit, ListKey, RateKey},
    ids::{BrokerId, TopicName},
};

const MAX_VALUE_BYTES: usize = 32_767;

pub fn entries(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|entry| !entry.is_empty())
}

pub fn lists_replica(list: Option<&String>, partition: i32, broker: BrokerId) -> bool {
    let wanted = format!("{partition}:{broker}");
    list.is_some_and(|list| entries(list).any(|entry| entry == "*" || entry == wanted))
}

/// A list after an edit. Only a delete removes the override: subtracting leaves an empty one, or makes one.
pub fn edited(version: Version, list: Option<&str>, edit: &ListEdit) -> Result<Option<String>, ClusterError> {
    // 2.8 keeps the empty entry of an empty list, appends what is already there, and subtracts one copy.
    let naive = version == Version::ZooKeeper28;
    let old = list.unwrap_or_default();
    let mut items: Vec<_> = old.split(',').filter(|entry| naive || !entry.is_empty()).collect();
    match edit {
        ListEdit::Delete => return Ok(None),
        ListEdit::Set(value) => items = value.split(',').collect(),
        ListEdit::Append(added) => {
            for entry in added.split(',') {
                if naive || !items.contains(&entry) {
                    items.push(entry);
                }
            }
        }
        ListEdit::Subtract(removed) => {
            for entry in removed.split(',') {
                if let Some(at) = items.iter().position(|item| *item == entry) {
                    items.remove(at);
                }
            }
        }
    }
    let value = items.join(",");
    let is_pair = |entry: &str| {
        entry.split_once(':').is_some_and(|(left, right)| left.parse::<u32>().is_ok() && right.parse::<u32>().is_ok())
    };
    if value.len() > MAX_VALUE_BYTES || (value != "*" && !entries(&value).all(is_pair)) {
        return Err(ClusterError::Refused("invalid list of throttled replicas".into()));
    }
    Ok(Some(value))
}

impl Kafka {
    pub(super) fn set_rate(
        &mut self,
        broker: BrokerId,
        key: RateKey,
        value: Option<String>,
    ) -> Result<(), ClusterError> {
        if !self.is_alive(broker) {
            return Err(ClusterError::NotNow(format!("broker {broker} does not answer")));
        }
        if value.as_ref().is_some_and(|value| value.parse::<u64>().is_err()) {
            return Err(ClusterError::Refused(format!("invalid value for {}", key.config_name())));
        }
        self.edit().brokers.entry(broker).and_modify(|registration| {
            match value {
                Some(value) => registration.rates.insert(key, value),
                None => registration.rates.remove(&key),
            };
        });
        Ok(())
    }

    pub(super) fn edit_list(&mut self, name: &TopicName, key: ListKey, edit: &ListEdit) -> Result<(), ClusterError> {
        let topic = self.head().topics.get(name).ok_or_else(|| ClusterError::NotNow(format!("{name} is unknown")))?;
        match edited(self.version, topic.lists.get(&key).map(String::as_str), edit)? {
            Some(value) => self.edit_topic(name).lists.insert(key, value),
            None => self.edit_topic(name).lists.remove(&key),
        };
        Ok(())
    }
}
