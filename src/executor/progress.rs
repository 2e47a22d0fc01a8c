//! How far a run has come, in bytes.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use jiff::Timestamp;

use crate::model::{
    copies::FETCH,
    ids::BrokerId,
    journal::{ActiveMove, Direction, Journal, MoveIntent, Run},
    plan::Move,
    progress::Progress,
    snapshot::{Partition, Snapshot},
    status::MoveInFlight,
    units::{Bytes, Rate, elapsed, span},
};

/// Throttled copies move in bursts, so speed is judged over this long.
const SPEED_SPAN: Duration = Duration::from_secs(60);
const SHORTEST_SPEED_SPAN: Duration = Duration::from_secs(3);

/// The size of the log that the present step builds.
pub fn copied(active: &ActiveMove, partition: &Partition) -> Bytes {
    let is_new = |broker, future| Some(broker) == active.receiver() && future == active.dirs.is_some();
    partition.logs.iter().find(|log| is_new(log.broker, log.future)).map_or(Bytes(0), |log| log.size_bytes)
}

/// A share of the planned bytes, since the partition may have grown, and a tiered replica may need less than its leader.
fn share_done(planned: &Move, replicas: &[BrokerId], this_step: f64) -> Bytes {
    let steps_done = planned.gained().filter(|broker| replicas.contains(broker)).count();
    let share = (steps_done as f64 + this_step) / planned.gained().count().max(1) as f64;
    Bytes((planned.bytes.0 as f64 * share.min(1.0)) as u64)
}

pub fn progress(run: &Run, moves: &[Move], journal: &Journal, snapshot: &Snapshot) -> Progress {
    let mut progress = Progress::default();
    let own = journal.moves.iter().filter(|active| active.plan == run.plan && active.direction == run.direction);
    let active: BTreeMap<_, _> = own.filter_map(|active| Some((active.position?, active))).collect();
    let partial: BTreeMap<_, _> = run.changes.partial.iter().map(|left| (&left.partition, &left.replicas)).collect();
    for (position, planned) in moves.iter().enumerate().filter(|&(position, _)| !run.skipped.contains(position)) {
        let on_the_way = || match active.get(&position).filter(|_| !run.has_ended(position)) {
            Some(active) => share_done(planned, &active.from, share_copied(active, snapshot)),
            None if partial.is_empty() || run.direction == Direction::Back => Bytes(0),
            None => partial.get(&planned.id()).map_or(Bytes(0), |replicas| share_done(planned, replicas, 0.0)),
        };
        let bytes_done = if run.done.contains(position) { planned.bytes } else { on_the_way() };
        progress.moves_total += 1;
        progress.moves_done += u64::from(run.done.contains(position));
        progress.moves_dropped += u64::from(run.dropped.contains(position));
        progress.moves_in_flight += u64::from(active.contains_key(&position) && !run.has_ended(position));
        progress.bytes_total += if run.dropped.contains(position) { bytes_done } else { planned.bytes };
        progress.bytes_done += bytes_done;
    }
    progress
}

fn share_copied(active: &ActiveMove, snapshot: &Snapshot) -> f64 {
    let Some((_, partition)) = snapshot.find(&active.partition) else { return 0.0 };
    (copied(active, partition).0 as f64 / partition.size_bytes.unwrap_or_default().0.max(1) as f64).min(1.0)
}

/// The steps that Kafka is working on, or may yet take.
pub fn in_flight(journal: &Journal, snapshot: &Snapshot) -> Vec<MoveInFlight> {
    let describe = |active: &ActiveMove| {
        let partition = snapshot.find(&active.partition).map(|(_, partition)| partition);
        let bytes_total = active.receiver().and(partition.and_then(|it| it.size_bytes)).unwrap_or_default();
        MoveInFlight {
            partition: active.partition.clone(),
            from: active.from.clone(),
            to: active.to.clone(),
            bytes_done: partition.map_or(Bytes(0), |partition| copied(active, partition).min(bytes_total)),
            bytes_total,
        }
    };
    journal.moves.iter().filter(|active| active.is_submitted()).map(describe).collect()
}

/// What the moves in flight have yet to copy, and how long that takes at their throttles, to follow a sentence.
pub fn describe_remainder(journal: &Journal, snapshot: &Snapshot) -> String {
    let mut left = BTreeMap::<BrokerId, Bytes>::new();
    for active in journal.moves.iter().filter(|active| active.is_submitted() && active.intent != MoveIntent::Abort) {
        let Some((receiver, (_, partition))) = active.receiver().zip(snapshot.find(&active.partition)) else {
            continue;
        };
        *left.entry(receiver).or_default() += partition.size_bytes.unwrap_or_default() - copied(active, partition);
    }
    let rates = throttles(journal);
    let seconds = left.iter().filter_map(|(broker, bytes)| Some(bytes.0 as f64 / rates.get(broker)?.0.max(1.0)));
    let time = span(Duration::from_secs(seconds.fold(1.0, f64::max) as u64));
    match left.into_values().sum() {
        Bytes(0) => String::new(),
        bytes => format!("; {bytes} is left to copy, which takes about {time}, unless the plan is cancelled"),
    }
}

/// The lowest rate that we hold on each broker.
pub fn throttles(journal: &Journal) -> BTreeMap<BrokerId, Rate> {
    let mut rates = BTreeMap::<BrokerId, Rate>::new();
    for change in journal.changes.rates.iter().filter(|change| change.state.released_at().is_none()) {
        if let Some(&newest) = change.written.last() {
            let lowest = rates.entry(change.broker).or_insert(Rate(f64::INFINITY));
            lowest.0 = lowest.0.min(newest as f64);
        }
    }
    rates
}

/// Estimates the time left from the speed of late. Each move counts as a fetch more, since small ones go by number.
#[derive(Debug, Default)]
pub struct Speedometer(VecDeque<(Timestamp, Bytes)>);

impl Speedometer {
    pub fn seconds_left(&mut self, progress: &Progress, now: Timestamp) -> Option<u64> {
        let work = |bytes: Bytes, moves: u64| bytes + Bytes(moves.saturating_mul(FETCH.0));
        let done = work(progress.bytes_done, progress.moves_done + progress.moves_dropped);
        self.0.push_back((now, done));
        // The wait before a copy begins says nothing of its speed.
        while self.0.get(1).is_some_and(|&(at, done)| elapsed(at, now) >= SPEED_SPAN || done == self.0[0].1) {
            self.0.pop_front();
        }
        let &(since, done_then) = self.0.front()?;
        let (span, gained) = (elapsed(since, now), done - done_then);
        let left = work(progress.bytes_total, progress.moves_total) - done;
        (span >= SHORTEST_SPEED_SPAN && gained > Bytes(0))
            .then(|| (left.0 as f64 / gained.0 as f64 * span.as_secs_f64()).ceil() as u64)
    }
}
