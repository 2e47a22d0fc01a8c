//! Names and ids, each with a type of its own.

use std::{collections::BTreeSet, fmt, sync::Arc};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct BrokerId(pub i32);

impl fmt::Display for BrokerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

macro_rules! text_id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
        #[serde(transparent)]
        pub struct $name(Arc<str>);

        impl std::ops::Deref for $name {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl std::borrow::Borrow<str> for $name {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl From<&str> for $name {
            fn from(text: &str) -> Self {
                Self(text.into())
            }
        }

        impl From<String> for $name {
            fn from(text: String) -> Self {
                Self(text.into())
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

text_id!(TopicName);
text_id!(
    /// Tells a topic from a later one of the same name. Spelled as Kafka's tools print it.
    TopicId
);
text_id!(Rack);
text_id!(ClusterId);
text_id!(
    /// The path of a log dir on a broker.
    DirPath
);
text_id!(
    /// Never used twice.
    PlanName
);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub struct PartitionId {
    pub topic: TopicName,
    pub partition: i32,
}

impl PartitionId {
    pub fn new(topic: &TopicName, partition: i32) -> Self {
        Self { topic: topic.clone(), partition }
    }
}

impl fmt::Display for PartitionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.topic, self.partition)
    }
}

/// One log dir of one broker.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct BrokerDir {
    pub broker: BrokerId,
    pub path: DirPath,
}

impl BrokerDir {
    /// Kafka reports a path with no slash at its end.
    pub fn new(broker: BrokerId, path: &str) -> Self {
        let trimmed = path.trim_end_matches('/');
        Self { broker, path: if trimmed.is_empty() { path } else { trimmed }.into() }
    }
}

impl fmt::Display for BrokerDir {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on broker {}", self.path, self.broker)
    }
}

/// A short id for a value, from its JSON.
pub fn digest(value: &impl Serialize) -> String {
    let digest = Sha256::digest(serde_json::to_vec(value).unwrap_or_default());
    digest[..8].iter().map(|byte| format!("{byte:02x}")).collect()
}

/// "1 move", "2 moves".
pub fn counted(number: impl fmt::Display, noun: &str) -> String {
    let number = number.to_string();
    format!("{number} {noun}{}", if number == "1" { "" } else { "s" })
}

/// "1 replica is", "2 replicas are".
pub fn counted_are(number: u64, noun: &str) -> String {
    format!("{} {}", counted(number, noun), if number == 1 { "is" } else { "are" })
}

/// "broker 3", "brokers 3, 4".
pub fn named<'a>(brokers: impl IntoIterator<Item = &'a BrokerId>) -> String {
    let brokers: Vec<_> = brokers.into_iter().collect();
    format!("broker{} {}", if brokers.len() == 1 { "" } else { "s" }, some_of(brokers))
}

/// "broker 3 is", "brokers 3, 4 are".
pub fn brokers_are(ids: &BTreeSet<BrokerId>) -> String {
    format!("{} {}", named(ids), if ids.len() == 1 { "is" } else { "are" })
}

/// Lists the first few items and counts the rest, so that a message stays short on any cluster.
pub fn some_of<T: fmt::Display>(items: impl IntoIterator<Item = T>) -> String {
    const SHOWN: usize = 5;
    let mut items = items.into_iter();
    let shown = items.by_ref().take(SHOWN).map(|item| item.to_string()).collect::<Vec<_>>().join(", ");
    match items.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}
