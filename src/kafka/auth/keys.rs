//! Certificates and keys out of PEM text and PKCS12 stores.

use base64::{Engine, engine::general_purpose::STANDARD};
use p12_keystore::{KeyStore, KeyStoreEntry};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer, pem::PemObject};

use crate::model::connection::{Identity, Pkcs12, Trust, refuse_jks};

pub type Certificates = Vec<CertificateDer<'static>>;

pub struct ClientKey {
    pub chain: Certificates,
    pub key: PrivateKeyDer<'static>,
}

/// With no `trust`, those of the system, which may be none.
pub fn authorities(trust: Option<&Trust>) -> Result<Certificates, String> {
    const WHAT: &str = "the trust store";
    match trust {
        None => Ok(rustls_native_certs::load_native_certs().certs),
        Some(Trust::Pem(pem)) => certificates(pem.expose(), WHAT),
        Some(Trust::Pkcs12(store)) => {
            let store = open(store, WHAT)?;
            let all = store.entries().flat_map(|(_, entry)| match entry {
                KeyStoreEntry::Certificate(certificate) => std::slice::from_ref(certificate),
                KeyStoreEntry::PrivateKeyChain(key) => key.chain(),
                KeyStoreEntry::Secret(_) => &[],
            });
            let all: Certificates = all.map(|certificate| certificate.as_der().to_vec().into()).collect();
            if all.is_empty() {
                return Err(format!(
                    "{WHAT} holds no trusted certificate; add one with keytool -importcert, or use PEM"
                ));
            }
            Ok(all)
        }
    }
}

pub fn client_key(identity: &Identity) -> Result<ClientKey, String> {
    match identity {
        Identity::Pem { certificates: chain, key } => {
            let chain = certificates(chain.expose(), "the client certificate")?;
            if String::from_utf8_lossy(key.expose()).contains("ENCRYPTED") {
                return Err("the client key is encrypted; decrypt it with openssl pkey, or use a PKCS12 store".into());
            }
            let key = PrivateKeyDer::from_pem_slice(without_bom(key.expose()))
                .map_err(|_| "the client key holds no private key in PEM form")?;
            Ok(ClientKey { chain, key })
        }
        Identity::Pkcs12(store) => {
            let store = open(store, "the key store")?;
            let (_, entry) =
                store.private_key_chain().ok_or("the key store holds no private key with a certificate")?;
            let chain = entry.chain().iter().map(|certificate| certificate.as_der().to_vec().into()).collect();
            Ok(ClientKey { chain, key: PrivatePkcs8KeyDer::from(entry.key().to_vec()).into() })
        }
    }
}

fn without_bom(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)
}

// The parser's own errors are left out, since they quote their input.
fn certificates(pem: &[u8], what: &str) -> Result<Certificates, String> {
    refuse_jks(pem, what)?;
    let all: Result<Certificates, _> = CertificateDer::pem_slice_iter(without_bom(pem)).collect();
    all.ok().filter(|all| !all.is_empty()).ok_or_else(|| format!("{what} holds no readable certificate in PEM form"))
}

fn open(Pkcs12 { store, password }: &Pkcs12, what: &str) -> Result<KeyStore, String> {
    refuse_jks(store.expose(), what)?;
    KeyStore::from_pkcs12(store.expose(), password.expose())
        .map_err(|_| format!("cannot open {what}: its password is wrong, or it is not a PKCS12 file"))
}

pub fn certificates_as_pem(certificates: &Certificates) -> String {
    certificates.iter().map(|certificate| pem("CERTIFICATE", certificate)).collect()
}

pub fn key_as_pem(key: &PrivateKeyDer) -> String {
    let label = match key {
        PrivateKeyDer::Pkcs1(_) => "RSA PRIVATE KEY",
        PrivateKeyDer::Sec1(_) => "EC PRIVATE KEY",
        _ => "PRIVATE KEY",
    };
    pem(label, key.secret_der())
}

fn pem(label: &str, der: &[u8]) -> String {
    let lines: Vec<_> = der.chunks(48).map(|line| STANDARD.encode(line)).collect();
    format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", lines.join("\n"))
}
