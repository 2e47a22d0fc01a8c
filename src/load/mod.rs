//! Each broker's load beside its fair share, and what breaks a rule.

pub mod bands;
pub mod brokers;
pub mod copy;
pub mod demand;
pub mod disk;
pub mod failover;
pub mod fill;
pub mod finder;
mod followers;
pub mod log_dirs;
pub mod member;
mod pool;
pub mod problems;
pub mod shares;
pub mod spread;
pub mod stopping;
pub mod topics;
pub mod unmatched;
pub mod unmet;
pub mod usage;
pub mod volumes;

use self::{
    bands::Bands,
    brokers::{BrokerLoads, Moment, is_offline},
    demand::{DISK, LEADERS, MEASURES, REPLICAS},
    disk::Volume,
    failover::Succession,
    spread::outside_bands,
    topics::TopicRules,
};
use crate::model::{
    ids::{BrokerId, counted},
    plan::{Horizon, Move},
    rules::{Band, Goal, Rules},
    snapshot::{Partition, Snapshot},
    units::{Bytes, Rate},
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Assessment {
    pub goals: Vec<GoalLoad>,
    pub skipped: Vec<(Goal, Skip)>,
    /// The loads of the goals that are skipped as noise.
    pub ignored: Vec<GoalLoad>,
    /// Movable partitions that break a rack, placement or replication-factor rule.
    pub misplaced: usize,
    /// Movable partitions whose preferred leader is up, in sync, not demoted, and not leading.
    pub displaced: usize,
    /// A log dir past its limit counts as its broker's disk.
    pub over_limit: Vec<(BrokerId, Goal)>,
}

impl Assessment {
    pub fn describe_misplaced(&self) -> Option<String> {
        let partitions = (self.misplaced > 0).then(|| counted(self.misplaced, "partition"))?;
        Some(format!("a rack, placement or replication-factor rule is broken by {partitions}"))
    }

    pub fn describe_displaced(&self) -> Option<String> {
        let partitions = (self.displaced > 0).then(|| counted(self.displaced, "partition"))?;
        Some(format!("the preferred leader does not lead {partitions}"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Skip {
    Unknown,
    /// Under `ignore_below` on every broker.
    Noise,
}

#[derive(Clone, Debug, PartialEq)]
pub struct GoalLoad {
    pub goal: Goal,
    /// How far the worst broker is from its fair share.
    pub skew_percent: f64,
    pub in_band: bool,
    /// Whether a broker is beyond the trigger band.
    pub triggered: bool,
    pub worst: Option<BrokerId>,
    pub brokers: Vec<BrokerLoad>,
}

impl GoalLoad {
    /// For a goal whose loads are themselves distances in percent.
    fn of_percents(goal: Goal, brokers: Vec<BrokerLoad>, trigger: f64) -> Self {
        let outside = || brokers.iter().filter(|broker| broker.load > broker.high);
        let by_load = |a: &&BrokerLoad, b: &&BrokerLoad| a.load.total_cmp(&b.load);
        let worst = outside().max_by(by_load).or_else(|| brokers.iter().max_by(by_load));
        Self {
            goal,
            skew_percent: worst.map_or(0.0, |worst| worst.load),
            in_band: outside().next().is_none(),
            triggered: outside().any(|broker| broker.load > trigger),
            worst: worst.map(|worst| worst.broker),
            brokers,
        }
    }

    /// The span of time that the load covers, to follow a sentence about it. Only traffic has one.
    pub fn over(&self, span: &str) -> String {
        if self.goal.needs_metrics() { format!(" over {span}") } else { String::new() }
    }

    /// What is wrong with the worst broker.
    pub fn describe_skew(&self) -> String {
        let broker = self.worst.map_or_else(|| "a broker".into(), |broker| format!("broker {broker}"));
        let percent = self.skew_percent;
        match self.goal {
            Goal::LogDirs => format!("a volume of {broker} is {percent:.0}% from its fair share"),
            Goal::Failover => {
                format!("the loss of {broker} or its rack would load a survivor {percent:.0}% more than it needs to")
            }
            _ => format!("{broker} is {percent:.0}% from its fair share"),
        }
    }
}

/// A broker with no share is never out of band. For `topicSpread`, the load is the number of replicas and leaders by
/// which the broker is outside the bands of single topics, and should be zero.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BrokerLoad {
    pub broker: BrokerId,
    pub load: f64,
    pub share: f64,
    pub low: f64,
    pub high: f64,
}

impl Goal {
    /// An amount of this goal's load, as people read it.
    pub fn format(self, amount: f64) -> String {
        match self {
            Self::Disk => Bytes(amount as u64).to_string(),
            Self::NetworkIn | Self::NetworkOut => Rate(amount).to_string(),
            Self::Cpu => format!("{amount:.2} cores"),
            Self::Replicas | Self::Leaders | Self::TopicSpread => format!("{amount:.0}"),
            Self::LogDirs | Self::Failover => format!("{amount:.0}%"),
        }
    }
}

/// The cluster once the moves in flight have ended, which decides whether more work is due.
pub fn assess(snapshot: &Snapshot, rules: &Rules, horizon: Horizon) -> Assessment {
    assess_at(Moment::Target, snapshot, rules, horizon)
}

/// What brokers carry now, copies in flight included, which is what people are shown.
pub fn assess_now(snapshot: &Snapshot, rules: &Rules, horizon: Horizon) -> Assessment {
    assess_at(Moment::Now, snapshot, rules, horizon)
}

fn assess_at(moment: Moment, snapshot: &Snapshot, rules: &Rules, horizon: Horizon) -> Assessment {
    let cluster = BrokerLoads::at(moment, snapshot, rules, horizon);
    let mut assessment = Assessment { over_limit: over_limit(snapshot, rules, &cluster), ..Assessment::default() };
    for (&goal, band) in &rules.goals {
        match skip(&cluster, goal, band) {
            Some(skip) => assessment.skipped.push((goal, skip)),
            None => assessment.goals.push(goal_load(snapshot, rules, &cluster, &[], goal)),
        }
    }
    assessment.ignored =
        ignored_goals(rules, &cluster).map(|goal| goal_load(snapshot, rules, &cluster, &[], goal)).collect();
    assessment.goals.extend(volumes::log_dirs_load(snapshot, rules, moment));
    if rules.failover {
        assessment.goals.push(Succession::new(snapshot, rules, &cluster, horizon, &[]).order_load());
    }
    for (topic, topic_rules) in snapshot.topics.iter().zip(cluster.topics.iter()) {
        let is_kept = topic_rules.pinned || topic_rules.diskless;
        let movable = |p: &&Partition| !is_kept && p.moving.is_none() && !is_offline(snapshot, p);
        for partition in topic.partitions.iter().filter(movable) {
            assessment.misplaced += usize::from(is_misplaced(partition, topic_rules.of(partition), &cluster));
            assessment.displaced += usize::from(is_displaced(partition, &cluster));
        }
    }
    assessment
}

/// Why a goal is not pursued, if it is not.
pub fn skip(cluster: &BrokerLoads, goal: Goal, band: &Band) -> Option<Skip> {
    let is_noise = |load: f64| load < band.ignore_below || load <= 0.0;
    match goal {
        _ if !cluster.is_known(goal) => Some(Skip::Unknown),
        Goal::Replicas | Goal::Leaders | Goal::TopicSpread if band.ignore_below <= 0.0 => None,
        Goal::TopicSpread => cluster.loads.iter().all(|load| is_noise(load[REPLICAS])).then_some(Skip::Noise),
        _ => cluster.loads.iter().all(|load| is_noise(load[goal as usize])).then_some(Skip::Noise),
    }
}

pub fn ignored_goals(rules: &Rules, cluster: &BrokerLoads) -> impl Iterator<Item = Goal> {
    rules.goals.iter().filter(|&(&goal, band)| skip(cluster, goal, band) == Some(Skip::Noise)).map(|(&goal, _)| goal)
}

/// How one goal stands. `cluster` holds the loads after `moves`.
pub fn goal_load(snapshot: &Snapshot, rules: &Rules, cluster: &BrokerLoads, moves: &[Move], goal: Goal) -> GoalLoad {
    let percents = rules.goals.get(&goal).copied().unwrap_or(Band::default_for(goal));
    if goal == Goal::TopicSpread {
        return spread_load(cluster, percents, |percent| outside_bands(snapshot, cluster, moves, percent));
    }
    let measure = goal as usize;
    let [tolerance, trigger] = [percents.tolerance_percent, percents.trigger_percent]
        .map(|percent| Bands::new(&cluster.members, &cluster.loads, measure, percent));
    let mut result =
        GoalLoad { goal, skew_percent: 0.0, in_band: true, triggered: false, worst: None, brokers: vec![] };
    for (at, member) in cluster.members.iter().enumerate() {
        let (load, share) = (cluster.loads[at][measure].max(0.0), tolerance.share(at));
        let (low, high) = tolerance.wanted(at).unwrap_or((0.0, load));
        result.in_band &= tolerance.contains(at, load);
        result.triggered |= !trigger.contains(at, load);
        if share > 0.0 {
            let skew = 100.0 * (load - share).abs() / share;
            if result.worst.is_none() || skew > result.skew_percent {
                (result.skew_percent, result.worst) = (skew, Some(member.id));
            }
        }
        result.brokers.push(BrokerLoad { broker: member.id, load, share, low, high });
    }
    result
}

fn spread_load(cluster: &BrokerLoads, percents: Band, outside_bands: impl Fn(u32) -> Vec<f64>) -> GoalLoad {
    let loads = cluster.members.iter().zip(outside_bands(percents.tolerance_percent));
    let brokers: Vec<_> =
        loads.map(|(member, load)| BrokerLoad { broker: member.id, load, share: 0.0, low: 0.0, high: 0.0 }).collect();
    let worst = brokers.iter().filter(|broker| broker.load > 0.0).max_by(|a, b| a.load.total_cmp(&b.load));
    let held = [REPLICAS, LEADERS].map(|measure| Bands::new(&cluster.members, &cluster.loads, measure, 0).unit);
    GoalLoad {
        goal: Goal::TopicSpread,
        skew_percent: worst.map_or(0.0, |worst| 100.0 * worst.load / (held[0] + held[1]).max(1.0)),
        in_band: worst.is_none(),
        triggered: worst.is_some() && outside_bands(percents.trigger_percent).iter().any(|&count| count > 0.0),
        worst: worst.map(|worst| worst.broker),
        brokers,
    }
}

fn over_limit(snapshot: &Snapshot, rules: &Rules, cluster: &BrokerLoads) -> Vec<(BrokerId, Goal)> {
    let mut over = Vec::new();
    for broker in snapshot.live_brokers() {
        let at = cluster.index(broker.id);
        let full_volume = cluster.uses_disks && Volume::all_of(broker, &rules.limits).iter().any(Volume::is_over_limit);
        for (measure, &goal) in MEASURES.iter().enumerate() {
            if cluster.loads[at][measure] > cluster.members[at].limit[measure] || (measure == DISK && full_volume) {
                over.push((broker.id, goal));
            }
        }
    }
    over
}

/// Whether electing the preferred leader is due.
pub fn is_displaced(partition: &Partition, cluster: &BrokerLoads) -> bool {
    partition.replicas.first().is_some_and(|&preferred| {
        partition.leader() != Some(preferred)
            && partition.isr().contains(&preferred)
            && cluster.member(preferred).is_some_and(|member| member.up && !member.demoted)
    })
}

/// A replica on a down broker stays where it is, so it breaks no rule that a plan could fix.
fn is_misplaced(partition: &Partition, topic: &TopicRules, cluster: &BrokerLoads) -> bool {
    let replicas = &partition.replicas;
    let rack_of = |&broker: &BrokerId| cluster.members[cluster.index(broker)].rack;
    let in_rack = |rack: u16| replicas.iter().filter(|broker| rack_of(broker) == Some(rack)).count();
    let has_emptier_rack = |crowd: usize| {
        cluster.members.iter().enumerate().any(|(at, member)| {
            let open = member.may_gain() && topic.allows(at) && !replicas.contains(&member.id);
            open && member.rack.is_some_and(|rack| in_rack(rack) + 1 < crowd)
        })
    };
    let breaks_a_rule = |&broker: &BrokerId| {
        let at = cluster.index(broker);
        let crowd = cluster.members[at].rack.map_or(0, in_rack);
        cluster.members[at].up && (!topic.allows(at) || (crowd > 1 && !topic.keeps_places && has_emptier_rack(crowd)))
    };
    topic.asked_replicas.is_some_and(|asked| asked != replicas.len()) || replicas.iter().any(breaks_a_rule)
}
