//! Keeps the journal inside a ConfigMap, and throttle lists short, however many moves are small.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::{
    copies::FETCH,
    ids::TopicName,
    journal::{ChangeState, Journal},
    plan::Move,
};

/// Of a ConfigMap's 1 MiB. Small copies leave room, so that a batch that is stuck keeps no other move out.
const FOR_SMALL_COPIES: usize = 880_000;
const FOR_ALL_MOVES: usize = 980_000;
/// The most that each takes once it is compressed, names aside.
const MOVE: usize = 160;
const REPLICA: usize = 16;
const ENTRY: usize = 30;
const LIST: usize = 160;
const SET_ASIDE: usize = 500;
/// A list holds 32,767 bytes.
const ENTRIES_PER_TOPIC: usize = 2400;
/// A broker parses a topic's lists for each log of it that it opens, and takes in no metadata meanwhile.
const ENTRIES_FOR_SMALL_COPIES: usize = 1200;

/// An upper bound, for when every move in flight is at its largest.
pub struct JournalSize {
    bytes: usize,
    entries: BTreeMap<TopicName, Entries>,
}

/// In a topic's two lists.
#[derive(Clone, Copy, Default)]
struct Entries {
    of_copies: usize,
    /// Their copies have ended, so they are gone before the next copy's log is opened.
    leaving: usize,
}

fn of_move(topic: &TopicName, replicas: usize) -> usize {
    MOVE + topic.len() + REPLICA * replicas
}

impl JournalSize {
    pub fn of(journal: &Journal) -> Self {
        let moves = journal.moves.iter().map(|it| of_move(&it.partition.topic, it.most_replicas));
        let bytes =
            moves.sum::<usize>() + SET_ASIDE * journal.memory.set_aside.len() + journal.memory.bytes_of_orders();
        let (mut size, mut copying) = (Self { bytes, entries: BTreeMap::new() }, BTreeSet::new());
        for active in journal.moves.iter().filter(|active| active.receiver().is_some()) {
            copying.insert((&active.partition.topic, active.partition.partition));
            size.add_copy(&active.partition.topic, active.from.len());
        }
        for list in &journal.changes.lists {
            let ended = list.entries.iter().filter(|it| !copying.contains(&(&list.topic, it.partition)));
            size.bytes += size.of_new_lists(&list.topic) + ENTRY * ended.clone().count();
            // The journal keeps an entry for a while after it has been subtracted.
            let leaving = ended.filter(|it| !matches!(it.state, ChangeState::Returning { .. }));
            size.entries.entry(list.topic.clone()).or_default().leaving += leaving.count();
        }
        size
    }

    fn of_new_lists(&self, topic: &TopicName) -> usize {
        if self.entries.contains_key(topic) { 0 } else { 2 * (LIST + topic.len()) }
    }

    /// In bytes, and in list entries. Every old replica may come to be listed.
    fn of_copy(&self, topic: &TopicName, replicas: usize) -> (usize, usize) {
        (self.of_new_lists(topic) + ENTRY * (replicas + 1), replicas + 1)
    }

    fn add_copy(&mut self, topic: &TopicName, replicas: usize) {
        let (bytes, entries) = self.of_copy(topic, replicas);
        self.bytes += bytes;
        self.entries.entry(topic.clone()).or_default().of_copies += entries;
    }

    pub fn has_room_for(&self, planned: &Move) -> bool {
        let with_move = self.bytes + of_planned(planned);
        if !planned.copies() {
            return with_move <= FOR_ALL_MOVES;
        }
        let (bytes, entries) = self.of_copy(&planned.topic, planned.from.len());
        let listed = self.entries.get(&planned.topic).copied().unwrap_or_default();
        let (bytes, of_copies) = (with_move + bytes, listed.of_copies + entries);
        let fits = bytes <= FOR_ALL_MOVES && of_copies + listed.leaving <= ENTRIES_PER_TOPIC;
        fits && (!is_small_copy(planned) || bytes <= FOR_SMALL_COPIES && of_copies <= ENTRIES_FOR_SMALL_COPIES)
    }

    pub fn add(&mut self, planned: &Move) {
        self.bytes += of_planned(planned);
        if planned.copies() {
            self.add_copy(&planned.topic, planned.from.len());
        }
    }
}

fn of_planned(planned: &Move) -> usize {
    of_move(&planned.topic, planned.from.len().max(planned.to.len()))
}

pub fn is_small_copy(planned: &Move) -> bool {
    planned.copies() && planned.bytes < FETCH
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use rand::{Rng, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;
    use crate::model::{
        admin::ListKey,
        ids::{BrokerId, PartitionId},
        journal::{ActiveMove, Entry, ListChange, Unanswered},
        plan::{Kind, Purpose},
        snapshot::Storage,
        units::Bytes,
    };

    /// No two of its names, times or sizes are alike.
    fn journal_of_noise(topics: usize, moves_each: usize, name_length: usize) -> Journal {
        let (mut journal, dice) = (Journal::default(), &mut ChaCha8Rng::seed_from_u64(1));
        let name = |dice: &mut ChaCha8Rng, length| -> String {
            (0..length).map(|_| char::from(dice.sample(rand::distr::Alphanumeric))).collect()
        };
        let time = |dice: &mut ChaCha8Rng| Timestamp::from_nanosecond(dice.random_range(0..1 << 50)).unwrap();
        let broker = |dice: &mut ChaCha8Rng| BrokerId(dice.random_range(0..10_000));
        for _ in 0..topics {
            let (topic, topic_id) = (TopicName::from(name(dice, name_length)), Some(name(dice, 22).into()));
            for _ in 0..moves_each {
                let id = PartitionId::new(&topic, dice.random_range(0..10_000));
                let [a, b, old, new] = [(); 4].map(|()| broker(dice));
                journal.moves.push(ActiveMove {
                    position: Some(dice.random_range(0..100_000)),
                    topic_id: topic_id.clone(),
                    goal: vec![a, b, new],
                    to: vec![a, b, old, new],
                    then: Some(vec![a, b, new]),
                    newcomer: Some(new),
                    unanswered: Some(time(dice)),
                    uncharged: Some(Bytes(dice.random_range(0..1 << 40))),
                    leaving: vec![(old, 0)],
                    leaving_bytes: Some(Bytes(dice.random_range(0..1 << 40))),
                    ..ActiveMove::new("plan".into(), Kind::Drain, id, vec![a, b, old], time(dice))
                });
            }
            for (key, each) in [(ListKey::Leader, 3), (ListKey::Follower, 1)] {
                let entry = |_| Entry {
                    partition: dice.random_range(0..10_000),
                    broker: broker(dice),
                    theirs: dice.random(),
                    state: ChangeState::Returning { since: time(dice), seen: dice.random() },
                };
                let entries = (0..each * moves_each).map(entry).collect();
                journal.changes.lists.push(ListChange {
                    topic: topic.clone(),
                    topic_id: topic_id.clone(),
                    key,
                    before: None,
                    may_return: None,
                    entries,
                    readers: (0..each).map(|_| broker(dice)).collect(),
                    subtracted: true,
                    written_at: time(dice),
                    unanswered: Unanswered::since(time(dice)),
                });
            }
        }
        journal
    }

    #[test]
    fn the_bound_holds_for_a_journal_that_compresses_badly() {
        for (topics, moves_each, name_length) in [(1, 300, 5), (300, 1, 5), (200, 1, 249)] {
            let journal = journal_of_noise(topics, moves_each, name_length);
            let (bound, size) =
                (JournalSize::of(&journal).bytes, crate::operator::store::gzip::pack(&journal).unwrap().len());
            assert!(size <= bound, "{size} is over {bound}, with {topics} topics");
        }
    }

    #[test]
    fn small_copies_leave_room_in_a_topics_lists_for_large_ones() {
        let copy_of = |bytes| Move {
            topic: "orders".into(),
            topic_id: None,
            partition: 0,
            from: [0, 1].map(BrokerId).into(),
            to: [0, 2].map(BrokerId).into(),
            bytes,
            serves: Purpose::Drain,
            storage: Storage::Local,
            dirs: None,
            new_dirs: Vec::new(),
        };
        let mut size = JournalSize::of(&Journal::default());
        let taken = [copy_of(Bytes(1)), copy_of(FETCH)]
            .map(|planned| std::iter::from_fn(|| size.has_room_for(&planned).then(|| size.add(&planned))).count());
        assert_eq!(taken, [400, 400]);
    }
}
