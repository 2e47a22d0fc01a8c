//! Finds which series are each broker's, so that no controller's and no other cluster's are ever counted.

mod contest;
mod fingerprint;
mod former;
mod rules;
#[cfg(test)]
mod tests;
mod tie;

use std::collections::{BTreeMap, BTreeSet};

pub use self::tie::Tie;
use self::{
    contest::{Contest, MARGIN, Outcome, succeeds},
    fingerprint::Sample,
    rules::{HOST_LABELS, ID_LABELS, ID_SERIES, POD_LABELS, Rule},
};
use super::{
    answer::{Labels, Row},
    client::Client,
    dialect::Names,
    promql::{one_of, quote, range},
    targets::{Target, origin},
};
use crate::{
    engine::ports::MetricsError,
    model::{
        ids::{BrokerId, some_of},
        prometheus::PrometheusConnection,
        snapshot::{Snapshot, Topic},
    },
};

/// Kept in every query where the brokers share them, so that a cluster which is gone from the present cannot show in
/// the history.
const CLUSTER_LABELS: [&str; 4] = ["namespace", "kubernetes_namespace", "strimzi_io_cluster", "cluster"];

/// The seconds of log sizes that are compared with Kafka's, and how many of them may be later than Kafka's.
const SIZES_OVER: u64 = 5 * 60;
const SIZES_AFTER: i64 = 2 * 60;

#[derive(Clone, Debug, PartialEq)]
pub struct Mapping {
    /// The way that was found, in words.
    pub rule: String,
    /// Each target's logs were compared with its broker's replicas.
    pub verified: bool,
    pub tie: Tie,
    /// The label whose value tells the brokers apart.
    pub key: String,
    /// They select the brokers' series and nothing else.
    pub matchers: Vec<String>,
    brokers: BTreeMap<String, BrokerId>,
    labels: BTreeMap<BrokerId, Labels>,
}

/// What Prometheus has answered about its targets.
struct Evidence<'a> {
    sample: Sample<'a>,
    /// The series of the sample's logs, or else one for each target that has any log.
    logs: Vec<Row>,
    /// For each target, whether its log sizes are Kafka's.
    agree: Vec<Option<bool>>,
    id_series: Vec<Row>,
}

/// The live brokers that can lead or serve a partition. Their traffic must be known; an empty broker has none.
pub fn serving_brokers(snapshot: &Snapshot) -> Vec<BrokerId> {
    let in_sync: BTreeSet<_> = snapshot.partitions().flat_map(|(_, partition)| partition.isr()).collect();
    snapshot.live_brokers().map(|broker| broker.id).filter(|id| in_sync.contains(id)).collect()
}

impl Mapping {
    /// The broker of a series that [`Mapping::matchers`] selected.
    pub fn broker_of(&self, labels: &Labels) -> Option<BrokerId> {
        self.brokers.get(labels.get(&self.key)?).copied()
    }

    pub fn count_among(&self, brokers: &[BrokerId]) -> usize {
        brokers.iter().filter(|broker| self.labels.contains_key(broker)).count()
    }

    pub fn targets<'a>(&self, targets: &'a [Target]) -> BTreeMap<BrokerId, &'a Target> {
        let find = |labels: &Labels| targets.iter().find(|target| target.labels == *labels);
        self.labels.iter().filter_map(|(broker, labels)| Some((*broker, find(labels)?))).collect()
    }

    /// `earlier` is the last mapping. Its targets stay this cluster's when a burst of writes is ahead of their scrapes.
    pub async fn discover(
        (client, connection): (&Client, &PrometheusConnection),
        names: &Names,
        targets: &[Target],
        snapshot: &Snapshot,
        earlier: Option<&Self>,
        at: i64,
    ) -> Result<Self, MetricsError> {
        let (selector, sample) = (connection.selector.matchers(), Sample::of(snapshot));
        let id_series = ID_SERIES.map(|(name, _)| format!("{name}{{{}}}", selector.join(","))).join(" or ");
        let id_series = client.rows(&id_series, at).await?;
        let (mut logs, mut agree) = (Vec::new(), vec![None; targets.len()]);
        if let Some(log_size) = names.log_size.as_ref().filter(|_| !sample.is_empty()) {
            let sampled = log_size.select(&[selector, &sample.matchers()].concat());
            let then = snapshot.taken_at.map_or(at, |taken_at| at.min(taken_at.as_second() + SIZES_AFTER));
            let [low, high] = ["min", "max"].map(|end| format!("{end}_over_time({sampled}[{}])", range(SIZES_OVER)));
            logs = client.rows(&sampled, at).await?;
            agree = sample.sizes_agree(targets, &client.rows(&low, then).await?, &client.rows(&high, then).await?);
            // Other logs but none of ours is evidence too: of another cluster.
            if logs.is_empty() {
                logs = client
                    .rows(&format!("count without (topic,partition) ({})", log_size.select(selector)), at)
                    .await?;
            }
        }
        let was_ours = |target: &Target| {
            earlier.is_some_and(|it| it.tie == Tie::LogSizes && it.labels.values().any(|own| *own == target.labels))
        };
        agree.iter_mut().zip(targets).filter(|(_, target)| was_ours(target)).for_each(|(it, _)| *it = Some(true));
        Self::judge((snapshot, connection), targets, &Evidence { sample, logs, agree, id_series })
            .map_err(|why| MetricsError::Unusable(format!("in the {} series, {why}", names.title)))
    }

    fn judge(
        (snapshot, connection): (&Snapshot, &PrometheusConnection),
        targets: &[Target],
        evidence: &Evidence,
    ) -> Result<Self, String> {
        if let Some(mapping) = Self::by_ids_alone((snapshot, connection), targets, evidence) {
            return Ok(mapping);
        }
        let foreign = tie::foreign(targets, &evidence.agree, snapshot, connection);
        let is_foreign = |log: &&Row| {
            let origin = origin(&log.labels);
            foreign.iter().any(|at| targets[*at].sent(&origin))
        };
        let logs: Vec<_> = evidence.logs.iter().filter(|log| !is_foreign(log)).cloned().collect();
        let prints = (!logs.is_empty()).then(|| evidence.sample.compare(targets, &logs));
        let chosen =
            Self::choose(&Contest { snapshot, targets, prints: prints.as_ref() }, connection, evidence, &foreign);
        match foreign.first() {
            Some(&other) if foreign.len() == targets.len() => Err(format!(
                "the logs of {} have other sizes than Kafka reports, so they are another cluster's or not scraped \
                 lately. Scrape this cluster's brokers, or set prometheus.selector to their labels",
                targets[other].labels
            )),
            _ => chosen,
        }
    }

    /// AutoMQ labels every series with the ids of its cluster and broker, and shows a partition's log a minute late.
    fn by_ids_alone(
        (snapshot, connection): (&Snapshot, &PrometheusConnection),
        targets: &[Target],
        evidence: &Evidence,
    ) -> Option<Self> {
        let has_id = |target: &Target| {
            ID_LABELS.iter().filter_map(|it| target.labels.get(it)).any(|it| it.parse::<i32>().is_ok())
        };
        let mut named = targets.iter().filter(|target| target.labels.names_cluster(snapshot)).peekable();
        if !(snapshot.topics.iter().all(Topic::moves_freely) && named.peek().is_some() && named.all(has_id)) {
            return None;
        }
        Self::choose(&Contest { snapshot, targets, prints: None }, connection, evidence, &BTreeSet::new()).ok()
    }

    fn choose(
        contest: &Contest,
        connection: &PrometheusConnection,
        Evidence { agree, id_series, .. }: &Evidence,
        foreign: &BTreeSet<usize>,
    ) -> Result<Self, String> {
        let Contest { snapshot, targets, .. } = *contest;
        let mut rules = match &connection.broker_label {
            Some(label) => vec![Rule::given(label, targets)],
            None => [Rule::all(targets, snapshot, id_series), contest.by_replicas().into_iter().collect()]
                .into_iter()
                .flatten()
                .collect(),
        };
        keep_own_cluster(&mut rules, targets, snapshot);
        rules.iter_mut().for_each(|rule| rule.guesses.retain(|(target, _)| !foreign.contains(target)));
        let serving = serving_brokers(snapshot);
        let found = |outcome: &Outcome| serving.iter().filter(|id| outcome.chosen.contains_key(id)).count();
        let outcomes: Vec<_> = rules.iter().map(|rule| (rule, contest.settle(rule))).collect();
        let best = outcomes.iter().filter(|(_, outcome)| !outcome.chosen.is_empty()).reduce(|best, next| {
            let fits_better = found(&next.1) == found(&best.1) && next.1.mean_fit >= best.1.mean_fit + MARGIN;
            if found(&next.1) > found(&best.1) || fits_better { next } else { best }
        });
        let complete = best.is_some_and(|(_, outcome)| found(outcome) == serving.len());
        // A tie under a rule that is less sure than the one which worked says nothing.
        let mut surer = outcomes.iter().take_while(|it| best.is_none_or(|best| !std::ptr::eq(*it, best))).chain(best);
        if let Some((broker, a, b)) = surer.find_map(|(_, outcome)| outcome.tie).filter(|_| !complete) {
            return Err(two_clusters(broker, &targets[a], &targets[b]));
        }
        let (rule, outcome) = best.ok_or_else(|| no_match(&rules, targets, snapshot))?;
        let ours = outcome.chosen.iter().map(|(broker, target)| (*broker, &targets[*target])).collect();
        let sizes_agree = outcome.chosen.values().any(|target| agree[*target] == Some(true));
        let tie = tie::find(&ours, sizes_agree, snapshot, connection).ok_or_else(|| untied(&ours))?;
        let mut mapping = Self::scope(&ours, targets, tie)?;
        mapping.rule.clone_from(&rule.description);
        mapping.verified = contest.prints.is_some();
        mapping.matchers.extend_from_slice(connection.selector.matchers());
        Ok(mapping)
    }

    /// Prefers a pod's name, which outlives its address and so keeps its history.
    fn scope(ours: &BTreeMap<BrokerId, &Target>, all: &[Target], tie: Tie) -> Result<Self, String> {
        let Some((first_broker, first)) = ours.first_key_value() else { return Err("no broker was found".into()) };
        let is_ours = |target: &Target| ours.values().any(|own| own.labels == target.labels || succeeds(own, target));
        let is_shared = |(name, value): &(&str, &str)| ours.values().all(|own| own.labels.get(name) == Some(value));
        let shared: Vec<_> = first.labels.iter().filter(is_shared).collect();
        let with_key = |key: &str| {
            let value = |(broker, own): (&BrokerId, &&Target)| Some((own.labels.get(key)?.to_owned(), *broker));
            let brokers: BTreeMap<_, _> = ours.iter().filter_map(value).collect();
            if brokers.len() < ours.len() || !is_plain_name(key) {
                return None;
            }
            let mut kept: BTreeSet<_> = shared.iter().filter(|(name, _)| CLUSTER_LABELS.contains(name)).collect();
            let same_key = |other: &&Target| other.labels.get(key).is_some_and(|value| brokers.contains_key(value));
            for other in all.iter().filter(same_key).filter(|other| !is_ours(other)) {
                let differs = |(name, value): &&(&str, &str)| other.labels.get(name) != Some(value);
                let apart =
                    kept.iter().copied().chain(shared.iter().filter(|(n, _)| is_plain_name(n))).find(differs)?;
                kept.insert(apart);
            }
            let mut matchers = vec![one_of(key, brokers.keys())];
            matchers.extend(kept.iter().map(|(name, value)| format!("{name}={}", quote(value))));
            let labels = ours.iter().map(|(broker, own)| (*broker, own.labels.clone())).collect();
            Some(Self { rule: String::new(), verified: false, tie, key: key.to_owned(), matchers, brokers, labels })
        };
        let mut keys = POD_LABELS.into_iter().chain(HOST_LABELS).chain(first.labels.iter().map(|(name, _)| name));
        keys.find_map(with_key).ok_or_else(|| {
            format!(
                "no one label tells broker {first_broker}, at {}, from every other target. Set prometheus.selector",
                first.labels
            )
        })
    }
}

fn is_plain_name(label: &str) -> bool {
    label.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// Where some targets carry this cluster's id, as AutoMQ's do, no other target is considered.
fn keep_own_cluster(rules: &mut [Rule], targets: &[Target], snapshot: &Snapshot) {
    let has_id = |target: &Target| target.labels.names_cluster(snapshot);
    if targets.iter().any(has_id) {
        rules.iter_mut().for_each(|rule| rule.guesses.retain(|(target, _)| has_id(&targets[*target])));
    }
}

fn two_clusters(broker: BrokerId, a: &Target, b: &Target) -> String {
    let apart = |a: &Target, b: &Target| a.labels.without(|name| a.labels.get(name) == b.labels.get(name));
    format!(
        "both {} and {} could be broker {broker}, as when two clusters share a Prometheus. \
         Set prometheus.selector to the labels of this cluster",
        apart(a, b),
        apart(b, a)
    )
}

fn untied(ours: &BTreeMap<BrokerId, &Target>) -> String {
    format!(
        "{} could be any cluster's, since neither log sizes nor hosts tie them to this one. \
         Set prometheus.selector to the labels of this cluster",
        some_of(ours.values().take(1).map(|target| format!("{} and its like", target.labels)))
    )
}

fn no_match(rules: &[Rule], targets: &[Target], snapshot: &Snapshot) -> String {
    let seen = match targets {
        [] => return "no target was scraped lately. Check prometheus.selector and prometheus.dialect".into(),
        [first] => first.labels.to_string(),
        [first, rest @ ..] => format!("{} and {} more", first.labels, rest.len()),
    };
    let tried: Vec<_> = rules.iter().map(|rule| rule.description.as_str()).collect();
    format!(
        "no target matches broker {} and its replicas. Seen: {seen}. Tried: {}. \
         Check that these are this cluster's series, and set prometheus.brokerLabel",
        some_of(snapshot.brokers.iter().map(|broker| broker.id)),
        tried.join("; ")
    )
}
