//! Work that an earlier release saved in mid-copy is resumed. The files in `saved/` are never edited or made again:
//! a new journal version adds one.

use std::{fs, path::PathBuf};

use serde::{Deserialize, Serialize};

use super::*;
use crate::{
    model::{
        journal::{JOURNAL_VERSION, Journal},
        plan::Plan,
        snapshot::Snapshot,
    },
    sim::kafka::without,
};

#[derive(Serialize, Deserialize)]
struct Saved {
    journal: serde_json::Value,
    record: PlanRecord,
    plan: Plan,
    /// With the rates and lists, what Kafka held at that moment.
    snapshot: Snapshot,
    rates: BTreeMap<BrokerId, BTreeMap<RateKey, String>>,
    lists: BTreeMap<ListKey, String>,
}

fn file(version: u32) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join(format!("src/sim/scenarios/saved/journal-{version}.json"))
}

/// Brokers 0 to 4, with a rate and a list entry that are not ours.
fn with_their_throttles(topic: NewTopic) -> Kafka {
    let mut kafka = cluster(5);
    kafka.create_topic(topic);
    let rate = Write::Rate { broker: BrokerId(3), key: RateKey::Follower, value: Some("123456789".into()) };
    let list = Write::List { topic: "orders".into(), key: ListKey::Leader, edit: ListEdit::Set("9:9".into()) };
    [rate, list].iter().for_each(|write| kafka.apply(write).unwrap());
    kafka
}

fn restore(saved: Saved) -> Sim {
    let partitions = &saved.snapshot.topics[0].partitions;
    let originals = partitions.iter().map(|it| (without(&it.replicas, it.adding()), 200 * MIB));
    let mut sim = start(with_their_throttles(NewTopic::new("orders", originals)), draining(&[1, 2]));
    {
        let world = &mut *sim.world();
        let rates = saved.rates.into_iter().flat_map(|(broker, rates)| {
            rates.into_iter().map(move |(key, value)| Write::Rate { broker, key, value: Some(value) })
        });
        let set = |(key, list)| Write::List { topic: "orders".into(), key, edit: ListEdit::Set(list) };
        let moving = partitions.iter().filter(|it| it.moving.is_some());
        let moves = moving.map(|it| reassignment(&orders(it.partition), it.target().collect()));
        for write in rates.chain(saved.lists.into_iter().map(set)).chain(moves) {
            world.kafka.apply(&write).unwrap();
            world.judge_effect(0, &write);
        }
        for partition in partitions {
            for log in &mut world.kafka.data_mut(&orders(partition.partition)).logs {
                log.behind = mib(200) - partition.log_on(log.broker).unwrap().size_bytes.0 as f64;
            }
        }
        world.epoch = saved.snapshot.taken_at.unwrap();
        world.api.journal = Some(Journal::parse(&saved.journal.to_string()).unwrap());
        world.api.create_plan(0, &saved.plan, &saved.record.origin, saved.record.created_at);
        world.api.plans[0].record = saved.record;
    }
    sim.wake();
    sim
}

#[test]
fn the_saved_work_of_every_journal_version_is_resumed_to_its_end() {
    for version in 1..=JOURNAL_VERSION {
        let saved: Saved = serde_json::from_slice(&fs::read(file(version)).unwrap()).unwrap();
        let (plan, done) = (saved.plan.clone(), saved.record.status.progress.bytes_done);
        let mut sim = restore(saved);
        assert_eq!(sim.moving().len(), 2);
        sim.settles();
        assert_eq!((sim.cancels(), sim.phases()), (0, vec![(Kind::Drain, Phase::Completed)]));
        assert!(plan.moves.iter().all(|planned| sim.state(&planned.id()).replicas == planned.to));
        assert_near(sim.copied(), (plan.cost.bytes_to_copy - done).0 as f64);
    }
}

#[test]
#[ignore = "writes the file for a new journal version"]
fn save_work_in_mid_copy() {
    let mut sim = start(with_their_throttles(dealt("orders", 6, 3, 200 * MIB, &[0, 1, 2])), draining(&[1, 2]));
    sim.until("moves are done, half done and yet to start", |sim| {
        sim.plans().first().is_some_and(|plan| plan.status.progress.moves_done >= 2) && sim.moving().len() == 2
    });
    sim.pass(5 * SECOND);
    let world = sim.world();
    let head = world.kafka.head();
    let saved = Saved {
        journal: serde_json::to_value(&world.api.journal).unwrap(),
        record: world.api.plans[0].record.clone(),
        plan: world.api.plans[0].plan.clone(),
        snapshot: Snapshot { taken_at: Some(world.timestamp()), ..world.kafka.snapshot(head) },
        rates: head.brokers.iter().map(|(id, broker)| (*id, broker.rates.clone())).collect(),
        lists: head.topics["orders"].lists.clone(),
    };
    serde_json::to_writer(fs::File::create_new(file(JOURNAL_VERSION)).unwrap(), &saved).unwrap();
}
