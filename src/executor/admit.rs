//! Clears the next steps, as far as the gates, the limits and the disks allow.

use std::collections::BTreeSet;

use super::{
    Effects, Scene, Watches,
    board::{board, kind_of},
    outcome::{self, Outcome},
    rates::{Pacing, least_throttle},
    room::Room,
    route::{is_in_sync, next_step},
};
use crate::model::{
    admin::RateKey,
    ids::{BrokerId, PartitionId},
    journal::{ActiveMove, Direction, Journal, MoveIntent, StepState},
    snapshot::{Partition, Storage},
    status::{Activity, Reason},
    units::{Bytes, elapsed, span},
};

/// Why a step does not start.
enum Stop {
    /// It is not its turn.
    Queued,
    /// A gate holds it, for as long as it takes.
    Held(Activity),
    /// Something is wrong with its own brokers. A plan with nothing but such moves left is given up in time.
    Stuck(Activity),
    End(Outcome),
}

pub fn admit(journal: &mut Journal, watches: &mut Watches, scene: &Scene, pacing: &mut Pacing, effects: &mut Effects) {
    let rolling_back = journal.run.as_ref().is_some_and(|run| run.direction == Direction::Back);
    let mut desk = Desk {
        scene,
        pacing,
        room: None,
        copy_slots: if rolling_back { 1 } else { scene.execution.max_concurrent_moves },
        free_slots: if rolling_back { 1 } else { scene.execution.max_concurrent_leader_changes },
        spent: journal.memory.spent_on(scene.clearance.today),
        held: None,
        stuck: None,
    };
    desk.next_steps(journal, effects);
    // A few slots on every broker before many on one, so that no broker's throttle goes unused.
    let most = scene.execution.max_moves_per_broker;
    let rounds =
        std::iter::successors(Some(1), |&slots: &u32| (slots < most).then(|| slots.saturating_mul(2).min(most)));
    for slots_per_broker in rounds {
        if !desk.new_moves(journal, slots_per_broker, effects) {
            break;
        }
    }

    let idle = !journal.flights.iter().any(|flight| flight.index().is_some());
    match desk.stuck.as_ref().filter(|_| idle && desk.held.is_none()) {
        None => watches.stuck_since = None,
        Some(stuck) => {
            let since = *watches.stuck_since.get_or_insert(scene.now);
            if elapsed(since, scene.now) >= scene.execution.stall_deadline {
                give_up(journal, scene, stuck, effects);
            }
        }
    }
    effects.waiting = desk.held.or(desk.stuck);
}

/// Ends the run's remaining moves, so that a new plan can choose other brokers.
fn give_up(journal: &mut Journal, scene: &Scene, stuck: &Activity, effects: &mut Effects) {
    let why = format!("no move could start for {}: {}", span(scene.execution.stall_deadline), stuck.message);
    for (index, planned) in scene.moves.iter().enumerate() {
        if journal.run.as_ref().is_some_and(|run| !run.has_ended(index)) {
            let failed = Outcome::Failed(why.clone());
            outcome::record(journal, Some(index), &planned.id(), failed, scene.now, &mut effects.notices);
        }
    }
}

struct Desk<'a> {
    scene: &'a Scene<'a>,
    pacing: &'a mut Pacing,
    /// Made on first use, since it takes a pass over every replica.
    room: Option<Room>,
    copy_slots: u32,
    /// For moves that copy nothing.
    free_slots: u32,
    spent: Bytes,
    held: Option<Activity>,
    stuck: Option<Activity>,
}

impl Desk<'_> {
    fn take_slot(&mut self, flight: &ActiveMove) {
        let copying = flight.receiver().is_some();
        if copying || flight.storage == Storage::Shared {
            self.copy_slots = self.copy_slots.saturating_sub(1);
        }
        if !copying {
            self.free_slots = self.free_slots.saturating_sub(1);
        }
    }

    /// Keeps the first reason to wait. Returns the outcome of a move that ends here.
    fn heed(&mut self, stop: Stop) -> Option<Outcome> {
        match stop {
            Stop::Queued => {}
            Stop::Held(activity) => _ = self.held.get_or_insert(activity),
            Stop::Stuck(activity) => _ = self.stuck.get_or_insert(activity),
            Stop::End(outcome) => return Some(outcome),
        }
        None
    }

    /// Judges every flight that Kafka has nothing of. One that was cleared on an earlier turn is judged again.
    fn next_steps(&mut self, journal: &mut Journal, effects: &mut Effects) {
        let (now, deadline) = (self.scene.now, self.scene.execution.stall_deadline);
        let on_the_ground = |flight: &ActiveMove| matches!(flight.leg, StepState::Resting | StepState::Cleared);
        let (grounded, flying): (Vec<_>, _) = std::mem::take(&mut journal.flights).into_iter().partition(on_the_ground);
        journal.flights = flying;
        journal.flights.iter().for_each(|flight| self.take_slot(flight));
        for mut flight in grounded {
            let before = flight.clone();
            let overdue = elapsed(flight.since, now) >= deadline;
            let outcome = match self.clear(&mut flight, journal, self.scene.execution.max_moves_per_broker) {
                Ok(()) if before.leg == StepState::Cleared && overdue => Some(Outcome::Failed(format!(
                    "Kafka did not take its throttle or its request in {}",
                    span(deadline)
                ))),
                Ok(()) => {
                    flight.since = if before.leg == StepState::Cleared { before.since } else { now };
                    None
                }
                Err(Stop::Stuck(stuck)) if overdue => Some(Outcome::Failed(stuck.message)),
                Err(stop) => {
                    flight = ActiveMove { to: before.from.clone(), leg: StepState::Resting, dir: None, ..before };
                    self.heed(stop)
                }
            };
            match outcome {
                None => journal.flights.push(flight),
                Some(outcome) => {
                    outcome::record(journal, flight.index(), &flight.partition, outcome, now, &mut effects.notices);
                }
            }
        }
    }

    /// Returns whether a move was left waiting for a slot on its brokers.
    fn new_moves(&mut self, journal: &mut Journal, slots_per_broker: u32, effects: &mut Effects) -> bool {
        let flying: BTreeSet<PartitionId> = journal.flights.iter().map(|flight| flight.partition.clone()).collect();
        let mut queued = false;
        for (index, planned) in self.scene.moves.iter().enumerate() {
            let Some(run) = journal.run.as_ref().filter(|run| !run.has_ended(index)) else { continue };
            if let Some(hold) = self.scene.clearance.holds.get(&kind_of(run, planned)) {
                self.held.get_or_insert_with(|| hold.clone());
                continue;
            }
            if if planned.copies() { self.copy_slots } else { self.free_slots } == 0 {
                continue;
            }
            let is_busy = |broker| self.pacing.copies((broker, RateKey::Follower)) >= slots_per_broker;
            if planned.copies() && planned.dirs.is_none() && planned.gained().all(is_busy) {
                queued = true;
                continue;
            }
            let id = planned.id();
            if flying.contains(&id) {
                continue;
            }
            let cleared = board(self.scene, run, index, planned).map_err(Stop::End).and_then(|mut flight| {
                self.clear(&mut flight, journal, slots_per_broker)?;
                Ok(flight)
            });
            match cleared {
                Ok(flight) => journal.flights.push(flight),
                Err(stop) => {
                    queued |= matches!(stop, Stop::Queued);
                    if let Some(outcome) = self.heed(stop) {
                        outcome::record(journal, Some(index), &id, outcome, self.scene.now, &mut effects.notices);
                    }
                }
            }
        }
        queued && self.copy_slots > 0
    }

    fn clear(&mut self, flight: &mut ActiveMove, journal: &Journal, slots_per_broker: u32) -> Result<(), Stop> {
        let Scene { snapshot, clearance, .. } = *self.scene;
        let found = snapshot.find(&flight.partition).map(|(_, partition)| partition);
        let partition = found.filter(|p| p.moving.is_none() && p.replicas == flight.from).ok_or(Stop::Queued)?;
        flight.to = match flight.storage {
            Storage::Shared => flight.goal.clone(),
            Storage::Local | Storage::Tiered => next_step(snapshot, partition, &flight.goal),
        };
        flight.leg = StepState::Cleared;
        // Putting an order back is part of its cancel, and no new work.
        if flight.errand == MoveIntent::Restore {
            return Ok(());
        }
        // A broker may be called drained, and be stopped, between two steps of a move.
        if let Some(broker) = flight.adding().filter(|broker| self.scene.rules.drain.contains(broker)) {
            return Err(Stop::End(Outcome::Dropped(format!("broker {broker} is being drained"))));
        }
        let hold =
            if flight.is_short_of_replicas() { clearance.stop.as_ref() } else { clearance.holds.get(&flight.kind) };
        if let Some(hold) = hold {
            return Err(Stop::Held(hold.clone()));
        }
        self.check_own_brokers(flight, partition, journal)?;
        match flight.receiver() {
            Some(receiver) => self.check_copy(flight, partition, receiver, journal, slots_per_broker)?,
            None if self.free_slots == 0 => return Err(Stop::Queued),
            // Such a move leaves its partition leaderless for a moment, so it counts against both limits.
            None if flight.storage == Storage::Shared && self.copy_slots == 0 => return Err(Stop::Queued),
            None => {}
        }
        self.take_slot(flight);
        Ok(())
    }

    /// The faults that hold even urgent work: those of the partition's own brokers that the move does not mend.
    fn check_own_brokers(&self, flight: &ActiveMove, partition: &Partition, journal: &Journal) -> Result<(), Stop> {
        let Scene { snapshot, health, now, stable_for, .. } = *self.scene;
        let id = &flight.partition;
        let stuck =
            |why: String| Err(Stop::Stuck(Activity::new(Reason::ClusterUnhealthy, format!("{id} waits: {why}"))));
        if !partition.leader().is_some_and(|leader| snapshot.is_up(leader)) {
            return stuck("it has no live leader".into());
        }
        for &broker in &flight.to {
            let stays = flight.from.contains(&broker);
            if !snapshot.is_up(broker) {
                return stuck(format!("broker {broker} is down"));
            }
            if if stays { !is_in_sync(snapshot, partition, broker) } else { health.lagging.contains(&broker) } {
                return stuck(format!("broker {broker} is out of sync"));
            }
            let back = journal.memory.back_since.get(&broker);
            if back.is_some_and(|&since| elapsed(since, now) < stable_for) {
                let message = format!("{id} waits: broker {broker} has not been back for {} yet", span(stable_for));
                return Err(Stop::Held(Activity::new(Reason::WaitingForStability, message)));
            }
        }
        Ok(())
    }

    fn check_copy(
        &mut self,
        flight: &mut ActiveMove,
        partition: &Partition,
        receiver: BrokerId,
        journal: &Journal,
        slots_per_broker: u32,
    ) -> Result<(), Stop> {
        let scene = self.scene;
        check_speed(scene, flight, partition, receiver)?;
        if self.copy_slots == 0 || !self.pacing.has_room_for(flight, partition, receiver, slots_per_broker) {
            return Err(Stop::Queued);
        }
        let no_room =
            |why| Stop::Stuck(Activity::new(Reason::WaitingForRoom, format!("{} waits: {why}", flight.partition)));
        let size = partition.size_bytes.ok_or_else(|| no_room("its size is unknown".into()))?;
        let budget = scene.execution.max_bytes_per_day.filter(|_| scene.clearance.budgeted.contains(&flight.kind));
        // A partition larger than the whole budget could never move, unless it may have a day to itself.
        if let Some(budget) = budget.filter(|&budget| self.spent > Bytes(0) && self.spent + size > budget) {
            let message = format!("{} of today's budget of {budget} is spent; copies go on tomorrow", self.spent);
            return Err(Stop::Held(Activity::new(Reason::BudgetSpent, message)));
        }
        let broker = scene.snapshot.broker(receiver).ok_or(Stop::Queued)?;
        let room = self.room.get_or_insert_with(|| {
            let mut room = Room::new(scene, &journal.memory);
            journal.flights.iter().for_each(|flight| room.promise(flight, scene.snapshot));
            room
        });
        match &flight.dirs {
            Some(dirs) if room.fits_dir(broker, &dirs.to, size) => {}
            Some(dirs) => return Err(no_room(format!("{} on broker {receiver} cannot take {size}", dirs.to))),
            None => flight.dir = room.place(broker, size).map_err(no_room)?,
        }
        room.promise(flight, scene.snapshot);
        self.pacing.add_cleared(flight, scene.snapshot);
        self.spent += size;
        Ok(())
    }
}

/// A copy that cannot outrun its partition's writes would never end.
fn check_speed(scene: &Scene, flight: &ActiveMove, partition: &Partition, receiver: BrokerId) -> Result<(), Stop> {
    let least = least_throttle(flight, partition, receiver);
    let fastest = scene.execution.fastest_throttle();
    if least > fastest {
        let why = format!("its writes need a throttle of at least {least}, and the maximum is {fastest}");
        Err(Stop::End(Outcome::TooHot { why, throttle: fastest }))
    } else if least > scene.clearance.throttle.max {
        let message = format!("{} waits for a window whose throttle is at least {least}", flight.partition);
        Err(Stop::Held(Activity::new(Reason::OutsideWindow, message)))
    } else {
        Ok(())
    }
}
