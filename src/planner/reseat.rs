//! Chooses brokers and a leader for a partition that a rule moves, within the hard limits and the budget.

use super::{
    layout::sum,
    mend::{Blocked, Mender},
    problem::{Broker, Spread},
};
use crate::{
    load::demand::{DISK, Load, MEASURES},
    model::rules::Goal,
};

impl Mender<'_, '_> {
    /// Makes another replica the preferred leader: the one that leads now, if it may.
    pub fn hand_over(&mut self, index: usize) -> Result<(), Blocked> {
        let before = self.seats(index).to_vec();
        let serving = self.part(index).source.leader().map(|leader| self.problem.index(leader));
        self.layout.lift(self.problem, index);
        let fit = |&seat: &Broker| self.problem.may_lead(seat, self.problem.home(self.part(index), seat));
        let heirs: Vec<_> = before[1..].iter().copied().filter(fit).collect();
        let stays = serving.filter(|seat| heirs.contains(seat) && self.has_room_to_lead(index, *seat, before.len()));
        let heir = stays.or_else(|| self.cheapest_leader(index, &heirs, before.len()));
        let mut seats = before;
        if let Some(position) = seats.iter().position(|&seat| Some(seat) == heir) {
            seats.swap(0, position);
            self.problem.parts[index].elects |= stays.is_none();
        }
        self.layout.put(self.problem, index, &seats);
        match heir {
            Some(_) => Ok(()),
            None if heirs.is_empty() => Err(Blocked::NoHeir),
            None => Err(Blocked::Limit(Goal::NetworkOut)),
        }
    }

    pub fn evict(&mut self, index: usize, brokers: &[Broker]) {
        for &broker in brokers {
            if let Some(at) = self.problem.home(self.part(index), broker) {
                self.problem.homes[at].evicted = true;
            }
        }
    }

    /// Gives the partition `kept` and `more` other replicas, in as many racks as have room, if `accepts` that spread.
    pub fn reseat(
        &mut self,
        index: usize,
        kept: Vec<Broker>,
        more: usize,
        accepts: impl Fn(Spread) -> bool,
    ) -> Result<(), Blocked> {
        self.reseat_under(index, kept, more, false, accepts)
    }

    /// With `to_lead`, only on brokers that may lead.
    pub fn reseat_under(
        &mut self,
        index: usize,
        kept: Vec<Broker>,
        more: usize,
        to_lead: bool,
        accepts: impl Fn(Spread) -> bool,
    ) -> Result<(), Blocked> {
        let before = self.seats(index).to_vec();
        self.layout.lift(self.problem, index);
        let seats = self
            .fill(index, &before, kept, more, to_lead, accepts)
            .and_then(|seats| self.crown(index, before[0], seats));
        self.layout.put(self.problem, index, seats.as_deref().unwrap_or(&before));
        self.problem.parts[index].elects |= seats?[0] != before[0];
        Ok(())
    }

    pub fn is_candidate(&self, index: usize, seats: &[Broker], broker: Broker) -> bool {
        let part = self.part(index);
        let evicted = self.problem.home(part, broker).is_some_and(|at| self.problem.homes[at].evicted);
        self.problem.is_open(part, broker) && !evicted && !seats.contains(&broker)
    }

    fn fill(
        &self,
        index: usize,
        before: &[Broker],
        mut seats: Vec<Broker>,
        more: usize,
        to_lead: bool,
        accepts: impl Fn(Spread) -> bool,
    ) -> Result<Vec<Broker>, Blocked> {
        let (problem, part) = (&*self.problem, self.part(index));
        let mut cause = None;
        for _ in 0..more {
            // A lost replica that is still listed is no company.
            let company: Vec<_> = seats.iter().copied().filter(|&seat| !self.is_lost(index, seat)).collect();
            // A broker of unknown rack comes after a new rack, and before one that is known to be shared.
            let crowding = |broker| problem.member(broker).rack.map_or(1, |_| 2 * problem.rack_mates(&company, broker));
            let (mut best, mut refused) = (None, None);
            for broker in problem.brokers().filter(|&at| self.is_candidate(index, &seats, at) && !before.contains(&at))
            {
                let home = problem.home(part, broker);
                if to_lead && !problem.may_lead(broker, home) {
                    continue;
                }
                let holding = problem.holding(part, home);
                let too_large = home.is_none() && part.demand.fresh.size > problem.member(broker).largest_fit;
                if let Some(measure) = too_large.then_some(DISK).or(self.layout.overflow(problem, broker, &holding)) {
                    let refusal = (crowding(broker), measure);
                    refused = Some(refused.map_or(refusal, |other| refusal.min(other)));
                    continue;
                }
                let mut amount = holding;
                if seats.is_empty() {
                    amount = sum(&holding, &problem.leading(part, more));
                }
                let cannot_lead = self.layout.overflow(problem, broker, &amount).is_some();
                let cost = self.rise(broker, &amount) + problem.mean_cost * problem.zone_factor(part, broker) * 1e-6;
                let rank = (cannot_lead, crowding(broker), home.is_none(), cost, broker);
                best = best.filter(|&other| other <= rank).or(Some(rank));
            }
            let limit = refused.filter(|refusal| best.is_none_or(|best| refusal.0 < best.1));
            cause = cause.or(limit.map(|(_, measure)| Blocked::Limit(MEASURES[measure])));
            seats.push(best.ok_or(cause.unwrap_or(Blocked::TooFewBrokers))?.4);
        }
        if !accepts(problem.spread(&seats)) {
            return Err(cause.unwrap_or(Blocked::Racks));
        }
        let copies = seats.iter().filter(|&&seat| problem.home(part, seat).is_none()).count();
        let within_budget = self.layout.copied + copies as f64 * part.demand.fresh.size <= problem.budget;
        if within_budget { Ok(seats) } else { Err(Blocked::Budget) }
    }

    /// Puts the leader first: the old one if it is still there, and a demoted or excluded one only if nothing else is.
    fn crown(&self, index: usize, old: Broker, mut seats: Vec<Broker>) -> Result<Vec<Broker>, Blocked> {
        let among = |fit: &dyn Fn(Broker) -> bool| {
            let heirs: Vec<_> = seats.iter().copied().filter(|&seat| fit(seat)).collect();
            self.cheapest_leader(index, &heirs, seats.len())
        };
        let leader = among(&|seat| seat == old)
            .or_else(|| among(&|seat| self.problem.may_lead(seat, self.problem.home(self.part(index), seat))))
            .or_else(|| among(&|seat| !seats.contains(&old) && self.is_in_sync(index, seat)));
        let position = seats.iter().position(|&seat| Some(seat) == leader);
        seats.swap(0, position.ok_or(Blocked::Limit(Goal::NetworkOut))?);
        Ok(seats)
    }

    /// The partition must be lifted, here and below.
    fn cheapest_leader(&self, index: usize, heirs: &[Broker], replicas: usize) -> Option<Broker> {
        let cost = |&seat: &Broker| {
            let holding = self.problem.holding(self.part(index), self.problem.home(self.part(index), seat));
            self.rise(seat, &self.as_leader(index, seat, replicas)) - self.rise(seat, &holding)
        };
        let fitting = heirs.iter().copied().filter(|&seat| self.has_room_to_lead(index, seat, replicas));
        fitting.min_by(|a, b| cost(a).total_cmp(&cost(b)))
    }

    fn has_room_to_lead(&self, index: usize, seat: Broker, replicas: usize) -> bool {
        self.layout.overflow(self.problem, seat, &self.as_leader(index, seat, replicas)).is_none()
    }

    fn as_leader(&self, index: usize, seat: Broker, replicas: usize) -> Load {
        let (problem, part) = (&*self.problem, self.part(index));
        sum(&problem.holding(part, problem.home(part, seat)), &problem.leading(part, replicas))
    }

    fn rise(&self, broker: Broker, amount: &Load) -> f64 {
        let load = &self.layout.loads[broker as usize];
        self.penalty.at(broker, &sum(load, amount)) - self.penalty.at(broker, load)
    }
}
