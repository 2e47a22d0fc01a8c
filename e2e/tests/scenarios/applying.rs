//! `apply` runs only the plan that was asked for, and its exit code tells a script whether the job is done.

use evenkeel_e2e::admin::round_robin;
use evenkeel_e2e::prelude::*;
use evenkeel_e2e::stage::{topic_on_three_brokers, wait_until_drained};
use evenkeel_e2e::witness::{Witness, copies};

use crate::rebalance::{APPLY, APPLY_WITHOUT_YES, CRAWL, FULL_SPEED, TOPIC, drain_at, saved_record, write_policy};

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario!(a_saved_plan_is_not_resumed_under_other_rules),
        scenario!(an_unknown_broker_or_an_impossible_rule_fails_and_moves_nothing),
        scenario!(two_runs_at_once_leave_no_copy_unthrottled).slow(),
    ]
}

fn a_saved_plan_is_not_resumed_under_other_rules(lab: &Lab) -> Result<()> {
    let kafka = lab.kafka(4)?;
    let (admin, traffic) = (kafka.admin(), Traffic::start(&kafka)?);
    topic_on_three_brokers(&kafka, &traffic, TOPIC, &[8 * MIB; 2])?;
    write_policy(lab, &kafka, drain_at(2, CRAWL))?;
    let mut first = lab.start_cli(&APPLY)?;
    wait_until("both copies run", || (copies(admin)?.len() == 2).then_some(()).context("they do not"))?;
    first.terminate()?;
    let (saved, throttles) = (saved_record(lab, "state.json")?, admin.throttles()?);

    write_policy(lab, &kafka, json!({}))?;
    for arguments in [&APPLY_WITHOUT_YES[..], &APPLY] {
        let refusal = lab.cli(arguments)?.exits_with(2)?.stderr;
        let words = [saved["name"].as_str().context("the plan has no name")?, "--stop", "--rollback"];
        ensure!(words.iter().all(|word| refusal.contains(word)), "it does not name all of {words:?}: {refusal}");
    }
    write_policy(lab, &kafka, drain_at(2, FULL_SPEED))?;
    lab.cli(&APPLY_WITHOUT_YES)?.exits_with(2).context("resuming under another throttle")?;
    ensure!(admin.throttles()? == throttles && copies(admin)?.len() == 2, "a refused run changed something");

    lab.cli(&APPLY)?.success()?;
    wait_until_drained(admin, 2)?;
    traffic.verify().map(drop)
}

fn an_unknown_broker_or_an_impossible_rule_fails_and_moves_nothing(lab: &Lab) -> Result<()> {
    let kafka = lab.kafka(4)?;
    kafka.admin().create_topic(TOPIC, &round_robin(4, 3, &[0, 1, 2, 3]), &[])?;
    let writes = kafka.admin_writes()?;
    for (changes, code, cause) in [
        (json!({"brokers": {"drain": [33]}}), 2, "33"),
        (json!({"topics": {"placement": [{"topics": [TOPIC], "only": {"ids": [3, 44, 2]}}]}}), 2, "44"),
        (json!({"topics": {"replicationFactor": [{"topics": [TOPIC], "replicas": 5}]}}), 1, "replication factor"),
    ] {
        write_policy(lab, &kafka, changes)?;
        let complaint = lab.cli(&APPLY)?.exits_with(code)?.stderr;
        ensure!(complaint.contains(cause), "it does not name {cause}: {complaint}");
        ensure!(kafka.admin_writes()? == writes, "something was written to Kafka: {complaint}");
    }
    Ok(())
}

fn two_runs_at_once_leave_no_copy_unthrottled(lab: &Lab) -> Result<()> {
    let kafka = lab.kafka(4)?;
    let (admin, traffic) = (kafka.admin(), Traffic::start(&kafka)?);
    topic_on_three_brokers(&kafka, &traffic, TOPIC, &[6 * MIB; 6])?;
    let witness = Witness::start(admin);
    write_policy(lab, &kafka, drain_at(2, 2 * MIB))?;

    let states = ["one.json", "other.json"];
    let runs = states.map(|state| lab.start_cli(&["apply", "--yes", "--policy", "policy.json", "--state", state]));
    for (run, state) in runs.into_iter().zip(states) {
        let mut run = run?;
        run.wait()?;
        ensure!(!run.log().contains("wiped"), "a run lost its throttle lists to the other");
        // A run that starts late may find nothing left to plan.
        if run.log().contains(state) {
            let status = saved_record(lab, state)?["status"].take();
            let did_nothing = status["progress"]["movesDone"] == 0;
            ensure!(!(did_nothing && status["phase"] == "Completed"), "a plan that did no move is Completed");
        }
    }
    wait_until_drained(admin, 2)?;
    witness.check()?;
    traffic.verify().map(drop)
}
