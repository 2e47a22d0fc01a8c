//! The snapshot in the dense form that the search reads. Brokers are indices into `members`.

use std::{collections::BTreeSet, ops::Range};

use crate::{
    load::{
        brokers::{BrokerLoads, is_offline},
        copy::outruns,
        demand::{DISK, Demand, Footprint, LEADERS, Load, copy_size},
        member::Member,
        topics::TopicRules,
    },
    model::{
        coordinators::Coordinator,
        ids::{BrokerId, PartitionId},
        plan::{Kind, PlanRequest},
        rules::Rules,
        snapshot::{Partition, Snapshot, Topic},
    },
};

/// What any copy costs besides its bytes, in mean partitions. It keeps the number of moves low.
const COPY_OVERHEAD: f64 = 0.2;
/// What a change of leader costs, in mean partitions.
const LEADER_CHANGE: f64 = 0.1;
/// A new coordinator stalls commits while it loads. That is still cheaper than a copy.
const COORDINATOR_CHANGE: f64 = 0.5;
/// A copy between zones is dearer by just enough to break a tie.
const ACROSS_ZONES: f64 = 1.001;
/// Where that traffic has a price, it counts this many times.
const ACROSS_PRICED_ZONES: f64 = 2.0;
/// Sizes are rounded to the smaller of these parts of a mean replica and of a broker's share.
const GRAIN_OF_A_PARTITION: f64 = 1.0 / 64.0;
const GRAIN_OF_A_SHARE: f64 = 1.0 / 8192.0;
/// A broker with less than this part of a mean share is judged on a finer scale, or its whole band would be too narrow
/// to notice.
const SMALL_SHARE: f64 = 0.25;
const FINEST_SCALE: f64 = 1.0 / 1024.0;
/// Sums of the same loads differ by this much with the order of their terms.
pub const ROUNDING: f64 = 1e-11;

pub type Broker = u32;

/// A replica as the snapshot has it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Original {
    pub broker: Broker,
    pub in_sync: bool,
    /// A rule has moved it off its broker, and it may not come back.
    pub may_not_return: bool,
}

/// How far a partition is spread over the racks that are known.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Spread {
    pub racks: u32,
    /// Pairs of replicas that share a rack.
    pub pairs: u32,
}

impl Spread {
    pub fn is_as_wide_as(self, other: Self) -> bool {
        self.racks >= other.racks && self.pairs <= other.pairs
    }
}

pub struct Part<'a> {
    pub source: &'a Partition,
    pub demand: Demand,
    pub topic: u32,
    /// Where its originals, and its replicas in a layout, begin.
    pub start: u32,
    pub replicas: u32,
    /// The search may not make it narrower than this.
    pub spread: Spread,
    /// The rack of the leader, from which copies come.
    pub source_rack: Option<u16>,
    /// Offline, moving, not ours to place, left to other work, or taken by a move between log dirs.
    pub frozen: bool,
    /// Its copies keep failing, so only its leader may change.
    pub set_aside: bool,
    /// Whether the search may move replicas that no rule moves.
    pub movable: bool,
    /// Whether the search may choose its leader.
    pub elects: bool,
    pub is_coordinator: bool,
}

pub struct Problem<'a> {
    pub snapshot: &'a Snapshot,
    pub rules: &'a Rules,
    pub request: &'a PlanRequest,
    pub cluster: &'a BrokerLoads,
    pub members: &'a [Member],
    pub topics: &'a [TopicRules],
    pub parts: Vec<Part<'a>>,
    /// Each partition has room here for as many replicas as it has or should have.
    pub originals: Vec<Original>,
    /// Beside `originals`; empty when no replica has a log of its own.
    footprints: Vec<Footprint>,
    /// No load may rise past this: the hard limit, or the present load where that is higher.
    pub ceilings: Vec<Load>,
    /// The largest new replica that each broker has room for.
    pub largest_fit: Vec<f64>,
    /// Bytes that may be copied.
    pub budget: f64,
    /// The cost of a mean partition. Costs are scaled so that a broker's share of the disk costs about 1.
    pub mean_cost: f64,
    mean_size: f64,
    /// The brokers' loads in the snapshot, with sizes as the search sees them.
    pub loads: Vec<Load>,
    /// Sizes are rounded to a multiple of this.
    pub grain: f64,
}

impl<'a> Problem<'a> {
    pub fn new(snapshot: &'a Snapshot, rules: &'a Rules, request: &'a PlanRequest, cluster: &'a BrokerLoads) -> Self {
        let budget = rules.max_bytes_per_plan.filter(|_| request.kind >= Kind::Drain);
        let mut problem = Self {
            snapshot,
            rules,
            request,
            cluster,
            members: &cluster.members,
            topics: &cluster.topics,
            parts: Vec::with_capacity(snapshot.topics.iter().map(|topic| topic.partitions.len()).sum()),
            originals: Vec::with_capacity(snapshot.partitions().map(|(_, partition)| partition.replicas.len()).sum()),
            footprints: Vec::new(),
            ceilings: vec![[f64::INFINITY; _]; cluster.members.len()],
            largest_fit: cluster.members.iter().map(|member| member.largest_fit).collect(),
            budget: budget.map_or(f64::INFINITY, |bytes| bytes.0 as f64),
            mean_cost: 1.0,
            mean_size: 0.0,
            loads: cluster.loads.clone(),
            grain: 1.0,
        };
        let has_logs = snapshot.partitions().any(|(_, partition)| !partition.logs.is_empty());
        for (index, topic) in snapshot.topics.iter().enumerate() {
            for partition in &topic.partitions {
                problem.push(index, topic, partition, has_logs);
            }
        }
        problem.mean_size = problem.mean_size();
        let sharing = cluster.members.iter().filter(|member| member.takes_part()).count();
        problem.mean_cost = sharing.max(1) as f64 / problem.originals.len().max(1) as f64;
        problem.lower_ceilings(&cluster.loads);
        problem
    }

    fn push(&mut self, index: usize, topic: &Topic, partition: &'a Partition, has_logs: bool) {
        let (cluster, request, rules) = (self.cluster, self.request, self.topics[index].of(partition));
        let demand = Demand::of(topic, partition, request.horizon);
        let start = self.originals.len();
        for id in partition.target() {
            let broker = cluster.index(id);
            let in_sync = self.members[broker].up && partition.isr().contains(&id);
            self.originals.push(Original { broker: broker as Broker, in_sync, may_not_return: false });
            if has_logs {
                self.footprints.push(demand.footprint(partition, id));
            }
        }
        let replicas = self.originals.len() - start;
        let room = rules.wanted_replicas(replicas).min(self.members.len()).max(replicas);
        self.originals.resize(start + room, Original::default());
        if has_logs {
            self.footprints.resize(start + room, demand.fresh);
        }
        let is_in =
            |set: &BTreeSet<_>| !set.is_empty() && set.contains(&PartitionId::new(&topic.name, partition.partition));
        let set_aside = is_in(&request.set_aside);
        let frozen = is_in(&request.left_alone)
            || replicas == 0
            || !topic.occupies(partition)
            || partition.moving.is_some()
            || is_offline(self.snapshot, partition);
        let elects = !frozen && rules.balanced && request.kind.balances();
        let may_copy = request.kind != Kind::Leadership
            && outruns(partition, request.throttle).is_none()
            && !rules.copy_weakens_siblings(partition);
        self.parts.push(Part {
            source: partition,
            demand,
            topic: index as u32,
            start: start as u32,
            replicas: replicas as u32,
            spread: Spread::default(),
            source_rack: partition.leader().and_then(|leader| cluster.member(leader)?.rack),
            frozen,
            set_aside,
            movable: elects && !set_aside && (demand.shared || may_copy),
            elects,
            is_coordinator: Coordinator::of(&topic.name).is_some(),
        });
    }

    fn mean_size(&self) -> f64 {
        let sizes = self.parts.iter().map(|part| part.demand.fresh.size).filter(|&size| size > 0.0);
        let (count, total) = sizes.fold((0.0, 0.0), |(count, total), size| (count + 1.0, total + size));
        total / f64::max(count, 1.0)
    }

    /// The part of a mean share that counts as a share on this broker. It is a power of two, so that it seldom changes.
    pub fn scale(&self, at: usize, measure: usize) -> f64 {
        match self.members[at].share[measure] / SMALL_SHARE {
            part if part > 0.0 && part < 1.0 => part.log2().round().exp2().max(FINEST_SCALE),
            _ => 1.0,
        }
    }

    /// Rounds every size, so that the writes of a few seconds leave the search with the same problem. The usual
    /// grain is divided by `finer`, a power of two.
    pub fn round_sizes(&mut self, finer: f64) {
        let held: f64 = self.loads.iter().map(|load| load[DISK]).sum();
        let scale = (0..self.members.len()).map(|at| self.scale(at, DISK)).fold(1.0, f64::min);
        let fine =
            (held / self.originals.len().max(1) as f64) * GRAIN_OF_A_PARTITION.min(GRAIN_OF_A_SHARE / self.mean_cost);
        // The factor keeps a round figure, such as a mean of 1 GiB, away from the step to the next power of two.
        self.grain = (fine * scale / finer * 1.01).max(1.0).log2().floor().exp2();
        let grain = self.grain;
        let errors = self
            .parts
            .iter()
            .map(|part| part.demand.fresh.size)
            .map(|size| (size - (size / grain).round() * grain).abs());
        let slack = errors.sum::<f64>().min(2.0 * grain);
        let round = |footprint: &mut Footprint| footprint.size = (footprint.size / grain).round() * grain;
        self.parts.iter_mut().for_each(|part| round(&mut part.demand.fresh));
        self.footprints.iter_mut().for_each(round);
        let mut held = vec![0.0; self.members.len()];
        for part in &self.parts {
            for at in part.start as usize..(part.start + part.replicas) as usize {
                held[self.originals[at].broker as usize] += self.holding(part, Some(at))[DISK];
            }
        }
        for (at, held) in held.into_iter().enumerate() {
            self.loads[at][DISK] = held;
            self.ceilings[at][DISK] = (self.members[at].limit[DISK] - slack).max(held) * (1.0 + ROUNDING);
        }
        self.mean_size = self.mean_size();
    }

    /// Whether the budget covers `more` bytes of one partition. One that is larger than the whole budget could never
    /// move, unless it may have a plan to itself.
    pub fn affords(&self, copied: f64, more: f64) -> bool {
        more <= 0.0 || copied + more <= self.budget || (copied == 0.0 && !self.request.has_spent)
    }

    /// Brings each ceiling down to the hard limit, or to this load where that is higher.
    pub fn lower_ceilings(&mut self, loads: &[Load]) {
        for ((ceiling, member), load) in self.ceilings.iter_mut().zip(self.members).zip(loads) {
            for (measure, ceiling) in ceiling.iter_mut().enumerate() {
                *ceiling = ceiling.min(member.limit[measure].max(load[measure]) * (1.0 + ROUNDING));
            }
        }
    }

    pub fn topic_of(&self, part: &Part) -> &'a Topic {
        &self.snapshot.topics[part.topic as usize]
    }

    pub fn rules_of(&self, part: &Part) -> &TopicRules {
        self.topics[part.topic as usize].of(part.source)
    }

    pub fn id_of(&self, part: &Part) -> PartitionId {
        PartitionId::new(&self.topic_of(part).name, part.source.partition)
    }

    #[inline]
    pub fn member(&self, broker: Broker) -> &'a Member {
        &self.members[broker as usize]
    }

    pub fn index(&self, id: BrokerId) -> Broker {
        self.cluster.index(id) as Broker
    }

    pub fn brokers(&self) -> Range<Broker> {
        0..self.members.len() as Broker
    }

    #[inline]
    pub fn originals(&self, part: &Part) -> &[Original] {
        &self.originals[part.start as usize..(part.start + part.replicas) as usize]
    }

    /// The place in `originals` of the replica that this broker has in the snapshot.
    #[inline]
    pub fn original(&self, part: &Part, broker: Broker) -> Option<usize> {
        let (mut at, end) = (part.start as usize, (part.start + part.replicas) as usize);
        while at < end {
            if self.originals[at].broker == broker {
                return Some(at);
            }
            at += 1;
        }
        None
    }

    /// The load of the replica at `original`, or of a new one.
    #[inline]
    pub fn holding(&self, part: &Part, original: Option<usize>) -> Load {
        let footprint = match original {
            Some(at) if at < self.footprints.len() => self.footprints[at],
            _ => part.demand.fresh,
        };
        part.demand.holding(footprint, self.cluster.cores_per_byte)
    }

    #[inline]
    pub fn leading(&self, part: &Part, replicas: usize) -> Load {
        part.demand.leading(replicas, self.cluster.cores_per_byte)
    }

    /// A partition of unknown size is taken for a mean one, so that with no sizes the fewest replicas move.
    #[inline]
    pub fn copy_cost(&self, part: &Part) -> f64 {
        let size = match part.demand.fresh.size {
            _ if self.mean_size == 0.0 => 1.0,
            0.0 if copy_size(self.topic_of(part), part.source).is_none() => 1.0,
            size => size / self.mean_size,
        };
        (size + COPY_OVERHEAD) * self.mean_cost
    }

    #[inline]
    pub fn zone_factor(&self, part: &Part, broker: Broker) -> f64 {
        match self.request.price_per_gib_across_zones {
            _ if self.member(broker).rack == part.source_rack => 1.0,
            Some(price) if price > 0.0 && !part.demand.shared => ACROSS_PRICED_ZONES,
            _ => ACROSS_ZONES,
        }
    }

    #[inline]
    pub fn leader_cost(&self, part: &Part, broker: Broker) -> f64 {
        let change = if part.is_coordinator { COORDINATOR_CHANGE } else { LEADER_CHANGE };
        if broker == self.originals[part.start as usize].broker { 0.0 } else { change * self.mean_cost }
    }

    /// Whether the rules let this broker take a new replica, room aside.
    #[inline]
    pub fn is_open(&self, part: &Part, broker: Broker) -> bool {
        self.member(broker).may_gain() && self.rules_of(part).allows(broker as usize)
    }

    /// Whether this replica may be made the preferred leader.
    #[inline]
    pub fn may_lead(&self, broker: Broker, original: Option<usize>) -> bool {
        self.member(broker).weight[LEADERS] > 0.0 && original.is_none_or(|at| self.originals[at].in_sync)
    }

    /// How many of `replicas` are in this broker's rack.
    pub fn rack_mates(&self, replicas: &[Broker], broker: Broker) -> u32 {
        let rack = self.member(broker).rack;
        replicas
            .iter()
            .filter(|&&replica| replica != broker && rack.is_some() && self.member(replica).rack == rack)
            .count() as u32
    }

    pub fn spread(&self, replicas: &[Broker]) -> Spread {
        let mut spread = Spread::default();
        for (position, &replica) in replicas.iter().enumerate() {
            let mates = self.rack_mates(&replicas[..position], replica);
            spread.pairs += mates;
            spread.racks += u32::from(mates == 0 && self.member(replica).rack.is_some());
        }
        spread
    }
}
