//! `spec.topics`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::brokers::broker_set;
use crate::{
    api::{
        invalid::{Checked, InvalidPolicy, each, require},
        values::Id,
    },
    model::{
        rules::{BrokerSet, ForTopics, PatternCompiler, PatternError, Patterns, Placement, exactly},
        snapshot::Storage,
    },
};

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct TopicsSpec {
    /// If there are any, only these topics are moved for balance, and all others are as under `exclude`.
    pub include: Vec<String>,
    /// Topics that are not moved for balance, but are still drained and repaired.
    pub exclude: Vec<String>,
    /// Topics that are never moved. A drain that needs one moved is refused.
    pub pinned: Vec<String>,
    /// Keeps topics on, or off, some brokers. Every rule that matches applies.
    pub placement: Vec<PlacementRule>,
    /// The wanted number of replicas, never below a topic's min ISR. The first rule that matches applies. Here a plain name
    /// means that topic alone.
    pub replication_factor: Vec<ReplicationFactorRule>,
    /// Overrides the detected kind of storage. The first rule that matches applies.
    pub storage: Vec<StorageRule>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PlacementRule {
    /// The topics that the rule is for.
    #[schemars(length(min = 1))]
    pub topics: Vec<String>,
    /// The partitions of those topics that it is for. Default: all.
    #[serde(default)]
    #[schemars(length(max = 1000), inner(range(min = 0)))]
    pub partitions: Vec<i32>,
    /// The only brokers that may hold them.
    pub only: Option<BrokerSelector>,
    /// Brokers that may not hold them.
    pub avoid: Option<BrokerSelector>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct BrokerSelector {
    /// These brokers.
    pub ids: Vec<Id>,
    /// And every broker in these racks.
    pub racks: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReplicationFactorRule {
    /// The topics that the rule is for.
    #[schemars(length(min = 1))]
    pub topics: Vec<String>,
    /// Replicas for each partition.
    #[schemars(range(min = 1, max = 32))]
    pub replicas: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct StorageRule {
    /// The topics that the rule is for.
    #[schemars(length(min = 1))]
    pub topics: Vec<String>,
    /// A move copies the whole log of a `Local` topic, the local part of a `Tiered` one, and nothing of a `Shared` one.
    #[serde(rename = "type")]
    pub storage: Storage,
}

impl TopicsSpec {
    pub(super) fn placement(&self, compiler: &PatternCompiler) -> Checked<Vec<Placement>> {
        each(&self.placement, "spec.topics.placement", |rule, path| {
            let set = |selector: &BrokerSelector| broker_set(&selector.ids, &selector.racks);
            let (only, avoid) = (rule.only.as_ref().map(set), rule.avoid.as_ref().map(set));
            require(only.is_some() || avoid.is_some(), path, "needs only or avoid")?;
            require(only != Some(BrokerSet::default()), format!("{path}.only"), "needs ids or racks")?;
            Ok(Placement {
                topics: topics_of(compiler, &rule.topics, path)?,
                only,
                avoid: avoid.unwrap_or_default(),
                partitions: rule.partitions.iter().copied().collect(),
            })
        })
    }

    pub(super) fn replication_factor(&self, compiler: &PatternCompiler) -> Checked<Vec<ForTopics<u32>>> {
        each(&self.replication_factor, "spec.topics.replicationFactor", |rule, path| {
            // This rule can delete replicas, so `logs` must not match `audit-logs`.
            let is_name = |text: &str| text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
            let topics = rule.topics.iter().map(|text| if is_name(text) { exactly(text) } else { text.clone() });
            Ok(ForTopics { topics: topics_of(compiler, &topics.collect::<Vec<_>>(), path)?, value: rule.replicas })
        })
    }

    pub(super) fn storage(&self, compiler: &PatternCompiler) -> Checked<Vec<ForTopics<Storage>>> {
        each(&self.storage, "spec.topics.storage", |rule, path| {
            Ok(ForTopics { topics: topics_of(compiler, &rule.topics, path)?, value: rule.storage })
        })
    }
}

fn topics_of(compiler: &PatternCompiler, expressions: &[String], rule_path: &str) -> Checked<Patterns> {
    patterns(compiler, expressions, &format!("{rule_path}.topics"))
}

pub(super) fn patterns(compiler: &PatternCompiler, expressions: &[String], path: &str) -> Checked<Patterns> {
    compiler.compile(expressions).map_err(|error| match error {
        PatternError::Malformed { index, .. } => InvalidPolicy::at(format!("{path}[{index}]"), error),
        PatternError::TooLarge => InvalidPolicy::at(path, error),
    })
}
