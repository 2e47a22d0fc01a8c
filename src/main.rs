//! Evenkeel keeps existing Kafka clusters balanced. `docs/architecture.md` maps these modules.

mod api;
mod cli;
mod control;
mod egress;
mod engine;
mod executor;
mod import;
mod kafka;
#[cfg(test)]
mod layers;
mod load;
mod lock;
mod model;
mod operator;
mod planner;
mod report;
#[cfg(test)]
mod sim;
mod telemetry;

fn main() -> std::process::ExitCode {
    cli::run()
}
