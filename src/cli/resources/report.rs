//! `evenkeel report`.

use std::path::PathBuf;

use kube::ResourceExt;

use super::{Kube, object_name};
use crate::{
    api::RebalancePlan,
    cli::{
        Failure, apply, block_on,
        plan::{Format, show},
    },
    model::{
        plan::{NewDirs, Plan},
        progress::PlanRecord,
    },
    report::Report,
};

#[derive(clap::Args)]
pub struct Options {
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

pub fn run(options: &Options) -> Result<(), Failure> {
    let (plan, record) = match &options.state {
        Some(path) => apply::latest_plan(path)?,
        None => block_on(fetch(options))?,
    };
    show(Report { record: Some(&record), ..Report::of(&plan) }, &NewDirs::new(), options.output)
}

async fn fetch(options: &Options) -> Result<(Plan, PlanRecord), Failure> {
    let namespace = options.kube.connect(None).await?;
    let resource: RebalancePlan = match &options.plan {
        Some(name) => namespace.get(name).await?,
        None => {
            let newest = namespace.all().await?.into_iter().max_by_key(RebalancePlan::creation_timestamp);
            newest.ok_or_else(|| namespace.missing::<RebalancePlan>(""))?
        }
    };
    Ok((namespace.moves_of(&resource).await?, resource.record()))
}
