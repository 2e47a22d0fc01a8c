//! Timers of the moves in flight. They need not survive a restart, since starting them anew only makes us wait longer.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;

use super::{context::Context, exit::MoveEnd, progress::copied};
use crate::model::{
    ids::{BrokerId, PartitionId, PlanName, named},
    journal::ActiveMove,
    snapshot::Partition,
    units::{Bytes, elapsed, span},
};

/// How long metadata may disagree with the controller before we believe it.
pub const METADATA_LAG: Duration = Duration::from_secs(15);
/// A restart of each of three brokers. With more, and no progress, they are in a crash loop.
const MOST_CHANGES: u32 = 6;

#[derive(Debug, Default)]
pub struct Watches {
    pub moves: BTreeMap<PartitionId, Watch>,
    /// Since when a plan has had no move in flight, and none that can start, though no gate holds it.
    pub stuck_since: Option<(PlanName, Timestamp)>,
}

#[derive(Debug, Default)]
pub struct Watch {
    /// The smallest gap to the leader so far, and when it was reached. Size alone would mislead: a copy that falls
    /// ever further behind still grows.
    closest: Option<(Bytes, Timestamp)>,
    /// The brokers that were down at the last read, and whether the copy lacked a source.
    absent: (Vec<BrokerId>, bool),
    /// The smallest gap ever, when it was reached, and how often brokers have gone or returned since.
    record: Option<(Bytes, Timestamp, u32)>,
    /// Whether the gap narrowed at the last read.
    pub has_gained: bool,
    pub unexplained_since: Option<Timestamp>,
    /// Since when its step has been cleared, and not taken by Kafka.
    pub trying_since: Option<Timestamp>,
    /// Since when its own brokers have kept its next step from starting.
    pub stuck_since: Option<Timestamp>,
    /// The end of the leader's log at an earlier read.
    pub leader_end: Option<(BrokerId, i64, Timestamp)>,
    /// Whether the new replica has been seen on this pass to have reached it.
    pub is_caught_up: bool,
    /// What its new coordinator has answered on this pass.
    pub has_loaded: Option<bool>,
}

impl Watch {
    pub fn is_unexplained_for_long(&mut self, now: Timestamp) -> bool {
        self.unexplained_for(now) >= METADATA_LAG
    }

    pub fn unexplained_for(&mut self, now: Timestamp) -> Duration {
        elapsed(*self.unexplained_since.get_or_insert(now), now)
    }

    /// Why the copy is given up, if it is.
    pub fn stall(&mut self, active: &ActiveMove, partition: &Partition, context: &Context) -> Option<MoveEnd> {
        let (now, deadline) = (context.now, context.settings.execution.stall_deadline);
        self.has_gained = false;
        let down: Vec<BrokerId> = active.to.iter().copied().filter(|&id| !context.snapshot.is_up(id)).collect();
        let is_kept = |broker: &&BrokerId| active.then.as_ref().is_none_or(|then| then.contains(broker));
        if let Some(broker) = down.iter().filter(is_kept).find(|broker| context.lost.contains(broker)) {
            return Some(MoveEnd::Failed(format!("broker {broker} is lost")));
        }
        // A leader that has just died is still listed, but has no log to measure the gap to.
        let has_source = partition.leader().is_some_and(|leader| partition.log_on(leader).is_some());
        let down: Vec<BrokerId> = down.iter().filter(is_kept).copied().collect();
        let any_down = !down.is_empty() || !has_source;
        // A broker that goes has the whole deadline to return. The gap grows meanwhile, so the copy is then judged afresh.
        let absent = (down.clone(), !has_source);
        let has_changed = self.absent != absent;
        if has_changed {
            (self.absent, self.closest) = (absent, None);
        }
        let gap = partition.size_bytes.unwrap_or_default() - copied(active, partition);
        let (closest, at) = self.closest.get_or_insert((gap, now));
        if gap < *closest && !any_down {
            (*closest, *at, self.has_gained) = (gap, now, true);
        }
        let (smallest, reached_at, changes) = self.record.get_or_insert((gap, now, 0));
        *changes += u32::from(has_changed);
        if gap < *smallest && !any_down {
            (*smallest, *reached_at, *changes) = (gap, now, 0);
        }
        if *changes > MOST_CHANGES && any_down && elapsed(*reached_at, now) >= deadline * 2 {
            return Some(MoveEnd::Failed(format!("its brokers have kept restarting for {}", span(deadline * 2))));
        }
        if elapsed(*at, now) < deadline {
            return None;
        }
        let stalled = format!("its copy made no progress for {}", span(deadline));
        Some(match down[..] {
            [] if any_down => MoveEnd::Failed(format!("{stalled} while the partition was offline")),
            [] => MoveEnd::StalledOrRefused(format!("{stalled}, {gap} behind its leader")),
            _ => MoveEnd::Failed(format!("{stalled} with {} down", named(&down))),
        })
    }
}
