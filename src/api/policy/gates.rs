//! `spec.gates`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::topics::patterns;
use crate::{
    api::{
        invalid::{Checked, require},
        shapes::{GATE_NAME, TOPIC_NAME},
        values::Span,
    },
    model::{
        rules::{PatternCompiler, Patterns},
        settings::{Gate, GateLimit, GateSource, Gates},
        signals::LONGEST_DELAY,
    },
};

const HAS_LIMIT: &str = "has(self.max) || has(self.maxIncreasePercent)";
const NEEDS_LIMIT: &str = "needs max or maxIncreasePercent";
const NEEDS_PROMETHEUS: &str = "needs spec.prometheus";

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct GatesSpec {
    /// How long all replicas must be back in sync before work goes on, so that none runs during a rolling restart.
    /// Default: `2m`.
    pub stable_for: Option<Span>,
    /// Regular expressions of topics that pause no work when they are under-replicated or offline. They are not moved
    /// for balance.
    pub ignore_topics: Vec<String>,
    /// How long a breached client gate only lowers the throttle before it pauses new moves too. Default: `30s`.
    pub hold_after: Option<Span>,
    /// How long a client gate may stay breached before the plan is rolled back. Default: never.
    pub rollback_after: Option<Span>,
    /// The worst broker's 99th percentile for produce requests, in milliseconds. Default: breached when doubled and
    /// above 500, or 2000 on shared storage.
    pub produce_latency: Option<BrokerGate>,
    /// The worst broker's 99th percentile for consumers' fetches, long poll included, in milliseconds. Default: breached
    /// when doubled and above 2000.
    pub fetch_latency: Option<BrokerGate>,
    /// The worst broker's 99th percentile of time in the request queue, in milliseconds. Default: breached when doubled
    /// and above 200.
    pub request_queue_time: Option<BrokerGate>,
    /// Failed produce and fetch results a second. Default: breached when doubled and above 5.
    pub errors: Option<BrokerGate>,
    /// How long the worst leader's high watermark trails the end of its log, which is what an `acks=all` write waits, in
    /// milliseconds up to 2000. Read from Kafka. Default: breached when doubled and above 500.
    pub replication_delay: Option<BrokerGate>,
    /// How long the slowest of Evenkeel's own `acks=all` writes to a topic takes, in milliseconds up to 2000. Off unless
    /// named.
    pub canary: Option<CanaryGate>,
    /// Records that the furthest consumer group is behind, read from Kafka. Off unless named.
    pub consumer_lag: Option<GroupGate>,
    /// How many consumer groups are rebalancing, read from Kafka. Off unless named.
    pub rebalancing_groups: Option<GroupGate>,
    /// Gates on your own PromQL.
    #[schemars(length(max = 32), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub custom: Vec<CustomGate>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct BrokerGate {
    /// `false` turns the gate off. A gate that is named and on pauses balancing while it has no data.
    pub enabled: Option<bool>,
    /// A value above this is a breach. With `maxIncreasePercent` too, it must be above both.
    pub max: Option<f64>,
    /// A value this much above the level before the plan is a breach.
    pub max_increase_percent: Option<u32>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct CanaryGate {
    /// A topic that you have created for this alone, with a partition led by each broker. Evenkeel needs the ACL Write on it.
    #[schemars(length(max = 249), regex(pattern = TOPIC_NAME))]
    pub topic: String,
    /// A value above this is a breach. With `maxIncreasePercent` too, it must be above both. With neither, the gate is
    /// breached when doubled and above 500.
    pub max: Option<f64>,
    /// A value this much above the level before the plan is a breach.
    pub max_increase_percent: Option<u32>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": format!("(has(self.enabled) && !self.enabled) || {HAS_LIMIT}"),
    "message": NEEDS_LIMIT,
}]))]
pub struct GroupGate {
    /// `false` turns the gate off.
    pub enabled: Option<bool>,
    /// Regular expressions of the groups to watch. Default: every group.
    #[serde(default)]
    pub groups: Vec<String>,
    /// A value above this is a breach. With `maxIncreasePercent` too, it must be above both.
    pub max: Option<f64>,
    /// A value this much above the level before the plan is a breach.
    pub max_increase_percent: Option<u32>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [{"rule": HAS_LIMIT, "message": NEEDS_LIMIT}]))]
pub struct CustomGate {
    /// Its name in status and metrics.
    #[schemars(length(max = 63), regex(pattern = GATE_NAME))]
    pub name: String,
    /// An instant query, of which more is worse. Its largest value counts, and an empty result pauses balancing.
    #[schemars(length(min = 1, max = 8192))]
    pub query: String,
    /// A value above this is a breach. With `maxIncreasePercent` too, it must be above both.
    pub max: Option<f64>,
    /// A value this much above the level before the plan is a breach.
    pub max_increase_percent: Option<u32>,
}

impl GatesSpec {
    pub(super) fn settings(&self, has_prometheus: bool, compiler: &PatternCompiler) -> Checked<Gates> {
        let default = Gates::default();
        let mut clients = Vec::new();
        for gate in default.clients {
            clients.extend(self.in_place_of(gate, has_prometheus)?);
        }
        if let Some(CanaryGate { topic, max, max_increase_percent }) = &self.canary {
            require(!topic.starts_with("__"), "spec.gates.canary.topic", "must not be one of Kafka's internal topics")?;
            clients.push(with_limit(Gate::canary(topic.as_str().into()), *max, *max_increase_percent));
        }
        for gate in clients.iter().filter(|gate| gate.source.is_from_kafka()) {
            let longest = LONGEST_DELAY.as_millis();
            require(
                gate.limit.max.is_none_or(|max| max < longest as f64),
                format!("spec.gates.{}.max", gate.name),
                format_args!("must be under {longest}, since the gate waits no longer"),
            )?;
        }
        if let Some(gate) = &self.consumer_lag {
            clients.extend(gate.settings("consumerLag", GateSource::ConsumerLag, compiler)?);
        }
        if let Some(gate) = &self.rebalancing_groups {
            clients.extend(gate.settings("rebalancingGroups", GateSource::RebalancingGroups, compiler)?);
        }
        for (index, gate) in self.custom.iter().enumerate() {
            let path = format!("spec.gates.custom[{index}]");
            require(has_prometheus, &path, NEEDS_PROMETHEUS)?;
            require(
                clients.iter().all(|other| other.name != gate.name),
                format!("{path}.name"),
                "another gate has this name",
            )?;
            let limit = given_limit(gate.max, gate.max_increase_percent, &path)?;
            clients.push(Gate {
                name: gate.name.clone(),
                source: GateSource::PromQl(gate.query.clone()),
                limit,
                max_on_shared_storage: None,
                required: true,
            });
        }
        Ok(Gates {
            stable_for: Span::or(self.stable_for, default.stable_for),
            hold_after: Span::or(self.hold_after, default.hold_after),
            rollback_after: self.rollback_after.map(|span| span.0),
            clients,
        })
    }

    /// What the policy makes of a default gate.
    fn in_place_of(&self, default: Gate, has_prometheus: bool) -> Checked<Option<Gate>> {
        let named = match default.source {
            GateSource::ProduceLatency => &self.produce_latency,
            GateSource::FetchLatency => &self.fetch_latency,
            GateSource::RequestQueueTime => &self.request_queue_time,
            GateSource::Errors => &self.errors,
            GateSource::ReplicationDelay => &self.replication_delay,
            _ => &None,
        };
        match *named {
            None => Ok(Some(default)),
            Some(BrokerGate { enabled: Some(false), .. }) => Ok(None),
            Some(BrokerGate { max, max_increase_percent, .. }) => {
                let has_source = has_prometheus || default.source.is_from_kafka();
                require(has_source, format!("spec.gates.{}", default.name), NEEDS_PROMETHEUS)?;
                Ok(Some(with_limit(default, max, max_increase_percent)))
            }
        }
    }
}

impl GroupGate {
    fn settings(
        &self,
        name: &str,
        source: fn(Patterns) -> GateSource,
        compiler: &PatternCompiler,
    ) -> Checked<Option<Gate>> {
        if self.enabled == Some(false) {
            return Ok(None);
        }
        let path = format!("spec.gates.{name}");
        let every_group = [String::new()];
        let groups = patterns(
            compiler,
            if self.groups.is_empty() { &every_group } else { &self.groups },
            &format!("{path}.groups"),
        )?;
        let limit = given_limit(self.max, self.max_increase_percent, &path)?;
        Ok(Some(Gate {
            name: name.to_owned(),
            source: source(groups),
            limit,
            max_on_shared_storage: None,
            required: true,
        }))
    }
}

/// A gate that the policy names, with its default limit unless one is given.
fn with_limit(gate: Gate, max: Option<f64>, max_increase_percent: Option<u32>) -> Gate {
    let given = Some(GateLimit { max, max_increase_percent }).filter(|limit| *limit != GateLimit::default());
    let max_on_shared_storage = gate.max_on_shared_storage.filter(|_| given.is_none());
    Gate { limit: given.unwrap_or(gate.limit), max_on_shared_storage, required: true, ..gate }
}

fn given_limit(max: Option<f64>, max_increase_percent: Option<u32>, path: &str) -> Checked<GateLimit> {
    let limit = GateLimit { max, max_increase_percent };
    require(limit != GateLimit::default(), path, NEEDS_LIMIT).map(|()| limit)
}
