//! Whether one step may start: its gates, its brokers, the slots, the day's budget and the disks.

use std::time::Duration;

use super::{
    context::Context,
    exit::{self, MoveEnd},
    rates::Rates,
    repair,
    room::Room,
    route::{next_step, next_step_in_place},
    slots::Slots,
    split,
    start::Urgency,
    throttle::min_isr,
    watch::METADATA_LAG,
};
use crate::{
    load::copy::{copy_need, outruns},
    model::{
        admin::MIN_ISR,
        ids::{BrokerId, some_of},
        journal::{ActiveMove, Direction, Journal, MoveIntent, StepState},
        snapshot::{Partition, Storage, Topic},
        status::{Activity, Reason},
        units::{Bytes, elapsed, span},
    },
};

/// A repair waits this long before it tries again what has failed.
const RETRY_AFTER: Duration = Duration::from_secs(60);

/// Why a step does not start.
pub enum Stop {
    /// It is not its turn.
    Queued,
    /// A gate holds it, for as long as it takes.
    Held(Activity),
    /// Something is wrong with its own brokers. It is given up in time.
    Stuck(Activity),
    End(MoveEnd),
}

/// What is left to give out on this pass.
pub struct Admission<'a> {
    pub context: &'a Context<'a>,
    pub rates: Rates,
    /// Made on first use, since it takes a pass over every replica.
    room: Option<Room>,
    pub slots: Slots<'a>,
    spent: Bytes,
    /// Holds every move on shared storage.
    slow_storage: Option<Activity>,
}

impl<'a> Admission<'a> {
    /// With every slot free.
    pub fn new(journal: &Journal, direction: Direction, context: &'a Context<'a>) -> Self {
        let submitted = journal.moves.iter().filter(|active| active.is_submitted());
        Self {
            context,
            rates: Rates::new(context, journal),
            room: None,
            slots: Slots::new(direction, context),
            spent: journal.memory.spent_on(context.gates.today) + submitted.filter_map(|it| it.uncharged).sum(),
            slow_storage: slow_storage(context),
        }
    }

    pub fn take_slot(&mut self, active: &ActiveMove) {
        self.rates.add(active, self.context.snapshot);
        if active.blocked.is_none() {
            self.slots.take(active, &self.rates);
        }
    }

    /// Works out the move's next step, and clears it.
    pub fn clear(
        &mut self,
        active: &mut ActiveMove,
        journal: &Journal,
        is_caught_up: bool,
        per_broker: u32,
    ) -> Result<(), Stop> {
        let context = self.context;
        let found = exit::find(active, context).filter(|(_, it)| it.moving.is_none() && it.replicas == active.from);
        let (topic, partition) = found.ok_or(Stop::Queued)?;
        if let Some(why) = topic.fixed() {
            return Err(Stop::End(MoveEnd::LeftAlone(why.to_string())));
        }
        active.state = StepState::Cleared;
        if active.is_between_halves() || active.has_too_many_replicas() {
            self.clear_second_half(active, partition, is_caught_up)?;
        } else {
            (active.then, active.newcomer) = (None, None);
            self.clear_step(active, topic, partition, journal, per_broker)?;
        }
        if active.receiver().is_none() && !self.slots.is_turn_of(active) {
            return Err(Stop::Queued);
        }
        active.blocked = None;
        self.take_slot(active);
        Ok(())
    }

    /// It copies nothing and belongs to a step that the gates have let through, so they do not hold it.
    fn clear_second_half(
        &self,
        active: &mut ActiveMove,
        partition: &Partition,
        is_caught_up: bool,
    ) -> Result<(), Stop> {
        let context = self.context;
        if let Some(stop) = &context.gates.stop {
            return Err(Stop::Held(stop.clone()));
        }
        if active.blocked.is_some() && elapsed(active.since, context.now) < RETRY_AFTER {
            return Err(Stop::Queued);
        }
        active.to = split::second_half(active, partition, is_caught_up, context).map_err(|why| {
            if elapsed(active.since, context.now) < METADATA_LAG { Stop::Queued } else { stuck(active, &why) }
        })?;
        if active.intent == MoveIntent::Repair {
            active.goal.clone_from(&active.to);
        }
        Ok(())
    }

    fn clear_step(
        &mut self,
        active: &mut ActiveMove,
        topic: &Topic,
        partition: &Partition,
        journal: &Journal,
        per_broker: u32,
    ) -> Result<(), Stop> {
        let context = self.context;
        let is_repair = active.intent == MoveIntent::Repair;
        let goal = if is_repair { self.repair_goal(active, topic, partition, journal)? } else { active.goal.clone() };
        active.to = match active.storage {
            Storage::Shared => goal.clone(),
            _ if topic.constraints.is_some() => next_step_in_place(context.snapshot, &partition.replicas, &goal),
            Storage::Local | Storage::Tiered => next_step(context.snapshot, partition, &goal),
        };
        // Putting an order back is part of its cancel, and no new work.
        if active.intent == MoveIntent::Restore {
            return Ok(());
        }
        // A broker may be called drained, and be stopped, between two steps of a move.
        if let Some(broker) = active.adding().filter(|broker| context.rules.drain.contains(broker)) {
            return Err(Stop::End(MoveEnd::LeftAlone(format!("broker {broker} is being drained"))));
        }
        let urgency = Urgency::of(active, context);
        let is_urgent = is_repair || active.is_short_of_replicas();
        if let Some(hold) = if is_urgent { context.gates.stop.as_ref() } else { urgency.hold(context) } {
            return Err(Stop::Held(hold.clone()));
        }
        if let Some(hold) = self.slow_storage.as_ref().filter(|_| topic.moves_freely()) {
            return Err(Stop::Held(hold.clone()));
        }
        self.check_own_brokers(active, topic, partition, journal, is_urgent)?;
        match active.receiver() {
            Some(receiver) => {
                check_min_isr(active, topic, partition, journal, context)?;
                let is_scheduled = urgency.is_scheduled() && !is_urgent;
                self.check_copy(active, partition, receiver, journal, is_scheduled, per_broker)?;
            }
            None if !self.slots.has_one_for_another_move() => return Err(Stop::Queued),
            None if active.storage == Storage::Shared && !self.slots.has_one_for_a_copy() => return Err(Stop::Queued),
            None => {}
        }
        if self.slots.would_exceed(active, partition) {
            // It keeps its turn, or smaller copies would take each share as it comes free.
            self.slots.take(active, &self.rates);
            return Err(Stop::Queued);
        }
        active.goal = goal;
        Ok(())
    }

    fn repair_goal(
        &self,
        active: &ActiveMove,
        topic: &Topic,
        partition: &Partition,
        journal: &Journal,
    ) -> Result<Vec<BrokerId>, Stop> {
        let context = self.context;
        let goal = repair::goal(active, topic, partition, journal, context);
        match goal.iter().find(|broker| !active.from.contains(broker)) {
            None if active.is_short_of_replicas() => {
                let why = "no broker can take one; start a broker, or make room on one that its rules allow";
                Err(Stop::Stuck(Activity::new(Reason::ReplicaMissing, why)))
            }
            None => Err(Stop::End(MoveEnd::Stopped)),
            Some(broker) if active.avoid.contains(broker) && elapsed(active.since, context.now) < RETRY_AFTER => {
                let why = format!("the copy to broker {broker} has failed, and is tried again");
                Err(Stop::Stuck(Activity::new(Reason::ReplicaMissing, why)))
            }
            Some(_) => Ok(goal),
        }
    }

    /// The faults that hold even urgent work: those of the partition's own brokers that the move does not fix.
    fn check_own_brokers(
        &self,
        active: &ActiveMove,
        topic: &Topic,
        partition: &Partition,
        journal: &Journal,
        is_urgent: bool,
    ) -> Result<(), Stop> {
        let context = self.context;
        let Context { snapshot, health, now, settings, .. } = *context;
        if !partition.leader().is_some_and(|leader| snapshot.is_up(leader)) {
            return Err(stuck(active, "it has no live leader"));
        }
        // A change of leader completes at once, whatever ails the other replicas.
        let only_leads = active.dirs.is_none() && active.adding().is_none() && active.to.len() == active.from.len();
        for &broker in active.to.iter().take(if only_leads { 1 } else { usize::MAX }) {
            let stays = active.from.contains(&broker);
            if !snapshot.is_up(broker) {
                let state = if context.is_down(broker) { "down" } else { "in sync, but we cannot reach it" };
                return Err(stuck(active, &format!("broker {broker} is {state}")));
            }
            let is_behind = !context.is_in_sync(partition, broker) && !topic.is_observer(&active.from, broker);
            if if stays { is_behind } else { health.lagging.contains(&broker) } {
                return Err(stuck(active, &format!("broker {broker} is out of sync")));
            }
            let (back, stable_for) = (journal.memory.back_since.get(&broker), settings.gates.stable_for);
            if !is_urgent && back.is_some_and(|&since| elapsed(since, now) < stable_for) {
                let message = format!(
                    "{} waits: broker {broker} has not been back for {} yet",
                    active.partition,
                    span(stable_for)
                );
                return Err(Stop::Held(Activity::new(Reason::WaitingForStability, message)));
            }
        }
        Ok(())
    }

    fn check_copy(
        &mut self,
        active: &mut ActiveMove,
        partition: &Partition,
        receiver: BrokerId,
        journal: &Journal,
        is_scheduled: bool,
        per_broker: u32,
    ) -> Result<(), Stop> {
        let context = self.context;
        let id = active.partition.clone();
        let no_room = |why| Stop::Stuck(Activity::new(Reason::WaitingForRoom, format!("{id} waits: {why}")));
        let size = partition.size_bytes.ok_or_else(|| no_room("its size is unknown".into()))?;
        check_speed(active, partition, context)?;
        if !self.slots.fit(active, partition, per_broker, &self.rates) || !self.rates.has_room_for(active, partition) {
            return Err(Stop::Queued);
        }
        let budget = context.settings.execution.max_bytes_per_day.filter(|_| is_scheduled);
        // A partition larger than the whole budget could never move, unless it may have a day to itself.
        if let Some(budget) = budget.filter(|&budget| self.spent > Bytes(0) && self.spent + size > budget) {
            let message = format!("{} of today's budget of {budget} is spent; copies go on tomorrow", self.spent);
            return Err(Stop::Held(Activity::new(Reason::BudgetSpent, message)));
        }
        let broker = context.snapshot.broker(receiver).ok_or(Stop::Queued)?;
        let room = self.room.get_or_insert_with(|| Room::new(journal, context));
        let named = active.new_dirs.iter().find(|dir| dir.broker == receiver).map(|dir| dir.path.clone());
        let mut chosen = active.dirs.iter().map(|dirs| &dirs.to).chain(&named);
        if let Some(path) = chosen.find(|path| !room.fits_dir(broker, path, size)) {
            return Err(no_room(format!("{path} on broker {receiver} cannot take {size}")));
        }
        if active.dirs.is_none() {
            active.dir = named.or(room.place(broker, size).map_err(no_room)?);
        }
        room.promise(active, context.snapshot);
        self.spent += size;
        Ok(())
    }
}

/// While live brokers cannot open the partitions that they have, one more move would only take one more offline.
fn slow_storage(context: &Context) -> Option<Activity> {
    let Context { snapshot, health, .. } = *context;
    let is_unopened = |(topic, partition): (&Topic, &Partition)| {
        topic.moves_freely() && partition.replicas.iter().all(|&broker| snapshot.is_up(broker))
    };
    let unopened = some_of(health.offline.iter().filter(|id| snapshot.find(id).is_some_and(is_unopened)));
    let message =
        format!("no move on shared storage starts until there is a leader for {unopened}; check the object store");
    (!unopened.is_empty()).then(|| Activity::new(Reason::ClusterUnhealthy, message))
}

fn stuck(active: &ActiveMove, why: &str) -> Stop {
    Stop::Stuck(Activity::new(Reason::ClusterUnhealthy, format!("{} waits: {why}", active.partition)))
}

/// A step that needs its topic's min ISR lowered takes no slot while that is not safe.
fn check_min_isr(
    active: &ActiveMove,
    topic: &Topic,
    partition: &Partition,
    journal: &Journal,
    context: &Context,
) -> Result<(), Stop> {
    let Some(value) = topic.min_isr.filter(|_| context.caps_min_isr && active.dirs.is_none()) else { return Ok(()) };
    let at_risk =
        split::lowered_to(active, partition, value).and_then(|_| min_isr::at_risk(topic, value, &journal.moves));
    at_risk.map_or(Ok(()), |sibling| {
        Err(stuck(active, &format!("its topic's {MIN_ISR} is not lowered while {sibling} is offline or under it")))
    })
}

/// A copy that cannot outrun its partition's writes would never end.
fn check_speed(active: &ActiveMove, partition: &Partition, context: &Context) -> Result<(), Stop> {
    // Without metrics, the next read of its size tells.
    let least = copy_need(partition).ok_or(Stop::Queued)?.copy;
    let fastest = context.settings.execution.fastest_throttle();
    if outruns(partition, fastest).is_some() {
        let why = format!("its writes need a throttle of at least {least}, and maxBytesPerSec is {fastest}");
        // An estimate may be of a short burst, and a partition that is short of a replica is never given up.
        return Err(match partition.estimated.is_some() || active.intent == MoveIntent::Repair {
            true => Stop::Stuck(Activity::new(Reason::WaitingForRoom, format!("{} waits: {why}", active.partition))),
            false => Stop::End(MoveEnd::TooBusy { why, throttle: fastest }),
        });
    }
    if least > context.gates.throttle.max {
        let message = format!("{} waits for a window whose throttle is at least {least}", active.partition);
        return Err(Stop::Held(Activity::new(Reason::OutsideWindow, message)));
    }
    Ok(())
}
