//! What an operator is doing for one policy, for a terminal.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::{self, Write},
};

use console::style;

use super::{
    content::{self, Cell, Table, in_band},
    terminal::{figures, fits, problems, table, warnings, wide_table},
};
use crate::model::{
    disks::DiskFill,
    ids::{BrokerId, counted, some_of},
    rules::Goal,
    signals::Signal,
    status::{CurrentPlan, MoveInFlight},
    units::Rate,
};

/// Of a larger cluster, those that are down or furthest outside their bands.
const MOST_BROKERS: usize = 12;

#[derive(Default)]
pub struct Overview {
    pub title: String,
    pub problems: Vec<String>,
    /// Names and sentences: what is being done or waited for.
    pub standing: Vec<(&'static str, String)>,
    pub plan: Option<CurrentPlan>,
    pub in_flight: Vec<MoveInFlight>,
    pub throttles: Vec<(BrokerId, Rate)>,
    pub goals: Vec<GoalBars>,
    pub down: BTreeSet<BrokerId>,
    pub disks: Vec<DiskFill>,
    /// The time that traffic covers.
    pub traffic_span: Option<String>,
    pub signals: Vec<Signal>,
    pub warnings: Vec<String>,
}

pub struct GoalBars {
    pub goal: Goal,
    pub skew_percent: f64,
    pub in_band: bool,
    pub is_ignored: bool,
    /// Each broker's load, and the two ends of its band.
    pub brokers: BTreeMap<BrokerId, [f64; 3]>,
    /// The loads that the moves in flight will change, as they will be.
    pub targets: BTreeMap<BrokerId, f64>,
}

/// What matters most comes first, since a watch shows only what fits on the screen.
pub fn overview(out: &mut dyn Write, overview: &Overview) -> io::Result<()> {
    writeln!(out, "{}", style(&overview.title).bold())?;
    problems(out, &overview.problems)?;
    let mut lines = overview.standing.clone();
    if let Some(CurrentPlan { name, kind, phase, progress }) = &overview.plan {
        lines.push(("Plan", format!("{name} ({kind}, {phase:?})")));
        lines.push((
            "Progress",
            format!("{} {}", bar(progress.percent().into(), 100.0, 20), content::progress(progress)),
        ));
    }
    if !overview.throttles.is_empty() {
        lines.push(("Throttles", some_of(overview.throttles.iter().map(|(id, rate)| format!("{rate} on {id}")))));
    }
    figures(out, &lines)?;
    table(out, &in_flight(&overview.in_flight))?;
    wide_table(out, &Some(loads(overview, true)).filter(fits).unwrap_or_else(|| loads(overview, false)))?;
    let mut signals = content::signals(&overview.signals);
    signals.remove_column(0);
    table(out, &signals)?;
    warnings(out, &overview.warnings)
}

fn bar(value: f64, full: f64, width: usize) -> String {
    let filled = ((value / full * width as f64).round() as usize).min(width);
    "█".repeat(filled) + &"░".repeat(width - filled)
}

fn in_flight(moves: &[MoveInFlight]) -> Table {
    let row = |step: &MoveInFlight| {
        let (done, total) = (step.bytes_done, step.bytes_total);
        let copied = match total.0 {
            0 => "-".to_owned(),
            _ => format!("{} {done} of {total}", bar(done.0 as f64, total.0 as f64, 10)),
        };
        let change = format!("{} → {}", content::replicas(&step.from), content::replicas(&step.to));
        [step.partition.to_string(), change, copied].map(Cell::plain)
    };
    Table::new("In flight", ["Partition", "Replicas", "Copied"], moves.iter().map(row))
}

/// The brokers to show, in order, and how many there are.
fn shown_brokers(overview: &Overview) -> (BTreeSet<BrokerId>, usize) {
    let known = overview.goals.iter().flat_map(|goal| goal.brokers.keys()).chain(&overview.down);
    let mut brokers = Vec::from_iter(BTreeSet::from_iter(known.copied()));
    let distance = |id: &BrokerId| {
        let bands = overview.goals.iter().filter(|goal| !goal.is_ignored).filter_map(|goal| goal.brokers.get(id));
        let outside = bands.map(|[load, low, high]| (load - high).max(low - load) / high.max(1.0));
        let is_full = overview.disks.iter().any(|disk| disk.broker == *id && disk.past_limit);
        if overview.down.contains(id) || is_full { f64::INFINITY } else { outside.fold(f64::MIN, f64::max) }
    };
    brokers.sort_by(|a, b| distance(b).total_cmp(&distance(a)));
    (brokers.iter().take(MOST_BROKERS).copied().collect(), brokers.len())
}

fn loads(overview: &Overview, with_bars: bool) -> Table {
    let ((brokers, all), goals) = (shown_brokers(overview), &overview.goals);
    let name = |id: &BrokerId| match overview.down.contains(id) {
        true => Cell::verdict(false, format!("{id} down")),
        false => Cell::plain(id),
    };
    let mut rows: Vec<_> = brokers.iter().map(name).chain([Cell::plain("Skew")]).map(|name| vec![name]).collect();
    let mut columns = vec!["Broker".to_owned()];
    if !overview.disks.is_empty() {
        let fill = |id: &BrokerId| match overview.disks.iter().filter(|it| it.broker == *id).max_by_key(|it| it.percent)
        {
            Some(disk) if disk.past_limit => Cell::verdict(false, format!("{}% !", disk.percent)),
            disk => Cell::plain(disk.map_or("-".to_owned(), |disk| format!("{}%", disk.percent))),
        };
        columns.push("Fill".to_owned());
        rows.iter_mut().zip(brokers.iter().map(fill).chain([Cell::plain("")])).for_each(|(row, cell)| row.push(cell));
    }
    for GoalBars { goal, skew_percent, in_band: met, is_ignored, brokers: loads, targets } in goals {
        let top = loads.values().flatten().copied().fold(0.0, f64::max);
        let cells = brokers.iter().map(|broker| match loads.get(broker).filter(|_| !overview.down.contains(broker)) {
            Some(&[load, low, high]) => {
                let text =
                    if with_bars { format!("{} {}", bar(load, top, 6), goal.format(load)) } else { goal.format(load) };
                let target =
                    targets.get(broker).map(|&target| format!(" → {}", goal.format(target))).unwrap_or_default();
                match *is_ignored || in_band(load, low, high) {
                    true => Cell::plain(text + &target),
                    false => Cell::verdict(false, text + " !" + &target),
                }
            }
            None => Cell::plain("-"),
        });
        let skew =
            if *is_ignored { Cell::plain("ignored") } else { Cell::verdict(*met, content::percent(*skew_percent)) };
        columns.push(goal.to_string());
        rows.iter_mut().zip(cells.chain([skew])).for_each(|(row, cell)| row.push(cell));
    }
    rows.retain(|row| row.len() > 1);
    let when = |holds: bool, note: &str| holds.then(|| note.to_owned());
    let notes = [
        when(rows.iter().flatten().any(|cell| cell.text.contains('!')), "! is outside its band or past its limit."),
        when(goals.iter().any(|goal| !goal.targets.is_empty()), "→ is the load once the moves in flight have ended."),
        when(goals.iter().any(|goal| goal.is_ignored), "An ignored goal is under its ignoreBelow on every broker."),
        overview.traffic_span.as_ref().map(|span| format!("Traffic is over {span}.")),
        (all > brokers.len())
            .then(|| format!("Not shown: {} nearer their bands.", counted(all - brokers.len(), "broker"))),
    ];
    let note = Some(notes.into_iter().flatten().collect::<Vec<_>>().join(" ")).filter(|note| !note.is_empty());
    Table { title: "Load", columns, rows, note }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        model::{
            ids::PartitionId,
            plan::Kind,
            progress::{Phase, Progress},
            units::{Bytes, MIB},
        },
        report::tests::rendered,
    };

    #[test]
    fn it_shows_bars_moves_in_flight_and_time_left() {
        let (bytes_done, bytes_total) = (Bytes(MIB), Bytes(4 * MIB));
        let (moves_total, moves_in_flight, seconds_left) = (2, 1, Some(90));
        let progress =
            Progress { moves_total, moves_in_flight, bytes_total, bytes_done, seconds_left, ..Progress::default() };
        let (partition, from, to) = (PartitionId::new(&"orders".into(), 3), vec![BrokerId(1)], vec![BrokerId(2)]);
        let brokers = [(BrokerId(1), [30.0, 18.0, 22.0]), (BrokerId(2), [10.0, 18.0, 22.0])].into();
        let targets = [(BrokerId(1), 29.0)].into();
        let sample = Overview {
            problems: vec!["broker 9 is down".into()],
            down: [BrokerId(9)].into(),
            disks: Vec::new(),
            traffic_span: Some("the last 24h".into()),
            title: "kafka/prod".to_owned(),
            standing: vec![("Now", "GateBreached: consumer lag is 900".to_owned())],
            plan: Some(CurrentPlan { name: "prod-x7".into(), kind: Kind::Fill, phase: Phase::Running, progress }),
            in_flight: vec![MoveInFlight { partition, from, to, bytes_done, bytes_total }],
            throttles: vec![(BrokerId(2), Rate(MIB as f64))],
            goals: vec![GoalBars {
                is_ignored: false,
                goal: Goal::Replicas,
                skew_percent: 50.0,
                in_band: false,
                brokers,
                targets,
            }],
            signals: Vec::new(),
            warnings: vec!["Traffic is unknown.".to_owned()],
        };
        insta::assert_snapshot!(rendered(|out| overview(out, &sample)));
    }
}
