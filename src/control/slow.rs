//! Finds a broker that is up but far slower than its peers under like load, and decides whether it is demoted.

use std::{borrow::Cow, collections::BTreeMap, time::Duration};

use jiff::Timestamp;

use super::situation::Situation;
use crate::model::{
    ids::BrokerId,
    journal::Memory,
    rules::Goal,
    settings::{Mode, Settings},
    slowness::{BrokerTimes, Recoveries, SlowBroker},
    status::Notice,
    units::elapsed,
};

/// A slow broker takes at least this long, and this many times as long as the median of its peers.
const SLOW: Duration = Duration::from_millis(250);
const TIMES_SLOWER: u32 = 5;
/// With more than this many times its share, a broker is overloaded, which is for balancing to mend.
const LIKE_LOAD: f64 = 1.5;
const FEWEST_READINGS: u32 = 3;
/// Each recovery within a day of the last doubles the wait for the next, up to this many times.
const MOST_DOUBLINGS: u32 = 6;
const DAY: Duration = Duration::from_secs(24 * 3600);

/// For each broker, the readings that speak against what it is held to be: slow ones, or good ones of a slow broker.
#[derive(Default)]
pub struct Streaks(BTreeMap<BrokerId, Streak>);

struct Streak {
    since: Timestamp,
    readings: u32,
    /// Readings since that said otherwise. One in five is allowed, since writes come in bursts.
    contrary: u32,
}

/// The settings, with the slow broker among those to demote.
pub fn demoting<'a>(settings: &'a Settings, memory: &Memory) -> Cow<'a, Settings> {
    let mut settings = Cow::Borrowed(settings);
    if let Some(broker) = demoted(memory).filter(|broker| !settings.rules.demote.contains(broker)) {
        let changed = settings.to_mut();
        changed.rules.demote.insert(broker);
        changed.slow_brokers.demoted = Some(broker);
    }
    settings
}

pub fn demoted(memory: &Memory) -> Option<BrokerId> {
    memory.slow.iter().find(|slow| slow.demoted).map(|slow| slow.broker)
}

pub fn describe(slow: &SlowBroker) -> String {
    let demoted = if slow.demoted { ", and is to lead nothing until it recovers" } else { "" };
    format!("broker {} is slow{demoted}: {}", slow.broker, slow.message)
}

/// Returns whether the brokers to demote have changed.
pub fn judge(memory: &mut Memory, streaks: &mut Streaks, situation: &Situation, notices: &mut Vec<Notice>) -> bool {
    let Situation { settings, samples, facts, now, .. } = *situation;
    let before = demoted(memory);
    memory.slow.retain(|slow| facts.holders.contains(&slow.broker));
    memory
        .recoveries
        .retain(|broker, it| elapsed(it.last, now) < DAY || memory.slow.iter().any(|s| s.broker == *broker));
    if let Some(times) = &samples.times {
        let scores = scores(&times.value);
        for &broker in &facts.holders {
            let is_named = memory.slow.iter().any(|slow| slow.broker == broker);
            let Some(slowness) = reading(broker, is_named, (&times.value, &scores), memory, situation) else {
                continue;
            };
            let doublings = memory.recoveries.get(&broker).filter(|_| is_named).map_or(0, |it| it.count);
            let wait = settings.slow_brokers.after.saturating_mul(1 << doublings.min(MOST_DOUBLINGS));
            if streaks.has_lasted(broker, slowness.is_some() != is_named, times.at, wait) {
                notices.push(change(memory, broker, slowness, now));
            }
        }
    }
    // Only the one that has been slow for longest, and not beside a demotion that someone has asked for.
    let may_demote = settings.slow_brokers.demotes && settings.mode != Mode::Observe;
    for (at, slow) in memory.slow.iter_mut().enumerate() {
        slow.demoted = may_demote && at == 0 && settings.rules.demote.iter().all(|&broker| broker == slow.broker);
    }
    demoted(memory) != before
}

fn change(memory: &mut Memory, broker: BrokerId, slowness: Option<String>, now: Timestamp) -> Notice {
    let Some(message) = slowness else {
        memory.slow.retain(|slow| slow.broker != broker);
        let count = memory.recoveries.get(&broker).map_or(0, |it| it.count) + 1;
        memory.recoveries.insert(broker, Recoveries { count, last: now });
        return Notice::normal("SlowBrokerRecovered", format!("broker {broker} is as fast as its peers again"));
    };
    let slow = SlowBroker { broker, since: now, message, demoted: false };
    let notice = Notice::warning("SlowBroker", describe(&slow));
    memory.slow.push(slow);
    notice
}

impl Streaks {
    fn has_lasted(&mut self, broker: BrokerId, goes_on: bool, at: Timestamp, wait: Duration) -> bool {
        let mut streak = self.0.remove(&broker).unwrap_or(Streak { since: at, readings: 0, contrary: 0 });
        *if goes_on { &mut streak.readings } else { &mut streak.contrary } += 1;
        let has_lasted = goes_on && streak.readings >= FEWEST_READINGS && elapsed(streak.since, at) >= wait;
        if !has_lasted && 4 * streak.contrary <= streak.readings {
            self.0.insert(broker, streak);
        }
        has_lasted
    }
}

/// The lower one of an even number, and none of fewer than two.
fn median(mut times: Vec<Duration>) -> Option<Duration> {
    times.sort_unstable();
    (times.len() >= 2).then(|| times[(times.len() - 1) / 2])
}

/// Each broker's time as a leader or as a follower, whichever is longer. A slow broker delays all of its pairs, and
/// only one pair of each peer, so the median tells them apart.
fn scores(times: &BrokerTimes) -> BTreeMap<BrokerId, Duration> {
    let (mut roles, mut scores) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, Duration>::new());
    for (&(leader, follower), &time) in &times.replication {
        [(leader, true), (follower, false)].into_iter().for_each(|role| roles.entry(role).or_default().push(time));
    }
    for (broker, time) in roles.into_iter().filter_map(|((broker, _), times)| Some((broker, median(times)?))) {
        scores.entry(broker).and_modify(|score| *score = time.max(*score)).or_insert(time);
    }
    scores
}

/// How the broker is slow, if it is. Absent when the reading says nothing of it.
fn reading(
    broker: BrokerId,
    is_named: bool,
    (times, scores): (&BrokerTimes, &BTreeMap<BrokerId, Duration>),
    memory: &Memory,
    situation: &Situation,
) -> Option<Option<String>> {
    let of_peers = |all: &BTreeMap<BrokerId, Duration>| -> Vec<_> {
        all.iter().filter(|(id, _)| **id != broker).map(|(_, time)| *time).collect()
    };
    let slower = |what: &str, own: Duration, peers: Duration| {
        let (own_ms, peers_ms) = (own.as_millis(), peers.as_millis());
        (own >= SLOW.max(peers * TIMES_SLOWER))
            .then(|| format!("{what} takes {own_ms} ms, and {peers_ms} ms on its peers"))
    };
    let compared = scores.get(&broker).zip(median(of_peers(scores)));
    let slowness = compared.and_then(|(&own, peers)| slower("replication", own, peers));
    if !is_named {
        compared?;
        return Some(slowness.filter(|_| !has_an_excuse(broker, memory, situation)));
    }
    let (&own, peers) = (times.large_reply.get(&broker)?, of_peers(&times.large_reply).into_iter().min()?);
    let partitions = situation.snapshot.partitions();
    let mut partitions =
        partitions.filter(|(topic, it)| it.moving.is_none() && !topic.is_observer(&it.replicas, broker));
    let lags =
        partitions.any(|(_, it)| it.leader().is_some() && it.replicas.contains(&broker) && !it.isr().contains(&broker));
    Some(slowness.or_else(|| slower("a large reply", own, peers)).or_else(|| lags.then(|| "it is out of sync".into())))
}

fn has_an_excuse(broker: BrokerId, memory: &Memory, situation: &Situation) -> bool {
    let mut copied = situation.snapshot.partitions().filter(|(_, partition)| !partition.adding().is_empty());
    memory.back_since.contains_key(&broker)
        || copied.any(|(_, partition)| partition.leader() == Some(broker) || partition.adding().contains(&broker))
        || is_overloaded(broker, situation)
}

/// With no traffic figures, by the growth of the logs that it leads.
fn is_overloaded(broker: BrokerId, Situation { snapshot, facts, .. }: &Situation) -> bool {
    let goals = facts.recent.goals.iter().filter(|it| matches!(it.goal, Goal::NetworkIn | Goal::NetworkOut));
    let loads = goals.flat_map(|goal| &goal.brokers).filter(|it| it.broker == broker);
    loads.map(|it| it.load > LIKE_LOAD * it.share).max().unwrap_or_else(|| {
        let (mut own, mut all) = (0.0, 0.0);
        for (leader, rate) in snapshot.partitions().filter_map(|(_, it)| it.leader().zip(it.write_rate())) {
            (own, all) = (own + if leader == broker { rate.0 } else { 0.0 }, all + rate.0);
        }
        own > LIKE_LOAD * all / facts.holders.len() as f64
    })
}
