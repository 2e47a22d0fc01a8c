//! What an operator is doing for one policy, for a terminal.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::{self, Write},
};

use console::style;

use super::{
    content::{self, Cell, Table, in_band},
    text::{figures, printable, table},
};
use crate::model::{
    ids::{BrokerId, some_of},
    rules::Goal,
    signals::Signal,
    status::{CurrentPlan, MoveInFlight},
    units::Rate,
};

pub struct Overview {
    pub title: String,
    /// Names and sentences: what is being done or waited for.
    pub standing: Vec<(&'static str, String)>,
    pub plan: Option<CurrentPlan>,
    pub in_flight: Vec<MoveInFlight>,
    pub throttles: Vec<(BrokerId, Rate)>,
    pub goals: Vec<GoalBars>,
    pub signals: Vec<Signal>,
    pub warnings: Vec<String>,
}

pub struct GoalBars {
    pub goal: Goal,
    pub skew_percent: f64,
    pub in_band: bool,
    /// Each broker's load, and the two ends of its band.
    pub brokers: BTreeMap<BrokerId, [f64; 3]>,
    /// The loads that the moves in flight will change, as they will be.
    pub targets: BTreeMap<BrokerId, f64>,
}

/// What matters most comes first, since a watch shows only what fits on the screen.
pub fn overview(out: &mut dyn Write, overview: &Overview) -> io::Result<()> {
    writeln!(out, "{}", style(&overview.title).bold())?;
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
    table(out, &loads(&overview.goals))?;
    table(out, &content::signals(&overview.signals))?;
    overview.warnings.iter().try_for_each(|line| writeln!(out, "{} {}", style("Warning:").yellow(), printable(line)))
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

fn loads(goals: &[GoalBars]) -> Table {
    let brokers: BTreeSet<_> = goals.iter().flat_map(|goal| goal.brokers.keys()).collect();
    let mut rows: Vec<_> =
        brokers.iter().map(ToString::to_string).chain(["Skew".into()]).map(|name| vec![Cell::plain(name)]).collect();
    for GoalBars { goal, skew_percent, in_band: met, brokers: loads, targets } in goals {
        let top = loads.values().flatten().copied().fold(0.0, f64::max);
        let cells = brokers.iter().map(|broker| match loads.get(broker) {
            Some(&[load, low, high]) => {
                let text = format!("{} {}", bar(load, top, 6), goal.format(load));
                let target =
                    targets.get(broker).map(|&target| format!(" → {}", goal.format(target))).unwrap_or_default();
                if in_band(load, low, high) {
                    Cell::plain(text + &target)
                } else {
                    Cell::verdict(false, text + " !" + &target)
                }
            }
            None => Cell::plain("-"),
        });
        let skew = Cell::verdict(*met, content::percent(*skew_percent));
        rows.iter_mut().zip(cells.chain([skew])).for_each(|(row, cell)| row.push(cell));
    }
    rows.retain(|row| row.len() > 1);
    let columns = ["Broker".to_owned()].into_iter().chain(goals.iter().map(|goal| goal.goal.to_string())).collect();
    let notes = [
        goals.iter().any(|goal| !goal.in_band).then_some("! is outside its band."),
        goals
            .iter()
            .any(|goal| !goal.targets.is_empty())
            .then_some("→ is the load once the moves in flight have ended."),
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
            title: "kafka/prod".to_owned(),
            standing: vec![("Now", "GateBreached: consumer lag is 900".to_owned())],
            plan: Some(CurrentPlan { name: "prod-x7".into(), kind: Kind::Fill, phase: Phase::Running, progress }),
            in_flight: vec![MoveInFlight { partition, from, to, bytes_done, bytes_total }],
            throttles: vec![(BrokerId(2), Rate(MIB as f64))],
            goals: vec![GoalBars { goal: Goal::Replicas, skew_percent: 50.0, in_band: false, brokers, targets }],
            signals: Vec::new(),
            warnings: vec!["Traffic is unknown.".to_owned()],
        };
        insta::assert_snapshot!(rendered(|out| overview(out, &sample)));
    }
}
