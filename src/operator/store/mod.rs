//! The engine's `Store` on Kubernetes: a Lease and a journal for each Kafka cluster, and plans for each policy.

mod clusters;
pub mod gzip;
mod journal;
mod plans;

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicBool, Ordering},
};

use kube::{Api, api::ObjectMeta};
use tokio::{task::JoinSet, time::sleep};

pub use self::plans::{policy_of_plan, read_plan, release_orphans, summary};
use self::{journal::Journals, plans::Plans};
use super::{
    RETRY_AFTER,
    calls::{KubeError, has_finalizer, set_finalizer},
    context::{Context, PolicyKey, short_hash},
    lease::{LeaseLock, RENEW_EVERY},
};
use crate::{
    api::{BalancePolicy, names::FINALIZER},
    engine::ports::{Claim, Store, StoreError},
    lock::locked,
    model::{
        ids::{ClusterId, PlanName},
        journal::Journal,
        plan::Plan,
        progress::{Origin, PlanAction, PlanRecord, PlanStatus},
        snapshot::Snapshot,
    },
};

/// One policy's store. Its clones are the same store, so a Lease outlives the engine that took it.
#[derive(Clone)]
pub struct KubeStore(Arc<Shared>);

struct Shared {
    context: Arc<Context>,
    policy: PolicyKey,
    uid: String,
    actor: String,
    is_closed: AtomicBool,
    has_finalizer: AtomicBool,
    /// Nothing in the policy's namespace can be read or written, so it seems to have no plans.
    has_lost_role: AtomicBool,
    /// Of the cluster that was last seen.
    key: Mutex<Option<ClusterId>>,
    /// The cluster on which the policy has unfinished work.
    bound_to: Mutex<Option<ClusterId>>,
    tenure: Mutex<Option<Tenure>>,
    journals: Journals,
    plans: Plans,
}

struct Tenure {
    cluster: ClusterId,
    lease: Arc<LeaseLock>,
    /// Dropping it ends the renewal.
    renewal: JoinSet<()>,
}

impl KubeStore {
    pub fn new(context: Arc<Context>, policy: PolicyKey, uid: String) -> Self {
        Self(Arc::new(Shared {
            journals: Journals::new(&context),
            plans: Plans::new(&context, policy.clone(), uid.clone()),
            actor: policy.to_string(),
            context,
            policy,
            uid,
            is_closed: AtomicBool::new(false),
            has_finalizer: AtomicBool::new(false),
            has_lost_role: AtomicBool::new(false),
            key: Mutex::default(),
            bound_to: Mutex::default(),
            tenure: Mutex::default(),
        }))
    }

    pub fn is_for(&self, policy: &ObjectMeta) -> bool {
        policy.uid.as_ref() == Some(&self.0.uid)
    }

    /// Takes in the policy as it has just been read, with the key of the cluster in its status.
    pub fn follow(&self, policy: &ObjectMeta, cluster: Option<&ClusterId>) {
        self.0.has_finalizer.store(has_finalizer(policy), Ordering::Relaxed);
        *locked(&self.0.bound_to) = cluster.filter(|_| has_finalizer(policy)).cloned();
    }

    pub fn cluster_key(&self) -> Option<ClusterId> {
        locked(&self.0.key).clone()
    }

    pub fn set_role_lost(&self, is_lost: bool) {
        self.0.has_lost_role.store(is_lost, Ordering::Relaxed);
    }

    fn has_lost_role(&self) -> bool {
        self.0.has_lost_role.load(Ordering::Relaxed)
    }

    /// The policy has our finalizer only while it has unfinished work, so an idle one is deleted at once.
    pub async fn protect_policy(&self, wanted: bool) -> Result<(), KubeError> {
        let Shared { context, policy, has_finalizer, .. } = &*self.0;
        if has_finalizer.load(Ordering::Relaxed) != wanted && !self.has_lost_role() {
            self.check_open()?;
            let exists =
                set_finalizer(&context.objects::<BalancePolicy>(&policy.namespace), &policy.name, wanted).await?;
            if wanted && !exists {
                return Err(KubeError::new("start work", "the policy has been deleted"));
            }
            has_finalizer.store(wanted, Ordering::Relaxed);
        }
        Ok(())
    }

    pub fn plan_metadata(&self, name: &PlanName) -> Option<ObjectMeta> {
        self.0.plans.metadata_of(name)
    }

    /// From now on nothing is claimed or written.
    pub fn close(&self) {
        self.0.is_closed.store(true, Ordering::Relaxed);
    }

    fn check_open(&self) -> Result<(), KubeError> {
        match self.0.is_closed.load(Ordering::Relaxed) {
            true => Err(KubeError::new("act", "the policy is no longer served here")),
            false => self.0.context.check_leading(),
        }
    }

    fn lease_of(&self, cluster: &ClusterId) -> Arc<LeaseLock> {
        let Shared { context, actor, tenure, .. } = &*self.0;
        let mut tenure = locked(tenure);
        tenure.take_if(|tenure| tenure.cluster != *cluster);
        let tenure = tenure.get_or_insert_with(|| {
            let api = Api::namespaced(context.client.clone(), &context.lease_namespace);
            // The holder is the policy and not the process: the leader's Lease already keeps replicas apart, and so a
            // new leader waits only once.
            let holder = format!("policy {actor} of {}", context.install);
            let lease = LeaseLock::new(api, format!("evenkeel-cluster-{}", short_hash(cluster)), holder);
            Tenure { cluster: cluster.clone(), lease: Arc::new(lease), renewal: JoinSet::new() }
        });
        tenure.lease.clone()
    }

    fn keep_renewed(&self) {
        let Some(Tenure { lease, renewal, .. }) = &mut *locked(&self.0.tenure) else { return };
        renewal.try_join_next();
        if renewal.is_empty() {
            renewal.spawn(renew(self.0.context.clone(), lease.clone()));
        }
    }
}

/// Ends when the Lease has lapsed. Only a claim takes it again, so the engine hears of any holder in between.
async fn renew(context: Arc<Context>, lease: Arc<LeaseLock>) {
    sleep(RENEW_EVERY).await;
    while lease.is_held() && context.leader.is_held() {
        sleep(if lease.attempt().await.is_ok() { RENEW_EVERY } else { RETRY_AFTER }).await;
    }
}

impl Store for KubeStore {
    fn actor(&self) -> &str {
        &self.0.actor
    }

    async fn key_of(&self, id: &ClusterId, snapshot: &Snapshot) -> Result<ClusterId, StoreError> {
        self.check_open()?;
        let seen = clusters::Seen { id, snapshot, actor: &self.0.actor, busy_with: locked(&self.0.bound_to).clone() };
        let key = clusters::key_of(&self.0.context, &seen).await?;
        *locked(&self.0.key) = Some(key.clone());
        Ok(key)
    }

    async fn claim(&self, cluster: &ClusterId) -> Result<Claim, StoreError> {
        self.check_open()?;
        let bound_to = locked(&self.0.bound_to).clone();
        // The status may be behind, so the journal has the last word.
        if let Some(other) = bound_to.filter(|other| other != cluster)
            && let Some(journal) = Journals::new(&self.0.context).load(&other).await?
            && journal.actor == self.0.actor
            && !journal.is_empty()
        {
            return Err(StoreError::Unreadable(format!(
                "the policy now reaches cluster {cluster}, but has unfinished work on cluster {other}: point it back \
                 until that is done, or remove its finalizer {FINALIZER} if that cluster is gone"
            )));
        }
        let lease = self.lease_of(cluster);
        if !lease.is_held()
            && let Claim::HeldBy(holder) = lease.attempt().await?
        {
            return Ok(Claim::HeldBy(holder));
        }
        self.keep_renewed();
        self.check_open()?;
        match lease.is_held() {
            true => Ok(Claim::Held),
            false => Err(StoreError::Unavailable("the cluster's Lease was renewed too late to be trusted".into())),
        }
    }

    async fn release(&self) {
        let tenure = locked(&self.0.tenure).take();
        if let Some(Tenure { lease, mut renewal, .. }) = tenure {
            renewal.shutdown().await;
            lease.release().await;
        }
    }

    async fn load_journal(&self, cluster: &ClusterId) -> Result<Option<Journal>, StoreError> {
        self.0.journals.load(cluster).await
    }

    async fn save_journal(&self, cluster: &ClusterId, journal: &Journal) -> Result<(), StoreError> {
        self.check_open()?;
        if journal.runs().next().is_some() || !journal.moves.is_empty() {
            self.protect_policy(true).await?;
        }
        self.0.journals.save(cluster, journal).await
    }

    async fn plans(&self) -> Result<Vec<PlanRecord>, StoreError> {
        if self.has_lost_role() { Ok(Vec::new()) } else { self.0.plans.records().await }
    }

    async fn load_plan(&self, name: &PlanName) -> Result<Option<Plan>, StoreError> {
        self.0.plans.load(name).await
    }

    async fn create_plan(&self, plan: &Plan, origin: &Origin) -> Result<PlanRecord, StoreError> {
        self.check_open()?;
        self.0.plans.create(plan, origin).await
    }

    async fn save_status(&self, name: &PlanName, status: &PlanStatus) -> Result<(), StoreError> {
        self.check_open()?;
        self.0.plans.save_status(name, status).await
    }

    async fn withdraw(&self, name: &PlanName, action: PlanAction) -> Result<(), StoreError> {
        self.check_open()?;
        Ok(self.0.plans.withdraw(name, action).await?)
    }

    async fn remove_plan(&self, name: &PlanName) -> Result<(), StoreError> {
        self.check_open()?;
        Ok(self.0.plans.remove(name).await?)
    }
}
