//! Whether names that differ only in case lead to one file.

use super::{Filesystem, Node};
use crate::sys::{FileType, FsType};
use rustix::fs::{self, AtFlags, Dir, OFlags, StatxFlags};
use rustix::io::Errno;
use std::os::fd::BorrowedFd;

const FS_CASEFOLD_FL: u32 = 0x4000_0000;

fn can_fold_directories(fs_type: FsType) -> bool {
    use FsType::{Bcachefs, Ext4, F2fs, Overlay, Ramfs, Tmpfs};
    matches!(fs_type, Ext4 | F2fs | Bcachefs | Ramfs | Tmpfs | Overlay)
}

/// Whether `node` is a directory with `chattr +F`.
pub(super) fn is_folded_in(node: &Node) -> bool {
    let flags = || fs::ioctl_getflags(node.reopen(OFlags::RDONLY | OFlags::DIRECTORY)?);
    node.file_type() == FileType::Directory
        && can_fold_directories(node.fs().fs_type())
        && flags().is_ok_and(|flags| flags.bits() & FS_CASEFOLD_FL != 0)
}

/// The rule of a whole file system, which options of `mkfs`, `mount` or `zfs create` can set. It is
/// unknown while neither the root nor `node` holds a name to try.
pub(super) fn is_ignored_on(fs: &Filesystem, node: &Node) -> Option<bool> {
    let properties = fs.properties();
    if can_fold_directories(properties.fs_type) || properties.fs_type == FsType::Btrfs {
        return Some(false);
    }
    if let Some(&known) = properties.ignores_case.get() {
        return Some(known);
    }
    let found = try_other_case(fs.directory()).or_else(|| try_other_case(node.fd()))?;
    Some(*properties.ignores_case.get_or_init(|| found))
}

fn try_other_case(directory: BorrowedFd<'_>) -> Option<bool> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let listing = Dir::new(fs::openat(directory, c".", flags, fs::Mode::empty()).ok()?).ok()?;
    let mut names = listing.map_while(|entry| Some(entry.ok()?.file_name().to_bytes().to_vec()));
    let name = names.find(|name| name.iter().any(u8::is_ascii_alphabetic))?;
    let other = match name.iter().any(u8::is_ascii_lowercase) {
        true => name.to_ascii_uppercase(),
        false => name.to_ascii_lowercase(),
    };
    let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::NO_AUTOMOUNT;
    let find = |name: &[u8]| fs::statx(directory, name, flags, StatxFlags::empty());
    match find(&other) {
        // FUSE can give one file two inode numbers, so only the listing tells two files from one.
        Ok(_) => Some(names.all(|name| name != other)),
        Err(Errno::NOENT) => find(&name).ok().map(|_| false),
        Err(_) => None,
    }
}
