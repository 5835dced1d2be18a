//! Opening the state directory and the exports, and making the server's parts from them.

use std::sync::Arc;
use std::thread::JoinHandle;

use nfs4_export::{Exports, MayWait, PermissionGroups, Settings};
use nfs4_state::FileKey;
use tokio::runtime::Handle;
use tokio::sync::mpsc::UnboundedSender;

use super::StartError;
use crate::audit::AuditLog;
use crate::config::Config;
use crate::nfs4::effects::{Effects, grace};
use crate::nfs4::{Service, ServiceSettings, exports};
use crate::rpc::RpcServer;
use crate::rpc::security::Security;
use crate::runtime::workers::{QueueFactory, WorkerQuotas, Workers};
use crate::runtime::{clock, random};
use crate::state::{Backend, State, convert};
use crate::store::{Previous, RecordWriter, Store};

/// The state directory stays locked until the last user of the `Backend` has been dropped.
#[derive(Clone)]
pub(super) struct Parts {
    pub(super) rpc: Arc<RpcServer>,
    pub(super) effects: Arc<Effects>,
    pub(super) service: Arc<Service>,
}

impl Parts {
    /// Also returns the thread that writes the client records. `report_break` is sent the files
    /// whose kernel leases break.
    pub(super) fn new(
        mut config: Config,
        runtime: Handle,
        report_break: UnboundedSender<FileKey>,
    ) -> Result<(Self, JoinHandle<()>), StartError> {
        let security = Security::new(config.tls.take(), config.limits.contexts);
        security.prepare(&config.exports)?;
        let start_audit = |settings| AuditLog::start(settings, &config.background);
        let audit = config.audit.take().map(start_audit).transpose()?;
        let store = Store::open(&config.state_dir, config.external_store.take())?;
        let (directory, identity, store) = (store.directory, store.identity, store.records);
        let recorded = store.load()?;
        let mut settings = Settings::new(identity.handle_key, directory.path());
        settings.index_all_names = audit.is_some();
        settings.watermarks = config.watermarks;
        settings.background = config.background.clone();
        #[cfg(feature = "instruments")]
        {
            settings.hook = config.instruments.file_system.clone();
        }
        settings.on_lease_break = Some(Arc::new(move |file| {
            let _ = report_break.send(convert::file_key(file));
        }));
        settings.descriptor_limit = config.limits.descriptors;
        let groups = config.permission_groups.take();
        settings.permission_groups = groups.or_else(|| PermissionGroups::new().ok());
        settings.leases_may_fail_opens = config.force_delegations;
        let exports = Exports::new(settings)?;
        #[expect(clippy::disallowed_methods, reason = "no request is being served yet")]
        let may_wait = MayWait::here();
        exports::load_at_start(&exports, &config.exports, may_wait)?;
        if config.delegations && !exports.abilities().hold_opens {
            let consequence = match config.force_delegations {
                true => "programs such as tar can fail on a delegated file",
                false => "no file is delegated; --force-delegations changes that",
            };
            tracing::info!(
                "local programs cannot be made to wait for a recall, which takes CAP_SYS_ADMIN at the start, so {consequence}"
            );
        }

        let epoch = u32::from_be_bytes(random::bytes()?);
        let mut state = nfs4_state::Config::new(epoch, random::bytes()?);
        state.lease = config.lease;
        config.limits.apply_to(&mut state);
        if !config.delegations {
            state.max_delegations = 0;
        }
        state.mirror_locks = config.local_locks;
        state.defer_long_work = true;
        state.early_grace = true;

        let (previous, updater) = recorded.take_over(store, config.lease)?;
        let Previous {
            run: previous,
            was_planned,
            stored_lease,
        } = previous;
        let (records, writer) = RecordWriter::start(updater, stored_lease, &config.background)?;
        records.set_lease(match previous.clients.is_empty() {
            true => config.lease,
            // After a second crash, clients may still assume either lease time.
            false => config.lease.max(previous.lease),
        });
        let grace_period = previous.lease;
        let threads = exports.threads();
        let queues = QueueFactory {
            #[cfg(feature = "instruments")]
            replacement: config.instruments.job_queue,
        };
        let (limits, lease) = (config.limits.clone(), config.lease);
        let workers = Arc::new(Workers::new(threads, runtime, limits.workers, queues));
        let rpc = RpcServer::new(Arc::clone(&workers), threads, security, limits, lease);
        let state = State::recover(state, previous, clock::now());
        grace::report_start(&state, grace_period, was_planned);
        let settings = ServiceSettings {
            limits: config.limits,
            delegated_timestamps: config.delegated_timestamps,
            manage_gids: config.manage_gids,
            metrics: config.metrics,
            domain: config.domain,
            server_id: identity.server_id,
            #[cfg(feature = "instruments")]
            instruments: config.instruments,
        };
        let backend = Backend::new(WorkerQuotas::new(workers, None), state, exports, directory);
        let service = Service::new(Arc::new(backend), &config.exports, settings, audit);
        let parts = Self {
            rpc: Arc::new(rpc),
            effects: Arc::new(service.effects(records, config.background)),
            service: Arc::new(service),
        };
        Ok((parts, writer))
    }
}
