//! How Evenkeel and the brokers prove who they are. One [`Security`] serves the admin connections and `rdkafka`.

mod aws;
mod gssapi;
mod issuer_tls;
mod jks;
mod keys;
mod keytab;
mod pace;
mod sasl;
pub mod tls;
mod token;

pub use sasl::Mechanism;
pub use token::Token;

use super::wire::Address;
use crate::{
    egress::Egress,
    model::{
        admin::ClusterError,
        connection::{KafkaConnection, Sasl},
    },
};

pub struct Security {
    pub tls: Option<tls::Connector>,
    pub sasl: Option<Mechanism>,
    pub egress: Egress,
    pub pace: pace::Pace,
}

impl Security {
    /// Fails on settings that cannot work, before anything is sent.
    pub fn new(connection: &KafkaConnection, bootstrap: &[Address], egress: Egress) -> Result<Self, ClusterError> {
        let tls = connection.tls.as_ref().map(tls::Connector::new).transpose();
        let sasl = connection.sasl.as_ref().map(|sasl| Mechanism::new(sasl, bootstrap, &egress)).transpose();
        let pace = pace::Pace::new(matches!(connection.sasl, Some(Sasl::MskIam(_))));
        Ok(Self {
            tls: tls.map_err(ClusterError::Unsupported)?,
            sasl: sasl.map_err(ClusterError::Unsupported)?,
            egress,
            pace,
        })
    }
}
