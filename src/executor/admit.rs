//! Clears the next steps of the moves in flight, and starts new moves.

use std::collections::BTreeSet;

use super::{
    checks::{Admission, Stop},
    context::{Context, ExecutorReport},
    exit::{MoveEnd, finish, record},
    journal_size::{JournalSize, is_small_copy},
    rates::Rates,
    repair,
    start::{Urgency, as_active, start_move},
    watch::{Watch, Watches},
};
use crate::model::{
    ids::PartitionId,
    journal::{ActiveMove, Direction, Journal, MoveIntent, Run, StepState},
    plan::{Move, Purpose},
    status::{Activity, Notice, Reason},
    units::{elapsed, span},
};

/// `moves` are those of the journal's run, turned round for a rollback. Returns what all the copies need.
pub fn admit(
    journal: &mut Journal,
    watches: &mut Watches,
    moves: &[Move],
    context: &Context,
    report: &mut ExecutorReport,
) -> Rates {
    let direction = journal.run.moving().map_or(Direction::Forward, |run| run.direction);
    let mut pass = Admitting { admission: Admission::new(journal, direction, context), held: None, stuck: None };
    pass.next_steps(journal, watches, report);
    // Urgent moves first; then a few slots on every broker before many on one, so that no throttle goes unused.
    let most = context.settings.execution.max_moves_per_broker;
    let any_urgent =
        context.rules.drain.iter().any(|&id| context.is_down(id) || context.settings.urgent_drain.contains(&id));
    for only_urgent in [true, false].into_iter().skip(usize::from(!any_urgent)) {
        let rounds =
            std::iter::successors(Some(1), |&slots: &u32| (slots < most).then(|| slots.saturating_mul(2).min(most)));
        for per_broker in rounds {
            if !pass.new_moves(journal, moves, only_urgent, per_broker, report) {
                break;
            }
        }
    }
    let run = journal.run.moving().filter(|run| journal.moves_of(&run.plan).next().is_none() && pass.held.is_none());
    match run.map(|run| run.plan.clone()).zip(pass.stuck.as_ref()) {
        None => watches.stuck_since = None,
        Some((plan, stuck)) => {
            watches.stuck_since.take_if(|(watched, _)| *watched != plan);
            let (_, since) = watches.stuck_since.get_or_insert((plan, context.now));
            if elapsed(*since, context.now) >= context.settings.execution.stall_deadline {
                give_up(journal, moves, stuck, context, report);
            }
        }
    }
    report.waiting = pass.held.or(pass.stuck);
    pass.admission.rates
}

/// Whether a move of this run would start, if it had the slots.
pub fn can_start(run: &Run, moves: &[Move], journal: &Journal, context: &Context) -> bool {
    let mut admission = Admission::new(journal, Direction::Forward, context);
    let busy: BTreeSet<_> = journal.moves.iter().map(|active| &active.partition).collect();
    moves.iter().enumerate().any(|(position, planned)| {
        !run.has_ended(position)
            && Urgency::of_planned(run, planned, context).hold(context).is_none()
            && !busy.contains(&planned.id())
            && start_move(run, moves, position, context).is_ok_and(|mut active| {
                matches!(admission.clear(&mut active, journal, false, u32::MAX), Ok(()) | Err(Stop::Queued))
            })
    })
}

/// Ends the run's remaining moves, so that a new plan can choose other brokers.
fn give_up(journal: &mut Journal, moves: &[Move], stuck: &Activity, context: &Context, report: &mut ExecutorReport) {
    let Some(run) = journal.run.moving().cloned() else { return };
    let deadline = span(context.settings.execution.stall_deadline);
    let failed = MoveEnd::Failed(format!("no move could start for {deadline}: {}", stuck.message));
    for (position, planned) in moves.iter().enumerate().filter(|&(position, _)| !run.has_ended(position)) {
        record(&as_active(&run, position, planned, context), &failed, journal, context.now, &mut report.notices);
    }
}

struct Admitting<'a> {
    admission: Admission<'a>,
    /// The first reason of each sort for which a move of the run waits.
    held: Option<Activity>,
    stuck: Option<Activity>,
}

impl Admitting<'_> {
    /// Returns the end of a move that ends here.
    fn heed(&mut self, stop: Stop) -> Option<MoveEnd> {
        match stop {
            Stop::Queued => {}
            Stop::Held(activity) => _ = self.held.get_or_insert(activity),
            Stop::Stuck(activity) => _ = self.stuck.get_or_insert(activity),
            Stop::End(end) => return Some(end),
        }
        None
    }

    /// Judges every move that Kafka has nothing of. One that was cleared on an earlier pass is judged again.
    fn next_steps(&mut self, journal: &mut Journal, watches: &mut Watches, report: &mut ExecutorReport) {
        let context = self.admission.context;
        let is_idle = |active: &ActiveMove| matches!(active.state, StepState::Resting | StepState::Cleared);
        let (mut idle, submitted): (Vec<_>, _) = std::mem::take(&mut journal.moves).into_iter().partition(is_idle);
        journal.moves = submitted;
        journal.moves.iter().for_each(|active| self.admission.take_slot(active));
        idle.sort_by_key(|active| !active.is_short_of_replicas());
        for mut active in idle {
            let watch = watches.moves.entry(active.partition.clone()).or_default();
            let per_broker = context.settings.execution.max_moves_per_broker;
            let cleared = self.admission.clear(&mut active, journal, watch.is_caught_up, per_broker);
            if !matches!(cleared, Err(Stop::Stuck(_))) {
                watch.stuck_since = None;
            }
            let end = cleared.err().and_then(|stop| {
                active.forget_step();
                let stop = match stop {
                    Stop::Stuck(stuck) => out_of_patience(&mut active, stuck, watch, context, &mut report.notices),
                    stop => stop,
                };
                let is_of_run =
                    journal.run.moving().is_some_and(|run| run.plan == active.plan) && active.blocked.is_none();
                if is_of_run || matches!(stop, Stop::End(_)) { self.heed(stop) } else { None }
            });
            match end {
                Some(end) => finish(active, end, journal, context, report),
                None => journal.moves.push(active),
            }
        }
    }

    /// Returns whether a move was left waiting for a slot on its brokers.
    fn new_moves(
        &mut self,
        journal: &mut Journal,
        moves: &[Move],
        only_urgent: bool,
        per_broker: u32,
        report: &mut ExecutorReport,
    ) -> bool {
        let context = self.admission.context;
        let Some(run) = journal.run.moving().cloned() else { return false };
        let partitions = |blocked: bool| -> BTreeSet<PartitionId> {
            journal.moves.iter().filter(|it| it.blocked.is_some() == blocked).map(|it| it.partition.clone()).collect()
        };
        let (mut busy, blocked) = (partitions(false), partitions(true));
        let (mut queued, mut size) = (false, JournalSize::of(journal));
        for (position, planned) in moves.iter().enumerate().filter(|&(position, _)| !run.has_ended(position)) {
            let urgency = Urgency::of_planned(&run, planned, context);
            if only_urgent && !urgency.goes_first {
                continue;
            }
            if let Some(hold) = urgency.hold(context) {
                self.held.get_or_insert_with(|| hold.clone());
                continue;
            }
            let slots = &self.admission.slots;
            let is_urgent = urgency.goes_first || planned.serves == Purpose::Repair;
            let has_slot = if planned.copies() { slots.has_one_for_a_copy() } else { slots.has_one_for_another_move() };
            let awaits_batch = context.awaits_batch && is_small_copy(planned) && !is_urgent;
            if !has_slot || awaits_batch || !size.has_room_for(planned) {
                continue;
            }
            let is_full = |broker| slots.is_receiving(broker, per_broker);
            if planned.copies() && planned.dirs.is_none() && planned.gained().all(is_full) {
                queued = true;
                continue;
            }
            let id = planned.id();
            if busy.contains(&id) {
                continue;
            }
            let started = match blocked.contains(&id) {
                true => Err(MoveEnd::Dropped("an earlier move of it cannot end".into())),
                false => start_move(&run, moves, position, context),
            };
            let cleared = started
                .map_err(Stop::End)
                .and_then(|mut active| self.admission.clear(&mut active, journal, false, per_broker).map(|()| active));
            match cleared {
                Ok(active) => {
                    // It may change dirs on another broker too.
                    busy.insert(id);
                    size.add(planned);
                    journal.moves.push(active);
                }
                Err(stop) => {
                    queued |= matches!(stop, Stop::Queued);
                    if let Some(end) = self.heed(stop) {
                        let unstarted = as_active(&run, position, planned, context);
                        record(&unstarted, &end, journal, context.now, &mut report.notices);
                    }
                }
            }
        }
        queued && self.admission.slots.has_one_for_a_copy()
    }
}

/// A move that stays stuck fails. A repair cannot, so it is blocked, and tried again on every pass.
fn out_of_patience(
    active: &mut ActiveMove,
    stuck: Activity,
    watch: &mut Watch,
    context: &Context,
    notices: &mut Vec<Notice>,
) -> Stop {
    let waited = elapsed(*watch.stuck_since.get_or_insert(context.now), context.now);
    let is_short = active.is_short_of_replicas();
    let patience = if is_short { context.short_patience() } else { context.settings.execution.stall_deadline };
    if waited < patience && stuck.reason != Reason::ReplicaMissing && active.blocked.is_none() {
        return Stop::Stuck(stuck);
    }
    if active.intent != MoveIntent::Repair {
        return Stop::End(MoveEnd::Failed(stuck.message));
    }
    if !is_short && !active.has_too_many_replicas() {
        return Stop::End(MoveEnd::Stopped);
    }
    repair::block(active, &stuck.message, notices);
    Stop::Stuck(stuck)
}
