//! The served directories, and who is admitted to them.

mod allocate;
mod buffers;
mod copy;
mod create;
mod delegated_times;
mod health;
mod holes;
mod lookup;
mod read;
mod read_spliced;
mod readdir;
mod readdir_entry;
mod remove;
mod setattr;
mod sweep;
mod write;
mod xattr;

pub use allocate::{Advice, Content, Position};
pub use copy::{CopyEnd, CopyProgress};
pub use create::{CreateMode, Created, NewFile};
pub(crate) use lookup::{ENTRY_FLAGS, STAY_INSIDE};
pub use read::Data;
pub use read_spliced::Spliced;
pub use readdir_entry::Entry;
pub use remove::{Changed, EntryChange, Renamed};
pub use setattr::{Applied, AttributesSet, NewAttributes, NewTime};
pub use write::{Stability, Written};
pub(crate) use xattr::{LONGEST_VALUE, path_of, supports_xattrs};
pub use xattr::{XattrKey, XattrMode};

use crate::cache::{NodeCache, OpenAccess};
use crate::coherence::LazyLeaseWatcher;
use crate::credentials::{ExportCaller, ServerCredentials, WireCredentials};
use crate::error::{Result, SetupError};
use crate::export_table::{PseudoFs, RootHistory, SubtreeLru, TableSnapshot};
use crate::fs::{Budget, FilesystemTable, FsContext, MountTable, Node, Watermarks};
use crate::handle::{Handle, HandleKind, InodeKey, Signer};
use crate::name_index::NameIndex;
use crate::namespace::CrossingLocks;
use crate::policy::{Flavor, Options, Peer, Refusal};
use crate::resolve::CoveredInodes;
use crate::state_dir::StateDir;
use crate::sys;
use crate::threads::{BackgroundTasks, MayWait, Threads};
use arc_swap::ArcSwap;
use parking_lot::Mutex;
use read_spliced::Pipes;
use rustix::fs::{self, Access, Mode, OFlags};
use rustix::io::Errno;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

const MIN_DESCRIPTORS: usize = 16;

/// What applies to all exports.
#[derive(Clone)]
#[non_exhaustive]
pub struct Settings {
    /// Signs handles. It must be secret, and the same at every start.
    pub handle_key: [u8; 16],
    /// An existing directory that no client may reach, even if it lies inside an export.
    pub state_dir: PathBuf,
    /// How many descriptors to cache. It also bounds [pins](Node::pin_for). Each call in progress
    /// and each of up to 32 syncs per file system may use a few more.
    pub descriptor_limit: usize,
    /// For each file system.
    pub watermarks: Watermarks,
    /// Whether to use `open_by_handle_at` where the kernel allows it.
    pub open_by_handle: bool,
    pub background: BackgroundTasks,
    #[cfg(feature = "instruments")]
    pub hook: Option<Arc<dyn crate::instruments::Hook>>,
    /// Told when a local program disturbs a [guarded](Exports::take_lease) file. It is called on one
    /// background thread with no lock held, so it may drop guards, and should not wait for long.
    pub on_lease_break: Option<Arc<dyn Fn(InodeKey) + Send + Sync>>,
}

impl Settings {
    /// Gives the cache half of the descriptors that the process may have now.
    pub fn new(handle_key: [u8; 16], state_dir: impl Into<PathBuf>) -> Self {
        let allowed = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
        Self {
            handle_key,
            state_dir: state_dir.into(),
            descriptor_limit: (allowed.unwrap_or(u64::MAX) / 2).min(1 << 18) as usize,
            watermarks: Watermarks::default(),
            open_by_handle: true,
            background: BackgroundTasks::default(),
            #[cfg(feature = "instruments")]
            hook: None,
            on_lease_break: None,
        }
    }
}

/// What the process's privileges let the server do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Abilities {
    /// If not, callers are limited to the server's own rights, and new files belong to its user.
    pub switch_ids: bool,
    /// If not, some handles are resolved through an index of names.
    pub open_by_handle: bool,
}

/// Why a client may not use a handle.
#[derive(Debug)]
pub enum NotAdmitted {
    /// The handle's export is no longer served.
    Stale,
    Refused(Refusal),
}

/// The exported files. Operations are synchronous; those that may wait for the disk take a [`MayWait`].
pub struct Exports {
    pub(crate) table: ArcSwap<TableSnapshot>,
    /// Held while the next table is made, which waits for no exported disk.
    pub(crate) replacing_table: Mutex<()>,
    /// Whether a path has been found to lead elsewhere than the table says.
    pub(crate) is_table_outdated: AtomicBool,
    pub(crate) mounts: MountTable,
    pub(crate) crossing_locks: CrossingLocks,
    pub(crate) subtrees: SubtreeLru,
    pub(crate) covered_inodes: CoveredInodes,
    pub(crate) context: Arc<FsContext>,
    pub(crate) threads: Threads,
    pub(crate) filesystems: FilesystemTable,
    pub(crate) pseudo_fs: PseudoFs,
    pub(crate) names: NameIndex,
    pub(crate) signer: Signer,
    pub(crate) cache: NodeCache,
    pub(crate) pipes: Arc<Pipes>,
    pub(crate) credentials: ServerCredentials,
    pub(crate) state_dir: StateDir,
    pub(crate) watcher: LazyLeaseWatcher,
}

impl Exports {
    /// Serves nothing until a table is [loaded](Self::load).
    pub fn new(settings: Settings) -> Result<Self, SetupError> {
        let state_dir =
            StateDir::open(&settings.state_dir).map_err(|cause| SetupError::StateDir {
                path: settings.state_dir.clone(),
                cause,
            })?;
        let limit = settings.descriptor_limit.max(MIN_DESCRIPTORS);
        let context = Arc::new(new_context(limit, &settings)?);
        let credentials =
            ServerCredentials::of_this_thread().map_err(lacking("its own credentials"))?;
        let signer = Signer::new(&settings.handle_key);
        let cache = NodeCache::new(Arc::clone(&context.budget));
        let lacking_threads = |cause| SetupError::System {
            what: "threads",
            cause,
        };
        let threads = Threads::start().map_err(lacking_threads)?;
        let pseudo_fs =
            PseudoFs::new(&context, &threads, signer.clone()).map_err(lacking_threads)?;
        Ok(Self {
            table: ArcSwap::from_pointee(TableSnapshot::empty(
                &pseudo_fs,
                RootHistory::load(&settings.state_dir),
            )),
            replacing_table: Mutex::new(()),
            is_table_outdated: AtomicBool::new(false),
            crossing_locks: CrossingLocks::default(),
            mounts: MountTable::open().map_err(|cause| SetupError::System {
                what: "/proc",
                cause,
            })?,
            subtrees: SubtreeLru::new(limit),
            covered_inodes: CoveredInodes::default(),
            filesystems: FilesystemTable::new(Arc::clone(&context), &threads, &settings.state_dir),
            threads,
            pseudo_fs,
            names: NameIndex::start(&settings.state_dir, settings.background.clone())
                .map_err(lacking_threads)?,
            context,
            signer,
            cache,
            pipes: Pipes::new(),
            credentials,
            state_dir,
            watcher: LazyLeaseWatcher::new(settings.on_lease_break, settings.background),
        })
    }

    /// The threads that sync and close files. Other pools should borrow the same, so that all leave
    /// some for each other.
    pub fn threads(&self) -> &Threads {
        &self.threads
    }

    pub fn abilities(&self) -> Abilities {
        Abilities {
            switch_ids: self.credentials.can_switch(),
            open_by_handle: self.table.load().opens_by_handle(),
        }
    }

    /// Whether a client's root user, squashed as `options` say, could create files in `root`.
    pub(crate) fn root_user_can_write(&self, root: &Node, options: &Options) -> bool {
        let root_user = WireCredentials {
            uid: 0,
            gid: 0,
            groups: &[],
        };
        let peer = SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into();
        let caller = self.credentials.caller(&peer, *options, Some(root_user));
        let needed = Access::WRITE_OK | Access::EXEC_OK;
        self.require_rights(&caller, root, needed).is_ok()
    }

    /// Whether the server's user namespace has the ids that `options` squash to.
    pub fn maps_anonymous_ids(&self, options: &Options) -> bool {
        self.credentials.maps_anonymous_ids(options)
    }

    /// Checks that bytes are a handle of this server's, without a system call.
    pub fn verify(&self, bytes: &[u8]) -> Result<Handle> {
        self.signer.verify(bytes, |handle| self.fs_ids_of(handle))
    }

    /// Decides whether, and as whom, a client may use a handle. `claimed` is `None` under AUTH_NONE.
    pub fn admit(
        &self,
        handle: &Handle,
        peer: &Peer,
        claimed: Option<WireCredentials<'_>>,
    ) -> Result<ExportCaller, NotAdmitted> {
        let table = self.table.load();
        if handle.kind() == HandleKind::Pseudo {
            let pseudo_node = table
                .pseudo_nodes
                .get(&handle.export_id())
                .ok_or(NotAdmitted::Stale)?;
            pseudo_node.admit(peer).map_err(NotAdmitted::Refused)?;
            let mut caller = self.credentials.caller(peer, Options::default(), claimed);
            caller.presence = table.presence_at(pseudo_node, peer);
            return Ok(caller);
        }
        let export = table.export(handle.export_id()).ok_or(NotAdmitted::Stale)?;
        let mut options = export.spec.admit(peer).map_err(NotAdmitted::Refused)?;
        if handle.subtree_id().is_beyond_mount_point() && !options.crossmnt {
            return Err(NotAdmitted::Stale);
        }
        options.read_only |= handle.kind() != HandleKind::File;
        let mut caller = self.credentials.caller(peer, options, claimed);
        caller.presence = table.presence_in(export, handle, peer);
        Ok(caller)
    }

    /// The most that a client could still do through an export, whatever its flavour and its names.
    pub fn rights_left(&self, export: u64, address: IpAddr, file: &Handle) -> OpenAccess {
        let table = self.table.load();
        let Some(spec) = table.export(export).map(|it| &it.spec) else {
            return OpenAccess::None;
        };
        let rules = match address {
            // Its rule may depend on an interface, which is not known here.
            IpAddr::V6(address) if address.is_unicast_link_local() => spec.rules.iter().collect(),
            _ => spec.candidates(&SocketAddr::new(address, 0).into()),
        };
        let needs_crossmnt =
            file.export_id() == export && file.subtree_id().is_beyond_mount_point();
        let rules = rules
            .into_iter()
            .filter(|it| it.options.crossmnt || !needs_crossmnt);
        let per_flavor = rules.flat_map(|rule| rule.options.flavors());
        let accesses = per_flavor.map(|it| {
            if it.read_only {
                OpenAccess::Read
            } else {
                OpenAccess::Write
            }
        });
        accesses.max().unwrap_or(OpenAccess::None)
    }

    /// The flavours with which a client could use a handle, best first.
    pub fn flavors(&self, handle: &Handle, peer: &Peer) -> Vec<Flavor> {
        let table = self.table.load();
        let exports = match table.pseudo_nodes.get(&handle.export_id()) {
            Some(pseudo_node) => &pseudo_node.leads_to[..],
            None => table
                .export(handle.export_id())
                .map_or(&[][..], std::slice::from_ref),
        };
        let rules = exports
            .iter()
            .filter_map(|export| export.spec.rule_for(peer));
        let flavors = rules
            .flat_map(|rule| rule.options.flavors())
            .map(|per_flavor| per_flavor.flavor);
        flavors
            .collect::<indexmap::IndexSet<_>>()
            .into_iter()
            .collect()
    }

    /// A caller with the least rights, for a client that is finding out which flavour to use.
    pub fn anonymous_caller(&self, peer: &Peer) -> ExportCaller {
        self.credentials.caller(peer, Options::default(), None)
    }

    /// Whether any export admits a client.
    pub fn admit_to_any(&self, peer: &Peer) -> Result<(), Refusal> {
        self.table.load().admit(peer)
    }

    /// Changes at every start and whenever written data may have been lost. For COMMIT, read it
    /// after the flush; a WRITE carries its own.
    pub fn write_verifier(&self) -> [u8; 8] {
        self.context
            .write_verifier
            .load(Ordering::SeqCst)
            .to_be_bytes()
    }

    /// Lets go of a file that may have been removed, and if so frees its space at once.
    pub fn release(&self, file: Node, may_wait: MayWait) {
        may_wait.check();
        self.cache.release(file);
    }

    /// How many descriptors are cached or pinned.
    pub fn open_descriptors(&self) -> usize {
        self.cache.open_descriptors()
    }
}

impl Drop for Exports {
    fn drop(&mut self) {
        for fs in self.filesystems.live() {
            fs.pools.finish();
        }
    }
}

fn lacking(what: &'static str) -> impl Fn(Errno) -> SetupError {
    move |errno| SetupError::System {
        what,
        cause: errno.into(),
    }
}

fn new_context(descriptor_limit: usize, settings: &Settings) -> Result<FsContext, SetupError> {
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let own_descriptors =
        fs::open("/proc/self/fd", flags, Mode::empty()).map_err(lacking("/proc"))?;
    fs::openat2(
        &own_descriptors,
        c".",
        flags,
        Mode::empty(),
        fs::ResolveFlags::empty(),
    )
    .map_err(lacking("openat2 (Linux 5.8 or later is needed)"))?;
    sys::kernel_allows(own_descriptors.as_fd(), Access::EXISTS)
        .map_err(lacking("faccessat2 (Linux 5.8 or later is needed)"))?;
    let mut verifier = [0; 8];
    rustix::rand::getrandom(&mut verifier, rustix::rand::GetRandomFlags::empty())
        .map_err(lacking("random numbers"))?;
    Ok(FsContext {
        own_descriptors,
        budget: Arc::new(Budget::new(descriptor_limit)),
        open_by_handle: settings.open_by_handle,
        watermarks: settings.watermarks,
        write_verifier: AtomicU64::new(u64::from_be_bytes(verifier)),
        #[cfg(feature = "instruments")]
        hook: settings.hook.clone(),
    })
}
