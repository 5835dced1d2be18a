//! What tells a file of overlayfs across a copy-up, which changes its birth time.
//!
//! If the layers are on several file systems and `xino` is off, there is more: directories are
//! numbered as they are looked up, files of two layers can have one number, and a copy-up can change
//! both the number and the kernel's identifier.

use super::lasting_id::{BackingDir, LastingId, birth, open};
use crate::handle::{stable_hash, stable_hash_of};
use crate::sys::{self, DIRECTORY_FLAGS, FileType, KernelHandle, MountInfo};
use rustix::fs::{self, Dir, Mode, Statx};
use rustix::io::Errno;
use std::os::fd::BorrowedFd;
use std::path::Path;

/// Whether this is overlayfs's own identifier. The kernel's fallback holds only the inode number.
pub(super) fn is_identifier(handle: &KernelHandle) -> bool {
    matches!(handle.kind(), 0xfb | 0xf8)
}

/// The identifier of a lower file tells its layer only by that layer's UUID.
fn is_of_unknown_layer(identifier: &KernelHandle) -> bool {
    const UPPER: u8 = 4;
    let padding = if identifier.kind() == 0xf8 { 3 } else { 0 };
    match identifier.bytes().get(padding..padding + 21) {
        Some([_, _, _, flags, _, uuid @ ..]) => flags & UPPER == 0 && uuid == [0; 16],
        _ => true,
    }
}

pub(crate) struct Overlay {
    upper: Option<BackingDir>,
    /// No file of the upper layer is older.
    upper_birth: Option<u64>,
    has_several_lower_layers: bool,
    pub(super) shares_numbers: bool,
}

impl Overlay {
    pub(crate) fn probe(
        directory: BorrowedFd<'_>,
        status: &Statx,
        mount: &MountInfo,
    ) -> rustix::io::Result<Self> {
        let birth_at = |path: &Path| birth(&open(path).ok()?.1);
        let is_whole = mount.root == Path::new("/");
        // The root of an overlay has the birth time of its upper layer.
        let root = open(&mount.point).ok().filter(|_| is_whole);
        let upper = mount.upper_layer.as_deref();
        let upper_birth = match upper {
            Some(_) => root.as_ref().and_then(|(_, status)| birth(status)),
            None => is_whole.then_some(u64::MAX),
        };

        // A listing shows the layer's inode number. Overlayfs's own numbers count from 1, and could
        // equal it.
        let mut listing = Dir::new(fs::openat(directory, c".", DIRECTORY_FLAGS, Mode::empty())?)?;
        let itself = listing.find_map(|entry| entry.ok().filter(|it| it.file_name() == c"."));
        Ok(Self {
            upper: upper
                .filter(|upper| upper_birth.is_some() && birth_at(upper) == upper_birth)
                .and_then(|upper| BackingDir::new(mount, upper)),
            upper_birth,
            has_several_lower_layers: mount.lower_layers > 1,
            shares_numbers: !mount.has_xino
                && (itself.is_some_and(|it| it.ino() != status.stx_ino)
                    || root.is_some_and(|(_, status)| status.stx_ino <= 2)),
        })
    }

    pub(super) fn lasting_id(
        &self,
        file: BorrowedFd<'_>,
        status: &Statx,
        kernel: Option<KernelHandle>,
        dentry_hash: Option<u64>,
    ) -> Option<LastingId> {
        if let Some(name) = kernel.filter(is_identifier) {
            let mut id = stable_hash(&[name.bytes()]);
            if self.has_several_lower_layers && is_of_unknown_layer(&name) {
                // A lower file gets another name only by a copy-up.
                id = stable_hash_of([id, dentry_hash?]);
            }
            return Some(LastingId { id, name });
        }
        if self.shares_numbers && sys::file_type(status) == FileType::Directory {
            return None;
        }
        if let Some(born) = birth(status) {
            return Some(LastingId::of_birth(status, born));
        }
        let layer = fs::makedev(status.stx_dev_major, status.stx_dev_minor);
        self.is_from_lower_layer(file, status).then(|| LastingId {
            id: stable_hash_of([status.stx_ino, layer]),
            ..LastingId::of_birth(status, 0)
        })
    }

    /// Whether a file is sure to have its inode number from a lower layer, which never reuses one.
    pub(super) fn is_from_lower_layer(&self, file: BorrowedFd<'_>, status: &Statx) -> bool {
        if self.shares_numbers && sys::file_type(status) == FileType::Directory {
            return false;
        }
        match self.upper.as_ref().and_then(|upper| upper.open(file)) {
            Some(Ok((_, upper))) => upper.stx_ino != status.stx_ino,
            Some(Err(Errno::NOENT)) => true,
            _ => birth(status) < self.upper_birth,
        }
    }
}
