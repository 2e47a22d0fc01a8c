//! Watches the resources, keeps one task for each policy, and wakes it when something that it reads has changed.

use std::{
    collections::{HashMap, HashSet},
    hash::{BuildHasher, RandomState},
    sync::Arc,
    time::Duration,
};

use futures::{
    StreamExt,
    future::join_all,
    stream::{BoxStream, select_all},
};
use kube::{
    Api, Resource,
    api::{ApiResource, DynamicObject, ObjectMeta, PartialObjectMeta},
    runtime::{
        WatchStreamExt,
        watcher::{Config, Error as WatchError, Event, watcher},
    },
};
use serde::de::DeserializeOwned;
use tokio::{
    sync::Notify,
    task::{JoinHandle, JoinSet},
    time::{sleep, timeout},
};
use tracing::{Instrument, info_span, warn};

use super::{
    RETRY_AFTER,
    calls::{KubeError, call},
    context::{Context, PolicyKey},
    hooks::{self, nodes},
    namespaces, policy,
    store::{KubeStore, policy_of_plan, release_orphans},
};
use crate::{
    api::{BalancePolicy, BrokerMaintenance, BrokerScaler, RebalancePlan},
    engine::ports::Store,
};

pub struct Supervisor {
    context: Arc<Context>,
    workers: HashMap<PolicyKey, Worker>,
    /// By uid. Writes of status leave these as they are, and so wake nobody.
    fingerprints: HashMap<String, u64>,
    hasher: RandomState,
    chores: JoinSet<()>,
}

struct Worker {
    uid: String,
    wake: Arc<Notify>,
    store: KubeStore,
    task: JoinHandle<()>,
}

/// A policy, or an object that belongs to one.
struct Seen {
    policy: PolicyKey,
    object: ObjectMeta,
}

enum Change {
    /// From the watch of one namespace, or of all.
    Policy(Option<String>, Event<Seen>),
    Dependant(Event<Seen>),
}

impl Supervisor {
    pub fn new(context: Arc<Context>) -> Self {
        Self {
            context,
            workers: HashMap::new(),
            fingerprints: HashMap::new(),
            hasher: RandomState::new(),
            chores: JoinSet::new(),
        }
    }

    /// Runs until it is dropped, after which [`Self::stop`] is due.
    pub async fn run(&mut self) {
        self.chores.spawn(namespaces::check(self.context.clone()));
        if self.context.options.watch_nodes {
            self.chores.spawn(nodes::watch(self.context.clone()));
        }
        let mut changes = select_all(self.context.scopes().into_iter().flat_map(|scope| watches(&self.context, scope)));
        let mut listed = HashSet::new();
        while let Some(change) = changes.next().await {
            while self.chores.try_join_next().is_some() {}
            match change {
                Change::Policy(_, Event::Apply(seen)) => self.policy_seen(seen),
                Change::Policy(_, Event::InitApply(seen)) => {
                    listed.insert(seen.policy.clone());
                    self.policy_seen(seen);
                }
                Change::Policy(_, Event::Delete(seen)) => self.retire(&seen.policy),
                Change::Policy(scope, Event::Init) => listed.retain(|key| !is_in(key, scope.as_deref())),
                Change::Policy(scope, Event::InitDone) => {
                    let is_gone = |key: &&PolicyKey| is_in(key, scope.as_deref()) && !listed.contains(*key);
                    let gone: Vec<_> = self.workers.keys().filter(is_gone).cloned().collect();
                    gone.iter().for_each(|key| self.retire(key));
                }
                Change::Dependant(Event::Apply(seen) | Event::InitApply(seen)) => {
                    if self.has_changed(&seen.object) {
                        self.wake(seen.policy);
                    }
                }
                Change::Dependant(Event::Delete(seen)) => {
                    self.fingerprints.remove(&seen.object.uid.unwrap_or_default());
                    self.workers.get(&seen.policy).inspect(|worker| worker.wake.notify_one());
                }
                Change::Dependant(Event::Init | Event::InitDone) => {}
            }
        }
    }

    fn has_changed(&mut self, object: &ObjectMeta) -> bool {
        let fingerprint =
            self.hasher.hash_one((object.generation, &object.annotations, object.deletion_timestamp.is_some()));
        self.fingerprints.insert(object.uid.clone().unwrap_or_default(), fingerprint) != Some(fingerprint)
    }

    fn policy_seen(&mut self, Seen { policy: key, object }: Seen) {
        let uid = object.uid.clone().unwrap_or_default();
        if self.workers.get(&key).is_some_and(|worker| worker.uid != uid) {
            self.retire(&key);
        }
        let has_changed = self.has_changed(&object);
        if self.workers.contains_key(&key) {
            if has_changed {
                self.wake(key);
            }
            return;
        }
        let (wake, store) = (Arc::new(Notify::new()), KubeStore::new(self.context.clone(), key.clone(), uid.clone()));
        let work = policy::serve(self.context.clone(), key.clone(), store.clone(), wake.clone());
        let task = tokio::spawn(work.instrument(info_span!("policy", policy = %key)));
        self.workers.insert(key, Worker { uid, wake, store, task });
    }

    fn wake(&mut self, key: PolicyKey) {
        match self.workers.get(&key) {
            Some(worker) => worker.wake.notify_one(),
            None => drop(self.chores.spawn(tend_orphans(self.context.clone(), key))),
        }
    }

    /// The policy is gone, or is no longer ours to serve.
    fn retire(&mut self, key: &PolicyKey) {
        let Some(worker) = self.workers.remove(key) else { return };
        self.fingerprints.remove(&worker.uid);
        let (context, key) = (self.context.clone(), key.clone());
        worker.task.abort();
        self.chores.spawn(async move {
            worker.finish().await;
            context.board.forget(&key);
            tend_orphans(context, key).await;
        });
    }

    /// Ends every task where it stands, which the journal makes safe, and gives up the clusters' Leases.
    pub async fn stop(&mut self) {
        self.context.leader.distrust();
        self.chores.shutdown().await;
        self.fingerprints.clear();
        let context = &self.context;
        let finishing = self.workers.drain().map(async |(key, worker)| {
            worker.finish().await;
            context.board.forget(&key);
        });
        join_all(finishing).await;
    }
}

impl Worker {
    async fn finish(self) {
        self.task.abort();
        // A task that is planning ends only afterwards. Its store is closed by then, so it writes nothing.
        self.store.close();
        let _ = timeout(Duration::from_secs(2), self.task).await;
        self.store.release().await;
    }
}

fn is_in(key: &PolicyKey, scope: Option<&str>) -> bool {
    scope.is_none_or(|namespace| key.namespace == namespace)
}

/// Tells the requests of a policy that does not exist so, and lets its plans go. Another install's policy is left alone.
async fn tend_orphans(context: Arc<Context>, key: PolicyKey) {
    async fn once(context: &Arc<Context>, key: &PolicyKey) -> Result<(), KubeError> {
        let policies = context.objects::<BalancePolicy>(&key.namespace);
        if call(format!("read the policy {key}"), policies.get_metadata_opt(&key.name)).await?.is_none() {
            context.check_leading()?;
            release_orphans(context, key).await?;
            hooks::report_missing_policy(context, key).await?;
        }
        Ok(())
    }
    while let Err(error) = once(&context, &key).await {
        warn!(%error, policy = %key, "cannot look after what a missing policy has left");
        sleep(10 * RETRY_AFTER).await;
    }
}

fn watches(context: &Context, scope: Option<&str>) -> [BoxStream<'static, Change>; 4] {
    let selected = Config::default().labels(context.options.selector.as_deref().unwrap_or_default());
    let policies = watch(metadata_of::<BalancePolicy>(context, scope), selected, |policy| policy.metadata.name.clone());
    let plans =
        watch(metadata_of::<RebalancePlan>(context, scope), Config::default(), |plan| policy_of_plan(&plan.metadata));
    let requests = |resource| {
        let policy_of = |request: &DynamicObject| request.data["spec"]["policy"].as_str().map(str::to_owned);
        watch(context.api_in(scope, &resource), Config::default(), policy_of).map(Change::Dependant).boxed()
    };
    let namespace = scope.map(str::to_owned);
    [
        policies.map(move |event| Change::Policy(namespace.clone(), event)).boxed(),
        plans.map(Change::Dependant).boxed(),
        requests(ApiResource::erase::<BrokerMaintenance>(&())),
        requests(ApiResource::erase::<BrokerScaler>(&())),
    ]
}

fn metadata_of<K>(context: &Context, scope: Option<&str>) -> Api<PartialObjectMeta<K>>
where
    K: Resource<DynamicType = (), Scope = k8s_openapi::NamespaceResourceScope>,
{
    scope.map_or_else(
        || Api::all(context.client.clone()),
        |namespace| Api::namespaced(context.client.clone(), namespace),
    )
}

fn watch<K>(api: Api<K>, config: Config, policy_of: fn(&K) -> Option<String>) -> BoxStream<'static, Event<Seen>>
where
    K: Resource + Clone + DeserializeOwned + std::fmt::Debug + Send + 'static,
{
    let seen = move |object: K| {
        let policy = PolicyKey { namespace: object.meta().namespace.clone()?, name: policy_of(&object)? };
        Some(Seen { policy, object: object.meta().clone() })
    };
    let path = api.resource_url().to_owned();
    let mut last_error = None;
    let events = watcher(api, config).default_backoff().filter_map(move |event| {
        // An outage is told once. A watch that has merely expired is routine.
        let is_expired = matches!(&event, Err(WatchError::WatchError(status)) if status.code == 410);
        let error = event.as_ref().err().filter(|_| !is_expired).map(ToString::to_string);
        if let Some(error) = error.as_ref().filter(|&error| last_error.as_ref() != Some(error)) {
            warn!(error, path, "a watch failed, and is tried again");
        }
        last_error = error;
        std::future::ready(match event {
            Ok(Event::Apply(object)) => seen(object).map(Event::Apply),
            Ok(Event::InitApply(object)) => seen(object).map(Event::InitApply),
            Ok(Event::Delete(object)) => seen(object).map(Event::Delete),
            Ok(Event::Init) => Some(Event::Init),
            Ok(Event::InitDone) => Some(Event::InitDone),
            Err(_) => None,
        })
    });
    events.boxed()
}
