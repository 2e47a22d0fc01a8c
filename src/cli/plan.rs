//! `evenkeel plan`.

use std::{collections::BTreeSet, path::PathBuf};

use super::{Failure, block_on, source::Source, terminal};
use crate::{
    engine, import,
    model::{
        ids::some_of,
        plan::{Kind, Plan, PlanRequest},
        settings::Settings,
        snapshot::Snapshot,
    },
    report::{self, Report, html, json, markdown, text},
};

#[derive(clap::Args)]
pub struct Options {
    /// Plan for this snapshot, or - for standard input, and open no connection
    #[arg(long, value_name = "FILE")]
    snapshot: Option<PathBuf>,
    /// How to show it
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,
    #[command(flatten)]
    source: Source,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    /// For a terminal
    Table,
    /// For programs
    Json,
    /// For kafka-reassign-partitions
    Reassignment,
    /// For a pull-request comment
    Markdown,
    /// One page with charts
    Html,
}

pub fn run(options: &Options) -> Result<(), Failure> {
    let (settings, snapshot) = match &options.snapshot {
        Some(path) => {
            let settings = options.source.settings()?;
            let mut snapshot = import::snapshot::read(path)?;
            settings.rules.overlay(&mut snapshot);
            (settings, snapshot)
        }
        None => block_on(async {
            let live = options.source.live().await?;
            let snapshot = live.look().await?.snapshot;
            Ok((live.settings, snapshot))
        })?,
    };
    let plan = all_that_is_due(&snapshot, &settings)?;
    drop(snapshot);
    show(Report { plan: &plan, record: None }, options.output)
}

pub fn all_that_is_due(snapshot: &Snapshot, settings: &Settings) -> Result<Plan, Failure> {
    let request = PlanRequest::new(Kind::Balance, &settings.execution);
    let mut plan = engine::checked_plan(snapshot, &settings.rules, &request).map_err(Failure::because)?;
    let seen = snapshot.warnings.iter().chain(&snapshot.advise_only).cloned();
    for warning in seen.chain(unknown_brokers(snapshot, settings)) {
        if !plan.warnings.contains(&warning) {
            plan.warnings.push(warning);
        }
    }
    Ok(plan)
}

/// A slip in an id would else look like a broker that is already drained.
fn unknown_brokers(snapshot: &Snapshot, settings: &Settings) -> impl Iterator<Item = String> {
    let rules = &settings.rules;
    [("drain", &rules.drain), ("demote", &rules.demote), ("exclude", &rules.exclude)].into_iter().filter_map(
        |(field, named)| {
            let mut unknown: BTreeSet<_> = named.iter().filter(|&&id| snapshot.broker(id).is_none()).collect();
            unknown.retain(|id| !snapshot.partitions().any(|(_, partition)| partition.replicas.contains(id)));
            let ids = Some(some_of(unknown)).filter(|ids| !ids.is_empty())?;
            Some(format!("brokers.{field} names broker {ids}, which this cluster does not know: is the id right?"))
        },
    )
}

pub fn show(report: Report, format: Format) -> Result<(), Failure> {
    terminal::print(|out| match format {
        Format::Table => text::plan(out, report, usize::MAX),
        Format::Json => json::plan(out, report),
        Format::Reassignment => json::reassignment(out, report.plan),
        Format::Markdown => markdown::plan(out, report),
        Format::Html => html::plan(out, report),
    })?;
    if format == Format::Reassignment {
        say_what_the_file_cannot(report.plan);
    }
    Ok(())
}

fn say_what_the_file_cannot(plan: &Plan) {
    plan.warnings.iter().for_each(terminal::warn);
    plan.advice.iter().for_each(|advice| terminal::say(format!("advice: {advice}")));
    terminal::say(report::headline(plan));
    if plan.cost.leader_changes > 0 {
        terminal::say(
            "kafka-reassign-partitions elects no leaders: afterwards, run a preferred kafka-leader-election.",
        );
    }
}
