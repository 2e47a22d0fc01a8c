//! What is done about the brokers whose nodes are being taken away.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::ids::BrokerId;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct LeavingBrokers {
    /// At most a third of the brokers, rounded up.
    pub demoted: Vec<BrokerId>,
    /// Those that are empty, and the one that is being emptied.
    pub drained: Vec<BrokerId>,
}
