//! Checks the safety rules at every write and every step. It shares no code with the engine.
//!
//! Metadata lags and the world goes on during a pass, so some races cannot be seen by any client. A write breaks a
//! rule when it is wrong in the true state, and the engine could have known: it was shown the same fault, or the
//! cluster had been undisturbed for longer than metadata can lag.

mod bytes;
mod configs;
mod factors;
mod gates;
mod journal;
mod moves;
mod pace;
mod producers;
mod reports;
mod throttles;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    time::Duration,
};

use self::{bytes::Charge, configs::Ledger, gates::Watch};
use super::{
    kafka::{Assignment, Kafka, MAX_LAG, without},
    store::{Identity, StoredPlan},
    world::World,
};
use crate::model::{
    admin::{ThrottleViews, Write},
    ids::{BrokerId, PartitionId, PlanName, TopicId, TopicName},
    plan::{Kind, Move, Plan, Purpose},
    progress::Phase,
    snapshot::Snapshot,
};

/// How soon a config that someone has taken from under a move is back.
const RESTORED_WITHIN: Duration = Duration::from_secs(5);
/// How long offsets must have been read before data moves by them.
const SAMPLE_FOR_COPIES: Duration = Duration::from_secs(3600);

/// The first ten are numbered as in `docs/safety.md`.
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
    NoWriteRefused,
    NoRecordLost,
    /// Min ISR is lowered no further than the replica count caps it anyway.
    NoWeakerPromise,
    ReplicationFactor,
    /// A copy gets no more than the policy allows, and no less than it needs.
    ThrottleValue,
    /// Approval, `suspend` and the limits on moves at a time.
    Pace,
    Windows,
    Budget,
    ClientGates,
    OnlyWhatIsNeeded,
    TrueStatus,
    TrueRecords,
    /// A move that gains nothing ends, or a person is told.
    NothingHangs,
    /// A plan that nobody approves keeps no other work from being done.
    NothingBlocks,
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
    /// Since when its reads of traffic have found none.
    blind_since: Option<Duration>,
    /// When it last got traffic figures.
    traffic_at: Option<Duration>,
    /// When it first and last read the offsets of logs and groups.
    offsets_read: Option<[Duration; 2]>,
}

impl Shown {
    pub fn note_snapshot(&mut self, now: Duration, snapshot: &Snapshot) {
        self.snapshot = Some((now, snapshot.clone()));
    }

    pub fn note_traffic(&mut self, now: Duration, is_known: bool) {
        self.traffic_at = is_known.then_some(now).or(self.traffic_at);
        self.blind_since = (!is_known).then(|| self.blind_since.unwrap_or(now));
    }

    pub fn note_offsets(&mut self, now: Duration) {
        self.offsets_read.get_or_insert([now; 2])[1] = now;
    }

    fn has_sampled_for(&self, length: Duration) -> bool {
        self.offsets_read.is_some_and(|[first, last]| last - first >= length)
    }

    /// Traffic is read beside the loop, so a pass goes by what had been read when it began.
    fn had_traffic(&self) -> bool {
        let began = self.snapshot.as_ref().map(|(at, _)| *at);
        self.traffic_at.is_some() && (self.blind_since.is_none() || self.blind_since >= began)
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
    /// Since when a side of its copy has had a wrong rate.
    wrong_rate_since: Option<Duration>,
    /// The least that its copy has been behind with all its brokers up, and when.
    closest: (f64, Duration),
}

/// The last reassignment of a partition that Kafka took, when it was ours.
struct Sent {
    at: Duration,
    plan: Option<PlanName>,
    topic: TopicId,
    target: Vec<BrokerId>,
    replicas_before: usize,
    added: Option<BrokerId>,
    /// It added a replica and removed none, so that the rest of its step is yet to be sent.
    only_added: bool,
    /// It removes replicas that were out of sync when we last read, and no other.
    only_removed_stragglers: bool,
    /// It only removes replicas, and all that stay were in sync when we last read.
    seemed_to_end_at_once: bool,
    /// It had to obey windows and the day's budget.
    scheduled: bool,
}

/// What was so when a write of ours left for Kafka, which may apply it much later.
#[derive(Default)]
pub struct Sending {
    at: Duration,
    plan: Option<PlanName>,
    /// The topic that the engine took the name to mean.
    topic: Option<TopicId>,
    replicas_before: Vec<BrokerId>,
    shown_in_sync: Vec<BrokerId>,
    scheduled: bool,
}

#[derive(Default)]
pub struct Judge {
    pub violations: Vec<Violation>,
    /// Judging a reassignment takes a pass over the whole cluster, which a benchmark cannot afford.
    pub skips_reassignments: bool,
    /// Someone has deleted the journal, and it has not been written again.
    pub journal_deleted: bool,
    /// It was deleted with no process left that knew it, so the engine cannot tell its own moves.
    pub journal_was_lost: bool,
    /// Partitions that someone else has reassigned.
    meddled: BTreeSet<PartitionId>,
    /// The lengths of those reassignments.
    their_factors: BTreeMap<(TopicId, i32), BTreeSet<usize>>,
    /// The lengths of ours that reached a topic that was made again unseen.
    inherited: BTreeMap<(TopicId, i32), usize>,
    min_isr_raised_at: BTreeMap<TopicName, Duration>,
    ours: BTreeMap<PartitionId, Ours>,
    sent: BTreeMap<PartitionId, Sent>,
    /// The same, once someone else has sent a request for the partition.
    overwritten: BTreeMap<PartitionId, Sent>,
    ever_sent: BTreeSet<PartitionId>,
    /// Partitions on which a move of ours was cancelled, which leaves their order to be put back.
    cancelled: BTreeSet<PartitionId>,
    /// When each broker first went down. A return that no pass has saved does not end the wait for it.
    first_down: BTreeMap<BrokerId, Duration>,
    /// One for each of the policy's client gates.
    gates: Vec<Watch>,
    slowest_gate: Duration,
    charges: Vec<Charge>,
    refusing_since: Option<Duration>,
    losses_seen: usize,
    /// Each plan's, when it was last judged.
    phases: Vec<Phase>,
    ledger: Ledger,
}

impl Judge {
    pub fn new(kafka: &Kafka) -> Self {
        Self { ledger: Ledger::new(kafka), ..Self::default() }
    }

    pub fn note_meddling(&mut self, kafka: &Kafka, write: &Write) {
        if let Write::Reassign { partition, .. } | Write::Cancel { partition } = write {
            if self.ours.remove(partition).is_some() && matches!(write, Write::Cancel { .. }) {
                self.cancelled.insert(partition.clone());
            }
            self.overwritten.extend(self.sent.remove_entry(partition));
            self.meddled.insert(partition.clone());
            // The copy may have ended before the engine could see that Kafka had taken it.
            self.charges.iter_mut().filter(|it| it.partition == *partition).for_each(|it| it.budgeted = false);
        }
        match write {
            Write::Reassign { partition, replicas, .. } => {
                let topic = kafka.head().topics[&partition.topic].id.clone();
                self.their_factors.entry((topic, partition.partition)).or_default().insert(replicas.len());
            }
            Write::MinIsr { topic, .. } if kafka.head().min_isr(topic) > self.ledger.least_min_isr(kafka, topic) => {
                self.min_isr_raised_at.insert(topic.clone(), kafka.now);
            }
            _ => {}
        }
        self.ledger.note_theirs(kafka, write);
    }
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

    /// A routine plan also does what is urgent, and such a move is held like the work that it serves.
    fn work_of(&self, stored: &StoredPlan, planned: &Move) -> Kind {
        let shown = self.world.processes[self.process].shown.snapshot.as_ref();
        let is_down = |broker| !self.truth.is_up(broker) || shown.is_some_and(|(_, shown)| !shown.is_up(broker));
        let kind = stored.record.kind.min(match planned.serves {
            Purpose::Repair => Kind::Repair,
            Purpose::Demote => Kind::Demote,
            Purpose::Drain => Kind::Drain,
            _ => Kind::Balance,
        });
        let leaves_a_dead_broker = without(&planned.from, &planned.to).into_iter().any(is_down);
        if kind == Kind::Drain && leaves_a_dead_broker { Kind::Repair } else { kind }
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
        const LONGEST_PASS: Duration = Duration::from_secs(120);
        let looked_at = self.processes[process].shown.snapshot.as_ref().map(|(at, _)| *at).unwrap_or_default();
        self.kafka.disturbed_at + MAX_LAG < looked_at.max(self.now().saturating_sub(LONGEST_PASS))
    }

    /// Whether the engine has had this long since then, with nothing new to deal with and nothing in its way.
    fn has_had(&self, since: Duration, span: Duration) -> bool {
        since.max(self.hindered_at).max(self.kafka.disturbed_at) + span < self.now()
    }

    /// Just before a write of ours reaches Kafka.
    pub fn judge_write(&mut self, who: Identity, write: &Write) -> Sending {
        let mut sending = Sending { at: self.now(), ..Sending::default() };
        let mut findings = vec![
            (Rule::OneActor, (!self.holds_lease(who)).then(|| format!("{write:?} is sent without the lease"))),
            (Rule::IntentFirst, self.unrecorded(write)),
        ];
        match write {
            Write::Reassign { partition, replicas, .. } => {
                let shown = self.processes[who.process].shown.snapshot.as_ref();
                sending.topic = shown.and_then(|(_, shown)| shown.topic(&partition.topic)?.id.clone());
                let in_sync = shown.and_then(|(_, shown)| Some(moves::in_sync(shown, shown.find(partition)?.1)));
                sending.shown_in_sync = in_sync.unwrap_or_default();
                sending.plan = self.intent_for(partition).map(|intent| intent.plan.clone());
                let before = self.kafka.head().assignment(partition).map(|it| without(&it.replicas, &it.adding));
                sending.replicas_before = before.unwrap_or_default();
                if !self.judge.skips_reassignments {
                    let case = Case::new(self, who.process);
                    sending.scheduled = case.plan_of(partition).is_some_and(|(plan, it)| case.is_scheduled(plan, it));
                    findings.extend(case.reassignment(partition, replicas));
                }
            }
            Write::Cancel { partition } => findings.extend(Case::new(self, who.process).cancel(partition)),
            Write::PlaceInDir { partition, broker, dir } => {
                findings.extend(Case::new(self, who.process).dir_move(partition, *broker, dir));
            }
            Write::MinIsr { topic, value } => {
                findings.push((Rule::NoWeakerPromise, self.weaker_promise(topic, value.as_ref())));
            }
            Write::Rate { .. } | Write::List { .. } | Write::Elect { .. } => {}
        }
        findings.into_iter().for_each(|(rule, message)| self.flag(rule, message));
        sending
    }

    /// For a write that an earlier release made, before the run began.
    pub fn judge_effect(&mut self, process: usize, write: &Write) {
        self.judge_landing(process, write, Sending { at: self.now(), ..Sending::default() });
    }

    /// Just after Kafka has accepted it.
    pub fn judge_landing(&mut self, process: usize, write: &Write, sending: Sending) {
        self.judge.ledger.note_ours(&self.kafka, write, sending.at);
        match write {
            Write::Reassign { partition, replicas, .. } => {
                self.note_reassignment(partition, replicas, sending);
                self.judge_copy(process, partition);
                self.judge_losses(Some(partition));
                self.judge_refusals(process, &partition.topic);
            }
            Write::PlaceInDir { partition, .. } => self.judge_copy(process, partition),
            Write::Cancel { partition } => {
                self.judge_losses(Some(partition));
                let was_running = self.judge.ours.remove(partition).is_some();
                self.judge.cancelled.insert(partition.clone());
                // With its second reassignment cancelled, a step is back between the two.
                let sent = self.judge.sent.get_mut(partition).filter(|it| was_running && it.added.is_none());
                if let Some((sent, state)) = sent.zip(self.kafka.head().assignment(partition)) {
                    (sent.only_added, sent.replicas_before) = (true, sent.target.len());
                    sent.target.clone_from(&state.replicas);
                }
            }
            Write::Elect { partition } => self.judge_losses(Some(partition)),
            Write::MinIsr { topic, .. } => self.judge_refusals(process, topic),
            Write::Rate { .. } | Write::List { .. } => {}
        }
    }

    fn note_reassignment(&mut self, id: &PartitionId, target: &[BrokerId], sending: Sending) {
        let Sending { plan, topic: meant, replicas_before, shown_in_sync, scheduled, .. } = sending;
        let (topic, now) = (self.kafka.head().topics[&id.topic].id.clone(), self.now());
        self.judge.ever_sent.insert(id.clone());
        if meant.is_some_and(|meant| meant != topic) {
            // The engine cannot know this move for its own. A real topic that is so new has nothing to copy.
            self.judge.inherited.insert((topic, id.partition), target.len());
            return;
        }
        let only_order = target.len() == replicas_before.len() && without(target, &replicas_before).is_empty();
        if !(only_order && self.judge.sent.get(id).is_some_and(|sent| sent.only_added)) {
            let only_added = target.len() > replicas_before.len() && without(&replicas_before, target).is_empty();
            let removed = without(&replicas_before, target);
            let sent = Sent {
                only_removed_stragglers: !removed.is_empty() && without(&removed, &shown_in_sync) == removed,
                seemed_to_end_at_once: without(target, &shown_in_sync).is_empty(),
                at: now,
                plan,
                topic,
                target: target.to_vec(),
                added: without(target, &replicas_before).first().copied(),
                replicas_before: replicas_before.len(),
                only_added,
                scheduled,
            };
            self.judge.sent.insert(id.clone(), sent);
        }
        // One that has collided with someone else's, and waits for a replica that it also removes, is nobody's.
        let can_end = |state: &Assignment| state.adding.iter().all(|broker| !state.removing.contains(broker));
        if self.kafka.head().assignment(id).is_some_and(|state| state.is_moving() && can_end(state)) {
            let (target, closest) = (target.to_vec(), (f64::MAX, now));
            self.judge
                .ours
                .insert(id.clone(), Ours { target, unthrottled_since: None, wrong_rate_since: None, closest });
        }
    }

    fn judge_copy(&mut self, process: usize, id: &PartitionId) {
        self.flag(Rule::DiskLimit, self.overfilled(process, id));
        self.flag(Rule::Budget, self.over_budget(process, id));
        self.charge(process, id);
    }

    /// Whenever the clock has moved.
    pub fn judge_moment(&mut self) {
        self.judge.journal_deleted &= self.api.journal.is_none();
        self.judge_losses(None);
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
        self.watch_throttles();
        self.watch_refusals();
        self.judge_records();
    }

    pub fn judge_plan(&mut self, who: Identity, plan: &Plan) {
        let process = &self.processes[who.process];
        let ranges = process.orders.settings.metrics.unwrap_or_default();
        let needs =
            |planned: &Move| if planned.copies() { ranges.history.min(SAMPLE_FOR_COPIES) } else { ranges.window };
        let mut for_traffic =
            plan.moves.iter().filter(|it| matches!(it.serves, Purpose::Goal(goal) if goal.needs_metrics()));
        let blind = for_traffic.find(|it| !process.shown.had_traffic() && !process.shown.has_sampled_for(needs(it)));
        self.flag(Rule::UnknownIsNotZero, blind.map(|it| format!("{} is moved for traffic that is unknown", it.id())));
        if plan.kind == Kind::Repair {
            self.flag(Rule::OnlyWhatIsNeeded, Case::new(self, who.process).needless(plan));
        }
    }

    /// Once the engine has settled: every config is as others left it, but for the rates of a broker that is down.
    pub fn judge_configs(&mut self) {
        self.judge.ledger.follow(&self.kafka);
        self.flag(Rule::ConfigsReturn, self.judge.ledger.difference(&self.kafka));
    }

    /// Once every broker is back and the engine has come to rest, whatever it says.
    pub fn judge_factors(&mut self) {
        self.flag(Rule::ReplicationFactor, self.wrong_factor());
    }
}
