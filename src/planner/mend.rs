//! The moves that rules demand, whatever they cost. The search may later give them better destinations.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    layout::Layout,
    penalty::Penalty,
    problem::{Broker, Part, Problem, Spread},
};
use crate::model::{
    ids::{BrokerId, PartitionId},
    plan::{DirMove, Kind, Purpose},
    rules::Goal,
};

/// Why a rule could not be kept for a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Blocked {
    Pinned,
    /// It would have fewer racks than the remaining brokers have.
    Racks,
    TooFewBrokers,
    Limit(Goal),
    Budget,
    /// No other replica is in sync and free to lead.
    NoHeir,
    OutOfSync,
    /// A copy would need a min ISR that is too low for the topic's other partitions.
    MinIsr,
}

#[derive(Default)]
pub struct Mended {
    /// Of each partition that a rule has changed: the most urgent one.
    pub purposes: BTreeMap<usize, Purpose>,
    pub dir_moves: BTreeMap<usize, DirMove>,
    pub blocked: BTreeMap<(Purpose, Blocked), Vec<PartitionId>>,
    /// Draining brokers that cannot be emptied.
    pub undrained: BTreeSet<BrokerId>,
}

pub struct Mender<'p, 'a> {
    pub problem: &'p mut Problem<'a>,
    pub layout: Layout,
    pub mended: Mended,
    /// Draws new replicas to the brokers that are furthest under their shares.
    pub penalty: Penalty,
}

impl<'p, 'a> Mender<'p, 'a> {
    pub fn new(problem: &'p mut Problem<'a>, goals: &[Goal]) -> Self {
        let layout = Layout::new(problem);
        let penalty = Penalty::centred(problem, &layout, goals, 1.0);
        Self { problem, layout, mended: Mended::default(), penalty }
    }

    /// Mends what this kind of plan is for, the most urgent first, so that it has first call on room and budget.
    pub fn run(mut self, with_volumes: bool) -> (Layout, Mended) {
        let kind = self.problem.request.kind;
        let everything = matches!(kind, Kind::Fill | Kind::Balance);
        if everything {
            self.each(Purpose::ReplicationFactor, Self::has_too_many, Self::shrink);
        }
        if everything || kind == Kind::Repair {
            self.each(Purpose::Repair, |this, index| this.any_seat(index, Self::is_lost), Self::rebuild);
            if with_volumes {
                self.relieve_volumes();
            }
        }
        self.relieve_brokers();
        if everything || kind == Kind::Drain {
            self.each(Purpose::Drain, |this, index| this.any_seat(index, Self::is_draining), Self::drain);
        }
        if everything {
            self.each(Purpose::Placement, |this, index| this.any_seat(index, Self::is_barred), Self::place);
            self.each(Purpose::ReplicationFactor, Self::has_too_few, Self::grow);
            self.each(Purpose::Rack, |this, index| this.crowded_seat(index).is_some(), Self::widen);
        }
        if kind.is_routine() || kind == Kind::Demote {
            self.each(Purpose::Demote, Self::needs_demoting, Self::demote);
        }
        for index in 0..self.problem.parts.len() {
            self.problem.parts[index].spread = self.problem.spread(self.seats(index));
        }
        (self.layout, self.mended)
    }

    /// Large partitions go first, since they are the hardest to fit; in a repair, those with the fewest copies.
    fn each(
        &mut self,
        purpose: Purpose,
        is_due: impl Fn(&Self, usize) -> bool,
        mend: impl Fn(&mut Self, usize) -> Result<(), Blocked>,
    ) {
        let parts = &self.problem.parts;
        let may_change = |part: &Part| !part.frozen && (!part.set_aside || purpose == Purpose::Demote);
        let mut due: Vec<_> =
            (0..parts.len()).filter(|&index| may_change(&parts[index]) && is_due(self, index)).collect();
        due.sort_by(|&a, &b| parts[b].demand.fresh.size.total_cmp(&parts[a].demand.fresh.size));
        if purpose == Purpose::Repair {
            due.sort_by_key(|&index| self.problem.homes(&parts[index]).iter().filter(|home| home.in_sync).count());
        }
        for index in due {
            let before = self.seats(index).to_vec();
            let rules = self.problem.rules_of(self.part(index));
            let outcome = match purpose {
                _ if rules.pinned => Err(Blocked::Pinned),
                Purpose::Placement | Purpose::Rack if rules.copy_weakens_siblings(self.part(index).source) => {
                    Err(Blocked::MinIsr)
                }
                _ => mend(self, index),
            };
            if self.seats(index) != before {
                self.note(index, purpose);
            }
            if let Err(cause) = outcome {
                let id = self.problem.id_of(self.part(index));
                self.mended.blocked.entry((purpose, cause)).or_default().push(id);
                if purpose == Purpose::Drain {
                    let members = self.layout.seats(self.problem, index).iter().map(|&seat| self.problem.member(seat));
                    self.mended.undrained.extend(members.filter(|member| member.draining).map(|member| member.id));
                }
            }
        }
    }

    pub fn note(&mut self, index: usize, purpose: Purpose) {
        let noted = self.mended.purposes.entry(index).or_insert(purpose);
        *noted = purpose.min(*noted);
    }

    pub fn part(&self, index: usize) -> &Part<'a> {
        &self.problem.parts[index]
    }

    pub fn seats(&self, index: usize) -> &[Broker] {
        self.layout.seats(self.problem, index)
    }

    fn any_seat(&self, index: usize, test: fn(&Self, usize, Broker) -> bool) -> bool {
        self.seats(index).iter().any(|&seat| test(self, index, seat))
    }

    fn seats_that(&self, index: usize, test: fn(&Self, usize, Broker) -> bool) -> Vec<Broker> {
        self.seats(index).iter().copied().filter(|&seat| test(self, index, seat)).collect()
    }

    pub fn without(&self, index: usize, leaving: &[Broker]) -> Vec<Broker> {
        self.seats(index).iter().copied().filter(|seat| !leaving.contains(seat)).collect()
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

    fn is_draining(&self, _: usize, broker: Broker) -> bool {
        self.problem.member(broker).draining
    }

    fn is_barred(&self, index: usize, broker: Broker) -> bool {
        self.problem.member(broker).up && self.problem.rules_of(self.part(index)).expels(broker as usize)
    }

    /// A new replica will be.
    pub fn is_in_sync(&self, index: usize, broker: Broker) -> bool {
        self.problem.home(self.part(index), broker).is_none_or(|at| self.problem.homes[at].in_sync)
    }

    fn wanted(&self, index: usize) -> usize {
        self.problem.rules_of(self.part(index)).wanted_replicas(self.part(index).replicas as usize)
    }

    fn has_too_many(&self, index: usize) -> bool {
        self.seats(index).len() > self.wanted(index)
    }

    fn has_too_few(&self, index: usize) -> bool {
        self.seats(index).len() < self.wanted(index)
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
        problem.spread(self.seats(index)).racks.min(racks.len() as u32)
    }

    fn shrink(&mut self, index: usize) -> Result<(), Blocked> {
        while self.has_too_many(index) {
            self.drop_one(index, self.seats(index).to_vec(), self.wanted(index))?;
        }
        Ok(())
    }

    /// Drops the least useful of these replicas whose loss costs no needed rack and no needed copy in sync, given
    /// that the plan leaves the partition with `ends_with` replicas.
    fn drop_one(&mut self, index: usize, candidates: Vec<Broker>, ends_with: usize) -> Result<(), Blocked> {
        let seats = self.seats(index);
        let in_sync = seats.iter().filter(|&&seat| self.is_in_sync(index, seat)).count();
        let is_spare = |&seat: &Broker| {
            let racks = self.racks_to_keep(index, &[seat]).min(ends_with as u32);
            (in_sync > ends_with || !self.is_in_sync(index, seat))
                && self.problem.spread(&self.without(index, &[seat])).racks >= racks
        };
        let unwanted = |&seat: &Broker| {
            let leaves = self.is_lost(index, seat) || self.is_draining(index, seat) || self.is_barred(index, seat);
            let mates = self.problem.rack_mates(seats, seat);
            (leaves, mates, !self.is_in_sync(index, seat), !self.problem.member(seat).excluded, seat != seats[0])
        };
        let Some(seat) = candidates.into_iter().filter(is_spare).max_by_key(unwanted) else {
            return Err(if in_sync < seats.len() { Blocked::OutOfSync } else { Blocked::Racks });
        };
        let all_in_sync = in_sync == seats.len();
        self.reseat(index, self.without(index, &[seat]), 0, |_| true)?;
        if !all_in_sync || !self.problem.is_open(self.part(index), seat) {
            self.evict(index, &[seat]);
        }
        Ok(())
    }

    /// A replica that must leave needs no successor where the replication factor is to fall.
    fn drop_surplus(&mut self, index: usize, leaves: fn(&Self, usize, Broker) -> bool) {
        let ends_with = self.wanted(index).max(self.seats(index).len() - self.seats_that(index, leaves).len());
        while self.has_too_many(index) && self.drop_one(index, self.seats_that(index, leaves), ends_with).is_ok() {}
    }

    /// A copy in any rack is better than none, so a repair takes the widest layout that fits.
    fn rebuild(&mut self, index: usize) -> Result<(), Blocked> {
        self.drop_surplus(index, Self::is_lost);
        let lost = self.seats_that(index, Self::is_lost);
        self.evict(index, &lost);
        for seat in lost {
            self.reseat(index, self.without(index, &[seat]), 1, |_| true)?;
        }
        Ok(())
    }

    fn drain(&mut self, index: usize) -> Result<(), Blocked> {
        self.drop_surplus(index, Self::is_draining);
        self.replace(index, &self.seats_that(index, Self::is_draining))
    }

    fn place(&mut self, index: usize) -> Result<(), Blocked> {
        self.replace(index, &self.seats_that(index, Self::is_barred))
    }

    fn replace(&mut self, index: usize, leaving: &[Broker]) -> Result<(), Blocked> {
        let racks = self.racks_to_keep(index, leaving);
        self.reseat(index, self.without(index, leaving), leaving.len(), |spread| spread.racks >= racks)?;
        self.evict(index, leaving);
        Ok(())
    }

    fn grow(&mut self, index: usize) -> Result<(), Blocked> {
        while self.has_too_few(index) {
            self.reseat(index, self.seats(index).to_vec(), 1, |_| true)?;
        }
        Ok(())
    }

    /// A live replica that shares its rack with more than it would elsewhere; a follower if there is one.
    fn crowded_seat(&self, index: usize) -> Option<Broker> {
        let (problem, seats) = (&*self.problem, self.seats(index));
        let live = seats.iter().copied().filter(|&seat| problem.member(seat).up);
        let seat = live.max_by_key(|&seat| (problem.rack_mates(seats, seat), !problem.member(seat).excluded))?;
        let mates = problem.rack_mates(seats, seat);
        let is_emptier = |broker: Broker| {
            problem.member(broker).rack.is_some()
                && self.is_candidate(index, seats, broker)
                && problem.rack_mates(seats, broker) < mates
        };
        (mates > 0 && problem.brokers().any(is_emptier)).then_some(seat)
    }

    fn widen(&mut self, index: usize) -> Result<(), Blocked> {
        while let Some(seat) = self.crowded_seat(index) {
            let now = self.problem.spread(self.seats(index));
            let is_wider = |spread: Spread| spread.is_as_wide_as(now) && spread != now;
            self.reseat(index, self.without(index, &[seat]), 1, is_wider)?;
        }
        Ok(())
    }

    /// An election is enough where a demoted broker leads in place of a preferred leader that is fit to.
    fn needs_demoting(&self, index: usize) -> bool {
        let (problem, preferred) = (&*self.problem, self.seats(index)[0]);
        let leader = self.part(index).source.leader().and_then(|leader| problem.ledger.member(leader));
        let leads_demoted =
            leader.is_some_and(|leader| leader.demoted && self.seats(index).contains(&problem.index(leader.id)));
        problem.member(preferred).demoted || (leads_demoted && !self.is_in_sync(index, preferred))
    }

    fn demote(&mut self, index: usize) -> Result<(), Blocked> {
        let outcome = self.hand_over(index);
        let can_move = self.part(index).demand.shared && self.problem.member(self.seats(index)[0]).demoted;
        if outcome.is_ok() || !can_move {
            return outcome;
        }
        let (leaving, now) = ([self.seats(index)[0]], self.problem.spread(self.seats(index)));
        self.evict(index, &leaving);
        self.reseat_under(index, self.without(index, &leaving), 1, true, |spread| spread.is_as_wide_as(now))
    }
}
