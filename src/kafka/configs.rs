//! Reads the configs of topics and brokers: throttles and the min ISR of moving topics afresh, and the rest about once a minute.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    str::FromStr,
    sync::Mutex,
    time::Duration,
};

use futures::future::join_all;
use kafka_protocol::{
    ResponseError,
    messages::{DescribeClusterRequest, DescribeConfigsRequest, describe_configs_request::DescribeConfigsResource},
};
use tokio::time::Instant;

use super::{
    errors::{Acl, check},
    patience::Party,
    router::Router,
    wire::{Address, Pool, text},
};
use crate::{
    lock::locked,
    model::{
        admin::{ClusterError, ListKey, MIN_ISR, MinIsr, RateKey, ThrottleQuery, ThrottleView, ThrottleViews},
        ids::{BrokerId, TopicId, TopicName},
        snapshot::Topic,
        topic_config::{TOPIC_KEYS, TopicConfig},
        vendors::MSK_TOPICS,
    },
};

pub const KEPT_FOR: Duration = Duration::from_secs(60);
/// A write can land 90 s after it was sent, and the brokers show it a little later still.
const CHANGE_SHOWS_WITHIN: Duration = Duration::from_secs(120);
/// A ZooKeeper broker fetches each topic's configs in turn, and must answer in time.
const TOPICS_PER_REQUEST: usize = 1000;

pub const TOPIC_RESOURCE: i8 = 2;
pub const BROKER_RESOURCE: i8 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// Set on this very topic or broker while it runs.
    Override,
    /// Set for all brokers while they run.
    ClusterDefault,
    /// In the broker's properties file.
    Static,
    Default,
}

#[derive(Clone, Debug, Default)]
pub struct Configs(BTreeMap<&'static str, (String, Source)>);

impl Configs {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(|(value, _)| value.as_str())
    }

    pub fn is_on(&self, key: &str) -> bool {
        self.get(key).is_some_and(|value| value.trim().eq_ignore_ascii_case("true"))
    }

    pub fn source(&self, key: &str) -> Option<Source> {
        self.0.get(key).map(|&(_, source)| source)
    }

    pub fn number<T: FromStr>(&self, key: &str) -> Option<T> {
        self.get(key)?.trim().parse().ok()
    }

    fn min_isr(&self) -> Option<u32> {
        self.number(MIN_ISR)
    }

    fn own(&self, key: &str) -> Option<String> {
        self.0.get(key).filter(|(_, source)| *source == Source::Override).map(|(value, _)| value.clone())
    }

    fn overrides<K: Copy + Ord>(&self, keys: &[K], name: fn(K) -> &'static str) -> BTreeMap<K, String> {
        keys.iter().filter_map(|&key| Some((key, self.own(name(key))?))).collect()
    }
}

/// Some keys of one resource.
struct Question<'a> {
    resource: i8,
    name: &'a str,
    keys: &'a [&'static str],
}

/// One answer for each question; none for a topic that the broker does not know, or that MSK keeps to itself.
async fn describe(
    pool: &Pool,
    address: &Address,
    questions: &[Question<'_>],
) -> Result<Vec<Option<Configs>>, ClusterError> {
    let mut answers = Vec::with_capacity(questions.len());
    for questions in questions.chunks(TOPICS_PER_REQUEST) {
        let resources = questions.iter().map(|question| {
            DescribeConfigsResource::default()
                .with_resource_type(question.resource)
                .with_resource_name(text(question.name))
                .with_configuration_keys(Some(question.keys.iter().map(|&key| key.into()).collect()))
        });
        let reply = pool.read(address, &DescribeConfigsRequest::default().with_resources(resources.collect())).await?;
        let results: HashMap<_, _> = reply
            .results
            .iter()
            .map(|result| ((result.resource_type, result.resource_name.as_str()), result))
            .collect();
        for &Question { resource, name, keys } in questions {
            let (what, acl) = match resource {
                TOPIC_RESOURCE => ("topic", Acl::Topic("DescribeConfigs", name)),
                _ => ("broker", Acl::Cluster("DescribeConfigs")),
            };
            let result = results.get(&(resource, name));
            let result =
                result.ok_or_else(|| ClusterError::Unreachable(format!("{address} left out {what} {name}")))?;
            let is_msks =
                result.error_code == ResponseError::TopicAuthorizationFailed.code() && MSK_TOPICS.contains(&name);
            if is_msks || result.error_code == ResponseError::UnknownTopicOrPartition.code() {
                answers.push(None);
                continue;
            }
            let doing = format_args!("read the configs of {what} {name} at {address}");
            check(result.error_code, result.error_message.as_ref(), doing, acl)?;
            let entries = result.configs.iter().filter_map(|entry| {
                let source = match entry.config_source {
                    1 | 2 => Source::Override,
                    3 => Source::ClusterDefault,
                    4 => Source::Static,
                    _ => Source::Default,
                };
                Some((*keys.iter().find(|&&key| *entry.name == *key)?, (entry.value.as_deref()?.to_owned(), source)))
            });
            answers.push(Some(Configs(entries.collect())));
        }
    }
    Ok(answers)
}

/// A broker answers only about itself, so this also shows that its address leads to it and to no other.
pub async fn of_broker(
    pool: &Pool,
    address: &Address,
    broker: BrokerId,
    keys: &[&'static str],
) -> Result<Configs, ClusterError> {
    let question = Question { resource: BROKER_RESOURCE, name: &broker.to_string(), keys };
    Ok(describe(pool, address, &[question]).await?.pop().flatten().unwrap_or_default())
}

pub async fn throttles(router: &Router, query: &ThrottleQuery) -> Result<ThrottleViews, ClusterError> {
    let routes = match router.routes().await {
        Ok(routes) => routes,
        Err(denied @ ClusterError::Denied(_)) => return Err(denied),
        Err(_) => return Ok(ThrottleViews::new()),
    };
    let asked = query.iter().filter_map(|(&broker, topics)| {
        let (pool, address, topics) = (router.pool.clone(), routes.brokers.get(&broker)?.clone(), topics.clone());
        let party = Party::Broker(address.clone());
        let view =
            router.patience.wait_for(party, async move { throttle_view(&pool, &address, broker, &topics).await });
        Some(async move { (broker, view.await) })
    });
    let mut views = ThrottleViews::new();
    for (broker, view) in join_all(asked).await {
        match view {
            Ok(view) => drop(views.insert(broker, view)),
            Err(denied @ ClusterError::Denied(_)) => return Err(denied),
            Err(error) => tracing::debug!(%broker, %error, "a broker's throttles could not be read"),
        }
    }
    Ok(views)
}

async fn throttle_view(
    pool: &Pool,
    address: &Address,
    broker: BrokerId,
    topics: &BTreeSet<TopicName>,
) -> Result<ThrottleView, ClusterError> {
    let (id, rate_keys) = (broker.to_string(), RateKey::ALL.map(RateKey::config_name));
    let topic_keys = [ListKey::Leader.config_name(), ListKey::Follower.config_name(), MIN_ISR];
    let mut questions = vec![Question { resource: BROKER_RESOURCE, name: &id, keys: &rate_keys }];
    questions.extend(topics.iter().map(|name| Question { resource: TOPIC_RESOURCE, name, keys: &topic_keys }));
    let mut answers = describe(pool, address, &questions).await?.into_iter();
    let of_broker = answers.next().flatten().unwrap_or_default();
    let is_inherited = |key: &RateKey| of_broker.source(key.config_name()) == Some(Source::ClusterDefault);
    let mut view = ThrottleView {
        rates: of_broker.overrides(&RateKey::ALL, RateKey::config_name),
        inherited: RateKey::ALL.into_iter().filter(is_inherited).collect(),
        // Both came with Kafka 3.7.
        caps_min_isr: pool.peer(address).await?.version_of::<DescribeClusterRequest>() >= Some(1),
        ..ThrottleView::default()
    };
    for (topic, configs) in topics.iter().zip(answers) {
        let Some(configs) = configs else { continue };
        view.lists.insert(topic.clone(), configs.overrides(&ListKey::ALL, ListKey::config_name));
        let min_isr = MinIsr { own: configs.own(MIN_ISR), in_force: configs.min_isr().unwrap_or(1) };
        view.min_isr.insert(topic.clone(), min_isr);
    }
    Ok(view)
}

#[derive(Clone)]
struct TopicFacts {
    id: Option<TopicId>,
    read_at: Instant,
    config: TopicConfig,
}

impl TopicFacts {
    fn new(id: Option<TopicId>, configs: &Configs) -> Self {
        Self { id, read_at: Instant::now(), config: TopicConfig::read(|key| configs.get(key)) }
    }
}

#[derive(Default)]
pub struct TopicConfigs {
    known: Mutex<HashMap<TopicName, TopicFacts>>,
    /// When we last wrote to each.
    changing: Mutex<HashMap<TopicName, Instant>>,
}

impl TopicConfigs {
    /// The next read may still show the old value, so for a while none is kept.
    pub fn expect_change(&self, topic: &TopicName) {
        locked(&self.changing).insert(topic.clone(), Instant::now());
    }

    /// Writes what their configs say into the topics, which are sorted by name.
    pub async fn fill(&self, pool: &Pool, source: &Address, topics: &mut [Topic]) -> Result<(), ClusterError> {
        let mut known = locked(&self.known).clone();
        locked(&self.changing).retain(|name, written_at| {
            known.remove(name);
            written_at.elapsed() < CHANGE_SHOWS_WITHIN
        });
        // On Inkless a topic can become diskless at any moment, and a move would then lose its records.
        if known.values().any(|facts| facts.config.diskless.is_some()) {
            known.retain(|_, facts| facts.config.diskless == Some(true));
        }
        known.retain(|name, facts| {
            let topic = topics.binary_search_by(|topic| topic.name.cmp(name));
            facts.read_at.elapsed() < KEPT_FOR && topic.is_ok_and(|at| topics[at].id == facts.id)
        });
        let unknown: Vec<_> = topics.iter().filter(|topic| !known.contains_key(&topic.name)).collect();
        let questions: Vec<_> = unknown
            .iter()
            .map(|topic| Question { resource: TOPIC_RESOURCE, name: &topic.name, keys: &TOPIC_KEYS })
            .collect();
        for (topic, configs) in unknown.iter().zip(describe(pool, source, &questions).await?) {
            known.extend(configs.map(|configs| (topic.name.clone(), TopicFacts::new(topic.id.clone(), &configs))));
        }
        for topic in topics {
            if let Some(facts) = known.get(&topic.name) {
                facts.config.write(topic);
            }
        }
        *locked(&self.known) = known;
        Ok(())
    }
}
