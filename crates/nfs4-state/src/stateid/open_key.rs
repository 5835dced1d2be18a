//! What an OPEN finds its owner's earlier open by.

use std::hash::BuildHasher;

use foldhash::fast::FixedState;

use crate::FileKey;

/// Hashed once, before the client's tables are locked.
#[derive(Clone, Copy)]
pub(crate) struct OpenKey<'a> {
    pub(crate) owner: &'a [u8],
    pub(crate) file: FileKey,
    pub(crate) hash: OpenHash,
}

impl<'a> OpenKey<'a> {
    #[inline]
    pub(crate) fn new(owner: &'a [u8], file: FileKey, keyed: &FixedState) -> Self {
        let hash = keyed.hash_one((owner, file)) as OpenHash;
        Self { owner, file, hash }
    }
}

/// Short, since every open keeps it twice.
pub(crate) type OpenHash = u32;
