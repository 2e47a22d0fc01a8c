//! Changes the configs that copies need, keeps them in force, and restores them exactly as they were.
//!
//! Each broker answers from its own copy of the configs, which lags but does not go back. So a change is closed only when
//! our write has been seen and then seen gone, or has had ample time to show.

pub mod changes;
mod lists;
pub mod min_isr;
pub mod needs;
pub mod others;
mod rates;
mod release;
