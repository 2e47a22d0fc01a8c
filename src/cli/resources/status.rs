//! `evenkeel status`.

use std::io::{self, Write};

use console::{Term, measure_text_width};
use kube::ResourceExt;

use super::{Kube, Namespace, POLL_INTERVAL, condition, object_name};
use crate::{
    api::{
        BalancePolicy,
        names::{BALANCED, READY, STALLED},
        policy::status::{GoalStatus, MoveStatus, PlanSummary},
    },
    cli::{Failure, terminal},
    model::{
        ids::PartitionId,
        status::{CurrentPlan, MoveInFlight},
        units::Rate,
    },
    report::status::{self, GoalBars, Overview},
};

#[derive(clap::Args)]
pub struct Options {
    /// The BalancePolicy [default: all in the namespace]
    #[arg(value_parser = object_name)]
    policy: Option<String>,
    /// Keep the view up to date until Ctrl-C
    #[arg(short, long)]
    watch: bool,
    #[command(flatten, next_help_heading = "Kubernetes")]
    kube: Kube,
}

pub async fn run(options: &Options) -> Result<(), Failure> {
    let namespace = options.kube.connect(None).await?;
    let mut frame = draw(&namespace, options).await?;
    if !options.watch {
        return terminal::print(|out| out.write_all(frame.as_bytes()));
    }
    let mut shown = String::new();
    loop {
        if frame != shown && !terminal::print_if_heard(|out| refresh(out, &frame))? {
            return Ok(());
        }
        tokio::time::sleep(POLL_INTERVAL).await;
        let next = draw(&namespace, options).await.unwrap_or_else(|failure| format!("{failure}; trying again\n"));
        shown = std::mem::replace(&mut frame, next);
    }
}

/// On a terminal, draws over the last frame as much as fits. In a log, frames follow each other.
fn refresh(out: &mut dyn Write, frame: &str) -> io::Result<()> {
    const HOME_AND_CLEAR: &str = "\x1b[H\x1b[J";
    let Some((height, width)) = Term::stdout().size_checked() else { return writeln!(out, "{frame}") };
    let mut rows_left = usize::from(height).saturating_sub(2);
    write!(out, "{HOME_AND_CLEAR}")?;
    for line in frame.lines() {
        match rows_left.checked_sub(measure_text_width(line).div_ceil(width.into()).max(1)) {
            Some(rest) => rows_left = rest,
            None => return writeln!(out, "  … more is shown without --watch"),
        }
        writeln!(out, "{line}")?;
    }
    Ok(())
}

async fn draw(namespace: &Namespace, options: &Options) -> Result<String, Failure> {
    let policies = match &options.policy {
        Some(name) => vec![namespace.get(name).await?],
        None => namespace.all().await?,
    };
    let mut frame = Vec::new();
    for policy in policies {
        status::overview(&mut frame, &overview_of(policy)).map_err(Failure::because)?;
    }
    Ok(String::from_utf8_lossy(&frame).into_owned())
}

fn overview_of(policy: BalancePolicy) -> Overview {
    let title = format!("{}/{} ({:?})", policy.namespace().unwrap_or_default(), policy.name_any(), policy.spec.mode);
    let status = policy.status.unwrap_or_default();
    let mut standing = Vec::new();
    if Some(status.observed_generation) != policy.metadata.generation {
        standing.push(("Note", "the operator has not seen this version of the policy yet: is it running?".to_owned()));
    }
    let is_stalled = condition(&status.conditions, STALLED).is_some_and(|stalled| stalled.status == "True");
    if let Some(ready) = condition(&status.conditions, READY) {
        standing.push((if is_stalled { "Needs you" } else { "Now" }, format!("{}: {}", ready.reason, ready.message)));
    }
    if let Some(balanced) = condition(&status.conditions, BALANCED) {
        standing.push(("Balanced", format!("{}: {}", balanced.status, balanced.message)));
    }
    if let (Some(up), Some(wanted)) = (status.brokers, status.brokers_wanted) {
        standing.push(("Brokers", format!("{up} up, {wanted} wanted")));
    }
    standing.extend(status.traffic_source.map(|source| ("Traffic from", source.to_string())));
    let plan = |PlanSummary { name, kind, phase, progress, .. }| CurrentPlan { name, kind, phase, progress };
    let active = |MoveStatus { topic, partition, from, to, bytes_done, bytes_total }| MoveInFlight {
        partition: PartitionId { topic, partition },
        from,
        to,
        bytes_done,
        bytes_total,
    };
    let bars = |GoalStatus { goal, skew_percent, in_band, brokers, .. }| {
        let targets = brokers.iter().filter_map(|it| Some((it.broker, it.target?))).collect();
        let brokers = brokers.into_iter().map(|it| (it.broker, [it.load, it.low, it.high])).collect();
        GoalBars { goal, skew_percent, in_band, brokers, targets }
    };
    Overview {
        title,
        standing,
        plan: status.plan.map(plan),
        in_flight: status.in_flight.into_iter().map(active).collect(),
        throttles: status.throttles.iter().map(|it| (it.broker, Rate(it.bytes_per_sec as f64))).collect(),
        goals: status.goals.into_iter().map(bars).collect(),
        signals: status.signals,
        warnings: status.warnings,
    }
}
