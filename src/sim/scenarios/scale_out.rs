//! How close a large scale-out comes to its physical limit: the busiest broker's bytes over its spare throttle.

use super::*;

/// Doubles a cluster in three racks with three replicas of partitions from 8 to 512 MiB.
/// Returns the number of moves, and the time taken over the limit.
fn scale_out(brokers: i32, partitions: usize) -> (usize, f64) {
    let (mut kafka, mut dice) = (cluster(0), Dice::new(1));
    let add = |kafka: &mut Kafka, id| kafka.add_broker(BrokerId(id), Some(&format!("zone-{}", id % 3)));
    (0..brokers).for_each(|id| add(&mut kafka, id));
    for number in 0..partitions / 30 {
        let mut topic = dealt(&format!("topic-{number}"), 30, 3, 0, &Vec::from_iter(0..brokers));
        for (replicas, size) in &mut topic.partitions {
            replicas.iter_mut().for_each(|broker| broker.0 = (broker.0 + number as i32) % brokers);
            *size = (mib(8) * dice.between(0.0, 6.0).exp2()) as u64;
        }
        kafka.create_topic(topic);
    }
    let mut settings = Settings { mode: Mode::Auto, ..Settings::default() };
    // Every new broker may use all its slots.
    settings.execution.max_concurrent_moves = settings.execution.max_moves_per_broker * brokers as u32;
    let throttle = settings.execution.throttle.max.0;
    let mut sim = start(kafka, settings);
    sim.world().tracing = false;
    sim.world().look_time = SECOND;
    sim.world().judge.skips_reassignments = true;
    sim.pass(MINUTE);
    let made = sim.plans().len();
    (brokers..2 * brokers).for_each(|id| add(&mut sim.world().kafka, id));
    sim.until("the fill starts", |sim| sim.plans().len() > made && !sim.moving().is_empty());

    let (began, plan) = (sim.now(), sim.world().api.plans[made].plan.clone());
    let (mut sent, mut received) = (BTreeMap::new(), BTreeMap::new());
    for planned in &plan.moves {
        let size = sim.world().kafka.data(&planned.id()).size;
        for broker in planned.gained() {
            // With a replica in each rack the leader can leave last, and does, so every copy comes from it.
            *sent.entry(planned.from[0]).or_insert(0.0) += size;
            *received.entry(broker).or_insert(0.0) += size;
        }
    }
    let [sending, receiving] = [sent, received].map(|bytes| bytes.into_values().fold(0.0, f64::max) / throttle);
    println!("the busiest sender needs {sending:.0} s, and the busiest receiver {receiving:.0} s");
    let limit = sending.max(receiving);

    sim.within(1000 * HOUR, "the fill ends", |sim| sim.world().api.plans[made].record.status.phase != Phase::Running);
    let took = (sim.now() - began).as_secs_f64();
    sim.settles();
    assert_eq!(sim.plans()[made].status.progress.moves_done, plan.moves.len() as u64);
    let copies: usize = plan.moves.iter().map(|planned| planned.gained().count()).sum();
    let (moves, bytes) = (plan.moves.len(), plan.cost.bytes_to_copy);
    println!("{moves} moves, {copies} copies, {bytes}: {took:.0} s, limit {limit:.0} s, ratio {:.3}", took / limit);
    (moves, took / limit)
}

#[test]
#[ignore = "a benchmark: run ./e2e/simulate benchmark"]
fn ten_thousand_moves_end_within_15_percent_of_their_physical_limit() {
    let (moves, ratio) = scale_out(12, 15_000);
    assert!(moves >= 10_000 && ratio <= 1.15);
}
