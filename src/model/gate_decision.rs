//! What the gates let through on one turn.

use std::collections::{BTreeMap, BTreeSet};

use jiff::civil::Date;

use super::{plan::Kind, settings::Throttle, status::Activity};

/// What may start now, and how fast.
#[derive(Clone, Debug)]
pub struct GateDecision {
    /// What holds each kind of work.
    pub holds: BTreeMap<Kind, Activity>,
    /// What holds everything, even a partition that is short of a replica halfway through its move.
    pub stop: Option<Activity>,
    /// The kinds of work that obey the day's budget.
    pub budgeted: BTreeSet<Kind>,
    pub today: Date,
    pub throttle: Throttle,
}
