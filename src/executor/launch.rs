//! Submits the steps whose throttle has been read back, and takes in Kafka's answers.

use jiff::Timestamp;

use super::{
    Effects, Scene,
    outcome::{self, Outcome},
    rates, throttle,
};
use crate::model::{
    admin::{ClusterError, ListEdit, ThrottleViews, Write},
    ids::PartitionId,
    journal::{ActiveMove, DaySpend, Journal, StepState},
};

/// `views` is what brokers have shown of their throttles on this turn.
pub fn launch(journal: &mut Journal, scene: &Scene, views: &ThrottleViews, effects: &mut Effects) {
    let Journal { flights, owed, memory, .. } = journal;
    for flight in flights.iter_mut() {
        let Some((_, state)) = scene.snapshot.find(&flight.partition) else { continue };
        let partition = flight.partition.clone();
        let is_throttled = || {
            let mut live_sides = rates::sides(flight).into_iter().filter(|&(broker, _)| scene.snapshot.is_up(broker));
            live_sides.all(|side| throttle::has_rate(owed, views, side))
                && rates::entries(flight)
                    .into_iter()
                    .all(|entry| throttle::has_entry(owed, views, scene.snapshot, &partition, entry))
        };
        if flight.leg == StepState::Accepted {
            // A broker forgets the choice of a dir when it restarts.
            let unplaced = flight.receiver().filter(|&b| scene.snapshot.is_up(b) && state.log_on(b).is_none());
            effects.writes.extend(unplaced.and_then(|_| choose_dir(flight)));
            continue;
        }
        if flight.leg != StepState::Cleared || !is_throttled() {
            continue;
        }
        if flight.receiver().is_some() {
            let day = scene.clearance.today;
            memory.spent = Some(DaySpend { day, bytes: memory.spent_on(day) + state.size_bytes.unwrap_or_default() });
        }
        if let Some(dirs) = &flight.dirs {
            effects.writes.push(Write::PlaceInDir { partition, broker: dirs.broker, dir: dirs.to.clone() });
            flight.enter(StepState::Sent, scene.now);
        } else if flight.to == flight.from {
            effects.writes.push(Write::Elect { partition });
            flight.enter(StepState::Electing, scene.now);
        } else {
            effects.writes.extend(choose_dir(flight));
            let keeps_factor = flight.to.len() == flight.from.len();
            effects.writes.push(Write::Reassign { partition, replicas: flight.to.clone(), keeps_factor });
            flight.enter(StepState::Sent, scene.now);
        }
    }
}

fn choose_dir(flight: &ActiveMove) -> Option<Write> {
    Some(Write::PlaceInDir { partition: flight.partition.clone(), broker: flight.adding()?, dir: flight.dir.clone()? })
}

/// Groups writes into the calls that carry them, in the order in which those must be made.
pub fn in_waves(mut writes: Vec<Write>) -> Vec<Vec<Write>> {
    let wave = |write: &Write| match write {
        Write::Rate { value: Some(_), .. } => 0,
        Write::MinIsr { .. } => 8,
        Write::List { edit: ListEdit::Append(_) | ListEdit::Set(_), .. } => 1,
        Write::Cancel { .. } => 2,
        Write::PlaceInDir { .. } => 3,
        Write::Reassign { .. } => 4,
        Write::Elect { .. } => 5,
        Write::List { edit: ListEdit::Subtract(_) | ListEdit::Delete, .. } => 6,
        Write::Rate { value: None, .. } => 7,
    };
    writes.sort_by_key(wave);
    writes.chunk_by(|a, b| wave(a) == wave(b)).map(<[Write]>::to_vec).collect()
}

/// Takes in the answer to one write. Returns the partition whose request must now be kept back, if any.
pub fn acknowledge(
    journal: &mut Journal,
    write: &Write,
    answer: Result<(), ClusterError>,
    now: Timestamp,
    effects: &mut Effects,
) -> Option<PartitionId> {
    if let Err(error @ (ClusterError::Denied(_) | ClusterError::Unsupported(_))) = &answer {
        effects.refusal = Some(error.to_string());
    }
    let partition = match (write, &answer) {
        (Write::Rate { .. } | Write::List { .. }, Ok(())) => {
            throttle::acknowledge(&mut journal.owed, write, now);
            return None;
        }
        (Write::Rate { .. } | Write::List { .. }, Err(error @ ClusterError::Refused(_))) => {
            effects.refusal = Some(format!("nothing is copied without a throttle, and Kafka refuses it: {error}"));
            return None;
        }
        (Write::Reassign { partition, .. } | Write::PlaceInDir { partition, .. }, _) => partition,
        // These are sent again for as long as Kafka shows the need.
        (
            Write::Rate { .. } | Write::List { .. } | Write::MinIsr { .. } | Write::Cancel { .. } | Write::Elect { .. },
            _,
        ) => return None,
    };
    let at =
        journal.flights.iter().position(|flight| flight.partition == *partition && flight.leg == StepState::Sent)?;
    let flight = &mut journal.flights[at];
    let only_chose_dir = matches!(write, Write::PlaceInDir { .. }) && flight.dirs.is_none();
    match answer {
        Ok(()) if only_chose_dir => return None,
        Ok(()) => flight.enter(StepState::Accepted, now),
        Err(ClusterError::Unreachable(_)) if !only_chose_dir => {}
        Err(ClusterError::Refused(why)) => {
            let index = journal.flights.remove(at).index();
            let refused = Outcome::Struck(format!("Kafka refused it: {why}"));
            outcome::record(journal, index, partition, refused, now, &mut effects.notices);
        }
        Err(_) => flight.enter(StepState::Cleared, now),
    }
    only_chose_dir.then(|| partition.clone())
}
