//! What a client can measure of the model: offsets, and the times of brokers.

use std::{collections::BTreeSet, time::Duration};

use super::Kafka;
use crate::model::{
    ids::BrokerId,
    offsets::{Commit, Commits, GroupHash, LogReading, OffsetReading},
    slowness::BrokerTimes,
    units::Bytes,
};

/// Far enough from a log's end that its one group is judged by its commits.
const BACKLOG: i64 = 1 << 50;

impl Kafka {
    /// Each offset is one byte.
    pub fn offsets(&self, with_commits: bool) -> OffsetReading {
        let (mut reading, mut commits) = (OffsetReading::default(), Commits::new());
        for (id, state) in self.head().assignments() {
            let Some(broker) = state.leader.filter(|&leader| self.answers_us(leader)) else { continue };
            let flow = &self.data(&id).flow;
            let end = BACKLOG + flow.written(self.now) as i64;
            let commit = Commit { group: GroupHash(0), offset: flow.read(self.now) as i64, is_active: true };
            commits.insert(id.clone(), vec![commit]);
            reading
                .logs
                .insert(id, LogReading { broker, start: 0, end, size: Bytes(end as u64), after: Duration::ZERO });
        }
        OffsetReading { commits: with_commits.then_some(Ok(commits)), ..reading }
    }

    /// A slow broker delays all that it sends.
    pub fn broker_times(&self, suspects: &BTreeSet<BrokerId>) -> BrokerTimes {
        let delay = |broker| self.sends_late.get(&broker).copied().unwrap_or_default();
        let mut times = BrokerTimes::default();
        for (_, state) in self.head().assignments() {
            for (leader, &follower) in state.leader.into_iter().flat_map(|it| state.isr.iter().map(move |id| (it, id)))
            {
                times.replication.extend((leader != follower).then(|| ((leader, follower), delay(leader))));
            }
        }
        let timed = self.live().into_iter().filter(|_| !suspects.is_empty());
        times.large_reply = timed.map(|broker| (broker, delay(broker))).collect();
        times
    }
}
