//! The vocabulary that every other module shares. No I/O and no clock.

pub mod admin;
pub mod checkup;
pub mod connection;
pub mod coordinators;
pub mod copies;
pub mod disks;
pub mod gate_decision;
pub mod health;
pub mod ids;
pub mod journal;
pub mod kinds;
pub mod marks;
pub mod notification;
pub mod offsets;
pub mod plan;
pub mod progress;
pub mod prometheus;
pub mod rules;
pub mod settings;
pub mod signals;
pub mod slowness;
pub mod snapshot;
pub mod status;
pub mod throttles;
pub mod undo;
pub mod units;
