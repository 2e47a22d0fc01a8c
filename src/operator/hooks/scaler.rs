//! `BrokerScaler`: reads its workload, has `control` take a step, and carries that out.

use std::time::Duration;

use kube::{
    ResourceExt,
    api::{DynamicObject, ObjectMeta, Patch},
};
use serde_json::json;

use super::{
    POLL, invalid,
    rivals::{Rival, RivalKind},
    take_status,
    workload::Target,
};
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
    guarded: Option<u32>,
}

/// The step is tried again as it is, with no new wait for a second metadata read.
const CANNOT_SCALE: &str = "CannotScale";
const WORKLOAD_UNAVAILABLE: &str = "WorkloadUnavailable";

fn failure(reason: &str, error: KubeError) -> Report {
    let standing = if error.is_forbidden() { Standing::Stalled } else { Standing::Working };
    Report::new(standing, reason, error)
}

impl Scaling {
    /// `all` are the scalers of every policy in the namespace, oldest first.
    pub async fn read(context: &Context, mut object: DynamicObject, all: &[DynamicObject]) -> Self {
        let (metadata, status) = (object.metadata.clone(), take_status(&mut object));
        let found = async {
            let scaler: BrokerScaler = decode(object).map_err(invalid)?;
            scaler.validate().map_err(invalid)?;
            let has_same_target = |other: &&DynamicObject| {
                let (theirs, ours) = (&other.data["spec"]["target"], &scaler.spec.target);
                theirs["kind"] == json!(ours.kind) && theirs["name"] == ours.name
            };
            if let Some(first) = all.iter().find(has_same_target).filter(|first| first.metadata.uid != metadata.uid) {
                let message = format!("BrokerScaler {} has the same target; delete one of the two", first.name_any());
                return Err(Report::new(Standing::Stalled, "ReplicasManagedElsewhere", message));
            }
            let target = Target::read(context, &scaler).await.map_err(|error| failure(WORKLOAD_UNAVAILABLE, error))?;
            Ok(Box::new((scaler, target)))
        };
        Self { found: found.await, metadata, status }
    }

    pub fn draining(&self) -> &[BrokerId] {
        &self.status.draining
    }

    pub fn is_guarded(&self) -> bool {
        self.status.guarded_replicas.is_some()
    }

    fn scaler(&self, resource: &BrokerScaler, target: &Target) -> Scaler {
        let limits = &resource.spec.limits;
        Scaler {
            // While another tool owns the size, ours is no wish: nothing new is drained for it.
            wanted: resource.spec.replicas.filter(|_| target.rival.is_none()).unwrap_or(target.workload.replicas),
            limits: limits.min_replicas.unwrap_or(1)..=limits.max_replicas.unwrap_or(u32::MAX),
            draining: self.status.draining.iter().copied().collect(),
            was_drained: find(&self.status.conditions, READY)
                .is_some_and(|ready| [DRAINED, CANNOT_SCALE].contains(&&*ready.reason)),
        }
    }

    /// This needs no look at Kafka, which may have lost its quorum. A size that a rival has asked for is left alone.
    fn size_to_restore(&self) -> Option<u32> {
        let (_, target) = &**self.found.as_ref().ok()?;
        let is_reset = |rival: &Rival| rival.kind == RivalKind::Helm3 && target.workload.replicas == 1;
        let size = self.status.guarded_replicas.filter(|&size| target.workload.replicas < size);
        size.filter(|_| target.rival.as_ref().is_none_or(is_reset))
    }

    /// Runs beside the reconcile pass, so the scaler is read again: that pass may have shrunk the workload meanwhile.
    pub async fn restore(&self, context: &Context, events: &mut Events) -> Result<(), KubeError> {
        let (Some(size), Ok(found)) = (self.size_to_restore(), &self.found) else { return Ok(()) };
        let ((scaler, target), name) = (&**found, found.0.name_any());
        let api = context.objects::<BrokerScaler>(&scaler.namespace().unwrap_or_default());
        let now = call(format!("read {name} once more"), api.get_metadata(&name)).await?;
        if now.metadata.resource_version == self.metadata.resource_version {
            context.check_leading()?;
            target.resize(size).await?;
            let (workload, fallen) = (target.name(), target.workload.replicas);
            let message = format!("{workload} fell to {fallen} with no drain, and is put back to {size}");
            events.tell::<BrokerScaler>(&self.metadata, true, "SizeRestored", &message);
        }
        Ok(())
    }

    pub fn judge(self, view: &PassView, fits: impl Fits) -> Verdict {
        let (resource, target) = match (&self.found, self.size_to_restore()) {
            (Ok(found), None) => &**found,
            (Ok(_), Some(size)) => {
                let message = format!("the workload has fallen with no drain, and is put back to {size}");
                return self.unjudged(Report::new(Standing::Working, "WaitingForBrokers", message));
            }
            (Err(why), _) => {
                let why = why.clone();
                return self.unjudged(why);
            }
        };
        let scaler = self.scaler(resource, target);
        let mut step = scaler.step(&target.workload, view, fits);
        let is_ours = self.is_guarded() || target.workload.check_ids(view).is_ok();
        let may_act =
            view.settings.mode != Mode::Observe && is_ours && target.rival.as_ref().is_none_or(Rival::is_gitops);
        if let Some(rival) = target.rival.as_ref().filter(|_| view.settings.mode != Mode::Observe) {
            let other_size = resource.spec.replicas.filter(|&wanted| wanted != target.workload.replicas);
            let then = other_size.map(|size| format!("; this scaler would then make it {size}, so check that first"));
            let message = rival.describe(&target.name(), target.is_exposed) + &then.unwrap_or_default();
            step.report = Report::new(Standing::Stalled, "ReplicasManagedElsewhere", message);
        }
        let guarded = may_act.then(|| scaler.size_to_guard(&step, &target.workload));
        Verdict { of: self, step, may_act, guarded }
    }

    pub fn unjudged(self, report: Report) -> Verdict {
        let step = Step { report, draining: self.status.draining.iter().copied().collect(), resize: None };
        Verdict { guarded: self.status.guarded_replicas, of: self, step, may_act: false }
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
            guarded_replicas: self.step.resize.filter(|_| has_acted).or(self.guarded),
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
            _ if has_acted || status.draining != before.draining || self.starts_guarding() => Some(Duration::ZERO),
            // A second later, so that a topic that was being created has reached every broker's metadata.
            DRAINED => Some(Duration::from_secs(1)),
            "WaitingForBrokers" | WORKLOAD_UNAVAILABLE | CANNOT_SCALE | "CannotVerify" => Some(POLL),
            _ => None,
        })
    }

    fn starts_guarding(&self) -> bool {
        self.guarded.is_some() && !self.of.is_guarded()
    }

    /// Makes the one change to a spec that is due, if any.
    async fn act(&self, api: &Objects) -> Result<bool, KubeError> {
        let Ok(found) = &self.of.found else { return Ok(false) };
        let (scaler, target) = &**found;
        let (name, metadata) = (scaler.metadata.name.as_deref().unwrap_or_default(), &scaler.metadata);
        // While a rival may change the size, it would go stale.
        if scaler.spec.replicas.is_none() && target.rival.is_none() {
            let patch = json!({"metadata": {"resourceVersion": metadata.resource_version}, "spec": {"replicas": target.workload.replicas}});
            call(format!("fill in the replicas of {name}"), api.patch(name, &as_manager(), &Patch::Merge(patch)))
                .await?;
        } else if let Some(size) = self.step.resize {
            let now = call(format!("read {name} once more"), api.get_metadata(name)).await?.metadata;
            if (&now.uid, now.generation) != (&metadata.uid, metadata.generation) {
                return Err(KubeError::conflict(format!("scale {}", target.name())));
            }
            target.resize(size).await?;
        } else if self.may_act && target.is_exposed {
            // With the same value this only shares the field, so that taking it out of Git does not reset it to 1.
            target.resize(target.workload.replicas).await?;
        } else {
            return Ok(false);
        }
        Ok(true)
    }
}
