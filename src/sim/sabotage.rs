//! Shows that the judge can fail a run. Each sabotage makes a port lie, so that a correct engine breaks one rule.

use super::{judge::Rule, kafka::Kafka, seeds, world::World};
use crate::model::{
    admin::{ListEdit, ThrottleQuery, ThrottleViews, Write},
    snapshot::Snapshot,
    units::Bytes,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sabotage {
    None,
    HideIsrFaults,
    MergeSteps,
    /// Answers from the controller's configs, which a broker may not have yet.
    FakeReadBack,
    DropJournalSaves,
    /// Leaves an empty list where there was none.
    SwallowRestores,
    HideReassignments,
    InflateDisks,
    GrantEveryClaim,
}

impl Sabotage {
    pub fn bend_snapshot(self, snapshot: &mut Snapshot) {
        for partition in snapshot.topics.iter_mut().flat_map(|topic| &mut topic.partitions) {
            match self {
                Self::HideIsrFaults if partition.moving.is_none() => partition.isr = None,
                Self::HideReassignments if partition.moving.is_some() => {
                    let adding = partition.moving.take().map(|moving| moving.adding).unwrap_or_default();
                    partition.replicas.retain(|broker| !adding.contains(broker));
                }
                _ => {}
            }
        }
        let extra = |bytes: Option<Bytes>| bytes.map(|bytes| bytes + Bytes(1 << 40));
        for broker in snapshot.brokers.iter_mut().filter(|_| self == Self::InflateDisks) {
            broker.capacity.disk_bytes = extra(broker.capacity.disk_bytes);
            for dir in &mut broker.log_dirs {
                (dir.total_bytes, dir.usable_bytes) = (extra(dir.total_bytes), extra(dir.usable_bytes));
            }
        }
    }

    pub fn bend_throttles(self, kafka: &Kafka, query: &ThrottleQuery, views: &mut ThrottleViews) {
        for (broker, view) in views {
            match self {
                Self::FakeReadBack => *view = kafka.configs_in(kafka.head(), *broker, &query[broker]),
                Self::SwallowRestores => view.lists.values_mut().for_each(|lists| lists.retain(|_, it| !it.is_empty())),
                _ => {}
            }
        }
    }

    pub fn grants_every_claim(self) -> bool {
        self == Self::GrantEveryClaim
    }

    pub fn drops_journal_saves(self) -> bool {
        self == Self::DropJournalSaves
    }
}

impl World {
    /// What reaches Kafka in place of a write.
    pub fn bend_write(&self, write: &Write) -> Write {
        match (self.sabotage, write.clone()) {
            (Sabotage::MergeSteps, Write::Reassign { partition, replicas, .. }) => {
                let planned = self.api.plans.iter().rev().find_map(|stored| stored.move_of(&partition));
                super::kafka::reassignment(&partition, planned.map_or(replicas, |planned| planned.to.clone()))
            }
            (Sabotage::SwallowRestores, Write::List { topic, key, edit: ListEdit::Delete }) => {
                Write::List { topic, key, edit: ListEdit::Set(String::new()) }
            }
            (_, write) => write,
        }
    }
}

/// Runs the ordinary seeds, which pass when nothing lies, until one of them finds this rule broken.
fn is_caught_by(sabotage: Sabotage, rule: Rule) {
    let finds = |seed| seeds::run(seed, sabotage, false).violations.into_iter().find(|it| it.rule == rule);
    let caught = (0..1000).find_map(|seed| Some((seed, finds(seed)?)));
    let (seed, violation) = caught.unwrap_or_else(|| panic!("no seed finds {rule:?} broken under {sabotage:?}"));
    println!("{sabotage:?} is caught by seed {seed}: {violation}");
}

#[test]
fn a_batch_started_during_a_hidden_fault_is_caught() {
    is_caught_by(Sabotage::HideIsrFaults, Rule::FaultsHoldBatches);
}

#[test]
fn two_replicas_gained_at_once_are_caught() {
    is_caught_by(Sabotage::MergeSteps, Rule::OneReplicaAtATime);
}

#[test]
fn a_copy_submitted_before_a_true_read_back_is_caught() {
    is_caught_by(Sabotage::FakeReadBack, Rule::ThrottleFirst);
}

#[test]
fn a_write_that_the_journal_does_not_hold_is_caught() {
    is_caught_by(Sabotage::DropJournalSaves, Rule::IntentFirst);
}

#[test]
fn an_empty_override_left_behind_is_caught() {
    is_caught_by(Sabotage::SwallowRestores, Rule::ConfigsReturn);
}

#[test]
fn a_submission_over_a_hidden_reassignment_is_caught() {
    is_caught_by(Sabotage::HideReassignments, Rule::OnlyOurOwn);
}

#[test]
fn a_copy_onto_a_disk_with_no_room_is_caught() {
    is_caught_by(Sabotage::InflateDisks, Rule::DiskLimit);
}

#[test]
fn a_write_without_the_lease_is_caught() {
    is_caught_by(Sabotage::GrantEveryClaim, Rule::OneActor);
}
