use std::io::{self, Write};

use serde_json::json;

use super::*;

fn sample() -> (Plan, PlanRecord) {
    let band = |broker, before: f64, after: f64| json!({"broker": broker, "before": before, "after": after, "low": 9e9, "high": 11e9});
    let step = |topic, from: &[i32], to: &[i32], bytes: u64, serves| json!({"topic": topic, "partition": 0, "from": from, "to": to, "bytes": bytes, "serves": serves});
    let mut between_dirs = step("logs", &[2, 1], &[2, 1], 1024, "limit");
    between_dirs["dirs"] = json!({"broker": 1, "from": "/a", "to": "/b"});
    let loss = |lost, percent: f64| json!({"lost": lost, "survivor": 2, "load": 9, "percentAboveMean": percent});
    let plan = json!({
        "kind": "Balance",
        "moves": [
            step("<script>|__x__", &[1, 2], &[3, 2], 8_000_000_000, "disk"),
            step("orders", &[1, 2], &[2, 1], 0, "leaders"),
            step("audit", &[1, 2], &[1, 2], 0, "preferredLeader"),
            between_dirs,
        ],
        "cost": {"bytesToCopy": 8e9 as u64, "lowerBoundBytes": 7e9 as u64, "bytesAcrossZones": 8e9 as u64, "price": 0.149,
                 "replicasToCopy": 1, "leaderChanges": 3, "expectedSeconds": 153},
        "goals": [{"goal": "disk", "met": false, "skewBeforePercent": 100.0, "skewAfterPercent": 20.0,
                   "brokers": [band(1, 20e9, 12e9), band(2, 10e9, 10e9), band(3, 0.0, 8e9)]}],
        "advice": ["<script>|__x__-0 is larger than a share: add partitions."],
        "risks": ["orders-0 will be in 1 rack instead of 2, after leaving b."],
        "failover": {"goal": "leaders", "before": {"broker": loss(json!(1), 50.0), "rack": loss(json!("a"), 70.0)},
                     "after": {"broker": loss(json!(3), 12.5)}},
        "warnings": ["Traffic is \u{1b}[2Junknown."],
    });
    let record = json!({
        "name": "prod-x7", "kind": "Balance", "createdAt": "2026-01-05T10:00:00Z", "origin": {"trigger": "disk is skewed"},
        "status": {
            "phase": "Completed", "startedAt": "2026-01-05T10:01:00Z",
            "progress": {"movesTotal": 4, "movesDone": 3, "movesDropped": 1, "bytesTotal": 2048, "bytesDone": 2048},
            "dropped": [{"topic": "logs", "partition": 0, "why": "its topic was deleted"}],
            "signals": [{"kind": "Clients", "name": "errors", "state": "Ok", "value": 0.123, "limit": 5.0, "message": "calm"}],
            "results": [{"goal": "disk", "beforePercent": 100.0, "predictedPercent": 20.0, "measuredPercent": 21.5, "met": false}],
            "timeline": [{"at": "2026-01-05T10:00:00Z", "stage": "InputQuality", "message": "fresh"}],
        },
    });
    (serde_json::from_value(plan).unwrap(), serde_json::from_value(record).unwrap())
}

pub(super) fn rendered(view: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> String {
    let mut bytes = Vec::new();
    view(&mut bytes).unwrap();
    console::strip_ansi_codes(std::str::from_utf8(&bytes).unwrap()).into_owned()
}

#[test]
fn the_table_shows_a_plan_and_its_history() {
    let (plan, record) = sample();
    insta::assert_snapshot!(rendered(|out| text::plan(
        out,
        Report { plan: &plan, record: Some(&record), is_summary: false },
        10
    )));
}

#[test]
fn markdown_keeps_names_as_text() {
    insta::assert_snapshot!(rendered(|out| markdown::plan(
        out,
        Report { is_summary: false, plan: &sample().0, record: None }
    )));
}

#[test]
fn markdown_of_a_large_plan_fits_in_a_comment() {
    let (mut plan, _) = sample();
    plan.moves[0].topic = "a_".repeat(124).into();
    plan.moves = vec![plan.moves[0].clone(); 5_000];
    let broker = plan.goals[0].brokers[0].clone();
    let with_id = |id| crate::model::plan::BrokerOutcome { broker: crate::model::ids::BrokerId(id), ..broker };
    plan.goals[0].brokers = (0..1_000).map(with_id).collect();
    plan.goals = vec![plan.goals[0].clone(); 7];
    plan.advice = vec!["advice ".repeat(60); 1_000];
    let comment = rendered(|out| markdown::plan(out, Report::of(&plan)));
    assert!(comment.chars().count() < 65_536 && comment.contains("4950 moves not shown"));
}

#[test]
fn the_reassignment_lists_only_what_changes() {
    let (mut plan, _) = sample();
    let mut on_another_broker = plan.moves[3].clone();
    on_another_broker.dirs.as_mut().unwrap().broker = plan.moves[3].to[0];
    plan.moves.push(on_another_broker);
    let new_dirs = [((plan.moves[0].id(), plan.moves[0].to[0]), "/c".into())].into();
    insta::assert_snapshot!(rendered(|out| json::reassignment(out, &plan, &new_dirs)));
    plan.moves.clear();
    assert_eq!(rendered(|out| json::reassignment(out, &plan, &new_dirs)), "{\"version\":1,\"partitions\":[]}\n");
}

#[test]
fn the_page_escapes_names_and_shows_the_history() {
    let (plan, record) = sample();
    let page = rendered(|out| html::plan(out, Report { plan: &plan, record: Some(&record), is_summary: false }));
    assert!(page.contains("&lt;script&gt;") && !page.contains("<script"));
    assert!(page.contains("Input quality") && page.contains("21.5%"));
    assert_eq!(page.matches("<rect class=\"outside\"").count(), 4);
}
