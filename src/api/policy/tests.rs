use jiff::civil::Weekday;
use serde_json::{Value, json};

use super::*;
use crate::model::{
    connection::{Identity, Login, Sasl, Secret, Trust},
    rules::Goal,
    settings::GateSource,
    units::{MIB, Rate},
};

fn policy(mut spec: Value) -> BalancePolicy {
    spec["kafka"]["bootstrapServers"] = spec["kafka"].get("bootstrapServers").cloned().unwrap_or(json!(["kafka:9092"]));
    BalancePolicy::new("prod", serde_json::from_value(spec).unwrap())
}

fn settings(spec: Value) -> Settings {
    policy(spec).settings().unwrap()
}

fn secrets(list: &[(&str, &str, &str)]) -> Secrets {
    let mut secrets = Secrets::new();
    for &(name, key, value) in list {
        secrets.entry(name.into()).or_default().insert(key.into(), value.into());
    }
    secrets
}

#[test]
fn a_policy_with_only_kafka_has_the_default_settings() {
    assert_eq!(format!("{:?}", settings(json!({}))), format!("{:?}", Settings::default()));
}

#[test]
fn naming_a_goal_turns_it_on_and_a_wide_tolerance_raises_its_trigger() {
    let goals = json!({"cpu": {}, "leaders": {"enabled": false}, "disk": {"tolerancePercent": 30}, "replicas": {"tolerancePercent": 0}});
    let goals = settings(json!({"goals": goals})).rules.goals;
    assert!(goals.contains_key(&Goal::Cpu) && !goals.contains_key(&Goal::Leaders));
    assert_eq!((goals[&Goal::Disk].trigger_percent, goals[&Goal::Replicas].trigger_percent), (35, 15));
}

#[test]
fn a_named_gate_replaces_or_removes_its_default() {
    let gates = json!({"produceLatency": {"max": 80}, "fetchLatency": {"enabled": false}, "consumerLag": {"max": 10}});
    let gates = settings(json!({"prometheus": {"url": "http://prometheus"}, "gates": gates})).gates.clients;
    let summary: Vec<_> = gates.iter().map(|gate| (gate.name.as_str(), gate.required)).collect();
    assert_eq!(
        summary,
        [
            ("produceLatency", true),
            ("requestQueueTime", false),
            ("errors", false),
            ("replicationDelay", false),
            ("consumerLag", true)
        ]
    );
    assert_eq!((gates[0].limit.max, gates[0].limit.max_increase_percent), (Some(80.0), None));
    assert_eq!(gates[0].limit_where(true), gates[0].limit);
    assert!(matches!(&gates[4].source, GateSource::ConsumerLag(groups) if groups.matches("any-group")));
}

#[test]
fn a_window_has_its_own_days_and_throttle() {
    let window =
        json!({"days": ["Mon", "Sun"], "start": "22:00", "end": "06:00", "throttle": {"maxBytesPerSec": "200Mi"}});
    let window = &settings(json!({"execution": {"windows": [window]}})).execution.windows[0];
    assert_eq!((&window.days[..], window.start.hour()), (&[Weekday::Monday, Weekday::Sunday][..], 22));
    assert_eq!(window.throttle.map(|throttle| throttle.min), Some(Rate((10 * MIB) as f64)));
}

#[test]
fn each_mistake_is_named_by_its_path() {
    let header = json!({"name": "X-A", "valueSecret": {"name": "a"}});
    let long_queries = json!({"brokerSeries": "up", "bytesIn": "$selector".repeat(1000), "bytesOut": "up"});
    let mistakes = [
        (json!({"kafka": {"bootstrapServers": []}}), "spec.kafka.bootstrapServers"),
        (json!({"kafka": {"bootstrapServers": ["a:1,b:2"]}}), "spec.kafka.bootstrapServers[0]"),
        (json!({"kafka": {"sasl": {"mechanism": "PLAIN"}}}), "spec.kafka.sasl"),
        (json!({"kafka": {"tls": {"caSecret": {"name": "../other/ca"}}}}), "spec.kafka.tls.caSecret.name"),
        (json!({"prometheus": {"url": "http://user:password@prometheus"}}), "spec.prometheus.url"),
        (json!({"prometheus": {"url": "http://prometheus", "selector": "a=b"}}), "spec.prometheus.selector"),
        (json!({"prometheus": {"url": "http://p", "headers": vec![header; 33]}}), "spec.prometheus.headers"),
        (json!({"prometheus": {"url": "http://p", "queries": long_queries}}), "spec.prometheus.queries.bytesIn"),
        (json!({"interval": "0s"}), "spec.interval"),
        (json!({"goals": {"disk": {"triggerPercent": 5}}}), "spec.goals.disk.triggerPercent"),
        (json!({"goals": {"disk": {"tolerancePercent": 0}}}), "spec.goals.disk.tolerancePercent"),
        (json!({"brokers": {"drain": [1, -1]}}), "spec.brokers.drain[1]"),
        (json!({"brokers": {"limits": {"diskPercent": 101}}}), "spec.brokers.limits.diskPercent"),
        (json!({"topics": {"exclude": ["a", "("]}}), "spec.topics.exclude[1]"),
        (json!({"execution": {"throttle": {"minBytesPerSec": "1Gi"}}}), "spec.execution.throttle.minBytesPerSec"),
        (json!({"execution": {"timeZone": "Mars/Olympus"}}), "spec.execution.timeZone"),
        (json!({"execution": {"windows": [{"start": "25:00", "end": "01:00"}]}}), "spec.execution.windows[0].start"),
        (json!({"gates": {"consumerLag": {}}}), "spec.gates.consumerLag"),
        (json!({"gates": {"custom": [{"name": "a", "query": "up", "max": 1}]}}), "spec.gates.custom[0]"),
    ];
    for (spec, path) in mistakes {
        assert_eq!(policy(spec).settings().unwrap_err().path, path);
    }
}

#[test]
fn secrets_are_used_as_strimzi_writes_them() {
    let policy = policy(json!({"kafka": {
        "tls": {"caSecret": {"name": "cluster-ca"}, "certificateSecret": {"name": "tls-user"}},
        "sasl": {"mechanism": "SCRAM-SHA-512", "passwordSecret": {"name": "evenkeel"}},
    }}));
    assert_eq!(Vec::from_iter(policy.kafka_secrets().all), ["cluster-ca", "evenkeel", "tls-user"]);
    assert_eq!(Vec::from_iter(policy.kafka_secrets().credentials), ["evenkeel", "tls-user"]);
    let secrets = secrets(&[
        ("cluster-ca", "ca.crt", "authority"),
        ("tls-user", "user.crt", "chain"),
        ("tls-user", "user.key", "key"),
        ("evenkeel", "password", "hunter2\n"),
    ]);
    let kafka = policy.kafka(&secrets).unwrap();
    let login = Login { username: "evenkeel".into(), password: Secret::new("hunter2".into()) };
    assert_eq!(kafka.sasl, Some(Sasl::ScramSha512(login)));
    let identity = Identity::Pem { certificates: Secret::new("chain".into()), key: Secret::new("key".into()) };
    assert_eq!(kafka.tls.unwrap().identity, Some(identity));
}

#[test]
fn a_missing_key_is_named_without_any_value() {
    let policy =
        policy(json!({"prometheus": {"url": "http://prometheus", "auth": {"bearerSecret": {"name": "login"}}}}));
    assert_eq!(
        policy.prometheus(&secrets(&[("login", "bearer", "hunter2")])).unwrap_err().to_string(),
        "spec.prometheus.auth.bearerSecret: Secret login has no key token; it has [bearer]"
    );
}

fn numbered(count: usize, expression: &str) -> Vec<String> {
    (0..count).map(|number| expression.replace('N', &number.to_string())).collect()
}

fn placing(expressions: Vec<String>) -> Value {
    expressions.iter().map(|expression| json!({"topics": [expression], "avoid": {"ids": [0]}})).collect()
}

#[test]
fn hundreds_of_expressions_with_counted_classes_are_taken() {
    let placement = placing(numbered(300, r"^teamN\.[\w-]{1,64}$"));
    let exclude = numbered(300, r"^\w{1,40}\.teamN\.[\w-]{1,60}$");
    let topics = json!({"placement": placement, "exclude": exclude, "pinned": [r"^tmp-[\w.-]{1,249}$"]});
    let rules = settings(json!({"topics": topics})).rules;
    assert!(rules.placement[7].topics.matches("team7.a-b") && !rules.placement[7].topics.matches("team70.a"));
    assert!(rules.excluded_topics.matches("eu.team299.a") && !rules.excluded_topics.matches("eu.team300.a"));
    assert!(rules.pinned_topics.matches(&format!("tmp-{}", "a".repeat(245))));
}

#[test]
fn all_expressions_of_a_policy_share_one_bound() {
    let many = numbered(600, r"^\w{1,40}\.teamN\.[\w-]{1,60}$");
    let gates = json!({"consumerLag": {"max": 1, "groups": many}});
    assert!(policy(json!({"gates": gates})).settings().is_ok());
    for (spec, path) in [
        (json!({"topics": {"exclude": many}, "gates": gates}), "spec.gates.consumerLag.groups"),
        (json!({"topics": {"placement": placing(numbered(5000, "N"))}}), "spec.topics.placement["),
        (json!({"topics": {"pinned": ["((a{999}){999}){999}"]}}), "spec.topics.pinned"),
        (json!({"topics": {"pinned": ["(?:)".repeat(300_000)]}}), "spec.topics.pinned"),
    ] {
        let refusal = policy(spec).settings().unwrap_err();
        assert!(refusal.path.starts_with(path) && refusal.problem.contains("limit of 32.0 MiB"), "{refusal}");
    }
}

/// A waiting plan lives as long as the digest of this text stays the same, also over an upgrade.
#[test]
fn expressions_are_serialized_as_they_were_written() {
    let rules = settings(json!({"topics": {"exclude": [r"^a\w", "b"], "placement": placing(vec!["c".into()])}})).rules;
    let stored = serde_json::to_string(&rules).unwrap();
    let expected =
        r#""excluded_topics":["^a\\w","b"],"pinned_topics":[],"ignored_topics":[],"placement":[{"topics":["c"],"#;
    assert!(stored.contains(expected), "{stored}");
}

#[test]
fn a_token_past_its_limit_is_refused() {
    let policy = policy(json!({"prometheus": {"url": "http://p", "auth": {"bearerSecret": {"name": "login"}}}}));
    let with_token = |length| policy.prometheus(&secrets(&[("login", "token", &"a".repeat(length))]));
    assert!(with_token(65_536).is_ok());
    assert!(with_token(65_537).unwrap_err().problem.contains("limit of 64.0 KiB"));
}

#[test]
fn every_authority_of_a_secret_is_trusted_and_its_other_keys_are_never_named() {
    let trust = |key: Option<&str>, list: &[(&str, &str, &str)]| {
        let found = policy(json!({"kafka": {"tls": {"caSecret": {"name": "ca", "key": key}}}})).kafka(&secrets(list));
        found.map(|kafka| kafka.tls.unwrap().trust.unwrap()).map_err(|error| error.to_string())
    };
    let pem = |text: &str| Ok(Trust::Pem(Secret::new(text.into())));
    let rotating = [("ca", "ca.crt", "new"), ("ca", "ca-2026-01-05T10-00-00Z.crt", "old"), ("ca", "ca.key", "key")];
    assert_eq!(trust(None, &rotating), pem("old\nnew"));
    assert_eq!(trust(Some("ca.crt"), &rotating), pem("new"));
    assert!(!trust(None, &[("ca", "root-password", "x")]).unwrap_err().contains("root-password"));
}
