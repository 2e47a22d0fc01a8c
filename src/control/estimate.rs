//! Estimates each partition's writes from the growth of its leader's log, while there are no traffic figures.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;

use crate::model::{
    copies::TINY,
    ids::{BrokerId, TopicId, TopicName},
    snapshot::{Partition, Snapshot},
    units::{Bytes, Rate, elapsed},
};

const SHORTEST_SPAN: Duration = Duration::from_millis(900);
/// Producers write in batches, so the estimate is smoothed over about this long.
const SMOOTHED_OVER: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Default)]
struct Log {
    /// Replicas delete old segments at different times, so only one broker's sizes can be compared.
    size: Option<(BrokerId, Bytes)>,
    writes: Option<Rate>,
}

#[derive(Default)]
pub struct LogGrowth {
    read_at: Option<Timestamp>,
    topics: BTreeMap<TopicName, (Option<TopicId>, Vec<Log>)>,
}

impl LogGrowth {
    pub fn overlay(&mut self, snapshot: &mut Snapshot, now: Timestamp) {
        let span = self.read_at.map(|at| elapsed(at, now));
        let is_due = span.is_none_or(|span| span >= SHORTEST_SPAN);
        if is_due {
            self.read_at = Some(now);
            self.topics.retain(|name, (id, _)| snapshot.topic(name).is_some_and(|topic| topic.id == *id));
        }
        for topic in &mut snapshot.topics {
            let (_, logs) = self.topics.entry(topic.name.clone()).or_insert_with(|| (topic.id.clone(), Vec::new()));
            logs.resize(topic.partitions.len(), Log::default());
            for (partition, log) in topic.partitions.iter_mut().zip(logs) {
                if is_due {
                    log.update(partition, span.unwrap_or_default());
                }
                if let Some(writes) = log.writes.or(log.is_tiny().then_some(Rate(0.0))) {
                    let estimated = partition.estimated.get_or_insert_default();
                    estimated.writes = Some(Rate(estimated.writes.map_or(writes.0, |known| known.0.max(writes.0))));
                }
            }
        }
    }
}

impl Log {
    /// A log holds all that was just written to it, so a tiny one shows at its first read that it takes next to nothing.
    fn is_tiny(&self) -> bool {
        self.size.is_some_and(|(_, size)| size < TINY)
    }

    fn update(&mut self, partition: &Partition, span: Duration) {
        let size = partition.leader().and_then(|leader| Some((leader, partition.log_on(leader)?.size_bytes)));
        let sizes = std::mem::replace(&mut self.size, size).zip(size);
        // A log that has shrunk says nothing of its writes, unless there is nothing else to go by.
        let Some(((_, before), (_, now))) =
            sizes.filter(|(before, now)| before.0 == now.0 && (now.1 >= before.1 || self.writes.is_none()))
        else {
            return;
        };
        let latest = (now - before).0 as f64 / span.as_secs_f64();
        let weight = span.div_duration_f64(SMOOTHED_OVER).min(1.0);
        self.writes = Some(Rate(self.writes.map_or(latest, |earlier| earlier.0 + (latest - earlier.0) * weight)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::snapshot::Topic;

    #[test]
    fn only_a_tiny_log_has_a_rate_at_its_first_read_and_the_second_read_replaces_that() {
        let mut growth = LogGrowth::default();
        let mut read = |second, sizes: [u64; 2]| {
            let partition = |size| Partition {
                replicas: vec![BrokerId(0)],
                logs: vec![serde_json::from_value(serde_json::json!({"broker": 0, "sizeBytes": size})).unwrap()],
                ..Partition::default()
            };
            let mut snapshot = Snapshot::new(Vec::new(), vec![Topic::new("t".into(), sizes.map(partition).into())]);
            growth.overlay(&mut snapshot, Timestamp::from_second(second).unwrap());
            snapshot.partitions().map(|(_, it)| it.write_rate().map(|rate| rate.0)).collect::<Vec<_>>()
        };
        assert_eq!(read(0, [1000, 100_000]), [Some(0.0), None]);
        assert_eq!(read(1, [501_000, 100_000]), [Some(500_000.0), Some(0.0)]);
    }
}
