//! TLS settings, for Kafka and for Prometheus.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::secrets::{SecretKey, Secrets};
use crate::{
    api::{
        invalid::{Checked, require},
        shapes::OBJECT_NAME,
    },
    model::connection::{Identity, Store, Tls, Trust},
};

const ONE_TRUST: &str = "give caSecret or trustStore, not both";
const ONE_IDENTITY: &str = "give certificateSecret or keyStore, not both";

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "!(has(self.caSecret) && has(self.trustStore))", "message": ONE_TRUST},
    {"rule": "!(has(self.certificateSecret) && has(self.keyStore))", "message": ONE_IDENTITY},
]))]
pub struct TlsSpec {
    /// The authorities to trust, in PEM. Default keys: every `ca*.crt`. Without it or `trustStore`, the system's are trusted.
    pub ca_secret: Option<SecretKey>,
    /// The authorities to trust, in PKCS12 or JKS. Default keys: `ca.p12`, `truststore.p12` or `truststore.jks`, and `ca.password` or `password`.
    pub trust_store: Option<StoreSpec>,
    /// For mutual TLS: a certificate and its key in PEM, as cert-manager or a Strimzi `KafkaUser` writes them.
    pub certificate_secret: Option<CertificateSecret>,
    /// For mutual TLS: the same in PKCS12 or JKS. Default keys: `user.p12`, `keystore.p12` or `keystore.jks`, and `user.password` or `password`.
    pub key_store: Option<StoreSpec>,
    /// Accepts a trusted certificate whatever host it names.
    pub skip_hostname_check: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct CertificateSecret {
    /// A Secret in the policy's namespace.
    #[schemars(length(max = 253), regex(pattern = OBJECT_NAME))]
    pub name: String,
    /// The key of the certificate chain. Default: `tls.crt` or `user.crt`.
    pub certificate_key: Option<String>,
    /// The key of the private key, which is not encrypted. Default: `tls.key` or `user.key`.
    pub private_key_key: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct StoreSpec {
    /// The store.
    pub store_secret: SecretKey,
    /// Its password. Default: in the store's own Secret.
    pub password_secret: Option<SecretKey>,
}

impl TlsSpec {
    pub(super) fn check(&self, path: &str) -> Checked<()> {
        require(self.ca_secret.is_none() || self.trust_store.is_none(), path, ONE_TRUST)?;
        require(self.certificate_secret.is_none() || self.key_store.is_none(), path, ONE_IDENTITY)
    }

    pub(super) fn resolve(&self, secrets: &Secrets, path: &str) -> Checked<Tls> {
        let at = |field| format!("{path}.{field}");
        let trust = match (&self.ca_secret, &self.trust_store) {
            (Some(ca), _) => Some(pem_trust(ca, secrets, &at("caSecret"))?),
            (_, Some(store)) => Some(Trust::Store(store.resolve(
                secrets,
                ["ca.p12", "truststore.p12", "truststore.jks"],
                "ca.password",
                &at("trustStore"),
            )?)),
            _ => None,
        };
        let identity = match (&self.certificate_secret, &self.key_store) {
            (Some(certificate), _) => Some(certificate.resolve(secrets, &at("certificateSecret"))?),
            (_, Some(store)) => Some(Identity::Store(store.resolve(
                secrets,
                ["user.p12", "keystore.p12", "keystore.jks"],
                "user.password",
                &at("keyStore"),
            )?)),
            _ => None,
        };
        Ok(Tls { trust, identity, key_password: None, skip_hostname_check: self.skip_hostname_check })
    }
}

pub(super) fn pem_trust(ca: &SecretKey, secrets: &Secrets, path: &str) -> Checked<Trust> {
    ca.authorities(secrets, path).map(Trust::Pem)
}

impl CertificateSecret {
    fn resolve(&self, secrets: &Secrets, path: &str) -> Checked<Identity> {
        let part = |key: &Option<String>| SecretKey { name: self.name.clone(), key: key.clone() };
        Ok(Identity::Pem {
            certificates: part(&self.certificate_key).bytes(secrets, &["tls.crt", "user.crt"], path)?,
            key: part(&self.private_key_key).bytes(secrets, &["tls.key", "user.key"], path)?,
        })
    }
}

impl StoreSpec {
    fn resolve(&self, secrets: &Secrets, store_keys: [&str; 3], password_key: &str, path: &str) -> Checked<Store> {
        let beside_store = SecretKey { name: self.store_secret.name.clone(), key: None };
        let password = self.password_secret.as_ref().unwrap_or(&beside_store);
        Ok(Store {
            store: self.store_secret.bytes(secrets, &store_keys, &format!("{path}.storeSecret"))?,
            password: password.text(secrets, &[password_key, "password"], &format!("{path}.passwordSecret"))?,
        })
    }
}
