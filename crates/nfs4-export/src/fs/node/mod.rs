//! A file that the server has open.

mod descriptors;
mod range_locks;
mod shared_slot;

pub(crate) use descriptors::{Descriptor, Opener, fsync};
pub(crate) use shared_slot::SharedSlot;

use super::{DeferredDrop, Filesystem, OnDisk, PinUse};
use crate::access::AccessCache;
use crate::attributes::{self, FileType};
use crate::cache::OpenState;
use crate::change::{ChangeAttribute, ChangeState};
use crate::coherence::LeaseState;
use crate::durability::SyncState;
use crate::error::{Error, Result};
use crate::handle::{Handle, HandleKind, InodeKey};
use crate::listing::ListingCache;
use crate::records::{FileRegistry, LastCheck};
use crate::sys::{self, FsType};
use crate::threads::debug_assert_may_wait;
use descriptors::Descriptors;
use parking_lot::{Mutex, MutexGuard};
use range_locks::RangeLocks;
use rustix::fs::{self, AtFlags, Mode, OFlags, StatVfsMountFlags, Statx};
use rustix::io::Errno;
use rustix::path::DecInt;
use std::fmt;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, AtomicUsize, fence};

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
#[derive(Clone)]
pub struct Node(Arc<DeferredDrop<Inode>>, Option<Arc<Alias>>);

/// Another way to a file than the one by which it came into the cache.
struct Alias {
    handle: Handle,
    /// Set if that way leads through another mount, which has flags and submounts of its own.
    descriptor: Option<Arc<Descriptor>>,
}

/// The cache never lets go of one that is in use, so a file has at most one.
struct Inode {
    handle: Handle,
    key: InodeKey,
    file_type: FileType,
    mount_id: u64,
    /// Whether it has been found through another mount as well.
    has_other_mounts: AtomicBool,
    fs: Arc<Filesystem>,
    descriptors: Descriptors,
    access: OpenState,
    lease_state: SharedSlot<LeaseState>,
    access_cache: AccessCache,
    is_acl_loaded: AtomicBool,
    /// Held around changes to a directory's entries or a file's attributes, never around a sync.
    /// Two directories are locked in the order of their keys.
    update: Mutex<()>,
    changes: ChangeAttribute,
    listing_cache: ListingCache,
    flush: SyncState,
    range_locks: RangeLocks,
    /// How often the cache has passed over the file since its last use.
    idleness: AtomicU8,
    removed: AtomicBool,
    last_check: LastCheck,
    pins: AtomicUsize,
    /// The generation of the table in which no referral was found above the file.
    clear_of_referrals: AtomicU64,
    /// The generation of the mount table in which no mount was found on or above the directory.
    uncovered: AtomicU64,
}

impl Node {
    pub(crate) fn new(found: OpenedFile, fs: &Arc<Filesystem>, changes: ChangeState) -> Self {
        let base = Descriptor::new(found.fd, found.read_write, fs);
        Self::with_base(found.handle, &found.status, base, fs, changes)
    }

    pub(crate) fn with_base(
        handle: Handle,
        status: &Statx,
        base: Arc<Descriptor>,
        fs: &Arc<Filesystem>,
        changes: ChangeState,
    ) -> Self {
        if let Some(registry) = &fs.registry {
            registry.note_opened(&handle);
        }
        Self(
            Arc::new(DeferredDrop::new(Inode {
                key: handle.key(),
                handle,
                file_type: attributes::file_type(status),
                mount_id: status.stx_mnt_id,
                has_other_mounts: AtomicBool::new(false),
                fs: Arc::clone(fs),
                // The kernel has just made the ACL of a new file.
                is_acl_loaded: AtomicBool::new(base.can_write),
                descriptors: Descriptors::new(base),
                access: OpenState::default(),
                lease_state: SharedSlot::new(None),
                access_cache: AccessCache::default(),
                update: Mutex::new(()),
                changes: ChangeAttribute::new(changes),
                listing_cache: ListingCache::default(),
                flush: SyncState::default(),
                range_locks: RangeLocks::default(),
                idleness: AtomicU8::new(0),
                removed: AtomicBool::new(false),
                last_check: LastCheck::default(),
                pins: AtomicUsize::new(0),
                clear_of_referrals: AtomicU64::new(0),
                uncovered: AtomicU64::new(0),
            })),
            None,
        )
    }

    /// This cached file as reached by `handle`, through the same mount.
    pub(crate) fn known_as(self, handle: &Handle) -> Self {
        if self.0.handle.shares_subtree_with(handle) {
            return self;
        }
        let alias = Alias {
            handle: handle.clone(),
            descriptor: None,
        };
        Self(self.0, Some(Arc::new(alias)))
    }

    /// This cached file as it has just been found again.
    pub(crate) fn found_as(self, found: OpenedFile) -> Self {
        if self.is_on_mount(found.status.stx_mnt_id) || found.read_write {
            return self.known_as(&found.handle);
        }
        self.0.has_other_mounts.store(true, SeqCst);
        let alias = Alias {
            handle: found.handle,
            descriptor: Some(Descriptor::new(found.fd, false, self.fs())),
        };
        Self(self.0, Some(Arc::new(alias)))
    }

    pub(crate) fn mount_id(&self) -> u64 {
        self.0.mount_id
    }

    pub(crate) fn is_on_mount(&self, mount_id: u64) -> bool {
        self.0.mount_id == mount_id
    }

    /// Follows the taking of the file's writer, which another mount may have opened.
    pub(crate) fn require_writable_mount(&self) -> Result<()> {
        if self.0.has_other_mounts.load(SeqCst)
            && fs::fstatvfs(self.fd())?
                .f_flag
                .contains(StatVfsMountFlags::RDONLY)
        {
            return Err(Error::ReadOnly);
        }
        Ok(())
    }

    /// What was found on one mount says nothing of the file's path on another.
    pub(crate) fn is_clear_of_referrals(&self, generation: u64) -> bool {
        !self.is_on_other_mount() && self.0.clear_of_referrals.load(Relaxed) == generation
    }

    pub(crate) fn note_clear_of_referrals(&self, generation: u64) {
        if !self.is_on_other_mount() {
            self.0.clear_of_referrals.store(generation, Relaxed);
        }
    }

    pub(crate) fn was_uncovered_in(&self, generation: u64) -> bool {
        !self.is_on_other_mount() && self.0.uncovered.load(Relaxed) == generation
    }

    pub(crate) fn note_uncovered_in(&self, generation: u64) {
        if !self.is_on_other_mount() {
            self.0.uncovered.store(generation, Relaxed);
        }
    }

    fn is_on_other_mount(&self) -> bool {
        self.1.as_ref().is_some_and(|it| it.descriptor.is_some())
    }

    /// Whether this is a pseudo directory or stands in for a mount, and so is on no disk.
    pub(crate) fn is_virtual(&self) -> bool {
        self.0.handle.kind() != HandleKind::File
    }

    pub fn handle(&self) -> &Handle {
        self.1
            .as_ref()
            .map_or(&self.0.handle, |alias| &alias.handle)
    }

    pub fn key(&self) -> InodeKey {
        self.0.key
    }

    pub fn file_type(&self) -> FileType {
        self.0.file_type
    }

    /// Keeps the file usable by handle even after its last name is gone. Fails with `Delay` when
    /// too many files are pinned for that purpose, and never for a file that is pinned already.
    pub fn pin_for(&self, purpose: PinUse) -> Result<Pin> {
        let (budget, file_system) = (&self.fs().context.budget, self.fs().fs_ids.index);
        let add_one =
            |pins| (pins != 0 || budget.permits_pin(file_system, purpose)).then_some(pins + 1);
        match self.0.pins.fetch_update(SeqCst, SeqCst, add_one) {
            Ok(0) => budget.add_pinned(file_system),
            Ok(_) => {}
            Err(_) => return Err(Error::Delay),
        }
        Ok(Pin(self.clone()))
    }

    /// Whether so few files are pinned that nobody would miss a pin that is kept a little longer.
    pub fn are_pins_plentiful(&self) -> bool {
        self.fs().context.budget.are_pins_plentiful()
    }

    /// A pin for state that has been granted.
    pub fn pin(&self) -> Result<Pin> {
        self.pin_for(PinUse::Granted)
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

    pub(crate) fn fs(&self) -> &Arc<Filesystem> {
        &self.0.fs
    }

    pub(crate) fn sync_state(&self) -> &SyncState {
        &self.0.flush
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
        own.unwrap_or(&self.0.descriptors.base).as_fd()
    }

    /// A directory and name that lead to this very inode, for calls that refuse `O_PATH`.
    pub(crate) fn proc_link(&self) -> (BorrowedFd<'_>, DecInt) {
        (
            self.fs().context.own_descriptors.as_fd(),
            DecInt::from_fd(self.fd()),
        )
    }

    /// The current attributes, with the handle's inode number, or `Stale` if the file is gone.
    pub(crate) fn status(&self) -> Result<Statx> {
        if cfg!(debug_assertions) && !self.fs().is_local() && !self.is_virtual() {
            debug_assert_may_wait();
        }
        let mut status = match attributes::status_of(self.fd()) {
            // FUSE and network file systems know nothing of a file that has lost its name.
            Err(Errno::NOENT | Errno::STALE) => {
                self.0.removed.store(true, SeqCst);
                if self.is_gone() {
                    return Err(Error::Stale);
                }
                // An open descriptor still works, and the kernel follows its size.
                let flags = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
                let cached = fs::statx(self.fd(), c"", flags, attributes::WANTED);
                let mut status = cached.map_err(|_| Error::Stale)?;
                status.stx_nlink = 0;
                status
            }
            status => status?,
        };
        let is_replaced = |registry: &FileRegistry| {
            !registry.still_leads_to(self.handle(), (self.fd(), &status), &self.0.last_check)
        };
        if status.stx_nlink == 0
            || self.is_whited_out(&status)
            || self.fs().registry.as_ref().is_some_and(is_replaced)
        {
            self.0.removed.store(true, SeqCst);
        }
        if self.is_gone() {
            return Err(Error::Stale);
        }
        status.stx_ino = self.0.key.inode;
        Ok(status)
    }

    /// For a file that is found to have lost the name that it was opened by.
    pub(crate) fn note_name_lost(&self) {
        self.0.removed.store(true, SeqCst);
    }

    /// A file in an overlay's lower layer keeps its link count when its name is removed.
    fn is_whited_out(&self, status: &Statx) -> bool {
        let fs = self.fs();
        let has_one_name = status.stx_nlink == 1 || self.file_type() == FileType::Directory;
        let is_deleted = |path: PathBuf| {
            path.as_os_str().as_bytes().ends_with(b" (deleted)") && path.symlink_metadata().is_err()
        };
        fs.is_overlay() && has_one_name && fs.context.path_of(self.fd()).is_ok_and(is_deleted)
    }

    pub(crate) fn change_attribute(&self) -> &ChangeAttribute {
        &self.0.changes
    }

    pub(crate) fn listing_cache(&self) -> &ListingCache {
        &self.0.listing_cache
    }

    /// Whether the file is known to have no name, and nothing holds or pins it.
    pub(crate) fn is_gone(&self) -> bool {
        self.0.removed.load(SeqCst) && !self.outlives_name()
    }

    pub(crate) fn outlives_name(&self) -> bool {
        self.is_open() || self.0.pins.load(SeqCst) != 0
    }

    /// Whether closing its descriptors can wait. That frees a removed file. On ext4 and btrfs even a
    /// reader's close starts the writeback of a file that was truncated, and XFS trims what it has preallocated.
    pub(crate) fn may_wait_on_close(&self) -> bool {
        let fs = self.fs();
        let status = fs.is_local().then(|| attributes::status_of(self.fd()));
        let Some(Ok(status)) = status else {
            return true;
        };
        let descriptors = self.descriptors();
        let has_nothing_to_write = |file: Arc<Descriptor>| {
            (status.stx_size == 0 && status.stx_blocks == 0)
                || (fs.properties.fs_type != FsType::Xfs
                    && sys::is_clean(file.as_fd(), status.stx_size))
        };
        let open = descriptors
            .cached_writer()
            .or_else(|| descriptors.cached(false));
        status.stx_nlink == 0 || !open.is_none_or(has_nothing_to_write)
    }

    /// Whether anything but the cache refers to the file.
    pub(crate) fn is_in_use(&self) -> bool {
        let in_use = Arc::strong_count(&self.0) > 1;
        // The last user's writes must be seen, or their file would be closed without a flush.
        fence(Acquire);
        in_use
    }

    pub(crate) fn note_use(&self) {
        if self.0.idleness.load(Relaxed) != 0 {
            self.0.idleness.store(0, Relaxed);
        }
    }

    /// Counts a pass of the cache, and returns how many came before it since the last use.
    pub(crate) fn age(&self) -> u8 {
        let idleness = self.0.idleness.load(Relaxed);
        self.0.idleness.store(idleness.saturating_add(1), Relaxed);
        idleness
    }

    /// Has the next pass of the cache take the file out.
    pub(crate) fn make_oldest(&self) {
        self.0.idleness.store(u8::MAX, Relaxed);
    }

    pub(crate) fn idleness(&self) -> u8 {
        self.0.idleness.load(Relaxed)
    }

    /// Whether the file was seen to have no name, so that nothing could find it again.
    pub(crate) fn is_removed(&self) -> bool {
        self.0.removed.load(SeqCst)
    }

    /// The same, after a look if the file system tells without waiting.
    pub(crate) fn is_known_to_be_removed(&self) -> bool {
        if self.fs().is_local() {
            let _ = self.status();
        }
        self.is_removed()
    }

    pub(crate) fn open_state(&self) -> &OpenState {
        &self.0.access
    }

    pub(crate) fn descriptors(&self) -> &Descriptors {
        &self.0.descriptors
    }

    /// What the file's guards share, while it has any.
    pub(crate) fn lease_state(&self) -> &SharedSlot<LeaseState> {
        &self.0.lease_state
    }

    pub(crate) fn access_cache(&self) -> &AccessCache {
        &self.0.access_cache
    }

    pub(crate) fn is_acl_loaded(&self) -> &AtomicBool {
        &self.0.is_acl_loaded
    }

    /// Opens the file anew, with this thread's rights.
    pub(crate) fn reopen(&self, access: OFlags) -> rustix::io::Result<OwnedFd> {
        self.fs().context.reopen(self.fd(), access)
    }

    pub(crate) fn set_mode(&self, mode: Mode) -> rustix::io::Result<()> {
        let (directory, link) = self.proc_link();
        fs::chmodat(directory, link, mode, AtFlags::empty())
    }
}

impl OnDisk for Inode {
    fn disk(&self) -> Option<&Filesystem> {
        (self.handle.kind() == HandleKind::File).then_some(&self.fs)
    }
}

impl Drop for Inode {
    fn drop(&mut self) {
        match &self.fs.registry {
            Some(registry) if *self.removed.get_mut() => registry.note_lost(&self.handle),
            Some(registry) => registry.note_closing(&self.handle, self.descriptors.base.as_fd()),
            None => {}
        }
        if let Some(registry) = &self.fs.registry {
            registry.note_closed(&self.handle);
        }
        // A removed file goes with its data unwritten.
        match self.flush.unwritten_bytes() {
            0 => {}
            bytes => self.fs.throttle.subtract(bytes),
        }
    }
}

impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Node")
            .field(&self.key())
            .field(&self.file_type())
            .finish()
    }
}

/// Keeps a file usable by handle, named or not. Dropping it never waits for the disk.
#[derive(Debug)]
pub struct Pin(Node);

impl Pin {
    pub fn node(&self) -> &Node {
        &self.0
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        if self.0.0.pins.fetch_sub(1, SeqCst) == 1 {
            let fs = self.0.fs();
            fs.context.budget.remove_pinned(fs.fs_ids.index);
        }
    }
}
