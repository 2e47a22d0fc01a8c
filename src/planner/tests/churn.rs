//! Loads that wander, or grow by a little, call for next to no work.

use rand::Rng;
use rand_chacha::ChaCha8Rng;

use super::{properties::seeds, *};

/// Three racks of which one has a broker more, with partitions that differ a hundredfold.
fn ordinary(random: &mut ChaCha8Rng) -> Snapshot {
    let partitions = (0..150).map(|n| {
        let mut replicas = [0, 1, 2].map(|rack| rack + 3 * i32::from(random.random_bool(0.3)));
        replicas.rotate_left(n % 3);
        let (gib, written) = (1 << random.random_range(0..7), random.random_range(0.1..2.0));
        busy(&replicas, gib, written, written * f64::from(random.random_range(0..4)))
    });
    cluster("abcabca", partitions.collect::<Vec<_>>())
}

#[test]
fn loads_that_wander_cause_next_to_no_copies() {
    for (seed, mut random) in seeds(2) {
        let first = ordinary(&mut random);
        let (mut now, mut copied) = (balance(&first, &Rules::default()).1, 0);
        for _ in 0..10 {
            for (partition, usual) in now.topics[0].partitions.iter_mut().zip(&first.topics[0].partitions) {
                let mut near = |figure: f64| figure * random.random_range(0.95..1.05);
                partition.size_bytes = usual.size_bytes.map(|size| Bytes(near(size.0 as f64) as u64));
                partition.bytes_in_per_sec = usual.bytes_in_per_sec.map(|rate| Rate(near(rate.0)));
            }
            let (plan, after) = balance(&now, &Rules::default());
            (now, copied) = (after, copied + plan.cost.bytes_to_copy.0);
        }
        let part = copied as f64 / loads(&first, Goal::Disk).iter().sum::<f64>();
        assert!(part < 0.015, "seed {seed}: {part} of the data");
    }
}

#[test]
fn a_few_new_writes_change_no_move() {
    for (seed, mut random) in seeds(3) {
        let mut snapshot = ordinary(&mut random);
        let targets = |snapshot: &Snapshot| {
            let moves = balance(snapshot, &Rules::default()).0.moves;
            moves.into_iter().map(|step| (step.id(), step.to)).collect::<std::collections::BTreeMap<_, _>>()
        };
        let before = targets(&snapshot);
        for partition in &mut snapshot.topics[0].partitions {
            partition.size_bytes = partition.size_bytes.map(|size| size + Bytes(random.random_range(0..8192)));
        }
        assert!(!before.is_empty() && before == targets(&snapshot), "seed {seed}");
    }
}

#[test]
fn a_plan_ends_inside_the_band_where_that_copies_nothing() {
    let partitions = (0..300).map(|n| busy(&[i32::from(n % 5 == 0), i32::from(n % 5 != 0)], 1, 0.1, 1.0));
    let (plan, _) = balance(&cluster("ab", partitions), &only(&[Goal::NetworkOut]));
    assert!(plan.goals[0].skew_after_percent < 9.5, "{:?}", plan.goals);
}
