//! TLS to the brokers, and what its failures mean. It is OpenSSL's, as librdkafka's is, since like Java that takes
//! certificates of X.509 version 1, which many guides to Kafka make.

use std::{io, pin::Pin};

use openssl::{
    error::ErrorStack,
    ssl::{self, SslConnector, SslMethod, SslVerifyMode, SslVersion},
    x509::{X509, X509VerifyResult, store::X509StoreBuilder, verify::X509VerifyFlags},
};
use tokio::net::TcpStream;
use tokio_openssl::SslStream;

use super::keys::{self, ClientKey};
use crate::{
    kafka::wire::Address,
    model::{admin::ClusterError, connection::Tls},
};

/// OpenSSL's `X509_V_ERR_CERT_HAS_EXPIRED`.
const HAS_EXPIRED: i32 = 10;

pub struct Connector {
    connector: SslConnector,
    checks_hostname: bool,
    /// The same trust and identity, as librdkafka's settings.
    pub librdkafka_settings: Vec<(&'static str, String)>,
}

impl Connector {
    pub fn new(tls: &Tls) -> Result<Self, String> {
        let trusted = keys::authorities(tls.trust.as_ref())?;
        let client = tls.identity.as_ref().map(|it| keys::client_key(it, tls.key_password.as_ref())).transpose()?;
        Self::with_keys(&trusted, client, !tls.skip_hostname_check)
            .map_err(|error| format!("the certificates and the key cannot be used together: {}", reasons(&error)))
    }

    fn with_keys(trusted: &[X509], client: Option<ClientKey>, checks_hostname: bool) -> Result<Self, ErrorStack> {
        let mut store = X509StoreBuilder::new()?;
        trusted.iter().try_for_each(|certificate| store.add_cert(certificate.clone()))?;
        // As in Java, a certificate that is itself trusted needs no issuer.
        store.set_flags(X509VerifyFlags::PARTIAL_CHAIN)?;
        let mut builder = SslConnector::builder(SslMethod::tls_client())?;
        builder.set_cert_store(store.build());
        builder.set_min_proto_version(Some(SslVersion::TLS1_2))?;
        // Nor are its dates checked.
        let anchors = trusted.to_vec();
        builder.set_verify_callback(SslVerifyMode::PEER, move |is_good, chain| {
            let is_anchor = || chain.current_cert().is_some_and(|found| anchors.iter().any(|it| **it == *found));
            is_good || chain.error().as_raw() == HAS_EXPIRED && is_anchor()
        });
        let identification = if checks_hostname { "https" } else { "none" };
        let mut settings =
            vec![("ssl.ca.pem", as_pem(trusted)?), ("ssl.endpoint.identification.algorithm", identification.into())];
        if let Some(ClientKey { chain, key }) = client {
            chain.iter().take(1).try_for_each(|own| builder.set_certificate(own))?;
            chain.iter().skip(1).try_for_each(|issuer| builder.add_extra_chain_cert(issuer.clone()))?;
            builder.set_private_key(&key)?;
            builder.check_private_key()?;
            settings.push(("ssl.certificate.pem", as_pem(&chain)?));
            settings.push(("ssl.key.pem", String::from_utf8_lossy(&key.private_key_to_pem_pkcs8()?).into_owned()));
        }
        Ok(Self { connector: builder.build(), checks_hostname, librdkafka_settings: settings })
    }

    pub async fn connect(&self, address: &Address, tcp: TcpStream) -> Result<SslStream<TcpStream>, ClusterError> {
        let session = self
            .connector
            .configure()
            .and_then(|it| it.verify_hostname(self.checks_hostname).into_ssl(address.host.trim_end_matches('.')));
        let mut stream = session
            .and_then(|session| SslStream::new(session, tcp))
            .map_err(|_| ClusterError::Unreachable(format!("{address} has no name that TLS can check")))?;
        let Err(error) = Pin::new(&mut stream).connect().await else { return Ok(stream) };
        let hung_up = || format!("{address} hung up on the TLS handshake; that port may not use TLS");
        let verdict = stream.ssl().verify_result();
        if verdict == X509VerifyResult::OK {
            return Err(of_protocol(address, &error).unwrap_or_else(|| ClusterError::Unreachable(hung_up())));
        }
        let cure = match verdict.error_string() {
            cause if cause.contains("address mismatch") || cause.contains("hostname mismatch") => {
                "; use a name that the certificate lists among its subject alternative names"
            }
            cause if ["issuer", "self-signed", "signature"].iter().any(|word| cause.contains(word)) => {
                "; give the certificate of the authority that signed the broker's"
            }
            _ => "",
        };
        Err(ClusterError::Unreachable(format!("TLS with {address} failed: {verdict}{cure}")))
    }
}

fn as_pem(certificates: &[X509]) -> Result<String, ErrorStack> {
    certificates.iter().map(|it| Ok(String::from_utf8_lossy(&it.to_pem()?).into_owned())).collect()
}

fn reasons(errors: &ErrorStack) -> String {
    errors.errors().iter().filter_map(|error| error.reason()).collect::<Vec<_>>().join(", ")
}

/// Absent when the error is not one of TLS. A refused client certificate may show only on the first read.
pub fn explain(address: &Address, error: &io::Error) -> Option<ClusterError> {
    of_protocol(address, error.get_ref()?.downcast_ref()?)
}

fn of_protocol(address: &Address, error: &ssl::Error) -> Option<ClusterError> {
    let cause = Some(reasons(error.ssl_error()?)).filter(|cause| !cause.contains("unexpected eof"))?;
    Some(match cause.contains("alert") {
        true if cause.contains("certificate") || cause.contains("unknown ca") => ClusterError::Denied(format!(
            "{address} wants a valid client certificate from an authority that it trusts: {cause}"
        )),
        true => ClusterError::Unreachable(format!("TLS with {address} failed: {cause}")),
        false => ClusterError::Unreachable(format!("TLS with {address} failed: {cause}; that port may not use TLS")),
    })
}

#[cfg(test)]
mod tests {
    use openssl::{
        asn1::Asn1Time,
        ec::{EcGroup, EcKey},
        hash::MessageDigest,
        nid::Nid,
        pkey::{PKey, Private},
        ssl::SslAcceptor,
        x509::{X509Name, extension::SubjectAlternativeName},
    };

    use super::*;

    /// It ran out long ago.
    fn self_signed() -> (X509, PKey<Private>) {
        let key =
            EcKey::generate(&EcGroup::from_curve_name(Nid::SECP521R1).unwrap()).and_then(PKey::from_ec_key).unwrap();
        let (mut name, mut made) = (X509Name::builder().unwrap(), X509::builder().unwrap());
        name.append_entry_by_text("CN", "broker").unwrap();
        let (name, long_ago) = (name.build(), Asn1Time::from_unix(1000).unwrap());
        let names = SubjectAlternativeName::new().dns("kafka.test").build(&made.x509v3_context(None, None)).unwrap();
        made.set_version(2).and(made.set_subject_name(&name)).and(made.set_issuer_name(&name)).unwrap();
        made.set_not_before(&long_ago).and(made.set_not_after(&long_ago)).and(made.set_pubkey(&key)).unwrap();
        made.append_extension(names).and(made.sign(&key, MessageDigest::sha256())).unwrap();
        (made.build(), key)
    }

    #[tokio::test]
    async fn a_certificate_that_is_itself_trusted_is_taken_for_its_own_host_alone_whatever_its_dates() {
        let ((own, key), (other, _)) = (self_signed(), self_signed());
        let mut acceptor = SslAcceptor::mozilla_intermediate_v5(SslMethod::tls_server()).unwrap();
        acceptor.set_certificate(&own).and(acceptor.set_private_key(&key)).unwrap();
        let (acceptor, listener) = (acceptor.build(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
        let server = listener.local_addr().unwrap();
        std::thread::spawn(move || listener.incoming().take(3).for_each(|tcp| _ = acceptor.accept(tcp.unwrap())));
        for (trusted, host, is_taken) in
            [(&own, "kafka.test.", true), (&own, "other.test", false), (&other, "kafka.test", false)]
        {
            let connector = Connector::with_keys(std::slice::from_ref(trusted), None, true).unwrap();
            let (address, tcp) = (Address { host: host.into(), port: 1 }, TcpStream::connect(server).await.unwrap());
            assert_eq!(connector.connect(&address, tcp).await.is_ok(), is_taken, "{host}");
        }
    }
}
