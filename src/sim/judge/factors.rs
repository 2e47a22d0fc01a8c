//! How many replicas each partition should have.

use crate::{
    model::{ids::PartitionId, rules::first_match},
    sim::world::World,
};

impl World {
    /// What it began with, what the policy asks for, and whatever someone else has given it since.
    fn factors(&self, id: &PartitionId) -> impl Iterator<Item = usize> {
        let topic = &self.kafka.head().topics[&id.topic];
        let key = |number| (topic.id.clone(), number);
        let theirs = self.judge.their_factors.get(&key(id.partition)).into_iter().flatten().copied();
        // Where a move for the topic's predecessor has reached every partition, none is left to tell the factor.
        let is_hit = |number| self.judge.inherited.contains_key(&key(number));
        let inherited = self.judge.inherited.get(&key(id.partition)).copied();
        let theirs = theirs.chain(inherited.filter(|_| (0..topic.partitions.len() as i32).all(is_hit)));
        let asked = first_match(&self.policies[0].settings.rules.replication_factor, &id.topic);
        theirs.chain(asked.map(|&factor| factor as usize)).chain([self.kafka.data(id).first_factor])
    }

    pub(super) fn least_factor(&self, id: &PartitionId) -> usize {
        self.factors(id).min().unwrap_or_default()
    }

    /// It is short of a replica, or its move was cancelled under min ISR so that another broker could take it.
    pub(super) fn needs_repair(&self, id: &PartitionId) -> bool {
        self.is_short(id) || (self.judge.cancelled.contains(id) && self.intent_for(id).is_some_and(|it| it.repairs))
    }

    fn is_short(&self, id: &PartitionId) -> bool {
        self.kafka.head().assignment(id).is_some_and(|state| state.target().len() < self.least_factor(id))
    }

    pub(super) fn wrong_factor(&self) -> Option<String> {
        self.kafka.head().assignments().find_map(|(id, state)| {
            let began_with = self.kafka.data(&id).first_factor;
            (!self.factors(&id).any(|factor| factor == state.target().len()))
                .then(|| format!("{id} is on {:?}, and began with {began_with} replicas", state.replicas))
        })
    }
}
