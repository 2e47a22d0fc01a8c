//! Rule 3: a copy is throttled from its first byte, and stays so.

use std::time::Duration;

use super::Case;
use crate::{
    model::{
        admin::{ListKey, RateKey, ThrottleView},
        ids::{BrokerId, PartitionId},
    },
    sim::{
        kafka::{MAX_LAG, lists_replica, without},
        world::World,
    },
};

const RESTORED_WITHIN: Duration = Duration::from_secs(5);

fn throttles(view: &ThrottleView, id: &PartitionId, broker: BrokerId, side: ListKey) -> bool {
    let rate = if side == ListKey::Leader { RateKey::Leader } else { RateKey::Follower };
    let list = view.lists.get(&id.topic).and_then(|lists| lists.get(&side));
    view.rates.contains_key(&rate) && lists_replica(list, id.partition, broker)
}

impl Case<'_> {
    pub(super) fn not_read_back(&self, id: &PartitionId, target: &[BrokerId]) -> Option<String> {
        let (kafka, shown) = (&self.world.kafka, &self.world.processes[self.process].shown);
        let (_, partition) = shown.snapshot.as_ref()?.1.find(id)?;
        let newcomer = *without(target, &self.truth.find(id)?.1.replicas).first()?;
        let sides = [(newcomer, ListKey::Follower), (partition.leader()?, ListKey::Leader)];
        sides.into_iter().find_map(|(broker, side)| {
            if !shown.throttles.get(&broker).is_some_and(|view| throttles(view, id, broker, side)) {
                return Some(format!("{id} is copied before broker {broker} has shown its {side:?} throttle"));
            }
            // A lagging broker can show a throttle that we ourselves have since taken away.
            let gone = !throttles(&kafka.head().throttles(broker, [&id.topic]), id, broker, side);
            (gone && self.world.was_undisturbed(self.process))
                .then(|| format!("{id} is copied after the {side:?} throttle of broker {broker} was taken away"))
        })
    }

    pub(super) fn dir_rate_not_read_back(&self, id: &PartitionId, broker: BrokerId) -> Option<String> {
        let view = self.world.processes[self.process].shown.throttles.get(&broker);
        (!view.is_some_and(|view| view.rates.contains_key(&RateKey::LogDirs)))
            .then(|| format!("{id} changes dir before broker {broker} has shown its throttle"))
    }
}

impl World {
    /// A copy of ours that has run without a throttle for too long, though nothing kept the engine from seeing to it.
    pub(super) fn left_unthrottled(&mut self) -> Option<String> {
        let (kafka, mut found) = (&self.kafka, None);
        for (id, ours) in &mut self.judge.ours {
            let state = kafka.head().assignment(id)?;
            let newcomer = state.adding.first().filter(|broker| !state.isr.contains(broker));
            let sides =
                newcomer.zip(state.leader).map(|(&to, from)| [(to, ListKey::Follower), (from, ListKey::Leader)]);
            let flowing = sides.filter(|sides| sides.iter().all(|&(broker, _)| kafka.is_alive(broker)));
            let is_bare =
                |&(broker, side): &_| !throttles(&kafka.head().throttles(broker, [&id.topic]), id, broker, side);
            let Some((broker, side)) = flowing.into_iter().flatten().find(is_bare) else {
                ours.unthrottled_since = None;
                continue;
            };
            let since = (*ours.unthrottled_since.get_or_insert(kafka.now)).max(self.hindered_at);
            if since + MAX_LAG + RESTORED_WITHIN < kafka.now {
                found = Some(format!("{id} has had no {side:?} throttle on broker {broker} since {since:?}"));
            }
        }
        found
    }
}
