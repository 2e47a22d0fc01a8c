//! `evenkeel plan`.

use std::collections::BTreeSet;

use super::{
    Failure,
    job::{JobFlags, Task},
    source::{Input, Sampling},
    terminal, wanted,
    what_if::WhatIf,
};
use crate::{
    model::{
        plan::{NewDirs, Plan},
        undo::rollback_of,
    },
    planner::new_logs::dirs_of_new_replicas,
    report::{self, Report, html, json, markdown, text},
};

#[derive(clap::Args)]
pub struct Options {
    /// How to show it
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,
    /// Leave the moves out
    #[arg(long)]
    summary: bool,
    /// Exit with 3 when the plan has a move
    #[arg(long)]
    check: bool,
    #[command(flatten)]
    sampling: Sampling,
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    job: JobFlags,
    #[command(flatten)]
    what_if: WhatIf,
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
    let (mut settings, mut snapshot, _) = options.input.read(&options.sampling)?;
    let mut job = options.job.job(&mut settings)?;
    let supposed = options.what_if.suppose(&mut snapshot, &settings.rules)?;
    if options.output == Format::Reassignment && (supposed.is_some() || options.summary) {
        let refusal = "--output reassignment is there to be run, so it goes with neither a what-if nor --summary";
        return Err(Failure::Input(refusal.into()));
    }
    if let Some(supposed) = &supposed {
        job.lost.clone_from(&supposed.lost);
        if supposed.is_only_a_loss && matches!(job.task, Task::Everything) && !options.job.balance {
            job.task = Task::Repair;
        }
    }
    job.check(&snapshot, &settings.rules, &BTreeSet::new())?;
    let plan = Plan { what_if: supposed.map(|supposed| supposed.sentence), ..job.plan(&snapshot, &settings)? };
    let unmet = job.not_planned(&plan, &snapshot, &settings.rules);
    let new_dirs = match options.output {
        Format::Reassignment => dirs_of_new_replicas(&snapshot, &settings.rules, &plan),
        _ => NewDirs::new(),
    };
    drop(snapshot);
    show(Report { is_summary: options.summary, ..Report::of(&plan) }, &new_dirs, options.output)?;
    wanted::fail_on(&unmet)?;
    if options.check && !plan.moves.is_empty() { Err(Failure::WorkToDo) } else { Ok(()) }
}

/// For a command that would start a plan with nobody to ask.
pub fn refuse_risks(risks: &[String]) -> Result<(), Failure> {
    let refusal =
        format!("nothing was changed, since the plan has risks; --accept-risks runs it.\n{}", risks.join("\n"));
    if risks.is_empty() { Ok(()) } else { Err(Failure::Input(refusal)) }
}

/// People are shown the rollback of a plan that has one. Programs get it beside the plan.
pub fn show(report: Report, new_dirs: &NewDirs, format: Format) -> Result<(), Failure> {
    let status = report.record.map(|record| &record.status).filter(|status| status.phase.is_rollback());
    let rollback = status.map(|status| rollback_of(report.plan, status, None));
    let shown = Report { plan: rollback.as_ref().unwrap_or(report.plan), ..report };
    terminal::print(|out| match format {
        Format::Table => text::plan(out, shown, usize::MAX),
        Format::Json => json::plan(out, report, rollback.as_ref()),
        Format::Reassignment => json::reassignment(out, report.plan, new_dirs),
        Format::Markdown => markdown::plan(out, shown),
        Format::Html => html::plan(out, shown),
    })?;
    if format == Format::Reassignment {
        say_what_the_file_cannot(report.plan, new_dirs);
    }
    Ok(())
}

fn say_what_the_file_cannot(plan: &Plan, new_dirs: &NewDirs) {
    plan.warnings.iter().for_each(terminal::warn);
    plan.advice.iter().for_each(|advice| terminal::say(format!("advice: {advice}")));
    plan.risks.iter().for_each(|risk| terminal::say(format!("risk: {risk}")));
    terminal::say(report::headline(plan));
    if !new_dirs.is_empty() || plan.moves.iter().any(|planned| planned.dirs.is_some()) {
        terminal::say(
            "--throttle does not limit copies between log dirs: also give --replica-alter-log-dirs-throttle.",
        );
    }
    if plan.cost.leader_changes > 0 {
        terminal::say(
            "kafka-reassign-partitions elects no leaders: afterwards, run a preferred kafka-leader-election.",
        );
    }
}
