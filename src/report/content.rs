//! What a report says, apart from how each format draws it.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
    time::Duration,
};

use super::Report;
use crate::model::{
    disks::DiskFill,
    ids::{BrokerId, counted},
    plan::{BrokerOutcome, Cost, Failover, GoalOutcome, Move, Plan, WorstLoss},
    progress::{Phase, PlanRecord, Progress, Stage},
    rules::Goal,
    signals::{Signal, SignalState},
    units::span,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tone {
    Plain,
    Good,
    Bad,
}

pub struct Cell {
    pub text: String,
    pub tone: Tone,
}

impl Cell {
    pub fn plain(text: impl ToString) -> Self {
        Self { text: text.to_string(), tone: Tone::Plain }
    }

    pub fn verdict(good: bool, text: impl ToString) -> Self {
        Self { text: text.to_string(), tone: if good { Tone::Good } else { Tone::Bad } }
    }
}

pub struct Table {
    pub title: &'static str,
    pub columns: Vec<String>,
    pub rows: Vec<Vec<Cell>>,
    /// What the rows leave out, or how to read them.
    pub note: Option<String>,
}

impl Table {
    pub fn new<const N: usize>(title: &'static str, columns: [&str; N], rows: impl Iterator<Item = [Cell; N]>) -> Self {
        Self { title, columns: columns.map(str::to_owned).into(), rows: rows.map(Vec::from).collect(), note: None }
    }

    pub fn remove_column(&mut self, column: usize) {
        self.columns.remove(column);
        self.rows.iter_mut().for_each(|row| drop(row.remove(column)));
    }
}

pub fn title(report: Report) -> String {
    match report.record {
        Some(record) if record.status.phase.is_rollback() => {
            format!("Rollback of {} plan {}", record.kind, record.name)
        }
        Some(record) => format!("{} plan {}", record.kind, record.name),
        None => "Rebalance plan".to_owned(),
    }
}

/// The plan in one line.
pub fn headline(plan: &Plan) -> String {
    let unmet: Vec<_> = plan.goals.iter().filter(|goal| !goal.met).map(|goal| goal.goal.to_string()).collect();
    let goals = match unmet.is_empty() {
        true if plan.goals.is_empty() || !plan.problems.is_empty() && plan.moves.is_empty() => String::new(),
        true if plan.moves.is_empty() => " Every goal is in its band.".to_owned(),
        true => " Every goal ends in its band.".to_owned(),
        false => format!(" Not met: {}.", unmet.join(", ")),
    };
    let supposed = plan.what_if.as_ref().map(|supposed| format!("If {supposed}: ")).unwrap_or_default();
    let problem =
        plan.problems.first().map(|first| format!(" The cluster is not healthy: {first}.")).unwrap_or_default();
    format!("{supposed}{}{goals}{problem}", work(plan))
}

/// The same for a plan that may have ended, which is then judged by what was measured.
pub fn verdict(report: Report) -> String {
    let Some(status) = report.record.map(|record| &record.status) else { return headline(report.plan) };
    let unmet: Vec<_> =
        status.results.iter().filter(|it| it.met == Some(false)).map(|it| it.goal.to_string()).collect();
    let is_measured = !status.results.is_empty() && status.results.iter().all(|result| result.met.is_some());
    let ending = match status.phase {
        Phase::RollingBack | Phase::RolledBack if report.plan.moves.is_empty() => {
            return "The rollback only cancels copies.".to_owned();
        }
        Phase::RollingBack | Phase::RolledBack => return format!("The rollback has {}", work(report.plan)),
        phase if !phase.has_ended() => return headline(report.plan),
        phase if phase.never_started() => " It never started.".to_owned(),
        _ if !unmet.is_empty() => format!(" Measured at its end, not met: {}.", unmet.join(", ")),
        _ if is_measured => " Measured at its end, every goal was in its band.".to_owned(),
        _ => String::new(),
    };
    work(report.plan) + &ending
}

fn work(plan: &Plan) -> String {
    let Cost { bytes_to_copy, lower_bound_bytes, replicas_to_copy, .. } = plan.cost;
    let moves = counted(plan.moves.len(), "move");
    match (bytes_to_copy.0, replicas_to_copy) {
        _ if plan.moves.is_empty() => "Nothing to move.".to_owned(),
        (0, 0) => format!("{moves}: copies nothing."),
        (0, replicas) => format!("{moves}: copies {} of no known size.", counted(replicas, "replica")),
        _ if plan.moves.iter().all(|step| step.dirs.is_some() || !step.copies()) => {
            format!("{moves}: copies {bytes_to_copy} between log dirs, and nothing over the network.")
        }
        _ => format!("{moves}: copies {bytes_to_copy}; no plan can copy less than {lower_bound_bytes}."),
    }
}

/// Names and values.
pub fn cost(plan: &Plan) -> Vec<(&'static str, String)> {
    let cost = &plan.cost;
    let mut figures = Vec::new();
    if cost.bytes_to_copy.0 > 0 {
        figures.push(("To copy", cost.bytes_to_copy.to_string()));
        figures.push(("Lower bound", cost.lower_bound_bytes.to_string()));
        figures.push(("Across zones", cost.bytes_across_zones.to_string()));
        figures.extend(cost.price.map(|price| ("Price", format!("{price:.2}"))));
        figures.push(("Time at the throttle", span(Duration::from_secs(cost.expected_seconds.max(1)))));
    }
    if !plan.moves.is_empty() {
        figures.push(("Replicas to copy", cost.replicas_to_copy.to_string()));
        figures.push(("Leader changes", cost.leader_changes.to_string()));
    }
    figures.extend(plan.traffic_source.map(|source| ("Traffic from", source.to_string())));
    figures
}

/// Where a stored plan stands, as names and values.
pub fn standing(record: &PlanRecord) -> Vec<(&'static str, String)> {
    let status = &record.status;
    let progress = status.started_at.map(|_| progress(&status.progress)).unwrap_or_default();
    let lines = [
        ("Phase", format!("{:?}", status.phase)),
        ("Status", status.message.clone()),
        ("Progress", progress),
        ("Trigger", record.origin.trigger.clone()),
        ("Evidence", record.origin.evidence.clone()),
    ];
    lines.into_iter().filter(|(_, value)| !value.is_empty()).collect()
}

pub fn progress(progress: &Progress) -> String {
    let mut parts = vec![format!("{}%", progress.percent())];
    if progress.bytes_total.0 > 0 {
        parts.push(format!("{} of {}", progress.bytes_done, progress.bytes_total));
    }
    parts.push(format!("{} of {}", progress.moves_done, counted(progress.moves_total, "move")));
    let others = [(progress.moves_in_flight, "in flight"), (progress.moves_dropped, "dropped")];
    parts.extend(others.into_iter().filter(|(moves, _)| *moves > 0).map(|(moves, what)| format!("{moves} {what}")));
    let left = progress.seconds_left.filter(|&seconds| seconds > 0);
    parts.extend(left.map(|seconds| format!("{} left", span(Duration::from_secs(seconds)))));
    parts.join(", ")
}

pub fn percent(value: f64) -> String {
    format!("{value:.1}%")
}

pub fn goals(report: Report) -> Table {
    let results = report.record.map_or(&[][..], |record| &record.status.results);
    let row = |goal: &GoalOutcome, is_ignored: bool| {
        let result = results.iter().find(|result| result.goal == goal.goal);
        let verdict = match if results.is_empty() { Some(goal.met) } else { result.and_then(|result| result.met) } {
            _ if is_ignored => Cell::plain("ignored: under ignoreBelow"),
            Some(met) => Cell::verdict(met, if met { "in band" } else { "not met" }),
            None => Cell::plain("-"),
        };
        let measured = result.and_then(|result| result.measured_percent).map(percent);
        let measured = measured.unwrap_or_else(|| if is_ignored { "-" } else { "unknown" }.to_owned());
        let [name, before, after, measured] =
            [goal.goal.to_string(), percent(goal.skew_before_percent), percent(goal.skew_after_percent), measured]
                .map(Cell::plain);
        [name, before, after, measured, verdict]
    };
    let ignored = report.plan.ignored_goals.iter().map(|goal| row(goal, true));
    let rows = report.plan.goals.iter().map(|goal| row(goal, false)).chain(ignored);
    let mut table = Table::new("Goals", ["Goal", "Before", "Predicted", "Measured", "Verdict"], rows);
    if results.is_empty() {
        table.remove_column(3);
    }
    Table {
        note: Some("The worst broker's distance from its fair share. A count's band is rounded outward.".to_owned()),
        ..table
    }
}

/// The fullest first.
pub fn disks(plan: &Plan, most: usize) -> Table {
    let mut disks: Vec<_> = plan.disks.iter().collect();
    disks.sort_by_key(|disk| Reverse(disk.percent.max(disk.after_percent.unwrap_or_default())));
    let row = |disk: &&DiskFill| {
        let fill = match disk.after_percent.filter(|&after| after != disk.percent) {
            Some(after) => format!("{}% → {after}%", disk.percent),
            None => format!("{}%", disk.percent),
        };
        let fill =
            if disk.past_limit { Cell::verdict(false, fill + ", now past its limit") } else { Cell::plain(fill) };
        [
            Cell::plain(disk.broker),
            Cell::plain(disk.total_bytes),
            fill,
            Cell::plain(disk.path.as_deref().unwrap_or("diskBytes")),
        ]
    };
    let table = Table::new("Fullest disks", ["Broker", "Size", "Fill", "Log dir"], disks.iter().take(most).map(row));
    Table { note: left_out(disks.len(), most, "disk"), ..table }
}

pub fn failover(plan: &Plan) -> Table {
    fn cell<T: Display>(goal: Goal, kind: &str, loss: Option<&WorstLoss<T>>) -> Cell {
        Cell::plain(loss.map_or("-".to_owned(), |WorstLoss { lost, survivor, load, percent_above_mean }| {
            format!("+{percent_above_mean:.0}%: broker {survivor} at {}, without {kind} {lost}", goal.format(*load))
        }))
    }
    let rows = plan.failover.iter().flat_map(|Failover { goal, before, after }| {
        let [brokers, racks] = [
            [before, after].map(|it| cell(*goal, "broker", it.broker.as_ref())),
            [before, after].map(|it| cell(*goal, "rack", it.rack.as_ref())),
        ];
        let known = [("a broker", brokers), ("a rack", racks)].into_iter();
        known.filter(|(_, cells)| cells.iter().any(|cell| cell.text != "-"))
    });
    let rows = rows.map(|(kind, [before, after])| [Cell::plain(kind), before, after]);
    let note =
        plan.failover.as_ref().map(|it| format!("The busiest survivor's {}, above the survivors' mean.", it.goal));
    Table { note, ..Table::new("Failover", ["Worst loss of", "Before", "After"], rows) }
}

/// Allows for the rounding of sums.
pub fn in_band(load: f64, low: f64, high: f64) -> bool {
    const SLACK: f64 = 1e-9;
    (low * (1.0 - SLACK)..=high * (1.0 + SLACK)).contains(&load)
}

pub fn loads(plan: &Plan, most: usize) -> Table {
    let by_broker = |goal: &'_ GoalOutcome| goal.brokers.iter().map(|load| (load.broker, load.clone())).collect();
    let goals: Vec<(_, BTreeMap<BrokerId, BrokerOutcome>)> =
        plan.goals.iter().filter(|goal| !goal.brokers.is_empty()).map(|goal| (goal.goal, by_broker(goal))).collect();
    let brokers: BTreeSet<_> = goals.iter().flat_map(|(_, loads)| loads.keys()).collect();
    let mut any_outside = false;
    let mut rows = Vec::new();
    for broker in brokers.iter().take(most) {
        let mut row = vec![Cell::plain(broker)];
        for (goal, loads) in &goals {
            let Some(load) = loads.get(broker) else {
                row.push(Cell::plain("-"));
                continue;
            };
            let (before, after) = (goal.format(load.before), goal.format(load.after));
            let text = if before == after { after } else { format!("{before} → {after}") };
            let outside = !in_band(load.after, load.low, load.high);
            any_outside |= outside;
            row.push(if outside { Cell::verdict(false, text + " !") } else { Cell::plain(text) });
        }
        rows.push(row);
    }
    let columns = ["Broker".to_owned()].into_iter().chain(goals.iter().map(|(goal, _)| goal.to_string())).collect();
    let notes = [any_outside.then(|| "! ends outside its band.".to_owned()), left_out(brokers.len(), most, "broker")];
    let note = notes.into_iter().flatten().reduce(|first, second| format!("{first} {second}"));
    Table { title: "Load before → after", columns, rows, note }
}

pub fn left_out(total: usize, most: usize, noun: &str) -> Option<String> {
    let more = total.checked_sub(most).filter(|&more| more > 0)?;
    Some(format!("{} not shown; --output json has all.", counted(more, noun)))
}

pub fn replicas(brokers: &[BrokerId]) -> String {
    brokers.iter().map(BrokerId::to_string).collect::<Vec<_>>().join(",")
}

pub fn moves(report: Report, most: usize) -> Table {
    list_of_moves(if report.is_summary { &[] } else { &report.plan.moves }, most)
}

pub fn list_of_moves(moves: &[Move], most: usize) -> Table {
    let row = |step: &Move| {
        let change = match &step.dirs {
            Some(dirs) if step.from == step.to => format!("broker {}: {} → {}", dirs.broker, dirs.from, dirs.to),
            _ if step.from == step.to => format!("{}, elect the first", replicas(&step.to)),
            _ => format!("{} → {}", replicas(&step.from), replicas(&step.to)),
        };
        let copies = if step.bytes.0 > 0 { step.bytes.to_string() } else { "-".to_owned() };
        [step.id().to_string(), change, copies, step.serves.to_string(), format!("{:?}", step.storage)].map(Cell::plain)
    };
    let columns = ["Partition", "Replicas", "Copies", "Serves", "Storage"];
    let mut table = Table::new("Moves", columns, moves.iter().take(most).map(row));
    if moves.iter().all(|step| step.storage == Default::default()) {
        table.remove_column(4);
    }
    Table { note: left_out(moves.len(), most, "move"), ..table }
}

pub fn signals(signals: &[Signal]) -> Table {
    let figure =
        |value: Option<f64>| value.map_or("-".to_owned(), |value| ((value * 100.0).round() / 100.0).to_string());
    let row = |signal: &Signal| {
        let state = format!("{:?}", signal.state);
        [
            Cell::plain(format!("{:?}", signal.kind)),
            Cell::plain(&signal.name),
            match signal.state {
                SignalState::Off => Cell::plain(state),
                other => Cell::verdict(other == SignalState::Ok, state),
            },
            Cell::plain(figure(signal.value)),
            Cell::plain(figure(signal.limit)),
            Cell::plain(&signal.message),
        ]
    };
    Table::new("Signals", ["Signal", "Name", "State", "Value", "Limit", "Detail"], signals.iter().map(row))
}

/// What happened to a stored plan.
pub fn history(record: &PlanRecord) -> [Table; 3] {
    let timeline = record.status.timeline.iter().map(|entry| {
        let stage = match entry.stage {
            Stage::InputQuality => "Input quality".to_owned(),
            other => format!("{other:?}"),
        };
        [entry.at.strftime("%F %T").to_string(), stage, entry.message.clone()].map(Cell::plain)
    });
    [
        Table::new("Timeline", ["Time (UTC)", "Stage", "What happened"], timeline),
        signals(&record.status.signals),
        dropped(record),
    ]
}

pub fn dropped(record: &PlanRecord) -> Table {
    let rows = record.status.dropped.iter().map(|dropped| [Cell::plain(&dropped.partition), Cell::plain(&dropped.why)]);
    Table::new("Dropped moves", ["Partition", "Why"], rows)
}
