//! The operator loses a Secret, a namespace or its way.

use std::process::Command;

use evenkeel_e2e::admin::Throttles;
use evenkeel_e2e::prelude::*;
use evenkeel_e2e::process::run;
use evenkeel_e2e::stage::{POLICY, check_at_rest, secret};
use evenkeel_e2e::{chart, ports};

use super::{fake, policy_for};
use crate::rebalance::drain_at;

fn wait_for_metric(operator: &Operator, start: &str, value: &str) -> Result<()> {
    wait_until(&format!("{start} is {value}"), || {
        let page = operator.get("/metrics")?;
        let line = page.lines().find(|line| line.starts_with(start)).context("it is absent")?;
        ensure!(line.ends_with(&format!(" {value}.0")), "{line}");
        Ok(())
    })
}

pub fn a_new_leader_needs_only_kafkas_own_secrets_to_remove_its_throttles(lab: &Lab) -> Result<()> {
    let stage = lab.stage(4)?;
    let traffic = stage.traffic_on("orders", &[24 * MIB])?;
    let mut operator = stage.operator()?;
    stage.apply_policy(drain_at(2, 100 * KIB))?;
    stage.wait_for_copy()?;
    wait_until("status has the throttles", || {
        ensure!(stage.policy()?["status"]["throttles"][3].is_object());
        Ok(())
    })?;
    operator.kill();

    let prometheus = json!({"url": stage.prometheus.url(), "auth": {"bearerSecret": {"name": "gone"}}});
    stage.patch_policy(json!({"kafka": {"tls": {"caSecret": {"name": "gone"}}}, "prometheus": prometheus}))?;
    let operator = stage.operator()?;
    stage.wait_until_policy_says("WaitingForSecret: spec.kafka.*throttles stay on brokers 0, 1, 2, 3")?;
    wait_for_metric(&operator, "evenkeel_unattended_throttles", "4")?;

    stage.patch_policy(json!({"kafka": {"tls": null}, "execution": null}))?;
    wait_until("the copy has ended, and its throttles are gone", || check_at_rest(stage.admin(), &Throttles::new()))?;
    stage.policy()?.check_says("WaitingForSecret: spec.prometheus")?;
    wait_for_metric(&operator, "evenkeel_unattended_throttles", "0")?;
    stage.namespace.apply(&secret("gone", json!({"token": "any"}), true))?;
    stage.wait_for_policy("Ready", "True")?;
    traffic.verify().map(drop)
}

pub fn a_namespace_that_is_lost_in_mid_plan_leaves_no_throttle_and_stops_no_other(lab: &Lab) -> Result<()> {
    let (stage, home, other) = (lab.stage(4)?, lab.namespace()?, fake()?);
    let (traffic, lost) = (stage.traffic_on("orders", &[24 * MIB])?, stage.namespace.name());
    let values = json!({"watch": {"namespaces": [lost, home.name()]}, "allowedAddresses": [{"hosts": ["127.0.0.1"]}]});
    let mut operator = Operator::start_with(&home, "lab", values.clone(), |_| {})?;
    stage.apply_policy(drain_at(2, MIB))?;
    stage.wait_for_copy()?;

    // What the deletion of a namespace does to the operator.
    let take_role = || stage.namespace.kubectl(&["delete", "roles", "--all"])?.success();
    take_role()?;
    wait_until("the copy has ended, and its throttles are gone", || check_at_rest(stage.admin(), &Throttles::new()))?;
    operator.kill();

    let operator = Operator::start_with(&home, "lab", values.clone(), |_| _ = take_role())?;
    home.apply(&policy_for("other", &other.address(0), json!({})))?;
    home.wait_for(Kind::POLICY, "other", "Ready", "True")?;
    let served = format!(r#"evenkeel_namespace_served{{policy_namespace="{lost}"}}"#);
    wait_for_metric(&operator, &served, "0")?;
    ensure!(operator.log().lines().any(|line| line.contains("cannot be served") && line.contains(lost)));

    chart::grant_rights(&home, &values)?;
    wait_for_metric(&operator, &served, "1")?;
    stage.namespace.kubectl(&["delete", "balancepolicy", POLICY])?.success()?;
    traffic.verify().map(drop)
}

pub fn healthz_fails_for_a_stuck_pass_and_not_for_an_outage(lab: &Lab) -> Result<()> {
    let (namespace, nobody, pipe) = (lab.namespace()?, ports::free_address()?.to_string(), lab.path("authorities")?);
    let api_server = Relay::to(namespace.kubernetes().address())?;
    let kubeconfig = namespace.kubeconfig_through(api_server.address())?;
    // Reading the system's authorities then never ends, as on a volume that hangs.
    run(Command::new("mkfifo").arg(&pipe))?.success()?;
    let operator = Operator::start_as(&namespace, "lab", |command| {
        command.arg("--stuck-after=5s").env("KUBECONFIG", kubeconfig).env("SSL_CERT_FILE", &pipe);
    })?;
    namespace.apply(&policy_for("down", &nobody, json!({})))?;
    namespace.wait_until_says(Kind::POLICY, "down", "KafkaUnreachable")?;
    api_server.cut();
    holds_for(seconds(7), "it is alive with nothing to reach", || operator.get("/healthz").map(drop))?;
    api_server.mend()?;

    namespace.apply(&policy_for("hung", &nobody, json!({"kafka": {"tls": {}}})))?;
    wait_until("it is not alive", || {
        let answer = operator.get("/healthz").err().context("it is")?.to_string();
        ensure!(answer.contains("503") && answer.contains("/hung is stuck"), "{answer}");
        Ok(())
    })
}
