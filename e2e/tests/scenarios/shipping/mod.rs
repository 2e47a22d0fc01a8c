//! What is shipped around the binary: the chart, the manifests, the image, and the rules for GitOps and monitoring.

mod helm;
mod packages;
mod watching;

use evenkeel_e2e::prelude::*;

pub fn scenarios() -> Vec<Scenario> {
    [helm::scenarios(), watching::scenarios(), packages::scenarios()].into_iter().flatten().collect()
}

/// Reads a file of the repository.
fn read(path: &str) -> Result<String> {
    std::fs::read_to_string(evenkeel_e2e::paths::repository().join(path)).with_context(|| format!("reading {path}"))
}
