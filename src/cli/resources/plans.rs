//! `evenkeel approve`, `rollback` and `report`.

use kube::api::{Patch, PatchParams};
use serde_json::json;

use super::{Kube, Namespace, object_name};
use crate::{
    api::{
        RebalancePlan,
        names::{APPROVED_ANNOTATION, ROLLBACK_ANNOTATION},
    },
    cli::{Failure, terminal},
    model::progress::Phase,
};

#[derive(clap::Args)]
pub struct Named {
    /// The RebalancePlan, as `evenkeel status` names it
    #[arg(value_parser = object_name)]
    plan: String,
    #[command(flatten, next_help_heading = "Kubernetes")]
    kube: Kube,
}

pub async fn approve(options: &Named) -> Result<(), Failure> {
    let (namespace, name) = (options.kube.connect(None).await?, &options.plan);
    let status = namespace.get::<RebalancePlan>(name).await?.record().status;
    if status.phase.has_ended() {
        return Err(Failure::Failed(format!("{name} cannot start, as it is {:?}: {}", status.phase, status.message)));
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
