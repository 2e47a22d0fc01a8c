//! No move of ours costs producers a write or a record, or weakens what min ISR promises them.

use std::time::Duration;

use super::{RESTORED_WITHIN, Rule};
use crate::{
    model::{
        ids::{PartitionId, TopicName},
        units::Bytes,
    },
    sim::{
        kafka::{Acks, Loss, MAX_LAG},
        world::World,
    },
};

impl World {
    /// It has enough replicas in sync for the list that it had, and too few for the longer one that we have given it.
    fn refuses_writes_for_us(&self, id: &PartitionId) -> Option<String> {
        let (head, sent) = (self.kafka.head(), self.judge.sent.get(id)?);
        let state = head.assignment(id).filter(|_| head.topics[&id.topic].id == sent.topic)?;
        if state.isr.len() == state.replicas.len() || state.leader.is_none() || !self.kafka.version.caps_min_isr() {
            return None;
        }
        let (min_isr, in_sync) = (head.min_isr(&id.topic), state.isr.len());
        // One that is short of a replica takes writes only because its list is shorter than its owner meant.
        let at_rest = sent.replicas_before.max(self.least_factor(id));
        let under = in_sync < min_isr.min(state.replicas.len()) && in_sync >= min_isr.min(at_rest);
        (under && self.kafka.data(id).acks == Acks::All)
            .then(|| format!("{id} refuses writes on {:?}, with a min ISR of {min_isr}", state.replicas))
    }

    /// Just after a write of ours that bears on the topic.
    pub(super) fn judge_refusals(&mut self, process: usize, topic: &TopicName) {
        let mut moved = self.judge.sent.keys().filter(|id| id.topic == *topic);
        let refusal = moved.find_map(|id| self.refuses_writes_for_us(id));
        self.flag(Rule::NoWriteRefused, refusal.filter(|_| self.was_undisturbed(process)));
    }

    /// A write of min ISR clears the topic's eligible leader replicas, which a partition that is under it may need.
    fn may_lower_min_isr(&self, topic: &TopicName) -> bool {
        let head = self.kafka.head();
        head.topics[topic].partitions.iter().zip(0..).all(|(state, number)| {
            let needed = head.min_isr(topic).min(self.least_factor(&PartitionId::new(topic, number)));
            state.leader.is_some() && state.isr.len() >= needed
        })
    }

    /// Someone else can put a topic's min ISR back, and we get as long to mend that as for a throttle.
    pub(super) fn watch_refusals(&mut self) {
        let mut busy = self.kafka.busy().iter();
        let Some(refusal) =
            busy.find_map(|id| self.refuses_writes_for_us(id).filter(|_| self.may_lower_min_isr(&id.topic)))
        else {
            self.judge.refusing_since = None;
            return;
        };
        let since = *self.judge.refusing_since.get_or_insert(self.kafka.now);
        let lasted = self.has_had(since, MAX_LAG + RESTORED_WITHIN);
        self.flag(Rule::NoWriteRefused, lasted.then_some(refusal));
    }

    /// `written` is the partition that a write of ours has just changed.
    pub(super) fn judge_losses(&mut self, written: Option<&PartitionId>) {
        let new = &self.kafka.losses[std::mem::replace(&mut self.judge.losses_seen, self.kafka.losses.len())..];
        let is_ours = |loss: &&Loss| {
            let id = &loss.partition;
            // A move that is under way cannot allow for a min ISR that is raised afterwards.
            let began = self.judge.sent.get(id).map_or(Duration::ZERO, |sent| sent.at);
            let raised = self.judge.min_isr_raised_at.get(&id.topic).is_some_and(|&at| began < at + 2 * MAX_LAG);
            // Such a replica must go in the same reassignment, and nobody can keep it from returning and leading.
            let stragglers = self.judge.sent.get(id).is_some_and(|sent| sent.only_removed_stragglers);
            // A replica that stays may have left the ISR unseen. It takes a moment to see that, and to cancel.
            let too_soon = self.judge.sent.get(id).is_some_and(|sent| {
                sent.seemed_to_end_at_once && self.now() < sent.at.max(self.hindered_at) + MAX_LAG + RESTORED_WITHIN
            });
            let unavoidable = stragglers || too_soon;
            loss.needless && !raised && (written == Some(id) || self.judge.ours.contains_key(id) && !unavoidable)
        };
        let lost =
            |loss: &Loss| format!("{} loses {} of acknowledged records", loss.partition, Bytes(loss.bytes as u64));
        self.flag(Rule::NoRecordLost, new.iter().find(is_ours).map(lost));
    }

    /// Before we write a topic's min ISR: its smallest partition must need as many replicas in sync as it did at rest.
    pub(super) fn weaker_promise(&self, topic: &TopicName, value: Option<&String>) -> Option<String> {
        let head = self.kafka.head();
        let value: usize = value?.parse().ok()?;
        let partitions = &head.topics.get(topic)?.partitions;
        let replicas = (0..).zip(partitions).map(|(number, state)| {
            let id = PartitionId::new(topic, number);
            let before = self.judge.sent.get(&id).map_or(usize::MAX, |sent| sent.replicas_before);
            self.least_factor(&id).min(before).min(state.target().len())
        });
        let cap = if self.kafka.version.caps_min_isr() { replicas.min()? } else { usize::MAX };
        let theirs = self.judge.ledger.least_min_isr(&self.kafka, topic);
        let knowable = self.has_had(Duration::ZERO, 2 * MAX_LAG) && !self.judge.min_isr_raised_at.contains_key(topic);
        (knowable && value < theirs.min(cap)).then(|| format!("the min ISR of {topic} goes from {theirs} to {value}"))
    }
}
