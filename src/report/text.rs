//! Views for a terminal. `console` adds colour only when standard output is one.

use std::io::{self, Write};

use console::{measure_text_width, style};

use super::{
    Report,
    content::{self, Cell, Table, Tone},
};
use crate::model::{
    checkup::{Finding, Verdict},
    progress::{GoalResult, PlanRecord},
};

/// The verdict comes last, where a long plan leaves it on the screen.
pub fn plan(out: &mut dyn Write, report: Report, most_moves: usize) -> io::Result<()> {
    let plan = report.plan;
    if let Some(record) = report.record {
        writeln!(out, "{}", style(content::title(report)).bold())?;
        figures(out, &content::standing(record))?;
    }
    table(out, &content::moves(plan, most_moves))?;
    table(out, &content::loads(plan, usize::MAX))?;
    table(out, &content::goals(report))?;
    table(out, &content::failover(plan))?;
    for history in report.record.into_iter().flat_map(content::history) {
        table(out, &history)?;
    }
    figures(out, &content::cost(plan))?;
    for warning in &plan.warnings {
        writeln!(out, "{} {}", style("Warning:").yellow(), printable(warning))?;
    }
    for advice in &plan.advice {
        writeln!(out, "{} {}", style("Advice:").cyan(), printable(advice))?;
    }
    for risk in &plan.risks {
        writeln!(out, "{} {}", style("Risk:").red().bold(), printable(risk))?;
    }
    writeln!(out, "{}", style(content::headline(plan)).bold())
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
    writeln!(out, "{} {}", style(format!("{:?}:", status.phase)).bold(), printable(&status.message))
}

pub fn findings(out: &mut dyn Write, findings: &[Finding]) -> io::Result<()> {
    for finding in findings {
        let verdict = match finding.verdict {
            Verdict::Pass => style("ok  ").green(),
            Verdict::Warn => style("warn").yellow(),
            Verdict::Fail => style("FAIL").red().bold(),
        };
        writeln!(out, "{verdict}  {}: {}", style(printable(&finding.check)).bold(), printable(&finding.message))?;
        if let Some(cure) = &finding.cure {
            writeln!(out, "      To fix: {}", printable(cure))?;
        }
    }
    Ok(())
}

/// Text from outside must not steer the terminal.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

pub(super) fn figures(out: &mut dyn Write, figures: &[(&str, String)]) -> io::Result<()> {
    let Some(width) = figures.iter().map(|(name, _)| name.len()).max() else { return Ok(()) };
    for (name, value) in figures {
        writeln!(out, "  {name:width$}  {}", printable(value))?;
    }
    writeln!(out)
}

/// A table with no rows is left out.
pub(super) fn table(out: &mut dyn Write, table: &Table) -> io::Result<()> {
    if table.rows.is_empty() {
        return Ok(());
    }
    let header: Vec<_> = table.columns.iter().map(Cell::plain).collect();
    let lines = || [&header].into_iter().chain(&table.rows);
    let widest = |column: usize| lines().map(|row| measure_text_width(&row[column].text)).max().unwrap_or(0);
    let widths: Vec<_> = (0..header.len()).map(widest).collect();
    writeln!(out, "{}", style(table.title).bold())?;
    for row in lines() {
        let mut line = String::new();
        for (cell, width) in row.iter().zip(&widths) {
            let text = style(printable(&cell.text));
            let text = match cell.tone {
                Tone::Plain => text,
                Tone::Good => text.green(),
                Tone::Bad => text.red(),
            };
            line += &format!("  {text}{}", " ".repeat(width - measure_text_width(&cell.text)));
        }
        writeln!(out, "{}", line.trim_end())?;
    }
    if let Some(note) = &table.note {
        writeln!(out, "  {}", style(note).dim())?;
    }
    writeln!(out)
}
