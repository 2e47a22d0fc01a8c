//! Thousands of partitions that hold next to nothing, where the number of moves is all that counts.

use std::collections::BTreeMap;
use std::time::Duration;

use evenkeel_e2e::admin::{FOLLOWER_REPLICAS, LEADER_REPLICAS, Resource};
use evenkeel_e2e::figures::{Figure, Figures};
use evenkeel_e2e::prelude::*;
use jiff::Timestamp;

use super::cluster::{Cluster, Job, spec};
use super::options::{self, Variant};
use super::runs::{Run, Waiting};

const PARTITIONS: usize = 2000;
const MINUTE: Duration = seconds(60);

pub fn drain(lab: &Lab) -> Result<()> {
    let variants = options::variants("apply,operator")?;
    let pairs = [[3, 0], [1, 3], [3, 2], [0, 3], [3, 1], [2, 3]];
    let cluster = prepare(lab, 4, &pairs, Job::Drain(3))?;
    let (mut figures, plain) = (Figures::default(), plain_seconds(&cluster)?);
    if plain.is_some() {
        println!(
            "  the same with the lists of kafka-reassign-partitions --throttle: {:.1} s",
            listed_seconds(&cluster)?
        );
    }
    let at_most = plain.map(|plain| 3.0 * plain);
    for variant in variants {
        let name = format!("small-moves-{}", variant.name());
        let mut waiting = (variant == Variant::Operator).then(|| cluster.operator(None)).transpose()?;
        let (run, end) = match &mut waiting {
            None => (cluster.apply(&name, |_| Ok(()))?, "time to exit"),
            Some(waiting) => (cluster.approve(&name, waiting)?, "time until the plan is complete"),
        };
        figures.heading(&format!("2,000 small moves, {}", variant.name()));
        figures.row(Figure { name: "time to drain", unit: "s", evenkeel: run.done.as_secs_f64(), plain, at_most });
        figures.row(Figure { name: end, unit: "s", evenkeel: run.ended.as_secs_f64(), plain, at_most: None });
        if let Some(waiting) = waiting {
            judge_writes(&mut figures, waiting, &run)?;
        }
        cluster.restore()?;
    }
    figures.finish()
}

pub fn demote(lab: &Lab) -> Result<()> {
    // Both brokers hold every partition, so the plan has nothing to copy.
    let cluster = prepare(lab, 2, &[[1, 0]], Job::Demote(1))?;
    let (mut figures, plain) = (Figures::default(), plain_seconds(&cluster)?);
    let run = cluster.apply("leaders-apply", |_| Ok(()))?;
    figures.heading("2,000 leaders, apply");
    let (done, ended) = (run.done.as_secs_f64(), run.ended.as_secs_f64());
    figures.row(Figure { name: "time to demote", unit: "s", evenkeel: done, plain, at_most: Some(10.0) });
    figures.row(Figure { name: "time to exit", unit: "s", evenkeel: ended, plain, at_most: None });
    figures.finish()
}

/// The partitions are on these pairs of brokers in turn, with one record each.
fn prepare<'a>(lab: &'a Lab, brokers: BrokerId, pairs: &[[BrokerId; 2]], job: Job) -> Result<Cluster<'a>> {
    let topics = options::topics(PARTITIONS)?;
    let (kafka, each) = (lab.own_kafka(spec(brokers))?, PARTITIONS / topics);
    let (traffic, mut pairs) = (Traffic::start(&kafka)?, pairs.iter().cycle().map(Vec::from));
    for topic in (0..topics).map(|index| format!("small-{index}")) {
        kafka.admin().create_topic(&topic, &pairs.by_ref().take(each).collect::<Vec<_>>(), &[])?;
        traffic.fill(&topic, vec![KIB; each])?;
    }
    drop(traffic);
    let cluster = Cluster::new(lab, kafka, job, &[])?;
    cluster.warm_up()?;
    Ok(cluster)
}

fn plain_seconds(cluster: &Cluster) -> Result<Option<f64>> {
    if !options::wants_plain() {
        return Ok(None);
    }
    let targets = cluster.targets()?;
    let seconds = cluster.plain(&targets)?.done.as_secs_f64();
    println!("\n  plain: {} partitions in {seconds:.1} s", targets.len());
    cluster.restore()?;
    Ok(Some(seconds))
}

/// What the lists alone cost the brokers. No rate is set, so they hold no copy back.
fn listed_seconds(cluster: &Cluster) -> Result<f64> {
    const KEYS: [&str; 2] = [LEADER_REPLICAS, FOLLOWER_REPLICAS];
    let (admin, targets) = (cluster.admin(), cluster.targets()?);
    let mut lists = BTreeMap::<_, [Vec<String>; 2]>::new();
    for (id @ (topic, partition), old) in &admin.layout()? {
        let [leaders, followers] = lists.entry(topic.clone()).or_default();
        leaders.extend(old.iter().map(|broker| format!("{partition}:{broker}")));
        followers
            .extend(targets[id].iter().filter(|it| !old.contains(it)).map(|broker| format!("{partition}:{broker}")));
    }
    for (topic, lists) in &lists {
        let [leaders, followers] = lists.each_ref().map(|list| list.join(","));
        admin.alter_configs(&Resource::topic(topic), &[(KEYS[0], Some(&leaders)), (KEYS[1], Some(&followers))])?;
    }
    let seconds = cluster.plain(&targets)?.done.as_secs_f64();
    lists.keys().try_for_each(|topic| admin.alter_configs(&Resource::topic(topic), &KEYS.map(|key| (key, None))))?;
    cluster.restore()?;
    Ok(seconds)
}

fn judge_writes(figures: &mut Figures, mut waiting: Waiting, run: &Run) -> Result<()> {
    // A shorter run would leave out some of a minute's renewals of the Leases.
    let rest = Duration::try_from((run.start + MINUTE).duration_since(Timestamp::now())).unwrap_or_default();
    holds_for(rest, "the operator runs", || waiting.operator.check_alive())?;
    let writes = waiting.namespace.writes()?;
    let mut by_resource = BTreeMap::<_, usize>::new();
    for write in writes.iter().filter(|write| (run.start..run.start + run.ended).contains(&write.at)) {
        *by_resource.entry(&write.resource).or_default() += 1;
    }
    ensure!(!by_resource.is_empty(), "the audit log shows no write of the operator's");
    let mut row = |name: &str, count: usize, at_most| {
        figures.row(Figure { name, unit: "writes", evenkeel: count as f64, plain: None, at_most });
    };
    row("to the API server, during the plan", by_resource.values().sum(), None);
    by_resource.iter().for_each(|(resource, count)| row(&format!("  {resource}"), *count, None));
    let minute_from = |first: usize| writes[first..].partition_point(|write| write.at < writes[first].at + MINUTE);
    row("to the API server, most in any 60 s", (0..writes.len()).map(minute_from).max().unwrap_or(0), Some(100.0));
    Ok(())
}
