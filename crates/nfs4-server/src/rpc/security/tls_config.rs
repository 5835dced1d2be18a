//! The TLS configuration in force, and why it refuses a client.

use std::fmt;
use std::sync::Arc;

use arc_swap::ArcSwap;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::danger::ClientCertVerifier;
use rustls::{CertificateError, Error, ServerConfig};

use super::revocation_lists::Revocations;

/// A reload replaces it.
pub(crate) type CurrentTlsConfig = Arc<ArcSwap<TlsConfig>>;

/// What one reading of the files gives.
pub(crate) struct TlsConfig {
    pub(crate) server: Arc<ServerConfig>,
    pub(super) verifier: Arc<dyn ClientCertVerifier>,
    pub(crate) revocations: Revocations,
}

impl TlsConfig {
    /// Judges a client's chain as a handshake would now.
    pub(crate) fn verify(&self, chain: &[CertificateDer<'_>]) -> Result<(), Error> {
        let Some((own, intermediates)) = chain.split_first() else {
            return Ok(());
        };
        let verified = (self.verifier).verify_client_cert(own, intermediates, UnixTime::now());
        verified.map(drop)
    }
}

/// Shows a failure of a client's TLS in words that say what to do.
pub(crate) struct TlsFailure<'a>(pub(crate) &'a Error);

impl fmt::Display for TlsFailure<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Error::InvalidCertificate(cause) = self.0 else {
            return self.0.fmt(f);
        };
        match cause {
            CertificateError::Revoked => f.write_str("its certificate is revoked"),
            CertificateError::UnknownIssuer => {
                f.write_str("its certificate is from no authority in --tls-ca")
            }
            CertificateError::UnknownRevocationStatus => f.write_str(
                "no list in --tls-crl covers its certificate; an intermediate authority must be in --tls-ca, and have a list too",
            ),
            CertificateError::ExpiredRevocationListContext { .. } => f.write_str(
                "the list in --tls-crl has expired, so every certificate is refused; make a new one, and reload",
            ),
            CertificateError::Other(other)
                if other.0.downcast_ref() == Some(&webpki::Error::UnsupportedCertVersion) =>
            {
                let advice = version_1_advice("extendedKeyUsage=clientAuth");
                write!(f, "its certificate, or one in its chain, is {advice}")
            }
            _ => self.0.fmt(f),
        }
    }
}

/// Before OpenSSL 3.2, `openssl x509 -req` makes version 1 unless it is given an extension.
pub(super) fn version_1_advice(extension: &str) -> String {
    format!(
        "of X.509 version 1; for version 3, sign it again with an extension, as in `openssl x509 -req ... -extfile <(echo {extension})`"
    )
}
