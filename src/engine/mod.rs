//! Runs the loop: observe, decide, plan, check, execute, verify.

pub mod ports;
