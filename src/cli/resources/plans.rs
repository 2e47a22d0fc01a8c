//! `evenkeel approve`, `rollback` and `report`.

use std::path::PathBuf;

use kube::{
    ResourceExt,
    api::{Patch, PatchParams},
};
use serde_json::json;

use super::{Kube, Namespace, object_name};
use crate::{
    api::{
        RebalancePlan,
        names::{APPROVED_ANNOTATION, ROLLBACK_ANNOTATION},
    },
    cli::{
        Failure, apply, block_on,
        plan::{Format, refuse_risks, show},
        terminal,
    },
    model::{
        plan::{NewDirs, Plan},
        progress::{Phase, PlanRecord},
    },
    operator,
    report::Report,
};

#[derive(clap::Args)]
pub struct Named {
    /// The RebalancePlan, as `evenkeel status` names it
    #[arg(value_parser = object_name)]
    plan: String,
    #[command(flatten, next_help_heading = "Kubernetes")]
    kube: Kube,
}

#[derive(clap::Args)]
pub struct ApproveOptions {
    /// Also approve a plan that leaves data less safe
    #[arg(long)]
    accept_risks: bool,
    #[command(flatten)]
    named: Named,
}

pub async fn approve(options: &ApproveOptions) -> Result<(), Failure> {
    let (namespace, name) = (options.named.kube.connect(None).await?, &options.named.plan);
    let plan = namespace.get::<RebalancePlan>(name).await?;
    let status = plan.record().status;
    if status.phase.has_ended() {
        return Err(Failure::Failed(format!("{name} cannot start, as it is {:?}: {}", status.phase, status.message)));
    }
    if !options.accept_risks {
        refuse_risks(&plan.spec.risks)?;
    }
    annotate(&namespace, name, APPROVED_ANNOTATION).await?;
    terminal::print(|out| writeln!(out, "{name} is approved. Follow it with `evenkeel status --watch`."))
}

pub async fn roll_back(options: &Named) -> Result<(), Failure> {
    let (namespace, name) = (options.kube.connect(None).await?, &options.plan);
    let record = namespace.get::<RebalancePlan>(name).await?.record();
    // An approved plan may start at any moment, so the request must stand even while it waits.
    let is_approved = record.asked.approve || record.status.approved_at.is_some();
    match record.status.phase {
        Phase::RolledBack => terminal::print(|out| writeln!(out, "{name} is rolled back already.")),
        phase if phase == Phase::Replaced || phase == Phase::Waiting && !is_approved => {
            Err(Failure::Failed(format!("{name} never started, so there is nothing to roll back")))
        }
        _ => {
            annotate(&namespace, name, ROLLBACK_ANNOTATION).await?;
            terminal::print(|out| {
                writeln!(out, "{name} will be rolled back. Follow it with `evenkeel status --watch`.")
            })
        }
    }
}

async fn annotate(namespace: &Namespace, plan: &str, annotation: &str) -> Result<(), Failure> {
    let patch = Patch::Merge(json!({"metadata": {"annotations": {annotation: "true"}}}));
    namespace.ask(namespace.api::<RebalancePlan>().patch(plan, &PatchParams::default(), &patch)).await.map(drop)
}

#[derive(clap::Args)]
pub struct ReportOptions {
    /// The RebalancePlan [default: the newest in the namespace]
    #[arg(value_parser = object_name)]
    plan: Option<String>,
    /// Report on the plan in this state file of `evenkeel apply` instead
    #[arg(long, value_name = "FILE", conflicts_with = "plan")]
    state: Option<PathBuf>,
    /// How to show it
    #[arg(short, long, value_name = "FORMAT", default_value = "html")]
    output: Format,
    #[command(flatten, next_help_heading = "Kubernetes")]
    kube: Kube,
}

pub fn report(options: &ReportOptions) -> Result<(), Failure> {
    let (plan, record) = match &options.state {
        Some(path) => apply::latest_plan(path)?,
        None => block_on(fetch(options))?,
    };
    show(Report { plan: &plan, record: Some(&record) }, &NewDirs::new(), options.output)
}

async fn fetch(options: &ReportOptions) -> Result<(Plan, PlanRecord), Failure> {
    let namespace = options.kube.connect(None).await?;
    let resource: RebalancePlan = match &options.plan {
        Some(name) => namespace.get(name).await?,
        None => {
            let newest = namespace.all().await?.into_iter().max_by_key(RebalancePlan::creation_timestamp);
            newest.ok_or_else(|| namespace.missing::<RebalancePlan>(""))?
        }
    };
    let plan = operator::read_plan(&namespace.client, &resource).await.map_err(Failure::because)?;
    let damaged = || Failure::Failed(format!("a ConfigMap with moves of {} is gone or changed", resource.name_any()));
    Ok((plan.ok_or_else(damaged)?, resource.record()))
}
