//! Making handles, and checking their form and their MAC.

use super::{FORMAT, FsIds, HEADER_LEN, Handle, HandleKind, HandleOrigin, KERNEL_LEN, MAC_LEN};
use crate::error::{Error, Result};
use crate::sys::KernelHandle;
use siphasher::sip128;

#[derive(Clone)]
pub(crate) struct Signer(sip128::SipHasher24);

impl Signer {
    pub(crate) fn new(key: &[u8; 16]) -> Self {
        Self(sip128::SipHasher24::new_with_key(key))
    }

    pub(crate) fn sign(
        &self,
        kind: HandleKind,
        origin: HandleOrigin,
        inode: u64,
        kernel: &KernelHandle,
    ) -> Handle {
        let mut bytes = [0; Handle::MAX_LEN];
        let mut end = 0;
        for field in [
            &[FORMAT, kind as u8, 0, kernel.bytes().len() as u8][..],
            &kernel.kind().to_be_bytes(),
            &origin.export_id.to_be_bytes(),
            &origin.subtree.file_system.to_be_bytes(),
            &inode.to_be_bytes(),
            &origin.subtree.tag.to_be_bytes(),
            kernel.bytes(),
        ] {
            bytes[end..][..field.len()].copy_from_slice(field);
            end += field.len();
        }
        let mac = self.mac(&bytes[..end]);
        bytes[end..][..MAC_LEN].copy_from_slice(&mac.to_be_bytes());
        Handle {
            bytes,
            fs_ids: origin.fs_ids,
        }
    }

    /// `fs_ids_of` fails for a handle whose export is no longer served.
    pub(crate) fn verify(
        &self,
        bytes: &[u8],
        fs_ids_of: impl FnOnce(&Handle) -> Result<FsIds>,
    ) -> Result<Handle> {
        let (signed, mac) = bytes
            .split_last_chunk::<MAC_LEN>()
            .ok_or(Error::BadHandle)?;
        let well_formed = signed.len() >= HEADER_LEN
            && bytes.len() <= Handle::MAX_LEN
            && matches!(signed, [FORMAT, 1..=4, 0, ..])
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
            fs_ids: FsIds::default(),
        };
        handle.bytes[..bytes.len()].copy_from_slice(bytes);
        handle.fs_ids = fs_ids_of(&handle)?;
        Ok(handle)
    }

    fn mac(&self, signed: &[u8]) -> u128 {
        self.0.hash(signed).as_u128()
    }
}
