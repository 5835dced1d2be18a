//! Limits on bytes and operations a second, from the exports' options and from an administrator.
//!
//! A request within its limits takes no lock but a shard's of `limiters.rs`. One that is over a limit
//! waits in a task on the network threads. Start at [`RateLimiter::charge`].

mod limiter;
mod limiters;
mod table;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use arc_swap::ArcSwap;
use nfs4_export::Handle;
use nfs4_export::policy::{ExportSpec, Peer, Rate, Unit};
use parking_lot::Mutex;
use smallvec::SmallVec;

use crate::metrics::Origin;
use crate::state::{Backend, convert};
use crate::store::StoreError;
use limiters::{LimiterKey, Limiters, Shortfall, Stream};
use table::Table;

pub(crate) use table::{Change, Rates, Subject};

/// How often a request that waits looks for a change of the limits, or a recall.
const REVIEW_INTERVAL: Duration = Duration::from_millis(250);

pub(crate) struct RateLimiter {
    backend: Arc<Backend>,
    /// All that a request reads while there is no limit.
    has_limits: AtomicBool,
    table: ArcSwap<Table>,
    /// Whether an export has a limit among its options. Locked during each change.
    has_options: Mutex<bool>,
    /// Apart from `has_options`, so that a hung state directory keeps no change from taking effect.
    saving: Mutex<()>,
    limiters: Limiters,
}

/// Who uses what.
pub(crate) struct Usage {
    pub(crate) origin: Origin,
    pub(crate) peer: Peer,
    pub(crate) file: Handle,
    /// The export that a copy reads from.
    pub(crate) source_export: Option<u64>,
    pub(crate) unit: Unit,
}

type Keys = SmallVec<[LimiterKey; 6]>;

impl RateLimiter {
    /// Reads the limits that were set in an earlier run.
    pub(crate) fn new(backend: Arc<Backend>, exports: &[ExportSpec]) -> Self {
        let limiter = Self {
            table: ArcSwap::from_pointee(load(&backend)),
            backend,
            has_limits: AtomicBool::new(false),
            has_options: Mutex::new(false),
            saving: Mutex::new(()),
            limiters: Limiters::default(),
        };
        limiter.note_exports(exports);
        limiter
    }

    #[inline]
    pub(crate) fn has_limits(&self) -> bool {
        self.has_limits.load(SeqCst)
    }

    /// Follows each load of the exports.
    pub(crate) fn note_exports(&self, exports: &[ExportSpec]) {
        let mut has_options = self.has_options.lock();
        *has_options = exports.iter().any(ExportSpec::has_rate_limits);
        self.note_change(*has_options);
    }

    fn note_change(&self, has_options: bool) {
        self.has_limits
            .store(has_options || !self.table.load().is_empty(), SeqCst);
    }

    pub(crate) fn limits(&self) -> Vec<(Subject, Rates)> {
        self.table.load().limits().collect()
    }

    /// The change is in force even if it cannot be saved, since a full disk is a reason for a limit.
    pub(crate) fn change(&self, subject: Subject, changes: &[Change]) -> Result<(), StoreError> {
        {
            let has_options = self.has_options.lock();
            let mut table = Table::clone(&self.table.load());
            table.change(subject, changes);
            self.table.store(Arc::new(table));
            self.note_change(*has_options);
        }
        let _one_at_a_time = self.saving.lock();
        self.backend
            .directory
            .replace(table::FILE, &self.table.load().to_bytes())
    }

    pub(crate) fn tick(&self) {
        self.limiters.forget_unused();
    }

    pub(crate) fn covers(&self, usage: &Usage) -> bool {
        !self.keys(usage).is_empty()
    }

    /// Counts a use. If that is over a limit, it returns the wait, which needs a tokio runtime.
    pub(crate) fn charge(
        self: &Arc<Self>,
        usage: Usage,
        amount: u64,
    ) -> Option<impl Future<Output = ()> + Send + use<>> {
        let mut keys = self.keys(&usage);
        let mut shortfall = self.take(&usage, &keys, amount);
        let this = shortfall.is_some().then(|| Arc::clone(self))?;
        Some(async move {
            while let Some(missing) = shortfall.take() {
                tokio::select! {
                    biased;
                    () = missing.wait() => {}
                    () = this.review_until_change(&usage, &keys) => {
                        keys = this.keys(&usage);
                        shortfall = this.take(&usage, &keys, amount);
                    }
                }
            }
        })
    }

    async fn review_until_change(&self, usage: &Usage, keys: &Keys) {
        loop {
            tokio::time::sleep(REVIEW_INTERVAL).await;
            if self.keys(usage) != *keys || self.is_exempt(usage) {
                return;
            }
        }
    }

    /// A client writes its data before it returns a recalled delegation, and those WRITEs need slots
    /// that its others hold. Another user waits meanwhile, and after a lease the delegation is revoked.
    fn is_exempt(&self, usage: &Usage) -> bool {
        let (delegations, file) = (
            self.backend.state.delegations(),
            convert::file_key(usage.file.key()),
        );
        usage
            .origin
            .client
            .is_some_and(|it| delegations.is_late_to_return(it))
            || (delegations.is_delegated(file) && !delegations.recalled(file).is_empty())
    }

    fn keys(&self, usage: &Usage) -> Keys {
        let (uid, address, unit) = (usage.origin.user(), usage.origin.address, usage.unit);
        let mut keys = Keys::new();
        let mut add = |rate: Option<Rate>, uid, address, export| {
            let key = rate.map(|rate| LimiterKey {
                uid,
                address,
                export,
                rate,
            });
            keys.extend(key.filter(|it| !keys.contains(it)));
        };
        let table = self.table.load();
        add(table.of_user(uid, unit), Some(uid), None, None);
        add(table.of_client(address, unit), None, Some(address), None);
        for id in usage
            .source_export
            .into_iter()
            .chain([usage.file.export_id()])
        {
            self.backend.exports.with_spec(id, |spec| {
                let Some(spec) = spec else { return };
                let export = Some(id);
                add(
                    table.of_export(spec.path.as_os_str(), unit),
                    None,
                    None,
                    export,
                );
                if let Some(options) = spec.rule_for(&usage.peer).map(|it| &it.rate_limits) {
                    add(options.of_user(uid, unit), Some(uid), None, export);
                    add(options.of_each_client(unit), None, Some(address), export);
                    add(options.of_export(unit), None, None, export);
                }
            });
        }
        keys
    }

    fn take(&self, usage: &Usage, keys: &Keys, amount: u64) -> Option<Shortfall> {
        let stream = Stream {
            uid: usage.origin.user(),
            address: usage.origin.address,
            export: usage.file.export_id(),
            unit: usage.unit,
        };
        let shortfall = self
            .limiters
            .take(keys, stream, limiter::counts(usage.unit, amount));
        shortfall.filter(|_| !self.is_exempt(usage))
    }
}

fn load(backend: &Backend) -> Table {
    let path = backend.directory.path().join(table::FILE);
    let table = match std::fs::read(&path) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Table::default(),
        read => read.ok().and_then(|bytes| Table::from_bytes(&bytes)),
    };
    match &table {
        None => tracing::warn!(
            "cannot read {}, so the limits that `nfs4d limit` set are not in force",
            path.display()
        ),
        Some(table) if !table.is_empty() => {
            tracing::info!("rate limits from an earlier run are in force; see `nfs4d limit`")
        }
        Some(_) => {}
    }
    table.unwrap_or_default()
}
