//! The planner, judged by the checker, by the assessment of the cluster afterwards, and by brute force.

mod brute_force;
mod budgets;
mod churn;
mod failover;
mod in_flight;
mod log_dirs;
mod lumpy;
mod properties;
mod restrictions;
mod risks;
mod rules;
mod shares;
mod situations;
mod storage;
mod vendors;

use super::{forecast::forecast, plan};
use crate::{
    load::{Assessment, assess},
    model::{
        ids::BrokerId,
        plan::{Horizon, Kind, Plan, PlanRequest},
        rules::{Band, Goal, Patterns, Rules},
        settings::Execution,
        snapshot::{Broker, Partition, Snapshot, Topic},
        units::{Bytes, GIB, MIB, Rate},
    },
    planner::check::check,
};

/// One broker for each letter, which is its rack; `-` is no rack.
fn brokers(racks: &str) -> Vec<Broker> {
    let broker = |(id, rack): (i32, char)| Broker::new(BrokerId(id), (rack != '-').then(|| rack.to_string().into()));
    (0..).zip(racks.chars()).map(broker).collect()
}

fn ids<C: FromIterator<BrokerId>>(ids: &[i32]) -> C {
    ids.iter().copied().map(BrokerId).collect()
}

/// A partition of this many GiB with no traffic.
fn sized(replicas: &[i32], gib: u64) -> Partition {
    busy(replicas, gib, 0.0, 0.0)
}

/// Traffic is in MiB a second.
fn busy(replicas: &[i32], gib: u64, written: f64, read: f64) -> Partition {
    Partition {
        replicas: ids(replicas),
        size_bytes: Some(Bytes(gib * GIB)),
        bytes_in_per_sec: Some(Rate(written * MIB as f64)),
        bytes_out_per_sec: Some(Rate(read * MIB as f64)),
        ..Partition::default()
    }
}

fn topic(name: &str, partitions: impl IntoIterator<Item = Partition>) -> Topic {
    let numbered = (0..).zip(partitions).map(|(partition, rest)| Partition { partition, ..rest });
    Topic::new(name.into(), numbered.collect())
}

fn cluster(racks: &str, partitions: impl IntoIterator<Item = Partition>) -> Snapshot {
    Snapshot::new(brokers(racks), vec![topic("t", partitions)])
}

fn patterns(pattern: &str) -> Patterns {
    crate::model::rules::PatternCompiler::default().compile(&[pattern]).unwrap()
}

fn only(goals: &[Goal]) -> Rules {
    Rules { goals: goals.iter().map(|&goal| (goal, Band::default_for(goal))).collect(), ..Rules::default() }
}

fn draining(brokers: &[i32]) -> Rules {
    Rules { drain: ids(brokers), ..Rules::default() }
}

fn request(kind: Kind) -> PlanRequest {
    PlanRequest::new(kind, &Execution::default())
}

/// A plan that the checker accepts, and the cluster after it.
#[track_caller]
fn run(snapshot: &Snapshot, rules: &Rules, request: &PlanRequest) -> (Plan, Snapshot) {
    let plan = plan(snapshot, rules, request).unwrap();
    assert_eq!(check(snapshot, rules, request, &plan), Ok(()), "{plan:#?}");
    let after = forecast(snapshot, rules, request.horizon, &plan.moves);
    (plan, after)
}

#[track_caller]
fn balance(snapshot: &Snapshot, rules: &Rules) -> (Plan, Snapshot) {
    run(snapshot, rules, &request(Kind::Balance))
}

fn judged(snapshot: &Snapshot, rules: &Rules) -> Assessment {
    assess(snapshot, rules, Horizon::Lasting)
}

/// Each broker's load in one goal, whether or not it is noise.
fn loads(snapshot: &Snapshot, goal: Goal) -> Vec<f64> {
    let cluster = crate::load::brokers::BrokerLoads::new(snapshot, &Rules::default(), Horizon::Lasting);
    cluster.loads.iter().map(|load| load[goal as usize]).collect()
}

/// The racks of a partition's replicas, sorted.
fn racks(snapshot: &Snapshot, partition: &Partition) -> String {
    let rack = |&id: &BrokerId| snapshot.broker(id).and_then(|broker| broker.rack.as_deref()).unwrap_or("-");
    let mut racks: Vec<_> = partition.replicas.iter().map(rack).collect();
    racks.sort_unstable();
    racks.concat()
}

#[track_caller]
fn assert_says(lines: &[String], words: &[&str]) {
    assert!(lines.iter().any(|line| words.iter().all(|word| line.contains(word))), "{words:?} is not in {lines:#?}");
}
