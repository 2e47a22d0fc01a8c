//! The journal of a Kafka cluster: a ConfigMap with no owner, written by compare-and-swap.

use std::{collections::BTreeMap, fmt::Display, sync::Mutex};

use k8s_openapi::{ByteString, api::core::v1::ConfigMap};
use kube::{
    Api,
    api::{ObjectMeta, PostParams},
};

use super::gzip;
use crate::{
    engine::ports::StoreError,
    lock::locked,
    model::{ids::ClusterId, journal::Journal},
    operator::{
        calls::{KubeError, call},
        context::{Context, short_hash},
    },
};

const JOURNAL_KEY: &str = "journal.json.gz";
const VERSION_1_KEY: &str = "journal.json";
const CLUSTER_KEY: &str = "clusterId";
const LABEL: &str = "evenkeel.dev/journal";

pub struct Journals {
    api: Api<ConfigMap>,
    /// Of the journal that was last read or written, with the version that the next write must find.
    seen: Mutex<Option<ObjectMeta>>,
}

fn name_of(cluster: &ClusterId) -> String {
    format!("evenkeel-journal-{}", short_hash(cluster))
}

impl Journals {
    pub fn new(context: &Context) -> Self {
        Self { api: Api::namespaced(context.client.clone(), &context.lease_namespace), seen: Mutex::default() }
    }

    pub async fn load(&self, cluster: &ClusterId) -> Result<Option<Journal>, StoreError> {
        let name = name_of(cluster);
        *locked(&self.seen) = None;
        let Some(found) = call(format!("read the journal {name}"), self.api.get_opt(&name)).await? else {
            return Ok(None);
        };
        let unreadable = |error: &dyn Display| StoreError::Unreadable(format!("ConfigMap {name}: {error}"));
        let text = match found.binary_data.as_ref().and_then(|data| data.get(JOURNAL_KEY)) {
            Some(packed) => gzip::unpack(&packed.0).map_err(|error| unreadable(&error))?,
            None => found.data.and_then(|mut data| data.remove(VERSION_1_KEY)).unwrap_or_default(),
        };
        let journal = Journal::parse(&text).map_err(|error| unreadable(&error))?;
        *locked(&self.seen) = Some(found.metadata);
        Ok(Some(journal))
    }

    pub async fn save(&self, cluster: &ClusterId, journal: &Journal) -> Result<(), StoreError> {
        let (name, params) = (name_of(cluster), PostParams::default());
        let what = format!("write the journal {name}");
        let packed = gzip::pack(journal).map_err(|error| KubeError::new(&what, error))?;
        let content = ConfigMap {
            data: Some(BTreeMap::from([(CLUSTER_KEY.into(), cluster.to_string())])),
            binary_data: Some(BTreeMap::from([(JOURNAL_KEY.into(), ByteString(packed))])),
            ..ConfigMap::default()
        };
        let seen = locked(&self.seen).clone().filter(|seen| seen.name.as_ref() == Some(&name));
        let written = match seen {
            Some(metadata) => call(what, self.api.replace(&name, &params, &ConfigMap { metadata, ..content })).await?,
            None => {
                let labels = Some(BTreeMap::from([(LABEL.into(), "true".into())]));
                let metadata = ObjectMeta { name: Some(name), labels, ..ObjectMeta::default() };
                call(what, self.api.create(&params, &ConfigMap { metadata, ..content })).await?
            }
        };
        *locked(&self.seen) = Some(written.metadata);
        Ok(())
    }
}
