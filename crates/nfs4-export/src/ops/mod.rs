//! `Exports`, which owns the crate's parts and has no lock of its own. Each other file here is one
//! operation, or a family of them, and takes the imports below with `use super::*`.

mod access;
mod admit;
mod allocate;
mod changing_paths;
mod clone;
mod close;
mod commit;
mod copy;
mod create;
mod delegated_times;
mod delegation;
mod fs_locations;
mod get_dir_delegation;
mod getattr;
mod health;
mod io_advise;
mod link;
mod locate;
mod lock;
mod lookup;
mod lookupp;
mod name_changes;
mod open;
mod paths;
mod putfh;
mod read;
mod readdir;
mod readlink;
mod release;
mod reload;
mod remove;
mod rename;
mod secinfo;
mod seek;
mod setattr;
mod stop;
mod sweep;
mod verifier;
mod write;
mod xattr;

pub use access::{Permissions, Rights};
pub use admit::NotAdmitted;
pub use copy::{CopyEnd, CopyProgress};
pub use create::{CreateMode, Created, NewFile};
pub use health::{ExportProblem, ProblemKind};
pub use io_advise::Advice;
pub use name_changes::{EntryPath, NameChange, NameChangeKind, NameObserver};
pub use open::OpenIntent;
pub use read::Data;
pub use readdir::Entry;
pub use release::{PathRelease, Unclosed};
pub use reload::{ServedExport, UnavailableExport};
pub use remove::{Changed, EntryChange};
pub use rename::{EntryName, Renamed};
pub use seek::{Content, Position};
pub use setattr::AttributesSet;
pub use verifier::HashedVerifier;
pub use write::{Stability, Written};
pub use xattr::{XattrKey, XattrMode};

use crate::access::{AccessControl, Need};
use crate::attributes::{Applied, NewAttributes, NewTime};
use crate::cache::NodeCache;
use crate::change::ChangeInfo;
use crate::coherence::{DirectoryWatcher, LazyLeaseWatcher, OwnChange};
use crate::credentials::{ExportCaller, ServerCredentials};
use crate::data::Pipes;
use crate::durability::{Flush, SYNC_JOBS};
use crate::error::{Error, Result, SetupError};
use crate::export_table::{
    Examiner, ExportTable, Loader, MountChecks, PseudoFs, RootHistory, SubtreeLru,
};
use crate::fs::{FilesystemTable, FsContext, MountTable, Node, OpenAccess};
use crate::handle::{Handle, HandleKind, InodeKey, Signer};
use crate::instruments::run_hook;
use crate::name::Name;
use crate::name_index::NameIndex;
use crate::namespace::{Namespace, SubtreeFinder, SubtreeOpener};
use crate::policy::Peer;
use crate::resolve::{Resolver, open_entry};
use crate::settings::Settings;
use crate::state_dir::StateDir;
use crate::sys::{self, FileType, FsType, Timestamp};
use crate::threads::{MayWait, Threads, Wait};
use changing_paths::ChangingPaths;
use rustix::fs::{self, Access, AtFlags, Mode, OFlags, Statx};
use rustix::io::Errno;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

const MIN_DESCRIPTORS: usize = 16;

/// What the process's privileges let the server do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Abilities {
    /// If false, callers are limited to the server's own rights, and new files belong to its user.
    pub switch_ids: bool,
    /// If false, some handles are resolved through the name index.
    pub open_by_handle: bool,
    /// If false, a lease fails a local open that passes `O_NONBLOCK`.
    pub hold_opens: bool,
}

/// The exported files. Operations are synchronous; those that may wait for the disk take a
/// [`MayWait`].
pub struct Exports {
    namespace: Namespace,
    subtrees: Arc<SubtreeFinder>,
    loader: Arc<Loader>,
    table: Arc<ExportTable>,
    mounts: Arc<MountTable>,
    mount_checks: MountChecks,
    subtree_lru: Arc<SubtreeLru>,
    context: Arc<FsContext>,
    changing_paths: ChangingPaths,
    threads: Threads,
    filesystems: Arc<FilesystemTable>,
    resolver: Arc<Resolver>,
    names: Arc<NameIndex>,
    cache: Arc<NodeCache>,
    pipes: Arc<Pipes>,
    access: Arc<AccessControl>,
    state_dir: Arc<StateDir>,
    watcher: LazyLeaseWatcher,
    directory_watcher: Option<Arc<DirectoryWatcher>>,
}

impl Exports {
    /// Serves nothing until a table is [loaded](Self::load).
    pub fn new(settings: Settings) -> Result<Self, SetupError> {
        let home = &settings.state_dir;
        let unusable = |cause| SetupError::StateDir {
            path: home.clone(),
            cause,
        };
        let state_dir = Arc::new(StateDir::open(home).map_err(unusable)?);
        let limit = settings.descriptor_limit.max(MIN_DESCRIPTORS);
        let context = Arc::new(FsContext::new(limit, &settings)?);
        let credentials = ServerCredentials::of_this_thread()
            .map_err(SetupError::lacking("its own credentials"))?;
        let access = Arc::new(AccessControl::new(credentials));
        let signer = Signer::new(&settings.handle_key);
        let cache = Arc::new(NodeCache::new(context.budget().clone()));
        let no_threads = SetupError::lacking::<std::io::Error>("threads");
        let threads = Threads::start().map_err(&no_threads)?;

        let pseudo_fs = PseudoFs::new(&context, &threads, signer.clone()).map_err(&no_threads)?;
        let table = Arc::new(ExportTable::new(pseudo_fs, RootHistory::load(home)));
        let mounts = Arc::new(MountTable::open().map_err(SetupError::lacking("/proc"))?);
        let filesystems = FilesystemTable::new(context.clone(), &threads, SYNC_JOBS, home);
        let filesystems = Arc::new(filesystems);
        let names = NameIndex::start(home, settings.background.clone()).map_err(no_threads)?;
        let names = Arc::new(names);
        let resolver = Resolver::new(
            signer.clone(),
            state_dir.clone(),
            names.clone(),
            cache.clone(),
        );
        let resolver = Arc::new(resolver);
        let subtree_lru = Arc::new(SubtreeLru::new(limit, resolver.clone(), cache.clone()));
        let examiner = Examiner::new(
            mounts.clone(),
            filesystems.clone(),
            resolver.clone(),
            state_dir.clone(),
        );
        let loader = Arc::new(Loader::new(
            table.clone(),
            examiner,
            subtree_lru.clone(),
            cache.clone(),
            access.clone(),
        ));
        let opener = SubtreeOpener::new(
            subtree_lru.clone(),
            filesystems.clone(),
            resolver.clone(),
            names.clone(),
            cache.clone(),
            state_dir.clone(),
        );
        let subtrees = Arc::new(SubtreeFinder::new(
            table.clone(),
            loader.clone(),
            mounts.clone(),
            filesystems.clone(),
            state_dir.clone(),
            opener,
        ));
        let namespace = Namespace::new(
            table.clone(),
            subtrees.clone(),
            mounts.clone(),
            resolver.clone(),
            signer,
            cache.clone(),
            state_dir.clone(),
        );
        let mount_checks =
            MountChecks::new(&threads, table.clone(), mounts.clone(), filesystems.clone());
        Ok(Self {
            mount_checks,
            namespace,
            subtrees,
            loader,
            table,
            mounts,
            subtree_lru,
            context,
            changing_paths: ChangingPaths::default(),
            threads,
            filesystems,
            resolver,
            names,
            cache,
            pipes: Pipes::new(),
            access,
            state_dir,
            directory_watcher: DirectoryWatcher::new().ok(),
            watcher: LazyLeaseWatcher::new(settings),
        })
    }

    /// The threads that sync and close files. Other pools should share them, so that each leaves spare
    /// threads for the rest.
    pub fn threads(&self) -> &Threads {
        &self.threads
    }

    pub fn abilities(&self) -> Abilities {
        Abilities {
            switch_ids: self.access.credentials().can_switch(),
            open_by_handle: self.table.snapshot().opens_by_handle(),
            hold_opens: self.watcher.holds_opens(),
        }
    }
}

impl Drop for Exports {
    fn drop(&mut self) {
        for fs in self.filesystems.live() {
            fs.pools().finish();
        }
    }
}
