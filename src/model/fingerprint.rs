//! Tells apart clusters that have the same id, as all do that run Kafka's own image with no `CLUSTER_ID`.
//!
//! Topic ids are random, and the same through every listener. Addresses outlast the deletion of every topic.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{
    ids::{ClusterId, TopicId},
    journal::Journal,
    snapshot::Snapshot,
};

const MOST_TOPICS: usize = 32;
const MOST_BROKERS: usize = 8;
const MOST_ACTORS: usize = 8;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Fingerprint {
    topics: BTreeSet<TopicId>,
    /// Each as `id@host:port`.
    brokers: BTreeSet<String>,
}

fn topics_of(snapshot: &Snapshot) -> impl Iterator<Item = &TopicId> {
    snapshot.topics.iter().filter_map(|topic| topic.id.as_ref())
}

fn brokers_of(snapshot: &Snapshot) -> impl Iterator<Item = String> {
    snapshot.live_brokers().filter_map(|it| Some(format!("{}@{}:{}", it.id, it.host.as_ref()?, it.port?)))
}

impl Fingerprint {
    /// Keeps the topics that still exist, so that it seldom changes and comes to hold those that last.
    pub fn renewed(&self, snapshot: &Snapshot) -> Self {
        let (kept, new): (Vec<_>, Vec<_>) = topics_of(snapshot).partition(|id| self.topics.contains(*id));
        let topics = kept.into_iter().chain(new).take(MOST_TOPICS).cloned().collect();
        Self { topics, brokers: brokers_of(snapshot).take(MOST_BROKERS).collect() }
    }

    fn shares_a_topic(&self, snapshot: &Snapshot) -> bool {
        topics_of(snapshot).any(|id| self.topics.contains(id))
    }

    fn shares_a_broker(&self, snapshot: &Snapshot) -> bool {
        brokers_of(snapshot).any(|broker| self.brokers.contains(&broker))
    }

    /// A cluster whose topics have no ids runs on ZooKeeper, which gives it an id of its own.
    pub fn matches(&self, snapshot: &Snapshot) -> bool {
        self.shares_a_topic(snapshot) || self.shares_a_broker(snapshot) || has_no_topic_ids(snapshot)
    }

    /// Whether a journal that was stored with no fingerprint is this cluster's, if its unfinished work shows that.
    pub fn judge_journal(journal: &Journal, snapshot: &Snapshot) -> Option<bool> {
        let (changes, moves) = (&journal.changes, journal.moves.iter().map(|it| &it.topic_id));
        let ids = moves
            .chain(changes.lists.iter().map(|it| &it.topic_id))
            .chain(changes.min_isr.iter().map(|it| &it.topic_id));
        let of_journal = Self { topics: ids.flatten().cloned().collect(), brokers: BTreeSet::new() };
        (!of_journal.topics.is_empty()).then(|| of_journal.shares_a_topic(snapshot))
    }
}

fn has_no_topic_ids(snapshot: &Snapshot) -> bool {
    !snapshot.topics.is_empty() && topics_of(snapshot).next().is_none()
}

/// The clusters that have one id, in the order in which they were first seen.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Namesakes(Vec<Known>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Known {
    key: ClusterId,
    /// Actors may differ in their listener, and in the topics that they may describe.
    seen_by: BTreeMap<String, Fingerprint>,
}

impl Namesakes {
    /// Of two entries that turn out to be one cluster the earlier holds, once the work under `busy_with` has ended.
    /// An address may mean another cluster to another actor.
    pub fn find(&self, snapshot: &Snapshot, actor: &str, busy_with: Option<&ClusterId>) -> Option<&ClusterId> {
        let among = |is_same: &dyn Fn(&Known) -> bool| {
            self.0
                .iter()
                .filter(|known| is_same(known))
                .map(|known| &known.key)
                .min_by_key(|&key| Some(key) != busy_with)
        };
        among(&|known| has_no_topic_ids(snapshot) || known.seen_by.values().any(|it| it.shares_a_topic(snapshot)))
            .or_else(|| among(&|known| known.seen_by.get(actor).is_some_and(|it| it.shares_a_broker(snapshot))))
    }

    pub fn has(&self, key: &ClusterId) -> bool {
        self.0.iter().any(|known| known.key == *key)
    }

    /// Who has seen a cluster that this may be, for all that it shares nothing with it: the topics that it would share
    /// may be those that we may not describe.
    pub fn doubt(&self, snapshot: &Snapshot) -> Option<&str> {
        let is_partial = snapshot.live_brokers().any(|broker| broker.hidden_replicas > 0);
        self.0.iter().flat_map(|known| known.seen_by.keys()).next().filter(|_| is_partial).map(String::as_str)
    }

    pub fn record(&mut self, key: &ClusterId, actor: &str, snapshot: &Snapshot) {
        if !self.has(key) {
            self.0.push(Known { key: key.clone(), seen_by: BTreeMap::new() });
        }
        for Known { seen_by, .. } in self.0.iter_mut().filter(|known| known.key == *key) {
            let renewed = seen_by.remove(actor).unwrap_or_default().renewed(snapshot);
            if seen_by.len() >= MOST_ACTORS {
                seen_by.pop_first();
            }
            seen_by.insert(actor.to_owned(), renewed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{
        ids::BrokerId,
        snapshot::{Broker, Topic},
    };

    fn cluster(host: &str, topics: &[&str]) -> Snapshot {
        let broker = Broker { host: Some(host.into()), port: Some(9092), ..Broker::new(BrokerId(0), None) };
        let topic = |&id: &&str| Topic { id: Some(id.into()), ..Topic::new(id.into(), Vec::new()) };
        Snapshot::new(vec![broker], topics.iter().map(topic).collect())
    }

    #[test]
    fn a_cluster_is_known_by_a_topic_or_else_by_a_broker() {
        let mut known = Namesakes::default();
        known.record(&"one".into(), "a", &cluster("one", &["x", "y"]));
        known.record(&"two".into(), "b", &cluster("two", &["z"]));
        let key =
            |host, topics| known.find(&cluster(host, topics), "a", None).map(ToString::to_string).unwrap_or_default();
        assert_eq!([key("outside", &["y"]), key("one", &["new"]), key("one", &["z"])], ["one", "one", "two"]);
        assert_eq!([key("three", &["new"]), key("three", &[]), key("two", &["new"])], [""; 3]);
    }

    #[test]
    fn two_entries_of_a_cluster_that_was_empty_become_one() {
        let mut known = Namesakes::default();
        for (key, listener) in [("one", "inside"), ("two", "outside")] {
            known.record(&key.into(), listener, &cluster(listener, &["x"]));
        }
        let (seen, two) = (cluster("outside", &["x"]), ClusterId::from("two"));
        assert_eq!(
            (known.find(&seen, "outside", None), known.find(&seen, "outside", Some(&two))),
            (Some(&"one".into()), Some(&two))
        );
    }

    #[test]
    fn a_view_that_lacks_some_topics_proves_no_cluster_new() {
        let (mut known, mut partial) = (Namesakes::default(), cluster("outside", &["y"]));
        partial.brokers[0].hidden_replicas = 1;
        assert_eq!(known.doubt(&partial), None);
        known.record(&"one".into(), "a", &cluster("inside", &["x"]));
        assert_eq!((known.doubt(&partial), known.doubt(&cluster("outside", &["y"]))), (Some("a"), None));
    }
}
