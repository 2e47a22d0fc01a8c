//! Loads that prices alone place badly.

use rand::{Rng, SeedableRng, seq::IndexedRandom};
use rand_chacha::ChaCha8Rng;

use super::*;
use crate::model::units::KIB;

/// Rates that differ a thousandfold and retentions that differ thirtyfold, in two racks of two brokers.
fn nearly_even(random: &mut ChaCha8Rng) -> Snapshot {
    let partitions = (0..120).map(|n| {
        let mut replicas = [0, 1].map(|rack| rack + 2 * i32::from(random.random_bool(0.5)));
        replicas.rotate_left(n % 2);
        let written = 0.1 * (0..3).map(|_| random.random_range(-2.0..2.0)).sum::<f64>().exp2();
        let seconds = 3600.0 * [6.0, 24.0, 72.0, 168.0].choose(random).unwrap();
        Partition { size_bytes: Some(Bytes((written * seconds) as u64 * MIB)), ..busy(&replicas, 0, written, written) }
    });
    cluster("abab", partitions.collect::<Vec<_>>())
}

#[test]
fn a_plan_of_few_copies_is_near_its_bound() {
    for seed in [10, 13, 22] {
        let (plan, _) = balance(&nearly_even(&mut ChaCha8Rng::seed_from_u64(seed)), &Rules::default());
        let (bound, bytes) = (plan.cost.lower_bound_bytes.0, plan.cost.bytes_to_copy.0);
        assert!(plan.goals.iter().all(|goal| goal.met));
        assert!(bound <= bytes && bytes * 100 <= bound * 105, "seed {seed}: {bytes} with a bound of {bound}");
    }
}

/// An integer programme finds that 153 eighths of a GiB are the fewest.
#[test]
fn a_small_cluster_with_five_tight_loads_is_near_the_optimum() {
    // The replicas, the size in eighths of a GiB, the KiB written each second, and the readers.
    #[rustfmt::skip]
    let partitions = [
        ([3, 4], 77, 256, 3), ([4, 2], 30, 266, 2), ([5, 0], 60, 390, 0), ([0, 3], 78, 220, 3),
        ([1, 4], 124, 1460, 1), ([2, 5], 11, 524, 0), ([3, 1], 17, 695, 1), ([4, 0], 14, 322, 3),
        ([5, 2], 26, 403, 3), ([0, 3], 18, 650, 2), ([1, 2], 3, 826, 0), ([2, 1], 59, 2770, 0), ([3, 5], 23, 3405, 3),
        ([4, 3], 3, 914, 1), ([5, 3], 13, 2267, 2), ([0, 4], 5, 373, 0), ([1, 5], 17, 7309, 1), ([2, 0], 17, 1459, 3),
        ([3, 4], 45, 1204, 1), ([4, 3], 7, 377, 1), ([5, 1], 29, 770, 3), ([0, 3], 5, 1107, 3), ([1, 0], 6, 123, 1),
        ([2, 5], 2, 1250, 3), ([3, 5], 5, 1177, 3), ([4, 5], 26, 575, 1), ([5, 2], 9, 668, 3), ([0, 1], 1, 859, 0),
        ([1, 3], 27, 642, 2), ([2, 5], 7, 1607, 2), ([3, 5], 18, 508, 1), ([4, 1], 11, 636, 2),
    ];
    let partitions = partitions.map(|(replicas, eighths, kib, readers)| {
        let written = f64::from(kib) / 1024.0;
        let partition = busy(&replicas, 0, written, written * f64::from(readers));
        Partition { size_bytes: Some(Bytes(eighths * GIB / 8)), ..partition }
    });
    let (plan, _) = balance(&cluster("abcdef", partitions), &Rules::default());
    assert!(plan.goals.iter().all(|goal| goal.met));
    let excess = plan.cost.bytes_to_copy.0 as f64 / (153 * GIB / 8) as f64;
    assert!(excess < 1.25, "{excess} times the optimum");
}

#[test]
fn the_bound_counts_a_whole_partition_where_a_part_of_one_would_do() {
    let snapshot =
        cluster("--", [(0, 41), (0, 40), (0, 30), (0, 12), (1, 44), (1, 45)].map(|(at, gib)| sized(&[at], gib)));
    let (plan, _) = balance(&snapshot, &only(&[Goal::Disk]));
    assert!((Bytes(12 * GIB - KIB)..=Bytes(12 * GIB)).contains(&plan.cost.lower_bound_bytes), "{:?}", plan.cost);
}

#[test]
fn rounded_sizes_do_not_hide_the_smallest_partitions() {
    let small = (0..40).map(|n| Partition { size_bytes: Some(Bytes((40 - n) * MIB)), ..sized(&[0], 0) });
    let large = (0..200).map(|n| sized(&[n % 2], 100));
    let (plan, _) = balance(&cluster("--", small.chain(large)), &only(&[Goal::Disk, Goal::Replicas]));
    assert_eq!(plan.cost.bytes_to_copy, Bytes((1..=8).sum::<u64>() * MIB));
}
