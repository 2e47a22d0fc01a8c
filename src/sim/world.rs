//! Everything outside the engine, under one virtual clock.

use std::{fmt, sync::Arc, time::Duration};

use jiff::Timestamp;

use super::{
    dice::Dice,
    judge::{Judge, Shown},
    kafka::Kafka,
    prometheus::Prometheus,
    sabotage::Sabotage,
    store::{ApiServer, Identity, LEASE_DURATION},
    writes::LateWrite,
};
use crate::{
    engine::RunMode,
    model::{
        admin::{ClusterError, Write},
        ids::BrokerId,
        settings::{GateSource, Settings},
        signals::Reading,
        units::after,
    },
};

/// Noon on Monday, 2 March 2026, in UTC.
const EPOCH: Timestamp = Timestamp::constant(1_772_452_800, 0);

/// The chance that a call goes wrong in each way.
#[derive(Clone, Copy, Debug, Default)]
pub struct Mishaps {
    /// The process dies just before or just after a write, to Kafka or to the store.
    pub crash: f64,
    /// A write is applied, and its caller is told nothing.
    pub lost_reply: f64,
    pub lost_request: f64,
    /// The world goes on for a second or two while the call is under way.
    pub slow_call: f64,
    /// A call to the store hangs for longer than the lease lasts.
    pub freeze: f64,
    /// A write to Kafka gets no answer, and is applied up to a minute later.
    pub late_write: f64,
    /// How long every read of throttles takes.
    pub read_delay: Duration,
}

#[derive(Clone)]
pub struct Policy {
    pub settings: Arc<Settings>,
    pub run_mode: RunMode,
}

impl Policy {
    pub fn winds_down(&self) -> bool {
        self.run_mode == RunMode::WindDown
    }
}

/// One replica of the operator, working for one policy.
pub struct Process {
    pub policy: usize,
    pub life: u32,
    /// The policy as it stood when its present pass began.
    pub orders: Policy,
    /// When it next has something to do.
    pub wake_at: Duration,
    pub dead: bool,
    /// It dies once it has made this many more writes.
    pub writes_to_live: Option<u32>,
    /// It cannot reach the API server before this.
    pub cut_off_until: Duration,
    pub journal_revision: Option<u64>,
    /// The broker that it asks for metadata.
    pub source: Option<BrokerId>,
    pub shown: Shown,
}

pub type Refuser = Box<dyn Fn(&Write) -> Option<ClusterError> + Send>;
pub type Matcher = fn(&Write) -> bool;

pub struct World {
    pub epoch: Timestamp,
    pub kafka: Kafka,
    pub prometheus: Prometheus,
    pub api: ApiServer,
    pub policies: Vec<Policy>,
    pub processes: Vec<Process>,
    pub dice: Dice,
    pub mishaps: Mishaps,
    /// How long a look at the whole cluster takes.
    pub look_time: Duration,
    /// Kafka refuses these writes, as a missing ACL or a broker-side policy would.
    pub refuses: Refuser,
    /// The next write that matches gets no answer, and is applied this much later.
    pub delays_once: Option<(Matcher, Duration)>,
    /// In the order in which they will be applied.
    pub late_writes: Vec<LateWrite>,
    pub sabotage: Sabotage,
    pub judge: Judge,
    /// When the acting process was last kept from its work, by a crash, a lost call or a lost API server.
    pub hindered_at: Duration,
    /// Every write of ours that Kafka accepted.
    pub writes: Vec<(Duration, Write)>,
    pub tracing: bool,
}

impl World {
    pub fn new(kafka: Kafka, dice: Dice) -> Self {
        Self {
            epoch: EPOCH,
            judge: Judge::new(&kafka),
            kafka,
            prometheus: Prometheus::default(),
            api: ApiServer::default(),
            policies: Vec::new(),
            processes: Vec::new(),
            dice,
            mishaps: Mishaps::default(),
            look_time: Duration::ZERO,
            refuses: Box::new(|_| None),
            delays_once: None,
            late_writes: Vec::new(),
            sabotage: Sabotage::None,
            hindered_at: Duration::ZERO,
            writes: Vec::new(),
            tracing: true,
        }
    }

    pub fn now(&self) -> Duration {
        self.kafka.now
    }

    pub fn timestamp(&self) -> Timestamp {
        after(self.epoch, self.now())
    }

    /// The test harness shows what is printed only when a test fails.
    pub fn trace(&self, line: fmt::Arguments) {
        if self.tracing {
            println!("{:>10.3}  {line}", self.now().as_secs_f64());
        }
    }

    pub fn hinder(&mut self) {
        self.hindered_at = self.hindered_at.max(self.now());
    }

    pub fn cut_off(&mut self, process: usize, span: Duration) {
        self.trace(format_args!("process {process} loses the API server for {span:?}"));
        let until = self.processes[process].cut_off_until.max(self.now() + span);
        self.processes[process].cut_off_until = until;
        self.hindered_at = self.hindered_at.max(until);
    }

    pub fn holds_lease(&self, who: Identity) -> bool {
        self.api.lease.is_some_and(|lease| lease.holder == who && self.now() < lease.renewed_at + LEASE_DURATION)
    }

    /// A write by someone else: a person with the stock tools, or another operator.
    pub fn meddle(&mut self, write: Write) {
        let result = self.kafka.apply(&write);
        self.trace(format_args!("someone else: {write:?}: {result:?}"));
        if result.is_ok() {
            self.kafka.disturb();
            self.judge.note_meddling(&self.kafka, &write);
        }
    }

    /// A gate, as the first policy would read it.
    pub fn reading(&self, source: &GateSource) -> Reading {
        let metrics = self.policies.first().and_then(|policy| policy.settings.metrics).unwrap_or_default();
        self.prometheus.read(&self.kafka, source, metrics.max_age)
    }

    pub fn delete_journal(&mut self) {
        self.trace(format_args!("the journal is deleted"));
        self.api.journal = None;
        self.api.revision += 1;
        self.judge.journal_deleted = true;
        self.hinder();
    }

    pub fn advance_to(&mut self, end: Duration) {
        self.land_late_writes(end);
        self.kafka.advance_to(end);
        // The holder renews in the background, as long as it lives and reaches the API server.
        if let Some(lease) = &mut self.api.lease {
            let process = &self.processes[lease.holder.process];
            if process.life == lease.holder.life && !process.dead && process.cut_off_until <= end {
                lease.renewed_at = end;
            }
        }
        if self.api.lease.is_none_or(|lease| lease.renewed_at != end) {
            self.hinder();
        }
        self.judge_moment();
    }
}
