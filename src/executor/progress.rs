//! How far a run has come, in bytes.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use jiff::Timestamp;

use crate::model::{
    ids::BrokerId,
    journal::{ActiveMove, ChangeState, Journal},
    plan::Move,
    progress::Progress,
    snapshot::{Partition, Snapshot},
    status::MoveInFlight,
    units::{Bytes, Rate, elapsed},
};

/// Throttled copies move in bursts, so speed is judged over this long.
const SPEED_SPAN: Duration = Duration::from_secs(60);
const SHORTEST_SPEED_SPAN: Duration = Duration::from_secs(3);

/// The size of the log that the present step builds.
pub fn copied(flight: &ActiveMove, partition: &Partition) -> Bytes {
    let is_new = |broker, future| Some(broker) == flight.receiver() && future == flight.dirs.is_some();
    partition.logs.iter().find(|log| is_new(log.broker, log.future)).map_or(Bytes(0), |log| log.size_bytes)
}

/// A share of the planned bytes, since the partition may have grown, and a tiered replica may need less than its leader.
fn share_done(flight: &ActiveMove, planned: &Move, snapshot: &Snapshot) -> Bytes {
    let Some((_, partition)) = snapshot.find(&flight.partition) else { return Bytes(0) };
    let size = partition.size_bytes.unwrap_or_default().0.max(1);
    let this_step = (copied(flight, partition).0 as f64 / size as f64).min(1.0);
    let steps_done = planned.gained().filter(|broker| flight.from.contains(broker)).count();
    let share = (steps_done as f64 + this_step) / planned.gained().count().max(1) as f64;
    Bytes((planned.bytes.0 as f64 * share.min(1.0)) as u64)
}

pub fn progress(journal: &Journal, moves: &[Move], snapshot: &Snapshot) -> Progress {
    let mut progress = Progress::default();
    let Some(run) = &journal.run else { return progress };
    for (index, planned) in moves.iter().enumerate().filter(|&(index, _)| !run.skipped.contains(index)) {
        progress.moves_total += 1;
        if run.dropped.contains(index) {
            progress.moves_dropped += 1;
            continue;
        }
        progress.bytes_total += planned.bytes;
        if run.done.contains(index) {
            progress.moves_done += 1;
            progress.bytes_done += planned.bytes;
        }
    }
    for flight in &journal.flights {
        if let Some(planned) = flight.index().and_then(|index| moves.get(index)) {
            progress.moves_in_flight += 1;
            progress.bytes_done += share_done(flight, planned, snapshot);
        }
    }
    progress
}

/// The steps that Kafka is working on.
pub fn in_flight(journal: &Journal, snapshot: &Snapshot) -> Vec<MoveInFlight> {
    let describe = |flight: &ActiveMove| {
        let (_, partition) = snapshot.find(&flight.partition)?;
        let bytes_total = flight.receiver().and(partition.size_bytes).unwrap_or_default();
        Some(MoveInFlight {
            partition: flight.partition.clone(),
            from: flight.from.clone(),
            to: flight.to.clone(),
            bytes_done: copied(flight, partition).min(bytes_total),
            bytes_total,
        })
    };
    journal.flights.iter().filter(|flight| flight.is_submitted()).filter_map(describe).collect()
}

/// The lowest rate that we hold on each broker.
pub fn throttles(journal: &Journal) -> BTreeMap<BrokerId, Rate> {
    let mut rates = BTreeMap::<BrokerId, Rate>::new();
    for loan in journal.owed.rates.iter().filter(|loan| !matches!(loan.state, ChangeState::Returning { .. })) {
        if let Some(&newest) = loan.written.last() {
            let lowest = rates.entry(loan.broker).or_insert(Rate(f64::INFINITY));
            lowest.0 = lowest.0.min(newest as f64);
        }
    }
    rates
}

/// Estimates the time left from the speed of late.
#[derive(Debug, Default)]
pub struct Speedometer(VecDeque<(Timestamp, Bytes)>);

impl Speedometer {
    pub fn seconds_left(&mut self, progress: &Progress, now: Timestamp) -> Option<u64> {
        self.0.push_back((now, progress.bytes_done));
        // The wait before a copy begins says nothing of its speed.
        while self.0.get(1).is_some_and(|&(at, done)| elapsed(at, now) >= SPEED_SPAN || done == self.0[0].1) {
            self.0.pop_front();
        }
        let &(since, done_then) = self.0.front()?;
        let (span, gained) = (elapsed(since, now), progress.bytes_done - done_then);
        let left = progress.bytes_total - progress.bytes_done;
        (span >= SHORTEST_SPEED_SPAN && gained > Bytes(0))
            .then(|| (left.0 as f64 / gained.0 as f64 * span.as_secs_f64()).ceil() as u64)
    }
}
