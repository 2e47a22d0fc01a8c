//! The moves that rules demand, whatever they cost. The search may later give them better destinations.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    layout::Layout,
    penalty::Penalty,
    problem::{Broker, Part, Problem, Spread},
};
use crate::load::topics::TopicRules;
use crate::model::{
    ids::{BrokerId, PartitionId},
    plan::{DirMove, Kind, Purpose},
    rules::Goal,
    vendors::Fixed,
};

/// Why a rule could not be kept for a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Blocked {
    Pinned,
    Fixed(Fixed),
    /// No other broker of its rack can take a replica that must stay in that rack.
    Constraints,
    /// It would have fewer racks than the remaining brokers have.
    Racks,
    TooFewBrokers,
    Limit(Goal),
    Budget,
    /// No other replica is in sync and free to lead.
    NoSuccessor,
    OutOfSync,
    /// A copy would need a min ISR that is too low for the topic's other partitions.
    MinIsr,
}

#[derive(Default)]
pub struct Forced {
    /// Of each partition that a rule has changed: the most urgent one.
    pub purposes: BTreeMap<usize, Purpose>,
    pub dir_moves: BTreeMap<usize, DirMove>,
    pub blocked: BTreeMap<(Purpose, Blocked), Vec<PartitionId>>,
    /// Draining brokers that cannot be emptied.
    pub undrained: BTreeSet<BrokerId>,
}

pub struct ConstraintSolver<'p, 'a> {
    pub problem: &'p mut Problem<'a>,
    pub layout: Layout,
    pub forced: Forced,
    /// Draws new replicas to the brokers that are furthest under their shares.
    pub penalty: Penalty,
}

impl<'p, 'a> ConstraintSolver<'p, 'a> {
    pub fn new(problem: &'p mut Problem<'a>, goals: &[Goal]) -> Self {
        let layout = Layout::new(problem);
        let penalty = Penalty::centred(problem, &layout, goals, 1.0);
        Self { problem, layout, forced: Forced::default(), penalty }
    }

    /// Fixes what this kind of plan is for, the most urgent first, so that it has first call on room and budget.
    pub fn run(mut self, with_volumes: bool) -> (Layout, Forced) {
        let kind = self.problem.request.kind;
        let everything = matches!(kind, Kind::Fill | Kind::Balance);
        let conforms = self.problem.request.conforms;
        if conforms.contains(&Purpose::ReplicationFactor) {
            self.each(Purpose::ReplicationFactor, Self::has_too_many, Self::shrink);
        }
        if everything || kind == Kind::Repair {
            self.each(Purpose::Repair, |this, index| this.any_replica(index, Self::is_lost), Self::rebuild);
            if with_volumes {
                self.free_volume_space();
            }
        }
        self.enforce_broker_limits();
        if everything || kind == Kind::Drain {
            self.each(Purpose::Drain, |this, index| this.any_replica(index, Self::is_draining), Self::drain);
        }
        if conforms.contains(&Purpose::Placement) {
            self.each(Purpose::Placement, |this, index| this.any_replica(index, Self::is_barred), Self::place);
        }
        if conforms.contains(&Purpose::ReplicationFactor) {
            self.each(Purpose::ReplicationFactor, Self::has_too_few, Self::grow);
        }
        if conforms.contains(&Purpose::Rack) {
            self.each(Purpose::Rack, |this, index| this.crowded_replica(index).is_some(), Self::widen);
        }
        if kind.balances() || kind == Kind::Demote {
            self.each(Purpose::Demote, Self::needs_demoting, Self::demote);
        }
        for index in 0..self.problem.parts.len() {
            self.problem.parts[index].spread = self.problem.spread(self.replicas(index));
            let rules = self.problem.rules_of(self.part(index));
            let is_final = rules.keeps_places || rules.diskless;
            self.problem.parts[index].frozen |= is_final;
        }
        (self.layout, self.forced)
    }

    /// Large partitions go first, since they are the hardest to fit; in a repair, those with the fewest copies.
    fn each(
        &mut self,
        purpose: Purpose,
        is_due: impl Fn(&Self, usize) -> bool,
        fix: impl Fn(&mut Self, usize) -> Result<(), Blocked>,
    ) {
        let parts = &self.problem.parts;
        let applies = |rules: &TopicRules| match purpose {
            Purpose::Drain | Purpose::Repair => true,
            Purpose::Rack => !rules.diskless && !rules.keeps_places,
            _ => !rules.diskless,
        };
        let may_change = |part: &Part| {
            !part.frozen && (!part.set_aside || purpose == Purpose::Demote) && applies(self.problem.rules_of(part))
        };
        let mut due: Vec<_> =
            (0..parts.len()).filter(|&index| may_change(&parts[index]) && is_due(self, index)).collect();
        due.sort_by(|&a, &b| parts[b].demand.fresh.size.total_cmp(&parts[a].demand.fresh.size));
        if purpose == Purpose::Repair {
            due.sort_by_key(|&index| {
                self.problem.originals(&parts[index]).iter().filter(|original| original.in_sync).count()
            });
        }
        for index in due {
            let before = self.replicas(index).to_vec();
            let rules = self.problem.rules_of(self.part(index));
            let outcome = match purpose {
                _ if rules.pinned => {
                    Err(self.problem.topic_of(self.part(index)).fixed().map_or(Blocked::Pinned, Blocked::Fixed))
                }
                Purpose::Placement | Purpose::Rack if rules.copy_weakens_siblings(self.part(index).source) => {
                    Err(Blocked::MinIsr)
                }
                _ => fix(self, index),
            };
            if self.replicas(index) != before {
                self.note(index, purpose);
            }
            if let Err(cause) = outcome {
                let id = self.problem.id_of(self.part(index));
                self.forced.blocked.entry((purpose, cause)).or_default().push(id);
                if purpose == Purpose::Drain {
                    let left = self.replicas_that(index, Self::is_draining);
                    self.forced.undrained.extend(left.iter().map(|&replica| self.problem.member(replica).id));
                }
            }
        }
    }

    pub fn note(&mut self, index: usize, purpose: Purpose) {
        let noted = self.forced.purposes.entry(index).or_insert(purpose);
        *noted = purpose.min(*noted);
    }

    pub fn part(&self, index: usize) -> &Part<'a> {
        &self.problem.parts[index]
    }

    pub fn replicas(&self, index: usize) -> &[Broker] {
        self.layout.replicas(self.problem, index)
    }

    fn any_replica(&self, index: usize, test: fn(&Self, usize, Broker) -> bool) -> bool {
        self.replicas(index).iter().any(|&replica| test(self, index, replica))
    }

    fn replicas_that(&self, index: usize, test: fn(&Self, usize, Broker) -> bool) -> Vec<Broker> {
        self.replicas(index).iter().copied().filter(|&replica| test(self, index, replica)).collect()
    }

    pub fn without(&self, index: usize, leaving: &[Broker]) -> Vec<Broker> {
        self.replicas(index).iter().copied().filter(|replica| !leaving.contains(replica)).collect()
    }

    pub fn without_observers<'r>(&self, index: usize, replicas: &'r [Broker]) -> &'r [Broker] {
        &replicas[..self.problem.topic_of(self.part(index)).without_observers(replicas.len())]
    }

    pub fn is_lost(&self, index: usize, broker: Broker) -> bool {
        let (member, request, source) = (self.problem.member(broker), self.problem.request, self.part(index).source);
        if !member.up {
            return request.lost.contains(&member.id);
        }
        request.lost_dirs.contains(&member.id)
            && source.replicas.contains(&member.id)
            && !source.isr().contains(&member.id)
            && source.log_on(member.id).is_none()
    }

    /// What a repair could not rebuild is named as that, and holds up nothing else.
    fn is_draining(&self, index: usize, broker: Broker) -> bool {
        let (member, request) = (self.problem.member(broker), self.problem.request);
        let is_repair = !member.up && request.kind != Kind::Drain && self.is_lost(index, broker);
        let is_evicted = || request.evicted.contains(&(self.problem.id_of(self.part(index)), member.id));
        (member.draining && !is_repair) || (!request.evicted.is_empty() && is_evicted())
    }

    fn is_barred(&self, index: usize, broker: Broker) -> bool {
        self.problem.member(broker).up && self.problem.rules_of(self.part(index)).must_leave(broker as usize)
    }

    /// A new replica will be.
    pub fn is_in_sync(&self, index: usize, broker: Broker) -> bool {
        self.problem.original(self.part(index), broker).is_none_or(|at| self.problem.originals[at].in_sync)
    }

    fn wanted(&self, index: usize) -> usize {
        self.problem.rules_of(self.part(index)).wanted_replicas(self.part(index).replicas as usize)
    }

    fn has_too_many(&self, index: usize) -> bool {
        self.replicas(index).len() > self.wanted(index)
    }

    fn has_too_few(&self, index: usize) -> bool {
        self.replicas(index).len() < self.wanted(index)
    }

    /// The racks that a partition must keep when `leaving` go: as many as it has, unless fewer remain for its topic.
    fn racks_to_keep(&self, index: usize, leaving: &[Broker]) -> u32 {
        let (problem, kept) = (&*self.problem, self.without(index, leaving));
        let remains = |&broker: &Broker| {
            let member = problem.member(broker);
            let gone = member.draining || (!member.up && problem.request.lost.contains(&member.id));
            kept.contains(&broker) || (!gone && problem.rules_of(self.part(index)).allows(broker as usize))
        };
        let racks: BTreeSet<_> = problem.brokers().filter(remains).filter_map(|at| problem.member(at).rack).collect();
        problem.spread(self.replicas(index)).racks.min(racks.len() as u32)
    }

    fn shrink(&mut self, index: usize) -> Result<(), Blocked> {
        while self.has_too_many(index) {
            self.drop_one(index, self.replicas(index).to_vec(), self.wanted(index))?;
        }
        Ok(())
    }

    /// Drops the least useful of these replicas whose loss costs no needed rack and no needed copy in sync, given
    /// that the plan leaves the partition with `ends_with` replicas.
    fn drop_one(&mut self, index: usize, candidates: Vec<Broker>, ends_with: usize) -> Result<(), Blocked> {
        let replicas = self.replicas(index);
        let in_sync = replicas.iter().filter(|&&replica| self.is_in_sync(index, replica)).count();
        let is_spare = |&replica: &Broker| {
            let racks = self.racks_to_keep(index, &[replica]).min(ends_with as u32);
            (in_sync > ends_with || !self.is_in_sync(index, replica))
                && self.problem.spread(&self.without(index, &[replica])).racks >= racks
        };
        let unwanted = |&replica: &Broker| {
            let leaves =
                self.is_lost(index, replica) || self.is_draining(index, replica) || self.is_barred(index, replica);
            let mates = self.problem.rack_mates(replicas, replica);
            (
                leaves,
                mates,
                !self.is_in_sync(index, replica),
                !self.problem.member(replica).excluded,
                replica != replicas[0],
            )
        };
        let Some(replica) = candidates.into_iter().filter(is_spare).max_by_key(unwanted) else {
            return Err(if in_sync < replicas.len() { Blocked::OutOfSync } else { Blocked::Racks });
        };
        let all_in_sync = in_sync == replicas.len();
        self.reassign(index, self.without(index, &[replica]), 0, |_| true)?;
        if !all_in_sync || !self.problem.is_open(self.part(index), replica) {
            self.forbid_return(index, &[replica]);
        }
        Ok(())
    }

    /// A replica that must leave needs no successor where the replication factor is to fall.
    fn drop_surplus(&mut self, index: usize, leaves: fn(&Self, usize, Broker) -> bool) {
        let ends_with = self.wanted(index).max(self.replicas(index).len() - self.replicas_that(index, leaves).len());
        while self.has_too_many(index) && self.drop_one(index, self.replicas_that(index, leaves), ends_with).is_ok() {}
    }

    /// A copy in any rack is better than none, so a repair takes the widest layout that fits.
    fn rebuild(&mut self, index: usize) -> Result<(), Blocked> {
        self.drop_surplus(index, Self::is_lost);
        let lost = self.replicas_that(index, Self::is_lost);
        self.forbid_return(index, &lost);
        for replica in lost {
            self.reassign(index, self.without(index, &[replica]), 1, |_| true)?;
        }
        Ok(())
    }

    fn drain(&mut self, index: usize) -> Result<(), Blocked> {
        self.drop_surplus(index, Self::is_draining);
        let leaving = self.replicas_that(index, Self::is_draining);
        match self.replace(index, &leaving) {
            Err(cause @ Blocked::Limit(_)) => self.replace_after_making_room(index, &leaving, cause),
            outcome => outcome,
        }
    }

    fn place(&mut self, index: usize) -> Result<(), Blocked> {
        self.replace(index, &self.replicas_that(index, Self::is_barred))
    }

    pub fn replace(&mut self, index: usize, leaving: &[Broker]) -> Result<(), Blocked> {
        let racks = self.racks_to_keep(index, leaving);
        self.reassign(index, self.without(index, leaving), leaving.len(), |spread| spread.racks >= racks)?;
        self.forbid_return(index, leaving);
        Ok(())
    }

    fn grow(&mut self, index: usize) -> Result<(), Blocked> {
        while self.has_too_few(index) {
            self.reassign(index, self.replicas(index).to_vec(), 1, |_| true)?;
        }
        Ok(())
    }

    /// A live replica that shares its rack with more than it would elsewhere; a follower if there is one.
    fn crowded_replica(&self, index: usize) -> Option<Broker> {
        let (problem, replicas) = (&*self.problem, self.replicas(index));
        let live = replicas.iter().copied().filter(|&replica| problem.member(replica).up);
        let replica =
            live.max_by_key(|&replica| (problem.rack_mates(replicas, replica), !problem.member(replica).excluded))?;
        let mates = problem.rack_mates(replicas, replica);
        let is_emptier = |broker: Broker| {
            problem.member(broker).rack.is_some()
                && self.is_candidate(index, replicas, broker)
                && problem.rack_mates(replicas, broker) < mates
        };
        (mates > 0 && problem.brokers().any(is_emptier)).then_some(replica)
    }

    fn widen(&mut self, index: usize) -> Result<(), Blocked> {
        while let Some(replica) = self.crowded_replica(index) {
            let now = self.problem.spread(self.replicas(index));
            let is_wider = |spread: Spread| spread.is_as_wide_as(now) && spread != now;
            self.reassign(index, self.without(index, &[replica]), 1, is_wider)?;
        }
        Ok(())
    }

    /// An election is enough where a demoted broker leads in place of a preferred leader that is fit to.
    fn needs_demoting(&self, index: usize) -> bool {
        let (problem, preferred) = (&*self.problem, self.replicas(index)[0]);
        let leader = self.part(index).source.leader().and_then(|leader| problem.cluster.member(leader));
        let leads_demoted =
            leader.is_some_and(|leader| leader.demoted && self.replicas(index).contains(&problem.index(leader.id)));
        problem.member(preferred).demoted || (leads_demoted && !self.is_in_sync(index, preferred))
    }

    /// A demoted broker is about to stop, and a drain may take hours or never fit.
    fn lead_on_a_draining_broker(&mut self, index: usize) -> bool {
        let mut replicas = self.replicas(index).to_vec();
        let is_able = |&broker: &Broker| {
            let member = self.problem.member(broker);
            member.up && member.draining && !member.demoted && !member.excluded && self.is_in_sync(index, broker)
        };
        let Some(position) = self.without_observers(index, &replicas).iter().position(is_able) else { return false };
        replicas.swap(0, position);
        self.layout.set(self.problem, index, &replicas);
        true
    }

    fn demote(&mut self, index: usize) -> Result<(), Blocked> {
        let outcome = self.move_leadership(index);
        let can_move = self.part(index).demand.shared && self.problem.member(self.replicas(index)[0]).demoted;
        if outcome == Err(Blocked::NoSuccessor) && self.lead_on_a_draining_broker(index) {
            return Ok(());
        }
        if outcome.is_ok() || !can_move {
            return outcome;
        }
        let (leaving, now) = ([self.replicas(index)[0]], self.problem.spread(self.replicas(index)));
        self.forbid_return(index, &leaving);
        self.reassign_with(index, self.without(index, &leaving), 1, true, |spread| spread.is_as_wide_as(now))
    }
}
