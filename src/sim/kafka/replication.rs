//! How fast replicas catch up. A throttle is a broker's one budget for all its listed partitions, and the replicas
//! that are in sync spend from it without being slowed.

use std::{collections::BTreeMap, time::Duration};

use super::{Assignment, Kafka, Log, entries, lists_replica};
use crate::model::{
    admin::{ListKey, RateKey},
    ids::{BrokerId, PartitionId},
};

/// A log that is catching up.
pub struct Copy {
    pub partition: PartitionId,
    pub from: BrokerId,
    pub to: BrokerId,
    /// Bytes a second.
    pub speed: f64,
    /// What it must outrun.
    pub writes: f64,
    /// How far it is from the high watermark, or a future log from the current one.
    behind: f64,
    limits: Vec<Limit>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Limit {
    Line(BrokerId),
    Throttle(BrokerId, RateKey),
}

impl Kafka {
    pub fn copies(&self) -> Vec<Copy> {
        let mut copies = Vec::new();
        for id in &self.busy {
            let (Some(state), data) = (self.head().assignment(id), self.data(id)) else { continue };
            let leader = state.leader.filter(|&leader| self.is_alive(leader) && !data.stuck);
            for log in &data.logs {
                let to = log.broker;
                let from = match leader {
                    _ if !self.is_alive(to) || self.is_in_failed_dir(id, to) => continue,
                    _ if log.future => to,
                    Some(leader) if !state.isr.contains(&to) => leader,
                    _ => continue,
                };
                let throttles = match log.future {
                    true => vec![(to, RateKey::LogDirs)],
                    false => vec![(from, RateKey::Leader), (to, RateKey::Follower)],
                };
                let throttles = throttles.into_iter().filter(|&(broker, key)| self.is_throttled(id, broker, key));
                let mut limits = vec![Limit::Line(to)];
                limits.extend(throttles.map(|(broker, key)| Limit::Throttle(broker, key)));
                let (writes, behind) = match !log.future && self.watermark_stands(id, state) {
                    true => (0.0, (log.behind - data.above_watermark).max(0.0)),
                    false => (self.accepted_writes(id, state), log.behind),
                };
                copies.push(Copy { partition: id.clone(), from, to, speed: 0.0, writes, behind, limits });
            }
        }
        self.share_out(&mut copies);
        copies
    }

    /// A side throttles only if the broker's own copy of the configs has both a rate and an entry.
    fn is_throttled(&self, id: &PartitionId, broker: BrokerId, key: RateKey) -> bool {
        let known = self.copy_on(broker);
        let listed = |list| {
            known.topics.get(&id.topic).is_some_and(|topic| lists_replica(topic.lists.get(&list), id.partition, broker))
        };
        self.rate_on(broker, key).is_some()
            && match key {
                RateKey::Leader => listed(ListKey::Leader),
                RateKey::Follower => listed(ListKey::Follower),
                RateKey::LogDirs => true,
            }
    }

    pub fn rate_on(&self, broker: BrokerId, key: RateKey) -> Option<f64> {
        self.copy_on(broker).brokers.get(&broker)?.rates.get(&key)?.parse().ok()
    }

    pub fn left_for_copies(&self, broker: BrokerId, key: RateKey) -> f64 {
        self.spare(Limit::Throttle(broker, key))
    }

    /// What is left of a limit once the replicas in sync have had their part.
    fn spare(&self, limit: Limit) -> f64 {
        let Limit::Throttle(broker, key) = limit else { return self.line_rate };
        let mut spare = self.rate_on(broker, key).unwrap_or(self.line_rate);
        let list = match key {
            RateKey::Leader => ListKey::Leader,
            RateKey::Follower => ListKey::Follower,
            RateKey::LogDirs => return spare,
        };
        let suffix = format!(":{broker}");
        for (name, known) in &self.copy_on(broker).topics {
            let (Some(listed), Some(topic)) = (known.lists.get(&list), self.head().topics.get(name)) else { continue };
            let mut numbers: Vec<usize> = match listed.as_str() {
                "*" => (0..topic.partitions.len()).collect(),
                _ => entries(listed).filter_map(|entry| entry.strip_suffix(&suffix)?.parse().ok()).collect(),
            };
            numbers.sort_unstable();
            numbers.dedup();
            for (number, state) in numbers.into_iter().filter_map(|at| Some((at, topic.partitions.get(at)?))) {
                let streams = match (list, state.leader == Some(broker)) {
                    (ListKey::Leader, true) => state.isr.len() - 1,
                    (ListKey::Follower, false) => usize::from(state.isr.contains(&broker)),
                    _ => 0,
                };
                spare -= self.data[name][number].flow.writes() * streams as f64;
            }
        }
        spare.max(0.0)
    }

    /// The copies under the tightest limit split it evenly, and what they leave of the other limits goes to the rest.
    fn share_out(&self, copies: &mut [Copy]) {
        let mut budgets: BTreeMap<Limit, (f64, u32)> = BTreeMap::new();
        for &limit in copies.iter().flat_map(|copy| &copy.limits) {
            budgets.entry(limit).or_insert_with(|| (self.spare(limit), 0)).1 += 1;
        }
        loop {
            let open = budgets.iter().filter(|(_, (_, users))| *users > 0);
            let shares = open.map(|(limit, (spare, users))| (*limit, spare.max(0.0) / f64::from(*users)));
            let Some((tightest, share)) = shares.min_by(|a, b| a.1.total_cmp(&b.1)) else { return };
            for copy in copies.iter_mut().filter(|copy| copy.limits.contains(&tightest)) {
                copy.speed = share;
                for limit in copy.limits.drain(..) {
                    budgets.entry(limit).and_modify(|(spare, users)| (*spare, *users) = (*spare - share, *users - 1));
                }
            }
        }
    }

    pub(super) fn first_finish(&self, copies: &[Copy]) -> Option<Duration> {
        let gaining = copies.iter().filter(|copy| copy.speed > copy.writes);
        let seconds = gaining.map(|copy| copy.behind / (copy.speed - copy.writes)).min_by(f64::total_cmp)?;
        Some(self.now + Duration::from_millis((seconds.min(1e9) * 1000.0).ceil() as u64))
    }

    pub(super) fn replicate(&mut self, copies: &[Copy], seconds: f64) {
        for id in self.growing.clone() {
            let data = self.data_mut(&id);
            data.size += data.flow.writes() * seconds;
        }
        let mut caught_up = Vec::new();
        for id in self.busy.clone() {
            let Some(state) = self.head().assignment(&id).cloned() else { continue };
            let writes = self.take_writes(&id, &state, seconds);
            let data = self.data_mut(&id);
            let mut copied = 0.0;
            for log in data.logs.iter_mut().filter(|log| log.future || !state.isr.contains(&log.broker)) {
                let is_its = |copy: &&Copy| copy.to == log.broker && (copy.from == copy.to) == log.future;
                let copy = copies.iter().filter(is_its).find(|copy| copy.partition == id);
                let speed = copy.map_or(0.0, |copy| copy.speed);
                let missing = log.behind + writes * seconds;
                if log.future || state.adding.contains(&log.broker) {
                    copied += missing.min(speed * seconds);
                }
                log.behind = (missing - speed * seconds).clamp(0.0, data.size);
                let allowed = if log.future { 0.0 } else { data.above_watermark };
                if copy.is_some_and(|copy| copy.speed > copy.writes) && log.behind < allowed + 1.0 {
                    log.behind = log.behind.min(allowed);
                    caught_up.push((id.clone(), log.broker, log.future));
                }
            }
            self.bytes_copied += copied;
            self.fetch_above_watermark(&id, &state, seconds);
        }
        for (id, broker, future) in caught_up {
            match future {
                true => self.swap_in(&id, broker),
                false => self.join_isr(&id, broker),
            }
        }
    }

    /// Returns the bytes a second that the leader took.
    fn take_writes(&mut self, id: &PartitionId, state: &Assignment, seconds: f64) -> f64 {
        let (writes, stands) = (self.accepted_writes(id, state), self.watermark_stands(id, state));
        let data = self.data_mut(id);
        let not_taken = (data.flow.writes() - writes) * seconds;
        data.not_in_log += not_taken;
        if state.leader.is_some() {
            data.refused += not_taken;
        }
        data.above_watermark = if stands { (data.above_watermark + writes * seconds).min(data.size) } else { 0.0 };
        writes
    }

    /// A follower joins the ISR at the high watermark, and then fetches the rest with no throttle.
    fn fetch_above_watermark(&mut self, id: &PartitionId, state: &Assignment, seconds: f64) {
        let fetches = |log: &Log| !log.future && log.behind > 0.0 && state.isr.contains(&log.broker);
        if self.data(id).logs.iter().any(fetches) && state.leader.is_some_and(|leader| self.is_alive(leader)) {
            let (fetched, live) = (self.line_rate * seconds, self.live());
            for log in self.data_mut(id).logs.iter_mut().filter(|log| fetches(log) && live.contains(&log.broker)) {
                log.behind = (log.behind - fetched).max(0.0);
            }
            self.update(id, |_| ());
        }
    }

    fn join_isr(&mut self, id: &PartitionId, broker: BrokerId) {
        if self.head().assignment(id).is_some_and(|state| !state.adding.contains(&broker)) {
            self.disturb();
        }
        self.update(id, |state| state.isr.push(broker));
    }
}
