//! The server's certificate.

use std::path::Path;
use std::sync::Arc;

use belay_engine::{Error, Result};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

#[derive(Clone)]
pub struct Tls(pub(crate) TlsAcceptor);

impl Tls {
    /// Both are PEM files: the chain with the server's own certificate first, and its private key.
    pub fn load(chain: &Path, key: &Path) -> Result<Tls> {
        let failed = |path: &Path, error: &dyn std::fmt::Display| {
            let hint = "give `--tls-cert` a PEM certificate chain, and `--tls-key` its PEM private key";
            Error::refused(format!("cannot use {}: {error}", path.display()), hint)
        };
        let certificates = CertificateDer::pem_file_iter(chain)
            .and_then(Iterator::collect::<std::result::Result<Vec<_>, _>>);
        let certificates = certificates.map_err(|error| failed(chain, &error))?;
        let secret = PrivateKeyDer::from_pem_file(key).map_err(|error| failed(key, &error))?;
        let builder = ServerConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
            .with_safe_default_protocol_versions();
        let config =
            builder.and_then(|builder| builder.with_no_client_auth().with_single_cert(certificates, secret));
        Ok(Tls(Arc::new(config.map_err(|error| failed(chain, &error))?).into()))
    }
}
