//! `BrokerMaintenance`: its status, and the hold that outlives a completed drain.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;
use kube::api::{DeleteParams, DynamicObject, ObjectMeta, Preconditions};

use super::{invalid, take_status};
use crate::{
    api::{
        BrokerMaintenance, InvalidPolicy, decode,
        maintenance::{Action, BrokerMaintenanceStatus},
        names::COMPLETE,
        policy::status::Hold,
    },
    control::scaling::{Fits, PassView, Report, Standing, maintenance::Request},
    model::{
        ids::{BrokerDir, BrokerId},
        settings::Settings,
        units::{after, elapsed},
    },
    operator::{
        calls::{KubeError, call, unless_gone, write_status},
        conditions::{Conditions, find, is_transition},
        context::Context,
        events::Events,
    },
};

pub struct Maintenance {
    metadata: ObjectMeta,
    status: BrokerMaintenanceStatus,
    resource: Result<BrokerMaintenance, InvalidPolicy>,
}

pub struct Verdict {
    of: Maintenance,
    report: Report,
    status: BrokerMaintenanceStatus,
}

impl Maintenance {
    pub fn new(mut object: DynamicObject) -> Self {
        let (metadata, status) = (object.metadata.clone(), take_status(&mut object));
        Self { metadata, status, resource: decode(object) }
    }

    fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    pub fn ask(&self, settings: &mut Settings) {
        let Some(resource) = self.resource.as_ref().ok().filter(|_| self.status.accepted) else { return };
        match resource.spec.action {
            Action::Demote => settings.rules.demote.extend(resource.brokers()),
            Action::Drain if resource.spec.log_dirs.is_some() => {
                settings.rules.drain_log_dirs.extend(resource.log_dirs())
            }
            Action::Drain => {
                settings.rules.drain.extend(resource.brokers());
                settings.urgent_drain.extend(resource.brokers().into_iter().filter(|_| resource.spec.urgent));
            }
        }
    }

    pub fn log_dirs(&self) -> BTreeSet<BrokerDir> {
        self.resource.as_ref().map(BrokerMaintenance::log_dirs).unwrap_or_default()
    }

    pub fn judge(self, view: &PassView, fits: impl Fits) -> Verdict {
        let resource = match &self.resource {
            Ok(resource) => resource,
            Err(error) => {
                let report = invalid(error);
                return self.unjudged(report);
            }
        };
        let mut request = Request {
            brokers: resource.brokers(),
            is_drain: resource.spec.action == Action::Drain,
            log_dirs: resource.log_dirs(),
            accepted: self.status.accepted,
            unknown: self.status.unknown_brokers.iter().copied().collect(),
        };
        let report = request.advance(view, fits);
        let mut verdict = self.unjudged(report);
        verdict.status.remaining = request.unknown.is_empty().then(|| request.remaining(view));
        let is_under_way = verdict.report.standing == Standing::Working && request.accepted;
        verdict.status.plan = view.status.plan.as_ref().filter(|_| is_under_way).map(|plan| plan.name.clone());
        verdict.status.accepted = request.accepted;
        verdict.status.unknown_brokers = request.unknown.into_iter().collect();
        verdict
    }

    pub fn unjudged(self, report: Report) -> Verdict {
        let conditions = Conditions::after(&self.status.conditions, &self.metadata)
            .with(COMPLETE, Some(report.standing == Standing::Ready), &report.reason, &report.message)
            .with_health(&report);
        let status = BrokerMaintenanceStatus {
            observed_generation: self.metadata.generation.unwrap_or_default(),
            conditions: conditions.into_list(),
            remaining: None,
            plan: None,
            ..self.status.clone()
        };
        Verdict { of: self, report, status }
    }
}

impl Verdict {
    pub fn record_hold(&self, holds: &mut Vec<Hold>) {
        let Ok(resource) = &self.of.resource else { return };
        if self.report.standing != Standing::Ready || !drains_brokers(resource) {
            return;
        }
        let hold = Hold {
            request: self.of.name().to_owned(),
            brokers: resource.brokers().into_iter().collect(),
            seconds: resource.hold_for().as_secs(),
            until: None,
        };
        if !holds.contains(&hold) {
            holds.retain(|earlier| (&earlier.request, &earlier.brokers) != (&hold.request, &hold.brokers));
            holds.extend((hold.seconds > 0).then_some(hold));
        }
    }

    /// A request that has just been accepted is due at once.
    pub async fn carry_out(self, context: &Context, events: &mut Events) -> Result<Option<Duration>, KubeError> {
        let Maintenance { metadata, status: before, .. } = &self.of;
        let api = context.objects::<BrokerMaintenance>(metadata.namespace.as_deref().unwrap_or_default());
        if self.status != *before {
            context.check_leading()?;
            write_status(&api, metadata, &self.status).await?;
        }
        if is_transition(&before.conditions, &self.report) {
            events.report::<BrokerMaintenance>(metadata, &self.report);
        }
        let time_left = self.expires_at().map(|end| elapsed(Timestamp::now(), end));
        if time_left == Some(Duration::ZERO) {
            context.check_leading()?;
            let same = Preconditions { uid: metadata.uid.clone(), resource_version: None };
            let (name, params) = (self.of.name(), DeleteParams::default().preconditions(same));
            unless_gone(call(format!("delete {name}, whose ttl is over"), api.delete(name, &params)).await)?;
        }
        let due = match self.status.accepted && !before.accepted {
            true => Some(Duration::ZERO),
            false => (self.report.reason == "CannotVerify").then_some(super::POLL),
        };
        Ok(due.into_iter().chain(time_left).min())
    }

    fn expires_at(&self) -> Option<Timestamp> {
        let spec = &self.of.resource.as_ref().ok()?.spec;
        let since = match spec.action {
            Action::Demote => self.of.metadata.creation_timestamp.as_ref()?,
            Action::Drain => {
                &find(&self.status.conditions, COMPLETE).filter(|it| it.status == "True")?.last_transition_time
            }
        };
        Some(after(since.0, spec.ttl?.0))
    }
}

fn drains_brokers(resource: &BrokerMaintenance) -> bool {
    resource.spec.action == Action::Drain && resource.spec.log_dirs.is_none()
}

/// The holds without the brokers that a value of the release annotation names, as in `3,4/anything`.
pub fn without_released(holds: &[Hold], annotation: &str) -> Vec<Hold> {
    let named = annotation.split('/').next().unwrap_or_default().split(',');
    let released: Vec<_> = named.filter_map(|id| id.trim().parse().ok().map(BrokerId)).collect();
    let mut holds = holds.to_vec();
    holds.iter_mut().for_each(|hold| hold.brokers.retain(|id| !released.contains(id)));
    holds.retain(|hold| !hold.brokers.is_empty());
    holds
}

/// Starts the clock of each hold whose request has gone, and drops those that have run out.
pub fn lasting_holds(holds: &[Hold], requests: &[Maintenance], now: Timestamp) -> Vec<Hold> {
    let has_request = |hold: &Hold| {
        let is_same =
            |resource: &BrokerMaintenance| drains_brokers(resource) && resource.brokers().iter().eq(&hold.brokers);
        requests.iter().any(|request| request.name() == hold.request && request.resource.as_ref().is_ok_and(is_same))
    };
    let timed = holds.iter().map(|hold| {
        let until = hold.until.or_else(|| (!has_request(hold)).then(|| after(now, Duration::from_secs(hold.seconds))));
        Hold { until, ..hold.clone() }
    });
    timed.filter(|hold| hold.until.is_none_or(|until| now < until)).collect()
}
