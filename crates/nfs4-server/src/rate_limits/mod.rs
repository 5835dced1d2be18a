//! Limits on bytes and operations a second, from the exports' options and from an administrator.
//!
//! A request within its limits takes no lock but a shard's of `limiters.rs`. One that is over a limit
//! waits in a task on the network threads. Start at [`RateLimiter::charge`].

mod limiter;
mod limiters;
mod table;

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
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
    /// Raised after each change of the limits.
    generation: AtomicU64,
    table: ArcSwap<Table>,
    /// Whether an export has a limit among its options. Locked during each change.
    has_options: Mutex<bool>,
    /// Apart from `has_options`, so that a hung state directory keeps no change from taking effect.
    saving: Mutex<()>,
    limiters: Limiters,
}

/// What a request is about to use.
pub(crate) struct Charge {
    pub(crate) origin: Origin,
    pub(crate) peer: Peer,
    pub(crate) file: Handle,
    pub(crate) unit: Unit,
    pub(crate) amount: u64,
}

impl RateLimiter {
    /// Reads the limits that were set in an earlier run.
    pub(crate) fn new(backend: Arc<Backend>, exports: &[ExportSpec]) -> Self {
        let limiter = Self {
            table: ArcSwap::from_pointee(load(&backend)),
            backend,
            has_limits: AtomicBool::new(false),
            generation: AtomicU64::new(0),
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
        self.generation.fetch_add(1, SeqCst);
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

    /// Counts a use. If that is over a limit, it returns the wait, which needs a tokio runtime.
    pub(crate) fn charge(
        self: &Arc<Self>,
        charge: Charge,
    ) -> Option<impl Future<Output = ()> + Send + use<>> {
        let mut generation = self.generation.load(SeqCst);
        let mut shortfall = self.take(&charge).filter(|_| !self.is_exempt(&charge));
        let this = shortfall.is_some().then(|| Arc::clone(self))?;
        Some(async move {
            while let Some(missing) = shortfall.take() {
                tokio::select! {
                    biased;
                    () = missing.wait() => {}
                    () = this.review_until_change(&charge, generation) => {
                        generation = this.generation.load(SeqCst);
                        shortfall = this.take(&charge).filter(|_| !this.is_exempt(&charge));
                    }
                }
            }
        })
    }

    async fn review_until_change(&self, charge: &Charge, generation: u64) {
        loop {
            tokio::time::sleep(REVIEW_INTERVAL).await;
            if self.generation.load(SeqCst) != generation || self.is_exempt(charge) {
                return;
            }
        }
    }

    /// A client writes its data before it returns a recalled delegation, and those WRITEs need slots
    /// that its others hold. Another user waits meanwhile, and after a lease the delegation is revoked.
    fn is_exempt(&self, charge: &Charge) -> bool {
        let (delegations, file) = (
            self.backend.state.delegations(),
            convert::file_key(charge.file.key()),
        );
        charge
            .origin
            .client
            .is_some_and(|it| delegations.is_late_to_return(it))
            || (delegations.is_delegated(file) && !delegations.recalled(file).is_empty())
    }

    fn take(&self, charge: &Charge) -> Option<Shortfall> {
        let (uid, unit) = (charge.origin.user(), charge.unit);
        let (address, export) = (charge.origin.address, charge.file.export_id());
        let mut keys = SmallVec::<[LimiterKey; 6]>::new();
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
        if let Some(spec) = self.backend.exports.spec_of(export) {
            let export = Some(export);
            add(
                table.of_export(spec.path.as_os_str(), unit),
                None,
                None,
                export,
            );
            if let Some(options) = spec.rule_for(&charge.peer).map(|it| &it.rate_limits) {
                add(options.of_user(uid, unit), Some(uid), None, export);
                add(options.of_each_client(unit), None, Some(address), export);
                add(options.of_export(unit), None, None, export);
            }
        }
        let stream = Stream {
            uid,
            address,
            export,
            unit,
        };
        self.limiters
            .take(&keys, stream, limiter::counts(unit, charge.amount))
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
