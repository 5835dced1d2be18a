//! Inspecting and controlling a running server, through [`Admin`]. Every call may block its thread.
//!
//! Only the health checks and the look-ups of paths have locks here. `report.rs` has the results.

pub mod activity;
mod audit_log;
mod client_choice;
mod clients;
mod exposition;
mod health;
mod listings;
mod path_filter;
mod paths;
mod problems;
pub mod rate_limits;
mod release;
pub mod report;
mod selection;

use std::net::SocketAddr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use futures_lite::future;
use nfs4_export::policy::ExportSpec;
use nfs4_export::{MayWait, SetupError};
use nfs4_state::ClientId;

use crate::nfs4::Service;
use crate::rpc::RpcServer;
use crate::rpc::security::SecurityError;
use crate::runtime::Escaped;
use crate::runtime::workers::Task;
use crate::state::Backend;
pub use clients::EvictError;
use health::Checks;
use listings::Listings;
use path_filter::PathLookups;
pub use path_filter::{PathError, PathFilter, TypedPath};
use report::{Delegation, ExportHealth, Lock, Open, Summary};

const DEFAULT_HEALTH_TIMEOUT: Duration = Duration::from_secs(5);

/// Keeps the server's files open, and its state directory locked, until it is dropped.
pub struct Admin {
    rpc: Arc<RpcServer>,
    service: Arc<Service>,
    addresses: Vec<SocketAddr>,
    started: Instant,
    checks: Checks,
    path_deadlines: paths::Deadlines,
    health_timeout: Duration,
    lookups: PathLookups,
}

impl Admin {
    pub(crate) fn new(
        rpc: Arc<RpcServer>,
        service: Arc<Service>,
        addresses: Vec<SocketAddr>,
    ) -> Self {
        Self {
            lookups: PathLookups::new(&service.backend().exports),
            rpc,
            service,
            addresses,
            started: Instant::now(),
            checks: Checks::default(),
            path_deadlines: paths::Deadlines::default(),
            health_timeout: DEFAULT_HEALTH_TIMEOUT,
        }
    }

    /// Sets how long a file system may take to answer before reports call it hung.
    #[must_use]
    pub fn with_health_timeout(mut self, timeout: Duration) -> Self {
        self.health_timeout = timeout;
        self
    }

    fn backend(&self) -> &Arc<Backend> {
        self.service.backend()
    }

    /// Puts on disk what clients have written so far.
    pub fn flush(&self) -> Result<(), nfs4_export::Error> {
        let flushes = self.backend().exports.flush_all();
        flushes.into_iter().try_for_each(|flush| flush.wait())
    }

    /// Whether every call to a file system that is running now ends in time.
    pub fn calls_end_within(&self, timeout: Duration) -> bool {
        self.backend().exports.threads().jobs_end_within(timeout)
    }

    /// Waits for no disk.
    pub fn summary(&self) -> Summary {
        let Backend { state, exports, .. } = &**self.backend();
        let (counts, served) = (state.clients().counts(), exports.served());
        Summary {
            version: env!("CARGO_PKG_VERSION").into(),
            pid: std::process::id(),
            address: self.addresses[0],
            addresses: self.addresses.clone(),
            uptime_seconds: self.started.elapsed().as_secs(),
            lease_seconds: state.config().lease.as_secs(),
            grace: state.in_grace(),
            exports: served.iter().map(|it| show_path(&it.spec.path)).collect(),
            connections: self.rpc.connection_count(),
            clients: counts.clients,
            sessions: counts.sessions,
            opens: counts.opens,
            lock_stateids: counts.lock_stateids,
            delegations: counts.delegations,
            descriptors: exports.open_descriptors(),
            unwritten_bytes: exports.all_unwritten_bytes(),
            awaited: self.awaited(),
            problems: self.problems(),
        }
    }

    /// Resolves a path's symlinks. It waits for no more than a few seconds.
    pub fn filter(&self, path: &TypedPath) -> Result<PathFilter, PathError> {
        self.lookups.filter(&self.backend().exports, path)
    }

    pub fn opens(&self, filter: Option<&PathFilter>) -> Vec<Open> {
        Listings::new(self, filter).opens()
    }

    /// For each file, the held locks and then the waiting requests in their order.
    pub fn locks(&self, filter: Option<&PathFilter>) -> Vec<Lock> {
        Listings::new(self, filter).locks()
    }

    pub fn delegations(&self, filter: Option<&PathFilter>) -> Vec<Delegation> {
        Listings::new(self, filter).delegations()
    }

    /// In the OpenMetrics text format.
    pub fn metrics(&self) -> String {
        exposition::expose(
            self.service.metrics(),
            &self.backend().exports,
            self.summary(),
        )
    }

    /// Checks every export. A check that takes longer than `timeout` has failed.
    pub fn health(&self, timeout: Duration) -> Vec<ExportHealth> {
        let exports = &self.backend().exports;
        let mut health = self.checks.run(exports, timeout);
        let unavailable = exports.unavailable().into_iter();
        health.extend(unavailable.map(|export| ExportHealth {
            path: show_path(&export.path),
            failure: Some(Escaped(export.reason.as_bytes()).to_string()),
        }));
        health
    }

    /// Whether the threads that never wait for a disk (network and general pool) still run tasks.
    pub fn responds_within(&self, timeout: Duration) -> bool {
        let (answer, answered) = mpsc::channel();
        Task::start(Arc::clone(self.backend()), |task| async move {
            task.control().sleep(Duration::from_millis(1)).await;
            // Yields, so that a worker runs the rest even if the sleep has already ended.
            future::yield_now().await;
            let _ = answer.send(());
        });
        answered.recv_timeout(timeout).is_ok()
    }

    /// Reads the TLS files again, and closes the connections whose certificates are revoked.
    pub fn reload_tls(&self) -> Result<(), SecurityError> {
        self.rpc.reload_tls()
    }

    /// Says that a revocation list has expired, or soon will.
    pub fn tls_warning(&self) -> Option<String> {
        self.rpc.tls_warning()
    }

    /// Serves `exports` from now on, with every connection and all state intact. Returns the ones
    /// that cannot be served. It may wait for each exported disk.
    pub fn reload(&self, exports: &[ExportSpec]) -> Result<Vec<SetupError>, SecurityError> {
        #[expect(
            clippy::disallowed_methods,
            reason = "an administrator's request has a thread of its own"
        )]
        let may_wait = MayWait::here();
        self.rpc.reload_security(exports)?;
        Ok(self.service.reload(exports, may_wait))
    }
}

fn show_id(client: ClientId) -> String {
    format!("{:016x}", client.0)
}

fn show_path(path: &Path) -> String {
    Escaped(path.as_os_str().as_bytes()).to_string()
}
