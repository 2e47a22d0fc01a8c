//! Tables and sentences that fit a terminal. In a pipe, tables fit 80 columns and no sentence is broken.

use std::io::{self, Write};

use console::{Term, measure_text_width, style};

use super::content::{Cell, Table, Tone};

const USUAL_WIDTH: usize = 80;
/// A column of sentences is never squeezed to less.
const NARROWEST_PROSE: usize = 24;

fn screen_width() -> Option<usize> {
    let asked = std::env::var("COLUMNS").ok().and_then(|columns| columns.parse().ok());
    asked.or_else(|| Term::stdout().size_checked().map(|(_, columns)| columns.into()))
}

/// Text from outside must not steer the terminal.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// For text that starts at this column, as its further lines then do.
pub fn wrapped(text: &str, column: usize) -> String {
    let text = printable(text);
    let Some(width) = screen_width() else { return text };
    let options = textwrap::Options::new(width.saturating_sub(column).max(NARROWEST_PROSE));
    let options = options.break_words(false).word_splitter(textwrap::WordSplitter::NoHyphenation);
    textwrap::wrap(&text, options).join(&format!("\n{}", " ".repeat(column)))
}

pub(super) fn remark(out: &mut dyn Write, label: console::StyledObject<&str>, text: &str) -> io::Result<()> {
    writeln!(out, "{label} {}", wrapped(text, measure_text_width(&label.to_string()) + 1))
}

pub(super) fn problems(out: &mut dyn Write, problems: &[String]) -> io::Result<()> {
    problems.iter().try_for_each(|problem| remark(out, style("Problem:").red().bold(), problem))?;
    if problems.is_empty() { Ok(()) } else { writeln!(out) }
}

pub(super) fn warnings(out: &mut dyn Write, warnings: &[String]) -> io::Result<()> {
    warnings.iter().try_for_each(|warning| remark(out, style("Warning:").yellow(), warning))
}

pub(super) fn figures(out: &mut dyn Write, figures: &[(&str, String)]) -> io::Result<()> {
    let Some(width) = figures.iter().map(|(name, _)| name.len()).max() else { return Ok(()) };
    for (name, value) in figures {
        writeln!(out, "  {name:width$}  {}", wrapped(value, width + 4))?;
    }
    writeln!(out)
}

fn widths(table: &Table) -> Vec<usize> {
    let cells = |column: usize| table.rows.iter().map(move |row| &row[column].text).chain([&table.columns[column]]);
    (0..table.columns.len()).map(|column| cells(column).map(|it| measure_text_width(it)).max().unwrap_or(0)).collect()
}

pub(super) fn fits(table: &Table) -> bool {
    widths(table).iter().map(|width| width + 2).sum::<usize>() <= screen_width().unwrap_or(USUAL_WIDTH)
}

/// One with no rows is left out. Its last column is wrapped.
pub(super) fn table(out: &mut dyn Write, table: &Table) -> io::Result<()> {
    in_parts(out, table, &[(0..table.columns.len()).collect()])
}

/// The columns that do not fit follow in a table of their own, with the first one again.
pub(super) fn wide_table(out: &mut dyn Write, table: &Table) -> io::Result<()> {
    let (widths, limit) = (widths(table), screen_width().unwrap_or(USUAL_WIDTH));
    let mut parts = Vec::<Vec<usize>>::new();
    for column in 1..widths.len() {
        match parts.last_mut() {
            Some(part) if part.iter().chain([&column]).map(|&at| widths[at] + 2).sum::<usize>() <= limit => {
                part.push(column)
            }
            _ => parts.push(vec![0, column]),
        }
    }
    in_parts(out, table, &parts)
}

fn in_parts(out: &mut dyn Write, table: &Table, parts: &[Vec<usize>]) -> io::Result<()> {
    if table.rows.is_empty() {
        return Ok(());
    }
    let (mut widths, header) = (widths(table), Vec::from_iter(table.columns.iter().map(Cell::plain)));
    // A long name gets a line of its own, where that lets the other columns fit.
    let others: usize = widths[1..].iter().map(|width| width + 2).sum();
    let room = screen_width().and_then(|width| width.checked_sub(others + 2));
    widths[0] = room
        .filter(|&room| parts.len() == 1 && room >= header[0].text.len())
        .map_or(widths[0], |room| room.min(widths[0]));
    writeln!(out, "{}", style(table.title).bold())?;
    for (number, part) in parts.iter().enumerate() {
        if number > 0 {
            writeln!(out)?;
        }
        for row in [&header].into_iter().chain(&table.rows) {
            let (mut line, mut start) = (String::new(), 2);
            for &column in part {
                let (cell, is_last) = (&row[column], part.last() == Some(&column));
                let text = style(if is_last { wrapped(&cell.text, start) } else { printable(&cell.text) });
                let text = match cell.tone {
                    Tone::Plain => text,
                    Tone::Good => text.green(),
                    Tone::Bad => text.red(),
                };
                line += &match widths[column].checked_sub(measure_text_width(&cell.text)) {
                    Some(padding) => format!("  {text}{}", " ".repeat(padding)),
                    None => format!("  {text}\n{}", " ".repeat(widths[column] + 2)),
                };
                start += widths[column] + 2;
            }
            writeln!(out, "{}", line.trim_end())?;
        }
    }
    if let Some(note) = &table.note {
        writeln!(out, "  {}", style(wrapped(note, 2)).dim())?;
    }
    writeln!(out)
}
