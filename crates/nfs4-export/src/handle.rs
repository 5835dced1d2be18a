//! File handles. Clients keep them for ever, so this layout can be added to but never changed.
//!
//! | Bytes | Field (numbers are big-endian) |
//! |---|---|
//! | 1 | format version: 1 |
//! | 1 | kind: 1 for a real file; other values are free, as for directories of a pseudo root |
//! | 1 | flags: 0 |
//! | 1 | length of the kernel's handle |
//! | 4 | type of the kernel's handle |
//! | 8 | identity of the export |
//! | 8 | identity of the file system, which need not be that of the export's root |
//! | 8 | inode number, by which a search knows the file |
//! | up to 80 | the kernel's handle |
//! | 16 | SipHash-2-4-128 of all the above, under the server's key |

use crate::sys::KernelHandle;
use crate::{Error, Result};
use siphasher::{sip, sip128};
use std::fmt;

const PREFIX: [u8; 3] = [1, 1, 0];
const KERNEL_LEN: usize = 3;
const KERNEL_KIND: usize = 4;
const EXPORT: usize = 8;
const FILE_SYSTEM: usize = 16;
const INODE: usize = 24;
const HEADER_LEN: usize = 32;
const MAC_LEN: usize = 16;

/// Identifies a file, whichever export or name leads to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileKey {
    pub file_system: u64,
    pub inode: u64,
    /// Tells apart the files that have had this inode number.
    pub generation: u64,
}

/// A handle that this server made.
#[derive(Clone, PartialEq, Eq)]
pub struct Handle {
    bytes: [u8; Self::MAX_LEN],
    file_system_index: u16,
}

impl Handle {
    /// The most bytes that a handle takes on the wire.
    pub const MAX_LEN: usize = HEADER_LEN + KernelHandle::MAX_LEN + MAC_LEN;

    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.signed_len() + MAC_LEN]
    }

    /// Numbers the served file systems from 0, for as long as the server runs.
    pub fn file_system_index(&self) -> usize {
        self.file_system_index.into()
    }

    pub fn key(&self) -> FileKey {
        FileKey {
            file_system: self.file_system_id(),
            inode: u64::from_be_bytes(self.field(INODE)),
            generation: sip::SipHasher13::new().hash(self.kernel_bytes()),
        }
    }

    pub(crate) fn export_id(&self) -> u64 {
        u64::from_be_bytes(self.field(EXPORT))
    }

    pub(crate) fn file_system_id(&self) -> u64 {
        u64::from_be_bytes(self.field(FILE_SYSTEM))
    }

    pub(crate) fn kernel_handle(&self) -> KernelHandle {
        KernelHandle::new(
            i32::from_be_bytes(self.field(KERNEL_KIND)),
            self.kernel_bytes(),
        )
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
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The MAC grants access, so it stays out of logs.
        f.debug_tuple("Handle").field(&self.key()).finish()
    }
}

/// Where a file lies: what its handle shares with those of its neighbours.
#[derive(Clone, Copy)]
pub(crate) struct Origin {
    pub(crate) export_id: u64,
    pub(crate) file_system_id: u64,
    pub(crate) file_system_index: u16,
}

/// Makes handles, and recognises them.
pub(crate) struct Signer(sip128::SipHasher24);

impl Signer {
    pub(crate) fn new(key: &[u8; 16]) -> Self {
        Self(sip128::SipHasher24::new_with_key(key))
    }

    pub(crate) fn sign(&self, origin: Origin, inode: u64, kernel: &KernelHandle) -> Handle {
        let mut bytes = [0; Handle::MAX_LEN];
        let mut end = 0;
        for field in [
            &PREFIX[..],
            &[kernel.bytes().len() as u8],
            &kernel.kind().to_be_bytes(),
            &origin.export_id.to_be_bytes(),
            &origin.file_system_id.to_be_bytes(),
            &inode.to_be_bytes(),
            kernel.bytes(),
        ] {
            bytes[end..][..field.len()].copy_from_slice(field);
            end += field.len();
        }
        let mac = self.mac(&bytes[..end]);
        bytes[end..][..MAC_LEN].copy_from_slice(&mac.to_be_bytes());
        Handle {
            bytes,
            file_system_index: origin.file_system_index,
        }
    }

    /// `index_of` gives the file system index of a handle that leads to something still served.
    pub(crate) fn verify(
        &self,
        bytes: &[u8],
        index_of: impl FnOnce(&Handle) -> Option<u16>,
    ) -> Result<Handle> {
        let (signed, mac) = bytes
            .split_last_chunk::<MAC_LEN>()
            .ok_or(Error::BadHandle)?;
        let well_formed = signed.len() >= HEADER_LEN
            && bytes.len() <= Handle::MAX_LEN
            && signed.starts_with(&PREFIX)
            && signed.len() == HEADER_LEN + usize::from(signed[KERNEL_LEN]);
        if !well_formed {
            return Err(Error::BadHandle);
        }
        // An honest client gets here when the key was lost, and only STALE makes it look again.
        // Comparing as one integer takes the same time wherever the difference is.
        if self.mac(signed) != u128::from_be_bytes(*mac) {
            return Err(Error::Stale);
        }
        let mut handle = Handle {
            bytes: [0; Handle::MAX_LEN],
            file_system_index: 0,
        };
        handle.bytes[..bytes.len()].copy_from_slice(bytes);
        handle.file_system_index = index_of(&handle).ok_or(Error::Stale)?;
        Ok(handle)
    }

    fn mac(&self, signed: &[u8]) -> u128 {
        self.0.hash(signed).as_u128()
    }
}

/// Condenses lasting facts into an identity that is the same on every machine and in every release.
pub(crate) fn identity(facts: &[&[u8]]) -> u64 {
    sip::SipHasher24::new().hash(&facts.concat())
}

/// Clients hold handles across upgrades: these values must never be changed to make a test pass.
#[cfg(test)]
mod tests {
    use super::*;

    const FORMAT_1: &[u8] = b"\x01\x01\0\x08\0\0\0\x01exportidfilesyst\0\0\0\0\0\0\x01\x02kernelfh\
        \xd7\xe5\xb8\x23\x55\x35\xaf\xc1\x95\x93\x12\xef\x5c\x27\xdc\xd7";

    #[test]
    fn a_handle_of_format_1_keeps_verifying_and_keeps_being_made() {
        let signer = Signer::new(b"0123456789abcdef");
        let origin = Origin {
            export_id: u64::from_be_bytes(*b"exportid"),
            file_system_id: u64::from_be_bytes(*b"filesyst"),
            file_system_index: 0,
        };
        let handle = signer.verify(FORMAT_1, |_| Some(0)).unwrap();
        assert_eq!(handle.export_id(), origin.export_id);
        assert_eq!(handle.key().file_system, origin.file_system_id);
        assert_eq!(handle.key().inode, 258);
        let kernel = handle.kernel_handle();
        assert_eq!((kernel.kind(), kernel.bytes()), (1, &b"kernelfh"[..]));
        assert_eq!(signer.sign(origin, 258, &kernel).as_bytes(), FORMAT_1);
    }

    #[test]
    fn identities_stay_the_same() {
        assert_eq!(identity(&[b"lasting ", b"facts"]), 0xbbb6_cc5e_3312_c030);
    }
}
