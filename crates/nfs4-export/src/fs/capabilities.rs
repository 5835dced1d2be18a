//! The limits of a file system that Linux has no call to tell. Finding them writes nothing.

use super::{Node, backing, case};
use crate::sys::{self, FsType};
use rustix::fs;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

/// The largest offset that Linux allows.
const LARGEST_FILE: u64 = i64::MAX as u64;
/// The name of a FAT file without long names takes up to 12 characters of up to 6 bytes.
const SHORT_NAME_BYTES: u32 = 72;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Capabilities {
    pub max_file_size: u64,
    pub max_links: u32,
    pub has_symlinks: bool,
    pub can_set_times: bool,
    /// What mtime is rounded to.
    pub time_step: Duration,
    pub ignores_case: bool,
    /// False if names lose their case or are cut short.
    pub keeps_names: bool,
    /// False for a directory that treats case otherwise than its file system does.
    pub is_homogeneous: bool,
}

impl Default for Capabilities {
    /// The values for an unknown file system. knfsd too promises 255 links.
    fn default() -> Self {
        Self {
            max_file_size: LARGEST_FILE,
            max_links: 255,
            has_symlinks: true,
            can_set_times: true,
            time_step: Duration::from_nanos(1),
            ignores_case: false,
            keeps_names: true,
            is_homogeneous: true,
        }
    }
}

impl Capabilities {
    fn probe(node: &Node) -> Self {
        let fs = node.fs();
        let (file, properties) = (fs.directory(), fs.properties());
        match properties.fs_type {
            FsType::Fat => Self {
                keeps_names: properties.max_name > SHORT_NAME_BYTES,
                ..Self::of(FsType::Fat, file)
            },
            FsType::Fuse if fs::fgetxattr(file, c"system.ntfs_attrib", &mut [0u8; 4]).is_ok() => {
                Self::of(FsType::Ntfs, file)
            }
            // Of the daemons that serve a block device, only exfat-fuse has no extended attributes.
            FsType::Fuse if fs.device().0 != 0 && !properties.has_xattrs => Self {
                time_step: Duration::from_secs(1),
                ..Self::of(FsType::Exfat, file)
            },
            fs_type @ (FsType::Fuse | FsType::Overlay) => backing::directory_of(node, fs_type)
                .and_then(|it| Some(Self::of(FsType::of(it.as_fd()).ok()?, it.as_fd())))
                .unwrap_or_default(),
            fs_type => Self::of(fs_type, file),
        }
    }

    fn of(fs_type: FsType, file: BorrowedFd<'_>) -> Self {
        let usual = Self {
            max_links: match fs_type {
                FsType::Ext4 => 65_000,
                FsType::Btrfs => 65_535,
                FsType::Ntfs => 1024,
                FsType::Fat | FsType::Exfat => 1,
                FsType::Overlay | FsType::Fuse | FsType::Unknown => Self::default().max_links,
                _ => i32::MAX as u32,
            },
            can_set_times: !fs_type.is_image(),
            ..Self::default()
        };
        let with_step = |time_step| Self { time_step, ..usual };
        let like_fat = |time_step| Self {
            has_symlinks: false,
            ignores_case: true,
            ..with_step(time_step)
        };
        match fs_type {
            FsType::Ext4 => Self {
                max_file_size: largest_file(file),
                // Inodes of 128 bytes have room for neither a birth time nor nanoseconds.
                ..match sys::status_of(file).map(|it| sys::birth_time(&it)) {
                    Ok(None) => with_step(Duration::from_secs(1)),
                    _ => usual,
                }
            },
            FsType::F2fs => Self {
                max_file_size: largest_file(file),
                ..usual
            },
            FsType::Fat => Self {
                max_file_size: u32::MAX.into(),
                ..like_fat(Duration::from_secs(2))
            },
            FsType::Exfat => like_fat(Duration::from_millis(10)),
            FsType::Ntfs => with_step(Duration::from_nanos(100)),
            FsType::Squashfs | FsType::Iso9660 => with_step(Duration::from_secs(1)),
            _ => usual,
        }
    }

    pub(crate) fn of_node(node: &Node) -> Self {
        if node.is_virtual() {
            return Self::default();
        }
        let fs = node.fs();
        let known = &fs.properties().capabilities;
        let mut capabilities = *known.get_or_init(|| Self::probe(node));
        let by_default = case::is_ignored_on(fs, node).unwrap_or(capabilities.ignores_case);
        let is_folded = case::is_folded_in(node);
        capabilities.ignores_case = by_default || is_folded;
        capabilities.is_homogeneous = by_default || !is_folded;
        capabilities
    }
}

/// The limit depends on the block size and on features. `lseek` shows it only for a regular file,
/// which there may not be, but FIEMAP refuses offsets from there on in a directory too.
fn largest_file(file: BorrowedFd<'_>) -> u64 {
    let can_hold = |offset| sys::map_extents_at(file, offset).is_ok();
    if !can_hold(0) {
        return LARGEST_FILE;
    }
    let (mut held, mut refused) = (0, LARGEST_FILE);
    while refused - held > 1 {
        let middle = held.midpoint(refused);
        match can_hold(middle) {
            true => held = middle,
            false => refused = middle,
        }
    }
    refused
}
