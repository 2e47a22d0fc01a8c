//! What is shipped around the binary: the chart, the manifests, the image, and the rules for GitOps and monitoring.

mod autoscalers;
mod credentials;
mod flux;
mod helm;
mod hooks;
mod image;
mod karpenter;
mod packages;
mod watching;

use std::time::Duration;

use evenkeel_e2e::chart::documents;
use evenkeel_e2e::prelude::*;

pub fn scenarios() -> Vec<Scenario> {
    let themes = [
        helm::scenarios(),
        credentials::scenarios(),
        hooks::scenarios(),
        autoscalers::scenarios(),
        karpenter::scenarios(),
        flux::scenarios(),
        watching::scenarios(),
        image::scenarios(),
        packages::scenarios(),
    ];
    themes.into_iter().flatten().collect()
}

/// Reads a file of the repository.
fn read(path: &str) -> Result<String> {
    std::fs::read_to_string(evenkeel_e2e::paths::repository().join(path)).with_context(|| format!("reading {path}"))
}

/// The first object of this kind in a file of the repository.
fn object_in(path: &str, kind: &str) -> Result<Value> {
    evenkeel_e2e::chart::of_kind(&documents(&read(path)?)?, kind).cloned().with_context(|| format!("in {path}"))
}

/// The cells of the first table under a heading of a page, row by row and without the header.
fn table_in(path: &str, heading: &str) -> Result<Vec<Vec<String>>> {
    let page = read(path)?;
    let lines = page.lines().skip_while(|line| *line != heading).skip_while(|line| !line.starts_with('|'));
    let cells = |line: &str| line.trim_matches('|').split('|').map(|cell| cell.trim().to_owned()).collect();
    let rows: Vec<_> = lines.take_while(|line| line.starts_with('|')).skip(2).map(cells).collect();
    ensure!(!rows.is_empty(), "{path} has no table under {heading}");
    Ok(rows)
}

/// Empty for anything but a list.
fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn text(value: &Value) -> Result<&str> {
    value.as_str().with_context(|| format!("{value} is no string"))
}

/// Reads a time such as `1h30m`.
fn duration(text: &str) -> Result<Duration> {
    Ok(text.parse::<jiff::SignedDuration>()?.try_into()?)
}
