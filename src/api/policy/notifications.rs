//! `spec.notifications`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::secrets::{SecretKey, Secrets};
use crate::{
    api::invalid::Checked,
    model::notification::{Occasion, Webhook, WebhookFormat},
};

const USUAL: [Occasion; 4] =
    [Occasion::AwaitingApproval, Occasion::Ended, Occasion::Stalled, Occasion::UrgentWorkWaits];

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct NotificationSpec {
    /// The address to post to. Default key: `url`.
    pub url_secret: SecretKey,
    /// `Slack` is text that Slack, Mattermost and their like take. Default: `Slack`.
    #[serde(default)]
    pub format: WebhookFormat,
    /// What to tell of. Default: all but `Started`.
    #[schemars(length(min = 1))]
    pub events: Option<Vec<Occasion>>,
}

impl NotificationSpec {
    pub(super) fn webhook(&self, secrets: &Secrets, path: &str) -> Checked<Webhook> {
        Ok(Webhook {
            url: self.url_secret.text(secrets, &["url"], &format!("{path}.urlSecret"))?,
            format: self.format,
            occasions: self.events.as_deref().unwrap_or(&USUAL).iter().copied().collect(),
        })
    }
}
