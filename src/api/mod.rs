//! The custom resources, their validation, and their conversion to settings.
//!
//! The comments on fields are the users' documentation: they become the CRDs' descriptions and `docs/fields.md`.

#![expect(clippy::duplicated_attributes, reason = "it takes two printer columns of one type for a mistake")]

#[cfg(test)]
mod generated;
mod invalid;
pub mod maintenance;
pub mod names;
pub mod plan;
pub mod policy;
pub mod scaler;
mod schema;
mod shapes;
pub mod values;

pub use invalid::InvalidPolicy;
pub use maintenance::BrokerMaintenance;
pub use plan::RebalancePlan;
pub use policy::{BalancePolicy, Secrets};
pub use scaler::BrokerScaler;
pub use schema::{crds_yaml, decode, unknown_fields};
