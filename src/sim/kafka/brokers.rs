//! Brokers coming, going and dying.

use std::{collections::BTreeMap, time::Duration};

use super::{Dir, Kafka, MAX_LAG, Registration};
use crate::model::{
    ids::{BrokerId, PartitionId},
    units::GIB,
};

/// How long the controller takes to fence a broker that was killed.
const SESSION_TIMEOUT: Duration = Duration::from_secs(8);

/// A broker's process and disks.
pub struct Node {
    pub alive: bool,
    /// Our calls get through to it. Brokers and clients reach it either way.
    reachable: bool,
    pub reachable_since: Duration,
    pub dirs: Vec<Dir>,
    pub(super) lag: Duration,
    /// It has the metadata up to this moment, which never goes back.
    pub(super) seen: Duration,
    pub(super) fence_at: Option<Duration>,
    fenced_at: Option<Duration>,
    /// The dirs chosen for replicas that are yet to come. A restart forgets them.
    pub(super) chosen_dirs: BTreeMap<PartitionId, usize>,
}

impl Kafka {
    /// With one dir that is too large to matter.
    pub fn add_broker(&mut self, id: BrokerId, rack: Option<&str>) {
        self.add_broker_with_dirs(id, rack, &[100_000 * GIB]);
    }

    pub fn add_broker_with_dirs(&mut self, id: BrokerId, rack: Option<&str>, dirs: &[u64]) {
        let node = Node {
            alive: true,
            reachable: true,
            reachable_since: self.now,
            dirs: dirs.iter().enumerate().map(|(number, &total)| Dir::new(number, total)).collect(),
            lag: Duration::ZERO,
            seen: self.now,
            fence_at: None,
            fenced_at: None,
            chosen_dirs: BTreeMap::new(),
        };
        self.nodes.insert(id, node);
        // Configs belong to the id, and outlive the broker that had it.
        let rates = self.head().brokers.get(&id).map(|old| old.rates.clone()).unwrap_or_default();
        self.edit().brokers.insert(id, Registration { rack: rack.map(Into::into), fenced: false, rates });
        self.disturb();
    }

    pub fn live(&self) -> Vec<BrokerId> {
        self.nodes.iter().filter(|(_, node)| node.alive).map(|(id, _)| *id).collect()
    }

    pub fn is_alive(&self, broker: BrokerId) -> bool {
        self.nodes.get(&broker).is_some_and(|node| node.alive)
    }

    pub fn has_stopped_since(&self, broker: BrokerId, moment: Duration) -> bool {
        self.nodes[&broker].fenced_at.is_some_and(|at| at >= moment)
    }

    pub fn answers_us(&self, broker: BrokerId) -> bool {
        self.nodes.get(&broker).is_some_and(|node| node.alive && node.reachable)
    }

    pub fn set_reachable(&mut self, broker: BrokerId, reachable: bool) {
        let now = self.now;
        let node = self.node(broker);
        (node.reachable, node.reachable_since) = (reachable, now);
        self.disturb();
    }

    pub fn node(&mut self, broker: BrokerId) -> &mut Node {
        self.nodes.get_mut(&broker).expect("the caller names a broker that it has added")
    }

    pub fn set_lag(&mut self, broker: BrokerId, lag: Duration) {
        self.node(broker).lag = lag.min(MAX_LAG);
    }

    /// It stops answering at once, and the controller learns of it later.
    pub fn kill(&mut self, broker: BrokerId) {
        let fence_at = self.now + SESSION_TIMEOUT;
        let node = self.node(broker);
        if std::mem::take(&mut node.alive) {
            node.fence_at = Some(fence_at);
            self.disturb();
        }
    }

    /// A controlled shutdown.
    pub fn stop(&mut self, broker: BrokerId) {
        self.node(broker).alive = false;
        self.fence(broker);
    }

    pub fn start(&mut self, broker: BrokerId) {
        if self.is_alive(broker) {
            return;
        }
        self.fence(broker);
        let now = self.now;
        let node = self.node(broker);
        (node.alive, node.seen) = (true, now);
        node.chosen_dirs.clear();
        self.set_fenced(broker, false);
    }

    pub(super) fn fence(&mut self, broker: BrokerId) {
        self.node(broker).fence_at = None;
        self.node(broker).fenced_at = Some(self.now);
        self.set_fenced(broker, true);
        // On shared storage, the controller deals a fenced broker's partitions to the others.
        let held = self.head().assignments().filter(|(id, state)| state.replicas == [broker] && self.is_shared(id));
        for id in held.map(|(id, _)| id).collect::<Vec<_>>() {
            let survivors = self.nodes.keys().copied().filter(|&other| self.head().is_active(other));
            if let Some(owner) = survivors.min_by_key(|&other| self.replicas_on(other)) {
                self.hand_over(&id, owner);
            }
        }
    }

    fn set_fenced(&mut self, broker: BrokerId, fenced: bool) {
        self.edit().brokers.entry(broker).and_modify(|registration| registration.fenced = fenced);
        self.review(broker);
    }

    /// Has the controller look again at every partition of a broker whose health has changed.
    pub(super) fn review(&mut self, broker: BrokerId) {
        let held = self.head().assignments().filter(|(id, state)| {
            state.replicas.contains(&broker) || self.data(id).logs.iter().any(|log| log.broker == broker)
        });
        for id in held.map(|(id, _)| id).collect::<Vec<_>>() {
            self.update(&id, |_| ());
        }
        self.disturb();
    }
}
