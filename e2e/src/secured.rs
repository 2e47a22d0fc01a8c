//! A real cluster with TLS, mutual TLS, every SASL mechanism and the authorizer, and an OAuth server for it.

use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::sync::Mutex;

use anyhow::{Context, Result, ensure};
use axum::http::{HeaderMap, StatusCode, header};
use axum::{Json, Router, routing::post};
use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use kafka_protocol::messages::alter_user_scram_credentials_request::ScramCredentialUpsertion;
use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::{AlterUserScramCredentialsRequest, CreateAclsRequest};
use serde_json::json;
use tokio::task::JoinSet;

use crate::admin::wire::{check, text};
use crate::admin::{BrokerId, Resource};
use crate::kafka::{Exporter, Kafka, KafkaSpec, Quorum};
use crate::kdc::{Kdc, REALM};
use crate::lab::Lab;
use crate::process::run;
use crate::{http, locked, paths};

/// The user that every way of logging in leads to.
pub const USER: &str = "evenkeel";
/// Of every user, key store and OAuth client.
pub const PASSWORD: &str = "sésame-0f-the-lab";
/// Logins end this soon, so that any longer run must renew them.
const LOGIN_SECONDS: i64 = 10;

#[derive(Clone, Copy)]
pub enum Operation {
    Write = 4,
    Alter = 7,
    Describe = 8,
    DescribeConfigs = 10,
    AlterConfigs = 11,
}

#[derive(Clone, Copy)]
pub enum On {
    Cluster,
    Topic(&'static str),
    Group(&'static str),
}

pub struct SecuredKafka {
    pub kafka: Arc<Kafka>,
    pub oauth: OAuthServer,
    pub kdc: Kdc,
}

impl SecuredKafka {
    /// Two brokers with the listeners `MTLS` and `SASL`, whose certificate names only 127.0.0.1. `plain_users` can log
    /// in with PLAIN. The listener `OLD` has a certificate of X.509 version 1, with `localhost` as its common name. The
    /// scenario's folder gets the files of [`make_certificates`] and of the [`Kdc`].
    pub fn start(lab: &Lab, plain_users: &[&str]) -> Result<Self> {
        make_certificates(&lab.path("")?)?;
        let both = [std::fs::read(lab.path("broker.key")?)?, std::fs::read(lab.path("broker.pem")?)?].concat();
        let escaped: String = PASSWORD.encode_utf16().map(|unit| format!("\\u{unit:04x}")).collect();
        let users: String = plain_users.iter().map(|user| format!(" user_{user}=\"{escaped}\"")).collect();
        let kdc = Kdc::start(lab, USER)?;
        let keytab = format!(
            "com.sun.security.auth.module.Krb5LoginModule required useKeyTab=true storeKey=true isInitiator=false \
             keyTab={:?} principal=\"kafka/127.0.0.1@{REALM}\";",
            lab.path("broker.keytab")?
        );
        let mut spec = KafkaSpec::new(2)
            .quorum(Quorum::Combined)
            .racks(0)
            .exporter(Exporter::Off)
            .listener("MTLS", "SSL")
            .listener("SASL", "SASL_SSL")
            .listener("OLD", "SSL")
            .property("listener.name.old.ssl.client.auth", "required")
            .property("listener.name.old.ssl.keystore.type", "PKCS12")
            .property("listener.name.old.ssl.keystore.location", lab.path("old-broker.p12")?.display())
            .property("listener.name.old.ssl.keystore.password", "changeit")
            .property("listener.name.sasl.gssapi.sasl.jaas.config", keytab)
            .java_option(format!("-Djava.security.krb5.conf={}", lab.path("krb5.conf")?.display()))
            .property("sasl.kerberos.service.name", "kafka")
            .property("sasl.kerberos.principal.to.local.rules", "RULE:[1:$1]")
            .property("authorizer.class.name", "org.apache.kafka.metadata.authorizer.StandardAuthorizer")
            .property("super.users", "User:ANONYMOUS")
            .property("offsets.topic.replication.factor", 1)
            .property("ssl.keystore.type", "PEM")
            .property("ssl.keystore.location", lab.file("broker-and-key.pem", both)?.display())
            .property("ssl.truststore.type", "PEM")
            .property("ssl.truststore.location", lab.path("ca.pem")?.display())
            .property("ssl.principal.mapping.rules", "RULE:^CN=(.*)$/$1/,DEFAULT")
            .property("listener.name.mtls.ssl.client.auth", "required")
            .property("sasl.enabled.mechanisms", "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER,GSSAPI")
            .property("connections.max.reauth.ms", LOGIN_SECONDS * 1000);
        for (mechanism, module, options) in [
            ("plain", "plain.PlainLoginModule", users.as_str()),
            ("scram-sha-256", "scram.ScramLoginModule", ""),
            ("scram-sha-512", "scram.ScramLoginModule", ""),
            ("oauthbearer", "oauthbearer.OAuthBearerLoginModule", " unsecuredLoginStringClaim_sub=\"broker\""),
        ] {
            let entry = format!("org.apache.kafka.common.security.{module} required{options};");
            spec = spec.property(&format!("listener.name.sasl.{mechanism}.sasl.jaas.config"), entry);
        }
        let secured = Self { kafka: lab.own_kafka(spec)?, oauth: OAuthServer::start()?, kdc };
        secured.set_scram_password(PASSWORD)?;
        Ok(secured)
    }

    /// Gives one broker's `SASL` listener a certificate that `other-ca.pem` has signed.
    pub fn show_other_authority(&self, lab: &Lab, broker: BrokerId) -> Result<()> {
        let both = [std::fs::read(lab.path("renewed.key")?)?, std::fs::read(lab.path("renewed.pem")?)?].concat();
        let store = lab.file("renewed-and-key.pem", both)?.display().to_string();
        self.kafka.admin().set_config(&Resource::Broker(broker), "listener.name.sasl.ssl.keystore.location", &store)
    }

    pub fn set_scram_password(&self, password: &str) -> Result<()> {
        const ITERATIONS: i32 = 4096;
        for (mechanism, digest, length) in [(1, "SHA256", 32), (2, "SHA512", 64)] {
            let options =
                format!("digest:{digest} pass:{password} salt:lab iter:{ITERATIONS}").replace(' ', " -kdfopt ");
            let hex = tool("openssl", Path::new("."), &format!("kdf -keylen {length} -kdfopt {options} PBKDF2"))?;
            let salted =
                hex.trim().split(':').map(|byte| u8::from_str_radix(byte, 16)).collect::<Result<Vec<_>, _>>()?;
            let credential = ScramCredentialUpsertion::default()
                .with_name(text(USER))
                .with_mechanism(mechanism)
                .with_iterations(ITERATIONS)
                .with_salt("lab".into())
                .with_salted_password(salted.into());
            let request = AlterUserScramCredentialsRequest::default().with_upsertions(vec![credential]);
            let result = self.kafka.admin().ask_controller(&request)?.results.pop().context("there is no result")?;
            check(result.error_code, &result.error_message)?;
        }
        Ok(())
    }

    pub fn allow(&self, user: &str, acls: &[(Operation, On)]) -> Result<()> {
        const LITERAL: i8 = 3;
        const ALLOW: i8 = 3;
        let creations = acls.iter().map(|&(operation, on)| {
            let (kind, name) = match on {
                On::Topic(name) => (2, name),
                On::Group(name) => (3, name),
                On::Cluster => (4, "kafka-cluster"),
            };
            AclCreation::default()
                .with_resource_type(kind)
                .with_resource_name(text(name))
                .with_resource_pattern_type(LITERAL)
                .with_principal(text(&format!("User:{user}")))
                .with_host(text("*"))
                .with_operation(operation as i8)
                .with_permission_type(ALLOW)
        });
        let reply =
            self.kafka.admin().ask_controller(&CreateAclsRequest::default().with_creations(creations.collect()))?;
        reply.results.iter().try_for_each(|result| check(result.error_code, &result.error_message))
    }
}

fn tool(program: &str, folder: &Path, arguments: &str) -> Result<String> {
    run(Command::new(paths::program(program)?).current_dir(folder).args(arguments.split(' ')))?.success()
}

fn make_certificates(folder: &Path) -> Result<()> {
    const LEAF: &str = " -CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE";
    let broker = format!("{LEAF} -addext subjectAltName=IP:127.0.0.1");
    let renewed = broker.replace(" ca.", " other-ca.");
    for (file, name, extra) in [
        ("ca", "ca", ""),
        ("other-ca", "other", ""),
        ("broker", "broker", &broker),
        ("renewed", "broker", &renewed),
        ("client", USER, LEAF),
    ] {
        let request =
            format!("req -x509 -newkey rsa:2048 -nodes -keyout {file}.key -out {file}.pem -subj /CN={name}{extra}");
        tool("openssl", folder, &request)?;
    }
    tool(
        "openssl",
        folder,
        &format!("pkcs12 -export -in client.pem -inkey client.key -out client.p12 -passout pass:{PASSWORD}"),
    )?;
    for (file, name) in [("old-broker", "localhost"), ("old-client", USER)] {
        let request =
            format!("req -x509v1 -newkey rsa:2048 -nodes -config /dev/null -CA ca.pem -CAkey ca.key -subj /CN={name}");
        tool("openssl", folder, &format!("{request} -keyout {file}.key -out {file}.pem"))?;
        ensure!(tool("openssl", folder, &format!("x509 -in {file}.pem -text"))?.contains("Version: 1 "));
        let export =
            format!("pkcs12 -export -name it -in {file}.pem -inkey {file}.key -out {file}.p12 -passout pass:changeit");
        tool("openssl", folder, &export)?;
    }
    // As Java 8 encrypts a store. It trusts more authorities than Java takes in a chain.
    let [ours, other] = ["ca.pem", "other-ca.pem"].map(|file| std::fs::read(folder.join(file)));
    std::fs::write(folder.join("many.pem"), [other?.repeat(12), ours?].concat())?;
    let old_ciphers = "pkcs12 -export -legacy -in client.pem -inkey client.key -certfile many.pem -out rc2.p12";
    tool("openssl", folder, &format!("{old_ciphers} -passout pass:changeit"))?;
    tool("openssl", folder, "pkcs8 -topk8 -in client.key -out encrypted.key -passout pass:of-the-key")?;
    let to_jks =
        "-importkeystore -srckeystore old-client.p12 -srcstorepass changeit -srcalias it -destkeystore old-client.jks";
    tool("keytool", folder, &format!("{to_jks} -deststoretype JKS -deststorepass changeit -destkeypass of-the-key"))?;
    tool("keytool", folder, "-importcert -noprompt -file ca.pem -keystore ca.jks -storetype JKS -storepass changeit")?;
    // As Strimzi makes it. Java takes only ASCII here.
    tool("keytool", folder, "-importcert -noprompt -file ca.pem -keystore ca.p12 -storetype PKCS12 -storepass changeit")
        .map(drop)
}

/// Gives unsigned tokens to the clients [`USER`] and `expired`; those of the second have already run out.
pub struct OAuthServer {
    address: SocketAddr,
    issued: Arc<Mutex<Vec<String>>>,
    _task: JoinSet<std::io::Result<()>>,
}

impl OAuthServer {
    fn start() -> Result<Self> {
        let listener = http::runtime().block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))?;
        let (address, issued) = (listener.local_addr()?, Arc::<Mutex<Vec<String>>>::default());
        let kept = Arc::clone(&issued);
        let issue = async move |headers: HeaderMap| {
            let is_from = |client| {
                let basic = format!("Basic {}", BASE64_STANDARD.encode(format!("{client}:{PASSWORD}")));
                headers.get(header::AUTHORIZATION).is_some_and(|given| *given == basic)
            };
            let Some((_, life)) = [(USER, LOGIN_SECONDS), ("expired", -3600)].into_iter().find(|(id, _)| is_from(*id))
            else {
                return (StatusCode::UNAUTHORIZED, Json(json!({"error": "invalid_client"})));
            };
            let claims = json!({"sub": USER, "exp": jiff::Timestamp::now().as_second() + 1 + life});
            let [head, body] =
                [json!({"alg": "none"}), claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()));
            let token = format!("{head}.{body}.");
            locked(&kept).push(token.clone());
            (StatusCode::OK, Json(json!({"access_token": token, "expires_in": LOGIN_SECONDS})))
        };
        let mut task = JoinSet::new();
        let server = axum::serve(listener, Router::new().route("/token", post(issue)));
        task.spawn_on(server.into_future(), http::runtime().handle());
        Ok(Self { address, issued, _task: task })
    }

    pub fn url(&self) -> String {
        format!("http://{}/token", self.address)
    }

    pub fn issued(&self) -> Vec<String> {
        locked(&self.issued).clone()
    }
}
