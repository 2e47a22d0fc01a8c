//! A model of what the API server keeps: a lease, a journal behind compare-and-swap, and each policy's plans.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;

use crate::model::{
    ids::{PartitionId, PlanName},
    journal::Journal,
    plan::{Kind, Move, Plan},
    progress::{Asked, Origin, PlanRecord, PlanStatus},
};

/// How long after its last renewal a lease can be taken by another.
pub const LEASE_DURATION: Duration = Duration::from_secs(15);

/// One life of one process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Identity {
    pub process: usize,
    pub life: u32,
}

#[derive(Clone, Copy)]
pub struct Lease {
    pub holder: Identity,
    pub renewed_at: Duration,
}

pub struct StoredPlan {
    pub policy: usize,
    pub record: PlanRecord,
    pub plan: Plan,
    /// The engine no longer sees it. Tests still may.
    pub removed: bool,
    index: BTreeMap<PartitionId, usize>,
}

impl StoredPlan {
    pub fn move_of(&self, id: &PartitionId) -> Option<&Move> {
        self.index.get(id).map(|&at| &self.plan.moves[at])
    }
}

#[derive(Default)]
pub struct ApiServer {
    pub lease: Option<Lease>,
    pub journal: Option<Journal>,
    /// Rises with every save of the journal.
    pub revision: u64,
    /// Oldest first.
    pub plans: Vec<StoredPlan>,
    /// How long the write of a plan's status takes.
    pub status_delay: Duration,
    /// As a quota or an admission policy may.
    pub refuses_plans: Option<Kind>,
    pub refusals: usize,
}

impl ApiServer {
    pub fn create_plan(&mut self, policy: usize, plan: &Plan, origin: &Origin, now: Timestamp) -> PlanRecord {
        let record = PlanRecord {
            name: format!("plan-{}", self.plans.len() + 1).into(),
            kind: plan.kind,
            created_at: now,
            origin: origin.clone(),
            asked: Asked::default(),
            status: PlanStatus::default(),
        };
        let index = plan.moves.iter().enumerate().map(|(at, planned)| (planned.id(), at)).collect();
        self.plans.push(StoredPlan { policy, record: record.clone(), plan: plan.clone(), removed: false, index });
        record
    }

    pub fn plans_of(&self, policy: usize) -> impl DoubleEndedIterator<Item = &StoredPlan> {
        self.plans.iter().filter(move |stored| stored.policy == policy && !stored.removed)
    }

    pub fn find(&mut self, policy: usize, name: &PlanName) -> Option<&mut StoredPlan> {
        self.plans.iter_mut().find(|stored| stored.policy == policy && !stored.removed && stored.record.name == *name)
    }
}
