//! Keeps the journal inside a ConfigMap, and a throttle list inside a config value, however many moves are small.

use std::collections::BTreeMap;

use crate::model::{
    copies::FETCH,
    ids::{PlanName, TopicName},
    journal::Journal,
    plan::Move,
};

/// Of a ConfigMap's 1 MiB. Small copies leave room, so that a batch that is stuck keeps no other move out.
const FOR_SMALL_COPIES: usize = 880_000;
const FOR_ALL_MOVES: usize = 980_000;
/// The most that each takes as JSON, names aside.
const MOVE: usize = 470;
const REPLICA: usize = 24;
const ENTRY: usize = 125;
const LIST: usize = 400;
const SET_ASIDE: usize = 500;
/// A list holds 32,767 bytes.
const ENTRIES_PER_TOPIC: usize = 2400;

/// An upper bound, for when every move in flight is at its largest.
pub struct JournalSize {
    bytes: usize,
    entries: BTreeMap<TopicName, usize>,
}

fn of_move(plan: &PlanName, topic: &TopicName, replicas: usize) -> usize {
    MOVE + plan.len() + topic.len() + REPLICA * replicas
}

impl JournalSize {
    pub fn of(journal: &Journal) -> Self {
        let moves = journal.moves.iter().map(|it| of_move(&it.plan, &it.partition.topic, it.most_replicas));
        let bytes = moves.sum::<usize>() + SET_ASIDE * journal.memory.set_aside.len();
        let mut size = Self { bytes, entries: BTreeMap::new() };
        for list in &journal.changes.lists {
            size.bytes += LIST + list.topic.len() + ENTRY * list.entries.len();
            *size.entries.entry(list.topic.clone()).or_default() += list.entries.len();
        }
        size
    }

    /// In bytes, and in list entries.
    fn growth(&self, plan: &PlanName, planned: &Move) -> (usize, usize) {
        let own = of_move(plan, &planned.topic, planned.from.len().max(planned.to.len()));
        if !planned.copies() {
            return (own, 0);
        }
        let lists = if self.entries.contains_key(&planned.topic) { 0 } else { 2 * (LIST + planned.topic.len()) };
        let entries = planned.from.len() + 1;
        (own + lists + ENTRY * entries, entries)
    }

    pub fn has_room_for(&self, plan: &PlanName, planned: &Move) -> bool {
        let (bytes, entries) = self.growth(plan, planned);
        let listed = self.entries.get(&planned.topic).copied().unwrap_or_default();
        self.bytes + bytes <= if is_small_copy(planned) { FOR_SMALL_COPIES } else { FOR_ALL_MOVES }
            && (entries == 0 || listed + entries <= ENTRIES_PER_TOPIC)
    }

    pub fn add(&mut self, plan: &PlanName, planned: &Move) {
        let (bytes, entries) = self.growth(plan, planned);
        self.bytes += bytes;
        if entries > 0 {
            *self.entries.entry(planned.topic.clone()).or_default() += entries;
        }
    }
}

pub fn is_small_copy(planned: &Move) -> bool {
    planned.copies() && planned.bytes < FETCH
}
