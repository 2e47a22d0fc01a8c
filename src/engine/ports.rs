//! The four traits through which the engine meets the world.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;

pub use crate::model::signals::MetricsError;
use crate::model::{
    admin::{ClusterError, LogEndQuery, LogEnds, ThrottleQuery, ThrottleViews, Write},
    coordinators::{CoordinatorAnswers, CoordinatorQuery},
    copies::{Copy, CopySizes},
    ids::{BrokerId, ClusterId, PlanName},
    journal::Journal,
    offsets::OffsetReading,
    plan::Plan,
    progress::{Origin, PlanAction, PlanRecord, PlanStatus},
    rules::Patterns,
    settings::{GateSource, MetricsSettings},
    signals::{MetricsQuality, Reading},
    slowness::BrokerTimes,
    snapshot::Snapshot,
};

/// No byte of a write leaves for Kafka later than this after the call. A claim outlasts it.
pub const WRITE_TIMEOUT: Duration = Duration::from_secs(5);

pub trait Cluster: Send + Sync + 'static {
    /// Everything but traffic, with the cluster id. Reassignments are listed after the metadata is read, and a listed
    /// partition takes its replicas from the list. A broker that does not answer is marked down, and costs little time.
    fn observe(&self) -> impl Future<Output = Result<Snapshot, ClusterError>> + Send;

    /// Fails only when we are denied; a broker that does not answer is left out.
    fn throttles(&self, query: &ThrottleQuery) -> impl Future<Output = Result<ThrottleViews, ClusterError>> + Send;

    /// Asks each broker about its own replicas, followers too.
    fn log_ends(&self, query: &LogEndQuery) -> impl Future<Output = LogEnds> + Send;

    /// Gives one result for each write, and never sends one twice. The writes of a call are all of one variant, and no
    /// two touch the same config key or partition. An election that was not needed, a cancel with no move running and
    /// a dir chosen for a replica that is yet to come are successes.
    fn write(&self, writes: &[Write]) -> impl Future<Output = Vec<Result<(), ClusterError>>> + Send;

    fn coordinators(&self, query: &CoordinatorQuery) -> impl Future<Output = CoordinatorAnswers> + Send;

    /// Reads the size of each copy's new log again and again, for about a second. A read that fails is left out.
    fn watch(&self, copies: &[Copy]) -> impl Future<Output = Vec<CopySizes>> + Send;

    /// Reads each partition's log on its leader, and if asked to, what every consumer group has committed.
    fn offsets(&self, snapshot: &Snapshot, with_commits: bool) -> impl Future<Output = OffsetReading> + Send;

    /// Times replication between brokers, and a large reply of each of the `suspects` and of one other broker.
    fn time_brokers(
        &self,
        snapshot: &Snapshot,
        ignored: &Patterns,
        suspects: &BTreeSet<BrokerId>,
    ) -> impl Future<Output = BrokerTimes> + Send;

    /// Reads a gate that needs no Prometheus. `ignored` are the topics that pause no work.
    fn read_own_gate(
        &self,
        source: &GateSource,
        snapshot: &Snapshot,
        ignored: &Patterns,
    ) -> impl Future<Output = Reading> + Send;
}

pub trait Metrics: Send + Sync + 'static {
    /// Writes lasting and recent traffic into every partition, or into none if any broker's is unknown, and adds
    /// CPU use, the peak and warnings. With no history, it writes only recent traffic.
    fn measure(
        &self,
        snapshot: &mut Snapshot,
        settings: &MetricsSettings,
        now: Timestamp,
    ) -> impl Future<Output = Result<MetricsQuality, MetricsError>> + Send;

    /// Reads any other gate.
    fn read_gate(
        &self,
        source: &GateSource,
        snapshot: &Snapshot,
        settings: &MetricsSettings,
        now: Timestamp,
    ) -> impl Future<Output = Reading> + Send;
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum StoreError {
    /// Worth trying again. A write may or may not have been applied.
    #[error("{0}")]
    Unavailable(String),
    /// A new plan was not stored, or not whole. A quota, an admission policy or a webhook can keep that up for days.
    #[error("{0}")]
    PlanRefused(String),
    /// What is stored is damaged or too new, and needs a person.
    #[error("{0}")]
    Unreadable(String),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Claim {
    /// Nobody else can act on the cluster for at least [`WRITE_TIMEOUT`].
    Held,
    /// Names who acts.
    HeldBy(String),
}

/// One actor's view: the plans are its own, and the journal is the cluster's.
pub trait Store: Send + Sync {
    /// Names this actor in the journal: the same after a restart, and on every replica of the operator.
    fn actor(&self) -> &str;

    /// What names the cluster in the calls below: its id, or a key made from that where another cluster has the same.
    fn key_of(&self, id: &ClusterId, snapshot: &Snapshot)
    -> impl Future<Output = Result<ClusterId, StoreError>> + Send;

    /// Takes or keeps the right to act. Called before every write to Kafka, so it is cheap while held.
    fn claim(&self, cluster: &ClusterId) -> impl Future<Output = Result<Claim, StoreError>> + Send;

    /// Gives the right up, if it is held. Called on every pass that only observes.
    fn release(&self) -> impl Future<Output = ()> + Send;

    fn load_journal(&self, cluster: &ClusterId) -> impl Future<Output = Result<Option<Journal>, StoreError>> + Send;

    /// Fails if the journal has changed since this store last loaded or saved it.
    fn save_journal(
        &self,
        cluster: &ClusterId,
        journal: &Journal,
    ) -> impl Future<Output = Result<(), StoreError>> + Send;

    /// Oldest first. Shows every earlier write through this store.
    fn plans(&self) -> impl Future<Output = Result<Vec<PlanRecord>, StoreError>> + Send;

    /// Absent when the plan, or a part of it, is gone or does not match its digest.
    fn load_plan(&self, name: &PlanName) -> impl Future<Output = Result<Option<Plan>, StoreError>> + Send;

    /// Gives it a new name and a default status.
    fn create_plan(&self, plan: &Plan, origin: &Origin) -> impl Future<Output = Result<PlanRecord, StoreError>> + Send;

    /// Called only when the status has changed. A plan that is gone is no error.
    fn save_status(&self, name: &PlanName, status: &PlanStatus) -> impl Future<Output = Result<(), StoreError>> + Send;

    /// Takes a request off a plan, so that it can be made again.
    fn withdraw(&self, name: &PlanName, action: PlanAction) -> impl Future<Output = Result<(), StoreError>> + Send;

    /// Prunes a plan, or lets go of one that is being deleted. Nothing of it is in flight.
    fn remove_plan(&self, name: &PlanName) -> impl Future<Output = Result<(), StoreError>> + Send;
}

pub trait Clock: Clone + Send + Sync + 'static {
    fn now(&self) -> Timestamp;

    fn sleep(&self, duration: Duration) -> impl Future<Output = ()> + Send;

    /// Runs a task beside the loop.
    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static);
}

#[derive(Clone, Copy)]
pub struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> Timestamp {
        Timestamp::now()
    }

    async fn sleep(&self, duration: Duration) {
        tokio::time::sleep(duration).await;
    }

    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(task);
    }
}
