//! Follows a move between two log dirs of a broker. Kafka never lists one: its second log is all that shows.

use super::{
    context::{Context, ExecutorReport},
    exit::{MoveEnd, record},
    room,
    watch::Watch,
};
use crate::model::{
    admin::Write,
    journal::{ActiveMove, Journal, MoveIntent, StepState},
    plan::DirMove,
    snapshot::{LogDir, Partition},
};

/// Returns how it has ended, if it has.
pub fn follow(
    active: &mut ActiveMove,
    dirs: &DirMove,
    partition: &Partition,
    watch: &mut Watch,
    journal: &mut Journal,
    context: &Context,
    report: &mut ExecutorReport,
) -> Option<MoveEnd> {
    let now = context.now;
    if !partition.replicas.contains(&dirs.broker) {
        return Some(MoveEnd::taken_over());
    }
    let has_failed = |dir: &LogDir| dir.failed && dir.path == dirs.from;
    let source_failed = context.snapshot.broker(dirs.broker).is_some_and(|it| it.log_dirs.iter().any(has_failed));
    if source_failed && partition.log_on(dirs.broker).is_none() {
        return Some(MoveEnd::Failed(format!("{} on broker {} has failed", dirs.from, dirs.broker)));
    }
    let building = partition.logs.iter().any(|log| log.broker == dirs.broker && log.future);
    let cancelling = active.state == StepState::Cancelling;
    if building && active.state == StepState::Sent {
        active.enter(StepState::Accepted, now);
    }
    match room::dir_of(context.snapshot, partition, dirs.broker).filter(|_| !building) {
        Some(dir) if dir.path == dirs.to => {
            let size = partition.size_bytes.unwrap_or_default();
            journal.memory.bytes_moved += size;
            active
                .leaving
                .iter()
                .for_each(|&(id, volume)| room::note_freed(&mut journal.memory, id, volume, size, now));
            (active.state, active.has_changed) = (StepState::Accepted, true);
            Some(MoveEnd::Done)
        }
        Some(_) if cancelling => Some(MoveEnd::Stopped),
        Some(_) if !watch.is_unexplained_for_long(now) => None,
        Some(_) if active.state == StepState::Sent => {
            (active.state, active.uncharged, watch.unexplained_since) = (StepState::Cleared, None, None);
            None
        }
        Some(_) => Some(MoveEnd::StalledOrRefused(format!("broker {} gave up the move between its dirs", dirs.broker))),
        None => {
            watch.unexplained_since = None;
            match watch.stall(active, partition, context) {
                // With its broker or its log gone there is nothing to cancel.
                Some(_) if cancelling && !building => return Some(MoveEnd::Stopped),
                None if !cancelling && active.intent == MoveIntent::Abort => active.enter(StepState::Cancelling, now),
                Some(failure) if !cancelling => {
                    record(active, &failure, journal, now, &mut report.notices);
                    active.intent = MoveIntent::Abort;
                    active.enter(StepState::Cancelling, now);
                }
                _ => {}
            }
            if active.state == StepState::Cancelling && building {
                let (partition, dir) = (active.partition.clone(), dirs.from.clone());
                report.writes.push(Write::PlaceInDir { partition, broker: dirs.broker, dir });
            }
            None
        }
    }
}
