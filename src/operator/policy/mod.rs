//! One policy's task: read it, make a pass of the engine, publish the result, and sleep.

mod problem;
mod secrets;
mod setup;
mod status;

use std::{
    collections::{BTreeMap, BTreeSet},
    panic::AssertUnwindSafe,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::FutureExt;
use jiff::Timestamp;
use kube::api::ObjectMeta;
use tokio::{sync::Notify, time::sleep};
use tracing::{error, warn};

use self::{problem::Problem, setup::Setup};
use super::{
    RETRY_AFTER,
    calls::{KubeError, call, has_finalizer, write_status},
    conditions::is_transition,
    context::{Context, PolicyKey},
    events::Events,
    hooks::{Hooks, Requests, take_status, without_released},
    metrics::ErrorSource,
    notify::{Notification, Notifier},
    store::KubeStore,
};
use crate::{
    api::{
        BalancePolicy, RebalancePlan,
        names::{POLICY_ANNOTATIONS, RELEASE_ANNOTATION},
        policy::status::BalancePolicyStatus,
        unknown_fields,
    },
    control::scaling::{PassView, Report, Standing, brokers_wanted},
    engine::{Pass, RunMode, ports::Store},
    model::{
        ids::{PlanName, named},
        notification::Occasion,
        progress::PROGRESS_EVERY,
        settings::{Mode, Settings},
        status::{Notice, Reason},
    },
};

/// The longest wait after a failed pass. With moves in flight it is always [`RETRY_AFTER`].
const LONGEST_RETRY: Duration = Duration::from_secs(16);
/// An API server that has just started may refuse for a moment what it will allow.
const ROLE_LOST_AFTER: Duration = Duration::from_secs(15);
const IDLE: Duration = Duration::from_secs(60);

/// Runs until it is aborted. A bug in one pass costs that policy its caches, and no other policy anything.
pub async fn serve(context: Arc<Context>, key: PolicyKey, store: KubeStore, wake: Arc<Notify>) {
    loop {
        let worker = Worker {
            setup: Setup::default(),
            hooks: Hooks::new(context.clone(), key.clone()),
            events: Events::new(context.clone()),
            notifier: Notifier::new(key.clone()),
            retry_after: RETRY_AFTER,
            published_at: None,
            forbidden_since: None,
            context: context.clone(),
            key: key.clone(),
            store: store.clone(),
        };
        let _ = AssertUnwindSafe(worker.run(&wake)).catch_unwind().await;
        error!("a pass panicked, which is a bug; starting again from the journal");
        context.board.count_error(&key, ErrorSource::Policy);
        sleep(LONGEST_RETRY).await;
    }
}

struct Worker {
    context: Arc<Context>,
    key: PolicyKey,
    store: KubeStore,
    setup: Setup,
    hooks: Hooks,
    events: Events,
    notifier: Notifier,
    retry_after: Duration,
    published_at: Option<Instant>,
    /// Since when the API server has refused to show the policy.
    forbidden_since: Option<Instant>,
}

/// The policy as one round found it.
struct Found {
    metadata: ObjectMeta,
    status: BalancePolicyStatus,
    warnings: Vec<String>,
}

impl Found {
    /// Those that ask something of the operator.
    fn annotations(&self) -> BTreeMap<String, String> {
        let all = self.metadata.annotations.iter().flatten();
        let asking = all.filter(|(key, _)| POLICY_ANNOTATIONS.contains(&key.as_str()));
        asking.map(|(key, value)| (key.clone(), value.clone())).collect()
    }
}

struct Taken {
    pass: Pass,
    settings: Settings,
    /// The policy's own spec asks for a drain or a demotion.
    spec_asks: bool,
    took: Duration,
}

impl Worker {
    async fn run(mut self, wake: &Notify) {
        let mut node_marks = self.context.node_marks.subscribe();
        let mut last_error = None;
        loop {
            let context = self.context.clone();
            let turn = context.liveness.begin(format_args!("the reconcile pass of policy {}", self.key));
            let round = self.round().await;
            drop(turn);
            if let Err(error) = &round {
                self.context.board.count_error(&self.key, ErrorSource::Kubernetes);
                if last_error.as_ref() != Some(error) {
                    warn!(%error, "trying again");
                }
            }
            last_error = round.clone().err();
            tokio::select! {
                () = sleep(round.unwrap_or(2 * RETRY_AFTER)) => {}
                () = wake.notified() => self.retry_after = RETRY_AFTER,
                _ = node_marks.changed(), if self.setup.autoscaling.leaving_nodes.is_some() => {}
            }
        }
    }

    /// Returns the time until the next round.
    async fn round(&mut self) -> Result<Duration, KubeError> {
        self.context.check_leading()?;
        let policies = self.context.objects::<BalancePolicy>(&self.key.namespace);
        let object = call("read the policy", policies.get_opt(&self.key.name)).await;
        let is_forbidden = object.as_ref().is_err_and(KubeError::is_forbidden);
        self.forbidden_since = is_forbidden.then(|| self.forbidden_since.unwrap_or_else(Instant::now));
        let has_lost_role = self.forbidden_since.is_some_and(|since| since.elapsed() >= ROLE_LOST_AFTER);
        self.store.set_role_lost(has_lost_role);
        if has_lost_role {
            return Ok(self.wind_down().await);
        }
        let object = object?.filter(|object| {
            self.store.is_for(&object.metadata)
                && (object.metadata.deletion_timestamp.is_none() || has_finalizer(&object.metadata))
        });
        let Some(mut object) = object else {
            self.store.release().await;
            return Ok(IDLE);
        };
        let ignored = unknown_fields::<BalancePolicy>(&object).into_iter();
        let mut found = Found {
            status: take_status(&mut object),
            metadata: object.metadata.clone(),
            warnings: ignored.map(|path| format!("{path} is ignored: the CRD is newer than the operator")).collect(),
        };
        self.store.follow(&found.metadata, found.status.cluster_key.as_ref().or(found.status.cluster_id.as_ref()));
        let problem = self.setup.refresh(&self.context, &self.store, object).await.err();
        self.notifier.post_to(&self.setup.webhooks);
        found.warnings.extend(self.setup.warnings.iter().cloned().chain(self.notifier.warnings()));
        let seen = found.status.observed_annotations.get(RELEASE_ANNOTATION);
        let released = found.annotations().remove(RELEASE_ANNOTATION).filter(|value| Some(value) != seen);
        let holds = without_released(&found.status.holds, &released.unwrap_or_default());
        let requests = self.hooks.read(&self.setup.autoscaling, &holds, &found.status.leaving).await?;

        let taken = match problem {
            Some(_) if !has_finalizer(&found.metadata) => {
                self.store.release().await;
                None
            }
            _ => self.make_pass(&found.metadata, &requests, problem.is_some()).await,
        };
        match (taken, problem) {
            (Some(Ok(taken)), problem) => self.after_pass(found, requests, taken, problem).await,
            (_, Some(problem)) | (Some(Err(problem)), None) => self.after_failure(found, requests, problem).await,
            (None, None) => Ok(IDLE),
        }
    }

    /// With no rights in the policy's namespace, the journal and the last settings are enough to end what is in flight.
    async fn wind_down(&mut self) -> Duration {
        if let Some((engine, settings)) = self.setup.engine() {
            let settings = Settings { suspend: true, ..settings };
            match Box::pin(engine.pass(&settings, RunMode::WindDown)).await {
                Ok(pass) if pass.status.needs_finalizer => return pass.status.next_pass,
                Ok(_) => warn!("the policy cannot be read; nothing of it is in flight or throttled"),
                Err(error) => {
                    warn!(%error, "the policy cannot be read, and its throttles cannot be looked after");
                    return LONGEST_RETRY;
                }
            }
        }
        self.setup = Setup::default();
        self.store.release().await;
        self.context.board.forget(&self.key);
        LONGEST_RETRY
    }

    /// A caretaker starts nothing, and looks after what is in flight with the last good settings.
    async fn make_pass(
        &mut self,
        policy: &ObjectMeta,
        requests: &Requests,
        is_caretaker: bool,
    ) -> Option<Result<Taken, Problem>> {
        let (engine, mut settings) = self.setup.engine()?;
        let rules = &settings.rules;
        let spec_asks = !(rules.drain.is_empty() && rules.drain_log_dirs.is_empty() && rules.demote.is_empty());
        let is_deleted = policy.deletion_timestamp.is_some();
        settings.suspend |= is_caretaker || is_deleted;
        if settings.mode != Mode::Observe {
            requests.ask(&mut settings);
        }
        let started = Instant::now();
        let pass =
            Box::pin(engine.pass(&settings, if is_deleted { RunMode::WindDown } else { RunMode::Operate })).await;
        Some(pass.map(|pass| Taken { pass, settings, spec_asks, took: started.elapsed() }).map_err(Problem::from))
    }

    async fn after_pass(
        &mut self,
        mut found: Found,
        mut requests: Requests,
        Taken { pass, settings, spec_asks, took }: Taken,
        problem: Option<Problem>,
    ) -> Result<Duration, KubeError> {
        pass.status.notices.iter().for_each(|notice| self.tell(&found.metadata, notice));
        let errors = problem
            .iter()
            .map(|problem| problem.source)
            .chain(pass.metrics_error.iter().map(|_| ErrorSource::Prometheus));
        errors.for_each(|source| self.context.board.count_error(&self.key, source));

        let view = PassView { snapshot: &pass.snapshot, status: &pass.status, settings: &settings };
        let verdicts = requests.judge(&view);
        found.warnings.append(&mut requests.warnings);
        let retry = problem.is_some().then(|| self.next_retry(&found.metadata));
        if retry.is_none() {
            self.retry_after = RETRY_AFTER;
        }
        let report = problem.map_or_else(|| status::report_of(&pass, spec_asks), |problem| problem.report);
        let status = BalancePolicyStatus {
            brokers_wanted: brokers_wanted(&pass.snapshot, &settings, self.setup.autoscaling.target_utilization()),
            holds: requests.holds.clone(),
            leaving: requests.leaving.clone(),
            cluster_key: self.store.cluster_key().filter(|key| Some(key) != pass.snapshot.cluster_id.as_ref()),
            ..status::of_pass(&found, &pass, &settings, &report)
        };
        self.context.board.publish(&self.key, &status, Some((&pass, took)));
        // First, since it has the holds: a hook may delete its request the moment that it is complete.
        // After a restart, a quiet policy keeps its last status until there are figures to replace it with.
        let has_no_news = pass.awaits_metrics && pass.status.activity.reason == Reason::WaitingForMetrics;
        let is_too_soon = !pass.status.moving.is_empty()
            && self.published_at.is_some_and(|at| at.elapsed() < PROGRESS_EVERY)
            && status::has_only_new_figures(&found.status, &status);
        let is_awaited = (&status.holds, &status.leaving, &status.observed_annotations)
            != (&found.status.holds, &found.status.leaving, &found.status.observed_annotations);
        if !(has_no_news || is_too_soon) || is_awaited {
            self.publish(&found, &status, &report).await?;
        }
        let requests_due = self.hooks.carry_out(verdicts, &mut self.events).await?;
        self.store.protect_policy(pass.status.needs_finalizer).await?;
        Ok(retry.into_iter().chain(requests_due).fold(pass.status.next_pass, Duration::min))
    }

    async fn after_failure(
        &mut self,
        found: Found,
        requests: Requests,
        mut problem: Problem,
    ) -> Result<Duration, KubeError> {
        self.context.board.count_error(&self.key, problem.source);
        let throttled: BTreeSet<_> = found.status.throttles.iter().map(|throttle| throttle.broker).collect();
        if !throttled.is_empty() {
            problem.report.message += &format!("; until then the throttles stay on {}", named(&throttled));
        }
        let status =
            BalancePolicyStatus { holds: requests.holds.clone(), ..status::of_failure(&found, &problem.report) };
        self.context.board.publish(&self.key, &status, None);
        self.publish(&found, &status, &problem.report).await?;
        let message = format!("policy {}: {}", self.key.name, problem.report.message);
        self.hooks.carry_out(requests.unjudged(&Report { message, ..problem.report }), &mut self.events).await?;
        Ok(self.next_retry(&found.metadata))
    }

    fn tell(&mut self, policy: &ObjectMeta, Notice { reason, warning, message, plan, occasion }: &Notice) {
        self.events.tell::<BalancePolicy>(policy, *warning, reason, message);
        if let Some(plan) = plan.as_ref().and_then(|name| self.store.plan_metadata(name)) {
            self.events.record::<RebalancePlan>(&plan, *warning, reason, message);
        }
        occasion.iter().for_each(|&occasion| self.notify(occasion, reason, message, plan.clone()));
    }

    fn notify(&self, occasion: Occasion, reason: &str, message: &str, plan: Option<PlanName>) {
        let (reason, message) = (reason.to_owned(), message.to_owned());
        self.notifier.tell(&Notification { occasion, reason, message, plan, at: Timestamp::now() });
    }

    fn next_retry(&mut self, policy: &ObjectMeta) -> Duration {
        let pause = if has_finalizer(policy) { RETRY_AFTER } else { self.retry_after };
        self.retry_after = (pause * 2).min(LONGEST_RETRY);
        pause
    }

    async fn publish(&mut self, found: &Found, status: &BalancePolicyStatus, report: &Report) -> Result<(), KubeError> {
        if *status != found.status {
            self.context.check_leading()?;
            write_status(&self.context.objects::<BalancePolicy>(&self.key.namespace), &found.metadata, status).await?;
            self.published_at = Some(Instant::now());
        }
        if is_transition(&found.status.conditions, report) {
            // The plan's own notice has said so.
            if report.reason != "AwaitingApproval" {
                self.events.report::<BalancePolicy>(&found.metadata, report);
            }
            if report.standing == Standing::Stalled {
                self.notify(Occasion::Stalled, &report.reason, &report.message, None);
            }
        }
        Ok(())
    }
}
