//! One served file system: its identity, and what it can be trusted to do.

use super::dirty_throttle::DirtyThrottle;
use super::properties::FsProperties;
use super::short_syncs::ShortSyncs;
use super::{FsContext, FsPools};
use crate::error::{Error, Result};
use crate::handle::FsIds;
use crate::records::{FileRegistry, HandleSource, LoggedStore};
use crate::sys::{self, DeviceNumber, FileType, FsType, KernelHandle, kernel_version};
use crate::threads::Wait;
use rustix::fs::{self, AtFlags, Statx, StatxAttributes};
use rustix::io::Errno;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};

// Aligned, so that the fields that every request reads share no cache line with the reference count.
#[repr(align(128))]
pub(crate) struct Filesystem {
    /// An identity that lasts for as long as the file system does.
    id: u64,
    fs_ids: FsIds,
    /// A directory on the file system, or a bound file, open for reading.
    directory: OwnedFd,
    device: DeviceNumber,
    properties: FsProperties,
    opens_by_handle: bool,
    /// Whether syncing any directory makes all earlier changes of metadata durable.
    one_sync_covers_all: bool,
    /// Whether any export has ever let any client change the file system.
    has_writers: AtomicBool,
    throttle: DirtyThrottle,
    short_syncs: ShortSyncs,
    /// Shared among the subvolumes of a btrfs.
    pools: Arc<FsPools>,
    context: Arc<FsContext>,
    /// The mount that `directory` keeps busy.
    directory_mount: AtomicU64,
    /// The mount through which a subtree of it was last opened.
    latest_mount: AtomicU64,
    /// Whether its disk has come back as another device.
    is_superseded: AtomicBool,
    handle_source: HandleSource,
    /// Names the files, if the kernel's handles do not last.
    registry: Option<FileRegistry>,
}

impl Filesystem {
    pub(crate) fn open(
        directory: OwnedFd,
        id: u64,
        fs_ids: FsIds,
        pools: Arc<FsPools>,
        context: Arc<FsContext>,
    ) -> io::Result<Self> {
        let status = sys::status_of(directory.as_fd())?;
        let device = sys::device(&status);
        let properties = FsProperties::probe(directory.as_fd(), &status)?;
        let handle_source = HandleSource::probe(directory.as_fd());
        Ok(Self {
            id,
            fs_ids,
            device,
            opens_by_handle: context.may_open_by_handle()
                && handle_source.can_open(directory.as_fd()),
            // Older kernels commit only up to the last transaction that touched that directory.
            one_sync_covers_all: properties.fs_type == FsType::Ext4
                && sys::file_type(&status) == FileType::Directory
                && kernel_version() >= (6, 4)
                && has_ext4_journal(device),
            has_writers: AtomicBool::new(false),
            directory_mount: AtomicU64::new(status.stx_mnt_id),
            latest_mount: AtomicU64::new(status.stx_mnt_id),
            is_superseded: AtomicBool::new(false),
            throttle: DirtyThrottle::new(context.watermarks()),
            short_syncs: ShortSyncs::default(),
            pools,
            directory,
            context,
            properties,
            handle_source,
            registry: None,
        })
    }

    /// Gives the file system a registry, if the kernel's handles for its files do not last.
    pub(super) fn open_registry(&mut self, store: &Arc<LoggedStore>) -> io::Result<()> {
        self.registry =
            FileRegistry::if_needed(self.directory(), self.handle_source, self.id, store)?;
        Ok(())
    }

    pub(super) fn set_fs_ids(&mut self, fs_ids: FsIds) {
        self.fs_ids = fs_ids;
    }

    pub(crate) fn id(&self) -> u64 {
        self.id
    }

    pub(crate) fn fs_ids(&self) -> FsIds {
        self.fs_ids
    }

    pub(crate) fn index(&self) -> u16 {
        self.fs_ids.index
    }

    pub(crate) fn directory(&self) -> BorrowedFd<'_> {
        self.directory.as_fd()
    }

    pub(crate) fn device(&self) -> DeviceNumber {
        self.device
    }

    pub(crate) fn properties(&self) -> &FsProperties {
        &self.properties
    }

    pub(crate) fn fs_type(&self) -> FsType {
        self.properties.fs_type
    }

    pub(crate) fn opens_by_handle(&self) -> bool {
        self.opens_by_handle
    }

    /// Whether the name index follows its files.
    pub(crate) fn is_indexed(&self) -> bool {
        !self.opens_by_handle || self.context.indexes_all_names()
    }

    pub(crate) fn one_sync_covers_all(&self) -> bool {
        self.one_sync_covers_all
    }

    pub(crate) fn short_syncs(&self) -> &ShortSyncs {
        &self.short_syncs
    }

    pub(crate) fn throttle(&self) -> &DirtyThrottle {
        &self.throttle
    }

    pub(crate) fn pools(&self) -> &Arc<FsPools> {
        &self.pools
    }

    pub(crate) fn context(&self) -> &FsContext {
        &self.context
    }

    pub(crate) fn registry(&self) -> Option<&FileRegistry> {
        self.registry.as_ref()
    }

    pub(crate) fn has_writers(&self) -> bool {
        self.has_writers.load(Relaxed)
    }

    pub(crate) fn note_writers(&self) {
        self.has_writers.store(true, SeqCst);
    }

    /// Without `file`, the whole file system was being synced.
    pub(crate) fn note_sync_failure(&self, file: Option<BorrowedFd<'_>>, error: Error) {
        self.context.change_write_verifier();
        let path = self.context.path_of(file.unwrap_or(self.directory.as_fd()));
        tracing::error!(
            file_system = self.id,
            "a sync failed in {:?}, so the write verifier changes: {error}",
            path.unwrap_or_default()
        );
    }

    pub(crate) fn directory_mount(&self) -> u64 {
        self.directory_mount.load(Relaxed)
    }

    /// Exchanges `directory` for one on another mount.
    pub(crate) fn move_to(&self, directory: BorrowedFd<'_>, mount: u64) {
        if sys::redirect(&self.directory, directory).is_ok() {
            self.directory_mount.store(mount, Relaxed);
        }
    }

    pub(crate) fn latest_mount(&self) -> u64 {
        self.latest_mount.load(Relaxed)
    }

    pub(crate) fn note_mount(&self, mount: u64) {
        self.latest_mount.store(mount, Relaxed);
    }

    pub(crate) fn is_superseded(&self) -> bool {
        self.is_superseded.load(Relaxed)
    }

    pub(super) fn supersede(&self) {
        self.is_superseded.store(true, Relaxed);
    }

    pub(crate) fn is_local(&self) -> bool {
        self.fs_type().is_local()
    }

    pub(crate) fn check_wait(&self, wait: Wait) -> Result<()> {
        if wait == Wait::Never && !self.is_local() {
            return Err(Error::WouldBlock);
        }
        Ok(())
    }

    /// Whether the kernel keeps writers out of a file for as long as `read` waits for the disk.
    pub(crate) fn reads_block_writes(&self) -> bool {
        self.fs_type() == FsType::Xfs
    }

    /// Whether a file starts another mount or a btrfs subvolume, with inode numbers of its own.
    pub(crate) fn is_boundary(&self, status: &Statx) -> bool {
        // On overlayfs only directories are sure to show the device of their file system.
        sys::is_mount_root(status)
            || (sys::file_type(status) == FileType::Directory && sys::device(status) != self.device)
    }

    /// The attributes of a directory's entry, or with an empty `name` of `at` itself. If another mount
    /// starts there, they are cached ones: that mount is not asked, because it may hang.
    pub(crate) fn entry_status(&self, at: BorrowedFd<'_>, name: &[u8]) -> Result<Statx, Errno> {
        let flags = AtFlags::EMPTY_PATH | AtFlags::SYMLINK_NOFOLLOW | AtFlags::NO_AUTOMOUNT;
        let cached = fs::statx(at, name, flags | AtFlags::STATX_DONT_SYNC, sys::WANTED)?;
        match self.is_local() || sys::is_mount_root(&cached) {
            true => Ok(cached),
            false => fs::statx(at, name, flags, sys::WANTED),
        }
    }

    /// Whether entering a directory may mount something on it. autofs and ZFS set no flag for it.
    pub(crate) fn may_automount(&self, status: &Statx) -> bool {
        /// The directories in `.zfs/snapshot` count down from 2^48.
        const LARGEST_ZFS_OBJECT: u64 = 1 << 47;
        status.stx_attributes.contains(StatxAttributes::AUTOMOUNT)
            || self.fs_type() == FsType::Autofs
            || (self.fs_type() == FsType::Zfs && status.stx_ino > LARGEST_ZFS_OBJECT)
    }

    /// Whether a file of this file system can be where a mount or a subvolume starts.
    pub(crate) fn may_be_root(&self, status: &Statx) -> bool {
        const SUBVOLUME_ROOT: u64 = 256;
        sys::is_mount_root(status) || (self.has_subvolumes() && status.stx_ino == SUBVOLUME_ROOT)
    }

    /// Whether no two files that exist, or are open, have one inode number.
    pub(crate) fn has_unique_numbers(&self) -> bool {
        matches!(self.fs_type(), FsType::Ext4 | FsType::Xfs | FsType::Btrfs)
    }

    pub(crate) fn has_subvolumes(&self) -> bool {
        self.fs_type() == FsType::Btrfs
    }

    /// On overlayfs two layers can use one inode number.
    pub(crate) fn is_overlay(&self) -> bool {
        self.fs_type() == FsType::Overlay
    }

    /// Whether a descriptor belongs to one name of a file, which the file can lose while it lives on.
    pub(crate) fn has_nodes_per_name(&self) -> bool {
        self.registry.is_some() || self.is_overlay()
    }

    pub(crate) fn kernel_handle(
        &self,
        file: BorrowedFd<'_>,
        status: &Statx,
    ) -> Result<KernelHandle, Errno> {
        self.handle_source.kernel_handle(file, status)
    }

    /// The inode number and the kernel's handle that go into the handle of a subtree's root.
    pub(crate) fn name_root(
        &self,
        root: BorrowedFd<'_>,
        status: &Statx,
        path: &Path,
    ) -> Result<(u64, KernelHandle), Errno> {
        let registered = self.registry.as_ref();
        match registered.and_then(|registry| registry.identify_root(root, status, path)) {
            Some(id) => Ok((id.number, id.name)),
            None => Ok((status.stx_ino, self.kernel_handle(root, status)?)),
        }
    }

    /// Fails with a writeback error that a descriptor has yet to report.
    pub(crate) fn take_writeback_error(&self, file: BorrowedFd<'_>) -> Result<(), Errno> {
        match self.is_local() {
            true => sys::take_writeback_error(file),
            // A stacked file system keeps its errors where only a sync finds them.
            false => fs::fdatasync(file),
        }
    }
}

fn has_ext4_journal((major, minor): DeviceNumber) -> bool {
    let journal_task = || {
        let device = std::fs::read_link(format!("/sys/dev/block/{major}:{minor}")).ok()?;
        let directory = Path::new("/sys/fs/ext4").join(device.file_name()?);
        std::fs::read_to_string(directory.join("journal_task")).ok()
    };
    journal_task().is_some_and(|task| task.trim() != "<none>")
}
