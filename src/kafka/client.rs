//! A producer of `rdkafka` with our login, for what clients see.

use std::sync::{Arc, Mutex};

use rdkafka::{
    ClientConfig, ClientContext, Message,
    config::RDKafkaLogLevel,
    error::KafkaError,
    producer::{BaseProducer, DeliveryResult, Producer, ProducerContext},
};

use super::{
    auth::{Mechanism, Security},
    bearer, confine,
    errors::quoted,
    wire::Address,
};
use crate::{egress::Egress, lock::locked};

/// Made on first use: it has a thread for each broker, and most policies never need it.
pub struct LazyClient {
    bootstrap: String,
    security: Arc<Security>,
    client: Arc<Mutex<Option<BaseProducer<Context>>>>,
}

impl LazyClient {
    pub fn new(bootstrap: &[Address], security: Arc<Security>) -> Self {
        let bootstrap = bootstrap.iter().map(Address::to_string).collect::<Vec<_>>().join(",");
        Self { bootstrap, security, client: Arc::default() }
    }

    /// librdkafka has Kerberos only when it is linked to that library, without which the program would then not start.
    /// It also renews a login on the same connection, which MSK refuses once a role's session has another name.
    pub fn can_log_in(&self) -> bool {
        match &self.security.sasl {
            Some(Mechanism::Gssapi(_)) => false,
            Some(Mechanism::Bearer(source)) => !source.is_msk(),
            _ => true,
        }
    }

    /// Its calls block, so they get a thread of their own.
    pub async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&BaseProducer<Context>) -> Result<T, String> + Send + 'static,
    ) -> Result<T, String> {
        let token = match &self.security.sasl {
            Some(Mechanism::Bearer(source)) => {
                Some((source.token().await.map_err(|error| error.to_string())?, source.extensions.clone()))
            }
            _ => None,
        };
        let (slot, config) = (self.client.clone(), self.config());
        let (servers, egress) = (self.bootstrap.clone(), self.security.egress.clone());
        let done = tokio::task::spawn_blocking(move || {
            let mut slot = locked(&slot);
            let client = match &mut *slot {
                Some(client) => client,
                empty => {
                    let made = config.create_with_context(Context { egress, ..Context::default() });
                    let made: BaseProducer<Context> = made.map_err(|error| match error {
                        // The error of a refused setting would show its value.
                        KafkaError::ClientConfig(_, _, key, _) => format!("librdkafka refuses its setting {key}"),
                        other => other.to_string(),
                    })?;
                    confine::bootstrap(made.client(), &servers)?;
                    empty.insert(made)
                }
            };
            token.iter().try_for_each(|(token, extensions)| bearer::set(client.client(), token, extensions))?;
            work(client)
        });
        done.await.map_err(|error| error.to_string()).flatten()
    }

    fn config(&self) -> ClientConfig {
        let Security { tls, sasl, .. } = &*self.security;
        let protocol = match (sasl, tls) {
            (None, None) => "plaintext",
            (None, Some(_)) => "ssl",
            (Some(_), None) => "sasl_plaintext",
            (Some(_), Some(_)) => "sasl_ssl",
        };
        let mut config = ClientConfig::new();
        config
            .set("client.id", "evenkeel")
            .set("acks", "all")
            .set("linger.ms", "0")
            .set("message.timeout.ms", "2000")
            .set("security.protocol", protocol)
            .set("allow.auto.create.topics", "false")
            .set("enable.metrics.push", "false")
            // Leaders and coordinators change all the time while a plan runs.
            .set("topic.metadata.refresh.interval.ms", "5000")
            .set("reconnect.backoff.max.ms", "2000");
        for (key, value) in tls.iter().flat_map(|tls| &tls.librdkafka_settings) {
            config.set(*key, value);
        }
        if let Some(mechanism) = sasl {
            config.set("sasl.mechanism", mechanism.name());
        }
        if let Some(Mechanism::Plain(login) | Mechanism::Scram(_, login)) = sasl {
            config.set("sasl.username", &login.username).set("sasl.password", login.password.expose());
        }
        config
    }
}

impl Drop for LazyClient {
    /// Closing the client waits for its threads, which an async task must not do.
    fn drop(&mut self) {
        let client = std::mem::take(&mut self.client);
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn_blocking(move || drop(client));
        }
    }
}

#[derive(Default)]
pub struct Context {
    pub egress: Egress,
    /// A call that fails says only that it timed out; the cause comes as an event.
    pub last_error: Mutex<Option<String>>,
    /// The answers to a producer's writes, each with its partition.
    pub deliveries: Mutex<Vec<(i32, Result<(), KafkaError>)>>,
}

impl ClientContext for Context {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!(facility, message, "librdkafka");
    }

    fn error(&self, _: KafkaError, reason: &str) {
        locked(&self.last_error).get_or_insert_with(|| quoted(reason));
    }
}

impl ProducerContext for Context {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        locked(&self.deliveries).push(match result {
            Ok(record) => (record.partition(), Ok(())),
            Err((error, record)) => (record.partition(), Err(error.clone())),
        });
    }
}
