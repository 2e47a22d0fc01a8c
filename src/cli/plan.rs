//! `evenkeel plan`.

use std::{collections::BTreeSet, path::PathBuf};

use super::{
    Failure, block_on,
    source::{Sampling, Source},
    terminal, wanted,
};
use crate::{
    control::search::checked_plan,
    import,
    load::{assess, unmet::unmet_rules},
    model::{
        ids::{BrokerId, named},
        plan::{Horizon, Kind, Move, NewDirs, Plan, PlanRequest, Purpose},
        rules::Rules,
        settings::Settings,
        snapshot::Snapshot,
    },
    planner::new_logs::dirs_of_new_replicas,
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
    sampling: Sampling,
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
            let snapshot = live.snapshot(&options.sampling).await?;
            Ok((live.settings, snapshot))
        })?,
    };
    wanted::check_ids(&snapshot, &settings.rules, &BTreeSet::new())?;
    let plan = all_that_is_due(&snapshot, &settings)?;
    let mut unmet: Vec<_> = unmet_rules(&snapshot, &settings.rules).iter().map(ToString::to_string).collect();
    unmet.extend(wanted::undrained_by(&plan, &snapshot, &settings.rules));
    let new_dirs = match options.output {
        Format::Reassignment => dirs_of_new_replicas(&snapshot, &settings.rules, &plan),
        _ => NewDirs::new(),
    };
    drop(snapshot);
    show(Report { plan: &plan, record: None }, &new_dirs, options.output)?;
    wanted::fail_on(&unmet)
}

pub fn all_that_is_due(snapshot: &Snapshot, settings: &Settings) -> Result<Plan, Failure> {
    let lost = dead_and_drained(snapshot, &settings.rules);
    let request = PlanRequest { lost, ..PlanRequest::new(Kind::Balance, &settings.execution) };
    let mut plan = checked_plan(snapshot, &settings.rules, &request).map_err(Failure::because)?;
    if snapshot.has_only_recent_traffic() {
        plan = with_recent_traffic(plan, snapshot, &settings.rules, request)?;
    }
    let unknown = Some(wanted::unknown(snapshot, &settings.rules.exclude)).filter(|ids| !ids.is_empty());
    let unknown = unknown.map(|ids| format!("brokers.exclude names {}, which this cluster does not have", named(&ids)));
    for warning in snapshot.warnings.iter().chain(&snapshot.advise_only).cloned().chain(unknown) {
        if !plan.warnings.contains(&warning) {
            plan.warnings.push(warning);
        }
    }
    Ok(plan)
}

/// Whether a plan that changes leaders for traffic could take its place.
pub fn only_evens_leaders(plan: &Plan) -> bool {
    let evens = |it: &Move| matches!(it.serves, Purpose::Goal(_) | Purpose::PreferredLeader);
    plan.moves.iter().all(|planned| !planned.copies() && evens(planned))
}

/// A short sample moves leaders, and no data. It is rough, so only a goal beyond its trigger calls for a plan.
fn with_recent_traffic(
    mut plan: Plan,
    snapshot: &Snapshot,
    rules: &Rules,
    request: PlanRequest,
) -> Result<Plan, Failure> {
    let loads = assess(snapshot, rules, Horizon::Recent).goals;
    let hot: Vec<_> = loads.iter().filter(|load| load.triggered && load.goal.needs_metrics()).collect();
    // Leaders that are evened by their count alone could make a hotspot.
    let is_due = !plan.moves.is_empty() || hot.iter().any(|load| load.goal.follows_leaders());
    if only_evens_leaders(&plan) && is_due {
        let request = PlanRequest { kind: Kind::Leadership, horizon: Horizon::Recent, ..request };
        return checked_plan(snapshot, rules, &request).map_err(Failure::because);
    }
    plan.advice.extend(hot.iter().map(|load| {
        let cure = match load.goal.follows_leaders() {
            true => "Plan again after this plan has run, to move leaders for it",
            false => "Only copies can even that, and they need Prometheus's history or --sample-for 1h",
        };
        format!("{}: {}. {cure}.", load.goal, load.describe_skew())
    }));
    Ok(plan)
}

/// Their partitions are a replica short, so draining them is a repair. One that only we cannot reach is not dead.
fn dead_and_drained(snapshot: &Snapshot, rules: &Rules) -> BTreeSet<BrokerId> {
    let is_dead = |id: &BrokerId| snapshot.broker(*id).is_none_or(|broker| broker.down && !broker.unreachable);
    rules.drain.iter().copied().filter(is_dead).collect()
}

/// For a command that would start a plan with nobody to ask.
pub fn refuse_risks(risks: &[String]) -> Result<(), Failure> {
    let refusal =
        format!("nothing was changed, since the plan has risks; --accept-risks runs it.\n{}", risks.join("\n"));
    if risks.is_empty() { Ok(()) } else { Err(Failure::Input(refusal)) }
}

pub fn show(report: Report, new_dirs: &NewDirs, format: Format) -> Result<(), Failure> {
    terminal::print(|out| match format {
        Format::Table => text::plan(out, report, usize::MAX),
        Format::Json => json::plan(out, report),
        Format::Reassignment => json::reassignment(out, report.plan, new_dirs),
        Format::Markdown => markdown::plan(out, report),
        Format::Html => html::plan(out, report),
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn draining_a_dead_broker_is_a_repair_and_names_what_does_not_fit() {
        let drain = |replicas: &[i32]| {
            let topics =
                json!([{"name": "orders", "partitions": [{"partition": 0, "replicas": replicas, "isr": [0]}]}]);
            let snapshot = json!({"version": 1, "brokers": [{"id": 0}, {"id": 1}], "topics": topics});
            let mut settings = Settings::default();
            settings.rules.drain.insert(BrokerId(7));
            all_that_is_due(&serde_json::from_value(snapshot).unwrap(), &settings)
        };
        assert_eq!(drain(&[0, 7]).unwrap().moves[0].serves, Purpose::Repair);
        assert!(drain(&[0, 1, 7]).unwrap().advice.iter().any(|line| line.starts_with("orders-0 cannot be rebuilt")));
    }
}
