//! Many small copies go in step, so that they share the saves of the journal.

use std::time::Duration;

use jiff::Timestamp;

use crate::model::{
    copies::{FETCH, MANY_MOVES, is_tiny},
    ids::BrokerId,
    journal::{Journal, StepState},
    snapshot::{Partition, Snapshot},
    units::elapsed,
};

/// A tiny copy that takes longer is stuck, and is not waited for.
const BATCH_ENDS_WITHIN: Duration = Duration::from_secs(5);

/// Moves that start together share their saves, so a batch is topped up only when most of it has ended, or on a pass
/// that starts the next step of many.
pub fn is_batch_in_flight(journal: &Journal, snapshot: &Snapshot) -> bool {
    let is_small = |id| snapshot.find(id).and_then(|(_, it)| it.size_bytes).is_some_and(|size| size < FETCH);
    let moving = journal.moves.iter().filter(|it| it.blocked.is_none() && it.waits_for(snapshot).next().is_none());
    let (resting, busy): (Vec<_>, Vec<_>) =
        moving.filter(|it| is_small(&it.partition)).partition(|it| it.state == StepState::Resting);
    resting.len() <= MANY_MOVES && resting.len() + busy.len() > MANY_MOVES
}

/// Brokers open a batch's logs one by one. To follow each few as they come would cost saves on every pass.
pub fn is_batch_ending(journal: &Journal, snapshot: &Snapshot, now: Timestamp) -> bool {
    let batch: Vec<_> = recent_copies(journal, snapshot, now).map(|(_, it)| it).filter(|it| is_tiny(it)).collect();
    batch.len() > MANY_MOVES && batch.iter().any(|partition| partition.moving.is_some())
}

/// Brokers open about a thousand logs a second, and reading the cluster meanwhile only slows them down.
pub fn time_to_open_logs(journal: &Journal, snapshot: &Snapshot, now: Timestamp) -> Duration {
    if journal.moves.iter().any(|active| active.state == StepState::Cleared) {
        return Duration::ZERO;
    }
    let unopened = recent_copies(journal, snapshot, now).filter(|(receiver, it)| it.log_on(*receiver).is_none());
    Duration::from_millis(unopened.count() as u64)
}

/// The receiver and the partition of each copy that was submitted a moment ago.
fn recent_copies<'a>(
    journal: &'a Journal,
    snapshot: &'a Snapshot,
    now: Timestamp,
) -> impl Iterator<Item = (BrokerId, &'a Partition)> {
    let recent = journal.moves.iter().filter(move |it| it.is_submitted() && elapsed(it.since, now) < BATCH_ENDS_WITHIN);
    recent.filter_map(|active| Some((active.receiver()?, snapshot.find(&active.partition)?.1)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{
        ids::{PartitionId, TopicName},
        journal::ActiveMove,
        plan::Kind,
        snapshot::{ReplicaLog, Topic},
        units::{Bytes, Rate, after},
    };

    #[test]
    fn the_pause_is_for_every_log_still_to_be_opened_on_whichever_pass_it_was_asked_for() {
        let (topic, start, [old, new]) = (TopicName::from("orders"), Timestamp::UNIX_EPOCH, [0, 1].map(BrokerId));
        let copy = |index| ActiveMove {
            to: vec![old, new],
            state: StepState::Accepted,
            ..ActiveMove::new("plan".into(), Kind::Drain, PartitionId::new(&topic, index), vec![old], start)
        };
        let log = ReplicaLog { broker: new, size_bytes: Bytes(0), dir: 0, future: false, bytes_out_per_sec: Rate(0.0) };
        let partition = |index| Partition {
            partition: index,
            logs: (index < 300).then(|| log.clone()).into_iter().collect(),
            ..Partition::default()
        };
        let journal = Journal { moves: (0..1000).map(copy).collect(), ..Journal::default() };
        let snapshot = Snapshot::new(Vec::new(), vec![Topic::new(topic.clone(), (0..1000).map(partition).collect())]);
        let pause = |later| time_to_open_logs(&journal, &snapshot, after(start, later));
        assert_eq!(
            [Duration::from_secs(1), BATCH_ENDS_WITHIN].map(pause),
            [Duration::from_millis(700), Duration::ZERO]
        );
    }
}
