//! The TLS configuration, the Kerberos acceptor and the GSS contexts.
//!
//! [`Security`] swaps the first two atomically at a reload. The contexts are in a sharded map.

mod contexts;
mod revocation_lists;
mod tls_config;
mod tls_files;
mod x509;

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use arc_swap::{ArcSwap, ArcSwapOption};
use nfs4_export::policy::{ExportSpec, Options, Transport};
use nfs4_gss::Acceptor;
use parking_lot::Mutex;

pub(crate) use contexts::{Contexts, GssContext};
pub(crate) use tls_config::{CurrentTlsConfig, TlsConfig, TlsFailure};
pub use tls_files::{TlsFiles, check_authorities, check_certificate};

const LOADING_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Debug, thiserror::Error)]
pub enum SecurityError {
    #[error("cannot use {}: {cause}", path.display())]
    TlsFile { path: PathBuf, cause: String },
    #[error("an earlier reload still waits for the disk of the TLS files")]
    StillLoading,
    #[error("{} asks for {option}, which needs {flags}", export.display())]
    NeedsFlags {
        export: PathBuf,
        option: &'static str,
        flags: &'static str,
    },
    #[error("{} asks for Kerberos, which cannot be had: {cause}", export.display())]
    Kerberos {
        export: PathBuf,
        cause: nfs4_gss::Error,
    },
}

pub(crate) struct Security {
    tls_files: Option<TlsFiles>,
    tls: OnceLock<CurrentTlsConfig>,
    /// Held while the files are read, so that an older list cannot overtake a newer one.
    loading_tls: Mutex<()>,
    /// Present once an export has asked for Kerberos.
    acceptor: ArcSwapOption<Acceptor>,
    contexts: Contexts,
}

impl Security {
    pub(crate) fn new(tls_files: Option<TlsFiles>, max_contexts: usize) -> Self {
        Self {
            tls_files,
            tls: OnceLock::new(),
            loading_tls: Mutex::default(),
            acceptor: ArcSwapOption::empty(),
            contexts: Contexts::new(max_contexts),
        }
    }

    pub(super) fn tls_config(&self) -> Option<CurrentTlsConfig> {
        self.tls.get().cloned()
    }

    pub(super) fn acceptor(&self) -> Option<Arc<Acceptor>> {
        self.acceptor.load_full()
    }

    pub(super) fn contexts(&self) -> &Contexts {
        &self.contexts
    }

    /// Reads the certificates and checks the keytab, for a start.
    pub(crate) fn prepare(&self, exports: &[ExportSpec]) -> Result<(), SecurityError> {
        self.prepare_for(exports)?;
        self.load_tls()
    }

    /// Checks the flags and the keytab, before `exports` come into force.
    pub(super) fn prepare_for(&self, exports: &[ExportSpec]) -> Result<(), SecurityError> {
        let asking = |asks: &dyn Fn(&Options) -> bool| {
            let is_asking = |it: &&ExportSpec| it.rules.iter().any(|rule| asks(&rule.options));
            Some(exports.iter().find(is_asking)?.path.clone())
        };
        let refuse = |transport, option, flags| match asking(&|it| it.transports.names(transport)) {
            Some(export) => Err(SecurityError::NeedsFlags {
                export,
                option,
                flags,
            }),
            None => Ok(()),
        };
        let files = self.tls_files.as_ref();
        if files.is_none() {
            refuse(Transport::Tls, "xprtsec=tls", "--tls-cert and --tls-key")?;
        }
        if files.is_none_or(|files| files.authorities.is_none()) {
            let flags = "--tls-cert, --tls-key and --tls-ca";
            refuse(Transport::MutualTls, "xprtsec=mtls", flags)?;
        }
        if let Some(export) = asking(&|it| it.flavors().any(|terms| terms.flavor.is_kerberos())) {
            let failed = |cause| SecurityError::Kerberos { export, cause };
            let acceptor = Acceptor::new().map_err(failed)?;
            self.acceptor.store(Some(Arc::new(acceptor)));
        }
        Ok(())
    }

    /// After an error nothing has changed.
    pub(super) fn load_tls(&self) -> Result<(), SecurityError> {
        if let Some(files) = &self.tls_files {
            let _lock = self
                .loading_tls
                .try_lock_for(LOADING_TIMEOUT)
                .ok_or(SecurityError::StillLoading)?;
            let tls = Arc::new(files.load()?);
            let first = || Arc::new(ArcSwap::new(Arc::clone(&tls)));
            self.tls.get_or_init(first).store(tls);
        }
        Ok(())
    }
}
