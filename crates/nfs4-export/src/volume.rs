//! One served file system: its identity, and what it can be trusted to do.

use crate::backlog::{Backlog, Watermarks};
use crate::flush::Flusher;
use crate::handle::{Placement, identity};
use crate::hook::{Call, Hook};
use crate::sys::{self, KernelHandle};
use crate::{Error, Result, Wait, attributes};
use rustix::fs::{self, Mode, OFlags, Statx};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

/// What all file systems of one server share.
pub(crate) struct Host {
    /// `/proc/self/fd`, through which an `O_PATH` descriptor is put to other uses.
    pub(crate) own_descriptors: OwnedFd,
    pub(crate) open_descriptors: Arc<AtomicUsize>,
    pub(crate) pinned_files: AtomicUsize,
    pub(crate) pin_limit: usize,
    pub(crate) open_by_handle: bool,
    pub(crate) watermarks: Watermarks,
    pub(crate) write_verifier: AtomicU64,
    pub(crate) hook: Option<Arc<dyn Hook>>,
}

impl Host {
    pub(crate) fn announce(&self, call: Call<'_>) -> Result<()> {
        self.hook
            .as_ref()
            .map_or(Ok(()), |hook| Ok(hook.before(call)?))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Family {
    Ext4,
    Xfs,
    Btrfs,
    Tmpfs,
    Overlay,
    Other,
}

impl Family {
    fn of(directory: BorrowedFd<'_>) -> rustix::io::Result<Self> {
        Ok(match fs::fstatfs(directory)?.f_type as u32 {
            0xEF53 => Self::Ext4,
            0x5846_5342 => Self::Xfs,
            0x9123_683E => Self::Btrfs,
            0x0102_1994 => Self::Tmpfs,
            0x794C_7630 => Self::Overlay,
            _ => Self::Other,
        })
    }
}

/// Whether `crossmnt` leads into a file system. One such as `/proc` would expose the server itself.
pub(crate) fn holds_ordinary_files(directory: BorrowedFd<'_>) -> bool {
    const CGROUP2: u32 = 0x6367_7270;
    Family::of(directory).is_ok_and(|family| family != Family::Other)
        || (sys::name_to_handle(directory, false).is_ok()
            && fs::fstatfs(directory).is_ok_and(|it| it.f_type as u32 != CGROUP2))
}

/// Where the part of a handle that names the file comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Naming {
    KernelHandle,
    KernelIdentifier,
    BirthTime,
}

/// The kernel's handle types are small and positive.
const BIRTH_TIME_KIND: i32 = -1;

pub(crate) struct Volume {
    /// Lasts for as long as the file system does.
    pub(crate) id: u64,
    pub(crate) placement: Placement,
    /// A directory on the file system, open for reading.
    pub(crate) directory: OwnedFd,
    pub(crate) device: (u32, u32),
    pub(crate) max_name: u64,
    pub(crate) block_size: u32,
    pub(crate) has_acls: bool,
    pub(crate) has_xattrs: bool,
    pub(crate) opens_by_handle: bool,
    /// Whether a ctime that has been read differs after the next change, however soon that is.
    pub(crate) fine_ctime: bool,
    /// Whether syncing any directory makes all earlier changes of metadata durable.
    pub(crate) one_sync_covers_all: bool,
    /// Whether any export has ever let any client change the file system.
    pub(crate) has_writers: AtomicBool,
    pub(crate) backlog: Backlog,
    /// Shared among the subvolumes of a btrfs.
    pub(crate) flusher: Arc<Flusher>,
    pub(crate) host: Arc<Host>,
    family: Family,
    naming: Naming,
}

impl Volume {
    pub(crate) fn open(
        directory: OwnedFd,
        (id, placement): (u64, Placement),
        flusher: Arc<Flusher>,
        host: Arc<Host>,
    ) -> io::Result<Self> {
        let status = attributes::status_of(directory.as_fd())?;
        let device = attributes::device(&status);
        let family = Family::of(directory.as_fd())?;
        let kernel_handle = sys::name_to_handle(directory.as_fd(), false);
        let naming = match kernel_handle {
            Ok(_) => Naming::KernelHandle,
            Err(_) if sys::name_to_handle(directory.as_fd(), true).is_ok() => {
                Naming::KernelIdentifier
            }
            Err(_) => Naming::BirthTime,
        };
        let kernel = kernel_version();
        Ok(Self {
            id,
            placement,
            device,
            max_name: fs::fstatvfs(&directory)?.f_namemax,
            has_acls: crate::acl::are_supported(directory.as_fd()),
            block_size: fs::fstatvfs(&directory)?.f_frsize as u32,
            has_xattrs: crate::xattrs::are_supported(directory.as_fd()),
            opens_by_handle: host.open_by_handle
                && kernel_handle
                    .is_ok_and(|root| sys::open_by_handle(directory.as_fd(), &root).is_ok()),
            // An ext4 with 128-byte inodes has room for neither a birth time nor nanoseconds.
            // tmpfs stamps a directory with the time of the file that was linked or unlinked.
            fine_ctime: matches!(family, Family::Ext4 | Family::Xfs | Family::Btrfs)
                && kernel >= (6, 13)
                && attributes::birth_time(&status).is_some(),
            // Older kernels commit only up to the last transaction that touched that directory.
            one_sync_covers_all: family == Family::Ext4
                && kernel >= (6, 4)
                && has_ext4_journal(device),
            has_writers: AtomicBool::new(false),
            backlog: Backlog::new(host.watermarks),
            flusher,
            directory,
            host,
            family,
            naming,
        })
    }

    /// Whether it is known to answer for an open inode from memory, and by the usual rules.
    pub(crate) fn is_local(&self) -> bool {
        !matches!(self.family, Family::Overlay | Family::Other)
    }

    pub(crate) fn permit(&self, wait: Wait) -> Result<()> {
        if wait == Wait::Never && !self.is_local() {
            return Err(Error::WouldBlock);
        }
        Ok(())
    }

    /// Whether closing a file that still has a name can wait. XFS then trims what it preallocated.
    pub(crate) fn may_wait_on_close(&self, is_writer: bool) -> bool {
        match self.family {
            Family::Ext4 | Family::Btrfs | Family::Tmpfs => false,
            Family::Xfs | Family::Overlay => is_writer,
            Family::Other => true,
        }
    }

    /// Whether the kernel keeps writers out of a file for as long as `read` waits for the disk.
    pub(crate) fn reads_block_writes(&self) -> bool {
        self.family == Family::Xfs
    }

    /// Whether a file starts another mount or a btrfs subvolume, with inode numbers of its own.
    pub(crate) fn is_boundary(&self, status: &Statx) -> bool {
        // On overlayfs only directories are sure to show the device of their file system.
        attributes::is_mount_root(status)
            || (attributes::file_type(status) == crate::FileType::Directory
                && attributes::device(status) != self.device)
    }

    /// Whether a file of this file system can be where a mount or a subvolume starts.
    pub(crate) fn may_be_root(&self, status: &Statx) -> bool {
        const SUBVOLUME_ROOT: u64 = 256;
        attributes::is_mount_root(status)
            || (self.has_subvolumes() && status.stx_ino == SUBVOLUME_ROOT)
    }

    /// Whether no two files that exist, or are open, have one inode number.
    pub(crate) fn has_unique_numbers(&self) -> bool {
        matches!(self.family, Family::Ext4 | Family::Xfs | Family::Btrfs)
    }

    pub(crate) fn has_subvolumes(&self) -> bool {
        self.family == Family::Btrfs
    }

    /// There a directory's offsets shift as entries go, and two layers can use one inode number.
    pub(crate) fn is_overlay(&self) -> bool {
        self.family == Family::Overlay
    }

    pub(crate) fn kernel_handle(
        &self,
        file: BorrowedFd<'_>,
        status: &Statx,
    ) -> rustix::io::Result<KernelHandle> {
        match self.naming {
            Naming::KernelHandle => sys::name_to_handle(file, false),
            Naming::KernelIdentifier => sys::name_to_handle(file, true),
            Naming::BirthTime => {
                let born = attributes::birth_time(status).map_or(0, |time| time.as_nanoseconds());
                Ok(KernelHandle::new(BIRTH_TIME_KIND, &born.to_be_bytes()))
            }
        }
    }

    /// Fails with a writeback error that a descriptor has yet to report.
    pub(crate) fn take_writeback_error(&self, file: BorrowedFd<'_>) -> rustix::io::Result<()> {
        match self.family {
            // A stacked file system keeps its errors where only a sync finds them.
            Family::Overlay | Family::Other => fs::fdatasync(file),
            _ => sys::take_writeback_error(file),
        }
    }

    /// Makes every earlier change of metadata durable, by the cheapest means that is sure to.
    pub(crate) fn sync_all_metadata(&self) -> rustix::io::Result<()> {
        if self.one_sync_covers_all {
            return fs::fsync(&self.directory);
        }
        let unnamed_file = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
        match self.family {
            Family::Btrfs => sys::btrfs_commit(self.directory.as_fd()),
            // The log is written in order, so forcing out a new change forces out all before it.
            Family::Xfs => match fs::openat(&self.directory, c".", unnamed_file, Mode::empty()) {
                Ok(file) => fs::fsync(file),
                Err(_) => fs::syncfs(&self.directory),
            },
            // This waits for everyone's data, but nothing else writes out an inode that cannot
            // be opened, such as a symlink on ext4 without a journal.
            _ => fs::syncfs(&self.directory),
        }
    }
}

/// An identity that survives a reboot and a change of device number.
pub(crate) fn lasting_identity(directory: BorrowedFd<'_>, path: &Path) -> io::Result<u64> {
    let (family, device) = (
        Family::of(directory)?,
        attributes::device(&attributes::status_of(directory)?),
    );
    if family == Family::Xfs {
        return Ok(identity(&[&sys::xfs_uuid(directory)?]));
    }
    let fsid = fs::fstatvfs(directory)?.f_fsid;
    if fsid == 0 || fsid == fs::makedev(device.0, device.1) {
        return Ok(identity(&[path.as_os_str().as_bytes()]));
    }
    // An overlay can report the fsid of its upper layer.
    Ok(match family {
        Family::Overlay => identity(&[b"overlay", &fsid.to_be_bytes()]),
        _ => fsid,
    })
}

fn has_ext4_journal((major, minor): (u32, u32)) -> bool {
    let journal_task = || {
        let device = std::fs::read_link(format!("/sys/dev/block/{major}:{minor}")).ok()?;
        let directory = Path::new("/sys/fs/ext4").join(device.file_name()?);
        std::fs::read_to_string(directory.join("journal_task")).ok()
    };
    journal_task().is_some_and(|task| task.trim() != "<none>")
}

fn kernel_version() -> (u32, u32) {
    let system = rustix::system::uname();
    let release = system.release().to_string_lossy();
    let mut numbers = release
        .split(|c: char| !c.is_ascii_digit())
        .map(|part| part.parse().unwrap_or(0));
    (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0))
}
