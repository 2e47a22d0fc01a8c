//! Evenkeel times its own writes to a topic that the user names, with no Prometheus.

use evenkeel_e2e::admin::round_robin;
use evenkeel_e2e::prelude::*;

use crate::rebalance::A_FEW_LOOKS;

const CANARY: &str = "heartbeats";

pub fn scenarios() -> Vec<Scenario> {
    vec![scenario!(the_canary_creates_no_topic_and_times_writes_to_one_that_exists).slow()]
}

/// A policy's signal of this name, which must be in this state.
pub fn signal_in(policy: &Object, name: &str, state: &str) -> Result<Value> {
    let signals = &policy["status"]["signals"];
    let signal = signals.as_array().into_iter().flatten().find(|signal| signal["name"] == name);
    let signal = signal.with_context(|| format!("there is no {name} in {signals}"))?;
    ensure!(signal["state"] == state, "it is not {state}: {signal}");
    Ok(signal.clone())
}

fn the_canary_creates_no_topic_and_times_writes_to_one_that_exists(lab: &Lab) -> Result<()> {
    let stage = lab.stage_on(KafkaSpec::new(3).exporter(Exporter::Off).property("auto.create.topics.enable", true))?;
    let admin = stage.admin();
    admin.create_topic("orders", &round_robin(3, 3, &[0, 1, 2]), &[])?;
    let _operator = stage.operator()?;
    stage.apply_policy(json!({"prometheus": null, "gates": {"canary": {"topic": CANARY}}}))?;
    wait_until("the canary names its missing topic", || {
        let signal = signal_in(&stage.policy()?, "canary", "Unknown")?;
        ensure!(signal["message"].as_str().is_some_and(|message| message.contains(CANARY)), "it says {signal}");
        Ok(())
    })?;
    holds_for(A_FEW_LOOKS, "no topic is created", || {
        let topics = admin.metadata()?.topics();
        ensure!(topics == ["orders"], "there are {topics:?}");
        Ok(())
    })?;

    admin.create_topic(CANARY, &round_robin(3, 3, &[0, 1, 2]), &[])?;
    wait_until("the canary has a value", || {
        let signal = signal_in(&stage.policy()?, "canary", "Ok")?;
        ensure!(signal["value"].is_number(), "it says {signal}");
        Ok(())
    })?;
    let written = admin.sizes(0)?.into_iter().filter(|(_, bytes)| *bytes > 0).map(|((topic, _), _)| topic);
    let written: Vec<_> = written.collect();
    ensure!(!written.is_empty() && written.iter().all(|topic| topic == CANARY), "there are records in {written:?}");
    Ok(())
}
