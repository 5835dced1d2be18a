//! The kernel's table of mounts, which is read again only after it has changed.

use crate::error::{Error, Result};
use crate::sys::{self, DeviceNumber, unescape_path};
use crate::threads::{Wait, known_not_to_wait};
use arc_swap::ArcSwapOption;
use parking_lot::{Mutex, MutexGuard};
use rustc_hash::{FxHashMap, FxHashSet};
use rustix::event::{self, PollFd, PollFlags, Timespec};
use rustix::fs::{self, AtFlags, CWD};
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

const MOUNTINFO: &str = "/proc/self/mountinfo";

pub(crate) struct MountTable {
    /// `poll` on this file reports each change once.
    changes: File,
    /// The threads that may have been told of a change, and have not yet counted it.
    polling: AtomicU64,
    /// Counts the changes that have been noticed, from 1.
    generation: AtomicU64,
    snapshot: ArcSwapOption<Mounts>,
    /// For each unmounted mount that is still in use, when it was first found unmounted.
    unmounted: Mutex<FxHashMap<u64, Instant>>,
}

/// One pass over the unmounted mounts that are in use. Mounts that it is not asked about are forgotten.
pub(crate) struct UnmountedScan<'a> {
    earlier: FxHashMap<u64, Instant>,
    seen: MutexGuard<'a, FxHashMap<u64, Instant>>,
}

impl UnmountedScan<'_> {
    pub(crate) fn time_of(&mut self, mount: u64) -> Duration {
        let since = self.earlier.get(&mount).copied();
        let since = since.unwrap_or_else(Instant::now);
        self.seen.entry(mount).or_insert(since).elapsed()
    }
}

/// The table at one moment.
#[derive(Default)]
pub(crate) struct Mounts {
    pub(crate) generation: u64,
    ids: FxHashSet<u64>,
    devices: FxHashSet<DeviceNumber>,
    all: Vec<Mount>,
    /// The position in `all` of the latest mount at each mount point.
    points: FxHashMap<PathBuf, usize>,
    /// The mount points of autofs.
    triggers: FxHashSet<PathBuf>,
    /// The mount points that have more than an automount trigger on them.
    occupied: FxHashSet<PathBuf>,
    /// By directory, the hashes of the names that are mount points in it.
    names: FxHashMap<PathBuf, FxHashSet<u64>>,
}

pub(crate) struct Mount {
    pub(crate) id: u64,
    pub(crate) device: DeviceNumber,
    /// The directory of the file system that is mounted.
    pub(crate) root: PathBuf,
    pub(crate) point: PathBuf,
    pub(crate) is_read_only: bool,
    /// Whether a daemon or another machine answers for it.
    pub(crate) is_remote: bool,
}

/// The beginnings of the names of those file system types.
const REMOTE_TYPES: [&str; 12] = [
    "fuse", "nfs", "cifs", "smb", "ceph", "9p", "virtiofs", "afs", "lustre", "gpfs", "gfs2",
    "ocfs2",
];

impl MountTable {
    pub(crate) fn open() -> io::Result<Self> {
        Ok(Self {
            changes: File::open(MOUNTINFO)?,
            polling: AtomicU64::new(0),
            generation: AtomicU64::new(1),
            snapshot: ArcSwapOption::empty(),
            unmounted: Mutex::default(),
        })
    }

    pub(crate) fn scan_unmounted(&self) -> UnmountedScan<'_> {
        let mut seen = self.unmounted.lock();
        UnmountedScan {
            earlier: std::mem::take(&mut seen),
            seen,
        }
    }

    /// As of the last [`poll`](Self::poll).
    pub(crate) fn generation(&self) -> u64 {
        self.generation.load(SeqCst)
    }

    /// Asks the kernel whether anything has been mounted or unmounted. It never waits.
    pub(crate) fn poll(&self) {
        let mut sources = [PollFd::new(&self.changes, PollFlags::PRI)];
        self.polling.fetch_add(1, SeqCst);
        if event::poll(&mut sources, Some(&Timespec::default())) != Ok(0) {
            self.generation.fetch_add(1, SeqCst);
        }
        self.polling.fetch_sub(1, SeqCst);
    }

    /// Has every mount and unmount that came before the call.
    pub(crate) fn current(&self, wait: Wait) -> Result<Arc<Mounts>> {
        self.poll();
        let is_counted = self.polling.load(SeqCst) == 0;
        match self.snapshot.load_full() {
            Some(mounts) if is_counted && mounts.generation == self.generation() => Ok(mounts),
            _ if wait == Wait::Never => Err(Error::WouldBlock),
            _ => self.read(),
        }
    }

    /// For callers that must wait for no disk. Reading the table waits for none.
    pub(crate) fn now(&self) -> Arc<Mounts> {
        let mounts = known_not_to_wait(|| self.current(Wait::allowed())).ok();
        let last = || self.snapshot.load_full();
        mounts.or_else(last).unwrap_or_default()
    }

    /// Reads the table anew. Renaming a directory moves the mount points beneath it, and `poll` does
    /// not report that.
    pub(crate) fn read(&self) -> Result<Arc<Mounts>> {
        let generation = self.generation();
        let mut mounts = Mounts::parse(&std::fs::read(MOUNTINFO)?, generation);
        // After `chroot` the mount that holds the root directory is not listed.
        let root = fs::statx(CWD, "/", AtFlags::STATX_DONT_SYNC, sys::WANTED)?;
        mounts.ids.insert(root.stx_mnt_id);
        mounts.occupied.insert("/".into());
        let mounts = Arc::new(mounts);
        self.snapshot.store(Some(Arc::clone(&mounts)));
        Ok(mounts)
    }
}

impl Mounts {
    pub(super) fn parse(text: &[u8], generation: u64) -> Self {
        let mut mounts = Self {
            generation,
            ..Self::default()
        };
        for line in text.split(|&byte| byte == b'\n') {
            mounts.add(line);
        }
        mounts
    }

    fn add(&mut self, line: &[u8]) -> Option<()> {
        let mut fields = line.split(|&byte| byte == b' ');
        let id = str::from_utf8(fields.next()?).ok()?.parse().ok()?;
        let (major, minor) = str::from_utf8(fields.nth(1)?).ok()?.split_once(':')?;
        let (root, point) = (unescape_path(fields.next()?), unescape_path(fields.next()?));
        let is_read_only = fields.next()?.starts_with(b"ro");
        let type_name = fields.skip_while(|field| field != b"-").nth(1)?;
        match type_name {
            b"autofs" => self.triggers.insert(point.clone()),
            _ => self.occupied.insert(point.clone()),
        };
        self.ids.insert(id);
        let device = (major.parse().ok()?, minor.parse().ok()?);
        self.devices.insert(device);
        if let Some((directory, name)) = point.parent().zip(point.file_name()) {
            let names = self.names.entry(directory.into()).or_default();
            names.insert(crate::handle::stable_hash(&[name.as_bytes()]));
        }
        self.points.insert(point.clone(), self.all.len());
        self.all.push(Mount {
            id,
            device,
            root,
            point,
            is_read_only,
            is_remote: (REMOTE_TYPES.iter()).any(|it| type_name.starts_with(it.as_bytes())),
        });
        Some(())
    }

    /// False after an unmount, also a lazy one that leaves the mount's open files working.
    pub(crate) fn contains(&self, id: u64) -> bool {
        self.ids.contains(&id)
    }

    pub(crate) fn has_device(&self, device: DeviceNumber) -> bool {
        self.devices.contains(&device)
    }

    pub(crate) fn has_disk_at(&self, point: &Path) -> bool {
        self.occupied.contains(point)
    }

    pub(crate) fn has_point_in(&self, directory: &Path, name_id: u64) -> bool {
        let names = self.names.get(directory);
        names.is_some_and(|it| it.contains(&name_id))
    }

    pub(crate) fn points(&self) -> impl Iterator<Item = &Path> {
        self.points.keys().map(PathBuf::as_path)
    }

    pub(crate) fn all(&self) -> &[Mount] {
        &self.all
    }

    /// The mount that a path without symlinks lies on.
    pub(crate) fn containing(&self, path: &Path) -> Option<&Mount> {
        let position = path.ancestors().find_map(|it| self.points.get(it))?;
        Some(&self.all[*position])
    }

    /// Whether a use of the path may mount a disk, or keep one from expiring.
    pub(crate) fn is_automounted(&self, path: &Path) -> bool {
        let is_zfs_snapshot = path.iter().any(|name| name == ".zfs");
        is_zfs_snapshot || path.ancestors().any(|it| self.triggers.contains(it))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_is_read_anew_while_another_thread_may_have_taken_the_kernel_s_report() {
        let table = MountTable::open().unwrap();
        let before = table.now();
        table.polling.fetch_add(1, SeqCst);
        assert!(!Arc::ptr_eq(&before, &table.now()));
    }

    #[test]
    fn an_automount_trigger_is_no_disk() {
        let mounts = Mounts::parse(
            b"30 1 8:1 / /my\\040disk rw shared:1 - ext4 /dev/sda1 rw\n\
              31 1 0:40 / /usb rw - autofs systemd-1 rw\n",
            1,
        );
        assert!(mounts.contains(30) && mounts.contains(31) && !mounts.contains(1));
        assert!(mounts.has_disk_at(Path::new("/my disk")));
        assert!(!mounts.has_disk_at(Path::new("/usb")));
        assert!(mounts.has_device((8, 1)) && !mounts.has_device((8, 2)));
        assert_eq!(mounts.points().count(), 2);
    }
}
