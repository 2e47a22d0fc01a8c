//! Makes a plan for the most urgent work that has one.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::{
    EngineError,
    look::evidence,
    ports::{Clock, Cluster, Store, StoreError},
    round::Round,
};
use crate::{
    control::{
        Situation,
        agenda::{self, Work},
        review::{self, needs_no_approval, rules_digest},
        verdict,
    },
    load::Assessment,
    model::{
        gate_decision::GateDecision,
        ids::{BrokerId, counted, named},
        journal::Direction,
        plan::{Kind, Plan, PlanRequest},
        progress::{Origin, Phase},
        rules::Rules,
        snapshot::Snapshot,
        status::{Activity, Notice, Reason},
        units::elapsed,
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

/// No plan reaches a user or a cluster without passing the checker.
pub fn checked_plan(snapshot: &Snapshot, rules: &Rules, request: &PlanRequest) -> Result<Plan, PlanError> {
    let plan = planner::plan(snapshot, rules, request)?;
    check(snapshot, rules, request, &plan)?;
    Ok(plan)
}

/// Why work that is due has no plan.
#[derive(Clone, Default)]
pub struct Prospects {
    pub obstacle: Option<Activity>,
    pub blocked_drains: BTreeMap<BrokerId, String>,
}

/// A search that found nothing. It is not repeated within one interval, unless its question changes.
pub struct Barren {
    question: Question,
    at: Timestamp,
    prospects: Prospects,
}

#[derive(PartialEq)]
struct Question {
    rules_digest: String,
    brokers: BTreeSet<BrokerId>,
    live: BTreeSet<BrokerId>,
    set_aside: usize,
    faults: usize,
    /// A partition that is moving is left alone until it has landed.
    has_flights: bool,
}

impl Prospects {
    fn because(reason: Reason, message: String) -> Self {
        Self { obstacle: Some(Activity::new(reason, message)), ..Self::default() }
    }

    /// Work is planned before a turn's plan closes, so this is said only if that plan ends on this very turn.
    fn behind_a_plan(work: &Work) -> Self {
        Self::because(Reason::Settling, format!("{}; that is looked at next", work.trigger))
    }

    /// Keeps the obstacle that matters most: one that needs a person, then one that will pass, then a limit.
    fn merge(&mut self, other: Self) {
        let rank = |activity: &Activity| (!activity.reason.needs_person(), activity.reason == Reason::CannotImprove);
        self.obstacle = self.obstacle.take().into_iter().chain(other.obstacle).min_by_key(rank);
        self.blocked_drains.extend(other.blocked_drains);
    }
}

impl<C: Cluster, S: Store, K: Clock> Round<'_, C, S, K> {
    pub async fn plan_ahead(&mut self, agenda: &[Work], recent: &Assessment) -> Result<Prospects, EngineError> {
        let Situation { settings, now, .. } = self.situation;
        let clearance = self.clearance(None);
        let mut prospects = Prospects::default();
        self.bench.barren.retain(|kind, _| agenda.iter().any(|work| work.kind == *kind));
        for work in agenda {
            if !self.may_plan(work.kind) {
                prospects.merge(Prospects::behind_a_plan(work));
                continue;
            }
            if let Some(wait) = self.reason_to_wait(work, &clearance) {
                prospects.merge(Prospects { obstacle: Some(wait), ..Prospects::default() });
                continue;
            }
            let question = self.question(work);
            let is_standing =
                |barren: &&Barren| barren.question == question && elapsed(barren.at, now) < settings.interval;
            if let Some(barren) = self.bench.barren.get(&work.kind).filter(is_standing) {
                prospects.merge(barren.prospects.clone());
                continue;
            }
            let is_ready = |work: &Work| self.may_plan(work.kind) && self.reason_to_wait(work, &clearance).is_none();
            let balance_is_ready = agenda.iter().any(|work| work.kind == Kind::Balance && is_ready(work));
            // Planning can take seconds, which other policies' tasks must not wait for.
            let (plan, found) = tokio::task::block_in_place(|| self.search(work, recent, balance_is_ready));
            // What is known of blocked drains is kept, but must not stand in for a plan that could not be stored.
            let at = if plan.is_some() { Timestamp::MIN } else { now };
            self.bench.barren.insert(work.kind, Barren { question, at, prospects: found.clone() });
            prospects.merge(found);
            let memory = &mut self.custody.journal.memory;
            match work.kind {
                Kind::Fill if plan.is_none() => memory.newcomers.clear(),
                Kind::Leadership => memory.reinstated.clear(),
                _ => {}
            }
            if let Some(plan) = plan {
                self.adopt(work, plan, recent).await?;
                prospects.merge(Prospects::behind_a_plan(work));
                break;
            }
        }
        if let Some(barren) = self.bench.barren.get(&Kind::Drain) {
            prospects.blocked_drains.clone_from(&barren.prospects.blocked_drains);
        }
        Ok(prospects)
    }

    /// Whether a plan of this kind may take the place of what runs or waits.
    fn may_plan(&self, kind: Kind) -> bool {
        let (journal, settings) = (&self.custody.journal, self.situation.settings);
        let mut waiting = self.records.iter().filter(|record| record.status.phase == Phase::Waiting);
        // Metrics never replace a waiting plan.
        if waiting.any(|record| kind.is_routine() || kind >= record.kind)
            || journal.flights.iter().any(|flight| kind >= flight.kind)
        {
            return false;
        }
        let Some(run) = &journal.run else { return true };
        let unattended = needs_no_approval(kind, settings);
        match (run.direction, kind) {
            (Direction::Back, _) => !kind.is_routine() && kind < run.kind && unattended,
            (_, Kind::Repair | Kind::Demote | Kind::Drain) => {
                kind < run.kind || run.landed_at.is_some() && !journal.has_loose_ends(self.situation.snapshot)
            }
            (_, Kind::Fill) => kind < run.kind && unattended,
            // A plan half done looks skewed, so leadership only steps in while copies wait for their hour.
            (_, Kind::Leadership) => {
                let is_parked = matches!(run.held_by, Some(Reason::OutsideWindow | Reason::BudgetSpent));
                kind < run.kind && is_parked && journal.flights.is_empty() && needs_no_approval(run.kind, settings)
            }
            (_, Kind::Balance) => false,
        }
    }

    fn reason_to_wait(&self, work: &Work, clearance: &GateDecision) -> Option<Activity> {
        let Situation { settings, now, .. } = self.situation;
        if self.bench.fruitless_at.get(&work.kind).is_some_and(|&at| elapsed(at, now) < settings.interval) {
            let message = format!("{}; the last {} plan moved nothing, and another follows", work.trigger, work.kind);
            return Some(Activity::new(Reason::CoolingDown, message));
        }
        let hold = clearance.holds.get(&work.kind).filter(|_| work.kind.is_routine());
        // A plan that needs no approval is best made when it can start. One that does is made early, for review.
        let defers = |hold: &&Activity| match hold.reason {
            Reason::ClusterUnhealthy | Reason::WaitingForStability | Reason::OtherReassignment => true,
            Reason::AdviseOnly => false,
            _ => work.wait.is_none() && needs_no_approval(work.kind, settings),
        };
        hold.filter(defers).or(work.wait.as_ref()).cloned()
    }

    fn question(&self, work: &Work) -> Question {
        let memory = &self.custody.journal.memory;
        Question {
            rules_digest: rules_digest(&self.situation.settings.rules),
            brokers: work.brokers.clone(),
            live: memory.live.clone(),
            set_aside: memory.set_aside.len(),
            faults: self.situation.health.faulty_partitions() + self.situation.health.others_moves.len(),
            has_flights: !self.custody.journal.flights.is_empty(),
        }
    }

    fn search(&self, work: &Work, recent: &Assessment, balance_is_ready: bool) -> (Option<Plan>, Prospects) {
        let Situation { snapshot, settings, losses, .. } = self.situation;
        let request = PlanRequest {
            horizon: agenda::horizon(work.kind),
            lost: losses.brokers.clone(),
            lost_dirs: losses.dirs.clone(),
            set_aside: self.custody.journal.memory.set_aside.iter().map(|aside| aside.partition.clone()).collect(),
            throttle: settings.execution.fastest_throttle(),
            ..PlanRequest::new(work.kind, &settings.execution)
        };
        if work.kind == Kind::Balance && agenda::is_leader_borne(self.lasting) {
            let leaders_only = PlanRequest { kind: Kind::Leadership, ..request.clone() };
            let plan = checked_plan(snapshot, &settings.rules, &leaders_only);
            if plan.is_ok_and(|plan| verdict::leaders_suffice(&plan, &settings.rules)) {
                return (None, Prospects::default());
            }
        }
        let is_urgent = work.kind == Kind::Drain && !work.brokers.is_disjoint(&settings.urgent_drain);
        let unbudgeted = is_urgent.then(|| Rules { max_bytes_per_plan: None, ..settings.rules.clone() });
        let (plan, mut prospects) = plan_what_fits(snapshot, unbudgeted.as_ref().unwrap_or(&settings.rules), &request);
        let Some(plan) = plan else { return (None, prospects) };
        let is_wanted = match work.kind {
            Kind::Repair | Kind::Demote | Kind::Drain => !plan.moves.is_empty(),
            Kind::Fill | Kind::Balance => verdict::is_worthwhile(&plan, self.lasting),
            // A plan that copies changes leaders too, so it need not wait behind one that would fall short.
            Kind::Leadership => {
                let gives_way = balance_is_ready
                    && !verdict::leaders_suffice(&plan, &settings.rules)
                    && !self.bench.barren.contains_key(&Kind::Balance);
                verdict::is_worthwhile(&plan, recent) && !gives_way
            }
        };
        if is_wanted {
            return (Some(plan), prospects);
        }
        let why = if plan.advice.is_empty() { &plan.warnings } else { &plan.advice };
        let why = why.first().map_or("no move is worth its cost", String::as_str);
        prospects.merge(Prospects::because(Reason::CannotImprove, format!("{}; {why}", work.trigger)));
        (None, prospects)
    }

    async fn adopt(&mut self, work: &Work, plan: Plan, recent: &Assessment) -> Result<(), EngineError> {
        if let Some(halt) = self.churn(&plan).await? {
            self.notices.push(Notice::warning("NotHelping", halt.message.clone()));
            self.custody.journal.memory.halt = Some(halt);
            return Ok(());
        }
        let why = format!("more urgent work takes over: {}", work.trigger);
        self.make_way(&why, recent).await?;
        let origin = Origin {
            trigger: work.trigger.clone(),
            evidence: evidence(self.situation.snapshot, self.sensed.quality.as_ref(), self.sensed.error.as_ref()),
            rules_digest: rules_digest(&self.situation.settings.rules),
            brokers: work.brokers.clone(),
        };
        let record = self.ports.store.create_plan(&plan, &origin).await?;
        let (moves, bytes) = (counted(plan.moves.len(), "move"), plan.cost.bytes_to_copy);
        let message = format!("{} plan {} has {moves} and copies {bytes}: {}", plan.kind, record.name, work.trigger);
        self.notices.push(Notice::normal("Planned", message));
        self.bench.plan = Some((record.name.clone(), Direction::Forward, plan.into()));
        self.records.push(record);
        // What is known of blocked drains stays, but must not stand in for the next search.
        self.bench.barren.retain(|&kind, _| kind == Kind::Drain);
        self.bench.barren.values_mut().for_each(|barren| barren.at = Timestamp::MIN);
        Ok(())
    }

    async fn churn(&self, plan: &Plan) -> Result<Option<Activity>, StoreError> {
        let resumed_at = self.custody.journal.memory.resumed.as_ref().map(|&(_, at)| at);
        let twins = review::recent_twins(&self.records, plan.kind, resumed_at, self.situation.now);
        let (true, &[earlier, last]) = (plan.kind > Kind::Fill, &twins[..]) else { return Ok(None) };
        let earlier = self.ports.store.load_plan(earlier).await?;
        let last = self.ports.store.load_plan(last).await?;
        Ok(earlier.zip(last).and_then(|(earlier, last)| verdict::back_and_forth(&earlier, &last, plan)))
    }
}

/// A drain that cannot fit does not hold up the others that were asked for with it.
fn plan_what_fits(snapshot: &Snapshot, rules: &Rules, request: &PlanRequest) -> (Option<Plan>, Prospects) {
    let impossible = match checked_plan(snapshot, rules, request) {
        Ok(plan) => return (Some(plan), Prospects::default()),
        Err(error @ PlanError::Rejected(_)) => {
            return (None, Prospects::because(Reason::PlanRejected, error.to_string()));
        }
        Err(PlanError::Impossible(impossible)) => impossible,
    };
    let mut prospects = Prospects::because(Reason::ImpossibleRule, impossible.to_string());
    let blocked: BTreeSet<_> =
        impossible.brokers.iter().copied().filter(|broker| rules.drain.contains(broker)).collect();
    if request.kind != Kind::Drain || blocked.is_empty() {
        return (None, prospects);
    }
    let message = format!("{} cannot be drained: {impossible}", named(&blocked));
    prospects.blocked_drains = blocked.iter().map(|&broker| (broker, message.clone())).collect();
    let rest = Rules { drain: &rules.drain - &blocked, exclude: &rules.exclude | &blocked, ..rules.clone() };
    if rest.drain.is_empty() {
        return (None, prospects);
    }
    let (plan, more) = plan_what_fits(snapshot, &rest, request);
    prospects.merge(more);
    (plan, prospects)
}
