//! One partition's best change at the present prices: another leader, one replica elsewhere, or both.

use super::{
    layout::{Layout, difference, sum},
    penalty::Penalty,
    problem::{Broker, Part, Problem, Spread},
    topic_counts::TopicCounts,
};
use crate::load::demand::{Load, MEASURES};

/// A gain under this part of a mean partition's cost is rounding.
const LEAST_GAIN: f64 = 1e-7;

/// What the partition pays for a replica that it has.
#[derive(Clone, Copy)]
struct PricedReplica {
    broker: Broker,
    rack: Option<u16>,
    holding: f64,
    /// On top of that, as the leader. Infinite if it may not lead.
    leading: f64,
    is_new: bool,
    may_leave: bool,
    rack_mates: u32,
    /// The cheapest leader among the other replicas.
    successor: usize,
    successor_leading: f64,
}

/// The best replicas to give up for a broker of one rack, and the change in cost before that broker's own.
#[derive(Clone, Copy)]
struct Removals {
    to_follower: (usize, f64),
    to_leader: (usize, f64),
}

#[derive(Clone, Copy)]
pub struct Change {
    /// A replica, and the broker that takes it.
    exchange: Option<(usize, Broker)>,
    leader: usize,
    pub cost: f64,
}

/// All that decides what a change is worth.
pub struct Pricer<'a> {
    pub problem: &'a Problem<'a>,
    pub layout: Layout,
    pub penalty: Penalty,
    pub topic_counts: Option<TopicCounts>,
    /// Whether data may be copied for balance.
    pub copies: bool,
    /// The measures in which a new replica may take its broker past the ceiling.
    pub may_overflow: [bool; MEASURES.len()],
    replicas: Vec<PricedReplica>,
    list: Vec<Broker>,
}

/// The figures of the partition that is being priced.
struct Figures<'a> {
    part: &'a Part<'a>,
    fresh: Load,
    leading: Load,
    copy_cost: f64,
    spread: Spread,
    elects: bool,
}

impl<'a> Pricer<'a> {
    pub fn new(problem: &'a Problem<'a>, layout: Layout, penalty: Penalty, topic_counts: Option<TopicCounts>) -> Self {
        Self {
            problem,
            layout,
            penalty,
            topic_counts,
            copies: true,
            may_overflow: [false; _],
            replicas: Vec::new(),
            list: Vec::new(),
        }
    }

    /// The partition's best change, if one gains more than `gain`. `destinations` are open to new replicas, and sorted
    /// by rack.
    pub fn best_change(&mut self, index: usize, destinations: &[Broker], gain: f64) -> Option<Change> {
        let problem = self.problem;
        let figures = self.price_replicas(index);
        let threshold = -(gain + LEAST_GAIN * problem.mean_cost);
        let mut best = Change { exchange: None, leader: 0, cost: threshold };
        let first = self.replicas[0];
        if first.successor_leading - first.leading < best.cost {
            best = Change { exchange: None, leader: first.successor, cost: first.successor_leading - first.leading };
        }
        if self.replicas.iter().any(|replica| replica.may_leave) {
            self.try_originals(&figures, &mut best);
            self.try_destinations(&figures, destinations, &mut best);
        }
        (best.cost < threshold).then_some(best)
    }

    pub fn best_leader(&mut self, index: usize) -> Option<Change> {
        self.price_replicas(index);
        let first = self.replicas[0];
        let cost = first.successor_leading - first.leading;
        (cost < -LEAST_GAIN * self.problem.mean_cost).then_some(Change {
            exchange: None,
            leader: first.successor,
            cost,
        })
    }

    /// The least bad change that gives this broker a replica of the partition, or its leadership if it has one.
    pub fn change_towards(&mut self, index: usize, broker: Broker) -> Option<Change> {
        let figures = self.price_replicas(index);
        let mut best = Change { exchange: None, leader: 0, cost: f64::INFINITY };
        if let Some(leader) = self.replicas.iter().position(|replica| replica.broker == broker) {
            let cost = self.replicas[leader].leading - self.replicas[0].leading;
            return (leader > 0 && cost.is_finite()).then_some(Change { exchange: None, leader, cost });
        }
        if self.problem.original(figures.part, broker).is_some() {
            self.try_originals(&figures, &mut best);
        } else if self.problem.member(broker).may_gain() {
            self.try_destinations(&figures, &[broker], &mut best);
        }
        best.cost.is_finite().then_some(best)
    }

    pub fn apply(&mut self, index: usize, change: Change) {
        let mut list = std::mem::take(&mut self.list);
        list.clear();
        list.extend_from_slice(self.layout.replicas(self.problem, index));
        if let Some((replica, broker)) = change.exchange {
            list[replica] = broker;
        }
        list.swap(0, change.leader);
        self.set(index, &list);
        self.list = list;
    }

    pub fn set(&mut self, index: usize, replicas: &[Broker]) {
        let problem = self.problem;
        if let Some(topic_counts) = &mut self.topic_counts {
            topic_counts.change(problem, &self.layout, index, replicas);
        }
        self.layout.take_off(problem, index);
        for &broker in self.layout.replicas(problem, index).iter().filter(|broker| !replicas.contains(broker)) {
            self.penalty.observe(broker, &self.layout.loads[broker as usize]);
        }
        self.layout.put(problem, index, replicas);
        for &broker in replicas {
            self.penalty.observe(broker, &self.layout.loads[broker as usize]);
        }
    }

    /// Prices the replicas that the partition has.
    fn price_replicas(&mut self, index: usize) -> Figures<'a> {
        let problem = self.problem;
        let part = &problem.parts[index];
        if let Some(topic_counts) = &mut self.topic_counts {
            topic_counts.open(problem, &self.layout, part.topic);
        }
        let brokers = self.layout.replicas(problem, index);
        let mut figures = Figures {
            part,
            fresh: problem.holding(part, None),
            leading: problem.leading(part, brokers.len()),
            copy_cost: problem.copy_cost(part),
            spread: Spread::default(),
            elects: part.elects && problem.may_lead(brokers[0], problem.original(part, brokers[0])),
        };
        self.replicas.clear();
        for (position, &broker) in brokers.iter().enumerate() {
            let mut replica = self.price_replica(&figures, broker, position == 0);
            for (earlier, other) in self.replicas.iter_mut().enumerate() {
                if replica.rack.is_some() && other.rack == replica.rack {
                    other.rack_mates += 1;
                    replica.rack_mates += 1;
                }
                if replica.leading < other.successor_leading {
                    (other.successor, other.successor_leading) = (position, replica.leading);
                }
                if other.leading < replica.successor_leading {
                    (replica.successor, replica.successor_leading) = (earlier, other.leading);
                }
            }
            figures.spread.pairs += replica.rack_mates;
            figures.spread.racks += u32::from(replica.rack.is_some() && replica.rack_mates == 0);
            self.replicas.push(replica);
        }
        figures
    }

    #[inline]
    fn price_replica(&self, figures: &Figures, broker: Broker, leads: bool) -> PricedReplica {
        let (problem, part, penalty) = (self.problem, figures.part, &self.penalty);
        let (member, original) = (problem.member(broker), problem.original(part, broker));
        let (load, now) = (&self.layout.loads[broker as usize], penalty.now(broker));
        let movable = part.movable && (self.copies || part.demand.shared) && member.takes_part();
        let may_leave = (movable || original.is_none()) && (figures.elects || !leads);
        let following = if leads { difference(load, &figures.leading) } else { *load };
        let as_follower = if leads { penalty.at(broker, &following) } else { now };
        let mut leading = if leads {
            now - as_follower
        } else if figures.elects
            && problem.may_lead(broker, original)
            && self.layout.overflow(problem, broker, &figures.leading).is_none()
        {
            penalty.at(broker, &sum(load, &figures.leading)) - now
        } else {
            f64::INFINITY
        };
        let mut holding = if original.is_none() { figures.copy_cost * problem.zone_factor(part, broker) } else { 0.0 };
        if may_leave {
            holding += as_follower - penalty.at(broker, &difference(&following, &problem.holding(part, original)));
        }
        if let Some(topic_counts) = &self.topic_counts {
            let (for_holding, for_leading) = topic_counts.price(broker, true, leads);
            holding += for_holding;
            leading += for_leading;
        }
        PricedReplica {
            broker,
            rack: member.rack,
            holding,
            leading: leading + problem.leader_cost(part, broker),
            is_new: original.is_none(),
            may_leave,
            rack_mates: 0,
            successor: 0,
            successor_leading: f64::INFINITY,
        }
    }

    #[inline]
    fn removals(&self, figures: &Figures, rack: Option<u16>) -> Removals {
        let mut removals = Removals { to_follower: (0, f64::INFINITY), to_leader: (0, f64::INFINITY) };
        let in_rack =
            if rack.is_some() { self.replicas.iter().filter(|replica| replica.rack == rack).count() as u32 } else { 0 };
        for (position, replica) in self.replicas.iter().enumerate() {
            if !replica.may_leave {
                continue;
            }
            if replica.rack != rack {
                let lost = u32::from(replica.rack.is_some() && replica.rack_mates == 0);
                let racks = figures.spread.racks - lost + u32::from(rack.is_some() && in_rack == 0);
                if !(Spread { racks, pairs: figures.spread.pairs - replica.rack_mates + in_rack })
                    .is_as_wide_as(figures.part.spread)
                {
                    continue;
                }
            }
            let freed = -replica.holding - self.replicas[0].leading;
            if freed + replica.successor_leading < removals.to_follower.1 {
                removals.to_follower = (position, freed + replica.successor_leading);
            }
            if figures.elects && freed < removals.to_leader.1 {
                removals.to_leader = (position, freed);
            }
        }
        removals
    }

    /// Tries going back to each broker that the partition has left.
    fn try_originals(&self, figures: &Figures, best: &mut Change) {
        let problem = self.problem;
        for (offset, original) in problem.originals(figures.part).iter().enumerate() {
            if !original.may_not_return && !self.has_replica_on(original.broker) {
                let at = Some(figures.part.start as usize + offset);
                let removals = self.removals(figures, problem.member(original.broker).rack);
                self.try_broker(figures, original.broker, at, &removals, best);
            }
        }
    }

    fn try_destinations(&self, figures: &Figures, destinations: &[Broker], best: &mut Change) {
        let problem = self.problem;
        let mut known: Option<(Option<u16>, Removals)> = None;
        for &broker in destinations {
            let rack = problem.member(broker).rack;
            let removals = match known {
                Some((last, removals)) if last == rack => removals,
                _ => known.insert((rack, self.removals(figures, rack))).1,
            };
            // Most brokers are ruled out by the prices alone.
            let (for_holding, for_leading) =
                self.topic_counts.as_ref().map_or((0.0, 0.0), |topic_counts| topic_counts.price(broker, false, false));
            let least = figures.copy_cost + for_holding + self.penalty.at_least(broker, &figures.fresh);
            if least + removals.to_follower.1 >= best.cost
                && least + for_leading + self.penalty.at_least(broker, &figures.leading) + removals.to_leader.1
                    >= best.cost
            {
                continue;
            }
            if figures.part.demand.fresh.size <= problem.largest_fit[broker as usize]
                && problem.rules_of(figures.part).allows(broker as usize)
                && problem.original(figures.part, broker).is_none()
                && !self.has_replica_on(broker)
            {
                self.try_broker(figures, broker, None, &removals, best);
            }
        }
    }

    #[inline]
    fn has_replica_on(&self, broker: Broker) -> bool {
        self.replicas.iter().any(|replica| replica.broker == broker)
    }

    #[inline]
    fn try_broker(
        &self,
        figures: &Figures,
        broker: Broker,
        original: Option<usize>,
        removals: &Removals,
        best: &mut Change,
    ) {
        let (problem, part, penalty) = (self.problem, figures.part, &self.penalty);
        let holding = problem.holding(part, original);
        let (for_holding, for_leading) =
            self.topic_counts.as_ref().map_or((0.0, 0.0), |topic_counts| topic_counts.price(broker, false, false));
        let copy = if original.is_none() { figures.copy_cost * problem.zone_factor(part, broker) } else { 0.0 };
        let base = copy + for_holding - penalty.now(broker);
        let following = sum(&self.layout.loads[broker as usize], &holding);
        let fits = |replica: usize, amount: Load| {
            let is_elastic =
                |measure: usize| self.may_overflow[measure] && self.replicas[replica].is_new && original.is_none();
            let amount = std::array::from_fn(|measure| if is_elastic(measure) { 0.0 } else { amount[measure] });
            self.layout.overflow(problem, broker, &amount).is_none()
        };

        let (replica, freed) = removals.to_follower;
        let cost = freed + base + penalty.at(broker, &following);
        if cost < best.cost && fits(replica, holding) {
            *best = Change { exchange: Some((replica, broker)), leader: self.replicas[replica].successor, cost };
        }
        let (replica, freed) = removals.to_leader;
        let cost = freed
            + base
            + for_leading
            + problem.leader_cost(part, broker)
            + penalty.at(broker, &sum(&following, &figures.leading));
        if cost < best.cost && problem.may_lead(broker, original) && fits(replica, sum(&holding, &figures.leading)) {
            *best = Change { exchange: Some((replica, broker)), leader: replica, cost };
        }
    }
}
