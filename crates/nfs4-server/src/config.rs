//! What to serve, and how.

use std::path::PathBuf;
use std::time::Duration;

use nfs4_export::policy::ExportSpec;
use nfs4_export::{BackgroundTasks, PermissionGroups, Watermarks};

use crate::audit::AuditSettings;
use crate::limits::ServerLimits;
use crate::rpc::security::{Security, SecurityError, TlsFiles};
use crate::store::ExternalStore;

#[non_exhaustive]
pub struct Config {
    /// The server starts if it can serve at least one of these, or if there are none.
    pub exports: Vec<ExportSpec>,
    /// Created if it is missing.
    pub state_dir: PathBuf,
    /// Keeps the identity and the records outside `state_dir`, which the caller must have locked.
    pub external_store: Option<ExternalStore>,
    pub lease: Duration,
    pub delegations: bool,
    /// Whether files are delegated even if that can fail a local program's open.
    pub force_delegations: bool,
    /// For a process that gives up `CAP_SYS_ADMIN` before the start, which otherwise makes them.
    pub permission_groups: Option<PermissionGroups>,
    /// Whether a delegation's holder may keep the file's times (RFC 9754). Linux then loses
    /// times that a program sets.
    pub delegated_timestamps: bool,
    /// Whether byte-range locks and local `fcntl` locks exclude each other.
    pub local_locks: bool,
    /// Whether a known user's groups come from the name service, and not from the client.
    pub manage_gids: bool,
    /// Whether operations are counted for [`Admin::metrics`](crate::admin::Admin::metrics).
    pub metrics: bool,
    pub audit: Option<AuditSettings>,
    /// The domain in `user@domain`.
    pub domain: String,
    pub tls: Option<TlsFiles>,
    pub watermarks: Watermarks,
    pub limits: ServerLimits,
    /// Where the server's background tasks report that they are stuck, or have failed.
    pub background: BackgroundTasks,
    #[cfg(feature = "instruments")]
    pub instruments: crate::instruments::Instruments,
}

impl Config {
    pub fn new(
        exports: impl IntoIterator<Item = ExportSpec>,
        state_dir: impl Into<PathBuf>,
    ) -> Self {
        Self {
            exports: exports.into_iter().collect(),
            state_dir: state_dir.into(),
            external_store: None,
            lease: Duration::from_secs(90),
            delegations: true,
            force_delegations: false,
            permission_groups: None,
            delegated_timestamps: false,
            local_locks: true,
            manage_gids: false,
            metrics: false,
            audit: None,
            domain: "localdomain".into(),
            tls: None,
            watermarks: Watermarks::default(),
            limits: ServerLimits::default(),
            background: BackgroundTasks::default(),
            #[cfg(feature = "instruments")]
            instruments: crate::instruments::Instruments::default(),
        }
    }

    /// Checks the certificates and the keytab as a start would, and touches no export.
    pub fn check_security(&self) -> Result<(), SecurityError> {
        Security::new(self.tls.clone(), self.limits.contexts).prepare(&self.exports)
    }
}
