//! A file that the server has open.
//!
//! A `Node` is made of parts, one in each file here, and each part has its own lock or atomics. The
//! only lock of the node itself is `update`. `lib.rs` gives the order.

mod access_cache;
mod change_attribute;
mod creator;
mod descriptors;
mod idleness;
mod lock_mirror;
mod open_state;
mod opened_name;
mod path_checks;
mod pin;
mod range_locks;
mod recent_path;
mod recent_status;
mod shared_slot;
mod status;
mod sync_state;

pub(crate) use descriptors::Opener;
pub use lock_mirror::LockedRange;
pub(crate) use lock_mirror::{LockMirror, conflicting_lock};
pub use open_state::OpenAccess;
pub use pin::Pin;
pub use recent_status::RecentStatus;
pub(crate) use sync_state::SyncWaiter;

use super::{DeferredDrop, Descriptor, Filesystem, OnDisk};
use crate::change::ChangeState;
use crate::error::{Error, Result};
use crate::handle::{Handle, HandleKind, InodeKey};
use crate::listing::ListingCache;
use crate::records::LastCheck;
use crate::sys::{self, FileType, FsType, ProcLink};
use crate::threads::debug_assert_may_wait;
use access_cache::AccessCache;
use change_attribute::ChangeAttribute;
use creator::Creator;
use descriptors::Descriptors;
use idleness::Idleness;
use open_state::OpenState;
use opened_name::OpenedName;
use parking_lot::{Mutex, MutexGuard};
use path_checks::PathChecks;
use range_locks::RangeLocks;
use recent_path::RecentPath;
use rustix::fs::{self, AtFlags, Mode, OFlags, StatVfsMountFlags, Statx};
use shared_slot::SharedSlot;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize, fence};
use sync_state::SyncState;

/// A file that has been opened and named, but is not in the cache.
pub(crate) struct OpenedFile {
    pub(crate) fd: OwnedFd,
    /// Whether `fd` can read and write, or is only `O_PATH`.
    pub(crate) read_write: bool,
    pub(crate) status: Statx,
    pub(crate) handle: Handle,
}

/// A resolved file. It keeps descriptors from being closed, so hold it for one request only:
/// for longer, keep its [`Handle`] or a [`Pin`].
#[derive(Clone, derive_more::Debug)]
#[debug("Node({:?}, {:?})", self.key(), self.file_type())]
pub struct Node(Arc<DeferredDrop<Inode>>, Option<Arc<Alias>>);

/// A handle for a file other than the one by which it came into the cache.
struct Alias {
    handle: Handle,
    /// Set if the handle leads through another mount, which has flags and submounts of its own.
    descriptor: Option<Arc<Descriptor>>,
}

/// A file's lease, as far as its descriptors and its change attribute need to know. `coherence` owns the rest.
pub(crate) trait HeldLease: std::any::Any + Send + Sync {
    fn is_broken(&self) -> bool;

    /// Ends the lease early, as a break, so that the server itself can open the file.
    fn break_for_server(&self);
}

/// The state that all `Node`s of a file share. The cache never evicts one that is in use, so a file has
/// at most one.
struct Inode {
    handle: Handle,
    key: InodeKey,
    file_type: FileType,
    mount_id: u64,
    /// Whether it has been found through another mount as well.
    has_other_mounts: AtomicBool,
    fs: Arc<Filesystem>,
    descriptors: Descriptors,
    open_state: OpenState,
    lease: SharedSlot<dyn HeldLease>,
    access_cache: AccessCache,
    creator: Creator,
    /// Held around changes to a directory's entries or a file's attributes, never around a sync.
    /// Two directories are locked in the order of their keys.
    update: Mutex<()>,
    changes: ChangeAttribute,
    listing_cache: ListingCache,
    sync: SyncState,
    range_locks: RangeLocks,
    idleness: Idleness,
    removed: AtomicBool,
    last_check: LastCheck,
    pins: AtomicUsize,
    path_checks: PathChecks,
    opened_name: OpenedName,
    recent_path: RecentPath,
}

impl Node {
    pub(crate) fn new(found: OpenedFile, fs: &Arc<Filesystem>, changes: ChangeState) -> Self {
        let base = Descriptor::base(found.fd, found.read_write, Some(fs));
        Self::with_base(found.handle, &found.status, base, fs, changes)
    }

    pub(crate) fn with_base(
        handle: Handle,
        status: &Statx,
        base: Arc<Descriptor>,
        fs: &Arc<Filesystem>,
        changes: ChangeState,
    ) -> Self {
        if let Some(registry) = fs.registry() {
            registry.note_opened(&handle);
        }
        let inode = Inode {
            key: handle.key(),
            handle,
            file_type: sys::file_type(status),
            mount_id: status.stx_mnt_id,
            has_other_mounts: AtomicBool::new(false),
            fs: Arc::clone(fs),
            // The kernel has just made the ACL of a new file.
            access_cache: AccessCache::new(base.can_write),
            descriptors: Descriptors::new(base),
            open_state: OpenState::default(),
            lease: SharedSlot::default(),
            creator: Creator::default(),
            update: Mutex::new(()),
            changes: ChangeAttribute::new(changes),
            listing_cache: ListingCache::default(),
            sync: SyncState::default(),
            range_locks: RangeLocks::default(),
            idleness: Idleness::default(),
            removed: AtomicBool::new(false),
            last_check: LastCheck::default(),
            pins: AtomicUsize::new(0),
            path_checks: PathChecks::default(),
            opened_name: OpenedName::default(),
            recent_path: RecentPath::default(),
        };
        Self(Arc::new(DeferredDrop::new(inode)), None)
    }

    /// This cached file as reached by `handle`, through the same mount.
    pub(crate) fn with_handle(self, handle: &Handle) -> Self {
        if self.0.handle.shares_subtree_with(handle) {
            return self;
        }
        self.with_alias(handle.clone(), None)
    }

    /// This cached file, as reached by the descriptor and handle in `found`.
    pub(crate) fn with_alias_of(self, found: OpenedFile) -> Self {
        if self.is_on_mount(found.status.stx_mnt_id) || found.read_write {
            return self.with_handle(&found.handle);
        }
        self.0.has_other_mounts.store(true, SeqCst);
        let descriptor = Descriptor::base(found.fd, false, Some(self.fs()));
        self.with_alias(found.handle, Some(descriptor))
    }

    fn with_alias(self, handle: Handle, descriptor: Option<Arc<Descriptor>>) -> Self {
        Self(self.0, Some(Arc::new(Alias { handle, descriptor })))
    }

    pub(crate) fn mount_id(&self) -> u64 {
        self.0.mount_id
    }

    pub(crate) fn is_on_mount(&self, mount_id: u64) -> bool {
        self.0.mount_id == mount_id
    }

    /// False if the file was reached through another mount than the one that it was cached by.
    pub(crate) fn is_on_first_mount(&self) -> bool {
        self.1.as_ref().is_none_or(|it| it.descriptor.is_none())
    }

    pub(crate) fn opened_name(&self) -> &OpenedName {
        &self.0.opened_name
    }

    /// Call it after taking the file's writer, which may have been opened on another mount.
    pub(crate) fn require_writable_mount(&self) -> Result<()> {
        if self.0.has_other_mounts.load(SeqCst) && self.is_mounted_read_only()? {
            return Err(Error::ReadOnly);
        }
        Ok(())
    }

    pub(crate) fn is_mounted_read_only(&self) -> rustix::io::Result<bool> {
        fs::fstatvfs(self.fd()).map(|it| it.f_flag.contains(StatVfsMountFlags::RDONLY))
    }

    /// Whether this is a pseudo directory or stands in for a mount, and so is on no disk.
    pub(crate) fn is_virtual(&self) -> bool {
        self.0.handle.kind() != HandleKind::File
    }

    pub fn handle(&self) -> &Handle {
        self.1.as_ref().map_or(&self.0.handle, |it| &it.handle)
    }

    pub fn key(&self) -> InodeKey {
        self.0.key
    }

    pub fn file_type(&self) -> FileType {
        self.0.file_type
    }

    /// Fails with `IsDir`, `Symlink` or `WrongType` unless this is a regular file.
    pub fn require_regular(&self) -> Result<()> {
        match self.file_type() {
            FileType::Regular if self.is_virtual() => Err(Error::Access),
            FileType::Regular => Ok(()),
            FileType::Directory => Err(Error::IsDir),
            FileType::Symlink => Err(Error::Symlink),
            _ => Err(Error::WrongType),
        }
    }

    pub(crate) fn require_directory(&self) -> Result<()> {
        match self.file_type() {
            FileType::Directory => Ok(()),
            _ => Err(Error::NotDir),
        }
    }

    /// A client that is walking a path is told of a symlink, so that it can follow it.
    pub(crate) fn require_traversable(&self) -> Result<()> {
        match self.file_type() {
            FileType::Symlink => Err(Error::Symlink),
            _ => self.require_directory(),
        }
    }

    /// Links and renames cross neither exports nor mounts.
    pub(crate) fn require_same_subtree(&self, other: &Self) -> Result<()> {
        let is_same = self.handle().shares_subtree_with(other.handle());
        is_same.then_some(()).ok_or(Error::XDev)
    }

    pub(crate) fn fs(&self) -> &Arc<Filesystem> {
        &self.0.fs
    }

    pub(crate) fn sync_state(&self) -> &SyncState {
        &self.0.sync
    }

    pub(crate) fn range_locks(&self) -> &RangeLocks {
        &self.0.range_locks
    }

    pub(crate) fn lock_for_update(&self) -> MutexGuard<'_, ()> {
        debug_assert_may_wait();
        self.0.update.lock()
    }

    /// A descriptor that may be only `O_PATH`.
    pub(crate) fn fd(&self) -> BorrowedFd<'_> {
        let own = self.1.as_ref().and_then(|alias| alias.descriptor.as_ref());
        own.map_or(self.0.descriptors.base(), |it| it).as_fd()
    }

    /// A directory and name that lead to this very inode, for calls that refuse `O_PATH`.
    pub(crate) fn proc_link(&self) -> ProcLink<'_> {
        self.fs().context().proc_link(self.fd())
    }

    pub(crate) fn listing_cache(&self) -> &ListingCache {
        &self.0.listing_cache
    }

    /// Brings the file's record up to date, if it has one, as closing the file does.
    pub(crate) fn update_record(&self) {
        self.0.update_record();
    }

    /// Whether closing the file's descriptors can wait. A close frees a removed file. On ext4 and btrfs
    /// even a reader's close starts the writeback of a truncated file, and XFS trims what it has
    /// preallocated.
    pub(crate) fn may_wait_on_close(&self, recent: Option<Statx>) -> bool {
        let fs = self.fs();
        let read = || fs.is_local().then(|| sys::status_of(self.fd()).ok())?;
        let Some(status) = recent.or_else(read) else {
            return true;
        };
        let descriptors = self.descriptors();
        let has_nothing_to_write = |file: Arc<Descriptor>| {
            (status.stx_size == 0 && status.stx_blocks == 0)
                || (fs.fs_type() != FsType::Xfs && sys::is_clean(file.as_fd(), status.stx_size))
        };
        let writer = descriptors.cached_writer();
        let open = writer.or_else(|| descriptors.cached(OpenAccess::Read));
        status.stx_nlink == 0 || !open.is_none_or(has_nothing_to_write)
    }

    /// Whether anything but the cache refers to the file.
    pub(crate) fn is_in_use(&self) -> bool {
        let in_use = Arc::strong_count(&self.0) > 1;
        // The last user's writes must be seen, or their file would be closed without a flush.
        fence(Acquire);
        in_use
    }

    pub(crate) fn open_state(&self) -> &OpenState {
        &self.0.open_state
    }

    pub(crate) fn descriptors(&self) -> &Descriptors {
        &self.0.descriptors
    }

    pub(crate) fn access_cache(&self) -> &AccessCache {
        &self.0.access_cache
    }

    /// Opens the file anew, with this thread's rights.
    pub(crate) fn reopen(&self, access: OFlags) -> rustix::io::Result<OwnedFd> {
        self.fs().context().reopen(self.fd(), access)
    }

    pub(crate) fn set_mode(&self, mode: Mode) -> rustix::io::Result<()> {
        let (directory, link) = self.proc_link();
        fs::chmodat(directory, link, mode, AtFlags::empty())
    }

    pub(crate) fn idleness(&self) -> &Idleness {
        &self.0.idleness
    }

    pub(crate) fn lease(&self) -> Option<Arc<dyn HeldLease>> {
        self.0.lease.get()
    }

    pub(crate) fn set_lease(&self, lease: Option<Arc<dyn HeldLease>>) {
        self.0.lease.replace(lease);
        // A client keeps for good the attributes that come with a delegation.
        self.0.changes.count_one();
    }
}

impl OnDisk for Inode {
    fn disk(&self) -> Option<&Filesystem> {
        (self.handle.kind() == HandleKind::File).then_some(&self.fs)
    }
}

impl Inode {
    fn update_record(&self) {
        if let Some(registry) = self.fs.registry() {
            match self.removed.load(SeqCst) {
                true => registry.note_lost(&self.handle),
                false => registry.note_closing(&self.handle, self.descriptors.base().as_fd()),
            }
        }
    }
}

impl Drop for Inode {
    fn drop(&mut self) {
        self.update_record();
        if let Some(registry) = self.fs.registry() {
            registry.note_closed(&self.handle);
        }
        // A removed file's unwritten data is never written, so it stops counting.
        match self.sync.unwritten_bytes() {
            0 => {}
            bytes => self.fs.throttle().subtract(bytes),
        }
    }
}
