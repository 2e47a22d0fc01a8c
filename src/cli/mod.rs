//! The commands. Results go to standard output; progress and errors go to standard error.

mod apply;
mod doctor;
mod manifests;
mod plan;
mod resources;
mod snapshot;
mod source;
mod terminal;
mod wanted;

use std::{path::Path, process::ExitCode};

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use tracing_subscriber::{EnvFilter, filter::LevelFilter};

use crate::{api, import::InputError, model::admin::ClusterError, operator};

const FIRST_STEPS: &str = "\
First steps:
  evenkeel plan --bootstrap-server HOST:PORT    see what would move; nothing changes
  evenkeel doctor --policy policy.yaml          check the connection, the ACLs and the metrics

Exit codes: 0 success, 1 failure, 2 bad usage or bad input.";

/// Keeps existing Kafka clusters balanced, as a Kubernetes operator or from a terminal
#[derive(Parser)]
#[command(version, after_help = FIRST_STEPS)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Show the moves that would balance a cluster, changing nothing
    Plan(plan::Options),
    /// Plan, ask, and run the moves with no Kubernetes; run it again to resume
    Apply(apply::Options),
    /// Print a live cluster, or the output of Kafka's own tools, as a snapshot
    Snapshot(snapshot::Options),
    /// Check the connection, the ACLs and the metrics, and say how to fix each problem
    Doctor(doctor::Options),
    /// Show what the operator is doing or waiting for
    Status(resources::status::Options),
    /// Let a waiting RebalancePlan start
    Approve(resources::plans::ApproveOptions),
    /// Undo a running or finished RebalancePlan
    Rollback(resources::plans::Named),
    /// Ask the operator to empty brokers or log dirs, or to move leadership off brokers
    Drain(resources::drain::Options),
    /// Write a page about a plan: its loads, its cost and how it went
    Report(resources::plans::ReportOptions),
    /// Check resources in files, as the API server would, with no cluster
    Validate(manifests::ValidateOptions),
    /// Run the controllers
    Operator(operator::Options),
    /// Print the CustomResourceDefinitions
    Crds,
    /// Print the completion script for a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(Debug, thiserror::Error)]
enum Failure {
    /// Bad usage or bad input. Nothing was changed.
    #[error("{0}")]
    Input(String),
    #[error("{0}")]
    Failed(String),
}

impl Failure {
    fn because(cause: impl ToString) -> Self {
        Self::Failed(cause.to_string())
    }
}

impl From<InputError> for Failure {
    fn from(error: InputError) -> Self {
        Self::Input(error.to_string())
    }
}

impl From<ClusterError> for Failure {
    fn from(error: ClusterError) -> Self {
        Self::because(error)
    }
}

pub fn run() -> ExitCode {
    #[expect(deprecated, reason = "it lacks post-quantum keys, but is the one provider that kube brings")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let matches = Cli::command().bin_name(invoked_as()).get_matches();
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let Err(failure) = dispatch(cli.command) else { return ExitCode::SUCCESS };
    terminal::error(&failure);
    ExitCode::from(match failure {
        Failure::Failed(_) => 1,
        Failure::Input(_) => 2,
    })
}

/// kubectl runs a plugin under the name `kubectl-evenkeel`.
fn invoked_as() -> &'static str {
    let program = std::env::args_os().next().unwrap_or_default();
    let is_plugin = Path::new(&program).file_stem().is_some_and(|name| name == "kubectl-evenkeel");
    if is_plugin { "kubectl evenkeel" } else { "evenkeel" }
}

fn dispatch(command: Command) -> Result<(), Failure> {
    match command {
        Command::Plan(options) => plan::run(&options),
        Command::Apply(options) => {
            // Silent unless `RUST_LOG` asks for more, since it has a display of its own.
            let filter = EnvFilter::builder().with_default_directive(LevelFilter::OFF.into()).from_env_lossy();
            tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr).with_ansi(false).init();
            block_on(apply::run(&options))
        }
        Command::Snapshot(options) => snapshot::run(&options),
        Command::Doctor(options) => block_on(doctor::run(&options)),
        Command::Status(options) => block_on(resources::status::run(&options)),
        Command::Approve(options) => block_on(resources::plans::approve(&options)),
        Command::Rollback(options) => block_on(resources::plans::roll_back(&options)),
        Command::Drain(options) => block_on(resources::drain::run(&options)),
        Command::Report(options) => resources::plans::report(&options),
        Command::Validate(options) => manifests::validate(&options),
        Command::Operator(options) => block_on(async { operator::run(options).await.map_err(Failure::because) }),
        Command::Crds => terminal::print(|out| out.write_all(api::crds_yaml().as_bytes())),
        Command::Completions { shell } => {
            // The generator panics when a write fails, so it gets a buffer and never a pipe.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "evenkeel", &mut script);
            terminal::print(|out| out.write_all(&script))
        }
    }
}

/// Commands that only read files never call this, and so start no thread.
fn block_on<T>(work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    let runtime = tokio::runtime::Runtime::new().map_err(|error| Failure::Failed(format!("cannot start: {error}")))?;
    let result = runtime.block_on(work);
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    result
}

/// For flags: `90s`, `5m`, `1h30m`.
fn duration(text: &str) -> Result<std::time::Duration, String> {
    let text = if text == "0" { "0s" } else { text };
    let span = text.parse::<jiff::SignedDuration>().ok().and_then(|span| span.try_into().ok());
    span.ok_or_else(|| "give a time such as 90s, 5m or 1h30m".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_flags_are_consistent() {
        Cli::command().debug_assert();
    }
}
