//! A lab of real servers on loopback, for testing the `evenkeel` binary from outside.
//!
//! It shares no code with the product, so that a mistake in one cannot hide in the other. A scenario is handed a
//! [`Lab`], usually asks it for a [`Stage`], and judges the outcome by asking Kafka through [`Admin`].

pub mod admin;
pub mod chart;
pub mod consumer;
pub mod fake;
pub mod figures;
pub mod gateway;
pub mod http;
pub mod kafka;
pub mod kdc;
pub mod kube;
pub mod lab;
pub mod links;
pub mod loads;
pub mod object_store;
pub mod paths;
pub mod ports;
pub mod process;
pub mod product;
pub mod prometheus;
pub mod relay;
pub mod remote_write;
pub mod runner;
pub mod secured;
pub mod stage;
pub mod traffic;
pub mod wait;
pub mod witness;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use prelude::*;

/// What nearly every scenario uses.
pub mod prelude {
    pub use crate::admin::{Admin, BrokerId, Layout, PartitionId, Resource};
    pub use crate::consumer::ConsumerGroup;
    pub use crate::kafka::{Exporter, Kafka, KafkaSpec, Quorum};
    pub use crate::kube::{Kind, Kubernetes, Namespace, Object};
    pub use crate::lab::Lab;
    pub use crate::loads::Loads;
    pub use crate::process::Outcome;
    pub use crate::product::{Operator, evenkeel};
    pub use crate::prometheus::Prometheus;
    pub use crate::relay::Relay;
    pub use crate::runner::Scenario;
    pub use crate::stage::Stage;
    pub use crate::traffic::Traffic;
    pub use crate::wait::{holds_for, seconds, wait_until, wait_up_to};
    pub use crate::{KIB, MIB, scenario};
    pub use anyhow::{Context, Result, bail, ensure};
    pub use serde_json::{Value, json};
}

pub const KIB: u64 = 1024;
pub const MIB: u64 = 1024 * KIB;

/// A scenario that panics while it holds a lock must not fail the ones after it.
fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
