//! `evenkeel top`, `explain` and `safe-to-stop`, which only read.

use std::{collections::BTreeSet, time::Duration};

use super::{
    Failure, Output, block_on, broker_id, duration,
    job::Job,
    source::{Input, Sampling},
    terminal, wanted,
};
use crate::{
    engine::ports::Cluster,
    load::{
        problems::problems_of,
        stopping::{Stopping, stopping},
        usage::{self, Usage},
    },
    model::{
        ids::{BrokerId, PartitionId, some_of},
        rules::Goal,
        units::span,
    },
    report::{
        explain::{self, Explainer},
        text,
        top::{self, Rows, Top},
    },
};

/// Of topics and partitions, in a table.
const USUAL_ROWS: usize = 20;
const POLL_INTERVAL: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct TopOptions {
    /// What each row is
    #[arg(default_value = "brokers")]
    view: View,
    /// Put the busiest first [default: disk; brokers and dirs go by id]
    #[arg(long, value_name = "GOAL")]
    by: Option<By>,
    /// Only what is on this broker
    #[arg(long, value_name = "ID", value_parser = broker_id)]
    broker: Option<BrokerId>,
    /// The most rows [default: 20 topics or partitions in a table, and else all]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// How to show it
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Output,
    #[command(flatten)]
    sampling: Sampling,
    #[command(flatten)]
    input: Input,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum View {
    Brokers,
    Dirs,
    Topics,
    Partitions,
}

#[derive(Clone, Copy, clap::ValueEnum)]
#[value(rename_all = "camelCase")]
enum By {
    Disk,
    NetworkIn,
    NetworkOut,
    Replicas,
    Leaders,
}

pub fn top(options: &TopOptions) -> Result<(), Failure> {
    fn ranked<T>(
        mut rows: Vec<T>,
        usage: fn(&T) -> &Usage,
        by: Option<Goal>,
        most: usize,
        left_out: &mut usize,
    ) -> Vec<T> {
        by.into_iter().for_each(|goal| rows.sort_by(|a, b| usage(a).rank(usage(b), goal)));
        *left_out = rows.len().saturating_sub(most);
        rows.truncate(most);
        rows
    }
    let (settings, snapshot, traffic_span) = options.input.read(&options.sampling)?;
    let (rules, only) = (&settings.rules, options.broker);
    wanted::check_known("--broker", &only.into_iter().collect(), &snapshot)?;
    let by = options.by.map(|by| match by {
        By::Disk => Goal::Disk,
        By::NetworkIn => Goal::NetworkIn,
        By::NetworkOut => Goal::NetworkOut,
        By::Replicas => Goal::Replicas,
        By::Leaders => Goal::Leaders,
    });
    let (all, is_shown, mut left_out) =
        (options.limit.unwrap_or(usize::MAX), |id| only.is_none_or(|only| only == id), 0);
    let few = options.limit.unwrap_or(if options.output == Output::Table { USUAL_ROWS } else { usize::MAX });
    let or_disk = by.or(Some(Goal::Disk));
    let rows = match options.view {
        View::Brokers => {
            let rows = usage::brokers(&snapshot, rules).into_iter().filter(|row| is_shown(row.broker));
            Rows::Brokers(ranked(rows.collect(), |row| &row.usage, by, all, &mut left_out))
        }
        View::Dirs => {
            let rows = usage::dirs(&snapshot, rules).into_iter().filter(|row| is_shown(row.broker));
            Rows::Dirs(ranked(rows.collect(), |row| &row.usage, by, all, &mut left_out))
        }
        View::Topics => {
            Rows::Topics(ranked(usage::topics(&snapshot, only), |row| &row.usage, or_disk, few, &mut left_out))
        }
        View::Partitions => {
            Rows::Partitions(ranked(usage::partitions(&snapshot, only), |row| &row.usage, or_disk, few, &mut left_out))
        }
    };
    let over = traffic_span.map(|length| format!(", over the last {}", span(length))).unwrap_or_default();
    let traffic = snapshot.traffic_source.map(|source| format!("from {source}{over}"));
    let view = Top { problems: problems_of(&snapshot, rules), rows, left_out, traffic, warnings: snapshot.warnings };
    terminal::show(options.output, &view, |out| top::top(out, &view))
}

#[derive(clap::Args)]
pub struct ExplainOptions {
    /// What NAME is
    what: Subject,
    /// A broker's id, a topic's name, or a partition such as orders-3
    name: String,
    /// How to show it
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Output,
    #[command(flatten)]
    sampling: Sampling,
    #[command(flatten)]
    input: Input,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Subject {
    Broker,
    Topic,
    Partition,
}

pub fn explain(options: &ExplainOptions) -> Result<(), Failure> {
    let (settings, snapshot, _) = options.input.read(&options.sampling)?;
    let (name, plan) =
        (&options.name, Job::default().plan(&snapshot, &settings).map_err(|failure| failure.to_string()));
    let explainer = Explainer { snapshot: &snapshot, settings: &settings, plan: plan.as_ref().map_err(String::as_str) };
    let (noun, explanation) = match options.what {
        Subject::Broker => ("broker", explainer.broker(broker_id(name).map_err(Failure::Input)?)),
        Subject::Topic => ("topic", snapshot.topic(name).map(|topic| explainer.topic(topic))),
        Subject::Partition => {
            let id = name
                .rsplit_once('-')
                .and_then(|(topic, number)| Some(PartitionId::new(&topic.into(), number.parse().ok()?)));
            let id = id.ok_or_else(|| {
                Failure::Input("give a partition as its topic and its number, such as orders-3".into())
            })?;
            ("partition", snapshot.find(&id).map(|(topic, partition)| explainer.partition(topic, partition)))
        }
    };
    let explanation = explanation.ok_or_else(|| Failure::Input(format!("this cluster has no {noun} {name}")))?;
    terminal::show(options.output, &explanation, |out| explain::explanation(out, &explanation))
}

#[derive(clap::Args)]
pub struct StopOptions {
    /// The brokers that are to stop together
    #[arg(required = true, value_name = "BROKER", value_delimiter = ',', value_parser = broker_id)]
    brokers: Vec<BrokerId>,
    /// Exit only once it is safe
    #[arg(long, conflicts_with = "snapshot")]
    wait: bool,
    /// Stop waiting after this long [default: no limit]
    #[arg(long, value_name = "TIME", value_parser = duration, requires = "wait")]
    timeout: Option<Duration>,
    /// How to show it
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Output,
    #[command(flatten)]
    input: Input,
}

pub fn safe_to_stop(options: &StopOptions) -> Result<(), Failure> {
    let brokers: BTreeSet<_> = options.brokers.iter().copied().collect();
    let found = match options.input.snapshot {
        Some(_) => {
            let (settings, snapshot, _) = options.input.read(&Sampling::NONE)?;
            wanted::check_known("BROKER", &brokers, &snapshot)?;
            stopping(&snapshot, &settings.rules, &brokers, None)
        }
        None => block_on(on_live_cluster(options, &brokers))?,
    };
    terminal::show(options.output, &found, |out| text::stopping(out, &brokers, &found))?;
    if found.safe { Ok(()) } else { Err(Failure::because("it is not safe to stop now")) }
}

async fn on_live_cluster(options: &StopOptions, brokers: &BTreeSet<BrokerId>) -> Result<Stopping, Failure> {
    let live = options.input.source.live().await?;
    let judge = async || {
        let mut snapshot = live.cluster.observe().await?;
        live.settings.rules.overlay(&mut snapshot);
        wanted::check_known("BROKER", brokers, &snapshot)?;
        let mut found = stopping(&snapshot, &live.settings.rules, brokers, live.cluster.voters().await?);
        let unread = some_of(snapshot.topics.iter().filter(|topic| topic.min_isr.is_none()).map(|topic| &topic.name));
        found
            .other_reasons
            .extend((!unread.is_empty()).then(|| format!("the min.insync.replicas of {unread} cannot be read")));
        Ok(Stopping { safe: found.safe && unread.is_empty(), ..found })
    };
    let (began, mut said) = (std::time::Instant::now(), String::new());
    loop {
        let is_last = !options.wait || options.timeout.is_some_and(|limit| began.elapsed() >= limit);
        let news = match judge().await {
            Ok(found) if !found.safe && !is_last => text::reasons_not_to_stop(&found).join("; "),
            Err(Failure::Failed(cause)) if !is_last => cause,
            ended => return ended,
        };
        if news != said {
            terminal::say(format!("Waiting: {news}"));
            said = news;
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}
