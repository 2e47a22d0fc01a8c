//! Nodes that are being taken away, and the brokers on them.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::StreamExt;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::{
    Api, ResourceExt,
    api::ListParams,
    runtime::{
        WatchStreamExt,
        watcher::{Config, Event, watcher},
    },
};
use tokio::time::timeout;
use tracing::warn;

use crate::{
    api::policy::autoscaling::LeavingNodes,
    control::scaling::{
        leaving::{Mark, Picked},
        pods,
    },
    operator::{
        calls::{KubeError, call},
        context::Context,
    },
};

const CORDON: &str = "node.kubernetes.io/unschedulable";
/// Often withdrawn, so it is worth moving leadership for, but no data.
const CANDIDATE: &str = "DeletionCandidateOfClusterAutoscaler";
const TAINTS: [&str; 6] = [
    CORDON,
    "karpenter.sh/disrupted",
    "karpenter.sh/disruption",
    "ToBeDeletedByClusterAutoscaler",
    "cloud.google.com/impending-node-termination",
    CANDIDATE,
];

/// The taint of each node that is leaving.
pub type Marks = BTreeMap<String, &'static str>;

fn mark(node: &Node) -> Option<&'static str> {
    let spec = node.spec.as_ref()?;
    let has = |key: &&str| spec.taints.iter().flatten().any(|taint| taint.key == *key);
    if spec.unschedulable == Some(true) { Some(CORDON) } else { TAINTS.into_iter().find(has) }
}

/// Keeps the context's marks current. Only the marks are kept, since nodes are many and large.
pub async fn watch(context: Arc<Context>) {
    let mut events =
        watcher(Api::<Node>::all(context.client.clone()), Config::default().page_size(100)).default_backoff().boxed();
    let mut marks = Marks::new();
    while let Some(event) = events.next().await {
        let is_listing = matches!(event, Ok(Event::Init | Event::InitApply(_)));
        match event {
            Ok(Event::Init) => marks.clear(),
            Ok(Event::InitApply(node) | Event::Apply(node)) => {
                marks.remove(&node.name_any());
                marks.extend(mark(&node).map(|mark| (node.name_any(), mark)));
            }
            Ok(Event::Delete(node)) => drop(marks.remove(&node.name_any())),
            Ok(Event::InitDone) => {}
            Err(error) => {
                warn!(%error, "the watch of nodes failed, and is tried again");
                continue;
            }
        }
        if !is_listing && context.node_marks.borrow().as_ref() != Some(&marks) {
            context.node_marks.send_replace(Some(marks.clone()));
        }
    }
}

/// Empty while no node is marked.
pub async fn pods(context: &Context, namespace: &str, wanted: Option<&LeavingNodes>) -> Result<Vec<Picked>, KubeError> {
    let Some(wanted) = wanted else { return Ok(Vec::new()) };
    let marks = current_marks(context).await?;
    if marks.is_empty() {
        return Ok(Vec::new());
    }
    let (api, selected) =
        (Api::<Pod>::namespaced(context.client.clone(), namespace), ListParams::default().labels(&wanted.pod_selector));
    let picked = |pod: Pod| {
        let mark = pod.spec.as_ref().and_then(|spec| marks.get_key_value(spec.node_name.as_ref()?));
        let mark = mark.map(|(node, &taint)| Mark {
            node: node.clone(),
            taint,
            drains: wanted.local_disks && taint != CANDIDATE,
        });
        let name = pod.name_any();
        Picked {
            pod: pods::Pod {
                namespace: namespace.to_owned(),
                name,
                ip: pod.status.and_then(|it| it.pod_ip),
                has_given_id: wanted.first_broker_id.is_some(),
            },
            mark,
        }
    };
    Ok(call("list the broker pods", api.list(&selected)).await?.into_iter().map(picked).collect())
}

async fn current_marks(context: &Context) -> Result<Marks, KubeError> {
    if !context.options.watch_nodes {
        return Err(KubeError::new("follow nodes", "the operator runs without --watch-nodes"));
    }
    // A new leader waits a moment for the list, or it would take every demotion back.
    let mut marks = context.node_marks.subscribe();
    let listed = timeout(Duration::from_secs(2), marks.wait_for(Option::is_some)).await;
    let marks = listed.ok().and_then(|marks| marks.ok()?.clone());
    marks.ok_or_else(|| {
        KubeError::new("follow nodes", "they have not been listed; the operator needs to list and watch nodes")
    })
}
