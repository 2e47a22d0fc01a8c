//! Runs many seeds on every core. `SIM_SEEDS` sets how many and `SIM_FIRST_SEED` from where on, and
//! `SIM_SEED` replays one with a trace.

use std::{
    env,
    panic::catch_unwind,
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering},
    },
    thread,
};

use super::Outcome;

fn number_from_environment(name: &str) -> Option<u64> {
    env::var(name).ok().map(|text| text.parse().unwrap_or_else(|_| panic!("{name} must be a number, not {text:?}")))
}

/// Runs one seed for every `share` that are asked for, and fails if any does. A replay has no outcomes to add up.
pub fn sweep(share: u64, replay_flag: &str, run: fn(u64, bool) -> Outcome) -> Option<Vec<Outcome>> {
    let replay = number_from_environment("SIM_SEED");
    let count = number_from_environment("SIM_SEEDS").unwrap_or(300).div_ceil(share);
    let first = number_from_environment("SIM_FIRST_SEED").unwrap_or(0) / share;
    let seeds = replay.map_or(first..first + count, |seed| seed..seed + 1);
    let (next, passed, failed) = (AtomicU64::new(seeds.start), Mutex::new(Vec::new()), Mutex::new(Vec::new()));
    let try_seed = |seed| {
        let failure = match catch_unwind(|| run(seed, replay.is_some())) {
            Ok(outcome) if outcome.violations.is_empty() => return passed.lock().unwrap().push(outcome),
            Ok(outcome) => outcome.violations[0].to_string(),
            Err(_) => "it panicked".to_owned(),
        };
        println!("./e2e/simulate {replay_flag} {seed}: {failure}");
        failed.lock().unwrap().push(seed);
    };
    let take = || Some(next.fetch_add(1, Ordering::Relaxed)).filter(|seed| seeds.contains(seed));
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(|| std::iter::from_fn(take).for_each(try_seed));
        }
    });
    let failed = failed.into_inner().unwrap();
    if let Some(seed) = failed.iter().min() {
        panic!("{} seeds fail. Replay the first with: ./e2e/simulate {replay_flag} {seed}", failed.len());
    }
    replay.is_none().then(|| passed.into_inner().unwrap())
}
