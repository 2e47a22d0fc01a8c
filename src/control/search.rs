//! One search for a plan: what it is asked, and what it finds.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::verdict;
use crate::{
    model::{
        ids::{BrokerId, named},
        plan::{Kind, Move, Plan, PlanRequest},
        rules::Rules,
        snapshot::Snapshot,
        status::{Activity, Reason},
    },
    planner::{
        self, Impossible,
        check::{Violation, check},
    },
};

#[derive(Debug, thiserror::Error)]
pub enum PlanError {
    #[error(transparent)]
    Impossible(#[from] Impossible),
    #[error("the checker has refused the plan, which is a bug in Evenkeel: {0}")]
    Rejected(#[from] Violation),
}

/// No plan of the search reaches a user or a cluster without passing the checker.
pub fn checked_plan(snapshot: &Snapshot, rules: &Rules, request: &PlanRequest) -> Result<Plan, PlanError> {
    let plan = planner::plan(snapshot, rules, request)?;
    check(snapshot, rules, request, &plan)?;
    Ok(plan)
}

pub struct Search {
    pub rules: Rules,
    pub request: PlanRequest,
    /// No copy is planned if changes of leader alone would do.
    pub tries_leaders_first: bool,
    /// The moves of a release, which only need their price.
    pub given: Option<Vec<Move>>,
}

#[derive(Default)]
pub struct Found {
    pub plan: Option<Plan>,
    pub blockers: Blockers,
}

/// Why work that is due has no plan.
#[derive(Clone, Default)]
pub struct Blockers {
    pub obstacle: Option<Activity>,
    pub blocked_drains: BTreeMap<BrokerId, String>,
}

/// A search that found nothing. It is not repeated within one interval, unless its question changes.
pub struct EmptySearch {
    pub question: Question,
    pub at: Timestamp,
    pub blockers: Blockers,
}

#[derive(PartialEq)]
pub struct Question {
    pub rules_digest: String,
    pub brokers: BTreeSet<BrokerId>,
    pub live: BTreeSet<BrokerId>,
    pub set_aside: usize,
    pub faults: usize,
    /// Other work leaves fewer partitions to plan with.
    pub has_moves: bool,
    pub blocked_moves: usize,
    pub pending: BTreeSet<Kind>,
}

impl Blockers {
    pub fn because(obstacle: Activity) -> Self {
        Self { obstacle: Some(obstacle), ..Self::default() }
    }

    /// Keeps the obstacle that matters most: one that needs a person, then one that will pass, then a limit.
    pub fn merge(&mut self, other: Self) {
        let rank = |activity: &Activity| (!activity.reason.needs_person(), activity.reason == Reason::CannotImprove);
        self.obstacle = self.obstacle.take().into_iter().chain(other.obstacle).min_by_key(rank);
        self.blocked_drains.extend(other.blocked_drains);
    }
}

impl Search {
    /// It can take seconds.
    pub fn run(&self, snapshot: &Snapshot) -> Found {
        if let Some(moves) = self.given.clone() {
            let plan = planner::given::priced(snapshot, &self.rules, &self.request, moves);
            return Found { plan: Some(plan), ..Found::default() };
        }
        if self.tries_leaders_first {
            let leaders_only = PlanRequest { kind: Kind::Leadership, ..self.request.clone() };
            let plan = checked_plan(snapshot, &self.rules, &leaders_only);
            if plan.is_ok_and(|plan| verdict::leaders_suffice(&plan, &self.rules)) {
                return Found::default();
            }
        }
        plan_what_fits(snapshot, &self.rules, &self.request)
    }
}

/// A drain that cannot fit does not hold up the others that were asked for with it.
fn plan_what_fits(snapshot: &Snapshot, rules: &Rules, request: &PlanRequest) -> Found {
    let none_because =
        |reason, why: String| Found { plan: None, blockers: Blockers::because(Activity::new(reason, why)) };
    let impossible = match checked_plan(snapshot, rules, request) {
        Ok(plan) => return Found { plan: Some(plan), ..Found::default() },
        Err(error @ PlanError::Rejected(_)) => return none_because(Reason::PlanRejected, error.to_string()),
        Err(PlanError::Impossible(impossible)) => impossible,
    };
    let mut found = none_because(Reason::ImpossibleRule, impossible.to_string());
    let is_drained = |id: &BrokerId| rules.drain.contains(id) || rules.drain_log_dirs.iter().any(|it| it.broker == *id);
    let blocked: BTreeSet<_> = impossible.brokers.iter().copied().filter(is_drained).collect();
    if request.kind != Kind::Drain || blocked.is_empty() {
        return found;
    }
    let message = format!("{} cannot be drained: {impossible}", named(&blocked));
    found.blockers.blocked_drains = blocked.iter().map(|&broker| (broker, message.clone())).collect();
    let rest = leaving_alone(rules, &blocked);
    if !rest.drain.is_empty() || !rest.drain_log_dirs.is_empty() {
        let more = plan_what_fits(snapshot, &rest, request);
        found.blockers.merge(more.blockers);
        found.plan = more.plan;
    }
    found
}

/// The rules with these brokers neither drained nor filled.
pub fn leaving_alone(rules: &Rules, brokers: &BTreeSet<BrokerId>) -> Rules {
    let drain_log_dirs = rules.drain_log_dirs.iter().filter(|dir| !brokers.contains(&dir.broker)).cloned().collect();
    Rules { drain: &rules.drain - brokers, exclude: &rules.exclude | brokers, drain_log_dirs, ..rules.clone() }
}
