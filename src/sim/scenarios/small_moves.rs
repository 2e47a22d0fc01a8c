//! Partitions that fit in one fetch go in large batches, which cost few writes to the API server.

use super::*;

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
fn one_topics_throttle_lists_stay_short() {
    let mut sim = draining_tiny_partitions(450);
    let in_flight = |sim: &Sim| sim.world().api.journal.as_ref().map_or(0, |journal| journal.moves.len());
    sim.until("the first batch has begun", |sim| in_flight(sim) > 0);
    assert_eq!(in_flight(&sim), 400);
    sim.within(MINUTE, "the broker is empty", |sim| sim.replicas_on(2) == 0);
}
