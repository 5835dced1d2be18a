//! Gathering the [`Observation`] that a mount gives of its files.

use super::fs_identity::start_of;
use super::lasting_id::{IdSource, LastingId};
use super::observation::{Flags, Observation, is_precise};
use super::overlay::Overlay;
use super::{HandleSource, is_settled, stable_hash, stable_hash_of};
use crate::sys::{self, DeviceNumber, FileType, MountInfo, Timestamp, proc_path};
use rustix::fs::{self, Mode, OFlags, Statx};
use std::hash::{BuildHasher, RandomState};
use std::os::fd::BorrowedFd;
use std::os::unix::fs::MetadataExt;

const SAMPLE_BYTES: u64 = 4096;

/// The directory entry by which a file was reached.
#[derive(Clone, Copy)]
pub(crate) struct Dentry<'a> {
    pub(crate) directory: BorrowedFd<'a>,
    /// The number in the directory's handle.
    pub(crate) parent: u64,
    pub(crate) name: &'a [u8],
}

impl Dentry<'_> {
    pub(crate) fn dentry_hash(&self) -> u64 {
        Self::hash_of(self.parent, self.name)
    }

    pub(crate) fn hash_of(parent: u64, name: &[u8]) -> u64 {
        stable_hash(&[&parent.to_be_bytes(), name])
    }
}

pub(crate) struct Observer {
    handle_source: HandleSource,
    source: IdSource,
    overlay: Option<Overlay>,
    /// Differs after a remount.
    superblock: u64,
    pub(super) is_fuse: bool,
    is_fat: bool,
}

impl Observer {
    pub(crate) fn new(
        directory: BorrowedFd<'_>,
        status: &Statx,
        mount: &MountInfo,
        handle_source: HandleSource,
        overlay: Option<Overlay>,
    ) -> Self {
        let (device, name) = (sys::device(status), &*mount.type_name);
        let is_fuse = name.starts_with("fuse") || name == "virtiofs";
        Self {
            handle_source,
            source: IdSource::probe(directory, status, mount),
            overlay,
            superblock: superblock_id(device, is_fuse).unwrap_or_else(random),
            is_fuse,
            is_fat: matches!(name, "vfat" | "msdos" | "exfat"),
        }
    }

    pub(crate) fn is_overlay(&self) -> bool {
        self.overlay.is_some()
    }

    /// Whether two files that exist can have one inode number.
    pub(super) fn shares_numbers(&self) -> bool {
        self.overlay.as_ref().is_some_and(|it| it.shares_numbers)
    }

    pub(super) fn observe(
        &self,
        file: BorrowedFd<'_>,
        status: &Statx,
        dentry: Option<Dentry<'_>>,
    ) -> (Observation, Option<LastingId>) {
        let handle = self.handle_source.kernel_handle(file, status).ok();
        let handle = handle.filter(|handle| handle.kind() > 0);
        let kernel = handle.as_ref().map_or(&[][..], |handle| handle.bytes());
        let dentry_hash = dentry.map(|dentry| dentry.dentry_hash());
        let is_directory = sys::file_type(status) == FileType::Directory;
        let is_node_id = self.is_fuse && fuse_node_id(kernel) == Some(status.stx_ino);
        let has_own_number = matches!(self.source, IdSource::Ntfs | IdSource::BackingDir(_))
            || !(is_node_id || self.is_fat || self.shares_numbers());
        let lasting = match (&self.overlay, &self.source) {
            (Some(overlay), _) => overlay.lasting_id(file, status, handle, dentry_hash),
            (None, IdSource::BirthTime) if !has_own_number => None,
            (None, source) => source.lasting_id(file, status),
        };
        let is_conclusive = !self.is_overlay() && self.source.is_conclusive(status);
        let is_lower =
            (self.overlay.as_ref()).is_some_and(|it| it.is_from_lower_layer(file, status));
        // FAT draws a generation whenever it reads an inode.
        let has_unique_node = self.is_fuse || (self.is_fat && !kernel.is_empty());
        let (inode, ctime, mtime) = (status.stx_ino, status.stx_ctime, status.stx_mtime);

        let mut flags = Flags::empty();
        flags.set(Flags::OWN_NUMBER, has_own_number);
        flags.set(Flags::LOWER_NUMBER, is_lower);
        flags.set(Flags::UNIQUE_NODE, has_unique_node);
        flags.set(Flags::CONCLUSIVE, is_conclusive);
        flags.set(Flags::PRECISE_CTIME, is_precise(ctime));
        flags.set(Flags::SETTLED, is_settled(ctime) && is_settled(mtime));
        flags.set(Flags::DIRECTORY, is_directory);
        flags.set(Flags::OTHER_LINKS, !is_directory && status.stx_nlink > 1);
        let device = fs::makedev(status.stx_dev_major, status.stx_dev_minor);
        let needs_parent =
            self.is_overlay() || (has_own_number && !(lasting.is_some() && is_conclusive));
        let in_parent = dentry.filter(|_| needs_parent);
        let observation = Observation {
            flags,
            inode,
            file_type: (status.stx_mode >> 12).into(),
            node: stable_hash_of([self.superblock, device, inode, stable_hash(&[kernel])]),
            stamp: stamp(status),
            contents: is_precise(mtime)
                .then(|| stable_hash_of([status.stx_size, sys::mtime(status)])),
            lasting: lasting.map(|it| it.id),
            dentry_hash,
            parent_time: in_parent.and_then(|it| self.parent_time(it)),
            sample: None,
        };
        (observation, lasting)
    }

    fn parent_time(&self, dentry: Dentry<'_>) -> Option<u64> {
        let status = sys::status_of(dentry.directory).ok()?;
        // A copy-up changes the ctime of the directory, but puts its mtime back.
        let (time, is_telling) = match self.is_overlay() {
            true => (status.stx_mtime, is_settled(status.stx_mtime)),
            false => (status.stx_ctime, false),
        };
        (is_telling || is_precise(time)).then(|| Timestamp::of(time).as_nanoseconds())
    }
}

pub(crate) fn stamp(status: &Statx) -> u64 {
    stable_hash_of([status.stx_size, sys::mtime(status), sys::ctime(status)])
}

pub(crate) fn sample(file: BorrowedFd<'_>, status: &Statx) -> Option<u64> {
    if sys::file_type(status) != FileType::Regular || status.stx_size == 0 {
        return None;
    }
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let open = |flags| fs::open(proc_path(file), flags, Mode::empty());
    let opened = open(flags | OFlags::NOATIME).or_else(|_| open(flags));
    let start = start_of(opened.ok()?.into(), SAMPLE_BYTES).ok()?;
    Some(stable_hash(&[&start]))
}

pub(crate) fn random() -> u64 {
    RandomState::new().hash_one(0)
}

/// Without `use_ino`, libfuse gives this as the inode number.
fn fuse_node_id(kernel_handle: &[u8]) -> Option<u64> {
    let (words, _) = kernel_handle.as_chunks();
    let [high, low] = words.first_chunk()?.map(u32::from_ne_bytes);
    Some(u64::from(high) << 32 | u64::from(low))
}

/// Device numbers and mount ids are reused, but a FUSE superblock has a directory in sysfs, whose
/// inode numbers are not.
fn superblock_id((major, minor): DeviceNumber, is_fuse: bool) -> Option<u64> {
    let boot = std::fs::read("/proc/sys/kernel/random/boot_id").ok()?;
    let suffix = if major == 0 { "" } else { "-fuseblk" };
    let in_sysfs = format!("/sys/class/bdi/{major}:{minor}{suffix}");
    let instance = match is_fuse {
        true => std::fs::metadata(in_sysfs).ok()?.ino(),
        false => 0,
    };
    Some(stable_hash(&[&boot, &instance.to_be_bytes()]))
}
