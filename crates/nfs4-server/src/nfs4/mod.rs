//! The NFSv4 program, which the RPC layer calls through `program.rs`.
//!
//! `compound` runs a request's operations in order, and `ops` has one file for each. [`Service`]
//! owns the parts that operations share. It has no lock: each part is immutable, sharded or locks
//! itself, and is given only the parts that it uses. Start at `compound/mod.rs`.

mod attributes;
mod compound;
mod copies;
pub(crate) mod effects;
pub(crate) mod exports;
mod mounts;
mod ops;
mod program;

use std::sync::Arc;
use std::time::Instant;

use nfs4_export::policy::ExportSpec;
use nfs4_export::{BackgroundTasks, Handle, MayWait, SetupError};
use nfs4_state::ClientId;

use crate::audit::AuditLog;
use crate::limits::ServerLimits;
use crate::metrics::Metrics;
use crate::name_service::NameService;
use crate::rate_limits::RateLimiter;
use crate::runtime::workers::BlockingCalls;
use crate::runtime::{clock, memory};
use crate::state::{
    Backend, DescriptorSweeper, InodeFilter, LockMirror, PinAccounts, RemovedInGrace, SeenChanges,
};
use crate::store::RecordWriter;
use copies::Copies;
use effects::Effects;
use mounts::MountAttempts;

/// The tag of a COMPOUND that only checks whether the server answers. A refusal of its PUTROOTFH is
/// an answer too, and is not logged.
pub const PROBE_TAG: &[u8] = b"nfs4d probe";

pub(crate) struct Service {
    settings: ServiceSettings,
    kdc_calls: BlockingCalls,
    names: NameService,
    audit: Option<AuditLog>,
    mounts: MountAttempts,
    metrics: Arc<Metrics>,
    rate_limiter: Arc<RateLimiter>,
    pins: Arc<PinAccounts>,
    removed_in_grace: RemovedInGrace,
    /// The files that have a write delegation.
    write_delegated: InodeFilter,
    seen_changes: SeenChanges,
    copies: Arc<Copies>,
    mirror: Arc<LockMirror>,
    sweeper: Arc<DescriptorSweeper>,
    /// Dropped last, since the other parts hold files of its exports.
    backend: Arc<Backend>,
}

/// The part of the configuration that operations read.
pub(crate) struct ServiceSettings {
    pub(crate) limits: ServerLimits,
    pub(crate) delegated_timestamps: bool,
    pub(crate) manage_gids: bool,
    pub(crate) metrics: bool,
    pub(crate) domain: String,
    pub(crate) server_id: [u8; 16],
    #[cfg(feature = "instruments")]
    pub(crate) instruments: crate::instruments::Instruments,
}

impl Service {
    pub(crate) fn new(
        backend: Arc<Backend>,
        exports: &[ExportSpec],
        settings: ServiceSettings,
        audit: Option<AuditLog>,
    ) -> Self {
        let threads = backend.exports.threads();
        let rate_limiter = Arc::new(RateLimiter::new(Arc::clone(&backend), exports));
        let sweeper = Arc::new(DescriptorSweeper::new(Arc::clone(&backend)));
        let metrics = Arc::new(Metrics::new(settings.metrics));
        let copies = Copies::new(
            Arc::clone(&backend),
            Arc::clone(&metrics),
            Arc::clone(&rate_limiter),
            settings.limits.copies,
        );
        Self {
            kdc_calls: BlockingCalls::new(threads, c"kerberos"),
            names: NameService::new(backend.workers().network(), threads),
            audit,
            mounts: MountAttempts::new(),
            metrics,
            pins: Arc::default(),
            removed_in_grace: RemovedInGrace::default(),
            write_delegated: InodeFilter::new(),
            seen_changes: SeenChanges::new(),
            copies: Arc::new(copies),
            mirror: Arc::new(LockMirror::new(Arc::clone(&sweeper), Arc::clone(&backend))),
            rate_limiter,
            sweeper,
            settings,
            backend,
        }
    }

    pub(crate) fn backend(&self) -> &Arc<Backend> {
        &self.backend
    }

    pub(crate) fn metrics(&self) -> &Metrics {
        &self.metrics
    }

    pub(crate) fn audit(&self) -> Option<&AuditLog> {
        self.audit.as_ref()
    }

    pub(crate) fn running_copies(&self) -> Vec<(ClientId, [Handle; 2])> {
        self.copies.running()
    }

    pub(crate) fn rate_limiter(&self) -> &RateLimiter {
        &self.rate_limiter
    }

    /// Makes the part that carries out the state manager's effects.
    pub(crate) fn effects(&self, records: RecordWriter, background: BackgroundTasks) -> Effects {
        let (backend, mirror) = (Arc::clone(&self.backend), Arc::clone(&self.mirror));
        Effects::new(records, mirror, background, backend)
    }

    /// Returns the exports that cannot be served.
    pub(crate) fn reload(&self, specs: &[ExportSpec], may_wait: MayWait) -> Vec<SetupError> {
        self.names.forget_users();
        // Before, while the counted exports can still be named; after, to forget those that have gone.
        self.metrics.settle_exports(&self.backend.exports);
        let skipped = exports::reload(&self.backend, &self.sweeper, specs, may_wait);
        self.metrics.settle_exports(&self.backend.exports);
        self.rate_limiter.note_exports(specs);
        skipped
    }

    /// The work that no request does, once a second. It leaves disk waits to other threads.
    pub(crate) fn tick(&self) {
        let Backend { state, exports, .. } = &*self.backend;
        self.backend.workers().tick(exports);
        let is_short = memory::is_short();
        #[cfg(feature = "instruments")]
        let is_short = (self.settings.instruments.is_memory_short()).unwrap_or(is_short);
        state.set_memory_pressure(is_short);
        state.tick(clock::now());
        self.removed_in_grace.sweep(state);
        self.backend.recall_removed_directories();
        self.sweeper.sweep();
        self.pins.review(state, exports);
        self.names.forget_old_answers();
        self.audit.iter().for_each(AuditLog::tick);
        self.metrics.samples().stop_abandoned(Instant::now());
        self.rate_limiter.tick();
    }
}
