//! The values that both stored formats use, and their encoding.
//!
//! A stored value is a version byte and then [postcard](https://postcard.jamesmunns.com/wire-format).
//! The order and types of the fields and variants of every `Serialize` type in this crate are part
//! of those formats, which every later version must read.

use std::ops::RangeInclusive;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use siphasher::sip::SipHasher13;

use super::{FileKey, Modes};

pub(super) fn encode(version: u8, value: &impl Serialize) -> Vec<u8> {
    postcard::to_extend(value, vec![version]).expect("every stored type has an encoding")
}

pub(super) fn decode<T: DeserializeOwned>(version: u8, bytes: &[u8]) -> Option<T> {
    let (value, rest) = postcard::take_from_bytes(bytes.strip_prefix(&[version])?).ok()?;
    rest.is_empty().then_some(value)
}

/// The same on every machine and in every version.
pub(crate) fn stable_hash(bytes: &[u8]) -> u64 {
    SipHasher13::new().hash(bytes)
}

/// What a later run is sure to know a file by. It leaves out [`FileKey::fs`], since a server may
/// number its file systems anew. Files that share one only wait for each other's reclaims.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Inode {
    number: u64,
    generation: u64,
}

impl From<FileKey> for Inode {
    fn from(file: FileKey) -> Self {
        Self {
            number: file.inode,
            generation: file.generation,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct StoredFile {
    pub(crate) inode: Inode,
    fs: u64,
}

impl StoredFile {
    /// The files that have this inode.
    pub(crate) fn all_with(inode: Inode) -> RangeInclusive<Self> {
        Self { inode, fs: 0 }..=Self {
            inode,
            fs: u64::MAX,
        }
    }
}

impl From<FileKey> for StoredFile {
    fn from(file: FileKey) -> Self {
        let (inode, fs) = (file.into(), file.fs);
        Self { inode, fs }
    }
}

impl From<StoredFile> for FileKey {
    fn from(StoredFile { inode, fs }: StoredFile) -> Self {
        Self {
            fs,
            inode: inode.number,
            generation: inode.generation,
        }
    }
}

/// A short name for an [`Inode`], for the lists in a client's record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct FileHash(u32);

impl From<Inode> for FileHash {
    fn from(inode: Inode) -> Self {
        let both = u128::from(inode.number) << 64 | u128::from(inode.generation);
        Self(stable_hash(&both.to_be_bytes()) as u32)
    }
}

impl From<FileKey> for FileHash {
    fn from(file: FileKey) -> Self {
        Inode::from(file).into()
    }
}

/// The access that a user was permitted when it opened a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Permitted {
    pub(crate) user: u32,
    access: u8,
}

impl Permitted {
    pub(crate) fn new(user: u32, Modes(access): Modes) -> Self {
        Self { user, access }
    }

    pub(crate) fn access(self) -> Modes {
        Modes(self.access)
    }
}
