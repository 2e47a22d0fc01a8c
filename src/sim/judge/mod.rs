//! Checks the safety rules at every write and every step. It shares no code with the engine.
//!
//! Metadata lags and the world goes on during a turn, so some races cannot be seen by any client. A write breaks a
//! rule when it is wrong in the true state, and the engine could have known: it was shown the same fault, or the
//! cluster had been undisturbed for longer than metadata can lag.

mod configs;
mod journal;
mod moves;
mod pace;
mod throttles;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    time::Duration,
};

use self::configs::Ledger;
use super::{
    kafka::{Kafka, MAX_LAG},
    store::{Identity, StoredPlan},
    world::World,
};
use crate::model::{
    admin::{ThrottleViews, Write},
    ids::{BrokerId, PartitionId, TopicId},
    plan::{Kind, Move, Plan, Purpose},
    progress::Phase,
    snapshot::Snapshot,
    status::{Reason, Status},
};

/// Numbered as in `docs/safety.md`, as far as they are safety rules.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    FaultsHoldBatches = 1,
    OneReplicaAtATime = 2,
    ThrottleFirst = 3,
    IntentFirst = 4,
    ConfigsReturn = 5,
    OnlyOurOwn = 6,
    DiskLimit = 7,
    UnknownIsNotZero = 8,
    TrulyDrained = 9,
    OneActor = 10,
    /// Approval, `suspend`, windows, client gates and the limits on moves at a time.
    Pace,
    /// Once the faults stop, the work gets done.
    Convergence,
}

#[derive(Clone, Debug)]
pub struct Violation {
    pub rule: Rule,
    pub at: Duration,
    pub message: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} is broken at {:.3} s: {}", self.rule, self.at.as_secs_f64(), self.message)
    }
}

/// What one life of a process has truthfully been told.
#[derive(Default)]
pub struct Shown {
    snapshot: Option<(Duration, Snapshot)>,
    throttles: ThrottleViews,
    pub has_traffic: bool,
}

impl Shown {
    pub fn note_snapshot(&mut self, now: Duration, snapshot: &Snapshot) {
        self.snapshot = Some((now, snapshot.clone()));
    }

    pub fn note_throttles(&mut self, views: &ThrottleViews) {
        for (broker, view) in views {
            let known = self.throttles.entry(*broker).or_default();
            known.rates.clone_from(&view.rates);
            known.lists.extend(view.lists.clone());
            known.min_isr.extend(view.min_isr.clone());
        }
    }
}

/// A reassignment that we submitted, and that nobody has touched since.
struct Ours {
    target: Vec<BrokerId>,
    /// Since when a side of its copy has had no throttle.
    unthrottled_since: Option<Duration>,
    /// The least that its copy has been behind with all its brokers up, and when.
    closest: (f64, Duration),
}

pub struct Judge {
    pub violations: Vec<Violation>,
    /// Judging a reassignment takes a pass over the whole cluster, which a benchmark cannot afford.
    pub skips_reassignments: bool,
    /// Partitions that someone else has reassigned.
    pub meddled: BTreeSet<PartitionId>,
    /// Topics that were made again unseen, on a version of Kafka that cannot refuse a move for its length.
    pub got_a_predecessors_move: BTreeSet<TopicId>,
    /// Someone has deleted the journal, and it has not been written again.
    pub journal_deleted: bool,
    ours: BTreeMap<PartitionId, Ours>,
    /// Partitions whose move we have cancelled, which leaves their order to be put back.
    cancelled: BTreeSet<PartitionId>,
    /// When each broker first went down. A return that no turn has saved does not end the wait for it.
    first_down: BTreeMap<BrokerId, Duration>,
    /// Since when each client gate has been breached, or without data.
    bad_gates: BTreeMap<String, Duration>,
    ledger: Ledger,
}

impl Judge {
    pub fn new(kafka: &Kafka) -> Self {
        Self {
            violations: Vec::new(),
            skips_reassignments: false,
            meddled: BTreeSet::new(),
            got_a_predecessors_move: BTreeSet::new(),
            journal_deleted: false,
            ours: BTreeMap::new(),
            cancelled: BTreeSet::new(),
            first_down: BTreeMap::new(),
            bad_gates: BTreeMap::new(),
            ledger: Ledger::new(kafka),
        }
    }

    pub fn note_meddling(&mut self, kafka: &Kafka, write: &Write) {
        if let Write::Reassign { partition, .. } | Write::Cancel { partition } = write {
            self.ours.remove(partition);
            self.meddled.insert(partition.clone());
        }
        self.ledger.note_theirs(kafka, write);
    }
}

/// A routine plan also mends what is urgent, and such a move is held like the work that it serves.
fn work_of(stored: &StoredPlan, planned: &Move) -> Kind {
    stored.record.kind.min(match planned.serves {
        Purpose::Repair => Kind::Repair,
        Purpose::Demote => Kind::Demote,
        Purpose::Drain => Kind::Drain,
        _ => Kind::Balance,
    })
}

/// One write, with what is needed to judge it.
struct Case<'a> {
    world: &'a World,
    process: usize,
    truth: Snapshot,
}

impl<'a> Case<'a> {
    fn new(world: &'a World, process: usize) -> Self {
        Self { world, process, truth: world.kafka.truth() }
    }

    /// What is wrong in the true state, if the engine could have known.
    fn knowable(&self, wrong: impl Fn(&Snapshot) -> Option<String>) -> Option<String> {
        let message = wrong(&self.truth)?;
        let shown = self.world.processes[self.process].shown.snapshot.as_ref();
        let was_shown = shown.is_some_and(|(_, shown)| wrong(shown).as_ref() == Some(&message));
        (was_shown || self.world.was_undisturbed(self.process)).then_some(message)
    }

    /// The plan for which a partition is being written to.
    fn plan_of(&self, id: &PartitionId) -> Option<(&'a StoredPlan, &'a Move)> {
        let intent = self.world.intent_for(id)?;
        let stored = self.world.api.plans.iter().find(|stored| stored.record.name == *intent.plan)?;
        Some((stored, stored.move_of(id)?))
    }

    fn is_going_back(&self, stored: &StoredPlan) -> bool {
        self.world.rolls_back(&stored.record.name)
            || matches!(stored.record.status.phase, Phase::RollingBack | Phase::RolledBack)
            || stored.record.asked.rollback && stored.record.status.phase.has_ended()
    }
}

impl World {
    pub fn flag(&mut self, rule: Rule, message: Option<String>) {
        if let Some(message) = message {
            let violation = Violation { rule, at: self.now(), message };
            self.trace(format_args!("{violation}"));
            self.judge.violations.push(violation);
        }
    }

    /// Whether the process's last look, or a look that it should have taken since, shows all that has happened.
    fn was_undisturbed(&self, process: usize) -> bool {
        const LONGEST_TURN: Duration = Duration::from_secs(120);
        let looked_at = self.processes[process].shown.snapshot.as_ref().map(|(at, _)| *at).unwrap_or_default();
        self.kafka.disturbed_at + MAX_LAG < looked_at.max(self.now().saturating_sub(LONGEST_TURN))
    }

    /// Just before a write of ours reaches Kafka.
    pub fn judge_write(&mut self, who: Identity, write: &Write) {
        let mut findings = vec![
            (Rule::OneActor, (!self.holds_lease(who)).then(|| format!("{write:?} is sent without the lease"))),
            (Rule::IntentFirst, self.unrecorded(write)),
        ];
        match write {
            Write::Reassign { .. } if self.judge.skips_reassignments => {}
            Write::Reassign { partition, replicas, .. } => {
                findings.extend(Case::new(self, who.process).reassignment(partition, replicas));
            }
            Write::Cancel { partition } => findings.extend(Case::new(self, who.process).cancel(partition)),
            Write::PlaceInDir { partition, broker, dir } => {
                findings.extend(Case::new(self, who.process).dir_move(partition, *broker, dir));
            }
            Write::Rate { .. } | Write::List { .. } | Write::MinIsr { .. } | Write::Elect { .. } => {}
        }
        findings.into_iter().for_each(|(rule, message)| self.flag(rule, message));
    }

    /// Just after Kafka has accepted it.
    pub fn judge_effect(&mut self, process: usize, write: &Write) {
        self.judge.ledger.note_ours(&self.kafka, write);
        match write {
            Write::Reassign { partition, replicas, .. } => {
                let ours = Ours { target: replicas.clone(), unthrottled_since: None, closest: (f64::MAX, self.now()) };
                let shown = self.processes[process].shown.snapshot.as_ref();
                let meant = shown.and_then(|(_, shown)| shown.topic(&partition.topic)?.id.as_ref());
                let hit = &self.kafka.head().topics[&partition.topic].id;
                if meant.is_some_and(|meant| meant != hit) {
                    // The engine cannot know this move for its own. A real topic that is so new has nothing to copy.
                    self.judge
                        .got_a_predecessors_move
                        .extend((!self.kafka.version.guards_factor()).then(|| hit.clone()));
                } else if self.kafka.head().assignment(partition).is_some_and(|state| state.is_moving()) {
                    self.judge.ours.insert(partition.clone(), ours);
                }
                self.flag(Rule::DiskLimit, self.overfilled(process, partition));
            }
            Write::PlaceInDir { partition, .. } => self.flag(Rule::DiskLimit, self.overfilled(process, partition)),
            Write::Cancel { partition } => {
                self.judge.ours.remove(partition);
                self.judge.cancelled.insert(partition.clone());
            }
            Write::Rate { .. } | Write::List { .. } | Write::MinIsr { .. } | Write::Elect { .. } => {}
        }
    }

    /// Whenever the clock has moved.
    pub fn judge_moment(&mut self) {
        self.judge.journal_deleted &= self.api.journal.is_none();
        let head = self.kafka.head();
        self.judge.ours.retain(|id, _| head.assignment(id).is_some_and(|state| state.is_moving()));
        for (id, ours) in &mut self.judge.ours {
            let logs = self.kafka.data(id).logs.iter();
            let behind = logs.filter(|log| head.assignment(id).is_some_and(|it| it.adding.contains(&log.broker)));
            let behind: f64 = behind.map(|log| log.behind).sum();
            if behind < ours.closest.0 && ours.target.iter().all(|&broker| self.kafka.is_alive(broker)) {
                ours.closest = (behind, self.kafka.now);
            }
        }
        for (&broker, _) in self.kafka.nodes.iter().filter(|(_, node)| !node.alive) {
            self.judge.first_down.entry(broker).or_insert(self.kafka.now);
        }
        self.judge.ledger.follow(&self.kafka);
        self.watch_gates();
        let bare = self.left_unthrottled();
        self.flag(Rule::ThrottleFirst, bare);
    }

    pub fn judge_plan(&mut self, who: Identity, plan: &Plan) {
        let for_traffic = plan.moves.iter().find(|it| matches!(it.serves, Purpose::Goal(goal) if goal.needs_metrics()));
        let blind = for_traffic.filter(|_| !self.processes[who.process].shown.has_traffic);
        self.flag(Rule::UnknownIsNotZero, blind.map(|it| format!("{} is moved for traffic that is unknown", it.id())));
    }

    pub fn judge_status(&mut self, process: usize, status: &Status) {
        let stranger = status.known_brokers.iter().find(|broker| !self.kafka.nodes.contains_key(broker));
        self.flag(Rule::TrulyDrained, stranger.map(|broker| format!("broker {broker} is called known, and never was")));
        if status.activity.reason == Reason::Balanced && !self.processes[process].orders.settings.rules.drain.is_empty()
        {
            let drain = &self.processes[process].orders.settings.rules.drain;
            let unfinished = Case::new(self, process).knowable(|snapshot| {
                let mut held = snapshot.partitions().flat_map(|(_, partition)| &partition.replicas);
                let broker = held.find(|broker| drain.contains(broker))?;
                Some(format!("all is called well while draining broker {broker} holds a replica"))
            });
            self.flag(Rule::TrulyDrained, unfinished);
        }
    }

    /// Once the engine has settled: every config is as others left it. A broker that is down may still be owed.
    pub fn judge_configs(&mut self) {
        self.judge.ledger.follow(&self.kafka);
        self.flag(Rule::ConfigsReturn, self.judge.ledger.difference(&self.kafka));
    }
}
