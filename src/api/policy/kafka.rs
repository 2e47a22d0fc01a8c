//! `spec.kafka`.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    secrets::{SecretKey, Secrets},
    tls::{TlsSpec, pem_trust},
};
use crate::{
    api::{
        invalid::{Checked, InvalidPolicy, each, require},
        shapes::{HTTP_URL, OBJECT_NAME, REGION},
    },
    model::connection::{
        AwsCredentials, AwsKeys, KafkaConnection, Kerberos, Keytab, Login, MskIam, OAuth, OAuthClient, Sasl, TokenFrom,
        check_extension,
    },
};

const SASL: &str = "spec.kafka.sasl";
const LOGIN_FIELDS: &str = "PLAIN and SCRAM need passwordSecret, and no other mechanism takes it";
const OAUTH_FIELDS: &str = "OAUTHBEARER needs oauth or tokenSecret, and no other mechanism takes those or extensions";
const KERBEROS_FIELDS: &str = "GSSAPI needs kerberos, and no other mechanism takes it";
const AWS_FIELDS: &str = "only AWS_MSK_IAM takes aws";

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct KafkaSpec {
    /// Brokers to ask first, each as `host:port`. Every broker's advertised address must be reachable too.
    #[schemars(length(min = 1, max = 64))]
    pub bootstrap_servers: Vec<String>,
    /// Naming it turns TLS on; `{}` trusts the system's authorities.
    pub tls: Option<TlsSpec>,
    /// How to log in.
    pub sasl: Option<SaslSpec>,
    /// Nothing is done to a cluster with another id.
    #[schemars(length(min = 1))]
    pub expected_cluster_id: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "has(self.passwordSecret) == !(self.mechanism in ['OAUTHBEARER', 'GSSAPI', 'AWS_MSK_IAM'])", "message": LOGIN_FIELDS},
    {"rule": "self.mechanism == 'OAUTHBEARER' ? has(self.oauth) != has(self.tokenSecret) : !has(self.oauth) && !has(self.tokenSecret) && !has(self.extensions)", "message": OAUTH_FIELDS},
    {"rule": "has(self.kerberos) == (self.mechanism == 'GSSAPI')", "message": KERBEROS_FIELDS},
    {"rule": "!has(self.aws) || self.mechanism == 'AWS_MSK_IAM'", "message": AWS_FIELDS},
]))]
pub struct SaslSpec {
    /// As Kafka names it.
    pub mechanism: Mechanism,
    /// For `PLAIN` and `SCRAM`. Default: the key `username` of the password's Secret, or else that Secret's name, as for
    /// a Strimzi `KafkaUser`.
    pub username: Option<String>,
    /// For `PLAIN` and `SCRAM`. Default key: `password`.
    pub password_secret: Option<SecretKey>,
    /// For `OAUTHBEARER`: the client credentials grant.
    pub oauth: Option<OAuthSpec>,
    /// For `OAUTHBEARER`, in place of `oauth`: a token that something else keeps fresh. Default key: `token`.
    pub token_secret: Option<SecretKey>,
    /// For `OAUTHBEARER`: sent beside the token, such as Confluent Cloud's `logicalCluster` and `identityPoolId`.
    pub extensions: Option<BTreeMap<String, String>>,
    /// For `GSSAPI`.
    pub kerberos: Option<KerberosSpec>,
    /// For `AWS_MSK_IAM`.
    pub aws: Option<AwsSpec>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Mechanism {
    #[serde(rename = "PLAIN")]
    Plain,
    #[serde(rename = "SCRAM-SHA-256")]
    ScramSha256,
    #[serde(rename = "SCRAM-SHA-512")]
    ScramSha512,
    #[serde(rename = "OAUTHBEARER")]
    OAuthBearer,
    #[serde(rename = "GSSAPI")]
    Gssapi,
    #[serde(rename = "AWS_MSK_IAM")]
    AwsMskIam,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct OAuthSpec {
    /// The token endpoint.
    #[schemars(regex(pattern = HTTP_URL))]
    pub token_url: String,
    /// The client's id.
    pub client_id: String,
    /// The client's secret. Default key: `clientSecret`.
    pub client_secret: SecretKey,
    /// The scope to ask for.
    pub scope: Option<String>,
    /// The audience to ask for.
    pub audience: Option<String>,
    /// The authorities to trust at the token endpoint, in PEM. Default keys: every `ca*.crt`. Without it, the system's.
    pub ca_secret: Option<SecretKey>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct KerberosSpec {
    /// Whom to log in as, such as `evenkeel@EXAMPLE.COM`. The operator's `krb5.conf` must name its realm's KDC.
    #[schemars(length(min = 1, max = 1024))]
    pub principal: String,
    /// That principal's keytab. Default key: `keytab`.
    pub keytab_secret: SecretKey,
    /// The first part of the brokers' principals. Default: `kafka`.
    #[schemars(length(min = 1, max = 253))]
    pub service_name: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct AwsSpec {
    /// Default: the region in the first bootstrap server's name.
    #[schemars(regex(pattern = REGION))]
    pub region: Option<String>,
    /// Holds `AWS_ACCESS_KEY_ID`, `AWS_SECRET_ACCESS_KEY` and perhaps `AWS_SESSION_TOKEN`. Without it the operator uses
    /// its own identity, if `--cloud-identity-namespace` names this namespace.
    pub credentials_secret: Option<WholeSecret>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WholeSecret {
    /// A Secret in the policy's namespace.
    #[schemars(length(max = 253), regex(pattern = OBJECT_NAME))]
    pub name: String,
}

impl KafkaSpec {
    pub(super) fn check(&self) -> Checked<()> {
        each(&self.bootstrap_servers, "spec.kafka.bootstrapServers", |server, path| {
            let is_host = |host: &str| !host.is_empty() && !host.contains(['/', '@', ',', ' ']);
            let valid =
                server.rsplit_once(':').is_some_and(|(host, port)| is_host(host) && port.parse::<u16>().is_ok());
            require(valid, path, "must be one host:port")
        })?;
        self.tls.as_ref().map_or(Ok(()), |tls| tls.check("spec.kafka.tls"))?;
        self.sasl.as_ref().map_or(Ok(()), SaslSpec::check)
    }

    pub(super) fn connection(&self, secrets: &Secrets) -> Checked<KafkaConnection> {
        Ok(KafkaConnection {
            bootstrap_servers: self.bootstrap_servers.clone(),
            tls: self.tls.as_ref().map(|tls| tls.resolve(secrets, "spec.kafka.tls")).transpose()?,
            sasl: self.sasl.as_ref().map(|sasl| sasl.resolve(secrets)).transpose()?,
            expected_cluster_id: self.expected_cluster_id.as_deref().map(Into::into),
        })
    }
}

impl SaslSpec {
    fn check(&self) -> Checked<()> {
        let (is_oauth, is_aws) = (self.mechanism == Mechanism::OAuthBearer, self.mechanism == Mechanism::AwsMskIam);
        let is_kerberos = self.mechanism == Mechanism::Gssapi;
        require(self.password_secret.is_some() != (is_oauth || is_aws || is_kerberos), SASL, LOGIN_FIELDS)?;
        require(self.kerberos.is_some() == is_kerberos, SASL, KERBEROS_FIELDS)?;
        let sources = usize::from(self.oauth.is_some()) + usize::from(self.token_secret.is_some());
        require(sources == usize::from(is_oauth) && (is_oauth || self.extensions.is_none()), SASL, OAUTH_FIELDS)?;
        require(self.aws.is_none() || is_aws, SASL, AWS_FIELDS)?;
        self.extensions().map(drop)
    }

    fn extensions(&self) -> Checked<BTreeMap<String, String>> {
        let all = self.extensions.clone().unwrap_or_default();
        let checked = all.iter().try_for_each(|(name, value)| check_extension(name, value));
        checked.map(|()| all).map_err(|why| InvalidPolicy::at("spec.kafka.sasl.extensions", why))
    }

    fn resolve(&self, secrets: &Secrets) -> Checked<Sasl> {
        let login = || {
            let password = self.password_secret.as_ref().ok_or_else(|| InvalidPolicy::at(SASL, LOGIN_FIELDS))?;
            login(self.username.as_deref(), password, secrets, SASL)
        };
        Ok(match self.mechanism {
            Mechanism::Plain => Sasl::Plain(login()?),
            Mechanism::ScramSha256 => Sasl::ScramSha256(login()?),
            Mechanism::ScramSha512 => Sasl::ScramSha512(login()?),
            Mechanism::OAuthBearer => {
                let token = match (&self.oauth, &self.token_secret) {
                    (Some(client), _) => TokenFrom::Server(client.resolve(secrets)?),
                    (_, Some(token)) => {
                        TokenFrom::Secret(token.text(secrets, &["token"], "spec.kafka.sasl.tokenSecret")?)
                    }
                    _ => return Err(InvalidPolicy::at(SASL, OAUTH_FIELDS)),
                };
                Sasl::OAuthBearer(OAuth { token, extensions: self.extensions()? })
            }
            Mechanism::Gssapi => {
                let kerberos = self.kerberos.as_ref().ok_or_else(|| InvalidPolicy::at(SASL, KERBEROS_FIELDS))?;
                Sasl::Gssapi(kerberos.resolve(secrets)?)
            }
            Mechanism::AwsMskIam => Sasl::MskIam(self.aws.clone().unwrap_or_default().resolve(secrets)?),
        })
    }
}

pub(super) fn login(username: Option<&str>, password: &SecretKey, secrets: &Secrets, path: &str) -> Checked<Login> {
    let path = format!("{path}.passwordSecret");
    let beside_password = SecretKey { name: password.name.clone(), key: None }.text(secrets, &["username"], &path).ok();
    let username = username.or(beside_password.as_ref().map(|name| name.expose().as_str())).unwrap_or(&password.name);
    Ok(Login { username: username.to_owned(), password: password.text(secrets, &["password"], &path)? })
}

impl OAuthSpec {
    fn resolve(&self, secrets: &Secrets) -> Checked<OAuthClient> {
        let trust = self.ca_secret.as_ref().map(|ca| pem_trust(ca, secrets, "spec.kafka.sasl.oauth.caSecret"));
        Ok(OAuthClient {
            token_url: self.token_url.clone(),
            client_id: self.client_id.clone(),
            client_secret: self.client_secret.text(secrets, &["clientSecret"], "spec.kafka.sasl.oauth.clientSecret")?,
            scope: self.scope.clone(),
            audience: self.audience.clone(),
            trust: trust.transpose()?,
        })
    }
}

impl KerberosSpec {
    fn resolve(&self, secrets: &Secrets) -> Checked<Kerberos> {
        let keytab = self.keytab_secret.bytes(secrets, &["keytab"], "spec.kafka.sasl.kerberos.keytabSecret")?;
        Ok(Kerberos {
            service: self.service_name.as_deref().unwrap_or("kafka").to_owned(),
            principal: Some(self.principal.clone()),
            keytab: Some(Keytab::Secret(keytab)),
        })
    }
}

impl AwsSpec {
    fn resolve(self, secrets: &Secrets) -> Checked<MskIam> {
        let Some(WholeSecret { name }) = self.credentials_secret else {
            return Ok(MskIam { region: self.region, credentials: AwsCredentials::Ambient, role: None });
        };
        let secret = SecretKey { name, key: None };
        let read = |key| secret.text(secrets, &[key], "spec.kafka.sasl.aws.credentialsSecret");
        let keys = AwsKeys {
            access_key_id: read("AWS_ACCESS_KEY_ID")?,
            secret_access_key: read("AWS_SECRET_ACCESS_KEY")?,
            session_token: read("AWS_SESSION_TOKEN").ok(),
        };
        Ok(MskIam { region: self.region, credentials: AwsCredentials::Keys(keys), role: None })
    }
}
