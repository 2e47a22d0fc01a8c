//! One test for each situation with a right result of its own. The judge watches every one of them.

mod approval;
mod clients;
mod control;
mod coordinators;
mod crashes;
mod default_gates;
mod endings;
mod execution;
mod faults;
mod leftovers;
mod links;
mod log_dirs;
mod maintenance;
mod min_isr;
mod offsets;
mod priority;
mod rates;
mod refused_plans;
mod replicas;
mod reports;
mod safety;
mod scale_out;
mod scaling;
mod shared_storage;
mod slow_brokers;
mod small_moves;
mod storage;
mod time;
mod upgrade;
mod waiting;

use std::{collections::BTreeMap, time::Duration};

use super::{
    dice::Dice,
    driver::Sim,
    kafka::{Assignment, Kafka, NewTopic, Version, ids, reassignment},
    patterns,
    world::{Matcher, World},
};
use crate::model::{
    admin::{ClusterError, ListEdit, ListKey, RateKey, Write},
    ids::{BrokerId, PartitionId},
    plan::Kind,
    progress::{Asked, Phase, PlanRecord},
    rules::{Band, Goal},
    settings::{Gate, GateLimit, GateSource, Healing, MetricsSettings, Mode, Settings, Throttle},
    status::{Reason, Status},
    units::{Bytes, GIB, KIB, MIB, Rate},
};

const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3600);

const APPROVE: Asked = Asked { approve: true, rollback: false, delete: false, cancel: false, approved_by: None };
const ROLL_BACK: Asked = Asked { approve: false, rollback: true, delete: false, cancel: false, approved_by: None };
const CANCEL: Asked = Asked { approve: false, rollback: false, delete: false, cancel: true, approved_by: None };

fn mib(amount: u64) -> f64 {
    (amount * MIB) as f64
}

fn orders(partition: i32) -> PartitionId {
    PartitionId::new(&"orders".into(), partition)
}

fn list(key: ListKey, edit: ListEdit) -> Write {
    Write::List { topic: "orders".into(), key, edit }
}

/// Brokers from 0, with no racks and no automatic elections.
fn cluster(brokers: i32) -> Kafka {
    let mut kafka = Kafka::new(Version::Kraft43);
    kafka.election_interval = None;
    (0..brokers).for_each(|id| kafka.add_broker(BrokerId(id), None));
    kafka
}

/// Partitions of one size, dealt in turn to these brokers.
fn dealt(name: &str, count: usize, factor: usize, size: u64, brokers: &[i32]) -> NewTopic {
    let replicas = |first: usize| (0..factor).map(|next| BrokerId(brokers[(first + next) % brokers.len()])).collect();
    NewTopic::new(name, (0..count).map(|first| (replicas(first), size)))
}

/// Four brokers, of which the last is empty, and six partitions of 200 MiB with three replicas.
fn lopsided() -> Kafka {
    let mut kafka = cluster(4);
    kafka.create_topic(NewTopic { min_isr: Some(2), ..dealt("orders", 6, 3, 200 * MIB, &[0, 1, 2]) });
    kafka
}

/// Balances these goals by itself at 10 MiB/s, two moves at a time, with timers of a minute or so.
fn balancing(goals: &[Goal]) -> Settings {
    let mut settings = Settings { mode: Mode::Auto, trigger_for: MINUTE, cool_down: MINUTE, ..Settings::default() };
    settings.interval = 15 * SECOND;
    settings.rules.goals = goals.iter().map(|&goal| (goal, Band::default_for(goal))).collect();
    settings.execution.throttle = Throttle::up_to(Rate(mib(10)));
    settings.execution.max_concurrent_moves = 2;
    settings.execution.stall_deadline = 2 * MINUTE;
    settings.gates.stable_for = 30 * SECOND;
    settings
}

/// Does nothing but drain.
fn draining(brokers: &[i32]) -> Settings {
    let mut settings = balancing(&[]);
    settings.rules.drain = ids(brokers).into_iter().collect();
    settings
}

/// Does nothing but repair.
fn healing_after_a_minute(max_brokers_down: u32) -> Settings {
    Settings { healing: Some(Healing { grace: MINUTE, max_brokers_down }), ..balancing(&[]) }
}

fn with_metrics(settings: Settings) -> Settings {
    let metrics = MetricsSettings { window: MINUTE, max_age: MINUTE, ..MetricsSettings::default() };
    Settings { metrics: Some(metrics), ..settings }
}

fn written_at(mut kafka: Kafka, writes: f64) -> Kafka {
    for id in kafka.partitions() {
        kafka.data_mut(&id).flow.set(Duration::ZERO, writes, 0.0);
    }
    kafka
}

fn start(kafka: Kafka, settings: Settings) -> Sim {
    Sim::new(World::new(kafka, Dice::new(0)), settings)
}

/// Some seconds into the first copy.
fn in_mid_copy(kafka: Kafka, settings: Settings) -> Sim {
    let mut sim = start(kafka, settings);
    sim.until("a copy starts", |sim| sim.world().kafka.bytes_copied > 0.0);
    sim.pass(4 * SECOND);
    sim
}

type Layout = BTreeMap<PartitionId, (Vec<BrokerId>, Option<BrokerId>)>;

impl Sim {
    #[track_caller]
    fn keeps_the_rules(&self) {
        let violation = self.world().judge.violations.first().cloned();
        assert!(violation.is_none(), "{}", violation.unwrap());
    }

    #[track_caller]
    fn within(&mut self, span: Duration, what: &str, done: impl FnMut(&Self) -> bool) {
        let reached = self.run(span, done);
        self.keeps_the_rules();
        assert!(reached, "not within {span:?}: {what}; {:?}", self.last_status().map(|status| &status.activity));
    }

    #[track_caller]
    fn until(&mut self, what: &str, done: impl FnMut(&Self) -> bool) {
        self.within(HOUR, what, done);
    }

    /// Returns the message.
    #[track_caller]
    fn until_it_says(&mut self, reason: Reason) -> String {
        self.until(&format!("{reason:?}"), |sim| sim.says(reason));
        self.status().activity.message.clone()
    }

    #[track_caller]
    fn pass(&mut self, span: Duration) {
        self.run(span, |_| false);
        self.keeps_the_rules();
    }

    /// Nothing is submitted for this long, but for the second reassignment of a step.
    #[track_caller]
    fn holds_for(&mut self, span: Duration) {
        let before = self.submitted().len();
        self.pass(span);
        let submitted = self.submitted();
        let (earlier, new) = submitted.split_at(before);
        let is_second = |(id, target): &&(PartitionId, Vec<BrokerId>)| {
            let first = earlier.iter().rfind(|(other, _)| other == id);
            first.is_some_and(|(_, first)| first.len() > target.len() && target.iter().all(|it| first.contains(it)))
        };
        assert_eq!(new.iter().find(|it| !is_second(it)), None);
    }

    /// Runs until the latest plan has ended and nothing is left to restore, and checks that every config is as it was.
    #[track_caller]
    fn settles(&mut self) {
        self.until("it settles", |sim| {
            let ended = sim.plans().last().is_some_and(|plan| plan.status.phase.has_ended());
            ended && sim.last_status().is_some_and(|status| status.settled)
        });
        self.world().judge_configs();
        self.keeps_the_rules();
    }

    #[track_caller]
    fn drains(&mut self, broker: i32) {
        self.until("the broker is empty", |sim| sim.replicas_on(broker) == 0);
        self.settles();
    }

    fn status(&self) -> &Status {
        self.last_status().expect("a pass has ended")
    }

    fn says(&self, reason: Reason) -> bool {
        self.last_status().is_some_and(|status| status.activity.reason == reason)
    }

    /// Whether a status, a warning, an event or a plan has these words.
    fn mentions(&self, words: &str) -> bool {
        format!("{:?} {:?} {:?}", self.status().activity, self.status().warnings, self.notices).contains(words)
            || self.plans().iter().any(|plan| format!("{:?}", plan.status).contains(words))
    }

    /// Whether the present status has these words.
    fn tells(&self, words: &str) -> bool {
        format!("{:?} {:?}", self.status().activity, self.status().warnings).contains(words)
    }

    /// The message of the first warning event with this reason.
    #[track_caller]
    fn warning(&self, reason: &str) -> &str {
        let notice = self.notices.iter().find(|notice| notice.warning && notice.reason == reason);
        &notice.unwrap_or_else(|| panic!("no warning {reason} in {:?}", self.notices)).message
    }

    /// As a broker-side policy would.
    fn refuse(&self, matches: impl Fn(&Write) -> bool + Send + 'static) {
        let refusal = || ClusterError::Refused("policy violation".into());
        self.world().refuses = Box::new(move |write| matches(write).then(refusal));
    }

    fn write_at(&self, id: &PartitionId, rate: f64) {
        let kafka = &mut self.world().kafka;
        let now = kafka.now;
        kafka.data_mut(id).flow.set(now, rate, 0.0);
    }

    fn leads(&self, broker: i32) -> usize {
        self.layout().values().filter(|(_, leader)| *leader == Some(BrokerId(broker))).count()
    }

    fn plans(&self) -> Vec<PlanRecord> {
        self.world().api.plans.iter().map(|stored| stored.record.clone()).collect()
    }

    fn phases(&self) -> Vec<(Kind, Phase)> {
        self.plans().iter().map(|plan| (plan.kind, plan.status.phase)).collect()
    }

    fn ask(&mut self, plan: usize, asked: Asked) {
        self.world().api.plans[plan].record.asked = asked;
        self.wake();
    }

    fn submitted(&self) -> Vec<(PartitionId, Vec<BrokerId>)> {
        let submission = |(_, write): &(_, Write)| match write {
            Write::Reassign { partition, replicas, .. } => Some((partition.clone(), replicas.clone())),
            _ => None,
        };
        self.world().writes.iter().filter_map(submission).collect()
    }

    fn cancels(&self) -> usize {
        self.world().writes.iter().filter(|(_, write)| matches!(write, Write::Cancel { .. })).count()
    }

    fn moving(&self) -> Vec<PartitionId> {
        self.world().kafka.moving()
    }

    fn state(&self, id: &PartitionId) -> Assignment {
        self.world().kafka.head().assignment(id).expect("the partition exists").clone()
    }

    fn layout(&self) -> Layout {
        self.world().kafka.head().assignments().map(|(id, it)| (id, (it.replicas.clone(), it.leader))).collect()
    }

    fn replicas_on(&self, broker: i32) -> usize {
        self.world().kafka.replicas_on(BrokerId(broker))
    }

    fn copied(&self) -> f64 {
        self.world().kafka.bytes_copied
    }

    /// Bytes a second that are being copied to a broker.
    fn speed_to(&self, broker: i32) -> f64 {
        self.world().kafka.copies().iter().filter(|copy| copy.to.0 == broker).map(|copy| copy.speed).sum()
    }

    fn rate_on(&self, broker: i32, key: RateKey) -> Option<f64> {
        self.world().kafka.head().brokers[&BrokerId(broker)].rates.get(&key).map(|rate| rate.parse().unwrap())
    }
}

#[track_caller]
fn assert_near(actual: f64, expected: f64) {
    assert!((actual - expected).abs() <= expected * 0.02, "{actual} is not near {expected}");
}
