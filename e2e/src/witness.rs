//! Watches Kafka in the background, for the rules that must hold at every moment of a rebalance.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::admin::{
    Admin, BrokerId, FOLLOWER_RATE, FOLLOWER_REPLICAS, LEADER_RATE, LEADER_REPLICAS, PartitionId, Resource,
};
use crate::locked;

const PAUSE: Duration = Duration::from_millis(250);
/// Until a copy has been seen. The only one may pass in the burst that an idle throttle lets through.
const FIRST_PAUSE: Duration = Duration::from_millis(50);

/// A partition, and the broker that it is being copied to.
pub type Copy = (PartitionId, BrokerId);

/// The copies that Kafka lists.
pub fn copies(admin: &Admin) -> Result<BTreeSet<Copy>> {
    let running = admin.reassignments()?.into_iter();
    Ok(running.flat_map(|(id, it)| it.adding.into_iter().map(move |broker| (id.clone(), broker))).collect())
}

/// The copy's receiver and its leader each show a rate and a list entry for it. One that is down is not asked.
pub fn is_throttled(admin: &Admin, (id, receiver): &Copy) -> Result<bool> {
    let leader = admin.metadata()?.partitions.get(id).and_then(|partition| partition.leader);
    // A receiver that leads has caught up, and is about to be unlisted.
    let sending = leader.filter(|leader| leader != receiver).map(|leader| (leader, LEADER_RATE, LEADER_REPLICAS));
    for (broker, rate, list) in sending.into_iter().chain([(*receiver, FOLLOWER_RATE, FOLLOWER_REPLICAS)]) {
        if !admin.running_brokers().contains(&broker) {
            continue;
        }
        let entries = admin.override_at(broker, &Resource::topic(&id.0), list)?.unwrap_or_default();
        let is_listed = entries.split(',').any(|entry| entry == format!("{}:{broker}", id.1));
        if !is_listed || admin.override_at(broker, &Resource::Broker(broker), rate)?.is_none() {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Notes each copy that begins, each one that runs unthrottled, and each partition that gains two replicas at once.
pub struct Witness {
    notes: Arc<Notes>,
    watcher: Option<JoinHandle<()>>,
}

#[derive(Default)]
struct Notes {
    begun: Mutex<Vec<Copy>>,
    breaches: Mutex<BTreeSet<String>>,
    excuses_throttles: AtomicBool,
    stopped: AtomicBool,
}

impl Witness {
    pub fn start(admin: &Admin) -> Self {
        let notes = Arc::new(Notes::default());
        let (admin, shared) = (admin.clone(), Arc::clone(&notes));
        let watcher = thread::spawn(move || {
            let mut running = BTreeSet::new();
            while !shared.stopped.load(Ordering::Relaxed) {
                // Scenarios kill the servers that are asked, so a failed look proves nothing.
                let _ = shared.look(&admin, &mut running);
                let has_seen_none = locked(&shared.begun).is_empty();
                thread::sleep(if has_seen_none { FIRST_PAUSE } else { PAUSE });
            }
        });
        Self { notes, watcher: Some(watcher) }
    }

    /// In order. A copy that was thrown away and begun again is here twice.
    pub fn begun(&self) -> Vec<Copy> {
        locked(&self.notes.begun).clone()
    }

    /// From now on the scenario itself takes throttles away.
    pub fn excuse_throttles(&self) {
        self.notes.excuses_throttles.store(true, Ordering::Relaxed);
    }

    /// It has seen a copy, and no rule broken.
    pub fn check(&self) -> Result<()> {
        let breaches = locked(&self.notes.breaches);
        ensure!(breaches.is_empty(), "on the way, {breaches:?}");
        ensure!(!self.begun().is_empty(), "no copy was ever seen");
        Ok(())
    }

    pub fn check_none_begun_twice(&self) -> Result<()> {
        let begun = self.begun();
        ensure!(BTreeSet::from_iter(&begun).len() == begun.len(), "a copy was begun twice: {begun:?}");
        Ok(())
    }
}

impl Notes {
    fn look(&self, admin: &Admin, running: &mut BTreeSet<Copy>) -> Result<()> {
        let now = copies(admin)?;
        locked(&self.begun).extend(now.difference(running).cloned());
        running.clone_from(&now);
        for copy in &now {
            if now.iter().any(|other| other.0 == copy.0 && other != copy) {
                locked(&self.breaches).insert(format!("{:?} gained several replicas at once", copy.0));
            }
            // It may have ended, and rightly lost its throttle, since it was listed.
            if !is_throttled(admin, copy)?
                && copies(admin)?.contains(copy)
                && !self.excuses_throttles.load(Ordering::Relaxed)
            {
                locked(&self.breaches).insert(format!("{copy:?} ran unthrottled"));
            }
        }
        Ok(())
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        self.notes.stopped.store(true, Ordering::Relaxed);
        self.watcher.take().map(JoinHandle::join);
    }
}
