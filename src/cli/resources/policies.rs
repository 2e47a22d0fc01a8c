//! `evenkeel pause`, `resume` and `rebalance`, which annotate a policy and so leave its spec to Git.

use std::collections::BTreeSet;

use jiff::Timestamp;
use kube::ResourceExt;
use serde_json::json;

use super::{
    Kube, Namespace, condition, object_name, plans,
    waiting::{Outcome, Seen, Waiting},
};
use crate::{
    api::{
        BalancePolicy, RebalancePlan,
        names::{PAUSED_ANNOTATION, PLAN_NOW_ANNOTATION, POLICY_ANNOTATIONS, READY, RESUME_ANNOTATION, STALLED},
        policy::{PolicyMode, status::BalancePolicyStatus},
    },
    cli::{Failure, wanted::shortfall},
    model::{
        progress::{Phase, PlanRecord},
        snapshot::Snapshot,
    },
};

#[derive(clap::Args)]
pub struct Options {
    /// The BalancePolicy [default: the only one in the namespace]
    #[arg(value_parser = object_name)]
    policy: Option<String>,
    #[command(flatten)]
    waiting: Waiting,
    #[command(flatten, next_help_heading = "Kubernetes")]
    kube: Kube,
}

impl Options {
    async fn find(&self) -> Result<(Namespace, BalancePolicy), Failure> {
        let namespace = self.kube.connect(None).await?;
        let policy = namespace.policy(self.policy.as_deref(), "by its name").await?;
        Ok((namespace, policy))
    }
}

pub(super) fn is_paused(policy: &BalancePolicy) -> bool {
    policy.spec.suspend || policy.annotations().get(PAUSED_ANNOTATION).is_some_and(|value| value == "true")
}

/// The policy's status, once that takes its present annotations into account.
pub(super) async fn fresh_status(namespace: &Namespace, name: &str) -> Result<Option<BalancePolicyStatus>, Failure> {
    let policy = namespace.get::<BalancePolicy>(name).await?;
    let is_fresh = |status: &BalancePolicyStatus| {
        POLICY_ANNOTATIONS.iter().all(|&key| status.observed_annotations.get(key) == policy.annotations().get(key))
    };
    Ok(policy.status.clone().filter(is_fresh))
}

/// What the policy is doing. A request that is still pending fails when the policy needs a person.
pub(super) fn seen_in(status: &BalancePolicyStatus, is_done: bool) -> Seen {
    let outcome = match condition(&status.conditions, STALLED).is_some_and(|stalled| stalled.status == "True") {
        _ if is_done => Outcome::Complete,
        true => Outcome::Failed,
        false => Outcome::Pending,
    };
    let seen = condition(&status.conditions, READY).map(|ready| Seen::new(outcome, &ready.reason, &ready.message));
    Seen { plan: status.plan.as_ref().map(|plan| plan.name.clone()), ..seen.unwrap_or_else(Seen::unseen) }
}

pub async fn pause(options: &Options) -> Result<(), Failure> {
    let (namespace, policy) = options.find().await?;
    let name = &policy.name_any();
    namespace.annotate::<BalancePolicy>(name, json!({PAUSED_ANNOTATION: "true"})).await?;
    let asked = format!("{name} starts nothing new. Running copies go on; `evenkeel cancel` ends them at once.");
    let look = async || {
        let status = fresh_status(&namespace, name).await?;
        Ok(status.map_or_else(Seen::unseen, |status| seen_in(&status, status.in_flight.is_empty())))
    };
    options.waiting.follow(name, &asked, look).await
}

pub async fn resume(options: &Options) -> Result<(), Failure> {
    let (namespace, policy) = options.find().await?;
    let name = &policy.name_any();
    if policy.spec.suspend {
        return Err(Failure::Failed(format!(
            "{name} has `suspend: true` in its spec; change that where the spec is kept"
        )));
    }
    let annotations = json!({PAUSED_ANNOTATION: null, RESUME_ANNOTATION: Timestamp::now()});
    namespace.annotate::<BalancePolicy>(name, annotations).await?;
    let look = async || {
        let seen = fresh_status(&namespace, name).await?.map(|status| seen_in(&status, false));
        let is_stalled = seen.as_ref().is_some_and(|seen| seen.result == Outcome::Failed);
        Ok(seen.map_or_else(
            Seen::unseen,
            |seen| if is_stalled { seen } else { Seen { result: Outcome::Complete, ..seen } },
        ))
    };
    options.waiting.follow(name, &format!("{name} goes on."), look).await
}

pub async fn rebalance(options: &Options) -> Result<(), Failure> {
    let (namespace, policy) = options.find().await?;
    let name = &policy.name_any();
    if is_paused(&policy) {
        return Err(Failure::Failed(format!("{name} is paused or suspended, and so plans nothing; resume it first")));
    }
    let records = async || -> Result<Vec<PlanRecord>, Failure> {
        let plans = namespace.list::<RebalancePlan>().await?;
        Ok(plans.iter().filter(|plan| plan.spec.policy == *name).map(RebalancePlan::record).collect())
    };
    let earlier: BTreeSet<_> =
        records().await?.into_iter().filter(|it| it.status.phase.has_ended()).map(|it| it.name).collect();
    namespace.annotate::<BalancePolicy>(name, json!({PLAN_NOW_ANNOTATION: Timestamp::now()})).await?;

    let look = async || {
        let Some(status) = fresh_status(&namespace, name).await? else { return Ok(Seen::unseen()) };
        let mut records = records().await?;
        records.retain(|it| it.kind.is_routine() && !earlier.contains(&it.name) && it.status.phase != Phase::Replaced);
        let is_open = |it: &PlanRecord| policy.spec.mode != PolicyMode::Observe && !it.status.phase.has_ended();
        if status.plans_now || records.iter().any(is_open) {
            return Ok(seen_in(&status, false));
        }
        let failure =
            |record: &PlanRecord| shortfall(record, Phase::Completed).filter(|_| record.status.phase.has_ended());
        match records.iter().find(|record| failure(record).is_some()).or(records.last()) {
            Some(record) => plans::look(&namespace, &record.name, |record| Some(failure(record))).await,
            None => Ok(seen_in(&status, seen_in(&status, false).result != Outcome::Failed)),
        }
    };
    options.waiting.follow(name, &format!("{name} plans now what is outside its tolerance."), look).await
}

/// The policies that hold throttles on this cluster, each with its brokers and topics. Only a namespace that was named
/// is looked into.
pub async fn throttling(kube: &Kube, snapshot: &Snapshot) -> Result<Vec<(String, BTreeSet<String>)>, Failure> {
    if !kube.is_named() {
        return Ok(Vec::new());
    }
    let policies = kube.connect(None).await?.list::<BalancePolicy>().await?;
    let held = policies.into_iter().filter_map(|policy| {
        let status = policy.status.as_ref().filter(|status| status.cluster_id == snapshot.cluster_id)?;
        let brokers = status.throttles.iter().map(|throttle| format!("broker {}", throttle.broker));
        let topics = status.in_flight.iter().map(|step| format!("topic {}", step.topic));
        Some((policy.name_any(), brokers.chain(topics).collect()))
    });
    Ok(held.collect())
}
