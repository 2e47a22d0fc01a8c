//! Follows each move in flight to its end: landed, cancelled, or taken out of our hands.

use std::time::Duration;

use jiff::Timestamp;

use super::{
    Effects, Scene, Watches,
    outcome::{self, Outcome},
    progress::copied,
    room,
    route::is_in_sync,
};
use crate::model::{
    admin::Write,
    ids::{BrokerId, named},
    journal::{ActiveMove, Journal, MoveIntent, StepState},
    plan::DirMove,
    snapshot::{Partition, Storage, Topic},
    units::{Bytes, elapsed, span},
};

/// How long metadata may disagree with the controller before we believe it.
const METADATA_LAG: Duration = Duration::from_secs(15);
/// Past this, a leader that has not been elected is left to later `Leadership` work.
const ELECTION_DEADLINE: Duration = Duration::from_secs(60);

#[derive(Debug, Default)]
pub struct Watch {
    /// The smallest gap to the leader so far, and when it was reached. Size alone would mislead: a copy that falls
    /// ever further behind still grows.
    closest: Option<(Bytes, Timestamp)>,
    /// The brokers that were down at the last look, and whether the copy lacked a source.
    absent: (Vec<BrokerId>, bool),
    unexplained_since: Option<Timestamp>,
}

/// What becomes of a flight on this turn.
enum Next {
    Stay,
    End(Outcome),
    /// The move has failed, and the flight goes on to clean up after it.
    Fail(Outcome),
}

pub fn follow(journal: &mut Journal, watches: &mut Watches, scene: &Scene, effects: &mut Effects) {
    journal.memory.freeing.retain(|freeing| freeing.until > scene.now);
    for mut flight in std::mem::take(&mut journal.flights) {
        let mut watch = watches.flights.remove(&flight.partition).unwrap_or_default();
        // It may be left from an earlier flight of the partition, which ended elsewhere or under another replica.
        watch.closest.take_if(|(_, at)| *at < flight.since);
        watch.unexplained_since.take_if(|since| *since < flight.since);
        let index = flight.index();
        let next = match scene.snapshot.find(&flight.partition) {
            Some((topic, partition)) if flight.topic_id.is_none() || topic.id == flight.topic_id => {
                let (flight, watch) = (&mut flight, &mut watch);
                Follower { flight, watch, topic, partition, scene, journal, effects }.follow()
            }
            _ => Next::End(Outcome::Dropped("its topic was deleted".into())),
        };
        let (stays, outcome) = match next {
            Next::Stay => (true, None),
            Next::End(outcome) => (false, Some(outcome)),
            Next::Fail(outcome) => (true, Some(outcome)),
        };
        if let Some(outcome) = outcome {
            outcome::record(journal, index, &flight.partition, outcome, scene.now, &mut effects.notices);
        }
        if stays {
            watches.flights.insert(flight.partition.clone(), watch);
            journal.flights.push(flight);
        }
    }
}

struct Follower<'a> {
    flight: &'a mut ActiveMove,
    watch: &'a mut Watch,
    topic: &'a Topic,
    partition: &'a Partition,
    scene: &'a Scene<'a>,
    journal: &'a mut Journal,
    effects: &'a mut Effects,
}

impl Follower<'_> {
    fn follow(&mut self) -> Next {
        match (self.flight.leg, self.flight.dirs.clone()) {
            (StepState::Resting | StepState::Cleared, _) => self.on_the_ground(),
            (StepState::Electing, _) => self.elect(),
            (StepState::Warming, _) if self.in_leg_for() < self.scene.execution.warm_up => Next::Stay,
            (StepState::Warming, _) => Next::End(Outcome::Done),
            (_, Some(dirs)) => self.between_dirs(&dirs),
            _ if self.flight.is_listed(self.partition) => self.listed(),
            _ if self.partition.moving.is_some() => taken_over(),
            _ if self.partition.replicas == self.flight.to => self.land(),
            _ => self.neither_listed_nor_landed(),
        }
    }

    fn in_leg_for(&self) -> Duration {
        elapsed(self.flight.since, self.scene.now)
    }

    fn on_the_ground(&mut self) -> Next {
        if self.partition.moving.is_none() && self.partition.replicas == self.flight.from {
            self.watch.unexplained_since = None;
        } else if self.partition.moving.is_some() || self.is_unexplained_for_long() {
            return taken_over();
        }
        let unwanted = matches!(self.flight.errand, MoveIntent::Finish | MoveIntent::Abort);
        if unwanted && !self.flight.is_short_of_replicas() { Next::End(Outcome::Done) } else { Next::Stay }
    }

    fn is_unexplained_for_long(&mut self) -> bool {
        elapsed(*self.watch.unexplained_since.get_or_insert(self.scene.now), self.scene.now) >= METADATA_LAG
    }

    fn listed(&mut self) -> Next {
        self.watch.unexplained_since = None;
        if self.flight.leg == StepState::Sent {
            self.flight.enter(StepState::Accepted, self.scene.now);
        }
        let given_up = self.flight.leg == StepState::Cancelling || self.flight.errand == MoveIntent::Abort;
        let failure = if given_up { None } else { self.stall() };
        if !(given_up || failure.is_some()) || !self.can_cancel() {
            return Next::Stay;
        }
        if self.flight.leg != StepState::Cancelling {
            self.flight.errand = MoveIntent::Abort;
            self.flight.enter(StepState::Cancelling, self.scene.now);
        }
        self.effects.writes.push(Write::Cancel { partition: self.flight.partition.clone() });
        failure.map_or(Next::Stay, Next::Fail)
    }

    /// Kafka never checks this, and with ZooKeeper a cancel can delete the only copy in sync.
    fn can_cancel(&self) -> bool {
        let original = &self.flight.from;
        let in_sync = original.iter().filter(|&&broker| is_in_sync(self.scene.snapshot, self.partition, broker));
        in_sync.count() >= self.topic.needed_in_sync(original.len())
    }

    fn stall(&mut self) -> Option<Outcome> {
        let Scene { snapshot, now, lost, execution, .. } = *self.scene;
        let needed = self.flight.to.iter().copied();
        let down: Vec<BrokerId> = needed.filter(|&broker| !snapshot.is_up(broker)).collect();
        if let Some(broker) = down.iter().find(|broker| lost.contains(broker)) {
            return Some(Outcome::Failed(format!("broker {broker} is lost")));
        }
        // A leader that has just died is still listed, but has no log to measure the gap to.
        let has_source = self.partition.leader().is_some_and(|leader| self.partition.log_on(leader).is_some());
        let any_down = !down.is_empty() || !has_source;
        // A broker that goes has the whole deadline to return. The gap grows meanwhile, so the copy is then judged afresh.
        let absent = (down.clone(), !has_source);
        if self.watch.absent != absent {
            (self.watch.absent, self.watch.closest) = (absent, None);
        }
        let gap = self.partition.size_bytes.unwrap_or_default() - copied(self.flight, self.partition);
        let (closest, at) = self.watch.closest.get_or_insert((gap, now));
        if gap < *closest && !any_down {
            (*closest, *at) = (gap, now);
        }
        if elapsed(*at, now) < execution.stall_deadline {
            return None;
        }
        let stalled = format!("its copy gained nothing for {}", span(execution.stall_deadline));
        Some(match down[..] {
            [] if any_down => Outcome::Failed(format!("{stalled} while the partition was offline")),
            [] => Outcome::Struck(format!("{stalled}, {gap} behind its leader")),
            _ => Outcome::Failed(format!("{stalled} with {} down", named(&down))),
        })
    }

    fn land(&mut self) -> Next {
        let now = self.scene.now;
        if self.flight.storage == Storage::Shared {
            return self.land_on_shared_storage();
        }
        let size = self.partition.size_bytes.unwrap_or_default();
        if self.flight.adding().is_some() {
            self.journal.memory.bytes_moved += size;
        }
        for &broker in self.flight.from.iter().filter(|broker| !self.flight.to.contains(broker)) {
            room::note_freed(&mut self.journal.memory, broker, size, now);
        }
        self.journal.memory.last_moved_at = Some(now);
        *self.watch = Watch::default();
        self.flight.from.clone_from(&self.flight.to);
        self.flight.dir = None;
        if self.flight.from == self.flight.goal {
            self.flight.enter(StepState::Electing, now);
            self.elect()
        } else {
            self.flight.enter(StepState::Resting, now);
            self.on_the_ground()
        }
    }

    /// The replicas look finished before there is a leader, and an election would name it before it can serve.
    fn land_on_shared_storage(&mut self) -> Next {
        if self.partition.leader().is_some_and(|leader| self.flight.to.contains(&leader)) {
            self.journal.memory.last_moved_at = Some(self.scene.now);
            self.flight.from.clone_from(&self.flight.to);
            self.flight.enter(StepState::Warming, self.scene.now);
        } else if self.in_leg_for() >= self.scene.execution.stall_deadline {
            return Next::End(Outcome::Struck("its new leader never began to serve".into()));
        }
        Next::Stay
    }

    fn elect(&mut self) -> Next {
        let Some(&preferred) = self.flight.goal.first() else { return Next::End(Outcome::Done) };
        if self.partition.leader() == Some(preferred) || self.scene.rules.demote.contains(&preferred) {
            self.journal.memory.last_moved_at = Some(self.scene.now);
            return Next::End(Outcome::Done);
        }
        if self.partition.moving.is_some() {
            return taken_over();
        }
        if self.in_leg_for() >= ELECTION_DEADLINE {
            let why = format!("its replicas are in place, but broker {preferred} could not be elected");
            return Next::End(Outcome::Dropped(why));
        }
        if self.partition.replicas == self.flight.goal && is_in_sync(self.scene.snapshot, self.partition, preferred) {
            self.effects.writes.push(Write::Elect { partition: self.flight.partition.clone() });
        }
        Next::Stay
    }

    /// Metadata lags, a request was lost, or the move was cancelled.
    fn neither_listed_nor_landed(&mut self) -> Next {
        let (replicas, from) = (&self.partition.replicas, &self.flight.from);
        let as_before = replicas == from;
        let reordered = !as_before && replicas.len() == from.len() && replicas.iter().all(|b| from.contains(b));
        if self.flight.leg == StepState::Cancelling && reordered {
            // A cancel brings back the set of replicas, but not their order.
            self.flight.goal = std::mem::replace(&mut self.flight.from, replicas.clone());
            self.flight.to.clone_from(&self.flight.from);
            self.flight.errand = MoveIntent::Restore;
            self.flight.enter(StepState::Resting, self.scene.now);
            *self.watch = Watch::default();
            return Next::Stay;
        }
        if !self.is_unexplained_for_long() {
            return Next::Stay;
        }
        match self.flight.leg {
            StepState::Cancelling if as_before => Next::End(Outcome::Done),
            StepState::Sent if as_before => self.try_again(),
            _ => taken_over(),
        }
    }

    fn try_again(&mut self) -> Next {
        *self.watch = Watch::default();
        self.flight.enter(StepState::Cleared, self.scene.now);
        self.on_the_ground()
    }

    /// Such a move is never listed: its second log is all that shows.
    fn between_dirs(&mut self, dirs: &DirMove) -> Next {
        if !self.partition.replicas.contains(&dirs.broker) {
            return taken_over();
        }
        let building = self.partition.logs.iter().any(|log| log.broker == dirs.broker && log.future);
        let cancelling = self.flight.leg == StepState::Cancelling;
        match room::dir_of(self.scene.snapshot, self.partition, dirs.broker).filter(|_| !building) {
            Some(dir) if *dir == dirs.to => {
                self.journal.memory.bytes_moved += self.partition.size_bytes.unwrap_or_default();
                Next::End(Outcome::Done)
            }
            Some(_) if cancelling => Next::End(Outcome::Done),
            Some(_) if self.is_unexplained_for_long() => match self.flight.leg {
                StepState::Sent => self.try_again(),
                _ => Next::End(Outcome::Struck(format!("broker {} gave up the move between its dirs", dirs.broker))),
            },
            Some(_) => Next::Stay,
            None if cancelling && self.scene.lost.contains(&dirs.broker) => Next::End(Outcome::Done),
            None => {
                self.watch.unexplained_since = None;
                let failure = if cancelling { None } else { self.stall() };
                if failure.is_some() {
                    self.flight.errand = MoveIntent::Abort;
                    self.flight.enter(StepState::Cancelling, self.scene.now);
                }
                if self.flight.leg == StepState::Cancelling && building {
                    let partition = self.flight.partition.clone();
                    self.effects.writes.push(Write::PlaceInDir {
                        partition,
                        broker: dirs.broker,
                        dir: dirs.from.clone(),
                    });
                }
                failure.map_or(Next::Stay, Next::Fail)
            }
        }
    }
}

fn taken_over() -> Next {
    Next::End(Outcome::Dropped("someone else has changed or cancelled its reassignment".into()))
}
