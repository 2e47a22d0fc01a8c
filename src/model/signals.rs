//! The five things that are watched before each batch and while it runs.

use std::{collections::BTreeMap, time::Duration};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::ids::BrokerId;

/// Our own gates wait no longer for a write, so that a stall is seen within seconds.
pub const LONGEST_DELAY: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum SignalKind {
    Freshness,
    Skew,
    Movement,
    Clients,
    Recovery,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum SignalState {
    Ok,
    Breached,
    /// It should have data, and has none.
    Unknown,
    /// It has never had data, and the policy does not ask for it.
    Off,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Signal {
    pub kind: SignalKind,
    /// Unique among a policy's signals.
    pub name: String,
    pub state: SignalState,
    pub value: Option<f64>,
    pub limit: Option<f64>,
    pub message: String,
}

/// One gate's number.
#[derive(Clone, Debug, PartialEq)]
pub enum Reading {
    /// `source` names the broker, group or series that had the worst value.
    Value { value: f64, source: String },
    /// The worst of the brokers whose samples are fresh. It can show a breach, but not that one has ended.
    Partial { value: f64, source: String, why: String },
    /// With the cause: no such series, a stale one, or a failed query.
    Missing(String),
}

impl Reading {
    pub fn value(&self) -> Option<f64> {
        match self {
            Self::Value { value, .. } | Self::Partial { value, .. } => Some(*value),
            Self::Missing(_) => None,
        }
    }
}

/// How good the traffic figures of one read are.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct MetricsQuality {
    pub dialect: String,
    /// The age of each broker's newest sample. A live broker that is absent has no series.
    pub ages: BTreeMap<BrokerId, Duration>,
    /// How much of `history` the lasting figures cover.
    pub history: Duration,
    /// Why traffic is unknown, naming the brokers and the cure. Absent when the snapshot has its rates.
    pub unknown: Option<String>,
    /// Why only the window's figures are known.
    pub no_history: Option<NoHistory>,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum NoHistory {
    #[error("the history of traffic is being read")]
    BeingRead,
    #[error("the history of traffic cannot be read, so traffic moves leaders but no data: {0}")]
    Failed(String),
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum MetricsError {
    /// No usable answer; the message names the address.
    #[error("{0}")]
    Unreachable(String),
    /// It answers, but its series cannot be used; the message says what was tried.
    #[error("{0}")]
    Unusable(String),
}
