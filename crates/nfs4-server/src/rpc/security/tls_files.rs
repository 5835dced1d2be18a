//! The server's certificate, its key, the authorities that vouch for clients, and their revocations.

use std::fmt::Display;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use rustls::{RootCertStore, ServerConfig};

use super::revocation_lists::Revocations;
use super::tls_config::{TlsConfig, version_1_advice};
use super::x509::{CertificateFields, show_name};
use super::{SecurityError, revocation_lists};

/// All are PEM files, but a revocation list may be in DER too.
#[derive(Clone, Debug)]
pub struct TlsFiles {
    /// The server's certificate, then any intermediate ones.
    pub certificates: PathBuf,
    pub key: PathBuf,
    pub authorities: Option<PathBuf>,
    /// One from each of the authorities.
    pub revocation_lists: Option<PathBuf>,
}

impl TlsFiles {
    /// TLS 1.3 and the ALPN name `sunrpc`, as RFC 9289 section 5 requires.
    pub(super) fn load(&self) -> Result<TlsConfig, SecurityError> {
        #[allow(
            deprecated,
            reason = "it lacks post-quantum key exchange, but builds in a fraction of the time"
        )]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let (verifier, revocations) = self.verifier(&provider)?;
        let chain = certificates(&self.certificates)?;
        if CertificateFields::of(&chain[0]).is_ok_and(|it| it.is_version_1) {
            let advice = version_1_advice("subjectAltName=DNS:HOST");
            return Err(file_error(&self.certificates)(format!("it is {advice}")));
        }
        warn_of_version_1(&self.certificates, &chain[1..]);
        let key = PrivateKeyDer::from_pem_file(&self.key).map_err(file_error(&self.key))?;
        let made = ServerConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&rustls::version::TLS13])
            .map(|builder| builder.with_client_cert_verifier(Arc::clone(&verifier)))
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
        config.session_storage = Arc::new(NoServerSessionStorage {});
        let server = Arc::new(config);
        revocations.log_expiry();
        Ok(TlsConfig {
            server,
            verifier,
            revocations,
        })
    }

    /// Fails where a start would. Says if a revocation list has expired, or soon will.
    pub fn check(&self) -> Result<Option<String>, SecurityError> {
        Ok(self.load()?.revocations.warning())
    }

    fn verifier(
        &self,
        provider: &Arc<CryptoProvider>,
    ) -> Result<(Arc<dyn ClientCertVerifier>, Revocations), SecurityError> {
        let mut revocations = Revocations::default();
        let Some(path) = &self.authorities else {
            return Ok((WebPkiClientVerifier::no_client_auth(), revocations));
        };
        let authorities = certificates(path)?;
        let roots = roots(path, &authorities)?.into();
        warn_of_version_1(path, &authorities);
        let mut builder = WebPkiClientVerifier::builder_with_provider(roots, Arc::clone(provider));
        if let Some(path) = &self.revocation_lists {
            let contents = fs::read(path).map_err(file_error(path))?;
            let algorithms = provider.signature_verification_algorithms;
            let lists = revocation_lists::parse(contents, &authorities, algorithms);
            let (lists, parsed) = lists.map_err(file_error(path))?;
            revocations = parsed;
            builder = builder.with_crls(lists).enforce_revocation_expiration();
        }
        // Each export says whether it takes a client that has no certificate.
        let verifier = builder.allow_unauthenticated().build();
        Ok((verifier.map_err(file_error(path))?, revocations))
    }
}

/// Checks that the file holds usable certificates of authorities.
pub fn check_authorities(path: &Path) -> Result<(), SecurityError> {
    roots(path, &certificates(path)?).map(drop)
}

/// Checks that both files can be read, and belong together.
pub fn check_certificate(chain: &Path, key: &Path) -> Result<(), SecurityError> {
    let files = TlsFiles {
        certificates: chain.into(),
        key: key.into(),
        authorities: None,
        revocation_lists: None,
    };
    files.load().map(drop)
}

/// rustls takes such an authority on trust, but no peer takes it in the middle of a chain.
fn warn_of_version_1(path: &Path, authorities: &[CertificateDer<'_>]) {
    let all = authorities.iter().flat_map(|it| CertificateFields::of(it));
    for authority in all.filter(|it| it.is_version_1) {
        tracing::warn!(
            "{}: peers may refuse the authority {}, whose certificate is {}",
            path.display(),
            show_name(authority.subject),
            version_1_advice("basicConstraints=critical,CA:TRUE")
        );
    }
}

fn roots(path: &Path, authorities: &[CertificateDer<'_>]) -> Result<RootCertStore, SecurityError> {
    let mut roots = RootCertStore::empty();
    for authority in authorities {
        roots.add(authority.clone()).map_err(file_error(path))?;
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
