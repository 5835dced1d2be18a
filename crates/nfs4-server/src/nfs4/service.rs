//! Everything that requests share. All of it is immutable or sharded.

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use nfs4_export::{Exports, MayWait, Settings};
use nfs4_state::FileKey;
use tokio::runtime::Handle;
use tokio::sync::mpsc::UnboundedSender;

use super::copies::Offloads;
use super::exports;
use crate::config::Config;
use crate::limits::ServerLimits;
use crate::metrics::Metrics;
use crate::name_service::NameService;
use crate::rpc::security::Security;
use crate::rpc::{AddressAccounts, ConnectionTable, DuplicateCache};
use crate::runtime::workers::{BlockingCalls, QueueFactory, TaskOwner, WorkerQuotas, Workers};
use crate::runtime::{clock, memory, random};
use crate::server::StartError;
use crate::state::convert;
use crate::state::host::State;
use crate::state::inode_filter::InodeFilter;
use crate::state::pins::{self, PinAccounts};
use crate::state::removed_in_grace::RemovedInGrace;
use crate::state::sweeper::{self, DescriptorSweeper};
use crate::store::{Identity, RecordWriter, StateDirectory, Store};

pub(crate) struct Service {
    pub(crate) workers: Workers,
    own_quotas: WorkerQuotas,
    /// These two are apart, so that a KDC that is down keeps no client from making a context.
    pub(crate) keytab_calls: BlockingCalls,
    pub(crate) kdc_calls: BlockingCalls,
    pub(crate) state: State,
    pub(crate) pins: Arc<PinAccounts>,
    pub(crate) removed_in_grace: RemovedInGrace,
    pub(crate) exports: Exports,
    pub(crate) disks: DescriptorSweeper,
    pub(crate) duplicates: DuplicateCache,
    pub(crate) connections: ConnectionTable,
    pub(crate) metrics: Metrics,
    pub(crate) offloads: Offloads,
    /// The files that have a write delegation.
    pub(crate) write_delegated: InodeFilter,
    pub(crate) delegated_timestamps: bool,
    pub(crate) limits: ServerLimits,
    pub(crate) accounts: AddressAccounts,
    pub(crate) names: NameService,
    pub(crate) manage_gids: bool,
    pub(crate) domain: String,
    pub(crate) security: Security,
    pub(crate) records: RecordWriter,
    pub(crate) runtime: Handle,
    pub(crate) identity: Identity,
    #[cfg(feature = "instruments")]
    pub(crate) instruments: crate::instruments::Instruments,
    /// Locked against a second server for as long as a request may run.
    _directory: StateDirectory,
}

impl Service {
    /// Also gives the thread that writes the records. `disturbed` hears of the guarded files that
    /// local programs want.
    pub(crate) fn new(
        mut config: Config,
        runtime: Handle,
        disturbed: UnboundedSender<FileKey>,
    ) -> Result<(Self, JoinHandle<()>), StartError> {
        let security = Security::new(config.tls.take(), config.limits.contexts);
        security.prepare(&config.exports)?;
        let Store {
            directory,
            identity,
            records: store,
        } = Store::open(&config.state_dir, config.external_store.take())?;
        let recorded = store.load()?;
        let mut settings = Settings::new(identity.handle_key, directory.path());
        settings.watermarks = config.watermarks;
        settings.background = config.background.clone();
        #[cfg(feature = "instruments")]
        {
            settings.hook = config.instruments.file_system.clone();
        }
        settings.on_lease_break = Some(Arc::new(move |file| {
            let _ = disturbed.send(convert::file_key(file));
        }));
        settings.descriptor_limit = config.limits.descriptors;
        let exports = Exports::new(settings)?;
        #[expect(clippy::disallowed_methods, reason = "no request is being served yet")]
        let may_wait = MayWait::here();
        exports::load_at_start(&exports, &config.exports, may_wait)?;

        let epoch = u32::from_be_bytes(random::bytes()?);
        let mut state = nfs4_state::Config::new(epoch, random::bytes()?);
        state.lease = config.lease;
        config.limits.apply_to(&mut state);
        if !config.delegations {
            state.max_delegations = 0;
        }
        state.mirror_locks = config.local_locks;
        state.defer_long_work = true;
        state.early_grace = config.early_grace;

        let (records, writer) = RecordWriter::start(store, recorded.lease, &config.background)?;
        let previous = recorded.previous_run(config.lease);
        if previous.clients.is_empty() {
            records.set_lease(config.lease);
        } else {
            tracing::info!(
                "in grace for up to {} s, while {} clients reclaim their state",
                previous.lease.as_secs(),
                previous.clients.len()
            );
            // After a second crash, clients may go by either lease.
            records.set_lease(config.lease.max(previous.lease));
        }
        let threads = exports.threads();
        let queues = QueueFactory {
            #[cfg(feature = "instruments")]
            replacement: config.instruments.job_queue,
        };
        let service = Self {
            write_delegated: InodeFilter::new(),
            names: NameService::new(&runtime, threads),
            manage_gids: config.manage_gids,
            domain: config.domain,
            security,
            delegated_timestamps: config.delegated_timestamps,
            records,
            runtime,
            workers: Workers::new(threads, config.limits.workers, queues),
            own_quotas: WorkerQuotas::new(None),
            keytab_calls: BlockingCalls::new(threads, c"kerberos"),
            kdc_calls: BlockingCalls::new(threads, c"kerberos"),
            state: State::recover(state, previous, clock::now()),
            pins: Arc::default(),
            removed_in_grace: RemovedInGrace::default(),
            disks: DescriptorSweeper::new(threads),
            exports,
            duplicates: DuplicateCache::new(),
            connections: ConnectionTable::default(),
            metrics: Metrics::new(config.metrics),
            offloads: Offloads::new(config.limits.copies),
            identity,
            #[cfg(feature = "instruments")]
            instruments: config.instruments,
            limits: config.limits,
            accounts: AddressAccounts::default(),
            _directory: directory,
        };
        Ok((service, writer))
    }

    /// Works on any thread, and ends early when the server stops.
    pub(crate) async fn sleep(&self, duration: Duration) {
        let _ = self
            .runtime
            .spawn(async move { tokio::time::sleep(duration).await })
            .await;
    }

    /// The work that no request does. What may wait for a disk is left to other threads.
    pub(crate) fn tick(self: &Arc<Self>) {
        self.workers.tick(&self.exports);
        let is_short = memory::is_short();
        #[cfg(feature = "instruments")]
        let is_short = self.instruments.is_memory_short().unwrap_or(is_short);
        self.state.set_memory_pressure(is_short);
        self.state.tick(clock::now());
        self.removed_in_grace.sweep(&self.state);
        sweeper::sweep(self);
        pins::shortage::review(self);
        self.duplicates.expire();
        self.security.contexts.expire();
        self.names.forget_old_answers();
    }
}

impl TaskOwner for Service {
    fn workers(&self) -> &Workers {
        &self.workers
    }

    fn quotas(&self) -> &WorkerQuotas {
        &self.own_quotas
    }
}
