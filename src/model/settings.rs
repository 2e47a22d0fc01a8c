//! A policy once it has been validated. How to reach Kafka and Prometheus is kept apart from it.

use std::{collections::BTreeSet, time::Duration};

use jiff::{
    civil::{Time, Weekday},
    tz::TimeZone,
};

use super::{
    ids::{BrokerId, PlanName, TopicName, digest},
    plan::Kind,
    rules::{Patterns, Rules},
    units::{Bytes, MIB, Rate},
};

const MINUTE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    Observe,
    #[default]
    Manual,
    Auto,
}

#[derive(Clone, Debug)]
pub struct Settings {
    pub mode: Mode,
    pub auto_approve: BTreeSet<Kind>,
    pub approved_plan: Option<PlanName>,
    pub plan_ttl: Duration,
    /// How long a plan that copied data is kept once it has ended.
    pub plan_retention: Duration,
    pub suspend: bool,
    pub interval: Duration,
    pub trigger_for: Duration,
    pub cool_down: Duration,
    /// How long the set of brokers must be unchanged before a new one is filled.
    pub steady_for: Duration,
    /// The value of the resume annotation. A new value lifts a halt.
    pub resume: Option<String>,
    /// The value of the plan-now annotation. A new value plans what is outside its tolerance.
    pub plan_now: Option<String>,
    /// The draining brokers whose drain ignores windows and budgets.
    pub urgent_drain: BTreeSet<BrokerId>,
    /// Absent when the policy has no Prometheus.
    pub metrics: Option<MetricsSettings>,
    pub rules: Rules,
    pub execution: Execution,
    pub gates: Gates,
    /// Absent unless the policy opts in.
    pub healing: Option<Healing>,
    pub slow_brokers: SlowBrokers,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            mode: Mode::default(),
            auto_approve: BTreeSet::new(),
            approved_plan: None,
            plan_ttl: 72 * 60 * MINUTE,
            plan_retention: 30 * 24 * 60 * MINUTE,
            suspend: false,
            interval: MINUTE,
            trigger_for: 5 * MINUTE,
            cool_down: 10 * MINUTE,
            steady_for: MINUTE / 2,
            resume: None,
            plan_now: None,
            urgent_drain: BTreeSet::new(),
            metrics: None,
            rules: Rules::default(),
            execution: Execution::default(),
            gates: Gates::default(),
            healing: None,
            slow_brokers: SlowBrokers::default(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MetricsSettings {
    /// Recent load: drives leadership and gates.
    pub window: Duration,
    /// Lasting load: drives copies.
    pub history: Duration,
    /// A broker whose newest sample is older than this has unknown traffic.
    pub max_age: Duration,
}

impl Default for MetricsSettings {
    fn default() -> Self {
        Self { window: 5 * MINUTE, history: 24 * 60 * MINUTE, max_age: 2 * MINUTE }
    }
}

#[derive(Clone, Debug)]
pub struct Execution {
    pub throttle: Throttle,
    pub max_concurrent_moves: u32,
    /// Copies that one broker may send, and copies that it may receive, at a time.
    pub max_moves_per_broker: u32,
    /// Moves that copy nothing, at a time.
    pub max_concurrent_leader_changes: u32,
    /// A move that gains nothing for this long is cancelled, if that is safe.
    pub stall_deadline: Duration,
    /// How long a move on shared storage keeps its slot after its new leader serves.
    pub warm_up: Duration,
    pub max_bytes_per_day: Option<Bytes>,
    /// Empty means always open.
    pub windows: Vec<Window>,
    /// Of the windows, and of the day that the budget counts.
    pub time_zone: TimeZone,
    /// In the user's own currency.
    pub price_per_gib_across_zones: Option<f64>,
}

impl Default for Execution {
    fn default() -> Self {
        Self {
            throttle: Throttle::up_to(Rate((50 * MIB) as f64)),
            max_concurrent_moves: 20,
            max_moves_per_broker: 5,
            max_concurrent_leader_changes: 500,
            stall_deadline: 30 * MINUTE,
            warm_up: Duration::from_secs(5),
            max_bytes_per_day: None,
            windows: Vec::new(),
            time_zone: TimeZone::UTC,
            price_per_gib_across_zones: None,
        }
    }
}

impl Execution {
    /// The highest maximum that applies at any time of day.
    pub fn fastest_throttle(&self) -> Rate {
        let of_windows = self.windows.iter().filter_map(|window| window.throttle);
        Rate(of_windows.fold(self.throttle.max.0, |fastest, throttle| fastest.max(throttle.max.0)))
    }
}

/// For each broker, in each direction.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Throttle {
    pub min: Rate,
    pub max: Rate,
}

impl Throttle {
    /// With the default minimum, a twentieth of the maximum.
    pub fn up_to(max: Rate) -> Self {
        Self { min: Rate(max.0 / 20.0), max }
    }

    /// The maximum, less what the client gates have taken off.
    pub fn halved(self, times: f64) -> Rate {
        Rate((self.max.0 / times.exp2()).max(self.min.0))
    }
}

/// A time of day in which copies may start. Where windows overlap, the first one listed applies.
#[derive(Clone, Debug)]
pub struct Window {
    /// The days on which it opens. Empty means every day.
    pub days: Vec<Weekday>,
    pub start: Time,
    /// At or before `start`, it is on the next day.
    pub end: Time,
    pub throttle: Option<Throttle>,
}

#[derive(Clone, Debug)]
pub struct Gates {
    pub stable_for: Duration,
    /// How long a client breach only lowers the throttle before it holds new batches too.
    pub hold_after: Duration,
    /// How long a client breach may last before the plan is rolled back. Absent means never.
    pub rollback_after: Option<Duration>,
    pub clients: Vec<Gate>,
}

impl Default for Gates {
    fn default() -> Self {
        Self { stable_for: 2 * MINUTE, hold_after: MINUTE / 2, rollback_after: None, clients: Gate::defaults() }
    }
}

#[derive(Clone, Debug)]
pub struct Gate {
    /// Unique in a policy.
    pub name: String,
    pub source: GateSource,
    pub limit: GateLimit,
    /// Takes the place of a default `max` that writes to an object store pass at the best of times.
    pub max_on_shared_storage: Option<f64>,
    /// The policy names it, so having no data holds work. A default gate that never had data is off.
    pub required: bool,
}

/// Each gives one number, of which more is worse.
#[derive(Clone, Debug)]
pub enum GateSource {
    /// The worst broker's 99th percentile, in milliseconds.
    ProduceLatency,
    /// The worst broker's 99th percentile for consumers, in milliseconds. It includes the long poll.
    FetchLatency,
    /// The worst broker's 99th percentile for produce and consumer fetch requests, in milliseconds.
    RequestQueueTime,
    /// Failed produce and fetch results a second in the cluster, without those that any change of leader causes.
    Errors,
    /// The milliseconds for which the worst leader's high watermark trails the end of its log.
    ReplicationDelay,
    /// The milliseconds that the slowest of our own writes to this topic takes.
    Canary(TopicName),
    /// Records that the furthest of the matching groups is behind.
    ConsumerLag(Patterns),
    /// How many of the matching groups are rebalancing.
    RebalancingGroups(Patterns),
    /// The largest value that the user's query returns.
    PromQl(String),
}

impl GateSource {
    /// Tells a gate from another that has been given its name.
    pub fn digest(&self) -> String {
        match self {
            Self::ConsumerLag(groups) | Self::RebalancingGroups(groups) => digest(groups),
            source => digest(&format!("{source:?}")),
        }
    }

    /// And not from Prometheus.
    pub fn is_from_kafka(&self) -> bool {
        matches!(self, Self::ReplicationDelay | Self::Canary(_) | Self::ConsumerLag(_) | Self::RebalancingGroups(_))
    }
}

/// With both parts, a value is a breach when it is above both: `max` is then a floor that keeps noise on a quiet
/// cluster from counting.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct GateLimit {
    pub max: Option<f64>,
    /// Relative to the level with no copy of ours.
    pub max_increase_percent: Option<u32>,
}

impl Gate {
    /// The gates of a policy that names none. One that it names replaces the default of the same name.
    pub fn defaults() -> Vec<Self> {
        let doubled = Self::doubled;
        vec![
            Self {
                max_on_shared_storage: Some(2000.0),
                ..doubled("produceLatency", GateSource::ProduceLatency, 500.0)
            },
            doubled("fetchLatency", GateSource::FetchLatency, 2000.0),
            doubled("requestQueueTime", GateSource::RequestQueueTime, 200.0),
            doubled("errors", GateSource::Errors, 5.0),
            doubled("replicationDelay", GateSource::ReplicationDelay, 500.0),
        ]
    }

    /// With its default limit.
    pub fn canary(topic: TopicName) -> Self {
        Self { required: true, ..Self::doubled("canary", GateSource::Canary(topic), 500.0) }
    }

    fn doubled(name: &str, source: GateSource, floor: f64) -> Self {
        let limit = GateLimit { max: Some(floor), max_increase_percent: Some(100) };
        Self { name: name.to_owned(), source, limit, max_on_shared_storage: None, required: false }
    }

    /// A broker's percentiles are of all its topics, so one on shared storage is enough.
    pub fn limit_where(&self, has_shared_storage: bool) -> GateLimit {
        GateLimit { max: self.max_on_shared_storage.filter(|_| has_shared_storage).or(self.limit.max), ..self.limit }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Healing {
    /// How long a broker or a log dir must be down before its replicas are rebuilt.
    pub grace: Duration,
    /// With more brokers down than this, a person is asked.
    pub max_brokers_down: u32,
}

impl Default for Healing {
    fn default() -> Self {
        Self { grace: 30 * MINUTE, max_brokers_down: 1 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SlowBrokers {
    /// How long a broker must be slow to be named, and well to have recovered.
    pub after: Duration,
    pub demotes: bool,
    /// The broker that is among those to demote for no other reason.
    pub demoted: Option<BrokerId>,
}

impl Default for SlowBrokers {
    fn default() -> Self {
        Self { after: 5 * MINUTE, demotes: false, demoted: None }
    }
}
