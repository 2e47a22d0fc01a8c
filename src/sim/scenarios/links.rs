//! Copies are paced by link and by pair of brokers, and no leader epoch meets a throttled follower.

use std::collections::BTreeSet;

use super::*;

/// At the default throttle and limits.
fn drain_over(link: u64) -> Sim {
    let mut kafka = cluster(4);
    kafka.line_rate = mib(link);
    kafka.create_topic(dealt("orders", 16, 3, 400 * MIB, &[0, 1, 2, 3]));
    start(kafka, Settings { execution: Default::default(), ..draining(&[3]) })
}

fn pairs(sim: &Sim) -> Vec<(BrokerId, BrokerId)> {
    let world = sim.world();
    let copies = world.kafka.copies().into_iter();
    // The next copy starts just before the last one ends.
    let is_far_from_its_end =
        |id, to| world.kafka.data(&id).logs.iter().any(|log| log.broker == to && log.behind > mib(60));
    copies
        .filter(|copy| is_far_from_its_end(copy.partition.clone(), copy.to))
        .map(|copy| (copy.from, copy.to))
        .collect()
}

#[test]
fn a_slow_link_is_found_and_more_than_half_of_it_stays_free() {
    for link in [10, 20, 40] {
        let (mut sim, mut fastest) = (drain_over(link), 0.0f64);
        sim.until("the broker is empty", |sim| {
            let senders: Vec<_> = pairs(sim).into_iter().map(|(from, _)| from).collect();
            assert_eq!(BTreeSet::from_iter(&senders).len(), senders.len(), "a broker sends two copies");
            fastest = (0..4).filter_map(|broker| sim.rate_on(broker, RateKey::Leader)).fold(fastest, f64::max);
            sim.replicas_on(3) == 0
        });
        assert!((0.35..0.5).contains(&(fastest / mib(link))), "{} on {link} MiB/s", Rate(fastest));
        sim.settles();
    }
}

#[test]
fn a_senders_rate_starts_low_and_rises_in_small_steps() {
    let mut sim = drain_over(20);
    sim.until("the first copy has run for a while", |sim| sim.copied() > mib(600));
    let rate = |(_, write): &(_, Write)| match write {
        Write::Rate { broker: BrokerId(3), key: RateKey::Leader, value } => value.as_ref()?.parse::<f64>().ok(),
        _ => None,
    };
    let rates: Vec<_> = sim.world().writes.iter().filter_map(rate).collect();
    assert!(rates[0] <= mib(3) && rates.last() >= Some(&mib(7)), "{rates:?}");
    assert!(rates.windows(2).all(|pair| pair[1] <= pair[0] * 1.15), "{rates:?}");
}

#[test]
fn a_fast_link_gets_the_maximum_and_two_copies_for_each_pair() {
    let mut sim = drain_over(1000);
    sim.until("a copy starts", |sim| sim.copied() > 0.0);
    sim.within(5 * SECOND, "the maximum is in force", |sim| sim.rate_on(3, RateKey::Leader) == Some(mib(50)));
    let mut most = 0;
    sim.until("the broker is empty", |sim| {
        let pairs = pairs(sim);
        most = pairs.iter().map(|pair| pairs.iter().filter(|it| *it == pair).count()).fold(most, usize::max);
        sim.replicas_on(3) == 0
    });
    assert_eq!(most, 2);
}

#[test]
fn the_old_replica_goes_only_when_the_new_one_is_no_longer_throttled() {
    for version in [Version::ZooKeeper28, Version::Kraft39, Version::Kraft43] {
        let mut kafka = cluster(4);
        kafka.version = version;
        kafka.live().into_iter().for_each(|broker| kafka.set_lag(broker, SECOND));
        kafka.create_topic(dealt("orders", 3, 3, 50 * MIB, &[0, 1, 2]));
        let mut sim = start(kafka, draining(&[2]));
        sim.drains(2);
        let writes = sim.world().writes.clone();
        for partition in 0..3 {
            let first = |fits: &dyn Fn(&Write) -> bool| writes.iter().find(|(_, write)| fits(write)).unwrap().0;
            let unlisted_at = first(&|write| {
                matches!(write, Write::List { key: ListKey::Follower, edit: ListEdit::Subtract(entries), .. }
                    if entries.contains(&format!("{partition}:3")))
            });
            let removed_at = first(&|write| {
                matches!(write, Write::Reassign { partition: id, replicas, .. }
                    if *id == orders(partition) && !replicas.contains(&BrokerId(2)))
            });
            assert!(removed_at >= unlisted_at + SECOND, "{version:?}: {unlisted_at:?}, {removed_at:?}");
        }
    }
}

#[test]
fn after_a_breach_the_rate_comes_back_by_a_tenth_at_a_time() {
    let mut sim = drain_over(1000);
    sim.world().prometheus.set(&GateSource::ReplicationDelay, Some(0.0));
    sim.until("the maximum is in force", |sim| sim.rate_on(0, RateKey::Follower) == Some(mib(50)));
    sim.world().prometheus.set(&GateSource::ReplicationDelay, Some(2000.0));
    sim.within(10 * SECOND, "it is halved", |sim| sim.rate_on(0, RateKey::Follower) == Some(mib(25)));
    sim.world().prometheus.set(&GateSource::ReplicationDelay, Some(0.0));
    let mut last = mib(25);
    sim.within(MINUTE, "it is back", |sim| {
        let rate = sim.rate_on(0, RateKey::Follower).unwrap();
        assert!((last..=last * 1.11).contains(&rate) && !sim.says(Reason::GateBreached), "{last} to {rate}");
        last = rate;
        rate == mib(50)
    });
}
