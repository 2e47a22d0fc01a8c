//! Which kinds of work are due, most urgent first.

use std::collections::BTreeSet;

use super::{demotion, release, remember::track, situation::Situation};
use crate::{
    load::{Assessment, GoalLoad, log_dirs::undrained},
    model::{
        ids::{BrokerDir, BrokerId, PartitionId, brokers_are, some_of},
        journal::{ActiveMove, Journal, Memory},
        kinds::rules_of,
        plan::{Horizon, Kind},
        rules::Goal,
        settings::Settings,
        signals::NoHistory,
        snapshot::Topic,
        status::{Activity, Reason},
        units::{elapsed, span},
    },
};

#[derive(Clone, Debug, PartialEq)]
pub struct Work {
    pub kind: Kind,
    pub trigger: String,
    /// The brokers that it repairs, demotes, drains or fills.
    pub brokers: BTreeSet<BrokerId>,
    pub log_dirs: BTreeSet<BrokerDir>,
    /// Why it is not planned yet.
    pub wait: Option<Activity>,
}

fn work(kind: Kind, trigger: String, brokers: BTreeSet<BrokerId>) -> Work {
    Work { kind, trigger, brokers, log_dirs: BTreeSet::new(), wait: None }
}

/// `being_drained` are the brokers of drains that have been approved.
pub fn agenda(situation: &Situation, being_drained: &BTreeSet<BrokerId>, journal: &mut Journal) -> Vec<Work> {
    let is_repairing = journal
        .runs()
        .map(|run| run.kind)
        .chain(journal.moves.iter().map(|it| it.kind))
        .any(|kind| kind == Kind::Repair);
    let is_balancing = journal.runs_with_moves_left().any(|run| run.kind == Kind::Balance);
    let memory = &mut journal.memory;
    let Situation { settings, now, facts, .. } = *situation;
    let mut due: Vec<Work> = [
        repair(situation, being_drained, &journal.moves),
        demote(situation),
        release(situation, memory),
        drain(situation),
        facts.lasting.describe_misplaced().map(|why| work(Kind::Conform, why, BTreeSet::new())),
        fill(situation, &facts.lasting, is_balancing, memory),
        leadership(situation, &facts.recent),
        balance(situation, &facts.lasting),
    ]
    .into_iter()
    .flatten()
    .collect();
    retry_set_aside(situation, &due, is_repairing, memory);
    // The figures that a restart has yet to read again say nothing either way.
    if !situation.awaits_traffic() {
        let wants_traffic = settings.rules.goals.keys().any(|goal| goal.needs_metrics());
        let blind = wants_traffic && situation.traffic_unknown().is_some();
        memory.traffic_unknown_since = blind.then(|| memory.traffic_unknown_since.unwrap_or(now));
        // What a fault has displaced does not count towards `triggerFor`.
        let timed = due
            .iter()
            .map(|work| work.kind)
            .filter(|&kind| rules_of(kind).waits_for_trigger && !facts.health.has_fault());
        track(&mut memory.due_since, &timed.collect(), now);
        memory.to_plan_now.retain(|&kind| due.iter().any(|work| work.kind == kind));
    }
    let filling = due.iter().any(|work| work.kind == Kind::Fill);
    let releasing = due.iter().any(|work| work.kind == Kind::Release);
    for work in due.iter_mut().filter(|work| work.kind.is_routine()) {
        let message = || format!("{}; a broker first gets back the leadership that it had", work.trigger);
        let behind_release = (releasing && work.kind.balances()).then(|| Activity::new(Reason::Settling, message()));
        work.wait = wait(situation, work, filling, memory).or(behind_release);
    }
    due
}

/// A partition that was set aside gets another try when one of its brokers is newly to be repaired or drained.
fn retry_set_aside(situation: &Situation, due: &[Work], is_repairing: bool, memory: &mut Memory) {
    let retrying = due.iter().filter(|work| rules_of(work.kind).retries_set_aside);
    let requested = retrying.flat_map(|work| work.brokers.iter().map(|&broker| (work.kind, broker)));
    let requested =
        requested.chain(full_disks(&situation.facts.lasting).map(|broker| (Kind::Repair, broker))).collect();
    let earlier = std::mem::replace(&mut memory.requested, requested);
    // A disk looks freed for as long as a copy off it is in flight, whether that will end or not.
    memory.requested.extend(earlier.iter().filter(|(kind, _)| is_repairing && *kind == Kind::Repair));
    for (_, broker) in memory.requested.difference(&earlier) {
        let is_elsewhere =
            |id: &PartitionId| situation.snapshot.find(id).is_some_and(|(_, it)| !it.replicas.contains(broker));
        memory.set_aside.retain(|aside| is_elsewhere(&aside.partition));
        memory.failed_once.retain(is_elsewhere);
    }
}

fn full_disks(lasting: &Assessment) -> impl Iterator<Item = BrokerId> {
    lasting.over_limit.iter().filter(|(_, goal)| *goal == Goal::Disk).map(|&(broker, _)| broker)
}

fn repair(situation: &Situation, being_drained: &BTreeSet<BrokerId>, moves: &[ActiveMove]) -> Option<Work> {
    // Metadata can show a replica for a moment after the step that removed it has ended.
    let has_just_left = |broker: &BrokerId| {
        let mut leaving =
            moves.iter().filter(|it| it.is_submitted() && it.from.contains(broker) && !it.to.contains(broker));
        leaving.any(|active| situation.snapshot.find(&active.partition).is_some_and(|(_, it)| it.moving.is_none()))
    };
    let full = full_disks(&situation.facts.lasting).filter(|broker| !has_just_left(broker));
    let losses = &situation.facts.losses;
    let drained = &losses.drained - being_drained;
    let causes: Vec<_> = (losses.brokers.iter().map(|broker| format!("broker {broker} is lost")))
        .chain(drained.iter().map(|broker| format!("broker {broker} is down, and to be drained")))
        .chain(losses.dirs.iter().map(|broker| format!("a log dir of broker {broker} is lost")))
        .chain(full.map(|broker| format!("broker {broker}'s disk is past its limit")))
        .collect();
    (!causes.is_empty()).then(|| work(Kind::Repair, some_of(causes), &(&losses.brokers | &losses.dirs) | &drained))
}

fn demote(situation: &Situation) -> Option<Work> {
    let rules = &situation.settings.rules;
    let leading: BTreeSet<_> =
        demotion::led_by(&rules.demote, false, situation.snapshot, rules).map(|(_, id)| id).collect();
    (!leading.is_empty())
        .then(|| work(Kind::Demote, format!("{} demoted", brokers_are(&leading)), rules.demote.clone()))
}

/// A broker that is still catching up is left until it has, so that one plan does it all.
fn release(situation: &Situation, memory: &Memory) -> Option<Work> {
    let Situation { snapshot, settings, facts, .. } = *situation;
    let is_ready =
        |id| !settings.rules.demote.contains(&id) && snapshot.is_up(id) && !facts.health.lagging.contains(&id);
    let moves = release::moves(memory, snapshot, is_ready);
    let brokers: BTreeSet<_> = moves.iter().filter_map(|step| step.to.first().copied()).collect();
    (!brokers.is_empty()).then(|| work(Kind::Release, format!("{} no longer demoted", brokers_are(&brokers)), brokers))
}

/// An urgent drain ignores `maxBytesPerPlan` and the others do not, so they cannot share a plan.
pub fn drains_urgently_alone(settings: &Settings, holders: &BTreeSet<BrokerId>) -> bool {
    settings.rules.max_bytes_per_plan.is_some() && !settings.urgent_drain.is_disjoint(holders)
}

fn drain(situation: &Situation) -> Option<Work> {
    let (settings, holders) = (situation.settings, &situation.facts.holders);
    let is_urgent = drains_urgently_alone(settings, holders);
    let holding = if is_urgent { &settings.urgent_drain } else { &settings.rules.drain } & holders;
    let log_dirs: BTreeSet<_> =
        undrained(situation.snapshot, &settings.rules).into_keys().filter(|_| !is_urgent).cloned().collect();
    let brokers = (!holding.is_empty()).then(|| format!("{} to be drained", brokers_are(&holding)));
    let causes: Vec<_> =
        brokers.into_iter().chain(log_dirs.iter().map(|dir| format!("{dir} is to be drained"))).collect();
    (!causes.is_empty()).then(|| Work { log_dirs, ..work(Kind::Drain, some_of(causes), holding) })
}

/// An empty broker counts as new whatever its id, since ids are reused; but not while balancing, which may empty one
/// before it gives it other replicas.
fn fill(situation: &Situation, lasting: &Assessment, is_balancing: bool, memory: &mut Memory) -> Option<Work> {
    let is_light = |id: &BrokerId| {
        let mut loads = lasting.goals.iter().flat_map(|goal| &goal.brokers);
        loads.any(|load| load.broker == *id && load.load < load.low)
    };
    memory.newcomers.retain(|id| is_light(id) || !situation.snapshot.is_up(*id));
    let empty = memory.live.difference(&situation.facts.holders).filter(|_| !is_balancing);
    let new: BTreeSet<_> = memory.newcomers.iter().chain(empty).copied().filter(is_light).collect();
    (!new.is_empty()).then(|| work(Kind::Fill, format!("{} new", brokers_are(&new)), new))
}

fn skewed(load: &GoalLoad, span: &str) -> String {
    if matches!(load.goal, Goal::LogDirs | Goal::Failover) {
        return load.describe_skew();
    }
    let broker = load.worst.map_or(String::new(), |broker| format!(" on broker {broker}"));
    format!("{} is {:.0}% from its fair share{broker}{}", load.goal, load.skew_percent, load.over(span))
}

fn leadership(situation: &Situation, recent: &Assessment) -> Option<Work> {
    // On shared storage every move is free, so all that can be balanced is balanced here.
    let moves_freely = situation.snapshot.topics.iter().any(Topic::moves_freely);
    let is_free = |goal: Goal| goal.follows_leaders() || moves_freely && goal != Goal::LogDirs;
    let triggered = recent.goals.iter().filter(|load| load.triggered && is_free(load.goal));
    let span = situation.span_of(Horizon::Recent);
    let causes: Vec<_> = triggered.map(|load| skewed(load, &span)).chain(recent.describe_displaced()).collect();
    (!causes.is_empty()).then(|| work(Kind::Leadership, causes.join("; "), BTreeSet::new()))
}

fn balance(situation: &Situation, lasting: &Assessment) -> Option<Work> {
    let over = lasting.over_limit.iter().filter(|(_, goal)| *goal != Goal::Disk);
    let over = Some(some_of(over.map(|(broker, goal)| format!("broker {broker} is past its {goal} limit"))));
    let span = situation.span_of(Horizon::Lasting);
    let triggered = lasting.goals.iter().filter(|load| load.triggered).map(|load| skewed(load, &span));
    let causes: Vec<_> = over.filter(|text| !text.is_empty()).into_iter().chain(triggered).collect();
    (!causes.is_empty()).then(|| work(Kind::Balance, causes.join("; "), BTreeSet::new()))
}

/// Whether all that calls for balance might be fixed by changing leaders.
pub fn is_leader_borne(lasting: &Assessment) -> bool {
    lasting.over_limit.is_empty() && lasting.goals.iter().all(|load| !load.triggered || load.goal.follows_leaders())
}

fn wait(situation: &Situation, work: &Work, filling: bool, memory: &Memory) -> Option<Activity> {
    let Situation { settings, now, .. } = *situation;
    let within = |since: Option<jiff::Timestamp>, limit| since.is_some_and(|since| elapsed(since, now) < limit);
    let waiting = |reason, what: String| Some(Activity::new(reason, format!("{}; {what}", work.trigger)));
    if memory.halt.is_some() {
        return memory.halt.clone();
    }
    // Its share is small only until it recovers, which is no reason to copy.
    if work.kind == Kind::Balance
        && let Some(broker) = super::slow::demoted(memory)
    {
        return waiting(Reason::ClusterUnhealthy, format!("no data moves for balance while broker {broker} is slow"));
    }
    if filling && within(memory.live_changed_at, settings.steady_for) {
        let steady = span(settings.steady_for);
        return waiting(Reason::WaitingForBrokers, format!("waiting until no broker has come or gone for {steady}"));
    }
    let awaits_history = situation.samples.quality().is_some_and(|it| it.no_history == Some(NoHistory::BeingRead));
    if situation.awaits_traffic() || awaits_history && rules_of(work.kind).horizon == Horizon::Lasting {
        return waiting(Reason::WaitingForMetrics, "waiting for traffic figures".into());
    }
    // A plan made without traffic might have to be made again with it, so a gap in the figures is waited out first.
    if let (Some(metrics), Some(why)) = (settings.metrics, situation.traffic_unknown())
        && within(memory.traffic_unknown_since, metrics.window + metrics.max_age)
    {
        return waiting(Reason::WaitingForMetrics, format!("waiting for traffic figures: {why}"));
    }
    if !rules_of(work.kind).waits_for_trigger || work.kind == Kind::Leadership && !memory.reinstated.is_empty() {
        return None;
    }
    let is_asked_for = memory.to_plan_now.contains(&work.kind);
    if !is_asked_for && within(memory.last_plan_ended_at, settings.cool_down) {
        return waiting(
            Reason::CoolingDown,
            format!("a plan ended less than {} ago (coolDown)", span(settings.cool_down)),
        );
    }
    if memory.last_moved_at.is_some_and(|at| !situation.has_traffic_since(at)) {
        return waiting(Reason::WaitingForMetrics, "waiting until the metrics window has passed the last move".into());
    }
    if !is_asked_for && within(memory.due_since.get(&work.kind).copied().or(Some(now)), settings.trigger_for) {
        let lasting = span(settings.trigger_for);
        return waiting(
            Reason::WaitingForTrigger,
            format!("a plan is made once that has lasted {lasting} (triggerFor)"),
        );
    }
    // A window that has taken in only the start of a skew understates it. A third of one spans more than a scrape.
    let window = settings.metrics.unwrap_or_default().window;
    let is_new = within(memory.due_since.get(&work.kind).copied(), window);
    if !is_asked_for && is_new && within(situation.facts.skew_rose_at, window / 3) {
        return waiting(Reason::WaitingForMetrics, "that still climbs, so a plan waits for the metrics window".into());
    }
    None
}
