//! The limits that other vendors' topics put on moves. No policy lifts them.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{
    ids::BrokerId,
    snapshot::{Broker, NO_LEADER, Partition, Snapshot, Storage, Topic},
    topic_config::{CONSTRAINTS, DISKLESS},
};

/// Amazon MSK moves these itself, and removes a broker that holds nothing else.
pub const MSK_TOPICS: [&str; 2] = ["__amazon_msk_canary", "__amazon_msk_canary_state"];

/// Since when an Inkless topic has been diskless. Kafka picks its leaders by a hash, and reassigns it with no copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Diskless {
    FromCreation,
    /// Its older records may be only in its replicas' local logs.
    Switched,
    Unknown,
}

/// Why a topic is never moved.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fixed {
    Msk,
    Switched,
    MaybeSwitched,
    UnreadableConstraints,
}

impl fmt::Display for Fixed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Msk => f.write_str("the topic is Amazon MSK's own"),
            Self::Switched => f.write_str(
                "the topic is diskless and has local logs, as after a switch from local storage, and a move would \
                 delete their records without a copy",
            ),
            Self::MaybeSwitched => f.write_str(
                "the topic is diskless, and its brokers' log dirs must be read to know that a move would delete no \
                 records from before a switch",
            ),
            Self::UnreadableConstraints => write!(f, "the topic's {CONSTRAINTS} cannot be read"),
        }
    }
}

impl Topic {
    pub fn is_msks(&self) -> bool {
        MSK_TOPICS.contains(&&*self.name)
    }

    pub fn fixed(&self) -> Option<Fixed> {
        match self.diskless {
            _ if self.is_msks() => Some(Fixed::Msk),
            Some(Diskless::Switched) => Some(Fixed::Switched),
            Some(Diskless::Unknown) => Some(Fixed::MaybeSwitched),
            _ => self.constraints.as_ref().filter(|it| it.in_sync().is_none()).map(|_| Fixed::UnreadableConstraints),
        }
    }

    /// Whether a move takes its traffic along and copies nothing, as on AutoMQ.
    pub fn moves_freely(&self) -> bool {
        self.storage == Storage::Shared && self.diskless.is_none()
    }

    /// Whether its brokers' disks hold records that may be nowhere else.
    pub fn has_local_records(&self) -> bool {
        self.storage != Storage::Shared || self.diskless.is_some_and(|since| since != Diskless::FromCreation)
    }

    /// Whether a rule may give it another replication factor.
    pub fn has_free_factor(&self) -> bool {
        self.storage != Storage::Shared && self.constraints.is_none()
    }

    /// Whether the partition keeps its brokers from being drained. The only replica of a diskless partition is made up,
    /// unless it has a log.
    pub fn occupies(&self, partition: &Partition) -> bool {
        let is_made_up = self.diskless.is_some() && partition.replicas.len() == 1 && partition.logs.is_empty();
        !is_made_up && !self.is_msks()
    }

    /// How many replicas at the start of a list are no observers.
    pub fn without_observers(&self, replicas: usize) -> usize {
        let with_observers = self.constraints.as_ref().filter(|it| !it.observers.is_empty());
        with_observers.and_then(|it| it.in_sync()).map_or(replicas, |count| count.min(replicas))
    }

    pub fn is_observer(&self, replicas: &[BrokerId], broker: BrokerId) -> bool {
        replicas[self.without_observers(replicas.len())..].contains(&broker)
    }

    /// What keeps it from being moved for balance.
    pub fn kept_from_balance_by(&self, snapshot: &Snapshot) -> Option<&'static str> {
        let is_within = |rack| {
            let mut brokers = self.partitions.iter().flat_map(|it| &it.replicas);
            brokers.all(|&id| snapshot.broker(id).is_some_and(|broker| broker.rack.as_ref() == Some(rack)))
        };
        match &self.constraints {
            _ if self.is_msks() => Some("Amazon MSK"),
            _ if self.diskless.is_some() => Some(DISKLESS[0]),
            Some(constraints) if !constraints.sole_rack().is_some_and(is_within) => Some(CONSTRAINTS),
            _ => None,
        }
    }

    /// Why a partition may not go to these replicas, whoever asks for that.
    pub fn forbids(&self, snapshot: &Snapshot, partition: &Partition, to: &[BrokerId]) -> Option<String> {
        let from = &partition.replicas;
        let replaces_one = from.len() > 1 && from.len() == to.len() && to.iter().any(|id| !from.contains(id));
        match (self.fixed(), &self.constraints) {
            (Some(fixed), _) => Some(fixed.to_string()),
            _ if self.diskless.is_some() && !replaces_one => {
                Some("the topic is diskless, so Kafka itself picks the broker that serves it".into())
            }
            (_, Some(constraints)) if !constraints.allow(snapshot, from, to) => {
                Some(format!("the topic's {CONSTRAINTS} keep each replica in its rack, and each observer an observer"))
            }
            _ => None,
        }
    }

    /// Decides for a diskless topic, which has its logs from every broker, and puts each log's broker in the place of a
    /// replica that is made up. `is_marked` is whether Kafka calls it switched. Older releases never do, so a log with
    /// records counts either way.
    pub fn find_switch<'a>(&mut self, is_marked: Option<bool>, brokers: impl Iterator<Item = &'a Broker> + Clone) {
        let mut logs = self.partitions.iter().flat_map(|partition| &partition.logs);
        let is_switched = is_marked == Some(true) || logs.any(|log| log.size_bytes.0 > 0 || is_marked.is_none());
        let is_seen = |partition: &Partition| match partition.replicas.len() {
            // That replica is made up, so the log may be on any broker.
            1 => is_marked.is_some() || brokers.clone().all(Broker::shows_all_logs),
            _ => brokers.clone().any(|it| partition.replicas.contains(&it.id) && it.shows_all_logs()),
        };
        self.diskless = Some(match is_switched {
            true => Diskless::Switched,
            false if self.partitions.iter().all(is_seen) => Diskless::FromCreation,
            false => Diskless::Unknown,
        });
        for partition in &mut self.partitions {
            // A client is sent to a broker of its own zone, whether that has a replica or not.
            if partition.leader().is_some_and(|leader| !partition.replicas.contains(&leader)) {
                partition.leader = Some(partition.isr().first().copied().unwrap_or(NO_LEADER));
            }
        }
        for partition in self.partitions.iter_mut().filter(|it| it.replicas.len() == 1) {
            partition.logs.retain(|log| is_switched && !log.future);
            if !partition.logs.is_empty() {
                partition.replicas = partition.logs.iter().map(|log| log.broker).collect();
                partition.replicas.dedup();
                (partition.leader, partition.isr) = (None, None);
            }
        }
    }

    /// Whether a log on this broker is the partition's, and no leftover.
    pub fn may_have_log_on(&self, partition: &Partition, broker: BrokerId) -> bool {
        partition.replicas.contains(&broker) || self.diskless.is_some() && partition.replicas.len() == 1
    }
}

impl Snapshot {
    /// The partitions that a drain must take off a broker.
    pub fn occupying(&self) -> impl Iterator<Item = (&Topic, &Partition)> {
        self.partitions().filter(|(topic, partition)| topic.occupies(partition))
    }

    /// Whether a switched partition's only log has not been found, and this broker cannot show that it lacks it.
    pub fn may_hide_a_switched_log(&self, broker: BrokerId) -> bool {
        let switched =
            self.topics.iter().filter(|topic| matches!(topic.diskless, Some(Diskless::Switched | Diskless::Unknown)));
        let mut partitions = switched.flat_map(|topic| topic.partitions.iter().map(move |it| (topic, it)));
        !self.broker(broker).is_some_and(Broker::shows_all_logs) && partitions.any(|(topic, it)| !topic.occupies(it))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// Only broker 0 shows its logs.
    fn judged(partition: Value, is_marked: Option<bool>) -> Snapshot {
        let brokers = json!([{"id": 0, "logDirs": [{"path": "/a"}]}, {"id": 1, "down": true}]);
        let topics = json!([{"name": "t", "storage": "Shared", "diskless": "Unknown", "partitions": [partition]}]);
        let mut snapshot: Snapshot =
            serde_json::from_value(json!({"version": 1, "brokers": brokers, "topics": topics})).unwrap();
        snapshot.topics[0].find_switch(is_marked, snapshot.brokers.iter());
        snapshot
    }

    #[test]
    fn a_topic_is_diskless_from_its_creation_only_where_nothing_says_otherwise() {
        let since = |replicas, size: Option<u64>, is_marked| {
            let logs = Vec::from_iter(size.map(|size| json!({"broker": 0, "sizeBytes": size})));
            judged(json!({"partition": 0, "replicas": replicas, "logs": logs}), is_marked).topics[0].diskless.unwrap()
        };
        assert_eq!([since([0, 1], Some(0), Some(false)), since([0, 1], None, None)], [Diskless::FromCreation; 2]);
        assert_eq!([since([0, 1], Some(9), Some(false)), since([0, 1], Some(0), None)], [Diskless::Switched; 2]);
        assert_eq!(since([1, 2], None, Some(false)), Diskless::Unknown);
    }

    #[test]
    fn a_switched_log_that_no_broker_shows_may_be_on_one_that_is_down() {
        for is_marked in [Some(true), None] {
            let snapshot = judged(json!({"partition": 0, "replicas": [0]}), is_marked);
            assert_eq!([0, 1, 7].map(|id| snapshot.may_hide_a_switched_log(BrokerId(id))), [false, true, true]);
        }
    }

    #[test]
    fn a_leader_that_is_no_replica_gives_way_to_one() {
        let snapshot = judged(json!({"partition": 0, "replicas": [1, 0], "isr": [0], "leader": 5}), Some(false));
        assert_eq!(snapshot.topics[0].partitions[0].leader(), Some(BrokerId(0)));
    }
}
