//! Views for programs.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::{self, Write},
};

use serde::Serialize;

use super::Report;
use crate::model::{
    ids::{BrokerId, TopicName},
    plan::{Move, NewDirs, Plan},
    progress::PlanRecord,
};

pub fn pretty(out: &mut dyn Write, value: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer_pretty(&mut *out, value)?;
    writeln!(out)
}

/// `rollback` is what undoes the plan, once that has begun.
pub fn plan(out: &mut dyn Write, report: Report, rollback: Option<&Plan>) -> io::Result<()> {
    #[derive(Serialize)]
    struct Whole<'a> {
        #[serde(flatten)]
        plan: &'a Plan,
        #[serde(skip_serializing_if = "Option::is_none")]
        record: Option<&'a PlanRecord>,
        #[serde(skip_serializing_if = "Option::is_none")]
        rollback: Option<&'a Plan>,
    }
    let whole = Whole { plan: report.plan, record: report.record, rollback };
    if !report.is_summary {
        return pretty(out, &whole);
    }
    // With no `moves` at all, it cannot be taken for a plan that has none.
    let mut summary =
        serde_json::to_value(Whole { plan: &Plan { moves: Vec::new(), ..report.plan.clone() }, ..whole })?;
    summary.as_object_mut().map(|fields| fields.remove("moves"));
    summary["moveCount"] = report.plan.moves.len().into();
    pretty(out, &summary)
}

/// The file of `kafka-reassign-partitions`, one partition to a line. It has no way to ask for an election.
pub fn reassignment(out: &mut dyn Write, plan: &Plan, new_dirs: &NewDirs) -> io::Result<()> {
    #[derive(Serialize)]
    struct Entry<'a> {
        topic: &'a TopicName,
        partition: i32,
        replicas: &'a [BrokerId],
        log_dirs: Vec<&'a str>,
    }
    write!(out, r#"{{"version":1,"partitions":["#)?;
    let mut separator = "";
    let inside = plan.moves.iter().filter_map(|step| step.dirs.as_ref().map(|it| ((step.id(), it.broker), &it.to)));
    let dirs: BTreeMap<_, _> = inside.collect();
    // The tool refuses a partition that is listed twice, and one may change dirs on several brokers.
    let mut listed = BTreeSet::new();
    for step in plan.moves.iter().filter(|step| step.from != step.to || step.dirs.is_some() && listed.insert(step.id()))
    {
        let Move { topic, partition, to, .. } = step;
        let dir_of = |&broker: &BrokerId| {
            let replica = (step.id(), broker);
            dirs.get(&replica).copied().or(new_dirs.get(&replica)).map_or("any", |dir| &**dir)
        };
        write!(out, "{separator}\n  ")?;
        let entry = Entry { topic, partition: *partition, replicas: to, log_dirs: to.iter().map(dir_of).collect() };
        serde_json::to_writer(&mut *out, &entry)?;
        separator = ",";
    }
    writeln!(out, "{}]}}", if separator.is_empty() { "" } else { "\n" })
}
