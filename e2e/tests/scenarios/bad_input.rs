//! Mistakes in a policy are refused or named, and the examples have none.

use std::fs;
use std::path::{Path, PathBuf};

use evenkeel_e2e::paths::repository;
use evenkeel_e2e::prelude::*;
use evenkeel_e2e::stage::resource;
use serde::Deserialize;

/// Other projects' resources, whose CRDs the lab does not have. Any other unknown kind in an example is a mistake.
const FOREIGN_GROUPS: [&str; 3] = ["keda.sh", "kafka.strimzi.io", "karpenter.sh"];

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario!(an_unknown_field_in_a_file_is_an_error_with_its_line),
        scenario!(the_api_server_refuses_a_policy_that_cannot_be_right),
        scenario!(the_api_server_accepts_every_example),
        scenario!(a_broken_policy_names_its_cause_and_harms_no_other),
    ]
}

fn an_unknown_field_in_a_file_is_an_error_with_its_line(lab: &Lab) -> Result<()> {
    let lines = [
        "apiVersion: evenkeel.dev/v1alpha1",
        "kind: BalancePolicy",
        "metadata: {name: prod}",
        "spec:",
        "  kafka: {bootstrapServers: ['127.0.0.1:9092']}",
        "  coolDwon: 10m",
    ];
    lab.file("policy.yaml", lines.join("\n"))?;
    lab.file("snapshot.json", json!({"version": 1, "brokers": [{"id": 0}], "topics": []}).to_string())?;
    let Outcome { stdout, stderr, .. } =
        lab.cli(&["plan", "--policy", "policy.yaml", "--snapshot", "snapshot.json"])?.exits_with(2)?;
    let names_line = stderr.contains("line 6") || stderr.contains("policy.yaml:6");
    ensure!(stdout.is_empty() && stderr.contains("coolDwon") && names_line, "{stdout}{stderr}");
    Ok(())
}

fn the_api_server_refuses_a_policy_that_cannot_be_right(lab: &Lab) -> Result<()> {
    let namespace = lab.namespace()?;
    let apply = |mut spec: Value| {
        spec["kafka"] = json!({"bootstrapServers": ["127.0.0.1:9092"]});
        namespace.try_apply(&resource("BalancePolicy", "prod", spec))
    };
    for (field, spec) in [
        ("suspend", json!({"suspend": "yes"})),
        ("mode", json!({"mode": "Automatic"})),
        ("maxBytesPerSec", json!({"execution": {"throttle": {"maxBytesPerSec": "-5Mi"}}})),
        ("maxBytesPerSec", json!({"execution": {"throttle": {"maxBytesPerSec": -5}}})),
        ("triggerPercent", json!({"goals": {"disk": {"tolerancePercent": 20, "triggerPercent": 10}}})),
    ] {
        let refusal = apply(spec.clone())?.exits_with(1).with_context(|| format!("applying {spec}"))?.stderr;
        ensure!(refusal.contains(field), "the refusal of {spec} does not name {field}: {refusal}");
    }
    ensure!(namespace.list(Kind::POLICY)?.is_empty(), "a refused policy was stored");
    apply(json!({}))?.success().map(drop)
}

fn the_api_server_accepts_every_example(lab: &Lab) -> Result<()> {
    let namespace = lab.namespace()?;
    let files = yaml_files(&repository().join("examples"))?;
    ensure!(!files.is_empty(), "there are no examples");
    for file in files {
        let mut objects = Vec::new();
        for document in serde_yaml::Deserializer::from_str(&fs::read_to_string(&file)?) {
            let mut object = Value::deserialize(document).with_context(|| format!("reading {file:?}"))?;
            if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
                metadata.remove("namespace");
            }
            let group = object["apiVersion"].as_str().and_then(|version| version.split('/').next());
            let is_foreign = group.is_some_and(|group| FOREIGN_GROUPS.contains(&group));
            objects.extend((!object.is_null() && !is_foreign).then(|| object.to_string()));
        }
        if objects.is_empty() {
            continue;
        }
        let arguments = ["create", "--dry-run=server", "--validate=strict", "--filename=-"];
        namespace
            .kubectl_with_input(&arguments, &objects.join("\n"))?
            .success()
            .with_context(|| format!("{file:?}"))?;
    }
    Ok(())
}

fn yaml_files(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).with_context(|| format!("listing {folder:?}"))? {
        let path = entry?.path();
        if path.is_dir() {
            files.extend(yaml_files(&path)?);
        } else if path.extension().is_some_and(|extension| extension == "yaml" || extension == "yml") {
            files.push(path);
        }
    }
    Ok(files)
}

fn a_broken_policy_names_its_cause_and_harms_no_other(lab: &Lab) -> Result<()> {
    let stage = lab.stage(3)?;
    let namespace = &stage.namespace;
    let _traffic = stage.traffic_on("orders", &[64 * KIB; 3])?;
    let (kafka, prometheus) = (Relay::to(stage.kafka.address(0)?)?, Relay::to(stage.prometheus.address())?);
    kafka.cut();
    prometheus.cut();
    let (kafka_address, prometheus_address) = (kafka.address().to_string(), prometheus.address().to_string());
    let broken = [
        ("bad-regex", "orders-(", json!({"prometheus": null, "topics": {"exclude": ["orders-("]}})),
        ("no-kafka", &kafka_address, json!({"prometheus": null, "kafka": {"bootstrapServers": [kafka_address]}})),
        ("no-prometheus", &prometheus_address, json!({"prometheus": {"url": format!("http://{prometheus_address}")}})),
    ];
    let observe = |name: &str, changes: &Value| {
        let mut manifest = stage.policy_manifest(name, changes.clone());
        manifest["spec"]["mode"] = json!("Observe");
        namespace.apply(&manifest)
    };

    let mut operator = stage.operator()?;
    for (name, cause, changes) in &broken {
        observe(name, changes)?;
        namespace.wait_until_says(Kind::POLICY, name, &regex::escape(cause))?;
    }
    observe("sound", &json!({"prometheus": null}))?;
    namespace.wait_for(Kind::POLICY, "sound", "Ready", "True")?;

    kafka.mend()?;
    prometheus.mend()?;
    namespace.patch(Kind::POLICY, "bad-regex", json!({"spec": {"topics": {"exclude": ["orders-.*"]}}}))?;
    for (name, cause, _) in &broken {
        wait_until(&format!("{name} has recovered"), || {
            let policy = namespace.get(Kind::POLICY, name)?;
            ensure!(!policy.summary().contains(cause), "it still says:\n{}", policy.summary());
            policy.check_condition("Ready", "True")
        })?;
    }
    operator.check_alive()
}
