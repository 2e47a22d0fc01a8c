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
fn the_journal_of_the_largest_batch_fits_in_a_config_map() {
    let mut kafka = cluster(4);
    kafka.create_topic(dealt(&"long".repeat(60), 500, 3, KIB / 4, &[0, 1, 2]));
    kafka.create_topic(dealt("orders", 500, 3, KIB / 4, &[0, 1, 2]));
    let mut sim = start(kafka, Settings { execution: Default::default(), ..draining(&[2]) });
    sim.world().tracing = false;
    sim.world().judge.skips_reassignments = true;
    let (mut largest, mut revision) = (0, 0);
    sim.until("the first batch has ended", |sim| {
        if std::mem::replace(&mut revision, sim.world().api.revision) != revision {
            largest = largest.max(serde_json::to_vec(&sim.world().api.journal).unwrap().len());
        }
        sim.replicas_on(2) < 500
    });
    assert!((600_000..900_000).contains(&largest), "{largest}");
}
