//! How a move ends, and what the journal keeps of that.

use jiff::Timestamp;

use crate::model::{
    ids::PartitionId,
    journal::{Journal, SetAside},
    status::Notice,
    units::Rate,
};

/// Bounds the journal. Past it the oldest entry is forgotten, and its partition gets another try.
const REMEMBERED_FAILURES: usize = 500;
/// Bounds the events of a turn on which a large topic is found deleted.
const NOTICES_PER_TURN: usize = 10;

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Done,
    /// The cluster or the rules have changed. A later plan may try again.
    Dropped(String),
    /// It failed through no fault of the partition.
    Failed(String),
    /// It stalled or was refused with all its brokers up. The second time, the partition is set aside.
    Struck(String),
    TooHot {
        why: String,
        throttle: Rate,
    },
}

/// `index` is the move's position in the run, if it is still a part of one.
pub fn record(
    journal: &mut Journal,
    index: Option<usize>,
    partition: &PartitionId,
    outcome: Outcome,
    now: Timestamp,
    notices: &mut Vec<Notice>,
) {
    let memory = &mut journal.memory;
    let run = journal.run.as_mut().zip(index);
    let (why, set_aside) = match &outcome {
        Outcome::Done => {
            if let Some((run, index)) = run {
                run.done.insert(index);
                memory.failed_once.retain(|failed| failed != partition);
            }
            return;
        }
        Outcome::Dropped(why) | Outcome::Failed(why) => (why, None),
        Outcome::Struck(why) if memory.failed_once.contains(partition) => (why, Some(None)),
        Outcome::Struck(why) => {
            remember(&mut memory.failed_once, partition.clone());
            (why, None)
        }
        Outcome::TooHot { why, throttle } => (why, Some(Some(*throttle))),
    };
    if let Some(outruns) = set_aside {
        memory.failed_once.retain(|failed| failed != partition);
        memory.set_aside.retain(|aside| aside.partition != *partition);
        let aside = SetAside { partition: partition.clone(), why: why.clone(), since: now, outruns };
        remember(&mut memory.set_aside, aside);
    }
    if notices.len() < NOTICES_PER_TURN {
        notices.push(match set_aside {
            Some(_) => Notice::warning("PartitionSetAside", format!("{partition} is set aside: {why}")),
            None => Notice::warning("MoveDropped", format!("the move of {partition} is dropped: {why}")),
        });
    }
    if let Some((run, index)) = run {
        run.failed |= !matches!(outcome, Outcome::Dropped(_));
        run.drop_move(index, partition.clone(), why.clone());
    }
}

fn remember<T>(list: &mut Vec<T>, item: T) {
    if list.len() >= REMEMBERED_FAILURES {
        list.remove(0);
    }
    list.push(item);
}
