//! Bytes copied, against the day's budget and against the need for them.

use std::time::Duration;

use jiff::civil::Date;

use super::Case;
use crate::{
    model::{
        ids::{PartitionId, TopicId},
        plan::{Kind, Move, Plan, Purpose},
        settings::Execution,
        units::Bytes,
    },
    sim::world::World,
};

/// A repair takes a disk this many points under its limit.
const HEADROOM_PERCENT: f64 = 2.0;

/// A copy that Kafka has begun for us.
pub(super) struct Charge {
    day: Date,
    pub partition: PartitionId,
    topic: TopicId,
    /// The leader's size, and the part of it that is copied.
    size: f64,
    copied: f64,
    pub budgeted: bool,
}

impl World {
    fn today(&self, execution: &Execution) -> Date {
        self.timestamp().to_zoned(execution.time_zone.clone()).date()
    }

    pub(super) fn charge(&mut self, process: usize, id: &PartitionId) {
        let execution = &self.processes[process].orders.settings.execution;
        let (Some(log), Some(_)) = (self.copy_just_begun(id), execution.max_bytes_per_day) else { return };
        let charge = Charge {
            day: self.today(execution),
            partition: id.clone(),
            topic: self.kafka.head().topics[&id.topic].id.clone(),
            size: self.kafka.data(id).size,
            copied: log.behind,
            budgeted: !log.future && self.judge.sent.get(id).is_some_and(|sent| sent.scheduled),
        };
        self.judge.charges.push(charge);
    }

    /// A partition that is larger than the whole budget gets a day to itself.
    pub(super) fn over_budget(&self, process: usize, id: &PartitionId) -> Option<String> {
        let (log, execution) = (self.copy_just_begun(id)?, &self.processes[process].orders.settings.execution);
        let (budget, today) = (execution.max_bytes_per_day?, self.today(execution));
        let topics = &self.kafka.head().topics;
        let counts = |charge: &&Charge| {
            let exists = topics.get(&charge.partition.topic).is_some_and(|topic| topic.id == charge.topic);
            charge.budgeted && charge.day == today && exists
        };
        let spent: f64 = self.judge.charges.iter().filter(counts).map(|charge| charge.copied).sum();
        (!log.future && self.judge.sent.get(id)?.scheduled && spent > 0.0 && spent + log.behind > budget.0 as f64 + 1.0)
            .then(|| format!("{id} is copied with {} of the day's {budget} spent", Bytes(spent as u64)))
    }

    /// Whatever move is next, the budget has room for it.
    pub(super) fn has_budget_left(&self, process: usize) -> bool {
        let execution = &self.processes[process].orders.settings.execution;
        let today = self.today(execution);
        let spent: f64 = self.judge.charges.iter().filter(|it| it.day == today).map(|it| it.size).sum();
        let whole =
            self.kafka.head().assignments().map(|(id, it)| self.kafka.data(&id).size * it.replicas.len() as f64);
        execution.max_bytes_per_day.is_none_or(|budget| spent + whole.fold(0.0, f64::max) < budget.0 as f64)
    }

    /// The most that it can take to bring every dir under its limit. Space that we had freed by `read_at` counts as free.
    pub(super) fn bytes_to_free(&self, disk_percent: u32, read_at: Duration) -> f64 {
        let kafka = &self.kafka;
        let is_unseen = |id: PartitionId| {
            let is_theirs = |at| self.judge.meddled.contains(&id) && at + kafka.delete_delay >= read_at;
            kafka.data(&id).freed_at.is_some_and(|at| at > read_at || is_theirs(at))
        };
        let freed_unseen =
            kafka.disturbed_at + kafka.delete_delay >= kafka.now || kafka.partitions().into_iter().any(is_unseen);
        let dirs = kafka.nodes.iter().flat_map(|(&id, node)| node.dirs.iter().enumerate().map(move |dir| (id, dir)));
        let excess = dirs.map(|(broker, (number, dir))| {
            let sizes = || kafka.logs_in(broker, number).map(|(_, leaders)| leaders);
            let used = sizes().sum::<f64>() + if freed_unseen { dir.not_yet_freed() } else { 0.0 };
            let over = |percent: f64| used - dir.total * percent / 100.0;
            let limit = f64::from(disk_percent);
            if over(limit) > -1.0 { over(limit - HEADROOM_PERCENT) + sizes().fold(0.0, f64::max) } else { 0.0 }
        });
        excess.sum()
    }
}

impl Case<'_> {
    pub(super) fn needless(&self, plan: &Plan) -> Option<String> {
        let serving = |purpose| plan.moves.iter().filter(move |planned| planned.serves == purpose && planned.copies());
        serving(Purpose::Repair).find_map(|planned| self.healthy(planned)).or_else(|| {
            let rules = &self.world.processes[self.process].orders.settings.rules;
            let by_disks_alone = rules.capacity.is_empty() && rules.limits.replicas.is_none();
            let planned: Bytes = serving(Purpose::Limit).map(|planned| planned.bytes).sum();
            let needed = Bytes(self.world.bytes_to_free(rules.limits.disk_percent, self.looked_at()) as u64);
            (plan.kind == Kind::Repair
                && by_disks_alone
                && planned > needed
                && self.world.was_undisturbed(self.process))
            .then(|| format!("a repair copies {planned} to free disks, where {needed} would do"))
        })
    }

    fn healthy(&self, planned: &Move) -> Option<String> {
        let (id, drain) = (planned.id(), &self.world.processes[self.process].orders.settings.rules.drain);
        self.knowable(|snapshot| {
            let (_, partition) = snapshot.find(&id)?;
            let stays =
                |broker| partition.isr().contains(broker) && self.truth.is_up(*broker) && !drain.contains(broker);
            let whole = partition.leader().is_some() && partition.replicas.len() >= planned.to.len();
            (whole && partition.replicas.iter().all(stays))
                .then(|| format!("{id} is rebuilt with every replica in sync"))
        })
    }
}
