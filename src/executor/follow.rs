//! Follows each move in flight, step by step, until it has ended or has been taken out of our hands.

use std::time::Duration;

use super::{
    batch::is_batch_ending,
    context::{Context, ExecutorReport},
    dirs,
    exit::{self, MoveEnd, finish},
    remade::Orphans,
    room, split,
    watch::{Watch, Watches},
};
use crate::model::{
    admin::{LogEnds, Write},
    coordinators::{Coordinator, CoordinatorAnswers, CoordinatorQuery},
    copies::is_tiny,
    ids::{BrokerId, PartitionId},
    journal::{ActiveMove, DaySpend, Journal, MoveIntent, StepState},
    snapshot::{Partition, Snapshot, Storage, Topic},
    units::{elapsed, span},
};

/// Past this, a leader that has not been elected is left to later `Leadership` work.
const ELECTION_DEADLINE: Duration = Duration::from_secs(60);
/// Where believing metadata too soon could cost a partition a replica.
const LONGEST_METADATA_LAG: Duration = Duration::from_secs(60);

pub fn follow(
    journal: &mut Journal,
    watches: &mut Watches,
    (ends, coordinators): (&LogEnds, &CoordinatorAnswers),
    context: &Context,
    report: &mut ExecutorReport,
) {
    let mut earlier = std::mem::take(&mut watches.moves);
    let orphans = Orphans::of(journal, context);
    let batch_is_ending = is_batch_ending(journal, context.snapshot, context.now);
    // The others stay in the journal meanwhile, since a repair counts the room that they take.
    for _ in 0..journal.moves.len() {
        let mut active = journal.moves.remove(0);
        let watch = earlier.remove(&active.partition).unwrap_or_default();
        let watch = watches.moves.entry(active.partition.clone()).or_insert(watch);
        let end = match exit::find(&active, context) {
            Some((topic, partition)) => {
                split::note_log_ends(watch, &mut active, partition, ends, context);
                watch.has_loaded = coordinators.get(&active.partition).copied();
                Follower { active: &mut active, watch, topic, partition, context, journal, report, batch_is_ending }
                    .follow()
            }
            None => (!orphans.awaits(&active)).then(MoveEnd::deleted),
        };
        if matches!(active.state, StepState::Accepted | StepState::Cancelling) {
            charge(&mut active, journal, context);
        }
        match end {
            Some(end) => {
                let repair = orphans.repair(&active, journal, context);
                finish(active, end, journal, context, report);
                journal.moves.extend(repair);
            }
            None => journal.moves.push(active),
        }
    }
    watches.moves.retain(|id, _| journal.moves.iter().any(|active| active.partition == *id));
}

/// The new coordinators that moves wait for.
pub fn coordinator_query(journal: &Journal, snapshot: &Snapshot) -> CoordinatorQuery {
    let is_awaited =
        |it: &&ActiveMove| it.state == StepState::Warming && Coordinator::of(&it.partition.topic).is_some();
    let with_leader =
        |active: &ActiveMove| Some((active.partition.clone(), snapshot.find(&active.partition)?.1.leader()?));
    journal.moves.iter().filter(is_awaited).filter_map(with_leader).filter(|&(_, id)| snapshot.is_up(id)).collect()
}

/// A step counts against the day's budget once, when Kafka has taken it.
fn charge(active: &mut ActiveMove, journal: &mut Journal, context: &Context) {
    if let Some(bytes) = active.uncharged.take() {
        let day = context.gates.today;
        journal.memory.spent = Some(DaySpend { day, bytes: journal.memory.spent_on(day) + bytes });
    }
}

/// Each method returns how the move has ended, if it has.
struct Follower<'a> {
    active: &'a mut ActiveMove,
    watch: &'a mut Watch,
    topic: &'a Topic,
    partition: &'a Partition,
    context: &'a Context<'a>,
    journal: &'a mut Journal,
    report: &'a mut ExecutorReport,
    /// The last tiny copies of a batch are about to end, so those that have ended wait to go on together.
    batch_is_ending: bool,
}

impl Follower<'_> {
    fn follow(&mut self) -> Option<MoveEnd> {
        if !matches!(self.active.state, StepState::Cleared | StepState::Sent) {
            self.watch.trying_since = None;
        }
        self.settle_replacement();
        match (self.active.state, self.active.dirs.clone()) {
            (StepState::Resting | StepState::Cleared, _) => self.between_steps(),
            (StepState::Electing, _) => self.elect(),
            (StepState::Warming, _) => self.is_warm().then_some(MoveEnd::Done),
            (_, Some(dirs)) => {
                dirs::follow(self.active, &dirs, self.partition, self.watch, self.journal, self.context, self.report)
            }
            _ if self.active.is_listed(self.partition) => self.listed(),
            _ if self.may_be_a_stale_list() => None,
            _ if self.partition.moving.is_none() && self.partition.replicas == self.active.to => self.complete_step(),
            _ => self.neither_listed_nor_complete(),
        }
    }

    fn in_state_for(&self) -> Duration {
        elapsed(self.active.since, self.context.now)
    }

    /// A coordinator that cannot be asked gets as long as a leader on shared storage.
    fn is_warm(&self) -> bool {
        let execution = &self.context.settings.execution;
        self.in_state_for()
            >= match self.watch.has_loaded {
                Some(true) if self.active.storage != Storage::Shared => Duration::ZERO,
                Some(false) => execution.stall_deadline,
                Some(true) | None => execution.warm_up,
            }
    }

    /// Metadata can go on showing the old and the new replicas together after the controller has stopped listing the
    /// step. That says nothing of how it ended, even where it is the very list that a step which only adds would leave.
    fn may_be_a_stale_list(&mut self) -> bool {
        let (active, partition) = (&*self.active, self.partition);
        let is_long_list = partition.moving.is_none()
            && active.storage != Storage::Shared
            && active.from.iter().chain(&active.to).all(|broker| partition.replicas.contains(broker))
            && partition.replicas.iter().all(|broker| active.from.contains(broker) || active.to.contains(broker));
        let Some(new) = active.adding().filter(|_| is_long_list) else { return false };
        let looks_complete = partition.replicas == active.to && partition.isr().contains(&new);
        match (looks_complete, active.state) {
            (true, StepState::Cancelling) => !self.watch.is_unexplained_for_long(self.context.now),
            (true, _) => false,
            (false, _) => self.watch.unexplained_for(self.context.now) < LONGEST_METADATA_LAG,
        }
    }

    /// A target that was sent over our own has either been taken, or the earlier one stands.
    fn settle_replacement(&mut self) {
        let active = &mut *self.active;
        if self.partition.target().eq(active.to.iter().copied()) {
            active.replaced = None;
        } else if !active.may_land_late(self.context.now)
            && let Some(first) = active.replaced.take()
        {
            active.then = Some(std::mem::replace(&mut active.to, first));
            active.unanswered = None;
        }
    }

    fn between_steps(&mut self) -> Option<MoveEnd> {
        let (active, now) = (&mut *self.active, self.context.now);
        if let Some(why) = active.refusal.take() {
            return Some(MoveEnd::StalledOrRefused(why));
        }
        // A repair may have to wait for the very reassignment whose result it repairs.
        let is_arriving =
            active.intent == MoveIntent::Repair && self.partition.target().eq(active.from.iter().copied());
        if is_arriving || self.partition.moving.is_none() && self.partition.replicas == active.from {
            self.watch.unexplained_since = None;
        } else if self.partition.moving.is_some() || self.watch.is_unexplained_for_long(now) {
            return Some(MoveEnd::taken_over());
        }
        let deadline = self.context.settings.execution.stall_deadline;
        if active.state == StepState::Cleared && elapsed(*self.watch.trying_since.get_or_insert(now), now) >= deadline {
            self.watch.trying_since = None;
            return Some(MoveEnd::Failed(format!(
                "Kafka did not take its configs or its request in {}",
                span(deadline)
            )));
        }
        let is_unwanted = match active.intent {
            MoveIntent::Abort => true,
            MoveIntent::Finish => !active.is_between_halves() && !active.is_short_of_replicas(),
            MoveIntent::Planned | MoveIntent::Restore | MoveIntent::Repair => false,
        };
        is_unwanted.then_some(MoveEnd::Stopped)
    }

    fn listed(&mut self) -> Option<MoveEnd> {
        let (active, context) = (&mut *self.active, self.context);
        self.watch.unexplained_since = None;
        if active.state == StepState::Sent {
            active.unanswered = None;
            active.enter(StepState::Accepted, context.now);
        }
        let stall = self.watch.stall(active, self.partition, context);
        if self.watch.has_gained {
            active.blocked = None;
        }
        let is_unwanted = active.state == StepState::Cancelling || active.intent == MoveIntent::Abort;
        // Kafka would complete it when a replica that stays returns, which may then lead with only the high watermark.
        let risks_records = active.is_between_halves()
            && self.partition.leader().is_some_and(|leader| !active.to.contains(&leader))
            && active.to.iter().any(|broker| !self.partition.isr().contains(broker));
        if (is_unwanted || risks_records) && exit::can_cancel(active, self.topic, self.partition, context) {
            active.blocked = None;
            exit::cancel(active, self.partition, self.journal, context, self.report);
            return None;
        }
        // What can be done about a move that has stalled is judged again for as long as it waits for a broker.
        let waits = active.waits_for(context.snapshot).next().is_some();
        let is_redirected = active.state == StepState::Cancelling && active.intent == MoveIntent::Repair;
        if stall.is_some() || is_redirected || active.blocked.is_some() && waits {
            return stall.or(Some(MoveEnd::Stopped));
        }
        self.leave_the_dead_behind();
        None
    }

    /// Most versions of Kafka complete no reassignment while a replica that stays is out of sync. If that replica was
    /// to go in the second one anyway, the second is sent over the first.
    fn leave_the_dead_behind(&mut self) {
        let (active, partition, context) = (&mut *self.active, self.partition, self.context);
        let Some(then) = active.then.clone().filter(|then| then.len() < active.to.len()) else { return };
        let is_due = active.state == StepState::Accepted
            && self.topic.fixed().is_none()
            && self.watch.is_caught_up
            && !active.is_between_halves()
            && !active.may_land_late(context.now)
            && active.to.iter().all(|broker| match then.contains(broker) {
                true => context.is_in_sync(partition, *broker),
                false => !partition.isr().contains(broker),
            });
        if is_due {
            active.replaced = Some(std::mem::replace(&mut active.to, then.clone()));
            (active.then, active.unanswered) = (None, Some(context.now));
            let partition = active.partition.clone();
            self.report.writes.push(Write::Reassign { partition, replicas: then, keeps_factor: false });
        }
    }

    fn complete_step(&mut self) -> Option<MoveEnd> {
        let now = self.context.now;
        // The next read may come from a broker that has yet to see it.
        if self.active.state == StepState::Sent {
            (self.active.unanswered, self.watch.unexplained_since) = (None, None);
            self.active.enter(StepState::Accepted, now);
        }
        // A cancel that arrives late would hit the next step.
        if self.active.state == StepState::Cancelling && self.active.may_land_late(now) {
            return None;
        }
        // A step that has removed a replica has started a leader epoch, so its follower entry must go at once.
        let only_adds =
            self.active.adding().is_some() && self.active.from.iter().all(|broker| self.active.to.contains(broker));
        if self.batch_is_ending && only_adds && is_tiny(self.partition) {
            return None;
        }
        if self.active.storage == Storage::Shared {
            return self.complete_on_shared_storage();
        }
        charge(self.active, self.journal, self.context);
        let (active, memory) = (&mut *self.active, &mut self.journal.memory);
        let size = self.partition.size_bytes.unwrap_or_default();
        if active.adding().is_some() {
            memory.bytes_moved += size;
        } else {
            active.then = None;
        }
        for &(broker, volume) in active.leaving.iter().filter(|(broker, _)| !active.to.contains(broker)) {
            room::note_freed(memory, broker, volume, active.leaving_bytes.unwrap_or_default().max(size), now);
        }
        memory.last_moved_at = Some(now);
        active.from.clone_from(&active.to);
        active.forget_step();
        (active.since, active.has_changed, active.blocked) = (now, true, None);
        let (leader_end, is_caught_up) = (self.watch.leader_end, self.watch.is_caught_up);
        *self.watch = Watch::default();
        (self.watch.leader_end, self.watch.is_caught_up) = (leader_end, is_caught_up);
        if active.from != active.goal {
            return self.between_steps();
        }
        active.enter(StepState::Electing, now);
        self.elect()
    }

    /// The replicas look finished before there is a leader, and an election would name it before it can serve.
    fn complete_on_shared_storage(&mut self) -> Option<MoveEnd> {
        if self.partition.leader().is_some_and(|leader| self.active.to.contains(&leader)) {
            self.journal.memory.last_moved_at = Some(self.context.now);
            self.active.from.clone_from(&self.active.to);
            self.active.has_changed = true;
            self.active.enter(StepState::Warming, self.context.now);
        } else if self.in_state_for() >= self.context.settings.execution.stall_deadline {
            return Some(MoveEnd::StalledOrRefused("its new leader never began to serve".into()));
        }
        None
    }

    fn elect(&mut self) -> Option<MoveEnd> {
        let preferred = self.active.goal.first().filter(|_| self.topic.diskless.is_none());
        let Some(&preferred) = preferred else { return Some(MoveEnd::Done) };
        if self.partition.leader() == Some(preferred) || self.context.rules.demote.contains(&preferred) {
            self.journal.memory.last_moved_at = Some(self.context.now);
            if Coordinator::of(&self.topic.name).is_none() {
                return Some(MoveEnd::Done);
            }
            self.active.enter(StepState::Warming, self.context.now);
            return None;
        }
        if self.partition.moving.is_some() {
            return Some(MoveEnd::taken_over());
        }
        if self.in_state_for() >= ELECTION_DEADLINE {
            return Some(MoveEnd::Dropped(format!(
                "its replicas are in place, but broker {preferred} could not be elected"
            )));
        }
        if !self.context.is_in_sync(self.partition, preferred) {
            // It comes back into the ISR at the high watermark, so it must first be seen to reach the leader's log end.
            self.active.newcomer = Some(preferred);
        } else if self.partition.replicas == self.active.goal
            && (self.active.newcomer.is_none() || self.watch.is_caught_up)
            && !self.journal.changes.lists_a_follower_of(&self.active.partition)
            && !self.awaits_another_coordinator()
        {
            self.report.writes.push(Write::Elect { partition: self.active.partition.clone() });
        }
        None
    }

    /// A step that is one reassignment ends without having waited for its turn.
    fn awaits_another_coordinator(&self) -> bool {
        let is_coordinator = |id: &PartitionId| Coordinator::of(&id.topic).is_some();
        let is_elected = |write: &Write| matches!(write, Write::Elect { partition } if is_coordinator(partition));
        is_coordinator(&self.active.partition)
            && (self.report.writes.iter().any(is_elected)
                || self.journal.moves.iter().any(|it| it.state == StepState::Warming && is_coordinator(&it.partition)))
    }

    /// Metadata lags, a request was lost or is late, the move was cancelled, or someone else has moved the partition.
    fn neither_listed_nor_complete(&mut self) -> Option<MoveEnd> {
        let (active, now, replicas) = (&mut *self.active, self.context.now, &self.partition.replicas);
        let is_old = |broker: &BrokerId| active.from.contains(broker);
        let as_before =
            self.partition.moving.is_none() && replicas.len() == active.from.len() && replicas.iter().all(is_old);
        let is_cancelled = active.state == StepState::Cancelling && as_before;
        if is_cancelled && active.replaced.is_none() {
            active.unanswered = None;
        }
        let is_reordered = as_before && *replicas != active.from;
        // Our own target with other replicas added may be on a topic made again, which metadata has yet to show.
        let is_anothers = self.partition.moving.is_some() && !self.partition.target().eq(active.to.iter().copied());
        let is_plain = is_anothers || is_cancelled && is_reordered && !active.is_between_halves();
        if !(is_plain || self.watch.is_unexplained_for_long(now)) || active.may_land_late(now) {
            return None;
        }
        if active.state == StepState::Sent && *replicas == active.from && as_before {
            self.watch.unexplained_since = None;
            (active.state, active.unanswered, active.uncharged) = (StepState::Cleared, None, None);
            return self.between_steps();
        }
        if !is_cancelled {
            return Some(MoveEnd::taken_over());
        }
        // A cancel brings back the set of replicas, but not their order.
        let order = std::mem::replace(&mut active.from, replicas.clone());
        active.forget_step();
        active.since = now;
        *self.watch = Watch::default();
        if is_reordered && active.intent != MoveIntent::Repair && !active.is_between_halves() {
            (active.goal, active.intent) = (order, MoveIntent::Restore);
        }
        self.between_steps()
    }
}
