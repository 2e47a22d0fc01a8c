//! Rule 3: a copy is throttled from its first byte, and stays so, at a rate that the policy allows.

use std::{collections::BTreeMap, time::Duration};

use super::{Case, RESTORED_WITHIN, Rule};
use crate::{
    model::{
        admin::{ListKey, RateKey, ThrottleView},
        ids::{BrokerId, PartitionId},
        units::Rate,
    },
    sim::{
        kafka::{MAX_LAG, lists_replica, without},
        world::World,
    },
};

/// How long a rate may be wrong after something has changed.
const TIME_TO_ADAPT: Duration = Duration::from_secs(10);
/// A rate need not be written again for a small change.
const SLACK: f64 = 0.15;

fn rate_key(side: ListKey) -> RateKey {
    if side == ListKey::Leader { RateKey::Leader } else { RateKey::Follower }
}

fn throttles(view: &ThrottleView, id: &PartitionId, broker: BrokerId, side: ListKey) -> bool {
    let list = view.lists.get(&id.topic).and_then(|lists| lists.get(&side));
    view.rates.contains_key(&rate_key(side)) && lists_replica(list, id.partition, broker)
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

type Side = (BrokerId, ListKey);

impl World {
    /// The receiver and the sender of a copy, while both are up.
    fn sides_of(&self, id: &PartitionId) -> Option<[Side; 2]> {
        let state = self.kafka.head().assignment(id)?;
        let newcomer = state.adding.first().filter(|broker| !state.isr.contains(broker))?;
        let sides = [(*newcomer, ListKey::Follower), (state.leader?, ListKey::Leader)];
        sides.iter().all(|&(broker, _)| self.kafka.is_alive(broker)).then_some(sides)
    }

    pub(super) fn watch_throttles(&mut self) {
        let copies: Vec<_> = self.judge.ours.keys().map(|id| (id.clone(), self.sides_of(id))).collect();
        let (now, mut rates) = (self.now(), BTreeMap::new());
        for (id, sides) in &copies {
            let head = self.kafka.head();
            // Only a broker itself takes its rates.
            let sides = || sides.iter().flatten().filter(|(broker, _)| self.kafka.answers_us(*broker));
            let bare =
                sides().find(|&&(broker, side)| !throttles(&head.throttles(broker, [&id.topic]), id, broker, side));
            let wrong = sides()
                .filter(|_| bare.is_none())
                .find_map(|&side| rates.entry(side).or_insert_with(|| self.wrong_rate(side, &copies)).clone());
            let Some(ours) = self.judge.ours.get_mut(id) else { continue };
            ours.unthrottled_since = bare.map(|_| ours.unthrottled_since.unwrap_or(now));
            ours.wrong_rate_since = wrong.as_ref().map(|_| ours.wrong_rate_since.unwrap_or(now));
            let (bare, wrong) = (bare.copied().zip(ours.unthrottled_since), wrong.zip(ours.wrong_rate_since));
            if let Some(((broker, side), since)) = bare
                && since.max(self.hindered_at).max(self.kafka.nodes[&broker].reachable_since)
                    + MAX_LAG
                    + RESTORED_WITHIN
                    < now
            {
                let message = format!("{id} has had no {side:?} throttle on broker {broker} since {since:?}");
                self.flag(Rule::ThrottleFirst, Some(message));
            }
            let wrong = wrong.filter(|&(_, since)| self.has_had(since, MAX_LAG + TIME_TO_ADAPT));
            self.flag(Rule::ThrottleValue, wrong.map(|(message, _)| message));
        }
    }

    /// Live replication spends from the same rate, so the limits apply to what it leaves.
    fn wrong_rate(&self, (broker, side): Side, copies: &[(PartitionId, Option<[Side; 2]>)]) -> Option<String> {
        let process = &self.processes[self.api.lease?.holder.process];
        let (kafka, settings, key) = (&self.kafka, &process.orders.settings, rate_key(side));
        let (rate, left) = (kafka.rate_on(broker, key)?, kafka.left_for_copies(broker, key));
        let windows = settings.execution.windows.iter().filter_map(|window| window.throttle);
        let (min, least_max) = windows
            .chain([settings.execution.throttle])
            .fold((f64::MAX, f64::MAX), |low, it| (low.0.min(it.min.0), low.1.min(it.max.0)));
        let max = settings.execution.fastest_throttle().0;
        let held = || kafka.head().assignments().filter(|(_, state)| state.replicas.contains(&broker));
        let describe =
            |what| format!("the {key:?} rate of broker {broker}, {}, leaves copies {}: {what}", Rate(rate), Rate(left));

        // Any of its partitions may be listed, and may come to be led by it.
        let most_live = || held().map(|(id, it)| kafka.data(&id).flow.peak() * it.replicas.len() as f64).sum::<f64>();
        if left > max * (1.0 + SLACK) && rate > (max + most_live()) * (1.0 + SLACK) {
            return Some(describe("more than the policy allows"));
        }
        let on_this_side =
            copies.iter().filter(|(_, sides)| sides.is_some_and(|sides| sides.contains(&(broker, side))));
        let writes: f64 = on_this_side.map(|(id, _)| kafka.data(id).flow.writes()).sum();
        let is_known = |(id, _): (PartitionId, _)| {
            let since = kafka.data(&id).flow.changed_at().map(|at| at + settings.metrics.unwrap_or_default().window);
            since.is_none_or(|since| process.shown.traffic_at.is_some_and(|at| at >= since))
        };
        (left < writes.max(min).min(least_max) * (1.0 - SLACK) && held().all(is_known))
            .then(|| describe("less than they need"))
    }
}
