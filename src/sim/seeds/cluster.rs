//! A small cluster with work to do, and a policy with short timers, both drawn from the seed.

use std::time::Duration;

use jiff::civil::time;

use crate::{
    model::{
        admin::{ListEdit, ListKey, RateKey, Write},
        ids::{BrokerDir, BrokerId},
        plan::Kind,
        rules::Goal,
        settings::{Gate, GateLimit, GateSource, Healing, MetricsSettings, Mode, Settings, Throttle, Window},
        snapshot::Storage,
        units::{Bytes, GIB, KIB, MIB, Rate},
    },
    sim::{
        dice::Dice,
        kafka::{Acks, Kafka, NewTopic, Version},
    },
};

pub const GATE: GateSource = GateSource::ProduceLatency;
/// The floor of the default gate, and the limit of one that the policy names.
pub const GATE_LIMIT: f64 = 500.0;

/// What stays the same about a seed's cluster, so that brokers and topics made later fit in.
pub struct Shape {
    racks: i32,
    dirs: Vec<u64>,
    /// By how much the disks of the brokers that start empty are smaller.
    shrink: u64,
    storage: Vec<Storage>,
    /// The chance that a partition is written at a good part of the throttle.
    hot: f64,
}

impl Shape {
    pub fn draw(dice: &mut Dice) -> Self {
        let (dirs, size) = (if dice.chance(0.2) { 2 } else { 1 }, dice.pick(&[700 * MIB, GIB, 50 * GIB, 50 * GIB]));
        let storage = match dice.number(0..=9) {
            0 => vec![Storage::Shared],
            1 => vec![Storage::Local, Storage::Tiered, Storage::Shared],
            2 => vec![Storage::Local, Storage::Tiered],
            _ => vec![Storage::Local],
        };
        let dirs = vec![size.unwrap_or(GIB) / dirs; dirs as usize];
        Self {
            racks: dice.pick(&[0, 2, 3]).unwrap_or(0),
            shrink: dice.pick(&[1, 4]).unwrap_or(1),
            dirs,
            storage,
            hot: if dice.chance(0.2) { 0.2 } else { 0.0 },
        }
    }

    fn is_hot(&self) -> bool {
        self.hot > 0.0
    }

    pub fn add_broker(&self, kafka: &mut Kafka) -> BrokerId {
        let id = BrokerId(kafka.nodes.len() as i32);
        let rack = id.0.checked_rem(self.racks).map(|number| format!("zone-{number}"));
        let dirs: Vec<_> = self.dirs.iter().map(|total| total / if id.0 < 4 { 1 } else { self.shrink }).collect();
        kafka.add_broker_with_dirs(id, rack.as_deref(), &dirs);
        id
    }

    pub fn add_topic(&self, kafka: &mut Kafka, dice: &mut Dice, name: &str, brokers: &[BrokerId]) {
        let storage = dice.pick(&self.storage).unwrap_or_default();
        let factor = if storage == Storage::Shared { 1 } else { dice.pick(&[1, 2, 2, 3, 3, 3]).unwrap_or(1) };
        let count = dice.number(2..=4);
        let partitions = (0..count).map(|_| (dice.some(brokers, factor), dice.number(5..=90) * MIB)).collect();
        let min_isr = dice.pick(&[None, None, Some(1), Some(2), Some(2), Some(3)]).flatten();
        let acks = if dice.chance(0.5) { Acks::All } else { Acks::One };
        kafka.create_topic(NewTopic { name: name.into(), min_isr, acks, storage, partitions });
        let now = kafka.now;
        for id in kafka.partitions().into_iter().filter(|id| *id.topic == *name) {
            let most = if dice.chance(self.hot) { 2400 } else { 200 };
            let writes = (dice.number(0..=most) * KIB) as f64;
            kafka.data_mut(&id).flow.set(now, writes, writes * dice.between(0.0, 3.0));
        }
    }

    pub fn cluster(&self, dice: &mut Dice) -> Kafka {
        let mut kafka = Kafka::new(dice.pick(&Version::ALL).unwrap_or(Version::Kraft43));
        kafka.delete_delay = dice.seconds(1.0, 30.0);
        kafka.election_interval = dice.chance(0.7).then(|| dice.seconds(20.0, 120.0));
        kafka.set_default_min_isr(dice.number(1..=2) as u32);
        kafka.tiered_share = dice.between(0.1, 1.0);
        // An unthrottled copy must last long enough to be seen.
        let slowest = if self.is_hot() { 30 } else { 4 };
        kafka.line_rate = (dice.pick(&[slowest, 30, 30, 500]).unwrap_or(30) * MIB) as f64;
        let brokers: Vec<_> = (0..dice.number(4..=6)).map(|_| self.add_broker(&mut kafka)).collect();
        // The last brokers start empty, so there is work from the first pass.
        let crowded = &brokers[..dice.number(3..=4) as usize];
        for name in ["orders", "clicks", "junk"].into_iter().take(dice.number(2..=3) as usize) {
            self.add_topic(&mut kafka, dice, name, crowded);
        }
        if dice.chance(0.4) {
            leave_old_throttles(&mut kafka, dice);
        }
        kafka
    }
}

/// What earlier tools have left, and what must be there again at the end.
fn leave_old_throttles(kafka: &mut Kafka, dice: &mut Dice) {
    let mut writes = Vec::new();
    for broker in dice.some(&kafka.live(), 2) {
        let key = dice.pick(&RateKey::ALL).unwrap_or(RateKey::Leader);
        writes.push(Write::Rate { broker, key, value: Some((dice.number(10..=30) * MIB + 1).to_string()) });
    }
    for (topic, key) in kafka.head().topics.keys().flat_map(|topic| ListKey::ALL.map(|key| (topic.clone(), key))) {
        let list = dice.pick(&[None, None, Some(""), Some("*"), Some("0:1,1:3"), Some("1:4,0:0,0:3")]).flatten();
        writes.extend(list.map(|list| Write::List { topic, key, edit: ListEdit::Set(list.into()) }));
    }
    writes.iter().for_each(|write| kafka.apply(write).expect("a new cluster takes any config"));
}

pub fn settings(shape: &Shape, dice: &mut Dice) -> Settings {
    let seconds = Duration::from_secs;
    let mut settings = Settings {
        mode: if dice.chance(0.75) { Mode::Auto } else { Mode::Manual },
        interval: seconds(10),
        trigger_for: seconds(dice.number(0..=10)),
        cool_down: seconds(10),
        steady_for: seconds(5),
        healing: dice.chance(0.4).then(|| Healing { grace: seconds(dice.number(15..=40)), max_brokers_down: 1 }),
        ..Settings::default()
    };
    let metrics = MetricsSettings { window: seconds(10), history: seconds(600), max_age: seconds(10) };
    // Logs at their retention do not grow, so only metrics can tell how hot they are.
    settings.metrics = (dice.chance(0.5) || shape.is_hot()).then_some(metrics);
    let kinds = [Kind::Repair, Kind::Demote, Kind::Drain, Kind::Conform, Kind::Fill, Kind::Leadership];
    settings.auto_approve = kinds.into_iter().filter(|_| dice.chance(0.4)).collect();
    settings.rules.goals.entry(Goal::Disk).and_modify(|band| band.ignore_below = MIB as f64);
    if dice.chance(0.3) {
        settings.rules.ignored_topics = crate::sim::patterns("^junk");
    }

    let execution = &mut settings.execution;
    execution.throttle = Throttle::up_to(Rate((dice.number(8..=24) * MIB) as f64));
    execution.max_concurrent_moves = dice.number(2..=8) as u32;
    execution.max_moves_per_broker = dice.number(1..=4) as u32;
    execution.stall_deadline = seconds(dice.number(16..=40));
    execution.warm_up = seconds(2);
    execution.max_bytes_per_day = dice.chance(0.15).then(|| Bytes(dice.number(50..=1000) * MIB));
    if dice.chance(0.15) {
        // The run begins at noon, and the windows are shut for a while soon after.
        let (shuts, throttle) = (dice.number(5..=40) as i8, Some(Throttle::up_to(Rate((12 * MIB) as f64))));
        let window = |start, end, throttle| Window { days: Vec::new(), start, end, throttle };
        let (night, day) = (time(23, 0, 0, 0), time(12, 1, 0, 0));
        execution.windows = vec![window(night, time(12, 0, shuts, 0), None), window(day, night, throttle)];
    }

    let gates = &mut settings.gates;
    (gates.stable_for, gates.hold_after) = (seconds(dice.number(0..=10)), seconds(4));
    gates.rollback_after = dice.chance(0.3).then_some(seconds(15));
    if settings.metrics.is_some() && dice.chance(0.4) {
        let limit = GateLimit { max: Some(GATE_LIMIT), max_increase_percent: None };
        gates.clients[0] =
            Gate { name: "produceLatency".into(), source: GATE, limit, max_on_shared_storage: None, required: true };
    }
    if shape.dirs.len() > 1 && dice.chance(0.5) {
        settings.rules.log_dirs.iter_mut().for_each(|band| band.ignore_below = MIB as f64);
        let drained = BrokerDir::new(BrokerId(0), "/data/0");
        settings.rules.drain_log_dirs.extend(dice.chance(0.5).then_some(drained));
        settings.rules.failover = dice.chance(0.5);
    }
    settings
}
