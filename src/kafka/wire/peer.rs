//! What the broker at the other end of one connection speaks.

use std::{collections::BTreeMap, ops::RangeInclusive};

use kafka_protocol::messages::{ApiKey, ApiVersionsResponse};

use super::Call;

pub const OLDEST_SUPPORTED: &str = "Evenkeel needs Kafka 2.8 or later with ZooKeeper, or 3.3 or later with KRaft";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Flavor {
    ZooKeeper,
    KRaft,
    /// It speaks Kafka's protocol, and shows neither kind of controller.
    #[default]
    Other,
}

#[derive(Debug, Default)]
pub struct Peer {
    versions: BTreeMap<i16, RangeInclusive<i16>>,
    pub flavor: Flavor,
    pub is_automq: bool,
}

impl Peer {
    pub fn new(reply: &ApiVersionsResponse) -> Self {
        let versions: BTreeMap<_, _> =
            reply.api_keys.iter().map(|api| (api.api_key, api.min_version..=api.max_version)).collect();
        let has_feature = |name: &str| reply.finalized_features.iter().any(|feature| *feature.name == *name);
        // Only a ZooKeeper controller sends LeaderAndIsr, which newer definitions of the protocol no longer name.
        const LEADER_AND_ISR: i16 = 4;
        let flavor = if versions.contains_key(&LEADER_AND_ISR) {
            Flavor::ZooKeeper
        } else if has_feature("metadata.version") || versions.contains_key(&(ApiKey::UpdateFeatures as i16)) {
            // Before 3.3 there is no such feature, and a broker does not list the calls of its quorum either.
            Flavor::KRaft
        } else {
            Flavor::Other
        };
        Self { versions, flavor, is_automq: has_feature("automq.version") }
    }

    /// The newest version that both sides speak.
    pub fn version_of<R: Call>(&self) -> Option<i16> {
        let theirs = self.versions.get(&R::KEY)?;
        R::SPOKEN.rev().find(|version| theirs.contains(version))
    }

    fn speaks(&self, api: ApiKey, version: i16) -> bool {
        self.versions.get(&(api as i16)).is_some_and(|theirs| *theirs.end() >= version)
    }

    /// Why Evenkeel will not work with this peer.
    pub fn objection(&self) -> Option<String> {
        match self.flavor {
            _ if !self.speaks(ApiKey::Metadata, 0) => {
                Some("is a controller's listener; give the address of a broker".to_owned())
            }
            Flavor::ZooKeeper if !self.speaks(ApiKey::Metadata, 11) => {
                Some(format!("runs a Kafka older than 2.8. {OLDEST_SUPPORTED}"))
            }
            Flavor::KRaft if !self.speaks(ApiKey::DescribeLogDirs, 4) => {
                Some(format!("runs KRaft on a Kafka older than 3.3. {OLDEST_SUPPORTED}"))
            }
            _ => None,
        }
    }

    /// Kafka does not tell its release, but each of these request versions first came in one.
    pub fn describe(&self) -> String {
        const FIRST_IN: [(ApiKey, i16, &str); 10] = [
            (ApiKey::ApiVersions, 5, "4.4"),
            (ApiKey::DescribeLogDirs, 5, "4.3"),
            (ApiKey::ListOffsets, 11, "4.2"),
            (ApiKey::AlterPartitionReassignments, 1, "4.1"),
            (ApiKey::Metadata, 13, "4.0"),
            (ApiKey::ApiVersions, 4, "3.9"),
            (ApiKey::DescribeCluster, 1, "3.7"),
            (ApiKey::ListOffsets, 8, "3.5"),
            (ApiKey::DescribeLogDirs, 4, "3.3"),
            (ApiKey::ListOffsets, 7, "3.0"),
        ];
        let release = FIRST_IN.iter().find(|(api, version, _)| self.speaks(*api, *version)).map_or("2.8", |row| row.2);
        match self.flavor {
            _ if self.is_automq => format!("AutoMQ, on Kafka {release} or later"),
            Flavor::ZooKeeper => format!("Kafka {release} or later, with ZooKeeper"),
            Flavor::KRaft => format!("Kafka {release} or later, with KRaft"),
            Flavor::Other => "a server that speaks Kafka's protocol".to_owned(),
        }
    }
}
