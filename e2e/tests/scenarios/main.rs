//! Every end-to-end scenario, by theme. See docs/testing.md.

mod bad_input;
mod balancing;
mod commands;
mod lab_itself;

fn main() -> std::process::ExitCode {
    // One line for each theme, in the order in which they run.
    let mut scenarios = Vec::new();
    scenarios.extend(lab_itself::scenarios());
    scenarios.extend(bad_input::scenarios());
    scenarios.extend(balancing::scenarios());
    scenarios.extend(commands::scenarios());
    evenkeel_e2e::runner::run(scenarios)
}
