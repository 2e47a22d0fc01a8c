//! Evenkeel at its default settings, where that takes a quiet machine or links of limited rate. `./e2e/benchmark` runs these.

mod backfill;
mod cluster;
mod links;
mod long_job;
mod one_copy;
mod options;
mod prometheus;
mod runs;
mod slow_broker;
mod small_moves;

use evenkeel_e2e::prelude::*;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        Scenario::new(module_path!(), "links", links::drain).benchmark(),
        Scenario::new(module_path!(), "small_moves", small_moves::drain).benchmark(),
        Scenario::new(module_path!(), "leaders", small_moves::demote).benchmark(),
        Scenario::new(module_path!(), "long_job", long_job::drain).benchmark(),
        Scenario::new(module_path!(), "slow_broker", slow_broker::demote).benchmark(),
        Scenario::new(module_path!(), "prometheus", prometheus::cost).benchmark(),
    ]
}
