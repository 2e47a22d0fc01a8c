//! Brokers that come and go: when one may be let go, a scaler's next step, and how many the load needs.

pub mod leaving;
pub mod maintenance;
pub mod pods;
pub mod scaler;
#[cfg(test)]
mod tests;
mod view;
mod wanted;

pub use self::{
    view::{Brokers, Fits, PassView, Report, Standing},
    wanted::brokers_wanted,
};
