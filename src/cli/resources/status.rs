//! `evenkeel status`.

use std::io::{self, Write};

use console::{Term, measure_text_width};
use kube::ResourceExt;
use serde_json::json;

use super::{Kube, Namespace, POLL_INTERVAL, condition, object_name, policies::is_paused};
use crate::{
    api::{
        BalancePolicy,
        names::{BALANCED, READY, STALLED},
        policy::status::{GoalStatus, MoveStatus, PlanSummary},
    },
    cli::{Failure, Output, terminal},
    model::{
        ids::{PartitionId, counted, named, some_of},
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
    /// How to show it; a watch prints each new JSON on one line
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Output,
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
        let is_json = options.output == Output::Json;
        let print = |out: &mut dyn Write| if is_json { out.write_all(frame.as_bytes()) } else { refresh(out, &frame) };
        if frame != shown && !terminal::print_if_heard(print)? {
            return Ok(());
        }
        tokio::time::sleep(POLL_INTERVAL).await;
        let next = draw(&namespace, options).await.unwrap_or_else(|failure| match is_json {
            true => format!("{}\n", json!({"error": failure.to_string()})),
            false => format!("{failure}; trying again\n"),
        });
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
    if options.output == Output::Json {
        let each = policies.iter().map(|it: &BalancePolicy| {
            json!({"namespace": it.namespace(), "name": it.name_any(), "mode": it.spec.mode, "paused": is_paused(it), "status": it.status})
        });
        let all = json!(each.collect::<Vec<_>>());
        return Ok(if options.watch { format!("{all}\n") } else { format!("{all:#}\n") });
    }
    let mut frame = Vec::new();
    for policy in policies {
        status::overview(&mut frame, &overview_of(policy)).map_err(Failure::because)?;
    }
    Ok(String::from_utf8_lossy(&frame).into_owned())
}

fn overview_of(policy: BalancePolicy) -> Overview {
    let (mode, paused) = (policy.spec.mode, if is_paused(&policy) { ", paused" } else { "" });
    let title = format!("{}/{} ({mode:?}{paused})", policy.namespace().unwrap_or_default(), policy.name_any());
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
    standing.extend((!status.demoted.is_empty()).then(|| ("Demoted", named(&status.demoted))));
    let releasing = status
        .releasing
        .iter()
        .map(|it| format!("broker {} gets back {}", it.broker, counted(it.partitions, "partition")));
    standing.extend(Some(("Releasing", some_of(releasing))).filter(|_| !status.releasing.is_empty()));
    standing.extend(status.traffic_source.map(|source| ("Traffic from", source.to_string())));
    let plan = |PlanSummary { name, kind, phase, progress, .. }| CurrentPlan { name, kind, phase, progress };
    let active = |MoveStatus { topic, partition, from, to, bytes_done, bytes_total }| MoveInFlight {
        partition: PartitionId { topic, partition },
        from,
        to,
        bytes_done,
        bytes_total,
    };
    let bars = |GoalStatus { goal, skew_percent, in_band, ignored, brokers, .. }| {
        let targets = brokers.iter().filter_map(|it| Some((it.broker, it.target?))).collect();
        let brokers = brokers.into_iter().map(|it| (it.broker, [it.load, it.low, it.high])).collect();
        GoalBars { goal, skew_percent, in_band, is_ignored: ignored, brokers, targets }
    };
    Overview {
        title,
        problems: status.problems,
        standing,
        down: status.brokers_down.into_iter().collect(),
        disks: status.disks,
        traffic_span: status.traffic_span,
        plan: status.plan.map(plan),
        in_flight: status.in_flight.into_iter().map(active).collect(),
        throttles: status.throttles.iter().map(|it| (it.broker, Rate(it.bytes_per_sec as f64))).collect(),
        goals: status.goals.into_iter().map(bars).collect(),
        signals: status.signals,
        warnings: status.warnings,
    }
}
