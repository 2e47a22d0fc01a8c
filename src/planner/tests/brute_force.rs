//! The plan and its bound beside the true optimum, on clusters small enough to try every layout.

use rand::{Rng, seq::IndexedRandom};

use super::{properties::seeds, *};

/// One way to place a partition: the bytes that it copies, and what it adds to each broker's five loads.
struct Choice {
    bytes: u64,
    loads: Vec<[f64; 5]>,
}

/// Every list of replicas in distinct racks, up to the order of its followers.
fn layouts(racks: &str, factor: usize) -> Vec<Vec<i32>> {
    let rack = |id: i32| racks.as_bytes()[id as usize];
    let mut lists: Vec<Vec<i32>> = vec![vec![]];
    for _ in 0..factor {
        let longer = lists.iter().flat_map(|list| {
            let fits = move |&id: &i32| {
                list.iter().all(|&other| rack(other) != rack(id)) && list.iter().skip(1).all(|&other| other < id)
            };
            (0..racks.len() as i32).filter(fits).map(move |id| [list.as_slice(), &[id]].concat())
        });
        lists = longer.collect();
    }
    lists
}

fn choice(partition: &Partition, list: &[i32], brokers: usize) -> Choice {
    let (size, written) = (partition.size_bytes.unwrap().0, partition.bytes_in_per_sec.unwrap().0);
    let sent = partition.bytes_out_per_sec.unwrap().0 + written * (list.len() - 1) as f64;
    let mut loads = vec![[0.0; 5]; brokers];
    for &id in list {
        let leads = f64::from(u8::from(id == list[0]));
        loads[id as usize] = [size as f64, written, sent * leads, 1.0, leads];
    }
    let copies = list.iter().filter(|&&id| !partition.replicas.contains(&BrokerId(id))).count();
    Choice { bytes: size * copies as u64, loads }
}

struct Exhaustive {
    choices: Vec<Vec<Choice>>,
    bands: [(f64, f64); 5],
    fewest_bytes: Option<u64>,
}

impl Exhaustive {
    fn visit(&mut self, depth: usize, bytes: u64, loads: &mut [[f64; 5]]) {
        let all =
            |test: fn(f64, (f64, f64)) -> bool| loads.iter().all(|load| (0..5).all(|m| test(load[m], self.bands[m])));
        if self.fewest_bytes.is_some_and(|fewest| bytes >= fewest) || !all(|load, band| load <= band.1) {
            return;
        }
        if depth == self.choices.len() {
            self.fewest_bytes = all(|load, band| load >= band.0).then_some(bytes).or(self.fewest_bytes);
            return;
        }
        for at in 0..self.choices[depth].len() {
            let choice = &self.choices[depth][at];
            let mut next: Vec<_> =
                loads.iter().zip(&choice.loads).map(|(a, b)| std::array::from_fn(|m| a[m] + b[m])).collect();
            self.visit(depth + 1, bytes + choice.bytes, &mut next);
        }
    }
}

/// The fewest bytes that bring all five goals within `percent` of an even share, if any layout does.
fn optimum(snapshot: &Snapshot, lists: &[Vec<i32>], percent: u32) -> Option<u64> {
    let brokers = snapshot.brokers.len();
    let mut choices: Vec<Vec<_>> =
        snapshot.partitions().map(|(_, p)| lists.iter().map(|list| choice(p, list, brokers)).collect()).collect();
    choices.iter_mut().for_each(|choices| choices.sort_by_key(|choice| choice.bytes));
    let bands = std::array::from_fn(|m| {
        let total: f64 = choices.iter().flat_map(|choices| &choices[0].loads).map(|load| load[m]).sum();
        let edge = |percent: u32| total * f64::from(percent) / (100 * brokers) as f64;
        let (low, high) = (edge(100 - percent), edge(100 + percent));
        if m < 3 { (low, high) } else { (low.floor(), high.ceil()) }
    });
    let mut search = Exhaustive { choices, bands, fewest_bytes: None };
    search.visit(0, 0, &mut vec![[0.0; 5]; brokers]);
    search.fewest_bytes
}

#[test]
fn the_plan_is_near_the_optimum_and_the_bound_is_never_above_it() {
    const PERCENT: u32 = 20;
    let mut rules = Rules::default();
    rules.goals.values_mut().for_each(|band| band.tolerance_percent = PERCENT);
    let (mut solvable, mut solved, mut copied, mut fewest) = (0, 0, 0, 0);
    for (seed, mut random) in seeds(40) {
        let shapes = [("abc", 1, 8), ("abc", 2, 6), ("abc", 3, 7), ("abab", 2, 6)];
        let (racks, factor, count) = *shapes.choose(&mut random).unwrap();
        let lists = layouts(racks, factor);
        let partitions = (0..count).map(|_| {
            let written = f64::from(random.random_range(1..8)) / 2.0;
            let read = written * f64::from(random.random_range(0..3));
            busy(lists.choose(&mut random).unwrap(), random.random_range(1..12), written, read)
        });
        let snapshot = cluster(racks, partitions.collect::<Vec<_>>());
        let (plan, _) = balance(&snapshot, &rules);
        let met = plan.goals.iter().all(|goal| goal.met);
        let Some(optimum) = optimum(&snapshot, &lists, PERCENT) else {
            let is_oversized = plan.advice.iter().any(|line| line.contains("gets a larger share"));
            assert!(!met || is_oversized, "seed {seed}: the plan claims what no layout does");
            continue;
        };
        solvable += 1;
        if met {
            let (bound, bytes) = (plan.cost.lower_bound_bytes.0, plan.cost.bytes_to_copy.0);
            assert!(bound <= optimum && optimum <= bytes, "seed {seed}: {bound}, {optimum}, {bytes}");
            assert!(bytes * 100 <= optimum * 115, "seed {seed}: {bytes} where {optimum} would do");
            (solved, copied, fewest) = (solved + 1, copied + bytes, fewest + optimum);
        }
    }
    println!("solved {solved} of {solvable}, copying {:.3} of the optimum", copied as f64 / fewest as f64);
    assert!(solvable >= 15 && solved * 100 >= solvable * 99, "solved {solved} of {solvable}");
    assert!(copied * 100 <= fewest * 102, "copied {copied} where {fewest} would do");
}

#[test]
fn a_small_cluster_gets_the_few_small_copies_that_suffice() {
    let partitions = [
        ([3, 0], 150),
        ([1, 3], 18),
        ([1, 0], 11),
        ([1, 2], 19),
        ([2, 1], 83),
        ([3, 2], 10),
        ([2, 3], 42),
        ([0, 2], 17),
        ([0, 1], 28),
        ([2, 1], 4),
        ([0, 1], 9),
        ([0, 1], 4),
        ([0, 1], 2),
    ];
    let snapshot = cluster("----", partitions.map(|(replicas, gib)| sized(&replicas, gib)));
    let (plan, _) = balance(&snapshot, &Rules::default());
    assert!(plan.goals.iter().all(|goal| goal.met));
    assert_eq!(plan.cost.bytes_to_copy, Bytes(20 * GIB));
}

/// Too large to try every layout, so each cluster is made from one that is known to be in band.
#[test]
fn a_small_lumpy_cluster_ends_in_band_when_some_layout_is() {
    let mut rules = Rules::default();
    rules.goals.values_mut().for_each(|band| band.ignore_below = 0.0);
    let (mut tried, mut solved) = (0, 0);
    for (_, mut random) in seeds(25) {
        let shapes = [("abc", 3), ("abc", 2), ("abab", 2), ("abcd", 3), ("abcde", 3), ("abca", 2), ("abcabc", 3)];
        let (racks, factor) = *shapes.choose(&mut random).unwrap();
        let lists = layouts(racks, factor);
        // Each broker gets a turn at every load, give or take a twelfth, but no two partitions are alike.
        let ranks = racks.len() as i32;
        let mut partitions = Vec::new();
        for _ in 0..random.random_range(3..7) {
            let (size, written) = (12 << random.random_range(0..5), 0.1 * f64::from(1 << random.random_range(0..6)));
            let read = written * f64::from(random.random_range(0..4));
            for _ in 0..ranks {
                let mut vary = || random.random_range(0.96..1.04);
                let (size, written, read) = ((f64::from(size) * vary()) as u64, written * vary(), read * vary());
                let old = lists.iter().filter(|list| factor == ranks as usize || !list.contains(&(ranks - 1)));
                let partition = busy(old.collect::<Vec<_>>().choose(&mut random).unwrap(), 0, written, read);
                partitions.push(Partition { size_bytes: Some(Bytes(size * 8 * MIB)), ..partition });
            }
        }
        let (plan, _) = balance(&cluster(racks, partitions), &rules);
        (tried, solved) = (tried + 1, solved + u64::from(plan.goals.iter().all(|goal| goal.met)));
    }
    println!("solved {solved} of {tried}");
    assert!(solved * 100 >= tried * 99, "solved {solved} of {tried}");
}
