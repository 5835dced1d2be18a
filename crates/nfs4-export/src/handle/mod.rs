//! File handles. Clients keep them for ever, so this layout can be added to but never changed.
//!
//! | Bytes | Field (numbers are big-endian) |
//! |---|---|
//! | 1 | format version: 1 |
//! | 1 | [kind](HandleKind) |
//! | 1 | flags: 0 |
//! | 1 | length of the kernel's handle |
//! | 4 | type of the kernel's handle |
//! | 8 | identity of the export |
//! | 8 | identity of the file system, which need not be that of the export's root |
//! | 8 | inode number, which is also the fileid |
//! | 4 | the mount or subvolume: 0 for the export's own; odd beyond a mount point |
//! | up to 76 | the kernel's handle |
//! | 16 | SipHash-2-4-128 of all the above, under the server's key, as one big-endian number |
//!
//! Where the kernel's handles do not last, the `FileRegistry` gives eight bytes in their
//! place, under a negative type. Where inode numbers do not last either, it gives those too.

mod signer;

pub(crate) use signer::Signer;

use crate::sys::KernelHandle;
use siphasher::sip;

const FORMAT: u8 = 1;
const KIND: usize = 1;
const KERNEL_LEN: usize = 3;
const KERNEL_KIND: usize = 4;
const EXPORT: usize = 8;
const FILE_SYSTEM: usize = 16;
const INODE: usize = 24;
const SUBTREE: usize = 32;
const HEADER_LEN: usize = 36;
const MAC_LEN: usize = 16;

/// Identifies a file, whichever export or name leads to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct InodeKey {
    pub file_system: u64,
    pub inode: u64,
    /// Tells apart the files that have had this inode number.
    pub generation: u64,
}

impl InodeKey {
    pub(crate) fn new(file_system: u64, inode: u64, kernel_handle: &[u8]) -> Self {
        Self {
            file_system,
            inode,
            generation: sip::SipHasher13::new().hash(kernel_handle),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum HandleKind {
    File = 1,
    /// A directory on the way to an export. Every number in the handle is the hash of its path.
    Pseudo = 2,
    /// A mount point that may not be crossed. The handle is its parent's, with the hash of its name
    /// after the kernel's handle.
    Covered = 3,
    /// The same for a mount point that is no directory.
    CoveredFile = 4,
}

/// A handle that this server made.
// The MAC grants access, so it stays out of logs.
#[derive(Clone, derive_more::Debug)]
#[debug("Handle({:?})", self.key())]
pub struct Handle {
    bytes: [u8; Self::MAX_LEN],
    fs_ids: FsIds,
}

impl PartialEq for Handle {
    fn eq(&self, other: &Self) -> bool {
        self.as_bytes() == other.as_bytes()
    }
}

impl Eq for Handle {}

impl Handle {
    /// The most bytes that a handle takes on the wire.
    pub const MAX_LEN: usize = HEADER_LEN + KernelHandle::MAX_LEN + MAC_LEN;

    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.signed_len() + MAC_LEN]
    }

    /// Numbers the served file systems from 0, for as long as the server runs.
    pub fn file_system_index(&self) -> usize {
        self.fs_ids.index.into()
    }

    pub fn key(&self) -> InodeKey {
        let inode = u64::from_be_bytes(self.field(INODE));
        InodeKey::new(self.fs_ids.key, inode, self.kernel_bytes())
    }

    /// Whether both handles are in one subtree of one export, so that a client has the same rights
    /// through both.
    pub fn shares_subtree_with(&self, other: &Self) -> bool {
        self.kind() == other.kind()
            && self.export_id() == other.export_id()
            && self.subtree_id() == other.subtree_id()
    }

    pub(crate) fn kind(&self) -> HandleKind {
        match self.bytes[KIND] {
            2 => HandleKind::Pseudo,
            3 => HandleKind::Covered,
            4 => HandleKind::CoveredFile,
            _ => HandleKind::File,
        }
    }

    pub(crate) fn origin(&self) -> HandleOrigin {
        HandleOrigin {
            export_id: self.export_id(),
            subtree: self.subtree_id(),
            fs_ids: self.fs_ids,
        }
    }

    /// This handle, with the [`FsIds`] of `neighbour`.
    pub(crate) fn with_fs_ids_of(&self, neighbour: &Self) -> Self {
        Self {
            fs_ids: neighbour.fs_ids,
            ..*self
        }
    }

    /// The identity of the export's root directory.
    pub fn export_id(&self) -> u64 {
        u64::from_be_bytes(self.field(EXPORT))
    }

    pub(crate) fn subtree_id(&self) -> SubtreeId {
        SubtreeId {
            file_system: u64::from_be_bytes(self.field(FILE_SYSTEM)),
            tag: u32::from_be_bytes(self.field(SUBTREE)),
        }
    }

    pub(crate) fn fsid(&self) -> u64 {
        self.fs_ids.fsid
    }

    pub(crate) fn kernel_handle(&self) -> KernelHandle {
        let kind = i32::from_be_bytes(self.field(KERNEL_KIND));
        KernelHandle::new(kind, self.kernel_bytes())
    }

    fn kernel_bytes(&self) -> &[u8] {
        &self.bytes[HEADER_LEN..self.signed_len()]
    }

    fn signed_len(&self) -> usize {
        HEADER_LEN + usize::from(self.bytes[KERNEL_LEN])
    }

    fn field<const N: usize>(&self, start: usize) -> [u8; N] {
        std::array::from_fn(|i| self.bytes[start + i])
    }

    /// Whether it names a directory above the exports, to which every user has the same rights.
    pub fn is_pseudo(&self) -> bool {
        self.kind() == HandleKind::Pseudo
    }
}

/// The fields that a handle shares with all others of its subtree.
#[derive(Clone, Copy)]
pub(crate) struct HandleOrigin {
    pub(crate) export_id: u64,
    pub(crate) subtree: SubtreeId,
    pub(crate) fs_ids: FsIds,
}

/// One mount or subvolume within an export.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct SubtreeId {
    pub(crate) file_system: u64,
    pub(crate) tag: u32,
}

impl SubtreeId {
    /// The subtree that starts at an export's root.
    pub(crate) fn top(file_system: u64) -> Self {
        let tag = 0;
        Self { file_system, tag }
    }

    pub(crate) fn is_top(self) -> bool {
        self.tag == 0
    }

    pub(crate) fn is_beyond_mount_point(self) -> bool {
        self.tag & 1 == 1
    }
}

/// The numbers by which this run of the server knows a handle's file system.
#[derive(Clone, Copy, Default)]
pub(crate) struct FsIds {
    pub(crate) index: u16,
    /// Unlike its identity, this differs between a disk and its clone.
    pub(crate) key: u64,
    pub(crate) fsid: u64,
}

/// A hash that is the same on every machine and in every release, and so can be stored.
pub(crate) fn stable_hash(facts: &[&[u8]]) -> u64 {
    sip::SipHasher24::new().hash(&facts.concat())
}

pub(crate) fn stable_hash_of<const N: usize>(numbers: [u64; N]) -> u64 {
    sip::SipHasher24::new().hash(numbers.map(u64::to_be_bytes).as_flattened())
}

/// Clients hold handles across upgrades: these values must never be changed to make a test pass.
#[cfg(test)]
mod tests {
    use super::*;

    /// The MAC is from `openssl mac -macopt key:0123456789abcdef -macopt size:16 SIPHASH`, reversed.
    const FORMAT_1: &[u8] =
        b"\x01\x01\0\x08\0\0\0\x01exportidfilesyst\0\0\0\0\0\0\x01\x02mnt1kernelfh\
        \xef\xe0\x2b\x66\xf5\xe5\x3d\x55\xaa\x42\x43\x38\xb2\x2d\xdf\x38";

    #[test]
    fn a_handle_of_format_1_keeps_verifying_and_keeps_being_made() {
        let signer = Signer::new(b"0123456789abcdef");
        let origin = HandleOrigin {
            export_id: u64::from_be_bytes(*b"exportid"),
            subtree: SubtreeId {
                file_system: u64::from_be_bytes(*b"filesyst"),
                tag: u32::from_be_bytes(*b"mnt1"),
            },
            fs_ids: FsIds::default(),
        };
        let handle = signer.verify(FORMAT_1, |_| Ok(origin.fs_ids)).unwrap();
        assert_eq!(handle.export_id(), origin.export_id);
        assert_eq!(handle.subtree_id(), origin.subtree);
        assert_eq!(handle.key().inode, 258);
        let kernel = handle.kernel_handle();
        assert_eq!((kernel.kind(), kernel.bytes()), (1, &b"kernelfh"[..]));
        let signed = signer.sign(HandleKind::File, origin, 258, &kernel);
        assert_eq!(signed.as_bytes(), FORMAT_1);
    }

    #[test]
    fn identities_stay_the_same() {
        assert_eq!(stable_hash(&[b"lasting ", b"facts"]), 0xbbb6_cc5e_3312_c030);
    }
}
