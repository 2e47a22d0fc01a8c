//! Carries out moves. Every function here is pure: journal, observation and time in; journal and writes out.
//!
//! The caller takes these in order, and saves the journal before it sends any write:
//!
//! 1. [`follow::follow`] sees what has become of the moves in flight.
//! 2. [`admit::admit`] clears new steps, as far as the gates and limits allow.
//! 3. [`throttle::changes::reconcile`] sets the configs that those steps need, and restores those that none needs.
//! 4. [`submit::submit`] submits the steps whose configs have been read back.
//!
//! [`outbox::Outbox`] orders the writes and takes in their answers. A move leaves the journal only by [`exit::finish`].

pub mod admit;
pub mod batch;
mod checks;
pub mod context;
mod dirs;
mod exit;
mod fetch_speed;
pub mod follow;
mod journal_size;
pub mod links;
pub mod outbox;
pub mod progress;
pub mod rates;
pub mod recover;
mod remade;
mod repair;
pub mod rollback;
mod room;
mod route;
pub mod slots;
pub mod split;
pub mod start;
pub mod submit;
pub mod throttle;
pub mod watch;
