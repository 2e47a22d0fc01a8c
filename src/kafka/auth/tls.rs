//! TLS to the brokers, and what its failures mean.

use std::{io, sync::Arc};

use rustls::{
    AlertDescription, CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{WebPkiSupportedAlgorithms, ring, verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::ParsedCertificate,
};
use tokio::net::TcpStream;
use tokio_rustls::{TlsConnector, client::TlsStream};

use super::keys::{self, Certificates, ClientKey};
use crate::{
    kafka::wire::Address,
    model::{admin::ClusterError, connection::Tls},
};

pub struct Connector {
    config: Arc<ClientConfig>,
    verifier: Arc<Verifier>,
    client: Option<ClientKey>,
}

impl Connector {
    pub fn new(tls: &Tls) -> Result<Self, String> {
        let trusted = keys::authorities(tls.trust.as_ref())?;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trusted.iter().cloned());
        #[expect(deprecated, reason = "ring is the provider that kube brings, and one process has room for one")]
        let provider = Arc::new(ring::default_provider());
        let algorithms = provider.signature_verification_algorithms;
        let verifier = Arc::new(Verifier { trusted, roots, algorithms, check_hostname: !tls.skip_hostname_check });
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|error| error.to_string())?
            .dangerous()
            .with_custom_certificate_verifier(verifier.clone());
        let client = tls.identity.as_ref().map(keys::client_key).transpose()?;
        let config = match &client {
            Some(ClientKey { chain, key }) => builder
                .with_client_auth_cert(chain.clone(), key.clone_key())
                .map_err(|error| format!("the client certificate and key cannot be used together: {error}"))?,
            None => builder.with_no_client_auth(),
        };
        Ok(Self { config: Arc::new(config), verifier, client })
    }

    pub fn client_config(&self) -> ClientConfig {
        (*self.config).clone()
    }

    pub async fn connect(&self, address: &Address, tcp: TcpStream) -> Result<TlsStream<TcpStream>, ClusterError> {
        let name = ServerName::try_from(address.host.clone())
            .map_err(|_| ClusterError::Unreachable(format!("{address} has no name that TLS can check")))?;
        TlsConnector::from(self.config.clone()).connect(name, tcp).await.map_err(|error| {
            explain(address, &error).unwrap_or_else(|| {
                ClusterError::Unreachable(format!("{address} hung up on the TLS handshake; that port may not use TLS"))
            })
        })
    }

    /// The same trust and identity, as librdkafka's settings.
    pub fn librdkafka_settings(&self) -> Vec<(&'static str, String)> {
        let identification = if self.verifier.check_hostname { "https" } else { "none" };
        let mut settings = vec![
            ("ssl.ca.pem", keys::certificates_as_pem(&self.verifier.trusted)),
            ("ssl.endpoint.identification.algorithm", identification.to_owned()),
        ];
        if let Some(ClientKey { chain, key }) = &self.client {
            settings.push(("ssl.certificate.pem", keys::certificates_as_pem(chain)));
            settings.push(("ssl.key.pem", keys::key_as_pem(key)));
        }
        settings
    }
}

/// Absent when the error is not one of TLS. A refused client certificate may show only on the first read.
pub fn explain(address: &Address, error: &io::Error) -> Option<ClusterError> {
    use AlertDescription::*;
    let error = error.get_ref()?.downcast_ref::<Error>()?;
    let cure = match error {
        Error::AlertReceived(
            BadCertificate | CertificateRequired | CertificateUnknown | CertificateExpired | UnknownCA,
        ) => {
            let message =
                format!("{address} wants a valid client certificate from an authority that it trusts: {error}");
            return Some(ClusterError::Denied(message));
        }
        Error::InvalidCertificate(CertificateError::UnknownIssuer | CertificateError::BadSignature) => {
            "; give the certificate of the authority that signed the broker's"
        }
        Error::InvalidCertificate(
            CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
        ) => "; use a name that the certificate lists among its subject alternative names",
        Error::InvalidMessage(_) => "; that port may not use TLS",
        _ => "",
    };
    Some(ClusterError::Unreachable(format!("TLS with {address} failed: {error}{cure}")))
}

/// Checks as Kafka's Java clients do: a certificate that is itself in the trust store needs no issuer, and the check
/// of the host name can be turned off alone.
#[derive(Debug)]
struct Verifier {
    trusted: Certificates,
    roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
    check_hostname: bool,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let parsed = ParsedCertificate::try_from(leaf)?;
        if !self.trusted.iter().any(|trusted| trusted == leaf) {
            verify_server_cert_signed_by_trust_anchor(&parsed, &self.roots, intermediates, now, self.algorithms.all)?;
        }
        if self.check_hostname {
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
