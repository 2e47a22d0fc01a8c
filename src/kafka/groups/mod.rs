//! Consumer lag and group state, as a client sees them. The client has no group id, so it can neither join nor commit.

mod native;

use std::{
    collections::{BTreeSet, HashMap},
    time::{Duration, Instant},
};

use rdkafka::{
    Offset, TopicPartitionList,
    consumer::{BaseConsumer, Consumer},
};

use self::native::Group;
use super::{
    client::{self, Context, LazyClient},
    errors::quoted,
};
use crate::{
    lock::locked,
    model::{ids::some_of, rules::Patterns, settings::GateSource, signals::Reading},
};

/// For one reading as a whole.
const TIME_ALLOWED: Duration = Duration::from_secs(5);
const MAX_GROUPS: usize = 2000;

type Client = BaseConsumer<Context>;

impl client::Client for Client {
    const SETTINGS: &[(&str, &str)] = &[("isolation.level", "read_uncommitted")];

    fn native(&self) -> &rdkafka::client::Client<Context> {
        self.client()
    }
}

pub struct Groups(pub LazyClient<Client>);

impl Groups {
    pub async fn read(&self, source: &GateSource) -> Result<Reading, String> {
        let (patterns, measure): (_, Measure) = match source {
            GateSource::ConsumerLag(patterns) => (patterns.clone(), worst_lag),
            GateSource::RebalancingGroups(patterns) => (patterns.clone(), count_rebalancing),
            _ => return Err("this gate is not about consumer groups".into()),
        };
        let reading = self.0.with(move |client| read_with(client, &patterns, measure)).await;
        reading.map_err(|why| format!("cannot read consumer groups at {}: {why}", self.0.bootstrap))
    }
}

type Measure = fn(&Client, &[Group], Instant) -> Result<Reading, String>;

fn read_with(client: &Client, patterns: &Patterns, measure: Measure) -> Result<Reading, String> {
    let deadline = Instant::now() + TIME_ALLOWED;
    serve_events(client);
    locked(&client.context().last_error).take();
    let listed = native::list(client.client(), deadline).map_err(|why| {
        serve_events(client);
        locked(&client.context().last_error).take().map_or_else(|| why.clone(), |cause| format!("{why} ({cause})"))
    });
    let mut groups = listed?;
    groups.retain(|group| patterns.matches(&group.name));
    groups.sort_by(|a, b| a.name.cmp(&b.name));
    let wanted = some_of(patterns.expressions());
    match groups.len() {
        0 => Ok(Reading::Missing(format!("no consumer group matches {wanted}"))),
        1..=MAX_GROUPS => measure(client, &groups, deadline),
        many => Err(format!("{many} groups match {wanted}, and the limit is {MAX_GROUPS}; name fewer")),
    }
}

/// Hands the client its token when it asks, and takes its reports of errors.
fn serve_events(client: &Client) {
    const MAX_EVENTS: usize = 1000;
    for _ in 0..MAX_EVENTS {
        if client.poll(Duration::from_millis(10)).is_none() {
            break;
        }
    }
}

fn count_rebalancing(_: &Client, groups: &[Group], _: Instant) -> Result<Reading, String> {
    let busy: Vec<_> = groups.iter().filter(|group| group.is_rebalancing).map(|group| quoted(&group.name)).collect();
    let source = if busy.is_empty() { "no group".to_owned() } else { format!("group {}", some_of(&busy)) };
    Ok(Reading::Value { value: busy.len() as f64, source })
}

/// Commits are read before the ends of the logs, so a lag is never understated.
fn worst_lag(client: &Client, groups: &[Group], deadline: Instant) -> Result<Reading, String> {
    let mut commits = native::commits(client.client(), groups, deadline).map_err(|why| {
        if why.contains("authorization") {
            format!("{why}; grant Evenkeel's user the ACL Describe on the groups")
        } else {
            why
        }
    })?;
    commits.retain(|(_, commits)| !commits.is_empty());
    commits.sort_by(|a, b| b.0.cmp(&a.0));
    let partitions =
        commits.iter().flat_map(|(_, commits)| commits).map(|it| (it.topic.as_str(), it.partition)).collect();
    let ends = log_ends(client, &partitions, deadline)?;
    let lag = |commit: &native::Commit| {
        let end = ends.get(&(commit.topic.clone(), commit.partition));
        end.map(|end| end.saturating_sub(commit.offset).max(0) as f64).ok_or_else(|| {
            format!("the leader of {}-{} did not tell where its log ends", quoted(&commit.topic), commit.partition)
        })
    };
    let mut worst = None;
    for (group, commits) in &commits {
        let total = commits.iter().map(lag).sum::<Result<f64, _>>()?;
        if worst.is_none_or(|(most, _)| total >= most) {
            worst = Some((total, group));
        }
    }
    Ok(match worst {
        Some((value, group)) => Reading::Value { value, source: format!("group {}", quoted(group)) },
        None => {
            let names = some_of(groups.iter().map(|group| quoted(&group.name)));
            Reading::Missing(format!("no offset is committed yet by {names}"))
        }
    })
}

fn log_ends(
    client: &Client,
    partitions: &BTreeSet<(&str, i32)>,
    deadline: Instant,
) -> Result<HashMap<(String, i32), i64>, String> {
    if partitions.is_empty() {
        return Ok(HashMap::new());
    }
    let mut asked = TopicPartitionList::new();
    for &(topic, partition) in partitions {
        asked.add_partition(topic, partition).set_offset(Offset::End).map_err(|error| error.to_string())?;
    }
    // Leaders change all the time while a plan runs. A refusal makes the client look them up again.
    const PAUSE: Duration = Duration::from_millis(200);
    let answered = loop {
        let left = deadline.saturating_duration_since(Instant::now());
        match client.offsets_for_times(asked.clone(), left) {
            Ok(answered) if left < 2 * PAUSE || answered.elements().iter().all(|end| end.error().is_ok()) => {
                break answered;
            }
            Err(error) if Instant::now() + 2 * PAUSE > deadline => {
                return Err(format!("the ends of the logs: {error}"));
            }
            _ => std::thread::sleep(PAUSE),
        }
    };
    let ends = answered.elements().into_iter().filter_map(|end| match (end.error(), end.offset()) {
        (Ok(()), Offset::Offset(offset)) => Some(((end.topic().to_owned(), end.partition()), offset)),
        _ => None,
    });
    Ok(ends.collect())
}
