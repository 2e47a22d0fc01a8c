//! Certificates and keys out of PEM text, and out of PKCS12 and JKS stores. A parser's own error may quote its input,
//! and so is never shown.

use std::sync::LazyLock;

use openssl::{
    error::ErrorStack,
    pkcs12::{ParsedPkcs12_2, Pkcs12},
    pkey::{PKey, Private},
    provider::Provider,
    x509::{X509, X509VerifyResult},
};

use super::jks;
use crate::model::connection::{Identity, Secret, Store, Trust};

pub struct ClientKey {
    pub chain: Vec<X509>,
    pub key: PKey<Private>,
}

/// With no `trust`, those of the system, which may be none.
pub fn authorities(trust: Option<&Trust>) -> Result<Vec<X509>, String> {
    const WHAT: &str = "the trust store";
    let found = match trust {
        None => return Ok(from_der(rustls_native_certs::load_native_certs().certs)),
        Some(Trust::Pem(pem)) => return from_pem(pem.expose(), WHAT),
        Some(Trust::Store(store)) if jks::is_jks(store.store.expose()) => {
            // As in Java, a key's own certificate is trusted, and its issuers are not.
            from_der(open_jks(store, WHAT)?.into_iter().filter_map(|entry| entry.chain.first().copied()))
        }
        Some(Trust::Store(store)) => {
            let store = open_pkcs12(store, WHAT)?;
            store.cert.into_iter().chain(store.ca.into_iter().flatten()).collect()
        }
    };
    match found.is_empty() {
        true => Err(format!("{WHAT} holds no trusted certificate; add one with keytool -importcert, or use PEM")),
        false => Ok(found),
    }
}

pub fn client_key(identity: &Identity, key_password: Option<&Secret>) -> Result<ClientKey, String> {
    const WHAT: &str = "the key store";
    const NO_KEY: &str = "the key store holds no private key with a certificate";
    let (chain, key) = match identity {
        Identity::Pem { certificates, key } => {
            let chain = from_pem(certificates.expose(), "the client certificate")?;
            // Without a callback, OpenSSL would ask at the terminal.
            let key = PKey::private_key_from_pem_callback(key.expose(), |room| {
                let password = key_password.map_or(&[][..], |it| it.expose().as_bytes());
                Ok(room.iter_mut().zip(password).map(|(to, from)| *to = *from).count())
            });
            let unread =
                "the client key holds no private key in PEM form, or is encrypted and lacks its ssl.key.password";
            return Ok(ClientKey { chain, key: key.map_err(|_| unread)? });
        }
        Identity::Store(store) if jks::is_jks(store.store.expose()) => {
            let found = open_jks(store, WHAT)?.into_iter().find_map(|entry| Some((entry.key?, entry.chain)));
            let (key, chain) = found.ok_or(NO_KEY)?;
            let key = jks::decrypt(key, key_password.unwrap_or(&store.password).expose());
            let key = key.ok_or("the key in the key store has another password: check ssl.key.password")?;
            (from_der(chain), PKey::private_key_from_der(&key).ok())
        }
        Identity::Store(store) => {
            let ParsedPkcs12_2 { pkey, cert, ca } = open_pkcs12(store, WHAT)?;
            (with_issuers(cert.ok_or(NO_KEY)?, ca.into_iter().flatten().collect()), pkey)
        }
    };
    let key = key.filter(|_| !chain.is_empty()).ok_or(NO_KEY)?;
    Ok(ClientKey { chain, key })
}

/// A store may also hold every authority that its owner trusts, which is more than a broker takes in a chain.
fn with_issuers(own: X509, mut others: Vec<X509>) -> Vec<X509> {
    let issuer = |last: &X509| {
        let at = others.iter().position(|other| other.issued(last) == X509VerifyResult::OK)?;
        Some(others.swap_remove(at))
    };
    std::iter::successors(Some(own), issuer).collect()
}

fn from_der(all: impl IntoIterator<Item: AsRef<[u8]>>) -> Vec<X509> {
    all.into_iter().filter_map(|der| X509::from_der(der.as_ref()).ok()).collect()
}

fn from_pem(pem: &[u8], what: &str) -> Result<Vec<X509>, String> {
    let all = X509::stack_from_pem(pem).ok().filter(|all| !all.is_empty());
    all.ok_or_else(|| format!("{what} holds no readable certificate in PEM form"))
}

fn open_jks<'a>(Store { store, password }: &'a Store, what: &str) -> Result<Vec<jks::Entry<'a>>, String> {
    jks::entries(store.expose(), password.expose())
        .ok_or_else(|| format!("cannot open {what}: its password is wrong, or it is damaged"))
}

fn open_pkcs12(Store { store, password }: &Store, what: &str) -> Result<ParsedPkcs12_2, String> {
    // `parse2` would panic on it.
    if password.expose().contains('\0') {
        return Err(format!("the password of {what} holds a NUL character"));
    }
    // Java before 8u301 and OpenSSL 1 encrypt a store's certificates with RC2.
    static OLD_CIPHERS: LazyLock<Result<Provider, ErrorStack>> =
        LazyLock::new(|| Provider::try_load(None, "legacy", true));
    LazyLock::force(&OLD_CIPHERS);
    Pkcs12::from_der(store.expose())
        .and_then(|store| store.parse2(password.expose()))
        .map_err(|_| format!("cannot open {what}: its password is wrong, or it is not a PKCS12 or JKS file"))
}
