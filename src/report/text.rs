//! Views for a terminal. `console` adds colour only when standard output is one.

use std::{
    collections::BTreeSet,
    io::{self, Write},
};

use console::style;

use super::{
    Report,
    content::{self, Cell, Table},
    terminal::{figures, problems, remark, table, warnings, wide_table, wrapped},
};
use crate::load::stopping::Stopping;
use crate::model::{
    checkup::{Finding, Verdict},
    ids::{BrokerId, counted, named, some_of},
    progress::{GoalResult, PlanRecord},
    throttles::FoundThrottle,
};

const MOST_DISKS: usize = 10;

/// The verdict comes last, where a long plan leaves it on the screen.
pub fn plan(out: &mut dyn Write, report: Report, most_moves: usize) -> io::Result<()> {
    let plan = report.plan;
    if let Some(record) = report.record {
        writeln!(out, "{}", style(content::title(report)).bold())?;
        figures(out, &content::standing(record))?;
    }
    table(out, &content::moves(report, most_moves))?;
    wide_table(out, &content::loads(plan, usize::MAX))?;
    table(out, &content::disks(plan, MOST_DISKS))?;
    table(out, &content::goals(report))?;
    wide_table(out, &content::failover(plan))?;
    for history in report.record.into_iter().flat_map(content::history) {
        table(out, &history)?;
    }
    figures(out, &content::cost(plan))?;
    warnings(out, &plan.warnings)?;
    plan.advice.iter().try_for_each(|advice| remark(out, style("Advice:").cyan(), advice))?;
    plan.risks.iter().try_for_each(|risk| remark(out, style("Risk:").red().bold(), risk))?;
    writeln!(out, "{}", style(wrapped(&content::verdict(report), 0)).bold())
}

/// How a plan ended, in a few lines.
pub fn outcome(out: &mut dyn Write, record: &PlanRecord) -> io::Result<()> {
    let status = &record.status;
    let row = |result: &GoalResult| {
        let skews = [Some(result.before_percent), Some(result.predicted_percent), result.measured_percent];
        let [before, predicted, measured] = skews.map(|skew| skew.map_or("unknown".to_owned(), content::percent));
        [result.goal.to_string(), before, predicted, measured].map(Cell::plain)
    };
    table(out, &Table::new("Result", ["Goal", "Before", "Predicted", "Measured"], status.results.iter().map(row)))?;
    table(out, &content::dropped(record))?;
    remark(out, style(&*format!("{:?}:", status.phase)).bold(), &status.message)
}

pub fn findings(out: &mut dyn Write, findings: &[Finding]) -> io::Result<()> {
    for finding in findings {
        let verdict = match finding.verdict {
            Verdict::Pass => style("ok  ").green(),
            Verdict::Warn => style("warn").yellow(),
            Verdict::Fail => style("FAIL").red().bold(),
        };
        writeln!(out, "{verdict}  {}", wrapped(&format!("{}: {}", finding.check, finding.message), 6))?;
        if let Some(cure) = &finding.cure {
            writeln!(out, "      To fix: {}", wrapped(cure, 14))?;
        }
    }
    Ok(())
}

/// Each with whose it is.
pub fn throttles(out: &mut dyn Write, throttles: &[(FoundThrottle, String)]) -> io::Result<()> {
    const LONGEST_VALUE: usize = 14;
    if throttles.is_empty() {
        return writeln!(out, "No throttle is set on a live broker or on a topic.");
    }
    let mut last = None;
    for (throttle, owner) in throttles {
        let heading = (throttle.config.resource(), owner);
        if last.as_ref() != Some(&heading) {
            writeln!(out, "{}", style(wrapped(&format!("{}, set by {owner}", heading.0), 0)).bold())?;
        }
        let value = console::truncate_str(&throttle.value, LONGEST_VALUE, "…");
        let state = if throttle.is_used { style("in use").green() } else { style("unused").yellow() };
        writeln!(out, "  {state}  {}={}", throttle.config.name(), super::printable(&value))?;
        last = Some(heading);
    }
    Ok(())
}

pub fn stopping(out: &mut dyn Write, brokers: &BTreeSet<BrokerId>, found: &Stopping) -> io::Result<()> {
    problems(out, &reasons_not_to_stop(found))?;
    let verdict = match (found.safe, found.leaders) {
        (false, _) => format!("It is not safe to stop {} now.", named(brokers)),
        (true, 0) => format!("It is safe to stop {} now.", named(brokers)),
        (true, leaders) => {
            format!("It is safe to stop {} now; {} would change leader.", named(brokers), counted(leaders, "partition"))
        }
    };
    writeln!(out, "{}", style(verdict).bold())
}

pub fn reasons_not_to_stop(found: &Stopping) -> Vec<String> {
    let lists = [(&found.offline, "offline"), (&found.under_min_isr, "under min ISR")];
    let lists = lists.into_iter().filter(|(ids, _)| !ids.is_empty());
    let sentences =
        lists.map(|(ids, state)| format!("{} would be {state}: {}", counted(ids.len(), "partition"), some_of(ids)));
    sentences.chain(found.other_reasons.iter().cloned()).collect()
}
