//! One partition's best answer to the present prices: another leader, one replica elsewhere, or both.

use super::{
    layout::{Layout, difference, sum},
    penalty::Penalty,
    problem::{Broker, Part, Problem, Spread},
    tally::Tally,
};
use crate::load::demand::Load;

/// A gain under this part of a mean partition's cost is rounding.
const LEAST_GAIN: f64 = 1e-7;

/// What the partition pays for a replica that it has.
#[derive(Clone, Copy)]
struct Seat {
    broker: Broker,
    rack: Option<u16>,
    holding: f64,
    /// On top of that, as the leader. Infinite if it may not lead.
    leading: f64,
    is_new: bool,
    may_leave: bool,
    rack_mates: u32,
    /// The cheapest leader among the other seats.
    heir: usize,
    heir_leading: f64,
}

/// The best seats to give up for a broker of one rack, and the change in cost before that broker's own.
#[derive(Clone, Copy)]
struct Exits {
    to_follower: (usize, f64),
    to_leader: (usize, f64),
}

#[derive(Clone, Copy)]
pub struct Change {
    /// A seat, and the broker that takes it.
    exchange: Option<(usize, Broker)>,
    leader: usize,
    pub cost: f64,
}

/// All that decides what a change is worth.
pub struct Market<'a> {
    pub problem: &'a Problem<'a>,
    pub layout: Layout,
    pub penalty: Penalty,
    pub tally: Option<Tally>,
    /// Whether data may be copied for balance.
    pub copies: bool,
    seats: Vec<Seat>,
    list: Vec<Broker>,
}

/// The figures of the partition in hand.
struct Bid<'a> {
    part: &'a Part<'a>,
    fresh: Load,
    leading: Load,
    copy_cost: f64,
    spread: Spread,
    elects: bool,
}

impl<'a> Market<'a> {
    pub fn new(problem: &'a Problem<'a>, layout: Layout, penalty: Penalty, tally: Option<Tally>) -> Self {
        Self { problem, layout, penalty, tally, copies: true, seats: Vec::new(), list: Vec::new() }
    }

    /// The partition's best change, if one gains more than `gain`. `destinations` are open to new replicas, and sorted
    /// by rack.
    pub fn best_change(&mut self, index: usize, destinations: &[Broker], gain: f64) -> Option<Change> {
        let problem = self.problem;
        let bid = self.survey(index);
        let threshold = -(gain + LEAST_GAIN * problem.mean_cost);
        let mut best = Change { exchange: None, leader: 0, cost: threshold };
        let first = self.seats[0];
        if first.heir_leading - first.leading < best.cost {
            best = Change { exchange: None, leader: first.heir, cost: first.heir_leading - first.leading };
        }
        if self.seats.iter().any(|seat| seat.may_leave) {
            self.try_homes(&bid, &mut best);
            self.try_destinations(&bid, destinations, &mut best);
        }
        (best.cost < threshold).then_some(best)
    }

    /// The least bad change that gives this broker a replica of the partition, or its leadership if it has one.
    pub fn change_towards(&mut self, index: usize, broker: Broker) -> Option<Change> {
        let bid = self.survey(index);
        let mut best = Change { exchange: None, leader: 0, cost: f64::INFINITY };
        if let Some(leader) = self.seats.iter().position(|seat| seat.broker == broker) {
            let cost = self.seats[leader].leading - self.seats[0].leading;
            return (leader > 0 && cost.is_finite()).then_some(Change { exchange: None, leader, cost });
        }
        if self.problem.home(bid.part, broker).is_some() {
            self.try_homes(&bid, &mut best);
        } else if self.problem.member(broker).may_gain() {
            self.try_destinations(&bid, &[broker], &mut best);
        }
        best.cost.is_finite().then_some(best)
    }

    pub fn apply(&mut self, index: usize, change: Change) {
        let mut list = std::mem::take(&mut self.list);
        list.clear();
        list.extend_from_slice(self.layout.seats(self.problem, index));
        if let Some((seat, broker)) = change.exchange {
            list[seat] = broker;
        }
        list.swap(0, change.leader);
        self.set(index, &list);
        self.list = list;
    }

    pub fn set(&mut self, index: usize, seats: &[Broker]) {
        let problem = self.problem;
        if let Some(tally) = &mut self.tally {
            tally.open(problem, &self.layout, problem.parts[index].topic);
            tally.count(self.layout.seats(problem, index), -1);
            tally.count(seats, 1);
        }
        self.layout.lift(problem, index);
        for &broker in self.layout.seats(problem, index).iter().filter(|broker| !seats.contains(broker)) {
            self.penalty.observe(broker, &self.layout.loads[broker as usize]);
        }
        self.layout.put(problem, index, seats);
        for &broker in seats {
            self.penalty.observe(broker, &self.layout.loads[broker as usize]);
        }
    }

    /// Prices the seats that the partition has.
    fn survey(&mut self, index: usize) -> Bid<'a> {
        let problem = self.problem;
        let part = &problem.parts[index];
        if let Some(tally) = &mut self.tally {
            tally.open(problem, &self.layout, part.topic);
        }
        let brokers = self.layout.seats(problem, index);
        let mut bid = Bid {
            part,
            fresh: problem.holding(part, None),
            leading: problem.leading(part, brokers.len()),
            copy_cost: problem.copy_cost(part),
            spread: Spread::default(),
            elects: part.elects && problem.may_lead(brokers[0], problem.home(part, brokers[0])),
        };
        self.seats.clear();
        for (position, &broker) in brokers.iter().enumerate() {
            let mut seat = self.price_seat(&bid, broker, position == 0);
            for (earlier, other) in self.seats.iter_mut().enumerate() {
                if seat.rack.is_some() && other.rack == seat.rack {
                    other.rack_mates += 1;
                    seat.rack_mates += 1;
                }
                if seat.leading < other.heir_leading {
                    (other.heir, other.heir_leading) = (position, seat.leading);
                }
                if other.leading < seat.heir_leading {
                    (seat.heir, seat.heir_leading) = (earlier, other.leading);
                }
            }
            bid.spread.pairs += seat.rack_mates;
            bid.spread.racks += u32::from(seat.rack.is_some() && seat.rack_mates == 0);
            self.seats.push(seat);
        }
        bid
    }

    #[inline]
    fn price_seat(&self, bid: &Bid, broker: Broker, leads: bool) -> Seat {
        let (problem, part, penalty) = (self.problem, bid.part, &self.penalty);
        let (member, home) = (problem.member(broker), problem.home(part, broker));
        let (load, now) = (&self.layout.loads[broker as usize], penalty.now(broker));
        let roams = part.roams && (self.copies || part.demand.shared) && member.takes_part();
        let may_leave = (roams || home.is_none()) && (bid.elects || !leads);
        let following = if leads { difference(load, &bid.leading) } else { *load };
        let as_follower = if leads { penalty.at(broker, &following) } else { now };
        let mut leading = if leads {
            now - as_follower
        } else if bid.elects
            && problem.may_lead(broker, home)
            && self.layout.overflow(problem, broker, &bid.leading).is_none()
        {
            penalty.at(broker, &sum(load, &bid.leading)) - now
        } else {
            f64::INFINITY
        };
        let mut holding = if home.is_none() { bid.copy_cost * problem.zone_factor(part, broker) } else { 0.0 };
        if may_leave {
            holding += as_follower - penalty.at(broker, &difference(&following, &problem.holding(part, home)));
        }
        if let Some(tally) = &self.tally {
            let (replica, leader) = tally.price(broker, true, leads);
            holding += replica;
            leading += leader;
        }
        Seat {
            broker,
            rack: member.rack,
            holding,
            leading: leading + problem.leader_cost(part, broker),
            is_new: home.is_none(),
            may_leave,
            rack_mates: 0,
            heir: 0,
            heir_leading: f64::INFINITY,
        }
    }

    /// With `only_new`, a seat that the snapshot has is not given up, since that would mean one more copy.
    #[inline]
    fn exits(&self, bid: &Bid, rack: Option<u16>, only_new: bool) -> Exits {
        let mut exits = Exits { to_follower: (0, f64::INFINITY), to_leader: (0, f64::INFINITY) };
        let in_rack =
            if rack.is_some() { self.seats.iter().filter(|seat| seat.rack == rack).count() as u32 } else { 0 };
        for (position, seat) in self.seats.iter().enumerate() {
            if !seat.may_leave || (only_new && !seat.is_new) {
                continue;
            }
            if seat.rack != rack {
                let lost = u32::from(seat.rack.is_some() && seat.rack_mates == 0);
                let racks = bid.spread.racks - lost + u32::from(rack.is_some() && in_rack == 0);
                if !(Spread { racks, pairs: bid.spread.pairs - seat.rack_mates + in_rack })
                    .is_as_wide_as(bid.part.spread)
                {
                    continue;
                }
            }
            let freed = -seat.holding - self.seats[0].leading;
            if freed + seat.heir_leading < exits.to_follower.1 {
                exits.to_follower = (position, freed + seat.heir_leading);
            }
            if bid.elects && freed < exits.to_leader.1 {
                exits.to_leader = (position, freed);
            }
        }
        exits
    }

    /// Tries going back to each broker that the partition has left.
    fn try_homes(&self, bid: &Bid, best: &mut Change) {
        let problem = self.problem;
        for (offset, home) in problem.homes(bid.part).iter().enumerate() {
            if !home.evicted && !self.is_seated(home.broker) {
                let at = Some(bid.part.start as usize + offset);
                let exits = self.exits(bid, problem.member(home.broker).rack, false);
                self.try_broker(bid, home.broker, at, &exits, best);
            }
        }
    }

    fn try_destinations(&self, bid: &Bid, destinations: &[Broker], best: &mut Change) {
        let problem = self.problem;
        let over_budget = self.layout.copied + bid.part.demand.fresh.size > problem.budget;
        let mut known: Option<(Option<u16>, Exits)> = None;
        for &broker in destinations {
            let rack = problem.member(broker).rack;
            let exits = match known {
                Some((last, exits)) if last == rack => exits,
                _ => known.insert((rack, self.exits(bid, rack, over_budget))).1,
            };
            // Most brokers are ruled out by the prices alone.
            let least = bid.copy_cost + self.penalty.at_least(broker, &bid.fresh);
            if self.tally.is_none()
                && least + exits.to_follower.1 >= best.cost
                && least + self.penalty.at_least(broker, &bid.leading) + exits.to_leader.1 >= best.cost
            {
                continue;
            }
            if bid.part.demand.fresh.size <= problem.member(broker).largest_fit
                && problem.rules_of(bid.part).allows(broker as usize)
                && problem.home(bid.part, broker).is_none()
                && !self.is_seated(broker)
            {
                self.try_broker(bid, broker, None, &exits, best);
            }
        }
    }

    #[inline]
    fn is_seated(&self, broker: Broker) -> bool {
        self.seats.iter().any(|seat| seat.broker == broker)
    }

    #[inline]
    fn try_broker(&self, bid: &Bid, broker: Broker, home: Option<usize>, exits: &Exits, best: &mut Change) {
        let (problem, part, penalty) = (self.problem, bid.part, &self.penalty);
        let holding = problem.holding(part, home);
        let (replica, leader) = self.tally.as_ref().map_or((0.0, 0.0), |tally| tally.price(broker, false, false));
        let copy = if home.is_none() { bid.copy_cost * problem.zone_factor(part, broker) } else { 0.0 };
        let base = copy + replica - penalty.now(broker);
        let following = sum(&self.layout.loads[broker as usize], &holding);

        let (seat, freed) = exits.to_follower;
        let cost = freed + base + penalty.at(broker, &following);
        if cost < best.cost && self.layout.overflow(problem, broker, &holding).is_none() {
            *best = Change { exchange: Some((seat, broker)), leader: self.seats[seat].heir, cost };
        }
        let (seat, freed) = exits.to_leader;
        let cost = freed
            + base
            + leader
            + problem.leader_cost(part, broker)
            + penalty.at(broker, &sum(&following, &bid.leading));
        if cost < best.cost
            && problem.may_lead(broker, home)
            && self.layout.overflow(problem, broker, &sum(&holding, &bid.leading)).is_none()
        {
            *best = Change { exchange: Some((seat, broker)), leader: seat, cost };
        }
    }
}
