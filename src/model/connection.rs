//! How to reach a Kafka cluster, with every secret already read. Two values are equal only if their secrets are, so a
//! rotated Secret shows as a change.

use std::{collections::BTreeMap, fmt, path::PathBuf};

use super::ids::ClusterId;

/// A value that `Debug` never shows. It has no `Display` and cannot be serialized.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Secret<T = String>(T);

impl<T> Secret<T> {
    pub fn new(value: T) -> Self {
        Self(value)
    }

    pub fn expose(&self) -> &T {
        &self.0
    }
}

impl<T> fmt::Debug for Secret<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[redacted]")
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct KafkaConnection {
    /// Each is `host:port`.
    pub bootstrap_servers: Vec<String>,
    /// Absent means plain TCP.
    pub tls: Option<Tls>,
    pub sasl: Option<Sasl>,
    pub expected_cluster_id: Option<ClusterId>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tls {
    /// The authorities to trust. Absent means the system's.
    pub trust: Option<Trust>,
    /// For mutual TLS.
    pub identity: Option<Identity>,
    /// Of the identity's private key, where that is encrypted and not under its store's password.
    pub key_password: Option<Secret>,
    /// Accepts a trusted certificate whatever host it names, like an empty `ssl.endpoint.identification.algorithm`.
    pub skip_hostname_check: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Trust {
    /// One or more certificates. Kept secret, since people put keys in the same file.
    Pem(Secret<Vec<u8>>),
    Store(Store),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Identity {
    /// Each part is searched for what it should hold, so both may be one file.
    Pem {
        certificates: Secret<Vec<u8>>,
        key: Secret<Vec<u8>>,
    },
    Store(Store),
}

/// In PKCS12 or JKS.
#[derive(Clone, Debug, PartialEq)]
pub struct Store {
    pub store: Secret<Vec<u8>>,
    pub password: Secret,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Sasl {
    Plain(Login),
    ScramSha256(Login),
    ScramSha512(Login),
    OAuthBearer(OAuth),
    MskIam(MskIam),
    Gssapi(Kerberos),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Kerberos {
    /// The first part of the brokers' principals.
    pub service: String,
    /// Absent means the default of the keytab or of the ticket cache.
    pub principal: Option<String>,
    /// Absent means the tickets that `kinit` has got.
    pub keytab: Option<Keytab>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Keytab {
    /// Only the command line has it.
    File(String),
    Secret(Secret<Vec<u8>>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct OAuth {
    pub token: TokenFrom,
    /// Sent beside the token, such as Confluent Cloud's `logicalCluster`.
    pub extensions: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum TokenFrom {
    Server(OAuthClient),
    /// Only the command line has it. It is read for each login.
    File(PathBuf),
    Secret(Secret),
}

/// As RFC 7628 allows them. A control character would end the extension, and begin another.
pub fn check_extension(name: &str, value: &str) -> Result<(), String> {
    let is_name = !name.is_empty() && name != "auth" && name.bytes().all(|byte| byte.is_ascii_alphabetic());
    let is_value = !value.is_empty() && value.bytes().all(|byte| byte.is_ascii_graphic() || byte == b' ');
    match is_name && is_value {
        true => Ok(()),
        false => Err(format!("the extension {name:?} needs a name of letters other than auth, and a value in ASCII")),
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Login {
    pub username: String,
    pub password: Secret,
}

/// OAuth's client credentials grant.
#[derive(Clone, Debug, PartialEq)]
pub struct OAuthClient {
    /// `https`, or `http`.
    pub token_url: String,
    pub client_id: String,
    pub client_secret: Secret,
    pub scope: Option<String>,
    pub audience: Option<String>,
    /// The authorities to trust at `token_url`. Absent means the system's.
    pub trust: Option<Trust>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct MskIam {
    /// Absent means the region in the first bootstrap server's name.
    pub region: Option<String>,
    pub credentials: AwsCredentials,
    /// To assume with those credentials. Only the command line has it.
    pub role: Option<AwsRole>,
}

impl MskIam {
    /// A server's name is like `b-1.prod.abc123.c2.kafka.eu-west-1.amazonaws.com`.
    pub fn region_of<'a>(&'a self, first_server: &'a str) -> Option<&'a str> {
        self.region.as_deref().or_else(|| first_server.rsplit_once(".amazonaws.com")?.0.rsplit('.').next())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum AwsCredentials {
    Keys(AwsKeys),
    /// This process's own identity, wherever AWS's tools would find it. Whoever builds this value has checked that the
    /// policy may use it.
    Ambient,
    /// Only the command line has it.
    Profile(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct AwsRole {
    pub arn: String,
    pub session_name: Option<String>,
    pub external_id: Option<String>,
    /// Of the STS to ask. Absent means the cluster's.
    pub region: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct AwsKeys {
    pub access_key_id: Secret,
    pub secret_access_key: Secret,
    pub session_token: Option<Secret>,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_password(password: &str) -> KafkaConnection {
        let login = Login { username: "evenkeel".into(), password: Secret::new(password.into()) };
        KafkaConnection { sasl: Some(Sasl::Plain(login)), ..KafkaConnection::default() }
    }

    #[test]
    fn a_secret_is_compared_but_never_printed() {
        assert_ne!(with_password("hunter2"), with_password("rotated"));
        let printed = format!("{:#?}", with_password("hunter2"));
        assert!(printed.contains("evenkeel") && !printed.contains("hunter2"), "{printed}");
    }
}
