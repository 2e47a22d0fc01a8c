//! `evenkeel doctor`.

use jiff::Timestamp;

use super::{
    Failure, Output,
    source::{Live, Source},
    terminal,
};
use crate::{
    engine::ports::{Cluster, Metrics},
    load::{problems, unmatched::unmatched_rules},
    model::{
        checkup::{Finding, Verdict},
        health::Health,
        ids::counted,
        rules::Rules,
        signals::Reading,
        snapshot::Snapshot,
    },
    report::text,
};

#[derive(clap::Args)]
pub struct Options {
    /// How to show it
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Output,
    #[command(flatten)]
    source: Source,
}

pub async fn run(options: &Options) -> Result<(), Failure> {
    let live = options.source.live().await?;
    // Side by side, so that a broker that never answers is waited for once.
    let (mut findings, on_policy) = tokio::join!(live.cluster.checkup(), check_policy(&live));
    findings.splice(..0, on_policy);
    findings.sort_by_key(|finding| std::cmp::Reverse(finding.verdict));
    terminal::show(options.output, &findings, |out| text::findings(out, &findings))?;
    match findings.iter().filter(|finding| finding.verdict == Verdict::Fail).count() {
        0 => Ok(()),
        failed => Err(Failure::Failed(format!("{} failed", counted(failed, "check")))),
    }
}

/// What depends on the policy: its Prometheus and the gates that it names.
async fn check_policy(live: &Live) -> Vec<Finding> {
    let Ok(mut snapshot) = live.cluster.observe().await else {
        return vec![Finding::warn(
            "Metrics and gates",
            "not checked without a list of brokers",
            "fix what the checks of Kafka report first",
        )];
    };
    live.settings.rules.overlay(&mut snapshot);
    let metrics = live.metrics.as_ref().zip(live.settings.metrics.as_ref());
    let mut findings = match metrics {
        Some((prometheus, settings)) => prometheus.checkup(&snapshot, settings, Timestamp::now()).await,
        None => {
            let message = "none is named, so traffic comes from Kafka's offsets, and only Evenkeel's own gates work";
            let mut findings = vec![Finding::warn("Prometheus", message, "set spec.prometheus.url in the policy")];
            let reading = live.cluster.offsets(&snapshot, true).await;
            findings.push(match reading.failure.or(reading.commits.and_then(Result::err)) {
                None => Finding::pass("Offsets", "those of logs and of consumer groups can be read"),
                Some(why) => Finding::warn("Offsets", why, "until that is mended, traffic is not balanced"),
            });
            findings
        }
    };
    for gate in live.settings.gates.clients.iter().filter(|gate| gate.required) {
        let reading = match (&gate.source, metrics) {
            (source, _) if source.is_from_kafka() => {
                live.cluster.read_own_gate(source, &snapshot, &live.settings.rules.ignored_topics).await
            }
            (source, Some((prometheus, settings))) => {
                prometheus.read_gate(source, &snapshot, settings, Timestamp::now()).await
            }
            (_, None) => Reading::Missing("the policy names no Prometheus".to_owned()),
        };
        let check = format!("Gate {}", gate.name);
        findings.push(match reading {
            Reading::Value { value, source } => Finding::pass(check, format!("reads {value:.2} ({source})")),
            Reading::Partial { value, source, why } => Finding::fail(
                check,
                format!("reads {value:.2} ({source}), but {why}"),
                "check that every broker's exporter is up and scraped",
            ),
            Reading::Missing(cause) => {
                Finding::fail(check, cause, "give it data, or take it out of spec.gates: it pauses balancing")
            }
        });
    }
    check_health(&snapshot, &live.settings.rules).into_iter().chain(findings).collect()
}

fn check_health(snapshot: &Snapshot, rules: &Rules) -> Vec<Finding> {
    let faults = problems::faults(snapshot, &Health::of(snapshot, rules, &[], &Default::default()));
    let cure = "bring the brokers back in sync, or drain one that is gone for good; balancing waits until then";
    let health = match faults.is_empty() {
        true => Finding::pass("Health", "every replica is on a live broker, and in sync"),
        false => Finding::warn("Health", faults.join("; "), cure),
    };
    let full = problems::full_disks(snapshot, rules)
        .map(|full| Finding::warn("Disk fill", full, "run `evenkeel apply`, approve the Repair plan, or add space"));
    let unmatched = unmatched_rules(snapshot, rules).into_iter();
    let unmatched = unmatched.map(|rule| Finding::warn("Policy", rule, "correct the name, or take the rule out"));
    [health].into_iter().chain(full).chain(unmatched).collect()
}
