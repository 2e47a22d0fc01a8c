//! The share of each load that a broker can reach.
//!
//! Partitions with the same choice of brokers are taken together, as if their load could be divided at will. The shares
//! are the most even division of all loads that racks, placement rules and replicas that may not move allow. A
//! partition that fits no broker's band is not divided: it counts whole, where it is.

mod beside;

use std::collections::{BTreeMap, HashMap};

use super::{
    brokers::BrokerLoads,
    demand::{CPU, DISK, Demand, LEADERS, Load, MEASURES, NETWORK_IN, NETWORK_OUT, add},
    member::Member,
    pool::{Pool, Staying},
    topics::TopicRules,
};
use crate::model::{
    ids::PartitionId,
    plan::Move,
    rules::Goal,
    snapshot::{Partition, Snapshot, Topic},
};

/// The measures in which one partition can be too much for a broker.
const SIZED: [usize; 3] = [DISK, NETWORK_IN, NETWORK_OUT];
/// Pools that overlap divide their loads in turn, until no part changes by more than this part of the whole.
const SETTLED: f64 = 1e-11;
const MOST_ROUNDS: usize = 200;
/// Shares that are all this close to the brokers' weights are those weights.
const EVEN: f64 = 1e-4;

/// A partition that is more than the band of any broker that may have it.
#[derive(Clone, Debug, PartialEq)]
pub struct Oversized {
    pub goal: Goal,
    pub partition: PartitionId,
    pub load: f64,
}

/// Load that can move within one pool: that of replicas, or that of leaders.
struct Movable<'a> {
    pool: Pool,
    leads: bool,
    total: Load,
    /// For each of [`SIZED`], the partitions that may be among the largest, and the load under which none is.
    largest: [(Vec<Large<'a>>, f64); SIZED.len()],
}

#[derive(Clone, Copy)]
struct Large<'a> {
    load: f64,
    topic: (usize, &'a Topic),
    partition: &'a Partition,
}

struct Survey<'a> {
    cluster: &'a BrokerLoads,
    moved: HashMap<(&'a str, i32), &'a Move>,
    movable: Vec<Movable<'a>>,
    /// For each member, the load that may not leave it.
    fixed: Vec<Load>,
    /// By measure and member, all the loads of the partitions there that are oversized in that measure.
    oversized_on: BTreeMap<(usize, usize), Load>,
}

/// Sets the members' shares, for the layout after `moves`.
pub(super) fn share_out(cluster: &mut BrokerLoads, snapshot: &Snapshot, moves: &[Move]) {
    let mut survey = Survey::new(cluster, snapshot, moves);
    let mut oversized = Vec::new();
    let mut shares: Vec<_> = (0..MEASURES.len()).map(|measure| survey.shares(measure, &mut oversized)).collect();
    let crowded = SIZED.into_iter().filter(|&measure| oversized.iter().any(|it| it.goal == MEASURES[measure]));
    let least: Vec<_> = crowded.map(|it| (it, beside::least_loads(&survey, snapshot, &shares, it))).collect();
    for (measure, least) in least {
        shares[measure] = survey.divide(measure, &least);
    }
    let fixed = survey.fixed;
    cluster.oversized = oversized;
    for (measure, shares) in shares.into_iter().enumerate() {
        let weights: f64 = cluster.members.iter().map(|member| member.weight[measure]).sum();
        let unit = shares.iter().sum::<f64>() / weights;
        let is_even = |(member, share): (&Member, &f64)| (share / unit - member.weight[measure]).abs() < EVEN;
        let all_even = !unit.is_normal() || cluster.members.iter().zip(&shares).all(is_even);
        for (at, member) in cluster.members.iter_mut().enumerate() {
            let share = if all_even { member.weight[measure] } else { shares[at] / unit };
            member.share[measure] = if share > SETTLED { share } else { 0.0 };
            member.fixed[measure] = fixed[at][measure];
            let is_lowered = share < member.weight[measure];
            member.noise[measure] = if is_lowered { cluster.bands[measure].ignore_below } else { 0.0 };
        }
    }
}

impl<'a> Survey<'a> {
    fn new(cluster: &'a BrokerLoads, snapshot: &'a Snapshot, moves: &'a [Move]) -> Self {
        let members = &cluster.members;
        let moved = moves.iter().map(|step| ((&*step.topic, step.partition), step)).collect();
        let fixed = vec![Load::default(); members.len()];
        let mut survey = Self { cluster, moved, movable: Vec::new(), fixed, oversized_on: BTreeMap::new() };
        let mut pools = BTreeMap::<_, BTreeMap<(bool, usize, Vec<Staying>), usize>>::new();
        let mut replicas = Vec::new();
        for (fixed, load) in survey.fixed.iter_mut().zip(&cluster.loads) {
            // What traffic does not explain stays.
            fixed[CPU] = load[CPU] - cluster.cores_per_byte * (load[NETWORK_IN] + load[NETWORK_OUT]);
        }
        for (topic, rules) in snapshot.topics.iter().enumerate().zip(cluster.topics.iter()) {
            let pools = pools.entry(rules.barred()).or_default();
            let mut pool_of = |movable: &mut Vec<Movable>, key| {
                *pools.entry(key).or_insert_with_key(|(leads, count, staying)| {
                    let pool = match leads {
                        true => Pool::for_leaders(members, |at| rules.allows(at)),
                        false => Pool::for_replicas(members, |at| rules.allows(at), *count, staying),
                    };
                    movable.push(Movable { pool, leads: *leads, total: Load::default(), largest: Default::default() });
                    movable.len() - 1
                })
            };
            for partition in &topic.1.partitions {
                survey.replicas(topic.1, partition, &mut replicas);
                let Some(&leader) = replicas.first() else { continue };
                let demand = Demand::of(topic.1, partition, cluster.horizon);
                let large = Large { load: 0.0, topic, partition };
                let (mut staying, mut total) = (Vec::new(), Load::default());
                for &at in &replicas {
                    let member = &members[at];
                    let load = demand.holding(demand.footprint(partition, member.id), cluster.cores_per_byte);
                    if may_move(rules, partition, member, at) {
                        add(&mut total, &counted(member, load), 1.0);
                    } else {
                        add(&mut survey.fixed[at], &load, 1.0);
                        staying.push((member.rack, member.takes_part() && rules.allows(at)));
                    }
                }
                if staying.len() < replicas.len() {
                    staying.sort_unstable();
                    let pool = pool_of(&mut survey.movable, (false, replicas.len() - staying.len(), staying));
                    survey.movable[pool].add(&total, &demand.holding(demand.fresh, 0.0), large, members.len());
                }
                let (member, leading) = (&members[leader], demand.leading(replicas.len(), cluster.cores_per_byte));
                let must_change = !rules.pinned && (member.gives_up(LEADERS) || rules.must_leave(leader));
                if must_change || (rules.balanced && member.takes_part() && rules.allows(leader)) {
                    let pool = pool_of(&mut survey.movable, (true, 1, Vec::new()));
                    survey.movable[pool].add(&counted(member, leading), &leading, large, members.len());
                } else {
                    add(&mut survey.fixed[leader], &leading, 1.0);
                }
            }
        }
        survey
    }

    fn replicas(&self, topic: &Topic, partition: &Partition, replicas: &mut Vec<usize>) {
        replicas.clear();
        match self.moved.get(&(&*topic.name, partition.partition)) {
            Some(step) => replicas.extend(step.to.iter().map(|&id| self.cluster.index(id))),
            None => replicas.extend(partition.target().map(|id| self.cluster.index(id))),
        }
    }

    /// With each oversized partition set apart, the others' shares fall, so that more may turn out to be oversized.
    fn shares(&mut self, measure: usize, oversized: &mut Vec<Oversized>) -> Vec<f64> {
        let members = &self.cluster.members;
        let edge = 1.0 + f64::from(self.cluster.bands[measure].tolerance_percent) / 100.0 + EVEN * EVEN;
        loop {
            let shares = self.divide(measure, &vec![0.0; members.len()]);
            let Some(sized) = SIZED.iter().position(|&other| other == measure) else { return shares };
            let mut found = Vec::new();
            for (pool, movable) in self.movable.iter_mut().enumerate() {
                let fit = movable.pool.largest_fit(|at| shares[at] * edge - self.fixed[at][measure]);
                let fit = fit.max(self.cluster.bands[measure].ignore_below);
                let too_large = movable.largest[sized].0.extract_if(.., |large| large.load > fit);
                found.extend(too_large.map(|large| (pool, large, Vec::new())));
            }
            if found.is_empty() {
                return shares;
            }
            found.sort_by(|a, b| a.1.load.total_cmp(&b.1.load));
            for (pool, large, replicas) in &mut found {
                self.replicas(large.topic.1, large.partition, replicas);
                for position in self.positions(*pool, large, replicas) {
                    self.fixed[replicas[position]][measure] += large.load;
                    self.movable[*pool].total[measure] -= large.load;
                }
            }
            for (pool, large, mut replicas) in found {
                for position in self.positions(pool, &large, &replicas) {
                    self.fixed[replicas[position]][measure] -= large.load;
                    replicas[position] = self.place(pool, measure, large.load, &replicas, position, edge);
                    self.fixed[replicas[position]][measure] += large.load;
                    let load = beside::whole_load(self, large.topic.1, large.partition);
                    add(self.oversized_on.entry((measure, replicas[position])).or_default(), &load, 1.0);
                }
                if replicas.iter().any(|&at| members[at].weight[measure] > 0.0) {
                    let partition = PartitionId::new(&large.topic.1.name, large.partition.partition);
                    oversized.push(Oversized { goal: MEASURES[measure], partition, load: large.load });
                }
            }
        }
    }

    /// The places in `replicas` whose load is the pool's.
    fn positions(&self, pool: usize, large: &Large, replicas: &[usize]) -> Vec<usize> {
        let rules = &self.cluster.topics[large.topic.0];
        let moves = |at: usize| may_move(rules, large.partition, &self.cluster.members[at], at);
        let leads = self.movable[pool].leads;
        (0..replicas.len()).filter(|&position| if leads { position == 0 } else { moves(replicas[position]) }).collect()
    }

    /// The broker for an oversized load: the one that has it, unless that would be past the band of a better one. That
    /// parts two such partitions, and takes one from a small broker to a large one.
    fn place(&self, pool: usize, measure: usize, load: f64, replicas: &[usize], position: usize, edge: f64) -> usize {
        let (Movable { pool, leads, .. }, now) = (&self.movable[pool], replicas[position]);
        let members = &self.cluster.members;
        let is_free = |at: &usize| *leads || *at == now || !replicas.contains(at);
        let keeps_racks = |brokers: &[usize]| {
            let rack = brokers.first().and_then(|&at| members[at].rack);
            pool.racks.len() == 1 || rack == members[now].rack || replicas.iter().all(|&at| members[at].rack != rack)
        };
        let has_room = |&at: &usize| {
            let member = &members[at];
            member.weight[measure] > 0.0
                && (replicas.contains(&at) || member.may_gain())
                && (at == now || self.fixed[at][measure] + load <= member.limit[measure])
        };
        let fill = |&at: &usize| {
            let reluctance = edge.powi(i32::from(at != now) + i32::from(*leads && !replicas.contains(&at)));
            (self.fixed[at][measure] + load) / members[at].weight[measure] * reluctance
        };
        let open = pool.racks.iter().filter(|rack| keeps_racks(&rack.brokers)).flat_map(|rack| &rack.brokers);
        open.copied().filter(is_free).filter(has_room).min_by(|a, b| fill(a).total_cmp(&fill(b))).unwrap_or(now)
    }

    /// Each member takes at least its `least` of the load that can move.
    fn divide(&self, measure: usize, least: &[f64]) -> Vec<f64> {
        let members = &self.cluster.members;
        let fixed = |(member, fixed): (&Member, &Load)| if member.weight[measure] > 0.0 { fixed[measure] } else { 0.0 };
        let mut shares: Vec<_> = members.iter().zip(&self.fixed).map(fixed).collect();
        let mut pools: Vec<_> =
            self.movable.iter().filter(|movable| movable.total[measure] > 0.0).map(|it| (it, Vec::new())).collect();
        let whole: f64 = pools.iter().map(|(movable, _)| movable.total[measure]).sum();
        // A member takes that from each of its pools in proportion.
        let mut within_reach = vec![0.0; members.len()];
        for (movable, _) in &pools {
            let brokers = movable.pool.racks.iter().flat_map(|rack| &rack.brokers);
            brokers.for_each(|&at| within_reach[at] += movable.total[measure]);
        }
        let least = |at: usize| least[at] / within_reach[at];
        for _ in 0..if pools.len() > 1 { MOST_ROUNDS.min(2 + 1_000_000 / (pools.len() * members.len())) } else { 1 } {
            let before = shares.clone();
            for (movable, parts) in &mut pools {
                parts.iter().for_each(|&(at, part): &(usize, f64)| shares[at] -= part);
                *parts = movable.pool.divide(movable.total[measure], members, measure, &shares, least);
                parts.iter().for_each(|&(at, part)| shares[at] += part);
            }
            if before.iter().zip(&shares).all(|(before, now)| (before - now).abs() <= SETTLED * whole) {
                break;
            }
        }
        shares.into_iter().map(|share| share.max(0.0)).collect()
    }
}

impl<'a> Movable<'a> {
    /// Fewer partitions than there are brokers can be oversized, so only about that many are remembered.
    fn add(&mut self, total: &Load, each: &Load, large: Large<'a>, brokers: usize) {
        add(&mut self.total, total, 1.0);
        for ((largest, least), measure) in self.largest.iter_mut().zip(SIZED) {
            if each[measure] > *least {
                largest.push(Large { load: each[measure], ..large });
            }
            if largest.len() > 2 * brokers {
                largest.sort_by(|a, b| b.load.total_cmp(&a.load));
                *least = largest[brokers].load;
                largest.truncate(brokers);
            }
        }
    }
}

/// Whether balance or a rule can take this replica elsewhere.
fn may_move(rules: &TopicRules, partition: &Partition, member: &Member, at: usize) -> bool {
    let must_leave = member.draining || (member.up && rules.must_leave(at));
    let for_balance = rules.balanced && member.takes_part() && rules.allows(at);
    !rules.pinned && (must_leave || (for_balance && !rules.copy_weakens_siblings(partition)))
}

/// The part of a broker's load that is shared out.
fn counted(member: &Member, load: Load) -> Load {
    std::array::from_fn(|measure| if member.is_counted(measure) { load[measure] } else { 0.0 })
}
