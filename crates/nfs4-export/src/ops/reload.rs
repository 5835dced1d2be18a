//! Loading the exports table, and reporting on it.

use super::*;
use crate::export_table::{Export, PathTarget};
use crate::policy::{ExportSpec, NameQueries, Options};
use std::path::PathBuf;

#[derive(Clone)]
#[non_exhaustive]
pub struct ServedExport {
    pub spec: Arc<ExportSpec>,
    pub root: Handle,
    /// The options under which a client's squashed root user cannot write its root, if the last
    /// reload has changed the export.
    pub shuts_out_root: Option<Options>,
}

#[non_exhaustive]
pub struct UnavailableExport {
    pub path: PathBuf,
    pub reason: String,
}

impl Exports {
    /// Serves `specs` from now on, and says which of them it cannot at present. An export that was
    /// served before keeps its handles and its open files. If nothing has changed, the table stays, and
    /// so does the generation of its [`NameQueries`]. It may wait for every exported disk.
    pub fn load(&self, specs: &[ExportSpec], may_wait: MayWait) -> Vec<SetupError> {
        may_wait.check();
        self.loader.load(specs)
    }

    /// Examines the paths that no request would: those that are not served, have symlinks, or
    /// have gone while idle. Call it about once a second. It may wait for their disks, and passes over a path
    /// for which an earlier call still waits.
    pub fn follow_paths(&self, may_wait: MayWait) {
        may_wait.check();
        self.loader.follow_paths(&self.mounts.now())
    }

    /// Whether [`follow_paths`](Self::follow_paths) has anything to do.
    pub fn has_paths_to_follow(&self) -> bool {
        self.table.has_paths_to_follow()
    }

    pub fn name_queries<T>(&self, read: impl FnOnce(&NameQueries) -> T) -> T {
        read(self.table.snapshot().name_queries())
    }

    /// The export that a [`Handle::export_id`] belongs to, unless it has gone.
    pub fn spec_of(&self, export: u64) -> Option<Arc<ExportSpec>> {
        Some(Arc::clone(&self.table.snapshot().export(export)?.spec))
    }

    /// Like [`Self::spec_of`], and writes no reference count.
    pub fn with_spec<T>(&self, export: u64, read: impl FnOnce(Option<&ExportSpec>) -> T) -> T {
        read(self.table.snapshot().export(export).map(|it| &*it.spec))
    }

    /// The exports that were there when they were last used or examined.
    pub fn served(&self) -> Vec<ServedExport> {
        let describe = |export: &Arc<Export>| {
            Some(ServedExport {
                spec: Arc::clone(&export.spec),
                root: export.root()?.handle.clone(),
                shuts_out_root: export.source.shuts_out_root,
            })
        };
        let table = self.table.snapshot();
        table.exports().iter().filter_map(describe).collect()
    }

    /// The exports whose disk is unmounted, or that have gone since the last reload.
    pub fn unavailable(&self) -> Vec<UnavailableExport> {
        let describe = |export: &Arc<Export>| match &export.target {
            PathTarget::Nothing(it) if it.expects_disk || it.was_served => {
                Some(UnavailableExport {
                    path: it.path.clone(),
                    reason: it.reason.clone(),
                })
            }
            _ => None,
        };
        let table = self.table.snapshot();
        table.exports().iter().filter_map(describe).collect()
    }
}
