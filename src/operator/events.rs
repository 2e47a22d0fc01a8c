//! Tells of transitions, as a log line and as an event. Events are best effort, and never hold work up.

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use k8s_openapi::{
    api::{core::v1::ObjectReference, events::v1::Event},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::{
    Api, Resource,
    api::{ObjectMeta, PostParams},
};
use tracing::{info, warn};

use super::{
    calls::call,
    context::{Context, clipped},
};
use crate::{
    api::names::MANAGER,
    control::scaling::{Report, Standing},
};

/// Within this time no event is sent twice, and no more than [`MOST_EVENTS`] are sent. The log has every one.
const PERIOD: Duration = Duration::from_secs(300);
const MOST_EVENTS: usize = 100;
const MAX_NOTE_BYTES: usize = 1024;

/// One policy's events, and those of its requests.
pub struct Events {
    context: Arc<Context>,
    recent: VecDeque<(Instant, String)>,
}

impl Events {
    pub fn new(context: Arc<Context>) -> Self {
        Self { context, recent: VecDeque::new() }
    }

    pub fn report<K: Resource<DynamicType = ()>>(&mut self, object: &ObjectMeta, report: &Report) {
        self.tell::<K>(object, report.standing == Standing::Stalled, &report.reason, &report.message);
    }

    pub fn tell<K: Resource<DynamicType = ()>>(
        &mut self,
        object: &ObjectMeta,
        is_warning: bool,
        reason: &str,
        message: &str,
    ) {
        let (kind, name) = (K::kind(&()), object.name.as_deref().unwrap_or_default());
        match is_warning {
            true => warn!(%kind, name, reason, "{message}"),
            false => info!(%kind, name, reason, "{message}"),
        }
        self.record::<K>(object, is_warning, reason, message);
    }

    /// With no line in the log.
    pub fn record<K: Resource<DynamicType = ()>>(
        &mut self,
        object: &ObjectMeta,
        is_warning: bool,
        reason: &str,
        message: &str,
    ) {
        let (kind, name) = (K::kind(&()), object.name.as_deref().unwrap_or_default());
        let key = format!("{kind} {name} {reason} {message}");
        self.recent.retain(|(at, _)| at.elapsed() < PERIOD);
        if self.recent.len() >= MOST_EVENTS || self.recent.iter().any(|(_, sent)| *sent == key) {
            return;
        }
        self.recent.push_back((Instant::now(), key));
        let event = Event {
            metadata: ObjectMeta { generate_name: Some(format!("{}-", kind.to_lowercase())), ..ObjectMeta::default() },
            regarding: Some(ObjectReference {
                api_version: Some(K::api_version(&()).into()),
                kind: Some(kind.into()),
                namespace: object.namespace.clone(),
                name: object.name.clone(),
                uid: object.uid.clone(),
                ..ObjectReference::default()
            }),
            type_: Some(if is_warning { "Warning" } else { "Normal" }.into()),
            action: Some("Balance".into()),
            reason: Some(reason.into()),
            note: Some(clipped(message, MAX_NOTE_BYTES)),
            event_time: Some(MicroTime(Timestamp::now())),
            reporting_controller: Some(MANAGER.into()),
            reporting_instance: Some(clipped(self.context.leader.holder(), 128)),
            ..Event::default()
        };
        let api =
            Api::<Event>::namespaced(self.context.client.clone(), object.namespace.as_deref().unwrap_or_default());
        tokio::spawn(async move {
            if let Err(error) = call("record an event", api.create(&PostParams::default(), &event)).await {
                warn!(%error, "an event was lost");
            }
        });
    }
}
