//! Moves other partitions out of the way of a drained replica that fits nowhere.

use super::{
    constraints::{Blocked, ConstraintSolver},
    layout::sum,
    problem::Broker,
};
use crate::{
    load::{
        copy::outruns,
        demand::{DISK, Load},
    },
    model::plan::Purpose,
};

/// The brokers on which room is sought, and the partitions that are tried on each.
const MOST_BROKERS: usize = 16;
const MOST_TRIES: usize = 400;
/// A drain in which this many partitions have found no room does not fit.
const MOST_FAILURES: usize = 8;

/// A partition that has made way, as it was.
struct Displaced {
    index: usize,
    from: Broker,
    replicas: Vec<Broker>,
    elects: bool,
}

impl ConstraintSolver<'_, '_> {
    /// Changes nothing unless it succeeds.
    pub fn replace_after_making_room(
        &mut self,
        index: usize,
        leaving: &[Broker],
        cause: Blocked,
    ) -> Result<(), Blocked> {
        if self.forced.blocked.get(&(Purpose::Drain, cause)).is_some_and(|failed| failed.len() >= MOST_FAILURES) {
            return Err(cause);
        }
        let amount = self.problem.holding(self.part(index), None);
        let (mut list, mut displaced) = (self.without(index, leaving), Vec::new());
        let mut outcome = Ok(());
        for _ in leaving {
            let mut brokers = self.least_crowded(index, &list);
            brokers.retain(|&broker| self.can_be_cleared(broker, amount[DISK]));
            brokers.sort_by(|&a, &b| self.lack(a, &amount).total_cmp(&self.lack(b, &amount)));
            brokers.truncate(MOST_BROKERS);
            match brokers.into_iter().find(|&broker| self.clear(broker, index, &amount, &mut displaced)) {
                Some(broker) => list.push(broker),
                None => outcome = Err(cause),
            }
        }
        let fits = self.problem.largest_fit.clone();
        list.iter().for_each(|&broker| self.problem.largest_fit[broker as usize] = f64::INFINITY);
        outcome = outcome.and_then(|()| self.replace(index, leaving));
        self.problem.largest_fit = fits;
        if outcome.is_err() {
            self.undo(&mut displaced, 0);
        }
        for Displaced { index, from, .. } in displaced {
            if self.problem.original(self.part(index), from).is_some() {
                self.forbid_return(index, &[from]);
                self.note(index, Purpose::Limit);
            }
        }
        outcome
    }

    /// On several volumes, the room that is made need not be in one piece. A broker past its limit gains nothing.
    fn can_be_cleared(&self, broker: Broker, size: f64) -> bool {
        let (member, held) = (self.problem.member(broker), self.problem.cluster.loads[broker as usize][DISK]);
        let is_one_piece = member.largest_fit > 0.0 && member.largest_fit + 1.0 >= member.limit[DISK] - held;
        size <= member.largest_fit || is_one_piece
    }

    fn least_crowded(&self, index: usize, list: &[Broker]) -> Vec<Broker> {
        let open = || self.problem.brokers().filter(|&broker| self.is_candidate(index, list, broker));
        let fewest = open().map(|broker| self.problem.rack_mates(list, broker)).min();
        open().filter(|&broker| Some(self.problem.rack_mates(list, broker)) == fewest).collect()
    }

    /// The part of this amount for which the broker has no room.
    fn lack(&self, broker: Broker, amount: &Load) -> f64 {
        let (load, ceiling) =
            (sum(&self.layout.loads[broker as usize], amount), self.problem.ceilings[broker as usize]);
        let lacks = (0..load.len()).filter(|&m| amount[m] > 0.0).map(|m| (load[m] - ceiling[m]) / amount[m]);
        lacks.fold(0.0, f64::max)
    }

    /// Moves partitions off the broker until it has room for `amount`: first those that are copied anyway, and of each
    /// kind the smallest that is enough, or else the largest.
    fn clear(&mut self, broker: Broker, spared: usize, amount: &Load, displaced: &mut Vec<Displaced>) -> bool {
        let may_go = |&index: &usize| {
            let (part, rules) = (self.part(index), self.problem.rules_of(self.part(index)));
            let is_willing = rules.balanced
                && !part.set_aside
                && !rules.copy_weakens_siblings(part.source)
                && outruns(part.source, self.problem.request.throttle).is_none();
            index != spared && (is_willing || self.problem.original(part, broker).is_none())
        };
        let (mut candidates, mark): (Vec<_>, _) = (self.held_by(broker).filter(may_go).collect(), displaced.len());
        for _ in 0..MOST_TRIES {
            let Some(measure) = self.layout.overflow(self.problem, broker, amount) else { return true };
            let at = broker as usize;
            let needed = self.layout.loads[at][measure] + amount[measure] - self.problem.ceilings[at][measure];
            let rank = |&index: &usize| {
                let (part, original) = (self.part(index), self.problem.original(self.part(index), broker));
                let freed = self.problem.holding(part, original)[measure];
                let order = if freed >= needed { part.demand.fresh.size } else { -freed };
                (freed > 0.0).then_some((original.is_some(), freed < needed, order, index))
            };
            let best = candidates.iter().filter_map(rank).reduce(|a, b| if b < a { b } else { a });
            let Some((.., index)) = best else { break };
            candidates.retain(|&other| other != index);
            let (replicas, elects) = (self.replicas(index).to_vec(), self.part(index).elects);
            let now = self.problem.spread(&replicas);
            if self.reassign(index, self.without(index, &[broker]), 1, |spread| spread.is_as_wide_as(now)).is_ok() {
                displaced.push(Displaced { index, from: broker, replicas, elects });
            }
        }
        self.undo(displaced, mark);
        false
    }

    fn undo(&mut self, displaced: &mut Vec<Displaced>, from: usize) {
        for Displaced { index, replicas, elects, .. } in displaced.drain(from..).rev() {
            self.layout.set(self.problem, index, &replicas);
            self.problem.parts[index].elects = elects;
        }
    }
}
