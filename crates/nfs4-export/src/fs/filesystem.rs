//! One served file system: its identity, and what it can be trusted to do.

use super::dirty_throttle::DirtyThrottle;
use super::properties::FsProperties;
use super::{Budget, Watermarks, kernel_version};
use crate::attributes::{self, FileType};
use crate::durability::FsPools;
use crate::error::{Error, Result};
use crate::handle::FsIds;
use crate::records::{FileRegistry, HandleSource};
use crate::sys::{self, FsType, KernelHandle};
use crate::threads::{Wait, debug_assert_may_wait};
use rustix::fs::{self, AtFlags, Mode, OFlags, Statx};
use rustix::io::Errno;
use rustix::path::DecInt;
use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

/// What all file systems of one server share.
pub(crate) struct FsContext {
    /// `/proc/self/fd`, through which an `O_PATH` descriptor is put to other uses.
    pub(crate) own_descriptors: OwnedFd,
    pub(crate) budget: Arc<Budget>,
    pub(crate) open_by_handle: bool,
    pub(crate) watermarks: Watermarks,
    pub(crate) write_verifier: AtomicU64,
    #[cfg(feature = "instruments")]
    pub(crate) hook: Option<Arc<dyn crate::instruments::Hook>>,
}

impl FsContext {
    /// Where an open file is now.
    pub(crate) fn path_of(&self, file: BorrowedFd<'_>) -> rustix::io::Result<PathBuf> {
        let link = fs::readlinkat(&self.own_descriptors, DecInt::from_fd(file), Vec::new())?;
        Ok(OsString::from_vec(link.into_bytes()).into())
    }

    /// Opens a file anew, with this thread's rights.
    pub(crate) fn reopen(
        &self,
        file: BorrowedFd<'_>,
        access: OFlags,
    ) -> rustix::io::Result<OwnedFd> {
        debug_assert_may_wait();
        let flags = access | OFlags::NONBLOCK | OFlags::CLOEXEC;
        fs::openat(
            &self.own_descriptors,
            DecInt::from_fd(file),
            flags,
            Mode::empty(),
        )
        // A FUSE daemon has removed the file without telling the kernel.
        .map_err(|errno| match errno {
            Errno::NOENT => Errno::STALE,
            _ => errno,
        })
    }
}

/// Whether `crossmnt` leads into a file system. One such as `/proc` would expose the server itself.
pub(crate) fn holds_ordinary_files(directory: BorrowedFd<'_>) -> bool {
    const CGROUP2: u32 = 0x6367_7270;
    FsType::of(directory)
        .is_ok_and(|it| it.is_local() || matches!(it, FsType::Overlay | FsType::Autofs))
        || (sys::name_to_handle(directory, false).is_ok()
            && fs::fstatfs(directory).is_ok_and(|it| it.f_type as u32 != CGROUP2))
}

pub(crate) struct Filesystem {
    /// Lasts for as long as the file system does.
    pub(crate) id: u64,
    pub(crate) fs_ids: FsIds,
    /// A directory on the file system, or a bound file, open for reading.
    pub(crate) directory: OwnedFd,
    pub(crate) device: (u32, u32),
    pub(crate) properties: FsProperties,
    pub(crate) opens_by_handle: bool,
    /// Whether syncing any directory makes all earlier changes of metadata durable.
    pub(crate) one_sync_covers_all: bool,
    /// Whether any export has ever let any client change the file system.
    pub(crate) has_writers: AtomicBool,
    pub(crate) throttle: DirtyThrottle,
    /// Shared among the subvolumes of a btrfs.
    pub(crate) pools: Arc<FsPools>,
    pub(crate) context: Arc<FsContext>,
    /// The mount that `directory` keeps busy.
    directory_mount: AtomicU64,
    /// The mount through which a branch of it was last opened.
    latest_mount: AtomicU64,
    /// Whether its disk has come back as another device.
    is_superseded: AtomicBool,
    pub(crate) handle_source: HandleSource,
    /// Names the files, if the kernel's handles do not last.
    pub(crate) registry: Option<FileRegistry>,
}

impl Filesystem {
    pub(crate) fn open(
        directory: OwnedFd,
        (id, fs_ids): (u64, FsIds),
        pools: Arc<FsPools>,
        context: Arc<FsContext>,
    ) -> io::Result<Self> {
        let status = attributes::status_of(directory.as_fd())?;
        let device = attributes::device(&status);
        let properties = FsProperties::probe(directory.as_fd(), &status)?;
        let handle_source = HandleSource::probe(directory.as_fd());
        Ok(Self {
            id,
            fs_ids,
            device,
            opens_by_handle: context.open_by_handle && handle_source.can_open(directory.as_fd()),
            // Older kernels commit only up to the last transaction that touched that directory.
            one_sync_covers_all: properties.fs_type == FsType::Ext4
                && attributes::file_type(&status) == FileType::Directory
                && kernel_version() >= (6, 4)
                && has_ext4_journal(device),
            has_writers: AtomicBool::new(false),
            directory_mount: AtomicU64::new(status.stx_mnt_id),
            latest_mount: AtomicU64::new(status.stx_mnt_id),
            is_superseded: AtomicBool::new(false),
            throttle: DirtyThrottle::new(context.watermarks),
            pools,
            directory,
            context,
            properties,
            handle_source,
            registry: None,
        })
    }

    #[cfg(feature = "instruments")]
    pub(crate) fn run_hook(&self, call: crate::instruments::Call<'_>) -> Result<()> {
        let hook = self.context.hook.as_ref();
        hook.map_or(Ok(()), |hook| Ok(hook.before(call)?))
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

    pub(crate) fn supersede(&self) {
        self.is_superseded.store(true, Relaxed);
    }

    pub(crate) fn is_local(&self) -> bool {
        self.properties.fs_type.is_local()
    }

    pub(crate) fn check_wait(&self, wait: Wait) -> Result<()> {
        if wait == Wait::Never && !self.is_local() {
            return Err(Error::WouldBlock);
        }
        Ok(())
    }

    /// Whether the kernel keeps writers out of a file for as long as `read` waits for the disk.
    pub(crate) fn reads_block_writes(&self) -> bool {
        self.properties.fs_type == FsType::Xfs
    }

    /// Whether a file starts another mount or a btrfs subvolume, with inode numbers of its own.
    pub(crate) fn is_boundary(&self, status: &Statx) -> bool {
        // On overlayfs only directories are sure to show the device of their file system.
        attributes::is_mount_root(status)
            || (attributes::file_type(status) == FileType::Directory
                && attributes::device(status) != self.device)
    }

    /// The attributes of a directory's entry, or with an empty `name` of `at` itself. They are current
    /// unless another mount starts there, which is not asked because it may hang.
    pub(crate) fn entry_status(
        &self,
        at: BorrowedFd<'_>,
        name: &[u8],
    ) -> rustix::io::Result<Statx> {
        let flags = AtFlags::EMPTY_PATH | AtFlags::SYMLINK_NOFOLLOW | AtFlags::NO_AUTOMOUNT;
        let cached = fs::statx(
            at,
            name,
            flags | AtFlags::STATX_DONT_SYNC,
            attributes::WANTED,
        )?;
        match self.is_local() || attributes::is_mount_root(&cached) {
            true => Ok(cached),
            false => fs::statx(at, name, flags, attributes::WANTED),
        }
    }

    /// Whether entering a directory may mount something on it. Neither autofs nor ZFS marks those.
    pub(crate) fn may_automount(&self, status: &Statx) -> bool {
        /// The directories in `.zfs/snapshot` count down from 2^48.
        const LARGEST_ZFS_OBJECT: u64 = 1 << 47;
        status
            .stx_attributes
            .contains(fs::StatxAttributes::AUTOMOUNT)
            || self.properties.fs_type == FsType::Autofs
            || (self.properties.fs_type == FsType::Zfs && status.stx_ino > LARGEST_ZFS_OBJECT)
    }

    /// Whether a file of this file system can be where a mount or a subvolume starts.
    pub(crate) fn may_be_root(&self, status: &Statx) -> bool {
        const SUBVOLUME_ROOT: u64 = 256;
        attributes::is_mount_root(status)
            || (self.has_subvolumes() && status.stx_ino == SUBVOLUME_ROOT)
    }

    /// Whether no two files that exist, or are open, have one inode number.
    pub(crate) fn has_unique_numbers(&self) -> bool {
        matches!(
            self.properties.fs_type,
            FsType::Ext4 | FsType::Xfs | FsType::Btrfs
        )
    }

    pub(crate) fn has_subvolumes(&self) -> bool {
        self.properties.fs_type == FsType::Btrfs
    }

    /// There two layers can use one inode number.
    pub(crate) fn is_overlay(&self) -> bool {
        self.properties.fs_type == FsType::Overlay
    }

    /// Whether a descriptor belongs to one name of a file, which the file can lose while it lives on.
    pub(crate) fn nodes_stand_for_names(&self) -> bool {
        self.registry.is_some() || self.is_overlay()
    }

    pub(crate) fn kernel_handle(
        &self,
        file: BorrowedFd<'_>,
        status: &Statx,
    ) -> rustix::io::Result<KernelHandle> {
        self.handle_source.kernel_handle(file, status)
    }

    /// The inode number and the kernel's handle that go into the handle of a branch's root.
    pub(crate) fn name_root(
        &self,
        root: BorrowedFd<'_>,
        status: &Statx,
        path: &Path,
    ) -> rustix::io::Result<(u64, KernelHandle)> {
        let registered = self.registry.as_ref();
        match registered.and_then(|registry| registry.identify_root(root, status, path)) {
            Some(id) => Ok((id.number, id.name)),
            None => Ok((status.stx_ino, self.kernel_handle(root, status)?)),
        }
    }

    /// Fails with a writeback error that a descriptor has yet to report.
    pub(crate) fn take_writeback_error(&self, file: BorrowedFd<'_>) -> rustix::io::Result<()> {
        match self.is_local() {
            true => sys::take_writeback_error(file),
            // A stacked file system keeps its errors where only a sync finds them.
            false => fs::fdatasync(file),
        }
    }

    /// Makes every earlier change of metadata durable, by the cheapest means that is sure to.
    pub(crate) fn sync_all_metadata(&self) -> rustix::io::Result<()> {
        if self.one_sync_covers_all {
            return fs::fsync(&self.directory);
        }
        let unnamed_file = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
        match self.properties.fs_type {
            FsType::Btrfs => sys::btrfs_commit(self.directory.as_fd()),
            // The log is written in order, so forcing out a new change forces out all before it.
            FsType::Xfs => match fs::openat(&self.directory, c".", unnamed_file, Mode::empty()) {
                Ok(file) => fs::fsync(file),
                Err(_) => fs::syncfs(&self.directory),
            },
            // This waits for everyone's data, but nothing else writes out an inode that cannot
            // be opened, such as a symlink on ext4 without a journal.
            _ => fs::syncfs(&self.directory),
        }
    }
}

fn has_ext4_journal((major, minor): (u32, u32)) -> bool {
    let journal_task = || {
        let device = std::fs::read_link(format!("/sys/dev/block/{major}:{minor}")).ok()?;
        let directory = Path::new("/sys/fs/ext4").join(device.file_name()?);
        std::fs::read_to_string(directory.join("journal_task")).ok()
    };
    journal_task().is_some_and(|task| task.trim() != "<none>")
}
