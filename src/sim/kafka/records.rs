//! What becomes of producers' writes: min ISR, the high watermark, log ends, and records that are lost.

use super::{Assignment, Kafka, Metadata};
use crate::model::{
    admin::{ClusterError, MIN_ISR},
    ids::{BrokerId, PartitionId, TopicName},
    units::KIB,
};

const RECORD_BYTES: f64 = KIB as f64;

/// What a partition's producers wait for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Acks {
    All,
    One,
}

/// Acknowledged records that a new leader did not have.
#[derive(Clone, Debug, PartialEq)]
pub struct Loss {
    pub partition: PartitionId,
    pub bytes: f64,
    /// The old leader could have gone on, so a reassignment or an election did it.
    pub needless: bool,
}

impl Metadata {
    /// The topic's override, or else the cluster's default.
    pub fn min_isr(&self, topic: &TopicName) -> usize {
        let own = self.topics.get(topic).and_then(|topic| topic.min_isr.as_ref()?.parse().ok());
        own.or(self.default_min_isr).unwrap_or(1) as usize
    }
}

impl Kafka {
    pub fn set_default_min_isr(&mut self, value: u32) {
        self.edit().default_min_isr = Some(value);
    }

    pub(super) fn set_min_isr(&mut self, name: &TopicName, value: Option<String>) -> Result<(), ClusterError> {
        if !self.head().topics.contains_key(name) {
            return Err(ClusterError::NotNow(format!("{name} is unknown")));
        }
        if value.as_ref().is_some_and(|value| !value.parse::<u32>().is_ok_and(|value| value > 0)) {
            return Err(ClusterError::Refused(format!("invalid value for {MIN_ISR}")));
        }
        self.edit_topic(name).min_isr = value;
        Ok(())
    }

    /// By its leader's own copy of the config. Replicas that are being added lengthen the list that caps it.
    pub fn is_under_min_isr(&self, id: &PartitionId, state: &Assignment) -> bool {
        let Some(leader) = state.leader else { return false };
        let cap = if self.version.caps_min_isr() { state.replicas.len() } else { usize::MAX };
        state.isr.len() < self.copy_on(leader).min_isr(&id.topic).min(cap)
    }

    pub(super) fn watermark_stands(&self, id: &PartitionId, state: &Assignment) -> bool {
        self.version.caps_min_isr() && self.is_under_min_isr(id, state)
    }

    /// Bytes a second that reach the leader's log.
    pub(super) fn accepted_writes(&self, id: &PartitionId, state: &Assignment) -> f64 {
        let data = self.data(id);
        let refused = state.leader.is_none() || (data.acks == Acks::All && self.is_under_min_isr(id, state));
        if refused { 0.0 } else { data.flow.writes() }
    }

    /// Absent when the broker has no log of the partition that it can read.
    pub fn log_end(&self, id: &PartitionId, broker: BrokerId) -> Option<i64> {
        self.head().assignment(id).filter(|state| state.replicas.contains(&broker))?;
        let log = self.log(id, broker).filter(|_| !self.is_in_failed_dir(id, broker))?;
        let data = self.data(id);
        let end = data.first_size + data.flow.written(self.now) - data.not_in_log - log.behind;
        Some((end / RECORD_BYTES).round().max(0.0) as i64)
    }

    /// The other replicas truncate their logs to the end of a new leader's.
    pub(super) fn truncate_to_leader(&mut self, id: &PartitionId, state: &Assignment) {
        let bytes = state.leader.and_then(|leader| self.log(id, leader)).map_or(0.0, |log| log.behind);
        if bytes == 0.0 {
            return;
        }
        let old_leader = self.head().assignment(id).and_then(|old| old.leader);
        let needless = old_leader.is_some_and(|old| self.is_alive(old) && self.can_serve(id, old));
        let data = self.data_mut(id);
        data.logs.iter_mut().for_each(|log| log.behind = (log.behind - bytes).max(0.0));
        data.not_in_log += bytes;
        data.above_watermark = 0.0;
        if bytes >= RECORD_BYTES {
            self.losses.push(Loss { partition: id.clone(), bytes, needless });
        }
    }
}
