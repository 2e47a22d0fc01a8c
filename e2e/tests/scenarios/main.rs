//! Every end-to-end scenario, by theme. See docs/testing.md.

mod applying;
mod bad_input;
mod bad_peers;
mod balancing;
mod clients;
mod commands;
mod contract;
mod crashes;
mod files;
mod interference;
mod journal;
mod lab_itself;
mod maintenance;
mod measurements;
mod metrics;
mod min_isr;
mod operating;
mod page;
mod priority;
mod rebalance;
mod repairs;
mod risks;
mod scale;
mod scaling;
mod security;
mod shipping;
mod status;
mod storage;
mod terminal;
mod throttles;
mod upgrades;
mod vendors;
mod versions;

fn main() -> std::process::ExitCode {
    // One line for each theme, in the order in which they run.
    let mut scenarios = Vec::new();
    scenarios.extend(files::scenarios());
    scenarios.extend(page::scenarios());
    scenarios.extend(lab_itself::scenarios());
    scenarios.extend(bad_input::scenarios());
    scenarios.extend(balancing::scenarios());
    scenarios.extend(crashes::scenarios());
    scenarios.extend(upgrades::scenarios());
    scenarios.extend(min_isr::scenarios());
    scenarios.extend(repairs::scenarios());
    scenarios.extend(risks::scenarios());
    scenarios.extend(priority::scenarios());
    scenarios.extend(throttles::scenarios());
    scenarios.extend(journal::scenarios());
    scenarios.extend(status::scenarios());
    scenarios.extend(applying::scenarios());
    scenarios.extend(interference::scenarios());
    scenarios.extend(clients::scenarios());
    scenarios.extend(measurements::scenarios());
    scenarios.extend(commands::scenarios());
    scenarios.extend(terminal::scenarios());
    scenarios.extend(bad_peers::scenarios());
    scenarios.extend(vendors::scenarios());
    scenarios.extend(security::scenarios());
    scenarios.extend(versions::scenarios());
    scenarios.extend(scale::scenarios());
    scenarios.extend(metrics::scenarios());
    scenarios.extend(shipping::scenarios());
    scenarios.extend(storage::scenarios());
    scenarios.extend(operating::scenarios());
    scenarios.extend(maintenance::scenarios());
    scenarios.extend(scaling::scenarios());
    scenarios.extend(contract::scenarios());
    evenkeel_e2e::runner::run(scenarios)
}
