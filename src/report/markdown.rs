//! A plan as a pull-request comment.

use std::io::{self, Write};

use super::{
    Report,
    content::{self, Cell, Table},
};

/// Keeps each list short enough that the whole stays under the 65,536 characters of a GitHub comment.
const MOST_MOVES: usize = 50;
const MOST_BROKERS: usize = 100;
const MOST_REMARKS: usize = 15;

pub fn plan(out: &mut dyn Write, report: Report) -> io::Result<()> {
    let plan = report.plan;
    writeln!(out, "### {}\n\n**{}**\n", escaped(&content::title(report)), escaped(&content::verdict(report)))?;
    list(out, plan.risks.iter().map(|risk| format!("**Risk:** {}", escaped(risk))).collect())?;
    let figures = report.record.into_iter().flat_map(content::standing).chain(content::cost(plan));
    list(out, figures.map(|(name, value)| format!("{name}: {}", escaped(&value))).collect())?;
    table(out, &content::goals(report))?;
    table(out, &content::failover(plan))?;
    for (label, remarks) in [("Advice", &plan.advice), ("Warning", &plan.warnings)] {
        list(out, remarks.iter().map(|remark| format!("**{label}:** {}", escaped(remark))).collect())?;
    }
    let long =
        [content::loads(plan, MOST_BROKERS), content::disks(plan, MOST_REMARKS), content::moves(report, MOST_MOVES)];
    for folded in long.into_iter().chain(report.record.into_iter().flat_map(content::history)) {
        if !folded.rows.is_empty() {
            writeln!(out, "<details><summary>{}</summary>\n", folded.title)?;
            table(out, &folded)?;
            writeln!(out, "</details>\n")?;
        }
    }
    Ok(())
}

fn list(out: &mut dyn Write, items: Vec<String>) -> io::Result<()> {
    for item in items.iter().take(MOST_REMARKS) {
        writeln!(out, "- {item}")?;
    }
    if items.len() > MOST_REMARKS {
        writeln!(out, "- and {} more", items.len() - MOST_REMARKS)?;
    }
    if items.is_empty() { Ok(()) } else { writeln!(out) }
}

fn table(out: &mut dyn Write, table: &Table) -> io::Result<()> {
    if table.rows.is_empty() {
        return Ok(());
    }
    writeln!(out, "| {} |\n|{}", table.columns.join(" | "), "---|".repeat(table.columns.len()))?;
    for row in &table.rows {
        let cells: Vec<_> = row.iter().map(|Cell { text, .. }| escaped(text)).collect();
        writeln!(out, "| {} |", cells.join(" | "))?;
    }
    if let Some(note) = &table.note {
        writeln!(out, "\n{}", escaped(note))?;
    }
    writeln!(out)
}

/// Names stay text: `__consumer_offsets` is not bold, and `<script>` is no tag.
fn escaped(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '<' => escaped += "&lt;",
            '>' => escaped += "&gt;",
            '&' => escaped += "&amp;",
            '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '~' | '$' => escaped.extend(['\\', character]),
            _ if character.is_control() => escaped.push(' '),
            _ => escaped.push(character),
        }
    }
    escaped
}
