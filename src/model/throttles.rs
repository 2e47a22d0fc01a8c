//! Every throttle that is set in a cluster, whoever set it, and whether a move uses it.

use std::{collections::BTreeSet, fmt};

use super::{
    admin::{ListEdit, ListKey, RateKey, ThrottleQuery, ThrottleViews, Write},
    ids::{BrokerId, TopicName, some_of},
    snapshot::Snapshot,
};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ThrottleConfig {
    Rate(BrokerId, RateKey),
    List(TopicName, ListKey),
}

#[derive(Clone, Debug, PartialEq)]
pub struct FoundThrottle {
    pub config: ThrottleConfig,
    pub value: String,
    /// Its broker or its topic has a part in a move that Kafka is working on.
    pub is_used: bool,
}

/// Every broker's rates, and every topic's lists.
pub fn query_all(snapshot: &Snapshot) -> ThrottleQuery {
    let mut query: ThrottleQuery = snapshot.live_brokers().map(|broker| (broker.id, Default::default())).collect();
    query.values_mut().take(1).for_each(|topics| topics.extend(snapshot.topics.iter().map(|topic| topic.name.clone())));
    query
}

/// `views` answer [`query_all`].
pub fn found(views: &ThrottleViews, snapshot: &Snapshot) -> Vec<FoundThrottle> {
    let mut used = BTreeSet::new();
    for (topic, partition) in snapshot.partitions() {
        let inside = partition.logs.iter().filter(|log| log.future);
        used.extend(inside.map(|log| ThrottleConfig::Rate(log.broker, RateKey::LogDirs)));
        for key in ListKey::ALL.into_iter().filter(|_| partition.moving.is_some()) {
            used.insert(ThrottleConfig::List(topic.name.clone(), key));
            used.extend(partition.replicas.iter().map(|&broker| ThrottleConfig::Rate(broker, key.rate())));
        }
    }
    let rates = views
        .iter()
        .flat_map(|(&id, view)| view.rates.iter().map(move |(&key, value)| (ThrottleConfig::Rate(id, key), value)));
    let lists = views
        .values()
        .flat_map(|view| &view.lists)
        .flat_map(|(topic, lists)| lists.iter().map(|(&key, value)| (ThrottleConfig::List(topic.clone(), key), value)));
    let set = rates.chain(lists).filter(|(_, value)| !value.is_empty());
    set.map(|(config, value)| FoundThrottle { is_used: used.contains(&config), config, value: value.clone() }).collect()
}

/// No tool sets such a default for a move, so it is someone's choice, and is never removed.
pub fn describe_default(views: &ThrottleViews) -> Option<String> {
    let keys: BTreeSet<_> = views.values().flat_map(|view| &view.inherited).map(|key| key.config_name()).collect();
    (!keys.is_empty()).then(|| format!("the whole cluster has a default for {}", some_of(keys)))
}

pub fn describe_unused(throttles: &[FoundThrottle]) -> Option<String> {
    let unused = throttles.iter().filter(|throttle| !throttle.is_used).map(|throttle| &throttle.config);
    let mut owners: Vec<_> = unused.map(ThrottleConfig::resource).collect();
    owners.dedup();
    (!owners.is_empty()).then(|| {
        format!(
            "throttles that no move uses can slow a replica's recovery, and are set on {}; `evenkeel throttles \
             --remove` clears them",
            some_of(owners)
        )
    })
}

impl ThrottleConfig {
    /// As in "broker 3".
    pub fn resource(&self) -> String {
        match self {
            Self::Rate(broker, _) => format!("broker {broker}"),
            Self::List(topic, _) => format!("topic {topic}"),
        }
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Rate(_, key) => key.config_name(),
            Self::List(_, key) => key.config_name(),
        }
    }

    pub fn removal(&self) -> Write {
        match self.clone() {
            Self::Rate(broker, key) => Write::Rate { broker, key, value: None },
            Self::List(topic, key) => Write::List { topic, key, edit: ListEdit::Delete },
        }
    }
}

impl fmt::Display for ThrottleConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on {}", self.name(), self.resource())
    }
}
