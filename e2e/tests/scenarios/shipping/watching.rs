//! How Argo CD, Grafana and alerts see a running operator.

use std::process::Command;

use evenkeel_e2e::chart::documents;
use evenkeel_e2e::paths::{self, repository};
use evenkeel_e2e::prelude::*;
use evenkeel_e2e::process::{run, run_with_input};
use evenkeel_e2e::stage::POLICY;
use regex::Regex;

use super::read;

pub fn scenarios() -> Vec<Scenario> {
    vec![scenario!(argo_and_the_dashboard_follow_a_policy).slow(), scenario!(the_alerts_pass_their_tests).extras()]
}

fn argo_and_the_dashboard_follow_a_policy(lab: &Lab) -> Result<()> {
    let stage = lab.stage(4)?;
    let traffic = stage.traffic_on("orders", &[2 * MIB; 6])?;
    traffic.set_rates("orders", [8 * KIB; 6]);
    // The first writes would otherwise count as traffic that no copy can outrun at this throttle.
    stage.settle_metrics()?;
    let wait_for_health = |wanted: &str, saying: &str| {
        wait_until(&format!("Argo CD shows {wanted}"), || {
            let found = argo_health(&stage.policy()?)?;
            ensure!(found.starts_with(wanted) && found.contains(saying), "it shows {found}");
            Ok(())
        })
    };
    // Slow enough for the copies to outlast the scenario.
    let execution = json!({"throttle": {"maxBytesPerSec": "100Ki"}, "maxConcurrentMoves": 1});
    stage.apply_policy(json!({"mode": "Manual", "execution": execution, "topics": {"exclude": ["("]}}))?;
    wait_for_health("Progressing", "see this change")?;
    let operator = stage.operator()?;
    stage.prometheus.add_target(operator.address(), json!({"job": "evenkeel"}))?;
    wait_for_health("Degraded", "spec.topics.exclude")?;
    stage.patch_policy(json!({"topics": null, "suspend": true}))?;
    wait_for_health("Suspended", "")?;
    stage.patch_policy(json!({"suspend": false, "brokers": {"drain": [2]}}))?;
    let plan = stage.wait_for_plan()?;
    wait_for_health("Healthy", plan.name())?;
    stage.patch_policy(json!({"approvedPlan": plan.name()}))?;
    stage.wait_for_copy()?;
    wait_for_health("Progressing", "")?;

    let (dashboard, alerts) =
        (read("charts/evenkeel/files/dashboard.json")?, read("charts/evenkeel/files/alerts.yaml")?);
    let mut queries = dashboard_queries(&serde_json::from_str(&dashboard)?, stage.namespace.name());
    ensure!(queries.len() > 20, "the dashboard has only {queries:?}");
    // The alerts' own tests make up their series, so their names are checked here.
    let series = Regex::new(r#"evenkeel_\w+(\{condition="\w+"\})?"#)?;
    queries.extend(series.find_iter(&alerts).map(|found| found.as_str().to_owned()));
    // It exists only while a broker is slow, which the benchmark of that checks.
    queries.retain(|query| query != "evenkeel_broker_slow");
    wait_until("every query has returned data", || {
        queries.retain(|query| !stage.prometheus.query(query).is_ok_and(|samples| !samples.is_empty()));
        ensure!(queries.is_empty(), "there is none for {queries:#?}");
        Ok(())
    })
}

fn dashboard_queries(dashboard: &Value, namespace: &str) -> Vec<String> {
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let targets = list(&dashboard["panels"]).into_iter().flat_map(|panel| list(&panel["targets"]));
    let panels = targets.filter_map(|target| Some(target["expr"].as_str()?.to_owned()));
    let variables = list(&dashboard["templating"]["list"]).into_iter().filter_map(|variable| {
        let inner = variable["query"].as_str()?.strip_prefix("label_values(")?.strip_suffix(')')?;
        inner.rsplit_once(", ").map(|(series, label)| format!(r#"{series} and on ({label}) {{{label}!=""}}"#))
    });
    let fill = |query: String| {
        query.replace("$policy_namespace", namespace).replace("$policy", POLICY).replace("$__rate_interval", "12s")
    };
    panels.chain(variables).map(fill).collect()
}

/// Runs the shipped check in a real Lua, with only the functions that Argo CD's sandbox has.
fn argo_health(object: &Object) -> Result<String> {
    let key = format!("resource.customizations.health.evenkeel.dev_{}", object["kind"].as_str().unwrap_or_default());
    let patch = &documents(&read("charts/argocd/health.yaml")?)?[0];
    let program = format!(
        "local health = assert(load({}, 'health', 't', {{ipairs = ipairs, obj = {}}}))()
         print(health.status .. ': ' .. health.message)",
        lua(&patch["data"][key]),
        lua(object),
    );
    run_with_input(Command::new(paths::program("lua")?).arg("-"), &program)?.success()
}

fn lua(value: &Value) -> String {
    let table = |entries: Vec<String>| format!("{{{}}}", entries.join(", "));
    match value {
        Value::Null => "nil".into(),
        Value::String(text) => format!("\"{}\"", text.bytes().map(|byte| format!("\\{byte:03}")).collect::<String>()),
        Value::Array(items) => table(items.iter().map(lua).collect()),
        Value::Object(map) => table(map.iter().map(|(k, v)| format!("[{}] = {}", lua(&json!(k)), lua(v))).collect()),
        number_or_bool => number_or_bool.to_string(),
    }
}

fn the_alerts_pass_their_tests(_: &Lab) -> Result<()> {
    const TESTS: &str = "e2e/data/alerts-test.yaml";
    let (rules, tests) = (read("charts/evenkeel/files/alerts.yaml")?, read(TESTS)?);
    for alert in rules.lines().filter_map(|line| line.trim().strip_prefix("- alert: ")) {
        ensure!(tests.contains(&format!("- alertname: {alert}\n")), "{alert} has no test");
    }
    run(Command::new("promtool").args(["test", "rules"]).arg(repository().join(TESTS)))?.success().map(drop)
}
