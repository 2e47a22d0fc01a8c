//! Chooses brokers and a leader for a partition that a rule moves, within the hard limits and the budget.

use super::{
    constraints::{Blocked, ConstraintSolver},
    layout::sum,
    problem::{Broker, Spread},
};
use crate::{
    load::demand::{DISK, Load, MEASURES},
    model::rules::Goal,
};

impl ConstraintSolver<'_, '_> {
    /// Makes another replica the preferred leader: the one that leads now, if it may.
    pub fn move_leadership(&mut self, index: usize) -> Result<(), Blocked> {
        let before = self.replicas(index).to_vec();
        let serving = self.part(index).source.leader().map(|leader| self.problem.index(leader));
        self.layout.take_off(self.problem, index);
        let fit = |&replica: &Broker| self.problem.may_lead(replica, self.problem.original(self.part(index), replica));
        let successors: Vec<_> = self.without_observers(index, &before)[1..].iter().copied().filter(fit).collect();
        let stays = serving
            .filter(|replica| successors.contains(replica) && self.has_room_to_lead(index, *replica, before.len()));
        let successor = stays.or_else(|| self.cheapest_leader(index, &successors, before.len()));
        let mut replicas = before;
        if let Some(position) = replicas.iter().position(|&replica| Some(replica) == successor) {
            replicas.swap(0, position);
            self.problem.parts[index].elects |= stays.is_none();
        }
        self.layout.put(self.problem, index, &replicas);
        match successor {
            Some(_) => Ok(()),
            None if successors.is_empty() => Err(Blocked::NoSuccessor),
            None => Err(Blocked::Limit(Goal::NetworkOut)),
        }
    }

    pub fn forbid_return(&mut self, index: usize, brokers: &[Broker]) {
        for &broker in brokers {
            if let Some(at) = self.problem.original(self.part(index), broker) {
                self.problem.originals[at].may_not_return = true;
            }
        }
    }

    /// Gives the partition `kept` and `more` other replicas, in as many racks as have room, if `accepts` that spread.
    pub fn reassign(
        &mut self,
        index: usize,
        kept: Vec<Broker>,
        more: usize,
        accepts: impl Fn(Spread) -> bool,
    ) -> Result<(), Blocked> {
        self.reassign_with(index, kept, more, false, accepts)
    }

    /// With `to_lead`, only on brokers that may lead.
    pub fn reassign_with(
        &mut self,
        index: usize,
        kept: Vec<Broker>,
        more: usize,
        to_lead: bool,
        accepts: impl Fn(Spread) -> bool,
    ) -> Result<(), Blocked> {
        let before = self.replicas(index).to_vec();
        self.layout.take_off(self.problem, index);
        let replicas = self.fill(index, &before, kept, more, to_lead, accepts).and_then(|replicas| {
            match self.problem.rules_of(self.part(index)).keeps_places {
                true => self.put_in_places(index, &before, &replicas),
                false => self.put_leader_first(index, before[0], replicas),
            }
        });
        self.layout.put(self.problem, index, replicas.as_deref().unwrap_or(&before));
        self.problem.parts[index].elects |= replicas?[0] != before[0];
        Ok(())
    }

    pub fn is_candidate(&self, index: usize, replicas: &[Broker], broker: Broker) -> bool {
        let part = self.part(index);
        let may_not_return =
            self.problem.original(part, broker).is_some_and(|at| self.problem.originals[at].may_not_return);
        self.problem.is_open(part, broker) && !may_not_return && !replicas.contains(&broker)
    }

    fn fill(
        &self,
        index: usize,
        before: &[Broker],
        mut replicas: Vec<Broker>,
        more: usize,
        to_lead: bool,
        accepts: impl Fn(Spread) -> bool,
    ) -> Result<Vec<Broker>, Blocked> {
        let (problem, part) = (&*self.problem, self.part(index));
        let mut cause = None;
        let keeps_places = problem.rules_of(part).keeps_places;
        let leaving: Vec<_> = before.iter().copied().filter(|old| keeps_places && !replicas.contains(old)).collect();
        for turn in 0..more {
            let is_in_its_rack = |broker| {
                let rack = problem.member(broker).rack;
                !keeps_places
                    || rack.is_some() && leaving.get(turn).is_some_and(|&old| problem.member(old).rack == rack)
            };
            // A lost replica that is still listed does not occupy its rack.
            let neighbours: Vec<_> =
                replicas.iter().copied().filter(|&replica| !self.is_lost(index, replica)).collect();
            // A broker of unknown rack comes after a new rack, and before one that is known to be shared.
            let crowding =
                |broker| problem.member(broker).rack.map_or(1, |_| 2 * problem.rack_mates(&neighbours, broker));
            let (mut best, mut refused) = (None, None);
            for broker in
                problem.brokers().filter(|&at| self.is_candidate(index, &replicas, at) && !before.contains(&at))
            {
                let original = problem.original(part, broker);
                if to_lead && !problem.may_lead(broker, original) || !is_in_its_rack(broker) {
                    continue;
                }
                let holding = problem.holding(part, original);
                let too_large = original.is_none() && part.demand.fresh.size > problem.largest_fit[broker as usize];
                if let Some(measure) = too_large.then_some(DISK).or(self.layout.overflow(problem, broker, &holding)) {
                    let refusal = (crowding(broker), measure);
                    refused = Some(refused.map_or(refusal, |other| refusal.min(other)));
                    continue;
                }
                let mut amount = holding;
                if replicas.is_empty() {
                    amount = sum(&holding, &problem.leading(part, more));
                }
                let cannot_lead = self.layout.overflow(problem, broker, &amount).is_some();
                let cost = self.rise(broker, &amount) + problem.mean_cost * problem.zone_factor(part, broker) * 1e-6;
                let rank = (cannot_lead, crowding(broker), original.is_none(), cost, broker);
                best = best.filter(|&other| other <= rank).or(Some(rank));
            }
            let limit = refused.filter(|refusal| best.is_none_or(|best| refusal.0 < best.1));
            cause = cause.or(limit.map(|(_, measure)| Blocked::Limit(MEASURES[measure])));
            let has_constraints = problem.topic_of(part).constraints.is_some();
            let shortage = if has_constraints { Blocked::Constraints } else { Blocked::TooFewBrokers };
            replicas.push(best.ok_or(cause.unwrap_or(shortage))?.4);
        }
        if !accepts(problem.spread(&replicas)) {
            return Err(cause.unwrap_or(Blocked::Racks));
        }
        let copies = replicas.iter().filter(|&&replica| problem.original(part, replica).is_none()).count();
        let within_budget = problem.affords(self.layout.copied, copies as f64 * part.demand.fresh.size);
        if within_budget { Ok(replicas) } else { Err(Blocked::Budget) }
    }

    /// Each new replica takes the place of the one in whose rack it was sought.
    fn put_in_places(&self, index: usize, before: &[Broker], replicas: &[Broker]) -> Result<Vec<Broker>, Blocked> {
        let mut new = replicas.iter().filter(|replica| !before.contains(replica));
        let placed = before.iter().filter_map(|old| if replicas.contains(old) { Some(old) } else { new.next() });
        let placed: Vec<_> = placed.copied().collect();
        let has_room = placed.first().is_some_and(|&leader| self.has_room_to_lead(index, leader, placed.len()));
        if has_room { Ok(placed) } else { Err(Blocked::Limit(Goal::NetworkOut)) }
    }

    /// Puts the leader first: the old one if it is still there, and a demoted or excluded one only if nothing else is.
    fn put_leader_first(&self, index: usize, old: Broker, mut replicas: Vec<Broker>) -> Result<Vec<Broker>, Blocked> {
        let among = |fit: &dyn Fn(Broker) -> bool| {
            let successors: Vec<_> = replicas.iter().copied().filter(|&replica| fit(replica)).collect();
            self.cheapest_leader(index, &successors, replicas.len())
        };
        let leader = among(&|replica| replica == old)
            .or_else(|| {
                among(&|replica| self.problem.may_lead(replica, self.problem.original(self.part(index), replica)))
            })
            .or_else(|| among(&|replica| !replicas.contains(&old) && self.is_in_sync(index, replica)));
        let position = replicas.iter().position(|&replica| Some(replica) == leader);
        replicas.swap(0, position.ok_or(Blocked::Limit(Goal::NetworkOut))?);
        Ok(replicas)
    }

    /// The partition must be taken off, here and below.
    fn cheapest_leader(&self, index: usize, successors: &[Broker], replicas: usize) -> Option<Broker> {
        let cost = |&replica: &Broker| {
            let holding = self.problem.holding(self.part(index), self.problem.original(self.part(index), replica));
            self.rise(replica, &self.as_leader(index, replica, replicas)) - self.rise(replica, &holding)
        };
        let fitting = successors.iter().copied().filter(|&replica| self.has_room_to_lead(index, replica, replicas));
        fitting.min_by(|a, b| cost(a).total_cmp(&cost(b)))
    }

    fn has_room_to_lead(&self, index: usize, replica: Broker, replicas: usize) -> bool {
        self.layout.overflow(self.problem, replica, &self.as_leader(index, replica, replicas)).is_none()
    }

    fn as_leader(&self, index: usize, replica: Broker, replicas: usize) -> Load {
        let (problem, part) = (&*self.problem, self.part(index));
        sum(&problem.holding(part, problem.original(part, replica)), &problem.leading(part, replicas))
    }

    fn rise(&self, broker: Broker, amount: &Load) -> f64 {
        let load = &self.layout.loads[broker as usize];
        self.penalty.at(broker, &sum(load, amount)) - self.penalty.at(broker, load)
    }
}
