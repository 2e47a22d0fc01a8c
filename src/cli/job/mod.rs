//! What `plan` and `apply` are asked to do: all that is due, or one job and no other move.

mod flags;

use std::collections::BTreeSet;

use serde::Serialize;

pub use self::flags::JobFlags;
use super::{Failure, wanted};
use crate::{
    control::{
        review::rules_digest,
        search::{checked_plan, leaving_alone},
    },
    load::{
        assess,
        problems::{problems_of, real_leaders},
        unmatched::unmatched_rules,
        unmet::unmet_rules,
    },
    model::{
        ids::{BrokerId, PartitionId, TopicName, digest, some_of},
        plan::{Assignment, Horizon, Kind, Move, Plan, PlanRequest, Purpose},
        rules::Rules,
        settings::Settings,
        snapshot::{Partition, Snapshot, Storage, Topic},
    },
    planner::{forecast, given},
};

#[derive(Default, Serialize)]
pub struct Job {
    pub task: Task,
    /// The brokers that flags name.
    pub drain: BTreeSet<BrokerId>,
    pub demote: BTreeSet<BrokerId>,
    /// If there are any, no other moves.
    pub topics: BTreeSet<TopicName>,
    /// Brokers that are supposed to be lost.
    pub lost: BTreeSet<BrokerId>,
}

#[derive(Default, Serialize)]
pub enum Task {
    #[default]
    Everything,
    Drain,
    Demote,
    Factor,
    Repair,
    Reassignment {
        assignments: Vec<Assignment>,
        balances: bool,
    },
    /// The moves of a plan that was saved.
    Reviewed(Kind, Vec<Move>),
    /// With the moves that give these brokers their leadership back. Those dwindle, and so do not tell the job.
    Release(BTreeSet<BrokerId>, #[serde(skip)] Vec<Move>),
}

impl Job {
    pub fn of(task: Task) -> Self {
        Self { task, ..Self::default() }
    }

    /// Also adds to the rules what the plan was made for, as flags would.
    pub fn reviewed(Plan { kind, moves, drains, demotes, .. }: Plan, rules: &mut Rules) -> Self {
        rules.drain.extend(&drains);
        rules.demote.extend(&demotes);
        Self {
            drain: BTreeSet::from_iter(drains),
            demote: BTreeSet::from_iter(demotes),
            ..Self::of(Task::Reviewed(kind, moves))
        }
    }

    fn is_everything(&self) -> bool {
        matches!(self.task, Task::Everything) && self.topics.is_empty()
    }

    /// An unfinished plan is resumed only by a run with the same.
    pub fn digest(&self, rules: &Rules) -> String {
        if self.is_everything() { rules_digest(rules) } else { digest(&(rules, self)) }
    }

    /// A mistyped name would pass for a job that is done. `once_seen` are brokers that may have been removed since.
    pub fn check(&self, snapshot: &Snapshot, rules: &Rules, once_seen: &BTreeSet<BrokerId>) -> Result<(), Failure> {
        wanted::check_known("--drain", &(&self.drain - once_seen), snapshot)?;
        wanted::check_known("--demote", &self.demote, snapshot)?;
        for name in &self.topics {
            let problem = match snapshot.topic(name) {
                None => "is not a topic of this cluster; give each by its whole name",
                Some(_) if rules.pinned_topics.matches(name) => "is in topics.pinned, and so is never moved",
                Some(topic) if topic.storage == Storage::Shared && matches!(self.task, Task::Factor) => {
                    "is on shared storage, which has no replication factor to change"
                }
                Some(topic) if topic.constraints.is_some() && matches!(self.task, Task::Factor) => {
                    "has its replication factor from confluent.placement.constraints"
                }
                Some(topic) if topic.fixed().is_some() => "is never moved; `evenkeel explain` says why",
                Some(_) => continue,
            };
            return Err(Failure::Input(format!("--topic: {name} {problem}")));
        }
        wanted::check_ids(snapshot, rules, once_seen)
    }

    /// Whether traffic could change which moves it makes.
    pub fn follows_traffic(&self, plan: &Plan) -> bool {
        matches!(self.task, Task::Everything) && only_evens_leaders(plan)
    }

    pub fn plan(&self, snapshot: &Snapshot, settings: &Settings) -> Result<Plan, Failure> {
        let rules = &settings.rules;
        let request = |kind| PlanRequest {
            lost: &dead_and_drained(snapshot, rules) | &self.lost,
            left_alone: self.left_alone(snapshot),
            ..PlanRequest::new(kind, &settings.execution)
        };
        let search =
            |rules: &Rules, request: PlanRequest| checked_plan(snapshot, rules, &request).map_err(Failure::because);
        let refused = |refusal: given::Refusal| Failure::Input(format!("nothing was changed: {refusal}"));
        let mut plan = match &self.task {
            Task::Everything => all_that_is_due(snapshot, rules, request(Kind::Balance))?,
            Task::Drain => search(&self.without_other_drains(rules), request(Kind::Drain))?,
            Task::Demote => search(rules, request(Kind::Demote))?,
            Task::Repair => search(rules, request(Kind::Repair))?,
            Task::Factor => {
                search(rules, PlanRequest { conforms: &[Purpose::ReplicationFactor], ..request(Kind::Conform) })?
            }
            Task::Release(_, moves) => given::priced(snapshot, rules, &request(Kind::Release), moves.clone()),
            Task::Reviewed(kind, moves) => {
                let moves = given::reviewed(snapshot, rules, moves).map_err(refused)?;
                given::checked(snapshot, rules, &request(*kind), moves).map_err(refused)?
            }
            Task::Reassignment { assignments, balances } => {
                let own: Vec<_> = assignments.iter().filter(|it| self.covers(&it.partition.topic)).cloned().collect();
                let mut moves = given::assigned(snapshot, rules, &own).map_err(refused)?;
                if *balances {
                    let (after, mut request) =
                        (forecast(snapshot, rules, Horizon::Lasting, &moves), request(Kind::Balance));
                    request.left_alone.extend(own.into_iter().map(|assignment| assignment.partition));
                    moves.extend(checked_plan(&after, rules, &request).map_err(Failure::because)?.moves);
                }
                let kind = if *balances { Kind::Balance } else { Kind::Conform };
                given::checked(snapshot, rules, &request(kind), moves).map_err(refused)?
            }
        };
        let promised = self.promised(rules).filter(|_| self.topics.is_empty()).unwrap_or_default();
        (plan.drains, plan.demotes) = (Vec::from_iter(promised.drain), Vec::from_iter(promised.demote));
        plan.warnings.extend(self.left_out(snapshot));
        plan.problems = problems_of(snapshot, rules);
        let problems = plan.problems.iter().map(|problem| format!("The cluster is not healthy: {problem}."));
        let of_cluster = snapshot.warnings.iter().chain(&snapshot.advise_only).cloned().chain(real_leaders(snapshot));
        for warning in problems.chain(of_cluster).chain(unmatched_rules(snapshot, rules)) {
            if !plan.warnings.contains(&warning) {
                plan.warnings.push(warning);
            }
        }
        Ok(plan)
    }

    /// What `--topic` keeps the job from doing.
    fn left_out(&self, snapshot: &Snapshot) -> Option<String> {
        let (what, left) = match &self.task {
            Task::Reassignment { assignments, .. } => {
                let skipped = assignments.iter().map(|it| &it.partition).filter(|id| !self.covers(&id.topic));
                ("skips these entries of the file", some_of(skipped))
            }
            _ => {
                let stays = |topic: &&Topic| {
                    !self.covers(&topic.name)
                        && topic.partitions.iter().flat_map(|it| &it.replicas).any(|id| self.drain.contains(id))
                };
                (
                    "leaves these topics on a drained broker",
                    some_of(snapshot.topics.iter().filter(stays).map(|it| &it.name)),
                )
            }
        };
        (!left.is_empty()).then(|| format!("--topic {what}: {left}."))
    }

    fn covers(&self, topic: &str) -> bool {
        self.topics.is_empty() || self.topics.contains(topic)
    }

    fn left_alone(&self, snapshot: &Snapshot) -> BTreeSet<PartitionId> {
        // The policy may demote other brokers too.
        let is_of_the_job = |partition: &Partition| {
            let mut leaders = partition.leader().into_iter().chain(partition.replicas.first().copied());
            !matches!(self.task, Task::Demote) || leaders.any(|id| self.demote.contains(&id))
        };
        let others = snapshot.partitions().filter(|(topic, it)| !self.covers(&topic.name) || !is_of_the_job(it));
        others.map(|(topic, partition)| PartitionId::new(&topic.name, partition.partition)).collect()
    }

    /// What the policy drains still takes nothing new.
    fn without_other_drains(&self, rules: &Rules) -> Rules {
        Rules { drain_log_dirs: BTreeSet::new(), ..leaving_alone(rules, &(&rules.drain - &self.drain)) }
    }

    /// One sentence for each part of the job that the plan will not do.
    pub fn not_planned(&self, plan: &Plan, snapshot: &Snapshot, rules: &Rules) -> Vec<String> {
        if self.is_everything() {
            let unmet = unmet_rules(snapshot, rules).into_iter().map(|rule| rule.to_string());
            return unmet.chain(wanted::undrained_by(plan, snapshot, rules)).collect();
        }
        if rules.max_bytes_per_plan.is_some() && plan.moves.iter().any(Move::copies) {
            return Vec::new();
        }
        let left = self.not_done(&forecast(snapshot, rules, Horizon::Lasting, &plan.moves), rules);
        left.into_iter().map(|sentence| format!("after this plan, {sentence}")).collect()
    }

    /// The rules that hold once the job is done.
    fn promised(&self, rules: &Rules) -> Option<Rules> {
        let only = Rules { pinned_topics: rules.pinned_topics.clone(), ..Rules::default() };
        Some(match &self.task {
            Task::Everything | Task::Reassignment { balances: true, .. } => rules.clone(),
            Task::Drain | Task::Demote | Task::Reviewed(..) => {
                Rules { drain: self.drain.clone(), demote: self.demote.clone(), ..only }
            }
            Task::Factor => {
                let (replication_factor, exclude) = (rules.replication_factor.clone(), &rules.exclude | &rules.drain);
                Rules { replication_factor, exclude, ..only }
            }
            Task::Repair | Task::Reassignment { .. } | Task::Release(..) => return None,
        })
    }

    /// One sentence for each part of the job that the cluster does not show as done.
    pub fn not_done(&self, snapshot: &Snapshot, rules: &Rules) -> Vec<String> {
        if let Task::Release(_, moves) = &self.task {
            let leads =
                |step: &&Move| snapshot.find(&step.id()).is_none_or(|(_, it)| it.leader() == step.to.first().copied());
            let left = some_of(moves.iter().filter(|step| !leads(step)).map(Move::id));
            return Vec::from_iter((!left.is_empty()).then(|| format!("the old leader does not lead {left}")));
        }
        let Some(promised) = self.promised(rules) else { return Vec::new() };
        if self.topics.is_empty() {
            return wanted::not_done(snapshot, &promised);
        }
        let topics = snapshot.topics.iter().filter(|topic| self.covers(&topic.name)).cloned().collect();
        wanted::not_done(&Snapshot::new(snapshot.brokers.clone(), topics), &promised)
    }
}

fn all_that_is_due(snapshot: &Snapshot, rules: &Rules, request: PlanRequest) -> Result<Plan, Failure> {
    let plan = checked_plan(snapshot, rules, &request).map_err(Failure::because)?;
    if snapshot.has_only_recent_traffic() { with_recent_traffic(plan, snapshot, rules, request) } else { Ok(plan) }
}

/// Whether a plan that changes leaders for traffic could take its place.
fn only_evens_leaders(plan: &Plan) -> bool {
    let evens = |it: &Move| matches!(it.serves, Purpose::Goal(_) | Purpose::PreferredLeader);
    plan.moves.iter().all(|planned| !planned.copies() && evens(planned))
}

/// A short sample moves leaders, and no data. It is rough, so only a goal beyond its trigger calls for a plan.
fn with_recent_traffic(
    mut plan: Plan,
    snapshot: &Snapshot,
    rules: &Rules,
    request: PlanRequest,
) -> Result<Plan, Failure> {
    let loads = assess(snapshot, rules, Horizon::Recent).goals;
    let hot: Vec<_> = loads.iter().filter(|load| load.triggered && load.goal.needs_metrics()).collect();
    // Leaders that are evened by their count alone could make a hotspot.
    let is_due = !plan.moves.is_empty() || hot.iter().any(|load| load.goal.follows_leaders());
    if only_evens_leaders(&plan) && is_due {
        let request = PlanRequest { kind: Kind::Leadership, horizon: Horizon::Recent, ..request };
        return checked_plan(snapshot, rules, &request).map_err(Failure::because);
    }
    plan.advice.extend(hot.iter().map(|load| {
        let cure = match load.goal.follows_leaders() {
            true => "Plan again after this plan has run, to move leaders for it",
            false => "Only copies can even that, and they need Prometheus's history or --sample-for 1h",
        };
        format!("{}: {}. {cure}.", load.goal, load.describe_skew())
    }));
    Ok(plan)
}

/// Their partitions are a replica short, so draining them is a repair. One that only we cannot reach is not dead.
fn dead_and_drained(snapshot: &Snapshot, rules: &Rules) -> BTreeSet<BrokerId> {
    let is_dead = |id: &BrokerId| snapshot.broker(*id).is_none_or(|broker| broker.down && !broker.unreachable);
    rules.drain.iter().copied().filter(is_dead).collect()
}

#[cfg(test)]
mod tests;
