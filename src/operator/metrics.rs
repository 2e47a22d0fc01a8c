//! The operator's own metrics. A figure that is unknown is absent, and a policy's series go when it does.

use std::{
    collections::BTreeMap,
    fmt,
    sync::{Arc, Mutex},
    time::Duration,
};

use jiff::Timestamp;
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, NoLabelSet, text},
    metrics::MetricType,
    registry::Registry,
};

use super::context::PolicyKey;
use crate::{
    api::{
        names::{METRICS_AVAILABLE, NOT_CONFIGURED, READY},
        policy::status::BalancePolicyStatus,
    },
    engine::Pass,
    load::BrokerLoad,
    lock::locked,
};

/// A name without `evenkeel_`, and its help. Counters end in `_total`.
type Metric = (&'static str, &'static str);

const CONDITION: Metric = ("policy_condition", "1 when the condition is True and 0 when it is False");
const REASON: Metric = ("policy_reason", "1 for the reason of the Ready condition");
const HAS_PROMETHEUS: Metric = ("policy_has_prometheus", "1 when the policy names a Prometheus");
const SLOW: Metric = ("broker_slow", "1 for a broker that is far slower than its peers");
const LAST_LOOK: Metric = ("last_look_timestamp_seconds", "When Kafka's metadata was last read");
const LOOK_DURATION: Metric = ("look_duration_seconds", "How long the last reconcile pass took");
const ERRORS: Metric = ("errors_total", "Reconcile passes that met an error, by its source");
const BROKERS: Metric = ("brokers", "Brokers that are up");
const BROKERS_DOWN: Metric = ("brokers_down", "Brokers that hold replicas and are down");
const URGENT: Metric = ("urgent_work_waits", "1 while a repair, a demotion or an urgent drain is due and not moving");
const FILL: Metric = ("disk_fill_ratio", "How full a volume is, or a broker's diskBytes");
const PAST_LIMIT: Metric = ("disk_past_limit", "1 when that is past brokers.limits.diskPercent");
const BROKERS_WANTED: Metric = ("brokers_wanted", "Brokers that the peak load needs, with room to lose one");
const SKEW: Metric = ("goal_skew_ratio", "How far the worst broker is from its fair share");
const IN_BAND: Metric = ("goal_in_band", "1 when every broker is within the tolerance");
const LOAD: Metric = ("broker_load", "A broker's load now, in the goal's own unit");
const TARGET: Metric =
    ("broker_target_load", "A broker's load once moves in flight have ended and preferred leaders lead");
const SHARE: Metric = ("broker_fair_share", "A broker's fair share, in the goal's own unit");
const PROGRESS: Metric = ("plan_progress_ratio", "How far the present plan has come");
const REMAINING: Metric = ("plan_remaining_bytes", "What the present plan has yet to copy");
const IN_FLIGHT: Metric = ("moves_in_flight", "Moves that are running");
const MOVED: Metric = ("moved_bytes_total", "Bytes of all the moves that have ended well on the cluster");
const THROTTLE: Metric = ("throttle_bytes_per_second", "The throttle that is set on a broker");
const UNATTENDED: Metric =
    ("unattended_throttles", "Brokers that stay throttled because no reconcile pass can be made");
const SERVED: Metric = ("namespace_served", "0 for a watched namespace in which the operator has lost its Role");
const SIGNAL_STATE: Metric = ("signal_state", "1 for the state that a signal is in");
const SIGNAL_VALUE: Metric = ("signal_value", "A signal's value, in its own unit");
const SIGNAL_LIMIT: Metric = ("signal_limit", "The value above which a signal is breached");

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ErrorSource {
    Kafka,
    Prometheus,
    Kubernetes,
    Policy,
}

/// Label values are never free text: the encoder does not escape them.
type Labels = Vec<(&'static str, String)>;

#[derive(Clone, Debug)]
struct Sample(Metric, Labels, f64);

fn plain(metric: Metric, value: f64) -> Sample {
    Sample(metric, Vec::new(), value)
}

#[derive(Debug, Default)]
struct Figures {
    samples: Vec<Sample>,
    last_look: Option<Timestamp>,
    errors: BTreeMap<ErrorSource, u64>,
}

#[derive(Clone, Debug, Default)]
pub struct Board {
    policies: Arc<Mutex<BTreeMap<PolicyKey, Figures>>>,
    served: Arc<Mutex<BTreeMap<String, bool>>>,
}

impl Board {
    /// `last` is the pass that the status came from, and the time that it took.
    pub fn publish(&self, policy: &PolicyKey, status: &BalancePolicyStatus, last: Option<(&Pass, Duration)>) {
        let mut board = locked(&self.policies);
        let figures = board.entry(policy.clone()).or_default();
        figures.samples = of_status(status);
        figures.samples.push(plain(UNATTENDED, last.map_or(status.throttles.len(), |_| 0) as f64));
        if let Some((pass, took)) = last {
            figures.samples.extend(of_pass(pass));
            figures.samples.push(plain(LOOK_DURATION, took.as_secs_f64()));
            figures.last_look = Some(Timestamp::now());
        }
    }

    pub fn count_error(&self, policy: &PolicyKey, source: ErrorSource) {
        *locked(&self.policies).entry(policy.clone()).or_default().errors.entry(source).or_default() += 1;
    }

    /// Gives what it was before.
    pub fn set_served(&self, namespace: &str, is_served: bool) -> Option<bool> {
        locked(&self.served).insert(namespace.to_owned(), is_served)
    }

    pub fn forget(&self, policy: &PolicyKey) {
        locked(&self.policies).remove(policy);
    }

    pub fn render(&self, is_leader: bool) -> Result<String, fmt::Error> {
        let mut registry = Registry::with_prefix("evenkeel");
        registry.register_collector(Box::new(Scrape { board: self.clone(), is_leader }));
        let mut page = String::new();
        text::encode(&mut page, &registry).map(|()| page)
    }
}

fn of_status(status: &BalancePolicyStatus) -> Vec<Sample> {
    let mut samples = Vec::new();
    for condition in &status.conditions {
        if condition.status != "Unknown" {
            samples.push(Sample(
                CONDITION,
                vec![("condition", condition.type_.clone())],
                (condition.status == "True").into(),
            ));
        }
        if condition.type_ == METRICS_AVAILABLE {
            samples.push(plain(HAS_PROMETHEUS, (condition.reason != NOT_CONFIGURED).into()));
        }
        if condition.type_ == READY {
            samples.push(Sample(REASON, vec![("reason", condition.reason.clone())], 1.0));
        }
    }
    samples.extend(status.brokers.map(|count| plain(BROKERS, count.into())));
    samples.extend(status.brokers_wanted.map(|count| plain(BROKERS_WANTED, count.into())));
    samples.extend(status.slow_brokers.iter().map(|it| Sample(SLOW, vec![("broker", it.broker.to_string())], 1.0)));
    for signal in &status.signals {
        let name = ("signal", signal.name.clone());
        samples.push(Sample(SIGNAL_STATE, vec![name.clone(), ("state", format!("{:?}", signal.state))], 1.0));
        samples.extend(signal.value.map(|value| Sample(SIGNAL_VALUE, vec![name.clone()], value)));
        samples.extend(signal.limit.map(|limit| Sample(SIGNAL_LIMIT, vec![name], limit)));
    }
    samples
}

fn of_pass(Pass { status, assessment, target, disks, .. }: &Pass) -> Vec<Sample> {
    let mut samples = vec![plain(IN_FLIGHT, status.in_flight.len() as f64), plain(MOVED, status.bytes_moved.0 as f64)];
    samples.extend([
        plain(BROKERS_DOWN, status.down.len() as f64),
        plain(URGENT, status.urgent_work_waits.is_some().into()),
    ]);
    for disk in disks {
        let path = disk.path.as_deref().unwrap_or_default().escape_debug().to_string().replace(['\\', '"'], "_");
        let labels = vec![("broker", disk.broker.to_string()), ("path", path)];
        samples.push(Sample(FILL, labels.clone(), f64::from(disk.percent) / 100.0));
        samples.push(Sample(PAST_LIMIT, labels, disk.past_limit.into()));
    }
    for load in &assessment.goals {
        let goal = ("goal", load.goal.to_string());
        samples.push(Sample(SKEW, vec![goal.clone()], load.skew_percent / 100.0));
        samples.push(Sample(IN_BAND, vec![goal.clone()], load.in_band.into()));
        for broker in &load.brokers {
            let labels = vec![goal.clone(), ("broker", broker.broker.to_string())];
            samples.extend([Sample(LOAD, labels.clone(), broker.load), Sample(SHARE, labels, broker.share)]);
        }
    }
    for load in &target.goals {
        let labels = |broker: &BrokerLoad| vec![("goal", load.goal.to_string()), ("broker", broker.broker.to_string())];
        samples.extend(load.brokers.iter().map(|broker| Sample(TARGET, labels(broker), broker.load)));
    }
    if let Some(plan) = &status.plan {
        samples.push(plain(PROGRESS, f64::from(plan.progress.percent()) / 100.0));
        samples.push(plain(REMAINING, (plan.progress.bytes_total - plan.progress.bytes_done).0 as f64));
    }
    samples.extend(
        status.throttles.iter().map(|(broker, rate)| Sample(THROTTLE, vec![("broker", broker.to_string())], rate.0)),
    );
    samples
}

impl Figures {
    fn all(&self) -> impl Iterator<Item = Sample> {
        use ErrorSource::{Kafka, Kubernetes, Policy, Prometheus};
        let errors = [Kafka, Prometheus, Kubernetes, Policy].map(|source| {
            let count = self.errors.get(&source).copied().unwrap_or_default();
            Sample(ERRORS, vec![("source", format!("{source:?}").to_lowercase())], count as f64)
        });
        let last_look = self.last_look.map(|at| plain(LAST_LOOK, at.as_second() as f64));
        self.samples.iter().cloned().chain(errors).chain(last_look)
    }
}

#[derive(Debug)]
struct Scrape {
    board: Board,
    is_leader: bool,
}

impl Collector for Scrape {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        encoder
            .encode_descriptor("build_info", "1, with the release as a label", None, MetricType::Gauge)?
            .encode_family(&[("version", env!("CARGO_PKG_VERSION"))])?
            .encode_gauge(&1_i64)?;
        encoder
            .encode_descriptor("leader", "1 on the replica that does the work", None, MetricType::Gauge)?
            .encode_gauge(&i64::from(self.is_leader))?;

        let mut families = BTreeMap::<Metric, Vec<(Labels, f64)>>::new();
        for (policy, figures) in locked(&self.board.policies).iter() {
            let of_policy = vec![("policy_namespace", policy.namespace.clone()), ("policy", policy.name.clone())];
            for Sample(metric, labels, value) in figures.all() {
                families.entry(metric).or_default().push(([of_policy.clone(), labels].concat(), value));
            }
        }
        for (namespace, &is_served) in locked(&self.board.served).iter().filter(|_| self.is_leader) {
            families.entry(SERVED).or_default().push((vec![("policy_namespace", namespace.clone())], is_served.into()));
        }
        for ((name, help), samples) in families {
            let counter = name.strip_suffix("_total");
            let kind = if counter.is_some() { MetricType::Counter } else { MetricType::Gauge };
            let mut family = encoder.encode_descriptor(counter.unwrap_or(name), help, None, kind)?;
            for (labels, value) in &samples {
                let mut series = family.encode_family(labels)?;
                match counter {
                    Some(_) => series.encode_counter::<NoLabelSet, _, f64>(value, None)?,
                    None => series.encode_gauge(value)?,
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unknown_figure_is_absent_and_a_policys_series_go_with_it() {
        let (board, policy) = (Board::default(), PolicyKey { namespace: "kafka".into(), name: "prod".into() });
        board.publish(&policy, &BalancePolicyStatus { brokers: Some(3), ..BalancePolicyStatus::default() }, None);
        board.count_error(&policy, ErrorSource::Kafka);
        let page = board.render(true).unwrap();
        assert!(page.contains(r#"evenkeel_brokers{policy_namespace="kafka",policy="prod"} 3"#), "{page}");
        assert!(
            page.contains(r#"evenkeel_errors_total{policy_namespace="kafka",policy="prod",source="kafka"} 1"#),
            "{page}"
        );
        assert!(!page.contains("brokers_wanted") && !page.contains("last_look"), "{page}");
        board.forget(&policy);
        assert!(!board.render(true).unwrap().contains("prod"));
    }
}
