//! The server's certificate, its key, and the authorities that vouch for clients.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};

use super::SecurityError;

/// All are PEM files.
#[derive(Clone, Debug)]
pub struct TlsFiles {
    /// The server's certificate, then any intermediate ones.
    pub certificates: PathBuf,
    pub key: PathBuf,
    pub authorities: Option<PathBuf>,
}

impl TlsFiles {
    /// TLS 1.3 and the ALPN name `sunrpc`, as RFC 9289 section 5 requires.
    pub(super) fn load(&self) -> Result<ServerConfig, SecurityError> {
        #[allow(
            deprecated,
            reason = "it lacks post-quantum key exchange, but builds in a fraction of the time"
        )]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let verifier = match &self.authorities {
            None => WebPkiClientVerifier::no_client_auth(),
            Some(path) => {
                let (roots, provider) = (roots(path)?.into(), Arc::clone(&provider));
                let builder = WebPkiClientVerifier::builder_with_provider(roots, provider);
                // Each export says whether it takes a client that has no certificate.
                let verifier = builder.allow_unauthenticated().build();
                verifier.map_err(file_error(path))?
            }
        };
        let chain = certificates(&self.certificates)?;
        let key = PrivateKeyDer::from_pem_file(&self.key).map_err(file_error(&self.key))?;
        let made = ServerConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&rustls::version::TLS13])
            .map(|builder| builder.with_client_cert_verifier(verifier))
            .and_then(|builder| builder.with_single_cert(chain, key));
        let mut config = made.map_err(|error| match error {
            rustls::Error::InconsistentKeys(_) => file_error(&self.key)(format!(
                "it is not the key of {}",
                self.certificates.display()
            )),
            rustls::Error::InvalidCertificate(_) => file_error(&self.certificates)(error),
            _ => file_error(&self.key)(error),
        })?;
        config.alpn_protocols = vec![b"sunrpc".into()];
        // A resumed session would not show its certificate again.
        config.send_tls13_tickets = 0;
        Ok(config)
    }
}

/// Checks that the file holds usable certificates of authorities.
pub fn check_authorities(path: &Path) -> Result<(), SecurityError> {
    roots(path).map(drop)
}

/// Checks that both files can be read, and belong together.
pub fn check_certificate(chain: &Path, key: &Path) -> Result<(), SecurityError> {
    let files = TlsFiles {
        certificates: chain.into(),
        key: key.into(),
        authorities: None,
    };
    files.load().map(drop)
}

fn roots(path: &Path) -> Result<RootCertStore, SecurityError> {
    let mut roots = RootCertStore::empty();
    for authority in certificates(path)? {
        roots.add(authority).map_err(file_error(path))?;
    }
    Ok(roots)
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, SecurityError> {
    let found: Vec<_> = CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect)
        .map_err(file_error(path))?;
    if found.is_empty() {
        return Err(file_error(path)("it holds no certificate in PEM form"));
    }
    Ok(found)
}

fn file_error<E: Display>(path: &Path) -> impl Fn(E) -> SecurityError {
    move |cause| SecurityError::TlsFile {
        path: path.into(),
        cause: cause.to_string(),
    }
}
