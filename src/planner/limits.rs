//! Brings brokers and their file systems back under the hard limits.

use super::{
    constraints::ConstraintSolver,
    problem::{Broker, ROUNDING},
};
use crate::{
    load::{
        copy::outruns,
        demand::{DISK, MEASURES, NETWORK_OUT, REPLICAS},
        disk::Volume,
    },
    model::{
        plan::{DirMove, Kind, Purpose},
        snapshot::{self, ReplicaLog, Snapshot, Storage},
    },
};

/// A load is brought down to this part of a limit, so that the next write does not cross it again.
const ENOUGH: f64 = 0.98;
/// Nothing is taken that would lead further down than this, while smaller partitions can do the job.
const TOO_FAR: f64 = 0.96;
/// Partitions that would not be copied for balance are the last resort.
const RELUCTANCE: f64 = 100.0;

struct Candidate {
    index: usize,
    reduction: f64,
    cost: f64,
}

/// A load on its way down to a limit.
struct Excess {
    load: f64,
    limit: f64,
    /// Counts need no room to grow.
    exact: bool,
}

impl Excess {
    /// Offers candidates to `take`, the best value first and then the cheapest that finishes the job.
    fn reduce(&mut self, mut candidates: Vec<Candidate>, mut take: impl FnMut(&Candidate) -> bool) {
        let (enough, too_far) = if self.exact { (1.0, 1.0) } else { (ENOUGH, TOO_FAR) };
        candidates.retain(|candidate| candidate.reduction > 0.0 && self.load > self.limit);
        candidates.sort_by(|a, b| (a.cost / a.reduction).total_cmp(&(b.cost / b.reduction)));
        let mut large = Vec::new();
        for candidate in candidates {
            if self.load <= self.limit * enough {
                return;
            } else if self.load - candidate.reduction < self.limit * too_far {
                large.push(candidate);
            } else if take(&candidate) {
                self.load -= candidate.reduction;
            }
        }
        large.sort_by(|a, b| a.cost.total_cmp(&b.cost));
        for candidate in large {
            if self.load > self.limit && take(&candidate) {
                self.load -= candidate.reduction;
            }
        }
    }
}

/// The logs that the moves in flight take off a volume.
fn leaving(snapshot: &Snapshot, broker: &snapshot::Broker, volume: u32) -> f64 {
    let local = snapshot.partitions().filter(|(topic, _)| topic.storage != Storage::Shared);
    let logs = local.filter_map(|(_, partition)| {
        let log = partition.log_on(broker.id).filter(|log| is_on(broker, volume, log))?;
        let changes_volume = partition.logs.iter().any(|it| it.broker == broker.id && !is_on(broker, volume, it));
        (changes_volume || !partition.target().any(|id| id == broker.id)).then_some(log.size_bytes.0 as f64)
    });
    logs.sum()
}

fn is_on(broker: &snapshot::Broker, volume: u32, log: &ReplicaLog) -> bool {
    broker.log_dirs.get(log.dir as usize).is_some_and(|dir| dir.volume == volume)
}

impl ConstraintSolver<'_, '_> {
    /// The broker that is furthest past a limit goes first.
    pub fn enforce_broker_limits(&mut self) {
        let measures = match self.problem.request.kind {
            Kind::Repair => DISK..=DISK,
            Kind::Leadership => NETWORK_OUT..=NETWORK_OUT,
            Kind::Fill | Kind::Balance => DISK..=REPLICAS,
            Kind::Demote | Kind::Release | Kind::Drain | Kind::Conform => return,
        };
        let mut over = Vec::new();
        for broker in self.problem.brokers().filter(|&broker| self.problem.member(broker).up) {
            let (load, limit) = (&self.layout.loads[broker as usize], &self.problem.member(broker).limit);
            let past = measures.clone().filter(|&measure| load[measure] > limit[measure]);
            over.extend(past.map(|measure| (load[measure] / limit[measure], broker, measure)));
        }
        over.sort_by(|a, b| (b.2 == DISK).cmp(&(a.2 == DISK)).then(b.0.total_cmp(&a.0)));
        for (_, broker, measure) in over {
            self.enforce_limit(broker, measure);
            self.problem.lower_ceilings(&self.layout.loads);
        }
    }

    fn enforce_limit(&mut self, broker: Broker, measure: usize) {
        let limit = self.problem.member(broker).limit[measure];
        let mut excess =
            Excess { load: self.layout.loads[broker as usize][measure], limit, exact: measure == REPLICAS };
        if measure == NETWORK_OUT {
            let led = self.held_by(broker).filter(|&index| self.replicas(index)[0] == broker);
            let reduction = |index| self.problem.leading(self.part(index), self.replicas(index).len())[measure];
            let candidates = led.map(|index| Candidate { index, reduction: reduction(index), cost: 1.0 }).collect();
            excess.reduce(candidates, |candidate| {
                let done = self.move_leadership(candidate.index).is_ok();
                if done {
                    self.note(candidate.index, Purpose::Limit);
                }
                done
            });
        }
        let may_move = |&index: &usize| {
            let part = self.part(index);
            !part.set_aside
                && (self.problem.request.kind != Kind::Leadership || part.demand.shared)
                && (measure == DISK || !self.problem.rules_of(part).copy_weakens_siblings(part.source))
        };
        let candidates = self.held_by(broker).filter(may_move).map(|index| {
            let (problem, part, replicas) = (&*self.problem, self.part(index), self.replicas(index));
            let leading =
                if replicas[0] == broker { problem.leading(part, replicas.len()) } else { [0.0; MEASURES.len()] };
            self.candidate(index, problem.holding(part, problem.original(part, broker))[measure] + leading[measure])
        });
        excess.reduce(candidates.collect(), |candidate| self.move_off(candidate.index, broker));
    }

    /// A move to another file system of the same broker comes before a copy over the network.
    pub fn free_volume_space(&mut self) {
        let (snapshot, rules) = (self.problem.snapshot, self.problem.rules);
        for source in snapshot.live_brokers().filter(|_| self.problem.cluster.uses_disks).collect::<Vec<_>>() {
            let broker = self.problem.index(source.id);
            let mut volumes = Volume::all_of(source, &rules.limits);
            for full in 0..volumes.len() {
                let (Volume { number, limit, .. }, used) = (volumes[full].clone(), volumes[full].staying());
                let used = if used > limit { used - leaving(snapshot, source, number) } else { used };
                if used <= limit {
                    continue;
                }
                let mut excess = Excess { load: used, limit, exact: false };
                let mut inside = self.on_volume(source, number);
                // While a dir is offline, Kafka refuses every move between the broker's other dirs.
                let has_failed_dir = source.log_dirs.iter().any(|dir| dir.failed);
                inside.retain(|candidate| !has_failed_dir && self.needs_nothing_else(candidate.index));
                excess.reduce(inside, |candidate| self.move_between_dirs(candidate, source, &mut volumes));
                excess.reduce(self.on_volume(source, number), |candidate| self.move_off(candidate.index, broker));
                // What has left the full file system makes no room for others.
                self.problem.ceilings[broker as usize][DISK] -= used - excess.load;
                let ceiling = &mut self.problem.ceilings[broker as usize][DISK];
                *ceiling = ceiling.max(self.layout.loads[broker as usize][DISK] * (1.0 + ROUNDING));
            }
        }
    }

    pub fn held_by(&self, broker: Broker) -> impl Iterator<Item = usize> {
        (0..self.problem.parts.len()).filter(move |&index| {
            let part = self.part(index);
            let is_kept = || self.problem.rules_of(part).pinned || self.problem.rules_of(part).diskless;
            self.replicas(index).contains(&broker) && !part.frozen && !is_kept()
        })
    }

    fn candidate(&self, index: usize, reduction: f64) -> Candidate {
        let (problem, part) = (&*self.problem, self.part(index));
        let rules = problem.rules_of(part);
        let willing = rules.balanced
            && !rules.copy_weakens_siblings(part.source)
            && outruns(part.source, problem.request.throttle).is_none();
        Candidate { index, reduction, cost: problem.copy_cost(part) * if willing { 1.0 } else { RELUCTANCE } }
    }

    fn on_volume(&self, source: &snapshot::Broker, volume: u32) -> Vec<Candidate> {
        let is_on = |log: &&ReplicaLog| is_on(source, volume, log);
        let may_copy = |&index: &usize| !self.part(index).demand.shared && !self.part(index).set_aside;
        let local = self.held_by(self.problem.index(source.id)).filter(may_copy);
        let logs = local.filter_map(|index| Some((index, self.part(index).source.log_on(source.id).filter(is_on)?)));
        logs.map(|(index, log)| self.candidate(index, log.size_bytes.0 as f64)).collect()
    }

    /// A partition is in a plan once, so one that moves between dirs can have no other change.
    fn needs_nothing_else(&self, index: usize) -> bool {
        let (source, mut members) =
            (self.part(index).source, self.replicas(index).iter().map(|&at| self.problem.member(at)));
        self.layout.is_unchanged(self.problem, index)
            && source.leader() == source.replicas.first().copied()
            && source.logs.iter().all(|log| !log.future)
            && members.all(|member| !member.draining && !member.demoted)
    }

    fn move_between_dirs(&mut self, candidate: &Candidate, source: &snapshot::Broker, volumes: &mut [Volume]) -> bool {
        let roomiest = volumes.iter_mut().max_by(|a, b| a.room().total_cmp(&b.room()));
        let Some(volume) = roomiest.filter(|volume| volume.used + candidate.reduction <= volume.limit * ENOUGH) else {
            return false;
        };
        let (Some(log), Some(to)) = (self.part(candidate.index).source.log_on(source.id), volume.open_dir) else {
            return false;
        };
        if !self.problem.affords(self.layout.copied, candidate.reduction) {
            return false;
        }
        volume.used += candidate.reduction;
        self.layout.copied += candidate.reduction;
        let (from, to) = (source.log_dirs[log.dir as usize].path.clone(), source.log_dirs[to].path.clone());
        self.forced.dir_moves.insert(candidate.index, DirMove { broker: source.id, from, to });
        self.note(candidate.index, Purpose::Limit);
        self.problem.parts[candidate.index].frozen = true;
        true
    }

    fn move_off(&mut self, index: usize, broker: Broker) -> bool {
        let now = self.problem.spread(self.replicas(index));
        let done = self.reassign(index, self.without(index, &[broker]), 1, |spread| spread.is_as_wide_as(now)).is_ok();
        if done {
            self.forbid_return(index, &[broker]);
            self.note(index, Purpose::Limit);
        }
        done
    }
}
