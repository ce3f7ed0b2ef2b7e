//! The server's certificate.

use std::path::Path;
use std::sync::Arc;

use drumlin_types::{Result, error};
use pgwire::api::auth::sasl::scram::ScramServerAuth;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

/// A certificate chain with its key, ready to accept connections.
#[derive(Clone)]
pub struct Tls {
    pub(crate) acceptor: TlsAcceptor,
    /// Knows the certificate's hash, to which SCRAM-SHA-256-PLUS binds a login.
    pub(crate) scram: ScramServerAuth,
}

impl Tls {
    /// Reads a certificate chain and its private key from PEM files.
    pub fn from_files(certificate: &Path, key: &Path) -> Result<Self> {
        let read = |path: &Path| {
            std::fs::read(path)
                .map_err(|cause| error!(INVALID_PARAMETER_VALUE, "cannot read {}: {cause}", path.display()))
        };
        Self::from_pem(&read(certificate)?, &read(key)?).map_err(|cause| {
            error!(
                INVALID_PARAMETER_VALUE,
                "cannot use {} with the key {}: {cause}",
                certificate.display(),
                key.display()
            )
        })
    }

    /// Makes a certificate that lasts as long as the process. It encrypts, but proves no identity.
    pub fn self_signed() -> Result<Self> {
        let make = || {
            let made = rcgen::generate_simple_self_signed(["localhost".to_owned()])?;
            Self::from_pem(made.cert.pem().as_bytes(), made.signing_key.serialize_pem().as_bytes())
        };
        make().map_err(|cause| error!(INTERNAL_ERROR, "cannot make a TLS certificate: {cause}"))
    }

    fn from_pem(certificate: &[u8], key: &[u8]) -> std::result::Result<Self, Box<dyn std::error::Error>> {
        let mut scram = ScramServerAuth::new();
        scram.configure_certificate(certificate)?;
        let chain = CertificateDer::pem_slice_iter(certificate).collect::<std::result::Result<_, _>>()?;
        let key = PrivateKeyDer::from_pem_slice(key).map_err(|cause| format!("no PEM private key ({cause})"))?;
        #[allow(deprecated, reason = "ring has no post-quantum key exchange, but it builds with Rust and cc alone")]
        let provider = Arc::new(ring::default_provider());
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, key)?;
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        Ok(Self { acceptor: TlsAcceptor::from(Arc::new(config)), scram })
    }
}
