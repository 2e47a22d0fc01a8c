//! Kafka's protocol: frames, connections and a pool of them. Nothing here knows what a cluster is.

mod codec;
#[cfg(test)]
mod codec_tests;
mod connection;
mod peer;
mod pool;
mod room;

pub use codec::{Call, text};
pub use connection::{Address, Connection};
pub use peer::{Flavor, Peer};
pub use pool::Pool;
