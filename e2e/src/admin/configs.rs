//! Configs of topics and brokers, throttles above all.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
use kafka_protocol::messages::{
    DescribeConfigsRequest, IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse,
};

use super::wire::{self, check, text};
use super::{Admin, BrokerId};
use crate::wait::wait_until;

pub const LEADER_RATE: &str = "leader.replication.throttled.rate";
pub const FOLLOWER_RATE: &str = "follower.replication.throttled.rate";
pub const LEADER_REPLICAS: &str = "leader.replication.throttled.replicas";
pub const FOLLOWER_REPLICAS: &str = "follower.replication.throttled.replicas";
pub const MIN_ISR: &str = "min.insync.replicas";
const LOG_DIR_RATE: &str = "replica.alter.log.dirs.io.max.bytes.per.second";
const RATES: [&str; 3] = [LEADER_RATE, FOLLOWER_RATE, LOG_DIR_RATE];

/// Values by resource and key. An empty string is a value, and differs from no entry.
pub type Throttles = BTreeMap<(Resource, String), String>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Resource {
    Topic(String),
    Broker(BrokerId),
    ClusterDefault,
}

impl Resource {
    pub fn topic(name: &str) -> Self {
        Self::Topic(name.to_owned())
    }

    fn on_the_wire(&self) -> (i8, String) {
        match self {
            Self::Topic(name) => (2, name.clone()),
            Self::Broker(id) => (4, id.to_string()),
            Self::ClusterDefault => (4, String::new()),
        }
    }

    fn own_source(&self) -> Source {
        match self {
            Self::Topic(_) => Source::Topic,
            Self::Broker(_) => Source::Broker,
            Self::ClusterDefault => Source::ClusterDefault,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Topic,
    Broker,
    ClusterDefault,
    Static,
    BuiltIn,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Config {
    pub value: Option<String>,
    pub source: Source,
}

impl Admin {
    pub fn configs(&self, resource: &Resource) -> Result<BTreeMap<String, Config>> {
        self.describe(self.broker_for(resource)?, resource, None)
    }

    /// The configs that are set on the resource itself.
    pub fn overrides(&self, resource: &Resource) -> Result<BTreeMap<String, String>> {
        Ok(own(resource, self.configs(resource)?).collect())
    }

    /// One config that is set on the resource itself, as this broker knows it.
    pub fn override_at(&self, broker: BrokerId, resource: &Resource, key: &str) -> Result<Option<String>> {
        let mut found = own(resource, self.describe(broker, resource, Some(&[key]))?);
        Ok(found.find(|(it, _)| it == key).map(|(_, value)| value))
    }

    /// Every throttle that is set on a topic, a running broker or the cluster: compare it before and after.
    pub fn throttles(&self) -> Result<Throttles> {
        let topics = self.metadata()?.topics().into_iter().map(Resource::Topic);
        let brokers = self.running_brokers().into_iter().map(Resource::Broker);
        let mut throttles = Throttles::new();
        for resource in topics.chain(brokers).chain([Resource::ClusterDefault]) {
            let keys: &[&str] = match resource {
                Resource::Topic(_) => &[LEADER_REPLICAS, FOLLOWER_REPLICAS],
                _ => &RATES,
            };
            let configs = self.describe(self.broker_for(&resource)?, &resource, Some(keys))?;
            let found = own(&resource, configs).filter(|(key, _)| keys.contains(&key.as_str()));
            throttles.extend(found.map(|(key, value)| ((resource.clone(), key), value)));
        }
        Ok(throttles)
    }

    /// Sets each key, or deletes it where the value is `None`. It does not wait, so it suits racing the product.
    pub fn alter_configs(&self, resource: &Resource, changes: &[(&str, Option<&str>)]) -> Result<()> {
        let reply = self.ask(self.broker_for(resource)?, &alter_request(resource, changes))?;
        check_altered(&reply).with_context(|| format!("altering {resource:?}"))
    }

    /// Sets a config, and waits until the brokers that it concerns have it.
    pub fn set_config(&self, resource: &Resource, key: &str, value: &str) -> Result<()> {
        self.alter_configs(resource, &[(key, Some(value))])?;
        let brokers = if let Resource::Broker(id) = resource { vec![*id] } else { self.running_brokers() };
        wait_until(&format!("{resource:?} has {key}={value}"), || {
            brokers.iter().try_for_each(|broker| {
                let found = self.override_at(*broker, resource, key)?;
                ensure!(found.as_deref() == Some(value), "broker {broker} says {found:?}");
                Ok(())
            })
        })
    }

    pub(crate) fn clear_throttle_lists(&self, topic: &str) -> Result<()> {
        wait_until(&format!("{topic} has no throttle list"), || {
            let unset = [(LEADER_REPLICAS, None), (FOLLOWER_REPLICAS, None)];
            let exists = self.metadata()?.topics().iter().any(|name| name == topic);
            if exists { self.alter_configs(&Resource::topic(topic), &unset) } else { Ok(()) }
        })
    }

    /// Deletes every dynamic config of the running brokers and of the cluster.
    pub(crate) fn clear_broker_configs(&self) -> Result<()> {
        for resource in self.running_brokers().into_iter().map(Resource::Broker).chain([Resource::ClusterDefault]) {
            wait_until(&format!("{resource:?} has no dynamic config"), || {
                let overrides = self.overrides(&resource)?;
                // The controller sets this one for the cluster itself, and refuses to delete it.
                let keys = overrides.keys().filter(|key| *key != MIN_ISR);
                let deletions: Vec<_> = keys.map(|key| (key.as_str(), None)).collect();
                if !deletions.is_empty() {
                    self.alter_configs(&resource, &deletions)?;
                }
                ensure!(deletions.is_empty(), "it has {overrides:?}");
                Ok(())
            })?;
        }
        Ok(())
    }

    fn broker_for(&self, resource: &Resource) -> Result<BrokerId> {
        if let Resource::Broker(id) = resource { Ok(*id) } else { self.first_broker() }
    }

    fn describe(
        &self,
        broker: BrokerId,
        resource: &Resource,
        keys: Option<&[&str]>,
    ) -> Result<BTreeMap<String, Config>> {
        let (kind, name) = resource.on_the_wire();
        let entry = DescribeConfigsResource::default()
            .with_resource_type(kind)
            .with_resource_name(text(&name))
            .with_configuration_keys(keys.map(|keys| keys.iter().copied().map(text).collect()));
        let reply = self.ask(broker, &DescribeConfigsRequest::default().with_resources(vec![entry]))?;
        let result = reply.results.first().context("no configs in the reply")?;
        check(result.error_code, &result.error_message).with_context(|| format!("describing {resource:?}"))?;
        let configs = result.configs.iter().map(|config| {
            let source = match config.config_source {
                1 => Source::Topic,
                2 => Source::Broker,
                3 => Source::ClusterDefault,
                4 => Source::Static,
                _ => Source::BuiltIn,
            };
            (config.name.to_string(), Config { value: config.value.as_ref().map(ToString::to_string), source })
        });
        Ok(configs.collect())
    }
}

/// Deletes a broker's throttle rates at a KRaft controller, which works even while the broker is down.
pub(crate) fn forget_rates(controller: SocketAddr, broker: BrokerId) -> Result<()> {
    check_altered(&wire::call(controller, &alter_request(&Resource::Broker(broker), &RATES.map(|key| (key, None))))?)
}

fn own(resource: &Resource, configs: BTreeMap<String, Config>) -> impl Iterator<Item = (String, String)> {
    let source = resource.own_source();
    let own = configs.into_iter().filter(move |(_, config)| config.source == source);
    own.map(|(key, config)| (key, config.value.unwrap_or_default()))
}

fn alter_request(resource: &Resource, changes: &[(&str, Option<&str>)]) -> IncrementalAlterConfigsRequest {
    const SET: i8 = 0;
    const DELETE: i8 = 1;
    let configs = changes.iter().map(|(key, value)| {
        let operation = if value.is_some() { SET } else { DELETE };
        AlterableConfig::default().with_name(text(key)).with_config_operation(operation).with_value(value.map(text))
    });
    let (kind, name) = resource.on_the_wire();
    let entry = AlterConfigsResource::default().with_resource_type(kind).with_resource_name(text(&name));
    IncrementalAlterConfigsRequest::default().with_resources(vec![entry.with_configs(configs.collect())])
}

fn check_altered(reply: &IncrementalAlterConfigsResponse) -> Result<()> {
    reply.responses.iter().try_for_each(|result| check(result.error_code, &result.error_message))
}
