//! Checks a plan against the snapshot and the rules before it may run. It uses none of the search.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::risks::risks;
use crate::{
    load::{
        brokers::{BrokerLoads, is_offline},
        demand::{DISK, Demand, MEASURES, add, copy_size},
        disk::Volume,
        finder::{located, sources},
        log_dirs::drained_dir,
        topics::highest_min_isr,
        unmet::Feasible,
    },
    model::{
        ids::{BrokerId, PartitionId, Rack},
        plan::{DirMove, Kind, Move, Plan, PlanRequest},
        rules::{Goal, Rules},
        snapshot::{Broker, Partition, Snapshot, Storage, Topic},
        units::Bytes,
    },
};

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Violation {
    #[error("the move of {0} {1}")]
    Move(PartitionId, Flaw),
    #[error("the plan takes broker {0} past its {1} limit")]
    Limit(BrokerId, Goal),
    #[error("the plan leaves {0} on a draining broker")]
    NotDrained(PartitionId),
    #[error("the plan copies {copied}, and its budget is {budget}")]
    Budget { copied: Bytes, budget: Bytes },
    #[error("the plan misstates its kind or the bytes that it copies")]
    Misstated,
    #[error("the plan misstates its risks")]
    Risks,
    #[error("the plan's moves between the log dirs of broker {0} take a volume past its limit")]
    Volume(BrokerId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Flaw {
    #[error("names a partition that does not exist")]
    Unknown,
    #[error("is in the plan twice")]
    Repeated,
    #[error("does not start from the partition as it is")]
    Stale,
    #[error("touches a partition that is offline, moving, pinned or left to other work")]
    Untouchable,
    #[error("changes the brokers of a partition that is skipped after repeated failures")]
    SetAside,
    #[error("lowers min ISR for partitions with more replicas, and is no drain, repair or change of factor")]
    MinIsr,
    #[error("breaks its topic's placement constraints, or is of a diskless topic and no drain or repair")]
    Vendor,
    #[error("names a broker twice")]
    BrokerTwice,
    #[error("changes the replication factor against the rules")]
    ReplicationFactor,
    #[error("leaves too few replicas in sync")]
    InSync,
    #[error("adds broker {0}, which may not take it")]
    Destination(BrokerId),
    #[error("makes broker {0} the leader, which it may not be")]
    Leader(BrokerId),
    #[error("narrows its spread over racks")]
    Racks,
    #[error("is for balance, which this kind of plan, its topic or its broker does not allow")]
    Unneeded,
    #[error("names log dirs that cannot be used")]
    Dirs,
    #[error("misstates the bytes that it copies")]
    Bytes,
}

pub fn check(snapshot: &Snapshot, rules: &Rules, request: &PlanRequest, plan: &Plan) -> Result<(), Violation> {
    check_moves(snapshot, rules, request, plan)?;
    if plan.risks == risks(snapshot, &plan.moves) { Ok(()) } else { Err(Violation::Risks) }
}

/// For moves that the search has not made: they take no broker and no volume past a limit.
pub fn check_limits(
    snapshot: &Snapshot,
    rules: &Rules,
    request: &PlanRequest,
    moves: &[Move],
) -> Result<(), Violation> {
    let before = BrokerLoads::new(snapshot, rules, request.horizon);
    let checker = Checker { snapshot, rules, request, before: &before, crowded: BTreeSet::new() };
    checker.volumes(moves)?;
    checker.limits(&before.after(snapshot, moves))
}

/// All but what the plan says of its risks.
pub fn check_moves(snapshot: &Snapshot, rules: &Rules, request: &PlanRequest, plan: &Plan) -> Result<(), Violation> {
    let before = BrokerLoads::new(snapshot, rules, request.horizon);
    let checker = Checker {
        snapshot,
        rules,
        request,
        before: &before,
        crowded: crowded(snapshot, rules, request, &before, plan),
    };
    let mut moved = HashMap::with_capacity(plan.moves.len());
    let mut topics = HashMap::new();
    // For each partition, the brokers on which it changes dirs.
    let mut inside = HashMap::<_, BTreeSet<_>>::new();
    for (step, source) in plan.moves.iter().zip(sources(snapshot, &plan.moves)) {
        let flawed = |flaw| Violation::Move(step.id(), flaw);
        let (topic, partition) = source.ok_or_else(|| flawed(Flaw::Unknown))?;
        let key = (&*step.topic, step.partition);
        let is_first = moved.insert(key, &step.to).is_none();
        let is_allowed = match &step.dirs {
            Some(dirs) if is_first || inside.contains_key(&key) => inside.entry(key).or_default().insert(dirs.broker),
            _ => is_first,
        };
        if !is_allowed {
            return Err(flawed(Flaw::Repeated));
        }
        let (feasible, highest_min_isr) = topics
            .entry(&*topic.name)
            .or_insert_with(|| (Feasible::of(topic, snapshot, rules), highest_min_isr(topic)));
        checker
            .one_move(&Case { topic, partition, step, feasible, highest_min_isr: *highest_min_isr })
            .map_err(flawed)?;
    }
    let copied: Bytes = plan.moves.iter().map(|step| step.bytes).sum();
    if plan.kind != request.kind || plan.cost.bytes_to_copy != copied {
        return Err(Violation::Misstated);
    }
    let budget = rules.max_bytes_per_plan.filter(|_| request.kind >= Kind::Drain);
    // A partition that is larger than the budget has a plan to itself.
    let copies_several = plan.moves.iter().filter(|step| step.bytes > Bytes(0)).count() > 1;
    if let Some(budget) = budget.filter(|&budget| copied > budget && copies_several) {
        return Err(Violation::Budget { copied, budget });
    }
    if budget.is_none() && matches!(request.kind, Kind::Drain | Kind::Fill | Kind::Balance) {
        checker.drained(&moved)?;
    }
    checker.volumes(&plan.moves)?;
    checker.limits(&before.after(snapshot, &plan.moves))
}

struct Checker<'a> {
    snapshot: &'a Snapshot,
    rules: &'a Rules,
    request: &'a PlanRequest,
    before: &'a BrokerLoads,
    crowded: BTreeSet<BrokerId>,
}

/// The brokers that a drain would take past a limit if nothing left them.
fn crowded(
    snapshot: &Snapshot,
    rules: &Rules,
    request: &PlanRequest,
    before: &BrokerLoads,
    plan: &Plan,
) -> BTreeSet<BrokerId> {
    let mut loads = before.loads.clone();
    let drains = !rules.drain.is_empty() && request.kind == Kind::Drain;
    for (step, (topic, partition)) in located(snapshot, if drains { &plan.moves } else { &[] }) {
        let demand = Demand::of(topic, partition, request.horizon);
        for id in step.gained().filter(|&id| before.member(id).is_some()) {
            add(&mut loads[before.index(id)], &demand.holding(demand.fresh, 0.0), 1.0);
        }
    }
    let is_past = |at: &usize| {
        (0..MEASURES.len()).any(|m| loads[*at][m] > before.members[*at].limit[m].max(before.loads[*at][m]))
    };
    (0..loads.len()).filter(is_past).map(|at| before.members[at].id).collect()
}

struct Case<'a> {
    topic: &'a Topic,
    partition: &'a Partition,
    step: &'a Move,
    feasible: &'a Feasible,
    highest_min_isr: usize,
}

impl Case<'_> {
    fn leaving(&self) -> impl Iterator<Item = BrokerId> {
        self.step.from.iter().copied().filter(|id| !self.step.to.contains(id))
    }

    fn will_be_in_sync(&self, id: BrokerId) -> bool {
        self.partition.isr().contains(&id) || !self.step.from.contains(&id)
    }
}

fn require(holds: bool, flaw: Flaw) -> Result<(), Flaw> {
    if holds { Ok(()) } else { Err(flaw) }
}

impl Checker<'_> {
    fn one_move(&self, case: &Case) -> Result<(), Flaw> {
        let Case { topic, partition, step, .. } = *case;
        require(
            step.from == partition.replicas && step.topic_id == topic.id && step.storage == topic.storage,
            Flaw::Stale,
        )?;
        require(!self.is_left_alone(topic, partition) && !self.rules.pins(topic), Flaw::Untouchable)?;
        require((0..step.to.len()).all(|at| !step.to[..at].contains(&step.to[at])), Flaw::BrokerTwice)?;
        self.set_aside(case)?;
        if let Some(dirs) = &step.dirs {
            return self.between_dirs(case, dirs);
        }
        self.vendor(case)?;
        self.replica_count(case)?;
        for id in step.gained() {
            require(self.may_take(case, id), Flaw::Destination(id))?;
        }
        self.leader(case)?;
        self.racks(case)?;
        self.need(case)?;
        self.min_isr(case)?;
        let each = copy_size(topic, partition).unwrap_or_default();
        require(step.bytes == step.gained().map(|_| each).sum(), Flaw::Bytes)
    }

    fn is_balanced(&self, topic: &Topic) -> bool {
        self.before.topics[self.snapshot.topics.partition_point(|other| other.name < topic.name)].balanced
    }

    fn is_left_alone(&self, topic: &Topic, partition: &Partition) -> bool {
        partition.moving.is_some()
            || is_offline(self.snapshot, partition)
            || self.request.left_alone.contains(&PartitionId::new(&topic.name, partition.partition))
    }

    /// On shared storage, the only way to take leadership from a lone replica is to move it.
    fn set_aside(&self, case: &Case) -> Result<(), Flaw> {
        let is_demoted = |id| case.topic.storage == Storage::Shared && self.rules.demote.contains(&id);
        let only_leads = !case.step.copies() && case.leaving().all(is_demoted);
        require(only_leads || !self.request.set_aside.contains(&case.step.id()), Flaw::SetAside)
    }

    fn vendor(&self, case: &Case) -> Result<(), Flaw> {
        let Case { topic, partition, step, .. } = *case;
        let is_urgent = |id| self.is_drained(case, id) || self.is_lost(partition, id);
        let has_a_cause = topic.diskless.is_none() || case.leaving().all(is_urgent);
        require(has_a_cause && topic.forbids(self.snapshot, partition, &step.to).is_none(), Flaw::Vendor)
    }

    fn min_isr(&self, case: &Case) -> Result<(), Flaw> {
        let Case { partition, step, .. } = *case;
        let weakens = step.copies() && step.from.len() < case.highest_min_isr;
        let is_urgent = |id| self.is_drained(case, id) || self.is_lost(partition, id) || self.has_a_full_disk(id);
        require(!weakens || step.from.len() != step.to.len() || case.leaving().all(is_urgent), Flaw::MinIsr)
    }

    fn allows(&self, case: &Case, broker: &Broker) -> bool {
        self.rules.allows(&case.topic.name, case.step.partition, broker)
    }

    fn may_take(&self, case: &Case, id: BrokerId) -> bool {
        self.snapshot.broker(id).is_some_and(|broker| {
            let has_a_dir = broker.log_dirs.is_empty() || broker.log_dirs.iter().any(|dir| dir.is_open());
            let shunned = broker.down || self.rules.drain.contains(&id) || self.rules.exclude.contains(&id);
            has_a_dir && !shunned && self.allows(case, broker)
        })
    }

    fn replica_count(&self, case: &Case) -> Result<(), Flaw> {
        let (had, has) = (case.step.from.len(), case.step.to.len());
        let wanted = case.feasible.factor.unwrap_or(had);
        let towards_wanted = (had.min(wanted)..=had.max(wanted)).contains(&has);
        require(towards_wanted && has >= case.topic.needed_in_sync(had), Flaw::ReplicationFactor)?;
        let in_sync =
            |list: &[BrokerId]| list.iter().filter(|&&id| case.will_be_in_sync(id) && self.snapshot.is_up(id)).count();
        require(in_sync(&case.step.to) >= in_sync(&case.step.from).min(has), Flaw::InSync)
    }

    /// A broker that should not lead is accepted only in place of a leader that leaves.
    fn leader(&self, case: &Case) -> Result<(), Flaw> {
        let (old, new) = (case.step.from[0], case.step.to[0]);
        if old == new && case.step.from != case.step.to {
            return Ok(());
        }
        let able = self.snapshot.is_up(new) && case.will_be_in_sync(new);
        let demotes = case.partition.leader().iter().chain([&old]).any(|id| self.rules.demote.contains(id));
        let shunned = self.rules.demote.contains(&new)
            || (old != new && (self.rules.exclude.contains(&new) || self.rules.drain.contains(&new) && !demotes));
        require(able && (!shunned || !case.step.to.contains(&old)), Flaw::Leader(new))
    }

    fn is_lost(&self, partition: &Partition, id: BrokerId) -> bool {
        if self.snapshot.is_up(id) {
            self.request.lost_dirs.contains(&id) && !partition.isr().contains(&id) && partition.log_on(id).is_none()
        } else {
            self.request.lost.contains(&id)
        }
    }

    fn is_drained(&self, case: &Case, id: BrokerId) -> bool {
        self.rules.drain.contains(&id)
            || drained_dir(self.snapshot, self.rules, (case.topic, case.partition), id).is_some()
    }

    fn must_leave(&self, case: &Case, id: BrokerId) -> bool {
        let is_barred = self.snapshot.broker(id).is_some_and(|broker| !self.allows(case, broker));
        self.is_lost(case.partition, id)
            || self.is_drained(case, id)
            || (is_barred && case.feasible.enforces_placement())
    }

    fn rack(&self, id: BrokerId) -> Option<&Rack> {
        self.snapshot.broker(id)?.rack.as_ref()
    }

    /// The known racks in use, and the pairs of replicas that share one.
    fn spread(&self, list: impl Iterator<Item = BrokerId>) -> (usize, usize) {
        let racks: Vec<_> = list.filter_map(|id| self.rack(id)).collect();
        let mates = |at: usize| racks[..at].iter().filter(|&&rack| rack == racks[at]).count();
        ((0..racks.len()).filter(|&at| mates(at) == 0).count(), (0..racks.len()).map(mates).sum())
    }

    fn racks(&self, case: &Case) -> Result<(), Flaw> {
        let Case { partition, step, .. } = *case;
        let (had, crowded) = self.spread(step.from.iter().copied().filter(|&id| !self.is_lost(partition, id)));
        let (has, crowds) = self.spread(step.to.iter().copied());
        if has >= had && crowds <= crowded {
            return Ok(());
        }
        let is_forced = step.from.len() != step.to.len() || case.leaving().any(|id| self.must_leave(case, id));
        if !is_forced {
            let (had, crowded) = self.spread(step.from.iter().copied());
            return require(has >= had && crowds <= crowded, Flaw::Racks);
        }
        let remaining = self.snapshot.brokers.iter().filter(|broker| {
            let gone = self.rules.drain.contains(&broker.id) || (broker.down && self.request.lost.contains(&broker.id));
            !gone && self.allows(case, broker)
        });
        let possible = remaining.filter_map(|broker| broker.rack.as_ref()).collect::<BTreeSet<_>>().len();
        require(has >= had.min(possible).min(step.to.len()), Flaw::Racks)
    }

    /// What may not be moved for balance moves only for a rule.
    fn need(&self, case: &Case) -> Result<(), Flaw> {
        let Case { topic, step, .. } = *case;
        let kind = self.request.kind;
        let copies_nothing = matches!(kind, Kind::Leadership | Kind::Demote);
        let same_brokers = step.gained().next().is_none() && case.leaving().next().is_none();
        require(!copies_nothing || same_brokers || topic.storage == Storage::Shared, Flaw::Unneeded)?;

        let excluded = !self.is_balanced(topic);
        let may_balance = kind.balances() && !excluded;
        let reshapes = || {
            step.from.len() != step.to.len()
                || self.spread(step.to.iter().copied()).1 < self.spread(step.from.iter().copied()).1
        };
        let has_a_cause = |id: BrokerId| {
            (may_balance && !self.rules.exclude.contains(&id) && self.snapshot.is_up(id))
                || self.must_leave(case, id)
                || self.is_over_a_limit(id)
                || (!excluded && self.crowded.contains(&id))
                || (topic.storage == Storage::Shared && self.rules.demote.contains(&id))
                || reshapes()
        };
        require(case.leaving().all(has_a_cause), Flaw::Unneeded)?;
        let leads_demoted =
            [Some(step.from[0]), case.partition.leader()].iter().flatten().any(|id| self.rules.demote.contains(id));
        let reorders = same_brokers && step.from != step.to;
        require(!reorders || leads_demoted || has_a_cause(step.from[0]), Flaw::Unneeded)
    }

    fn is_over_a_limit(&self, id: BrokerId) -> bool {
        let at = self.before.index(id);
        self.before.loads[at].iter().zip(self.before.members[at].limit).any(|(&load, limit)| load > limit)
            || self.has_a_full_disk(id)
    }

    fn has_a_full_disk(&self, id: BrokerId) -> bool {
        let at = self.before.index(id);
        let volumes =
            self.snapshot.broker(id).map(|broker| Volume::all_of(broker, &self.rules.limits)).unwrap_or_default();
        self.before.loads[at][DISK] > self.before.members[at].limit[DISK] || volumes.iter().any(Volume::is_over_limit)
    }

    fn between_dirs(&self, case: &Case, dirs: &DirMove) -> Result<(), Flaw> {
        let broker = self.snapshot.broker(dirs.broker).filter(|broker| !broker.down).ok_or(Flaw::Dirs)?;
        let log = case.partition.log_on(dirs.broker).ok_or(Flaw::Dirs)?;
        let from = broker.log_dirs.get(log.dir as usize).filter(|dir| dir.path == dirs.from).ok_or(Flaw::Dirs)?;
        let to = broker.log_dirs.iter().find(|dir| dir.path == dirs.to).ok_or(Flaw::Dirs)?;
        let all_online = broker.log_dirs.iter().all(|dir| !dir.failed);
        let usable = all_online && to.is_open() && !self.rules.drains_dir(dirs.broker, &to.path);
        let (drains, kind) = (self.rules.drains_dir(dirs.broker, &from.path), self.request.kind);
        require(usable && (drains || to.volume != from.volume) && case.step.from == case.step.to, Flaw::Dirs)?;
        let everything = matches!(kind, Kind::Fill | Kind::Balance);
        let evens =
            self.rules.log_dirs.is_some() && self.is_balanced(case.topic) && !self.rules.exclude.contains(&dirs.broker);
        let has_a_cause = drains && (everything || kind == Kind::Drain)
            || evens && everything
            || (everything || kind == Kind::Repair) && self.has_a_full_disk(dirs.broker);
        require(has_a_cause, Flaw::Unneeded)?;
        require(case.step.bytes == log.size_bytes, Flaw::Bytes)
    }

    /// What moves between dirs bring to a volume must fit there before anything has left it.
    fn volumes(&self, moves: &[Move]) -> Result<(), Violation> {
        let mut arriving = BTreeMap::<_, Bytes>::new();
        for (step, dirs) in moves.iter().filter_map(|step| Some((step, step.dirs.as_ref()?))) {
            let Some(broker) = self.snapshot.broker(dirs.broker) else { continue };
            let Some(to) = broker.log_dirs.iter().find(|dir| dir.path == dirs.to) else { continue };
            let bytes = arriving.entry((broker.id, to.volume)).or_default();
            *bytes += step.bytes;
            let is_short = |volume: &Volume| volume.number == to.volume && volume.room() + 1.0 < bytes.0 as f64;
            if Volume::all_of(broker, &self.rules.limits).iter().any(is_short) {
                return Err(Violation::Volume(broker.id));
            }
        }
        Ok(())
    }

    fn drained(&self, moved: &HashMap<(&str, i32), &Vec<BrokerId>>) -> Result<(), Violation> {
        // A repair does what it can.
        let is_repair =
            |id| self.request.kind != Kind::Drain && !self.snapshot.is_up(id) && self.request.lost.contains(&id);
        let holds_draining =
            |list: &[BrokerId]| list.iter().any(|&id| self.rules.drain.contains(&id) && !is_repair(id));
        for (topic, partition) in self.snapshot.occupying().filter(|(_, p)| holds_draining(&p.replicas)) {
            let to = moved.get(&(&*topic.name, partition.partition)).copied().unwrap_or(&partition.replicas);
            let id = PartitionId::new(&topic.name, partition.partition);
            if holds_draining(to) && !self.is_left_alone(topic, partition) && !self.request.set_aside.contains(&id) {
                return Err(Violation::NotDrained(id));
            }
        }
        Ok(())
    }

    /// A broker that is past a limit already may not go further.
    fn limits(&self, after: &BrokerLoads) -> Result<(), Violation> {
        const ROUNDING: f64 = 1.0 + 1e-8;
        for (at, member) in self.before.members.iter().enumerate() {
            for (measure, &goal) in MEASURES.iter().enumerate() {
                if after.loads[at][measure] > member.limit[measure].max(self.before.loads[at][measure]) * ROUNDING {
                    return Err(Violation::Limit(member.id, goal));
                }
            }
        }
        Ok(())
    }
}
