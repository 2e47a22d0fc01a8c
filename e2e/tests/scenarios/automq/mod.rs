//! A real AutoMQ on a real object store. The fake broker plays it for CI, in `vendors.rs`.

mod cluster;
mod jobs;
mod race;

use evenkeel_e2e::prelude::*;

pub fn scenarios() -> Vec<Scenario> {
    jobs::scenarios().into_iter().chain(race::scenarios()).map(Scenario::automq).collect()
}
