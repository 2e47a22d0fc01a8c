//! A policy's `RebalancePlan`s, and the ConfigMaps that hold the moves of large ones.

use std::{
    collections::BTreeMap,
    sync::Mutex,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use k8s_openapi::{
    api::core::v1::ConfigMap,
    apimachinery::pkg::apis::meta::v1::{Condition, OwnerReference},
};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{DeleteParams, DynamicObject, ListParams, ObjectMeta, Patch, PostParams},
};
use serde_json::json;

use crate::{
    api::{
        BalancePolicy, RebalancePlan, decode,
        names::{APPROVED, COMPLETE, POLICY_LABEL, POLICY_UID_LABEL, annotation_of},
        plan::{PART_KEY, RebalancePlanSpec, RebalancePlanStatus},
    },
    engine::ports::StoreError,
    lock::locked,
    model::{
        ids::{PlanName, counted},
        plan::Plan,
        progress::{Origin, Phase, PlanAction, PlanRecord, PlanStatus, Progress},
        units::span,
    },
    operator::{
        calls::{KubeError, Objects, as_manager, call, has_finalizer, set_finalizer, unless_gone, write_status},
        conditions::Conditions,
        context::{Context, PolicyKey},
    },
};

const MAX_LABEL_BYTES: usize = 63;
/// A plan of many moves spends its writes on the journal, so its progress is written less often. The policy's status has it too.
const REST_PER_MOVE: Duration = Duration::from_millis(10);
const LONGEST_REST: Duration = Duration::from_secs(20);

pub struct Plans {
    client: Client,
    api: Objects,
    policy: PolicyKey,
    policy_uid: String,
    /// A plan is large, so it is read again only when its version has changed.
    known: Mutex<BTreeMap<String, Known>>,
    /// The name, namespace and uid of each plan. Unlike `known`, they outlast a write.
    identities: Mutex<BTreeMap<PlanName, ObjectMeta>>,
}

#[derive(Clone)]
struct Known {
    metadata: ObjectMeta,
    record: PlanRecord,
    conditions: Vec<Condition>,
    /// Until then, news of mere progress is kept here and not written.
    rest_until: Instant,
}

impl Plans {
    pub fn new(context: &Context, policy: PolicyKey, policy_uid: String) -> Self {
        let api = context.objects::<RebalancePlan>(&policy.namespace);
        Self {
            client: context.client.clone(),
            api,
            policy,
            policy_uid,
            known: Mutex::default(),
            identities: Mutex::default(),
        }
    }

    pub async fn records(&self) -> Result<Vec<PlanRecord>, StoreError> {
        let ours = ListParams::default().labels(&format!("{POLICY_UID_LABEL}={}", self.policy_uid));
        let listed = call("list the plans", self.api.list_metadata(&ours)).await?;
        let versions: BTreeMap<_, _> = listed.iter().map(|plan| (plan.name_any(), plan.resource_version())).collect();
        locked(&self.known).retain(|name, known| versions.get(name) == Some(&known.metadata.resource_version));
        locked(&self.identities).retain(|name, _| versions.contains_key(&**name));
        let mut records = Vec::new();
        for name in versions.keys() {
            records.extend(self.known(name).await?.map(|known| known.record));
        }
        // Times are whole seconds, within which the names are in order.
        records.sort_by_key(|record| record.created_at);
        Ok(records)
    }

    async fn known(&self, name: &str) -> Result<Option<Known>, StoreError> {
        if let Some(known) = locked(&self.known).get(name) {
            return Ok(Some(known.clone()));
        }
        Ok(self.get(name).await?.map(|plan| self.remember(&plan)))
    }

    /// As it was last read, for an event about it.
    pub fn metadata_of(&self, name: &PlanName) -> Option<ObjectMeta> {
        locked(&self.identities).get(name).cloned()
    }

    async fn get(&self, name: &str) -> Result<Option<RebalancePlan>, StoreError> {
        call(format!("read the plan {name}"), self.api.get_opt(name)).await?.map(typed).transpose()
    }

    fn remember(&self, plan: &RebalancePlan) -> Known {
        let known = Known {
            metadata: ObjectMeta { managed_fields: None, ..plan.metadata.clone() },
            record: plan.record(),
            rest_until: Instant::now() + (REST_PER_MOVE * plan.spec.move_count as u32).min(LONGEST_REST),
            conditions: plan.status.as_ref().map(|status| status.conditions.clone()).unwrap_or_default(),
        };
        let ObjectMeta { name, namespace, uid, .. } = known.metadata.clone();
        locked(&self.identities)
            .insert(plan.name_any().into(), ObjectMeta { name, namespace, uid, ..Default::default() });
        locked(&self.known).insert(plan.name_any(), known.clone());
        known
    }

    pub async fn load(&self, name: &PlanName) -> Result<Option<Plan>, StoreError> {
        let Some(plan) = self.get(name).await? else { return Ok(None) };
        Ok(read_plan(&self.client, &plan).await?)
    }

    /// The ConfigMaps come after the plan, which owns them. After a crash in between it cannot be loaded, and never runs.
    pub async fn create(&self, plan: &Plan, origin: &Origin) -> Result<PlanRecord, StoreError> {
        let name = format!("{}-{}", cut(&self.policy.name, 200), Timestamp::now().strftime("%Y%m%d-%H%M%S-%3f"));
        let what = format!("create the plan {name}");
        let (spec, parts) =
            RebalancePlanSpec::split(&self.policy.name, plan, origin).map_err(|error| KubeError::new(&what, error))?;
        let owner = owner::<BalancePolicy>(&self.policy.name, &self.policy_uid);
        let new = RebalancePlan { metadata: self.metadata(name.clone(), owner), spec, status: None };
        let api = Api::<RebalancePlan>::namespaced(self.client.clone(), &self.policy.namespace);
        // A webhook may answer with any code, or hang.
        let uncreated = |error: KubeError| StoreError::PlanRefused(error.to_string());
        let created = call(what, api.create(&PostParams::default(), &new)).await.map_err(uncreated)?;
        if let Err(error) = self.create_parts(&created, parts).await {
            // If this fails too, the plan is left as after a crash.
            let _ = self.remove(&name).await;
            return Err(uncreated(error));
        }
        let record = self.remember(&created).record;
        self.save_status(&record.name, &record.status).await?;
        Ok(record)
    }

    async fn create_parts(&self, plan: &RebalancePlan, parts: Vec<String>) -> Result<(), KubeError> {
        let api = Api::<ConfigMap>::namespaced(self.client.clone(), &self.policy.namespace);
        let owner = owner::<RebalancePlan>(&plan.name_any(), &plan.uid().unwrap_or_default());
        for (name, text) in plan.part_names().zip(parts) {
            let what = format!("create the ConfigMap {name}");
            let part = ConfigMap {
                metadata: self.metadata(name, owner.clone()),
                data: Some(BTreeMap::from([(PART_KEY.into(), text)])),
                immutable: Some(true),
                ..ConfigMap::default()
            };
            call(what, api.create(&PostParams::default(), &part)).await?;
        }
        Ok(())
    }

    fn metadata(&self, name: String, owner: OwnerReference) -> ObjectMeta {
        let labels = [(POLICY_LABEL, cut(&self.policy.name, MAX_LABEL_BYTES)), (POLICY_UID_LABEL, &self.policy_uid)];
        ObjectMeta {
            name: Some(name),
            labels: Some(labels.into_iter().map(|(key, value)| (key.into(), value.into())).collect()),
            owner_references: Some(vec![owner]),
            ..ObjectMeta::default()
        }
    }

    /// A plan has our finalizer while it runs. One that is being deleted keeps it until [`Self::remove`].
    pub async fn save_status(&self, name: &PlanName, status: &PlanStatus) -> Result<(), StoreError> {
        let Some(known) = self.known(name).await? else { return Ok(()) };
        if Instant::now() < known.rest_until && is_mere_progress(&known.record.status, status) {
            let record = PlanRecord { status: status.clone(), ..known.record };
            locked(&self.known).insert(name.to_string(), Known { record, ..known });
            return Ok(());
        }
        if status.phase.is_active() && !has_finalizer(&known.metadata) && !known.record.asked.delete {
            set_finalizer(&self.api, name, true).await?;
        }
        let Some(written) = write_status(&self.api, &known.metadata, &shown(status, &known)).await? else {
            return Ok(());
        };
        let known = self.remember(&typed(written)?);
        if !status.phase.is_active() && has_finalizer(&known.metadata) && !known.record.asked.delete {
            locked(&self.known).remove(&**name);
            set_finalizer(&self.api, name, false).await?;
        }
        Ok(())
    }

    pub async fn withdraw(&self, name: &str, action: PlanAction) -> Result<(), KubeError> {
        let annotation = annotation_of(action);
        let patch = Patch::Merge(json!({"metadata": {"annotations": {annotation: null}}}));
        let params = as_manager();
        let patched = self.api.patch_metadata(name, &params, &patch);
        unless_gone(call(format!("remove {annotation} from the plan {name}"), patched).await).map(drop)
    }

    pub async fn remove(&self, name: &str) -> Result<(), KubeError> {
        set_finalizer(&self.api, name, false).await?;
        unless_gone(call(format!("delete the plan {name}"), self.api.delete(name, &DeleteParams::background())).await)
            .map(drop)
    }
}

/// All that differs is worked out anew on every pass, and changes again while the plan has moves in flight.
fn is_mere_progress(before: &PlanStatus, now: &PlanStatus) -> bool {
    let PlanStatus { message, progress, signals, changes, .. } = before.clone();
    now.progress.moves_in_flight > 0 && *before == PlanStatus { message, progress, signals, changes, ..now.clone() }
}

fn typed(object: DynamicObject) -> Result<RebalancePlan, StoreError> {
    let name = object.name_any();
    decode(object).map_err(|error| StoreError::Unreadable(format!("the plan {name} cannot be read: {error}")))
}

/// The start of an object's name, which ends as a name or a label must.
fn cut(name: &str, most: usize) -> &str {
    name[..name.floor_char_boundary(most)].trim_end_matches(['-', '.'])
}

fn owner<K: Resource<DynamicType = ()>>(name: &str, uid: &str) -> OwnerReference {
    OwnerReference {
        api_version: K::api_version(&()).into(),
        kind: K::kind(&()).into(),
        name: name.into(),
        uid: uid.into(),
        controller: Some(true),
        block_owner_deletion: None,
    }
}

fn shown(status: &PlanStatus, known: &Known) -> RebalancePlanStatus {
    let conditions = Conditions::after(&known.conditions, &known.metadata);
    let conditions = match status.approved_at.or(status.started_at) {
        Some(_) => conditions.with(APPROVED, Some(true), "Approved", ""),
        None => conditions.with(APPROVED, Some(false), "NotApproved", ""),
    };
    let is_complete = status.phase == Phase::Completed;
    RebalancePlanStatus {
        conditions: conditions
            .with(COMPLETE, Some(is_complete), &format!("{:?}", status.phase), &status.message)
            .into_list(),
        summary: summary(status.phase, &status.progress),
        plan: status.clone(),
    }
}

/// For a printer column, as in `42% of 1.02 TiB, 5m left`.
pub fn summary(phase: Phase, progress: &Progress) -> String {
    let whole = match progress.bytes_total.0 {
        0 => counted(progress.moves_total, "move"),
        _ => progress.bytes_total.to_string(),
    };
    match progress.seconds_left.filter(|_| phase.is_active()) {
        _ if progress.moves_total == 0 => "0%".into(),
        Some(seconds) => format!("{}% of {whole}, {} left", progress.percent(), span(Duration::from_secs(seconds))),
        // Dropped moves count as dealt with, so a percentage would pass a failed plan off as a finished one.
        None if progress.moves_dropped > 0 => {
            format!("{} done, {} dropped", counted(progress.moves_done, "move"), progress.moves_dropped)
        }
        None => format!("{}% of {whole}", progress.percent()),
    }
}

/// A plan with all of its moves. Absent when one of its ConfigMaps is gone or does not match the digest.
pub async fn read_plan(client: &Client, plan: &RebalancePlan) -> Result<Option<Plan>, KubeError> {
    let api = Api::<ConfigMap>::namespaced(client.clone(), &plan.namespace().unwrap_or_default());
    let mut parts = Vec::new();
    for name in plan.part_names() {
        let part = call(format!("read the ConfigMap {name}"), api.get_opt(&name)).await?;
        let Some(text) = part.and_then(|part| part.data?.remove(PART_KEY)) else { return Ok(None) };
        parts.push(text);
    }
    Ok(plan.spec.join(&parts))
}

pub fn policy_of_plan(plan: &ObjectMeta) -> Option<String> {
    let owner = plan.owner_references.iter().flatten().find(|owner| owner.kind == BalancePolicy::kind(&()));
    owner.map(|owner| &owner.name).or_else(|| plan.labels.as_ref()?.get(POLICY_LABEL)).cloned()
}

/// Takes our finalizer off the plans of a policy that is gone, since nothing will settle them.
pub async fn release_orphans(context: &Context, policy: &PolicyKey) -> Result<(), KubeError> {
    let api = context.objects::<RebalancePlan>(&policy.namespace);
    let labelled = ListParams::default().labels(&format!("{POLICY_LABEL}={}", cut(&policy.name, MAX_LABEL_BYTES)));
    for plan in call("list the plans", api.list_metadata(&labelled)).await? {
        if has_finalizer(&plan.metadata) && policy_of_plan(&plan.metadata).as_ref() == Some(&policy.name) {
            set_finalizer(&api, &plan.name_any(), false).await?;
        }
    }
    Ok(())
}
