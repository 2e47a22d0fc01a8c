//! Where the load is now, for a terminal and for programs.

use std::io::{self, Write};

use serde::Serialize;

use super::{
    content::{Cell, Table, replicas},
    terminal::{problems, table, warnings, wide_table},
};
use crate::{
    load::usage::{BrokerUsage, DirUsage, PartitionUsage, TopicUsage, Usage},
    model::{ids::counted, units::Bytes},
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Top {
    pub problems: Vec<String>,
    #[serde(flatten)]
    pub rows: Rows,
    /// Rows beyond the limit.
    pub left_out: usize,
    /// Where traffic was measured, and over what time.
    pub traffic: Option<String>,
    pub warnings: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Rows {
    Brokers(Vec<BrokerUsage>),
    Dirs(Vec<DirUsage>),
    Topics(Vec<TopicUsage>),
    Partitions(Vec<PartitionUsage>),
}

pub fn top(out: &mut dyn Write, top: &Top) -> io::Result<()> {
    problems(out, &top.problems)?;
    let (mut rows, legend) = match &top.rows {
        Rows::Brokers(rows) => (brokers(rows), "Leads is now/preferred. Traffic includes replication."),
        Rows::Dirs(rows) => (dirs(rows), "Fill is that of the dir's whole volume."),
        Rows::Topics(rows) => (topics(rows), "Disk counts every replica. Traffic is that of clients."),
        Rows::Partitions(rows) => (partitions(rows), "* leads now, and the first replica is the preferred leader."),
    };
    // A figure that no row has is not worth its width.
    for column in (1..rows.columns.len()).rev() {
        if rows.rows.iter().all(|row| ["-", ""].contains(&&*row[column].text)) {
            rows.remove_column(column);
        }
    }
    let traffic = top.traffic.as_ref().map(|traffic| format!(" Traffic is {traffic}.")).unwrap_or_default();
    let more = (top.left_out > 0).then(|| format!(" {} not shown; see --limit.", counted(top.left_out, "row")));
    rows.note = Some(format!("{legend}{traffic}{}", more.unwrap_or_default()));
    match &top.rows {
        _ if rows.rows.is_empty() => writeln!(out, "No {} are known.", rows.title.to_lowercase())?,
        Rows::Brokers(_) | Rows::Dirs(_) => table(out, &rows)?,
        Rows::Topics(_) | Rows::Partitions(_) => wide_table(out, &rows)?,
    }
    warnings(out, &top.warnings)
}

fn known(figure: Option<impl ToString>) -> Cell {
    Cell::plain(figure.map_or("-".to_owned(), |figure| figure.to_string()))
}

/// Spelled as a policy's quantities are, which is shorter.
fn loads(usage: &Usage) -> [Cell; 3] {
    let [bytes_in, bytes_out] =
        [usage.bytes_in_per_sec, usage.bytes_out_per_sec].map(|rate| rate.map(|rate| Bytes(rate.0 as u64)));
    [usage.disk_bytes, bytes_in, bytes_out]
        .map(|size| known(size.map(|size| size.to_string().replace(' ', "").replace("iB", "i"))))
}

fn fill(percent: Option<u32>, past_limit: bool) -> Cell {
    match percent {
        Some(percent) if past_limit => Cell::verdict(false, format!("{percent}%!")),
        percent => known(percent.map(|percent| format!("{percent}%"))),
    }
}

fn state(own: &[(bool, &str)], usage: &Usage) -> Cell {
    let flags = own.iter().filter(|(holds, _)| *holds).map(|(_, state)| (*state).to_owned());
    let counts =
        [(usage.offline, "offline"), (usage.out_of_sync, "out of sync")].into_iter().filter(|(count, _)| *count > 0);
    let faults: Vec<_> = flags.chain(counts.map(|(count, state)| format!("{count} {state}"))).collect();
    let moving = (usage.moving > 0).then(|| format!("{} moving", usage.moving));
    let text = faults.iter().cloned().chain(moving).collect::<Vec<_>>().join(", ");
    if faults.is_empty() { Cell::plain(text) } else { Cell::verdict(false, text) }
}

fn brokers(rows: &[BrokerUsage]) -> Table {
    let row = |it: &BrokerUsage| {
        let ([disk, bytes_in, bytes_out], usage) = (loads(&it.usage), &it.usage);
        let state =
            if it.down { Cell::verdict(false, "down") } else { state(&[(it.failed_dirs > 0, "dir failed")], usage) };
        let leads = Cell::plain(format!("{}/{}", usage.leaders, usage.preferred_leaders));
        let fill = fill(it.fill_percent, it.past_limit);
        [
            Cell::plain(it.broker),
            known(it.rack.as_ref()),
            disk,
            fill,
            bytes_in,
            bytes_out,
            Cell::plain(usage.replicas),
            leads,
            state,
        ]
    };
    Table::new(
        "Brokers",
        ["ID", "Rack", "Disk", "Fill", "In/s", "Out/s", "Holds", "Leads", "State"],
        rows.iter().map(row),
    )
}

fn dirs(rows: &[DirUsage]) -> Table {
    let row = |it: &DirUsage| {
        let [disk, bytes_in, _] = loads(&it.usage);
        let state = state(&[(it.failed, "failed"), (it.cordoned, "cordoned")], &it.usage);
        let fill = fill(it.fill_percent, it.past_limit);
        [
            Cell::plain(it.broker),
            Cell::plain(&it.path),
            disk,
            known(it.total_bytes),
            fill,
            bytes_in,
            Cell::plain(it.usage.replicas),
            state,
        ]
    };
    Table::new("Log dirs", ["Broker", "Path", "Disk", "Size", "Fill", "In/s", "Holds", "State"], rows.iter().map(row))
}

fn topics(rows: &[TopicUsage]) -> Table {
    let row = |it: &TopicUsage| {
        let [disk, bytes_in, bytes_out] = loads(&it.usage);
        [Cell::plain(&it.topic), Cell::plain(it.partitions), disk, bytes_in, bytes_out, state(&[], &it.usage)]
    };
    Table::new("Topics", ["Topic", "Partitions", "Disk", "In/s", "Out/s", "State"], rows.iter().map(row))
}

fn partitions(rows: &[PartitionUsage]) -> Table {
    let row = |it: &PartitionUsage| {
        let [size, bytes_in, bytes_out] = loads(&it.usage);
        let marked = it.assignment.iter().map(|&id| format!("{id}{}", if it.leader == Some(id) { "*" } else { "" }));
        let state = match it.usage {
            Usage { offline: 1.., .. } => Cell::verdict(false, "offline"),
            Usage { out_of_sync: 1.., .. } => Cell::verdict(false, format!("in sync: {}", replicas(&it.isr))),
            Usage { moving, .. } => Cell::plain(if moving > 0 { "moving" } else { "" }),
        };
        let name = Cell::plain(format!("{}-{}", it.topic, it.partition));
        [name, size, bytes_in, bytes_out, Cell::plain(marked.collect::<Vec<_>>().join(",")), state]
    };
    Table::new("Partitions", ["Partition", "Size", "In/s", "Out/s", "Replicas", "State"], rows.iter().map(row))
}
