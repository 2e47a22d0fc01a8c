//! Requests that come from outside a policy's spec. They reach the engine only as brokers to drain or demote.
//!
//! Each reconcile pass reads them, adds what has been accepted to the settings, judges them by the engine's
//! result, and then writes. So a broker is always asked for, and that is stored, before it is called drained.

mod maintenance;
pub mod nodes;
mod scaler;
mod workload;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use jiff::Timestamp;
use kube::{
    Resource,
    api::{DynamicObject, ListParams},
};
use serde::de::DeserializeOwned;

pub use self::maintenance::without_released;
use self::{maintenance::Maintenance, scaler::Scaling};
use super::{
    calls::{KubeError, call},
    context::{Context, PolicyKey},
    events::Events,
};
use crate::{
    api::{
        BrokerMaintenance, BrokerScaler,
        policy::{autoscaling::AutoscalingSpec, status::Hold},
    },
    control::scaling::{Brokers, PassView, Report, Standing},
    model::{ids::BrokerDir, rules::Rules, settings::Settings, units::elapsed},
    planner,
};

/// Between passes while a request is waiting for something that no watch tells of.
const POLL: Duration = Duration::from_secs(5);

pub struct Hooks {
    context: Arc<Context>,
    policy: PolicyKey,
    /// These two stand in while their source cannot be read.
    shrunk_pools: Brokers,
    on_leaving_nodes: nodes::Leaving,
}

/// All that is asked of one policy in one pass.
pub struct Requests {
    maintenances: Vec<Maintenance>,
    scalings: Vec<Scaling>,
    shrunk_pools: Brokers,
    on_leaving_nodes: nodes::Leaving,
    pub holds: Vec<Hold>,
    pub warnings: Vec<String>,
}

/// What is to be written for each request.
pub struct Verdicts {
    maintenances: Vec<maintenance::Verdict>,
    scalings: Vec<scaler::Verdict>,
    next_hold_ends: Option<Timestamp>,
}

impl Hooks {
    pub fn new(context: Arc<Context>, policy: PolicyKey) -> Self {
        Self { context, policy, shrunk_pools: Brokers::new(), on_leaving_nodes: nodes::Leaving::default() }
    }

    pub async fn read(&mut self, autoscaling: &AutoscalingSpec, holds: &[Hold]) -> Result<Requests, KubeError> {
        let (context, namespace) = (&self.context, &self.policy.namespace);
        let (maintenances, scalers) = tokio::try_join!(self.list::<BrokerMaintenance>(), self.list::<BrokerScaler>())?;
        let maintenances: Vec<_> = maintenances.into_iter().map(Maintenance::new).collect();
        let mut scalings = Vec::new();
        for scaler in scalers {
            scalings.push(Scaling::read(context, scaler, &scalings).await);
        }
        let mut warnings = Vec::new();
        match workload::shrunk_pools(context, namespace, autoscaling.shrunk_pools.as_ref()).await {
            Ok(brokers) => self.shrunk_pools = brokers,
            Err(error) => warnings.push(format!("spec.autoscaling.shrunkPools: {error}")),
        }
        match nodes::leaving(context, namespace, autoscaling.leaving_nodes.as_ref()).await {
            Ok(leaving) => self.on_leaving_nodes = leaving,
            Err(error) => warnings.push(format!("spec.autoscaling.leavingNodes: {error}")),
        }
        warnings.extend(self.on_leaving_nodes.notes.iter().cloned());
        Ok(Requests {
            holds: maintenance::lasting_holds(holds, &maintenances, Timestamp::now()),
            maintenances,
            scalings,
            shrunk_pools: self.shrunk_pools.clone(),
            on_leaving_nodes: self.on_leaving_nodes.clone(),
            warnings,
        })
    }

    /// Oldest first, so that of two requests that cannot both be met the earlier is.
    async fn list<K: Resource<DynamicType = ()>>(&self) -> Result<Vec<DynamicObject>, KubeError> {
        let api = self.context.objects::<K>(&self.policy.namespace);
        let mut objects = call(format!("list {}", K::plural(&())), api.list(&ListParams::default())).await?.items;
        objects.retain(|object| {
            object.data["spec"]["policy"] == *self.policy.name && object.metadata.deletion_timestamp.is_none()
        });
        objects.sort_by_key(|object| object.metadata.creation_timestamp.clone());
        Ok(objects)
    }

    /// Returns how soon the requests need another pass.
    pub async fn carry_out(&self, verdicts: Verdicts, events: &mut Events) -> Result<Option<Duration>, KubeError> {
        let mut due = vec![verdicts.next_hold_ends.map(|end| elapsed(Timestamp::now(), end))];
        for verdict in verdicts.maintenances {
            due.push(verdict.carry_out(&self.context, events).await?);
        }
        for verdict in verdicts.scalings {
            due.push(verdict.carry_out(&self.context, events).await?);
        }
        Ok(due.into_iter().flatten().min())
    }
}

impl Requests {
    pub fn ask(&self, settings: &mut Settings) {
        self.maintenances.iter().for_each(|maintenance| maintenance.ask(settings));
        let nodes::Leaving { demote, drain, .. } = &self.on_leaving_nodes;
        let held = self.holds.iter().flat_map(|hold| &hold.brokers);
        settings.rules.drain.extend(
            self.scalings.iter().flat_map(Scaling::draining).chain(held).chain(&self.shrunk_pools).chain(drain),
        );
        settings.urgent_drain.extend(drain);
        settings.rules.demote.extend(demote);
    }

    /// Also records the holds of the drains that it finds complete.
    pub fn judge(&mut self, view: &PassView) -> Verdicts {
        let mut rules = view.settings.rules.clone();
        rules.drain.retain(|broker| !view.status.blocked_drains.contains_key(broker));
        rules.drain_log_dirs.retain(|dir| !view.status.blocked_drains.contains_key(&dir.broker));
        let judge = |request: Maintenance| {
            let dirs = request.log_dirs();
            request.judge(view, |brokers: &Brokers| try_drain(view, &mut rules, brokers, &dirs))
        };
        let maintenances: Vec<_> = self.maintenances.drain(..).map(judge).collect();
        let mut fits = |brokers: &Brokers| try_drain(view, &mut rules, brokers, &BTreeSet::new());
        maintenances.iter().for_each(|verdict| verdict.record_hold(&mut self.holds));
        Verdicts {
            maintenances,
            scalings: self.scalings.drain(..).map(|scaling| scaling.judge(view, &mut fits)).collect(),
            next_hold_ends: self.holds.iter().filter_map(|hold| hold.until).min(),
        }
    }

    /// With no metadata read nothing is complete, and nothing that was asked is taken back.
    pub fn unjudged(self, why: &Report) -> Verdicts {
        Verdicts {
            maintenances: self.maintenances.into_iter().map(|request| request.unjudged(why.clone())).collect(),
            scalings: self.scalings.into_iter().map(|scaling| scaling.unjudged(why.clone())).collect(),
            next_hold_ends: None,
        }
    }
}

/// Plans the drain beside all the others, and keeps it among them if it fits. It is of `dirs` if there are any.
fn try_drain(view: &PassView, rules: &mut Rules, brokers: &Brokers, dirs: &BTreeSet<BrokerDir>) -> Result<(), String> {
    let with_these = match dirs.is_empty() {
        true => Rules { drain: &rules.drain | brokers, ..rules.clone() },
        false => Rules { drain_log_dirs: &rules.drain_log_dirs | dirs, ..rules.clone() },
    };
    let request = view.drain_request();
    tokio::task::block_in_place(|| planner::plan(view.snapshot, &with_these, &request))
        .map_err(|why| why.to_string())?;
    *rules = with_these;
    Ok(())
}

pub async fn report_missing_policy(context: &Arc<Context>, policy: &PolicyKey) -> Result<(), KubeError> {
    let mut hooks = Hooks::new(context.clone(), policy.clone());
    let why = Report::new(
        Standing::Stalled,
        "PolicyNotFound",
        format!("there is no BalancePolicy {} in this namespace", policy.name),
    );
    let verdicts = hooks.read(&AutoscalingSpec::default(), &[]).await?.unjudged(&why);
    hooks.carry_out(verdicts, &mut Events::new(context.clone())).await.map(drop)
}

/// Takes the status out, so that one that cannot be read does not make the spec unreadable too.
pub fn take_status<S: DeserializeOwned + Default>(object: &mut DynamicObject) -> S {
    let status = object.data.as_object_mut().and_then(|fields| fields.remove("status"));
    status.and_then(|status| serde_json::from_value(status).ok()).unwrap_or_default()
}

fn invalid(error: impl std::fmt::Display) -> Report {
    Report::new(Standing::Stalled, "InvalidSpec", error)
}
