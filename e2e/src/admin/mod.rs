//! The lab's own Kafka admin client, which sets the scene and judges the outcome.

mod configs;
mod moves;
pub mod wire;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use kafka_protocol::messages::create_topics_request::{
    CreatableReplicaAssignment, CreatableTopic, CreatableTopicConfig,
};
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::{
    self, CreateTopicsRequest, DeleteTopicsRequest, DescribeLogDirsRequest, DescribeTopicPartitionsRequest,
    MetadataRequest,
};
use kafka_protocol::protocol::Request;

pub(crate) use configs::forget_rates;
pub use configs::{
    Config, FOLLOWER_RATE, FOLLOWER_REPLICAS, LEADER_RATE, LEADER_REPLICAS, MIN_ISR, Resource, Source, Throttles,
};
pub use moves::Reassignment;
use wire::{check, text, topic_name};

use crate::locked;
use crate::wait::wait_until;

pub type BrokerId = i32;
/// A topic's name and a partition's number.
pub type PartitionId = (String, i32);
/// Every partition's replicas, in order.
pub type Layout = BTreeMap<PartitionId, Vec<BrokerId>>;

const TIMEOUT_MS: i32 = 25_000;

#[derive(Clone, Debug, PartialEq)]
pub struct Metadata {
    /// The live brokers, with their racks.
    pub brokers: BTreeMap<BrokerId, Option<String>>,
    pub controller: BrokerId,
    pub partitions: BTreeMap<PartitionId, Partition>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Partition {
    pub leader: Option<BrokerId>,
    pub replicas: Vec<BrokerId>,
    pub isr: Vec<BrokerId>,
}

impl Partition {
    fn new(leader: messages::BrokerId, replicas: &[messages::BrokerId], isr: &[messages::BrokerId]) -> Self {
        Self { leader: Some(leader.0).filter(|id| *id >= 0), replicas: plain(replicas), isr: plain(isr) }
    }
}

impl Metadata {
    pub fn layout(&self) -> Layout {
        self.partitions.iter().map(|(id, partition)| (id.clone(), partition.replicas.clone())).collect()
    }

    pub fn topics(&self) -> Vec<String> {
        self.partitions.keys().filter(|(_, index)| *index == 0).map(|(topic, _)| topic.clone()).collect()
    }

    pub fn replicas_on(&self, broker: BrokerId) -> usize {
        self.partitions.values().filter(|partition| partition.replicas.contains(&broker)).count()
    }

    pub fn leaders_on(&self, broker: BrokerId) -> usize {
        self.partitions.values().filter(|partition| partition.leader == Some(broker)).count()
    }

    pub fn check_in_sync(&self) -> Result<()> {
        for (id, partition) in &self.partitions {
            let whole = partition.leader.is_some() && partition.isr.len() == partition.replicas.len();
            ensure!(whole, "{id:?} is not in sync: {partition:?}");
        }
        Ok(())
    }

    pub fn check_preferred_leaders(&self) -> Result<()> {
        for (id, partition) in &self.partitions {
            ensure!(partition.leader.as_ref() == partition.replicas.first(), "{id:?} is not led by its first replica");
        }
        Ok(())
    }

    /// Every partition is in as many racks as its replica count and the live brokers allow.
    pub fn check_rack_spread(&self) -> Result<()> {
        let count = |racks: Vec<&Option<String>>| std::collections::BTreeSet::from_iter(racks).len();
        let all = count(self.brokers.values().collect());
        for (id, Partition { replicas, .. }) in &self.partitions {
            let used = count(replicas.iter().filter_map(|broker| self.brokers.get(broker)).collect());
            ensure!(used == all.min(replicas.len()), "{id:?} on {replicas:?} is in {used} of {all} racks");
        }
        Ok(())
    }
}

#[derive(Clone, Debug)]
pub struct LogDir {
    pub path: String,
    pub failed: bool,
    /// How full its volume is.
    pub used_percent: f64,
    pub free_bytes: u64,
    /// Bytes, without the copies that are still on their way from another of the broker's dirs.
    pub sizes: BTreeMap<PartitionId, u64>,
}

/// Knows which brokers the lab has running, so it never waits for one that is down. Clones share that knowledge.
#[derive(Clone, Default)]
pub struct Admin {
    running: Arc<Mutex<BTreeMap<BrokerId, SocketAddr>>>,
}

impl Admin {
    pub(crate) fn broker_came(&self, id: BrokerId, address: SocketAddr) {
        locked(&self.running).insert(id, address);
    }

    pub(crate) fn broker_went(&self, id: BrokerId) {
        locked(&self.running).remove(&id);
    }

    pub fn running_brokers(&self) -> Vec<BrokerId> {
        locked(&self.running).keys().copied().collect()
    }

    /// Sends any request to one broker.
    pub fn ask<R: Request>(&self, broker: BrokerId, request: &R) -> Result<R::Response> {
        let address = locked(&self.running).get(&broker).copied();
        wire::call(address.with_context(|| format!("broker {broker} is not running"))?, request)
    }

    /// Sends any request that is the controller's to answer. Under KRaft every broker forwards those.
    pub fn ask_controller<R: Request>(&self, request: &R) -> Result<R::Response> {
        let named = self.metadata()?.controller;
        self.ask(if self.running_brokers().contains(&named) { named } else { self.first_broker()? }, request)
    }

    fn first_broker(&self) -> Result<BrokerId> {
        self.running_brokers().first().copied().context("no broker is running")
    }

    /// Always from the same broker while it runs, so that one answer is never older than the one before.
    pub fn metadata(&self) -> Result<Metadata> {
        self.metadata_of(self.first_broker()?)
    }

    pub fn metadata_of(&self, broker: BrokerId) -> Result<Metadata> {
        let reply = self.ask(broker, &MetadataRequest::default().with_topics(None))?;
        let mut partitions = BTreeMap::new();
        for topic in &reply.topics {
            let name = topic.name.as_ref().context("a topic has no name")?;
            for it in &topic.partitions {
                let partition = Partition::new(it.leader_id, &it.replica_nodes, &it.isr_nodes);
                partitions.insert((name.to_string(), it.partition_index), partition);
            }
        }
        let brokers = reply.brokers.iter().map(|it| (it.node_id.0, it.rack.as_ref().map(ToString::to_string)));
        Ok(Metadata { brokers: brokers.collect(), controller: reply.controller_id.0, partitions })
    }

    /// By DescribeTopicPartitions, in which AutoMQ's zone router shows no proxy, as it does in metadata.
    pub fn describe_partitions(&self) -> Result<BTreeMap<PartitionId, Partition>> {
        let reply = self.ask(self.first_broker()?, &DescribeTopicPartitionsRequest::default())?;
        ensure!(reply.next_cursor.is_none(), "there are more partitions than one reply holds");
        let mut partitions = BTreeMap::new();
        for topic in &reply.topics {
            let name = topic.name.as_ref().context("a topic has no name")?;
            for it in &topic.partitions {
                let partition = Partition::new(it.leader_id, &it.replica_nodes, &it.isr_nodes);
                partitions.insert((name.to_string(), it.partition_index), partition);
            }
        }
        Ok(partitions)
    }

    /// As Kafka's tools print it.
    pub fn topic_id(&self, name: &str) -> Result<String> {
        let reply = self.ask(self.first_broker()?, &MetadataRequest::default().with_topics(None))?;
        let topic = reply.topics.iter().find(|topic| topic.name == Some(topic_name(name)));
        Ok(BASE64_URL_SAFE_NO_PAD.encode(topic.with_context(|| format!("there is no topic {name}"))?.topic_id))
    }

    pub fn layout(&self) -> Result<Layout> {
        Ok(self.metadata()?.layout())
    }

    /// Waits until the metadata of every running broker passes the check.
    pub fn wait_on_all(&self, what: &str, check: impl Fn(&Metadata) -> Result<()>) -> Result<()> {
        wait_until(what, || self.running_brokers().into_iter().try_for_each(|id| check(&self.metadata_of(id)?)))
    }

    /// Creates a topic with these replicas for partition 0, 1 and so on, and waits until every broker knows it.
    pub fn create_topic(&self, name: &str, replicas: &[Vec<BrokerId>], configs: &[(&str, &str)]) -> Result<()> {
        let assignments = replicas.iter().zip(0..).map(|(replicas, index)| {
            CreatableReplicaAssignment::default().with_partition_index(index).with_broker_ids(typed(replicas))
        });
        let configs = configs
            .iter()
            .map(|(key, value)| CreatableTopicConfig::default().with_name(text(key)).with_value(Some(text(value))));
        let topic = CreatableTopic::default()
            .with_name(topic_name(name))
            .with_num_partitions(-1)
            .with_replication_factor(-1)
            .with_assignments(assignments.collect())
            .with_configs(configs.collect());
        let request = CreateTopicsRequest::default().with_topics(vec![topic]).with_timeout_ms(TIMEOUT_MS);
        for result in self.ask_controller(&request)?.topics {
            check(result.error_code, &result.error_message).with_context(|| format!("creating {name}"))?;
        }
        self.wait_on_all(&format!("{name} has leaders"), |metadata| {
            let led =
                metadata.partitions.iter().filter(|((topic, _), it)| topic == name && it.leader.is_some()).count();
            ensure!(led == replicas.len(), "{led} partitions have one");
            Ok(())
        })
    }

    /// Deletes topics, and waits until no broker knows them.
    pub fn delete_topics(&self, names: &[impl AsRef<str>]) -> Result<()> {
        if names.is_empty() {
            return Ok(());
        }

        let states = names.iter().map(|name| DeleteTopicState::default().with_name(Some(topic_name(name.as_ref()))));
        let request = DeleteTopicsRequest::default().with_topics(states.collect()).with_timeout_ms(TIMEOUT_MS);
        for result in self.ask_controller(&request)?.responses {
            check(result.error_code, &result.error_message).with_context(|| format!("deleting {:?}", result.name))?;
        }
        self.wait_on_all("the deleted topics are gone", |metadata| {
            let left = metadata.topics();
            ensure!(!names.iter().any(|name| left.iter().any(|topic| topic == name.as_ref())), "there are {left:?}");
            Ok(())
        })
    }

    pub fn log_dirs(&self, broker: BrokerId) -> Result<Vec<LogDir>> {
        let reply = self.ask(broker, &DescribeLogDirsRequest::default().with_topics(None))?;
        check(reply.error_code, &None)?;
        let dirs = reply.results.iter().map(|dir| {
            let sizes = dir.topics.iter().flat_map(|topic| {
                let current = topic.partitions.iter().filter(|it| !it.is_future_key);
                current
                    .map(|it| ((topic.name.to_string(), it.partition_index), it.partition_size.max(0).unsigned_abs()))
            });
            let used_percent = 100.0 * (1.0 - dir.usable_bytes as f64 / dir.total_bytes as f64);
            let (path, free_bytes) = (dir.log_dir.to_string(), dir.usable_bytes.max(0).unsigned_abs());
            LogDir { path, failed: dir.error_code != 0, used_percent, free_bytes, sizes: sizes.collect() }
        });
        Ok(dirs.collect())
    }

    /// The bytes of each replica on a broker.
    pub fn sizes(&self, broker: BrokerId) -> Result<BTreeMap<PartitionId, u64>> {
        Ok(self.log_dirs(broker)?.into_iter().flat_map(|dir| dir.sizes).collect())
    }
}

/// Replica lists for [`Admin::create_topic`], with replicas and leaders dealt out over these brokers in turn.
pub fn round_robin(partitions: usize, replication_factor: usize, brokers: &[BrokerId]) -> Vec<Vec<BrokerId>> {
    (0..partitions)
        .map(|first| brokers.iter().cycle().skip(first).take(replication_factor).copied().collect())
        .collect()
}

fn plain(ids: &[messages::BrokerId]) -> Vec<BrokerId> {
    ids.iter().map(|id| id.0).collect()
}

fn typed(ids: &[BrokerId]) -> Vec<messages::BrokerId> {
    ids.iter().copied().map(messages::BrokerId).collect()
}
