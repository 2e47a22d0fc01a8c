//! Carries out what `control` decides, through four traits. It decides nothing itself.
//!
//! All that must survive is in the [`Store`](ports::Store), so an engine may be dropped at any await and made anew.

mod guard;
mod job;
mod journal;
mod observation;
mod pass;
pub mod ports;
mod sampler;

pub use self::{
    journal::EngineError,
    observation::{Observation, observe, origin, sample_offsets},
    pass::{Engine, Pass},
};
pub use crate::control::situation::RunMode;
