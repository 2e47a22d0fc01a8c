//! Requests that come from outside a policy's spec. They reach the engine only as brokers to drain or demote.
//!
//! Each reconcile pass reads them, adds what has been accepted to the settings, judges them by the engine's
//! result, and then writes. So a broker is always asked for, and that is stored, before it is called drained.

mod maintenance;
pub mod nodes;
mod rivals;
mod scaler;
mod workload;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use jiff::Timestamp;
use kube::{
    Resource,
    api::{DynamicObject, ListParams},
};
use serde::de::DeserializeOwned;
use tokio::{task::JoinSet, time::sleep};
use tracing::{Instrument, debug};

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
    control::scaling::{
        Brokers, PassView, Report, Standing,
        leaving::{self, Picked},
    },
    model::{
        ids::{BrokerDir, BrokerId},
        leaving::LeavingBrokers,
        rules::Rules,
        settings::Settings,
        units::elapsed,
    },
    planner,
};

/// Between passes while a request is waiting for something that no watch tells of.
const POLL: Duration = Duration::from_secs(5);

const GUARD_EVERY: Duration = Duration::from_secs(2);

pub struct Hooks {
    context: Arc<Context>,
    policy: PolicyKey,
    /// Stands in while its source cannot be read.
    shrunk_pools: Brokers,
    /// Holds [`guard_sizes`] while some scaler needs it.
    guard: JoinSet<()>,
}

/// All that is asked of one policy in one pass.
pub struct Requests {
    maintenances: Vec<Maintenance>,
    scalings: Vec<Scaling>,
    shrunk_pools: Brokers,
    /// Absent when they cannot be read, and then `leaving` stays as it is.
    pods: Option<Vec<Picked>>,
    first_broker_id: Option<BrokerId>,
    pub leaving: LeavingBrokers,
    pub holds: Vec<Hold>,
    pub warnings: Vec<String>,
}

/// What is to be written for each request.
pub struct Verdicts {
    maintenances: Vec<maintenance::Verdict>,
    scalings: Vec<scaler::Verdict>,
    next_change: Option<Timestamp>,
}

impl Hooks {
    pub fn new(context: Arc<Context>, policy: PolicyKey) -> Self {
        Self { context, policy, shrunk_pools: Brokers::new(), guard: JoinSet::new() }
    }

    pub async fn read(
        &mut self,
        autoscaling: &AutoscalingSpec,
        holds: &[Hold],
        leaving: &LeavingBrokers,
    ) -> Result<Requests, KubeError> {
        let (context, namespace) = (&self.context, &self.policy.namespace);
        let (maintenances, scalings) =
            tokio::try_join!(list::<BrokerMaintenance>(context, namespace), scalings(context, &self.policy))?;
        let maintenances: Vec<_> =
            maintenances.into_iter().filter(|it| is_for(it, &self.policy)).map(Maintenance::new).collect();
        self.guard.try_join_next();
        if !scalings.iter().any(Scaling::is_guarded) {
            self.guard.abort_all();
        } else if self.guard.is_empty() {
            self.guard.spawn(guard_sizes(context.clone(), self.policy.clone()).in_current_span());
        }
        let mut warnings = Vec::new();
        match workload::shrunk_pools(context, namespace, autoscaling.shrunk_pools.as_ref()).await {
            Ok(brokers) => self.shrunk_pools = brokers,
            Err(error) => warnings.push(format!("spec.autoscaling.shrunkPools: {error}")),
        }
        let pods = nodes::pods(context, namespace, autoscaling.leaving_nodes.as_ref()).await;
        warnings.extend(pods.as_ref().err().map(|error| format!("spec.autoscaling.leavingNodes: {error}")));
        Ok(Requests {
            holds: maintenance::lasting_holds(holds, &maintenances, Timestamp::now()),
            maintenances,
            scalings,
            shrunk_pools: self.shrunk_pools.clone(),
            pods: pods.ok(),
            first_broker_id: autoscaling.leaving_nodes.as_ref().and_then(|it| it.first_broker_id).map(Into::into),
            leaving: leaving.clone(),
            warnings,
        })
    }

    /// Returns how soon the requests need another pass.
    pub async fn carry_out(&self, verdicts: Verdicts, events: &mut Events) -> Result<Option<Duration>, KubeError> {
        let mut due = vec![verdicts.next_change.map(|end| elapsed(Timestamp::now(), end))];
        for verdict in verdicts.maintenances {
            due.push(verdict.carry_out(&self.context, events).await?);
        }
        for verdict in verdicts.scalings {
            due.push(verdict.carry_out(&self.context, events).await?);
        }
        Ok(due.into_iter().flatten().min())
    }
}

/// Oldest first, so that of two requests that cannot both be met the earlier is.
async fn list<K: Resource<DynamicType = ()>>(
    context: &Context,
    namespace: &str,
) -> Result<Vec<DynamicObject>, KubeError> {
    let api = context.objects::<K>(namespace);
    let mut objects = call(format!("list {}", K::plural(&())), api.list(&ListParams::default())).await?.items;
    objects.retain(|object| object.metadata.deletion_timestamp.is_none());
    objects.sort_by_key(|object| object.metadata.creation_timestamp.clone());
    Ok(objects)
}

fn is_for(request: &DynamicObject, policy: &PolicyKey) -> bool {
    request.data["spec"]["policy"] == *policy.name
}

async fn scalings(context: &Context, policy: &PolicyKey) -> Result<Vec<Scaling>, KubeError> {
    let (all, mut scalings) = (list::<BrokerScaler>(context, &policy.namespace).await?, Vec::new());
    for scaler in all.iter().filter(|it| is_for(it, policy)) {
        scalings.push(Scaling::read(context, scaler.clone(), &all).await);
    }
    Ok(scalings)
}

/// Puts back a workload that has fallen, without waiting for a pass that a Kafka with no quorum would hold up.
async fn guard_sizes(context: Arc<Context>, policy: PolicyKey) {
    let mut events = Events::new(context.clone());
    loop {
        for scaling in scalings(&context, &policy).await.unwrap_or_default() {
            if let Err(error) = scaling.restore(&context, &mut events).await {
                debug!(%error, "trying again");
            }
        }
        sleep(GUARD_EVERY).await;
    }
}

impl Requests {
    pub fn ask(&self, settings: &mut Settings) {
        self.maintenances.iter().for_each(|maintenance| maintenance.ask(settings));
        let LeavingBrokers { demoted: demote, drained: drain } = &self.leaving;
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
        let mut changes: Vec<_> = self.holds.iter().filter_map(|hold| hold.until).collect();
        if let Some(pods) = &self.pods {
            let (chosen, notes) = leaving::choose(pods, self.first_broker_id, &self.leaving, view);
            changes.extend((chosen != self.leaving).then(Timestamp::now));
            self.leaving = chosen;
            self.warnings.extend(notes);
        }
        Verdicts {
            maintenances,
            scalings: self.scalings.drain(..).map(|scaling| scaling.judge(view, &mut fits)).collect(),
            next_change: changes.into_iter().min(),
        }
    }

    /// With no metadata read nothing is complete, and nothing that was asked is taken back.
    pub fn unjudged(self, why: &Report) -> Verdicts {
        Verdicts {
            maintenances: self.maintenances.into_iter().map(|request| request.unjudged(why.clone())).collect(),
            scalings: self.scalings.into_iter().map(|scaling| scaling.unjudged(why.clone())).collect(),
            next_change: None,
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
    let verdicts = hooks.read(&AutoscalingSpec::default(), &[], &LeavingBrokers::default()).await?.unjudged(&why);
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
