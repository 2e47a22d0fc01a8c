//! Writes on their way to Kafka: the calls that carry them, and what each answer means for the journal.

use std::{
    collections::{BTreeSet, VecDeque},
    time::Duration,
};

use jiff::Timestamp;

use super::{context::ExecutorReport, throttle::changes};
use crate::model::{
    admin::{ClusterError, ListEdit, MIN_ISR, Write},
    ids::PartitionId,
    journal::{Journal, StepState},
    units::elapsed,
};

/// A move is not sent later than this after it was decided on, as after a save of the journal that hung.
const DECISION_KEEPS_FOR: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
pub struct Outbox {
    calls: VecDeque<Vec<Write>>,
    decided_at: Option<Timestamp>,
    /// Partitions whose log dir could not be chosen.
    kept_back: BTreeSet<PartitionId>,
}

impl Outbox {
    /// Groups the writes by call, in the order in which those must be made.
    pub fn new(mut writes: Vec<Write>, decided_at: Timestamp) -> Self {
        let call = |write: &Write| match write {
            Write::Rate { value: Some(_), .. } => 0,
            Write::List { edit: ListEdit::Append(_) | ListEdit::Set(_), .. } => 1,
            Write::MinIsr { .. } => 2,
            Write::Cancel { .. } => 3,
            Write::PlaceInDir { .. } => 4,
            Write::Reassign { .. } => 5,
            Write::Elect { .. } => 6,
            Write::List { edit: ListEdit::Subtract(_) | ListEdit::Delete, .. } => 7,
            Write::Rate { value: None, .. } => 8,
        };
        writes.sort_by_key(call);
        let calls = writes.chunk_by(|a, b| call(a) == call(b)).map(<[Write]>::to_vec).collect();
        Self { calls, decided_at: Some(decided_at), kept_back: BTreeSet::new() }
    }

    /// For decisions that are too old already.
    pub fn expire(&mut self) {
        self.decided_at = None;
    }

    pub fn next_call(
        &mut self,
        journal: &mut Journal,
        now: Timestamp,
        report: &mut ExecutorReport,
    ) -> Option<Vec<Write>> {
        let is_stale = self.decided_at.is_none_or(|at| elapsed(at, now) >= DECISION_KEEPS_FOR);
        while let Some(call) = self.calls.pop_front() {
            let (unsent, sent): (Vec<_>, _) = call.into_iter().partition(|write| match write {
                Write::Rate { .. } | Write::List { .. } | Write::MinIsr { .. } => false,
                Write::Reassign { partition, .. } => is_stale || self.kept_back.contains(partition),
                Write::Cancel { .. } | Write::PlaceInDir { .. } | Write::Elect { .. } => is_stale,
            });
            for write in unsent {
                self.take_answer(&write, Err(ClusterError::NotNow("it was not sent".into())), journal, now, report);
            }
            if !sent.is_empty() {
                return Some(sent);
            }
        }
        None
    }

    pub fn take_answer(
        &mut self,
        write: &Write,
        answer: Result<(), ClusterError>,
        journal: &mut Journal,
        now: Timestamp,
        report: &mut ExecutorReport,
    ) {
        if let Err(error @ (ClusterError::Denied(_) | ClusterError::Unsupported(_))) = &answer {
            report.refusal = Some(error.to_string());
        }
        changes::acknowledge(&mut journal.changes, write, &answer, now);
        match (write, answer) {
            (Write::Rate { .. } | Write::List { .. }, Err(ClusterError::Refused(why))) => {
                report.refusal = Some(format!("nothing is copied without a throttle, and Kafka refuses it: {why}"));
            }
            (Write::MinIsr { topic, .. }, Err(ClusterError::Refused(why))) => {
                let why = format!(
                    "topic {topic} has fewer replicas than its {MIN_ISR}, so a copy would stop its writes, and Kafka \
                     refuses to change that value ({why}); set it to the topic's number of replicas"
                );
                let waiting =
                    journal.moves.iter_mut().filter(|it| it.state == StepState::Cleared && it.min_isr.is_some());
                waiting.filter(|it| it.partition.topic == *topic).for_each(|it| it.refusal = Some(why.clone()));
                report.refusal = Some(why);
            }
            (Write::Reassign { partition, .. } | Write::Cancel { partition }, answer) => {
                answer_step(partition, answer, journal, now);
            }
            (Write::PlaceInDir { partition, .. }, answer) => {
                let mut sent =
                    journal.moves.iter().filter(|it| it.partition == *partition && it.state == StepState::Sent);
                match (sent.next().map(|active| active.dirs.is_some()), answer) {
                    (Some(true), answer) | (Some(false), answer @ Err(ClusterError::Refused(_))) => {
                        self.kept_back.insert(partition.clone());
                        answer_step(partition, answer, journal, now);
                    }
                    (Some(false), Err(_)) => _ = self.kept_back.insert(partition.clone()),
                    (Some(false), Ok(())) | (None, _) => {}
                }
            }
            // These are sent again for as long as Kafka shows the need.
            (Write::Rate { .. } | Write::List { .. } | Write::MinIsr { .. } | Write::Elect { .. }, _) => {}
        }
    }
}

fn answer_step(partition: &PartitionId, answer: Result<(), ClusterError>, journal: &mut Journal, now: Timestamp) {
    let Some(active) = journal.moves.iter_mut().find(|active| active.partition == *partition) else { return };
    if matches!(answer, Err(ClusterError::Unreachable(_))) {
        // A move between log dirs goes to its broker and not to the controller, so it cannot arrive late.
        active.unanswered = active.unanswered.map(|_| now);
        return;
    }
    active.unanswered = None;
    match (active.state, answer) {
        (StepState::Sent, Ok(())) => active.enter(StepState::Accepted, now),
        (_, Ok(())) => active.replaced = None,
        (StepState::Sent, Err(error)) => {
            (active.state, active.uncharged) = (StepState::Cleared, None);
            if let ClusterError::Refused(why) = error {
                active.refusal = Some(format!("Kafka refused it: {why}"));
            }
        }
        (_, Err(_)) => {}
    }
}
