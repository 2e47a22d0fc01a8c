//! Posts to a policy's webhooks. Each has a task and a queue of its own, so that one which is dead delays nothing.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use jiff::Timestamp;
use reqwest::{Client, StatusCode, header::CONTENT_TYPE, redirect};
use serde_json::{Value, json};
use tokio::{sync::mpsc, time::sleep};
use tracing::warn;

use super::context::{PolicyKey, clipped, short_hash};
use crate::{
    egress::Egress,
    lock::locked,
    model::{
        ids::PlanName,
        notification::{Occasion, Webhook, WebhookFormat},
    },
};

const QUEUE: usize = 100;
const DEADLINE: Duration = Duration::from_secs(10);
/// Before each further try.
const PAUSES: [Duration; 3] = [Duration::from_secs(1), Duration::from_secs(10), Duration::from_secs(60)];
/// Slack takes 4,000 characters, and escaping makes some longer.
const MAX_TEXT_BYTES: usize = 2000;

#[derive(Clone)]
pub struct Notification {
    pub occasion: Occasion,
    pub reason: String,
    pub message: String,
    pub plan: Option<PlanName>,
    pub at: Timestamp,
}

pub struct Notifier {
    policy: PolicyKey,
    outlets: Vec<Outlet>,
}

struct Outlet {
    webhook: (Webhook, Egress),
    queue: mpsc::Sender<Notification>,
    /// Why the last message was not delivered. It never holds the address.
    failure: Arc<Mutex<Option<String>>>,
}

impl Notifier {
    pub fn new(policy: PolicyKey) -> Self {
        Self { policy, outlets: Vec::new() }
    }

    /// A webhook that is taken away still gets what has been queued for it.
    pub fn post_to(&mut self, webhooks: &[(Webhook, Egress)]) {
        let mut earlier = std::mem::take(&mut self.outlets);
        for webhook in webhooks {
            let kept = earlier.iter().position(|outlet| outlet.webhook == *webhook).map(|at| earlier.remove(at));
            self.outlets.push(kept.unwrap_or_else(|| {
                let ((queue, queued), failure) = (mpsc::channel(QUEUE), Arc::default());
                tokio::spawn(deliver(webhook.clone(), self.policy.clone(), queued, Arc::clone(&failure)));
                Outlet { webhook: webhook.clone(), queue, failure }
            }));
        }
    }

    pub fn tell(&self, notification: &Notification) {
        for outlet in self.outlets.iter().filter(|outlet| outlet.webhook.0.occasions.contains(&notification.occasion)) {
            if outlet.queue.try_send(notification.clone()).is_err() {
                warn!("a notification is dropped, since {QUEUE} wait for its webhook");
            }
        }
    }

    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let failures = self.outlets.iter().filter_map(|outlet| locked(&outlet.failure).clone());
        failures.map(|why| format!("spec.notifications: a message was not delivered: {why}"))
    }
}

async fn deliver(
    (webhook, egress): (Webhook, Egress),
    policy: PolicyKey,
    mut queued: mpsc::Receiver<Notification>,
    failure: Arc<Mutex<Option<String>>>,
) {
    while let Some(notification) = queued.recv().await {
        let mut pauses = PAUSES.into_iter();
        loop {
            let outcome = post(&webhook, &egress, body(webhook.format, &policy, &notification)).await;
            *locked(&failure) = outcome.as_ref().err().map(|failed| failed.why.clone());
            let Err(Failed { why, may_pass }) = outcome else { break };
            let Some(pause) = pauses.next().filter(|_| may_pass) else {
                break warn!(%policy, why, "a notification was not delivered");
            };
            sleep(pause).await;
        }
    }
}

struct Failed {
    why: String,
    may_pass: bool,
}

async fn post(webhook: &Webhook, egress: &Egress, (content_type, body): (&'static str, Value)) -> Result<(), Failed> {
    let unreached = |error: reqwest::Error| Failed {
        may_pass: !error.is_builder(),
        why: match () {
            () if error.is_builder() => "its Secret holds no http or https address",
            () if error.is_timeout() => "the webhook did not answer in time",
            () => "the webhook cannot be reached, or its address is not allowed",
        }
        .into(),
    };
    let client = Client::builder().timeout(DEADLINE).redirect(redirect::Policy::none());
    let refused =
        |_| Failed { why: "its host is link-local, or not in the operator's allowedAddresses".into(), may_pass: false };
    let client = egress.confine(client, webhook.url.expose()).map_err(refused)?.build().map_err(unreached)?;
    let request = client.post(webhook.url.expose().trim()).header(CONTENT_TYPE, content_type).body(body.to_string());
    match request.send().await.map_err(unreached)?.status() {
        status if status.is_success() => Ok(()),
        status => Err(Failed {
            why: format!("the webhook answered {status}"),
            may_pass: status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS,
        }),
    }
}

fn body(format: WebhookFormat, policy: &PolicyKey, notification: &Notification) -> (&'static str, Value) {
    let Notification { occasion, reason, message, plan, at } = notification;
    let message = clipped(message, MAX_TEXT_BYTES);
    match format {
        WebhookFormat::Slack => {
            // Between angle brackets, a name would be a link or a mention.
            let text =
                maud::html! { "Evenkeel " (policy) ", " (reason) ": " (message.replace('"', "'")) }.into_string();
            ("application/json", json!({"text": text, "mrkdwn": false, "parse": "none"}))
        }
        WebhookFormat::CloudEvents => {
            let event = json!({
                "specversion": "1.0",
                "id": short_hash(&format!("{policy} {at} {reason} {message}")),
                "source": format!("/apis/evenkeel.dev/v1alpha1/namespaces/{}/balancepolicies/{}", policy.namespace, policy.name),
                "type": format!("dev.evenkeel.{occasion:?}"),
                "time": at,
                "datacontenttype": "application/json",
                "data": {"namespace": policy.namespace, "policy": policy.name, "plan": plan, "reason": reason, "message": message},
            });
            ("application/cloudevents+json", event)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_no_mention_and_no_markup() {
        let notification = Notification {
            occasion: Occasion::Ended,
            reason: "PlanFailed".into(),
            message: "<!channel> & __consumer_offsets".into(),
            plan: None,
            at: Timestamp::UNIX_EPOCH,
        };
        let policy = PolicyKey { namespace: "kafka".into(), name: "prod".into() };
        let (_, slack) = body(WebhookFormat::Slack, &policy, &notification);
        assert_eq!(slack["text"], "Evenkeel kafka/prod, PlanFailed: &lt;!channel&gt; &amp; __consumer_offsets");
        assert_eq!(slack["mrkdwn"], false);
        let (_, event) = body(WebhookFormat::CloudEvents, &policy, &notification);
        assert_eq!(
            (&event["type"], &event["data"]["message"]),
            (&json!("dev.evenkeel.Ended"), &json!(notification.message))
        );
    }
}
