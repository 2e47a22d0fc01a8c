//! The internal topics whose leaders are coordinators. A new one serves nobody until it has read the whole log.

use std::collections::BTreeMap;

use super::ids::{BrokerId, PartitionId};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Coordinator {
    Group,
    Transaction,
    Share,
}

impl Coordinator {
    pub fn of(topic: &str) -> Option<Self> {
        match topic {
            "__consumer_offsets" => Some(Self::Group),
            "__transaction_state" => Some(Self::Transaction),
            "__share_group_state" => Some(Self::Share),
            _ => None,
        }
    }
}

/// Partitions of those topics, each with its leader.
pub type CoordinatorQuery = BTreeMap<PartitionId, BrokerId>;

/// Whether each one's coordinator has loaded it. One that cannot be asked is absent.
pub type CoordinatorAnswers = BTreeMap<PartitionId, bool>;
