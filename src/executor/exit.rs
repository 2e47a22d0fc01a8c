//! The one way in which a move ends, and what the journal keeps of that.

use jiff::Timestamp;

use super::{
    context::{Context, ExecutorReport},
    progress::copied,
    repair, room,
};
use crate::model::{
    admin::Write,
    ids::{BrokerId, PartitionId, named},
    journal::{ActiveMove, Direction, Journal, MoveIntent, SetAside, StepState},
    snapshot::{Partition, Topic},
    status::Notice,
    units::Rate,
};

/// Bounds the journal. Past it the oldest entry is forgotten, and its partition gets another try.
const REMEMBERED_FAILURES: usize = 500;
/// Bounds the events of a pass on which a large topic is found deleted.
const NOTICES_PER_PASS: usize = 10;

#[derive(Clone, Debug, PartialEq)]
pub enum MoveEnd {
    Done,
    /// It is no longer wanted, and ends where it is.
    Stopped,
    /// A rollback finds nothing to undo.
    NotNeeded,
    /// A rule says that the partition is not ours to move any more.
    LeftAlone(String),
    /// It cannot be done now. A later plan may try again.
    Dropped(String),
    /// It failed through no fault of the partition.
    Failed(String),
    /// With all its brokers up. The second time, the partition is set aside.
    StalledOrRefused(String),
    TooBusy {
        why: String,
        throttle: Rate,
    },
}

impl MoveEnd {
    pub fn taken_over() -> Self {
        Self::LeftAlone("someone else has changed or cancelled its reassignment".into())
    }

    pub fn deleted() -> Self {
        Self::LeftAlone("its topic was deleted".into())
    }

    fn why(&self) -> Option<&String> {
        match self {
            Self::Done | Self::Stopped | Self::NotNeeded => None,
            Self::LeftAlone(why) | Self::Dropped(why) | Self::Failed(why) => Some(why),
            Self::StalledOrRefused(why) | Self::TooBusy { why, .. } => Some(why),
        }
    }
}

enum Exit {
    Ended,
    /// Kafka still has its step, which can be taken back.
    Cancelling(MoveIntent),
    /// Kafka still has its step, and taking that back could cost the partition its data.
    CannotCancel(String),
    /// The partition has too few or too many replicas.
    NeedsRepair,
    /// A write of it may yet reach Kafka.
    Unanswered,
}

/// Takes a move that is out of the journal, and puts it back unless it leaves the partition whole and Kafka idle.
pub fn finish(
    mut active: ActiveMove,
    end: MoveEnd,
    journal: &mut Journal,
    context: &Context,
    report: &mut ExecutorReport,
) {
    let (now, found) = (context.now, find(&active, context));
    let exit = exit(&active, found, journal, context);
    let is_news = active.blocked.is_none() && matches!(active.intent, MoveIntent::Planned | MoveIntent::Finish);
    if is_news {
        record(&active, &end, journal, now, &mut report.notices);
    }
    note_changes(&active, is_news && end == MoveEnd::Done, journal);
    if let Some(destination) = active.adding().filter(|_| end.why().is_some()) {
        active.avoid.retain(|&broker| broker != destination);
        active.avoid.push(destination);
    }
    match exit {
        Exit::Ended => return,
        Exit::Unanswered => active.intent = MoveIntent::Abort,
        Exit::Cancelling(intent) => {
            (active.intent, active.blocked) = (intent, None);
            if let Some((_, partition)) = found {
                cancel(&mut active, partition, journal, context, report);
            }
        }
        Exit::CannotCancel(cure) => {
            if active.blocked.is_none() {
                let why = end.why().map_or("it is no longer wanted", String::as_str);
                let message = format!("the move of {} cannot end: {why}; {cure}", active.partition);
                report.notices.push(Notice::warning("MoveStalled", message.clone()));
                active.blocked = Some(message);
            }
            if active.intent == MoveIntent::Planned {
                active.intent = MoveIntent::Finish;
            }
        }
        Exit::NeedsRepair => {
            if let Some((_, partition)) = found.filter(|(_, partition)| partition.moving.is_none()) {
                active.from.clone_from(&partition.replicas);
            }
            if active.state != StepState::Resting {
                active.since = now;
            }
            let has_tried = active.state != StepState::Resting && active.intent == MoveIntent::Repair;
            active.forget_step();
            if let Some(why) = end.why().filter(|_| has_tried) {
                repair::block(&mut active, why, &mut report.notices);
            }
            active.intent = MoveIntent::Repair;
        }
    }
    journal.moves.push(active);
}

/// The move's partition, unless its topic has been deleted.
pub fn find<'a>(active: &ActiveMove, context: &Context<'a>) -> Option<(&'a Topic, &'a Partition)> {
    let found = context.snapshot.find(&active.partition);
    found.filter(|(topic, _)| active.topic_id.is_none() || topic.id == active.topic_id)
}

fn exit(active: &ActiveMove, found: Option<(&Topic, &Partition)>, journal: &Journal, context: &Context) -> Exit {
    if let Some((topic, partition)) = found.filter(|(_, partition)| active.is_listed(partition)) {
        return match can_cancel(active, topic, partition, context) {
            true => Exit::Cancelling(if active.intent == MoveIntent::Repair {
                MoveIntent::Repair
            } else {
                MoveIntent::Abort
            }),
            false if can_redirect(active, topic, partition, journal, context) => Exit::Cancelling(MoveIntent::Repair),
            false => Exit::CannotCancel(cure(active, partition, context)),
        };
    }
    if active.may_land_late(context.now) {
        return Exit::Unanswered;
    }
    // Someone else's reassignment may yet be cancelled. Replicas that someone has chosen are theirs.
    let is_ours = |partition: &Partition| {
        let own = || partition.replicas.iter().filter(|broker| !partition.adding().contains(broker));
        own().count() == active.from.len() && own().all(|broker| active.from.contains(broker))
    };
    let has_wrong_count = active.is_short_of_replicas() || active.has_too_many_replicas();
    if has_wrong_count && found.is_some_and(|(topic, partition)| is_ours(partition) && topic.fixed().is_none()) {
        Exit::NeedsRepair
    } else {
        Exit::Ended
    }
}

/// Kafka never checks this, and with ZooKeeper a cancel can delete the only copy in sync. One of a step that
/// only removes replicas deletes nothing, but with no replica in sync it would elect uncleanly.
pub fn can_cancel(active: &ActiveMove, topic: &Topic, partition: &Partition, context: &Context) -> bool {
    let in_sync = active.from.iter().filter(|&&broker| context.is_in_sync(partition, broker));
    in_sync.count() >= active.adding().map_or(1, |_| topic.needed_in_sync(active.from.len()))
}

/// Under min ISR, a cancel is only worth its risk if it takes nothing out of the ISR, and another copy can follow.
fn can_redirect(
    active: &ActiveMove,
    topic: &Topic,
    partition: &Partition,
    journal: &Journal,
    context: &Context,
) -> bool {
    let is_in_sync = |&broker: &BrokerId| context.is_in_sync(partition, broker);
    let mut staying = active.from.iter().filter(|broker| active.goal.contains(broker));
    active.adding().is_some_and(|destination| !partition.isr().contains(&destination))
        && active.from.iter().any(is_in_sync)
        && staying.all(|broker| is_in_sync(broker) || context.is_given_up(*broker))
        && repair::destination(active, &active.from, topic, partition, journal, context).is_some()
}

fn cure(active: &ActiveMove, partition: &Partition, context: &Context) -> String {
    let behind: Vec<_> = partition.replicas.iter().filter(|&&id| !context.is_in_sync(partition, id)).collect();
    format!(
        "it is not cancelled, since too few of its old replicas {:?} are in sync; bring {} back in sync, or list the \
         brokers that are gone for good in brokers.drain and add one that can take it",
        active.from.iter().map(|broker| broker.0).collect::<Vec<_>>(),
        named(behind)
    )
}

/// Sends a cancel, unless an earlier write could still arrive after it.
pub fn cancel(
    active: &mut ActiveMove,
    partition: &Partition,
    journal: &mut Journal,
    context: &Context,
    report: &mut ExecutorReport,
) {
    let now = context.now;
    if active.state != StepState::Cancelling {
        if let Some((broker, volume)) = active.adding().and_then(|id| room::volume_of(context.snapshot, partition, id))
        {
            room::note_freed(&mut journal.memory, broker, volume, copied(active, partition), now);
        }
        active.enter(StepState::Cancelling, now);
    }
    if !active.may_land_late(now) {
        active.unanswered = Some(now);
        report.writes.push(Write::Cancel { partition: active.partition.clone() });
    }
}

/// Keeps what a rollback needs to know.
fn note_changes(active: &ActiveMove, is_done: bool, journal: &mut Journal) {
    let (Some(run), Some(position), true) = (journal.run_of_mut(&active.plan), active.position, active.has_changed)
    else {
        return;
    };
    if let (Some(changed), Direction::Forward) = (&mut run.changes.moves, active.direction) {
        changed.insert(position);
    }
    if !is_done {
        run.changes.note_partial(&active.partition, Some(&active.from));
    }
}

/// Counts the move's result in its run, and against its partition. A planned move that never started ends here too.
pub fn record(active: &ActiveMove, end: &MoveEnd, journal: &mut Journal, now: Timestamp, notices: &mut Vec<Notice>) {
    let partition = &active.partition;
    let is_set_aside = count_failure(partition, end, journal, now);
    if let Some(why) = end.why().filter(|_| notices.len() < NOTICES_PER_PASS) {
        notices.push(match is_set_aside {
            true => Notice::warning("PartitionSetAside", format!("{partition} is set aside: {why}")),
            false => Notice::warning("MoveDropped", format!("the move of {partition} is dropped: {why}")),
        });
    }
    let run = journal.run_of_mut(&active.plan).filter(|run| run.direction == active.direction);
    let Some((run, position)) = run.zip(active.position).filter(|(run, position)| !run.has_ended(*position)) else {
        return;
    };
    match end {
        MoveEnd::Done => run.done.insert(position),
        MoveEnd::NotNeeded => run.skipped.insert(position),
        MoveEnd::Stopped | MoveEnd::LeftAlone(_) => {}
        MoveEnd::Dropped(_) => run.failed |= run.direction == Direction::Back,
        MoveEnd::Failed(_) | MoveEnd::StalledOrRefused(_) | MoveEnd::TooBusy { .. } => run.failed = true,
    }
    if let Some(why) = end.why() {
        run.drop_move(position, partition.clone(), why.clone());
    }
}

/// Returns whether the partition is now set aside.
fn count_failure(partition: &PartitionId, end: &MoveEnd, journal: &mut Journal, now: Timestamp) -> bool {
    let memory = &mut journal.memory;
    let (why, outruns) = match end {
        MoveEnd::TooBusy { why, throttle } => (why, Some(*throttle)),
        MoveEnd::StalledOrRefused(why) if memory.failed_once.contains(partition) => (why, None),
        MoveEnd::StalledOrRefused(_) => {
            remember(&mut memory.failed_once, partition.clone());
            return false;
        }
        MoveEnd::Done => {
            memory.failed_once.retain(|failed| failed != partition);
            return false;
        }
        _ => return false,
    };
    memory.failed_once.retain(|failed| failed != partition);
    memory.set_aside.retain(|aside| aside.partition != *partition);
    remember(&mut memory.set_aside, SetAside { partition: partition.clone(), why: why.clone(), since: now, outruns });
    true
}

fn remember<T>(list: &mut Vec<T>, item: T) {
    if list.len() >= REMEMBERED_FAILURES {
        list.remove(0);
    }
    list.push(item);
}
