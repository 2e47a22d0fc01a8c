//! Submits the steps whose configs have been read back.

use std::time::Duration;

use jiff::Timestamp;

use super::{
    context::ExecutorReport,
    room,
    throttle::{changes, min_isr, needs},
};
use crate::model::{
    admin::{ThrottleViews, Write},
    journal::{ActiveMove, Journal, StepState},
    snapshot::Snapshot,
    units::elapsed,
};

/// A follower entry that will not go costs a short stall, which is less than a replica too many for good.
const ENTRY_GOES_WITHIN: Duration = Duration::from_secs(30);

/// `views` is what brokers have shown of their configs on this pass.
pub fn submit(
    journal: &mut Journal,
    snapshot: &Snapshot,
    views: &ThrottleViews,
    now: Timestamp,
    report: &mut ExecutorReport,
) {
    let Journal { moves, changes, .. } = journal;
    for active in moves.iter_mut() {
        let Some((_, state)) = snapshot.find(&active.partition) else { continue };
        let partition = active.partition.clone();
        if active.state == StepState::Accepted {
            // A broker forgets the choice of a dir when it restarts.
            let unplaced = active.receiver().filter(|&id| snapshot.is_up(id) && state.log_on(id).is_none());
            report.writes.extend(unplaced.and_then(|_| choose_dir(active)));
            continue;
        }
        let is_ready = || {
            let mut live_sides = needs::sides(active).into_iter().filter(|&(broker, _)| snapshot.is_up(broker));
            live_sides.all(|side| changes::has_rate(changes, views, side))
                && needs::entries(active, snapshot)
                    .into_iter()
                    .all(|it| changes::has_entry(changes, views, snapshot, &partition, it))
                && min_isr::is_ready(active, &changes.min_isr, views, snapshot, now)
        };
        // After a new leader epoch, a follower that is still listed is throttled while writes wait for it.
        let would_stall = || {
            active.receiver().is_none()
                && elapsed(active.since, now) < ENTRY_GOES_WITHIN
                && changes::throttles_a_follower(changes, views, snapshot, &partition)
        };
        if active.state != StepState::Cleared || active.refusal.is_some() || !is_ready() || would_stall() {
            continue;
        }
        active.uncharged = active.receiver().and(state.size_bytes);
        let kept = active.then.as_ref().filter(|_| active.adding().is_some()).unwrap_or(&active.to);
        let leavers = active
            .from
            .iter()
            .filter(|&id| !kept.contains(id) || active.dirs.as_ref().is_some_and(|it| it.broker == *id));
        active.leaving = leavers.filter_map(|&broker| room::volume_of(snapshot, state, broker)).collect();
        active.leaving_bytes = active.leaving.iter().filter_map(|&(id, _)| Some(state.log_on(id)?.size_bytes)).max();
        if let Some(dirs) = &active.dirs {
            report.writes.push(Write::PlaceInDir { partition, broker: dirs.broker, dir: dirs.to.clone() });
            active.enter(StepState::Sent, now);
        } else if active.to == active.from {
            report.writes.push(Write::Elect { partition });
            active.enter(StepState::Electing, now);
        } else {
            report.writes.extend(choose_dir(active));
            let keeps_factor = active.to.len() == active.from.len();
            report.writes.push(Write::Reassign { partition, replicas: active.to.clone(), keeps_factor });
            active.enter(StepState::Sent, now);
            active.unanswered = Some(now);
        }
    }
}

fn choose_dir(active: &ActiveMove) -> Option<Write> {
    Some(Write::PlaceInDir { partition: active.partition.clone(), broker: active.adding()?, dir: active.dir.clone()? })
}
