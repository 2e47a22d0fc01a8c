//! `BalancePolicy`: the standing wish for one Kafka cluster. Each section has a file, with its conversion to settings.

pub mod autoscaling;
mod brokers;
mod execution;
mod gates;
mod goals;
mod kafka;
mod notifications;
mod prometheus;
mod secrets;
pub mod status;
#[cfg(test)]
mod tests;
mod tls;
mod topics;

use std::{collections::BTreeSet, time::Duration};

use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::secrets::{SecretNames, Secrets};
use self::{
    autoscaling::AutoscalingSpec,
    brokers::{BrokersSpec, SelfHealingSpec},
    execution::ExecutionSpec,
    gates::GatesSpec,
    goals::GoalsSpec,
    kafka::KafkaSpec,
    notifications::NotificationSpec,
    prometheus::PrometheusSpec,
    status::BalancePolicyStatus,
    topics::{TopicsSpec, patterns},
};
use super::{
    invalid::{Checked, require},
    names::{PAUSED_ANNOTATION, PLAN_NOW_ANNOTATION, RESUME_ANNOTATION},
    schema::check_spec,
    values::{Size, Span},
};
use crate::model::{
    connection::KafkaConnection,
    ids::BrokerDir,
    notification::Webhook,
    plan::Kind,
    prometheus::PrometheusConnection,
    rules::{PatternCompiler, Rules},
    settings::{Mode, Settings},
};

/// The standing wish for one Kafka cluster. Only `kafka` is required. The operator never changes it.
#[derive(CustomResource, Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[kube(group = "evenkeel.dev", version = "v1alpha1", kind = "BalancePolicy", namespaced)]
#[kube(status = "BalancePolicyStatus", shortname = "bp", category = "evenkeel")]
#[kube(doc = "Keeps one Kafka cluster balanced.")]
#[kube(printcolumn(name = "Mode", type_ = "string", json_path = ".spec.mode"))]
#[kube(printcolumn(name = "Ready", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].status"))]
#[kube(printcolumn(
    name = "Balanced",
    type_ = "string",
    json_path = ".status.conditions[?(@.type==\"Balanced\")].status"
))]
#[kube(printcolumn(name = "Progress", type_ = "string", json_path = ".status.plan.summary"))]
#[kube(printcolumn(name = "Reason", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].reason"))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[kube(printcolumn(name = "Plan", type_ = "string", json_path = ".status.plan.name", priority = 1))]
#[kube(printcolumn(
    name = "Message",
    type_ = "string",
    json_path = ".status.conditions[?(@.type==\"Ready\")].message",
    priority = 1
))]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct BalancePolicySpec {
    /// How to reach the cluster.
    pub kafka: KafkaSpec,
    /// Where traffic and client metrics come from. Without it, traffic is measured from Kafka's offsets.
    pub prometheus: Option<PrometheusSpec>,
    /// `Observe` only advises. `Manual` waits for each plan to be approved. `Auto` acts, unless a plan has risks.
    /// Default: `Manual`.
    #[serde(default)]
    pub mode: PolicyMode,
    /// In `Manual` mode, the kinds of work that need no approval, unless a plan has risks. Default: none.
    #[serde(default)]
    pub auto_approve: Vec<Kind>,
    /// The name of a plan that may start: any plan in `Manual` mode, and one with risks in `Auto`.
    pub approved_plan: Option<String>,
    /// A plan that has not started within this time expires. Default: `72h`.
    #[serde(rename = "planTTL")]
    pub plan_ttl: Option<Span>,
    /// How long a plan that copied data is kept after it has ended, up to 200 plans. Default: `30d`.
    pub plan_retention: Option<Span>,
    /// Starts nothing new. Moves in flight and their throttles are still looked after.
    #[serde(default)]
    pub suspend: bool,
    /// The time between metadata reads of a quiet cluster, at least `1s`. A change of spec is acted on at once. Default: `1m`.
    pub interval: Option<Span>,
    /// How long an imbalance must last to start a plan. Default: `5m`.
    pub trigger_for: Option<Span>,
    /// The time after a plan ends before balancing starts again. Default: `10m`.
    pub cool_down: Option<Span>,
    /// What to even out. `disk`, `networkIn`, `networkOut`, `replicas`, `leaders` and `logDirs` are on; naming another turns
    /// it on.
    #[serde(default)]
    pub goals: GoalsSpec,
    /// Brokers to treat specially, and what brokers can carry.
    #[serde(default)]
    pub brokers: BrokersSpec,
    /// Rules for topics. Their regular expressions match anywhere in a name unless anchored, and their classes are
    /// ASCII. All of a policy's together may take 32 MiB once compiled.
    #[serde(default)]
    pub topics: TopicsSpec,
    /// How fast, how much and when data may move.
    #[serde(default)]
    pub execution: ExecutionSpec,
    /// What must be healthy for work to go on. Gating on in-sync replicas cannot be switched off.
    #[serde(default)]
    pub gates: GatesSpec,
    /// Rebuilds the replicas of a broker or log dir that stays down. Naming it turns it on.
    pub self_healing: Option<SelfHealingSpec>,
    /// How the cluster follows changes of its size and of the nodes under it.
    #[serde(default)]
    pub autoscaling: AutoscalingSpec,
    /// Webhooks that are told when a person is needed, and when a plan ends.
    #[serde(default)]
    #[schemars(length(max = 8))]
    pub notifications: Vec<NotificationSpec>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum PolicyMode {
    Observe,
    #[default]
    Manual,
    Auto,
}

impl From<PolicyMode> for Mode {
    fn from(mode: PolicyMode) -> Self {
        match mode {
            PolicyMode::Observe => Self::Observe,
            PolicyMode::Manual => Self::Manual,
            PolicyMode::Auto => Self::Auto,
        }
    }
}

impl BalancePolicy {
    /// Checks all that the API server checks, and what it cannot.
    pub fn settings(&self) -> Checked<Settings> {
        let (spec, default) = (&self.spec, Settings::default());
        check_spec::<Self>(spec)?;
        spec.kafka.check()?;
        let compiler = &PatternCompiler::default();
        Ok(Settings {
            mode: spec.mode.into(),
            auto_approve: spec.auto_approve.iter().copied().collect(),
            approved_plan: spec.approved_plan.as_deref().filter(|name| !name.is_empty()).map(Into::into),
            plan_ttl: at_least_a_second(spec.plan_ttl, default.plan_ttl, "spec.planTTL")?,
            plan_retention: Span::or(spec.plan_retention, default.plan_retention),
            suspend: spec.suspend || self.annotations().get(PAUSED_ANNOTATION).is_some_and(|value| value == "true"),
            interval: at_least_a_second(spec.interval, default.interval, "spec.interval")?,
            trigger_for: Span::or(spec.trigger_for, default.trigger_for),
            cool_down: Span::or(spec.cool_down, default.cool_down),
            steady_for: Span::or(spec.brokers.steady_for, default.steady_for),
            resume: self.annotations().get(RESUME_ANNOTATION).cloned(),
            plan_now: self.annotations().get(PLAN_NOW_ANNOTATION).cloned(),
            urgent_drain: BTreeSet::new(),
            metrics: spec.prometheus.as_ref().map(PrometheusSpec::settings).transpose()?,
            rules: self.rules(compiler)?,
            execution: spec.execution.settings()?,
            gates: spec.gates.settings(spec.prometheus.is_some(), compiler)?,
            healing: spec.self_healing.as_ref().and_then(SelfHealingSpec::settings),
            slow_brokers: spec.self_healing.as_ref().and_then(SelfHealingSpec::slow_brokers).unwrap_or_default(),
        })
    }

    /// As much of an invalid policy as is needed to look after moves in flight. It starts nothing.
    pub fn caretaker_settings(&self) -> Settings {
        Settings {
            mode: self.spec.mode.into(),
            suspend: true,
            plan_retention: Span::or(self.spec.plan_retention, Settings::default().plan_retention),
            rules: self.rules(&PatternCompiler::default()).unwrap_or_default(),
            execution: self.spec.execution.settings().unwrap_or_default(),
            ..Settings::default()
        }
    }

    fn rules(&self, compiler: &PatternCompiler) -> Checked<Rules> {
        let BalancePolicySpec { goals, brokers, topics, execution, gates, .. } = &self.spec;
        Ok(Rules {
            goals: goals.bands()?,
            drain: brokers.drain.iter().map(|&id| id.into()).collect(),
            demote: brokers.demote.iter().map(|&id| id.into()).collect(),
            exclude: brokers.exclude.iter().map(|&id| id.into()).collect(),
            capacity: brokers.capacity.rules()?,
            limits: brokers.limits.settings(),
            included_topics: patterns(compiler, &topics.include, "spec.topics.include")?,
            excluded_topics: patterns(compiler, &topics.exclude, "spec.topics.exclude")?,
            pinned_topics: patterns(compiler, &topics.pinned, "spec.topics.pinned")?,
            ignored_topics: patterns(compiler, &gates.ignore_topics, "spec.gates.ignoreTopics")?,
            placement: topics.placement(compiler)?,
            replication_factor: topics.replication_factor(compiler)?,
            storage: topics.storage(compiler)?,
            max_bytes_per_plan: Size::checked(execution.max_bytes_per_plan, "spec.execution.maxBytesPerPlan")?
                .map(Size::bytes),
            log_dirs: goals.log_dirs()?,
            failover: goals.failover(),
            drain_log_dirs: brokers
                .drain_log_dirs
                .iter()
                .map(|it| BrokerDir::new(it.broker.into(), &it.path))
                .collect(),
        })
    }

    /// All of a policy's Secrets are in its own namespace.
    pub fn kafka_secrets(&self) -> SecretNames {
        SecretNames::of(&self.spec.kafka)
    }

    pub fn prometheus_secrets(&self) -> SecretNames {
        SecretNames::of(&self.spec.prometheus)
    }

    pub fn webhook_secrets(&self) -> SecretNames {
        SecretNames::of(&self.spec.notifications)
    }

    /// One that cannot be used does not keep the others from working.
    pub fn webhooks(&self, secrets: &Secrets) -> Vec<Checked<Webhook>> {
        let specs = self.spec.notifications.iter().enumerate();
        specs.map(|(index, spec)| spec.webhook(secrets, &format!("spec.notifications[{index}]"))).collect()
    }

    pub fn kafka(&self, secrets: &Secrets) -> Checked<KafkaConnection> {
        self.spec.kafka.connection(secrets)
    }

    pub fn prometheus(&self, secrets: &Secrets) -> Checked<Option<PrometheusConnection>> {
        self.spec.prometheus.as_ref().map(|prometheus| prometheus.connection(secrets)).transpose()
    }
}

fn at_least_a_second(span: Option<Span>, default: Duration, path: &str) -> Checked<Duration> {
    let duration = Span::or(span, default);
    require(duration >= Duration::from_secs(1), path, "must be at least 1s").map(|()| duration)
}
