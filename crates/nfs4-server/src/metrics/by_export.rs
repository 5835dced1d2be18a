//! Tallies by export, since the start.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

use crossbeam_utils::CachePadded;
use foldhash::fast::RandomState;
use nfs4_export::Exports;
use parking_lot::Mutex;
use thread_local::ThreadLocal;

use super::Tally;

/// Requests know their export by its ID, which changes when its directory is replaced. So the
/// lasting totals are kept by path.
#[derive(Default)]
pub(crate) struct ExportTotals {
    /// Only `settle` contends for these locks.
    recent: ThreadLocal<CachePadded<Mutex<HashMap<u64, Tally, RandomState>>>>,
    settled: Mutex<BTreeMap<PathBuf, Tally>>,
}

impl ExportTotals {
    #[inline]
    pub(super) fn add(&self, export: u64, tally: Tally) {
        *self
            .recent
            .get_or_default()
            .lock()
            .entry(export)
            .or_default() += tally;
    }

    /// Brings the totals up to date, and forgets those of exports that have gone. An export that
    /// waits for its disk keeps them.
    pub(crate) fn settle(&self, exports: &Exports) -> BTreeMap<PathBuf, Tally> {
        let mut settled = self.settled.lock();
        for shard in &self.recent {
            let recent = std::mem::take(&mut *shard.lock());
            for (export, tally) in recent {
                if let Some(spec) = exports.spec_of(export) {
                    *settled.entry(spec.path.clone()).or_default() += tally;
                }
            }
        }
        let served = exports.served().into_iter().map(|it| it.spec.path.clone());
        let paths = served.chain(exports.unavailable().into_iter().map(|it| it.path));
        let with_total = |path| {
            let total = settled.get(&path).copied().unwrap_or_default();
            (path, total)
        };
        *settled = paths.map(with_total).collect();
        settled.clone()
    }
}
