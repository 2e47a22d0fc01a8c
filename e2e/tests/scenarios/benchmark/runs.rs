//! The three ways to do a cluster's job, each of them timed.

use std::fs;
use std::sync::Arc;
use std::time::{Duration, Instant};

use evenkeel_e2e::paths;
use evenkeel_e2e::prelude::*;
use evenkeel_e2e::process::Process;
use evenkeel_e2e::product::SAMPLE_FOR;
use evenkeel_e2e::stage::POLICY;
use jiff::Timestamp;

use super::cluster::{Cluster, Job, PATIENCE};

/// It has a line for each write to Kafka.
const LOG_LEVEL: &str = "warn,evenkeel=debug";

pub struct Run {
    /// Of the request, the command or the approval.
    pub start: Timestamp,
    /// Until Kafka showed the job done.
    pub done: Duration,
    /// Until the command had exited, or the plan was complete.
    pub ended: Duration,
}

/// An operator with a namespace of its own, so that it has learnt nothing from an earlier run.
pub struct Waiting {
    pub operator: Operator,
    pub namespace: Namespace,
    plan: String,
}

impl Cluster<'_> {
    /// One unthrottled request for all partitions, and for a demotion one election.
    pub fn plain(&self, targets: &Layout) -> Result<Run> {
        let (start, clock) = (Timestamp::now(), Instant::now());
        self.admin().reassign_all(targets)?;
        if let Job::Demote(_) = self.job {
            self.admin().elect_all_preferred(targets.keys())?;
        }
        let done = self.wait_until_done(|| Ok(()))? - clock;
        Ok(Run { start, done, ended: done })
    }

    /// Its log is `NAME.log`. `watch` is given the time so far, at each look at Kafka.
    pub fn apply(&self, name: &str, mut watch: impl FnMut(Duration) -> Result<()>) -> Result<Run> {
        let policy = self.lab.file("policy.json", self.policy().to_string())?;
        let mut command = evenkeel()?;
        command.args(["apply", "--yes", "--policy"]).arg(policy).env("RUST_LOG", LOG_LEVEL).env_remove(SAMPLE_FOR);
        command.arg("--state").arg(self.lab.path(&format!("{name}.json"))?);
        let (start, clock) = (Timestamp::now(), Instant::now());
        let mut apply = Process::start(name, &mut command)?;
        let done = self.wait_until_done(|| {
            // The broker that the lab asks may hear of the end after the command does.
            if apply.check_alive().is_err() && !apply.wait()?.success() {
                return apply.check_alive();
            }
            watch(clock.elapsed())
        })?;
        ensure!(apply.wait()?.success(), "apply failed; see {name}.log");
        Ok(Run { start, done: done - clock, ended: clock.elapsed() })
    }

    /// Starts an operator, and has it plan the job.
    pub fn operator(&self, prometheus: Option<&Arc<Prometheus>>) -> Result<Waiting> {
        let namespace = self.lab.namespace()?;
        let operator = Operator::start_as(&namespace, "lab", |command| _ = command.env("RUST_LOG", LOG_LEVEL))?;
        if let Some(prometheus) = prometheus.cloned() {
            let stage = Stage { kafka: Arc::clone(&self.kafka), prometheus, namespace: namespace.clone() };
            stage.settle_metrics()?;
            stage.apply_policy(self.settings.clone())?;
        } else {
            namespace.apply(&self.policy())?;
        }
        let plan = wait_up_to(PATIENCE, "a plan waits", || {
            let plan = namespace.list(Kind::PLAN)?.into_iter().rfind(|plan| plan["status"]["phase"] == "Waiting");
            Ok(plan.context("none does")?.name().to_owned())
        })?;
        Ok(Waiting { operator, namespace, plan })
    }

    /// The operator's log is copied to `NAME.log`.
    pub fn approve(&self, name: &str, Waiting { operator, namespace, plan }: &mut Waiting) -> Result<Run> {
        let (start, clock) = (Timestamp::now(), Instant::now());
        namespace.patch(Kind::POLICY, POLICY, json!({"spec": {"approvedPlan": plan}}))?;
        let done = self.wait_until_done(|| operator.check_alive())? - clock;
        namespace.wait_for(Kind::PLAN, plan, "Complete", "True")?;
        let ended = clock.elapsed();
        wait_until("the throttles are gone", || {
            let throttles = self.admin().throttles()?;
            ensure!(throttles.is_empty(), "there are {throttles:?}");
            Ok(())
        })?;
        fs::write(paths::logs()?.join(format!("{name}.log")), operator.log())?;
        Ok(Run { start, done, ended })
    }
}
