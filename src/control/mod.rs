//! Whether to plan or run now. No I/O and no clock.

pub mod agenda;
pub mod healing;
pub mod holds;
pub mod remember;
pub mod review;
pub mod scaling;
pub mod signals;
pub mod verdict;
pub mod windows;

use std::collections::BTreeSet;

use jiff::Timestamp;

use crate::model::{health::Health, ids::BrokerId, settings::Settings, snapshot::Snapshot};

/// What one look has found.
#[derive(Clone, Copy)]
pub struct Situation<'a> {
    pub now: Timestamp,
    pub settings: &'a Settings,
    pub snapshot: &'a Snapshot,
    /// The brokers that hold a replica.
    pub holders: &'a BTreeSet<BrokerId>,
    pub health: &'a Health,
    pub losses: &'a healing::Losses,
    /// Why there are no traffic figures, though the policy has a Prometheus.
    pub traffic_unknown: Option<&'a str>,
}
