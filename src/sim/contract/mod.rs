//! One set of tests for the model and for a real cluster of brokers 0 to 3, so that what the simulator proves is true.

mod rigs;

use std::{collections::BTreeSet, fmt::Debug, time::Duration};

use super::kafka::{Version, ids, reassignment};
use crate::{
    engine::ports::Cluster,
    model::{
        admin::{ClusterError, ListEdit, ListKey, RateKey, ThrottleView, Write},
        ids::{BrokerId, PartitionId},
        snapshot::{Partition, Snapshot},
        units::{Bytes, MIB},
    },
};

/// What the contract needs beyond the engine's own trait.
trait Rig {
    type Cluster: Cluster;

    fn cluster(&self) -> &Self::Cluster;
    fn version(&self) -> Version;
    fn block_on<T>(&self, call: impl Future<Output = T>) -> T;
    fn clock(&self) -> Duration;
    /// Lets a moment pass.
    fn pause(&self);
    /// Each partition gets about `size` bytes.
    fn create_topic(&self, name: &str, size: u64, partitions: &[&[i32]]);
    fn delete_topic(&self, name: &str);
    fn stop(&self, broker: i32);
    fn start(&self, broker: i32);
}

fn keeps_the_contract(rig: &impl Rig) {
    let client = Client(rig);
    client.a_throttle_slows_a_copy_and_the_leader_follows_its_replica();
    client.list_edits_leave_an_empty_override();
    client.a_reorder_needs_an_election();
    client.each_partition_of_a_request_fares_by_itself();
    client.a_change_of_factor_is_refused_where_the_version_can();
    client.a_cancel_brings_back_the_replicas_but_not_their_order();
    client.a_topic_made_again_is_another_topic();
    client.a_dead_broker_matters_as_its_version_says();
}

/// A partition's state, with the ISR sorted.
#[derive(Debug, PartialEq)]
struct State {
    replicas: Vec<i32>,
    isr: Vec<i32>,
    leader: i32,
    /// The replicas being added and being removed.
    moving: Option<(Vec<i32>, Vec<i32>)>,
}

fn at_rest(replicas: &[i32], isr: &[i32], leader: i32) -> State {
    State { replicas: replicas.to_vec(), isr: isr.to_vec(), leader, moving: None }
}

impl State {
    fn of(partition: &Partition) -> Self {
        let numbers = |brokers: &[BrokerId]| brokers.iter().map(|broker| broker.0).collect::<Vec<_>>();
        let sorted = |brokers: &[BrokerId]| BTreeSet::from_iter(numbers(brokers)).into_iter().collect();
        Self {
            replicas: numbers(&partition.replicas),
            isr: sorted(partition.isr()),
            leader: partition.leader().map_or(-1, |leader| leader.0),
            moving: partition.moving.as_ref().map(|moving| (sorted(&moving.adding), sorted(&moving.removing))),
        }
    }

    fn moving(self, adding: &[i32], removing: &[i32]) -> Self {
        Self { moving: Some((adding.to_vec(), removing.to_vec())), ..self }
    }
}

fn id(topic: &str, partition: i32) -> PartitionId {
    PartitionId::new(&topic.into(), partition)
}

fn reassign(partition: &PartitionId, replicas: &[i32]) -> Write {
    reassignment(partition, ids(replicas))
}

fn cancel(partition: &PartitionId) -> Write {
    Write::Cancel { partition: partition.clone() }
}

fn elect(partition: &PartitionId) -> Write {
    Write::Elect { partition: partition.clone() }
}

fn follower_rate(broker: i32, rate: Option<u64>) -> Write {
    Write::Rate { broker: BrokerId(broker), key: RateKey::Follower, value: rate.map(|rate| rate.to_string()) }
}

fn follower_list(topic: &str, edit: ListEdit) -> Write {
    Write::List { topic: topic.into(), key: ListKey::Follower, edit }
}

struct Client<'a, R>(&'a R);

impl<R: Rig> Client<'_, R> {
    fn attempt(&self, write: Write) -> Result<(), ClusterError> {
        self.0.block_on(self.0.cluster().write(&[write])).remove(0)
    }

    #[track_caller]
    fn write(&self, write: Write) {
        assert_eq!(self.attempt(write.clone()), Ok(()), "{write:?}");
    }

    #[track_caller]
    fn is_refused(&self, write: Write) {
        let result = self.attempt(write.clone());
        assert!(matches!(result, Err(ClusterError::Refused(_))), "{write:?} gives {result:?}");
    }

    fn observe(&self) -> Option<Snapshot> {
        self.0.block_on(self.0.cluster().observe()).ok()
    }

    fn view(&self, broker: i32, topic: &str) -> Option<ThrottleView> {
        let query = [(BrokerId(broker), [topic.into()].into())].into();
        self.0.block_on(self.0.cluster().throttles(&query)).unwrap().remove(&BrokerId(broker))
    }

    #[track_caller]
    fn eventually<T: PartialEq + Debug>(&self, expected: T, read: impl Fn() -> T) {
        let deadline = self.0.clock() + Duration::from_secs(90);
        while self.0.clock() < deadline {
            if read() == expected {
                return;
            }
            self.0.pause();
        }
        assert_eq!(read(), expected, "on {:?}", self.0.version());
    }

    #[track_caller]
    fn becomes(&self, partition: &PartitionId, state: State) {
        self.eventually(Some(state), || Some(State::of(self.observe()?.find(partition)?.1)));
    }

    /// On every broker, since under ZooKeeper the next edit starts from the copy of whichever is asked.
    #[track_caller]
    fn list_becomes(&self, topic: &str, list: Option<&str>) {
        for broker in 0..4 {
            let read = || Some(self.view(broker, topic)?.lists.get(topic)?.get(&ListKey::Follower).cloned());
            self.eventually(Some(list.map(str::to_owned)), read);
        }
    }

    #[track_caller]
    fn set_rate(&self, broker: i32, rate: Option<u64>) {
        self.write(follower_rate(broker, rate));
        let read = || Some(self.view(broker, "timed")?.rates.remove(&RateKey::Follower));
        self.eventually(Some(rate.map(|rate| rate.to_string())), read);
    }

    fn set_list(&self, topic: &str, list: &str) {
        self.write(follower_list(topic, ListEdit::Set(list.into())));
        self.list_becomes(topic, Some(list));
    }

    fn a_throttle_slows_a_copy_and_the_leader_follows_its_replica(&self) {
        let partition = id("timed", 0);
        self.0.create_topic("timed", 12 * MIB, &[&[0, 1]]);
        self.set_rate(2, Some(2 * MIB));
        self.set_list("timed", "0:2");
        let began = self.0.clock();
        self.write(reassign(&partition, &[2, 1]));
        self.becomes(&partition, at_rest(&[2, 1], &[1, 2], 2));
        // Six seconds, less the burst that a real broker lets through at first.
        assert!(self.0.clock() - began > Duration::from_secs(3));
        self.eventually(Some(vec![(1, true), (2, true)]), || {
            let logs = self.observe()?.find(&partition)?.1.logs.clone();
            let sizes = logs.iter().map(|log| (log.broker.0, log.size_bytes >= Bytes(11 * MIB)));
            Some(BTreeSet::from_iter(sizes).into_iter().collect())
        });
        // Nothing in Kafka takes a throttle away.
        self.list_becomes("timed", Some("0:2"));
        self.set_rate(2, None);
    }

    fn list_edits_leave_an_empty_override(&self) {
        self.0.create_topic("lists", 0, &[&[0]]);
        let edit = |edit, list| {
            self.write(follower_list("lists", edit));
            self.list_becomes("lists", list);
        };
        let (append, subtract) = (|it: &str| ListEdit::Append(it.into()), |it: &str| ListEdit::Subtract(it.into()));
        self.list_becomes("lists", None);
        if self.0.version() == Version::ZooKeeper28 {
            edit(append("0:1"), Some(",0:1"));
            edit(append("0:1"), Some(",0:1,0:1"));
            edit(subtract("0:1"), Some(",0:1"));
        } else {
            edit(append("0:1"), Some("0:1"));
            edit(append("0:1,0:2"), Some("0:1,0:2"));
            edit(subtract("0:1,0:3"), Some("0:2"));
            edit(subtract("0:2"), Some(""));
        }
        edit(ListEdit::Delete, None);
        edit(subtract("0:1"), Some(""));
        edit(ListEdit::Set("*".into()), Some("*"));
        self.is_refused(follower_list("lists", append("0:1")));
        edit(subtract("0:1"), Some("*"));
    }

    fn a_reorder_needs_an_election(&self) {
        let partition = id("order", 0);
        self.0.create_topic("order", 0, &[&[0, 1, 2]]);
        self.write(reassign(&partition, &[1, 0, 2]));
        self.becomes(&partition, at_rest(&[1, 0, 2], &[0, 1, 2], 0));
        self.write(elect(&partition));
        self.becomes(&partition, at_rest(&[1, 0, 2], &[0, 1, 2], 1));
        self.write(elect(&partition));
        self.write(cancel(&partition));
    }

    fn each_partition_of_a_request_fares_by_itself(&self) {
        self.0.create_topic("mixed", 0, &[&[0], &[0]]);
        let writes =
            [reassign(&id("mixed", 0), &[77]), reassign(&id("mixed", 1), &[1]), reassign(&id("gone", 0), &[1])];
        let results = self.0.block_on(self.0.cluster().write(&writes));
        use ClusterError::{NotNow, Refused};
        assert!(matches!(results[..], [Err(Refused(_)), Ok(()), Err(NotNow(_) | Refused(_))]), "{results:?}");
        self.becomes(&id("mixed", 1), at_rest(&[1], &[1], 1));
        self.becomes(&id("mixed", 0), at_rest(&[0], &[0], 0));
    }

    fn a_change_of_factor_is_refused_where_the_version_can(&self) {
        let partition = id("factor", 0);
        let guarded = |to| Write::Reassign { partition: partition.clone(), replicas: ids(to), keeps_factor: true };
        self.0.create_topic("factor", 0, &[&[0, 1]]);
        self.write(guarded(&[0, 2]));
        self.becomes(&partition, at_rest(&[0, 2], &[0, 2], 0));
        if self.0.version().guards_factor() {
            self.is_refused(guarded(&[0]));
            self.write(reassign(&partition, &[0]));
        } else {
            self.write(guarded(&[0]));
        }
        self.becomes(&partition, at_rest(&[0], &[0], 0));
    }

    fn a_cancel_brings_back_the_replicas_but_not_their_order(&self) {
        let (partition, zookeeper) = (id("held", 0), self.0.version().has_zookeeper());
        self.0.create_topic("held", 12 * MIB, &[&[1, 0]]);
        self.set_rate(2, Some(1000));
        self.set_rate(3, Some(1000));
        self.set_list("held", "0:2,0:3");
        let under_way = || at_rest(&[2, 0, 1], &[0, 1], 1).moving(&[2], &[1]);
        // The second is a retry, which changes nothing.
        for _ in 0..2 {
            self.write(reassign(&partition, &[2, 0]));
            self.becomes(&partition, under_way());
        }
        assert!(matches!(self.attempt(elect(&partition)), Err(ClusterError::NotNow(_))));
        self.write(cancel(&partition));
        self.becomes(&partition, at_rest(&[0, 1], &[0, 1], 1));

        // Another target over a running move: KRaft forgets that the first newcomer was one.
        self.write(reassign(&partition, &[2, 0]));
        self.becomes(&partition, under_way());
        self.write(reassign(&partition, &[3, 0]));
        let (replicas, removing): (&[_], &[_]) = if zookeeper { (&[3, 0, 1], &[1]) } else { (&[3, 0, 1, 2], &[1, 2]) };
        self.becomes(&partition, at_rest(replicas, &[0, 1], 1).moving(&[3], removing));
        // A higher rate frees a stalled copy, with no new request.
        self.set_rate(3, None);
        self.set_rate(2, None);
        self.becomes(&partition, at_rest(&[3, 0], &[0, 3], 3));
    }

    fn a_topic_made_again_is_another_topic(&self) {
        let topic_id = || Some(self.observe()?.topic("lists")?.id.clone());
        let first = topic_id().expect("the topic is there");
        self.0.delete_topic("lists");
        self.eventually(None, topic_id);
        self.0.create_topic("lists", 0, &[&[0]]);
        self.eventually(Some(true), || topic_id().map(|second| second.is_some() && second != first));
        self.list_becomes("lists", None);
    }

    fn a_dead_broker_matters_as_its_version_says(&self) {
        let version = self.0.version();
        let (lone, outside) = (id("lone", 0), id("mixed", 0));
        self.0.create_topic("dead", 0, &[&[1, 2, 3][..]; 5]);
        self.0.create_topic("lone", 12 * MIB, &[&[3]]);
        self.set_rate(2, Some(1000));
        self.set_list("lone", "0:2");
        self.write(reassign(&lone, &[1, 2]));
        self.becomes(&lone, at_rest(&[1, 2, 3], &[1, 3], 3).moving(&[1, 2], &[3]));
        self.0.stop(3);
        self.becomes(&lone, at_rest(&[1, 2, 3], &[1], 1).moving(&[1, 2], &[3]));
        self.eventually(Some(false), || Some(self.observe()?.is_up(BrokerId(3))));
        assert_eq!(self.view(3, "dead"), None);
        assert!(self.attempt(follower_rate(3, Some(MIB))).is_err());

        self.moves_complete_without_broker_3();
        if version.has_zookeeper() {
            self.is_refused(reassign(&outside, &[3]));
            self.write(cancel(&lone));
            self.eventually(Some(None), || Some(self.observe()?.find(&lone)?.1.leader()));
        } else {
            self.write(reassign(&outside, &[3]));
            self.becomes(&outside, at_rest(&[3, 0], &[0], 0).moving(&[3], &[0]));
            assert!(matches!(self.attempt(cancel(&lone)), Err(ClusterError::NotNow(_))));
        }

        self.set_rate(2, None);
        self.0.start(3);
        self.becomes(&id("dead", 0), at_rest(&[1, 0, 3], &[0, 1, 3], 1));
        self.becomes(&id("dead", 2), at_rest(&[1, 3], &[1, 3], 1));
        if !version.has_zookeeper() {
            self.becomes(&outside, at_rest(&[3], &[3], 3));
            self.becomes(&lone, at_rest(&[1, 2], &[1, 2], 1));
        }
    }

    /// From `[1, 2, 3]`: a swap, a growth, a shrink, a replacement of the dead one, and a reorder.
    fn moves_complete_without_broker_3(&self) {
        let version = self.0.version();
        let targets: [&[i32]; 5] = [&[1, 0, 3], &[1, 2, 3, 0], &[1, 3], &[1, 2, 0], &[2, 1, 3]];
        for (number, target) in (0..).zip(targets) {
            self.becomes(&id("dead", number), at_rest(&[1, 2, 3], &[1, 2], 1));
            self.write(reassign(&id("dead", number), target));
        }
        let (swap, growth) = match version {
            Version::Kraft37 | Version::Kraft43 => {
                (at_rest(&[1, 0, 3], &[0, 1], 1), at_rest(targets[1], &[0, 1, 2], 1))
            }
            _ => (
                at_rest(&[1, 0, 3, 2], &[0, 1, 2], 1).moving(&[0], &[2]),
                at_rest(targets[1], &[0, 1, 2], 1).moving(&[0], &[]),
            ),
        };
        let shrink = match version {
            Version::Kraft37 => at_rest(&[1, 3], &[1], 1),
            _ => at_rest(&[1, 3, 2], &[1, 2], 1).moving(&[], &[2]),
        };
        let states = [swap, growth, shrink, at_rest(&[1, 2, 0], &[0, 1, 2], 1), at_rest(&[2, 1, 3], &[1, 2], 1)];
        (0..).zip(states).for_each(|(number, state)| self.becomes(&id("dead", number), state));
    }
}
