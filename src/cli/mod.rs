//! The commands. Results go to standard output; progress and errors go to standard error.

mod apply;
mod doctor;
mod inspect;
mod job;
mod manifests;
mod plan;
mod resources;
mod snapshot;
mod source;
mod terminal;
mod throttles;
mod wanted;
mod what_if;

use std::{path::Path, process::ExitCode};

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use tracing_subscriber::{EnvFilter, filter::LevelFilter};

use crate::{
    api::{self, values::Span},
    import::InputError,
    model::{admin::ClusterError, ids::BrokerId},
    operator,
};

const GROUPS: [(&str, &[&str]); 4] = [
    ("Start here", &["doctor", "top", "plan", "apply", "status"]),
    ("On a Kafka cluster", &["explain", "safe-to-stop", "throttles", "snapshot"]),
    (
        "With the operator",
        &["approve", "cancel", "rollback", "report", "drain", "release", "rebalance", "pause", "resume"],
    ),
    ("Setting up", &["validate", "crds", "operator", "completions"]),
];

const FIRST_STEPS: &str = "\
First steps, which change nothing:
  evenkeel top --bootstrap-server HOST:PORT
  evenkeel plan --bootstrap-server HOST:PORT

Exit codes: 0 success, 1 failure, 2 bad usage or input, 3 work to do (--check).";

/// Keeps Kafka clusters balanced, as a Kubernetes operator or from a terminal
#[derive(Parser)]
#[command(version, after_help = FIRST_STEPS)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Check the cluster, the ACLs and the metrics, and name each cure
    Doctor(doctor::Options),
    /// Show what is wrong, and where the load is now
    Top(inspect::TopOptions),
    /// Show the moves that balance a cluster or do one job
    Plan(plan::Options),
    /// Plan, ask, and run the moves; run it again to resume
    Apply(apply::Options),
    /// Show what the operator is doing or waiting for
    Status(resources::status::Options),
    /// Say why a broker, topic or partition will or will not move
    Explain(inspect::ExplainOptions),
    /// Say whether a broker can stop now with no partition at risk
    SafeToStop(inspect::StopOptions),
    /// List every throttle, and remove those that no move uses
    Throttles(throttles::Options),
    /// Print a cluster, or the output of Kafka's tools, as a snapshot
    Snapshot(snapshot::Options),
    /// Let a waiting RebalancePlan start
    Approve(resources::plans::ApproveOptions),
    /// End a plan within seconds, and keep what has landed
    Cancel(resources::plans::CancelOptions),
    /// Show what undoes a plan, ask, and undo it
    Rollback(resources::plans::RollbackOptions),
    /// Write a page about a plan: its loads, its cost and how it went
    Report(resources::report::Options),
    /// Empty brokers or log dirs, or move leadership off brokers
    Drain(resources::drain::Options),
    /// End a drain or a demotion, and give the leadership back
    Release(resources::release::Options),
    /// Plan now, with no wait for triggerFor or coolDown
    Rebalance(resources::policies::Options),
    /// Start nothing new; running copies go on
    Pause(resources::policies::Options),
    /// End a pause, or a halt that waits for a person
    Resume(resources::policies::Options),
    /// Check resources in files, as the API server would
    Validate(manifests::ValidateOptions),
    /// Print the CustomResourceDefinitions
    Crds,
    /// Run the controllers
    Operator(operator::Options),
    /// Print the completion script for a shell
    Completions { shell: clap_complete::Shell },
}

/// clap has one heading for all subcommands, so the list is laid out here.
fn with_groups(command: clap::Command) -> clap::Command {
    let header = command.get_styles().get_header();
    let groups = GROUPS.map(|(heading, names)| {
        let commands = names.iter().filter_map(|name| command.find_subcommand(name));
        let lines =
            commands.map(|it| format!("  {:14}{}\n", it.get_name(), it.get_about().cloned().unwrap_or_default()));
        format!("{header}{heading}:{header:#}\n{}\n", lines.collect::<String>())
    });
    let options = format!("{header}Options:{header:#}\n{{options}}{{after-help}}");
    command.help_template(format!("{{about}}\n\n{{usage-heading}} {{usage}}\n\n{}{options}", groups.concat()))
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Output {
    /// For a terminal
    Table,
    /// For programs
    Json,
}

#[derive(Debug, thiserror::Error)]
enum Failure {
    /// Bad usage or bad input. Nothing was changed.
    #[error("{0}")]
    Input(String),
    #[error("{0}")]
    Failed(String),
    /// Only its exit code tells of it.
    #[error("there is work to do")]
    WorkToDo,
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
    let matches = with_groups(Cli::command()).bin_name(invoked_as()).get_matches();
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let Err(failure) = dispatch(cli.command) else { return ExitCode::SUCCESS };
    let code = match failure {
        Failure::Failed(_) => 1,
        Failure::Input(_) => 2,
        Failure::WorkToDo => return ExitCode::from(3),
    };
    terminal::error(&failure);
    ExitCode::from(code)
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
        Command::Cancel(options) => block_on(resources::plans::cancel(&options)),
        Command::Release(options) => block_on(resources::release::run(&options)),
        Command::Rebalance(options) => block_on(resources::policies::rebalance(&options)),
        Command::Pause(options) => block_on(resources::policies::pause(&options)),
        Command::Resume(options) => block_on(resources::policies::resume(&options)),
        Command::Report(options) => resources::report::run(&options),
        Command::Top(options) => inspect::top(&options),
        Command::Explain(options) => inspect::explain(&options),
        Command::SafeToStop(options) => inspect::safe_to_stop(&options),
        Command::Throttles(options) => block_on(throttles::run(&options)),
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

/// For flags: `90s`, `1h30m`, `7d`.
pub fn duration(text: &str) -> Result<std::time::Duration, String> {
    let in_words = || text.parse::<jiff::SignedDuration>().ok()?.try_into().ok();
    Span::parse(text).map(|span| span.0).or_else(in_words).ok_or_else(|| "give a time such as 90s, 1h30m or 7d".into())
}

fn broker_id(text: &str) -> Result<BrokerId, String> {
    text.trim().parse().ok().filter(|&id| id >= 0).map(BrokerId).ok_or_else(|| "give a broker's id, such as 3".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_flags_are_consistent() {
        Cli::command().debug_assert();
    }

    #[test]
    fn the_help_has_every_command_in_80_columns() {
        let help = with_groups(Cli::command()).render_help().to_string();
        for command in Cli::command().get_subcommands() {
            assert!(help.contains(&format!("\n  {} ", command.get_name())), "{help}");
        }
        assert!(help.lines().all(|line| line.len() <= 80), "{help}");
    }
}
