//! Reassignments, cancels and elections, as each version's controller does them.

use super::{Assignment, Kafka, Log, Version, without};
use crate::model::{
    admin::ClusterError,
    ids::{BrokerId, PartitionId},
    snapshot::Storage,
};

impl Kafka {
    fn find(&self, id: &PartitionId) -> Result<Assignment, ClusterError> {
        self.head().assignment(id).cloned().ok_or_else(|| ClusterError::NotNow(format!("{id} is unknown")))
    }

    pub(super) fn is_shared(&self, id: &PartitionId) -> bool {
        self.head().topics[&id.topic].storage == Storage::Shared
    }

    pub(super) fn reassign(
        &mut self,
        id: &PartitionId,
        target: &[BrokerId],
        keeps_factor: bool,
    ) -> Result<(), ClusterError> {
        let state = self.find(id)?;
        let invalid = |why: &str| Err(ClusterError::Refused(format!("{id}: invalid replica assignment: {why}")));
        if self.doomed.contains(&id.topic) {
            return Err(ClusterError::NotNow(format!("{id} is being deleted")));
        }
        if target.is_empty() || target.iter().enumerate().any(|(at, broker)| target[..at].contains(broker)) {
            return invalid("empty, or a broker is repeated");
        }
        if target.iter().any(|broker| !self.head().brokers.contains_key(broker)) {
            return invalid("a broker is not registered");
        }
        if keeps_factor && self.version.guards_factor() && target.len() != state.target().len() {
            return invalid("the replication factor would change");
        }
        if self.is_shared(id) {
            return match *target {
                [owner] if self.head().is_active(owner) => {
                    self.hand_over(id, owner);
                    Ok(())
                }
                _ => invalid("shared storage takes one live broker"),
            };
        }
        let zookeeper = self.version.has_zookeeper();
        // KRaft takes a running move's long list as the current one; ZooKeeper starts from the original replicas.
        let current = if zookeeper { without(&state.replicas, &state.adding) } else { state.replicas };
        let (adding, mut removing) = (without(target, &current), without(&current, target));
        if zookeeper && adding.iter().any(|&broker| !self.head().is_active(broker)) {
            return invalid("a new replica's broker is not alive");
        }
        if !zookeeper {
            removing.sort();
        }
        self.update(id, |state| {
            state.replicas = [target, &removing].concat();
            if zookeeper || !adding.is_empty() {
                state.adding = adding;
            }
            if zookeeper || !removing.is_empty() {
                state.removing = removing;
            }
        });
        Ok(())
    }

    pub(super) fn hand_over(&mut self, id: &PartitionId, owner: BrokerId) {
        if self.head().assignment(id).is_some_and(|state| state.replicas != [owner]) {
            self.data_mut(id).opens_at = Some(self.now + self.reopening);
            self.commit(id, Assignment { replicas: vec![owner], isr: vec![owner], ..Assignment::default() });
        }
    }

    pub(super) fn cancel(&mut self, id: &PartitionId) -> Result<(), ClusterError> {
        let state = self.find(id)?;
        if !state.is_moving() {
            return Ok(());
        }
        // ZooKeeper has no such refusal, and deletes the only copy that is in sync.
        if without(&state.isr, &state.adding).is_empty() && !self.version.has_zookeeper() {
            return Err(ClusterError::NotNow(format!("{id}: the cancel would need an unclean election")));
        }
        self.update(id, |state| {
            state.replicas = without(&state.replicas, &state.adding);
            state.adding.clear();
            state.removing.clear();
        });
        Ok(())
    }

    pub(super) fn elect(&mut self, id: &PartitionId) -> Result<(), ClusterError> {
        let state = self.find(id)?;
        let preferred = state.replicas[0];
        if state.leader == Some(preferred) {
            return Ok(());
        }
        if !state.isr.contains(&preferred) || !self.can_serve(id, preferred) {
            return Err(ClusterError::NotNow(format!("{id}: the preferred leader is not available")));
        }
        self.update(id, |state| state.leader = Some(preferred));
        Ok(())
    }

    /// KRaft does this in the middle of a move too.
    pub(super) fn elect_preferred_leaders(&mut self) {
        let displaced = self.head().assignments().filter(|(_, state)| {
            state.leader != Some(state.replicas[0]) && !(state.is_moving() && self.version.has_zookeeper())
        });
        for id in displaced.map(|(id, _)| id).collect::<Vec<_>>() {
            if self.elect(&id).is_ok() {
                self.disturb();
            }
        }
    }

    /// As far as the controller knows: a broker that has just been killed still counts.
    pub(super) fn can_serve(&self, id: &PartitionId, broker: BrokerId) -> bool {
        self.head().is_active(broker) && !self.is_in_failed_dir(id, broker)
    }

    /// Changes a partition, and then does what the controller does on every change: shrinks the ISR, completes the
    /// move if it can, and finds a leader.
    pub(super) fn update(&mut self, id: &PartitionId, change: impl FnOnce(&mut Assignment)) {
        let Ok(mut state) = self.find(id) else { return };
        change(&mut state);
        state.isr.retain(|broker| state.replicas.contains(broker));
        let serving: Vec<_> = state.isr.iter().copied().filter(|&broker| self.can_serve(id, broker)).collect();
        if serving.is_empty() {
            // The last replica in sync stays in the ISR, since it alone may lead again.
            state.isr.truncate(1);
        } else {
            state.isr.clone_from(&serving);
            if self.is_complete(&state) {
                let replicas = state.target();
                state = Assignment { isr: without(&state.isr, &state.removing), replicas, ..state };
                state.adding.clear();
                state.removing.clear();
            }
        }
        let may_lead = |broker: &BrokerId| state.isr.contains(broker) && serving.contains(broker);
        let leader = state.leader.filter(may_lead).or_else(|| state.replicas.iter().copied().find(may_lead));
        state.leader = leader.filter(|_| self.data(id).opens_at.is_none());
        self.commit(id, state);
    }

    /// No version looks at min ISR.
    fn is_complete(&self, state: &Assignment) -> bool {
        let staying = without(&state.isr, &state.removing);
        let all_added = state.adding.iter().all(|broker| staying.contains(broker));
        let all_in_sync = state.target().iter().all(|broker| staying.contains(broker));
        let rule = match self.version {
            Version::ZooKeeper28 | Version::ZooKeeper39 | Version::Kraft39 => all_in_sync,
            Version::Kraft37 => all_added,
            Version::Kraft43 => all_added && (all_in_sync || state.removing.len() <= state.adding.len()),
        };
        state.is_moving() && !staying.is_empty() && rule
    }

    pub(super) fn commit(&mut self, id: &PartitionId, state: Assignment) {
        if self.head().assignment(id).is_some_and(|before| before.leader != state.leader) {
            self.data_mut(id).led_since = self.now;
        }
        self.match_logs(id, &state);
        self.truncate_to_leader(id, &state);
        let data = self.data(id);
        let quiet = state.isr.len() == state.replicas.len() && !state.is_moving();
        let fetches = |log: &Log| log.future || (log.behind > 0.0 && state.isr.contains(&log.broker));
        if quiet && data.opens_at.is_none() && !data.logs.iter().any(fetches) {
            self.busy.remove(id);
        } else {
            self.busy.insert(id.clone());
        }
        if self.head().assignment(id) != Some(&state) {
            self.edit_topic(&id.topic).partitions[id.partition as usize] = state;
        }
    }

    /// A follower stops fetching, and its leader drops it from the ISR.
    pub fn fall_out_of_sync(&mut self, id: &PartitionId, follower: BrokerId) {
        self.data_mut(id).stuck = true;
        self.update(id, |state| {
            if state.leader.is_some_and(|leader| leader != follower) {
                state.isr.retain(|&broker| broker != follower);
            }
        });
        self.disturb();
    }
}
