//! What the status and the records of plans say is true.

use std::time::Duration;

use super::{Case, Rule};
use crate::{
    model::{
        plan::{Kind, Move},
        progress::{Phase, Progress},
        snapshot::Storage,
        status::{Reason, Status},
    },
    sim::{kafka::MAX_LAG, store::StoredPlan, world::World},
};

/// Past the stall deadline, for a cancel to be saved, sent and seen.
const TIME_TO_CANCEL: Duration = Duration::from_secs(30);

impl World {
    pub fn judge_status(&mut self, process: usize, status: &Status) {
        let stranger = status.known_brokers.iter().find(|broker| !self.kafka.nodes.contains_key(broker));
        self.flag(Rule::TrulyDrained, stranger.map(|broker| format!("broker {broker} is called known, and never was")));
        let drain = &self.processes[process].orders.settings.rules.drain;
        if status.activity.reason == Reason::Balanced && !drain.is_empty() {
            let unfinished = Case::new(self, process).knowable(|snapshot| {
                let mut held = snapshot.partitions().flat_map(|(_, partition)| &partition.replicas);
                let broker = held.find(|broker| drain.contains(broker))?;
                Some(format!("all is called well while draining broker {broker} holds a replica"))
            });
            self.flag(Rule::TrulyDrained, unfinished);
        }
        let acts = self.api.lease.is_some_and(|lease| lease.holder.process == process);
        if acts && status.activity.reason != Reason::OtherActor && !self.judge.journal_was_lost {
            self.flag(Rule::TrueStatus, self.untrue(process, status));
            self.flag(Rule::NothingHangs, self.hung(process, status));
        }
    }

    fn untrue(&self, process: usize, status: &Status) -> Option<String> {
        let quiet = status.in_flight.is_empty() && status.throttles.is_empty();
        let has_looked = self.was_undisturbed(process);
        match status.activity.reason {
            _ if status.settled && has_looked && !self.judge.ours.is_empty() => {
                self.judge.ours.keys().next().map(|id| format!("all is called settled while we move {id}"))
            }
            Reason::Balanced if has_looked => self.wrong_factor().map(|why| format!("all is called well while {why}")),
            Reason::BudgetSpent if quiet && self.has_budget_left(process) => {
                Some("the budget is called spent, and has room for any move".into())
            }
            _ => None,
        }
    }

    fn hung(&self, process: usize, status: &Status) -> Option<String> {
        let longest = self.processes[process].orders.settings.execution.stall_deadline + TIME_TO_CANCEL;
        let (id, ours) = self.judge.ours.iter().find(|(_, ours)| self.has_had(ours.closest.1, longest))?;
        let mut texts = status.warnings.iter().chain([&status.activity.message]);
        let is_told = status.activity.reason.needs_person() && texts.any(|text| text.contains(&id.to_string()));
        (!is_told).then(|| format!("{id} has gained nothing since {:?}, and nobody is told", ours.closest.1))
    }

    /// Each plan is judged once each time that it ends.
    pub(super) fn judge_records(&mut self) {
        self.judge.phases.resize(self.api.plans.len(), Phase::Waiting);
        for at in 0..self.api.plans.len() {
            let phase = self.api.plans[at].record.status.phase;
            // A rollback can begin and be stopped before the plan's record has said so.
            let rolls_back = !phase.has_ended() && self.rolls_back(&self.api.plans[at].record.name);
            let before =
                std::mem::replace(&mut self.judge.phases[at], if rolls_back { Phase::RollingBack } else { phase });
            if before != phase && phase.has_ended() {
                let stored = &self.api.plans[at];
                let went_back = before == Phase::RollingBack
                    || before.has_ended()
                    || phase == Phase::RolledBack
                    || stored.record.asked.rollback;
                let untrue = if went_back { self.not_undone(stored) } else { self.miscounted(stored) };
                let untrue = self.left_in_flight(stored).or(untrue);
                self.flag(Rule::TrueRecords, untrue.map(|why| format!("{} is {phase:?}, {why}", stored.record.name)));
            }
        }
    }

    fn left_in_flight(&self, stored: &StoredPlan) -> Option<String> {
        let Progress { moves_in_flight, seconds_left, .. } = stored.record.status.progress;
        (moves_in_flight > 0 || seconds_left.is_some_and(|left| left > 0))
            .then(|| format!("with {moves_in_flight} moves in flight and {seconds_left:?} seconds left"))
    }

    /// The plan has put the partition where it meant to, and nothing has touched it since.
    fn has_landed(&self, stored: &StoredPlan, planned: &Move) -> bool {
        let (head, id) = (self.kafka.head(), planned.id());
        let is_its = self.judge.sent.get(&id).is_some_and(|sent| {
            sent.plan.as_ref() == Some(&stored.record.name)
                && sent.target == planned.to
                && head.topics.get(&id.topic).is_some_and(|topic| topic.id == sent.topic)
        });
        let is_named = stored.record.status.dropped.iter().any(|dropped| dropped.partition == id);
        let is_there = head.assignment(&id).is_some_and(|state| state.target() == planned.to);
        is_its && is_there && !is_named && planned.from != planned.to && !self.judge.meddled.contains(&id)
    }

    fn miscounted(&self, stored: &StoredPlan) -> Option<String> {
        let (status, moves) = (&stored.record.status, &stored.plan.moves);
        let (done, unnamed) = (status.progress.moves_done, status.progress.moves_dropped);
        let unnamed = unnamed.saturating_sub(status.dropped.len() as u64);
        let landed = moves.iter().filter(|planned| self.has_landed(stored, planned)).count() as u64;
        let is_untouched = |planned: &&Move| {
            let id = planned.id();
            // On shared storage the controller itself moves the partitions of a broker that stops.
            planned.storage != Storage::Shared
                && planned.from != planned.to
                && !self.judge.ever_sent.contains(&id)
                && !self.judge.meddled.contains(&id)
        };
        let most = (moves.len() - moves.iter().filter(is_untouched).count()) as u64;
        // A policy cannot follow its plan's moves once another has taken the cluster over.
        let followed = self.policies.len() == 1 && !self.judge.journal_was_lost;
        if status.phase == Phase::Completed && done == 0 && !moves.is_empty() {
            Some("and did no move".into())
        } else if followed && done + unnamed < landed {
            Some(format!("with {done} moves done, where Kafka shows {landed}"))
        } else {
            (done > most).then(|| format!("with {done} moves done, where Kafka got {most}"))
        }
    }

    fn not_undone(&self, stored: &StoredPlan) -> Option<String> {
        let status = &stored.record.status;
        let all_are_named = status.progress.moves_dropped <= status.dropped.len() as u64;
        // A broker that is demoted gets its replicas back, but not its place in the list.
        let left = stored.plan.moves.iter().find(|it| it.gained().next().is_some() && self.has_landed(stored, it))?;
        (status.phase == Phase::RolledBack && all_are_named).then(|| format!("and {} is as it left it", left.id()))
    }

    /// On a healthy cluster that has been left alone: a repair that waits must still have something to repair.
    pub fn judge_waiting_repairs(&mut self) {
        let is_repair =
            |stored: &&StoredPlan| (stored.plan.kind, stored.record.status.phase) == (Kind::Repair, Phase::Waiting);
        let acting = self.api.lease.map_or(0, |lease| self.processes[lease.holder.process].policy);
        let has_cause = self.bytes_to_free(self.policies[acting].settings.rules.limits.disk_percent, self.now()) > 0.0
            || !self.kafka.busy().is_empty()
            || self.wrong_factor().is_some()
            || !self.has_had(Duration::ZERO, 2 * MAX_LAG);
        let idle = self.api.plans_of(acting).find(is_repair).filter(|_| !has_cause);
        self.flag(Rule::OnlyWhatIsNeeded, idle.map(|stored| format!("{} waits to repair nothing", stored.record.name)));
    }
}
