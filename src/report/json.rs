//! Views for programs.

use std::io::{self, Write};

use serde::Serialize;

use super::Report;
use crate::model::{
    ids::{BrokerId, TopicName},
    plan::{Move, Plan},
    progress::PlanRecord,
};

pub fn pretty(out: &mut dyn Write, value: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer_pretty(&mut *out, value)?;
    writeln!(out)
}

pub fn plan(out: &mut dyn Write, report: Report) -> io::Result<()> {
    #[derive(Serialize)]
    struct Whole<'a> {
        #[serde(flatten)]
        plan: &'a Plan,
        #[serde(skip_serializing_if = "Option::is_none")]
        record: Option<&'a PlanRecord>,
    }
    pretty(out, &Whole { plan: report.plan, record: report.record })
}

/// The file of `kafka-reassign-partitions`, one partition to a line. It has no way to ask for an election.
pub fn reassignment(out: &mut dyn Write, plan: &Plan) -> io::Result<()> {
    #[derive(Serialize)]
    struct Entry<'a> {
        topic: &'a TopicName,
        partition: i32,
        replicas: &'a [BrokerId],
        log_dirs: Vec<&'a str>,
    }
    write!(out, r#"{{"version":1,"partitions":["#)?;
    let mut separator = "";
    for Move { topic, partition, to, dirs, .. } in plan.moves.iter().filter(|m| m.from != m.to || m.dirs.is_some()) {
        let dir_of = |broker: &BrokerId| dirs.as_ref().filter(|dirs| dirs.broker == *broker).map_or("any", |d| &d.to);
        write!(out, "{separator}\n  ")?;
        let entry = Entry { topic, partition: *partition, replicas: to, log_dirs: to.iter().map(dir_of).collect() };
        serde_json::to_writer(&mut *out, &entry)?;
        separator = ",";
    }
    writeln!(out, "{}]}}", if separator.is_empty() { "" } else { "\n" })
}
