//! What the gates let through on one pass.

use std::collections::BTreeMap;

use jiff::civil::Date;

use super::{plan::Kind, settings::Throttle, status::Activity};

/// What may start now, and how fast.
#[derive(Clone, Debug)]
pub struct GateDecision {
    /// What holds each kind of work, windows aside.
    pub holds: BTreeMap<Kind, Activity>,
    pub holds_rollback: Option<Activity>,
    /// What holds everything, even a partition that has too few or too many replicas halfway through its move.
    pub stop: Option<Activity>,
    /// Set outside the maintenance windows.
    pub closed: Option<Activity>,
    pub today: Date,
    pub throttle: Throttle,
}
