//! Whom a policy tells of what.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::connection::Secret;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum Occasion {
    AwaitingApproval,
    Started,
    Ended,
    Stalled,
    UrgentWorkWaits,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum WebhookFormat {
    #[default]
    Slack,
    CloudEvents,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Webhook {
    /// Whoever knows it can post there.
    pub url: Secret,
    pub format: WebhookFormat,
    pub occasions: BTreeSet<Occasion>,
}
