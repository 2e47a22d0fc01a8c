//! `evenkeel throttles`.

use std::path::PathBuf;

use serde_json::json;

use super::{Failure, Output, apply, resources, source::Source, terminal, wanted};
use crate::{
    engine::ports::Cluster,
    kafka::KafkaCluster,
    model::{
        admin::Write,
        ids::counted,
        journal::Journal,
        snapshot::Snapshot,
        throttles::{self, FoundThrottle, ThrottleConfig},
    },
    report::text,
};

#[derive(clap::Args)]
pub struct Options {
    /// Ask, and remove those that no move uses
    #[arg(long)]
    remove: bool,
    /// Do not ask
    #[arg(short, long, requires = "remove")]
    yes: bool,
    /// The state file of `evenkeel apply` whose throttles to tell apart [default: this cluster's]
    #[arg(long, value_name = "FILE")]
    state: Option<PathBuf>,
    /// How to show it
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Output,
    #[command(flatten)]
    source: Source,
}

async fn read(cluster: &KafkaCluster) -> Result<(Snapshot, Vec<FoundThrottle>, Option<String>), Failure> {
    let snapshot = cluster.observe().await?;
    let query = throttles::query_all(&snapshot);
    let views = cluster.throttles(&query).await?;
    if let Some(silent) = query.keys().find(|broker| !views.contains_key(broker)) {
        return Err(Failure::Failed(format!("broker {silent} did not give its configs; try again")));
    }
    let found = throttles::found(&views, &snapshot);
    Ok((snapshot, found, throttles::describe_default(&views)))
}

pub async fn run(options: &Options) -> Result<(), Failure> {
    let cluster = options.source.live().await?.cluster;
    let (snapshot, found, default) = read(&cluster).await?;
    default.into_iter().for_each(terminal::warn);
    let path = options.state.clone().or_else(|| apply::default_path(&snapshot));
    let journal = path.as_deref().map(apply::peek_at_journal).transpose()?.flatten().unwrap_or_default();
    let is_applying = path.as_deref().is_some_and(apply::is_in_use);
    let operators = resources::policies::throttling(&options.source.kube, &snapshot).await?;
    let with_owner = |mut throttle: FoundThrottle| {
        let policy = operators.iter().find(|(_, configs)| configs.contains(&throttle.config.resource()));
        // These set them a moment before a move starts, and remove them themselves.
        throttle.is_used |= policy.is_some() || is_applying && holds(&journal, &throttle.config);
        let owner = match (policy, &path) {
            (Some((policy, _)), _) => format!("the policy {policy}"),
            (None, Some(path)) if holds(&journal, &throttle.config) => format!("the apply of {}", path.display()),
            (None, _) => "someone else".to_owned(),
        };
        (throttle, owner)
    };
    let listed: Vec<_> = found.into_iter().map(with_owner).collect();
    let unused: Vec<_> =
        listed.iter().filter(|(it, _)| !it.is_used && options.remove).map(|(it, _)| it.clone()).collect();
    for broker in snapshot.brokers.iter().filter(|broker| broker.down) {
        terminal::warn(format!("broker {} is down, so its rates cannot be read", broker.id));
    }
    if options.output == Output::Table || !unused.is_empty() && !options.yes {
        terminal::preview(options.output, |out| text::throttles(out, &listed))?;
    }

    let (mut removed, mut failures) = (Vec::new(), Vec::new());
    if !unused.is_empty() {
        terminal::agree(options.yes, &format!("Remove {} that no move uses?", counted(unused.len(), "throttle")))?;
        (removed, failures) = remove(&cluster, &unused).await?;
    }
    let rows = listed.iter().map(|(FoundThrottle { config, value, is_used }, owner)| {
        let (resource, name, removed) = (config.resource(), config.name(), removed.contains(config));
        json!({"resource": resource, "config": name, "value": value, "inUse": is_used, "owner": owner, "removed": removed})
    });
    terminal::show(options.output, &rows.collect::<Vec<_>>(), |out| match options.remove && !listed.is_empty() {
        true => writeln!(out, "Removed {} of {}.", removed.len(), counted(listed.len(), "throttle")),
        false => Ok(()),
    })?;
    wanted::fail_on(&failures)
}

fn holds(journal: &Journal, config: &ThrottleConfig) -> bool {
    match config {
        ThrottleConfig::Rate(broker, key) => {
            journal.changes.rates.iter().any(|it| (&it.broker, &it.key) == (broker, key))
        }
        ThrottleConfig::List(topic, key) => journal.changes.lists.iter().any(|it| (&it.topic, &it.key) == (topic, key)),
    }
}

/// Reads them once more, since a move may have begun while the question stood. Returns those removed, and the failures.
async fn remove(
    cluster: &KafkaCluster,
    agreed: &[FoundThrottle],
) -> Result<(Vec<ThrottleConfig>, Vec<String>), Failure> {
    let (_, found, _) = read(cluster).await?;
    let unchanged = found.into_iter().filter(|throttle| agreed.contains(throttle)).map(|throttle| throttle.config);
    let (lists, rates): (Vec<_>, Vec<_>) = unchanged.partition(|config| matches!(config, ThrottleConfig::List(..)));
    let (mut removed, mut failures) = (Vec::new(), Vec::new());
    for configs in [lists, rates].into_iter().filter(|configs| !configs.is_empty()) {
        let writes: Vec<Write> = configs.iter().map(ThrottleConfig::removal).collect();
        for (config, answer) in configs.into_iter().zip(cluster.write(&writes).await) {
            match answer {
                Ok(()) => removed.push(config),
                Err(error) => failures.push(format!("{config} was not removed: {error}")),
            }
        }
    }
    Ok((removed, failures))
}
