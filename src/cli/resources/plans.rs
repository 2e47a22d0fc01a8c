//! `evenkeel approve`, `cancel` and `rollback`.

use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use kube::{Api, api::PostParams};
use serde_json::json;

use super::{
    Kube, Namespace, object_name,
    waiting::{Outcome, Seen, Waiting},
};
use crate::{
    api::{
        RebalancePlan,
        names::{APPROVED_ANNOTATION, APPROVED_BY_ANNOTATION, CANCEL_ANNOTATION, ROLLBACK_ANNOTATION},
    },
    cli::{Failure, plan::refuse_risks, terminal, wanted::shortfall},
    model::{
        progress::{Phase, PlanRecord},
        undo::rollback_of,
    },
    report::{Report, text},
};

/// Before the question. `evenkeel report` lists every move.
const MOVES_SHOWN: usize = 30;
const FOLLOW_IT: &str = "Follow it with `evenkeel status --watch`.";

#[derive(clap::Args)]
pub struct ApproveOptions {
    /// The RebalancePlan, as `evenkeel status` names it
    #[arg(value_parser = object_name)]
    plan: String,
    /// Also approve a plan that leaves data less safe
    #[arg(long)]
    accept_risks: bool,
    #[command(flatten)]
    waiting: Waiting,
    #[command(flatten, next_help_heading = "Kubernetes")]
    kube: Kube,
}

pub async fn approve(options: &ApproveOptions) -> Result<(), Failure> {
    let (namespace, name) = (options.kube.connect(None).await?, &options.plan);
    let plan = namespace.get::<RebalancePlan>(name).await?;
    let status = plan.record().status;
    if status.phase.has_ended() {
        return Err(Failure::Failed(format!("{name} cannot start, as it is {:?}: {}", status.phase, status.message)));
    }
    if !options.accept_risks {
        refuse_risks(&plan.spec.risks)?;
    }
    let annotations = json!({APPROVED_ANNOTATION: "true", APPROVED_BY_ANNOTATION: who_am_i(&namespace).await});
    namespace.annotate::<RebalancePlan>(name, annotations).await?;
    let result = |record: &PlanRecord| record.status.phase.has_ended().then(|| shortfall(record, Phase::Completed));
    let asked = format!("{name} is approved. {FOLLOW_IT}");
    options.waiting.follow(name, &asked, async || look(&namespace, name, result).await).await
}

/// Kubernetes tells that from 1.28 on.
async fn who_am_i(namespace: &Namespace) -> Option<String> {
    let api = Api::<SelfSubjectReview>::all(namespace.client.clone());
    let review = namespace.ask(api.create(&PostParams::default(), &SelfSubjectReview::default())).await;
    review.ok()?.status?.user_info?.username
}

/// `result` gives nothing while the request is pending, and then why it has failed, if it has.
pub(super) async fn look(
    namespace: &Namespace,
    name: &str,
    result: impl Fn(&PlanRecord) -> Option<Option<String>>,
) -> Result<Seen, Failure> {
    let Some(record) = namespace.find::<RebalancePlan>(name).await?.map(|plan| plan.record()) else {
        return Ok(Seen::new(Outcome::Failed, "Deleted", format!("{name} was deleted")));
    };
    let (outcome, message) = match result(&record) {
        None => (Outcome::Pending, record.status.message),
        Some(None) => (Outcome::Complete, record.status.message),
        Some(Some(why)) => (Outcome::Failed, why),
    };
    Ok(Seen { plan: Some(record.name), ..Seen::new(outcome, &format!("{:?}", record.status.phase), message) })
}

#[derive(clap::Args)]
pub struct CancelOptions {
    /// The RebalancePlan [default: the one that runs or waits, if the namespace has one policy]
    #[arg(value_parser = object_name)]
    plan: Option<String>,
    #[command(flatten)]
    waiting: Waiting,
    #[command(flatten, next_help_heading = "Kubernetes")]
    kube: Kube,
}

pub async fn cancel(options: &CancelOptions) -> Result<(), Failure> {
    let namespace = options.kube.connect(None).await?;
    let name = &match &options.plan {
        Some(name) => name.clone(),
        None => {
            let plan = namespace.policy(None, "by naming its plan").await?.status.and_then(|status| status.plan);
            plan.ok_or_else(|| Failure::because("no plan runs or waits"))?.name.to_string()
        }
    };
    namespace.get::<RebalancePlan>(name).await?;
    namespace.annotate::<RebalancePlan>(name, json!({CANCEL_ANNOTATION: "true"})).await?;
    let result = |record: &PlanRecord| (record.status.phase.has_ended() && !record.asked.cancel).then_some(None);
    let asked = format!("{name} is being cancelled. What has landed stays, and `evenkeel rollback` undoes that.");
    options.waiting.follow(name, &asked, async || look(&namespace, name, result).await).await
}

#[derive(clap::Args)]
pub struct RollbackOptions {
    /// The RebalancePlan, as `evenkeel status` names it
    #[arg(value_parser = object_name)]
    plan: String,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    waiting: Waiting,
    #[command(flatten, next_help_heading = "Kubernetes")]
    kube: Kube,
}

pub async fn roll_back(options: &RollbackOptions) -> Result<(), Failure> {
    let (namespace, name) = (options.kube.connect(None).await?, &options.plan);
    let resource = namespace.get::<RebalancePlan>(name).await?;
    let PlanRecord { asked, status, .. } = resource.record();
    // An approved plan may start at any moment, so the request must stand even while it waits.
    if status.phase.never_started() || status.phase == Phase::Waiting && !asked.approve && status.approved_at.is_none()
    {
        return Err(Failure::Failed(format!("{name} never started, so there is nothing to roll back")));
    }
    let mut asked = format!("{name} is rolled back already.");
    if status.phase != Phase::RolledBack {
        let rollback = rollback_of(&namespace.moves_of(&resource).await?, &status, None);
        if !rollback.moves.is_empty() && status.phase != Phase::RollingBack {
            terminal::preview(options.waiting.output, |out| text::plan(out, Report::of(&rollback), MOVES_SHOWN))?;
            let more = if status.phase == Phase::Running { ", and the moves that end meanwhile" } else { "" };
            terminal::agree(options.yes, &format!("Roll back {name}{more}?"))?;
        }
        namespace.annotate::<RebalancePlan>(name, json!({ROLLBACK_ANNOTATION: "true"})).await?;
        asked = format!("{name} will be rolled back. {FOLLOW_IT}");
    }
    // The operator takes the annotation off when the rollback has failed, or is cancelled.
    let result = |record: &PlanRecord| {
        let phase = record.status.phase;
        let is_over =
            phase == Phase::RolledBack || phase.never_started() || phase.has_ended() && !record.asked.rollback;
        is_over.then(|| shortfall(record, Phase::RolledBack))
    };
    options.waiting.follow(name, &asked, async || look(&namespace, name, result).await).await
}
