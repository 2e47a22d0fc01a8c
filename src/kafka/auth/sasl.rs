//! The SASL login that follows version negotiation on every connection.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use kafka_protocol::{
    ResponseError,
    messages::{SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest},
};
use rsasl::prelude::{Mechname, SASLClient, SASLConfig};
use tokio::task::spawn_blocking;

use super::{
    gssapi::{Credentials, Session},
    pace::TOO_MANY,
    token::TokenSource,
};
use crate::{
    egress::Egress,
    kafka::{
        errors::quoted,
        wire::{Address, Connection},
    },
    model::{
        admin::ClusterError,
        connection::{Login, Sasl},
    },
};

/// Kafka allows 16,384. Without a limit, a peer could keep a thread hashing for hours.
const MAX_SCRAM_ITERATIONS: u32 = 65_536;

pub enum Mechanism {
    Plain(Login),
    Scram(&'static str, Login),
    Bearer(Box<TokenSource>),
    Gssapi(Arc<Credentials>),
}

impl Mechanism {
    pub(super) fn new(sasl: &Sasl, bootstrap: &[Address], egress: &Egress) -> Result<Self, String> {
        Ok(match sasl {
            Sasl::Plain(login) => Self::Plain(login.clone()),
            Sasl::ScramSha256(login) => Self::Scram("SCRAM-SHA-256", login.clone()),
            Sasl::ScramSha512(login) => Self::Scram("SCRAM-SHA-512", login.clone()),
            Sasl::OAuthBearer(client) => Self::Bearer(Box::new(TokenSource::oauth(client, egress)?)),
            Sasl::Gssapi(kerberos) => Self::Gssapi(Arc::new(Credentials::new(kerberos)?)),
            Sasl::MskIam(iam) => Self::Bearer(Box::new(TokenSource::msk(iam, bootstrap)?)),
        })
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Plain(_) => "PLAIN",
            Self::Scram(name, _) => name,
            Self::Bearer(_) => "OAUTHBEARER",
            Self::Gssapi(_) => "GSSAPI",
        }
    }

    /// Gives the time for which the login holds, if the broker limits it.
    pub async fn log_in(&self, connection: &mut Connection) -> Result<Option<Duration>, ClusterError> {
        self.shake_hands(connection).await?;
        let last = match self {
            Self::Plain(Login { username, password }) => {
                self.send(connection, format!("\0{username}\0{}", password.expose())).await?
            }
            Self::Scram(_, login) => self.scram(connection, login).await?,
            Self::Gssapi(credentials) => self.kerberos(connection, credentials.clone()).await?,
            Self::Bearer(source) => {
                let token = source.token().await?;
                let extensions: String =
                    source.extensions.iter().map(|(name, value)| format!("{name}={value}\x01")).collect();
                let reply = self
                    .send(connection, format!("n,,\x01auth=Bearer {}\x01{extensions}\x01", token.value.expose()))
                    .await;
                match reply {
                    Ok(reply) if reply.auth_bytes.is_empty() || source.is_msk() => reply,
                    refusal => {
                        source.forget().await;
                        // A refused token gets no error code, only a body.
                        return Err(self.refused(connection, &String::from_utf8_lossy(&refusal?.auth_bytes)));
                    }
                }
            }
        };
        Ok(u64::try_from(last.session_lifetime_ms).ok().filter(|&ms| ms > 0).map(Duration::from_millis))
    }

    async fn shake_hands(&self, connection: &mut Connection) -> Result<(), ClusterError> {
        let name = self.name();
        let reply = connection.call(&SaslHandshakeRequest::default().with_mechanism(name.into())).await?;
        let why = match ResponseError::try_from_code(reply.error_code) {
            None => return Ok(()),
            Some(ResponseError::UnsupportedSaslMechanism) => {
                let offered: Vec<_> = reply.mechanisms.iter().map(|offered| offered.as_str()).collect();
                format!("does not offer SASL {name}; use one of: {}", quoted(&offered.join(", ")))
            }
            Some(_) => "does not use SASL on that port; remove the SASL settings, or use another port".to_owned(),
        };
        Err(ClusterError::Denied(format!("{} {why}", connection.address)))
    }

    async fn scram(
        &self,
        connection: &mut Connection,
        login: &Login,
    ) -> Result<SaslAuthenticateResponse, ClusterError> {
        let address = connection.address.clone();
        let failed = |error: &dyn std::fmt::Display| {
            ClusterError::Denied(format!("the SCRAM login at {address} failed: {}", quoted(&error.to_string())))
        };
        let config = SASLConfig::with_credentials(None, login.username.clone(), login.password.expose().clone())
            .map_err(|error| failed(&error))?;
        let name = Mechname::parse(self.name().as_bytes()).map_err(|error| failed(&error))?;
        let mut session = SASLClient::new(config).start_suggested(&[name]).map_err(|error| failed(&error))?;
        let mut step = |challenge: Option<&[u8]>| {
            let mut message = Vec::new();
            session.step(challenge, &mut message).map(|_| message).map_err(|error| failed(&error))
        };
        let challenge = self.send(connection, step(None)?).await?.auth_bytes;
        if !asks_for_sane_work(&challenge) {
            return Err(failed(&format_args!("it does not ask for 1 to {MAX_SCRAM_ITERATIONS} iterations")));
        }
        let last = self.send(connection, step(Some(&challenge))?).await?;
        // This step checks that the broker knows the password too.
        step(Some(&last.auth_bytes))?;
        Ok(last)
    }

    async fn kerberos(
        &self,
        connection: &mut Connection,
        credentials: Arc<Credentials>,
    ) -> Result<SaslAuthenticateResponse, ClusterError> {
        let address = connection.address.clone();
        let failed = |why: String| {
            let kind =
                if why.contains("Cannot contact any KDC") { ClusterError::Unreachable } else { ClusterError::Denied };
            kind(format!("the Kerberos login at {address} failed: {why}"))
        };
        let host = address.host.clone();
        // Only the first step asks the KDC, which may stay silent for longer than a login may take.
        let first = spawn_blocking(move || {
            let mut session = Session::new(&credentials, &host)?;
            session.step(&[]).map(|step| (session, step))
        });
        let (mut session, (answer, mut is_proven)) =
            first.await.map_err(|error| error.to_string()).flatten().map_err(failed)?;
        let mut token = self.send(connection, answer).await?.auth_bytes;
        while !is_proven {
            let answer;
            (answer, is_proven) = session.step(&token).map_err(failed)?;
            token = self.send(connection, answer).await?.auth_bytes;
        }
        self.send(connection, session.choose_no_layer(&token).map_err(failed)?).await
    }

    async fn send(
        &self,
        connection: &mut Connection,
        message: impl Into<Bytes>,
    ) -> Result<SaslAuthenticateResponse, ClusterError> {
        let reply = connection.call(&SaslAuthenticateRequest::default().with_auth_bytes(message.into())).await?;
        match reply.error_code {
            0 => Ok(reply),
            _ => Err(self.refused(connection, reply.error_message.as_deref().unwrap_or("no reason given"))),
        }
    }

    fn refused(&self, connection: &Connection, said: &str) -> ClusterError {
        if said.contains(TOO_MANY) {
            return ClusterError::Unreachable(format!("{} takes no more connections for now", connection.address));
        }
        let (who, cure) = match self {
            Self::Plain(login) | Self::Scram(_, login) => {
                (format!("the user {}", quoted(&login.username)), "the user name and password")
            }
            Self::Bearer(source) if source.is_msk() => {
                ("the IAM identity".to_owned(), "that its policy allows kafka-cluster:Connect")
            }
            Self::Bearer(_) => ("the token".to_owned(), "its issuer, audience and scope, and the extensions"),
            Self::Gssapi(_) => ("the ticket".to_owned(), "the service's name, the broker's keytab and the clocks"),
        };
        let (address, name) = (&connection.address, self.name());
        ClusterError::Denied(format!("{address} refused the {name} login of {who} ({}); check {cure}", quoted(said)))
    }
}

fn asks_for_sane_work(challenge: &[u8]) -> bool {
    let challenge = String::from_utf8_lossy(challenge);
    let mut counts = challenge.split(',').filter_map(|field| field.strip_prefix("i="));
    counts.all(|count| count.parse().is_ok_and(|count| (1..=MAX_SCRAM_ITERATIONS).contains(&count)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peer_cannot_ask_for_hours_of_hashing() {
        assert!(asks_for_sane_work(b"r=abc,s=c2FsdA==,i=4096"));
        assert!(!asks_for_sane_work(b"r=abc,s=c2FsdA==,i=4000000000"));
    }
}
