//! Which Lease and journal a cluster has. One ConfigMap lists the clusters of each id, and is written by compare-and-swap.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api,
    api::{ObjectMeta, PostParams},
};

use super::journal::Journals;
use crate::{
    api::BalancePolicy,
    engine::ports::StoreError,
    model::{
        fingerprint::{Fingerprint, Namesakes},
        ids::ClusterId,
        snapshot::Snapshot,
    },
    operator::{
        calls::{KubeError, call},
        context::{Context, short_hash},
    },
};

const KEY: &str = "clusters.json";

pub struct Seen<'a> {
    pub id: &'a ClusterId,
    pub snapshot: &'a Snapshot,
    pub actor: &'a str,
    /// The key under which the actor has unfinished work.
    pub busy_with: Option<ClusterId>,
}

/// The first cluster of an id has that id for its key.
pub async fn key_of(context: &Context, seen: &Seen<'_>) -> Result<ClusterId, StoreError> {
    let api = Api::<ConfigMap>::namespaced(context.client.clone(), &context.lease_namespace);
    let (name, params) = (format!("evenkeel-clusters-{}", short_hash(seen.id)), PostParams::default());
    let mut tries_left = 3;
    loop {
        let found = call(format!("read the ConfigMap {name}"), api.get_opt(&name)).await?;
        let text = found.as_ref().and_then(|found| found.data.as_ref()?.get(KEY));
        let before: Option<Namesakes> = text.map(|text| serde_json::from_str(text)).transpose().map_err(|error| {
            StoreError::Unreadable(format!("ConfigMap {name} cannot be read; delete it, and it is made again: {error}"))
        })?;
        let mut known = before.clone().unwrap_or_default();
        let key = match known.find(seen.snapshot, seen.actor, seen.busy_with.as_ref()) {
            Some(key) => key.clone(),
            None => match new_key(context, seen, &known).await? {
                Some(key) => key,
                None => return Ok(seen.id.clone()),
            },
        };
        known.record(&key, seen.actor, seen.snapshot);
        if before.as_ref() == Some(&known) {
            return Ok(key);
        }
        let what = format!("write the ConfigMap {name}");
        let data = Some(BTreeMap::from([(
            KEY.into(),
            serde_json::to_string(&known).map_err(|it| KubeError::new(&what, it))?,
        )]));
        let written = match found {
            Some(found) => call(what, api.replace(&name, &params, &ConfigMap { data, ..found })).await,
            None => {
                let metadata = ObjectMeta { name: Some(name.clone()), ..ObjectMeta::default() };
                call(what, api.create(&params, &ConfigMap { metadata, data, ..ConfigMap::default() })).await
            }
        };
        match written {
            Err(error) if error.is_conflict() && tries_left > 0 => tries_left -= 1,
            written => return Ok(written.map(|_| key)?),
        }
    }
}

/// Absent while the id's own journal is someone else's and shows no cluster. It is then shared, under its Lease, until
/// whoever holds that has written it.
async fn new_key(context: &Context, seen: &Seen<'_>, known: &Namesakes) -> Result<Option<ClusterId>, StoreError> {
    let Seen { id, snapshot, actor, busy_with } = seen;
    if let Some(key) = busy_with.as_ref().filter(|key| key.starts_with(&format!("{id}/")) && !known.has(key)) {
        return Ok(Some(key.clone()));
    }
    if !known.has(id) {
        let journal = Journals::new(context).load(id).await?.filter(|journal| journal.actor != *actor);
        let Some(journal) = journal else { return Ok(Some((*id).clone())) };
        match Fingerprint::judge_journal(&journal, snapshot) {
            Some(true) => return Ok(Some((*id).clone())),
            Some(false) => {}
            None if journal.is_empty() || is_gone(context, &journal.actor).await => return Ok(None),
            None => {
                return Err(StoreError::Unavailable(format!(
                    "policy {} has unfinished work on a cluster with the id {id}, and has yet to show whether that is \
                     this one: see its status",
                    journal.actor
                )));
            }
        }
    }
    if let Some(other) = known.doubt(snapshot) {
        return Err(StoreError::Unavailable(format!(
            "the cluster of {other} has the id {id} too, and only topic ids can tell whether it is this one: grant \
             Describe on every topic"
        )));
    }
    Ok(Some(format!("{id}/{}", short_hash(&format!("{:?}", Fingerprint::default().renewed(snapshot)))).into()))
}

async fn is_gone(context: &Context, policy: &str) -> bool {
    let Some((namespace, name)) = policy.split_once('/') else { return true };
    let found = call("read a policy", context.objects::<BalancePolicy>(namespace).get_metadata_opt(name)).await;
    found.is_ok_and(|found| found.is_none())
}
