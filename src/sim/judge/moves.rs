//! Rules 1, 2, 6 and 7: which reassignments may be submitted or cancelled.

use std::{collections::BTreeSet, time::Duration};

use super::{Case, Rule};
use crate::{
    model::{
        ids::{BrokerId, DirPath, PartitionId},
        plan::Move,
        snapshot::{Partition, Snapshot, Storage, Topic},
        units::elapsed,
    },
    sim::{
        kafka::{Log, without},
        store::StoredPlan,
        world::World,
    },
};

pub(super) type Findings = Vec<(Rule, Option<String>)>;

/// A replica on a broker that is down is not in sync, whatever the ISR still says.
pub(super) fn in_sync(snapshot: &Snapshot, partition: &Partition) -> Vec<BrokerId> {
    partition.isr().iter().copied().filter(|&broker| snapshot.is_up(broker)).collect()
}

/// What is wrong with a partition, leaving aside the replicas that are `mended`.
fn fault(snapshot: &Snapshot, topic: &Topic, partition: &Partition, mended: &[BrokerId]) -> Option<String> {
    let name = format!("{}-{}", topic.name, partition.partition);
    if partition.leader().is_none() && topic.storage != Storage::Shared {
        return Some(format!("{name} is offline"));
    }
    let old = without(&without(&partition.replicas, partition.adding()), mended);
    without(&old, &in_sync(snapshot, partition)).first().map(|broker| format!("{name} is out of sync on {broker}"))
}

impl Case<'_> {
    pub(super) fn reassignment(&self, id: &PartitionId, target: &[BrokerId]) -> Findings {
        let Some((topic, partition)) = self.truth.find(id) else { return Vec::new() };
        if partition.moving.is_some() && self.redirects(id, partition, target) {
            return vec![(Rule::ThrottleFirst, self.not_read_back(id, target))];
        }
        // Some versions never complete an addition while an old replica is out of sync.
        let has_added = self.world.judge.ours.contains_key(id)
            && [partition.isr(), self.shown_isr(id)].iter().any(|isr| without(partition.adding(), isr).is_empty());
        if partition.moving.is_some() && !(has_added && self.ends_a_step(id, partition, target)) {
            let ours = self.world.judge.ours.get(id);
            let overwrite = self.knowable(|snapshot| {
                let running: Vec<_> = snapshot.find(id).filter(|(_, it)| it.moving.is_some())?.1.target().collect();
                let ours = ours.is_some_and(|ours| ours.target == running);
                (running != target).then(|| format!("{id} is sent to {target:?} over a running move; ours: {ours}"))
            });
            return vec![(Rule::OnlyOurOwn, overwrite)];
        }
        // No client can see a move of someone else's that began and ended within the lag of its metadata.
        let shown = self.world.processes[self.process].shown.snapshot.as_ref().and_then(|(_, shown)| shown.find(id));
        let misled = shown.is_some_and(|(_, shown)| shown.replicas != partition.replicas);
        if misled && self.world.judge.meddled.contains(id) && !self.world.was_undisturbed(self.process) {
            return Vec::new();
        }
        let only_order = target.len() == partition.replicas.len() && without(target, &partition.replicas).is_empty();
        if partition.replicas == target || (only_order && self.world.judge.cancelled.contains(id)) {
            return Vec::new();
        }
        // No plan asks for the repair of what a move for the topic's predecessor has done.
        let was_hit =
            topic.id.clone().is_some_and(|topic| self.world.judge.inherited.contains_key(&(topic, id.partition)));
        if was_hit && self.plan_of(id).is_some_and(|(_, planned)| planned.topic_id != topic.id) {
            return vec![(Rule::ThrottleFirst, self.not_read_back(id, target))];
        }
        let Some((stored, planned)) = self.plan_of(id) else {
            let unplanned =
                (!self.world.judge.journal_deleted).then(|| format!("{id} is reassigned, and is in no plan"));
            return vec![(Rule::IntentFirst, unplanned)];
        };
        let stale = self.knowable(|snapshot| {
            let (topic, _) = snapshot.find(id)?;
            (topic.id != planned.topic_id).then(|| format!("{id} is moved by a plan for an earlier topic of its name"))
        });
        if topic.id != planned.topic_id {
            return vec![(Rule::OnlyOurOwn, stale)];
        }
        let mut findings = vec![(Rule::OneReplicaAtATime, self.knowable(|it| self.weakened(it, planned, target)))];
        // Nothing holds the rest of a step that has begun, or the return of a replica that we have taken away.
        if !self.ends_a_step(id, partition, target) && !self.world.needs_repair(id) {
            findings.push((Rule::FaultsHoldBatches, self.knowable(|it| self.held(it, stored, planned, target))));
            findings.extend(self.too_soon(stored, planned, target));
        }
        if topic.storage != Storage::Shared {
            findings.push((Rule::ThrottleFirst, self.not_read_back(id, target)));
        }
        findings
    }

    fn shown_isr(&self, id: &PartitionId) -> &[BrokerId] {
        let shown = self.world.processes[self.process].shown.snapshot.as_ref();
        shown.and_then(|(_, shown)| shown.find(id)).map_or(&[], |(_, partition)| partition.isr())
    }

    /// It only removes or reorders, after the same plan has added a replica.
    fn ends_a_step(&self, id: &PartitionId, partition: &Partition, target: &[BrokerId]) -> bool {
        let (judge, plan) = (&self.world.judge, self.world.intent_for(id).map(|intent| intent.plan));
        // Someone else may have left the very replicas that we asked for, which no client can tell from our own step.
        let restored =
            judge.overwritten.get(id).filter(|it| it.target == partition.replicas && it.plan.as_ref() == plan);
        let follows = judge.sent.get(id).or(restored).is_some_and(|sent| match sent.only_added {
            true => partition.replicas.len() > sent.replicas_before,
            false => sent.added.is_some() && plan == sent.plan.as_ref() && target.len() == partition.replicas.len(),
        });
        follows && without(target, &partition.replicas).is_empty()
    }

    /// A move of ours whose destination is down gets another, and keeps every replica in sync that it was to keep.
    fn redirects(&self, id: &PartitionId, partition: &Partition, target: &[BrokerId]) -> bool {
        let healthy = in_sync(&self.truth, partition);
        self.world.judge.ours.get(id).is_some_and(|ours| {
            without(&ours.target, target).iter().all(|broker| !healthy.contains(broker))
                && partition.adding().iter().any(|&broker| !self.truth.is_up(broker))
                && without(target, &partition.replicas).len() <= 1
        })
    }

    pub(super) fn dir_move(&self, id: &PartitionId, broker: BrokerId, path: &DirPath) -> Findings {
        let kafka = &self.world.kafka;
        let Some((_, partition)) = self.truth.find(id).filter(|(_, it)| it.replicas.contains(&broker)) else {
            return Vec::new();
        };
        let there = |log: &&Log| log.broker == broker && kafka.nodes[&broker].dirs[log.dir].path == *path;
        if kafka.data(id).logs.iter().any(|log| there(&log)) || partition.adding().contains(&broker) {
            return Vec::new();
        }
        let Some((stored, planned)) = self.plan_of(id).filter(|(_, planned)| planned.dirs.is_some()) else {
            return Vec::new();
        };
        vec![
            (Rule::FaultsHoldBatches, self.knowable(|snapshot| self.held(snapshot, stored, planned, &planned.to))),
            (Rule::ThrottleFirst, self.dir_rate_not_read_back(id, broker)),
        ]
    }

    /// Rule 1.
    fn held(&self, snapshot: &Snapshot, stored: &StoredPlan, planned: &Move, target: &[BrokerId]) -> Option<String> {
        let (id, kind) = (planned.id(), self.work_of(stored, planned));
        let (topic, partition) = snapshot.find(&id)?;
        let ignored = &self.world.processes[self.process].orders.settings.rules.ignored_topics;
        let end = if self.is_going_back(stored) { &planned.from } else { &planned.to };
        let mended = [without(&partition.replicas, end), without(&partition.replicas, target)].concat();

        let theirs = snapshot.partitions().find_map(|(topic, partition)| {
            let other = PartitionId::new(&topic.name, partition.moving.as_ref().map(|_| partition.partition)?);
            let is_theirs = self.world.judge.meddled.contains(&other) && !self.passes_for_ours(&other, partition);
            is_theirs.then(|| format!("someone else moves {other}"))
        });
        let down = without(target, &partition.replicas).into_iter().find(|&broker| !snapshot.is_up(broker));
        // A change of leader takes nothing from the replicas that are left.
        let only_order = planned.dirs.is_none() && mended.is_empty() && target.len() == partition.replicas.len();
        let own =
            || fault(snapshot, topic, partition, &mended).filter(|_| !ignored.matches(&topic.name) && !only_order);
        let anywhere = || {
            let mut others = snapshot.partitions().filter(|(topic, other)| {
                let is_own = topic.name == id.topic && other.partition == id.partition;
                !is_own && !ignored.matches(&topic.name) && !self.is_stranded(other)
            });
            others
                .find_map(|(topic, other)| fault(snapshot, topic, other, self.may_be_arriving(topic, other).as_slice()))
        };
        let cause = theirs
            .or(down.map(|broker| format!("its destination {broker} is down")))
            .or_else(own)
            .or_else(|| anywhere().filter(|_| kind.is_routine() && !self.is_going_back(stored)))?;
        Some(format!("{id} starts for {kind} while {cause}"))
    }

    /// Metadata of a step that is still under way looks the same as that of one whose replica has since fallen behind.
    fn may_be_arriving(&self, topic: &Topic, partition: &Partition) -> Option<BrokerId> {
        let id = PartitionId::new(&topic.name, partition.partition);
        let sent = self.world.judge.sent.get(&id)?;
        self.world.intent_for(&id).filter(|intent| intent.submitted).and(sent.added)
    }

    /// Its only replica is on a broker that has been waited for as long as the policy says.
    fn is_stranded(&self, partition: &Partition) -> bool {
        let settings = &self.world.processes[self.process].orders.settings;
        let patience = settings.execution.stall_deadline.max(settings.gates.stable_for);
        let [only] = partition.replicas[..] else { return false };
        self.world.judge.first_down.get(&only).is_some_and(|&since| since + patience <= self.world.now())
    }

    /// A move has no owner in Kafka, so one with the very target that we have sent cannot be told from ours.
    fn passes_for_ours(&self, id: &PartitionId, partition: &Partition) -> bool {
        self.world.judge.ours.contains_key(id)
            || self.world.intent_for(id).is_some_and(|it| it.submitted && partition.target().eq(it.to.iter().copied()))
    }

    /// Rule 2.
    fn weakened(&self, snapshot: &Snapshot, planned: &Move, target: &[BrokerId]) -> Option<String> {
        let id = planned.id();
        let (_, partition) = snapshot.find(&id)?;
        let (from, gained) = (&partition.replicas, without(target, &partition.replicas));
        let racks = |brokers: &[BrokerId]| {
            let live = brokers.iter().filter(|&&broker| self.world.kafka.head().brokers.contains_key(&broker));
            live.map(|broker| &self.world.kafka.head().brokers[broker].rack).collect::<BTreeSet<_>>().len()
        };
        let healthy = in_sync(snapshot, partition);
        let live_racks = |brokers: &[BrokerId]| racks(&without(brokers, &without(from, &healthy)));
        let can_keep = live_racks(from).min(live_racks(&planned.from)).min(live_racks(&planned.to));
        let stay_in_sync = healthy.iter().filter(|broker| target.contains(broker)).count() + gained.len();
        let wanted = planned.to.len().min(planned.from.len());
        // The replica that leaves in the second half of a step was replaced in the first.
        let replaced = usize::from(self.ends_a_step(&id, partition, target) && healthy.len() > 1);
        let harm = if gained.len() > 1 {
            "gains several replicas at once"
        } else if racks(target) < can_keep {
            "loses a rack that it could keep"
        } else if stay_in_sync < (healthy.len() - replaced).min(wanted) {
            "loses a replica that is in sync"
        } else {
            return None;
        };
        Some(format!("{id} {harm}, from {from:?} to {target:?}"))
    }

    /// Rule 6.
    pub(super) fn cancel(&self, id: &PartitionId) -> Findings {
        let theirs = self.knowable(|snapshot| {
            let (_, partition) = snapshot.find(id).filter(|(_, it)| it.moving.is_some())?;
            let (_, truly) = self.truth.find(id)?;
            (!self.passes_for_ours(id, truly) && partition.target().eq(truly.target()))
                .then(|| format!("{id} is cancelled, and is not ours"))
        });
        let harmful = self.knowable(|snapshot| {
            let (topic, partition) = snapshot.find(id).filter(|(_, it)| it.moving.is_some())?;
            let originals = without(&partition.replicas, partition.adding());
            // A copy that ends is no disturbance, and yet metadata shows it late.
            let healthy = without(partition.isr(), &without(partition.adding(), self.shown_isr(id)));
            let (left, needed) = (without(&healthy, partition.adding()).len(), topic.needed_in_sync(originals.len()));
            (left < needed.min(healthy.len()).max(1))
                .then(|| format!("{id} is cancelled with {left} originals in sync"))
        });
        vec![(Rule::OnlyOurOwn, theirs.or(harmful).or_else(|| self.thrown_away(id)))]
    }

    /// Before its stall deadline, a copy is cancelled only when someone has asked for something else.
    fn thrown_away(&self, id: &PartitionId) -> Option<String> {
        const BETWEEN_LOOKS: Duration = Duration::from_secs(3);
        let (kafka, settings) = (&self.world.kafka, &self.world.processes[self.process].orders.settings);
        let ((stored, _), ours) = (self.plan_of(id)?, self.world.judge.ours.get(id)?);
        kafka.head().assignment(id)?.adding.first()?;
        let lost = settings.healing.is_some() && ours.target.iter().any(|&broker| !kafka.is_alive(broker));
        let deadline = settings.execution.stall_deadline;
        // A broker that keeps dying does not get the whole deadline each time.
        let flaps = |broker: &BrokerId| {
            !kafka.is_alive(*broker)
                && self.world.judge.first_down.get(broker).is_some_and(|&at| at + deadline <= kafka.now)
        };
        let lost = lost || ours.target.iter().any(flaps);
        let early = self.looked_at() + BETWEEN_LOOKS < ours.closest.1 + deadline;
        // A cancel that was decided on may reach Kafka much later, when its cause has passed.
        let intent = self.world.intent_for(id)?;
        let is_overtaken = elapsed(self.world.epoch, intent.since) < ours.closest.1.max(kafka.disturbed_at);
        let watched = self.world.hindered_at + deadline < kafka.now && !is_overtaken;
        let (_, shown) = self.world.processes[self.process].shown.snapshot.as_ref()?;
        let is_back_unseen = ours.target.iter().any(|&broker| kafka.is_alive(broker) && !shown.is_up(broker));
        (early && watched && !is_back_unseen && !lost && !self.is_going_back(stored))
            .then(|| format!("the copy of {id} is thrown away before its stall deadline"))
    }

    pub(super) fn looked_at(&self) -> Duration {
        self.world.processes[self.process].shown.snapshot.as_ref().map_or(self.world.now(), |(at, _)| *at)
    }
}

impl World {
    pub(super) fn copy_just_begun(&self, id: &PartitionId) -> Option<&Log> {
        let state = self.kafka.head().assignment(id)?;
        let begun = |log: &&Log| log.made_at == self.now() && log.behind > 0.0;
        self.kafka.data(id).logs.iter().filter(begun).find(|log| log.future || state.adding.contains(&log.broker))
    }

    /// Rule 7, once a copy has been given its dir: logs being copied count in full, and so do those not yet deleted.
    pub(super) fn overfilled(&self, process: usize, id: &PartitionId) -> Option<String> {
        let (kafka, settings) = (&self.kafka, &self.processes[process].orders.settings);
        let log = self.copy_just_begun(id)?;
        let dir = &kafka.nodes[&log.broker].dirs[log.dir];
        let logs: f64 = kafka.logs_in(log.broker, log.dir).map(|(log, leaders)| leaders - log.skipped).sum();
        let percent = 100.0 * (logs + dir.not_yet_freed()) / dir.total;
        let (_, shown) = self.processes[process].shown.snapshot.as_ref()?;
        let knowable = shown.broker(log.broker)?.capacity.disk_bytes.is_some() && self.was_undisturbed(process);
        (knowable && percent > f64::from(settings.rules.limits.disk_percent) + 0.01)
            .then(|| format!("{id} takes {} on broker {} to {percent:.1}%", dir.path, log.broker))
    }
}
