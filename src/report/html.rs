//! A plan as one page, which loads nothing and runs no script. `maud` escapes every value.

use std::io::{self, Write};

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::{
    Report, chart,
    content::{self, Table, Tone},
};

const MOST_MOVES: usize = 1_000;

pub fn plan(out: &mut dyn Write, report: Report) -> io::Result<()> {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                title { (content::title(report)) " · Evenkeel" }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body { (body(report)) }
        }
    };
    writeln!(out, "{}", page.into_string())
}

fn body(report: Report) -> Markup {
    let plan = report.plan;
    let charted: Vec<_> = plan.goals.iter().filter(|goal| !goal.brokers.is_empty()).collect();
    html! {
        header {
            h1 { (content::title(report)) }
            p.headline { (content::verdict(report)) }
        }
        @for risk in &plan.risks { p.remark.warning { strong { "Risk: " } (risk) } }
        @if let Some(record) = report.record {
            dl.standing { @for (name, value) in content::standing(record) { dt { (name) } dd { (value) } } }
        }
        dl.cost { @for (name, value) in content::cost(plan) { div { dt { (name) } dd { (value) } } } }
        @for advice in &plan.advice { p.remark { strong { "Advice: " } (advice) } }
        @if !charted.is_empty() {
            h2 { "Load on each broker" }
            (chart::legend())
            div.charts { @for goal in charted { (chart::before_and_after(goal)) } }
        }
        (section(&content::goals(report)))
        (section(&content::failover(plan)))
        @for warning in &plan.warnings { p.remark.warning { strong { "Warning: " } (warning) } }
        @for history in report.record.into_iter().flat_map(content::history) { (section(&history)) }
        @for long in [content::loads(plan, usize::MAX), content::disks(plan, usize::MAX), content::moves(report, MOST_MOVES)] {
            @if !long.rows.is_empty() {
                details open[long.rows.len() <= 12] { summary { (long.title) } (table(&long)) }
            }
        }
    }
}

fn section(content: &Table) -> Markup {
    html! { @if !content.rows.is_empty() { h2 { (content.title) } (table(content)) } }
}

fn table(table: &Table) -> Markup {
    /// Longer text is a sentence, and may wrap.
    const LONGEST_FIGURE: usize = 32;
    html! {
        div.scroll {
            table {
                thead { tr { @for column in &table.columns { th scope="col" { (column) } } } }
                tbody {
                    @for row in &table.rows {
                        tr {
                            @for cell in row {
                                td.good[cell.tone == Tone::Good].bad[cell.tone == Tone::Bad]
                                    .prose[cell.text.chars().count() > LONGEST_FIGURE] { (cell.text) }
                            }
                        }
                    }
                }
            }
        }
        @if let Some(note) = &table.note { p.note { (note) } }
    }
}
