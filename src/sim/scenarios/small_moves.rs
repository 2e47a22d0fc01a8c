//! Partitions that fit in one fetch go in large batches, which cost few writes to the API server.

use super::*;
use crate::sim::kafka::{entries, lists_replica};

fn draining_tiny_partitions(count: usize) -> Sim {
    let mut kafka = cluster(3);
    kafka.create_topic(dealt("orders", count, 2, KIB, &[0, 2]));
    let sim = start(kafka, Settings { execution: Default::default(), ..draining(&[2]) });
    sim.world().tracing = false;
    sim.world().judge.skips_reassignments = true;
    sim
}

#[test]
fn they_go_together_and_share_the_saves_of_the_journal() {
    let mut sim = draining_tiny_partitions(120);
    sim.within(20 * SECOND, "the broker is empty", |sim| sim.replicas_on(2) == 0);
    let saves = sim.world().api.revision;
    assert!(saves <= 15, "{saves} saves");
    sim.settles();
}

#[test]
fn a_slow_write_of_the_plans_status_counts_towards_the_pause_after_it() {
    let mut sim = draining_tiny_partitions(120);
    sim.world().api.status_delay = 2 * SECOND;
    sim.until("the plan is said to run", |sim| {
        sim.last_status().is_some_and(|status| !status.moving.is_empty())
            && sim.world().api.plans[0].record.status.phase == Phase::Running
    });
    assert_eq!(sim.last_status().unwrap().next_pass, Duration::ZERO);
    sim.drains(2);
}

#[test]
fn a_crash_loses_nothing_though_saves_are_put_off() {
    for writes in [70, 140] {
        let mut sim = draining_tiny_partitions(60);
        sim.until("many are in flight", |sim| !sim.submitted().is_empty());
        sim.until("it is time", |sim| sim.world().writes.len() >= writes || sim.replicas_on(2) == 0);
        sim.crash(0, SECOND);
        sim.drains(2);
        assert!(sim.layout().values().all(|(replicas, _)| replicas.len() == 2));
    }
}

#[test]
fn a_batch_that_is_stuck_keeps_no_large_copy_waiting() {
    let mut kafka = cluster(4);
    kafka.create_topic(dealt("orders", 60, 2, KIB, &[0, 2]));
    kafka.create_topic(NewTopic::new("payments", vec![(ids(&[1, 2]), 20 * MIB); 4]));
    (0..60).for_each(|partition| kafka.data_mut(&orders(partition)).stuck = true);
    let mut settings = Settings { execution: Default::default(), ..draining(&[2]) };
    settings.rules.exclude.insert(BrokerId(3));
    let mut sim = start(kafka, settings);
    sim.world().tracing = false;
    sim.within(5 * MINUTE, "the large ones have moved", |sim| sim.replicas_on(2) == 60);
}

#[test]
fn a_batch_is_no_larger_than_its_journal_may_be() {
    let mut kafka = cluster(4);
    for topic in 0..800 {
        kafka.create_topic(dealt(&format!("{topic:0>240}"), 1, 3, KIB / 4, &[0, 1, 2]));
    }
    let mut sim = start(kafka, Settings { execution: Default::default(), ..draining(&[2]) });
    sim.world().tracing = false;
    sim.world().judge.skips_reassignments = true;
    let in_flight = |sim: &Sim| sim.world().api.journal.as_ref().map_or(0, |journal| journal.moves.len());
    sim.until("the first batch has begun", |sim| in_flight(sim) > 0);
    assert!((500..800).contains(&in_flight(&sim)), "{}", in_flight(&sim));
}

#[test]
fn one_topic_goes_in_whole_batches_whose_throttle_lists_stay_short() {
    let mut sim = draining_tiny_partitions(1300);
    sim.within(MINUTE, "the broker is empty", |sim| sim.replicas_on(2) == 0);
    let world = sim.world();
    let batches = world.writes.iter().filter_map(|(_, write)| match write {
        Write::List { key: ListKey::Follower, edit: ListEdit::Append(added), .. } => Some(entries(added).count()),
        _ => None,
    });
    assert_eq!(batches.collect::<Vec<_>>(), [400, 400, 400, 100]);
}

#[test]
fn a_batch_starts_on_its_first_pass_though_a_broker_takes_a_moment_to_show_its_lists() {
    let mut sim = draining_tiny_partitions(120);
    sim.world().mishaps.read_delay = SECOND / 25;
    sim.world().kafka.set_lag(BrokerId(1), SECOND / 10);
    sim.until("the batch has begun", |sim| sim.submitted().len() == 120);
    let world = sim.world();
    let (first, last) = (world.writes[0].0, world.writes.last().unwrap().0);
    assert!(last - first < SECOND / 5, "{:?}", last - first);
}

fn batch_with_stragglers() -> Sim {
    let mut sim = draining_tiny_partitions(120);
    (0..20).for_each(|partition| sim.world().kafka.data_mut(&orders(partition)).stuck = true);
    sim.until("the batch has begun", |sim| !sim.submitted().is_empty());
    sim
}

#[test]
fn a_batch_waits_a_moment_for_its_last_copies_and_goes_on_as_one() {
    let mut sim = batch_with_stragglers();
    sim.pass(2 * SECOND);
    assert_eq!(sim.replicas_on(2), 120);
    (0..20).for_each(|partition| sim.world().kafka.data_mut(&orders(partition)).stuck = false);
    sim.within(3 * SECOND, "the broker is empty", |sim| sim.replicas_on(2) == 0);
}

#[test]
fn a_batch_goes_on_without_copies_that_are_stuck() {
    batch_with_stragglers().within(10 * SECOND, "the others have moved", |sim| sim.replicas_on(2) == 20);
}

/// One copy from brokers 0 and 2, of which 0 leads, that does not end.
fn stuck_copy_of(size: u64) -> Sim {
    let mut kafka = cluster(3);
    kafka.create_topic(NewTopic::new("orders", [(ids(&[0, 2]), size)]));
    kafka.data_mut(&orders(0)).stuck = true;
    let mut sim = start(kafka, draining(&[2]));
    sim.until("it is being copied", |sim| !sim.moving().is_empty());
    sim
}

fn throttle_list(sim: &Sim, key: ListKey) -> Option<String> {
    let topic = orders(0).topic;
    sim.world().kafka.head().throttles(BrokerId(0), [&topic]).lists[&topic].get(&key).cloned()
}

fn listed_as_leader(sim: &Sim) -> Vec<i32> {
    let list = throttle_list(sim, ListKey::Leader);
    (0..3).filter(|&broker| lists_replica(list.as_ref(), 0, BrokerId(broker))).collect()
}

#[test]
fn of_a_tiny_partitions_old_replicas_only_the_one_that_leads_is_listed() {
    let mut sim = stuck_copy_of(KIB);
    assert_eq!(listed_as_leader(&sim), [0]);
    sim.world().kafka.stop(BrokerId(0));
    sim.within(5 * SECOND, "the new leader is listed", |sim| listed_as_leader(sim).contains(&2));
}

#[test]
fn every_old_replica_is_listed_of_a_larger_partition_and_of_one_that_grows() {
    assert_eq!(listed_as_leader(&stuck_copy_of(100 * KIB)), [0, 2]);
    let mut sim = stuck_copy_of(KIB);
    sim.world().kafka.growing.insert(orders(0));
    sim.write_at(&orders(0), 50.0 * KIB as f64);
    sim.within(5 * SECOND, "both are listed", |sim| listed_as_leader(sim) == [0, 2]);
}

#[test]
fn a_copy_that_replaced_a_dead_brokers_replica_loses_its_throttle_without_waiting_for_its_batch() {
    let mut sim = draining_tiny_partitions(120);
    sim.world().kafka.stop(BrokerId(2));
    (0..20).for_each(|partition| sim.world().kafka.data_mut(&orders(partition)).stuck = true);
    sim.until("the others have been copied", |sim| sim.replicas_on(2) == 20);
    sim.within(2 * SECOND, "only the stuck ones are throttled", |sim| {
        throttle_list(sim, ListKey::Follower).is_some_and(|list| entries(&list).count() == 20)
    });
}

/// Drains copies that never end, and returns the partitions that have begun.
fn begun(sizes: &[u64], limit: fn(&mut Settings)) -> Vec<PartitionId> {
    let mut kafka = cluster(6);
    // Each has a sender of its own, and only broker 5 can receive.
    kafka.create_topic(NewTopic::new("orders", (0..).zip(sizes).map(|(sender, &size)| (ids(&[sender, 4]), size))));
    kafka.partitions().iter().for_each(|id| kafka.data_mut(id).stuck = true);
    let mut settings = Settings { execution: Default::default(), ..draining(&[4]) };
    settings.rules.exclude = ids(&[0, 1, 2, 3]).into_iter().collect();
    limit(&mut settings);
    let mut sim = start(kafka, settings);
    sim.until("a copy has begun", |sim| !sim.moving().is_empty());
    sim.pass(5 * SECOND);
    sim.moving().into_iter().collect()
}

#[test]
fn the_shares_of_small_copies_add_up_to_no_more_than_a_limit() {
    let limits: [fn(&mut Settings); 2] =
        [|it| it.execution.max_concurrent_moves = 1, |it| it.execution.max_moves_per_broker = 1];
    for limit in limits {
        assert_eq!(begun(&[1000 * KIB; 4], limit).len(), 1);
        assert_eq!(begun(&[400 * KIB; 4], limit).len(), 2);
        assert_eq!(begun(&[256 * KIB; 4], limit).len(), 4);
    }
}

#[test]
fn a_copy_that_waits_for_the_rest_of_a_slot_is_not_passed_by_smaller_ones() {
    let begun = begun(&[600 * KIB, 500 * KIB, 100 * KIB], |it| it.execution.max_concurrent_moves = 1);
    assert_eq!(begun, [orders(0)]);
}
