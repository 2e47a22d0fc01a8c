//! Finds how fast each broker's link is, and how much of it copies may use.
//!
//! A copy shares its fetches with the replication that `acks=all` writes wait for. So most writes stay fast only if the
//! link is idle most of the time, and the slowest wait for as many fetches as run at once.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use jiff::Timestamp;

use super::{
    fetch_speed::{FetchSpeed, fetch_speed},
    progress::copied,
    throttle::needs::Side,
};
use crate::model::{
    admin::RateKey,
    copies::{Copy, CopyTrace, FETCH},
    journal::{ActiveMove, Journal, StepState},
    settings::Throttle,
    snapshot::Snapshot,
    units::{MIB, Rate, elapsed},
};

/// A first second of this is three fetches in a row, which is enough to measure.
const FIRST_RATE: f64 = (3 * MIB) as f64;
/// The speed up to which a link is slow and from which it is fast, each with the share of it that copies may use. On a
/// fast link a fetch takes 10 ms, so a write that waits for one is not slow.
const SLOW: (f64, f64) = (50e6, 0.45);
const FAST: (f64, f64) = (100e6, 0.8);
/// As many copies run at once as can each make a fetch in this time.
const FETCHES_TAKE: Duration = Duration::from_millis(40);
/// Kafka judges a rate by its average over this long.
const QUOTA_WINDOW: Duration = Duration::from_secs(11);
/// Each rise of a sender's rate lets this much of its link's time through at once, and at least three fetches.
const BURST: Duration = Duration::from_millis(100);
/// Until fetches have been seen in a row, the rate rises by a tenth this often.
const RISE_EVERY: Duration = Duration::from_millis(1500);
const SHORTEST_TEST: Duration = Duration::from_secs(3);
const LONGEST_TEST: Duration = Duration::from_secs(60);
/// After the first test, which a cold cache may have spoilt, and after each later one.
const TEST_AGAIN_AFTER: [Duration; 2] = [Duration::from_secs(15), Duration::from_secs(60)];
/// The fastest of this many tests counts, so that one bad moment does not.
const TESTS_KEPT: usize = 3;
const FORGOTTEN_AFTER: Duration = Duration::from_secs(600);

/// Kept in memory only. After a restart, each link is measured again from the rate in force.
#[derive(Debug, Default)]
pub struct Links {
    sides: BTreeMap<Side, Link>,
    /// Since when any has been in use.
    used_since: Option<Timestamp>,
}

#[derive(Debug)]
struct Link {
    rate: f64,
    /// What the latest tests have found.
    speeds: VecDeque<f64>,
    test: Option<Test>,
    tested_at: Option<Timestamp>,
    used_at: Timestamp,
    /// From each moment on, the speed at which its copies were meant to run.
    wanted: VecDeque<(Timestamp, f64)>,
}

#[derive(Debug)]
struct Test {
    began_at: Timestamp,
    raised_at: Timestamp,
    speed: f64,
    is_conclusive: bool,
}

/// What one side of one broker allows now.
#[derive(Clone, Copy, Debug)]
pub struct LinkLimit {
    /// For all its copies together.
    pub rate: f64,
    /// The part of that which may be in force so far.
    pub rate_so_far: f64,
    /// The rate is on its way up, so that each step is worth a write.
    pub is_rising: bool,
    pub copies: u32,
    pub is_fast: bool,
}

fn share_of(speed: f64) -> f64 {
    let how_fast = ((speed - SLOW.0) / (FAST.0 - SLOW.0)).clamp(0.0, 1.0);
    speed * (SLOW.1 + (FAST.1 - SLOW.1) * how_fast)
}

fn declared(snapshot: &Snapshot, (broker, key): Side) -> Option<f64> {
    let capacity = snapshot.broker(broker)?.capacity;
    let rate =
        if key == RateKey::Leader { capacity.network_out_bytes_per_sec } else { capacity.network_in_bytes_per_sec };
    rate.map(|rate| rate.0)
}

/// The copies between brokers that run or are about to, each with the bytes that it has left.
fn copies<'a>(journal: &'a Journal, snapshot: &'a Snapshot) -> impl Iterator<Item = (&'a ActiveMove, Copy, u64)> {
    journal.moves.iter().filter(|active| active.dirs.is_none() && active.blocked.is_none()).filter_map(|active| {
        let (receiver, (_, partition)) = active.receiver().zip(snapshot.find(&active.partition))?;
        let sender = partition.leader().filter(|&sender| snapshot.is_up(sender) && snapshot.is_up(receiver))?;
        let fetch = snapshot.broker(receiver)?.fetch_bytes.unwrap_or(FETCH);
        let left = partition.size_bytes? - copied(active, partition);
        Some((active, Copy { partition: active.partition.clone(), sender, receiver, fetch }, left.0))
    })
}

fn sides(copy: &Copy) -> [Side; 2] {
    [(copy.sender, RateKey::Leader), (copy.receiver, RateKey::Follower)]
}

impl Links {
    pub fn take(&mut self, trace: &CopyTrace, throttle: Throttle, now: Timestamp) {
        for (side, link) in self.sides.iter_mut().filter(|(_, link)| link.test.is_some()) {
            if let Some(measured) = fetch_speed(trace, |copy| sides(copy).contains(side)) {
                link.take(measured, throttle, now);
            }
        }
    }

    /// Notes which links are in use, and moves their tests on.
    pub fn update(&mut self, journal: &Journal, snapshot: &Snapshot, throttle: Throttle, now: Timestamp) {
        // With whether one of its copies is long enough to be measured.
        let mut in_use: BTreeMap<Side, bool> = BTreeMap::new();
        for (active, copy, bytes) in copies(journal, snapshot) {
            for side in sides(&copy) {
                if active.is_submitted() {
                    *in_use.entry(side).or_default() |= bytes > copy.fetch.0;
                }
                let in_force = || {
                    journal
                        .changes
                        .rate_in_force(side.0, side.1)
                        .filter(|_| active.is_submitted() && active.since < now)
                };
                self.sides.entry(side).or_insert_with(|| Link::new(in_force(), now)).used_at = now;
            }
        }
        self.sides.retain(|_, link| elapsed(link.used_at, now) < FORGOTTEN_AFTER);
        self.used_since = self.used_since.or(Some(now)).filter(|_| !self.sides.is_empty());
        let is_lowered = journal.memory.backoff.halvings > 0.0;
        for (side, link) in &mut self.sides {
            if declared(snapshot, *side).is_some() || is_lowered || throttle.max.0 <= FIRST_RATE {
                link.test = None;
            } else if in_use.get(side) == Some(&true) {
                link.test(throttle, now);
            }
        }
        for side in self.sides.keys().copied().collect::<Vec<_>>() {
            let wanted = in_use.get(&side).map_or(0.0, |_| self.limit(side, journal, snapshot, throttle, now).rate);
            self.sides.entry(side).and_modify(|link| link.note_wanted(wanted, now));
        }
    }

    /// The copies that would tell how fast a link is that is being tested.
    pub fn to_watch(&self, journal: &Journal, snapshot: &Snapshot, now: Timestamp) -> Vec<Copy> {
        let test_of = |side: &Side| self.sides.get(side)?.test.as_ref();
        let telling = copies(journal, snapshot).filter(|(active, copy, left)| {
            let is_running = matches!(active.state, StepState::Sent | StepState::Accepted);
            // One that has shown nothing for a whole test never will.
            let is_new = |test: &Test| elapsed(test.began_at.max(active.since), now) < LONGEST_TEST;
            is_running && *left > copy.fetch.0 && sides(copy).iter().filter_map(test_of).any(is_new)
        });
        telling.map(|(_, copy, _)| copy).collect()
    }

    /// The policy's throttle, with the maximum that this link allows.
    fn narrow(&self, throttle: Throttle, side: Side, snapshot: &Snapshot) -> Throttle {
        let measured = self.sides.get(&side).map_or(FIRST_RATE, |link| link.rate);
        let allowed = declared(snapshot, side).map_or(measured, share_of);
        Throttle { max: Rate(allowed.max(throttle.min.0).min(throttle.max.0)), ..throttle }
    }

    /// The same for the fastest link in use.
    pub fn fastest(&self, throttle: Throttle, snapshot: &Snapshot) -> Throttle {
        let narrowed = self.sides.keys().map(|&side| self.narrow(throttle, side, snapshot));
        narrowed.max_by(|a, b| a.max.0.total_cmp(&b.max.0)).unwrap_or(throttle)
    }

    pub fn limit(
        &self,
        side: Side,
        journal: &Journal,
        snapshot: &Snapshot,
        throttle: Throttle,
        now: Timestamp,
    ) -> LinkLimit {
        let (link, declared) = (self.sides.get(&side), declared(snapshot, side));
        let throttle = self.narrow(throttle, side, snapshot);
        // A rate that the link has borne, or that the policy insists on, says as much as a test.
        let speed = declared.or(link.map(Link::speed)).unwrap_or_default().max(throttle.max.0 / FAST.1);
        let rate = throttle.halved(journal.memory.backoff.halvings).0;
        let is_fast = speed >= FAST.0;
        // A leader's average includes the time in which it sent nothing, and all of that would be made up for at once.
        let rate_so_far = if side.1 == RateKey::Leader && !is_fast {
            let step = (speed * BURST.as_secs_f64()).max(3.0 * FETCH.0 as f64);
            let steps = (link.map_or(0.0, |link| link.wanted_bytes(now)) / step).floor() + 1.0;
            // A receiver's average begins with its first fetch, so at first it paces the copy by itself.
            let has_just_begun = self.used_since.is_none_or(|since| elapsed(since, now) < QUOTA_WINDOW);
            // A copy to a broker that we cannot reach may run on, and no step counts what it has sent.
            let is_unseen = || journal.moves.iter().filter_map(ActiveMove::receiver).any(|id| !snapshot.is_up(id));
            rate.min(steps * step / QUOTA_WINDOW.as_secs_f64()).max(if has_just_begun || is_unseen() {
                throttle.min.0
            } else {
                0.0
            })
        } else {
            rate
        };
        // Only two copies at once can show whether it is the receiver that is slow.
        let fewest = if side.1 == RateKey::Leader { 1 } else { 2 };
        LinkLimit {
            rate,
            rate_so_far,
            is_rising: rate_so_far < rate || link.is_some_and(|link| link.test.is_some()),
            copies: if is_fast {
                u32::MAX
            } else {
                ((speed * FETCHES_TAKE.as_secs_f64() / FETCH.0 as f64) as u32).max(fewest)
            },
            is_fast,
        }
    }
}

impl Link {
    /// A copy that was found running has been running at the rate in force.
    fn new(in_force: Option<u64>, now: Timestamp) -> Self {
        let in_force = in_force.map(|rate| rate as f64);
        let wanted = in_force.map(|rate| (Timestamp::MIN, rate)).into_iter().collect();
        let rate = in_force.unwrap_or_default().max(FIRST_RATE);
        Self { rate, speeds: VecDeque::new(), test: None, tested_at: None, used_at: now, wanted }
    }

    fn speed(&self) -> f64 {
        self.speeds.iter().copied().chain(self.test.as_ref().map(|test| test.speed)).fold(0.0, f64::max)
    }

    fn take(&mut self, measured: FetchSpeed, throttle: Throttle, now: Timestamp) {
        let Some(test) = &mut self.test else { return };
        let rate = self.rate.max(throttle.min.0).min(throttle.max.0);
        test.speed = test.speed.max(measured.least.0);
        // At about the speed of the throttle, it may be the throttle that was measured.
        let is_link_full = test.speed * 2.0 <= rate && elapsed(test.began_at, now) >= SHORTEST_TEST;
        test.is_conclusive |= measured.is_precise && (measured.least.0 >= rate * 1.5 || is_link_full);
        let floor = if test.is_conclusive { 0.0 } else { self.rate };
        self.rate = share_of(self.speed()).max(floor);
    }

    fn test(&mut self, throttle: Throttle, now: Timestamp) {
        let has_no_limit = self.speed() >= FAST.0 && self.rate >= throttle.max.0;
        let Some(test) = &mut self.test else {
            let rest = TEST_AGAIN_AFTER[usize::from(self.speeds.len() > 1)];
            if !has_no_limit && self.tested_at.is_none_or(|at| elapsed(at, now) >= rest) {
                self.speeds.drain(..self.speeds.len().saturating_sub(TESTS_KEPT - 1));
                self.test = Some(Test { began_at: now, raised_at: now, speed: 0.0, is_conclusive: false });
            }
            return;
        };
        let lasts = if test.is_conclusive { SHORTEST_TEST } else { LONGEST_TEST };
        if has_no_limit || test.speed > 0.0 && elapsed(test.began_at, now) >= lasts {
            self.speeds.push_back(test.speed);
            (self.test, self.tested_at) = (None, Some(now));
        } else if !test.is_conclusive && elapsed(test.raised_at, now) >= RISE_EVERY {
            test.raised_at = now;
            self.rate = self.rate.max((self.rate.max(throttle.min.0) * 1.1).min(throttle.max.0));
        }
    }

    fn note_wanted(&mut self, speed: f64, now: Timestamp) {
        if self.wanted.back().is_none_or(|&(_, last)| last != speed) {
            self.wanted.push_back((now, speed));
        }
        while self.wanted.get(1).is_some_and(|&(since, _)| elapsed(since, now) >= QUOTA_WINDOW) {
            self.wanted.pop_front();
        }
    }

    /// What its copies were meant to carry within Kafka's window.
    fn wanted_bytes(&self, now: Timestamp) -> f64 {
        let age = |at| elapsed(at, now).min(QUOTA_WINDOW).as_secs_f64();
        let ends = self.wanted.iter().skip(1).map(|&(until, _)| until).chain([now]);
        self.wanted.iter().zip(ends).map(|(&(since, speed), until)| speed * (age(since) - age(until))).sum()
    }
}
