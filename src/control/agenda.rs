//! Which kinds of work are due, most urgent first.

use std::collections::BTreeSet;

use super::{Situation, remember::track};
use crate::{
    load::{Assessment, GoalLoad},
    model::{
        ids::{BrokerId, brokers_are, some_of},
        journal::Memory,
        plan::{Horizon, Kind},
        rules::Goal,
        snapshot::Storage,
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
    /// Why it is not planned yet.
    pub wait: Option<Activity>,
}

/// Only leadership follows recent traffic, so that a burst causes no copy.
pub fn horizon(kind: Kind) -> Horizon {
    if kind == Kind::Leadership { Horizon::Recent } else { Horizon::Lasting }
}

fn work(kind: Kind, trigger: String, brokers: BTreeSet<BrokerId>) -> Work {
    Work { kind, trigger, brokers, wait: None }
}

/// `lasting` and `recent` assess the snapshot over each horizon.
pub fn agenda(situation: &Situation, lasting: &Assessment, recent: &Assessment, memory: &mut Memory) -> Vec<Work> {
    let Situation { settings, now, .. } = *situation;
    let wants_traffic = settings.rules.goals.keys().any(|goal| goal.needs_metrics());
    let blind = wants_traffic && situation.traffic_unknown.is_some();
    memory.traffic_unknown_since = blind.then(|| memory.traffic_unknown_since.unwrap_or(now));

    let mut due: Vec<Work> = [
        repair(situation, lasting),
        demote(situation),
        drain(situation),
        fill(situation, lasting, memory),
        leadership(situation, recent),
        balance(lasting),
    ]
    .into_iter()
    .flatten()
    .collect();
    // What a fault has displaced does not count towards `triggerFor`.
    let timed = due.iter().map(|work| work.kind).filter(|&kind| kind > Kind::Fill && !situation.health.has_fault());
    let timed: BTreeSet<_> = timed.collect();
    track(&mut memory.due_since, &timed, now);
    let filling = due.iter().any(|work| work.kind == Kind::Fill);
    for work in due.iter_mut().filter(|work| work.kind.is_routine()) {
        work.wait = wait(situation, work, filling, memory);
    }
    due
}

fn repair(situation: &Situation, lasting: &Assessment) -> Option<Work> {
    let losses = situation.losses;
    let full = lasting.over_limit.iter().filter(|(_, goal)| *goal == Goal::Disk).map(|(broker, _)| broker);
    let causes: Vec<_> = (losses.brokers.iter().map(|broker| format!("broker {broker} is lost")))
        .chain(losses.dirs.iter().map(|broker| format!("a log dir of broker {broker} is lost")))
        .chain(full.map(|broker| format!("broker {broker}'s disk is past its limit")))
        .collect();
    (!causes.is_empty()).then(|| work(Kind::Repair, some_of(causes), &losses.brokers | &losses.dirs))
}

fn demote(situation: &Situation) -> Option<Work> {
    let (snapshot, demoted) = (situation.snapshot, &situation.settings.rules.demote);
    if demoted.is_empty() {
        return None;
    }
    let mut leading = BTreeSet::new();
    for (topic, partition) in snapshot.partitions() {
        if topic.storage == Storage::Shared || partition.replicas.iter().any(|broker| !demoted.contains(broker)) {
            let leaders = partition.leader().into_iter().chain(partition.replicas.first().copied());
            leading.extend(leaders.filter(|&broker| demoted.contains(&broker) && snapshot.is_up(broker)));
        }
    }
    let trigger = format!("{} demoted", brokers_are(&leading));
    (!leading.is_empty()).then(|| work(Kind::Demote, trigger, demoted.clone()))
}

fn drain(situation: &Situation) -> Option<Work> {
    let holding = &situation.settings.rules.drain & situation.holders;
    (!holding.is_empty()).then(|| work(Kind::Drain, format!("{} to be drained", brokers_are(&holding)), holding))
}

/// An empty broker counts as new whatever its id, since ids are reused.
fn fill(situation: &Situation, lasting: &Assessment, memory: &mut Memory) -> Option<Work> {
    let is_light = |id: &BrokerId| {
        let mut loads = lasting.goals.iter().flat_map(|goal| &goal.brokers);
        loads.any(|load| load.broker == *id && load.load < load.low)
    };
    memory.newcomers.retain(|id| is_light(id) || !situation.snapshot.is_up(*id));
    let empty = memory.live.difference(situation.holders);
    let new: BTreeSet<_> = memory.newcomers.iter().chain(empty).copied().filter(is_light).collect();
    (!new.is_empty()).then(|| work(Kind::Fill, format!("{} new", brokers_are(&new)), new))
}

fn skewed(load: &GoalLoad) -> String {
    let broker = load.worst.map_or(String::new(), |broker| format!(" on broker {broker}"));
    format!("{} is {:.0}% from its fair share{broker}", load.goal, load.skew_percent)
}

fn leadership(situation: &Situation, recent: &Assessment) -> Option<Work> {
    // On shared storage every move is free, so all that can be balanced is balanced here.
    let moves_freely = situation.snapshot.topics.iter().any(|topic| topic.storage == Storage::Shared);
    let triggered = recent.goals.iter().filter(|load| load.triggered && (moves_freely || load.goal.follows_leaders()));
    let causes: Vec<_> = triggered.map(skewed).chain(recent.describe_displaced()).collect();
    (!causes.is_empty()).then(|| work(Kind::Leadership, causes.join("; "), BTreeSet::new()))
}

fn balance(lasting: &Assessment) -> Option<Work> {
    let over = lasting.over_limit.iter().filter(|(_, goal)| *goal != Goal::Disk);
    let over = Some(some_of(over.map(|(broker, goal)| format!("broker {broker} is past its {goal} limit"))));
    let misplaced = lasting.describe_misplaced();
    let triggered = lasting.goals.iter().filter(|load| load.triggered).map(skewed);
    let causes: Vec<_> = over.filter(|text| !text.is_empty()).into_iter().chain(misplaced).chain(triggered).collect();
    (!causes.is_empty()).then(|| work(Kind::Balance, causes.join("; "), BTreeSet::new()))
}

/// Whether all that calls for balance might be mended by changing leaders.
pub fn is_leader_borne(lasting: &Assessment) -> bool {
    lasting.misplaced == 0
        && lasting.over_limit.is_empty()
        && lasting.goals.iter().all(|load| !load.triggered || load.goal.follows_leaders())
}

fn wait(situation: &Situation, work: &Work, filling: bool, memory: &Memory) -> Option<Activity> {
    let Situation { settings, now, .. } = *situation;
    let within = |since: Option<jiff::Timestamp>, limit| since.is_some_and(|since| elapsed(since, now) < limit);
    let waiting = |reason, what: String| Some(Activity::new(reason, format!("{}; {what}", work.trigger)));
    if memory.halt.is_some() {
        return memory.halt.clone();
    }
    if filling && within(memory.live_changed_at, settings.steady_for) {
        let steady = span(settings.steady_for);
        return waiting(Reason::WaitingForBrokers, format!("waiting until no broker has come or gone for {steady}"));
    }
    // A plan made without traffic might have to be made again with it, so a gap in the figures is waited out first.
    if let (Some(metrics), Some(why)) = (settings.metrics, situation.traffic_unknown)
        && within(memory.traffic_unknown_since, metrics.window + metrics.max_age)
    {
        return waiting(Reason::WaitingForMetrics, format!("waiting for traffic figures: {why}"));
    }
    if work.kind == Kind::Fill || work.kind == Kind::Leadership && !memory.reinstated.is_empty() {
        return None;
    }
    if within(memory.last_plan_ended_at, settings.cool_down) {
        return waiting(
            Reason::CoolingDown,
            format!("a plan ended less than {} ago (coolDown)", span(settings.cool_down)),
        );
    }
    if settings.metrics.is_some_and(|metrics| within(memory.last_moved_at, metrics.window)) {
        return waiting(Reason::WaitingForMetrics, "waiting until the metrics window has passed the last move".into());
    }
    if within(memory.due_since.get(&work.kind).copied().or(Some(now)), settings.trigger_for) {
        let lasting = span(settings.trigger_for);
        return waiting(
            Reason::WaitingForTrigger,
            format!("a plan is made once that has lasted {lasting} (triggerFor)"),
        );
    }
    None
}
