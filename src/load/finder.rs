//! Finds the partitions of a hundred thousand moves, for which a search by name each would take too long.

use std::collections::HashMap;

use crate::model::{
    plan::Move,
    snapshot::{Partition, Snapshot, Topic},
};

pub type Source<'a> = (&'a Topic, &'a Partition);

/// For each move, its topic and partition, if the snapshot has them.
pub fn sources<'a>(snapshot: &'a Snapshot, moves: &[Move]) -> impl Iterator<Item = Option<Source<'a>>> {
    let topics: HashMap<&str, _> = snapshot.topics.iter().map(|topic| (&*topic.name, topic)).collect();
    moves.iter().map(move |step| {
        let topic = *topics.get(&*step.topic)?;
        let in_its_place = topic.partitions.get(step.partition as usize).filter(|p| p.partition == step.partition);
        Some((topic, in_its_place.or_else(|| topic.partition(step.partition))?))
    })
}

/// The moves whose partitions the snapshot has, each with its topic and partition.
pub fn located<'a, 'm>(snapshot: &'a Snapshot, moves: &'m [Move]) -> impl Iterator<Item = (&'m Move, Source<'a>)> {
    moves.iter().zip(sources(snapshot, moves)).filter_map(|(step, source)| Some((step, source?)))
}
