//! `BrokerScaler`: reads its workload, has `decide` take a step, and carries that out.

use std::time::Duration;

use kube::api::{DynamicObject, ObjectMeta, Patch};
use serde_json::json;

use super::{POLL, invalid, take_status, workload::Target};
use crate::{
    api::{BrokerScaler, decode, names::READY, scaler::BrokerScalerStatus},
    control::scaling::{
        Fits, PassView, Report, Standing,
        scaler::{DRAINED, Scaler, Step},
    },
    model::{ids::BrokerId, settings::Mode},
    operator::{
        calls::{KubeError, Objects, as_manager, call, write_status},
        conditions::{Conditions, find, is_transition},
        context::Context,
        events::Events,
    },
};

pub struct Scaling {
    metadata: ObjectMeta,
    status: BrokerScalerStatus,
    found: Result<Box<(BrokerScaler, Target)>, Report>,
}

pub struct Verdict {
    of: Scaling,
    step: Step,
    may_act: bool,
}

/// The step is tried again as it is, with no new wait for a second metadata read.
const CANNOT_SCALE: &str = "CannotScale";
const WORKLOAD_UNAVAILABLE: &str = "WorkloadUnavailable";

fn failure(reason: &str, error: KubeError) -> Report {
    let standing = if error.code == Some(403) { Standing::Stalled } else { Standing::Working };
    Report::new(standing, reason, error)
}

impl Scaling {
    pub async fn read(context: &Context, mut object: DynamicObject, earlier: &[Self]) -> Self {
        let (metadata, status) = (object.metadata.clone(), take_status(&mut object));
        let found = async {
            let scaler: BrokerScaler = decode(object).map_err(invalid)?;
            scaler.validate().map_err(invalid)?;
            let target_of = |scaler: &BrokerScaler| (scaler.spec.target.kind, scaler.spec.target.name.clone());
            if let Some(first) =
                earlier.iter().flat_map(|it| &it.found).find(|it| target_of(&it.0) == target_of(&scaler))
            {
                let message = format!(
                    "BrokerScaler {} has the same target; delete one of the two",
                    first.0.metadata.name.as_deref().unwrap_or_default()
                );
                return Err(Report::new(Standing::Stalled, "ReplicasManagedElsewhere", message));
            }
            let target = Target::read(context, &scaler).await.map_err(|error| failure(WORKLOAD_UNAVAILABLE, error))?;
            Ok(Box::new((scaler, target)))
        };
        Self { metadata, status, found: found.await }
    }

    pub fn draining(&self) -> &[BrokerId] {
        &self.status.draining
    }

    pub fn judge(self, view: &PassView, fits: impl Fits) -> Verdict {
        let (resource, target) = match &self.found {
            Ok(found) => &**found,
            Err(why) => {
                let why = why.clone();
                return self.unjudged(why);
            }
        };
        let limits = &resource.spec.limits;
        let scaler = Scaler {
            // While another tool owns the size, ours is no wish: nothing new is drained for it.
            wanted: resource.spec.replicas.filter(|_| target.rival.is_none()).unwrap_or(target.workload.replicas),
            limits: limits.min_replicas.unwrap_or(1)..=limits.max_replicas.unwrap_or(u32::MAX),
            draining: self.status.draining.iter().copied().collect(),
            was_drained: find(&self.status.conditions, READY)
                .is_some_and(|ready| [DRAINED, CANNOT_SCALE].contains(&&*ready.reason)),
        };
        let mut step = scaler.step(&target.workload, view, fits);
        if let Some(rival) = &target.rival {
            let message = format!(
                "{rival} manages the replicas of {}, and would undo any change; leave that field out of Git",
                target.name()
            );
            step.report = Report::new(Standing::Stalled, "ReplicasManagedElsewhere", message);
        }
        Verdict { of: self, step, may_act: view.settings.mode != Mode::Observe }
    }

    pub fn unjudged(self, report: Report) -> Verdict {
        let step = Step { report, draining: self.status.draining.iter().copied().collect(), resize: None };
        Verdict { of: self, step, may_act: false }
    }
}

impl Verdict {
    pub async fn carry_out(mut self, context: &Context, events: &mut Events) -> Result<Option<Duration>, KubeError> {
        let api = context.objects::<BrokerScaler>(self.of.metadata.namespace.as_deref().unwrap_or_default());
        context.check_leading()?;
        let has_acted = match self.act(&api).await {
            Ok(has_acted) => has_acted,
            // The scaler or its workload has changed since it was read, so the step no longer holds.
            Err(error) if error.is_conflict() => return Ok(Some(Duration::from_millis(250))),
            Err(error) => {
                self.step.report =
                    failure(if self.step.resize.is_some() { CANNOT_SCALE } else { WORKLOAD_UNAVAILABLE }, error);
                false
            }
        };
        let (Scaling { metadata, status: before, found }, Step { report, draining, .. }) = (&self.of, &self.step);
        let target = found.as_ref().ok().map(|found| &found.1);
        let status = BrokerScalerStatus {
            observed_generation: metadata.generation.unwrap_or_default(),
            conditions: Conditions::after(&before.conditions, metadata).with_health(report).into_list(),
            replicas: target.map_or(before.replicas, |target| target.workload.replicas),
            selector: target.map(|target| target.selector.clone()).or_else(|| before.selector.clone()),
            draining: draining.iter().copied().collect(),
        };
        if status != *before {
            write_status(&api, metadata, &status).await?;
        }
        let is_news = is_transition(&before.conditions, report);
        if is_news {
            events.report::<BrokerScaler>(metadata, report);
        }
        Ok(match &*report.reason {
            _ if has_acted || status.draining != before.draining => Some(Duration::ZERO),
            // A second later, so that a topic that was being created has reached every broker's metadata.
            DRAINED => Some(Duration::from_secs(1)),
            "WaitingForBrokers" | WORKLOAD_UNAVAILABLE | CANNOT_SCALE | "CannotVerify" => Some(POLL),
            _ => None,
        })
    }

    /// Makes the one change to a spec that is due, if any.
    async fn act(&self, api: &Objects) -> Result<bool, KubeError> {
        let Ok(found) = &self.of.found else { return Ok(false) };
        let (scaler, target) = &**found;
        let (name, metadata) = (scaler.metadata.name.as_deref().unwrap_or_default(), &scaler.metadata);
        if scaler.spec.replicas.is_none() {
            let patch = json!({"metadata": {"resourceVersion": metadata.resource_version}, "spec": {"replicas": target.workload.replicas}});
            call(format!("fill in the replicas of {name}"), api.patch(name, &as_manager(), &Patch::Merge(patch)))
                .await?;
        } else if let Some(size) = self.step.resize {
            let now = call(format!("read {name} once more"), api.get_metadata(name)).await?.metadata;
            if (&now.uid, now.generation) == (&metadata.uid, metadata.generation) {
                target.resize(size).await?;
            }
        } else if self.may_act && target.is_exposed {
            // With the same value this only shares the field, so that taking it out of Git does not reset it to 1.
            return target.resize(target.workload.replicas).await.map(|()| false);
        } else {
            return Ok(false);
        }
        Ok(true)
    }
}
