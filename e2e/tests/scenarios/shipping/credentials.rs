//! What the examples must set up before their policies can log in and move anything.

use std::collections::BTreeSet;
use std::fs;

use evenkeel_e2e::chart::documents;
use evenkeel_e2e::paths::repository;
use evenkeel_e2e::prelude::*;

use super::{items, object_in, table_in, text};

const LABEL: &str = "evenkeel.dev/credentials";

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario!(each_example_labels_the_secrets_that_prove_who_we_are),
        scenario!(strimzis_user_has_exactly_the_documented_acls),
        scenario!(strimzis_topic_operator_is_told_to_spare_the_throttles),
    ]
}

/// The names of the Secrets under a part of a policy, but for those that hold authorities.
fn credentials_in(part: &Value) -> Vec<&Value> {
    let Some(fields) = part.as_object() else { return items(part).iter().flat_map(credentials_in).collect() };
    let fields = fields.iter().filter(|(key, _)| !["caSecret", "trustStore"].contains(&key.as_str()));
    fields.flat_map(|(key, it)| if key.ends_with("Secret") { vec![&it["name"]] } else { credentials_in(it) }).collect()
}

fn each_example_labels_the_secrets_that_prove_who_we_are(_: &Lab) -> Result<()> {
    let (examples, mut count) = (repository().join("examples"), 0);
    for entry in fs::read_dir(&examples)?.chain(fs::read_dir(examples.join("autoscaling"))?) {
        let Some(path) = Some(entry?.path()).filter(|path| path.is_file()) else { continue };
        let file = fs::read_to_string(&path)?;
        let objects = documents(&file)?;
        let commands = file.lines().filter_map(|line| line.split_once("kubectl label secret "));
        let by_command = commands.filter_map(|(_, rest)| rest.strip_suffix(&format!(" {LABEL}=true")));
        let by_strimzi = objects.iter().filter(|it| {
            it["kind"] == "KafkaUser" && it["spec"]["template"]["secret"]["metadata"]["labels"][LABEL] == "true"
        });
        let mut labelled: Vec<_> = by_command.flat_map(|names| names.split(' ')).collect();
        labelled.extend(by_strimzi.filter_map(|user| user["metadata"]["name"].as_str()));
        for secret in objects.iter().filter(|it| it["kind"] == "BalancePolicy").flat_map(credentials_in) {
            ensure!(labelled.contains(&text(secret)?), "{path:?} does not label {secret}");
            count += 1;
        }
    }
    ensure!(count > 0, "no example logs in");
    Ok(())
}

fn strimzis_user_has_exactly_the_documented_acls(_: &Lab) -> Result<()> {
    const EXAMPLE: &str = "examples/strimzi.yaml";
    let (user, policy) = (object_in(EXAMPLE, "KafkaUser")?, object_in(EXAMPLE, "BalancePolicy")?);
    ensure!(policy["spec"]["kafka"]["sasl"]["passwordSecret"]["name"] == user["metadata"]["name"]);
    ensure!(policy["spec"]["kafka"]["tls"]["caSecret"]["key"].is_null(), "one key would miss the old or the new CA");

    let every = |kind| json!({"type": kind, "name": "*", "patternType": "literal"});
    let columns = [json!({"type": "cluster"}), every("topic"), every("group")];
    let mut documented = BTreeSet::new();
    // The example has no canary.
    for row in table_in("docs/kafka.md", "## ACLs")?.iter().filter(|row| !row[0].contains("canary")) {
        for (resource, cell) in columns.iter().zip(&row[1..]) {
            documented.extend(cell.split('`').skip(1).step_by(2).map(|operation| describe(resource, operation)));
        }
    }
    let mut granted = BTreeSet::new();
    for acl in items(&user["spec"]["authorization"]["acls"]) {
        ensure!(acl["type"].is_null() && acl["host"].is_null(), "{acl} is no plain permission");
        for operation in items(&acl["operations"]) {
            granted.insert(describe(&acl["resource"], text(operation)?));
        }
    }
    ensure!(granted == documented, "it has {granted:#?}, and the docs ask for {documented:#?}");
    Ok(())
}

fn describe(resource: &Value, operation: &str) -> String {
    format!("{operation} on {} {} {}", resource["type"], resource["patternType"], resource["name"])
}

fn strimzis_topic_operator_is_told_to_spare_the_throttles(_: &Lab) -> Result<()> {
    let (patch, user) =
        (object_in("examples/strimzi-patch.yaml", "Kafka")?, object_in("examples/strimzi.yaml", "KafkaUser")?);
    ensure!(patch["metadata"]["name"] == user["metadata"]["labels"]["strimzi.io/cluster"], "it is another cluster's");
    let variables = items(&patch["spec"]["entityOperator"]["template"]["topicOperatorContainer"]["env"]);
    ensure!(variables.contains(&json!({"name": "STRIMZI_CRUISE_CONTROL_ENABLED", "value": "true"})), "{patch}");
    Ok(())
}
